/* Data assimilation: fits one network per time window to a run's observations and to the equations, if any. */
#ifndef EQF_NEURAL_PINN_ASSIMILATION_H
#define EQF_NEURAL_PINN_ASSIMILATION_H

#include "neural/model_type.h"
#include "neural/pinn/observations.h"

typedef struct {
    const eqf_pinn_equations *equations;
    const eqf_dataset *data, *validation_data; /* validation_data is for early stopping and may be NULL */
    bool fits_derivatives;                     /* also fit the first derivatives */
    /* The dynamics' unknowns are also fitted, as (value - center) / scale, with initial guess 0 and these bounds. */
    const eqf_scaling *constants;
    const double *low, *high;
    size_t width, depth, max_steps; /* 0 selects each automatically */
    double flop_budget;             /* for all runs */
    eqf_solver_options solver_options;
} eqf_assimilation_options;

typedef struct {
    eqf_neural_solution *runs;
    size_t parameter_count;
    double relative_error; /* over all windows; on the validation snapshots if there are any */
    bool is_stopped_early;
    /* The windows' pooled estimates of the scaled constants: information @ estimate = information_vector. */
    eqf_matrix information;
    double *information_vector;
    double quadratic_form; /* sum over the windows of estimate' information estimate */
    size_t window_count;
} eqf_assimilation_result;

eqf_status eqf_assimilate_data(eqf_assimilation_result *out, const eqf_assimilation_options *options, eqf_arena *arena);

/* Assimilation options that fit the request's data to `equations`. */
eqf_assimilation_options eqf_get_assimilation_options(const eqf_training_request *request,
                                                      const eqf_pinn_equations *equations);

#endif
