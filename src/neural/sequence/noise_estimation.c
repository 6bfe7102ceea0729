#include "neural/sequence/noise_estimation.h"
#include "optimize/gradient_methods.h"

enum { BLOCK_SIZE = 256 };
/* Bounds on a standard deviation, in units of its state's, and on its factor in one iteration. */
static const double MIN_NOISE = 1e-4, MIN_DIFFUSION = 1e-6, MAX_STDDEV = 10, MAX_FACTOR = 3;
static const double MAX_EXPONENT = 16;
/* If one field is taken as far more precise than the model is in another, the fit of the dynamics stalls. */
static const double MIN_NOISE_PER_ERROR = 0.2;

/* The plain iteration multiplies a variance by observed / expected score, and is slow where two noises compete. So the
 * exponent, |momentum|, grows while the direction persists. */
static double compute_noise_factor(double *momentum, const eqf_kalman_smoother *s, size_t index)
{
    double observed = 0, expected = 0;
    for (size_t node = 0; node < s->grid->node_count; node++)
        observed += EQF_AT(s->observed_scores, node, index), expected += EQF_AT(s->expected_scores, node, index);
    if (!(expected > 0))
        return 1;
    double exponent = *momentum * (observed - expected) > 0 ? fmin(MAX_EXPONENT, 2 * fabs(*momentum)) : 1;
    *momentum = copysign(exponent, observed - expected);
    return fmin(MAX_FACTOR, fmax(1 / MAX_FACTOR, pow(observed / expected, exponent / 2)));
}

/* The largest root mean square innovation of a field, beyond its measurement noise. */
static double compute_model_error(const eqf_kalman_smoother *s)
{
    size_t m = s->innovations.column_count;
    double max_variance = 0;
    for (size_t f = 0; f < m; f++) {
        double sum = 0, count = 0;
        for (size_t node = 0; node < s->grid->node_count; node++) {
            double weight = eqf_get_measurements(s->model, s->grid, node)[m + f];
            sum += weight * EQF_AT(s->innovations, node, f) * EQF_AT(s->innovations, node, f), count += weight > 0;
        }
        max_variance = fmax(max_variance, sum / count - exp(2 * s->model->parameters[s->model->noise_offset + f]));
    }
    return sqrt(max_variance);
}

eqf_status eqf_update_noise_levels(double *deviance, eqf_kalman_smoother *s, double *momenta, const double *min_noise,
                                   size_t iteration_count)
{
    const eqf_sequence_model *model = s->model;
    size_t n = model->state_count;
    double *log_noise = model->parameters + model->noise_offset;
    double common_min = fmax(MIN_NOISE, min_noise ? MIN_NOISE_PER_ERROR * compute_model_error(s) : 0);
    for (size_t iteration = 0; iteration < iteration_count; iteration++) {
        EQF_TRY(eqf_update_gains(deviance, s, log_noise));
        EQF_TRY(eqf_smooth_disturbances(s, log_noise));
        eqf_copy_matrix(s->initial_states, s->smoothed_initial_states);
        for (size_t i = 0; i < s->observed_scores.column_count; i++) {
            double *level = i < n ? &model->parameters[model->diffusion_offset + i] : &log_noise[i - n];
            double lower = i < n ? MIN_DIFFUSION : fmax(common_min, min_noise ? min_noise[i - n] : 0);
            double previous = exp(*level);
            double factor =
                fmin(MAX_STDDEV, fmax(lower, previous * compute_noise_factor(&momenta[i], s, i))) / previous;
            *level += log(factor);
            for (size_t node = 0; i < n && node < s->grid->node_count; node++)
                EQF_AT(s->process_variances, node, i) *= factor * factor;
        }
    }
    return eqf_update_gains(deviance, s, log_noise);
}

typedef struct {
    eqf_kalman_smoother *smoother;
    double *parameters, *gradient, *decay_scales; /* of the whole model */
    double offset; /* makes the initial cost 1, since L-BFGS scales its first step by the cost */
} diffusion_problem;

static eqf_status add_diffusion_gradient(const diffusion_problem *p)
{
    const eqf_kalman_smoother *s = p->smoother;
    size_t n = s->model->state_count;
    for (size_t first = 0; first < s->grid->node_count; first += BLOCK_SIZE) {
        eqf_node_list nodes = {EQF_MIN(s->grid->node_count - first, (size_t)BLOCK_SIZE), first, .stride = 1};
        eqf_reset_tape(s->tape, p->parameters, true);
        eqf_tensor *scores = eqf_add_scaled_tensor(eqf_record_node_values(s->tape, s->expected_scores, nodes), -1,
                                                   eqf_record_node_values(s->tape, s->observed_scores, nodes));
        eqf_interval_batch intervals = eqf_record_intervals(s->tape, s->model, s->grid, nodes);
        eqf_tensor *log_diffusion =
            eqf_record_log_diffusion(s->model, eqf_record_node_values(s->tape, s->filtered, nodes), &intervals);
        eqf_tensor *log_noise =
            eqf_add_tensors(eqf_record_parameters(s->tape, s->model->noise_offset, scores->row_count - n, 1),
                            eqf_record_constant(s->tape, NULL, 1, nodes.count));
        eqf_tensor *log_variances = eqf_scale_tensor(eqf_concatenate_tensors(log_diffusion, log_noise, EQF_ROWS), 2, 0);
        EQF_TRY(eqf_backpropagate(p->gradient, log_variances, scores->values));
    }
    return EQF_OK;
}

static eqf_status evaluate_diffusion(void *context, double *cost, double *gradient, const double *noise_parameters)
{
    const diffusion_problem *p = context;
    const eqf_sequence_model *model = p->smoother->model;
    size_t first = model->noise_offset, count = model->encoder_offset - first;
    memcpy(p->parameters + first, noise_parameters, count * sizeof(double));
    EQF_TRY(eqf_update_process_variances(p->smoother, p->parameters));
    EQF_TRY(eqf_update_gains(cost, p->smoother, noise_parameters));
    EQF_TRY(eqf_smooth_disturbances(p->smoother, noise_parameters));
    *cost -= p->offset;
    for (size_t j = first; j < first + count; j++) {
        p->gradient[j] = 2 * p->decay_scales[j] * p->parameters[j];
        *cost += p->gradient[j] * p->parameters[j] / 2;
    }
    EQF_TRY(add_diffusion_gradient(p));
    memcpy(gradient, p->gradient + first, count * sizeof(double));
    return EQF_OK;
}

eqf_status eqf_fit_diffusion(double *deviance, eqf_kalman_smoother *s, size_t iteration_count)
{
    EQF_SCRATCH(scratch);
    const eqf_sequence_model *model = s->model;
    double *noise_parameters = model->parameters + model->noise_offset;
    diffusion_problem p = {.smoother = s};
    eqf_objective objective = {model->encoder_offset - model->noise_offset, evaluate_diffusion, &p};
    EQF_CLONE(p.parameters, model->parameters, model->layout.parameter_count, scratch);
    EQF_ALLOC(p.gradient, model->layout.parameter_count, scratch);
    EQF_NEW(double, gradient, objective.parameter_count, scratch);
    EQF_TRY(eqf_list_decay_scales(&p.decay_scales, &model->layout, scratch));
    EQF_TRY(evaluate_diffusion(&p, deviance, gradient, noise_parameters));
    p.offset = *deviance - 1;
    eqf_optimizer_options options = {.max_iterations = iteration_count, .tolerance = -1, .target_cost = -INFINITY};
    EQF_TRY(eqf_run_lbfgs(NULL, noise_parameters, &objective, &options));
    EQF_TRY(eqf_update_process_variances(s, model->parameters));
    return eqf_update_gains(deviance, s, noise_parameters);
}
