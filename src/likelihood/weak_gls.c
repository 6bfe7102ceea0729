/* Generalized least-squares likelihood of a PDE with one space axis: the weak-form rows under their full covariance,
 * linearized at a denoised field estimate. It needs no boundary conditions. */
#include "likelihood/likelihood.h"
#include "weakform/covariance.h"
#include "weakform/debias.h"

/* The covariance is refactored while the field estimate changes by more than this fraction of the field's stddev. */
static const double UPDATE_TOLERANCE = 0.02;

typedef struct {
    eqf_spline_smoother *smoother;
    eqf_fit_noise noise;
    bool is_changing;
    double *factored_parameters; /* the parameters at the last covariance factorization */
    double *residual;            /* whitened, from the last linearization */
    size_t pass_count;
    eqf_arena *arena;
} field_estimate;

typedef struct {
    const eqf_projection *projection;
    eqf_weak_system *system;
    size_t equation_count;
    eqf_weak_covariance *covariances; /* [patch] */
    const field_estimate *owner;      /* the estimate for which they were factored */
    eqf_arena *arena;
} gls_context;

/* The residual rhs - lhs, and its partial derivative with respect to each field. */
typedef struct {
    eqf_integrand *integrands;
    eqf_residual_sensitivity *responses;
    const eqf_expr **derivatives;
    size_t integrand_count, response_count, derivative_count;
} linear_form;

static eqf_status add_response(linear_form *form, size_t equation_index, eqf_term_linearization derivative,
                               eqf_arena *arena)
{
    for (size_t i = 0; i < form->response_count; i++) {
        const eqf_residual_sensitivity *r = &form->responses[i];
        if (r->equation_index == equation_index && r->field == derivative.field &&
            eqf_is_equal_multi_index(r->orders, derivative.orders)) {
            form->derivatives[i] = eqf_add(form->derivatives[i], derivative.e, arena);
            return EQF_OK;
        }
    }
    EQF_PUSH(form->responses, form->response_count, arena,
             (eqf_residual_sensitivity){equation_index, derivative.field, derivative.orders, {0}});
    EQF_PUSH(form->derivatives, form->derivative_count, arena, derivative.e);
    return EQF_OK;
}

static eqf_status add_integrand(linear_form *form, size_t equation_index, eqf_multi_index orders, const eqf_expr *e,
                                eqf_arena *arena)
{
    for (size_t i = 0; i < form->integrand_count; i++)
        if (form->integrands[i].column == equation_index &&
            eqf_is_equal_multi_index(form->integrands[i].form.orders, orders)) {
            form->integrands[i].form.e = eqf_add(form->integrands[i].form.e, e, arena);
            return EQF_OK;
        }
    EQF_PUSH(form->integrands, form->integrand_count, arena, (eqf_integrand){equation_index, {orders, e}});
    return EQF_OK;
}

/* The residual, linearized about the field estimate. */
static eqf_status build_residual_form(linear_form *form, const eqf_candidate *candidate, const eqf_dataset *data,
                                      eqf_arena *arena)
{
    const eqf_fit_noise *noise = &((const field_estimate *)candidate->states)->noise;
    *form = (linear_form){0};
    for (size_t e = 0; e < candidate->equation_count; e++) {
        eqf_candidate_equation residual;
        EQF_TRY(eqf_build_residual_equation(&residual, &candidate->equations[e], candidate, &data->variables, arena));
        eqf_debiased_term expanded = {0};
        for (size_t i = 0; i < residual.term_count; i++)
            for (size_t k = 0; k < residual.terms[i].form_count; k++) {
                eqf_divergence_form piece = residual.terms[i].forms[k];
                piece.e = eqf_scale(residual.coefficients[i], piece.e, arena);
                EQF_TRY(eqf_expand_about_fit(&expanded, piece, data, noise, true, arena));
            }
        for (size_t i = 0; i < expanded.form_count; i++)
            EQF_TRY(add_integrand(form, e, expanded.forms[i].orders, expanded.forms[i].e, arena));
        for (size_t i = 0; i < expanded.source_count; i++)
            EQF_TRY(add_response(form, e, expanded.sources[i].linearization, arena));
    }
    return EQF_OK;
}

/* Projects integrands with column index `column * equation_count + equation`, in the row order of the covariance. */
static eqf_status project_integrands(eqf_matrix out, const gls_context *self, eqf_spline_smoother *smoother,
                                     const eqf_integrand *integrands, size_t count)
{
    EQF_SCRATCH(scratch);
    const eqf_projection *projection = self->projection;
    EQF_NEW_MATRIX(columns, out.column_count * self->equation_count, projection->row_count, scratch);
    EQF_TRY(eqf_project_integrands(columns, projection, smoother, integrands, count));
    for (const eqf_patch *patch = projection->patches; patch < projection->patches + projection->patch_count; patch++) {
        size_t width = patch->bases[1]->count, row = patch->first_row * self->equation_count;
        for (size_t first = patch->first_row; first < patch->first_row + patch->row_count; first += width)
            for (size_t e = 0; e < self->equation_count; e++)
                for (size_t k = 0; k < width; k++, row++)
                    for (size_t c = 0; c < out.column_count; c++)
                        EQF_AT(out, row, c) = EQF_AT(columns, c * self->equation_count + e, first + k);
    }
    return EQF_OK;
}

static eqf_matrix get_patch_rows(const gls_context *self, eqf_matrix matrix, size_t patch)
{
    const eqf_patch *p = &self->projection->patches[patch];
    return eqf_view_submatrix(matrix, p->first_row * self->equation_count, 0, p->row_count * self->equation_count,
                              matrix.column_count);
}

static eqf_status evaluate_responses(linear_form *form, eqf_operand *stddevs, const eqf_dataset *data,
                                     eqf_spline_smoother *smoother, size_t run, eqf_arena *arena)
{
    for (size_t f = 0; f < data->field_count; f++)
        EQF_TRY(eqf_get_smoother_operand(&stddevs[f], smoother, run,
                                         eqf_format(arena, EQF_STDDEV_PREFIX "%s", data->variables.fields[f])));
    for (size_t i = 0; i < form->response_count; i++) {
        form->responses[i].values = (eqf_operand){&form->derivatives[i]->value, true};
        if (form->derivatives[i]->kind == EQF_NUMBER)
            continue;
        EQF_NEW(double, values, data->runs[run].size, arena);
        EQF_TRY(eqf_evaluate_smoothed_expressions(&values, smoother, run, &form->derivatives[i], 1));
        form->responses[i].values = (eqf_operand){values, false};
    }
    return EQF_OK;
}

static bool is_factorization_stale(const gls_context *self, const eqf_candidate *candidate)
{
    const field_estimate *estimate = candidate->states;
    bool has_changed = self->owner != estimate || estimate->is_changing;
    for (size_t i = 0; i < eqf_count_candidate_parameters(candidate); i++)
        has_changed |= fabs(*eqf_get_candidate_parameter(candidate, i) - estimate->factored_parameters[i]) >
                       0.05 * fabs(estimate->factored_parameters[i]);
    return has_changed;
}

static eqf_status replace_field_estimate(field_estimate *estimate, const gls_context *self, double *const *denoised)
{
    const eqf_dataset *data = self->projection->data;
    eqf_spline_smoother *smoother;
    EQF_TRY(eqf_create_spline_smoother(&smoother, data, denoised, estimate->arena));
    estimate->is_changing = false;
    estimate->noise.denoised_fraction = (double)self->equation_count / (double)data->field_count;
    estimate->noise.denoised_mode_counts[0] = 0;
    for (const eqf_patch *patch = self->projection->patches;
         patch < self->projection->patches + self->projection->patch_count && !patch->run; patch++)
        estimate->noise.denoised_mode_counts[0] += patch->bases[0]->count,
            estimate->noise.denoised_mode_counts[1] = patch->bases[1]->count;
    for (size_t r = 0; r < data->run_count; r++) {
        size_t size = data->runs[r].size;

        for (size_t f = 0; f < data->field_count; f++) {
            const double *old_values, *new_values;
            double sum_squares = 0;
            EQF_TRY(eqf_evaluate_smoothed_jet(&old_values, estimate->smoother, r, (eqf_jet){.field = f}));
            EQF_TRY(eqf_evaluate_smoothed_jet(&new_values, smoother, r, (eqf_jet){.field = f}));
            for (size_t i = 0; i < size; i += 7)
                sum_squares += 7 * (new_values[i] - old_values[i]) * (new_values[i] - old_values[i]);
            estimate->is_changing |= sum_squares > (double)size * pow(UPDATE_TOLERANCE * data->fields[f].stddev, 2);
        }
    }

    estimate->smoother = smoother;

    return EQF_OK;
}

/* Computes the whitened residual. If should_denoise, sets the estimate to the samples minus the maximum-likelihood
 * noise. */
static eqf_status update_field_estimate(gls_context *self, const eqf_candidate *candidate, bool should_denoise)
{
    EQF_SCRATCH(scratch);
    const eqf_projection *projection = self->projection;
    const eqf_dataset *data = projection->data;
    field_estimate *estimate = candidate->states;
    linear_form form;
    eqf_matrix residual = eqf_view_matrix(estimate->residual, projection->row_count * self->equation_count, 1);
    EQF_TRY(build_residual_form(&form, candidate, data, scratch));
    EQF_TRY(project_integrands(residual, self, estimate->smoother, form.integrands, form.integrand_count));
    bool should_factor = is_factorization_stale(self, candidate);
    should_denoise &= should_factor; /* a stale covariance would amplify the noise */
    for (size_t i = 0; should_factor && i < eqf_count_candidate_parameters(candidate); i++)
        estimate->factored_parameters[i] = *eqf_get_candidate_parameter(candidate, i);
    self->owner = NULL;
    EQF_NEW(eqf_operand, stddevs, data->field_count, scratch);
    EQF_NEW(double *, denoised, data->run_count * data->field_count, estimate->arena);
    for (size_t i = 0; should_denoise && i < data->run_count * data->field_count; i++)
        EQF_CLONE(denoised[i], data->runs[i / data->field_count].values[i % data->field_count],
                  data->runs[i / data->field_count].size, scratch);
    for (size_t p = 0; p < projection->patch_count; p++) {
        size_t run = projection->patches[p].run;
        eqf_matrix patch_residual = get_patch_rows(self, residual, p);
        if (!p || run != projection->patches[p - 1].run)
            EQF_TRY(evaluate_responses(&form, stddevs, data, estimate->smoother, run, scratch));
        if (!self->covariances[p].patch)
            EQF_TRY(eqf_create_weak_covariance(&self->covariances[p], &projection->patches[p], self->equation_count,
                                               self->arena));
        if (should_factor)
            EQF_TRY(eqf_factor_weak_covariance(&self->covariances[p], form.responses, form.response_count, stddevs));
        eqf_whiten_columns(patch_residual, &self->covariances[p], EQF_NO_TRANSPOSE);
        if (!should_denoise)
            continue;
        EQF_CLONE(patch_residual.data, patch_residual.data, patch_residual.row_count, scratch);
        eqf_whiten_columns(patch_residual, &self->covariances[p], EQF_TRANSPOSE);
        EQF_TRY(eqf_subtract_estimated_noise(denoised + run * data->field_count, &self->covariances[p],
                                             patch_residual.data, form.responses, form.response_count, stddevs));
    }
    self->owner = estimate;
    estimate->pass_count++;
    return should_denoise ? replace_field_estimate(estimate, self, denoised) : EQF_OK;
}

static eqf_status initialize_projection(gls_context *self, const eqf_dataset *data)
{
    EQF_NEW(eqf_projection, projection, 1, self->arena);
    EQF_TRY(eqf_create_projection(projection, data, eqf_get_weak_projection(self->system)->max_orders,
                                  EQF_BASIS_BSPLINES, self->arena));
    EQF_ALLOC(self->covariances, projection->patch_count, self->arena);
    self->projection = projection;
    return EQF_OK;
}

static eqf_status initialize_states(void **states, const eqf_likelihood *likelihood, const eqf_candidate *candidate,
                                    const void *warm_start, eqf_arena *arena)
{
    gls_context *self = likelihood->context;
    if (!self->projection)
        EQF_TRY(initialize_projection(self, likelihood->data));
    if (candidate->equation_count != self->equation_count)
        return EQF_FAIL(EQF_NUMERICAL, "candidate has equation_count = %zu; expected %zu", candidate->equation_count,
                        self->equation_count);
    EQF_NEW(field_estimate, estimate, 1, arena);
    *estimate = warm_start ? *(const field_estimate *)warm_start
                           : (field_estimate){.smoother = eqf_get_weak_smooth_fit(self->system)};
    if (!warm_start)
        EQF_TRY(eqf_get_smoother_basis_sizes(estimate->noise.mode_counts, estimate->smoother, 0));
    estimate->arena = arena;
    estimate->pass_count = 0;
    EQF_ALLOC(estimate->factored_parameters, eqf_count_candidate_parameters(candidate), arena);
    EQF_ALLOC(estimate->residual, self->projection->row_count * self->equation_count, arena);
    *states = estimate;
    return EQF_OK;
}

/* The last column holds the left-hand sides, from which null_chi2 is computed. */
static eqf_status compute_whitened_columns(eqf_matrix *out, const gls_context *self, const eqf_candidate *candidate,
                                           const eqf_jacobian_columns *jacobian_columns, eqf_arena *arena)
{
    const field_estimate *estimate = candidate->states;
    eqf_integrand *integrands = NULL;
    size_t count = 0;
    for (size_t d = 0; d < jacobian_columns->count; d++)
        for (size_t i = 0; i < jacobian_columns->items[d].term.form_count; i++)
            EQF_PUSH(integrands, count, arena,
                     (eqf_integrand){jacobian_columns->items[d].column * self->equation_count +
                                         jacobian_columns->items[d].equation_index,
                                     jacobian_columns->items[d].term.forms[i]});
    for (size_t e = 0; e < self->equation_count; e++) {
        eqf_term lhs;
        EQF_TRY(eqf_build_lhs_term(&lhs, &candidate->equations[e], &self->projection->data->variables, arena));
        EQF_PUSH(integrands, count, arena,
                 (eqf_integrand){jacobian_columns->column_count * self->equation_count + e, lhs.forms[0]});
    }
    EQF_TRY(eqf_create_matrix(out, self->projection->row_count * self->equation_count,
                              jacobian_columns->column_count + 1, arena));
    EQF_TRY(project_integrands(*out, self, estimate->smoother, integrands, count));
    for (size_t p = 0; p < self->projection->patch_count; p++)
        eqf_whiten_columns(get_patch_rows(self, *out, p), &self->covariances[p], EQF_NO_TRANSPOSE);
    return EQF_OK;
}

static eqf_status linearize_likelihood(eqf_normal_equations *out, const eqf_likelihood *likelihood,
                                       const eqf_candidate *candidate, const eqf_jacobian_columns *jacobian_columns,
                                       eqf_arena *arena)
{
    gls_context *self = likelihood->context;
    const field_estimate *estimate = candidate->states;
    bool is_parameter_jacobian = jacobian_columns->column_count == eqf_count_candidate_parameters(candidate);
    if (is_parameter_jacobian || self->owner != estimate)
        EQF_TRY(update_field_estimate(self, candidate, is_parameter_jacobian));
    eqf_matrix rows;
    EQF_TRY(compute_whitened_columns(&rows, self, candidate, jacobian_columns, arena));
    double null_chi2 = 0, row_count = (double)rows.row_count;
    for (size_t i = 0; i < rows.row_count; i++) {
        null_chi2 += EQF_AT(rows, i, rows.column_count - 1) * EQF_AT(rows, i, rows.column_count - 1);
        EQF_AT(rows, i, rows.column_count - 1) = estimate->residual[i];
    }
    EQF_TRY(eqf_create_normal_equations(out, jacobian_columns->column_count,
                                        is_parameter_jacobian ? EQF_JACKKNIFE_BLOCK_COUNT : 1, arena));
    for (size_t b = 0; b < out->block_count; b++) {
        size_t first = b * rows.row_count / out->block_count, end = (b + 1) * rows.row_count / out->block_count;
        eqf_compute_gram(out->blocks[b], eqf_view_submatrix(rows, first, 0, end - first, rows.column_count),
                         EQF_TRANSPOSE, 0);
    }
    eqf_sum_blocks(out);
    eqf_fit_statistics *fit = &out->fit;
    fit->row_count = row_count, fit->chi2_threshold = eqf_compute_chi2_threshold(row_count),
    fit->null_chi2 = null_chi2 + row_count;
    fit->deviance = eqf_compute_row_deviance(fit);
    fit->is_noise_like = fit->chi2 <= fit->chi2_threshold;
    fit->is_usable = fit->is_noise_like;
    fit->explained_fraction = fit->max_explained_fraction =
        null_chi2 > 10 * sqrt(2 * row_count) ? 1 - fmax(fit->chi2 - row_count, 0) / null_chi2 : 0;
    out->is_state_changing = estimate->is_changing;
    out->should_stop = estimate->pass_count >= (fit->chi2 < 3 * row_count ? 8 : 3);
    return EQF_OK;
}

eqf_status eqf_create_weak_gls_likelihood(eqf_likelihood *out, eqf_weak_system *system,
                                          const eqf_candidate *model_template, eqf_arena *arena)
{
    EQF_NEW(gls_context, self, 1, arena);
    *self = (gls_context){NULL, system, model_template->equation_count, .arena = arena};
    *out = (eqf_likelihood){eqf_get_weak_projection(system)->data, self, initialize_states,
                            .linearize = linearize_likelihood, .depends_on_linearization = true};
    return EQF_OK;
}
