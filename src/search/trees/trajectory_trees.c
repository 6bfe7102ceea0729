/* The likelihood is quadratic in a small change of the right-hand side. That change is interpolated from a few states,
 * so a term costs one evaluation at each of them, however long the data is. */
#include "search/trees/trajectory_trees.h"
#include "linalg/kernel_basis.h"
#include "search/growth/structure_search.h"

#include <gsl/gsl_statistics_double.h>

enum { MAX_NODE_COUNT = 112, MAX_VALUE_COUNT = 40000 };
/* The kernel's length scale in standard deviations, and the largest error variance at which it interpolates a term. */
static const double LENGTH_SCALE = 2, MAX_INTERPOLATION_VARIANCE = 1e-2;
/* A row is dropped if a basis function, at the size of the right-hand side, changes its chi2 by less than the first, or
 * if the earlier ones leave less than the second fraction of that function. */
static const double MIN_ROW_INFORMATION = 1e-2, MIN_PIVOT_FRACTION = 1e-11;

typedef struct {
    const eqf_screening_problem *screening;
    eqf_matrix projection; /* [node][row] */
} trajectory_context;

static eqf_status project_values(const void *context, eqf_matrix out, eqf_matrix values)
{
    eqf_multiply_matrices(out, 1, values, EQF_NO_TRANSPOSE, ((const trajectory_context *)context)->projection,
                          EQF_NO_TRANSPOSE, 0);
    for (size_t i = 0; i < out.row_count; i++)
        if (!isfinite(eqf_dot(eqf_get_row(out, i), eqf_get_row(out, i), out.column_count)))
            memset(eqf_get_row(out, i), 0, out.column_count * sizeof(double));
    return EQF_OK;
}

bool eqf_can_linearize_trajectory(const eqf_search_task *task)
{
    const eqf_candidate *best = task->selector->joint_state.best;
    bool is_possible = task->data->axis_count == 1 && best && best->fit.is_noise_like &&
                       eqf_count_samples(task->data) * best->equation_count <= MAX_VALUE_COUNT;
    for (size_t e = 0; is_possible && e < best->equation_count; e++)
        for (size_t i = 0; i < best->equations[e].term_count; i++)
            is_possible &= !eqf_has_symbol(best->equations[e].terms[i].e, "t");
    return is_possible;
}

/* The problem's variables at every sample, without the offsets of the fields. */
static eqf_status estimate_variables(eqf_matrix *out, const eqf_tree_problem *problem,
                                     const eqf_model_selector *selector, eqf_arena *arena)
{
    const eqf_dataset *data = selector->data;
    EQF_TRY(eqf_create_matrix(out, problem->variable_count, eqf_count_samples(data), arena));
    for (size_t v = 0; v < problem->variable_count; v++) {
        eqf_jet jet;
        double *values = eqf_get_row(*out, v);
        eqf_parse_jet(&jet, problem->variables[v].name, &data->variables);
        const double *states = eqf_get_estimated_states(selector->joint_state.best, jet);
        for (size_t r = 0, first = 0; r < data->run_count; first += data->runs[r++].size) {
            const double *source = states ? states + first : data->runs[r].values[jet.field];
            if (!states && !data->fields[jet.field].is_held)
                EQF_TRY(eqf_evaluate_smoothed_jet(&source, eqf_get_weak_smooth_fit(selector->system), r, jet));
            for (size_t i = 0; i < data->runs[r].size; i++)
                values[first + i] = source[i] + (jet.orders.by_axis[0] ? 0 : data->fields[jet.field].offset);
        }
    }
    return EQF_OK;
}

/* A positive variable has its logarithm as a further coordinate, which resolves a singularity at zero. */
static eqf_status create_basis(eqf_kernel_basis *out, eqf_matrix variables, eqf_arena *arena)
{
    size_t count = variables.column_count;
    EQF_NEW_MATRIX(coordinates, 2 * variables.row_count, count, arena);
    for (size_t v = 0; v < variables.row_count; v++) {
        const double *values = eqf_get_row(variables, v);
        bool is_positive = gsl_stats_min(values, 1, count) > 0;
        for (size_t k = 0; k <= is_positive; k++) {
            double *row = eqf_get_row(coordinates, 2 * v + k);
            for (size_t i = 0; i < count; i++)
                row[i] = k ? log(values[i]) : values[i];
            double scale = LENGTH_SCALE * gsl_stats_sd(row, 1, count) * sqrt(1 + is_positive);
            for (size_t i = 0; scale > 0 && i < count; i++)
                row[i] /= scale;
        }
    }
    EQF_TRY(eqf_create_kernel_basis(out, coordinates, MAX_NODE_COUNT, arena));
    return out->error_variance < MAX_INTERPOLATION_VARIANCE
               ? EQF_OK
               : EQF_FAIL(EQF_NUMERICAL, "%d nodes interpolate the states with an error variance of %g", MAX_NODE_COUNT,
                          out->error_variance);
}

/* The Cholesky factor of the normal equations. The first `nuisance_count` parameters are marginalized, and each row of
 * `out` holds the coefficients of the others and then the residual. */
static eqf_status factorize_normal_equations(eqf_matrix *out, const eqf_normal_equations *normal, size_t nuisance_count,
                                             double min_pivot, eqf_arena *arena)
{
    size_t size = normal->gram.row_count;
    EQF_NEW_MATRIX(factor, size, size + 1, arena);
    size_t rank = 0, nuisance_rank = 0;
    for (size_t j = 0; j < size; j++) {
        double *row = eqf_get_row(factor, rank);
        memcpy(row, eqf_get_row(normal->gram, j), size * sizeof *row);
        row[size] = normal->gradient[j];
        for (size_t k = 0; k < rank; k++)
            eqf_add_scaled(row, -EQF_AT(factor, k, j), eqf_get_row(factor, k), size + 1);
        if (!(row[j] > fmax(MIN_PIVOT_FRACTION * EQF_AT(normal->gram, j, j), j < nuisance_count ? 0 : min_pivot)))
            continue;
        double scale = 1 / sqrt(row[j]);
        for (size_t i = 0; i <= size; i++)
            row[i] *= scale;
        rank++, nuisance_rank += j < nuisance_count;
    }
    *out = eqf_view_submatrix(factor, nuisance_rank, nuisance_count, rank - nuisance_rank, size + 1 - nuisance_count);
    return EQF_OK;
}

/* Sets the projection and the target, given the best equation's right-hand side at the nodes. */
static eqf_status linearize_equation(eqf_tree_problem *problem, trajectory_context *context,
                                     const eqf_kernel_basis *basis, const double *rhs, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_candidate_set *set = &context->screening->task->selector->joint_state;
    size_t count = basis->values.row_count;
    eqf_normal_equations normal;
    eqf_matrix rows;
    EQF_TRY(eqf_linearize_rhs(&normal, &set->likelihood, set->best, context->screening->equation_index, basis->values,
                              scratch));
    EQF_TRY(factorize_normal_equations(&rows, &normal, normal.gram.row_count - count,
                                       MIN_ROW_INFORMATION * (double)count / eqf_dot(rhs, rhs, count), scratch));
    EQF_NEW_MATRIX(node_values, count, count, scratch);
    EQF_TRY(eqf_create_matrix(&context->projection, count, rows.row_count, arena));
    for (size_t k = 0; k < count; k++) {
        for (size_t i = k; i < count; i++)
            EQF_AT(node_values, i, k) = EQF_AT(basis->values, k, basis->nodes[i]);
        for (size_t r = 0; r < rows.row_count; r++)
            EQF_AT(context->projection, k, r) = EQF_AT(rows, r, k);
    }
    eqf_solve_transposed_factor(node_values, context->projection);
    EQF_NEW_MATRIX(target, 1, rows.row_count, arena);
    EQF_TRY(project_values(context, target, eqf_view_matrix(rhs, 1, count)));
    for (size_t r = 0; r < rows.row_count; r++)
        target.data[r] += EQF_AT(rows, r, count);
    problem->target = target.data, problem->row_count = rows.row_count;
    return EQF_OK;
}

static eqf_status select_points(eqf_tree_problem *problem, eqf_kernel_basis *basis, const eqf_model_selector *selector,
                                eqf_arena *arena)
{
    eqf_matrix samples;
    eqf_tree_variable *variables;
    EQF_TRY(estimate_variables(&samples, problem, selector, arena));
    EQF_TRY(create_basis(basis, samples, arena));
    problem->point_count = basis->values.row_count;
    EQF_CLONE(variables, problem->variables, problem->variable_count, arena);
    for (size_t v = 0; v < problem->variable_count; v++) {
        EQF_NEW(double, values, problem->point_count, arena);
        for (size_t i = 0; i < problem->point_count; i++)
            values[i] = EQF_AT(samples, v, basis->nodes[i]);
        variables[v].values = values;
    }
    problem->variables = variables;
    return EQF_OK;
}

static eqf_status evaluate_rhs(double *out, const eqf_expr *rhs, const eqf_tree_problem *problem)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(const char *, names, problem->variable_count, scratch);
    EQF_NEW(eqf_operand, operands, problem->variable_count, scratch);
    for (size_t v = 0; v < problem->variable_count; v++)
        names[v] = problem->variables[v].name, operands[v].values = problem->variables[v].values;
    return eqf_evaluate_expressions(&out, &rhs, 1, (eqf_strings){names, problem->variable_count}, operands,
                                    problem->point_count);
}

eqf_status eqf_create_trajectory_tree_problem(eqf_tree_problem *out, const eqf_screening_problem *screening,
                                              eqf_arena *arena)
{
    const eqf_model_selector *selector = screening->task->selector;
    const eqf_candidate *best = selector->joint_state.best;
    eqf_candidate incumbent;
    eqf_kernel_basis basis;
    EQF_NEW(trajectory_context, context, 1, arena);
    context->screening = screening;
    EQF_TRY(eqf_create_weak_tree_problem(out, screening, false, (eqf_strings){0}, arena));
    out->project_values = project_values, out->projection_context = context;
    out->variance_ratio = out->error_floor = 0, out->base_columns = (eqf_matrix){0};
    EQF_TRY(select_points(out, &basis, selector, arena));
    EQF_TRY(eqf_create_trial(&incumbent, &best->equations[screening->equation_index], best->named_parameters,
                             best->named_parameter_count, screening));
    EQF_TRY(eqf_append_trial_as_tree(&out->seeds, &incumbent, screening));
    EQF_NEW(double, rhs, out->point_count, arena);
    EQF_TRY(evaluate_rhs(
        rhs,
        eqf_shift_fields(eqf_build_equation_rhs(incumbent.equations, &incumbent, arena), -1, selector->data, arena),
        out));
    return linearize_equation(out, context, &basis, rhs, arena);
}

eqf_status eqf_evaluate_tree_model(const eqf_tree_model *model, const eqf_screening_problem *screening,
                                   const char *method)
{
    EQF_SCRATCH(scratch);
    eqf_candidate_set *set = &screening->task->selector->joint_state;
    eqf_candidate trial, candidate;
    EQF_TRY(eqf_build_tree_trial(&trial, model, screening));
    EQF_TRY(eqf_copy_candidate(&candidate, set->best, false, scratch));
    EQF_TRY(eqf_set_candidate_equation(&candidate, screening->equation_index, &trial, screening->task, scratch));
    candidate.method = method;
    const eqf_candidate *existing = eqf_find_candidate(set, &candidate);
    return existing && existing->fit.is_noise_like ? EQF_OK : eqf_add_candidate(NULL, set, &candidate, set->best);
}
