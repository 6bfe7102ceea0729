#include "weakform/regression.h"

/* Relative round-off error of a squared norm in Gram form. */
static const double RELATIVE_ROUNDOFF = 1e-13;

eqf_status eqf_create_regression(eqf_regression *out, eqf_matrix gram, size_t fixed_count, double variance,
                                 const double *penalties, eqf_arena *arena)
{
    size_t last = gram.row_count - 1, count = last - fixed_count;
    double roundoff = RELATIVE_ROUNDOFF * EQF_AT(gram, last, last) / variance;
    EQF_NEW(double, scales, gram.row_count, arena);
    for (size_t i = 0; i < gram.row_count; i++)
        scales[i] = EQF_AT(gram, i, i);
    for (size_t k = count; k < last; k++)
        for (size_t i = 0; i < gram.row_count && EQF_AT(gram, k, k) > RELATIVE_ROUNDOFF * scales[k]; i++)
            if (i < count || i > k)
                eqf_add_scaled(eqf_get_row(gram, i), -EQF_AT(gram, i, k) / EQF_AT(gram, k, k), eqf_get_row(gram, k),
                               gram.column_count);
    *out = (eqf_regression){eqf_view_submatrix(gram, 0, 0, count, count),
                            .target_norm2 = EQF_AT(gram, last, last) / variance, .max_terms = EQF_MAX_TERMS};
    EQF_ALLOC(out->target_products, count, arena);
    EQF_ALLOC(out->scale, count, arena);
    EQF_ALLOC(out->penalties, count, arena);
    for (size_t i = 0; i < count; i++)
        scales[i] = EQF_AT(gram, i, i) > RELATIVE_ROUNDOFF * scales[i] ? 1 / sqrt(EQF_AT(gram, i, i)) : 0;
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < count; j++)
            EQF_AT(gram, i, j) = scales[i] > 0 && scales[j] > 0 ? EQF_AT(gram, i, j) * scales[i] * scales[j] : 0;
        out->target_products[i] = scales[i] > 0 ? EQF_AT(gram, i, last) * scales[i] / sqrt(variance) : 0;
        out->scale[i] = scales[i] * sqrt(variance);
        out->penalties[i] = (penalties ? penalties[i] : 0) * (1 + roundoff) + roundoff;
    }
    return EQF_OK;
}

bool eqf_is_same_support(const eqf_support *a, const eqf_support *b)
{
    return a->count == b->count && !memcmp(a->columns, b->columns, a->count * sizeof *a->columns);
}

eqf_support eqf_add_support_column(eqf_support support, size_t column)
{
    size_t i = support.count++;
    for (; i && support.columns[i - 1] > column; i--)
        support.columns[i] = support.columns[i - 1];
    support.columns[i] = (uint16_t)column;
    return support;
}

eqf_support eqf_remove_support_column(eqf_support support, size_t index)
{
    for (support.count--; index < support.count; index++)
        support.columns[index] = support.columns[index + 1];
    return support;
}

static int compare_supports(const void *a, const void *b)
{
    const eqf_support *p = a, *q = b;
    return p->count != q->count ? (int)p->count - (int)q->count : eqf_compare_doubles(&p->cost, &q->cost);
}

void eqf_sort_supports(eqf_support_list *supports)
{
    if (supports->count)
        qsort(supports->items, supports->count, sizeof *supports->items, compare_supports);
}

void eqf_fit_support(eqf_support *support, double *coefficients, const eqf_regression *regression)
{
    double storage[EQF_MAX_TERMS * EQF_MAX_TERMS], solution[EQF_MAX_TERMS];
    eqf_matrix factor = eqf_view_matrix(storage, support->count, support->count);
    for (size_t i = 0; i < support->count; i++) {
        for (size_t j = 0; j < support->count; j++)
            EQF_AT(factor, i, j) = EQF_AT(regression->gram, support->columns[i], support->columns[j]);
        solution[i] = regression->target_products[support->columns[i]];
    }
    bool is_positive_definite = eqf_factorize_cholesky(factor);
    if (is_positive_definite)
        eqf_solve_cholesky(factor, solution);
    double residual = regression->target_norm2, penalty = 0;
    for (size_t i = 0; i < support->count; i++) {
        residual -= solution[i] * regression->target_products[support->columns[i]];
        penalty += regression->penalties[support->columns[i]];
        if (coefficients)
            coefficients[i] = is_positive_definite ? solution[i] * regression->scale[support->columns[i]] : 0;
    }
    support->cost = is_positive_definite ? fmax(residual, 0) + penalty : INFINITY;
}

eqf_status eqf_propose_support(eqf_support_list *out, eqf_support support, const eqf_regression *regression,
                               eqf_arena *arena)
{
    if (support.count > regression->max_terms)
        return EQF_OK;
    for (size_t i = 0; i < out->count; i++)
        if (eqf_is_same_support(&out->items[i], &support))
            return EQF_OK;
    eqf_fit_support(&support, NULL, regression);
    if (isfinite(support.cost))
        EQF_PUSH(out->items, out->count, arena, support);
    return EQF_OK;
}
