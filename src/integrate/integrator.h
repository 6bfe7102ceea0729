/* Time integration of a vector field, with step size control and stiffness switching. */
#ifndef EQF_INTEGRATE_INTEGRATOR_H
#define EQF_INTEGRATE_INTEGRATOR_H

#include "integrate/runge_kutta.h"

/* A zeroed struct, or NULL, selects adaptive steps and cost-based switching between explicit and implicit methods. */
typedef struct {
    double tolerance;                 /* local error tolerance, relative to each block's range; 0 selects 1e-9 */
    const eqf_integrator_ops *method; /* disables method switching */
    const eqf_integrator_ops *explicit_method; /* the nonstiff one under switching; NULL selects Dormand-Prince */
    size_t substep_count; /* with `method`: equal steps per output interval, without error control */
    double max_step;      /* 0 for no limit */
    double max_cost;      /* fail after this many rhs evaluations since the start; 0 for no limit */
    double time_origin;   /* added to the times in error messages */
    const eqf_progress *progress;
    /* Called with the state at each output time, the first included. A failure aborts the integration. */
    eqf_status (*observe)(void *context, size_t index, const double *state);
    /* Called with the start of each step that is about to be accepted: the data for dense output. */
    eqf_status (*record_step)(void *context, double t, const double *state, const double *rhs);
    void *context;
} eqf_integrator_options;

/* Integrates `state` from times[0] through the increasing `times`. `out` is NULL, or receives field->size values per
 * time. Algebraic entries of the initial state are an initial guess. A blow-up returns EQF_NUMERICAL with the time in
 * the message; `state` is then the last accepted state. */
eqf_status eqf_integrate_system(double *out, double *state, const eqf_vector_field *field, const double *times,
                                size_t time_count, const eqf_integrator_options *options);

/* Cost-based stiffness detection: the other method is tried periodically, and the one with the lower cost per unit time
 * continues. Cost is counted in rhs evaluations, not wall time, so the result is deterministic. */
typedef struct {
    bool is_enabled, is_trial;
    size_t step_count, interval_steps;
    double start_time, start_cost;      /* at the beginning of the current measurement */
    double saved_cost_rate, saved_step; /* of the method suspended during a trial */
} eqf_method_switch;

/* An integration in progress, for callers that change the state between output times. They may write to
 * workspace.state, and must then clear workspace.has_rhs. */
typedef struct {
    eqf_step_workspace workspace;
    eqf_integrator_options options;
    const eqf_integrator_ops *method;
    eqf_method_switch switching;
    double t, step, initial_time, span;
    size_t step_count;
} eqf_integrator;

/* `field` must outlive the integrator. */
eqf_status eqf_create_integrator(eqf_integrator *out, const eqf_vector_field *field,
                                 const eqf_integrator_options *options, eqf_arena *arena);

/* Starts from workspace.state at time t, and makes its algebraic entries consistent. `span` is the whole duration. */
eqf_status eqf_restart_integrator(eqf_integrator *integrator, double t, double span, double first_step);

eqf_status eqf_advance_integrator(eqf_integrator *integrator, double end);

#endif
