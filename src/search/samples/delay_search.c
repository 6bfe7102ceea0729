/* Delay differential equations. A delayed field is one more variable of a regression on the smoothed data, whose cost
 * is scanned over the lag. The estimator then refines the lag continuously. */
#include "search/samples/lag_scan.h"
#include "search/samples/methods.h"
#include "search/samples/roughness.h"

enum {
    MAX_FIELDS = 8,
    MAX_SECOND_ORDER_EQUATIONS = 2,
    MAX_LAGS = 3,
    MAX_LAG_CANDIDATES = 7,
    REFINEMENT_TRIALS = 14,
    MAX_SCANNED_EQUATIONS = 2, /* for each lag */
};
/* An equation is scanned if its residual variance exceeds the first times that of noise. A lag must lower the cost by
 * the second. A system is worth a fit if no residual variance exceeds the third times that of its target. */
static const double MIN_MISFIT = 3, MIN_GAIN = 6, MAX_RESIDUAL_FRACTION = 0.2;
/* A further minimum is fitted if it is at most this much higher: a factor of e in the variance of the scan's rows,
 * which the error of the smoother can cause. */
static const double MAX_COST_DIFFERENCE = 60;

/* The first step in the refinement of a lag, in radians at the typical frequency of its field. */
static const double REFINEMENT_PHASE = 0.03;

static void record_profile(const eqf_delay_regression *s, const eqf_lag_profile *profile)
{
    double min_cost = INFINITY;
    for (size_t i = 0; i < profile->count; i++)
        min_cost = fmin(min_cost, profile->trials[i].cost);
    json_t *lags = json_array(), *costs = json_array();
    for (const eqf_lag_trial *trial = profile->trials; trial < profile->trials + profile->count; trial++) {
        json_array_append_new(lags, eqf_create_json_number(trial->lag));
        json_array_append_new(costs, eqf_create_json_number(trial->cost - min_cost));
    }
    json_array_append_new(
        json_object_get(s->system.details, "lag_profiles"),
        json_pack("{ss so so}", "field", s->data->variables.fields[profile->field], "lags", lags, "costs", costs));
}

/* Offers the delayed field to every equation, since equations often share a lag. */
static eqf_status adopt_lag(eqf_delay_regression *s, const eqf_lag_candidate *candidate)
{
    const eqf_lag_profile *profile = candidate->profile;
    const eqf_expr *symbol;
    EQF_NEW(double, values, s->table.row_count, s->arena);
    eqf_evaluate_delayed_field(values, s, profile->field, candidate->lag);
    EQF_TRY(eqf_add_delayed_variable(&symbol, &s->table, s->data->variables.fields[profile->field], candidate->lag,
                                     values, s->arena));
    s->max_lag = fmax(s->max_lag, candidate->lag);
    for (size_t e = 0; e < s->system.equation_count; e++) {
        eqf_dictionary *dictionary = &s->equations[e].terms.base;
        EQF_TRY(eqf_extend_sample_dictionary(dictionary, dictionary, symbol, &s->table, s->arena));
        EQF_TRY(eqf_rank_delay_equation(s, e));
    }
    record_profile(s, profile);
    return EQF_OK;
}

static bool explains_target(const eqf_delay_regression *s, size_t equation)
{
    eqf_term_sets sets = s->system.equations[equation].rhs;
    for (size_t i = 0; i < sets.count; i++)
        if (!sets.items[i].count && sets.items->variance > MAX_RESIDUAL_FRACTION * sets.items[i].variance)
            return false;
    return true;
}

/* A sum may be the series of a function. A short one stays a close rival, since a tree can also win by fitting the
 * error of the smoother. */
static eqf_status search_tree_terms(eqf_delay_regression *s, size_t equation)
{
    eqf_delay_equation *e = &s->equations[equation];
    size_t stride = (size_t)ceil((double)s->table.row_count / s->effective_count);
    eqf_tree_regression regression = {&s->table,
                                      s->table.row_count,
                                      stride,
                                      e->target,
                                      .filter_count = s->system.time_order,
                                      .resolution = EQF_DELAY_TREE_RESOLUTION};
    EQF_TRY(eqf_create_delay_filter(&regression.filter, s, s->max_lag, s->arena));
    eqf_term_sets *sets = &s->system.equations[equation].rhs;
    eqf_term_set series = *sets->items;
    EQF_TRY(eqf_update_tree_terms(&e->terms, &regression, s->task, s->arena));
    EQF_TRY(eqf_rank_delay_equation(s, equation));
    series.cost = sets->items->cost + 1;
    if (series.count <= EQF_MAX_SIMPLE_TERMS)
        EQF_PUSH(sets->items, sets->count, s->arena, series);
    eqf_sort_term_sets(*sets);
    return EQF_OK;
}

/* Sets the lag of the last variable, and returns in *cost that of the equation's best terms. */
static eqf_status set_last_lag(double *cost, eqf_delay_regression *s, size_t equation, size_t field, double lag)
{
    size_t v = s->table.names.count - 1;
    const eqf_expr *definition = s->table.definitions[v];
    eqf_evaluate_delayed_field((double *)s->table.columns[v].values, s, field, lag);
    s->table.definitions[v] =
        eqf_rebuild_expr(definition, (const eqf_expr *[]){definition->args[0], eqf_number(lag, s->arena)}, s->arena);
    EQF_TRY(eqf_rank_delay_equation(s, equation));
    *cost = s->system.equations[equation].rhs.items->cost;
    return EQF_OK;
}

/* The scan's series is only roughly the function that replaces it, and so is its lag. A second lag would make up for
 * that error, so a pattern search removes it first. */
static eqf_status refine_last_lag(bool *has_moved, eqf_delay_regression *s, size_t equation,
                                  const eqf_lag_candidate *candidate)
{
    size_t field = candidate->profile->field;
    double lag = candidate->lag, step = fmin(REFINEMENT_PHASE / s->frequencies[field], lag / 8), best_cost, cost;
    EQF_TRY(set_last_lag(&best_cost, s, equation, field, lag));
    double initial_cost = best_cost;
    for (size_t k = 0; k < REFINEMENT_TRIALS; k++) {
        EQF_TRY(set_last_lag(&cost, s, equation, field, lag + step));
        if (cost < best_cost)
            best_cost = cost, lag += step;
        else
            step *= -0.6;
    }
    *has_moved = best_cost < initial_cost - MIN_GAIN;
    s->max_lag = fmax(s->max_lag, lag);
    return set_last_lag(&cost, s, equation, field, lag);
}

/* Adopts the best lag of `equation`, if that gains enough. Otherwise it leaves no candidates. */
static eqf_status scan_equation(eqf_lag_candidates *candidates, eqf_delay_regression *s, size_t equation)
{
    EQF_TRY(eqf_scan_lags(candidates, s, equation));
    if (!candidates->count || candidates->items->gain < MIN_GAIN) {
        candidates->count = 0;
        return EQF_OK;
    }
    EQF_TRY(adopt_lag(s, candidates->items));
    if (s->system.equations[equation].rhs.items->count <= 2 || !explains_target(s, equation))
        return EQF_OK;
    bool has_moved = false;
    EQF_TRY(search_tree_terms(s, equation));
    if (eqf_get_delay_misfit(s, equation) > MIN_MISFIT)
        EQF_TRY(refine_last_lag(&has_moved, s, equation, candidates->items));
    return has_moved ? search_tree_terms(s, equation) : EQF_OK;
}

static bool may_lack_delay(const eqf_delay_regression *s, size_t equation)
{
    return eqf_get_delay_misfit(s, equation) > MIN_MISFIT ||
           s->system.equations[equation].rhs.items->count > EQF_MAX_SIMPLE_TERMS ||
           (s->task->is_user_selected && s->max_lag == 0);
}

/* Scans the equations with the largest misfits, until one gains a lag. */
static eqf_status add_lag(eqf_lag_candidates *candidates, eqf_delay_regression *s)
{
    double limit = INFINITY;
    candidates->count = 0;
    for (size_t count = 0;
         count < MAX_SCANNED_EQUATIONS && !candidates->count && eqf_should_continue_search(s->task, s->system.method);
         count++) {
        double misfit = 0;
        size_t worst = s->system.equation_count;
        for (size_t e = 0; e < s->system.equation_count; e++)
            if (eqf_get_delay_misfit(s, e) > misfit && eqf_get_delay_misfit(s, e) < limit && may_lack_delay(s, e))
                misfit = eqf_get_delay_misfit(s, worst = e);
        if (worst == s->system.equation_count)
            break;
        EQF_TRY(scan_equation(candidates, s, worst));
        limit = misfit;
    }
    return EQF_OK;
}

/* Terms that absorbed the error of a scanned lag become needless at the estimator's lag. So a long equation with tree
 * terms, which come last in a set, is searched again there. */
static eqf_status repeat_tree_search(eqf_archive_entry *entry, eqf_delay_regression *s)
{
    bool is_repeated = false;
    for (size_t v = 0; v < s->table.names.count; v++) {
        const eqf_expr *definition = s->table.definitions[v];
        if (definition->function == &eqf_delay_function)
            eqf_evaluate_delayed_field(
                (double *)s->table.columns[v].values, s,
                eqf_find_string(s->data->variables.fields, s->data->field_count, definition->args[0]->name),
                definition->args[1]->value);
    }
    for (size_t e = 0; e < s->system.equation_count; e++) {
        eqf_term_pool *terms = &s->equations[e].terms;
        const eqf_term_set *best = s->system.equations[e].rhs.items;
        if (best->count < EQF_MAX_SIMPLE_TERMS ||
            eqf_find_dictionary_term(&terms->base, best->terms[best->count - 1].e) < terms->base.count)
            continue;
        terms->seeds.count = 0, is_repeated = true;
        EQF_TRY(search_tree_terms(s, e));
    }
    return is_repeated ? eqf_propose_ranked_system(entry, s->task, &s->system) : EQF_OK;
}

static eqf_status propose_if_promising(eqf_archive_entry *entry, const eqf_delay_regression *s)
{
    bool is_promising = s->max_lag > 0;
    *entry = (eqf_archive_entry){0};
    for (size_t e = 0; e < s->system.equation_count; e++)
        is_promising &= explains_target(s, e) || s->task->is_user_selected;
    return is_promising ? eqf_propose_ranked_system(entry, s->task, &s->system) : EQF_OK;
}

/* The likelihood separates lags far better than the regression, because a small error of the rate accumulates. So the
 * next minima of the first scan are fitted too, each as the only lag, if their equations are short. `base` is not yet
 * initialized. */
static eqf_status propose_rival_lags(bool is_noise_like, const eqf_delay_regression *base, int time_order,
                                     eqf_lag_candidates candidates)
{
    for (size_t i = 1; i < EQF_MIN(candidates.count, MAX_LAG_CANDIDATES) && !eqf_is_stop_requested(); i++) {
        const eqf_lag_candidate *candidate = &candidates.items[i];
        eqf_delay_regression s = *base;
        eqf_archive_entry entry;
        if (candidate->gain < MIN_GAIN || candidate->cost > candidates.items->cost + MAX_COST_DIFFERENCE)
            break;
        EQF_TRY(eqf_initialize_delay_regression(&s, time_order));
        EQF_TRY(adopt_lag(&s, candidate));
        size_t term_count = 0;
        for (size_t e = 0; e < s.system.equation_count; e++)
            term_count = EQF_MAX(term_count, s.system.equations[e].rhs.items->count);
        if (term_count > EQF_MAX_SIMPLE_TERMS + (size_t)!is_noise_like)
            continue;
        EQF_TRY(propose_if_promising(&entry, &s));
        is_noise_like |= entry.is_noise_like;
    }
    return EQF_OK;
}

/* Sets `is_sufficient` if the residuals are near the noise. */
static eqf_status search_time_order(bool *is_sufficient, const eqf_delay_regression *base, int time_order)
{
    eqf_delay_regression s = *base;
    eqf_archive_entry entry;
    eqf_lag_candidates first_candidates;
    double misfit = 0;
    EQF_TRY(eqf_initialize_delay_regression(&s, time_order));
    EQF_TRY(add_lag(&first_candidates, &s));
    eqf_lag_candidates candidates = first_candidates;
    for (size_t count = 1; candidates.count && count < MAX_LAGS; count++)
        EQF_TRY(add_lag(&candidates, &s));
    for (size_t e = 0; e < s.system.equation_count; e++)
        misfit = fmax(misfit, eqf_get_delay_misfit(&s, e));
    EQF_TRY(propose_if_promising(&entry, &s));
    if (entry.form && entry.score <= eqf_get_best_entry(s.task->archive).score)
        EQF_TRY(repeat_tree_search(&entry, &s));
    *is_sufficient = entry.is_noise_like || misfit < MIN_MISFIT * MIN_MISFIT;
    return *is_sufficient ? propose_rival_lags(entry.is_noise_like, base, time_order, first_candidates) : EQF_OK;
}

static eqf_status propose_delay_equations(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    eqf_delay_regression s = {task, task->archive->data, .system.method = self->name, .arena = scratch};
    bool is_sufficient;
    int order = task->options->time_order;
    EQF_TRY(eqf_create_gcv_smoother(&s.smoother, s.data, scratch));
    EQF_TRY(search_time_order(&is_sufficient, &s, order ? order : 1));
    bool tries_second_order =
        !order && !is_sufficient && task->selector->config.model_template->equation_count <= MAX_SECOND_ORDER_EQUATIONS;
    return tries_second_order ? search_time_order(&is_sufficient, &s, 2) : EQF_OK;
}

/* The solution of a delay equation has a breakpoint one lag after the start, which a step in time can imitate. */
static bool has_time_dependent_leader(const eqf_search_task *task)
{
    const eqf_system_estimate *estimate = eqf_get_best_entry(task->archive).estimate;
    return estimate && eqf_has_explicit_time(estimate->model->system);
}

static bool is_applicable(const eqf_search_task *task)
{
    return eqf_supports_sample_search(task) && task->data->field_count <= MAX_FIELDS &&
           (!eqf_has_simple_fit(task) || has_time_dependent_leader(task)) &&
           eqf_compute_relative_increment(task->data) < EQF_UNRESOLVED_INCREMENT;
}

const eqf_search_ops eqf_delay_search = {
    .name = "delay",
    .summary = "delayed states and inputs, by a scan of the lag",
    .is_applicable = is_applicable,
    .propose_models = propose_delay_equations,
};
