#include "data/dataset.h"

size_t eqf_count_samples(const eqf_dataset *data)
{
    size_t count = 0;
    for (size_t r = 0; r < data->run_count; r++)
        count += data->runs[r].size;
    return count;
}

size_t eqf_get_max_axis_length(const eqf_dataset *data, size_t axis)
{
    size_t max_length = 0;
    for (size_t r = 0; r < data->run_count; r++)
        max_length = EQF_MAX(max_length, data->runs[r].axes[axis].count);
    return max_length;
}

eqf_status eqf_create_dataset_view(eqf_dataset **out, const eqf_dataset *data, eqf_arena *arena)
{
    EQF_CLONE(*out, data, 1, arena);
    (*out)->arena = (eqf_arena){0};
    (*out)->outliers = NULL, (*out)->outlier_count = 0;
    EQF_CLONE((*out)->fields, data->fields, data->field_count, arena);
    EQF_CLONE((*out)->runs, data->runs, data->run_count, arena);
    return EQF_OK;
}

bool eqf_is_uniform_axis(eqf_axis axis)
{
    double step = axis.count > 1 ? eqf_get_axis_extent(axis) / (double)(axis.count - 1) : 0;
    for (size_t i = 1; i < axis.count; i++)
        if (fabs(axis.coords[i] - axis.coords[0] - (double)i * step) > EQF_UNIFORM_TOLERANCE * step)
            return false;
    return true;
}

const char *eqf_dataset_summary(const eqf_dataset *data)
{
    return data->summary;
}

void eqf_dataset_free(eqf_dataset *data)
{
    if (data)
        eqf_release_arena(&data->arena);
    free(data);
}

bool eqf_varies_within_runs(const eqf_dataset *data, size_t column)
{
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 1; i < run->size; i++)
            if (run->values[column][i] != run->values[column][0])
                return true;
    return false;
}
