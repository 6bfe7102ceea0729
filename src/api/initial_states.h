/* Initial states of a model without space axes, from the estimator of `fit`. */
#ifndef EQF_API_INITIAL_STATES_H
#define EQF_API_INITIAL_STATES_H

#include "estimate/system_fit.h"
#include "simulate/posterior_sampler.h"

/* Whether a smooth fit of the data lacks part of the initial condition: a hidden state, a time derivative of
 * `min_time_order` or more, or the state at the end of a delay's history. */
bool eqf_has_unmeasured_state(const eqf_observation_model *model, int min_time_order);

/* Sets the inputs' signals and the measured history of a problem on `run`. */
void eqf_attach_signals(eqf_problem *problem, const eqf_observation_model *model, size_t run);

/* Fits the initial state of problems[k], which covers options.ranges[k], and sets its signals and history. They are
 * allocated in `arena`. `options.is_local` is implied if every state is measured. */
eqf_status eqf_fit_initial_states(eqf_problem *const *problems, const eqf_observation_model *model,
                                  eqf_system_fit_options options, eqf_arena *arena);

/* The same, and sets factors[k] to the `initial_factor` of problems[k] under `posterior`: the Laplace approximation of
 * the initial state of a free run, given the parameters. */
eqf_status eqf_fit_initial_distributions(eqf_matrix *factors, eqf_problem *const *problems,
                                         const eqf_equation_posterior *posterior, const eqf_observation_model *model,
                                         eqf_system_fit_options options, eqf_arena *arena);

/* The `initial_factor` of a problem that starts from one measurement of each field. */
eqf_status eqf_create_measured_initial_factor(eqf_matrix *out, const eqf_equation_posterior *posterior,
                                              const eqf_state_space_model *system, eqf_arena *arena);

#endif
