/* Split of a dataset into training and test snapshots. */
#include "neural/validation_split.h"
#include "api/compare.h"
#include "data/preprocess.h"
#include "data/window.h"

/* Held out: every INTERPOLATION_STRIDE-th snapshot of the training span, and run_count / TEST_RUN_DIVISOR whole runs.
 * The initial condition of a test run is fitted to its first 1 / PREFIX_DIVISOR, and at least MIN_PREFIX_LENGTH
 * snapshots. */
enum { INTERPOLATION_STRIDE = 6, TEST_RUN_DIVISOR = 5, PREFIX_DIVISOR = 10, MIN_PREFIX_LENGTH = 3 };
static const double TRAINING_FRACTION = 2.0 / 3;

static size_t count_training_runs(const eqf_dataset *data)
{
    return data->run_count < 2 ? 1 : data->run_count - EQF_MAX(data->run_count / TEST_RUN_DIVISOR, 1);
}

/* The first two snapshots of a run are never in the forecast span. */
static bool is_future(eqf_axis time, size_t time_index)
{
    double span = time.coords[time.count - 1] - time.coords[0];
    return time_index >= time.count ||
           (time_index > 1 && time.coords[time_index] - time.coords[0] > TRAINING_FRACTION * span * (1 + 1e-9));
}

eqf_snapshot_role eqf_get_snapshot_role(const eqf_dataset *dataset, size_t run, size_t time_index)
{
    eqf_axis time = dataset->runs[run].axes[0];
    if (run >= count_training_runs(dataset)) {
        size_t prefix_length = EQF_MIN(EQF_MAX(time.count / PREFIX_DIVISOR, (size_t)MIN_PREFIX_LENGTH), time.count / 2);
        return !time_index || time_index < prefix_length ? EQF_PREFIX_SNAPSHOT : EQF_TEST_RUN_SNAPSHOT;
    }
    if (is_future(time, time_index))
        return EQF_FORECAST_SNAPSHOT;
    /* The offset depends on run, so that short runs also contribute held-out snapshots. */
    bool is_interior = time_index && !is_future(time, time_index + 1);
    return is_interior && (time_index + run) % INTERPOLATION_STRIDE == INTERPOLATION_STRIDE / 2
               ? EQF_INTERPOLATION_SNAPSHOT
               : EQF_TRAINING_SNAPSHOT;
}

size_t eqf_get_central_point(const eqf_dataset *dataset)
{
    size_t grid_index = 0;
    for (size_t a = 1; a < dataset->axis_count; a++)
        grid_index += dataset->runs->axes[a].count / 2 * eqf_get_axis_stride(dataset, dataset->runs, a);
    return grid_index;
}

static bool is_training_snapshot(const void *dataset, size_t run, size_t time_index)
{
    return eqf_get_snapshot_role(dataset, run, time_index) == EQF_TRAINING_SNAPSHOT;
}

static bool is_observed_snapshot(const void *dataset, size_t run, size_t time_index)
{
    return eqf_get_snapshot_role(dataset, run, time_index) >= EQF_PREFIX_SNAPSHOT;
}

eqf_status eqf_split_data(eqf_data_split *out, const eqf_dataset *data, eqf_arena *arena)
{
    eqf_dataset *training, *observed;
    *out = (eqf_data_split){.dataset = data};
    for (size_t r = 0; r < data->run_count; r++)
        for (size_t i = 0; i < data->runs[r].axes[0].count; i++)
            out->snapshot_counts[eqf_get_snapshot_role(data, r, i)]++;
    if (!(out->snapshot_counts[EQF_INTERPOLATION_SNAPSHOT] + out->snapshot_counts[EQF_FORECAST_SNAPSHOT] +
          out->snapshot_counts[EQF_TEST_RUN_SNAPSHOT]))
        return EQF_FAIL(EQF_BAD_INPUT, "no time sample can be held out; a comparison requires at least 3 per run");
    EQF_TRY(eqf_filter_snapshots(&training, data, is_training_snapshot, data, arena));
    training->run_count = count_training_runs(data);
    /* Ranges and noise levels are estimated from the training snapshots only. */
    EQF_TRY(eqf_estimate_dataset_noise(training));
    EQF_TRY(eqf_filter_snapshots(&observed, data, is_observed_snapshot, data, arena));
    observed->fields = training->fields;
    memcpy(observed->bandwidth, training->bandwidth, sizeof observed->bandwidth);
    out->training = training;
    out->observed = observed;
    return EQF_OK;
}

eqf_status eqf_create_discovery_data(const eqf_dataset **out, const eqf_data_split *split, eqf_arena *arena)
{
    const eqf_dataset *data = split->dataset;
    eqf_dataset *masked;
    *out = split->training;
    if (data->axis_count > 1 || data->is_node_view)
        return EQF_OK;
    EQF_TRY(eqf_copy_measurements(&masked, data, arena));
    masked->run_count = split->training->run_count;
    for (size_t r = 0; r < masked->run_count; r++) {
        eqf_run *run = &masked->runs[r];
        size_t end = 1;
        while (!is_future(data->runs[r].axes[0], end))
            end++;
        EQF_TRY(eqf_crop_run(run, masked, *run, 0, 0, end, arena));
        for (size_t f = 0; f < data->field_count; f++)
            for (size_t i = 0; !data->fields[f].is_input && i < end; i++)
                if (!is_training_snapshot(data, r, i)) {
                    EQF_TRY(eqf_ensure_weights(masked, r, f));
                    run->weights[f][i] = 0, run->values[f][i] = NAN;
                }
    }
    *out = masked;
    size_t note_count = masked->notes.count;
    EQF_TRY(eqf_preprocess_dataset(masked));
    masked->notes.count = note_count;
    return EQF_OK;
}
