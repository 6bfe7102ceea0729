/* An initial-boundary value problem: a grid, initial conditions, boundary conditions and inputs. */
#ifndef EQF_DISCRETIZE_PROBLEM_H
#define EQF_DISCRETIZE_PROBLEM_H

#include "linalg/piecewise_polynomial.h"
#include "model/state_space.h"

typedef enum {
    EQF_PERIODIC,
    EQF_DIRICHLET, /* the value; for a PDE of third or fourth order, the second derivative is also 0 */
    EQF_NEUMANN,   /* the derivative along the axis (not the outward normal); likewise the third is 0 */
    EQF_OUTFLOW,   /* no condition */
    EQF_MEASURED,  /* the boundary layer of `values` */
} eqf_boundary_kind;

typedef struct {
    eqf_boundary_kind kind;
    const eqf_expr *value; /* the Dirichlet or Neumann value, as a function of the coordinates */
} eqf_boundary;

typedef struct {
    /* Initial values of the field and of its time derivatives on the grid, as many as eqf_count_initial_values. An
     * algebraic field's is an initial guess, and a derivative of the field's order or more is 0. */
    double *initial[EQF_MAX_TIME_ORDER];
    /* The same at every time, as [time][grid index], where eqf_create_smoothed_problem has an estimate; else NULL. */
    const double *estimates[EQF_MAX_TIME_ORDER];
    /* The initial values as expressions in the coordinates, or NULL if they came from a table. An input uses
     * formula[0]. */
    const eqf_expr *formula[EQF_MAX_TIME_ORDER];
    /* [time][grid index], or NULL. Valid everywhere for an input; for other fields only in measured boundary layers. */
    const double *values;
    /* Optional, without space axes: an input between its samples, or the measured history of a delay equation. */
    eqf_piecewise_polynomial signal;
    eqf_boundary boundaries[EQF_MAX_AXES][2]; /* [axis][low, high] */
} eqf_problem_field;

typedef struct {
    eqf_signature signature;
    size_t axis_count, snapshot_size;
    eqf_axis axes[EQF_MAX_AXES];         /* the output grid, time first */
    double period[EQF_MAX_AXES];         /* 0 unless the axis is periodic; its samples then exclude the endpoint */
    size_t boundary_width[EQF_MAX_AXES]; /* samples prescribed at each boundary; 0 unless boundaries are measured */
    eqf_problem_field *fields;
    double relative_noise;   /* of the source table, relative to a field's standard deviation; 0 if noise-free */
    const char *label;       /* of the source run, or NULL */
    double history_duration; /* of a delay equation: the signals give this much, and the initial values follow it */
    size_t lane_count; /* if positive, each grid point has this many uncoupled copies, which snapshot_size counts */
    const eqf_dataset *graph_data; /* NULL, or that of the node view from whose run `run` the problem comes */
    size_t run;
    /* NULL, or the result of the predictor's infer_initial_state, which then replaces the fields' initial values. */
    const struct eqf_initial_posterior *initial_posterior;
} eqf_problem;

static inline int eqf_count_initial_values(const eqf_signature *signature, size_t field)
{
    return signature->orders[field] == EQF_EXOGENOUS ? 0 : EQF_MAX(signature->orders[field], 2);
}

/* The time index of the initial values. */
size_t eqf_count_history_samples(const eqf_problem *problem);

/* From a run's first snapshot, boundary layers (signature->boundary_width wide) and inputs, each smoothed separately if
 * noisy. A field of higher order takes its initial time derivatives from the following snapshots. Axes match by
 * position, and fields by name. Without space axes, a hidden state is left at 0. */
eqf_status eqf_create_problem_from_dataset(eqf_problem *out, const eqf_signature *signature, const eqf_dataset *data,
                                           size_t run, eqf_arena *arena);

/* The same with only the grid and the measured inputs. */
eqf_status eqf_create_input_problem(eqf_problem *out, const eqf_signature *signature, const eqf_dataset *data,
                                    size_t run, eqf_arena *arena);

/* From the keys domain, start, boundary and drive of docs/simulation.md. `seed` sets random initial conditions. */
eqf_status eqf_create_problem_from_setup(eqf_problem *out, const eqf_signature *signature, const json_t *setup,
                                         uint64_t seed, eqf_arena *arena);

/* Restricts `parent` to the time indices first..first + count, with a writable copy of its initial conditions. */
eqf_status eqf_slice_problem(eqf_problem *out, const eqf_problem *parent, size_t first, size_t count, eqf_arena *arena);

/* Whether `grid_index` lies outside every boundary layer. */
bool eqf_is_interior_point(const eqf_problem *problem, size_t grid_index);

/* Local polynomial interpolation at `point` = (t, x, ...). eqf_interpolate_initial_condition ignores t.
 * eqf_interpolate_prescribed_value is valid everywhere for inputs, and for other fields at any time on a grid line or
 * plane within a boundary layer. */
double eqf_interpolate_initial_condition(const eqf_problem *problem, size_t field, int time_order, const double *point);
double eqf_interpolate_prescribed_value(const eqf_problem *problem, size_t field, const double *point);

/* Evaluates an expression in the coordinates at every grid point, in row-major order. */
eqf_status eqf_tabulate_formula(double *out, const eqf_expr *formula, const eqf_variables *variables,
                                const eqf_axis *axes, eqf_arena *scratch);

#endif
