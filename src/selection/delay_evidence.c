#include "selection/delay_evidence.h"
#include "base/thresholds.h"
#include "selection/verdict.h"

#include <cblas.h>

/* Whether some delayed term has a significant coefficient, or a fixed one. */
static bool has_significant_delay(const eqf_system_estimate *e, eqf_matrix covariance)
{
    const eqf_state_space_model *system = e->model->system;
    for (const eqf_state_variable *state = system->states; state < system->states + system->state_count; state++)
        for (size_t k = 0; k < eqf_count_summands(state->rhs); k++) {
            const eqf_expr *term = eqf_get_summand(state->rhs, k);
            bool is_significant = eqf_has_call(term, &eqf_delay_function);
            for (size_t i = 0; i < eqf_count_factors(term); i++) {
                const eqf_expr *factor = eqf_get_factor(term, i);
                size_t j = factor->kind == EQF_SYMBOL
                               ? eqf_find_string(system->parameter_names.items, covariance.row_count, factor->name)
                               : covariance.row_count;
                is_significant &=
                    j == covariance.row_count || fabs(e->values[j]) > EQF_MIN_Z_SCORE * sqrt(EQF_AT(covariance, j, j));
            }
            if (is_significant)
                return true;
        }
    return false;
}

eqf_status eqf_reject_insignificant_delay(double *score, const eqf_system_estimate *e, eqf_matrix hessian)
{
    EQF_SCRATCH(scratch);
    size_t count = eqf_get_noise_index(e->model);
    EQF_NEW_MATRIX(covariance, count, count, scratch);
    if (!eqf_invert_gram(covariance, eqf_view_submatrix(hessian, 0, 0, count, count)) ||
        !has_significant_delay(e, covariance))
        *score = INFINITY;
    return EQF_OK;
}

/* The code length of `count` values, beyond their mean: log(z^2) for each orthogonal polynomial whose
 * coefficient is z noise levels, and significant. */
static eqf_status add_polynomial_penalty(double *penalty, const double *times, const double *values, size_t count,
                                         double noise)
{
    enum { MAX_DEGREE = 16 };
    EQF_SCRATCH(scratch);
    EQF_NEW(double, previous, count, scratch);
    EQF_NEW(double, current, count, scratch);
    for (size_t i = 0; i < count; i++)
        current[i] = 1 / sqrt((double)count);
    for (size_t degree = 1; degree < EQF_MIN(count, MAX_DEGREE); degree++) {
        EQF_NEW(double, next, count, scratch);
        for (size_t i = 0; i < count; i++)
            next[i] = (times[i] - times[0]) * current[i];
        eqf_add_scaled(next, -eqf_dot(next, current, count), current, count);
        eqf_add_scaled(next, -eqf_dot(next, previous, count), previous, count);
        cblas_dscal((int)count, 1 / sqrt(eqf_dot(next, next, count)), next, 1);
        double z = fabs(eqf_dot(next, values, count)) / noise;
        *penalty += z > EQF_MIN_Z_SCORE ? 2 * log(z) : 0;
        previous = current, current = next;
    }
    return EQF_OK;
}

static bool is_first_range(const eqf_sample_range *range, const eqf_system_estimate *e)
{
    return range == e->ranges || range->run != range[-1].run;
}

/* Of the outputs' squared increments, less those of the noise. */
static double compute_history_fraction(const eqf_system_estimate *e)
{
    const eqf_observation_model *model = e->model;
    double sums[2] = {0}; /* of the fitted samples, and of the history */
    for (const eqf_sample_range *range = e->ranges; range < e->ranges + e->range_count; range++)
        for (const size_t *column = model->columns; column < model->columns + model->output_count; column++) {
            const double *values = model->data->runs[range->run].values[*column];
            const eqf_field *field = &model->data->fields[*column];
            for (size_t i = is_first_range(range, e) ? 1 : range->first + 1; i < range->end; i++)
                sums[i <= range->first] += (pow(values[i] - values[i - 1], 2) - 2 * pow(field->noise.sigma, 2)) /
                                           pow(eqf_get_variation(field), 2);
        }
    return sums[1] > 0 ? sums[1] / (fmax(sums[0], 0) + sums[1]) : 0;
}

static bool is_autonomous(const eqf_state_space_model *system)
{
    const eqf_variables *variables = &system->signature.variables;
    for (size_t f = 0; f < variables->field_count; f++)
        for (size_t i = 0; system->signature.orders[f] == EQF_EXOGENOUS && i < system->state_count; i++)
            if (eqf_has_symbol(system->states[i].rhs, variables->fields[f]))
                return false;
    return !eqf_has_explicit_time(system);
}

eqf_status eqf_add_history_penalty(double *score, const eqf_system_estimate *e, size_t column, double noise)
{
    double penalty = 0;
    for (const eqf_sample_range *range = e->ranges; range < e->ranges + e->range_count; range++) {
        const eqf_run *run = &e->model->data->runs[range->run];
        if (is_first_range(range, e))
            EQF_TRY(add_polynomial_penalty(&penalty, run->axes[0].coords, run->values[column], range->first, noise));
    }
    bool is_sum_of_modes = eqf_is_linear_system(e->model->system) && is_autonomous(e->model->system);
    *score += (is_sum_of_modes ? 1 : compute_history_fraction(e)) * penalty;
    return EQF_OK;
}

void eqf_check_delay_history(eqf_model *model, const eqf_system_estimate *e)
{
    if (e->model->system->has_delay && compute_history_fraction(e) > 1 - EQF_MIN_EXPLAINED_FRACTION)
        eqf_record_failed_conditions(
            model, EQF_FORM_NOT_UNIQUE,
            "it fits down to the noise, but most of the change happens within the first lag of "
            "each run, which it takes as given. An unmeasured state may explain that too.");
}
