#include "selection/equivalence.h"
#include "base/thresholds.h"

enum { POINT_COUNT = 8, BOX_FACTOR = 3 };

/* A low-discrepancy sequence in [low, high], widened by BOX_FACTOR without a change of sign. */
static double get_probe_value(size_t point, size_t dimension, double low, double high)
{
    double fraction = fmod(0.5 + (double)point * sqrt(2.5 + 3 * (double)dimension), 1);
    low = low > 0 ? low / BOX_FACTOR : low * BOX_FACTOR, high = high < 0 ? high / BOX_FACTOR : high * BOX_FACTOR;
    return low + fraction * (high - low);
}

/* `values` receives the time, then each field and its rate. */
static void set_probe_point(eqf_model_parameter *values, size_t point, const eqf_dataset *data, eqf_arena *arena)
{
    eqf_axis times = data->runs->axes[0];
    double first = times.coords[0], last = times.coords[times.count - 1],
           frequency = M_PI * data->bandwidth[0] * (double)times.count / (last - first);
    values[0] = (eqf_model_parameter){"t", .value = get_probe_value(point, 0, first, last)};
    for (size_t f = 0; f < data->field_count; f++) {
        const eqf_field *field = &data->fields[f];
        double max_rate = field->stddev * frequency / BOX_FACTOR;
        values[2 * f + 1] = (eqf_model_parameter){data->variables.fields[f],
                                                  .value = get_probe_value(point, 2 * f + 1, field->min, field->max)};
        values[2 * f + 2] = (eqf_model_parameter){eqf_format_jet_name((eqf_jet){f, {{1}}}, &data->variables, arena),
                                                  .value = get_probe_value(point, 2 * f + 2, -max_rate, max_rate)};
    }
}

bool eqf_is_same_function(const eqf_expr *a, const eqf_expr *b, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    size_t count = 2 * data->field_count + 1;
    eqf_model_parameter *values = eqf_alloc(scratch, count, sizeof *values);
    double squared_difference = 0, sum_squares = 0;
    for (size_t point = 0; values && point < POINT_COUNT; point++) {
        set_probe_point(values, point, data, scratch);
        const eqf_expr *p = eqf_bind_parameters(a, values, count, scratch),
                       *q = eqf_bind_parameters(b, values, count, scratch);
        if (p->kind != EQF_NUMBER || q->kind != EQF_NUMBER)
            return false;
        squared_difference += pow(p->value - q->value, 2), sum_squares += pow(p->value, 2);
    }
    return values && squared_difference <= pow(EQF_SAME_FUNCTION_TOLERANCE, 2) * sum_squares;
}

static bool has_operator_call(const eqf_expr *e)
{
    bool is_found = eqf_is_operator_call(e);
    for (size_t i = 0; i < e->count; i++)
        is_found |= has_operator_call(e->args[i]);
    return is_found;
}

static bool has_same_summands(const eqf_expr *a, const eqf_expr *b, eqf_arena *arena)
{
    bool is_same = eqf_expand_expr(&a, a, arena) == EQF_OK && eqf_expand_expr(&b, b, arena) == EQF_OK &&
                   eqf_count_summands(a) == eqf_count_summands(b);
    for (size_t i = 0; is_same && i < eqf_count_summands(a); i++)
        is_same = eqf_has_summand(b, eqf_split_factor(&(double){0}, eqf_get_summand(a, i), arena), false);
    return is_same;
}

/* Without operator calls, expansion decides exactly, also where a term is very small. With them, a term that is too
 * small to change the function still lowers the deviance, if it makes a rival. */
bool eqf_are_equivalent_candidates(const eqf_candidate *a, const eqf_candidate *b, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    bool is_same =
        data->axis_count == 1 && a->equation_count == b->equation_count && fabs(a->fit.deviance - b->fit.deviance) < 1;
    for (size_t e = 0; is_same && e < a->equation_count; e++) {
        const eqf_expr *p = eqf_build_equation_rhs(&a->equations[e], a, scratch),
                       *q = eqf_build_equation_rhs(&b->equations[e], b, scratch);
        is_same = a->equations[e].order == b->equations[e].order && eqf_is_same_function(p, q, data) &&
                  (has_operator_call(p) || has_operator_call(q) || has_same_summands(p, q, scratch));
    }
    return is_same;
}
