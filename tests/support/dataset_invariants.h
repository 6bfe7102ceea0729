/* The invariants of dataset.h, for tests and fuzz targets. A violated condition becomes the error message. */
#ifndef EQF_TEST_DATASET_INVARIANTS_H
#define EQF_TEST_DATASET_INVARIANTS_H

#include "data/dataset.h"

#define CHECK_INVARIANT(condition)                                                                                     \
    if (!(condition))                                                                                                  \
    return EQF_FAIL(false, "%s", #condition)

static inline bool is_valid_dataset(const eqf_dataset *data)
{
    EQF_SCRATCH(arena);
    CHECK_INVARIANT(data->run_count && data->field_count);
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++) {
        size_t size = 1;
        for (const eqf_axis *axis = run->axes; axis < run->axes + data->axis_count; size *= axis++->count)
            for (size_t i = 0; i < axis->count; i++)
                CHECK_INVARIANT(isfinite(axis->coords[i]) && (!i || axis->coords[i] > axis->coords[i - 1]));
        CHECK_INVARIANT(size && size == run->size);
        for (size_t f = 0; f < data->field_count; f++)
            for (size_t i = 0; i < size; i++)
                CHECK_INVARIANT(isfinite(run->values[f][i]) && eqf_get_weight(run, f, i) >= 0 &&
                                isfinite(eqf_get_weight(run, f, i)));
    }
    for (size_t f = 0; f < data->field_count; f++) {
        const eqf_expr *symbol;
        CHECK_INVARIANT(isfinite(data->fields[f].noise.sigma));
        CHECK_INVARIANT(eqf_parse_expr(&symbol, data->variables.fields[f], arena) == EQF_OK &&
                        symbol->kind == EQF_SYMBOL);
        CHECK_INVARIANT(eqf_find_string(data->variables.fields, f, data->variables.fields[f]) == f);
    }
    return true;
}

#endif
