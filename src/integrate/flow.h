/* The flow of a state-space model without space axes: an ODE, index-1 DAE, delay equation, SDE or map. It advances a
 * batch of lanes, each with its own parameters and state, together with their forward sensitivities. */
#ifndef EQF_INTEGRATE_FLOW_H
#define EQF_INTEGRATE_FLOW_H

#include "autodiff/differentiable_map.h"
#include "integrate/flow_operands.h"
#include "integrate/integrator.h"

#include <gsl/gsl_rng.h>

typedef struct {
    /* Rounded up to whole vectors. All lanes take the steps of lane 0, so their differences are smooth in the
     * parameters (internal numerical differentiation); they must stay close to it. */
    size_t lane_count;
    size_t tangent_count; /* sensitivity directions, which the caller seeds */
    /* Appends the sensitivities to the leading Legendre modes of each Wiener process over the last advance. They are
     * the columns of a square root of the process covariance. */
    bool has_noise_sensitivities;
    gsl_rng *generator;             /* draws a sample path by the Euler-Maruyama method; NULL follows the drift */
    const eqf_expr *const *outputs; /* for eqf_evaluate_flow_outputs, in the model's symbols */
    size_t output_count;
    const double *min_scales; /* as in eqf_vector_field; the sensitivities across a switch require them */
    eqf_integrator_options integrator;
    bool has_independent_lanes; /* all lanes control the steps, and each draws its own process noise */
} eqf_flow_options;

/* Callers set operands.parameters and the state, and read the two counts. */
typedef struct {
    size_t lane_count, direction_count; /* the tangents and then the noise sensitivities */
    eqf_flow_options options;
    eqf_flow_operands operands;
    eqf_differentiable_map rhs, outputs, shifts, initial_state;
    eqf_vector_field field;
    eqf_integrator integrator;
    double *begin, *end, *time_ratios; /* [lane]: the current piece, and its length over the integrator's */
    double piece_start, interval_start, interval, map_step;
    bool is_time_uniform;
    bool has_free_noise_steps; /* the integrator's step size alone limits the steps of the process noise */
    size_t evaluation_count;
    double *forcing, *newton_matrix, *scratch;
} eqf_flow;

/* `system` must outlive the flow, which must not move. One thread uses it at a time. */
eqf_status eqf_create_flow(eqf_flow **out, const eqf_state_space_model *system, const eqf_flow_options *options,
                           eqf_arena *arena);

/* The state as [1 + direction][component][lane]. The pointer changes with every step. */
static inline double *eqf_get_flow_state(const eqf_flow *flow)
{
    return flow->integrator.workspace.state;
}

/* Call it after writing to the state during a run. */
static inline void eqf_invalidate_flow_rhs(eqf_flow *flow)
{
    flow->integrator.workspace.has_rhs = false;
}

/* Starts a run at times.coords[0] from the current state, except that a state with an initial formula takes its value.
 * `signals` is [field]: each input, and optionally the history of a delayed state. A map's step is the shortest one of
 * `times`. Without `has_initial_formulas`, the run resumes, and the state stays as it is. */
eqf_status eqf_start_flow(eqf_flow *flow, eqf_axis times, const eqf_piecewise_polynomial *signals,
                          bool has_initial_formulas);

/* Integrates to `end`. Steps stop at each input sample and switch; delays use the method of steps. */
eqf_status eqf_advance_flow(eqf_flow *flow, double end);

/* Points flow->operands at `state`, and evaluates the timed ones at t, which lies in the current step. */
void eqf_set_flow_operands(eqf_flow *flow, double t, const double *state);

/* Writes [output][lane] at the current state. With `should_linearize`, flow->outputs then has their Jacobian. */
void eqf_evaluate_flow_outputs(double *out, eqf_flow *flow, bool should_linearize);

/* The longest lag of a state or an input, in lane 0 of the current run. */
double eqf_get_max_lag(const eqf_flow *flow);

/* The signal of a sampled input. */
eqf_status eqf_create_input_signal(eqf_piecewise_polynomial *out, eqf_axis times, const double *values,
                                   eqf_interpolation interpolation, eqf_arena *arena);

#endif
