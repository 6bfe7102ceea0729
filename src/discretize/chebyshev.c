#include "discretize/chebyshev.h"

static double get_barycentric_weight(size_t index, size_t count)
{
    return (index % 2 ? -1 : 1) * (index && index + 1 < count ? 1 : 0.5);
}

eqf_status eqf_create_chebyshev_axis(eqf_chebyshev_axis *out, double low, double high, size_t count, int max_order,
                                     eqf_arena *arena)
{
    double angle_step = M_PI / (double)(count - 1);
    EQF_NEW(double, nodes, count, arena);
    for (size_t i = 0; i < count; i++)
        nodes[i] = i + 1 < count ? low + (high - low) * pow(sin(angle_step * (double)i / 2), 2) : high;
    *out = (eqf_chebyshev_axis){.nodes = {nodes, count}};
    EQF_TRY(eqf_create_matrix(&out->tail, count, count, arena));
    for (int order = 0; order <= EQF_MAX(max_order, 1); order++)
        EQF_TRY(eqf_create_matrix(&out->derivatives[order], count, count, arena));
    for (size_t i = 0; i < count; i++) {
        double weight = get_barycentric_weight(i, count);
        EQF_AT(out->derivatives[0], i, i) = 1;
        for (size_t j = 0; j < count; j++) {
            double other_weight = get_barycentric_weight(j, count);
            EQF_AT(out->tail, i, j) = copysign(1, weight) * other_weight / (double)(count - 1) *
                                      (1 + 2 * cos(angle_step * (double)i) * cos(angle_step * (double)j));
            if (j != i)
                EQF_AT(out->derivatives[1], i, i) -= EQF_AT(out->derivatives[1], i, j) =
                    other_weight / weight / (nodes[i] - nodes[j]);
        }
    }
    for (int order = 2; order <= max_order; order++)
        eqf_multiply_matrices(out->derivatives[order], 1, out->derivatives[1], EQF_NO_TRANSPOSE,
                              out->derivatives[order - 1], EQF_NO_TRANSPOSE, 0);
    return EQF_OK;
}

eqf_status eqf_create_chebyshev_interpolation(eqf_matrix *out, eqf_axis nodes, eqf_axis targets, eqf_arena *arena)
{
    double min_distance = 1e-150 * eqf_get_axis_extent(nodes);
    EQF_TRY(eqf_create_matrix(out, targets.count, nodes.count, arena));
    for (size_t i = 0; i < targets.count; i++) {
        double sum = 0, *row = eqf_get_row(*out, i);
        for (size_t j = 0; j < nodes.count; j++) {
            double distance = targets.coords[i] - nodes.coords[j];
            sum += row[j] = get_barycentric_weight(j, nodes.count) / (distance != 0 ? distance : min_distance);
        }
        for (size_t j = 0; j < nodes.count; j++)
            row[j] /= sum;
    }
    return EQF_OK;
}
