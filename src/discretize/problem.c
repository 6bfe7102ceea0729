/* Slicing, indexing and interpolation of an initial-boundary value problem. */
#include "discretize/problem.h"
#include "expr/program.h"
#include "discretize/stencil.h"

eqf_status eqf_slice_problem(eqf_problem *out, const eqf_problem *parent, size_t first, size_t count, eqf_arena *arena)
{
    *out = *parent;
    out->axes[0] = (eqf_axis){parent->axes[0].coords + first, count};
    out->history_duration = first ? 0 : parent->history_duration;
    EQF_CLONE(out->fields, parent->fields, parent->signature.variables.field_count, arena);
    for (size_t f = 0; f < parent->signature.variables.field_count; f++) {
        eqf_problem_field *field = &out->fields[f];
        if (field->values)
            field->values += first * parent->snapshot_size;
        for (int time_order = 0; time_order < eqf_count_initial_values(&parent->signature, f); time_order++) {
            EQF_CLONE(field->initial[time_order], field->initial[time_order], parent->snapshot_size, arena);
            field->formula[time_order] = NULL;
        }
    }
    return EQF_OK;
}

size_t eqf_count_history_samples(const eqf_problem *problem)
{
    eqf_axis times = problem->axes[0];
    size_t count = 0;
    while (count + 1 < times.count && times.coords[count] - times.coords[0] < problem->history_duration)
        count++;
    return count;
}

bool eqf_is_interior_point(const eqf_problem *problem, size_t grid_index)
{
    for (size_t a = problem->axis_count; a-- > 1; grid_index /= problem->axes[a].count) {
        size_t position = a > 1 ? grid_index % problem->axes[a].count : grid_index;
        if (position < problem->boundary_width[a] || position + problem->boundary_width[a] >= problem->axes[a].count)
            return false;
    }
    return true;
}

static double contract_stencils(const eqf_problem *problem, const eqf_stencil *stencils, size_t axis,
                                const double *values, size_t offset)
{
    if (axis >= problem->axis_count || axis >= EQF_MAX_AXES)
        return values[offset];
    double sum = 0;
    for (size_t k = 0; k < stencils[axis].count; k++)
        if (stencils[axis].weights[k] != 0)
            sum += stencils[axis].weights[k] *
                   contract_stencils(problem, stencils, axis + 1, values,
                                     offset * problem->axes[axis].count + stencils[axis].index[k]);
    return sum;
}

static double interpolate_grid(const eqf_problem *problem, size_t first_axis, const double *values, const double *point)
{
    eqf_stencil stencils[EQF_MAX_AXES] = {0};
    for (size_t a = first_axis; a < problem->axis_count; a++)
        eqf_compute_stencil(&stencils[a], problem->axes[a], problem->period[a], point[a], 0,
                            a ? EQF_SPACE_STENCIL_WIDTH : EQF_TIME_STENCIL_WIDTH);
    return contract_stencils(problem, stencils, first_axis, values, 0);
}

double eqf_interpolate_initial_condition(const eqf_problem *problem, size_t field, int time_order, const double *point)
{
    return interpolate_grid(problem, 1, problem->fields[field].initial[time_order], point);
}

double eqf_interpolate_prescribed_value(const eqf_problem *problem, size_t field, const double *point)
{
    return interpolate_grid(problem, 0, problem->fields[field].values, point);
}

eqf_status eqf_tabulate_formula(double *out, const eqf_expr *formula, const eqf_variables *variables,
                                const eqf_axis *axes, eqf_arena *scratch)
{
    size_t count = strlen(variables->axes), size = 1, length = axes[count - 1].count;
    const char *names[EQF_MAX_AXES];
    eqf_operand coordinates[EQF_MAX_AXES];
    for (size_t a = 0; a < count; a++) {
        names[a] = eqf_format(scratch, "%c", variables->axes[a]);
        size *= axes[a].count;
    }
    const eqf_program *program;
    double *workspace;
    EQF_TRY(eqf_compile_program(&program, &formula, 1, names, count, scratch));
    EQF_TRY(eqf_create_program_workspace(&workspace, program, scratch));
    for (size_t first = 0; first < size; first += length) {
        for (size_t a = count, quotient = first; a-- > 0; quotient /= axes[a].count)
            coordinates[a] = (eqf_operand){axes[a].coords + quotient % axes[a].count, a + 1 < count};
        eqf_evaluate_program((double *[]){out + first}, program, coordinates, length, workspace);
    }
    return EQF_OK;
}
