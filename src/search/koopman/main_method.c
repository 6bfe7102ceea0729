/* Main Koopman method: the observables are monomials of the states and inputs. */
#include "search/growth/monomials.h"
#include "search/koopman/koopman.h"
#include "search/koopman/lifting.h"

enum { MAX_PAIRS = 2000, MAX_OBSERVABLES = 130 };
/* A higher degree has less truncation error; a lower one needs fewer pairs and is less sensitive to noise. */
static const int DEGREES[] = {3, 2, 4, 5, 7, 1};
static const double RIDGE = 1e-7;
/* If consecutive samples differ by less than this fraction of the stddev, the weak-form quadrature is accurate. */
static const double MIN_RELATIVE_CHANGE = 0.1;

/* Scales the observables from index `first` to unit RMS, so that the ridge penalizes them equally. */
static void normalize_observables(eqf_lift *lift, size_t first)
{
    size_t pair_count = lift->initial_values.column_count;
    for (size_t i = first; i < lift->initial_values.row_count; i++) {
        double *initial_row = eqf_get_row(lift->initial_values, i), *final_row = eqf_get_row(lift->final_values, i);
        double rms = sqrt(eqf_dot(initial_row, initial_row, pair_count) / (double)pair_count);
        for (size_t k = 0; rms > 0 && k < pair_count; k++)
            initial_row[k] /= rms, final_row[k] /= rms;
    }
}

static eqf_status build_monomial_lift(eqf_lift *out, const eqf_search_task *task, size_t lift_index, eqf_arena *arena)
{
    eqf_observable_basis fields, observables;
    EQF_TRY(eqf_standardize_fields(&fields, task->data, arena));
    int degree = DEGREES[lift_index];
    double observable_count = eqf_count_monomials(fields.count, degree);
    /* Two pairs per observable prevent overfitting; the linear lift, as the fallback, needs one. */
    if (degree > 1 ? observable_count > fmin(MAX_OBSERVABLES, 0.5 * (double)out->pairs.count)
                   : observable_count > (double)out->pairs.count)
        return EQF_OK;
    EQF_TRY(eqf_build_polynomial_basis(&observables, &fields, degree, arena));
    out->variant = "main", out->ridge = RIDGE;
    EQF_TRY(
        eqf_evaluate_at_pairs(&out->initial_values, &out->pairs, false, observables.items, observables.count, arena));
    EQF_TRY(eqf_evaluate_at_pairs(&out->final_values, &out->pairs, true, observables.items, observables.count, arena));
    normalize_observables(out, fields.count);
    return EQF_OK;
}

static eqf_status run_koopman_search(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    eqf_lift lift;
    EQF_TRY(eqf_initialize_lift(&lift, task, task->dictionary, MAX_PAIRS, scratch));
    return task->data->axis_count > 1
               ? eqf_run_functional_lifting(task, &lift)
               : eqf_evaluate_lifts(task, self->name, build_monomial_lift, &lift, EQF_COUNT(DEGREES));
}

static bool is_applicable(const eqf_search_task *task)
{
    const eqf_dataset *data = task->data;
    return task->selector->config.model_template->equations->order == 1 && !eqf_has_conclusive_model(task) &&
           data->bandwidth[0] >= EQF_COARSE_BANDWIDTH && eqf_compute_relative_change(data, 1) > MIN_RELATIVE_CHANGE;
}

const eqf_search_ops eqf_koopman = {
    .name = "koopman",
    .summary = "the logarithm of a lifted linear map between snapshots, for samples that lie far apart",
    .is_applicable = is_applicable,
    .propose_models = run_koopman_search,
};
