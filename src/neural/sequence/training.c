/* Training of a sequence model. Hidden states are added one at a time while the evidence grows. Each candidate starts
 * as a linear model, and alternates between the noise levels and the dynamics. */
#include "neural/sequence/noise_estimation.h"
#include "neural/sequence/variational_training.h"

enum { MAX_HIDDEN_COUNT = 4 };
enum { LINEAR_ROUNDS = 8, CANDIDATE_ROUNDS = 8, FINAL_ROUNDS = 4, PRIOR_UPDATES = 2 };
enum { CALIBRATION_ITERATIONS = 6, DIFFUSION_ITERATIONS = 20 };
/* The Laplace approximation costs rows * parameters^2. */
enum { MAX_POSTERIOR_PARAMETERS = 2000 };
static const double INITIAL_NOISE = 0.03, INITIAL_DIFFUSION = 0.1;
/* Inverse standard deviations of the prior on the networks' weights. */
static const double NETWORK_PRIOR_SCALE = 0.5, MAX_PRIOR_SCALE = 10;
/* No state is added to a model that fits without process noise, up to this measurement noise. */
static const double NEGLIGIBLE_NOISE = 2e-3;

/* Builds the model with the noise levels and the linear part of `source`, whose states are its leading ones. */
static eqf_status initialize_model(eqf_sequence_model *model, const eqf_sequence_model *source,
                                   const eqf_sequence_training *context)
{
    eqf_build_sequence_model(model, context->arena);
    EQF_TRY(eqf_initialize_parameters(&model->parameters, &model->layout, (unsigned long)context->options->seed,
                                      context->arena));
    size_t n = model->state_count, m = model->variables.field_count, source_count = source ? source->state_count : 0;
    for (size_t i = 0; i < m; i++)
        model->parameters[model->noise_offset + i] =
            source ? source->parameters[source->noise_offset + i] : log(INITIAL_NOISE);
    for (size_t i = 0; i < n; i++)
        model->parameters[model->diffusion_offset + i] =
            i < source_count ? source->parameters[source->diffusion_offset + i] : log(INITIAL_DIFFUSION);
    for (size_t row = 0; source && row <= source->linear.input_count; row++)
        memcpy(model->parameters + (row < source_count ? row : row + n - source_count) * n,
               source->parameters + row * source_count, source_count * sizeof(double));
    return EQF_OK;
}

/* The last state, an Ornstein-Uhlenbeck process, takes over most of the largest process noise. */
static void couple_hidden_state(const eqf_sequence_model *model)
{
    size_t n = model->state_count, driven = 0;
    double *log_diffusion = model->parameters + model->diffusion_offset;
    for (size_t i = 1; i + 1 < n; i++)
        driven = log_diffusion[i] > log_diffusion[driven] ? i : driven;
    model->parameters[(n - 1) * n + driven] = 1;
    model->parameters[(n - 1) * n + n - 1] = -0.5;
    log_diffusion[n - 1] = log_diffusion[driven] + log(2);
    log_diffusion[driven] -= log(4);
}

/* Fits the linear model with one more hidden state than `previous`, or with none if that is NULL. */
static eqf_status fit_linear_candidate(eqf_sequence_candidate **out, const eqf_sequence_model *base,
                                       const eqf_sequence_candidate *previous, eqf_sequence_training *context)
{
    EQF_NEW(eqf_sequence_candidate, c, 1, context->arena);
    *(*out = c) = (eqf_sequence_candidate){.model = *base, .min_noise = context->grids.noise_levels};
    EQF_ALLOC(c->noise_momenta, 2 * base->variables.field_count + MAX_HIDDEN_COUNT, context->arena);
    c->model.hidden_count = previous ? previous->model.hidden_count + 1 : 0;
    EQF_TRY(initialize_model(&c->model, previous ? &previous->model : NULL, context));
    if (previous)
        couple_hidden_state(&c->model);
    EQF_TRY(eqf_create_kalman_smoother(&c->smoother, &c->model, &context->grids.averages, EQF_INITIAL_STATE_VARIANCE,
                                       context->arena));
    if (previous)
        eqf_copy_gains(&c->smoother, &previous->smoother);
    EQF_TRY(eqf_update_candidate_noise(c, EQF_NOISE_ITERATIONS));
    return eqf_run_training_rounds(c, context, LINEAR_ROUNDS);
}

static size_t get_default_width(size_t state_count)
{
    return 8 + 2 * state_count;
}

static eqf_status add_networks(eqf_sequence_candidate **out, const eqf_sequence_candidate *linear, size_t width,
                               size_t depth, const eqf_sequence_training *context)
{
    EQF_NEW(eqf_sequence_candidate, c, 1, context->arena);
    *(*out = c) = *linear;
    c->model.width = width ? width : get_default_width(c->model.state_count);
    c->model.depth = depth ? depth : 1;
    c->prior_scale = NETWORK_PRIOR_SCALE, c->damping = 0, c->score = INFINITY;
    EQF_TRY(initialize_model(&c->model, &linear->model, context));
    EQF_TRY(eqf_create_kalman_smoother(&c->smoother, &c->model, linear->smoother.grid, EQF_INITIAL_STATE_VARIANCE,
                                       context->arena));
    eqf_copy_gains(&c->smoother, &linear->smoother);
    return eqf_update_candidate_noise(c, 0);
}

/* Replaces a trained candidate by one of the requested size. It starts from the same function if that fits into it. */
static eqf_status resize_networks(eqf_sequence_candidate **c, const eqf_sequence_training *context)
{
    const eqf_sequence_candidate *trained = *c;
    const eqf_sequence_model *source = &trained->model;
    size_t width = (size_t)context->options->width, depth = (size_t)context->options->depth;
    EQF_TRY(add_networks(c, trained, width, depth, context));
    const eqf_sequence_model *model = &(*c)->model;
    if (!source->width || !eqf_embed_mlp(model->parameters, &model->drift, source->parameters, &source->drift))
        return add_networks(c, trained->linear, width, depth, context);
    size_t offset = source->drift.offset + eqf_count_mlp_parameters(&source->drift),
           count = source->dynamics_parameter_count - offset;
    memcpy(model->parameters + model->dynamics_parameter_count - count, source->parameters + offset,
           count * sizeof(double));
    eqf_copy_gains(&(*c)->smoother, &trained->smoother);
    return eqf_update_candidate_noise(*c, 0);
}

static eqf_status check_for_process_noise(bool *has_process_noise, const eqf_sequence_candidate *c)
{
    EQF_SCRATCH(scratch);
    eqf_kalman_smoother copy = c->smoother;
    EQF_TRY(eqf_create_matrix(&copy.gains, copy.gains.row_count, copy.gains.column_count, scratch));
    EQF_NEW(double, log_noise, c->model.variables.field_count, scratch);
    for (size_t f = 0; f < c->model.variables.field_count; f++)
        log_noise[f] = fmax(c->model.parameters[c->model.noise_offset + f], log(NEGLIGIBLE_NOISE));
    double with_noise, without_noise;
    EQF_TRY(eqf_update_gains(&with_noise, &copy, log_noise));
    EQF_TRY(eqf_create_matrix(&copy.process_variances, copy.gains.row_count, c->model.state_count, scratch));
    *has_process_noise = eqf_update_gains(&without_noise, &copy, log_noise) != EQF_OK ||
                         without_noise > with_noise + EQF_MAX_DEVIANCE_GAP;
    return EQF_OK;
}

/* Fits a linear candidate and a network with one more hidden state than *linear, which it replaces. `out` is the one
 * that Akaike's criterion prefers, with the better score of the two. Networks that are too large for that comparison
 * have the default size here. */
static eqf_status fit_candidates(eqf_sequence_candidate **out, eqf_sequence_candidate **linear,
                                 const eqf_sequence_model *base, eqf_sequence_training *context)
{
    EQF_TRY(fit_linear_candidate(linear, base, *linear, context));
    EQF_TRY(add_networks(out, *linear, (size_t)context->options->width, (size_t)context->options->depth, context));
    if (!eqf_uses_gauss_newton(*out))
        EQF_TRY(add_networks(out, *linear, 0, 0, context));
    (*out)->linear = (*linear)->linear = *linear;
    if (!eqf_uses_gauss_newton(*out))
        return EQF_OK;
    EQF_TRY(eqf_run_training_rounds(*out, context, CANDIDATE_ROUNDS));
    EQF_TRY(eqf_compute_weight_posterior(*out, context->arena));
    EQF_TRY(eqf_compute_weight_posterior(*linear, context->arena));
    (*out)->score = (*linear)->score = fmin((*linear)->score, (*out)->score);
    if (eqf_get_sequence_ops(base)->has_hidden_states &&
        (*linear)->deviance < (*out)->deviance + 2 * (*out)->effective_count)
        *out = *linear;
    return EQF_OK;
}

static eqf_status select_candidate(eqf_sequence_candidate **best, const eqf_sequence_model *base,
                                   eqf_sequence_training *context)
{
    eqf_sequence_candidate *linear = NULL, *c;
    EQF_TRY(fit_candidates(best, &linear, base, context));
    while (eqf_get_sequence_ops(base)->has_hidden_states && linear->model.hidden_count < MAX_HIDDEN_COUNT &&
           isfinite((*best)->score) && !context->is_interrupted && !eqf_is_budget_exhausted()) {
        bool has_process_noise;
        EQF_TRY(check_for_process_noise(&has_process_noise, *best));
        eqf_status status = has_process_noise ? fit_candidates(&c, &linear, base, context) : EQF_OK;
        EQF_TRY(status == EQF_NUMERICAL ? EQF_OK : status);
        if (!has_process_noise || status != EQF_OK || !(c->score < (*best)->score - EQF_MAX_DEVIANCE_GAP))
            break;
        *best = c;
    }
    const eqf_sequence_model *model = &(*best)->model;
    size_t width = (size_t)context->options->width, depth = (size_t)context->options->depth;
    if (model->width && (!width || width == model->width) && (!depth || depth == model->depth))
        return EQF_OK;
    EQF_TRY(resize_networks(best, context));
    if (model->width)
        return EQF_OK;
    model = &(*best)->model; /* weights of 0 have no gradient, so the networks stay unused */
    memset(model->parameters + model->drift.offset, 0, (model->noise_offset - model->drift.offset) * sizeof(double));
    (*best)->prior_scale = MAX_PRIOR_SCALE;
    return EQF_OK;
}

/* Estimates the noise without bounds, and from single measurements instead of their averages. */
static eqf_status calibrate_noise(eqf_sequence_candidate *c, const eqf_sequence_training *context)
{
    c->min_noise = NULL;
    if (context->grids.nearest_nodes) {
        const eqf_kalman_smoother trained = c->smoother;
        EQF_TRY(eqf_create_kalman_smoother(&c->smoother, &c->model, &context->grids.samples, 1, context->arena));
        eqf_interpolate_gains(&c->smoother, &trained, context->grids.nearest_nodes);
        EQF_TRY(eqf_update_candidate_noise(c, 1));
        EQF_TRY(eqf_update_candidate_noise(c, 1));
    }
    return c->model.diffusion.output_count ? eqf_fit_diffusion(&c->deviance, &c->smoother, DIFFUSION_ITERATIONS)
                                           : eqf_update_candidate_noise(c, CALIBRATION_ITERATIONS);
}

/* MacKay's update of the networks' prior toward the greatest evidence. */
static eqf_status update_prior_scale(eqf_sequence_candidate *c, eqf_arena *arena)
{
    EQF_TRY(eqf_compute_weight_posterior(c, arena));
    const double *weights = c->model.parameters + c->model.drift.offset;
    double squared_norm = eqf_dot(weights, weights, c->model.dynamics_parameter_count - c->model.drift.offset);
    c->prior_scale = fmin(MAX_PRIOR_SCALE, sqrt(fmax(1, c->effective_count) / squared_norm));
    return EQF_OK;
}

static eqf_status finish_training(eqf_sequence_candidate *c, eqf_sequence_training *context)
{
    eqf_sequence_model *model = &c->model;
    const eqf_sequence_ops *ops = eqf_get_sequence_ops(model);
    c->min_noise = NULL; /* any bound would bias the drift of a stochastic model */
    if (!ops->is_stochastic)
        EQF_ALLOC(c->min_noise, model->variables.field_count, context->arena);
    if (ops->has_encoder && !context->is_interrupted)
        EQF_TRY(eqf_train_variationally(c, context));
    if (ops->is_stochastic && !context->is_interrupted)
        EQF_TRY(eqf_fit_diffusion(&c->deviance, &c->smoother, DIFFUSION_ITERATIONS));
    EQF_TRY(eqf_run_training_rounds(c, context, FINAL_ROUNDS));
    for (size_t k = 0; k < PRIOR_UPDATES && eqf_uses_gauss_newton(c) && c->prior_scale < MAX_PRIOR_SCALE &&
                       !eqf_is_budget_exhausted();
         k++) {
        EQF_TRY(update_prior_scale(c, context->arena));
        EQF_TRY(eqf_run_training_rounds(c, context, FINAL_ROUNDS));
    }
    model->precision_factor = (eqf_matrix){0};
    if (ops->is_probabilistic && model->dynamics_parameter_count <= MAX_POSTERIOR_PARAMETERS)
        EQF_TRY(eqf_compute_weight_posterior(c, context->arena));
    EQF_TRY(eqf_compute_state_moments(model, c->smoother.filtered, context->arena));
    return context->is_interrupted ? EQF_OK : calibrate_noise(c, context);
}

eqf_status eqf_train_sequence_model(eqf_training_result *out, const eqf_training_request *request, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_sequence_training context = {&request->options, .deadline = eqf_get_monotonic_time() + request->options.seconds,
                                     .arena = scratch};
    eqf_sequence_model base = {.model_type = request->model_type};
    eqf_sequence_candidate *best = NULL;
    EQF_TRY(eqf_create_training_grids(&context.grids, &base, request->data, scratch));
    EQF_TRY(select_candidate(&best, &base, &context));
    EQF_TRY(finish_training(best, &context));
    const eqf_sequence_model *model = &best->model;
    if (model->hidden_count)
        EQF_PUSH(out->notes.items, out->notes.count, arena,
                 eqf_format(arena, "The evidence selects %zu hidden state%s.", model->hidden_count,
                            model->hidden_count > 1 ? "s" : ""));
    if (eqf_get_sequence_ops(model)->is_probabilistic && !model->precision_factor.data)
        EQF_PUSH(out->notes.items, out->notes.count, arena,
                 eqf_format(arena, "Its intervals omit the uncertainty of its %zu weights, since the limit is %d.",
                            model->dynamics_parameter_count, MAX_POSTERIOR_PARAMETERS));
    out->parameter_count = model->layout.parameter_count;
    out->is_stopped_early = context.is_interrupted;
    return eqf_save_sequence_model(&out->body, model, arena);
}
