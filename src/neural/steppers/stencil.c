/* u' = N(u and its neighbors) at every grid point, by the method of lines. The features are finite differences of
 * increasing order, which are equivalent to the neighbor values and far better conditioned. */
#include "neural/steppers/stepper.h"

/* The widest stencil has seven points, and the grid must have interior points. */
enum { MIN_GRID_POINTS = 10 };

static eqf_status check_dataset(const eqf_dataset *data)
{
    if (data->axis_count == 1)
        return EQF_FAIL(EQF_BAD_INPUT, "the model requires PDE data, but the dataset has no space axis; try 'node'");
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t a = 1; a < data->axis_count; a++)
            if (run->axes[a].count < MIN_GRID_POINTS)
                return EQF_FAIL(EQF_BAD_INPUT, "the model requires at least %d grid points along %s; got %zu",
                                MIN_GRID_POINTS, data->axis_columns[a], run->axes[a].count);
    return EQF_OK;
}

const eqf_neural_model_type eqf_stencil_stepper = {
    .name = "stencil",
    .summary = "a local network gives a field's rate, for the method of lines",
    .interpretability = "a local rate, as numbers",
    .default_for = EQF_LOCAL_FIELD_SYSTEM,
    .check_dataset = check_dataset,
    .evaluate_rhs = eqf_evaluate_stepper_rhs,
    EQF_TIME_STEPPER(&eqf_rk4, .build_networks = eqf_build_default_networks, .compute_rhs = eqf_sum_subnetwork_outputs,
                     .diagnosis = "the equation may depend on the position, or on points outside the stencil"),
};
