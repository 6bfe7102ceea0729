#include "neural/validation_split.h"

/* Holding out one snapshot in this many detects overfitting and leaves most data for training. */
enum { VALIDATION_STRIDE = 7 };

static void release_dataset(void *data)
{
    eqf_dataset_free(data);
}

static eqf_status filter_run(eqf_run *out, const eqf_dataset *data, size_t r, eqf_snapshot_filter *filter,
                             const void *context, eqf_arena *arena)
{
    const eqf_run *run = &data->runs[r];
    size_t snapshot_size = eqf_get_snapshot_size(run), count = 0;
    EQF_NEW(size_t, time_indices, run->axes[0].count, arena);
    EQF_NEW(double, times, run->axes[0].count, arena);
    for (size_t i = 0; i < run->axes[0].count; i++)
        if (filter(context, r, i)) {
            times[count] = run->axes[0].coords[i];
            time_indices[count++] = i;
        }
    *out = *run;
    out->axes[0] = (eqf_axis){times, count};
    out->size = count * snapshot_size;
    EQF_ALLOC(out->values, data->field_count, arena);
    EQF_ALLOC(out->weights, data->field_count, arena);
    for (size_t f = 0; f < data->field_count; f++) {
        EQF_ALLOC(out->values[f], out->size + 1, arena);
        for (size_t i = 0; i < count; i++)
            memcpy(out->values[f] + i * snapshot_size, run->values[f] + time_indices[i] * snapshot_size,
                   snapshot_size * sizeof(double));
        if (!run->weights[f])
            continue;
        EQF_ALLOC(out->weights[f], out->size + 1, arena);
        for (size_t i = 0; i < count; i++)
            memcpy(out->weights[f] + i * snapshot_size, run->weights[f] + time_indices[i] * snapshot_size,
                   snapshot_size * sizeof(float));
    }
    return EQF_OK;
}

eqf_status eqf_filter_snapshots(eqf_dataset **out, const eqf_dataset *data, eqf_snapshot_filter *filter,
                                const void *context, eqf_arena *arena)
{
    eqf_dataset *subset = *out = calloc(1, sizeof *subset);
    EQF_TRY(eqf_register_cleanup(arena, subset, release_dataset));
    *subset = *data;
    subset->outlier_count = 0;
    subset->arena = (eqf_arena){0};
    subset->notes = (eqf_data_notes){0};
    EQF_CLONE(subset->fields, data->fields, data->field_count, &subset->arena);
    EQF_ALLOC(subset->runs, data->run_count, &subset->arena);
    for (size_t r = 0; r < data->run_count; r++)
        EQF_TRY(filter_run(&subset->runs[r], data, r, filter, context, &subset->arena));
    return EQF_OK;
}

bool eqf_is_validation_snapshot(const eqf_dataset *data, size_t run, size_t time_index)
{
    /* The phase depends on the run index, so that runs of two or three snapshots also contribute. In a single-run
     * dataset the last snapshot is always used for training. */
    bool is_only_endpoint = data->run_count == 1 && time_index + 1 == data->runs[run].axes[0].count;
    return time_index && !is_only_endpoint && (time_index + run) % VALIDATION_STRIDE == VALIDATION_STRIDE / 2;
}
