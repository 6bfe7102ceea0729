#include "autodiff/differentiable_map.h"

static inline void add_lane_product(double *sum, const double *a, const double *b, size_t lane_count)
{
    enum { UNROLL = 8 };
    eqf_vector *out = (eqf_vector *)sum, *end = (eqf_vector *)(sum + eqf_round_to_vectors(lane_count));
    const eqf_vector *x = (const eqf_vector *)a, *y = (const eqf_vector *)b;
    while (end - out >= UNROLL)
        for (size_t v = 0; v < UNROLL; v++)
            *out++ += *x++ * *y++;
    while (out < end)
        *out++ += *x++ * *y++;
}

EQF_VECTOR_CLONES static void add_jacobian_product(const eqf_differentiable_map *map, double *out,
                                                   const double *tangents, size_t first_input, size_t count,
                                                   size_t direction_count)
{
    const eqf_differentiable_map m = *map; /* a copy, which the stores cannot alias */
    for (size_t k = 0; k < m.entry_count; k++) {
        eqf_jacobian_entry entry = m.entries[k];
        for (size_t d = 0; entry.input - first_input < count && d < direction_count; d++)
            add_lane_product(out + (d * m.output_count + entry.output) * m.lane_count, entry.values,
                             tangents + (d * count + entry.input - first_input) * m.lane_count, m.active_lane_count);
    }
}

EQF_VECTOR_CLONES static void add_transposed_product(const eqf_differentiable_map *map, double *out,
                                                     const double *adjoints)
{
    const eqf_differentiable_map m = *map;
    for (const eqf_jacobian_entry *entry = m.entries; entry < m.entries + m.entry_count; entry++)
        add_lane_product(out + entry->input * m.lane_count, entry->values, adjoints + entry->output * m.lane_count,
                         m.active_lane_count);
}

eqf_differentiable_map eqf_add_sparse_products(eqf_differentiable_map map)
{
    map.add_jacobian_product = add_jacobian_product;
    map.add_transposed_product = add_transposed_product;
    map.active_lane_count = map.lane_count;
    return map;
}
