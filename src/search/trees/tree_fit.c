#include "search/trees/tree_fit.h"
#include "optimize/levenberg_marquardt.h"

enum { MAX_DERIVATIVES = 4 * EQF_MAX_TREE_CONSTANTS, ITERATION_OPERATIONS = 8000 };
/* A column with a smaller relative component outside the earlier ones is linearly dependent. */
static const double RANK_TOLERANCE = 1e-9;

const eqf_tree_fit_options eqf_converged_fit = {.max_iterations = 20, .tolerance = 1e-3};

/* Removes the components along the rows of `basis` from `vector`, and adds them to `components` unless it is NULL. */
static void subtract_components(double *vector, double *components, eqf_matrix basis)
{
    for (size_t k = 0; k < basis.row_count; k++) {
        double component = eqf_dot(eqf_get_row(basis, k), vector, basis.column_count);
        eqf_add_scaled(vector, -component, eqf_get_row(basis, k), basis.column_count);
        if (components)
            components[k] += component;
    }
}

/* Gram-Schmidt for one row, which becomes zero if it is dependent. Returns its norm outside the earlier rows. */
static double orthonormalize_row(double *components, eqf_matrix basis, size_t index)
{
    double *row = eqf_get_row(basis, index), original = eqf_dot(row, row, basis.column_count);
    basis.row_count = index;
    subtract_components(row, components, basis);
    double remaining = eqf_dot(row, row, basis.column_count);
    if (remaining < RANK_TOLERANCE * original) { /* cancellation has cost half of the digits */
        subtract_components(row, components, basis);
        remaining = eqf_dot(row, row, basis.column_count);
    }
    double scale = remaining > RANK_TOLERANCE * RANK_TOLERANCE * original ? 1 / sqrt(remaining) : 0;
    for (size_t i = 0; i < basis.column_count; i++)
        row[i] *= scale;
    return scale * remaining;
}

eqf_status eqf_extend_subspace(eqf_subspace *out, const eqf_subspace *subspace, eqf_matrix columns, eqf_arena *arena)
{
    size_t count = subspace->basis.row_count, row_count = columns.column_count;
    EQF_TRY(eqf_create_matrix(&out->basis, count + columns.row_count, row_count, arena));
    eqf_copy_matrix(out->basis, subspace->basis);
    for (size_t i = 0; i < columns.row_count; i++) {
        memcpy(eqf_get_row(out->basis, count), eqf_get_row(columns, i), row_count * sizeof(double));
        count += orthonormalize_row(NULL, out->basis, count) > 0;
    }
    out->basis.row_count = count;
    EQF_CLONE(out->residual, subspace->residual, row_count, arena);
    subtract_components(out->residual, NULL, out->basis);
    out->chi2 = eqf_dot(out->residual, out->residual, row_count);
    return EQF_OK;
}

eqf_status eqf_create_subspace(eqf_subspace *out, eqf_matrix columns, const double *target, eqf_arena *arena)
{
    return eqf_extend_subspace(out, &(eqf_subspace){.residual = (double *)target}, columns, arena);
}

/* The basis holds the subspace, then the base terms, then the evaluated terms. */
typedef struct {
    eqf_tree_model *model;
    const eqf_search_space *space;
    eqf_tree_evaluator evaluator; /* the terms outside the base, then their derivatives */
    size_t term_order[EQF_MAX_TREE_TERMS], subspace_size, base_count, evaluated_count;
    size_t constant_indices[EQF_MAX_TREE_CONSTANTS], constant_count;
    struct {
        size_t term, constant;
    } derivatives[MAX_DERIVATIVES];
    size_t derivative_count;
    eqf_matrix basis, components; /* row i of `components` has the coordinates of term term_order[i] in the basis */
    eqf_matrix columns, derivative_values, derivative_columns;
    double *base_residual, *residual, *target_components;
    bool is_current; /* the members above belong to the model's constants */
} fit_state;

static eqf_status compile_terms(fit_state *s, bool needs_derivatives, eqf_arena *arena)
{
    const eqf_expr *expressions[EQF_MAX_TREE_TERMS + MAX_DERIVATIVES];
    for (size_t i = 0; i < s->evaluated_count; i++) {
        size_t term = s->term_order[s->base_count + i];
        expressions[i] = s->model->terms[term];
        unsigned mask = needs_derivatives ? eqf_get_constant_mask(expressions[i]) : 0;
        for (size_t k = 0; k < s->constant_count; k++) {
            if (!(mask >> s->constant_indices[k] & 1))
                continue;
            if (s->derivative_count == MAX_DERIVATIVES)
                return EQF_NUMERICAL;
            s->derivatives[s->derivative_count].term = term, s->derivatives[s->derivative_count].constant = k;
            expressions[s->evaluated_count + s->derivative_count++] =
                eqf_differentiate_expr(expressions[i], eqf_tree_constant_names[s->constant_indices[k]], arena);
        }
    }
    return eqf_create_tree_evaluator(&s->evaluator, expressions, s->evaluated_count + s->derivative_count,
                                     s->evaluated_count, s->space, arena);
}

/* Appends column `index` to the basis, and removes its component from `residual`. */
static void append_column(fit_state *s, size_t index, double *residual)
{
    size_t position = s->subspace_size + index, row_count = s->space->row_count;
    double *components = eqf_get_row(s->components, index), *row = eqf_get_row(s->basis, position);
    memset(components, 0, position * sizeof *components);
    memcpy(row, eqf_get_row(s->columns, index), row_count * sizeof *row);
    components[position] = orthonormalize_row(components, s->basis, position);
    s->target_components[index] = eqf_dot(row, residual, row_count);
    eqf_add_scaled(residual, -s->target_components[index], row, row_count);
    eqf_count_tree_operations(s->space, position * row_count / 2);
}

static eqf_status initialize_fit(fit_state *s, const eqf_subspace *subspace, eqf_arena *arena)
{
    const eqf_search_space *space = s->space;
    size_t count = s->model->term_count, row_count = space->row_count;
    for (unsigned mask = eqf_get_model_constant_mask(s->model); mask; mask &= mask - 1)
        s->constant_indices[s->constant_count++] = (size_t)__builtin_ctz(mask);
    s->subspace_size = subspace ? subspace->basis.row_count : 0;
    if (s->subspace_size + count + s->constant_count >= row_count)
        return EQF_NUMERICAL;
    EQF_TRY(eqf_create_matrix(&s->basis, s->subspace_size + count, row_count, arena));
    EQF_TRY(eqf_create_matrix(&s->components, count, s->subspace_size + count, arena));
    EQF_TRY(eqf_create_matrix(&s->columns, count, row_count, arena));
    EQF_TRY(eqf_create_matrix(&s->derivative_values, s->constant_count, space->point_count, arena));
    EQF_TRY(eqf_create_matrix(&s->derivative_columns, s->constant_count, row_count, arena));
    EQF_CLONE(s->base_residual, subspace ? subspace->residual : space->target, row_count, arena);
    EQF_ALLOC(s->residual, row_count, arena);
    EQF_ALLOC(s->target_components, count, arena);
    if (subspace)
        eqf_copy_matrix(s->basis, subspace->basis);
    for (size_t i = 0; i < count; i++) {
        size_t index = eqf_find_base_term(space, s->model->terms[i]);
        if (index == space->base_columns.row_count) {
            s->term_order[count - ++s->evaluated_count] = i;
            continue;
        }
        memcpy(eqf_get_row(s->columns, s->base_count), eqf_get_row(space->base_columns, index),
               row_count * sizeof(double));
        append_column(s, s->base_count, s->base_residual);
        s->term_order[s->base_count++] = i;
    }
    return EQF_OK;
}

/* Solves for the coefficients at the given constants. */
static eqf_status update_fit(fit_state *s, const double *constants)
{
    eqf_tree_model *model = s->model;
    size_t count = model->term_count, row_count = s->space->row_count;
    for (size_t k = 0; k < s->constant_count; k++) {
        s->is_current &= model->constants[s->constant_indices[k]] == constants[k];
        model->constants[s->constant_indices[k]] = constants[k];
    }
    if (s->is_current)
        return EQF_OK;
    if (!eqf_evaluate_trees(&s->evaluator, model->constants, s->space))
        return EQF_NUMERICAL;
    EQF_TRY(eqf_project_tree_values(
        eqf_view_submatrix(s->columns, s->base_count, 0, s->evaluated_count, row_count), s->space,
        eqf_view_submatrix(s->evaluator.values, 0, 0, s->evaluated_count, s->space->point_count)));
    memcpy(s->residual, s->base_residual, row_count * sizeof(double));
    for (size_t i = s->base_count; i < count; i++)
        append_column(s, i, s->residual);
    for (size_t i = count; i-- > 0;) {
        double sum = s->target_components[i], diagonal = EQF_AT(s->components, i, s->subspace_size + i);
        for (size_t k = i + 1; k < count; k++)
            sum -= EQF_AT(s->components, k, s->subspace_size + i) * model->coefficients[s->term_order[k]];
        model->coefficients[s->term_order[i]] = diagonal > 0 ? sum / diagonal : 0;
    }
    model->chi2 = eqf_dot(s->residual, s->residual, row_count);
    s->is_current = isfinite(model->chi2);
    return s->is_current ? EQF_OK : EQF_NUMERICAL;
}

static eqf_status compute_residuals(void *context, double *out, const double *constants)
{
    fit_state *s = context;
    EQF_TRY(update_fit(s, constants));
    memcpy(out, s->residual, s->space->row_count * sizeof *out);
    return EQF_OK;
}

/* A derivative such as u**p*log(u) may be undefined where its term is not. That constant is then held. */
static eqf_status compute_derivative_columns(fit_state *s)
{
    size_t point_count = s->space->point_count, row_count = s->space->row_count;
    memset(s->derivative_values.data, 0, s->constant_count * point_count * sizeof(double));
    for (size_t i = 0; i < s->derivative_count; i++)
        eqf_add_scaled(eqf_get_row(s->derivative_values, s->derivatives[i].constant),
                       s->model->coefficients[s->derivatives[i].term], s->evaluator.outputs[s->evaluated_count + i],
                       point_count);
    EQF_TRY(eqf_project_tree_values(s->derivative_columns, s->space, s->derivative_values));
    for (size_t k = 0; k < s->constant_count; k++) {
        double *column = eqf_get_row(s->derivative_columns, k);
        if (!isfinite(eqf_dot(column, column, row_count)))
            memset(column, 0, row_count * sizeof *column);
    }
    return EQF_OK;
}

/* Kaufman's approximation, which omits a part that is orthogonal to the residual. */
static eqf_status compute_jacobian(void *context, eqf_matrix out, double *residuals, const double *constants)
{
    fit_state *s = context;
    EQF_TRY(compute_residuals(s, residuals, constants));
    EQF_TRY(compute_derivative_columns(s));
    for (size_t k = 0; k < s->constant_count; k++) {
        double *column = eqf_get_row(s->derivative_columns, k);
        subtract_components(column, NULL, s->basis);
        for (size_t r = 0; r < out.row_count; r++)
            EQF_AT(out, r, k) = -column[r];
    }
    eqf_count_tree_operations(s->space,
                              ITERATION_OPERATIONS + s->constant_count * s->basis.row_count * out.row_count / 2);
    return EQF_OK;
}

static eqf_status store_linearization(eqf_matrix *out, fit_state *s, eqf_arena *arena)
{
    size_t count = s->model->term_count, row_count = s->space->row_count;
    EQF_TRY(eqf_create_matrix(out, count + s->constant_count, row_count, arena));
    for (size_t i = 0; i < count; i++)
        memcpy(eqf_get_row(*out, s->term_order[i]), eqf_get_row(s->columns, i), row_count * sizeof(double));
    EQF_TRY(compute_derivative_columns(s));
    eqf_copy_matrix(eqf_view_submatrix(*out, count, 0, s->constant_count, row_count), s->derivative_columns);
    return EQF_OK;
}

static eqf_status run_fit(eqf_tree_model *model, const eqf_tree_fit_options *options, const eqf_search_space *space,
                          eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    fit_state s = {.model = model, .space = space};
    double constants[EQF_MAX_TREE_CONSTANTS];
    EQF_TRY(initialize_fit(&s, options->subspace, scratch));
    EQF_TRY(compile_terms(&s, options->max_iterations || options->linearization, scratch));
    for (size_t k = 0; k < s.constant_count; k++)
        constants[k] = model->constants[s.constant_indices[k]];
    EQF_TRY(update_fit(&s, constants));
    if (s.constant_count && options->max_iterations) {
        eqf_least_squares_problem problem = {space->row_count, s.constant_count, compute_residuals, compute_jacobian,
                                             .context = &s};
        eqf_optimizer_options optimizer = {options->max_iterations, options->tolerance,
                                           .target_cost = space->min_chi2 / (double)space->row_count};
        EQF_TRY(eqf_run_levenberg_marquardt(NULL, constants, &problem, &optimizer));
        EQF_TRY(update_fit(&s, constants));
    }
    return options->linearization ? store_linearization(options->linearization, &s, arena) : EQF_OK;
}

eqf_status eqf_fit_tree_model(eqf_tree_model *model, const eqf_tree_fit_options *options, const eqf_search_space *space,
                              eqf_arena *arena)
{
    eqf_status status = run_fit(model, options, space, arena);
    if (status != EQF_OK)
        model->chi2 = INFINITY;
    eqf_update_tree_cost(model, space);
    return status == EQF_NUMERICAL ? EQF_OK : status;
}
