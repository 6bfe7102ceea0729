#include "discretize/grid_sampling.h"

#include "discretize/stencil.h"

/* Interpolates along one axis at a time. */
static eqf_status interpolate_table(double *out, const eqf_problem *problem, const double *values,
                                    eqf_multi_index orders, const eqf_axis *axes)
{
    EQF_SCRATCH(scratch);
    size_t outer = 1, inner = problem->axes[0].count * problem->snapshot_size;
    for (size_t a = 0; a < problem->axis_count; outer *= axes[a++].count) {
        eqf_axis source = problem->axes[a];
        inner /= source.count;
        EQF_NEW(double, result, outer *axes[a].count *inner, scratch);
        for (size_t p = 0; p < axes[a].count; p++) {
            eqf_stencil stencil;
            eqf_compute_stencil(&stencil, source, problem->period[a], axes[a].coords[p], orders.by_axis[a],
                                a ? EQF_SPACE_STENCIL_WIDTH : EQF_TIME_STENCIL_WIDTH);
            for (size_t o = 0; o < outer; o++)
                for (size_t i = 0; i < inner; i++)
                    result[(o * axes[a].count + p) * inner + i] =
                        eqf_apply_stencil(&stencil, values + o * source.count * inner + i, inner);
        }
        values = result;
    }
    memcpy(out, values, outer * sizeof *out);
    return EQF_OK;
}

eqf_status eqf_sample_prescribed_value(double *out, const eqf_problem *problem, const eqf_expr *formula, eqf_jet jet,
                                       const eqf_axis *axes)
{
    EQF_SCRATCH(scratch);
    if (!formula)
        return interpolate_table(out, problem, problem->fields[jet.field].values, jet.orders, axes);
    EQF_TRY(eqf_compute_total_derivative(&formula, formula, jet.orders, &problem->signature.variables, scratch));
    return eqf_tabulate_formula(out, formula, &problem->signature.variables, axes, scratch);
}

eqf_status eqf_sample_initial_condition(double *out, const eqf_problem *problem, size_t field, int time_order,
                                        const eqf_axis *axes)
{
    const eqf_expr *formula = problem->fields[field].formula[time_order];
    eqf_problem snapshot = *problem;
    eqf_axis grid[EQF_MAX_AXES];
    memcpy(grid, axes, problem->axis_count * sizeof *axes);
    grid[0] = snapshot.axes[0] = (eqf_axis){problem->axes[0].coords, 1};
    return formula ? eqf_sample_prescribed_value(out, problem, formula, (eqf_jet){0}, grid)
                   : interpolate_table(out, &snapshot, problem->fields[field].initial[time_order], (eqf_multi_index){0},
                                       grid);
}
