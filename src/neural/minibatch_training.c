#include "neural/minibatch_training.h"
#include "discretize/random_field.h"

#include <gsl/gsl_randist.h>

/* Each optimizer validates CHECK_COUNT times, on at most MAX_VALIDATION_BATCHES batches, and stops after
 * MAX_STALLED_CHECKS checks in a row without a new minimum. */
enum { CHECK_COUNT = 20, MAX_VALIDATION_BATCHES = 8, MAX_STALLED_CHECKS = 8 };
/* A gradient's norm is clipped at MAX_NORM_RATIO times the moving average of the norms. */
static const double MAX_NORM_RATIO = 3, NORM_SMOOTHING = 0.1;

typedef struct {
    eqf_tape *tape;
    double *gradient, loss;
} shard_workspace;

typedef struct {
    const eqf_minibatch_problem *problem;
    const eqf_minibatch_options *options;
    size_t parameter_count;
    double *decay_scales;
    const double *initial_parameters;
    double *model_parameters; /* at the optimizer's current point, which differs under a preconditioner */
    shard_workspace *shards;
    gsl_rng *generator;
    size_t *training_examples, *validation_examples, validation_count; /* both in random order */
    size_t next_example;
    double mean_norm, last_loss;
    double *best_parameters, best_loss;
    size_t check_interval, stalled_check_count;
    eqf_status status; /* of the last validation */
} trainer;

typedef struct {
    const trainer *trainer;
    const double *parameters;
    const size_t *examples;
    size_t count;
    unsigned long seed;
    bool needs_gradient;
} evaluation;

static eqf_status add_shard_loss(const evaluation *e, size_t shard, size_t first, size_t count)
{
    const eqf_minibatch_problem *problem = e->trainer->problem;
    shard_workspace *workspace = &e->trainer->shards[shard];
    eqf_tensor *losses;
    eqf_reset_tape(workspace->tape, e->parameters, e->needs_gradient);
    gsl_rng_set(workspace->tape->generator, e->seed + first);
    EQF_TRY(problem->record_loss(&losses, workspace->tape, e->examples + first, count, problem->context));
    EQF_TRY(eqf_backpropagate(workspace->gradient, losses, NULL));
    for (size_t i = 0; i < eqf_count_elements(losses); i++)
        workspace->loss += losses->values[i];
    return EQF_OK;
}

static eqf_status evaluate_shard(void *context, size_t shard)
{
    const evaluation *e = context;
    size_t size = e->trainer->options->shard_size;
    e->trainer->shards[shard].loss = 0;
    memset(e->trainer->shards[shard].gradient, 0, e->trainer->parameter_count * sizeof(double));
    for (size_t first = shard * size; first < e->count; first += e->trainer->options->shard_count * size)
        EQF_TRY(add_shard_loss(e, shard, first, EQF_MIN(size, e->count - first)));
    return EQF_OK;
}

static void convert_to_model_parameters(const trainer *t, const double *point)
{
    eqf_matrix factor = t->options->preconditioner;
    memcpy(t->model_parameters, point, t->parameter_count * sizeof(double));
    if (factor.data)
        eqf_solve_transposed_factor(factor, eqf_view_matrix(t->model_parameters, factor.row_count, 1));
    eqf_add_scaled(t->model_parameters, 1, t->initial_parameters, factor.row_count);
}

/* The mean loss. With `gradient`, it includes the weight decay. */
static eqf_status evaluate_examples(double *loss, double *gradient, evaluation e)
{
    const trainer *t = e.trainer;
    eqf_matrix factor = t->options->preconditioner;
    convert_to_model_parameters(t, e.parameters);
    e.parameters = t->model_parameters, e.needs_gradient = gradient != NULL;
    EQF_TRY(eqf_run_parallel(t->options->shard_count, evaluate_shard, &e));
    *loss = 0;
    for (size_t j = 0; gradient && j < t->parameter_count; j++) {
        gradient[j] = t->options->weight_decay * t->decay_scales[j] * t->decay_scales[j] * e.parameters[j];
        *loss += gradient[j] * e.parameters[j] / 2;
    }
    for (size_t shard = 0; shard < t->options->shard_count; shard++) {
        *loss += t->shards[shard].loss / (double)e.count;
        if (gradient)
            eqf_add_scaled(gradient, 1 / (double)e.count, t->shards[shard].gradient, t->parameter_count);
    }
    if (!gradient)
        return EQF_OK;
    for (size_t j = 0; j < factor.row_count; j++)
        gradient[j] = (gradient[j] - eqf_dot(eqf_get_row(factor, j), gradient, j)) / EQF_AT(factor, j, j);
    memset(gradient, 0, t->options->frozen_count * sizeof(double));
    return EQF_OK;
}

static eqf_status evaluate_random_batch(void *context, double *loss, double *gradient, const double *parameters)
{
    trainer *t = context;
    size_t total = t->problem->training_count, count = EQF_MIN(t->options->shard_size * t->options->shard_count, total);
    if (t->next_example + count > total) {
        gsl_ran_shuffle(t->generator, t->training_examples, total, sizeof(size_t));
        t->next_example = 0;
    }
    evaluation e = {t, parameters, t->training_examples + t->next_example, count, .seed = gsl_rng_get(t->generator)};
    t->next_example += count;
    EQF_TRY(evaluate_examples(loss, gradient, e));
    double norm = sqrt(eqf_dot(gradient, gradient, t->parameter_count));
    if (!isfinite(norm + *loss)) {
        memset(gradient, 0, t->parameter_count * sizeof(double));
        *loss = t->last_loss;
        return EQF_OK;
    }
    double clipped_norm = t->mean_norm > 0 ? fmin(norm, MAX_NORM_RATIO * t->mean_norm) : norm;
    for (size_t j = 0; clipped_norm < norm && j < t->parameter_count; j++)
        gradient[j] *= clipped_norm / norm;
    t->mean_norm += (t->mean_norm > 0 ? NORM_SMOOTHING : 1) * (clipped_norm - t->mean_norm);
    t->last_loss = *loss;
    return EQF_OK;
}

static eqf_status evaluate_fixed_batch(void *context, double *loss, double *gradient, const double *parameters)
{
    const trainer *t = context;
    size_t limit = t->options->lbfgs_example_count ? t->options->lbfgs_example_count : SIZE_MAX;
    return evaluate_examples(loss, gradient,
                             (evaluation){t, parameters, t->training_examples,
                                          EQF_MIN(limit, t->problem->training_count), .seed = t->options->seed});
}

static eqf_status validate_parameters(trainer *t, const double *parameters)
{
    double loss;
    EQF_TRY(evaluate_examples(
        &loss, NULL,
        (evaluation){t, parameters, t->validation_examples, t->validation_count, .seed = t->options->seed}));
    t->stalled_check_count++;
    if (loss < t->best_loss) {
        memcpy(t->best_parameters, parameters, t->parameter_count * sizeof(double));
        t->best_loss = loss;
        t->stalled_check_count = 0;
    }
    return EQF_OK;
}

static bool update_early_stopping(void *context, const double *parameters, double cost, size_t iteration)
{
    (void)cost;
    trainer *t = context;
    if (iteration % t->check_interval == 0)
        t->status = validate_parameters(t, parameters);
    return t->status == EQF_OK && t->stalled_check_count < MAX_STALLED_CHECKS;
}

/* Starts from the best parameters so far. A start at which the loss is not finite leaves them unchanged. */
static eqf_status run_optimizer(bool *is_interrupted, trainer *t, bool is_adam, eqf_arena *arena)
{
    const eqf_minibatch_options *o = t->options;
    eqf_optimizer_options options = {.max_iterations = is_adam ? o->adam_iterations : o->lbfgs_iterations,
                                     .tolerance = -1,
                                     .target_cost = -INFINITY,
                                     .deadline = o->deadline,
                                     .progress = o->progress,
                                     .stage = o->stage,
                                     .callback = update_early_stopping,
                                     .callback_context = t};
    if (!options.max_iterations || *is_interrupted)
        return EQF_OK;
    double *parameters;
    EQF_CLONE(parameters, t->best_parameters, t->parameter_count, arena);
    t->check_interval = options.max_iterations / CHECK_COUNT + 1;
    t->stalled_check_count = 0;
    eqf_objective objective = {t->parameter_count, is_adam ? evaluate_random_batch : evaluate_fixed_batch, t};
    eqf_optimizer_result result = {0};
    eqf_status status = is_adam ? eqf_run_adam(&result, parameters, &objective, o->learning_rate, &options)
                                : eqf_run_lbfgs(&result, parameters, &objective, &options);
    EQF_TRY(status == EQF_NUMERICAL ? EQF_OK : status);
    EQF_TRY(t->status);
    *is_interrupted = result.stop_reason == EQF_STOP_TIMEOUT || result.stop_reason == EQF_STOP_INTERRUPTED;
    return validate_parameters(t, parameters);
}

static eqf_status shuffle_examples(size_t **out, size_t first, size_t count, gsl_rng *generator, eqf_arena *arena)
{
    EQF_ALLOC(*out, count, arena);
    for (size_t i = 0; i < count; i++)
        (*out)[i] = first + i;
    gsl_ran_shuffle(generator, *out, count, sizeof(size_t));
    return EQF_OK;
}

eqf_status eqf_train_by_minibatches(eqf_minibatch_result *out, double *parameters, const eqf_minibatch_problem *problem,
                                    const eqf_minibatch_options *options)
{
    EQF_SCRATCH(scratch);
    if (!problem->training_count)
        return EQF_FAIL(EQF_BAD_INPUT, "too few measured samples: the number of training examples is 0");
    trainer t = {problem, options, problem->layout->parameter_count, .initial_parameters = parameters,
                 .best_loss = INFINITY};
    EQF_CLONE(t.best_parameters, parameters, t.parameter_count, scratch);
    memset(t.best_parameters, 0, options->preconditioner.row_count * sizeof(double));
    EQF_ALLOC(t.model_parameters, t.parameter_count, scratch);
    EQF_TRY(eqf_list_decay_scales(&t.decay_scales, problem->layout, scratch));
    EQF_ALLOC(t.shards, options->shard_count, scratch);
    for (size_t shard = 0; shard < options->shard_count; shard++) {
        EQF_TRY(eqf_create_tape(&t.shards[shard].tape, scratch));
        t.shards[shard].tape->shard = shard;
        EQF_ALLOC(t.shards[shard].gradient, t.parameter_count, scratch);
    }
    EQF_TRY(eqf_create_random_generator(&t.generator, options->seed, 0, scratch));
    t.validation_count = problem->validation_count ? problem->validation_count : problem->training_count;
    EQF_TRY(shuffle_examples(&t.training_examples, 0, problem->training_count, t.generator, scratch));
    EQF_TRY(shuffle_examples(&t.validation_examples, problem->validation_count ? problem->training_count : 0,
                             t.validation_count, t.generator, scratch));
    t.validation_count =
        EQF_MIN(t.validation_count, MAX_VALIDATION_BATCHES * options->shard_size * options->shard_count);
    EQF_TRY(validate_parameters(&t, t.best_parameters));
    out->is_interrupted = false;
    EQF_TRY(run_optimizer(&out->is_interrupted, &t, true, scratch));
    EQF_TRY(run_optimizer(&out->is_interrupted, &t, false, scratch));
    convert_to_model_parameters(&t, t.best_parameters);
    memcpy(parameters, t.model_parameters, t.parameter_count * sizeof(double));
    out->validation_loss = t.best_loss;
    return EQF_OK;
}
