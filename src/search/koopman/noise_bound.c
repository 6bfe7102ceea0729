/* Under coarse sampling, the differences of data/noise.h count signal as noise, and so does the residual of any
 * smoother. The prediction error of a lifted linear map uses the dynamics instead, and gives a tighter upper bound. */
#include "search/growth/monomials.h"
#include "search/koopman/koopman.h"
#include "search/koopman/lifting.h"

enum { MAX_PAIRS = 400, MAX_OBSERVABLES = 60, MAX_DEGREE = 6 };
/* Below this sigma / stddev, an overestimate does not affect the search. */
static const double MIN_NOISE_RATIO = 0.01;
/* Noise alone gives an RMS change of sqrt(2) sigma. The bound is computed if the change exceeds MIN_CHANGE_SIGMAS, or
 * sigma / stddev exceeds HIGH_NOISE_RATIO. */
static const double MIN_CHANGE_SIGMAS = 2.5, HIGH_NOISE_RATIO = 0.4;
/* True noise gives a residual of at least sigma, so a bound below this multiple of sigma is significant. */
static const double MAX_BOUND_RATIO = 0.6;

static bool is_noise_overestimate_possible(const eqf_dataset *data)
{
    double noise_ratio = 0;
    for (size_t f = 0; f < data->field_count; f++)
        if (!data->fields[f].is_input && data->fields[f].stddev > 0)
            noise_ratio = fmax(noise_ratio, data->fields[f].noise.sigma / data->fields[f].stddev);
    return data->axis_count == 1 && noise_ratio > MIN_NOISE_RATIO &&
           (noise_ratio > HIGH_NOISE_RATIO || eqf_compute_relative_change(data, 1) > MIN_CHANGE_SIGMAS * noise_ratio);
}

/* Sets errors[f] to the minimum of itself and the leave-one-out RMS prediction error of target f. */
static eqf_status update_leave_one_out_errors(double *errors, eqf_matrix observables, eqf_matrix targets)
{
    EQF_SCRATCH(scratch);
    size_t n = observables.row_count, pair_count = observables.column_count;
    EQF_NEW_MATRIX(gram, n, n, scratch);
    EQF_NEW_MATRIX(inverse, n, n, scratch);
    EQF_NEW_MATRIX(pseudoinverse, n, pair_count, scratch);
    EQF_NEW_MATRIX(weights, targets.row_count, n, scratch);
    EQF_NEW_MATRIX(fitted, targets.row_count, pair_count, scratch);
    EQF_NEW(double, leverage, pair_count, scratch);
    eqf_compute_gram(gram, observables, EQF_NO_TRANSPOSE, 0);
    if (!eqf_invert_gram(inverse, gram))
        return EQF_OK;
    eqf_multiply_matrices(pseudoinverse, 1, inverse, EQF_NO_TRANSPOSE, observables, EQF_NO_TRANSPOSE, 0);
    eqf_multiply_matrices(weights, 1, targets, EQF_NO_TRANSPOSE, pseudoinverse, EQF_TRANSPOSE, 0);
    eqf_multiply_matrices(fitted, 1, weights, EQF_NO_TRANSPOSE, observables, EQF_NO_TRANSPOSE, 0);
    for (size_t i = 0; i < n * pair_count; i++)
        leverage[i % pair_count] += pseudoinverse.data[i] * observables.data[i];
    for (size_t f = 0; f < targets.row_count; f++) {
        double sum = 0;
        for (size_t k = 0; k < pair_count; k++)
            sum += pow((EQF_AT(targets, f, k) - EQF_AT(fitted, f, k)) / (1 - leverage[k]), 2);
        errors[f] = fmin(errors[f], sqrt(sum / (double)pair_count));
    }
    return EQF_OK;
}

/* Relative to each field's stddev, in the order of eqf_standardize_fields. */
static eqf_status compute_prediction_errors(double *errors, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    eqf_snapshot_pairs pairs;
    eqf_observable_basis fields;
    eqf_matrix targets, values;
    EQF_TRY(eqf_find_snapshot_pairs(&pairs, data, 1, MAX_PAIRS, scratch));
    EQF_TRY(eqf_standardize_fields(&fields, data, scratch));
    EQF_TRY(eqf_evaluate_at_pairs(&targets, &pairs, true, fields.items, fields.count, scratch));
    for (int degree = 1; degree <= MAX_DEGREE; degree++) {
        eqf_observable_basis observables;
        if (eqf_count_monomials(fields.count, degree) > fmin(MAX_OBSERVABLES, 0.5 * (double)pairs.count))
            break;
        EQF_TRY(eqf_build_polynomial_basis(&observables, &fields, degree, scratch));
        EQF_TRY(eqf_evaluate_at_pairs(&values, &pairs, false, observables.items, observables.count, scratch));
        EQF_TRY(update_leave_one_out_errors(errors, values, targets));
    }
    return EQF_OK;
}

eqf_status eqf_compute_noise_bound(const eqf_dataset **out, const eqf_dataset *data, eqf_arena *arena)
{
    *out = data;
    if (!is_noise_overestimate_possible(data))
        return EQF_OK;
    EQF_NEW(double, errors, data->field_count, arena);
    for (size_t f = 0; f < data->field_count; f++)
        errors[f] = INFINITY;
    if (compute_prediction_errors(errors, data) == EQF_NO_MEMORY) /* with too few pairs there is no bound */
        return EQF_NO_MEMORY;
    eqf_dataset *view;
    EQF_TRY(eqf_create_dataset_view(&view, data, arena));
    for (eqf_field *field = view->fields; field < view->fields + view->field_count; field++) {
        double bound = field->is_input ? INFINITY : *errors++ * field->stddev;
        if (bound < MAX_BOUND_RATIO * field->noise.sigma) {
            field->noise.sigma = bound, field->noise.correlation = 0;
            view->bandwidth[0] = 1;
            *out = view;
        }
    }
    return EQF_OK;
}
