/* Many hidden states are linear in themselves, given the measured fields x and the inputs u:
 *
 *     h_t = (rate + slope * z(x)) h + forcing(x, u),    x_t = dictionary terms + factor(x) h,
 *
 * where z is one standardized field. For a given rate and slope, h is a filter of the data plus one homogeneous
 * solution per run, so the equation of x is a linear regression in the weak form. */
#include "search/hidden/seeds.h"
#include "search/sparse/sparse_regression.h"
#include "weakform/test_functions.h"

enum {
    MAX_FIELDS = 4,
    MAX_DICTIONARY_TERMS = 16,
    MAX_RUNS = 12,
    MAX_COLUMNS = 2 * MAX_DICTIONARY_TERMS + MAX_RUNS + 1,
    ROWS_PER_TERM = 4,
    SAMPLES_PER_ROW = 3,
    MIN_ROWS = 8,
    MAX_DENSE_SEEDS = 4,
    MAX_SPARSE_SEEDS = 2,
    MAX_REFINED_HYPOTHESES = 8,
    MAX_EQUATION_TERMS = 6,
    REFINEMENT_LEVELS = 5,
    MAX_REFINEMENT_STEPS = 12,
};
/* In multiples of the typical frequency. A faster decay would make h a finite difference of x, which fits anything. */
static const double RATES[] = {0, -0.02, -0.07, -0.25, -0.6, -1.5}, SLOPES[] = {0.2, 0.5, 1.2, -0.2, -0.5, -1.2},
                    MAX_RATE = 3;
/* The reduction of chi2 that a term must give beyond its code length; the rows are correlated. */
static const double TERM_PENALTY = 15;

typedef struct {
    size_t output;
    size_t factor, modulator, forcing; /* two columns and a dictionary term; each SIZE_MAX if absent */
    double rate, slope, cost;
    bool is_sparse; /* the cost is that of the best few dictionary terms, and not of all */
} hidden_hypothesis;

typedef struct {
    const eqf_data_subset *subset;
    eqf_dictionary dictionary;
    size_t run_count, row_count, sample_count;
    eqf_test_function_basis bases[MAX_RUNS];
    eqf_matrix values;   /* [dictionary term][sample] */
    eqf_matrix filtered; /* [dictionary term, then the homogeneous solution][sample] */
    eqf_matrix product;  /* the same times the factor */
    eqf_matrix rows;     /* [filtered terms, dictionary terms, homogeneous solutions, target][row] */
    eqf_matrix targets;  /* [output][row] */
    eqf_arena *arena;
} hidden_regression;

static eqf_status create_regression_data(hidden_regression *r)
{
    const eqf_dataset *data = r->subset->data;
    r->run_count = EQF_MIN(data->run_count, MAX_RUNS);
    for (size_t k = 0; k < r->run_count; k++) {
        size_t size = data->runs[k].size,
               count = EQF_MIN(EQF_MAX(size / SAMPLES_PER_ROW, MIN_ROWS), eqf_get_max_test_function_count(size, 1));
        if (count < 2)
            return EQF_NUMERICAL;
        EQF_TRY(eqf_create_test_function_basis(&r->bases[k], data->runs[k].axes[0], count, 1, r->arena));
        r->row_count += count, r->sample_count += size;
    }
    EQF_TRY(eqf_build_dictionary(&r->dictionary, NULL, data, 1, r->arena));
    size_t n = r->dictionary.count =
        EQF_MIN(EQF_MIN(r->dictionary.count, MAX_DICTIONARY_TERMS), EQF_MAX(r->row_count / ROWS_PER_TERM, 2));
    EQF_TRY(eqf_create_matrix(&r->values, n, r->sample_count, r->arena));
    EQF_TRY(eqf_create_matrix(&r->filtered, n + 1, r->sample_count, r->arena));
    EQF_TRY(eqf_create_matrix(&r->product, n + 1, r->sample_count, r->arena));
    EQF_TRY(eqf_create_matrix(&r->rows, 2 * n + r->run_count + 1, r->row_count, r->arena));
    EQF_TRY(eqf_create_matrix(&r->targets, r->subset->output_count, r->row_count, r->arena));
    for (size_t k = 0, sample = 0, row = 0; k < r->run_count;
         sample += data->runs[k].size, row += r->bases[k++].count) {
        const eqf_run *run = &data->runs[k];
        const eqf_expr *terms[MAX_DICTIONARY_TERMS];
        double *outputs[MAX_DICTIONARY_TERMS];
        eqf_operand operands[MAX_FIELDS] = {0};
        for (size_t f = 0; f < data->field_count; f++)
            operands[f].values = run->values[f];
        for (size_t i = 0; i < n; i++)
            terms[i] = r->dictionary.terms[i].e, outputs[i] = eqf_get_row(r->values, i) + sample;
        EQF_TRY(eqf_evaluate_expressions(outputs, terms, n,
                                         (eqf_strings){(const char **)data->variables.fields, data->field_count},
                                         operands, run->size));
        eqf_multiply_matrices(eqf_view_submatrix(r->rows, n, row, n, r->bases[k].count), 1,
                              eqf_view_submatrix(r->values, 0, sample, n, run->size), EQF_NO_TRANSPOSE,
                              r->bases[k].splines[0], EQF_TRANSPOSE, 0);
        for (size_t j = 0; j < r->subset->output_count; j++)
            eqf_multiply_matrices(eqf_view_submatrix(r->targets, j, row, 1, r->bases[k].count), 1,
                                  eqf_view_matrix(run->values[r->subset->outputs[j]], 1, run->size), EQF_NO_TRANSPOSE,
                                  r->bases[k].splines[1], EQF_TRANSPOSE, 0);
    }
    return EQF_OK;
}

/* Solves the equation of h for each forcing by the exponential trapezoidal rule, and projects factor * h. */
static void compute_hidden_rows(const hidden_regression *r, const hidden_hypothesis *h)
{
    const eqf_dataset *data = r->subset->data;
    size_t n = r->dictionary.count, modulator = h->modulator == SIZE_MAX ? 0 : h->modulator;
    double mean = data->fields[modulator].mean, slope = h->slope / eqf_get_variation(&data->fields[modulator]);
    for (size_t k = 0, sample = 0, row = 0; k < r->run_count; row += r->bases[k++].count) {
        const eqf_run *run = &data->runs[k];
        const double *times = run->axes[0].coords, *z = run->values[modulator];
        for (size_t i = 0; i < run->size; i++, sample++) {
            double step = i ? times[i] - times[i - 1] : 0,
                   decay = i ? exp(step * (h->rate + slope * ((z[i] + z[i - 1]) / 2 - mean))) : 0,
                   factor = h->factor == SIZE_MAX ? 1 : run->values[h->factor][i];
            for (size_t j = 0; j <= n; j++) {
                double *value = &EQF_AT(r->filtered, j, sample);
                *value = !i ? j == n
                         : j == n
                             ? fmax(decay * value[-1], 1e-100)
                             : decay * value[-1] +
                                   step / 2 * (decay * EQF_AT(r->values, j, sample - 1) + EQF_AT(r->values, j, sample));
                EQF_AT(r->product, j, sample) = factor * *value;
            }
        }
        eqf_matrix splines = r->bases[k].splines[0];
        for (size_t i = 0; i < splines.row_count; i++) { /* each test function has a short support */
            const double *spline = eqf_get_row(splines, i);
            size_t first = 0, end = run->size;
            while (first + 1 < end && spline[first] == 0)
                first++;
            while (end > first && spline[end - 1] == 0)
                end--;
            for (size_t j = 0; j <= n; j++)
                EQF_AT(r->rows, j < n ? j : 2 * n + k, row + i) =
                    eqf_dot(spline + first, eqf_get_row(r->product, j) + sample - run->size + first, end - first);
        }
    }
    eqf_count_operations(r->sample_count * (n + 1));
}

/* The regression of one output on columns[0..count) of the rows, with the last `fixed_count` of them projected out. */
static eqf_status create_output_regression(eqf_regression *out, const hidden_regression *r, size_t output,
                                           const size_t *columns, size_t count, size_t fixed_count, double variance,
                                           eqf_arena *arena)
{
    EQF_NEW_MATRIX(rows, count + 1, r->row_count, arena);
    EQF_NEW_MATRIX(gram, count + 1, count + 1, arena);
    for (size_t i = 0; i <= count; i++)
        memcpy(eqf_get_row(rows, i), i < count ? eqf_get_row(r->rows, columns[i]) : eqf_get_row(r->targets, output),
               r->row_count * sizeof(double));
    eqf_compute_gram(gram, rows, EQF_NO_TRANSPOSE, 0);
    return eqf_create_regression(out, gram, fixed_count, variance, NULL, arena);
}

/* On a narrow range of states, all dictionary terms together make many forcings fit alike, but few do so with few
 * terms. `variance` is that of a row. */
static eqf_status score_sparse_hypothesis(hidden_hypothesis *h, const hidden_regression *r, const size_t *columns,
                                          double variance, double baseline, eqf_arena *arena)
{
    size_t n = r->dictionary.count;
    eqf_regression regression;
    eqf_support_list supports = {0};
    EQF_TRY(create_output_regression(&regression, r, h->output, columns, 2 * n + r->run_count, r->run_count, variance,
                                     arena));
    for (size_t i = 0; i < 2 * n; i++)
        regression.penalties[i] += TERM_PENALTY + r->dictionary.terms[i % n].penalty;
    regression.max_terms = MAX_EQUATION_TERMS;
    EQF_TRY(eqf_best_subset.propose_supports(&supports, &regression, arena));
    h->cost = INFINITY;
    for (const eqf_support *s = supports.items; s && s < supports.items + supports.count; s++) {
        double penalty = 0;
        for (size_t i = 0; i < s->count; i++)
            penalty += regression.penalties[s->columns[i]];
        double cost = (double)r->row_count * log((s->cost - penalty) * variance / baseline) + penalty;
        if (s->count > 1 && s->columns[0] < n && s->columns[1] >= n && cost < h->cost)
            h->cost = cost, h->forcing = s->columns[0];
    }
    return EQF_OK;
}

/* Sets the best forcing, and the cost relative to the dictionary alone. A modulated state has none. */
static eqf_status score_hypothesis(hidden_hypothesis *h, const hidden_regression *r, double baseline)
{
    EQF_SCRATCH(scratch);
    size_t n = r->dictionary.count, columns[MAX_COLUMNS];
    eqf_regression regression;
    for (size_t i = 0; i < 2 * n + r->run_count; i++)
        columns[i] = i;
    compute_hidden_rows(r, h);
    EQF_TRY(create_output_regression(&regression, r, h->output, columns, 2 * n + r->run_count, n + r->run_count, 1,
                                     scratch));
    if (h->is_sparse)
        return score_sparse_hypothesis(h, r, columns, fabs(regression.target_norm2) / (double)r->row_count, baseline,
                                       scratch);
    double row_count = (double)r->row_count, penalty = h->modulator == SIZE_MAX ? 0 : TERM_PENALTY;
    h->forcing = SIZE_MAX, h->cost = row_count * log(fabs(regression.target_norm2) / baseline) + penalty;
    for (size_t j = 0; h->modulator == SIZE_MAX && j < n; j++) {
        double cost =
            row_count * log(fabs(regression.target_norm2 - pow(regression.target_products[j], 2)) / baseline) +
            TERM_PENALTY + r->dictionary.terms[j].penalty;
        if (cost < h->cost)
            h->cost = cost, h->forcing = j;
    }
    h->cost = isfinite(h->cost) ? h->cost : INFINITY;
    return EQF_OK;
}

static eqf_status try_rates(hidden_hypothesis *best, const hidden_regression *r, double rate, double slope,
                            double baseline)
{
    hidden_hypothesis trial = *best;
    trial.rate = rate, trial.slope = slope;
    if (fabs(rate) > MAX_RATE * r->subset->frequency)
        return EQF_OK;
    EQF_TRY(score_hypothesis(&trial, r, baseline));
    *best = trial.cost < best->cost ? trial : *best;
    return EQF_OK;
}

/* A compass search from the best point of the grid. */
static eqf_status refine_rates(hidden_hypothesis *h, const hidden_regression *r, double baseline)
{
    double step = 0.4;
    for (int level = 0, step_count = 0; level < REFINEMENT_LEVELS && step_count < MAX_REFINEMENT_STEPS; step_count++) {
        double cost = h->cost,
               rate_step = step * fmax(fabs(h->rate), 0.2 * fabs(h->slope) + 0.01 * r->subset->frequency);
        for (int sign = -1; sign <= 1; sign += 2) {
            EQF_TRY(try_rates(h, r, h->rate + sign * rate_step, h->slope, baseline));
            if (h->modulator != SIZE_MAX)
                EQF_TRY(try_rates(h, r, h->rate, h->slope * (1 + sign * step), baseline));
        }
        if (h->cost > cost - 1)
            level++, step /= 2;
    }
    return EQF_OK;
}

/* Chooses the dictionary terms of one output, and adds them to the structure. The `fixed` columns are in every fit, and
 * receive their coefficients. */
static eqf_status add_sparse_equation(eqf_structure *s, double *fixed_coefficients, const hidden_regression *r,
                                      size_t output, const size_t *fixed, size_t fixed_count)
{
    EQF_SCRATCH(scratch);
    size_t n = r->dictionary.count, columns[MAX_COLUMNS];
    eqf_regression regression;
    eqf_support_list supports = {0};
    for (size_t i = 0; i < n + fixed_count; i++)
        columns[i] = i < n ? n + i : fixed[i - n];
    EQF_TRY(create_output_regression(&regression, r, output, columns, n + fixed_count, n + fixed_count, 1, scratch));
    double variance =
        fabs(regression.target_norm2) / fmax((double)r->row_count - (double)(n + fixed_count), 1) + 1e-300;
    EQF_TRY(create_output_regression(&regression, r, output, columns, n + fixed_count, fixed_count, variance, scratch));
    for (size_t i = 0; i < n; i++)
        regression.penalties[i] += TERM_PENALTY + r->dictionary.terms[i].penalty;
    regression.max_terms = MAX_EQUATION_TERMS;
    EQF_TRY(eqf_best_subset.propose_supports(&supports, &regression, scratch));
    eqf_support best = {.cost = regression.target_norm2};
    for (size_t i = 0; i < supports.count; i++)
        best = supports.items[i].cost < best.cost ? supports.items[i] : best;
    size_t term_count = best.count;
    double coefficients[EQF_MAX_TERMS];
    EQF_TRY(create_output_regression(&regression, r, output, columns, n + fixed_count, 0, 1, scratch));
    for (size_t i = 0; i < n + fixed_count; i++)
        EQF_AT(regression.gram, i, i) += 1e-12;
    for (size_t i = 0; i < fixed_count; i++)
        best = eqf_add_support_column(best, n + i);
    eqf_fit_support(&best, coefficients, &regression);
    for (size_t i = 0; i < best.count; i++)
        if (i >= term_count)
            fixed_coefficients[i - term_count] = coefficients[i];
        else
            EQF_TRY(eqf_add_structure_term(
                s,
                (eqf_structure_term){output,
                                     eqf_convert_to_components(r->dictionary.terms[best.columns[i]].e, s, r->arena),
                                     .coefficient = coefficients[i]},
                r->arena));
    return EQF_OK;
}

static eqf_status add_named_term(eqf_structure *s, size_t equation, const eqf_expr *e, double coefficient,
                                 bool is_pinned, eqf_arena *arena)
{
    return eqf_add_structure_term(
        s, (eqf_structure_term){equation, eqf_convert_to_components(e, s, arena), coefficient, .is_pinned = is_pinned},
        arena);
}

/* `coefficients` are those of each run's homogeneous solution, then that of the forcing. h is made positive on average.
 */
static eqf_status add_hidden_state(eqf_structure *s, const hidden_regression *r, const hidden_hypothesis *h,
                                   const double *coefficients)
{
    const eqf_dataset *data = r->subset->data;
    eqf_arena *arena = r->arena;
    double sum = 0, sum_squares = 0, count = (double)r->sample_count, gain = coefficients[r->run_count], rate = h->rate;
    for (size_t k = 0, sample = 0; k < r->run_count; k++)
        for (size_t i = 0; i < data->runs[k].size; i++, sample++) {
            double value = coefficients[k] * EQF_AT(r->filtered, r->dictionary.count, sample) +
                           (h->forcing == SIZE_MAX ? 0 : gain * EQF_AT(r->filtered, h->forcing, sample));
            sum += value, sum_squares += value * value;
        }
    double sign = sum < 0 ? -1 : 1, variance = sum_squares / count - pow(sum / count, 2);
    size_t component = s->component_count,
           state = eqf_add_structure_state(s, 1, fabs(sum) / count, sqrt(fmax(variance, 1e-4 * sum_squares / count)));
    const eqf_expr *symbol = eqf_create_component_symbol(component, arena), *entry = symbol;
    for (size_t k = 0; k < r->run_count; k++)
        s->initial_states[k][component] = sign * coefficients[k];
    if (h->factor != SIZE_MAX)
        entry = eqf_mul(symbol, eqf_symbol(data->variables.fields[h->factor], arena), arena);
    EQF_TRY(add_named_term(s, h->output, entry, sign, true, arena));
    if (h->forcing != SIZE_MAX)
        EQF_TRY(add_named_term(s, state, r->dictionary.terms[h->forcing].e, sign * gain, false, arena));
    if (h->modulator != SIZE_MAX) {
        double slope = h->slope / eqf_get_variation(&data->fields[h->modulator]);
        rate -= slope * data->fields[h->modulator].mean;
        EQF_TRY(add_named_term(s, state,
                               eqf_mul(symbol, eqf_symbol(data->variables.fields[h->modulator], arena), arena), slope,
                               false, arena));
    }
    return add_named_term(s, state, symbol, rate, false, arena);
}

/* Without a hypothesis, the seed has no hidden state. */
static eqf_status add_seed(eqf_structure_list *out, const hidden_regression *r, const hidden_hypothesis *h)
{
    eqf_structure s;
    size_t fixed[MAX_RUNS + 1] = {0};
    double coefficients[MAX_RUNS + 1] = {0};
    EQF_TRY(eqf_create_structure(&s, r->subset, r->arena));
    for (size_t j = 0; j < r->subset->output_count; j++)
        EQF_TRY(eqf_add_measured_state(&s, j, 1, r->arena));
    for (size_t k = 0; h && k <= r->run_count; k++)
        fixed[k] = k < r->run_count ? 2 * r->dictionary.count + k : h->forcing;
    if (h)
        compute_hidden_rows(r, h);
    for (size_t j = 0; j < r->subset->output_count; j++)
        EQF_TRY(add_sparse_equation(&s, coefficients, r, j, fixed,
                                    h && h->output == j ? r->run_count + (h->forcing != SIZE_MAX) : 0));
    if (h)
        EQF_TRY(add_hidden_state(&s, r, h, coefficients));
    if (isnormal(s.components[s.component_count - 1].stddev))
        EQF_PUSH(out->items, out->count, r->arena, s);
    return EQF_OK;
}

static int compare_hypotheses(const void *a, const void *b)
{
    return eqf_compare_doubles(&((const hidden_hypothesis *)a)->cost, &((const hidden_hypothesis *)b)->cost);
}

static eqf_status scan_rates(hidden_hypothesis *h, const hidden_regression *r, double baseline)
{
    for (size_t i = 0; i < EQF_COUNT(RATES); i += h->modulator == SIZE_MAX ? 1 : 2)
        for (size_t k = 0; k < (h->modulator == SIZE_MAX ? 1 : EQF_COUNT(SLOPES)); k++)
            EQF_TRY(try_rates(h, r, RATES[i] * r->subset->frequency,
                              h->modulator == SIZE_MAX ? 0 : SLOPES[k] * r->subset->frequency, baseline));
    return EQF_OK;
}

/* Scans each output, factor and modulator, refines the best hypotheses, and adds the best of those as seeds. A sparse
 * cost has narrow minima, so each of its rates is a hypothesis. */
static eqf_status add_best_hypotheses(eqf_structure_list *out, const hidden_regression *r, const double *baselines,
                                      bool is_sparse, size_t seed_count)
{
    hidden_hypothesis *hypotheses = NULL;
    size_t count = 0, choice_count = r->subset->data->field_count + 1;
    for (size_t j = 0; j < r->subset->output_count; j++)
        for (size_t k = 0; k < choice_count * (is_sparse ? EQF_COUNT(RATES) : choice_count); k++) {
            hidden_hypothesis h = {j, k % choice_count - 1, is_sparse ? SIZE_MAX : k / choice_count - 1,
                                   .cost = INFINITY, .is_sparse = is_sparse};
            EQF_TRY(is_sparse ? try_rates(&h, r, RATES[k / choice_count] * r->subset->frequency, 0, baselines[j])
                              : scan_rates(&h, r, baselines[j]));
            if (isfinite(h.cost))
                EQF_PUSH(hypotheses, count, r->arena, h);
        }
    for (int pass = 0; count && pass < 2; pass++) {
        qsort(hypotheses, count, sizeof *hypotheses, compare_hypotheses);
        count = EQF_MIN(count, pass ? seed_count : MAX_REFINED_HYPOTHESES);
        for (hidden_hypothesis *h = hypotheses; h < hypotheses + count; h++)
            EQF_TRY(pass ? add_seed(out, r, h) : refine_rates(h, r, baselines[h->output]));
    }
    return EQF_OK;
}

eqf_status eqf_add_regression_seeds(eqf_structure_list *out, const eqf_data_subset *subset, eqf_arena *arena)
{
    hidden_regression r = {subset, .arena = arena};
    size_t columns[MAX_DICTIONARY_TERMS];
    double baselines[MAX_FIELDS] = {0};
    eqf_status status = subset->data->field_count <= MAX_FIELDS ? create_regression_data(&r) : EQF_NUMERICAL;
    if (status != EQF_OK)
        return status == EQF_NO_MEMORY ? status : EQF_OK;
    for (size_t i = 0; i < r.dictionary.count; i++)
        columns[i] = r.dictionary.count + i;
    for (size_t j = 0; j < subset->output_count; j++) {
        eqf_regression regression;
        EQF_TRY(
            create_output_regression(&regression, &r, j, columns, r.dictionary.count, r.dictionary.count, 1, arena));
        baselines[j] = fabs(regression.target_norm2);
    }
    EQF_TRY(add_best_hypotheses(out, &r, baselines, false, MAX_DENSE_SEEDS));
    EQF_TRY(add_best_hypotheses(out, &r, baselines, true, MAX_SPARSE_SEEDS));
    return add_seed(out, &r, NULL);
}
