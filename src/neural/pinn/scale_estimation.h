/* Characteristic scales of a problem, and network layouts chosen from them. */
#ifndef EQF_NEURAL_PINN_SCALE_ESTIMATION_H
#define EQF_NEURAL_PINN_SCALE_ESTIMATION_H

#include "neural/pinn/solution.h"

typedef struct {
    size_t axis_count, field_count;
    eqf_scaling domain[EQF_MAX_AXES];
    double frequencies[EQF_MAX_AXES]; /* phase change in radians over half of each axis, maximized over the fields */
    eqf_scaling *fields;              /* [output] */
} eqf_problem_scales;

/* Uses only the initial condition; the time frequency comes from `rhs` there, which must contain no unknowns. */
eqf_status eqf_estimate_problem_scales(eqf_problem_scales *out, const eqf_pinn_equations *equations,
                                       const eqf_expr *const *rhs, const eqf_problem *problem, eqf_arena *arena);

/* A deep, narrow network, or a single layer of damped sinusoids; either has gated layers if is_gated. */
eqf_network_layout eqf_choose_initial_layout(const eqf_problem_scales *scales, bool has_sinusoids, bool is_gated);
/* With about 1.7 times the weights. */
eqf_network_layout eqf_widen_layout(eqf_network_layout layout);

/* A window with random weights and the names of `prototype`, whose network is ignored. `ranges` scales the parameter
 * inputs. */
eqf_status eqf_create_window_ansatz(eqf_ansatz **out, const eqf_ansatz *prototype, eqf_network_layout layout,
                                    const eqf_problem_scales *scales, eqf_scaling time, const eqf_scaling *ranges,
                                    unsigned long seed, eqf_arena *arena);

#endif
