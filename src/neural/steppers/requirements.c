#include "neural/steppers/requirements.h"
#include "linalg/dense.h"
#include "data/spline_smoother.h"

/* Times are uniform if each interval is within this relative tolerance of a multiple of the step, as rounded timestamps
 * are. */
static const double TIME_TOLERANCE = 0.05;
/* A smoothed time derivative has at least this cosine similarity with its velocity, even at high noise. */
static const double MIN_PAIR_COSINE = 0.9;

bool eqf_has_varying_inputs(const eqf_dataset *data)
{
    for (size_t f = 0; f < data->field_count; f++)
        for (const eqf_run *run = data->runs; data->fields[f].is_input && run < data->runs + data->run_count; run++)
            for (size_t i = 1; i < run->size; i++)
                if (run->values[f][i] != run->values[f][0])
                    return true;
    return false;
}

eqf_status eqf_estimate_sampling_interval(double *out, bool *is_uniform, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    double *intervals = NULL;
    size_t count = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 1; i < run->axes[0].count; i++)
            EQF_PUSH(intervals, count, scratch, run->axes[0].coords[i] - run->axes[0].coords[i - 1]);
    if (!count)
        return EQF_FAIL(EQF_BAD_INPUT, "the sampling interval is undefined: none of the %zu runs has two snapshots",
                        data->run_count);
    /* The lower quartile equals one step even where most snapshots are missing. */
    double estimate = eqf_compute_quantile(intervals, count, 0.25), span = 0, step_count = 0;
    bool are_multiples = true;
    for (size_t i = 0; i < count; i++) {
        double multiple = fmax(1, round(intervals[i] / estimate));
        are_multiples &= fabs(intervals[i] / estimate - multiple) <= TIME_TOLERANCE * multiple;
        span += intervals[i];
        step_count += multiple;
    }
    *out = are_multiples ? span / step_count : eqf_compute_quantile(intervals, count, 0.5);
    if (is_uniform)
        *is_uniform = are_multiples;
    return EQF_OK;
}

eqf_status eqf_require_ode(const eqf_dataset *data)
{
    if (data->axis_count > 1)
        return EQF_FAIL(EQF_BAD_INPUT,
                        "the model requires ODE data, but the number of space axes is %zu; try 'stencil'",
                        data->axis_count - 1);
    return EQF_OK;
}

eqf_status eqf_require_uniform_times(const eqf_dataset *data)
{
    double step;
    bool is_uniform;
    EQF_TRY(eqf_require_ode(data));
    EQF_TRY(eqf_estimate_sampling_interval(&step, &is_uniform, data));
    if (!is_uniform)
        return EQF_FAIL(
            EQF_BAD_INPUT,
            "the model requires a fixed step, but the times are unevenly spaced (median interval %g); try 'node'",
            step);
    return EQF_OK;
}

eqf_status eqf_require_state_pairs(const eqf_dataset *data)
{
    size_t state_count = eqf_count_outputs(data);
    EQF_TRY(eqf_require_ode(data));
    if (state_count % 2)
        return EQF_FAIL(
            EQF_BAD_INPUT,
            "the model requires position-momentum pairs, but there is an odd number of states (%zu); try 'node'",
            state_count);
    return EQF_OK;
}

eqf_status eqf_require_velocities(const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    double min_cosine;
    EQF_TRY(eqf_require_state_pairs(data));
    EQF_NEW(eqf_conjugate_pair, pairs, data->field_count, scratch);
    EQF_TRY(eqf_pair_states(pairs, &min_cosine, data));
    if (min_cosine < MIN_PAIR_COSINE)
        return EQF_FAIL(EQF_BAD_INPUT,
                        "the model requires positions with their velocities, but the cosine similarity of a time "
                        "derivative and its paired state is %.2f < %g; try 'hamiltonian' or 'node'",
                        min_cosine, MIN_PAIR_COSINE);
    return EQF_OK;
}

/* Gram matrix of the states followed by their time derivatives. */
static eqf_status compute_state_gram_matrix(eqf_matrix out, const eqf_dataset *data)
{
    size_t state_count = out.row_count / 2;
    EQF_SCRATCH(scratch);
    eqf_spline_smoother *smoother;
    EQF_TRY(eqf_create_spline_smoother(&smoother, data, NULL, scratch));
    for (size_t r = 0; r < data->run_count; r++) {
        if (data->runs[r].size < 2)
            continue;
        EQF_NEW_MATRIX(series, out.row_count, data->runs[r].size, scratch);
        for (size_t f = 0, s = 0; f < data->field_count; s += !data->fields[f++].is_input)
            for (uint8_t order = 0; !data->fields[f].is_input && order < 2; order++) {
                const double *values;
                EQF_TRY(eqf_evaluate_smoothed_jet(&values, smoother, r, (eqf_jet){f, {{order}}}));
                memcpy(eqf_get_row(series, order * state_count + s), values, series.column_count * sizeof(double));
            }
        eqf_compute_gram(out, series, EQF_NO_TRANSPOSE, 1);
    }
    return EQF_OK;
}

eqf_status eqf_pair_states(eqf_conjugate_pair *out, double *min_cosine, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    size_t n = eqf_count_outputs(data);
    EQF_NEW_MATRIX(gram, 2 * n, 2 * n, scratch);
    EQF_NEW(bool, is_paired, n, scratch);
    EQF_TRY(compute_state_gram_matrix(gram, data));
    *min_cosine = 1;
    for (size_t k = 0; k < n / 2; k++) {
        /* The cosine is signed: in an oscillator the velocity's derivative correlates negatively with the position. */
        double best_cosine = -INFINITY;
        for (size_t q = 0; q < n; q++)
            for (size_t p = 0; p < n; p++) {
                double product = EQF_AT(gram, n + q, p),
                       norm_product = sqrt(EQF_AT(gram, n + q, n + q) * EQF_AT(gram, p, p));
                double cosine = norm_product > 0 ? product / norm_product : 0;
                if (q != p && !is_paired[q] && !is_paired[p] && cosine > best_cosine) {
                    best_cosine = cosine;
                    out[k] = (eqf_conjugate_pair){q, p, norm_product > 0 ? product / EQF_AT(gram, p, p) : 0};
                }
            }
        is_paired[out[k].position] = is_paired[out[k].momentum] = true;
        *min_cosine = fmin(*min_cosine, best_cosine);
    }
    return EQF_OK;
}
