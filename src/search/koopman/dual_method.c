/* Dual Koopman method: the observables are Gaussian RBFs centered on the samples, so their count is independent of the
 * state dimension. */
#include "search/koopman/koopman.h"
#include "search/koopman/lifting.h"

/* The matrix logarithm costs O(pair_count^3). */
enum { MAX_PAIRS = 500, MIN_STATE_COUNT = 6, MAX_ROUNDS = 3, MAX_CUBIC_DICTIONARY_SIZE = 2000 };
/* An RBF is exp(-gamma d^2), where d is distance relative to the RMS distance between samples. With small gamma, the
 * span approximates the low-degree polynomials. */
static const struct {
    double gamma, ridge;
} LIFTS[] = {{0.3, 1e-3}, {0.3, 1e-5}, {2, 1e-4}};

/* Rows: the fields, the constant, and one RBF centered on each pair's first sample. */
static eqf_status lift_samples(eqf_matrix *out, eqf_matrix samples, eqf_matrix centers, double gamma, eqf_arena *arena)
{
    size_t field_count = samples.row_count, pair_count = samples.column_count;
    EQF_TRY(eqf_create_matrix(out, field_count + 1 + pair_count, pair_count, arena));
    eqf_copy_matrix(eqf_view_submatrix(*out, 0, 0, field_count, pair_count), samples);
    for (size_t k = 0; k < pair_count; k++)
        EQF_AT(*out, field_count, k) = 1;
    for (size_t c = 0; c < pair_count; c++) {
        double *row = eqf_get_row(*out, field_count + 1 + c);
        for (size_t f = 0; f < field_count; f++)
            for (size_t k = 0; k < pair_count; k++)
                row[k] += pow(EQF_AT(samples, f, k) - EQF_AT(centers, f, c), 2);
        for (size_t k = 0; k < pair_count; k++) /* standardized fields have a mean square difference of 2 */
            row[k] = exp(-gamma * row[k] / (2.0 * (double)field_count));
    }
    return EQF_OK;
}

static eqf_status build_rbf_lift(eqf_lift *out, const eqf_search_task *task, size_t lift_index, eqf_arena *arena)
{
    eqf_observable_basis fields;
    eqf_matrix initial_values, final_values;
    EQF_TRY(eqf_standardize_fields(&fields, task->data, arena));
    EQF_TRY(eqf_evaluate_at_pairs(&initial_values, &out->pairs, false, fields.items, fields.count, arena));
    EQF_TRY(eqf_evaluate_at_pairs(&final_values, &out->pairs, true, fields.items, fields.count, arena));
    out->variant = "dual", out->ridge = LIFTS[lift_index].ridge;
    EQF_TRY(lift_samples(&out->initial_values, initial_values, initial_values, LIFTS[lift_index].gamma, arena));
    return lift_samples(&out->final_values, final_values, initial_values, LIFTS[lift_index].gamma, arena);
}

/* With many states the default dictionary is reduced to a size that dense regression supports. Sparse regression on the
 * time derivatives supports more: all quadratic terms and, if they fit, all u**2*v. */
static eqf_status extend_dictionary(eqf_dictionary *out, const eqf_search_task *task, eqf_arena *arena)
{
    double field_count = (double)task->data->field_count,
           quadratic_term_count = (field_count + 1) * (field_count + 2) / 2;
    *out = *task->dictionary;
    if (!task->options->dictionary && !task->options->dimensionless &&
        quadratic_term_count <= EQF_MAX_DICTIONARY_SIZE) {
        eqf_dictionary extended;
        bool has_cubic_terms = quadratic_term_count + field_count * field_count <= MAX_CUBIC_DICTIONARY_SIZE;
        EQF_TRY(eqf_parse_dictionary(&extended, has_cubic_terms ? "{degree: 2, terms: [$u**2*$v]}" : "degree: 2",
                                     task->data, 1, arena));
        EQF_TRY(eqf_remove_forbidden_terms(&extended, task->options->forbid, &task->data->variables));
        *out = (eqf_dictionary){0};
        for (size_t i = 0; i < task->dictionary->count; i++)
            EQF_TRY(eqf_add_dictionary_term(out, task->dictionary->terms[i], arena));
        double search_penalty = fmax(log((double)extended.count / (double)EQF_MAX(out->count, 1)), 0);
        for (size_t i = 0; i < extended.count; i++) {
            extended.terms[i].penalty += search_penalty;
            EQF_TRY(eqf_add_dictionary_term(out, extended.terms[i], arena));
        }
    }
    return EQF_OK;
}

static eqf_status run_dual_search(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    if (task->data->axis_count > 1)
        return EQF_FAIL(EQF_BAD_CALL, "koopman-dual is for ODEs, but axis_count = %zu; for a PDE use --method koopman",
                        task->data->axis_count);
    eqf_lift lift;
    eqf_dictionary dictionary;
    EQF_TRY(extend_dictionary(&dictionary, task, task->arena));
    EQF_TRY(eqf_initialize_lift(&lift, task, &dictionary, MAX_PAIRS, scratch));
    EQF_TRY(eqf_evaluate_lifts(task, self->name, build_rbf_lift, &lift, EQF_COUNT(LIFTS)));
    const eqf_candidate *previous_best = NULL;
    for (int round = 0; round < MAX_ROUNDS && eqf_get_best_candidate(task->selector) != previous_best; round++) {
        previous_best = eqf_get_best_candidate(task->selector);
        EQF_TRY(eqf_propose_from_defects(task, self->name, &lift));
    }
    return EQF_OK;
}

static bool is_applicable_to_dimension(const eqf_search_task *task, size_t min_state_count)
{
    const eqf_candidate *model_template = task->selector->config.model_template;
    return task->data->axis_count == 1 && model_template->equation_count >= min_state_count &&
           eqf_koopman.is_applicable(task);
}

bool eqf_is_dual_method_preferred(const eqf_search_task *task)
{
    return is_applicable_to_dimension(task, 2 * (size_t)MIN_STATE_COUNT);
}

static bool is_applicable(const eqf_search_task *task)
{
    return is_applicable_to_dimension(task, MIN_STATE_COUNT) && !eqf_is_dual_method_preferred(task);
}

const eqf_search_ops eqf_koopman_dual = {
    .name = "koopman-dual",
    .summary = "Koopman lifting in the space of samples, for many states and few snapshots",
    .is_applicable = is_applicable,
    .propose_models = run_dual_search,
    .budget_fraction = 0.75, /* each elimination round solves for all the states */
};
