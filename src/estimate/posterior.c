#include "estimate/posterior.h"

/* The prior's standard deviation, in e-folds. */
static const double PRIOR_WIDTH = 5;
/* The relative finite-difference step, which balances truncation and rounding. */
static const double DIFFERENCE_STEP = 3e-8;
/* The longest step: in e-folds, or in multiples of a value's magnitude. */
static const double MAX_STEP = 2.5;

typedef struct {
    const eqf_posterior *posterior;
    double *values, *increments; /* a logarithmic value keeps the sign that it has here */
} objective;

static double get_increment(const eqf_coordinate *coordinate, double value)
{
    return coordinate->is_fixed
               ? 0
               : DIFFERENCE_STEP * (coordinate->is_logarithmic ? value : fmax(fabs(value), 0.1 * coordinate->scale));
}

/* The prior's residual and its derivative by the optimizer's parameter. */
static double compute_prior_residual(double *derivative, const eqf_coordinate *coordinate, double value)
{
    double offset = value - coordinate->center;
    *derivative = coordinate->is_fixed
                      ? 0
                      : (coordinate->is_logarithmic ? 1 : 1 / hypot(offset, coordinate->scale)) / PRIOR_WIDTH;
    if (coordinate->is_fixed)
        return 0;
    return (coordinate->is_logarithmic ? log(fabs(value) / coordinate->scale) : asinh(offset / coordinate->scale)) /
           PRIOR_WIDTH;
}

static void set_values(const objective *o, const double *parameters)
{
    for (size_t j = 0; j < eqf_count_layout_parameters(o->posterior->likelihood.layout); j++) {
        const eqf_coordinate *coordinate = &o->posterior->coordinates[j];
        if (!coordinate->is_fixed)
            o->values[j] = coordinate->is_logarithmic ? copysign(exp(parameters[j]), o->values[j]) : parameters[j];
        o->increments[j] = get_increment(coordinate, o->values[j]);
    }
}

static eqf_status evaluate_posterior(void *context, eqf_information *out, const double *parameters)
{
    const objective *o = context;
    const eqf_model_likelihood *likelihood = &o->posterior->likelihood;
    set_values(o, parameters);
    EQF_TRY(likelihood->ops->evaluate(likelihood->context, out, o->values, o->increments));
    for (size_t group = 0; group < out->layout.group_count; group++) {
        eqf_matrix block = eqf_get_information_block(out, group);
        for (size_t i = 0, last = block.row_count - 1; i < last; i++) {
            size_t j = eqf_get_parameter_index(out->layout, group, i);
            for (size_t k = 0; o->posterior->coordinates[j].is_logarithmic && k <= last; k++)
                EQF_AT(block, i, k) *= o->values[j], EQF_AT(block, k, i) *= o->values[j];
        }
        for (size_t i = group ? out->layout.shared_count : 0, last = block.row_count - 1; i < last; i++) {
            size_t j = eqf_get_parameter_index(out->layout, group, i);
            double derivative,
                residual = compute_prior_residual(&derivative, &o->posterior->coordinates[j], o->values[j]);
            out->cost += residual * residual;
            EQF_AT(block, i, i) += derivative * derivative;
            EQF_AT(block, i, last) += derivative * residual;
        }
    }
    return EQF_OK;
}

eqf_status eqf_maximize_posterior(double *deviance, double *values, const eqf_posterior *posterior,
                                  const eqf_optimizer_options *options)
{
    EQF_SCRATCH(scratch);
    size_t count = eqf_count_layout_parameters(posterior->likelihood.layout);
    EQF_NEW(double, parameters, 6 * count, scratch);
    double *lower = parameters + count, *upper = lower + count, *max_steps = upper + count,
           *max_relative_steps = max_steps + count;
    objective o = {posterior, .increments = max_relative_steps + count};
    EQF_CLONE(o.values, values, count, scratch);
    for (size_t j = 0; j < count; j++) {
        const eqf_coordinate *c = &posterior->coordinates[j];
        parameters[j] = c->is_fixed ? 0 : values[j], max_steps[j] = MAX_STEP * c->scale,
        max_relative_steps[j] = MAX_STEP;
        lower[j] = c->is_fixed ? 0 : c->lower_bound, upper[j] = c->is_fixed ? 0 : c->upper_bound;
        if (c->is_logarithmic && !c->is_fixed) {
            parameters[j] = log(fabs(values[j])), max_steps[j] = MAX_STEP, max_relative_steps[j] = 0;
            lower[j] = log(fmax(values[j] > 0 ? c->lower_bound : -c->upper_bound, 0));
            upper[j] = log(values[j] > 0 ? c->upper_bound : -c->lower_bound);
        }
    }
    eqf_information information;
    EQF_TRY(eqf_create_information(&information, posterior->likelihood.layout, scratch));
    EQF_TRY(eqf_run_fisher_scoring(
        &information, parameters,
        &(eqf_scoring_problem){evaluate_posterior, &o, lower, upper, max_steps, max_relative_steps}, options));
    set_values(&o, parameters);
    memcpy(values, o.values, count * sizeof *values);
    *deviance = information.cost;
    for (size_t j = 0; j < count; j++)
        *deviance -= pow(compute_prior_residual(&(double){0}, &posterior->coordinates[j], values[j]), 2);
    return EQF_OK;
}

eqf_status eqf_evaluate_likelihood(eqf_information *out, const double *values, const eqf_posterior *posterior,
                                   eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_model_likelihood *likelihood = &posterior->likelihood;
    size_t count = eqf_count_layout_parameters(likelihood->layout);
    EQF_NEW(double, increments, count, scratch);
    for (size_t j = 0; j < count; j++)
        increments[j] = get_increment(&posterior->coordinates[j], values[j]);
    EQF_TRY(eqf_create_information(out, likelihood->layout, arena));
    return likelihood->ops->evaluate(likelihood->context, out, values, increments);
}
