#include "neural/pinn/hosvd_denoising.h"

#include "linalg/dense.h"

#include <lapacke.h>

enum { MAX_AXIS_LENGTH = 512 }; /* longer axes are smoothed only by the spline */

/* One outer slice of an array [outer][length][stride], or the whole array if the axis is the last. */
static eqf_matrix view_slice(const double *values, size_t index, size_t length, size_t stride, size_t size)
{
    return stride > 1 ? eqf_view_matrix(values + index * length * stride, length, stride)
                      : eqf_view_matrix(values, size / length, length);
}

/* Projects `values` on the leading singular vectors of `raw` along one axis; `rank` receives their number. */
static eqf_status project_axis(size_t *rank, double *values, const double *raw, double sigma, size_t length,
                               size_t stride, size_t size)
{
    static const double SIGMA_SAFETY_FACTOR = 1.02; /* allows for the estimation error of sigma */
    EQF_SCRATCH(scratch);
    size_t slice_count = stride > 1 ? size / length / stride : 1;
    EQF_NEW_MATRIX(eigenvectors, length, length, scratch);
    EQF_NEW_MATRIX(projector, length, length, scratch);
    EQF_NEW(double, eigenvalues, length, scratch);
    EQF_NEW(double, original, size, scratch);
    for (size_t s = 0; s < slice_count; s++)
        eqf_compute_gram(eigenvectors, view_slice(raw, s, length, stride, size),
                         stride > 1 ? EQF_NO_TRANSPOSE : EQF_TRANSPOSE, 1);
    *rank = length;
    if (LAPACKE_dsyev(LAPACK_COL_MAJOR, 'V', 'U', (int)length, eigenvectors.data, (int)length, eigenvalues) != 0)
        return EQF_OK;
    /* Upper edge of the Marchenko-Pastur distribution: the largest eigenvalue of pure noise. */
    double threshold =
        pow(SIGMA_SAFETY_FACTOR * sigma * (sqrt((double)length) + sqrt((double)size / (double)length)), 2);
    while (*rank > 1 && eigenvalues[length - *rank] < threshold)
        --*rank;
    eqf_compute_gram(projector, eqf_view_submatrix(eigenvectors, length - *rank, 0, *rank, length), EQF_TRANSPOSE, 0);
    memcpy(original, values, size * sizeof(double));
    for (size_t s = 0; s < slice_count; s++) {
        eqf_matrix slice = view_slice(original, s, length, stride, size);
        eqf_multiply_matrices(view_slice(values, s, length, stride, size), 1, stride > 1 ? projector : slice,
                              EQF_NO_TRANSPOSE, stride > 1 ? slice : projector, EQF_NO_TRANSPOSE, 0);
    }
    return EQF_OK;
}

static eqf_status project_field(double *values, double *noise_fraction, const eqf_dataset *data, const eqf_run *run,
                                size_t field)
{
    double core_size = 1, factor_size = 0;
    for (size_t a = 0; a < data->axis_count; a++) {
        size_t length = run->axes[a].count, rank = length;
        if (length > 1 && length <= MAX_AXIS_LENGTH)
            EQF_TRY(project_axis(&rank, values, run->values[field], data->fields[field].noise.sigma, length,
                                 eqf_get_axis_stride(data, run, a), run->size));
        core_size *= (double)rank;
        factor_size += (double)(rank * (length - rank));
    }
    *noise_fraction = fmax(*noise_fraction, fmin(1, (core_size + factor_size) / (double)run->size));
    return EQF_OK;
}

eqf_status eqf_create_denoised_smoother(eqf_spline_smoother **out, double *noise_fraction, const eqf_dataset *data,
                                        eqf_arena *arena)
{
    EQF_NEW(double *, sources, data->run_count * data->field_count, arena);
    *noise_fraction = 0;
    for (size_t k = 0; k < data->run_count * data->field_count; k++) {
        const eqf_run *run = &data->runs[k / data->field_count];
        size_t field = k % data->field_count;
        sources[k] = run->values[field];
        if (!eqf_is_noisy(&data->fields[field]))
            continue;
        if (data->axis_count <= 2 || run->weights[field]) {
            *noise_fraction = 1;
            continue;
        }
        EQF_CLONE(sources[k], run->values[field], run->size, arena);
        EQF_TRY(project_field(sources[k], noise_fraction, data, run, field));
    }
    *noise_fraction = *noise_fraction > 0 ? *noise_fraction : 1;
    return eqf_create_spline_smoother(out, data, *noise_fraction < 1 ? sources : NULL, arena);
}
