/* The Galerkin projection of a PDE onto products of random features, one factor for each axis, as a vector field. */
#ifndef EQF_NEURAL_RANDOM_FEATURES_GALERKIN_H
#define EQF_NEURAL_RANDOM_FEATURES_GALERKIN_H

#include "autodiff/differentiable_map.h"
#include "integrate/vector_field.h"
#include "neural/pinn/boundary_conditions.h"
#include "neural/random_features/features.h"

/* The part of a Galerkin system that does not depend on the features. A block is one of the dynamics' states. */
typedef struct {
    const eqf_pinn_equations *equations;
    const eqf_problem *problem;
    const eqf_expr **expressions;     /* see eqf_list_solver_expressions */
    size_t block_count, output_count; /* the first expressions: the right-hand sides, and those with the closed forms */
    eqf_strings symbols;              /* derivatives of the blocks, and then coordinates and tabulated inputs */
    size_t jet_count;                 /* of the former */
    struct eqf_block_jet {
        size_t block;
        eqf_multi_index orders;
    } * jets;
} eqf_galerkin_equations;

eqf_status eqf_create_galerkin_equations(eqf_galerkin_equations *out, const eqf_pinn_equations *equations,
                                         const eqf_problem *problem, eqf_arena *arena);

typedef struct {
    eqf_boundary_basis bases[EQF_MAX_AXES];
    eqf_plane_condition conditions[EQF_MAX_AXES][EQF_MAX_DERIVATIVE_ORDER];
    bool *is_boundary; /* [coefficient]: it is prescribed, as is the mean of a field that has a free constant */
} eqf_galerkin_field;

/* A tensor-product grid on which the symbols can be evaluated. */
typedef struct {
    eqf_axis axes[EQF_MAX_AXES]; /* axis 0 is not used */
    size_t size;
    eqf_matrix (*derivatives)[EQF_MAX_AXES][EQF_MAX_DERIVATIVE_ORDER + 1]; /* [field]: each is [point][coefficient] */
    double *values;                                                        /* [symbol][point] */
    eqf_operand *operands;
    double *workspace[2];
} eqf_galerkin_grid;

/* A state is [block][coefficient], with 0 for the boundary coefficients. Times are relative to the initial time. */
typedef struct {
    const eqf_galerkin_equations *equations;
    size_t dimension, block_size;
    eqf_feature_set features[EQF_MAX_AXES];
    eqf_galerkin_field *fields; /* [field]; see eqf_get_block_field */
    eqf_galerkin_grid quadrature;
    eqf_differentiable_map map; /* the right-hand sides at the quadrature points */
    double *rates;              /* its outputs */
    double *full_state;         /* the last state, with the boundary coefficients of `boundary_time` */
    double boundary_time;
    double rhs_flops;
    eqf_status status; /* the first failure inside a callback */
    void *solver;      /* the linear solver's state */
    eqf_vector_field field;
} eqf_galerkin_system;

/* The index in `fields`. Fields with a closed form, which have no block, precede some that do. */
static inline size_t eqf_get_block_field(const eqf_galerkin_system *system, size_t block)
{
    return system->equations->equations->dynamics->states[block].field;
}

/* Draws the features of each space axis. The quadrature grid has at least the derivatives up to `min_order`. `out` must
 * not be moved. */
eqf_status eqf_create_galerkin_system(eqf_galerkin_system *out, const eqf_galerkin_equations *equations,
                                      const eqf_feature_density *densities, int min_order, gsl_rng *generator,
                                      eqf_arena *arena);

eqf_status eqf_create_galerkin_grid(eqf_galerkin_grid *out, const eqf_galerkin_system *system, const eqf_axis *axes,
                                    int min_order, eqf_arena *arena);

/* Sets full_state. */
eqf_status eqf_set_galerkin_state(eqf_galerkin_system *system, double elapsed, const double *state);

/* A spatial derivative of one block of `state` on a grid. */
void eqf_evaluate_block_jet(double *out, const eqf_galerkin_system *system, const eqf_galerkin_grid *grid,
                            struct eqf_block_jet jet, const double *state);

/* Sets grid->values from full_state. */
eqf_status eqf_evaluate_galerkin_symbols(const eqf_galerkin_grid *grid, const eqf_galerkin_system *system);

/* Sets one block of `state` to the projection of `values` at the quadrature points. */
void eqf_project_block(double *state, const eqf_galerkin_system *system, size_t block, const double *values);

/* The right-hand sides at the quadrature points, into `rates`. Returns false, and sets `status`, on failure. */
bool eqf_evaluate_galerkin_rates(eqf_galerkin_system *system, double elapsed, const double *state,
                                 bool should_linearize);

#endif
