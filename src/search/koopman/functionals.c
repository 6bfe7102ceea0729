/* PDE variant: the observables are integrals of each term against a test function, whose translates give the rows. */
#include "search/koopman/lifting.h"
#include "weakform/debias.h"

enum { MAX_ROWS = 4000, MIN_TEST_FUNCTIONS = 4, MAX_OBSERVABLES = 130 };
/* Wide test functions select the slow, smooth modes, which a few terms predict over the longest time. */
static const struct {
    double resolution; /* test functions per axis, relative to the weak form's count */
    double ridge;
} LIFTS[] = {{0.5, 1e-4}, {0.25, 1e-4}, {1, 1e-2}};

/* One column per state field, then one per regressor. */
static eqf_status project_observables(eqf_matrix *out, const eqf_projection *projection, const eqf_lift *lift,
                                      const eqf_search_task *task, eqf_arena *arena)
{
    const eqf_candidate *model_template = task->selector->config.model_template;
    eqf_spline_smoother *smoother = eqf_get_weak_smooth_fit(task->selector->system);
    size_t equation_count = model_template->equation_count, integrand_count = 0;
    eqf_integrand *integrands = NULL;
    EQF_TRY(eqf_create_matrix(out, equation_count + lift->regressors.count, projection->row_count, arena));
    for (size_t i = 0; i < out->row_count; i++) {
        eqf_term term;
        eqf_debiased_term debiased;
        if (i < equation_count)
            EQF_TRY(eqf_build_lhs_term(&term, &(eqf_candidate_equation){.field = model_template->equations[i].field},
                                       &task->data->variables, arena));
        else
            term = lift->regressors.terms[i - equation_count];
        EQF_TRY(eqf_debias_term(&debiased, &term, task->data, smoother, false, arena));
        for (size_t k = 0; k < debiased.form_count; k++)
            EQF_PUSH(integrands, integrand_count, arena, (eqf_integrand){i, debiased.forms[k]});
    }
    return eqf_project_integrands(*out, projection, smoother, integrands, integrand_count);
}

/* Every run gets the same test function counts, so that all pairs have equal row counts. */
static eqf_status count_test_functions(size_t *counts, size_t *row_count, const eqf_search_task *task,
                                       double resolution)
{
    const eqf_dataset *data = task->data;
    eqf_multi_index max_orders = task->selector->config.max_orders;
    *row_count = 1;
    for (size_t a = 1; a < data->axis_count; a++) {
        size_t sample_count = SIZE_MAX;
        for (size_t r = 0; r < data->run_count; r++)
            sample_count = EQF_MIN(sample_count, data->runs[r].axes[a].count);
        double mode_count =
            fmin(data->bandwidth[a] * (double)sample_count, pow(MAX_ROWS / 16.0, 1.0 / (double)(data->axis_count - 1)));
        counts[a] =
            EQF_MIN(EQF_MAX((size_t)(resolution * fmin(mode_count, 0.25 * (double)sample_count)), MIN_TEST_FUNCTIONS),
                    eqf_get_max_test_function_count(sample_count, max_orders.by_axis[a]));
        if (!counts[a])
            return EQF_FAIL(EQF_BAD_INPUT, "too few samples along %s for Koopman lifting: sample_count = %zu",
                            data->axis_columns[a], sample_count);
        *row_count *= counts[a];
    }
    return EQF_OK;
}

/* One patch per pair for the first snapshots, then for the last ones. The temporal test function is a delta. */
static eqf_status project_snapshots(eqf_matrix *out, const eqf_lift *lift, const eqf_search_task *task,
                                    const size_t *counts, size_t rows_per_snapshot, eqf_arena *arena)
{
    const eqf_snapshot_pairs *pairs = &lift->pairs;
    const eqf_dataset *data = task->data;
    eqf_projection projection = {data, task->selector->config.max_orders, .patch_count = 2 * pairs->count,
                                 .row_count = 2 * pairs->count * rows_per_snapshot};
    static const double one = 1;
    eqf_test_function_basis delta_basis = {{&one, 1}, 1, .modes = {eqf_view_matrix(&one, 1, 1)}};
    EQF_ALLOC(projection.patches, projection.patch_count, arena);
    for (size_t k = 0; k < pairs->count; k++) {
        const eqf_snapshot_pair *pair = &pairs->items[k];
        eqf_patch *first = &projection.patches[k], *last = first + pairs->count;
        *first = (eqf_patch){pair->run, pair->first, k * rows_per_snapshot, rows_per_snapshot, {&delta_basis}};
        for (size_t a = 1; a < data->axis_count; a++) {
            eqf_axis axis = data->runs[pair->run].axes[a];
            first->bases[a] = k ? first[-1].bases[a] : NULL;
            if (first->bases[a] && first->bases[a]->axis.count == axis.count &&
                !memcmp(first->bases[a]->axis.coords, axis.coords, axis.count * sizeof *axis.coords))
                continue;
            EQF_NEW(eqf_test_function_basis, basis, 1, arena);
            EQF_TRY(eqf_create_test_function_basis(basis, axis, counts[a], projection.max_orders.by_axis[a], arena));
            EQF_TRY(eqf_compute_test_function_modes(basis, 0, arena));
            first->bases[a] = basis;
        }
        *last = *first;
        last->first_snapshot = pair->last, last->first_row += pairs->count * rows_per_snapshot;
    }
    return project_observables(out, &projection, lift, task, arena);
}

static eqf_status build_functional_lift(eqf_lift *out, const eqf_search_task *task, size_t lift_index, eqf_arena *arena)
{
    const eqf_dataset *data = task->data;
    const eqf_candidate *model_template = task->selector->config.model_template;
    size_t equation_count = model_template->equation_count, counts[EQF_MAX_AXES] = {0}, rows_per_snapshot, count = 0;
    eqf_matrix integrals;
    EQF_TRY(count_test_functions(counts, &rows_per_snapshot, task, LIFTS[lift_index].resolution));
    EQF_TRY(eqf_find_snapshot_pairs(&out->pairs, data, eqf_choose_lag(data), EQF_MAX(MAX_ROWS / rows_per_snapshot, 1),
                                    arena));
    EQF_TRY(project_snapshots(&integrals, out, task, counts, rows_per_snapshot, arena));
    size_t row_count = integrals.column_count / 2, max_count = EQF_MIN(row_count / 2, MAX_OBSERVABLES);
    if (max_count < equation_count)
        return EQF_OK;
    /* The dictionary is ordered by complexity, so a truncated basis keeps the simplest terms. */
    EQF_NEW_MATRIX(lifted, max_count, 2 * row_count, arena);
    double reference_norm = 0;
    for (size_t i = 0; i < integrals.row_count && count < max_count; i++) {
        const double *row = eqf_get_row(integrals, i);
        double norm = sqrt(eqf_dot(row, row, 2 * row_count)),
               stddev = i < equation_count ? data->fields[model_template->equations[i].field].stddev : 0;
        if (i >= equation_count && !(norm > 0 && isfinite(norm)))
            continue;
        reference_norm = stddev > 0 ? fmax(reference_norm, norm / stddev) : reference_norm;
        eqf_add_scaled(eqf_get_row(lifted, count++),
                       i >= equation_count ? reference_norm / norm
                       : stddev > 0        ? 1 / stddev
                                           : 0,
                       row, 2 * row_count);
    }
    out->variant = "pde", out->ridge = LIFTS[lift_index].ridge;
    out->initial_values = eqf_view_submatrix(lifted, 0, 0, count, row_count);
    out->final_values = eqf_view_submatrix(lifted, 0, row_count, count, row_count);
    out->regressor_values = eqf_view_submatrix(integrals, equation_count, 0, out->regressors.count, row_count);
    return EQF_OK;
}

eqf_status eqf_run_functional_lifting(const eqf_search_task *task, const eqf_lift *initial_lift)
{
    return eqf_evaluate_lifts(task, "koopman", build_functional_lift, initial_lift, EQF_COUNT(LIFTS));
}
