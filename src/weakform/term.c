#include "weakform/term.h"
#include "expr/grammar.h"

#include <gsl/gsl_sf_gamma.h>

static eqf_status set_term_penalty(eqf_term *term, const eqf_variables *variables)
{
    const eqf_grammar *grammar;
    EQF_TRY(eqf_load_grammar(&grammar));
    term->penalty =
        2 *
        fmax(eqf_compute_term_length(term->e, grammar, variables) - eqf_compute_field_length(grammar, variables), 0);
    return EQF_OK;
}

typedef struct {
    eqf_divergence_form *forms;
    size_t count;
    const eqf_variables *variables;
    eqf_arena *arena;
} integration;

static eqf_status add_divergence_form(integration *in, eqf_multi_index orders, const eqf_expr *e)
{
    for (size_t i = 0; i < in->count; i++)
        if (eqf_is_equal_multi_index(in->forms[i].orders, orders)) {
            in->forms[i].e = eqf_add(in->forms[i].e, e, in->arena);
            return EQF_OK;
        }
    EQF_PUSH(in->forms, in->count, in->arena, (eqf_divergence_form){orders, e});
    return EQF_OK;
}

/* Finds G whose derivative along `step` equals `product` up to lower-order terms. `product` must be linear in its
 * highest derivative, an integer power of the next lower one, and otherwise of still lower order. */
static eqf_status find_antiderivative(const eqf_expr **out, eqf_multi_index *step, const eqf_expr *product,
                                      const integration *in)
{
    eqf_strings symbols = {0};
    eqf_jet leading = {0}, jet;
    *out = NULL;
    EQF_TRY(eqf_collect_symbols(&symbols, product, in->arena));
    for (size_t i = 0; i < symbols.count; i++)
        if (eqf_parse_jet(&jet, symbols.items[i], in->variables) &&
            eqf_get_total_order(jet.orders) > eqf_get_total_order(leading.orders))
            leading = jet;
    if (!eqf_get_total_order(leading.orders))
        return EQF_OK;
    size_t axis = 0;
    while (!leading.orders.by_axis[axis])
        axis++;
    eqf_jet lower_jet = leading;
    lower_jet.orders.by_axis[axis]--;
    *step = (eqf_multi_index){0};
    step->by_axis[axis] = 1;
    const eqf_expr *lower = eqf_create_jet_symbol(lower_jet, in->variables, in->arena);
    const eqf_expr *cofactor = eqf_div(product, eqf_create_jet_symbol(leading, in->variables, in->arena), in->arena);
    int power = 0;
    for (; power < 16 && eqf_has_symbol(cofactor, lower->name); power++)
        cofactor = eqf_div(cofactor, lower, in->arena);
    for (size_t i = 0; i < symbols.count; i++)
        if (eqf_parse_jet(&jet, symbols.items[i], in->variables) && eqf_has_symbol(cofactor, symbols.items[i]) &&
            eqf_get_total_order(jet.orders) >= eqf_get_total_order(lower_jet.orders))
            return EQF_OK;
    *out = eqf_scale(1.0 / (power + 1), eqf_mul(cofactor, eqf_pow_number(lower, power + 1, in->arena), in->arena),
                     in->arena);
    return EQF_OK;
}

static eqf_status integrate_by_parts(integration *in, const eqf_expr *e, eqf_multi_index orders)
{
    for (size_t i = 0; i < eqf_count_summands(e); i++) {
        double factor;
        const eqf_expr *product = eqf_split_factor(&factor, eqf_get_summand(e, i), in->arena), *antiderivative,
                       *residual;
        eqf_multi_index step, outer_orders = orders;
        EQF_TRY(find_antiderivative(&antiderivative, &step, product, in));
        if (antiderivative) {
            EQF_TRY(eqf_compute_total_derivative(&residual, antiderivative, step, in->variables, in->arena));
            EQF_TRY(eqf_expand_expr(&residual, eqf_scale(factor, eqf_sub(product, residual, in->arena), in->arena),
                                    in->arena));
            for (size_t k = 0; antiderivative && k < eqf_count_summands(residual);
                 k++) { /* round-off prevented exact cancellation */
                double coefficient;
                if (eqf_is_equal_expr(eqf_split_factor(&coefficient, eqf_get_summand(residual, k), in->arena), product))
                    antiderivative = NULL;
            }
        }
        if (!antiderivative) {
            EQF_TRY(add_divergence_form(in, orders, eqf_get_summand(e, i)));
            continue;
        }
        for (size_t a = 0; a < EQF_MAX_AXES; a++)
            outer_orders.by_axis[a] += step.by_axis[a];
        EQF_TRY(integrate_by_parts(in, eqf_scale(factor, antiderivative, in->arena), outer_orders));
        EQF_TRY(integrate_by_parts(in, residual, orders));
    }
    return EQF_OK;
}

eqf_status eqf_check_weak_form_support(const eqf_expr *e, const eqf_variables *variables)
{
    EQF_SCRATCH(scratch);
    const char *feature = e->function == &eqf_delay_function       ? "delays"
                          : e->function == &eqf_neighbors_function ? "neighbors() without --graph"
                                                                   : NULL;
    if (e->kind == EQF_SYMBOL) {
        eqf_jet jet;
        const char *suffix = strrchr(e->name, '_');
        if (eqf_parse_jet(&jet, e->name, variables))
            feature = jet.orders.by_axis[0] > 2 ? "time derivatives above order 2" : NULL;
        else if (!strcmp(e->name, EQF_WHITE_NOISE))
            feature = "process noise";
        else if (suffix && !strcmp(suffix, "_next") &&
                 eqf_parse_jet(&jet, eqf_format(scratch, "%.*s", (int)(suffix - e->name), e->name), variables))
            feature = "discrete-time maps";
    }
    if (feature)
        return EQF_FAIL(EQF_BAD_INPUT, "%.80s: the weak form does not support %s; fit does",
                        eqf_print_expr(e, 6, scratch), feature);
    for (size_t i = 0; i < e->count; i++)
        EQF_TRY(eqf_check_weak_form_support(e->args[i], variables));
    return EQF_OK;
}

eqf_status eqf_create_term(eqf_term *out, const eqf_expr *e, const eqf_variables *variables, eqf_arena *arena)
{
    EQF_TRY(eqf_expand_expr(&e, e, arena));
    integration in = {.variables = variables, .arena = arena};
    EQF_TRY(integrate_by_parts(&in, e, (eqf_multi_index){0}));
    *out = (eqf_term){e, in.forms, in.count, 0};
    EQF_TRY(set_term_penalty(out, variables));
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_create_derivative_term(eqf_term *out, const eqf_expr *operand, eqf_multi_index orders,
                                      const eqf_variables *variables, eqf_arena *arena)
{
    const eqf_expr *e;
    double factor;
    EQF_TRY(eqf_compute_total_derivative(&e, operand, orders, variables, arena));
    eqf_split_factor(&factor, eqf_get_summand(e, 0), arena);
    factor = factor != 0 ? factor : 1;
    EQF_NEW(const eqf_expr *, parts, eqf_count_summands(e), arena);
    for (size_t i = 0; i < eqf_count_summands(e); i++) {
        double coefficient;
        const eqf_expr *part = eqf_split_factor(&coefficient, eqf_get_summand(e, i), arena);
        parts[i] = eqf_scale(coefficient / factor, part, arena);
    }
    EQF_NEW(eqf_divergence_form, form, 1, arena);
    *form = (eqf_divergence_form){orders, eqf_scale(1 / factor, operand, arena)};
    *out = (eqf_term){eqf_sum(parts, eqf_count_summands(e), arena), form, 1, 0};
    EQF_TRY(set_term_penalty(out, variables));
    return EQF_CHECK_ARENA(arena);
}

/* Advances `index` through all multi-indices up to `bound`; false after the last. */
static bool advance_multi_index(eqf_multi_index *index, eqf_multi_index bound)
{
    for (size_t a = 0; a < EQF_MAX_AXES; a++) {
        if (index->by_axis[a]++ < bound.by_axis[a])
            return true;
        index->by_axis[a] = 0;
    }
    return false;
}

/* By Leibniz, a D^b(d) is the sum over g <= b of (-1)^|b-g| C(b,g) D^g(D^(b-g)(a) d). */
eqf_status eqf_linearize_divergence_form(eqf_linearization_list *out, eqf_divergence_form form,
                                         const eqf_variables *variables, eqf_arena *arena)
{
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, form.e, arena));
    for (size_t i = 0; i < symbols.count; i++) {
        eqf_jet jet;
        if (!eqf_parse_jet(&jet, symbols.items[i], variables))
            continue;
        const eqf_expr *factor = eqf_differentiate_expr(form.e, symbols.items[i], arena);
        eqf_multi_index transferred = {0};
        do {
            eqf_term_linearization linearization = {jet.field, form.orders, NULL};
            double weight = eqf_get_total_order(transferred) % 2 ? -1 : 1;
            for (size_t a = 0; a < EQF_MAX_AXES; a++) {
                linearization.orders.by_axis[a] += jet.orders.by_axis[a] - transferred.by_axis[a];
                weight *= gsl_sf_choose(jet.orders.by_axis[a], transferred.by_axis[a]);
            }
            EQF_TRY(eqf_compute_total_derivative(&linearization.e, eqf_scale(weight, factor, arena), transferred,
                                                 variables, arena));
            if (!eqf_is_number(linearization.e, 0))
                EQF_PUSH(out->items, out->count, arena, linearization);
        } while (advance_multi_index(&transferred, jet.orders));
    }
    return EQF_OK;
}
