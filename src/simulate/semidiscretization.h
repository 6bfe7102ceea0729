/* Spatial semidiscretization of the equations, as a vector field. */
#ifndef EQF_SIMULATE_SEMIDISCRETIZATION_H
#define EQF_SIMULATE_SEMIDISCRETIZATION_H

#include "simulate/predictor.h"
#include "discretize/boundary_conditions.h"
#include "integrate/integrator.h"

/* A block of the state: a field, or one of its time derivatives. */
typedef struct {
    size_t field;
    int time_order;
    bool is_algebraic;
    bool is_multiplier; /* see constraint_projection.c; its entries of the state are 0 */
    eqf_multi_index max_orders;
    eqf_boundary_conditions boundary;
    double dissipation[EQF_MAX_AXES]; /* artificial dissipation rate at the Nyquist wavenumber */
} eqf_state_block;

/* A symbol of the equations: a derivative of a state block or of a tabulated input, or a coordinate. */
typedef struct {
    size_t block;                     /* SIZE_MAX for an input or a coordinate */
    const eqf_tabulated_field *input; /* or NULL */
    eqf_multi_index orders;           /* the time order is 0 for a state block */
    double *values;                   /* owned storage, or NULL */
    bool is_in_rhs;                   /* it occurs in some right-hand side */
} eqf_scheme_variable;

/* The partial derivative of a block's right-hand side with respect to a variable, at each point. */
typedef struct {
    size_t row, variable;
    double *values;
} eqf_block_partial;

typedef struct {
    const eqf_program *program;
    double *workspace, **outputs;
} eqf_kernel;

typedef struct {
    const eqf_state_space_model *dynamics;
    const eqf_problem *problem;
    eqf_mesh mesh;
    eqf_state_block *blocks;
    eqf_scheme_variable *variables;
    eqf_block_partial *jacobian;
    size_t block_count, entry_count;
    eqf_strings symbols; /* the names of the variables */
    eqf_operand *operands;
    eqf_kernel rhs, partials, diagnostics; /* see eqf_list_solver_expressions */
    double t;              /* absolute time; the integrator uses elapsed time, to avoid cancellation at large offsets */
    double *initial_state; /* [block][point], as is every state */
    double *full_state;    /* the last state with its boundary conditions imposed */
    double *workspace;     /* the size of one block */
    void *solver;          /* the linear solver's state */
    struct eqf_constraint_projection *projections;
    size_t projection_count;
    double *rates; /* workspace of the state's size, if there are projections */
    eqf_vector_field field;
} eqf_semidiscretization;

/* Leaves the Jacobian evaluated at the initial state. `out` holds pointers to itself, so it must not be moved. */
eqf_status eqf_create_semidiscretization(eqf_semidiscretization *out, const eqf_state_space_model *dynamics,
                                         const eqf_problem *problem, const eqf_resolution *resolution,
                                         eqf_arena *arena);

/* Sets `full_state` and the outputs of `diagnostics`. */
void eqf_evaluate_scheme_diagnostics(eqf_semidiscretization *scheme, double elapsed, const double *state);
/* Evaluates the Jacobian entries at `state`. */
void eqf_linearize_scheme(eqf_semidiscretization *scheme, double elapsed, const double *state);
/* out = (M - step J) perturbation, with the last evaluated Jacobian. */
void eqf_apply_newton_matrix(double *out, eqf_semidiscretization *scheme, double step, const double *perturbation);
/* Binds the callbacks of scheme->field to the scheme. */
void eqf_bind_vector_field(eqf_semidiscretization *scheme);

/* Sets each block's dissipation along `axis` from the last Jacobian. Returns whether diffusion alone suffices. */
bool eqf_set_dissipation_rates(eqf_semidiscretization *scheme, size_t axis);

/* Fails if, by the last Jacobian, an outflow boundary has inflow. */
eqf_status eqf_check_outflow(const eqf_semidiscretization *scheme);

/* Set the Newton linear solver: banded LU for one space axis, and BiCGSTAB for more. */
eqf_status eqf_add_banded_solver(eqf_semidiscretization *scheme, eqf_arena *arena);
eqf_status eqf_add_krylov_solver(eqf_semidiscretization *scheme, eqf_arena *arena);

enum { EQF_BATCH_LANE_COUNT = 16 };
/* The banded solver's `solve` for right-hand sides laid out as [entry][lane]. */
double eqf_solve_banded_lanes(const eqf_semidiscretization *scheme, double *values);

/* Sets scheme->projections, one for each multiplier block. Requires the blocks' boundary conditions. Fails unless the
 * constraint and the multiplier's terms have constant coefficients, and the constraint has one term for each axis. */
eqf_status eqf_add_constraint_projections(eqf_semidiscretization *scheme, eqf_arena *arena);

/* What the projected values are, which determines their boundary values. */
typedef enum { EQF_PROJECT_STATE, EQF_PROJECT_RATE, EQF_PROJECT_PERTURBATION } eqf_projection_target;

/* Adds the multipliers' terms to the interior points of `values`, so that they satisfy the constraints. */
void eqf_project_onto_constraints(double *values, eqf_semidiscretization *scheme, eqf_projection_target target,
                                  double elapsed);

/* Writes the multipliers of the last projection to scheme->full_state. Noise in the boundary values of u_t adds a
 * harmonic function to each. Its own measured boundary values remove that; without them, its mean is set to 0. */
void eqf_store_multipliers(eqf_semidiscretization *scheme, double elapsed);

/* Relative diagonal shift that regularizes algebraic equations with a null space, such as periodic Poisson. */
#define EQF_ALGEBRAIC_SHIFT 1e-8

/* Fails, naming the term, if by the last Jacobian the model is ill-posed at more than `max_fraction` of the points. */
eqf_status eqf_check_scheme_well_posedness(const eqf_semidiscretization *scheme, double max_fraction);

/* Fails, naming the term, if the growth rate about the initial condition is unbounded in the wavenumber. */
eqf_status eqf_check_well_posedness(const eqf_state_space_model *dynamics, const eqf_problem *problem);

#endif
