#include "search/samples/transition_regression.h"
#include "expr/grammar.h"
#include "optimize/geometric_search.h"

/* Later samples are left to the estimator. A map needs few, since its residual is small. */
enum { MAX_MAP_ROWS = 4000, MAX_TABLE_ENTRIES = 2000000, MAX_SDE_ROWS = 40000 };
enum { PASS_COUNT = 3, MAX_VARIANCE_TERMS = 3, MAX_VARIANCE_FORMS = 6 };
static const double MAX_VARIANCE_RATIO = 1e4, RESOLUTION = 1e-5;

static bool is_complete_sample(const eqf_dataset *data, const eqf_run *run, size_t sample)
{
    for (size_t f = 0; f < data->field_count; f++)
        if (!(eqf_get_weight(run, f, sample) > 0))
            return false;
    return true;
}

/* A map's step is the shortest interval, so a longer one holds missing rows. */
static void normalize_map_intervals(double *intervals, size_t count)
{
    double step = INFINITY;
    for (size_t k = 0; k < count; k++)
        step = intervals[k] > 0 ? fmin(step, intervals[k]) : step;
    for (size_t k = 0; k < count; k++)
        intervals[k] = intervals[k] > 0 && intervals[k] < 1.5 * step;
}

static eqf_status fill_table(eqf_transitions *t, const eqf_dataset *data, size_t row_count)
{
    EQF_NEW_MATRIX(values, data->field_count + 1, row_count, t->arena);
    EQF_ALLOC(t->intervals, t->table.row_count = row_count, t->arena);
    size_t row = 0;
    for (const eqf_run *run = data->runs; row < row_count; run++)
        for (size_t i = 0; i < run->size && row < row_count; i++, row++) {
            const double *times = run->axes[0].coords;
            for (size_t f = 0; f <= data->field_count; f++)
                EQF_AT(values, f, row) = f < data->field_count ? run->values[f][i] : times[i];
            if (i && is_complete_sample(data, run, i - 1) && is_complete_sample(data, run, i))
                t->intervals[row - 1] = times[i] - times[i - 1];
        }
    if (t->system.is_discrete)
        normalize_map_intervals(t->intervals, row_count);
    for (size_t f = 0; f <= data->field_count; f++)
        EQF_TRY(eqf_add_table_variable(&t->table, f < data->field_count ? data->variables.fields[f] : "t", NULL,
                                       eqf_get_row(values, f), t->arena));
    return EQF_OK;
}

static eqf_status initialize_equation(eqf_transition_equation *out, const eqf_transitions *t,
                                      const eqf_dictionary *dictionary)
{
    size_t count = t->table.row_count;
    *out = (eqf_transition_equation){.variance_ratio = 1};
    double **arrays[] = {&out->filter.poles, &out->filter.scales, &out->residuals,
                         &out->slopes,       &out->shape,         &out->innovations};
    for (size_t i = 0; i < EQF_COUNT(arrays); i++)
        EQF_ALLOC(*arrays[i], count, t->arena);
    for (size_t i = 0; i < dictionary->count; i++)
        EQF_PUSH(out->terms.base.terms, out->terms.base.count, t->arena, dictionary->terms[i]);
    double total = 0, used_count = 0;
    for (size_t k = 0; k < count; k++)
        total += t->intervals[k], used_count += t->intervals[k] > 0;
    for (size_t k = 0; k < count; k++)
        out->filter.scales[k] = t->intervals[k] > 0, out->shape[k] = t->intervals[k] * used_count / total;
    return EQF_OK;
}

eqf_status eqf_create_transitions(eqf_transitions *out, const eqf_search_task *task, const char *method,
                                  bool is_discrete, eqf_arena *arena)
{
    const eqf_dataset *data = task->archive->data;
    eqf_dictionary dictionary;
    *out = (eqf_transitions){task,
                             {.variables = &data->variables},
                             .system = {method, &out->table, 1, .is_discrete = is_discrete},
                             .arena = arena};
    EQF_TRY(eqf_create_sample_dictionary(&dictionary, task, &out->table, 1, arena));
    size_t max_rows = EQF_MIN(is_discrete ? MAX_MAP_ROWS : MAX_SDE_ROWS, MAX_TABLE_ENTRIES / (dictionary.count + 1));
    EQF_TRY(fill_table(out, data, EQF_MIN(eqf_count_samples(data), max_rows)));
    EQF_ALLOC(out->equations, data->field_count, arena);
    for (size_t f = 0; f < data->field_count; f++)
        if (!data->fields[f].is_input) {
            EQF_TRY(initialize_equation(&out->equations[out->system.equation_count], out, &dictionary));
            EQF_PUSH(out->system.equations, out->system.equation_count, arena, (eqf_ranked_equation){.field = f});
        }
    return EQF_OK;
}

/* Turns the values of a right-hand side into its contribution to each transition: the trapezoidal rule, unless it is a
 * map. */
static void integrate_over_intervals(double *values, const eqf_transitions *t)
{
    for (size_t k = 0; !t->system.is_discrete && k + 1 < t->table.row_count; k++)
        values[k] = 0.5 * (values[k] + values[k + 1]) * t->intervals[k];
}

void eqf_compute_transition_target(double *out, const eqf_transitions *t, size_t equation)
{
    const double *values = t->table.columns[t->system.equations[equation].field].values;
    for (size_t k = 0; k + 1 < t->table.row_count; k++)
        out[k] = values[k + 1] - (t->system.is_discrete ? 0 : values[k]);
}

static eqf_sample_regression describe_regression(const eqf_dictionary *dictionary, eqf_matrix columns,
                                                 eqf_whitening_filter filter, size_t max_terms)
{
    double count = 0;
    for (size_t k = 0; k < columns.column_count; k++)
        count += filter.scales[k] > 0;
    return (eqf_sample_regression){dictionary, columns, {0}, count, count, RESOLUTION, max_terms};
}

/* The trapezoidal rule reads the end of an interval, which holds the process noise. Least squares would then give the
 * Stratonovich drift, so the terms at the start of the interval serve as instruments. */
eqf_status eqf_rank_transition_terms(eqf_term_sets *out, const eqf_transitions *t, size_t equation,
                                     const eqf_term_pool *terms, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_whitening_filter filter = t->equations[equation].filter;
    EQF_NEW(eqf_dictionary, dictionary, 1, scratch);
    EQF_TRY(eqf_list_pool_terms(dictionary, terms, scratch));
    size_t count = dictionary->count, row_count = t->table.row_count;
    EQF_NEW_MATRIX(columns, count + 1, row_count, scratch);
    eqf_sample_regression regression =
        describe_regression(dictionary, columns, filter, (size_t)t->task->options->most_terms);
    EQF_TRY(eqf_evaluate_sample_terms(columns, dictionary, &t->table));
    eqf_compute_transition_target(eqf_get_row(columns, count), t, equation);
    if (!t->system.is_discrete) {
        EQF_TRY(eqf_create_matrix(&regression.instruments, count, row_count, scratch));
        for (size_t i = 0; i < count; i++) {
            eqf_multiply_elementwise(eqf_get_row(regression.instruments, i), eqf_get_row(columns, i), t->intervals,
                                     row_count);
            integrate_over_intervals(eqf_get_row(columns, i), t);
        }
        eqf_apply_whitening_filter(regression.instruments, filter);
    }
    eqf_apply_whitening_filter(columns, filter);
    return eqf_rank_term_sets(out, &regression, arena);
}

/* Limits each slope to that of the secant across the measurement noise. A term that varies within the noise has a far
 * steeper tangent, with which the filter would discard nearly every row. */
static eqf_status limit_slopes(const eqf_transitions *t, size_t equation, const eqf_expr *rhs)
{
    EQF_SCRATCH(scratch);
    const eqf_transition_equation *e = &t->equations[equation];
    const char *name = t->table.names.items[t->system.equations[equation].field];
    double noise = sqrt(e->measurement_variance);
    const eqf_expr *ends[2];
    for (size_t i = 0; i < EQF_COUNT(ends); i++) {
        const eqf_expr *shifted = eqf_add(eqf_symbol(name, scratch), eqf_number(i ? noise : -noise, scratch), scratch);
        ends[i] = eqf_substitute_symbols(rhs, &name, &shifted, 1, scratch);
    }
    EQF_NEW_MATRIX(values, 2, t->table.row_count, scratch);
    EQF_TRY(eqf_evaluate_expressions((double *[]){eqf_get_row(values, 0), eqf_get_row(values, 1)}, ends, 2,
                                     t->table.names, t->table.columns, t->table.row_count));
    for (size_t k = 0; k < t->table.row_count; k++) {
        double secant = (EQF_AT(values, 1, k) - EQF_AT(values, 0, k)) / (2 * noise);
        if (fabs(secant) < fabs(e->slopes[k]))
            e->slopes[k] = secant;
    }
    return EQF_OK;
}

static eqf_status compute_residuals(const eqf_transitions *t, size_t equation)
{
    EQF_SCRATCH(scratch);
    const eqf_transition_equation *e = &t->equations[equation];
    const eqf_ranked_equation *ranked = &t->system.equations[equation];
    size_t count = t->table.row_count;
    const eqf_expr *rhs = eqf_sum_term_set(ranked->rhs.items, scratch);
    EQF_NEW(double, values, count, scratch);
    EQF_TRY(eqf_evaluate_expressions(
        (double *[]){values, e->slopes},
        (const eqf_expr *[]){rhs, eqf_differentiate_expr(rhs, t->table.names.items[ranked->field], scratch)}, 2,
        t->table.names, t->table.columns, count));
    if (e->terms.tree_terms.count)
        EQF_TRY(limit_slopes(t, equation, rhs));
    integrate_over_intervals(values, t);
    eqf_compute_transition_target(e->residuals, t, equation);
    eqf_add_scaled(e->residuals, -1, values, count);
    for (size_t k = 0; k < count; k++) {
        double slope = isfinite(e->slopes[k]) ? e->slopes[k] : 0;
        e->slopes[k] = t->system.is_discrete ? slope : exp(fmin(slope * t->intervals[k], 1));
    }
    return EQF_OK;
}

/* Runs the Kalman filter in units of the measurement noise, whose variance it then estimates. Returns the deviance up
 * to a constant. */
static double run_noise_filter(eqf_transition_equation *e, const eqf_transitions *t, double variance_ratio)
{
    double innovation = 0, precision = 0, sum_squares = 0, total_precision = 0, count = 0, determinant = 1,
           deviance = 0;
    for (size_t k = 0; k < t->table.row_count; k++) {
        double slope = e->slopes[k];
        bool is_used = t->intervals[k] > 0;
        e->filter.poles[k] = slope * precision;
        innovation = is_used ? e->residuals[k] + slope * precision * innovation : 0;
        precision = is_used ? 1 / (1 + variance_ratio * e->shape[k] + slope * slope * (1 - precision)) : 0;
        e->filter.scales[k] = sqrt(precision);
        e->innovations[k] = is_used ? innovation * e->filter.scales[k] : NAN;
        sum_squares += innovation * innovation * precision, total_precision += precision, count += is_used;
        determinant *= is_used ? precision : 1;
        if (determinant < 1e-100) /* one logarithm serves many rows */
            deviance -= log(determinant), determinant = 1;
    }
    e->variance_ratio = variance_ratio;
    e->measurement_variance = fmax(sum_squares / count, 1e-300);
    e->mean_gain = 1 - total_precision / count;
    return deviance - log(determinant) + count * log(e->measurement_variance);
}

static double estimate_noise_levels(eqf_transition_equation *e, const eqf_transitions *t)
{
    static const double factors[] = {4, 2, M_SQRT2, 1.19};
    eqf_geometric_search search = {e->variance_ratio, .best_score = run_noise_filter(e, t, e->variance_ratio)};
    for (size_t i = 0; i < EQF_COUNT(factors); i++) {
        search = (eqf_geometric_search){search.best, search.best_score, factors[i], 1 / MAX_VARIANCE_RATIO,
                                        .max = MAX_VARIANCE_RATIO};
        while (eqf_advance_geometric_search(&search))
            eqf_record_trial_score(&search, run_noise_filter(e, t, search.trial));
    }
    return run_noise_filter(e, t, search.best);
}

/* Sets the shape to that of `variance`, and returns the mean over a transition. */
static eqf_status set_shape(double *mean, eqf_transition_equation *e, const eqf_transitions *t,
                            const eqf_term_set *variance)
{
    EQF_SCRATCH(scratch);
    const eqf_expr *sum = eqf_sum_term_set(variance, scratch);
    double total = 0, count = 0;
    EQF_TRY(eqf_evaluate_expressions(&e->shape, &sum, 1, t->table.names, t->table.columns, t->table.row_count));
    for (size_t k = 0; k < t->table.row_count; k++)
        total += e->shape[k] = fabs(e->shape[k]) * t->intervals[k], count += t->intervals[k] > 0;
    *mean = total / count;
    for (size_t k = 0; k < t->table.row_count; k++)
        e->shape[k] /= *mean;
    return EQF_OK;
}

/* A constant, and the magnitude and square of each field. */
static eqf_status list_variance_terms(eqf_dictionary *out, const eqf_transitions *t)
{
    const eqf_dataset *data = t->task->archive->data;
    *out = (eqf_dictionary){0};
    EQF_TRY(eqf_add_sample_term(out, eqf_number(1, t->arena), &t->table, t->arena));
    for (size_t f = 0; f < data->field_count; f++) {
        const eqf_expr *field = t->table.definitions[f];
        bool changes_sign = -data->fields[f].min > data->fields[f].stddev && data->fields[f].max > 0;
        EQF_TRY(eqf_add_sample_term(out, changes_sign ? eqf_call_builtin("abs", field, t->arena) : field, &t->table,
                                    t->arena));
        EQF_TRY(eqf_add_sample_term(out, eqf_pow_number(field, 2, t->arena), &t->table, t->arena));
    }
    return EQF_OK;
}

/* For given gains, the variance of an innovation is linear in the terms of g^2, which pass through the squared poles.
 * The target is the squared innovation less the part that measurement noise explains. */
static eqf_status regress_squared_innovations(eqf_term_sets *out, const eqf_transition_equation *e,
                                              const eqf_transitions *t)
{
    EQF_SCRATCH(scratch);
    eqf_dictionary dictionary;
    eqf_whitening_filter filter;
    size_t count = t->table.row_count;
    EQF_TRY(list_variance_terms(&dictionary, t));
    EQF_NEW_MATRIX(columns, dictionary.count + 1, count, scratch);
    EQF_CLONE(filter.poles, e->filter.poles, count, scratch);
    EQF_CLONE(filter.scales, e->filter.scales, count, scratch);
    eqf_multiply_elementwise(filter.poles, filter.poles, filter.poles, count);
    eqf_multiply_elementwise(filter.scales, filter.scales, filter.scales, count);
    EQF_TRY(eqf_evaluate_sample_terms(columns, &dictionary, &t->table));
    for (size_t i = 0; i < dictionary.count; i++)
        eqf_multiply_elementwise(eqf_get_row(columns, i), eqf_get_row(columns, i), t->intervals, count);
    double *target = eqf_get_row(columns, dictionary.count);
    eqf_add_scaled(target, e->variance_ratio * e->measurement_variance, e->shape, count);
    eqf_apply_whitening_filter(columns, filter);
    for (size_t k = 0; k < count; k++)
        target[k] += filter.scales[k] > 0 ? pow(e->innovations[k], 2) - e->measurement_variance : 0;
    eqf_sample_regression regression = describe_regression(&dictionary, columns, filter, MAX_VARIANCE_TERMS);
    return eqf_rank_term_sets(out, &regression, t->arena);
}

/* The regression supplies the forms, and the filter's likelihood ranks them. */
static eqf_status select_diffusion(eqf_transitions *t, size_t equation)
{
    eqf_transition_equation *e = &t->equations[equation];
    eqf_term_sets forms, *selected = &t->system.equations[equation].variance;
    double mean, initial_ratio = e->variance_ratio;
    const eqf_grammar *grammar;
    EQF_TRY(eqf_load_grammar(&grammar));
    EQF_TRY(regress_squared_innovations(&forms, e, t));
    *selected = (eqf_term_sets){0};
    for (eqf_term_set *form = forms.items; form < forms.items + forms.count; form++) {
        if (!form->count || (form->count > 1 && selected->count >= MAX_VARIANCE_FORMS / 2))
            continue;
        EQF_TRY(set_shape(&mean, e, t, form));
        e->variance_ratio = initial_ratio;
        form->cost = estimate_noise_levels(e, t);
        for (size_t i = 0; i < form->count; i++)
            form->coefficients[i] *= e->variance_ratio * e->measurement_variance / mean;
        const eqf_expr *diffusion =
            eqf_take_square_root(form->count > 1 ? eqf_sum_term_set(form, t->arena) : form->terms->e, t->arena);
        form->cost += 2 * eqf_compute_term_length(diffusion, grammar, t->table.variables) +
                      (double)form->count * log((double)t->table.row_count);
        if (isfinite(form->cost))
            EQF_PUSH(selected->items, selected->count, t->arena, *form);
    }
    if (!selected->count)
        return EQF_FAIL(EQF_NUMERICAL, "no diffusion of %s has a finite likelihood",
                        t->table.names.items[t->system.equations[equation].field]);
    eqf_sort_term_sets(*selected);
    EQF_TRY(set_shape(&mean, e, t, selected->items));
    e->variance_ratio = initial_ratio;
    estimate_noise_levels(e, t);
    return EQF_OK;
}

/* With a diffusion, the passes that suppose a constant one have run already. */
eqf_status eqf_fit_transition_equation(eqf_transitions *t, size_t equation, bool selects_diffusion)
{
    eqf_transition_equation *e = &t->equations[equation];
    for (int pass = selects_diffusion ? PASS_COUNT - 1 : 0; pass < PASS_COUNT; pass++) {
        if (selects_diffusion)
            EQF_TRY(select_diffusion(t, equation));
        EQF_TRY(eqf_rank_transition_terms(&t->system.equations[equation].rhs, t, equation, &e->terms, t->arena));
        EQF_TRY(compute_residuals(t, equation));
        estimate_noise_levels(e, t);
    }
    return selects_diffusion ? select_diffusion(t, equation) : EQF_OK;
}

bool eqf_has_dependence(const eqf_transitions *t)
{
    for (size_t e = 0; e < t->system.equation_count; e++) {
        const eqf_term_set *best = t->system.equations[e].rhs.items;
        for (size_t i = 0; i < best->count; i++)
            if (best->terms[i].e->kind != EQF_NUMBER)
                return true;
    }
    return false;
}
