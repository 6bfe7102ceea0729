/* Time marching with one network per window, with adaptive window length and network size. */
#ifndef EQF_NEURAL_PINN_TIME_MARCHING_H
#define EQF_NEURAL_PINN_TIME_MARCHING_H

#include "neural/pinn/solution.h"

typedef enum { EQF_PINN, EQF_DGM, EQF_DGM_PENALTY, EQF_NEURAL_METHOD_COUNT } eqf_neural_method;
/* Their names, as --solver takes them. */
extern const char *const eqf_neural_method_names[EQF_NEURAL_METHOD_COUNT];

typedef struct {
    const eqf_pinn_equations *equations;
    const eqf_problem *problem;
    eqf_neural_method method;
    eqf_solver_options solver_options;
    double flop_budget; /* see eqf_estimate_collocation_flops; 0 for the default */
    /* If not NULL, a range for each of the dynamics' unknowns, which become inputs of the networks. */
    const eqf_scaling *ranges;
    /* If not NULL, marching continues from the end of this window instead of the problem's initial condition. */
    const eqf_ansatz *previous_window;
    /* If not NULL, the first window of a solution to a similar problem, which initializes this first window. */
    const eqf_ansatz *warm_start;
} eqf_march_options;

typedef struct {
    eqf_neural_solution solution;
    double error;          /* estimated, relative to each field's standard deviation */
    double reliable_until; /* the time up to which the error is below EQF_MAX_RELIABLE_ERROR */
    double flop_count;
    bool is_interrupted; /* if so, the solution is constant in time after the last trained window */
} eqf_march_result;

eqf_status eqf_solve_by_time_marching(eqf_march_result *out, const eqf_march_options *options, eqf_arena *arena);

/* Time marching as a predictor. The dynamics must outlive it. */
eqf_status eqf_create_pinn_predictor(eqf_predictor *out, const eqf_state_space_model *dynamics,
                                     eqf_neural_method method, eqf_arena *arena);

/* A solution with a larger estimated error is reported as unreliable. */
static const double EQF_MAX_RELIABLE_ERROR = 0.05;

#endif
