#include "integrate/switch_sensitivity.h"

/* Of the sigmoid, as a fraction of the scales of the states. The sensitivities have an error of its square, and the
 * steps that locate the discontinuity must resolve it. */
static const double RELATIVE_WIDTH = 0.01;
static const double MIN_WIDTH = 1e-100;

/* args are g and the width. */
static void apply_switch(const eqf_function *self, double *out, const double *const *args, size_t count)
{
    (void)self;
    double g = args[0][0], width = args[1][0], sigmoid = tanh(g / width), value = g > 0 ? 1 : g < 0 ? -1 : g;
    for (size_t l = 0; l < count; l++)
        out[l] = value + (1 - sigmoid * sigmoid) * (args[0][l] - g) / width;
}

static const eqf_expr *differentiate_switch(const eqf_expr *call, size_t argument, eqf_arena *arena)
{
    const eqf_expr *width = call->args[1],
                   *sigmoid = eqf_call_builtin("tanh", eqf_div(call->args[0], width, arena), arena);
    return argument ? eqf_number(0, arena)
                    : eqf_div(eqf_sub(eqf_number(1, arena), eqf_pow_number(sigmoid, 2, arena), arena), width, arena);
}

static const eqf_function switch_function = {"switch", 2, apply_switch, differentiate_switch, false, NULL};

/* The change of g over the scales of the states and their delayed values. */
static const eqf_expr *create_variation(const eqf_expr *g, const eqf_flow_operands *o, const double *scales)
{
    size_t state_count = o->system->state_count, first_timed = o->names.count - o->timed_count;
    const eqf_expr *sum = eqf_number(0, o->arena);
    for (size_t i = 0; i < o->names.count; i++) {
        bool is_delayed = i >= first_timed && o->timed[i - first_timed].kind == EQF_DELAYED_OPERAND;
        if (i >= state_count && !is_delayed)
            continue;
        const eqf_expr *slope =
            eqf_call_builtin("abs", eqf_differentiate_expr(g, o->names.items[i], o->arena), o->arena);
        sum = eqf_add(sum, eqf_scale(scales[is_delayed ? o->timed[i - first_timed].index : i], slope, o->arena),
                      o->arena);
    }
    return sum;
}

const eqf_expr *eqf_smooth_switch_sensitivities(const eqf_expr *e, const eqf_flow_operands *o, const double *scales)
{
    eqf_expr_list calls = {0};
    if (eqf_collect_calls(&calls, e, eqf_find_function("sign"), o->arena) != EQF_OK)
        return eqf_number(NAN, o->arena);
    for (size_t k = 0; k < calls.count; k++) {
        const eqf_expr *g = calls.items[k]->args[0], *variation = create_variation(g, o, scales);
        const eqf_expr *args[] = {
            g, eqf_add(eqf_scale(RELATIVE_WIDTH, variation, o->arena), eqf_number(MIN_WIDTH, o->arena), o->arena)};
        if (!eqf_is_number(variation, 0))
            e = eqf_replace_subexpression(e, calls.items[k], eqf_call(&switch_function, args, o->arena), o->arena);
    }
    return e;
}
