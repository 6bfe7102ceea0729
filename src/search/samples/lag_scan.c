#include "search/samples/lag_scan.h"

enum {
    LINEAR_GRID_SIZE = 40, /* later steps grow in proportion to the lag */
    COARSE_STEPS = 5,      /* halvings of the grid step */
    REFINEMENT_STEPS = 10,
    RUN_LENGTHS_PER_LAG = 3,
    MAX_EFFECTIVE_SCAN_ROWS = 60, /* fewer than in the final ranking, which favors the lags of sparse equations */
};
/* The typical step of the grid, in radians at the typical frequency of the delayed field. */
static const double GRID_PHASE = 0.3;
static const double SAME_LAG = 0.1; /* relative: nearer minima belong to one well */

/* One equation with a further variable, whose lag varies. */
typedef struct {
    const eqf_delay_regression *search;
    size_t equation, field;
    eqf_dictionary dictionary;
    double *values; /* [row]: the delayed field */
} lag_scan;

/* Considers sets of up to `max_terms` that read the delayed field, and are no finite difference. */
static eqf_status evaluate_lag(eqf_lag_trial *out, const lag_scan *scan, double lag, size_t max_terms)
{
    EQF_SCRATCH(scratch);
    const eqf_delay_regression *s = scan->search;
    eqf_term_sets sets;
    bool is_visited[EQF_MAX_TERMS + 1] = {0};
    eqf_evaluate_delayed_field(scan->values, s, scan->field, lag);
    EQF_TRY(
        eqf_rank_delay_terms(&sets, s, scan->equation, &scan->dictionary, fmax(lag, s->max_lag), max_terms, scratch));
    *out = (eqf_lag_trial){lag, .cost = INFINITY};
    for (size_t size = 0; size <= EQF_MAX_SCAN_TERMS; size++)
        out->size_costs[size] = INFINITY;
    for (const eqf_term_set *set = sets.items; set < sets.items + sets.count; set++) {
        size_t size = set->count;
        bool is_difference;
        if (size > EQF_MAX_SCAN_TERMS || is_visited[size] ||
            !eqf_reads_variable(set, &s->table, s->table.names.count - 1))
            continue;
        EQF_TRY(eqf_test_finite_difference(&is_difference, s, scan->equation, set, fmax(lag, s->max_lag)));
        is_visited[size] = !is_difference;
        out->has_difference[size] |= is_difference;
        out->size_costs[size] = is_difference ? INFINITY : set->cost;
        out->cost = fmin(out->cost, out->size_costs[size]);
    }
    return EQF_OK;
}

/* Minimizes the cost of `size` terms by a pattern search, since that has kinks where the best set changes. A lag that
 * ends beside a finite difference is no minimum, and gets an infinite cost. */
static eqf_status refine_lag(eqf_lag_trial *best, const lag_scan *scan, size_t size, double step, int first_step,
                             int last_step)
{
    eqf_lag_trial trial;
    bool is_on_boundary = false;
    for (int k = first_step; k <= last_step; k++)
        for (int sign = -1; sign <= 1; sign += 2) {
            EQF_TRY(evaluate_lag(&trial, scan, best->lag + sign * ldexp(step, -k), size));
            if (sign < 0)
                is_on_boundary = trial.has_difference[size] && !best->has_difference[size];
            if (trial.size_costs[size] < best->size_costs[size] && trial.lag > 0) {
                *best = trial;
                break;
            }
        }
    best->cost = is_on_boundary ? INFINITY : best->size_costs[size];
    return EQF_OK;
}

static int compare_lags(const void *left, const void *right)
{
    const eqf_lag_trial *a = left, *b = right;
    return eqf_compare_doubles(&a->lag, &b->lag);
}

/* The lowest local minimum of the costs of `size` terms that lies above `floor`, or NULL. */
static const eqf_lag_trial *find_minimum(const eqf_lag_profile *profile, size_t size, double floor)
{
    const eqf_lag_trial *trials = profile->trials, *best = NULL;
    for (size_t i = 0; i + 1 < profile->count; i++) {
        double cost = trials[i].size_costs[size];
        if (cost > floor && cost < (best ? best->size_costs[size] : INFINITY) &&
            !(i && cost >= trials[i - 1].size_costs[size]) && !(cost > trials[i + 1].size_costs[size]))
            best = &trials[i];
    }
    return best;
}

/* Short lags have narrow minima, since the present values can imitate them. */
static double get_grid_step(double lag, double typical_step)
{
    return fmax(fmin(fmax(lag / 12, typical_step / 3), typical_step), lag / LINEAR_GRID_SIZE);
}

/* Many terms fit fairly well at any lag, while the few true ones fit only very near theirs. So the minima of each
 * number of terms are refined separately: coarsely, and the best of them fully. Long sets have wide minima, so
 * their lowest suffices. */
static eqf_status compute_profile(eqf_lag_profile *out, const lag_scan *scan)
{
    const eqf_delay_regression *s = scan->search;
    double max_lag = 0;
    for (size_t k = 0; k < s->table.row_count; k++)
        max_lag = fmax(max_lag, s->elapsed_times[k] / RUN_LENGTHS_PER_LAG);
    double step = fmin(GRID_PHASE / s->frequencies[scan->field], max_lag / LINEAR_GRID_SIZE);
    size_t best_size = 0;
    eqf_lag_trial *best = NULL;
    *out = (eqf_lag_profile){.field = scan->field};
    for (double lag = get_grid_step(0, step); lag <= max_lag && out->count < EQF_MAX_LAG_GRID_SIZE && step > 0;
         out->count++) {
        EQF_TRY(evaluate_lag(&out->trials[out->count], scan, lag, EQF_MAX_SCAN_TERMS));
        lag += get_grid_step(lag, step);
    }
    for (size_t size = 1; size <= EQF_MAX_SCAN_TERMS; size++) {
        const eqf_lag_trial *minimum = NULL;
        for (size_t k = 0; k < (size <= EQF_MAX_SIMPLE_TERMS ? EQF_MINIMA_PER_SIZE : 1); k++) {
            minimum = find_minimum(out, size, minimum ? minimum->size_costs[size] : -INFINITY);
            if (!minimum)
                break;
            eqf_lag_trial trial = *minimum;
            EQF_TRY(refine_lag(&trial, scan, size, get_grid_step(trial.lag, step), 1, COARSE_STEPS));
            if (!isfinite(trial.cost))
                continue;
            out->minima[out->minimum_count++] = trial;
            if (!best || trial.cost < best->cost)
                best = &out->minima[out->minimum_count - 1], best_size = size;
        }
    }
    if (!best)
        return EQF_OK;
    EQF_TRY(refine_lag(best, scan, best_size, get_grid_step(best->lag, step), COARSE_STEPS + 1, REFINEMENT_STEPS));
    best->cost = best->size_costs[best_size];
    out->trials[out->count++] = *best;
    qsort(out->trials, out->count, sizeof *out->trials, compare_lags);
    return EQF_OK;
}

typedef struct {
    const eqf_delay_regression *search;
    size_t equation;
    eqf_lag_profile *profiles; /* [field] */
} field_scans;

/* Each scan has a copy of the table, to which it adds its variable. */
static eqf_status scan_field(void *context, size_t field)
{
    EQF_SCRATCH(scratch);
    const field_scans *scans = context;
    const eqf_sample_table *table = &scans->search->table;
    eqf_delay_regression s = *scans->search;
    lag_scan scan = {&s, scans->equation, .field = field};
    const eqf_expr *symbol;
    s.table = (eqf_sample_table){table->variables, .row_count = table->row_count};
    for (size_t v = 0; v < table->names.count; v++)
        EQF_TRY(eqf_add_table_variable(&s.table, table->names.items[v], table->definitions[v], table->columns[v].values,
                                       scratch));
    EQF_ALLOC(scan.values, table->row_count, scratch);
    EQF_TRY(eqf_add_delayed_variable(&symbol, &s.table, s.data->variables.fields[field], 1, scan.values, scratch));
    eqf_term_pool terms = s.equations[scan.equation].terms;
    eqf_term_sets baseline;
    eqf_lag_profile *profile = &scans->profiles[field];
    s.effective_count = fmin(s.effective_count, MAX_EFFECTIVE_SCAN_ROWS);
    EQF_TRY(eqf_list_pool_terms(&scan.dictionary, &terms, scratch));
    EQF_TRY(eqf_rank_delay_terms(&baseline, &s, scan.equation, &scan.dictionary, s.max_lag, 0, scratch));
    EQF_TRY(eqf_extend_sample_dictionary(&terms.base, &terms.base, symbol, &s.table, scratch));
    EQF_TRY(eqf_list_pool_terms(&scan.dictionary, &terms, scratch));
    EQF_TRY(compute_profile(profile, &scan));
    profile->baseline_cost = baseline.items->cost;
    return EQF_OK;
}

static int compare_candidates(const void *left, const void *right)
{
    const eqf_lag_candidate *a = left, *b = right;
    return eqf_compare_doubles(&a->cost, &b->cost);
}

static bool is_listed(eqf_lag_candidates list, const eqf_lag_candidate *candidate)
{
    for (const eqf_lag_candidate *other = list.items; other < list.items + list.count; other++)
        if (other->profile == candidate->profile && fabs(other->lag - candidate->lag) < SAME_LAG * other->lag)
            return true;
    return false;
}

eqf_status eqf_scan_lags(eqf_lag_candidates *out, const eqf_delay_regression *s, size_t equation)
{
    field_scans scans = {s, .equation = equation};
    eqf_lag_candidates all = {0};
    EQF_ALLOC(scans.profiles, s->data->field_count, s->arena);
    EQF_TRY(eqf_run_parallel(s->data->field_count, scan_field, &scans));
    for (const eqf_lag_profile *p = scans.profiles; p < scans.profiles + s->data->field_count; p++)
        for (const eqf_lag_trial *minimum = p->minima; minimum < p->minima + p->minimum_count; minimum++)
            EQF_PUSH(all.items, all.count, s->arena,
                     (eqf_lag_candidate){p, minimum->lag, minimum->cost, p->baseline_cost - minimum->cost});
    if (all.count)
        qsort(all.items, all.count, sizeof *all.items, compare_candidates);
    *out = (eqf_lag_candidates){.items = all.items};
    for (size_t i = 0; i < all.count; i++)
        if (!is_listed(*out, &all.items[i]))
            out->items[out->count++] = all.items[i];
    return EQF_OK;
}
