#include "data/whittaker.h"
#include "linalg/dense.h"
#include "data/noise.h"
#include "optimize/geometric_search.h"

#include <gsl/gsl_cdf.h>

enum { BANDWIDTH = EQF_WHITTAKER_ORDER + 1, TUNING_SAMPLES = 2048 };
/* The range of smoothing_parameter: from near interpolation to a kernel about 50 samples wide. */
static const double MIN_SMOOTHING = 5e-3, INITIAL_SMOOTHING = 100, MAX_SMOOTHING = 2e8, SMOOTHING_FACTOR = 10;
/* A pivot below this fraction of its diagonal entry is rounding error. */
static const double MIN_RELATIVE_PIVOT = 1e-13;

eqf_status eqf_create_whittaker_smoother(eqf_whittaker_smoother *out, const eqf_dataset *data, size_t field,
                                         size_t axis, eqf_arena *arena)
{
    size_t max_length = eqf_get_max_axis_length(data, axis);
    *out = (eqf_whittaker_smoother){.data = data, .field = field, .axis = axis, .smoothing_parameter = 1};
    EQF_ALLOC(out->values, max_length, arena);
    EQF_ALLOC(out->weights, max_length, arena);
    EQF_ALLOC(out->fit, max_length, arena);
    EQF_ALLOC(out->variance, max_length, arena);
    EQF_ALLOC(out->penalty, max_length, arena);
    EQF_ALLOC(out->factor, max_length, arena);
    return EQF_OK;
}

/* penalty[i][k] couples sample i with sample i + k. */
static void build_penalty(eqf_whittaker_smoother *smoother, eqf_axis axis)
{
    double d[BANDWIDTH];
    bool is_uniform = eqf_is_uniform_axis(axis);
    memset(smoother->penalty, 0, axis.count * sizeof *smoother->penalty);
    for (size_t i = 0; i + EQF_WHITTAKER_ORDER < axis.count; i++) {
        if (!i || !is_uniform)
            eqf_compute_divided_difference_weights(d, axis.coords + i, EQF_WHITTAKER_ORDER);
        for (size_t j = 0; j < BANDWIDTH; j++)
            for (size_t k = j; k < BANDWIDTH; k++)
                smoother->penalty[i + j][k - j] += d[j] * d[k];
    }
}

bool eqf_load_next_grid_line(eqf_whittaker_smoother *smoother, size_t step)
{
    const eqf_dataset *data = smoother->data;
    bool is_new_run = !smoother->count;
    for (size_t line_count; smoother->run < data->run_count;
         smoother->run++, smoother->next_line -= line_count, is_new_run = true)
        if (smoother->next_line <
            (line_count = data->runs[smoother->run].size / data->runs[smoother->run].axes[smoother->axis].count))
            break;
    if (smoother->run == data->run_count) {
        smoother->run = smoother->next_line = smoother->count = 0;
        return false;
    }
    const eqf_run *run = &data->runs[smoother->run];
    if (is_new_run)
        build_penalty(smoother, run->axes[smoother->axis]);
    smoother->count = run->axes[smoother->axis].count;
    smoother->stride = eqf_get_axis_stride(data, run, smoother->axis);
    smoother->first_sample = smoother->next_line / smoother->stride * smoother->stride * smoother->count +
                             smoother->next_line % smoother->stride;
    smoother->next_line += step;
    for (size_t i = 0, sample = smoother->first_sample; i < smoother->count; i++, sample += smoother->stride) {
        smoother->values[i] = run->values[smoother->field][sample];
        smoother->weights[i] = eqf_get_weight(run, smoother->field, sample);
    }
    return true;
}

/* LDL' factorization of diag(weights) + smoothing_parameter * penalty. factor[i] holds 1/D and the column below it. */
static void factorize_and_solve_forward(eqf_whittaker_smoother *smoother)
{
    double update[BANDWIDTH][BANDWIDTH] = {{0}}, rhs_update[BANDWIDTH] = {0}; /* pending updates of the next columns */
    for (size_t i = 0; i < smoother->count; i++) {
        double column[BANDWIDTH], *f = smoother->factor[i], weight = smoother->weights[i];
        for (size_t k = 0; k < BANDWIDTH; k++)
            column[k] = smoother->smoothing_parameter * smoother->penalty[i][k] - update[0][k];
        double pivot = column[0] + weight,
               min_pivot = MIN_RELATIVE_PIVOT * (smoother->smoothing_parameter * smoother->penalty[i][0] + weight);
        f[0] = 1 / (pivot > min_pivot ? pivot : min_pivot);
        double solved = smoother->fit[i] =
            (weight > 0 ? weight * (smoother->values[i] - smoother->value_offset) : 0) - rhs_update[0];
        for (size_t j = 1; j < BANDWIDTH; j++) {
            f[j] = column[j] * f[0];
            rhs_update[j - 1] = rhs_update[j] + f[j] * solved;
            for (size_t k = j; k < BANDWIDTH; k++)
                update[j - 1][k - j] = update[j][k - j] + f[j] * column[k];
        }
    }
}

/* The backward solve, and the inverse's diagonal by Takahashi's recurrence. */
static void solve_backward(eqf_whittaker_smoother *smoother)
{
    double solution[EQF_WHITTAKER_ORDER] = {0}, inverse[EQF_WHITTAKER_ORDER][EQF_WHITTAKER_ORDER] = {{0}};
    for (size_t i = smoother->count; i-- > 0;) {
        const double *f = smoother->factor[i];
        double value = smoother->fit[i] * f[0], variance = f[0], row[EQF_WHITTAKER_ORDER] = {0};
        for (size_t j = 0; j < EQF_WHITTAKER_ORDER; j++) {
            value -= f[j + 1] * solution[j];
            for (size_t k = 0; k < EQF_WHITTAKER_ORDER; k++)
                row[j] -= f[k + 1] * inverse[j][k];
            variance -= f[j + 1] * row[j];
        }
        for (size_t j = EQF_WHITTAKER_ORDER - 1; j > 0; j--) {
            solution[j] = solution[j - 1];
            for (size_t k = EQF_WHITTAKER_ORDER - 1; k > 0; k--)
                inverse[j][k] = inverse[j - 1][k - 1];
        }
        for (size_t j = 1; j < EQF_WHITTAKER_ORDER; j++)
            inverse[0][j] = inverse[j][0] = row[j - 1];
        inverse[0][0] = smoother->variance[i] = variance;
        smoother->fit[i] = (solution[0] = value) + smoother->value_offset;
    }
}

bool eqf_smooth_grid_line(eqf_whittaker_smoother *smoother)
{
    size_t present_count = 0;
    for (size_t i = 0; i < smoother->count && present_count <= BANDWIDTH; i++)
        if (smoother->weights[i] > 0 && ++present_count == BANDWIDTH - 1)
            smoother->value_offset = smoother->values[i];
    if (present_count <= BANDWIDTH)
        return false;
    factorize_and_solve_forward(smoother);
    solve_backward(smoother);
    return true;
}

/* One minus the sample's leverage. */
static double compute_residual_dof(const eqf_whittaker_smoother *smoother, size_t i)
{
    double dof = 1 - smoother->weights[i] * smoother->variance[i];
    return dof > 1e-9 ? dof : 1e-9;
}

double eqf_compute_studentized_residual(const eqf_whittaker_smoother *smoother, size_t i)
{
    double residual = fabs(smoother->values[i] - smoother->fit[i]);
    return smoother->weights[i] > 0 ? residual * sqrt(smoother->weights[i] / compute_residual_dof(smoother, i))
                                    : residual / sqrt(1 + smoother->variance[i]);
}

/* Leave-one-out prediction error over a fixed subset of the grid lines. */
static double compute_cross_validation_error(double *residuals, size_t *count, eqf_whittaker_smoother *smoother,
                                             bool is_robust)
{
    size_t step = eqf_count_samples(smoother->data) / TUNING_SAMPLES | 1;
    double error = 0;
    *count = 0;
    smoother->next_line =
        smoother->data->axis_count > 1
            ? step / 2 % (smoother->data->runs[0].size / smoother->data->runs[0].axes[smoother->axis].count)
            : 0;
    while (eqf_load_next_grid_line(smoother, step)) {
        if (!eqf_smooth_grid_line(smoother))
            continue;
        for (size_t i = 1; i + 1 < smoother->count; i += smoother->count / TUNING_SAMPLES + 1) {
            if (smoother->weights[i] == 0 || *count == 4 * TUNING_SAMPLES)
                continue;
            double residual = residuals[(*count)++] = eqf_compute_studentized_residual(smoother, i),
                   prediction_error = residual / sqrt(compute_residual_dof(smoother, i));
            error += is_robust ? sqrt(prediction_error) : prediction_error * prediction_error;
        }
    }
    return error;
}

eqf_status eqf_tune_whittaker_smoother(double *scale, eqf_whittaker_smoother *smoother, bool is_robust)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(double, residuals, 4 * TUNING_SAMPLES, scratch);
    size_t count;
    smoother->smoothing_parameter = INITIAL_SMOOTHING;
    eqf_geometric_search search = {INITIAL_SMOOTHING,
                                   compute_cross_validation_error(residuals, &count, smoother, is_robust),
                                   SMOOTHING_FACTOR, MIN_SMOOTHING, .max = MAX_SMOOTHING};
    while (eqf_advance_geometric_search(&search)) {
        smoother->smoothing_parameter = search.trial;
        eqf_record_trial_score(&search, compute_cross_validation_error(residuals, &count, smoother, is_robust));
    }
    smoother->smoothing_parameter = search.best;
    compute_cross_validation_error(residuals, &count, smoother, is_robust);
    *scale = !count      ? smoother->data->fields[smoother->field].stddev
             : is_robust ? eqf_compute_quantile(residuals, count, 0.5) / gsl_cdf_ugaussian_Pinv(0.75)
                         : sqrt(eqf_dot(residuals, residuals, count) / (double)count);
    return EQF_OK;
}
