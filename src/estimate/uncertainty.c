/* Covariance from the Fisher information, and profile-likelihood bounds where the quadratic approximation fails. */
#include "estimate/posterior.h"

#include <gsl/gsl_cdf.h>

enum { MIN_CLUSTER_COUNT = 4, MAX_BISECTIONS = 4, MAX_PROFILE_ITERATIONS = 25 };
/* The finite-difference information is accurate to RIDGE of its diagonal. A parameter whose variance the others inflate
 * by more than MAX_VARIANCE_INFLATION has a component in its null space. */
static const double RIDGE = 1e-10, MAX_VARIANCE_INFLATION = 1e8;
/* A profile is open if it passes this multiple of the value. */
static const double PROFILE_RANGE = 1e3;

typedef struct {
    eqf_posterior posterior; /* with the profiled value fixed */
    const double *optimum;
    double *values, *trial, deviance, threshold;
    size_t index, count;
} profile;

/* Refits from the last point inside the interval. *ratio is the root of the deviance's increase over the threshold. */
static eqf_status evaluate_profile(double *ratio, profile *p, double value)
{
    double deviance = INFINITY;
    memcpy(p->trial, p->values, p->count * sizeof(double));
    p->trial[p->index] = value;
    eqf_status status = eqf_maximize_posterior(
        &deviance, p->trial, &p->posterior,
        &(eqf_optimizer_options){MAX_PROFILE_ITERATIONS, 0.02 * p->threshold, .initial_damping = 1e-6});
    *ratio = sqrt(fmax(deviance - p->deviance, 0) / p->threshold);
    if (*ratio < 1)
        memcpy(p->values, p->trial, p->count * sizeof(double));
    return status == EQF_NUMERICAL ? EQF_OK : status;
}

/* Walks outward in growing steps until the deviance crosses the threshold, then interpolates. The steps are factors for
 * a logarithmic value, so its open end toward zero is 0. */
static eqf_status find_profile_bound(double *bound, bool *is_open, profile *p, double standard_error, int direction)
{
    const eqf_coordinate *c = &p->posterior.coordinates[p->index];
    double value = p->optimum[p->index], limit = direction > 0 ? c->upper_bound : c->lower_bound;
    double unit = c->is_logarithmic ? fabs(value) : fmax(fabs(value), fmin(standard_error, c->scale));
    double inside = 0, inside_ratio = 0, outside = INFINITY, outside_ratio = 0,
           distance = fmin(2 * standard_error / unit, 0.7);
    memcpy(p->values, p->optimum, p->count * sizeof(double));
    *is_open = false;
    for (int bisection_count = 0;; bisection_count += isfinite(outside)) {
        *bound = c->is_logarithmic ? value * exp(direction * copysign(distance, value))
                                   : value + direction * distance * unit;
        bool is_at_limit = direction * (*bound - limit) >= 0;
        if (bisection_count > MAX_BISECTIONS)
            return EQF_OK;
        double ratio;
        *bound = is_at_limit ? limit : *bound;
        EQF_TRY(evaluate_profile(&ratio, p, *bound));
        if (fabs(ratio - 1) < 0.02)
            return EQF_OK;
        if (ratio < 1 && (is_at_limit || distance > (c->is_logarithmic ? log(PROFILE_RANGE) : PROFILE_RANGE))) {
            bool is_toward_zero = c->is_logarithmic && direction * value < 0;
            *is_open = !is_at_limit;
            *bound = is_at_limit ? limit : is_toward_zero ? 0 : direction * (double)INFINITY;
            return EQF_OK;
        }
        if (ratio < 1)
            inside = distance, inside_ratio = ratio;
        else
            outside = distance, outside_ratio = ratio;
        double fraction = fmin(fmax((1 - inside_ratio) / (outside_ratio - inside_ratio), 0.2), 0.9);
        distance = isfinite(outside)   ? inside + fraction * (outside - inside)
                   : c->is_logarithmic ? distance + fmin(distance, 1.5)
                                       : 3 * distance;
    }
}

static eqf_status profile_parameter(eqf_model_parameter *parameter, profile *p)
{
    bool is_open[2];
    p->posterior.coordinates[p->index].is_fixed = true;
    for (int side = 0; side < 2; side++)
        EQF_TRY(
            find_profile_bound(&parameter->profile[side], &is_open[side], p, parameter->standard_error, 2 * side - 1));
    p->posterior.coordinates[p->index].is_fixed = false;
    parameter->is_unidentifiable = is_open[0] || is_open[1];
    /* The quadratic approximation must not claim more than the profile does. */
    if (!parameter->is_unidentifiable)
        parameter->standard_error = fmax(parameter->standard_error, (parameter->profile[1] - parameter->profile[0]) /
                                                                        (2 * gsl_cdf_ugaussian_Pinv(0.975)));
    return EQF_OK;
}

/* The cluster-robust (sandwich) covariance, from each group's reduced gradient. */
static eqf_status compute_cluster_covariance(eqf_matrix out, eqf_matrix inverse, const eqf_information *reduced,
                                             eqf_arena *arena)
{
    size_t group_count = reduced->layout.group_count, size = inverse.row_count;
    EQF_NEW_MATRIX(shifts, out.row_count, group_count, arena);
    for (size_t group = 0; group < group_count; group++) {
        eqf_matrix block = eqf_get_information_block(reduced, group);
        eqf_multiply_matrices(eqf_view_submatrix(shifts, 0, group, out.row_count, 1),
                              sqrt((double)group_count / (double)(group_count - 1)),
                              eqf_view_submatrix(inverse, 0, 0, out.row_count, size), EQF_NO_TRANSPOSE,
                              eqf_view_submatrix(block, 0, block.column_count - 1, size, 1), EQF_NO_TRANSPOSE, 0);
    }
    eqf_compute_gram(out, shifts, EQF_NO_TRANSPOSE, 0);
    return EQF_OK;
}

/* Sets the covariance of the shared values, and the diagonal of their information with all others known. */
static eqf_status invert_information(eqf_matrix inverse, double *diagonal, eqf_information *information,
                                     eqf_arena *arena)
{
    size_t size = inverse.row_count;
    EQF_NEW_MATRIX(schur, size, size, arena);
    for (size_t group = 0; group < information->layout.group_count; group++)
        for (size_t i = 0; i < size; i++)
            diagonal[i] += EQF_AT(eqf_get_information_block(information, group), i, i);
    eqf_eliminate_local_parameters(information, RIDGE);
    for (size_t group = 0; group < information->layout.group_count; group++)
        for (size_t i = 0; i < size; i++)
            eqf_add_scaled(eqf_get_row(schur, i), 1, eqf_get_row(eqf_get_information_block(information, group), i),
                           size);
    for (size_t i = 0; i < size; i++)
        EQF_AT(schur, i, i) += diagonal[i] == 0;
    return eqf_invert_gram(inverse, schur) ? EQF_OK : EQF_FAIL(EQF_NUMERICAL, "the Fisher information is not finite");
}

eqf_status eqf_estimate_uncertainty(eqf_model_parameter *parameters, eqf_matrix *covariance, size_t count,
                                    eqf_information *information, const double *values, const eqf_posterior *posterior,
                                    double inflation, bool is_correlated, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t size = information->layout.shared_count;
    EQF_TRY(eqf_create_matrix(covariance, count, count, arena));
    if (!count)
        return EQF_OK;
    EQF_NEW_MATRIX(inverse, size, size, scratch);
    EQF_NEW_MATRIX(clustered, count, count, scratch);
    EQF_NEW(double, diagonal, size, scratch);
    EQF_TRY(invert_information(inverse, diagonal, information, scratch));
    if (is_correlated && information->layout.group_count >= MIN_CLUSTER_COUNT)
        EQF_TRY(compute_cluster_covariance(clustered, inverse, information, scratch));
    profile p = {*posterior, values, .deviance = information->cost,
                 .threshold = inflation * gsl_cdf_chisq_Pinv(0.95, 1),
                 .count = eqf_count_layout_parameters(information->layout)};
    EQF_CLONE(p.posterior.coordinates, posterior->coordinates, p.count, scratch);
    EQF_ALLOC(p.values, p.count, scratch);
    EQF_ALLOC(p.trial, p.count, scratch);
    EQF_NEW(double, factors, count, scratch);
    for (p.index = 0; p.index < count; p.index++) {
        size_t j = p.index;
        eqf_model_parameter *parameter = &parameters[j];
        double variance = EQF_AT(inverse, j, j);
        parameter->value = values[j];
        if (posterior->coordinates[j].is_fixed) {
            parameter->standard_error = 0, parameter->is_unidentifiable = false;
            continue;
        }
        parameter->standard_error = sqrt(fmax(inflation * variance, EQF_AT(clustered, j, j)));
        parameter->is_unidentifiable = diagonal[j] == 0 || diagonal[j] * variance > MAX_VARIANCE_INFLATION;
        parameter->profile[0] = parameter->lower_bound, parameter->profile[1] = parameter->upper_bound;
        if (!parameter->is_unidentifiable && sqrt(inflation * variance) > EQF_MAX_RELATIVE_ERROR * fabs(values[j]))
            EQF_TRY(profile_parameter(parameter, &p));
        factors[j] = parameter->is_unidentifiable ? sqrt(inflation) : parameter->standard_error / sqrt(variance);
        if (parameter->is_unidentifiable)
            parameter->standard_error = NAN;
    }
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < count; j++)
            EQF_AT(*covariance, i, j) = factors[i] * factors[j] * EQF_AT(inverse, i, j);
    return EQF_OK;
}
