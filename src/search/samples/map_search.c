/* Discrete-time maps x_next = f(x, u), with earlier samples among the arguments, and with or without process noise. */
#include "search/samples/methods.h"
#include "base/thresholds.h"
#include "search/samples/roughness.h"
#include "search/samples/transition_regression.h"

/* On resolved data, a map is worth a fit if its innovations are at most the first times the noise, and at most the
 * second times the increments. They count as noise below the third fraction of the increments. Below the fourth, trees
 * may get them there. */
static const double MAX_ERROR_PER_NOISE = 3, MAX_ERROR_PER_INCREMENT = 0.5, NEGLIGIBLE_FRACTION = 1e-3,
                    TREE_FRACTION = 0.1;
enum { MAX_LAG = 12, SAMPLES_PER_LAG = 6, MAX_DELAYED_VARIABLES = 4, MAX_FIELDS = 12, MAX_TREE_ROWS = 600 };
static const double TREE_RESOLUTION = 1e-5;

static double get_step(const eqf_dataset *data)
{
    eqf_axis times = data->runs->axes[0];
    double step = INFINITY;
    for (size_t i = 1; i < times.count; i++)
        step = fmin(step, times.coords[i] - times.coords[i - 1]);
    return step;
}

/* Whether each equation's innovations are within the noise, or at most `max_fraction` of the increments. */
static bool are_innovations_small(const eqf_transitions *t, double relative_increment, double max_fraction)
{
    for (size_t e = 0; e < t->system.equation_count; e++) {
        const eqf_field *field = &t->task->archive->data->fields[t->system.equations[e].field];
        double increment = relative_increment * eqf_get_variation(field),
               error = sqrt(t->equations[e].measurement_variance / (1 - t->equations[e].mean_gain));
        if (error > fmax(MAX_ERROR_PER_NOISE * eqf_get_noise_scale(field), max_fraction * increment) ||
            error > MAX_ERROR_PER_INCREMENT * increment)
            return false;
    }
    return true;
}

/* Excludes each row that has fewer than `lag` transitions before it. */
static void exclude_history(eqf_transitions *t, size_t lag)
{
    for (size_t k = 0, history = 0; k < t->table.row_count; k++) {
        bool is_used = t->intervals[k] > 0 && history >= lag;
        history = t->intervals[k] > 0 ? history + 1 : 0;
        t->intervals[k] = is_used;
        for (size_t e = 0; e < t->system.equation_count; e++)
            t->equations[e].filter.scales[k] *= is_used;
    }
}

static eqf_status add_delayed_samples(eqf_transitions *t, size_t max_lag)
{
    const eqf_dataset *data = t->task->archive->data;
    const eqf_expr *symbol;
    for (size_t f = 0; f < data->field_count; f++) {
        EQF_NEW(double, padded, max_lag + t->table.row_count, t->arena);
        for (size_t k = 0; k < max_lag + t->table.row_count; k++)
            padded[k] = t->table.columns[f].values[k < max_lag ? 0 : k - max_lag];
        for (size_t lag = 1; lag <= max_lag; lag++)
            EQF_TRY(eqf_add_delayed_variable(&symbol, &t->table, data->variables.fields[f],
                                             (double)lag * get_step(data), padded + max_lag - lag, t->arena));
    }
    return EQF_OK;
}

/* Extends the dictionary of `equation` by the delayed variable that lowers its cost most, if any does. */
static eqf_status select_delayed_variable(bool *is_extended, eqf_transitions *t, size_t equation, size_t first_variable)
{
    EQF_SCRATCH(scratch);
    eqf_term_pool *terms = &t->equations[equation].terms, extended = *terms;
    eqf_term_sets sets;
    EQF_TRY(eqf_rank_transition_terms(&sets, t, equation, terms, scratch));
    double best_cost = sets.items->cost - 1;
    const char *best_name = NULL;
    for (size_t v = first_variable; v < t->table.names.count && eqf_should_continue_search(t->task, "map"); v++) {
        const char *name = t->table.names.items[v];
        EQF_TRY(
            eqf_extend_sample_dictionary(&extended.base, &terms->base, eqf_symbol(name, scratch), &t->table, scratch));
        EQF_TRY(eqf_rank_transition_terms(&sets, t, equation, &extended, scratch));
        if (sets.items->cost < best_cost)
            best_cost = sets.items->cost, best_name = name;
    }
    *is_extended = best_name;
    return best_name ? eqf_extend_sample_dictionary(&terms->base, &terms->base, eqf_symbol(best_name, t->arena),
                                                    &t->table, t->arena)
                     : EQF_OK;
}

static eqf_status search_delayed_variables(bool *has_delay, eqf_transitions *t)
{
    size_t first_variable = t->table.names.count,
           max_lag = EQF_MIN(eqf_get_max_axis_length(t->task->archive->data, 0) / SAMPLES_PER_LAG, MAX_LAG);
    *has_delay = false;
    EQF_TRY(add_delayed_samples(t, max_lag));
    exclude_history(t, max_lag);
    for (size_t e = 0; e < t->system.equation_count; e++) {
        bool is_extended = true;
        for (size_t count = 0; is_extended && count < MAX_DELAYED_VARIABLES; count++) {
            EQF_TRY(select_delayed_variable(&is_extended, t, e, first_variable));
            if (is_extended)
                EQF_TRY(eqf_fit_transition_equation(t, e, false));
            *has_delay |= is_extended;
        }
    }
    return EQF_OK;
}

/* A copy of the table in which each state is its filtered estimate. */
static eqf_status create_filtered_table(eqf_sample_table *out, const eqf_transitions *t, eqf_arena *arena)
{
    *out = t->table;
    EQF_CLONE(out->columns, t->table.columns, out->names.count, arena);
    for (size_t i = 0; i < t->system.equation_count; i++) {
        const eqf_transition_equation *e = &t->equations[i];
        eqf_operand *column = &out->columns[t->system.equations[i].field];
        double *states;
        EQF_CLONE(states, column->values, out->row_count, arena);
        for (size_t k = 0; k + 1 < out->row_count; k++)
            states[k + 1] -= e->filter.scales[k] > 0 ? e->filter.scales[k] * e->innovations[k] : 0;
        column->values = states;
    }
    return EQF_OK;
}

static eqf_status run_tree_pass(eqf_transitions *t, size_t equation, const eqf_sample_table *table, double *poles)
{
    EQF_SCRATCH(scratch);
    eqf_transition_equation *e = &t->equations[equation];
    EQF_NEW(double, target, table->row_count, scratch);
    eqf_compute_transition_target(target, t, equation);
    eqf_tree_regression regression = {table,
                                      EQF_MIN(table->row_count, MAX_TREE_ROWS),
                                      1,
                                      target,
                                      {poles, e->filter.scales},
                                      1,
                                      .resolution = TREE_RESOLUTION};
    EQF_TRY(eqf_update_tree_terms(&e->terms, &regression, t->task, t->arena));
    return eqf_fit_transition_equation(t, equation, false);
}

/* One term leaves no shorter form to find. The second pass has the filter of the first pass's terms.
 *
 * That filter favors any form with the same slopes. A long form still predicts well, so a third pass regresses on its
 * filtered states, whose errors are independent of them and need no whitening. */
static eqf_status search_tree_terms(eqf_transitions *t, size_t equation)
{
    EQF_SCRATCH(scratch);
    eqf_transition_equation *e = &t->equations[equation];
    const eqf_term_sets *sets = &t->system.equations[equation].rhs;
    eqf_sample_table filtered;
    if (sets->items->count > 1)
        EQF_TRY(run_tree_pass(t, equation, &t->table, e->filter.poles));
    if (!e->terms.tree_terms.count)
        return EQF_OK;
    t->system.simplification_margin = (double)t->table.row_count * log(2);
    EQF_TRY(run_tree_pass(t, equation, &t->table, e->filter.poles));
    if (!e->terms.tree_terms.count || sets->items->count < 2)
        return EQF_OK;
    EQF_NEW(double, zero_poles, t->table.row_count, scratch);
    EQF_TRY(create_filtered_table(&filtered, t, scratch));
    return run_tree_pass(t, equation, &filtered, zero_poles);
}

static eqf_status propose_deterministic_map(eqf_archive_entry *entry, eqf_transitions *t, double relative_increment)
{
    bool needs_trees =
        relative_increment > EQF_COARSE_INCREMENT || are_innovations_small(t, relative_increment, TREE_FRACTION);
    for (size_t e = 0; needs_trees && e < t->system.equation_count; e++)
        EQF_TRY(search_tree_terms(t, e));
    bool is_promising = eqf_has_dependence(t) && (relative_increment > EQF_UNRESOLVED_INCREMENT ||
                                                  are_innovations_small(t, relative_increment, NEGLIGIBLE_FRACTION));
    return is_promising || t->task->is_user_selected ? eqf_propose_ranked_system(entry, t->task, &t->system) : EQF_OK;
}

/* The effect of a delayed white input passes as noise too, so a large residual may hide one. */
static bool has_close_fit(const eqf_archive_entry *entry)
{
    return entry->is_noise_like && entry->estimate->error < EQF_SMALL_RELATIVE_ERROR;
}

/* On fine data, an earlier sample would only stand for a derivative. On resolved data, process noise makes an SDE. */
static eqf_status propose_map(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    eqf_transitions t;
    eqf_archive_entry entry = {0};
    bool has_delay;
    EQF_TRY(eqf_create_transitions(&t, task, self->name, true, scratch));
    double relative_increment = task->is_user_selected ? INFINITY : eqf_compute_relative_increment(task->archive->data);
    for (size_t e = 0; e < t.system.equation_count; e++)
        EQF_TRY(eqf_fit_transition_equation(&t, e, false));
    EQF_TRY(propose_deterministic_map(&entry, &t, relative_increment));
    if (has_close_fit(&entry) || relative_increment < EQF_COARSE_INCREMENT)
        return EQF_OK;
    EQF_TRY(search_delayed_variables(&has_delay, &t));
    if (has_delay)
        EQF_TRY(propose_deterministic_map(&entry, &t, relative_increment));
    if (entry.is_noise_like || relative_increment <= EQF_UNRESOLVED_INCREMENT || !eqf_has_dependence(&t))
        return EQF_OK;
    for (size_t e = 0; e < t.system.equation_count; e++)
        EQF_TRY(eqf_fit_transition_equation(&t, e, true));
    return eqf_propose_ranked_system(&entry, task, &t.system);
}

/* Smooth data are taken for a map only if their time counts steps. */
static bool is_applicable(const eqf_search_task *task)
{
    return eqf_supports_sample_search(task) && !task->options->time_order && task->data->field_count <= MAX_FIELDS &&
           (get_step(task->data) == 1 || eqf_compute_relative_increment(task->data) > EQF_COARSE_INCREMENT);
}

const eqf_search_ops eqf_map_search = {
    .name = "map",
    .summary = "a discrete-time map, by errors-in-variables regression of each sample on the earlier ones",
    .is_applicable = is_applicable,
    .propose_models = propose_map,
};
