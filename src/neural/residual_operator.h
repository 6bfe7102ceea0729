/* Residual operators: expressions in a network's outputs and their derivatives, and the least-squares problem of
 * minimizing them at collocation points. Equations, boundary conditions and observations all take this form. */
#ifndef EQF_NEURAL_RESIDUAL_OPERATOR_H
#define EQF_NEURAL_RESIDUAL_OPERATOR_H

#include "optimize/levenberg_marquardt.h"
#include "expr/jet.h"
#include "autodiff/network_derivatives.h"

/* A network with named inputs and outputs. Its parameter vector is the weights followed by the constants. */
typedef struct {
    eqf_network network;
    eqf_variables variables;      /* the outputs, and the axes, which are the first inputs */
    eqf_strings parameter_inputs; /* the remaining inputs: parameters that vary over a range */
    eqf_strings constants;
} eqf_ansatz;

/* Creates the network, with the constants allocated after the weights. Sets input_count and output_count from the
 * names. */
eqf_status eqf_build_ansatz(eqf_ansatz *ansatz, eqf_network_layout layout, eqf_arena *arena);

static inline size_t eqf_count_ansatz_parameters(const eqf_ansatz *ansatz)
{
    return ansatz->network.weight_count + ansatz->constants.count;
}

/* Owns workspaces, so it is not reentrant. */
typedef struct eqf_residual_operator eqf_residual_operator;

/* `exogenous` names the remaining symbols, whose values are supplied per point. The ansatz must not be moved. */
eqf_status eqf_create_residual_operator(eqf_residual_operator **out, const eqf_ansatz *ansatz,
                                        const eqf_expr *const *residuals, size_t residual_count, eqf_strings exogenous,
                                        eqf_arena *arena);

/* A residual operator at a set of points. Each row is weight * (residual + shift). */
typedef struct {
    eqf_residual_operator *residual_operator;
    eqf_matrix points;          /* [each input, then each exogenous symbol][point] */
    eqf_matrix weights, shifts; /* [residual][point]; 1 and 0 if data is NULL */
    size_t periodic_axis;       /* if period is nonzero, the residual one period along this input is subtracted */
    double period;
} eqf_residual_batch;

/* `out` is [residual][point]. */
eqf_status eqf_evaluate_residual_batch(eqf_matrix out, const eqf_residual_batch *batch, const double *parameters);

/* Evaluates expressions in the ansatz's outputs at `points`, with the ansatz's own parameters. */
eqf_status eqf_evaluate_ansatz(eqf_matrix out, const eqf_ansatz *ansatz, const eqf_expr *const *expressions,
                               eqf_strings exogenous, eqf_matrix points);

/* The concatenated batches of one ansatz, each [residual][point]. */
typedef struct {
    const eqf_residual_batch *const *batches;
    size_t batch_count;
} eqf_collocation_system;

/* The system must outlive the result. Its points may change between steps, but their number may not. */
eqf_least_squares_problem eqf_get_collocation_problem(const eqf_collocation_system *system);
/* The sum of squares and its gradient, as eqf_objective's `evaluate`. */
eqf_status eqf_compute_collocation_cost(void *system, double *cost, double *gradient, const double *parameters);
/* Approximate flop count of one Levenberg-Marquardt step. Budgets are in flops rather than seconds, so that results do
 * not depend on machine load. */
double eqf_estimate_collocation_flops(const eqf_collocation_system *system);

#endif
