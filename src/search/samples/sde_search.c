/* Stochastic differential equations dx = f(x, u) dt + g(x, u) dW, with every state measured. */
#include "likelihood/residual_test.h"
#include "search/samples/cell_average.h"
#include "search/samples/methods.h"
#include "search/samples/roughness.h"
#include "search/samples/transition_regression.h"

/* A smooth misfit leaves correlated innovations, and a small one only a low gain. Neither is worth a fit. */
static const double MAX_CORRELATION_TIME = 2, MIN_GAIN = 0.1;
/* A field gets a diffusion if its process noise is this many times what it inherits from the other fields. */
static const double MIN_OWN_VARIANCE_RATIO = 3;
enum { MAX_FIELDS = 12, CELL_DEPTH = 8 };

/* Whether the innovations of `equation` are nearly white. */
static eqf_status test_innovations(bool *is_white, const eqf_transitions *t, size_t equation)
{
    eqf_residual_statistics statistics;
    EQF_TRY(eqf_analyze_residuals(&statistics, t->equations[equation].innovations, t->table.row_count, 0));
    *is_white = statistics.correlation_time < MAX_CORRELATION_TIME;
    return EQF_OK;
}

/* The variance of a transition that is due to the other fields: their measurement noise, and the Brownian bridges
 * that the trapezoidal rule omits. A position inherits all of its variance from its velocity. */
static eqf_status compute_inherited_variance(double *out, const eqf_transitions *t, size_t equation)
{
    EQF_SCRATCH(scratch);
    const eqf_expr *rhs = eqf_sum_term_set(t->system.equations[equation].rhs.items, scratch);
    size_t count = t->table.row_count;
    EQF_NEW(double, slopes, count, scratch);
    *out = 0;
    for (size_t j = 0; j < t->system.equation_count; j++) {
        const eqf_transition_equation *other = &t->equations[j];
        const eqf_expr *slope =
            eqf_differentiate_expr(rhs, t->table.names.items[t->system.equations[j].field], scratch);
        EQF_TRY(eqf_evaluate_expressions(&slopes, &slope, 1, t->table.names, t->table.columns, count));
        eqf_multiply_elementwise(slopes, slopes, t->intervals, count);
        if (j != equation)
            *out +=
                pow(eqf_compute_rms(slopes, count), 2) * other->measurement_variance * (1 + other->variance_ratio / 12);
    }
    return EQF_OK;
}

/* An inherited variance needs no diffusion. A small one may, so its forms remain as alternatives. */
static eqf_status offer_zero_diffusion(eqf_transitions *t, size_t equation)
{
    const eqf_transition_equation *e = &t->equations[equation];
    eqf_term_sets *forms = &t->system.equations[equation].variance;
    double inherited_variance;
    EQF_TRY(compute_inherited_variance(&inherited_variance, t, equation));
    if (e->variance_ratio * e->measurement_variance < MIN_OWN_VARIANCE_RATIO * inherited_variance) {
        forms->count = 0;
    } else if (e->mean_gain < MIN_GAIN) {
        EQF_PUSH(forms->items, forms->count, t->arena, (eqf_term_set){.cost = forms->items->cost - 1});
        eqf_sort_term_sets(*forms);
    }
    return EQF_OK;
}

/* An innovation times the gain estimates the error of the drift over its interval. Averages of that over cells of the
 * state space keep nearly all its information, and make the trees cheap to evaluate. */
static eqf_status search_tree_terms(eqf_transitions *t, size_t equation)
{
    EQF_SCRATCH(scratch);
    eqf_transition_equation *e = &t->equations[equation];
    const eqf_expr *rhs = eqf_sum_term_set(t->system.equations[equation].rhs.items, scratch);
    size_t count = t->table.row_count;
    eqf_cell_averages cells;
    EQF_NEW(double, errors, count, scratch);
    EQF_NEW(double, weights, count, scratch);
    for (size_t k = 0; k < count; k++)
        if (t->intervals[k] > 0) {
            double factor = (1 - pow(e->filter.scales[k], 2)) / e->filter.scales[k] / t->intervals[k];
            errors[k] = factor * e->innovations[k], weights[k] = 1 / (factor * factor * e->measurement_variance);
        }
    EQF_TRY(eqf_average_over_cells(&cells, &t->table, errors, weights, t->task->archive->data->field_count, CELL_DEPTH,
                                   scratch));
    count = cells.table.row_count;
    EQF_NEW(double, target, count, scratch);
    EQF_NEW(double, zero_poles, count, scratch);
    EQF_TRY(eqf_evaluate_expressions(&target, &rhs, 1, cells.table.names, cells.table.columns, count));
    for (size_t k = 0; k < count; k++)
        target[k] += cells.means[k], cells.weights[k] = sqrt(cells.weights[k]);
    eqf_tree_regression regression = {
        &cells.table, count, 1, target, {zero_poles, cells.weights}, 1, .is_variance_known = true};
    return eqf_update_tree_terms(&e->terms, &regression, t->task, t->arena);
}

static eqf_status propose_sde(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    eqf_transitions t;
    eqf_archive_entry entry;
    bool has_process_noise = task->is_user_selected, is_white;
    EQF_TRY(eqf_create_transitions(&t, task, self->name, false, scratch));
    for (size_t e = 0; e < t.system.equation_count; e++) {
        EQF_TRY(eqf_fit_transition_equation(&t, e, false));
        EQF_TRY(test_innovations(&is_white, &t, e));
        if (!is_white && !task->is_user_selected)
            return EQF_OK;
        has_process_noise |= t.equations[e].mean_gain > MIN_GAIN;
    }
    if (!has_process_noise || !(eqf_has_dependence(&t) || task->is_user_selected))
        return EQF_OK;
    for (size_t e = 0; e < t.system.equation_count; e++) {
        EQF_TRY(eqf_fit_transition_equation(&t, e, true));
        if (t.equations[e].mean_gain > MIN_GAIN)
            EQF_TRY(search_tree_terms(&t, e));
        if (t.equations[e].terms.tree_terms.count)
            EQF_TRY(eqf_fit_transition_equation(&t, e, true));
    }
    for (size_t e = 0; e < t.system.equation_count; e++)
        EQF_TRY(offer_zero_diffusion(&t, e));
    return eqf_propose_ranked_system(&entry, task, &t.system);
}

static bool is_applicable(const eqf_search_task *task)
{
    return eqf_supports_sample_search(task) && task->options->time_order < 2 && task->data->field_count <= MAX_FIELDS &&
           !eqf_get_best_entry(task->archive).is_noise_like &&
           eqf_compute_relative_increment(task->data) <= EQF_UNRESOLVED_INCREMENT;
}

const eqf_search_ops eqf_sde_search = {
    .name = "sde",
    .summary = "drift and diffusion of a stochastic differential equation, by regression on the increments",
    .is_applicable = is_applicable,
    .propose_models = propose_sde,
};
