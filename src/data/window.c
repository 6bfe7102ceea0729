#include "data/window.h"
#include "base/number.h"

static bool parse_limit(double *out, const char *begin, const char *end)
{
    return begin == end || eqf_parse_double(out, begin, end) == end;
}

static void *copy_slice(const void *source, size_t size, size_t outer_count, size_t count, size_t first,
                        size_t kept_count, eqf_arena *arena)
{
    char *copy = eqf_alloc(arena, outer_count * kept_count, size);
    for (size_t i = 0; copy && i < outer_count; i++)
        memcpy(copy + i * kept_count * size, (const char *)source + (i * count + first) * size, kept_count * size);
    return copy;
}

size_t eqf_find_axis(const eqf_dataset *data, const char *name)
{
    size_t length = strlen(name);
    for (size_t a = 0; length && a < data->axis_count; a++) {
        const char *header = data->axis_columns[a];
        if (!strncmp(header, name, length) && strchr("([", header[length + strspn(header + length, " ")]))
            return a;
    }
    return EQF_MIN((size_t)eqf_parse_axis_symbol(name, &data->variables), data->axis_count);
}

eqf_status eqf_crop_run(eqf_run *out, const eqf_dataset *data, eqf_run run, size_t axis, size_t first, size_t end,
                        eqf_arena *arena)
{
    size_t count = run.axes[axis].count, inner_count = eqf_get_axis_stride(data, &run, axis),
           outer_count = run.size / inner_count / count;
    *out = run;
    out->axes[axis] = (eqf_axis){run.axes[axis].coords + first, end - first};
    out->size = outer_count * (end - first) * inner_count;
    EQF_ALLOC(out->values, data->field_count, arena);
    EQF_ALLOC(out->weights, data->field_count, arena);
    for (size_t f = 0; f < data->field_count; f++) {
        out->values[f] =
            copy_slice(run.values[f], inner_count * sizeof(double), outer_count, count, first, end - first, arena);
        if (run.weights[f])
            out->weights[f] =
                copy_slice(run.weights[f], inner_count * sizeof(float), outer_count, count, first, end - first, arena);
    }
    return EQF_CHECK_ARENA(arena);
}

/* A run's number is its label if that is numeric, otherwise index + 1. */
static double get_run_number(const eqf_run *run, size_t index)
{
    double number;
    const char *end = run->label ? strchr(run->label, 0) : NULL;
    return end && *run->label && eqf_parse_double(&number, run->label, end) == end ? number : (double)index + 1;
}

static eqf_status crop_to_range(eqf_dataset *data, size_t axis, double low, double high)
{
    size_t kept_count = 0;
    for (size_t r = 0; r < data->run_count; r++) {
        eqf_run run = data->runs[r];
        double number = get_run_number(&run, r);
        eqf_axis range_axis = axis < data->axis_count ? run.axes[axis] : (eqf_axis){&number, 1};
        size_t first = 0, end = range_axis.count;
        while (first < end && range_axis.coords[first] < low)
            first++;
        while (end > first && range_axis.coords[end - 1] > high)
            end--;
        if (end - first == range_axis.count)
            data->runs[kept_count++] = run;
        else if (end > first)
            EQF_TRY(eqf_crop_run(&data->runs[kept_count++], data, run, axis, first, end, &data->arena));
    }
    data->run_count = kept_count;
    return EQF_OK;
}

eqf_status eqf_apply_window(eqf_dataset *data, const char *window)
{
    EQF_SCRATCH(scratch);
    eqf_strings ranges;
    EQF_TRY(eqf_split_string(&ranges, window, ',', scratch));
    for (size_t i = 0; i < ranges.count; i++) {
        const char *range = ranges.items[i], *equals = strrchr(range, '='),
                   *colon = equals ? strchr(equals, ':') : NULL;
        double low = -INFINITY, high = INFINITY;
        if (!colon || !parse_limit(&low, equals + 1, colon) || !parse_limit(&high, colon + 1, strchr(colon, 0)))
            return EQF_FAIL(EQF_BAD_CALL, "--window '%s' is not of the form t=0:5", range);
        const char *name = eqf_format(scratch, "%.*s", (int)(equals - range), range);
        size_t axis = eqf_find_axis(data, name);
        if (axis == data->axis_count && strcmp(name, "run") != 0)
            return EQF_FAIL(EQF_BAD_INPUT, "--window: '%s' is neither an axis nor 'run'", name);
        EQF_TRY(crop_to_range(data, axis, low, high));
        if (!data->run_count)
            return EQF_FAIL(EQF_BAD_INPUT, "--window '%s' contains no samples", range);
    }
    return EQF_OK;
}
