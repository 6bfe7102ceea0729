/* Training curriculum: derivative matching on the smoothed data, then single steps, then rollouts of growing horizon.
 */
#include "neural/artificial_diffusion.h"
#include "neural/steppers/rollout_minibatches.h"
#include "neural/training_budget.h"

enum {
    DERIVATIVE_ITERATIONS = 60,
    ROLLOUT_ITERATIONS = 30,
    FINE_TUNING_ITERATIONS = 10,
    MAX_STALLED_ITERATIONS = 8,
    WARMUP_ITERATIONS = 20
};
/* Each stage multiplies the horizon by HORIZON_FACTOR. PDE rollouts cost far more, so their limit is lower. */
enum { HORIZON_FACTOR = 4, MAX_HORIZON = 256, MAX_PDE_HORIZON = 4, MAX_MINIBATCH_HORIZON = 16 };
enum { UNITS_PER_STATE = 6, MAX_DEFAULT_WIDTH = 512 };
/* Limits on step * stiffness. RK4 is stable up to 2.8, which suffices for noisy data and for a PDE's highest
 * wavenumbers. The Adams-Bashforth stability interval is a fifth as long. */
static const double STABILITY_LIMIT = 2.5, ACCURACY_LIMIT = 1, MULTISTEP_LIMIT_RATIO = 0.2;
/* Noise-free data is fitted to 1e-6. Limiting the state change per step to MAX_FINE_CHANGE keeps the numerical
 * dissipation below that, so the network need not compensate for it and energy is conserved. */
static const double LOW_NOISE_THRESHOLD = 1e-5, MAX_FINE_CHANGE = 0.03;
enum { MAX_FINE_SUBSTEPS = 4, MAX_SUBSTEPS = 16, MAX_PDE_SUBSTEPS = 128 };
/* Relative decrease of the validation RMSE that counts as progress; the RMSE, in standard deviations, that ends
 * training. */
static const double MIN_IMPROVEMENT = 0.01, TARGET_RMSE = 1e-6;
/* A relative increase of the validation RMSE above this indicates overfitting. */
static const double OVERFIT_TOLERANCE = 0.05;
/* A higher order is tried if the unexplained fraction of the time derivatives exceeds its threshold, and accepted if
 * the error ratio is below MAX_ERROR_RATIO. Noise alone can leave nearly 0.5, which hidden states would overfit, so the
 * time order has the higher threshold. */
static const double SPACE_ORDER_THRESHOLD = 0.2, TIME_ORDER_THRESHOLD = 0.6, MAX_ERROR_RATIO = 0.7;
/* With fewer samples per hidden state, a second-order model overfits. */
enum { MIN_SAMPLES_PER_HIDDEN_STATE = 25 };
/* Thresholds on the RMSE in excess of the noise, in standard deviations. Above DIVERGENCE_THRESHOLD the rollouts have
 * diverged, as in chaos, and the curriculum stops; above WARNING_THRESHOLD a note is added. */
static const double DIVERGENCE_THRESHOLD = 0.25, WARNING_THRESHOLD = 0.05, HIGH_NOISE_THRESHOLD = 0.005;
static const double BLOW_UP_THRESHOLD = 10; /* above it, the note gives no number */
/* With these initialization gains the tanh units start in their linear range, and the first rollouts remain within the
 * range of the training data. */
static const double INPUT_GAIN = 0.5, OUTPUT_GAIN = 0.1;
/* Under an operation budget, a stage may take this fraction of what remains. Without space axes, a stepper with more
 * than MAX_BUDGETED_WEIGHTS would get too few iterations, so it is trained on minibatches. */
static const double STAGE_BUDGET_FRACTION = 0.5;
enum { MAX_BUDGETED_WEIGHTS = 1500 };
/* The spectral radius of a second difference of up to seven points, at unit spacing. */
static const double SECOND_DIFFERENCE_RADIUS = 6.1;

typedef struct {
    const eqf_training_request *request;
    eqf_spline_smoother *smoother;
    double deadline;
    bool is_interrupted;
} training_context;

typedef struct {
    eqf_neural_dynamics stepper;
    eqf_training_set training_set;
    eqf_loss_metrics metrics; /* of derivative matching */
    bool has_too_few_patches; /* the last stage was skipped */
} training_model;

typedef struct {
    eqf_rollout_problem *problem;
    double *best_weights;
    eqf_loss_metrics metrics; /* at `best_weights` */
    double best_loss;         /* loss at the last iteration that made progress */
    size_t best_iteration;
} early_stopping;

/* Weight decay equal to the RMSE gives the maximum a posteriori fit. It is bounded below by the noise, which a network
 * could fit in smoothed data, and ramps up over WARMUP_ITERATIONS so that it does not shrink untrained weights to 0. */
static void set_weight_decay(eqf_rollout_problem *problem, double rmse, size_t iteration)
{
    double warmup_factor = problem->horizon ? 1 : fmin(1, (double)(iteration + 1) / WARMUP_ITERATIONS);
    problem->weight_decay = warmup_factor * fmax(rmse, problem->noise_floor);
}

/* The last evaluation was at the accepted step. With raw targets the validation error is mostly noise, so it only
 * detects overfitting, and `cost` measures progress. */
static bool update_early_stopping(void *observer, const double *parameters, double cost, size_t iteration)
{
    early_stopping *stopping = observer;
    bool has_raw_targets = stopping->problem->has_fitted_initial_states;
    eqf_loss_metrics metrics = eqf_compute_loss_metrics(stopping->problem);
    set_weight_decay(stopping->problem, metrics.training_rmse, iteration);
    if (metrics.validation_rmse <
        stopping->metrics.validation_rmse * (1 + (has_raw_targets ? OVERFIT_TOLERANCE : MIN_IMPROVEMENT))) {
        memcpy(stopping->best_weights, parameters, stopping->problem->stepper->weight_count * sizeof(double));
        stopping->metrics = (eqf_loss_metrics){
            metrics.training_rmse, fmin(metrics.validation_rmse, stopping->metrics.validation_rmse), metrics.stiffness};
    }
    double loss = has_raw_targets ? cost : metrics.validation_rmse;
    if (loss < stopping->best_loss *
                   (1 - (has_raw_targets ? 1 / (double)stopping->problem->training_count : MIN_IMPROVEMENT))) {
        stopping->best_loss = loss;
        stopping->best_iteration = iteration;
    }
    return metrics.validation_rmse > TARGET_RMSE && iteration < stopping->best_iteration + MAX_STALLED_ITERATIONS;
}

static eqf_status train_by_minibatches(eqf_loss_metrics *out, double *residuals, eqf_rollout_problem *problem,
                                       training_context *context)
{
    const eqf_train_options *options = &context->request->options;
    eqf_minibatch_result result;
    EQF_TRY(eqf_train_rollout_minibatches(&result, problem,
                                          (eqf_minibatch_options){.adam_iterations = (size_t)options->steps,
                                                                  .seed = (unsigned long)options->seed,
                                                                  .deadline = context->deadline,
                                                                  .progress = &options->progress,
                                                                  .stage = problem->stepper->model_type->name}));
    context->is_interrupted |= result.is_interrupted;
    EQF_TRY(problem->least_squares.compute_residuals(problem, residuals, problem->stepper->weights));
    *out = eqf_compute_loss_metrics(problem);
    return problem->horizon ? EQF_OK : eqf_estimate_stiffness(&out->stiffness, problem);
}

/* Of one Levenberg-Marquardt iteration: the normal equations, and three rollouts, one with sensitivities. */
static double estimate_iteration_flops(const eqf_rollout_problem *problem)
{
    static const double FLOPS_PER_SENSITIVITY = 6;
    const eqf_neural_dynamics *s = problem->stepper;
    double count = (double)problem->least_squares.parameter_count,
           flops = count * count * ((double)problem->least_squares.row_count + count / 2);
    for (const eqf_batch *batch = problem->batches; batch < problem->batches + problem->batch_count; batch++)
        flops += fmax(1, (double)(batch->step_count * eqf_get_stepper_ops(s)->method->stage_count)) *
                 (3 * eqf_estimate_forward_flops(batch->point_count, s->weight_count) +
                  FLOPS_PER_SENSITIVITY *
                      (double)(batch->point_count * s->state_count * batch->operand_count * s->weight_count));
    return flops;
}

/* Optimizes the weights for one horizon. `out` is infinite if the initial rollouts are not finite. */
static eqf_status train_stage(eqf_loss_metrics *out, training_model *model, training_context *context, size_t horizon)
{
    EQF_SCRATCH(scratch);
    eqf_neural_dynamics *s = &model->stepper;
    const eqf_train_options *options = &context->request->options;
    eqf_rollout_problem problem;
    EQF_TRY(eqf_create_rollout_problem(&problem, s, &model->training_set, horizon, scratch));
    /* A fit to a few patches, none of them held out, ruins the network elsewhere. */
    if ((model->has_too_few_patches = s->space_axis_count && horizon && !problem.validation_count))
        return EQF_OK;
    EQF_NEW(double, parameters, problem.least_squares.parameter_count, scratch);
    EQF_NEW(double, residuals, problem.least_squares.row_count, scratch);
    if (eqf_needs_minibatches(s))
        return train_by_minibatches(out, residuals, &problem, context);
    memcpy(parameters, s->weights, s->weight_count * sizeof(double));
    EQF_TRY(problem.least_squares.compute_residuals(&problem, residuals, parameters));
    early_stopping stopping = {&problem, s->weights, eqf_compute_loss_metrics(&problem), INFINITY, 0};
    *out = (eqf_loss_metrics){INFINITY, INFINITY, 0};
    if (!isfinite(stopping.metrics.training_rmse + stopping.metrics.validation_rmse))
        return EQF_OK;
    if (problem.has_fitted_initial_states) /* the smoother used the validation snapshots, which biases the initial
                                              validation RMSE low */
        stopping.metrics.validation_rmse = INFINITY;
    set_weight_decay(&problem, stopping.metrics.training_rmse, 0);
    /* On noise-free data the single-step stage has nearly converged. */
    size_t default_iterations = !horizon ? DERIVATIVE_ITERATIONS
                                : horizon > 1 && model->training_set.relative_noise < LOW_NOISE_THRESHOLD
                                    ? FINE_TUNING_ITERATIONS
                                    : ROLLOUT_ITERATIONS;
    double iteration_flops = estimate_iteration_flops(&problem);
    default_iterations = (size_t)fmin((double)default_iterations,
                                      ceil(STAGE_BUDGET_FRACTION * eqf_get_remaining_flops() / iteration_flops));
    eqf_optimizer_options optimizer_options = {
        .max_iterations = options->steps > 0 ? (size_t)options->steps : default_iterations,
        .tolerance = -1,
        .deadline = context->deadline,
        .progress = &options->progress,
        .stage = eqf_format(scratch, horizon ? "%s: rollouts of %zu" : "%s: rates", s->model_type->name, horizon),
        .callback = update_early_stopping,
        .callback_context = &stopping,
        .use_geodesic = true,
        .use_uniform_damping = true,
        .initial_damping = horizon ? 1e-6 : 0,
    };
    eqf_optimizer_result result;
    EQF_TRY(eqf_run_levenberg_marquardt(&result, parameters, &problem.least_squares, &optimizer_options));
    eqf_count_flops((double)result.iteration_count * iteration_flops);
    context->is_interrupted |= result.stop_reason == EQF_STOP_TIMEOUT || result.stop_reason == EQF_STOP_INTERRUPTED;
    *out = stopping.metrics;
    return EQF_OK;
}

static eqf_status initialize_weights(eqf_neural_dynamics *s, int seed, eqf_arena *arena)
{
    EQF_NEW(double, input_gains, s->feature_count, arena);
    for (size_t f = 0; f < s->feature_count; f++)
        input_gains[f] = INPUT_GAIN;
    for (size_t k = 0; k < s->subnetwork_count; k++)
        EQF_TRY(eqf_initialize_weights(&s->subnetworks[k].network, (unsigned)seed * EQF_MAX_SUBNETWORKS + k,
                                       input_gains, OUTPUT_GAIN));
    return EQF_OK;
}

/* Two layers of 16 units suffice for a few states; every 4 further states add 8 units. A PDE is mostly linear in its
 * spatial derivatives, and more units only fit their noise. Many states get one wide layer. */
static size_t get_default_width(const eqf_neural_dynamics *s)
{
    if (eqf_has_many_states(s))
        return EQF_MIN(UNITS_PER_STATE * s->state_count, (size_t)MAX_DEFAULT_WIDTH);
    return EQF_MIN((s->space_axis_count ? 8 + s->field_count / 3 * 8 : 16 + s->state_count / 4 * 8), (size_t)32);
}

static eqf_status build_networks(eqf_neural_dynamics *s, const eqf_train_options *options, eqf_arena *arena)
{
    s->width = options->width > 0 ? (size_t)options->width : get_default_width(s);
    s->depth = options->depth > 0 ? (size_t)options->depth : eqf_has_many_states(s) ? 1 : 2;
    return eqf_build_stepper(s, arena);
}

/* Creates a model with the given orders and trains it by derivative matching. */
static eqf_status initialize_model(training_model *out, training_context *context, size_t time_order,
                                   size_t space_order, eqf_arena *arena)
{
    const eqf_train_options *options = &context->request->options;
    eqf_neural_dynamics *s = &out->stepper;
    *s = (eqf_neural_dynamics){
        .model_type = context->request->model_type, .time_order = time_order, .space_order = space_order};
    EQF_TRY(eqf_create_training_set(&out->training_set, s, context->request->data, context->smoother, arena));
    EQF_TRY(build_networks(s, options, arena));
    s->exceeds_budget = eqf_has_operation_budget() && !s->space_axis_count && s->weight_count > MAX_BUDGETED_WEIGHTS;
    if (s->exceeds_budget)
        EQF_TRY(build_networks(s, options, arena));
    EQF_TRY(initialize_weights(s, options->seed, arena));
    return train_stage(&out->metrics, out, context, 0);
}

/* At second order, half of the time derivatives are states and have zero residual. */
static double compute_unexplained_fraction(const training_model *model)
{
    return model->metrics.validation_rmse * sqrt((double)model->stepper.time_order);
}

/* Subdivides the sampling interval until it resolves the fastest learned mode. */
static void select_step_size(training_model *model)
{
    eqf_neural_dynamics *s = &model->stepper;
    const eqf_stepper_ops *ops = eqf_get_stepper_ops(s);
    double limit = s->space_axis_count || model->training_set.relative_noise > HIGH_NOISE_THRESHOLD ? STABILITY_LIMIT
                                                                                                    : ACCURACY_LIMIT;
    limit *= ops->is_multistep ? MULTISTEP_LIMIT_RATIO : 1;
    double max_substeps = s->space_axis_count ? MAX_PDE_SUBSTEPS : MAX_SUBSTEPS;
    double substep_count = fmin(max_substeps, ceil(s->step * model->metrics.stiffness / limit));
    if (!s->space_axis_count && model->training_set.relative_noise < LOW_NOISE_THRESHOLD)
        substep_count =
            fmax(substep_count, fmin(MAX_FINE_SUBSTEPS, ceil(eqf_estimate_state_change(s, s->step) / MAX_FINE_CHANGE)));
    if (ops->method != &eqf_euler)
        s->step /= fmax(1, substep_count);
}

/* Whether single steps between snapshots stay near the data. Noise can give a wide stencil an unstable or very stiff
 * highest derivative, which neither rollouts nor diffusion repair. */
static eqf_status check_single_steps(bool *is_stable, training_model model)
{
    EQF_SCRATCH(scratch);
    eqf_rollout_problem problem;
    select_step_size(&model);
    EQF_TRY(eqf_create_rollout_problem(&problem, &model.stepper, &model.training_set, 1, scratch));
    EQF_NEW(double, residuals, problem.least_squares.row_count, scratch);
    EQF_TRY(problem.least_squares.compute_residuals(&problem, residuals, model.stepper.weights));
    eqf_loss_metrics metrics = eqf_compute_loss_metrics(&problem);
    *is_stable = metrics.training_rmse < DIVERGENCE_THRESHOLD && metrics.validation_rmse < DIVERGENCE_THRESHOLD;
    return EQF_OK;
}

static eqf_status try_higher_order(training_model *model, training_context *context, size_t time_order,
                                   size_t space_order, eqf_arena *arena)
{
    training_model alternative;
    if (context->is_interrupted)
        return EQF_OK;
    EQF_TRY(initialize_model(&alternative, context, time_order, space_order, arena));
    bool is_better = compute_unexplained_fraction(&alternative) < MAX_ERROR_RATIO * compute_unexplained_fraction(model);
    if (is_better && space_order > model->stepper.space_order)
        EQF_TRY(check_single_steps(&is_better, alternative));
    if (is_better)
        *model = alternative;
    return EQF_OK;
}

/* If the time derivatives are not a function of the fields and their first two spatial derivatives, tries space_order =
 * 4 and time_order = 2. */
static eqf_status select_layout(training_model *out, training_context *context, eqf_arena *arena)
{
    const eqf_neural_dynamics *s = &out->stepper;
    EQF_TRY(initialize_model(out, context, 1, context->request->data->axis_count > 1 ? 2 : 0, arena));
    if (s->space_axis_count && compute_unexplained_fraction(out) > SPACE_ORDER_THRESHOLD)
        EQF_TRY(try_higher_order(out, context, 1, 4, arena));
    if (!eqf_get_stepper_ops(s)->has_conjugate_pairs &&
        eqf_count_samples(context->request->data) >= MIN_SAMPLES_PER_HIDDEN_STATE * s->field_count &&
        (2 * s->field_count <= EQF_MAX_GAUSS_NEWTON_STATES || eqf_needs_minibatches(s)) &&
        compute_unexplained_fraction(out) > TIME_ORDER_THRESHOLD)
        EQF_TRY(try_higher_order(out, context, 2, s->space_order, arena));
    return EQF_OK;
}

/* An eqf_diffusive_serializer. The diffusion becomes part of the linear map, which is the last subnetwork. */
static eqf_status save_with_diffusion(json_t **out, const void *trained, double diffusion, eqf_arena *arena)
{
    training_model model = *(const training_model *)trained;
    eqf_neural_dynamics *s = &model.stepper;
    if (diffusion == 0)
        return eqf_save_stepper(out, s, arena);
    EQF_CLONE(s->weights, ((const training_model *)trained)->stepper.weights, s->weight_count, arena);
    double *linear_weights = s->weights + s->subnetworks[s->subnetwork_count - 1].first_weight, max_stiffness = 0;
    for (size_t field = 0; field < s->field_count; field++) {
        double stiffness = 0;
        for (size_t a = 0; a < s->space_axis_count; a++) {
            size_t feature = eqf_get_spatial_feature_offset(s) + (field * s->space_axis_count + a) * s->space_order + 1;
            linear_weights[feature * s->state_count + field] += diffusion;
            stiffness += s->rhs_scales[field] / s->scalings[feature].scale / pow(s->spacing[a + 1], 2);
        }
        max_stiffness = fmax(max_stiffness, stiffness);
    }
    model.metrics.stiffness += diffusion * SECOND_DIFFERENCE_RADIUS * max_stiffness;
    s->step = model.training_set.step;
    select_step_size(&model);
    return eqf_save_stepper(out, s, arena);
}

static double compute_excess_error(const training_model *model, double error)
{
    return sqrt(fmax(0, error * error - model->training_set.relative_noise * model->training_set.relative_noise));
}

static eqf_status train_rollouts(eqf_training_result *out, training_model *model, training_context *context,
                                 eqf_arena *arena)
{
    eqf_neural_dynamics *s = &model->stepper;
    size_t max_horizon = 1, last_horizon = 0;
    for (size_t i = 0; i < model->training_set.trajectory_count; i++)
        max_horizon = EQF_MAX(max_horizon, model->training_set.trajectories[i].snapshot_count - 1);
    max_horizon = EQF_MIN(max_horizon, (size_t)(s->space_axis_count        ? MAX_PDE_HORIZON
                                                : eqf_needs_minibatches(s) ? MAX_MINIBATCH_HORIZON
                                                                           : MAX_HORIZON));
    EQF_NEW(double, previous_weights, s->weight_count, arena);
    double excess_error = 0;
    for (size_t horizon = 1;
         last_horizon < max_horizon && excess_error < DIVERGENCE_THRESHOLD && !context->is_interrupted;
         horizon *= HORIZON_FACTOR) {
        eqf_loss_metrics metrics = {0};
        memcpy(previous_weights, s->weights, s->weight_count * sizeof(double));
        EQF_TRY(train_stage(&metrics, model, context, EQF_MIN(horizon, max_horizon)));
        if (model->has_too_few_patches)
            break;
        last_horizon = EQF_MIN(horizon, max_horizon);
        excess_error = isfinite(metrics.training_rmse) ? compute_excess_error(model, metrics.training_rmse) : INFINITY;
        if (excess_error >= DIVERGENCE_THRESHOLD && horizon > 1)
            memcpy(s->weights, previous_weights, s->weight_count * sizeof(double));
    }
    if (excess_error > WARNING_THRESHOLD) {
        const char *diagnosis = eqf_get_stepper_ops(s)->diagnosis;
        const char *symptom = excess_error < BLOW_UP_THRESHOLD
                                  ? eqf_format(arena, "miss the data by %.0f%% beyond the noise", 100 * excess_error)
                                  : "blow up";
        EQF_PUSH(out->notes.items, out->notes.count, arena,
                 eqf_format(arena, "Its rollouts over a time of %.3g %s: %s.",
                            (double)last_horizon * model->training_set.step, symptom,
                            diagnosis ? diagnosis
                                      : "the system may be chaotic, or driven by something that was not measured"));
    }
    return EQF_OK;
}

eqf_status eqf_train_stepper(eqf_training_result *out, const eqf_training_request *request, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    training_context context = {.request = request, .deadline = eqf_get_monotonic_time() + request->options.seconds};
    training_model model;
    EQF_TRY(eqf_create_gcv_smoother(&context.smoother, request->data, scratch));
    EQF_TRY(select_layout(&model, &context, scratch));
    if (model.stepper.time_order > 1)
        EQF_PUSH(out->notes.items, out->notes.count, arena,
                 "The fields alone do not fix their own rates, so it takes those as states too.");
    select_step_size(&model);
    EQF_TRY(train_rollouts(out, &model, &context, arena));
    out->parameter_count = model.stepper.weight_count;
    out->is_stopped_early = context.is_interrupted;
    return eqf_save_stabilized_network(out, request, context.smoother, save_with_diffusion, &model, arena);
}
