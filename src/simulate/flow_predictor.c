/* Solves a model without space axes by its flow. */
#include "simulate/impacts.h"
#include "simulate/method_of_lines.h"

#include <gsl/gsl_randist.h>

static const double DEFAULT_TOLERANCE = 1e-7;

/* Copies the system and lists its diagnostics, both with the inputs' formulas substituted. The problem holds every
 * initial value, so the copy has no initial formulas. */
static eqf_status bind_input_formulas(eqf_state_space_model *out, eqf_flow_options *options,
                                      const eqf_state_space_model *system, const eqf_problem *problem, eqf_arena *arena)
{
    const eqf_expr **expressions;
    size_t count;
    EQF_TRY(eqf_list_solver_expressions(&expressions, &count, system, problem, arena));
    *out = *system;
    EQF_CLONE(out->states, system->states, system->state_count, arena);
    for (size_t i = 0; i < system->state_count; i++)
        out->states[i].rhs = expressions[i], out->states[i].initial = NULL;
    options->outputs = expressions + system->state_count, options->output_count = count - system->state_count;
    return EQF_OK;
}

static eqf_status start_flow(eqf_flow *flow, const eqf_flow_lanes *lanes, const eqf_problem *problem, size_t first,
                             eqf_arena *arena)
{
    const eqf_state_space_model *system = flow->operands.system;
    eqf_axis times = problem->axes[0];
    EQF_NEW(eqf_piecewise_polynomial, signals, system->signature.variables.field_count, arena);
    for (size_t f = 0; f < system->signature.variables.field_count; f++) {
        const eqf_problem_field *field = &problem->fields[f];
        signals[f] = field->signal;
        if (system->signature.orders[f] == EQF_EXOGENOUS && !field->signal.coefficients && !field->formula[0])
            EQF_TRY(eqf_create_input_signal(&signals[f], times, field->values, EQF_SMOOTH_INPUT, arena));
    }
    for (size_t l = 0; l < flow->lane_count; l++) {
        size_t lane = EQF_MIN(l, lanes->count - 1);
        for (size_t j = 0; j < lanes->parameters.row_count; j++)
            flow->operands.parameters[j * flow->lane_count + l] = EQF_AT(lanes->parameters, j, lane);
        for (size_t i = 0; i < system->state_count; i++)
            eqf_get_flow_state(flow)[i * flow->lane_count + l] =
                *problem->fields[system->states[i].field].initial[system->states[i].time_order] +
                (lanes->initial_shifts.data ? EQF_AT(lanes->initial_shifts, i, lane) : 0);
    }
    return eqf_start_flow(flow, (eqf_axis){times.coords + first, times.count - first}, signals, false);
}

/* Redraws the noise of a measured history of `sample_count` samples, as far as its leading modes go. */
static void perturb_history(eqf_flow *flow, const double *noise, size_t sample_count)
{
    size_t block_size = EQF_HISTORY_MODE_COUNT * flow->lane_count;
    flow->operands.history_length = eqf_get_max_lag(flow);
    for (size_t i = 0; i < flow->operands.system->state_count * block_size; i++)
        flow->operands.history_modes[i] =
            gsl_ran_gaussian_ziggurat(flow->options.generator, noise[i / block_size] / sqrt((double)sample_count));
    eqf_invalidate_flow_rhs(flow);
}

/* `diagnostics` holds the flow's outputs, and `invariants` accumulates as in eqf_add_invariant_notes. */
static eqf_status store_sample(eqf_prediction *out, double *invariants, const double *diagnostics, const eqf_flow *flow,
                               size_t lane, size_t index)
{
    const eqf_state_space_model *system = flow->operands.system;
    const eqf_variables *variables = &system->signature.variables;
    for (size_t i = 0; i < system->state_count; i++)
        if (!system->states[i].time_order)
            out->values[system->states[i].field][index] = eqf_get_flow_state(flow)[i * flow->lane_count + lane];
    for (size_t f = 0; f < variables->field_count; f++) {
        if (system->equations[f].closed_form)
            out->values[f][index] = diagnostics[lane], diagnostics += flow->lane_count;
        if (out->values[f] && !isfinite(out->values[f][index]))
            return EQF_FAIL(EQF_NUMERICAL, "%s is not a finite number at t = %.6g", variables->fields[f],
                            flow->integrator.t);
    }
    for (size_t i = 0; !lane && i < 2 * system->invariant_count; i++, diagnostics += flow->lane_count)
        invariants[i] += *diagnostics * *diagnostics;
    return EQF_OK;
}

/* Fills the samples before `first` from the measured history, or else with the initial values. */
static void store_history(eqf_prediction *out, const eqf_problem *problem, size_t first)
{
    for (size_t f = 0; f < problem->signature.variables.field_count; f++) {
        const eqf_piecewise_polynomial *history = &problem->fields[f].signal;
        for (size_t i = 0; out->values[f] && i < first; i++) {
            double values[EQF_VECTOR_WIDTH] = {problem->axes[0].coords[i]};
            if (history->coefficients)
                eqf_evaluate_piece(values, history, eqf_find_interval(history->knots, *values), 0, values,
                                   EQF_VECTOR_WIDTH);
            out->values[f][i] = history->coefficients ? *values : out->values[f][first];
        }
    }
}

eqf_status eqf_solve_flow_lanes(eqf_prediction *out, const eqf_flow_lanes *lanes, const eqf_state_space_model *source,
                                const eqf_problem *problem, const eqf_solver_options *options, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_axis times = problem->axes[0];
    eqf_state_space_model system;
    eqf_flow *flow;
    eqf_flow_options flow_options = {
        .lane_count = lanes->count,
        .has_independent_lanes = lanes->count > 1,
        .generator = options->generator,
        .integrator = {eqf_get_local_tolerance(options->tolerance > 0 ? options->tolerance : DEFAULT_TOLERANCE),
                       .progress = options->progress}};
    EQF_TRY(bind_input_formulas(&system, &flow_options, source, problem, scratch));
    EQF_TRY(eqf_create_flow(&flow, &system, &flow_options, scratch));
    EQF_NEW(double, diagnostics, flow_options.output_count * flow->lane_count, scratch);
    EQF_NEW(double, invariants, 2 * system.invariant_count, scratch);
    size_t first = eqf_count_history_samples(problem);
    EQF_TRY(start_flow(flow, lanes, problem, first, scratch));
    if (lanes->history_noise)
        perturb_history(flow, lanes->history_noise,
                        EQF_MAX(eqf_find_interval(times, times.coords[0] + eqf_get_max_lag(flow)), 1));
    for (size_t i = first; i < times.count; i++) {
        if (i > first)
            EQF_TRY((system.impact_count ? eqf_advance_through_impacts : eqf_advance_flow)(flow, times.coords[i]));
        if (flow_options.output_count)
            eqf_evaluate_flow_outputs(diagnostics, flow, false);
        for (size_t lane = 0; lane < lanes->count; lane++)
            EQF_TRY(store_sample(&out[lane], invariants, diagnostics, flow, lane, i));
    }
    for (size_t lane = 0; lane < lanes->count; lane++)
        store_history(&out[lane], problem, first);
    return eqf_add_invariant_notes(out, &system, invariants, arena);
}

eqf_status eqf_solve_by_flow(eqf_prediction *out, const eqf_predictor *self, const eqf_problem *problem,
                             const eqf_solver_options *options, eqf_arena *arena)
{
    return eqf_solve_flow_lanes(out, &(eqf_flow_lanes){.count = 1}, self->context, problem, options, arena);
}
