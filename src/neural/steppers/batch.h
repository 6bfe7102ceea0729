/* Batches of space-time windows that are integrated together: stencil connectivity and time grids. */
#ifndef EQF_NEURAL_STEPPERS_BATCH_H
#define EQF_NEURAL_STEPPERS_BATCH_H

#include "linalg/dense.h"
#include "neural/steppers/stepper.h"
#include "discretize/stencil.h"

/* Data of one run, which supplies boundary values and inputs. */
typedef struct {
    eqf_axis axes[EQF_MAX_AXES];
    double period[EQF_MAX_AXES]; /* 0 unless the axis is periodic */
    size_t snapshot_size;
    const double **values; /* [state, then input][time][grid index]; only inputs and the halo of a window are read */
} eqf_trajectory_data;

/* A block of a trajectory's grid over a range of times. For an ODE it has one grid point. */
typedef struct {
    const eqf_trajectory_data *trajectory;
    size_t origin[EQF_MAX_AXES], extent[EQF_MAX_AXES]; /* along the space axes, from 1 */
    const double *times;
    size_t time_count;
} eqf_window;

/* A value that a grid point reads from the trajectory data, not from the state. */
typedef struct {
    size_t window, quantity, grid_index;
    bool is_derivative; /* read the time derivative instead of the value */
} eqf_exogenous_value;

typedef struct {
    const eqf_window *windows;
    size_t window_count, point_count, step_count;
    size_t *window_indices, *grid_indices; /* [point] */
    /* The leading operands of a point are its features without spatial derivatives, and the others are the neighbors
     * of its stencils, as [field][axis][neighbor]. Operand indices below point_count * state_count refer to
     * states; the rest refer to exogenous values. */
    size_t operand_count;
    size_t *operands;        /* [point][operand] */
    double *stencil_weights; /* [point][axis][order][the point itself, then each neighbor] */
    eqf_exogenous_value *exogenous_values;
    size_t exogenous_count;
    double *step_times;   /* [step_count + 1][window]; constant after a window's last time */
    size_t *time_indices; /* same layout: index into the window's times, or SIZE_MAX */
} eqf_batch;

/* The weights of the stencils of a point along space axis `axis`, from 0, as [order - 1][operand]. */
static inline eqf_matrix eqf_view_stencil_weights(const eqf_batch *batch, const eqf_neural_dynamics *s, size_t point,
                                                  size_t axis)
{
    size_t width = 2 * eqf_get_stencil_radius(s) + 1;
    return eqf_view_matrix(batch->stencil_weights + (point * s->space_axis_count + axis) * s->space_order * width,
                           s->space_order, width);
}

/* No step exceeds `step` by more than rounding. `windows` must outlive the batch. */
eqf_status eqf_create_batch(eqf_batch *out, const eqf_neural_dynamics *stepper, const eqf_window *windows,
                            size_t window_count, double step, eqf_arena *arena);

/* Number of steps that cover a time interval. */
size_t eqf_count_interval_steps(const eqf_neural_dynamics *stepper, double interval, double step);

/* Interpolates every exogenous value; `times` has one entry per window. */
void eqf_interpolate_exogenous_values(double *out, const eqf_neural_dynamics *stepper, const eqf_batch *batch,
                                      const double *times);

#endif
