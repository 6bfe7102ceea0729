#include "linalg/tiled.h"

#include <cblas.h>

/* Large enough to amortize BLAS packing, and small enough to occupy several threads. */
enum { GRAM_TILE_SIZE = 320, PANEL_WIDTH = 96 };

/* out = scale op(a) op(a)' + beta out */
typedef struct {
    eqf_matrix out, a;
    eqf_transpose ta;
    double scale, beta;
    size_t tile_size;
    bool is_cancellable;
} rank_k_update;

static eqf_matrix get_block_row(const rank_k_update *u, size_t index)
{
    size_t first = index * u->tile_size, size = EQF_MIN(u->tile_size, u->out.row_count - first);
    return u->ta == EQF_NO_TRANSPOSE ? eqf_view_submatrix(u->a, first, 0, size, u->a.column_count)
                                     : eqf_view_submatrix(u->a, 0, first, u->a.row_count, size);
}

static eqf_status update_tile(void *context, size_t index)
{
    const rank_k_update *u = context;
    size_t i = 0, j = index;
    if (u->is_cancellable && index)
        EQF_TRY(eqf_check_cancellation());
    while (j > i)
        j -= ++i;
    bool is_untransposed = u->ta == EQF_NO_TRANSPOSE;
    eqf_matrix left = get_block_row(u, i), right = get_block_row(u, j);
    eqf_matrix out = eqf_view_submatrix(u->out, i * u->tile_size, j * u->tile_size,
                                        is_untransposed ? left.row_count : left.column_count,
                                        is_untransposed ? right.row_count : right.column_count);
    if (i == j)
        cblas_dsyrk(CblasRowMajor, CblasLower, is_untransposed ? CblasNoTrans : CblasTrans, (int)out.row_count,
                    (int)(is_untransposed ? left.column_count : left.row_count), u->scale, left.data,
                    (int)EQF_MAX(left.stride, 1), u->beta, out.data, (int)out.stride);
    else
        eqf_multiply_matrices(out, u->scale, left, u->ta, right, is_untransposed ? EQF_TRANSPOSE : EQF_NO_TRANSPOSE,
                              u->beta);
    return EQF_OK;
}

static eqf_status update_tiles(rank_k_update u)
{
    enum { TILE_ALIGNMENT = 16 };
    if (!u.out.row_count)
        return EQF_OK;
    size_t block_count = (u.out.row_count + GRAM_TILE_SIZE - 1) / GRAM_TILE_SIZE;
    u.tile_size =
        ((u.out.row_count + block_count - 1) / block_count + TILE_ALIGNMENT - 1) / TILE_ALIGNMENT * TILE_ALIGNMENT;
    block_count = (u.out.row_count + u.tile_size - 1) / u.tile_size;
    return eqf_run_parallel(block_count * (block_count + 1) / 2, update_tile, &u);
}

void eqf_compute_gram_tiled(eqf_matrix out, eqf_matrix a, eqf_transpose ta)
{
    update_tiles((rank_k_update){.out = out, .a = a, .ta = ta, .scale = 1});
}

eqf_status eqf_compute_gram_cancellable(eqf_matrix out, eqf_matrix a, eqf_transpose ta)
{
    return update_tiles((rank_k_update){.out = out, .a = a, .ta = ta, .scale = 1, .is_cancellable = true});
}

typedef struct {
    eqf_matrix diagonal_block, subdiagonal_block;
} cholesky_panel;

static eqf_status solve_panel_block(void *context, size_t index)
{
    const cholesky_panel *p = context;
    size_t first = index * GRAM_TILE_SIZE;
    cblas_dtrsm(CblasRowMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit,
                (int)EQF_MIN((size_t)GRAM_TILE_SIZE, p->subdiagonal_block.row_count - first),
                (int)p->subdiagonal_block.column_count, 1, p->diagonal_block.data, (int)p->diagonal_block.stride,
                eqf_get_row(p->subdiagonal_block, first), (int)p->subdiagonal_block.stride);
    return EQF_OK;
}

bool eqf_factorize_cholesky_tiled(eqf_matrix a)
{
    while (a.row_count > GRAM_TILE_SIZE) {
        size_t trailing_size = a.row_count - PANEL_WIDTH;
        cholesky_panel p = {eqf_view_submatrix(a, 0, 0, PANEL_WIDTH, PANEL_WIDTH),
                            eqf_view_submatrix(a, PANEL_WIDTH, 0, trailing_size, PANEL_WIDTH)};
        if (!eqf_factorize_cholesky(p.diagonal_block))
            return false;
        eqf_run_parallel((trailing_size + GRAM_TILE_SIZE - 1) / GRAM_TILE_SIZE, solve_panel_block, &p);
        a = eqf_view_submatrix(a, PANEL_WIDTH, PANEL_WIDTH, trailing_size, trailing_size);
        update_tiles(
            (rank_k_update){.out = a, .a = p.subdiagonal_block, .ta = EQF_NO_TRANSPOSE, .scale = -1, .beta = 1});
    }
    return eqf_factorize_cholesky(a);
}
