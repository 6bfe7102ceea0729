#include "api/sweep/samples.h"

#include <gsl/gsl_randist.h>

static const eqf_subsample_state full_sampling = {
    .time_stride = 1, .space_stride = 1, .time_fraction = 1, .cell_fraction = 1};

/* Each purpose has its own random stream, so that changing one setting does not affect the other draws. */
enum { NOISE_STREAM, TIME_STREAM, CELL_STREAM, POINT_STREAM, STREAM_COUNT };

/* State for converting a dataset to a table. The columns are the axes, the fields, the node number on a graph, and the
 * run number. */
typedef struct {
    const eqf_dataset *data;
    const eqf_subsample_state *sampling;
    double noise;
    gsl_rng *streams[STREAM_COUNT];
    double **columns;
    size_t row_count;
} resampler;

static void free_dataset(void *data)
{
    eqf_dataset_free(data);
}

static void free_simulation(void *simulation)
{
    eqf_simulation_free(simulation);
}

static void free_stream(void *stream)
{
    gsl_rng_free(stream);
}

static bool is_kept(resampler *c, int stream, double probability)
{
    return probability >= 1 || gsl_rng_uniform(c->streams[stream]) < probability;
}

/* Writes the sample to the next free row. Returns true if its grid indices are multiples of the strides. */
static bool copy_sample(resampler *c, size_t r, size_t sample)
{
    const eqf_dataset *data = c->data;
    const eqf_run *run = &data->runs[r];
    bool is_on_stride = true;
    for (size_t a = data->axis_count, quotient = sample; a--; quotient /= run->axes[a].count) {
        size_t index = quotient % run->axes[a].count,
               stride = (size_t)(a ? c->sampling->space_stride : c->sampling->time_stride);
        c->columns[a][c->row_count] = run->axes[a].coords[index];
        is_on_stride &= stride == 1 || index % stride == 0;
    }
    for (size_t f = 0; f < data->field_count; f++) {
        double value = eqf_get_weight(run, f, sample) > 0 ? run->values[f][sample] : NAN;
        if (!data->fields[f].is_input && c->noise > 0)
            value += gsl_ran_gaussian_ziggurat(c->streams[NOISE_STREAM], c->noise * data->fields[f].stddev);
        c->columns[data->axis_count + f][c->row_count] =
            data->fields[f].is_input || is_kept(c, CELL_STREAM, c->sampling->cell_fraction) ? value : NAN;
    }
    double **keys = c->columns + data->axis_count + data->field_count;
    size_t run_number = r / eqf_count_nodes(data) + 1;
    keys[0][c->row_count] = (double)(r % eqf_count_nodes(data) + 1);
    keys[data->graph != NULL][c->row_count] = (double)run_number;
    return is_on_stride;
}

static void copy_runs(resampler *c)
{
    unsigned long time_seed = 0;
    for (size_t r = 0; r < c->data->run_count; r++) {
        size_t snapshot_size = eqf_get_snapshot_size(&c->data->runs[r]);
        if (c->data->graph && r % eqf_count_nodes(c->data) == 0)
            time_seed = gsl_rng_get(c->streams[TIME_STREAM]);
        if (c->data->graph) /* the nodes of a run keep the same times */
            gsl_rng_set(c->streams[TIME_STREAM], time_seed);
        for (size_t first = 0; first < c->data->runs[r].size; first += snapshot_size) {
            bool is_time_kept = is_kept(c, TIME_STREAM, c->sampling->time_fraction);
            for (size_t sample = first; sample < first + snapshot_size; sample++) {
                bool is_on_stride = copy_sample(c, r, sample);
                c->row_count += is_on_stride && is_time_kept;
            }
        }
    }
}

/* Selection sampling (Knuth's Algorithm S): keeps exactly `requested_count` rows, in order. */
static void sample_rows(resampler *c, size_t requested_count, size_t column_count)
{
    size_t kept_count = 0;
    for (size_t row = 0; row < c->row_count; row++)
        if (is_kept(c, POINT_STREAM, (double)(requested_count - kept_count) / (double)(c->row_count - row))) {
            for (size_t k = 0; k < column_count; k++)
                c->columns[k][kept_count] = c->columns[k][row];
            kept_count++;
        }
    c->row_count = kept_count;
}

/* Reads the columns like a user's table, with all column roles specified. */
static eqf_status create_dataset(const eqf_dataset **out, const resampler *c, eqf_read_options roles, eqf_arena *arena)
{
    const eqf_dataset *data = c->data;
    eqf_strings names = {0}, inputs = {0}, states = {0};
    for (size_t a = 0; a < data->axis_count; a++)
        EQF_PUSH(names.items, names.count, arena, eqf_format(arena, "%c", data->variables.axes[a]));
    for (size_t f = 0; f < data->field_count; f++) {
        eqf_strings *role = data->fields[f].is_input ? &inputs : &states;
        EQF_PUSH(names.items, names.count, arena, data->variables.fields[f]);
        EQF_PUSH(role->items, role->count, arena, data->variables.fields[f]);
    }
    roles.time = data->is_steady ? NULL : "t";
    roles.wide = "fields";
    roles.space = eqf_join_strings(names.items + 1, data->axis_count - 1, ",", arena);
    roles.input = eqf_join_strings(inputs.items, inputs.count, ",", arena);
    roles.fields = roles.fields ? roles.fields : eqf_join_strings(states.items, states.count, ",", arena);
    if (data->graph)
        EQF_PUSH(names.items, names.count, arena, EQF_NODE_COLUMN);
    roles.run = data->run_count > eqf_count_nodes(data) ? "run number" : NULL; /* field names cannot contain a space */
    if (roles.run)
        EQF_PUSH(names.items, names.count, arena, roles.run);
    eqf_dataset *copy;
    size_t first = data->is_steady; /* a steady table has no time column */
    EQF_TRY(eqf_create_dataset(&copy, names.items + first, (const double *const *)c->columns + first,
                               names.count - first, c->row_count, &roles, data->graph));
    *out = copy;
    return eqf_register_cleanup(arena, copy, free_dataset);
}

static eqf_status resample_dataset(const eqf_dataset **out, resampler c, int seed, eqf_read_options roles,
                                   eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    for (int s = 0; s < STREAM_COUNT; s++) {
        EQF_TRY(eqf_register_cleanup(scratch, c.streams[s] = gsl_rng_alloc(gsl_rng_taus2), free_stream));
        gsl_rng_set(c.streams[s], STREAM_COUNT * (unsigned long)seed + (unsigned long)s);
    }
    size_t count = c.data->axis_count + c.data->field_count + 1 + (c.data->graph != NULL);
    EQF_ALLOC(c.columns, count, scratch);
    for (size_t k = 0; k < count; k++)
        EQF_ALLOC(c.columns[k], eqf_count_samples(c.data), scratch);
    copy_runs(&c);
    if (c.sampling->point_count)
        sample_rows(&c, (size_t)c.sampling->point_count, count);
    return create_dataset(out, &c, roles, arena);
}

eqf_status eqf_create_system_dataset(const eqf_dataset **out, const eqf_sweep_system *system, int seed, double timeout,
                                     eqf_arena *arena)
{
    eqf_dataset *data;
    if (system->files.count)
        EQF_TRY(eqf_dataset_read(&data, system->files.items, system->files.count, &system->roles));
    else {
        eqf_simulate_options options = system->simulation;
        options.solve.seed = (unsigned)seed;
        options.solve.time_limit = timeout;
        eqf_simulation *simulation;
        EQF_TRY(eqf_simulate(&simulation, &options));
        EQF_TRY(eqf_register_cleanup(arena, simulation, free_simulation));
        EQF_TRY(eqf_simulation_dataset(&data, simulation));
    }
    EQF_TRY(eqf_register_cleanup(arena, data, free_dataset));
    *out = data;
    if (!system->files.count && (system->roles.fields || system->roles.window))
        return resample_dataset(out, (resampler){data, .sampling = &full_sampling}, seed, system->roles, arena);
    return EQF_OK;
}

eqf_status eqf_create_trial_dataset(const eqf_dataset **out, const eqf_dataset *original, const eqf_trial *trial,
                                    eqf_arena *arena)
{
    const eqf_subsample_state *s = trial->sampling;
    *out = original;
    if (trial->noise == 0 && s->time_stride == 1 && s->space_stride == 1 && s->time_fraction == 1 &&
        s->cell_fraction == 1 && !s->point_count)
        return EQF_OK;
    return resample_dataset(out, (resampler){original, s, .noise = trial->noise}, trial->seed, (eqf_read_options){0},
                            arena);
}
