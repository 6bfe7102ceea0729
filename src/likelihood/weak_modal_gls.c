/* Generalized least-squares likelihood of a PDE with any number of space axes: the modes that hold most information,
 * under their full covariance. It reuses the columns of the weak system, so it makes no pass over the samples.
 * weak_gls.c instead denoises the fields, which only one space axis can afford. */
#include "likelihood/likelihood.h"
#include "weakform/modal_covariance.h"

/* A patch's row count over the cube root of its value count, so that the factorization costs a fixed fraction of a pass
 * over the samples. */
static const double ROWS_PER_CUBE_ROOT = 8;
/* The covariance is refactored when a coefficient has changed by more than this fraction. */
static const double UPDATE_TOLERANCE = 0.05;

typedef struct {
    eqf_weighted_column *items;
    size_t count;
} column_list;

typedef struct {
    eqf_weak_system *system;
    eqf_likelihood diagonal;
    eqf_modal_covariance *covariances; /* [patch]; NULL until a candidate is near the noise level */
    column_list factored;              /* the residual for which they were factored */
    bool is_diagonal_better;           /* the data has far more modes than the covariances cover */
    eqf_arena *arena;
} gls_context;

/* One linearization. `lhs` has a column for each equation. */
typedef struct {
    column_list residual, jacobian, lhs;
    const eqf_jacobian_columns *jacobian_columns;
} linear_model;

static eqf_status append_column(column_list *list, const gls_context *self, size_t equation_index, const eqf_term *term,
                                double weight, eqf_arena *arena)
{
    size_t column;
    EQF_TRY(eqf_add_finite_weak_columns(&column, self->system, term, 1));
    EQF_PUSH(list->items, list->count, arena, (eqf_weighted_column){equation_index, column, weight});
    return EQF_OK;
}

static eqf_status build_linear_model(linear_model *m, const gls_context *self, const eqf_candidate *candidate,
                                     const eqf_jacobian_columns *jacobian_columns, eqf_arena *arena)
{
    *m = (linear_model){.jacobian_columns = jacobian_columns};
    for (size_t e = 0; e < candidate->equation_count; e++) {
        eqf_candidate_equation residual;
        EQF_TRY(eqf_build_residual_equation(&residual, &candidate->equations[e], candidate,
                                            &self->diagonal.data->variables, arena));
        for (size_t i = 0; i < residual.term_count; i++)
            EQF_TRY(append_column(&m->residual, self, e, &residual.terms[i], residual.coefficients[i], arena));
        EQF_TRY(append_column(&m->lhs, self, e, &residual.terms[residual.term_count - 1], 1, arena));
    }
    for (size_t i = 0; i < jacobian_columns->count; i++)
        EQF_TRY(append_column(&m->jacobian, self, jacobian_columns->items[i].equation_index,
                              &jacobian_columns->items[i].term, 1, arena));
    return EQF_OK;
}

/* Adds each row's contribution to the Fisher information of each term in one equation's residual. */
static eqf_status add_row_information(double *out, const gls_context *self, column_list residual, size_t equation_index)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(size_t, columns, residual.count, scratch);
    EQF_NEW(double, weights, residual.count, scratch);
    size_t count = 0, row_count = eqf_get_weak_projection(self->system)->row_count;
    for (const eqf_weighted_column *c = residual.items; c < residual.items + residual.count; c++)
        if (c->equation_index == equation_index)
            columns[count] = c->column, weights[count++] = c->weight;
    eqf_weak_moments moments;
    EQF_TRY(eqf_compute_weak_moments(&moments, self->system, columns, weights, count, scratch));
    for (size_t i = 0; i < count; i++) {
        const double *values = eqf_get_weak_column(self->system, columns[i]), total = EQF_AT(moments.gram, i, i);
        for (size_t r = 0; total > 0 && r < row_count; r++)
            out[r] += values[r] * values[r] / (moments.variance[r] * total);
    }
    return EQF_OK;
}

/* The first candidate selects the rows, and all later ones are scored on the same. */
static eqf_status create_covariances(gls_context *self, const linear_model *m)
{
    EQF_SCRATCH(scratch);
    const eqf_projection *projection = eqf_get_weak_projection(self->system);
    EQF_NEW(double, information, projection->row_count, scratch);
    for (size_t e = 0; e < m->lhs.count; e++)
        EQF_TRY(add_row_information(information, self, m->residual, e));
    EQF_NEW(eqf_modal_covariance, covariances, projection->patch_count, self->arena);
    for (size_t p = 0; p < projection->patch_count; p++) {
        const eqf_patch *patch = &projection->patches[p];
        size_t value_count = patch->bases[0]->axis.count * eqf_get_snapshot_size(&projection->data->runs[patch->run]) *
                             projection->data->field_count,
               row_count = (size_t)(ROWS_PER_CUBE_ROOT * cbrt((double)value_count));
        EQF_TRY(eqf_create_modal_covariance(&covariances[p], self->system, patch, information,
                                            row_count / EQF_MAX(m->lhs.count, 1), m->lhs.count, self->arena));
    }
    self->covariances = covariances;
    return EQF_OK;
}

static bool is_factorization_stale(const gls_context *self, column_list residual)
{
    bool has_changed = residual.count != self->factored.count;
    for (size_t i = 0; !has_changed && i < residual.count; i++) {
        eqf_weighted_column a = residual.items[i], b = self->factored.items[i];
        has_changed = a.equation_index != b.equation_index || a.column != b.column ||
                      fabs(a.weight - b.weight) > UPDATE_TOLERANCE * fabs(b.weight);
    }
    return has_changed;
}

static eqf_status update_factorizations(gls_context *self, column_list residual)
{
    if (!is_factorization_stale(self, residual))
        return EQF_OK;
    self->factored.count = 0;
    for (size_t p = 0; p < eqf_get_weak_projection(self->system)->patch_count; p++)
        EQF_TRY(eqf_factor_modal_covariance(&self->covariances[p], residual.items, residual.count));
    EQF_CLONE(self->factored.items, residual.items, residual.count, self->arena);
    self->factored.count = residual.count;
    return EQF_OK;
}

static void add_column_rows(double *out, const gls_context *self, const eqf_modal_covariance *covariance,
                            eqf_weighted_column column)
{
    const double *values = eqf_get_weak_column(self->system, column.column);
    for (size_t i = 0; i < covariance->row_count; i++)
        out[column.equation_index * covariance->row_count + i] += column.weight * values[covariance->rows[i]];
}

static eqf_status accumulate_patch(eqf_normal_equations *out, const linear_model *m, const gls_context *self,
                                   const eqf_modal_covariance *covariance)
{
    EQF_SCRATCH(scratch);
    const eqf_jacobian_column *parameters = m->jacobian_columns->items;
    size_t count = out->gram.row_count, size = covariance->row_count * m->lhs.count;
    EQF_NEW_MATRIX(vectors, count + 2, size, scratch);
    EQF_NEW(double, noise_gradients, m->jacobian.count, scratch);
    double *residual = eqf_get_row(vectors, count), *lhs = eqf_get_row(vectors, count + 1);
    for (size_t i = 0; i < m->jacobian.count; i++)
        add_column_rows(eqf_get_row(vectors, parameters[i].column), self, covariance, m->jacobian.items[i]);
    for (size_t i = 0; i < m->residual.count; i++)
        add_column_rows(residual, self, covariance, m->residual.items[i]);
    for (size_t e = 0; e < m->lhs.count; e++)
        add_column_rows(lhs, self, covariance, m->lhs.items[e]);
    eqf_whiten_modal_rows(vectors, covariance, EQF_NO_TRANSPOSE);
    out->fit.chi2 += eqf_dot(residual, residual, size), out->fit.null_chi2 += eqf_dot(lhs, lhs, size);
    out->fit.row_count += (double)size;
    eqf_compute_gram(out->gram, eqf_view_submatrix(vectors, 0, 0, count, size), EQF_NO_TRANSPOSE, 1);
    for (size_t i = 0; i < count; i++)
        out->gradient[i] -= eqf_dot(eqf_get_row(vectors, i), residual, size);
    eqf_whiten_modal_rows(eqf_view_matrix(residual, 1, size), covariance, EQF_TRANSPOSE);
    EQF_TRY(eqf_compute_noise_gradients(noise_gradients, covariance, residual, m->jacobian.items, m->jacobian.count));
    for (size_t i = 0; i < m->jacobian.count; i++)
        out->gradient[parameters[i].column] += noise_gradients[i];
    return EQF_OK;
}

static eqf_status linearize_modes(eqf_normal_equations *out, gls_context *self, const eqf_candidate *candidate,
                                  const eqf_jacobian_columns *jacobian_columns, eqf_arena *arena)
{
    linear_model m;
    EQF_TRY(build_linear_model(&m, self, candidate, jacobian_columns, arena));
    if (!self->covariances)
        EQF_TRY(create_covariances(self, &m));
    EQF_TRY(update_factorizations(self, m.residual));
    EQF_TRY(eqf_create_normal_equations(out, jacobian_columns->column_count, 0, arena));
    for (size_t p = 0; p < eqf_get_weak_projection(self->system)->patch_count; p++)
        EQF_TRY(accumulate_patch(out, &m, self, &self->covariances[p]));
    out->fit.chi2_threshold = eqf_compute_chi2_threshold(out->fit.row_count);
    return EQF_OK;
}

/* Whether the geometric mean of the parameters' variances is lower under `first`. */
static eqf_status compare_precision(bool *is_first_better, eqf_matrix first, eqf_matrix second, eqf_arena *arena)
{
    EQF_NEW_MATRIX(inverse, first.row_count, first.row_count, arena);
    EQF_NEW_MATRIX(other_inverse, first.row_count, first.row_count, arena);
    bool is_invertible = eqf_invert_gram(inverse, first) && eqf_invert_gram(other_inverse, second);
    double log_ratio = 0;
    for (size_t i = 0; is_invertible && i < first.row_count; i++)
        log_ratio += log(EQF_AT(inverse, i, i) / EQF_AT(other_inverse, i, i));
    *is_first_better = log_ratio < 0;
    return EQF_OK;
}

/* All rows, taken as independent, test the fit. Far above the noise level they also replace the modes, since the noise
 * covariance then says nothing about the residual. */
static eqf_status linearize_parameters(eqf_normal_equations *out, gls_context *self, const eqf_candidate *candidate,
                                       const eqf_jacobian_columns *jacobian_columns, eqf_arena *arena)
{
    EQF_TRY(self->diagonal.linearize(out, &self->diagonal, candidate, jacobian_columns, arena));
    const eqf_fit_statistics all_rows = out->fit;
    out->fit.is_usable = all_rows.is_noise_like;
    if (self->is_diagonal_better || !(all_rows.chi2 < 2 * all_rows.chi2_threshold))
        return EQF_OK;
    eqf_normal_equations modal;
    bool is_first_candidate = !self->covariances;
    EQF_TRY(linearize_modes(&modal, self, candidate, jacobian_columns, arena));
    if (is_first_candidate)
        EQF_TRY(compare_precision(&self->is_diagonal_better, out->gradient_covariance, modal.gram, arena));
    if (self->is_diagonal_better)
        return EQF_OK;
    *out = modal;
    eqf_fit_statistics *fit = &out->fit;
    fit->deviance = eqf_compute_row_deviance(fit) + fmax(all_rows.deviance - all_rows.chi2_threshold, 0);
    fit->is_usable = fit->is_noise_like = all_rows.is_noise_like && fit->chi2 <= fit->chi2_threshold;
    fit->explained_fraction = all_rows.explained_fraction,
    fit->max_explained_fraction = all_rows.max_explained_fraction;
    return EQF_OK;
}

static eqf_status linearize_likelihood(eqf_normal_equations *out, const eqf_likelihood *likelihood,
                                       const eqf_candidate *candidate, const eqf_jacobian_columns *jacobian_columns,
                                       eqf_arena *arena)
{
    gls_context *self = likelihood->context;
    if (jacobian_columns->column_count == eqf_count_candidate_parameters(candidate))
        return linearize_parameters(out, self, candidate, jacobian_columns, arena);
    if (!self->is_diagonal_better)
        return linearize_modes(out, self, candidate, jacobian_columns, arena);
    EQF_TRY(self->diagonal.linearize(out, &self->diagonal, candidate, jacobian_columns, arena));
    out->gram = out->gradient_covariance; /* a score test: an added column's noise counts in its gradient's variance */
    return EQF_OK;
}

eqf_status eqf_create_modal_gls_likelihood(eqf_likelihood *out, eqf_weak_system *system, eqf_arena *arena)
{
    EQF_NEW(gls_context, self, 1, arena);
    *self = (gls_context){system, eqf_create_weak_likelihood(system), .arena = arena};
    *out = (eqf_likelihood){self->diagonal.data, self, .linearize = linearize_likelihood, .has_noisy_columns = true};
    return EQF_OK;
}
