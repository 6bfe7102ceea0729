#include "search/samples/delay_regression.h"
#include "likelihood/square_root_filter.h"

#include <gsl/gsl_statistics_double.h>

enum {
    MAX_ROWS = 700,
    MAX_BASE_TERMS = 60,
    MIN_RUN_PER_MARGIN = 20,
    MAX_EFFECTIVE_ROWS = 150, /* the error of the smoother is systematic, and more rows would select terms for it */
};
static const double RESOLUTION = 5e-4;
/* See eqf_test_finite_difference. The distances are relative to the field's standard deviation. */
static const double MIN_DISTANCE = 0.5, MAX_NEAR_DISTANCE = 1.3, MAX_TERM_RATIO = 2.5;
/* A row in the history of a lag costs as if its residual variance were this many times the others'. */
static const double HISTORY_VARIANCE_RATIO = 8;

static eqf_status gather_rows(double **out, const eqf_delay_regression *s, eqf_jet jet)
{
    EQF_ALLOC(*out, s->table.row_count, s->arena);
    for (size_t r = 0, row = 0; r < s->data->run_count; r++) {
        const double *values = s->data->runs[r].values[jet.field];
        if (!s->data->fields[jet.field].is_input)
            EQF_TRY(eqf_evaluate_smoothed_jet(&values, s->smoother, r, jet));
        for (size_t i = 0; i < s->data->runs[r].size; i += s->stride)
            (*out)[row++] = values[i];
    }
    return EQF_OK;
}

/* Also sets the field's typical frequency: the root mean square of its rate over its standard deviation. */
static eqf_status create_signals(eqf_delay_regression *s, size_t field)
{
    const eqf_dataset *data = s->data;
    bool is_input = data->fields[field].is_input;
    double sum_squares = 0, duration = 0;
    for (size_t r = 0; r < data->run_count; r++) {
        eqf_axis times = data->runs[r].axes[0];
        const double *values = data->runs[r].values[field];
        if (!is_input)
            EQF_TRY(eqf_evaluate_smoothed_jet(&values, s->smoother, r, (eqf_jet){.field = field}));
        EQF_TRY(eqf_create_input_signal(&s->signals[r * data->field_count + field], times, values,
                                        is_input ? eqf_guess_interpolation(data, field) : EQF_SMOOTH_INPUT, s->arena));
        for (size_t i = 1; i < times.count; i++)
            sum_squares += pow(values[i] - values[i - 1], 2) / (times.coords[i] - times.coords[i - 1]);
        duration += eqf_get_axis_extent(times);
    }
    s->frequencies[field] = sqrt(sum_squares / duration) / eqf_get_variation(&data->fields[field]);
    return EQF_OK;
}

/* The noise of a derivative rises with the frequency. A leaky integrator for each order flattens it. */
static eqf_status create_rows(eqf_delay_regression *s)
{
    const eqf_dataset *data = s->data;
    double *times = NULL, frequency = 0;
    for (size_t f = 0; f < data->field_count; f++)
        frequency = data->fields[f].is_input ? frequency : fmax(frequency, s->frequencies[f]);
    s->stride = (eqf_count_samples(data) + MAX_ROWS - 1) / MAX_ROWS;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 0; i < run->size; i += s->stride) {
            const double *coords = run->axes[0].coords;
            size_t margin = (size_t)fmin(0.5 / s->leverage, (double)run->size / MIN_RUN_PER_MARGIN);
            size_t pole_count = s->table.row_count, time_count = s->table.row_count;
            EQF_PUSH(s->poles, pole_count, s->arena, i ? exp(frequency * (coords[i - s->stride] - coords[i])) : 0);
            EQF_PUSH(s->elapsed_times, time_count, s->arena,
                     i < margin || i + margin >= run->size ? -1 : coords[i] - coords[0]);
            EQF_PUSH(times, s->table.row_count, s->arena, coords[i]);
        }
    EQF_TRY(eqf_add_table_variable(&s->table, "t", NULL, times, s->arena));
    for (int order = 0; order < s->system.time_order; order++)
        for (size_t f = 0; f < data->field_count; f++) {
            eqf_jet jet = {f, {{(uint8_t)order}}};
            double *values;
            if (order && data->fields[f].is_input)
                continue;
            EQF_TRY(gather_rows(&values, s, jet));
            EQF_TRY(eqf_add_table_variable(&s->table, eqf_format_jet_name(jet, &data->variables, s->arena), NULL,
                                           values, s->arena));
        }
    return EQF_OK;
}

static double get_resolution(const eqf_delay_equation *equation)
{
    return equation->terms.tree_terms.count ? EQF_DELAY_TREE_RESOLUTION : RESOLUTION;
}

eqf_status eqf_create_delay_filter(eqf_whitening_filter *out, const eqf_delay_regression *s, double lag,
                                   eqf_arena *arena)
{
    out->poles = s->poles;
    EQF_ALLOC(out->scales, s->table.row_count, arena);
    for (size_t k = 0; k < s->table.row_count; k++)
        out->scales[k] = s->elapsed_times[k] >= lag;
    return EQF_OK;
}

eqf_status eqf_rank_delay_terms(eqf_term_sets *out, const eqf_delay_regression *s, size_t equation,
                                const eqf_dictionary *dictionary, double lag, size_t max_terms, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_delay_equation *e = &s->equations[equation];
    size_t row_count = s->table.row_count, user_limit = (size_t)s->task->options->most_terms;
    eqf_sample_regression regression = {dictionary, .resolution = get_resolution(e),
                                        .max_terms = user_limit ? user_limit : max_terms};
    eqf_whitening_filter filter;
    EQF_TRY(eqf_create_delay_filter(&filter, s, lag, scratch));
    regression.row_count = eqf_dot(filter.scales, filter.scales, row_count);
    regression.effective_count = s->effective_count * regression.row_count / (double)row_count;
    EQF_TRY(eqf_create_matrix(&regression.columns, dictionary->count + 1, row_count, scratch));
    EQF_TRY(eqf_evaluate_sample_terms(regression.columns, dictionary, &s->table));
    memcpy(eqf_get_row(regression.columns, dictionary->count), e->target, row_count * sizeof(double));
    for (int order = 0; order < s->system.time_order; order++)
        eqf_apply_whitening_filter(regression.columns, filter);
    EQF_TRY(eqf_rank_term_sets(out, &regression, arena));
    for (size_t i = 0; i < out->count; i++)
        out->items[i].cost +=
            (s->effective_count - regression.effective_count) * log(HISTORY_VARIANCE_RATIO * out->items[i].variance);
    eqf_sort_term_sets(*out);
    return EQF_OK;
}

/* The sum of the terms of `set` that read table variable `variable`. */
static const eqf_expr *sum_terms_of_variable(const eqf_term_set *set, const eqf_sample_table *table, size_t variable,
                                             eqf_arena *arena)
{
    const eqf_expr *sum = eqf_number(0, arena);
    for (size_t i = 0; i < set->count; i++)
        if (eqf_has_symbol(set->terms[i].e, table->names.items[variable]))
            sum = eqf_add(sum, eqf_scale(set->coefficients[i], set->terms[i].e, arena), arena);
    return sum;
}

/* The least root mean square distance of a delayed state from an earlier variable of the same field in `set`, over
 * the field's standard deviation. It is small for a short lag, and for one near a period. */
static double compute_min_distance(const eqf_delay_regression *s, const eqf_term_set *set, size_t variable, double lag)
{
    const eqf_sample_table *table = &s->table;
    const char *name = table->definitions[variable]->args[0]->name;
    const eqf_field *field = &s->data->fields[eqf_find_string(table->variables->fields, s->data->field_count, name)];
    double distance = INFINITY;
    for (size_t other = 0; other < variable && !field->is_input; other++) {
        double sum_squares = 0, count = 0;
        if (!eqf_has_symbol(table->definitions[other], name) || !eqf_reads_variable(set, table, other))
            continue;
        for (size_t k = 0; k < table->row_count; k++)
            if (s->elapsed_times[k] >= lag)
                sum_squares += pow(table->columns[other].values[k] - table->columns[variable].values[k], 2), count++;
        distance = fmin(distance, sqrt(sum_squares / count) / field->stddev);
    }
    return distance;
}

eqf_status eqf_test_finite_difference(bool *is_difference, const eqf_delay_regression *s, size_t equation,
                                      const eqf_term_set *set, double lag)
{
    EQF_SCRATCH(scratch);
    size_t count = s->table.row_count;
    *is_difference = false;
    for (size_t v = 0; v < s->table.names.count && !*is_difference; v++) {
        if (s->table.definitions[v]->kind == EQF_SYMBOL || !eqf_reads_variable(set, &s->table, v))
            continue;
        double distance = compute_min_distance(s, set, v, lag);
        *is_difference = distance < MIN_DISTANCE;
        if (*is_difference || distance > MAX_NEAR_DISTANCE)
            continue;
        const eqf_expr *sum = sum_terms_of_variable(set, &s->table, v, scratch);
        EQF_NEW(double, values, count, scratch);
        EQF_TRY(eqf_evaluate_expressions(&values, &sum, 1, s->table.names, s->table.columns, count));
        *is_difference =
            gsl_stats_sd(values, 1, count) > MAX_TERM_RATIO * gsl_stats_sd(s->equations[equation].target, 1, count);
    }
    return EQF_OK;
}

eqf_status eqf_rank_delay_equation(eqf_delay_regression *s, size_t equation)
{
    eqf_dictionary dictionary;
    EQF_TRY(eqf_list_pool_terms(&dictionary, &s->equations[equation].terms, s->arena));
    eqf_term_sets sets, *kept = &s->system.equations[equation].rhs;
    EQF_TRY(eqf_rank_delay_terms(&sets, s, equation, &dictionary, s->max_lag, 0, s->arena));
    *kept = (eqf_term_sets){0};
    for (size_t i = 0; i < sets.count; i++) {
        bool is_difference;
        EQF_TRY(eqf_test_finite_difference(&is_difference, s, equation, &sets.items[i], s->max_lag));
        if (!is_difference)
            EQF_PUSH(kept->items, kept->count, s->arena, sets.items[i]);
    }
    return EQF_OK;
}

static eqf_status add_equation(eqf_delay_regression *s, size_t field, const eqf_dictionary *dictionary)
{
    size_t index = s->system.equation_count;
    eqf_delay_equation *e = &s->equations[index];
    eqf_axis times = s->data->runs->axes[0];
    double row_interval = eqf_get_axis_extent(times) / (double)EQF_MAX(times.count - 1, 1) * (double)s->stride;
    EQF_PUSH(s->system.equations, s->system.equation_count, s->arena,
             (eqf_ranked_equation){field, .dictionary = &e->terms.base});
    EQF_TRY(gather_rows(&e->target, s, (eqf_jet){field, {{(uint8_t)s->system.time_order}}}));
    for (size_t i = 0; i < EQF_MIN(dictionary->count, MAX_BASE_TERMS); i++)
        EQF_PUSH(e->terms.base.terms, e->terms.base.count, s->arena, dictionary->terms[i]);
    EQF_TRY(eqf_rank_delay_equation(s, index));
    double scale = pow(row_interval, -2 * s->system.time_order);
    e->noise_variance = scale * pow(eqf_get_noise_scale(&s->data->fields[field]), 2) * s->leverage;
    e->signal_variance = scale * pow(s->data->fields[field].stddev, 2);
    return EQF_OK;
}

eqf_status eqf_initialize_delay_regression(eqf_delay_regression *s, int time_order)
{
    const eqf_dataset *data = s->data;
    eqf_dictionary dictionary;
    s->table = (eqf_sample_table){.variables = &data->variables};
    s->system = (eqf_ranked_system){s->system.method, &s->table, .time_order = time_order};
    EQF_TRY(eqf_create_sample_dictionary(&dictionary, s->task, &s->table, time_order, s->arena));
    EQF_TRY(eqf_own_json(s->arena, s->system.details = json_pack("{s[]}", "lag_profiles")));
    EQF_ALLOC(s->signals, data->run_count * data->field_count, s->arena);
    EQF_ALLOC(s->frequencies, data->field_count, s->arena);
    EQF_ALLOC(s->equations, data->field_count, s->arena);
    for (size_t f = 0; f < data->field_count; f++)
        EQF_TRY(create_signals(s, f));
    EQF_TRY(eqf_get_smoother_leverage(&s->leverage, s->smoother, 0));
    EQF_TRY(create_rows(s));
    s->effective_count =
        fmin((double)s->table.row_count * fmin(s->leverage * (double)s->stride, 1), MAX_EFFECTIVE_ROWS);
    s->system.simplification_margin = s->effective_count * log(2);
    for (size_t f = 0; f < data->field_count; f++)
        if (!data->fields[f].is_input)
            EQF_TRY(add_equation(s, f, &dictionary));
    return EQF_OK;
}

void eqf_evaluate_delayed_field(double *out, const eqf_delay_regression *s, size_t field, double lag)
{
    for (size_t r = 0; r < s->data->run_count; r++) {
        const eqf_piecewise_polynomial *signal = &s->signals[r * s->data->field_count + field];
        for (size_t i = 0; i < signal->knots.count; i += s->stride) {
            double values[EQF_VECTOR_WIDTH] = {fmax(signal->knots.coords[i] - lag, signal->knots.coords[0])};
            eqf_evaluate_piece(values, signal, eqf_find_interval(signal->knots, *values), 0, values, EQF_VECTOR_WIDTH);
            *out++ = *values;
        }
    }
}

double eqf_get_delay_misfit(const eqf_delay_regression *s, size_t equation)
{
    const eqf_delay_equation *e = &s->equations[equation];
    return s->system.equations[equation].rhs.items->variance /
           (e->noise_variance + pow(get_resolution(e), 2) * e->signal_variance);
}
