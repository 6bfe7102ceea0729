#include "linalg/kernel_basis.h"

/* A smaller error variance is dominated by rounding. */
static const double MIN_ERROR_VARIANCE = 1e-10;

/* Matern 5/2, whose interpolants are about as smooth as a quintic spline. */
static void evaluate_kernel(double *out, eqf_matrix coordinates, size_t center)
{
    for (size_t d = 0; d < coordinates.row_count; d++)
        for (size_t i = 0; i < coordinates.column_count; i++)
            out[i] += pow(EQF_AT(coordinates, d, i) - EQF_AT(coordinates, d, center), 2);
    for (size_t i = 0; i < coordinates.column_count; i++) {
        double distance = sqrt(5 * out[i]);
        out[i] = (1 + distance + distance * distance / 3) * exp(-distance);
    }
}

eqf_status eqf_create_kernel_basis(eqf_kernel_basis *out, eqf_matrix coordinates, size_t max_node_count,
                                   eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t point_count = coordinates.column_count, count = 0, node = 0;
    EQF_NEW(double, explained_variances, point_count, scratch);
    EQF_ALLOC(out->nodes, max_node_count, arena);
    EQF_TRY(eqf_create_matrix(&out->values, max_node_count, point_count, arena));
    for (; count < max_node_count && 1 - explained_variances[node] > MIN_ERROR_VARIANCE; count++) {
        double *row = eqf_get_row(out->values, count), scale = 1 / sqrt(1 - explained_variances[node]);
        evaluate_kernel(row, coordinates, out->nodes[count] = node);
        for (size_t k = 0; k < count; k++)
            eqf_add_scaled(row, -EQF_AT(out->values, k, node), eqf_get_row(out->values, k), point_count);
        node = 0;
        for (size_t i = 0; i < point_count; i++) {
            row[i] *= scale, explained_variances[i] += row[i] * row[i];
            node = explained_variances[i] < explained_variances[node] ? i : node;
        }
    }
    out->values.row_count = count, out->error_variance = 0;
    for (size_t i = 0; i < point_count; i++)
        out->error_variance += (1 - explained_variances[i]) / (double)point_count;
    return EQF_OK;
}
