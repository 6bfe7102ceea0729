/* A piecewise solution: one network per time window. */
#ifndef EQF_NEURAL_PINN_SOLUTION_H
#define EQF_NEURAL_PINN_SOLUTION_H

#include "neural/pinn/equations.h"

/* A window spans center +- scale of its input 0. The first and last windows also cover all earlier and later times. */
typedef struct {
    eqf_ansatz **windows;
    size_t window_count;
} eqf_neural_solution;

static inline eqf_scaling eqf_get_interval_scaling(double low, double high)
{
    return (eqf_scaling){(low + high) / 2, high > low ? (high - low) / 2 : 1};
}

static inline double eqf_get_window_end(const eqf_ansatz *window)
{
    return window->network.input_scalings[0].center + window->network.input_scalings[0].scale;
}

/* Index of the window that covers `time`. */
size_t eqf_find_time_window(const eqf_neural_solution *solution, double time);

/* Writes the coordinates of a grid sample (row-major index) to a column of `points`. */
void eqf_store_sample_coordinates(eqf_matrix points, size_t column, const eqf_axis *axes, size_t axis_count,
                                  size_t sample);

/* out[k][time][grid point] is expression k on the problem's grid. `equations`, if not NULL, names the inputs used. */
eqf_status eqf_tabulate_solution(double *const *out, const eqf_neural_solution *solution,
                                 const eqf_expr *const *expressions, size_t count, const eqf_pinn_equations *equations,
                                 const eqf_problem *problem);

/* The same for every non-input field of the signature, in the layout of eqf_prediction. */
eqf_status eqf_tabulate_solution_fields(double *const *out, const eqf_neural_solution *solution,
                                        const eqf_pinn_equations *equations, const eqf_problem *problem);

/* A list of networks: a new reference, or NULL if out of memory. */
json_t *eqf_serialize_solution(const eqf_neural_solution *solution);
eqf_status eqf_deserialize_solution(eqf_neural_solution *out, const json_t *json, eqf_variables variables,
                                    eqf_arena *arena);

#endif
