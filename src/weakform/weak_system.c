#include "weakform/weak_system.h"
#include "base/thresholds.h"
#include "weakform/debias.h"

/* The noise covariance of two columns in a row is approximately the product of two factors: the overlap of their
 * derivative orders under that row's test function, and the mean product of their noise sources over the data. */
/* The gradient of chi2 is exact up to this reduced chi2, which attenuation bias from noisy columns can reach. */
static const double MAX_EIV_REDUCED_CHI2 = 4;
enum { MAX_PROBES = 2048, MAX_MULTI_INDICES = 128, BLOCK_ROWS = 512, MAX_NEWTON_ITERATIONS = 8 };
/* The dictionary comes first, and needs the products of all pairs. The many expressions that fits of inner constants
 * add later meet only a few others each, so their products are not tabulated. */
enum { MAX_TABULATED_EXPRESSIONS = 256 };

typedef struct {
    const eqf_expr *e;
    double *values;
    eqf_weak_noise_source *sources;
    size_t source_count;
} column;

typedef struct {
    const eqf_expr *e;
    double *probe_values;
    double *mean_products; /* with each expression up to itself, or NULL */
} noise_expression;

struct eqf_weak_system {
    eqf_projection projection;
    eqf_spline_smoother *fit;
    bool is_pointwise, is_residual_systematic;
    double *noise_factors; /* [field]: the standard deviation with the discretization error, over that without */
    column *columns;
    noise_expression *expressions;
    eqf_multi_index multi_indices[MAX_MULTI_INDICES];
    double **overlaps[MAX_MULTI_INDICES]; /* [multi-index i][multi-index j <= i][row]; NULL where zero by symmetry */
    size_t column_count, expression_count, multi_index_count, probe_count;
    eqf_arena *arena;
};

/* Discretization error matters only in a PDE's fields that are not noisy. Beyond EQF_NEGLIGIBLE_ERROR, a wrong equation
 * could hide in it.*/
static eqf_status estimate_noise_factors(eqf_weak_system *system)
{
    const eqf_dataset *data = system->projection.data;
    EQF_ALLOC(system->noise_factors, data->field_count, system->arena);
    for (size_t f = 0; f < data->field_count; f++) {
        const eqf_field *field = &data->fields[f];
        double error = 0;
        if (data->axis_count > 1 && !system->is_pointwise && !eqf_is_noisy(field))
            EQF_TRY(eqf_estimate_quadrature_error(&error, &system->projection, system->fit, f));
        system->noise_factors[f] =
            hypot(1, fmin(error, EQF_NEGLIGIBLE_ERROR * field->stddev) / eqf_get_noise_scale(field));
    }
    return EQF_OK;
}

eqf_status eqf_create_weak_system(eqf_weak_system **out, const eqf_dataset *data, eqf_multi_index max_orders,
                                  bool is_pointwise, bool is_residual_systematic, eqf_arena *arena)
{
    EQF_ALLOC(*out, 1, arena);
    **out = (eqf_weak_system){
        .is_pointwise = is_pointwise, .is_residual_systematic = is_residual_systematic, .arena = arena};
    (*out)->probe_count = EQF_MIN(MAX_PROBES, eqf_count_samples(data));
    EQF_TRY(eqf_create_spline_smoother(&(*out)->fit, data, NULL, arena));
    EQF_TRY(eqf_create_projection(&(*out)->projection, data, max_orders, EQF_BASIS_MODES, arena));
    return estimate_noise_factors(*out);
}

const eqf_projection *eqf_get_weak_projection(const eqf_weak_system *system)
{
    return &system->projection;
}

eqf_spline_smoother *eqf_get_weak_smooth_fit(const eqf_weak_system *system)
{
    return system->fit;
}

const double *eqf_get_weak_column(const eqf_weak_system *system, size_t index)
{
    return system->columns[index].values;
}

const eqf_weak_noise_source *eqf_get_weak_noise_sources(size_t *count, const eqf_weak_system *system, size_t index)
{
    *count = system->columns[index].source_count;
    return system->columns[index].sources;
}

static eqf_status compute_overlap(double **out, const eqf_weak_system *system, eqf_multi_index p, eqf_multi_index q)
{
    const eqf_projection *projection = &system->projection;
    for (size_t a = 0; a < EQF_MAX_AXES; a++)
        if ((p.by_axis[a] + q.by_axis[a]) % 2)
            return EQF_OK;
    EQF_ALLOC(*out, projection->row_count, system->arena);
    for (const eqf_patch *patch = projection->patches; patch < projection->patches + projection->patch_count; patch++) {
        double *overlap = *out + patch->first_row;
        size_t size = 1;
        overlap[0] = 1;
        for (size_t a = projection->data->axis_count; a-- > 0; size *= patch->bases[a]->count)
            for (size_t k = patch->bases[a]->count; k-- > 0;)
                for (size_t i = 0; i < size; i++)
                    overlap[k * size + i] = overlap[i] * patch->bases[a]->overlap[p.by_axis[a]][q.by_axis[a]][k];
    }
    return EQF_OK;
}

static eqf_status intern_multi_index(size_t *index, eqf_weak_system *system, eqf_multi_index orders)
{
    for (*index = 0; *index < system->multi_index_count; ++*index)
        if (eqf_is_equal_multi_index(system->multi_indices[*index], orders))
            return EQF_OK;
    for (size_t a = 0; a < EQF_MAX_AXES; a++)
        if (orders.by_axis[a] > system->projection.max_orders.by_axis[a])
            return EQF_FAIL(EQF_BAD_INPUT, "derivative order %d on axis %zu exceeds the weak form's maximum of %d",
                            orders.by_axis[a], a, system->projection.max_orders.by_axis[a]);
    if (*index == MAX_MULTI_INDICES)
        return EQF_FAIL(EQF_BAD_INPUT, "the terms exceed the limit of %d distinct derivatives", MAX_MULTI_INDICES);
    system->multi_indices[*index] = orders;
    EQF_ALLOC(system->overlaps[*index], *index + 1, system->arena);
    for (size_t other = 0; other <= *index; other++)
        EQF_TRY(compute_overlap(&system->overlaps[*index][other], system, orders, system->multi_indices[other]));
    system->multi_index_count++;
    return EQF_OK;
}

static eqf_status add_noise_sources(column *c, eqf_weak_system *system, const eqf_debiased_term *debiased,
                                    eqf_arena *scratch)
{
    EQF_ALLOC(c->sources, c->source_count = debiased->source_count, system->arena);
    for (size_t i = 0; i < c->source_count; i++) {
        eqf_weak_noise_source *s = &c->sources[i];
        *s = (eqf_weak_noise_source){debiased->sources[i].channel, debiased->sources[i].orders,
                                     .weight = debiased->sources[i].weight};
        const eqf_expr *e = eqf_split_factor(&s->factor, debiased->sources[i].e, scratch);
        EQF_TRY(intern_multi_index(&s->multi_index, system, debiased->sources[i].orders));
        while (s->expression_index < system->expression_count &&
               !eqf_is_equal_expr(system->expressions[s->expression_index].e, e))
            s->expression_index++;
        if (s->expression_index == system->expression_count)
            EQF_PUSH(system->expressions, system->expression_count, system->arena,
                     (noise_expression){.e = eqf_copy_expr(e, system->arena)});
        s->e = system->expressions[s->expression_index].e;
        s->factor *= s->channel <= system->projection.data->field_count ? system->noise_factors[s->channel - 1] : 1;
    }
    return EQF_OK;
}

eqf_status eqf_sample_symbol_values(double *out, size_t count, const eqf_dataset *data, eqf_spline_smoother *fit,
                                    const char *symbol)
{
    size_t total = eqf_count_samples(data), probe = 0, offset = 0;
    EQF_TRY(eqf_cache_smoother_operand(fit, symbol));
    for (size_t r = 0; r < data->run_count; offset += data->runs[r++].size) {
        eqf_operand operand;
        EQF_TRY(eqf_get_smoother_operand(&operand, fit, r, symbol));
        for (; probe < count; probe++) {
            size_t sample = (probe * total + probe * 2654435761U % total) / count - offset;
            if (sample >= data->runs[r].size)
                break;
            out[probe] = operand.values[operand.is_scalar ? 0 : sample];
        }
    }
    return EQF_OK;
}

static double compute_mean_product(const eqf_weak_system *system, size_t i, size_t j)
{
    return eqf_dot(system->expressions[i].probe_values, system->expressions[j].probe_values, system->probe_count) /
           (double)system->probe_count;
}

static double get_mean_product(const eqf_weak_system *system, size_t i, size_t j)
{
    const double *products = system->expressions[EQF_MAX(i, j)].mean_products;
    return products ? products[EQF_MIN(i, j)] : compute_mean_product(system, i, j);
}

static eqf_status probe_expressions(eqf_weak_system *system, size_t first)
{
    EQF_SCRATCH(scratch);
    size_t count = system->expression_count - first, probe_count = system->probe_count;
    eqf_strings symbols = {0};
    EQF_NEW(const eqf_expr *, expressions, count, scratch);
    EQF_NEW(double *, values, count, scratch);
    for (size_t i = 0; i < count; i++) {
        EQF_TRY(eqf_collect_symbols(&symbols, expressions[i] = system->expressions[first + i].e, scratch));
        EQF_ALLOC(values[i], probe_count, system->arena);
        system->expressions[first + i].probe_values = values[i];
    }
    EQF_NEW(eqf_operand, operands, symbols.count, scratch);
    for (size_t i = 0; i < symbols.count; i++) {
        EQF_NEW(double, gathered, probe_count, scratch);
        EQF_TRY(
            eqf_sample_symbol_values(gathered, probe_count, system->projection.data, system->fit, symbols.items[i]));
        operands[i].values = gathered;
    }
    EQF_TRY(eqf_evaluate_expressions(values, expressions, count, symbols, operands, probe_count));
    for (size_t i = first; first < MAX_TABULATED_EXPRESSIONS && i < system->expression_count; i++) {
        EQF_ALLOC(system->expressions[i].mean_products, i + 1, system->arena);
        for (size_t j = 0; j <= i; j++)
            system->expressions[i].mean_products[j] = compute_mean_product(system, i, j);
    }
    return EQF_OK;
}

static bool is_column_finite(const eqf_weak_system *system, const column *c, const double *values)
{
    double squared_norm = eqf_dot(values, values, system->projection.row_count);
    for (size_t i = 0; i < c->source_count; i++)
        squared_norm += get_mean_product(system, c->sources[i].expression_index, c->sources[i].expression_index);
    return isfinite(squared_norm);
}

static eqf_status add_columns(size_t *columns, eqf_weak_system *system, const eqf_term *terms, size_t count)
{
    EQF_SCRATCH(scratch);
    const eqf_projection *projection = &system->projection;
    size_t first = system->column_count, first_expression = system->expression_count, integrand_count = 0;
    eqf_integrand *integrands = NULL;
    for (size_t i = 0; i < count; i++) {
        for (columns[i] = 0; columns[i] < system->column_count; columns[i]++)
            if (eqf_is_equal_expr(system->columns[columns[i]].e, terms[i].e))
                break;
        if (columns[i] < system->column_count)
            continue;
        eqf_debiased_term debiased;
        column added = {.e = eqf_copy_expr(terms[i].e, system->arena)};
        EQF_TRY(eqf_debias_term(&debiased, &terms[i], projection->data, system->fit, system->is_pointwise, scratch));
        EQF_TRY(add_noise_sources(&added, system, &debiased, scratch));
        for (size_t k = 0; k < debiased.form_count; k++)
            EQF_PUSH(integrands, integrand_count, scratch, (eqf_integrand){columns[i] - first, debiased.forms[k]});
        EQF_PUSH(system->columns, system->column_count, system->arena, added);
    }
    if (first == system->column_count)
        return EQF_OK;
    EQF_NEW_MATRIX(values, system->column_count - first, projection->row_count, system->arena);
    EQF_TRY(eqf_project_integrands(values, projection, system->fit, integrands, integrand_count));
    EQF_TRY(probe_expressions(system, first_expression));
    for (size_t i = 0; i < values.row_count; i++)
        if (is_column_finite(system, &system->columns[first + i], eqf_get_row(values, i)))
            system->columns[first + i].values = eqf_get_row(values, i);
    return EQF_OK;
}

eqf_status eqf_add_weak_columns(size_t *columns, eqf_weak_system *system, const eqf_term *terms, size_t count)
{
    size_t column_count = system->column_count, expression_count = system->expression_count;
    eqf_status status = add_columns(columns, system, terms, count);
    if (status != EQF_OK)
        system->column_count = column_count, system->expression_count = expression_count;
    return status;
}

eqf_status eqf_add_finite_weak_columns(size_t *columns, eqf_weak_system *system, const eqf_term *terms, size_t count)
{
    EQF_SCRATCH(scratch);
    EQF_TRY(eqf_add_weak_columns(columns, system, terms, count));
    for (size_t i = 0; i < count; i++)
        if (!system->columns[columns[i]].values)
            return EQF_FAIL(EQF_NUMERICAL, "term %s is not finite on the dataset",
                            eqf_print_expr(terms[i].e, 4, scratch));
    return EQF_OK;
}

/* The part of the columns' noise covariance that multiplies one overlap vector. */
typedef struct {
    const double *overlap;
    eqf_matrix covariance;
} noise_component;

static eqf_status decompose_noise(noise_component **components, size_t *component_count, const eqf_weak_system *system,
                                  const size_t *columns, size_t count, eqf_arena *arena)
{
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < count; j++) {
            const column *a = &system->columns[columns[i]], *b = &system->columns[columns[j]];
            for (size_t pair = 0; pair < a->source_count * b->source_count; pair++) {
                const eqf_weak_noise_source *p = &a->sources[pair / b->source_count],
                                            *q = &b->sources[pair % b->source_count];
                const double *overlap =
                    system->overlaps[EQF_MAX(p->multi_index, q->multi_index)][EQF_MIN(p->multi_index, q->multi_index)];
                if (p->channel != q->channel || !overlap)
                    continue;
                size_t k = 0;
                while (k < *component_count && (*components)[k].overlap != overlap)
                    k++;
                if (k == *component_count) {
                    EQF_NEW_MATRIX(covariance, count, count, arena);
                    EQF_PUSH(*components, *component_count, arena, (noise_component){overlap, covariance});
                }
                double mean = get_mean_product(system, p->expression_index, q->expression_index);
                EQF_AT((*components)[k].covariance, i, j) += p->weight * p->factor * q->factor * mean;
            }
        }
    return EQF_OK;
}

/* Clamps the variance to min_variance: the noise model is too approximate to rely on cancellation. */
EQF_VECTOR_CLONES static void compute_precisions(double *restrict precision, double *restrict variance,
                                                 const double *restrict min_variance, size_t row_count)
{
    for (size_t r = 0; r < row_count; r++) {
        variance[r] = variance[r] > min_variance[r] ? variance[r] : min_variance[r];
        precision[r] = 1 / variance[r];
    }
}

eqf_status eqf_compute_weak_moments(eqf_weak_moments *out, const eqf_weak_system *system, const size_t *columns,
                                    const double *weights, size_t count, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t row_count = system->projection.row_count, component_count = 0;
    noise_component *components = NULL;
    EQF_TRY(decompose_noise(&components, &component_count, system, columns, count, scratch));
    *out = (eqf_weak_moments){.is_residual_systematic = system->is_residual_systematic};
    EQF_TRY(eqf_create_matrix(&out->gram, count, count, arena));
    EQF_TRY(eqf_create_matrix(&out->noise_gram, count, count, arena));
    EQF_TRY(eqf_create_matrix(&out->eiv_correction, count, count, arena));
    EQF_ALLOC(out->gradient, count, arena);
    EQF_ALLOC(out->variance, row_count, arena);
    EQF_NEW(double, component_variances, component_count, scratch);
    for (size_t k = 0; k < component_count; k++)
        for (size_t i = 0; i < count; i++)
            component_variances[k] += weights[i] * eqf_dot(eqf_get_row(components[k].covariance, i), weights, count);
    EQF_NEW(double, eiv_weights, component_count, scratch);
    EQF_NEW(double, noise_weights, component_count, scratch);
    for (size_t first = 0; first < row_count; first += BLOCK_ROWS) {
        size_t n = EQF_MIN(BLOCK_ROWS, row_count - first);
        double residual[BLOCK_ROWS], precision[BLOCK_ROWS], weighted[BLOCK_ROWS], *variance = out->variance + first;
        memset(residual, 0, n * sizeof *residual);
        memset(weighted, 0, n * sizeof *weighted);
        for (size_t k = 0; k < component_count; k++) {
            eqf_add_scaled(variance, component_variances[k], components[k].overlap + first, n);
            eqf_add_scaled(weighted, 1e-3 * EQF_AT(components[k].covariance, count - 1, count - 1),
                           components[k].overlap + first, n);
        }
        compute_precisions(precision, variance, weighted, n);
        for (size_t i = 0; i < count; i++)
            eqf_add_scaled(residual, weights[i], system->columns[columns[i]].values + first, n);
        for (size_t i = 0; i < count; i++) {
            eqf_multiply_elementwise(weighted, system->columns[columns[i]].values + first, precision, n);
            out->gradient[i] += eqf_dot(weighted, residual, n);
            for (size_t j = 0; j <= i; j++)
                EQF_AT(out->gram, j, i) = EQF_AT(out->gram, i, j) +=
                    eqf_dot(weighted, system->columns[columns[j]].values + first, n);
        }
        eqf_multiply_elementwise(weighted, residual, precision, n);
        out->chi2 += eqf_dot(weighted, residual, n);
        eqf_multiply_elementwise(weighted, weighted, weighted, n);
        for (size_t k = 0; k < component_count; k++) {
            eiv_weights[k] += eqf_dot(weighted, components[k].overlap + first, n);
            noise_weights[k] += eqf_dot(precision, components[k].overlap + first, n);
        }
    }
    double reduced_chi2 =
        out->chi2 / (double)row_count; /* above 1 it includes model error; below 1 the noise is overestimated */
    for (size_t k = 0; k < component_count; k++) {
        eqf_add_scaled(out->eiv_correction.data, eiv_weights[k] / fmax(reduced_chi2 / MAX_EIV_REDUCED_CHI2, 1),
                       components[k].covariance.data, count * count);
        eqf_add_scaled(out->noise_gram.data, noise_weights[k] * fmin(reduced_chi2, 1), components[k].covariance.data,
                       count * count);
    }
    for (size_t i = 0; i < count; i++)
        out->gradient[i] -= eqf_dot(eqf_get_row(out->eiv_correction, i), weights, count);
    return EQF_OK;
}

eqf_status eqf_compute_term_moments(eqf_weak_moments *out, eqf_weak_system *system, const eqf_term *terms,
                                    const double *weights, size_t count, eqf_arena *arena)
{
    EQF_NEW(size_t, columns, count, arena);
    EQF_TRY(eqf_add_finite_weak_columns(columns, system, terms, count));
    return eqf_compute_weak_moments(out, system, columns, weights, count, arena);
}

/* out = inverse of the leading block of gram - factor * noise. */
static bool invert_corrected_gram(eqf_matrix out, eqf_matrix workspace, eqf_matrix gram, eqf_matrix noise,
                                  double factor)
{
    for (size_t i = 0; i < out.row_count; i++)
        for (size_t j = 0; j < out.row_count; j++)
            EQF_AT(workspace, i, j) = EQF_AT(gram, i, j) - factor * EQF_AT(noise, i, j);
    return eqf_invert_gram(out, workspace);
}

eqf_status eqf_fit_weak_weights(eqf_weak_fit *out, double *weights, const eqf_weak_system *system,
                                const size_t *columns, size_t count, size_t free_count, double reference_chi2,
                                eqf_arena *arena)
{
    eqf_weak_moments *m = &out->moments;
    EQF_NEW_MATRIX(inverse, free_count, free_count, arena);
    EQF_NEW_MATRIX(workspace, free_count, free_count, arena);
    for (int iteration = 0; iteration < MAX_NEWTON_ITERATIONS; iteration++) {
        EQF_TRY(eqf_compute_weak_moments(m, system, columns, weights, count, arena));
        bool is_invertible = invert_corrected_gram(inverse, workspace, m->gram, m->eiv_correction, 1) ||
                             invert_corrected_gram(inverse, workspace, m->gram, m->eiv_correction, 0);
        double chi2_reduction = 0;
        for (size_t i = 0; is_invertible && i < free_count; i++) {
            double step = -eqf_dot(eqf_get_row(inverse, i), m->gradient, free_count);
            weights[i] += step;
            chi2_reduction -= step * m->gradient[i];
        }
        if (chi2_reduction <= 0.3 + 0.02 * fmax(m->chi2 - reference_chi2, 0)) {
            m->chi2 -= fmin(chi2_reduction, m->chi2);
            break;
        }
    }
    out->covariance = (eqf_matrix){0};
    if (!invert_corrected_gram(inverse, workspace, m->gram, m->noise_gram, 1))
        return EQF_OK;
    out->covariance = workspace;
    return eqf_transform_covariance(out->covariance, inverse, eqf_view_submatrix(m->gram, 0, 0, free_count, free_count),
                                    arena);
}

eqf_status eqf_compute_weak_gram(eqf_matrix out, const eqf_weak_system *system, const size_t *columns,
                                 const double *variance, double noise_fraction)
{
    EQF_SCRATCH(scratch);
    size_t row_count = system->projection.row_count;
    EQF_NEW_MATRIX(block, out.row_count, EQF_MIN(BLOCK_ROWS, row_count), scratch);
    for (size_t first = 0; first < row_count; first += BLOCK_ROWS) {
        double scale[BLOCK_ROWS];
        block.column_count = EQF_MIN(BLOCK_ROWS, row_count - first);
        for (size_t r = 0; r < block.column_count; r++)
            scale[r] = 1 / sqrt(variance[first + r]);
        for (size_t i = 0; i < out.row_count; i++)
            eqf_multiply_elementwise(eqf_get_row(block, i), system->columns[columns[i]].values + first, scale,
                                     block.column_count);
        eqf_compute_gram(out, block, EQF_NO_TRANSPOSE, first ? 1 : 0);
    }
    noise_component *components = NULL;
    size_t component_count = 0;
    if (noise_fraction > 0)
        EQF_TRY(decompose_noise(&components, &component_count, system, columns, out.row_count, scratch));
    for (size_t k = 0; k < component_count; k++) {
        double total = 0;
        for (size_t r = 0; r < row_count; r++)
            total += components[k].overlap[r] / variance[r];
        for (size_t i = 0; i < out.row_count; i++)
            eqf_add_scaled(eqf_get_row(out, i), -noise_fraction * total, eqf_get_row(components[k].covariance, i),
                           out.column_count);
    }
    return EQF_OK;
}
