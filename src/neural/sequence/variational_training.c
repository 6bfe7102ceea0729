#include "neural/sequence/variational_training.h"
#include "neural/sequence/variational.h"

/* Adam's iterations with the dynamics fixed and then with all parameters, and the filter's rounds after them. */
enum { WARMUP_ITERATIONS = 50, JOINT_ITERATIONS = 100, REFINEMENT_ROUNDS = 4 };
static const double WARMUP_LEARNING_RATE = 0.03, JOINT_LEARNING_RATE = 0.015;
/* A noise far below the error of an untrained inference network would make the bound too stiff to train on. */
static const double MIN_INITIAL_NOISE = 0.05, MIN_INITIAL_DIFFUSION = 0.02;

static void widen_noise(const eqf_sequence_model *model)
{
    double *log_diffusion = model->parameters + model->diffusion_offset,
           *log_noise = model->parameters + model->noise_offset;
    for (size_t i = 0; i < model->state_count; i++)
        log_diffusion[i] = fmax(log_diffusion[i], log(MIN_INITIAL_DIFFUSION));
    for (size_t f = 0; f < model->variables.field_count; f++) {
        double variance = MIN_INITIAL_NOISE * MIN_INITIAL_NOISE;
        if (eqf_get_sequence_ops(model)->is_stochastic)
            variance -= exp(2 * log_diffusion[f]) * model->step / model->time_scale;
        if (variance > exp(2 * log_noise[f]))
            log_noise[f] = log(variance) / 2;
    }
}

/* Trains the inference network and the noise, and then all parameters jointly. The Gauss-Newton matrix makes Adam's
 * steps in the dynamics a natural gradient. */
static eqf_status maximize_elbo(eqf_sequence_candidate *c, eqf_sequence_training *context)
{
    EQF_SCRATCH(scratch);
    eqf_sequence_model *model = &c->model;
    eqf_minibatch_problem problem;
    eqf_minibatch_result result;
    eqf_minibatch_options warmup = eqf_get_minibatch_options(context, c, WARMUP_ITERATIONS, WARMUP_LEARNING_RATE);
    eqf_minibatch_options joint = eqf_get_minibatch_options(context, c, JOINT_ITERATIONS, EQF_DYNAMICS_LEARNING_RATE);
    warmup.frozen_count = model->dynamics_parameter_count;
    if (eqf_uses_gauss_newton(c)) {
        EQF_TRY(eqf_compute_weight_posterior(c, context->arena));
        joint.preconditioner = model->precision_factor, joint.learning_rate = JOINT_LEARNING_RATE;
    }
    EQF_TRY(eqf_compute_state_moments(model, c->smoother.filtered, context->arena));
    EQF_TRY(eqf_create_elbo_problem(&problem, model, c->smoother.grid, scratch));
    widen_noise(model);
    /* With the gains of that noise, the filter still tracks the data once the dynamics have moved. */
    EQF_TRY(eqf_update_candidate_noise(c, 0));
    EQF_TRY(eqf_train_by_minibatches(&result, model->parameters, &problem, &warmup));
    if (!result.is_interrupted)
        EQF_TRY(eqf_train_by_minibatches(&result, model->parameters, &problem, &joint));
    context->is_interrupted |= result.is_interrupted;
    return EQF_OK;
}

/* The inference network's error lowers the bound and biases the dynamics toward damping, so the filter, whose posterior
 * has no such error, refines the result. If that ends clearly worse than the initialization, as under a time limit,
 * only the inference network is kept. */
eqf_status eqf_train_variationally(eqf_sequence_candidate *c, eqf_sequence_training *context)
{
    EQF_SCRATCH(scratch);
    const eqf_sequence_model *model = &c->model;
    eqf_sequence_checkpoint initial;
    EQF_TRY(eqf_create_checkpoint(&initial, c, scratch));
    EQF_TRY(eqf_update_candidate_noise(c, 0));
    double initial_cost = eqf_compute_penalized_deviance(c);
    EQF_TRY(maximize_elbo(c, context));
    eqf_status status = eqf_update_candidate_noise(c, EQF_NOISE_ITERATIONS);
    status = status == EQF_OK ? eqf_run_training_rounds(c, context, REFINEMENT_ROUNDS) : status;
    EQF_TRY(status == EQF_NUMERICAL ? EQF_OK : status);
    if (status == EQF_OK && eqf_compute_penalized_deviance(c) < initial_cost + EQF_MAX_DEVIANCE_GAP)
        return EQF_OK;
    memcpy(initial.parameters + model->encoder_offset, model->parameters + model->encoder_offset,
           (model->layout.parameter_count - model->encoder_offset) * sizeof(double));
    return eqf_restore_checkpoint(c, initial);
}
