#include "data/spline_smoother.h"
#include "data/run_partition.h"
#include "linalg/dense.h"
#include "linalg/bspline.h"
#include "optimize/geometric_search.h"

#include <lapacke.h>

typedef struct {
    eqf_spline_basis basis;
    size_t basis_size, *spans; /* the number of basis functions, and each sample's span */
    double *values;            /* [sample][degree + 1] */
    double *factor;            /* the normal matrix's Cholesky factor: [function][distance below the diagonal] */
} axis_fit;

typedef struct {
    const char *symbol;
    const double *values;
} smoothed_symbol;

typedef struct {
    axis_fit axes[EQF_MAX_AXES];
    double **coefficients; /* [field] */
    smoothed_symbol *cache;
    size_t cache_count;
} run_fit;

struct eqf_spline_smoother {
    const eqf_dataset *data;
    double *const *sources;
    double bandwidth[EQF_MAX_AXES];
    run_fit *runs;
    eqf_arena *arena;
};

eqf_status eqf_create_spline_smoother(eqf_spline_smoother **out, const eqf_dataset *data, double *const *sources,
                                      eqf_arena *arena)
{
    EQF_ALLOC(*out, 1, arena);
    **out = (eqf_spline_smoother){data, sources, .arena = arena};
    memcpy((*out)->bandwidth, data->bandwidth, sizeof data->bandwidth);
    EQF_ALLOC((*out)->runs, data->run_count, arena);
    return EQF_OK;
}

typedef struct {
    const eqf_spline_smoother *smoother;
    eqf_smoother_task *task;
    void *context;
} smoother_loop;

static eqf_status process_run(void *context, size_t run, eqf_arena *arena)
{
    const smoother_loop *loop = context;
    eqf_spline_smoother view = *loop->smoother;
    view.arena = arena;
    return loop->task(loop->context, &view, run, arena);
}

eqf_status eqf_process_smoother_runs(eqf_spline_smoother *smoother, eqf_smoother_task *task, void *context)
{
    return eqf_process_runs(smoother->data, process_run, &(smoother_loop){smoother, task, context}, smoother->arena);
}

static eqf_status cache_run_operand(void *context, eqf_spline_smoother *smoother, size_t run,
                                    __attribute__((unused)) eqf_arena *arena)
{
    return eqf_get_smoother_operand(&(eqf_operand){0}, smoother, run, *(const char **)context);
}

eqf_status eqf_cache_smoother_operand(eqf_spline_smoother *smoother, const char *symbol)
{
    return eqf_process_smoother_runs(smoother, cache_run_operand, &symbol);
}

/* Knots follow the sample density, with wider end spans as in the not-a-knot rule, so the fit is nonsingular. */
static eqf_status choose_knots(axis_fit *fit, eqf_axis axis, double bandwidth, size_t degree, eqf_arena *arena)
{
    degree = EQF_MIN(degree, axis.count - 1);
    /* A spline needs about 20% more basis functions than a cosine series to represent the same modes. */
    fit->basis_size = EQF_MIN((size_t)(1.2 * bandwidth * (double)axis.count) + degree + 2, axis.count);
    size_t span_count = fit->basis_size - degree;
    EQF_NEW(double, breakpoints, span_count + 1, arena);
    breakpoints[0] = axis.coords[0];
    breakpoints[span_count] = axis.coords[axis.count - 1] + (axis.count == 1);
    for (size_t j = 1; j < span_count; j++) {
        double position =
            ((double)j + 0.5 * ((double)degree - 1)) * (double)(axis.count - 1) / (double)(fit->basis_size - 1);
        size_t i = (size_t)position;
        breakpoints[j] = axis.coords[i] + (position - (double)i) * (axis.coords[i + 1] - axis.coords[i]);
    }
    return eqf_create_spline_basis(&fit->basis, breakpoints, span_count, degree, arena);
}

static eqf_status prepare_axis(axis_fit *fit, eqf_axis axis, double bandwidth, size_t degree, eqf_arena *arena)
{
    EQF_TRY(choose_knots(fit, axis, bandwidth, degree, arena));
    size_t size = fit->basis.degree + 1;
    EQF_ALLOC(fit->spans, axis.count, arena);
    EQF_ALLOC(fit->values, axis.count * size, arena);
    EQF_ALLOC(fit->factor, fit->basis_size * size, arena);
    for (size_t i = 0, span = 0; i < axis.count; i++) {
        while (span + 1 < fit->basis.span_count && axis.coords[i] >= fit->basis.breakpoints[span + 1])
            span++;
        double *b = fit->values + i * size;
        eqf_evaluate_spline_basis(b, &fit->basis, fit->spans[i] = span, axis.coords[i], 0);
        for (size_t j = 0; j < size; j++)
            for (size_t k = j; k < size; k++)
                fit->factor[(span + j) * size + k - j] += b[j] * b[k] * (j == k ? 1 + 1e-14 : 1);
    }
    if (LAPACKE_dpbtrf_work(LAPACK_COL_MAJOR, 'L', (int)fit->basis_size, (int)size - 1, fit->factor, (int)size))
        return EQF_FAIL(
            EQF_NUMERICAL,
            "the spline normal matrix is not positive definite: the spacing of the %zu samples is too nonuniform",
            axis.count);
    return EQF_OK;
}

static eqf_status prepare_run(eqf_spline_smoother *smoother, size_t r)
{
    run_fit *run = &smoother->runs[r];
    if (run->coefficients)
        return EQF_OK;
    for (size_t a = 0; a < smoother->data->axis_count; a++) /* space needs derivatives of higher order than time */
        EQF_TRY(prepare_axis(&run->axes[a], smoother->data->runs[r].axes[a], smoother->bandwidth[a], a ? 7 : 5,
                             smoother->arena));
    EQF_ALLOC(run->coefficients, smoother->data->field_count, smoother->arena);
    return EQF_OK;
}

static inline void add_scaled_row(double *restrict target, double scale, const double *restrict source, size_t count)
{
    for (size_t i = 0; i < count; i++)
        target[i] += scale * source[i];
}

/* Least squares along the rows, for every column at once. */
EQF_VECTOR_CLONES static void solve_coefficients(eqf_matrix out, const axis_fit *fit, eqf_matrix in)
{
    size_t size = fit->basis.degree + 1, n = in.column_count;
    for (size_t i = 0; i < in.row_count; i++)
        for (size_t k = 0; k < size; k++)
            add_scaled_row(eqf_get_row(out, fit->spans[i] + k), fit->values[i * size + k], eqf_get_row(in, i), n);
    for (size_t j = 0; j < out.row_count; j++) {
        for (size_t c = 0; c < n; c++)
            EQF_AT(out, j, c) /= fit->factor[j * size];
        for (size_t k = 1; k < size && j + k < out.row_count; k++)
            add_scaled_row(eqf_get_row(out, j + k), -fit->factor[j * size + k], eqf_get_row(out, j), n);
    }
    for (size_t j = out.row_count; j-- > 0;) {
        for (size_t k = 1; k < size && j + k < out.row_count; k++)
            add_scaled_row(eqf_get_row(out, j), -fit->factor[j * size + k], eqf_get_row(out, j + k), n);
        for (size_t c = 0; c < n; c++)
            EQF_AT(out, j, c) /= fit->factor[j * size];
    }
}

EQF_VECTOR_CLONES static void evaluate_along_axis(eqf_matrix out, const axis_fit *fit, eqf_axis axis, int order,
                                                  eqf_matrix in)
{
    size_t size = fit->basis.degree + 1;
    for (size_t i = 0; i < out.row_count; i++) {
        double derivatives[EQF_MAX_SPLINE_DEGREE + 1];
        if (order)
            eqf_evaluate_spline_basis(derivatives, &fit->basis, fit->spans[i], axis.coords[i], order);
        const double *b = order ? derivatives : fit->values + i * size;
        for (size_t k = 0; k < size; k++)
            add_scaled_row(eqf_get_row(out, i), b[k], eqf_get_row(in, fit->spans[i] + k), in.column_count);
    }
}

/* Maps samples to coefficients, or coefficients to derivatives if `orders` is not NULL. Each axis is processed as the
 * slowest and then transposed to the fastest. */
static eqf_status apply_tensor_transform(double **out, const eqf_spline_smoother *smoother, size_t r, const double *in,
                                         const eqf_multi_index *orders)
{
    EQF_SCRATCH(scratch);
    const eqf_run *run = &smoother->data->runs[r];
    size_t size = 1, axis_count = smoother->data->axis_count;
    for (size_t a = 0; a < axis_count; a++)
        size *= orders ? smoother->runs[r].axes[a].basis_size : run->axes[a].count;
    for (size_t a = 0; a < axis_count; a++) {
        const axis_fit *axis = &smoother->runs[r].axes[a];
        size_t input_size = orders ? axis->basis_size : run->axes[a].count,
               output_size = orders ? run->axes[a].count : axis->basis_size;
        EQF_NEW_MATRIX(result, output_size, size / input_size, scratch);
        if (orders)
            evaluate_along_axis(result, axis, run->axes[a], orders->by_axis[a],
                                eqf_view_matrix(in, input_size, size / input_size));
        else
            solve_coefficients(result, axis, eqf_view_matrix(in, input_size, size / input_size));
        size = result.row_count * result.column_count;
        EQF_ALLOC(*out, size, a + 1 == axis_count ? smoother->arena : scratch);
        for (size_t j = 0; j < result.column_count; j++)
            for (size_t i = 0; i < result.row_count; i++)
                (*out)[j * result.row_count + i] = EQF_AT(result, i, j);
        in = *out;
    }
    return EQF_OK;
}

static eqf_status evaluate_smoothed_field(double **out, eqf_spline_smoother *smoother, size_t r, eqf_jet jet)
{
    EQF_TRY(prepare_run(smoother, r));
    double **coefficients = &smoother->runs[r].coefficients[jet.field];
    const double *source = smoother->sources ? smoother->sources[r * smoother->data->field_count + jet.field]
                                             : smoother->data->runs[r].values[jet.field];
    if (!*coefficients)
        EQF_TRY(apply_tensor_transform(coefficients, smoother, r, source, NULL));
    return apply_tensor_transform(out, smoother, r, *coefficients, &jet.orders);
}

eqf_status eqf_get_smoother_basis_sizes(size_t *out, eqf_spline_smoother *smoother, size_t run)
{
    EQF_TRY(prepare_run(smoother, run));
    for (size_t a = 0; a < smoother->data->axis_count; a++)
        out[a] = smoother->runs[run].axes[a].basis_size;
    return EQF_OK;
}

eqf_status eqf_get_smoother_leverage(double *out, eqf_spline_smoother *smoother, size_t run)
{
    EQF_TRY(prepare_run(smoother, run));
    *out = 1 / (double)smoother->data->runs[run].size;
    for (size_t a = 0; a < smoother->data->axis_count; a++)
        *out *= (double)smoother->runs[run].axes[a].basis_size;
    return EQF_OK;
}

/* Sum of the log GCV scores of the non-constant fields, excluding inputs. */
static eqf_status compute_gcv_score(double *out, const eqf_dataset *data, const double *bandwidth)
{
    const double dof_inflation = 1.4; /* counters the tendency of GCV to undersmooth */
    EQF_SCRATCH(scratch);
    eqf_spline_smoother *smoother;
    EQF_TRY(eqf_create_spline_smoother(&smoother, data, NULL, scratch));
    memcpy(smoother->bandwidth, bandwidth, sizeof smoother->bandwidth);
    *out = 0;
    for (size_t f = 0; f < data->field_count; f++) {
        if (data->fields[f].is_input || data->fields[f].stddev == 0)
            continue;
        double sum_squares = 0, residual_dof = 0, leverage;
        for (size_t r = 0; r < data->run_count; r++) {
            const eqf_run *run = &data->runs[r];
            if (run->axes[0].count < 2 && !data->is_steady)
                continue;
            const double *smoothed;
            EQF_TRY(eqf_check_cancellation());
            EQF_TRY(eqf_evaluate_smoothed_jet(&smoothed, smoother, r, (eqf_jet){.field = f}));
            EQF_TRY(eqf_get_smoother_leverage(&leverage, smoother, r));
            for (size_t i = 0; i < run->size; i++)
                sum_squares += pow(run->values[f][i] - smoothed[i], 2);
            residual_dof += (double)run->size * (1 - dof_inflation * leverage);
        }
        *out += residual_dof > 0 ? log(sum_squares / (residual_dof * residual_dof)) : INFINITY;
    }
    return EQF_OK;
}

eqf_status eqf_create_gcv_smoother(eqf_spline_smoother **out, const eqf_dataset *data, eqf_arena *arena)
{
    enum { SWEEP_COUNT = 2 };
    EQF_TRY(eqf_create_spline_smoother(out, data, NULL, arena));
    bool is_noisy = false;
    for (size_t f = 0; f < data->field_count; f++)
        is_noisy |= !data->fields[f].is_input && eqf_is_noisy(&data->fields[f]);
    if (!is_noisy)
        return EQF_OK;
    double *bandwidth = (*out)->bandwidth, score;
    EQF_TRY(compute_gcv_score(&score, data, bandwidth));
    for (size_t k = SWEEP_COUNT * data->axis_count; k-- > 0;) {
        size_t a = k % data->axis_count;
        eqf_geometric_search search = {bandwidth[a],        score,
                                       .factor = 0.8,       .min = 2 / (double)data->runs[0].axes[a].count,
                                       .max = bandwidth[a], .max_retry_count = 2};
        while (eqf_advance_geometric_search(&search)) {
            bandwidth[a] = search.trial;
            EQF_TRY(compute_gcv_score(&score, data, bandwidth));
            if (score != INFINITY) /* otherwise the fit has no residual degrees of freedom yet */
                eqf_record_trial_score(&search, score);
        }
        bandwidth[a] = search.best, score = search.best_score;
    }
    return EQF_OK;
}

static eqf_status expand_coordinate(double **out, const eqf_spline_smoother *smoother, size_t r, size_t axis)
{
    const eqf_run *run = &smoother->data->runs[r];
    size_t stride = eqf_get_axis_stride(smoother->data, run, axis);
    EQF_ALLOC(*out, run->size, smoother->arena);
    for (size_t i = 0; i < run->size; i++)
        (*out)[i] = run->axes[axis].coords[i / stride % run->axes[axis].count];
    return EQF_OK;
}

/* An imputed value has zero noise variance for bias correction, and the standard deviation of a sample of weight 1. */
static eqf_status compute_noise_values(double **out, const eqf_spline_smoother *smoother, size_t r, size_t field,
                                       bool is_variance)
{
    const eqf_run *run = &smoother->data->runs[r];
    const eqf_noise *noise = &smoother->data->fields[field].noise;
    size_t count = run->weights[field] ? run->size : 1;
    EQF_ALLOC(*out, count, smoother->arena);
    for (size_t i = 0; i < count; i++) {
        double weight = eqf_get_weight(run, field, i),
               variance = noise->sigma * noise->sigma / (weight > 0 ? weight : 1);
        (*out)[i] = !is_variance ? fmax(sqrt(variance) * (1 + noise->excess_ratio), noise->floor)
                    : weight > 0 ? variance
                                 : 0;
    }
    return EQF_OK;
}

/* A quadrature of these values integrates the zero-order hold of the samples to second order. */
static eqf_status average_held_values(double **out, const eqf_spline_smoother *smoother, size_t r, size_t field)
{
    const eqf_run *run = &smoother->data->runs[r];
    EQF_CLONE(*out, run->values[field], run->size, smoother->arena);
    for (size_t i = 1; i < run->size; i++)
        (*out)[i] = (run->values[field][i - 1] + run->values[field][i]) / 2;
    return EQF_OK;
}

eqf_status eqf_get_smoother_operand(eqf_operand *out, eqf_spline_smoother *smoother, size_t run, const char *symbol)
{
    const eqf_dataset *data = smoother->data;
    const char *colon = strchr(symbol, ':');
    int axis = eqf_parse_axis_symbol(symbol, &data->variables);
    eqf_jet jet = {0};
    if (axis < 0 && !eqf_parse_jet(&jet, colon ? colon + 1 : symbol, &data->variables))
        return EQF_FAIL(EQF_BAD_INPUT, "'%s' is not a column of the dataset or a derivative of one", symbol);
    if (!strncmp(symbol, EQF_SIMULATED_PREFIX, strlen(EQF_SIMULATED_PREFIX))) {
        *out = (eqf_operand){data->runs[run].simulated[2 * jet.field + jet.orders.by_axis[0]], false};
        return EQF_OK;
    }
    bool is_raw = !strncmp(symbol, EQF_RAW_PREFIX, strlen(EQF_RAW_PREFIX));
    *out = (eqf_operand){data->runs[run].values[jet.field], colon && !is_raw && !data->runs[run].weights[jet.field]};
    if (is_raw && !data->fields[jet.field].is_held)
        return EQF_OK;
    run_fit *fit = &smoother->runs[run];
    for (size_t i = 0; i < fit->cache_count; i++)
        if (!strcmp(fit->cache[i].symbol, symbol)) {
            out->values = fit->cache[i].values;
            return EQF_OK;
        }
    double *values = NULL;
    if (is_raw)
        EQF_TRY(average_held_values(&values, smoother, run, jet.field));
    else if (colon)
        EQF_TRY(compute_noise_values(&values, smoother, run, jet.field,
                                     !strncmp(symbol, EQF_VARIANCE_PREFIX, strlen(EQF_VARIANCE_PREFIX))));
    else if (axis >= 0)
        EQF_TRY(expand_coordinate(&values, smoother, run, (size_t)axis));
    else
        EQF_TRY(evaluate_smoothed_field(&values, smoother, run, jet));
    out->values = values;
    EQF_PUSH(fit->cache, fit->cache_count, smoother->arena,
             (smoothed_symbol){eqf_format(smoother->arena, "%s", symbol), values});
    return EQF_OK;
}

eqf_status eqf_evaluate_smoothed_jet(const double **out, eqf_spline_smoother *smoother, size_t run, eqf_jet jet)
{
    eqf_operand operand;
    EQF_TRY(eqf_get_smoother_operand(&operand, smoother, run,
                                     eqf_format_jet_name(jet, &smoother->data->variables, smoother->arena)));
    *out = operand.values;
    return EQF_OK;
}

eqf_status eqf_evaluate_smoothed_expressions(double *const *out, eqf_spline_smoother *smoother, size_t run,
                                             const eqf_expr *const *expressions, size_t count)
{
    EQF_SCRATCH(scratch);
    eqf_strings symbols = {0};
    for (size_t i = 0; i < count; i++)
        EQF_TRY(eqf_collect_symbols(&symbols, expressions[i], scratch));
    EQF_NEW(eqf_operand, operands, symbols.count, scratch);
    for (size_t i = 0; i < symbols.count; i++)
        EQF_TRY(eqf_get_smoother_operand(&operands[i], smoother, run, symbols.items[i]));
    return eqf_evaluate_expressions(out, expressions, count, symbols, operands, smoother->data->runs[run].size);
}
