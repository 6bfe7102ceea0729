#include "weakform/modal_covariance.h"

#include <cblas.h>

/* A product of sensitivities is averaged over each node's cell: from one sample, they would cancel more than they do.
 */
enum { SAMPLES_PER_NODE = 4 };
/* Added to each variance, as a fraction of it, for the remaining error of the quadrature. */
static const double NUGGET = 0.01;

/* One equation's sensitivity to one noise channel: the derivative, by `orders`, of values * unit noise. */
typedef struct {
    size_t equation_index;
    uint64_t channel;
    eqf_multi_index orders;
    double *values; /* [sample] */
} sensitivity;

typedef struct {
    sensitivity *items;
    size_t count;
} sensitivity_list;

typedef struct eqf_modal_covariance_state {
    const eqf_weak_system *system;
    const eqf_patch *patch;
    size_t axis_count, equation_count, node_count, sample_count;
    size_t mode_counts[EQF_MAX_AXES];
    eqf_mode_quadrature axes[EQF_MAX_AXES];
    size_t *samples;            /* [SAMPLES_PER_NODE][node]: indices in the run */
    size_t *pair_offsets[2];    /* [row]: their sum for two rows indexes the result of the contractions */
    double **expression_values; /* [noise expression][sample]; NULL until needed */
    size_t expression_count;
    sensitivity_list residual; /* of the last factorization */
    eqf_matrix factor;
    eqf_arena *arena;
} covariance_state;

/* Lists sum(index[a] * strides[a]) for every index of a tensor with the given sizes, the last axis fastest. With
 * `tables`, index[a] is replaced by tables[a][index[a]]. Returns their count. */
static size_t list_offsets(size_t *out, const size_t *sizes, const size_t *strides, size_t axis_count,
                           size_t *const *tables)
{
    size_t count = 1;
    out[0] = 0;
    for (size_t a = axis_count; a-- > 0; count *= sizes[a])
        for (size_t k = sizes[a]; k-- > 0;)
            for (size_t i = 0; i < count; i++)
                out[k * count + i] = out[i] + (tables ? tables[a][k] : k) * strides[a];
    return count;
}

/* Greedy: adds one mode to the axis on which the new rows have the highest mean information. */
static void select_modes(eqf_modal_covariance *c, const double *information, size_t max_row_count)
{
    covariance_state *s = c->state;
    size_t strides[EQF_MAX_AXES], *counts = s->mode_counts;
    for (size_t a = s->axis_count, stride = 1; a-- > 0; stride *= s->patch->bases[a]->count)
        strides[a] = stride, counts[a] = 1;
    for (size_t row_count = 1, best_axis = 0; best_axis < s->axis_count;) {
        double best_mean = -1;
        best_axis = s->axis_count;
        for (size_t a = 0; a < s->axis_count; a++) {
            size_t count = counts[a], max_count = s->patch->bases[a]->count;
            if (count == max_count || row_count * (count + 1) > max_row_count * count)
                continue;
            counts[a] = EQF_MIN(2, max_count - count); /* a symmetric field has only every other mode */
            size_t added_count = list_offsets(c->rows, counts, strides, s->axis_count, NULL);
            double mean = 0;
            for (size_t i = 0; i < added_count; i++)
                mean += information[s->patch->first_row + count * strides[a] + c->rows[i]] / (double)added_count;
            counts[a] = count;
            if (mean > best_mean)
                best_mean = mean, best_axis = a;
        }
        if (best_axis < s->axis_count)
            row_count += row_count / counts[best_axis]++;
    }
    c->row_count = list_offsets(c->rows, counts, strides, s->axis_count, NULL);
    for (size_t i = 0; i < c->row_count; i++)
        c->rows[i] += s->patch->first_row;
}

/* The sample at `fraction` of a node's cell. It has a neighbor on both sides, if the axis is long enough. */
static size_t locate_sample(const eqf_mode_quadrature *axis, size_t node, double fraction, size_t sample_count)
{
    const double *x = axis->positions;
    double last = (double)sample_count - 1, low = node ? (x[node - 1] + x[node]) / 2 : 0,
           high = node + 1 < axis->modes[0].column_count ? (x[node] + x[node + 1]) / 2 : last;
    return (size_t)fmin(fmax(round(low + fraction * (high - low)), 1), last - 1);
}

/* A Latin hypercube in each node's cell. */
static eqf_status select_samples(covariance_state *s)
{
    static const int strata[EQF_MAX_AXES][SAMPLES_PER_NODE] = {{0, 1, 2, 3}, {1, 3, 0, 2}, {3, 0, 1, 2}, {2, 0, 3, 1}};
    const eqf_dataset *data = eqf_get_weak_projection(s->system)->data;
    const eqf_run *run = &data->runs[s->patch->run];
    size_t node_counts[EQF_MAX_AXES], strides[EQF_MAX_AXES], *indices[EQF_MAX_AXES];
    EQF_ALLOC(s->samples, s->sample_count = SAMPLES_PER_NODE * s->node_count, s->arena);
    for (size_t k = 0; k < SAMPLES_PER_NODE; k++) {
        for (size_t a = 0; a < s->axis_count; a++) {
            strides[a] = eqf_get_axis_stride(data, run, a);
            EQF_ALLOC(indices[a], node_counts[a] = s->axes[a].modes[0].column_count, s->arena);
            for (size_t node = 0; node < node_counts[a]; node++)
                indices[a][node] = (a ? 0 : s->patch->first_snapshot) +
                                   locate_sample(&s->axes[a], node, (strata[a][k] + 0.5) / SAMPLES_PER_NODE,
                                                 s->patch->bases[a]->axis.count);
        }
        list_offsets(s->samples + k * s->node_count, node_counts, strides, s->axis_count, indices);
    }
    return EQF_OK;
}

static eqf_status create_quadrature_grid(covariance_state *s, size_t row_count)
{
    size_t pair_strides[2][EQF_MAX_AXES];
    s->node_count = 1;
    for (size_t a = s->axis_count, pair_count = 1; a-- > 0;) {
        size_t mode_count = s->mode_counts[a];
        EQF_TRY(eqf_create_mode_quadrature(&s->axes[a], s->patch->bases[a], mode_count, s->arena));
        s->node_count *= s->axes[a].modes[0].column_count;
        pair_strides[0][a] = pair_count * mode_count, pair_strides[1][a] = pair_count;
        pair_count *= mode_count * mode_count;
    }
    for (size_t k = 0; k < 2; k++) {
        EQF_ALLOC(s->pair_offsets[k], row_count, s->arena);
        list_offsets(s->pair_offsets[k], s->mode_counts, pair_strides[k], s->axis_count, NULL);
    }
    return select_samples(s);
}

eqf_status eqf_create_modal_covariance(eqf_modal_covariance *out, const eqf_weak_system *system, const eqf_patch *patch,
                                       const double *information, size_t max_row_count, size_t equation_count,
                                       eqf_arena *arena)
{
    EQF_ALLOC(out->state, 1, arena);
    *out->state = (covariance_state){system, patch, eqf_get_weak_projection(system)->data->axis_count, equation_count,
                                     .arena = arena};
    EQF_ALLOC(out->rows, patch->row_count, arena);
    select_modes(out, information, max_row_count);
    EQF_TRY(create_quadrature_grid(out->state, out->row_count));
    size_t size = out->row_count * equation_count;
    return eqf_create_matrix(&out->state->factor, size, size, arena);
}

/* Samples are averaged with their nearest neighbors, which is far cheaper than the smooth fit. Their variance is then
 * negligible, so that a source needs no bias correction. */
static eqf_status sample_symbol(double *out, const covariance_state *s, const char *symbol)
{
    const eqf_dataset *data = eqf_get_weak_projection(s->system)->data;
    const eqf_run *run = &data->runs[s->patch->run];
    eqf_operand operand;
    if (!strncmp(symbol, EQF_VARIANCE_PREFIX, strlen(EQF_VARIANCE_PREFIX)))
        return EQF_OK;
    EQF_TRY(eqf_get_smoother_operand(&operand, eqf_get_weak_smooth_fit(s->system), s->patch->run, symbol));
    size_t strides[EQF_MAX_AXES],
        axis_count = strncmp(symbol, EQF_RAW_PREFIX, strlen(EQF_RAW_PREFIX)) ? 0 : s->axis_count;
    for (size_t a = 0; a < axis_count; a++)
        strides[a] = run->axes[a].count > 2 ? eqf_get_axis_stride(data, run, a) : 0;
    for (size_t i = 0; i < s->sample_count; i++) {
        const double *center = operand.values + (operand.is_scalar ? 0 : s->samples[i]);
        double sum = *center;
        for (size_t a = 0; a < axis_count; a++)
            sum += *(center - strides[a]) + center[strides[a]];
        out[i] = sum / (double)(2 * axis_count + 1);
    }
    return EQF_OK;
}

static eqf_status evaluate_source(const double **out, covariance_state *s, const eqf_weak_noise_source *source)
{
    while (s->expression_count <= source->expression_index)
        EQF_PUSH(s->expression_values, s->expression_count, s->arena, NULL);
    double **values = &s->expression_values[source->expression_index];
    if ((*out = *values))
        return EQF_OK;
    EQF_SCRATCH(scratch);
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, source->e, scratch));
    EQF_NEW(eqf_operand, operands, symbols.count, scratch);
    for (size_t i = 0; i < symbols.count; i++) {
        EQF_NEW(double, sampled, s->sample_count, scratch);
        EQF_TRY(sample_symbol(sampled, s, symbols.items[i]));
        operands[i].values = sampled;
    }
    EQF_ALLOC(*values, s->sample_count, s->arena);
    *out = *values;
    return eqf_evaluate_expressions(values, &source->e, 1, symbols, operands, s->sample_count);
}

/* A negative weight corrects for noise in the samples. Without that noise, every channel adds variance. */
static double get_source_factor(const eqf_weak_noise_source *source)
{
    return source->factor * sqrt(fabs(source->weight));
}

/* The entry with the equation, channel and orders of `key`. A new one has zero values, and sets *is_new. */
static eqf_status intern_sensitivity(double **values, bool *is_new, sensitivity_list *list, sensitivity key,
                                     size_t value_count, eqf_arena *arena)
{
    size_t i = 0;
    while (i < list->count &&
           (list->items[i].equation_index != key.equation_index || list->items[i].channel != key.channel ||
            !eqf_is_equal_multi_index(list->items[i].orders, key.orders)))
        i++;
    if ((*is_new = i == list->count)) {
        EQF_ALLOC(key.values, value_count, arena);
        EQF_PUSH(list->items, list->count, arena, key);
    }
    *values = list->items[i].values;
    return EQF_OK;
}

static eqf_status sum_sensitivities(covariance_state *s, const eqf_weighted_column *residual, size_t count)
{
    s->residual = (sensitivity_list){0};
    for (const eqf_weighted_column *c = residual; c < residual + count; c++) {
        size_t source_count;
        const eqf_weak_noise_source *sources = eqf_get_weak_noise_sources(&source_count, s->system, c->column);
        for (size_t i = 0; i < source_count; i++) {
            const double *values;
            double *sum;
            EQF_TRY(evaluate_source(&values, s, &sources[i]));
            EQF_TRY(intern_sensitivity(&sum, &(bool){0}, &s->residual,
                                       (sensitivity){c->equation_index, sources[i].channel, sources[i].orders, NULL},
                                       s->sample_count, s->arena));
            eqf_add_scaled(sum, c->weight * get_source_factor(&sources[i]), values, s->sample_count);
        }
    }
    return EQF_OK;
}

/* out[node] += scale * the mean of a * b over the node's samples. */
EQF_VECTOR_CLONES static void add_mean_products(double *restrict out, double scale, const double *a, const double *b,
                                                size_t node_count)
{
    for (size_t node = 0; node < node_count; node++) {
        double sum = 0;
        for (size_t k = 0; k < SAMPLES_PER_NODE; k++)
            sum += a[k * node_count + node] * b[k * node_count + node];
        out[node] += scale / SAMPLES_PER_NODE * sum;
    }
}

typedef struct {
    const sensitivity *p, *q;
} sensitivity_pair;

/* stages[a] is indexed by the mode pairs of the axes from a on, then by the nodes of the axes before a. */
typedef struct {
    eqf_matrix products[EQF_MAX_AXES]; /* [mode pair][node] */
    double *stages[EQF_MAX_AXES + 1];
    size_t stage_sizes[EQF_MAX_AXES + 1];
    sensitivity_pair *pairs;
} assembly_workspace;

/* Sets stages[axis] to the sum over `pairs`, which it reorders. Pairs with equal orders on an axis share its
 * contraction. */
static void contract_pairs(const assembly_workspace *w, const covariance_state *s, size_t axis, sensitivity_pair *pairs,
                           size_t count)
{
    memset(w->stages[axis], 0, w->stage_sizes[axis] * sizeof(double));
    for (size_t i = 0; axis == s->axis_count && i < count; i++)
        add_mean_products(w->stages[axis], pairs[i].p == pairs[i].q ? 0.5 : 1, pairs[i].p->values, pairs[i].q->values,
                          s->node_count);
    for (size_t first = 0, end = 0; axis < EQF_MIN(s->axis_count, EQF_MAX_AXES) && first < count; first = end) {
        int order = pairs[first].p->orders.by_axis[axis], other_order = pairs[first].q->orders.by_axis[axis];
        for (size_t i = first; i < count; i++)
            if (pairs[i].p->orders.by_axis[axis] == order && pairs[i].q->orders.by_axis[axis] == other_order) {
                sensitivity_pair pair = pairs[i];
                pairs[i] = pairs[end], pairs[end++] = pair;
            }
        contract_pairs(w, s, axis + 1, pairs + first, end - first);
        eqf_matrix products = w->products[axis];
        size_t n = s->mode_counts[axis], size = w->stage_sizes[axis] / products.row_count;
        for (size_t k = 0; k < products.row_count; k++)
            eqf_multiply_elementwise(eqf_get_row(products, k), eqf_get_row(s->axes[axis].modes[order], k / n),
                                     eqf_get_row(s->axes[axis].modes[other_order], k % n), products.column_count);
        eqf_multiply_matrices(eqf_view_matrix(w->stages[axis], products.row_count, size), 1, products, EQF_NO_TRANSPOSE,
                              eqf_view_matrix(w->stages[axis + 1], size, products.column_count), EQF_TRANSPOSE, 1);
    }
}

/* Within one equation, the pairs p <= q give half of a symmetric block. */
static void assemble_block(const eqf_modal_covariance *c, const assembly_workspace *w, size_t equation,
                           size_t other_equation)
{
    const covariance_state *s = c->state;
    const sensitivity *end = s->residual.items + s->residual.count;
    size_t n = c->row_count, count = 0;
    for (const sensitivity *p = s->residual.items; p < end; p++)
        for (const sensitivity *q = p; q < end; q++)
            if (p->channel == q->channel && p->equation_index == equation && q->equation_index == other_equation)
                w->pairs[count++] = (sensitivity_pair){p, q};
    contract_pairs(w, s, 0, w->pairs, count);
    const size_t *left = s->pair_offsets[0], *right = s->pair_offsets[1];
    bool is_diagonal = equation == other_equation;
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < (is_diagonal ? i + 1 : n); j++)
            EQF_AT(s->factor, other_equation * n + i, equation * n + j) =
                w->stages[0][left[j] + right[i]] + (is_diagonal ? w->stages[0][left[i] + right[j]] : 0);
}

eqf_status eqf_factor_modal_covariance(const eqf_modal_covariance *c, const eqf_weighted_column *residual, size_t count)
{
    EQF_SCRATCH(scratch);
    covariance_state *s = c->state;
    assembly_workspace w;
    EQF_TRY(sum_sensitivities(s, residual, count));
    EQF_ALLOC(w.pairs, s->residual.count * s->residual.count, scratch);
    EQF_ALLOC(w.stages[s->axis_count], w.stage_sizes[s->axis_count] = s->node_count, scratch);
    for (size_t a = s->axis_count; a-- > 0;) {
        EQF_TRY(eqf_create_matrix(&w.products[a], s->mode_counts[a] * s->mode_counts[a],
                                  s->axes[a].modes[0].column_count, scratch));
        EQF_ALLOC(w.stages[a],
                  w.stage_sizes[a] = w.stage_sizes[a + 1] / w.products[a].column_count * w.products[a].row_count,
                  scratch);
    }
    for (size_t e = 0; e < s->equation_count; e++)
        for (size_t other = e; other < s->equation_count; other++)
            assemble_block(c, &w, e, other);
    for (size_t i = 0; i < s->factor.row_count; i++)
        EQF_AT(s->factor, i, i) *= 1 + NUGGET;
    return eqf_factorize_cholesky(s->factor)
               ? EQF_OK
               : EQF_FAIL(EQF_NUMERICAL, "the noise covariance of %zu modes is singular", s->factor.row_count);
}

void eqf_whiten_modal_rows(eqf_matrix vectors, const eqf_modal_covariance *c, eqf_transpose transpose)
{
    eqf_matrix factor = c->state->factor;
    if (vectors.row_count == 1)
        cblas_dtrsv(CblasRowMajor, CblasLower, transpose == EQF_TRANSPOSE ? CblasTrans : CblasNoTrans, CblasNonUnit,
                    (int)factor.row_count, factor.data, (int)factor.stride, vectors.data, 1);
    else
        cblas_dtrsm(CblasRowMajor, CblasRight, CblasLower, transpose == EQF_TRANSPOSE ? CblasNoTrans : CblasTrans,
                    CblasNonUnit, (int)vectors.row_count, (int)vectors.column_count, 1, factor.data, (int)factor.stride,
                    vectors.data, (int)vectors.stride);
}

/* The derivative of sum(multipliers * modes) at the nodes, cached by equation and orders. */
static eqf_status expand_multipliers(double **out, sensitivity_list *cache, const eqf_modal_covariance *c,
                                     const double *multipliers, size_t equation_index, eqf_multi_index orders,
                                     eqf_arena *arena)
{
    const covariance_state *s = c->state;
    bool is_new;
    EQF_TRY(
        intern_sensitivity(out, &is_new, cache, (sensitivity){equation_index, .orders = orders}, s->node_count, arena));
    const double *in = multipliers + equation_index * c->row_count;
    for (size_t a = s->axis_count, size = c->row_count; is_new && a-- > 0;) {
        eqf_matrix modes = s->axes[a].modes[orders.by_axis[a]], result;
        size /= modes.row_count;
        if (a)
            EQF_TRY(eqf_create_matrix(&result, modes.column_count, size, arena));
        else
            result = eqf_view_matrix(*out, modes.column_count, size);
        eqf_multiply_matrices(result, 1, modes, EQF_TRANSPOSE, eqf_view_matrix(in, size, modes.row_count),
                              EQF_TRANSPOSE, 0);
        in = result.data, size *= modes.column_count;
    }
    return EQF_OK;
}

eqf_status eqf_compute_noise_gradients(double *out, const eqf_modal_covariance *c, const double *multipliers,
                                       const eqf_weighted_column *columns, size_t count)
{
    EQF_SCRATCH(scratch);
    covariance_state *s = c->state;
    sensitivity_list expansions = {0}, noise = {0}; /* the maximum-likelihood noise of each channel */
    double *expansion, *channel_noise;
    EQF_NEW(double, product, s->node_count, scratch);
    for (const sensitivity *r = s->residual.items; r < s->residual.items + s->residual.count; r++) {
        EQF_TRY(expand_multipliers(&expansion, &expansions, c, multipliers, r->equation_index, r->orders, scratch));
        EQF_TRY(intern_sensitivity(&channel_noise, &(bool){0}, &noise, (sensitivity){.channel = r->channel},
                                   s->sample_count, scratch));
        for (size_t first = 0; first < s->sample_count; first += s->node_count) {
            eqf_multiply_elementwise(product, expansion, r->values + first, s->node_count);
            eqf_add_scaled(channel_noise + first, 1, product, s->node_count);
        }
    }
    for (size_t j = 0; j < count; j++) {
        size_t source_count;
        const eqf_weak_noise_source *sources = eqf_get_weak_noise_sources(&source_count, s->system, columns[j].column);
        out[j] = 0;
        for (const eqf_weak_noise_source *source = sources; source < sources + source_count; source++) {
            const double *values;
            EQF_TRY(evaluate_source(&values, s, source));
            EQF_TRY(expand_multipliers(&expansion, &expansions, c, multipliers, columns[j].equation_index,
                                       source->orders, scratch));
            EQF_TRY(intern_sensitivity(&channel_noise, &(bool){0}, &noise, (sensitivity){.channel = source->channel},
                                       s->sample_count, scratch));
            memset(product, 0, s->node_count * sizeof *product);
            add_mean_products(product, get_source_factor(source), values, channel_noise, s->node_count);
            out[j] += eqf_dot(product, expansion, s->node_count);
        }
    }
    return EQF_OK;
}
