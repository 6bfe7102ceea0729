#include "weakform/covariance.h"

#include <cblas.h>

/* Sample range of a B-spline; weights outside it are omitted from the covariance. */
typedef struct {
    size_t first, end;
} support_range;

static support_range find_support(const eqf_test_function_basis *basis, size_t k, double tolerance)
{
    support_range support = {basis->axis.count, 0};
    for (int order = 0; order <= basis->max_order; order++) {
        const double *row = eqf_get_row(basis->splines[order], k);
        double threshold = tolerance * fabs(row[cblas_idamax((int)basis->axis.count, row, 1)]);
        size_t first = 0, end = basis->axis.count;
        while (first < end && fabs(row[first]) <= threshold)
            first++;
        while (end > first && fabs(row[end - 1]) <= threshold)
            end--;
        support = (support_range){EQF_MIN(support.first, first), EQF_MAX(support.end, end)};
    }
    return support;
}

/* The B-splines of one axis, and the maximum index distance between two that overlap. */
typedef struct {
    const eqf_test_function_basis *basis;
    support_range *supports;
    size_t bandwidth;
} spline_supports;

static eqf_status find_spline_supports(spline_supports *out, const eqf_patch *patch, size_t axis, eqf_arena *arena)
{
    /* The bandwidth determines the cost, so interpolation tails below 1e-2 of the maximum are truncated in time. */
    *out = (spline_supports){.basis = patch->bases[axis]};
    EQF_ALLOC(out->supports, out->basis->count, arena);
    for (size_t k = 0; k < out->basis->count; k++) {
        out->supports[k] = find_support(out->basis, k, axis ? 0 : 1e-2);
        for (size_t j = 0; j + out->bandwidth < k; j++)
            out->bandwidth = out->supports[j].end > out->supports[k].first ? k - j : out->bandwidth;
    }
    return EQF_OK;
}

eqf_status eqf_create_weak_covariance(eqf_weak_covariance *out, const eqf_patch *patch, size_t equation_count,
                                      eqf_arena *arena)
{
    spline_supports time;
    EQF_TRY(find_spline_supports(&time, patch, 0, arena));
    *out = (eqf_weak_covariance){patch, equation_count, equation_count * patch->bases[1]->count,
                                 .bandwidth = time.bandwidth};
    return eqf_create_matrix(&out->factor, equation_count * patch->row_count, (time.bandwidth + 1) * out->block_size,
                             arena);
}

/* Products of B-spline k with the `width` B-splines from k - bandwidth on, over the support of k. */
static eqf_matrix compute_spline_products(double *storage, const spline_supports *b, size_t k, size_t width, int order,
                                          int other_order)
{
    support_range support = b->supports[k];
    eqf_matrix out = eqf_view_matrix(memset(storage, 0, width * (support.end - support.first) * sizeof *storage), width,
                                     support.end - support.first);
    for (size_t d = 0; d < width; d++) {
        size_t other = k + d - b->bandwidth;
        if (other >= b->basis->count)
            continue;
        size_t first = EQF_MAX(support.first, b->supports[other].first),
               end = EQF_MIN(support.end, b->supports[other].end);
        if (first < end)
            eqf_multiply_elementwise(eqf_get_row(out, d) + first - support.first,
                                     eqf_get_row(b->basis->splines[order], k) + first,
                                     eqf_get_row(b->basis->splines[other_order], other) + first, end - first);
    }
    return out;
}

typedef struct {
    const eqf_patch *patch;
    spline_supports time, space;
    size_t time_width, space_width;
    eqf_matrix field;         /* [snapshot][grid point]: product of two sensitivities and the noise variance */
    eqf_matrix temporal_sums; /* [temporal B-spline pair][grid point] */
    eqf_matrix sums;          /* [temporal B-spline pair][spatial B-spline pair] */
    double *storage, *ones, *spatial_sums;
} covariance_assembly;

/* Returns false if the product is constant; `scale` then holds its value. */
static bool multiply_factors(double *scale, const covariance_assembly *a, const eqf_operand *factors, size_t count)
{
    size_t size = a->field.row_count * a->field.column_count, offset = a->patch->first_snapshot * a->field.column_count;
    bool is_varying = false;
    *scale = 1;
    for (const eqf_operand *f = factors; f < factors + count; f++) {
        if (f->is_scalar)
            *scale *= *f->values;
        else if (is_varying)
            eqf_multiply_elementwise(a->field.data, a->field.data, f->values + offset, size);
        else
            memcpy(a->field.data, f->values + offset, size * sizeof(double));
        is_varying |= !f->is_scalar;
    }
    return is_varying;
}

/* An entry is the sum over samples of (temporal product) (spatial product) (field): two contractions. */
static void accumulate_pair(const covariance_assembly *a, const eqf_residual_sensitivity *p,
                            const eqf_residual_sensitivity *q, eqf_operand stddev)
{
    double scale;
    bool is_varying = multiply_factors(&scale, a, (eqf_operand[]){p->values, q->values, stddev, stddev}, 4);
    size_t point_count = is_varying ? a->field.column_count : 1;
    for (size_t k = 0; k < a->time.basis->count; k++) {
        eqf_matrix products =
            compute_spline_products(a->storage, &a->time, k, a->time_width, p->orders.by_axis[0], q->orders.by_axis[0]);
        eqf_matrix values =
            is_varying ? eqf_view_submatrix(a->field, a->time.supports[k].first, 0, products.column_count, point_count)
                       : eqf_view_matrix(a->ones, products.column_count, 1);
        eqf_multiply_matrices(eqf_view_submatrix(a->temporal_sums, k * a->time_width, 0, a->time_width, point_count),
                              scale, products, EQF_NO_TRANSPOSE, values, EQF_NO_TRANSPOSE, 0);
    }
    for (size_t k = 0; k < a->space.basis->count; k++) {
        eqf_matrix products = compute_spline_products(a->storage, &a->space, k, a->space_width, p->orders.by_axis[1],
                                                      q->orders.by_axis[1]);
        if (is_varying)
            eqf_multiply_matrices(eqf_view_submatrix(a->sums, 0, k * a->space_width, a->sums.row_count, a->space_width),
                                  1,
                                  eqf_view_submatrix(a->temporal_sums, 0, a->space.supports[k].first, a->sums.row_count,
                                                     products.column_count),
                                  EQF_NO_TRANSPOSE, products, EQF_TRANSPOSE, 1);
        else
            eqf_multiply_matrices(eqf_view_matrix(a->spatial_sums + k * a->space_width, a->space_width, 1), 1, products,
                                  EQF_NO_TRANSPOSE, eqf_view_matrix(a->ones, products.column_count, 1),
                                  EQF_NO_TRANSPOSE, 0);
    }
    for (size_t i = 0; !is_varying && i < a->sums.row_count; i++)
        eqf_add_scaled(eqf_get_row(a->sums, i), EQF_AT(a->temporal_sums, i, 0), a->spatial_sums, a->sums.column_count);
}

static void store_blocks(const eqf_weak_covariance *c, const covariance_assembly *a, size_t equation,
                         size_t other_equation)
{
    size_t count = a->space.basis->count, bandwidth = a->space.bandwidth;
    for (size_t pair = 0; pair < a->sums.row_count; pair++)
        for (size_t k = 0; k < count; k++) {
            size_t first = k - EQF_MIN(k, bandwidth), end = EQF_MIN(k + bandwidth + 1, count);
            double *row = eqf_get_row(c->factor, pair / a->time_width * c->block_size + equation * count + k);
            memcpy(row + pair % a->time_width * c->block_size + other_equation * count + first,
                   eqf_get_row(a->sums, pair) + k * a->space_width + first + bandwidth - k,
                   (end - first) * sizeof *row);
        }
}

/* `count` blocks of block row i, starting at block column j in [i - bandwidth, i]. */
static eqf_matrix get_blocks(const eqf_weak_covariance *c, size_t i, size_t j, size_t count)
{
    return eqf_view_submatrix(c->factor, i * c->block_size, (j + c->bandwidth - i) * c->block_size, c->block_size,
                              count * c->block_size);
}

static void solve_triangular(eqf_matrix b, eqf_matrix lower, enum CBLAS_SIDE side, enum CBLAS_TRANSPOSE transpose)
{
    if (b.column_count == 1 && side == CblasLeft)
        cblas_dtrsv(CblasRowMajor, CblasLower, transpose, CblasNonUnit, (int)b.row_count, lower.data, (int)lower.stride,
                    b.data, (int)b.stride);
    else
        cblas_dtrsm(CblasRowMajor, side, CblasLower, transpose, CblasNonUnit, (int)b.row_count, (int)b.column_count, 1,
                    lower.data, (int)lower.stride, b.data, (int)b.stride);
}

static eqf_status factor_block_cholesky(const eqf_weak_covariance *c)
{
    for (size_t i = 0; i < c->factor.row_count / c->block_size; i++) {
        size_t first = i - EQF_MIN(i, c->bandwidth);
        for (size_t j = first; j < i; j++) {
            if (j > first)
                eqf_multiply_matrices(get_blocks(c, i, j, 1), -1, get_blocks(c, i, first, j - first), EQF_NO_TRANSPOSE,
                                      get_blocks(c, j, first, j - first), EQF_TRANSPOSE, 1);
            solve_triangular(get_blocks(c, i, j, 1), get_blocks(c, j, j, 1), CblasRight, CblasTrans);
        }
        eqf_matrix diagonal = get_blocks(c, i, i, 1), subdiagonal = get_blocks(c, i, first, i - first);
        cblas_dsyrk(CblasRowMajor, CblasLower, CblasNoTrans, (int)c->block_size, (int)subdiagonal.column_count, -1,
                    subdiagonal.data, (int)subdiagonal.stride, 1, diagonal.data, (int)diagonal.stride);
        if (!eqf_factorize_cholesky(diagonal))
            return EQF_FAIL(EQF_NUMERICAL, "the noise covariance is singular in diagonal block %zu", i);
    }
    return EQF_OK;
}

eqf_status eqf_factor_weak_covariance(eqf_weak_covariance *c, const eqf_residual_sensitivity *responses, size_t count,
                                      const eqf_operand *stddevs)
{
    EQF_SCRATCH(scratch);
    covariance_assembly a = {.patch = c->patch};
    EQF_TRY(find_spline_supports(&a.time, c->patch, 0, scratch));
    EQF_TRY(find_spline_supports(&a.space, c->patch, 1, scratch));
    size_t snapshot_count = a.time.basis->axis.count, point_count = a.space.basis->axis.count,
           max_length = EQF_MAX(snapshot_count, point_count);
    a.time_width = a.time.bandwidth + 1, a.space_width = 2 * a.space.bandwidth + 1;
    EQF_TRY(eqf_create_matrix(&a.field, snapshot_count, point_count, scratch));
    EQF_TRY(eqf_create_matrix(&a.temporal_sums, a.time.basis->count * a.time_width, point_count, scratch));
    EQF_TRY(eqf_create_matrix(&a.sums, a.temporal_sums.row_count, a.space.basis->count * a.space_width, scratch));
    EQF_ALLOC(a.storage, max_length * EQF_MAX(a.time_width, a.space_width), scratch);
    EQF_ALLOC(a.spatial_sums, a.sums.column_count, scratch);
    EQF_ALLOC(a.ones, max_length, scratch);
    for (size_t i = 0; i < max_length; i++)
        a.ones[i] = 1;
    memset(c->factor.data, 0, c->factor.row_count * c->factor.column_count * sizeof(double));
    for (size_t pair = 0; pair < c->equation_count * c->equation_count; pair++) {
        memset(a.sums.data, 0, a.sums.row_count * a.sums.column_count * sizeof(double));
        for (const eqf_residual_sensitivity *p = responses; p < responses + count; p++)
            for (const eqf_residual_sensitivity *q = responses; q < responses + count; q++)
                if (p->equation_index == pair / c->equation_count && q->equation_index == pair % c->equation_count &&
                    p->field == q->field)
                    accumulate_pair(&a, p, q, stddevs[p->field]);
        store_blocks(c, &a, pair / c->equation_count, pair % c->equation_count);
    }
    return factor_block_cholesky(c);
}

void eqf_whiten_columns(eqf_matrix columns, const eqf_weak_covariance *c, eqf_transpose transpose)
{
    size_t count = c->factor.row_count / c->block_size;
    for (size_t step = 0; step < count; step++) {
        size_t i = transpose == EQF_NO_TRANSPOSE ? step : count - 1 - step, first = i - EQF_MIN(i, c->bandwidth);
        eqf_matrix block = eqf_view_submatrix(columns, i * c->block_size, 0, c->block_size, columns.column_count),
                   subdiagonal = get_blocks(c, i, first, i - first);
        eqf_matrix previous =
            eqf_view_submatrix(columns, first * c->block_size, 0, subdiagonal.column_count, columns.column_count);
        if (transpose == EQF_NO_TRANSPOSE && first < i)
            eqf_multiply_matrices(block, -1, subdiagonal, EQF_NO_TRANSPOSE, previous, EQF_NO_TRANSPOSE, 1);
        solve_triangular(block, get_blocks(c, i, i, 1), CblasLeft,
                         transpose == EQF_NO_TRANSPOSE ? CblasNoTrans : CblasTrans);
        if (transpose == EQF_TRANSPOSE && first < i)
            eqf_multiply_matrices(previous, -1, subdiagonal, EQF_TRANSPOSE, block, EQF_NO_TRANSPOSE, 1);
    }
}

eqf_status eqf_subtract_estimated_noise(double *const *fields, const eqf_weak_covariance *c, const double *multipliers,
                                        const eqf_residual_sensitivity *responses, size_t count,
                                        const eqf_operand *stddevs)
{
    EQF_SCRATCH(scratch);
    const eqf_test_function_basis *time = c->patch->bases[0], *space = c->patch->bases[1];
    size_t size = time->axis.count * space->axis.count, offset = c->patch->first_snapshot * space->axis.count;
    EQF_NEW_MATRIX(spatial_product, time->count, space->axis.count, scratch);
    EQF_NEW_MATRIX(correction, time->axis.count, space->axis.count, scratch);
    for (const eqf_residual_sensitivity *r = responses; r < responses + count; r++) {
        eqf_matrix block = eqf_view_submatrix(eqf_view_matrix(multipliers, time->count, c->block_size), 0,
                                              r->equation_index * space->count, time->count, space->count);
        eqf_multiply_matrices(spatial_product, 1, block, EQF_NO_TRANSPOSE, space->splines[r->orders.by_axis[1]],
                              EQF_NO_TRANSPOSE, 0);
        eqf_multiply_matrices(correction, 1, time->splines[r->orders.by_axis[0]], EQF_TRANSPOSE, spatial_product,
                              EQF_NO_TRANSPOSE, 0);
        const eqf_operand factors[] = {r->values, stddevs[r->field], stddevs[r->field]};
        double scale = -1;
        for (size_t i = 0; i < EQF_COUNT(factors); i++)
            if (factors[i].is_scalar)
                scale *= *factors[i].values;
            else
                eqf_multiply_elementwise(correction.data, correction.data, factors[i].values + offset, size);
        eqf_add_scaled(fields[r->field] + offset, scale, correction.data, size);
    }
    return EQF_OK;
}
