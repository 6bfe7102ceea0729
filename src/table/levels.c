#include "table/levels.h"
#include "linalg/dense.h"

static double *find_hash_slot(double *slots, size_t capacity, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    size_t i = ((bits ^ bits >> 31) * 0x9e3779b97f4a7c15U) >> (64 - __builtin_ctzl(capacity));
    while (!isnan(slots[i]) && slots[i] != value)
        i = (i + 1) & (capacity - 1);
    return &slots[i];
}

eqf_status eqf_find_unique_values(eqf_axis *out, const double *values, const uint32_t *rows, size_t row_count,
                                  eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    double *levels = NULL, *slots = NULL, previous = NAN;
    size_t level_count = 0, capacity = 0;
    bool is_sorted = true;
    for (size_t i = 0; i < row_count; i++) {
        double value = values[rows ? rows[i] : i] + 0.0; /* -0 is 0 */
        if (value == previous || isnan(value))
            continue;
        previous = value;
        if (2 * level_count >= capacity) {
            capacity = EQF_MAX(4 * capacity, 64);
            EQF_ALLOC(slots, capacity, scratch);
            memset(slots, 0xff, capacity * sizeof *slots); /* NaN */
            for (size_t k = 0; k < level_count; k++)
                *find_hash_slot(slots, capacity, levels[k]) = levels[k];
        }
        double *slot = find_hash_slot(slots, capacity, value);
        if (isnan(*slot)) {
            is_sorted = is_sorted && (!level_count || value > levels[level_count - 1]);
            EQF_PUSH(levels, level_count, scratch, *slot = value);
        }
    }
    if (!is_sorted)
        qsort(levels, level_count, sizeof *levels, eqf_compare_doubles);
    double *sorted;
    EQF_CLONE(sorted, levels, level_count, arena);
    *out = (eqf_axis){sorted, level_count};
    return EQF_OK;
}

size_t eqf_find_level_index(eqf_axis levels, double value, size_t hint)
{
    for (size_t k = hint; k < hint + 2 && k < levels.count; k++)
        if (levels.coords[k] == value)
            return k;
    size_t first = 0;
    for (size_t count = levels.count; count > 1; count -= count / 2)
        first += levels.coords[first + count / 2] <= value ? count / 2 : 0;
    return first;
}

eqf_status eqf_refine_groups(uint32_t *ids, size_t *group_count, const double *values, const uint32_t *rows,
                             size_t row_count)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(double, keys, row_count, scratch);
    eqf_axis levels, combined;
    EQF_TRY(eqf_find_unique_values(&levels, values, rows, row_count, scratch));
    for (size_t i = 0, level = 0; i < row_count; i++) {
        double value = values[rows ? rows[i] : i];
        level = isnan(value) ? level : eqf_find_level_index(levels, value, level);
        keys[i] = (double)ids[i] * (double)(levels.count + 1) + (double)level;
    }
    EQF_TRY(eqf_find_unique_values(&combined, keys, NULL, row_count, scratch));
    for (size_t i = 0; i < row_count; i++)
        ids[i] = (uint32_t)eqf_find_level_index(combined, keys[i], i ? ids[i - 1] : 0);
    *group_count = combined.count;
    return EQF_OK;
}
