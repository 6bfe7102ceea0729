#include "search/sparse/term_screening.h"
#include "base/thresholds.h"
#include "expr/unit.h"
#include "search/sparse/sparse_regression.h"
#include "weakform/projection.h"

enum {
    MAX_ROWS = 512,       /* a long dataset contributes evenly spaced patches */
    BLOCK_SIZE = 128,     /* terms integrated at a time */
    TERMS_PER_ROUND = 16, /* added to an equation's pool from each library */
    MAX_ROUNDS = 8,
    MAX_SUPPORT_SIZE = 16,
    MAX_CUBIC_FIELDS = 8,
    MAX_PAIRED_FIELDS = 200, /* the search for pairs stores the cube of the field count */
    MAX_POOL_SIZE = 2 + MAX_ROUNDS * (2 * TERMS_PER_ROUND + 3 * MAX_SUPPORT_SIZE + 2),
};

/* The product of three fields, or the sine or cosine of fields[0] - fields[1]. The field count stands for no field. */
typedef struct {
    enum { PRODUCT, SINE, COSINE } kind;
    uint16_t fields[3];
} term_key;

typedef struct {
    const eqf_term_screen *screen;
    term_key *keys;
    size_t count;
    eqf_matrix columns; /* [term][row] */
    double *squared_norms;
} term_library;

struct eqf_term_screen {
    const eqf_dataset *data;
    int time_order;
    eqf_patch *patches;
    size_t patch_count, row_count, sample_count;
    eqf_matrix values, sines, cosines; /* [field][sample of the patches]; the last row is for no field */
    double *row_weights;
    term_library library;      /* starts with each field, and then the constant */
    size_t *product_indices;   /* [field][field]: of their product in the library */
    eqf_matrix *product_grams; /* NULL or [field]: of the products that have this factor */
};

static void evaluate_term(double *out, const eqf_term_screen *s, term_key key)
{
    const double *first = eqf_get_row(key.kind == PRODUCT ? s->values
                                      : key.kind == SINE  ? s->sines
                                                          : s->cosines,
                                      key.fields[0]);
    if (key.kind == PRODUCT) {
        eqf_multiply_elementwise(out, first, eqf_get_row(s->values, key.fields[1]), s->sample_count);
        if (key.fields[2] < s->data->field_count)
            eqf_multiply_elementwise(out, out, eqf_get_row(s->values, key.fields[2]), s->sample_count);
        return;
    }
    const double *second = eqf_get_row(key.kind == SINE ? s->cosines : s->sines, key.fields[0]),
                 *sines = eqf_get_row(s->sines, key.fields[1]), *cosines = eqf_get_row(s->cosines, key.fields[1]),
                 sign = key.kind == SINE ? -1 : 1;
#pragma omp simd
    for (size_t i = 0; i < s->sample_count; i++)
        out[i] = first[i] * cosines[i] + sign * second[i] * sines[i];
}

/* Each row of `out` is the weighted weak form of derivative `order` of that row of `samples`. */
static void project_samples(eqf_matrix out, eqf_matrix samples, const eqf_term_screen *s, int order)
{
    size_t first_sample = 0;
    for (const eqf_patch *patch = s->patches; patch < s->patches + s->patch_count; patch++) {
        eqf_matrix modes = patch->bases[0]->modes[order];
        eqf_multiply_matrices(eqf_view_submatrix(out, 0, patch->first_row, out.row_count, patch->row_count), 1,
                              eqf_view_submatrix(samples, 0, first_sample, out.row_count, modes.column_count),
                              EQF_NO_TRANSPOSE, modes, EQF_TRANSPOSE, 0);
        first_sample += modes.column_count;
    }
    for (size_t i = 0; s->row_weights && i < out.row_count; i++)
        eqf_multiply_elementwise(eqf_get_row(out, i), eqf_get_row(out, i), s->row_weights, s->row_count);
}

static eqf_status integrate_block(void *context, size_t block)
{
    EQF_SCRATCH(scratch);
    const term_library *library = context;
    const eqf_term_screen *s = library->screen;
    size_t first = block * BLOCK_SIZE, count = EQF_MIN(BLOCK_SIZE, library->count - first);
    EQF_NEW_MATRIX(samples, count, s->sample_count, scratch);
    for (size_t i = 0; i < count; i++)
        evaluate_term(eqf_get_row(samples, i), s, library->keys[first + i]);
    project_samples(eqf_view_submatrix(library->columns, first, 0, count, s->row_count), samples, s, 0);
    for (size_t i = first; i < first + count; i++)
        library->squared_norms[i] =
            eqf_dot(eqf_get_row(library->columns, i), eqf_get_row(library->columns, i), s->row_count);
    return eqf_check_cancellation();
}

static eqf_status integrate_library(term_library *library, eqf_arena *arena)
{
    EQF_TRY(eqf_create_matrix(&library->columns, library->count, library->screen->row_count, arena));
    EQF_ALLOC(library->squared_norms, library->count, arena);
    return eqf_run_parallel((library->count + BLOCK_SIZE - 1) / BLOCK_SIZE, integrate_block, library);
}

/* Copies the row of `source` for each product that has the factor `field`. */
static eqf_status gather_product_rows(eqf_matrix *out, eqf_matrix source, const eqf_term_screen *s, size_t field,
                                      eqf_arena *arena)
{
    size_t count = s->data->field_count;
    EQF_TRY(eqf_create_matrix(out, count, source.column_count, arena));
    for (size_t i = 0; i < count; i++)
        memcpy(eqf_get_row(*out, i), eqf_get_row(source, s->product_indices[field * count + i]),
               source.column_count * sizeof(double));
    return EQF_OK;
}

static eqf_status compute_product_gram(void *context, size_t field)
{
    EQF_SCRATCH(scratch);
    const eqf_term_screen *s = context;
    eqf_matrix columns;
    EQF_TRY(gather_product_rows(&columns, s->library.columns, s, field, scratch));
    eqf_compute_gram(s->product_grams[field], columns, EQF_NO_TRANSPOSE, 0);
    return eqf_check_cancellation();
}

static eqf_status create_product_grams(eqf_term_screen *s, eqf_arena *arena)
{
    size_t count = s->data->field_count;
    EQF_ALLOC(s->product_indices, count * count, arena);
    EQF_ALLOC(s->product_grams, count, arena);
    for (size_t i = 0; i < s->library.count; i++) {
        const uint16_t *fields = s->library.keys[i].fields;
        if (s->library.keys[i].kind == PRODUCT && fields[1] < count && fields[2] == count)
            s->product_indices[fields[0] * count + fields[1]] = s->product_indices[fields[1] * count + fields[0]] = i;
    }
    for (size_t f = 0; f < count; f++)
        EQF_TRY(eqf_create_matrix(&s->product_grams[f], count, count, arena));
    return eqf_run_parallel(count, compute_product_gram, s);
}

static bool is_angle(const eqf_field *field)
{
    return eqf_may_be_angle(field->unit) && field->offset == 0 && field->max - field->min > M_PI;
}

static eqf_status list_terms(term_library *library, const eqf_dataset *data, eqf_arena *arena)
{
    uint16_t none = (uint16_t)data->field_count;
    for (uint16_t a = 0; a <= none; a++)
        EQF_PUSH(library->keys, library->count, arena, (term_key){PRODUCT, {a, none, none}});
    for (uint16_t a = 0; a < none; a++) {
        EQF_PUSH(library->keys, library->count, arena, (term_key){PRODUCT, {a, a, a}});
        if (is_angle(&data->fields[a]))
            EQF_PUSH(library->keys, library->count, arena, (term_key){COSINE, {a, none, none}});
        for (uint16_t b = a; b <= none; b++) {
            if (b < none)
                EQF_PUSH(library->keys, library->count, arena, (term_key){PRODUCT, {a, b, none}});
            if (b > a && is_angle(&data->fields[a]) && (b == none || is_angle(&data->fields[b])))
                EQF_PUSH(library->keys, library->count, arena, (term_key){SINE, {a, b, none}});
        }
    }
    return EQF_OK;
}

static eqf_status gather_samples(eqf_term_screen *s, eqf_arena *arena)
{
    const eqf_dataset *data = s->data;
    eqf_projection projection;
    EQF_TRY(
        eqf_create_projection(&projection, data, (eqf_multi_index){{(uint8_t)s->time_order}}, EQF_BASIS_MODES, arena));
    for (size_t p = 0; p < projection.patch_count; p += (projection.row_count - 1) / MAX_ROWS + 1) {
        eqf_patch patch = projection.patches[p];
        patch.first_row = s->row_count, s->row_count += patch.row_count, s->sample_count += patch.bases[0]->axis.count;
        EQF_PUSH(s->patches, s->patch_count, arena, patch);
    }
    EQF_TRY(eqf_create_matrix(&s->values, data->field_count + 1, s->sample_count, arena));
    EQF_TRY(eqf_create_matrix(&s->sines, data->field_count + 1, s->sample_count, arena));
    EQF_TRY(eqf_create_matrix(&s->cosines, data->field_count + 1, s->sample_count, arena));
    for (size_t f = 0; f <= data->field_count; f++)
        for (size_t p = 0, sample = 0; p < s->patch_count; p++)
            for (size_t i = 0; i < s->patches[p].bases[0]->axis.count; i++, sample++) {
                double value = f < data->field_count
                                   ? data->runs[s->patches[p].run].values[f][s->patches[p].first_snapshot + i]
                                   : 0;
                EQF_AT(s->values, f, sample) = f < data->field_count ? value : 1;
                EQF_AT(s->sines, f, sample) = sin(value), EQF_AT(s->cosines, f, sample) = cos(value);
            }
    return EQF_OK;
}

/* A row has the noise of the derivative, and that of the terms, which is the fields' noise times a typical rate. */
static eqf_status compute_row_weights(eqf_term_screen *s, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t field_count = s->data->field_count;
    double squared_rate = 0;
    EQF_NEW_MATRIX(derivatives, field_count, s->row_count, scratch);
    project_samples(derivatives, s->values, s, s->time_order);
    for (size_t f = 0; f < field_count; f++)
        squared_rate += eqf_dot(eqf_get_row(derivatives, f), eqf_get_row(derivatives, f), s->row_count) /
                        pow(eqf_get_variation(&s->data->fields[f]), 2) / (double)(field_count * s->sample_count);
    EQF_ALLOC(s->row_weights, s->row_count, arena);
    for (const eqf_patch *patch = s->patches; patch < s->patches + s->patch_count; patch++)
        for (size_t k = 0; k < patch->row_count; k++)
            s->row_weights[patch->first_row + k] = 1 / sqrt(patch->bases[0]->overlap[s->time_order][s->time_order][k] +
                                                            squared_rate * patch->bases[0]->overlap[0][0][k]);
    return EQF_OK;
}

eqf_status eqf_create_term_screen(eqf_term_screen **out, const eqf_dataset *data, int time_order, eqf_arena *arena)
{
    EQF_NEW(eqf_term_screen, s, 1, arena);
    *s = (eqf_term_screen){data, time_order, .library.screen = s};
    *out = s;
    EQF_TRY(gather_samples(s, arena));
    EQF_TRY(compute_row_weights(s, arena));
    EQF_TRY(list_terms(&s->library, data, arena));
    EQF_TRY(integrate_library(&s->library, arena));
    return data->field_count <= MAX_PAIRED_FIELDS ? create_product_grams(s, arena) : EQF_OK;
}

/* The search for one equation alternates between best subsets of a pool, and adding the terms that best extend them. */
typedef struct {
    const eqf_term_screen *screen;
    size_t field, count;
    term_key keys[MAX_POOL_SIZE];
    eqf_matrix columns; /* those of the pool; the next row is free for the target */
    double *target, variance;
    eqf_support support;
    eqf_matrix basis; /* orthonormal rows that span the support, the field and the constant; then the residual */
} term_pool;

static void add_to_pool(term_pool *pool, const term_library *library, size_t index)
{
    for (size_t i = 0; i < pool->count; i++)
        if (pool->keys[i].kind == library->keys[index].kind &&
            !memcmp(pool->keys[i].fields, library->keys[index].fields, sizeof pool->keys[i].fields))
            return;
    memcpy(eqf_get_row(pool->columns, pool->count), eqf_get_row(library->columns, index),
           pool->screen->row_count * sizeof(double));
    pool->keys[pool->count++] = library->keys[index];
}

static void update_basis(term_pool *pool)
{
    size_t row_count = pool->screen->row_count, count = 0, term_count = pool->support.count + 2;
    for (size_t i = 0; i <= term_count; i++) {
        double *row = eqf_get_row(pool->basis, count);
        memcpy(row,
               i == term_count ? pool->target : eqf_get_row(pool->columns, i < 2 ? i : pool->support.columns[i - 2]),
               row_count * sizeof *row);
        double initial_norm2 = eqf_dot(row, row, row_count);
        for (size_t k = 0; k < count; k++)
            eqf_add_scaled(row, -eqf_dot(row, eqf_get_row(pool->basis, k), row_count), eqf_get_row(pool->basis, k),
                           row_count);
        double norm2 = eqf_dot(row, row, row_count);
        if (i == term_count)
            pool->variance = fmax(norm2 / (double)(row_count - EQF_MIN(count, row_count - 1)),
                                  pow(pool->screen->data->fields[pool->field].noise.floor, 2));
        else if (norm2 > 1e-12 * initial_norm2) {
            for (size_t r = 0; r < row_count; r++)
                row[r] /= sqrt(norm2);
            count++;
        }
    }
    pool->basis.row_count = count + 1;
}

/* In a*b - a*c with correlated b and c, neither term explains much alone. Adds the best pair with a common factor.
 * `products` are those of the screen's library with the basis. */
static eqf_status add_best_pair(term_pool *pool, eqf_matrix products)
{
    const eqf_term_screen *s = pool->screen;
    size_t count = s->data->field_count, basis_size = products.column_count - 1, best[2] = {0};
    double best_gain = 0;
    for (size_t field = 0; field < count; field++) {
        EQF_SCRATCH(scratch);
        eqf_matrix rows, gram = s->product_grams[field];
        EQF_TRY(gather_product_rows(&rows, products, s, field, scratch));
        EQF_NEW_MATRIX(projected, count, count, scratch);
        eqf_compute_gram(projected, eqf_view_submatrix(rows, 0, 0, count, basis_size), EQF_NO_TRANSPOSE, 0);
        for (size_t i = 0; i < count; i++)
            for (size_t j = 0; j < i; j++) {
                double ii = EQF_AT(gram, i, i) - EQF_AT(projected, i, i),
                       ij = EQF_AT(gram, i, j) - EQF_AT(projected, i, j),
                       jj = EQF_AT(gram, j, j) - EQF_AT(projected, j, j), determinant = ii * jj - ij * ij,
                       a = EQF_AT(rows, i, basis_size), b = EQF_AT(rows, j, basis_size),
                       numerator = a * a * jj - 2 * a * b * ij + b * b * ii;
                if (numerator <= best_gain * determinant ||
                    determinant <= 1e-10 * EQF_AT(gram, i, i) * EQF_AT(gram, j, j))
                    continue;
                best_gain = numerator / determinant;
                best[0] = s->product_indices[field * count + i], best[1] = s->product_indices[field * count + j];
            }
    }
    for (size_t k = 0; best_gain > 0 && k < EQF_COUNT(best); k++)
        add_to_pool(pool, &s->library, best[k]);
    return EQF_OK;
}

static eqf_status add_best_extensions(term_pool *pool, const term_library *library, bool includes_pair)
{
    EQF_SCRATCH(scratch);
    size_t basis_size = pool->basis.row_count - 1;
    EQF_NEW_MATRIX(products, library->count, basis_size + 1, scratch);
    EQF_NEW(double, gains, library->count, scratch);
    eqf_multiply_matrices(products, 1, library->columns, EQF_NO_TRANSPOSE, pool->basis, EQF_TRANSPOSE, 0);
    for (size_t i = 0; i < library->count; i++) {
        const double *row = eqf_get_row(products, i);
        double norm2 = library->squared_norms[i] - eqf_dot(row, row, basis_size);
        gains[i] = norm2 > 1e-10 * library->squared_norms[i] ? row[basis_size] * row[basis_size] / norm2 : 0;
    }
    for (size_t k = 0; k < TERMS_PER_ROUND; k++) {
        size_t best = 0;
        for (size_t i = 1; i < library->count; i++)
            best = gains[i] > gains[best] ? i : best;
        if (gains[best] > 0)
            add_to_pool(pool, library, best);
        gains[best] = 0;
    }
    return includes_pair ? add_best_pair(pool, products) : EQF_OK;
}

/* Adds the fields that the support has, and the best products of one of them with the square of another. */
static eqf_status add_related_terms(term_pool *pool)
{
    EQF_SCRATCH(scratch);
    term_library cubics = {.screen = pool->screen};
    uint16_t fields[1 + 3 * MAX_SUPPORT_SIZE] = {(uint16_t)pool->field};
    size_t count = 1;
    for (size_t i = 0; i < 3 * pool->support.count; i++) {
        uint16_t field = pool->keys[pool->support.columns[i / 3]].fields[i % 3];
        size_t k = 0;
        while (k < count && fields[k] != field)
            k++;
        if (k == count && field < pool->screen->data->field_count)
            add_to_pool(pool, &pool->screen->library, fields[count++] = field);
    }
    count = EQF_MIN(count, MAX_CUBIC_FIELDS);
    for (size_t a = 0; a < count; a++)
        for (size_t b = 0; b < count; b++)
            if (a != b)
                EQF_PUSH(cubics.keys, cubics.count, scratch, (term_key){PRODUCT, {fields[a], fields[a], fields[b]}});
    if (!cubics.count)
        return EQF_OK;
    EQF_TRY(integrate_library(&cubics, scratch));
    return add_best_extensions(pool, &cubics, false);
}

/* A term must gain more than the best of as many pure-noise columns as there are terms of its degree. */
static eqf_status select_support(term_pool *pool)
{
    EQF_SCRATCH(scratch);
    size_t field_count = pool->screen->data->field_count;
    eqf_regression regression;
    eqf_support_list supports = {0};
    EQF_NEW_MATRIX(gram, pool->count + 1, pool->count + 1, scratch);
    EQF_NEW(double, penalties, pool->count, scratch);
    for (size_t i = 0; i < pool->count; i++) {
        const uint16_t *fields = pool->keys[i].fields;
        penalties[i] = (2 + (fields[0] < field_count) + (fields[1] < field_count) + (fields[2] < field_count) +
                        (pool->keys[i].kind != PRODUCT)) *
                       log((double)field_count);
    }
    memcpy(eqf_get_row(pool->columns, pool->count), pool->target, pool->screen->row_count * sizeof(double));
    eqf_compute_gram(gram, eqf_view_submatrix(pool->columns, 0, 0, pool->count + 1, pool->screen->row_count),
                     EQF_NO_TRANSPOSE, 0);
    EQF_TRY(eqf_create_regression(&regression, gram, 0, pool->variance, penalties, scratch));
    regression.max_terms = EQF_MIN(MAX_SUPPORT_SIZE, pool->screen->row_count / 2);
    EQF_TRY(eqf_best_subset.propose_supports(&supports, &regression, scratch));
    pool->support = (eqf_support){.cost = regression.target_norm2};
    for (size_t i = 0; i < supports.count; i++)
        pool->support = supports.items[i].cost < pool->support.cost ? supports.items[i] : pool->support;
    return EQF_OK;
}

static const eqf_expr *create_term(term_key key, const eqf_variables *variables, eqf_arena *arena)
{
    const eqf_expr *factors[3];
    for (size_t k = 0; k < 3; k++)
        factors[k] = key.fields[k] < variables->field_count ? eqf_symbol(variables->fields[key.fields[k]], arena)
                                                            : eqf_number(key.kind == PRODUCT, arena);
    return key.kind == PRODUCT
               ? eqf_product(factors, 3, arena)
               : eqf_call_builtin(key.kind == SINE ? "sin" : "cos", eqf_sub(factors[0], factors[1], arena), arena);
}

eqf_status eqf_screen_terms(eqf_screened_terms *out, const eqf_term_screen *screen, size_t field, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    term_pool pool = {screen, .field = field};
    EQF_TRY(eqf_create_matrix(&pool.columns, MAX_POOL_SIZE + 1, screen->row_count, scratch));
    EQF_TRY(eqf_create_matrix(&pool.basis, MAX_SUPPORT_SIZE + 3, screen->row_count, scratch));
    EQF_ALLOC(pool.target, screen->row_count, scratch);
    project_samples(eqf_view_matrix(pool.target, 1, screen->row_count),
                    eqf_view_submatrix(screen->values, field, 0, 1, screen->sample_count), screen, screen->time_order);
    add_to_pool(&pool, &screen->library, screen->data->field_count);
    add_to_pool(&pool, &screen->library, field);
    for (size_t round = 0; round < MAX_ROUNDS; round++) {
        eqf_support previous = pool.support;
        EQF_TRY(eqf_check_cancellation());
        update_basis(&pool);
        bool is_above_noise = sqrt(pool.variance) > EQF_MAX_ERROR_PER_NOISE * screen->data->fields[field].noise.sigma;
        EQF_TRY(add_best_extensions(&pool, &screen->library,
                                    screen->product_grams && pool.support.count && is_above_noise));
        EQF_TRY(add_related_terms(&pool));
        EQF_TRY(select_support(&pool));
        if (eqf_is_same_support(&previous, &pool.support))
            break;
    }
    update_basis(&pool);
    out->explained_fraction =
        1 - pool.variance * (double)screen->row_count / eqf_dot(pool.target, pool.target, screen->row_count);
    EQF_ALLOC(out->terms, out->count = pool.support.count, arena);
    for (size_t i = 0; i < out->count; i++) { /* in a sine, the equation's own field is subtracted */
        term_key key = pool.keys[pool.support.columns[i]];
        if (key.kind == SINE && key.fields[0] == field && key.fields[1] < screen->data->field_count)
            key.fields[0] = key.fields[1], key.fields[1] = (uint16_t)field;
        out->terms[i] = create_term(key, &screen->data->variables, arena);
    }
    return EQF_CHECK_ARENA(arena);
}
