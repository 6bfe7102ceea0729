#include "neural/spatial/training.h"

#include "discretize/random_field.h"
#include "integrate/tape_steps.h"
#include "neural/artificial_diffusion.h"
#include "neural/minibatch_training.h"
#include "neural/spatial/examples.h"

#include <gsl/gsl_randist.h>

/* The extent of a patch along each axis, and the evolving sites of a batch, by the number of space axes. */
typedef struct {
    size_t patch_lengths[EQF_MAX_AXES], batch_sites[EQF_MAX_AXES];
} batch_sizes;

static const batch_sizes RATE_BATCH = {{1, 32, 12, 5}, {128, 256, 288, 256}},
                         ROLLOUT_BATCH = {{1, 32, 16, 7}, {32, 128, 512, 700}};
enum { RATE_ITERATIONS = 1500, LBFGS_ITERATIONS = 150, ROLLOUT_STEPS = 8 };
enum {
    SHARD_COUNT = 2,
    LBFGS_BATCH_COUNT = 12,
    ROLLOUT_VALIDATION_BATCHES = 3,
    PROBE_SITES = 8192,
    POWER_ITERATIONS = 12
};
static const double LEARNING_RATE = 0.01, WEIGHT_DECAY = 1e-5;
/* The time derivatives on a graph are smoothed in time alone, so they are far noisier than those on a grid, and L-BFGS
 * would overfit its sample. Adam needs this many steps of this size for the decay to remove the unused inputs. */
static const eqf_minibatch_options GRAPH_RATE_STAGE = {
    .adam_iterations = 6000, .learning_rate = 0.04, .weight_decay = 1e-4};
/* Per unit of the relative error of the time derivative: the perturbation, and the learning rate on rollouts. */
static const double PERTURBATION_PER_ERROR = 2.7, LEARNING_RATE_PER_ERROR = 0.025;
static const double MIN_PERTURBATION = 0.03, MAX_PERTURBATION = 0.5;
/* Step size times spectral radius. The method is stable up to 2.5, which leaves room for the network to change. */
static const double MAX_STEP_STIFFNESS = 1.5;
/* Radians per step of a coarsened grid, at the typical wavenumber. */
static const double MAX_PHASE_STEP = 0.7;
/* Lower bound on a scale, relative to one standard deviation over the whole extent of its axes. */
static const double MIN_RELATIVE_SCALE = 1e-4;
/* A larger relative error of the time derivative gets a note. */
static const double MAX_RATE_ERROR = 0.5;

typedef struct {
    eqf_spatial_network network;
    const eqf_train_options *options;
    eqf_smoothed_runs runs;
    eqf_example_set examples;
    size_t step_count;       /* of a rollout; 0 to fit the time derivatives */
    double step, time_scale; /* in time_scale the fields change by about one standard deviation */
    double perturbation;     /* relative to the scales of the second derivative and of the rate */
    double max_duration, deadline;
    gsl_rng *generator;
    eqf_tape *tape;
    eqf_arena *arena;
} spatial_trainer;

typedef struct {
    const spatial_trainer *trainer;
    eqf_site_batch batch;
    double elapsed;
} batch_rollout;

static eqf_tensor *record_smoothed_state(eqf_tape *tape, const batch_rollout *r)
{
    const eqf_network_variables *v = &r->trainer->network.variables;
    return eqf_record_site_values(tape, v->scalings, 0, v->field_count, r->batch.sites, r->batch.evolving_count,
                                  r->elapsed);
}

static eqf_tensor *record_smoothed_rates(eqf_tape *tape, const batch_rollout *r)
{
    const eqf_network_variables *v = &r->trainer->network.variables;
    const eqf_smoothed_runs *runs = &r->trainer->runs;
    eqf_tensor *rates = eqf_record_constant(tape, NULL, v->field_count, r->batch.evolving_count);
    for (size_t i = 0; i < rates->column_count; i++) {
        eqf_site site = r->batch.sites[i];
        const eqf_site_series *series = &runs->rates[site.series - runs->states];
        size_t sample = eqf_find_interval(series->times, site.start_time) * series->point_count + site.point;
        for (size_t f = 0; f < v->field_count; f++)
            rates->values[f * rates->column_count + i] = series->values[f][sample] / v->scalings[f].scale;
    }
    return rates;
}

static eqf_tensor *record_stage_rhs(eqf_tensor *state, double step_fraction, const void *context)
{
    const batch_rollout *r = context;
    const eqf_spatial_network *network = &r->trainer->network;
    double elapsed = r->elapsed + step_fraction * r->trainer->step;
    return eqf_record_spatial_rhs(network, eqf_record_batch_values(network, state, &r->batch, elapsed), &r->batch);
}

/* Smooth data leaves open how short waves evolve. So the fields get a little white noise, which should decay. */
static eqf_tensor *record_rate_errors(eqf_tensor *state, const batch_rollout *r)
{
    const spatial_trainer *t = r->trainer;
    const eqf_spatial_network *network = &t->network;
    eqf_tensor *values = eqf_record_batch_values(network, state, &r->batch, 0),
               *targets = record_smoothed_rates(state->tape, r);
    for (size_t f = 0; t->perturbation > 0 && f < targets->row_count; f++) {
        const double *scales = network->feature_scales + f * (1 + 2 * network->dimension);
        double amplitude = INFINITY; /* a second difference amplifies white noise threefold */
        for (size_t a = 0; a < network->dimension; a++)
            amplitude = fmin(amplitude, scales[2 + 2 * a] * pow(network->spacings[a], 2) / 3);
        for (size_t i = 0; i < values->column_count; i++) {
            double noise = gsl_ran_gaussian_ziggurat(state->tape->generator, t->perturbation);
            values->values[f * values->column_count + i] += amplitude * noise;
            if (i < targets->column_count)
                targets->values[f * targets->column_count + i] -= network->rate_scales[f] * noise;
        }
    }
    return eqf_subtract_tensors(eqf_record_spatial_rhs(network, values, &r->batch), targets);
}

/* An example's loss is the mean squared error relative to the mean square of the time derivative, or of the change. */
static eqf_status record_loss(eqf_tensor **out, eqf_tape *tape, const size_t *examples, size_t count,
                              const void *context)
{
    const spatial_trainer *t = context;
    batch_rollout r = {.trainer = t};
    EQF_TRY(eqf_create_example_batch(&r.batch, &t->examples, examples, count, tape));
    eqf_tensor *state = record_smoothed_state(tape, &r), *step = eqf_record_constant(tape, &t->step, 1, 1), *sum = NULL;
    double weight = 1 / (double)(t->network.variables.field_count * eqf_count_patch_sites(&r.batch.shape));
    if (!t->step_count) {
        eqf_tensor *errors = record_rate_errors(state, &r);
        sum = eqf_apply_square(
            eqf_divide_tensors(errors, eqf_record_constant(tape, t->network.rate_scales, errors->row_count, 1)));
    } else
        weight *= pow(t->time_scale / t->step, 2) * 3 / pow((double)t->step_count, 3);
    for (size_t k = 0; k < t->step_count; k++) {
        state = eqf_record_runge_kutta_step(state, step, &eqf_bogacki_shampine, record_stage_rhs, &r);
        r.elapsed += t->step;
        eqf_tensor *squares = eqf_apply_square(eqf_subtract_tensors(state, record_smoothed_state(tape, &r)));
        sum = k ? eqf_add_tensors(sum, squares) : squares;
    }
    *out = eqf_scale_tensor(sum, weight, 0);
    return eqf_get_tape_status(tape);
}

/* A pointwise network may skip grid points, as long as the differences between the others stay accurate. */
static eqf_patch_shape choose_patch_shape(const spatial_trainer *t, size_t length, bool may_skip_points)
{
    const eqf_spatial_network *network = &t->network;
    const eqf_dataset *data = t->runs.data;
    eqf_patch_shape shape = {.dimension = network->dimension};
    for (size_t a = 0; a < shape.dimension; a++) {
        size_t count = SIZE_MAX;
        double wavenumber = 0;
        for (size_t r = 0; r < data->run_count; r++)
            count = EQF_MIN(count, data->runs[r].axes[a + 1].count);
        for (size_t k = 1 + 2 * a; may_skip_points && k < eqf_count_site_features(network);
             k += 1 + 2 * shape.dimension)
            wavenumber = fmax(wavenumber, network->feature_scales[k + 1] / network->feature_scales[k]);
        double max_stride = may_skip_points ? MAX_PHASE_STEP / (wavenumber * network->spacings[a]) : 1;
        shape.strides[a] = (size_t)fmax(1, fmin(max_stride, (double)count / (double)length));
        shape.extents[a] = EQF_MIN(length, (count - 1) / shape.strides[a] + 1 - 2 * (size_t)EQF_SITE_STENCIL_RADIUS);
        shape.spacings[a] = network->spacings[a];
    }
    return shape;
}

/* Resets the tape, and fills a batch of about `site_count` sites with random training examples. */
static eqf_status create_probe_batch(batch_rollout *out, const spatial_trainer *t, size_t site_count)
{
    size_t count = site_count / eqf_count_patch_sites(&t->examples.shape) + 1;
    EQF_NEW(size_t, examples, count, t->arena);
    for (size_t k = 0; k < count; k++)
        examples[k] = gsl_rng_uniform_int(t->generator, t->examples.training_count);
    eqf_reset_tape(t->tape, t->network.parameters, true);
    *out = (batch_rollout){.trainer = t};
    return eqf_create_example_batch(&out->batch, &t->examples, examples, count, t->tape);
}

static double compute_row_scale(const eqf_tensor *x, size_t row)
{
    const double *values = x->values + row * x->column_count;
    return sqrt(eqf_dot(values, values, x->column_count) / (double)x->column_count);
}

static eqf_status measure_scales(spatial_trainer *t)
{
    eqf_spatial_network *network = &t->network;
    const eqf_network_variables *v = &network->variables;
    size_t variable_count = v->variables.field_count, jet_count = 1 + 2 * network->dimension;
    EQF_NEW(double, scales, variable_count, t->arena);
    for (size_t k = 0; k < variable_count; k++)
        scales[k] = v->scalings[k].scale;
    if (network->ops->share_scales)
        network->ops->share_scales(scales, variable_count, 1, network);
    for (size_t k = 0; k < variable_count; k++)
        v->scalings[k].scale = scales[k];
    batch_rollout r;
    eqf_patch_shape shape = choose_patch_shape(t, 1, false);
    EQF_TRY(eqf_draw_examples(&t->examples, &t->runs, &shape, 0, t->generator, t->arena));
    EQF_TRY(create_probe_batch(&r, t, PROBE_SITES));
    eqf_tensor *values = eqf_record_batch_values(network, record_smoothed_state(t->tape, &r), &r.batch, 0);
    eqf_tensor *features = eqf_record_site_features(values, &r.batch), *rates = record_smoothed_rates(t->tape, &r);
    EQF_TRY(eqf_get_tape_status(t->tape));
    for (size_t k = 0; k < features->row_count; k++) {
        size_t jet = k % jet_count;
        double scale = compute_row_scale(features, k);
        double extent = jet ? eqf_get_axis_extent(t->runs.data->runs->axes[(jet + 1) / 2]) : 1;
        double unit = jet % 2 ? 1 / extent : 1 / (extent * extent);
        network->feature_scales[k] = scale > (network->dimension ? MIN_RELATIVE_SCALE * unit : 0) ? scale : unit;
    }
    double sum = 0;
    for (size_t f = 0; f < v->field_count; f++)
        sum +=
            pow(network->rate_scales[f] = fmax(compute_row_scale(rates, f), MIN_RELATIVE_SCALE / t->max_duration), 2);
    t->time_scale = sqrt((double)v->field_count / sum);
    for (size_t jet = 0; network->ops->share_scales && jet < jet_count; jet++)
        network->ops->share_scales(network->feature_scales + jet, variable_count, jet_count, network);
    if (network->ops->share_scales)
        network->ops->share_scales(network->rate_scales, v->field_count, 1, network);
    return EQF_OK;
}

/* Power iteration on the transposed Jacobian, for the examples' shape. */
static eqf_status estimate_spectral_radius(double *out, const spatial_trainer *t)
{
    batch_rollout r;
    EQF_TRY(create_probe_batch(&r, t, PROBE_SITES / 8));
    eqf_tensor *smoothed = record_smoothed_state(t->tape, &r);
    eqf_tensor *state = eqf_record_variable(t->tape, smoothed->values, smoothed->row_count, smoothed->column_count);
    eqf_tensor *direction = eqf_sample_standard_normal(t->tape, state->row_count, state->column_count);
    eqf_tensor *rates = record_stage_rhs(state, 0, &r);
    double previous_norm = 0;
    for (size_t k = 0; k < POWER_ITERATIONS; k++) {
        EQF_TRY(eqf_backpropagate(NULL, rates, direction->values));
        double norm = sqrt(eqf_dot(state->adjoints, state->adjoints, eqf_count_elements(state)));
        for (size_t i = 0; norm > 0 && i < eqf_count_elements(state); i++)
            direction->values[i] = state->adjoints[i] / norm;
        *out = sqrt(norm * previous_norm); /* a complex pair alternates between two norms */
        previous_norm = norm;
    }
    return EQF_OK;
}

/* `options` has the iteration counts, the learning rate and the weight decay. */
static eqf_status run_stage(eqf_minibatch_result *out, spatial_trainer *t, eqf_minibatch_options options)
{
    size_t limit = t->options->steps > 0 ? (size_t)t->options->steps : SIZE_MAX;
    size_t site_count = (t->step_count ? ROLLOUT_BATCH : RATE_BATCH).batch_sites[t->network.dimension];
    size_t shard_size = EQF_MAX(site_count / SHARD_COUNT / eqf_count_patch_sites(&t->examples.shape), 1),
           batch_size = SHARD_COUNT * shard_size;
    eqf_minibatch_problem problem = {&t->network.layout, t->examples.training_count, t->examples.validation_count,
                                     record_loss, .context = t};
    if (t->step_count && t->network.dimension)
        problem.validation_count = EQF_MIN(problem.validation_count, ROLLOUT_VALIDATION_BATCHES * batch_size);
    options.shard_size = shard_size, options.shard_count = SHARD_COUNT;
    options.adam_iterations = EQF_MIN(options.adam_iterations, limit);
    options.lbfgs_iterations = EQF_MIN(options.lbfgs_iterations, limit);
    options.lbfgs_example_count = LBFGS_BATCH_COUNT * batch_size;
    options.seed = gsl_rng_get(t->generator), options.deadline = t->deadline;
    options.progress = &t->options->progress, options.stage = "training";
    return out->is_interrupted ? EQF_OK : eqf_train_by_minibatches(out, t->network.parameters, &problem, &options);
}

/* On a grid, a first fit shows how much of the time derivative the network cannot explain, which sets the perturbation.
 */
static eqf_status fit_rates(eqf_minibatch_result *out, double *relative_error, spatial_trainer *t)
{
    const eqf_spatial_network *network = &t->network;
    eqf_patch_shape shape =
        choose_patch_shape(t, network->ops->is_pointwise ? 1 : RATE_BATCH.patch_lengths[network->dimension], false);
    EQF_TRY(eqf_draw_examples(&t->examples, &t->runs, &shape, 0, t->generator, t->arena));
    eqf_minibatch_options options = {
        .adam_iterations = RATE_ITERATIONS, .learning_rate = LEARNING_RATE, .weight_decay = WEIGHT_DECAY};
    EQF_TRY(run_stage(out, t, network->dimension ? options : GRAPH_RATE_STAGE));
    *relative_error = sqrt(out->validation_loss);
    if (!network->dimension)
        return EQF_OK;
    t->perturbation = fmin(fmax(PERTURBATION_PER_ERROR * *relative_error, MIN_PERTURBATION), MAX_PERTURBATION);
    options.lbfgs_iterations = LBFGS_ITERATIONS;
    return run_stage(out, t, options);
}

/* A rollout spans the time scale, unless the system is too stiff for that. */
static eqf_status fit_rollouts(eqf_minibatch_result *out, spatial_trainer *t, double rate_error)
{
    eqf_patch_shape shape =
        choose_patch_shape(t, ROLLOUT_BATCH.patch_lengths[t->network.dimension], t->network.ops->is_pointwise);
    double radius = 0;
    EQF_TRY(eqf_draw_examples(&t->examples, &t->runs, &shape, 0, t->generator, t->arena));
    EQF_TRY(estimate_spectral_radius(&radius, t));
    t->step_count = ROLLOUT_STEPS;
    t->step = fmin(MAX_STEP_STIFFNESS / radius, fmin(t->time_scale, t->max_duration / 2) / ROLLOUT_STEPS);
    EQF_TRY(eqf_draw_examples(&t->examples, &t->runs, &shape, t->step * ROLLOUT_STEPS, t->generator, t->arena));
    return run_stage(
        out, t,
        (eqf_minibatch_options){.adam_iterations = t->network.ops->rollout_iterations,
                                .learning_rate = fmin(LEARNING_RATE_PER_ERROR * rate_error, LEARNING_RATE / 2),
                                .weight_decay = WEIGHT_DECAY});
}

static eqf_status create_network(spatial_trainer *t, const eqf_spatial_ops *ops, const eqf_dataset *data)
{
    eqf_spatial_network *network = &t->network;
    eqf_dataset measured = *data; /* without the neighbor sums of a node view */
    if (data->graph_data)
        measured.variables.field_count = measured.field_count = data->graph_data->field_count;
    *network = (eqf_spatial_network){ops, .dimension = data->axis_count - 1};
    network->width = t->options->width ? (size_t)t->options->width : ops->default_widths[network->dimension];
    network->depth = t->options->depth ? (size_t)t->options->depth : ops->default_depth;
    for (size_t a = 0; a < network->dimension; a++)
        network->spacings[a] = eqf_get_mean_spacing(data->runs->axes[a + 1]);
    EQF_TRY(eqf_select_network_variables(&network->variables, &measured, t->arena));
    if (!network->variables.field_count)
        return EQF_FAIL(EQF_BAD_INPUT, "all %zu columns are inputs, so there is no field to predict",
                        measured.field_count);
    EQF_TRY(eqf_build_spatial_network(network, t->arena));
    return eqf_initialize_parameters(&network->parameters, &network->layout, (unsigned)t->options->seed, t->arena);
}

static eqf_status save_with_diffusion(json_t **out, const void *trained, double diffusion, eqf_arena *arena)
{
    eqf_spatial_network network = *(const eqf_spatial_network *)trained;
    network.diffusion = diffusion;
    return eqf_save_spatial_network(out, &network, arena);
}

eqf_status eqf_train_spatial_network(eqf_training_result *out, const eqf_training_request *request, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = request->data;
    const eqf_spatial_ops *ops = request->model_type->spatial;
    spatial_trainer t = {.options = &request->options,
                         .deadline = eqf_get_monotonic_time() + request->options.seconds,
                         .arena = scratch};
    for (size_t r = 0; r < data->run_count; r++)
        t.max_duration = fmax(t.max_duration, eqf_get_axis_extent(data->runs[r].axes[0]));
    EQF_TRY(eqf_create_random_generator(&t.generator, (unsigned)request->options.seed, 0, scratch));
    EQF_TRY(eqf_create_tape(&t.tape, scratch));
    EQF_TRY(create_network(&t, ops, data));
    EQF_TRY(eqf_smooth_runs(&t.runs, data, &t.network.variables, scratch));
    EQF_TRY(measure_scales(&t));
    eqf_minibatch_result result = {0};
    double rate_error;
    EQF_TRY(fit_rates(&result, &rate_error, &t));
    if (ops->describe_variables)
        EQF_PUSH(out->notes.items, out->notes.count, arena, ops->describe_variables(&t.network, arena));
    if (!(rate_error < MAX_RATE_ERROR))
        EQF_PUSH(out->notes.items, out->notes.count, arena,
                 eqf_format(arena,
                            "The network misses the smoothed time derivative by %.0f%%: the data may be too noisy, or "
                            "the system not local or not of first order in time.",
                            100 * rate_error));
    if (!result.is_interrupted)
        EQF_TRY(fit_rollouts(&result, &t, rate_error));
    out->is_stopped_early = result.is_interrupted;
    out->parameter_count = t.network.layout.parameter_count;
    return eqf_save_stabilized_network(out, request, t.runs.smoother, save_with_diffusion, &t.network, arena);
}
