/* Step size control and switching between explicit and implicit methods. */
#include "integrate/integrator.h"

#include <float.h>

static const double DEFAULT_TOLERANCE = 1e-9;
/* At a discontinuity of the rhs, chattering forces steps proportional to the tolerance, so it is relaxed up to this. */
static const double MAX_CHATTER_TOLERANCE = 5e-7;
enum {
    CHATTER_STEPS = 100,
    TRIAL_STEPS = 8,            /* warm-up steps in which the trial method adapts its step size */
    SWITCH_INTERVAL_STEPS = 50, /* initial steps between trials; doubled after each rejected trial */
    IMPLICIT_STEP_COST = 5,     /* minimum cost of an implicit step, in explicit steps */
    STEPS_PER_CHECK = 64,
    MAX_STEPS = 20000000, /* per output interval */
};

/* The embedded estimate is up to a hundred times too small in a step across a discontinuity. */
static double get_step_tolerance(const eqf_integrator *integrator)
{
    const double underestimation = 100, tolerance = integrator->options.tolerance;
    return integrator->workspace.field->is_discontinuous
               ? fmax(tolerance / underestimation, fmin(tolerance, DEFAULT_TOLERANCE))
               : tolerance;
}

static void switch_method(eqf_integrator *integrator)
{
    integrator->method = eqf_is_implicit(integrator->method) ? integrator->options.explicit_method : &eqf_esdirk;
    integrator->workspace.has_rhs = false;
}

/* A lower bound, in explicit steps. A field with lanes factorizes its Newton matrix in every step. */
static double get_implicit_step_cost(const eqf_integrator *integrator)
{
    const eqf_step_workspace *s = &integrator->workspace;
    double factorization_cost = s->field->lane_count ? s->linear_solver.preparation_cost : 0;
    return fmax(IMPLICIT_STEP_COST, factorization_cost / (double)integrator->options.explicit_method->stage_count);
}

static void select_integration_method(eqf_integrator *integrator, double interval)
{
    eqf_method_switch *c = &integrator->switching;
    c->step_count++;
    bool is_warmup_end = c->is_trial && c->step_count == TRIAL_STEPS;
    if (!is_warmup_end && c->step_count < (c->is_trial ? 2 * (size_t)TRIAL_STEPS : c->interval_steps))
        return;
    double elapsed = integrator->t - c->start_time, cost_rate = (integrator->workspace.cost - c->start_cost) / elapsed;
    double mean_step = elapsed / (double)c->step_count;
    c->start_time = integrator->t, c->start_cost = integrator->workspace.cost;
    if (is_warmup_end)
        return;
    c->step_count = 0;
    if (c->is_trial) {
        c->is_trial = false;
        if (cost_rate < c->saved_cost_rate)
            return;
        switch_method(integrator);
        integrator->step = c->saved_step;
        c->interval_steps *= 2;
    } else if (eqf_is_implicit(integrator->method) || get_implicit_step_cost(integrator) * mean_step < interval) {
        c->is_trial = true, c->saved_cost_rate = cost_rate, c->saved_step = integrator->step;
        switch_method(integrator);
        /* A long implicit step damps the fast transients left by the explicit method; a short one resolves them. */
        integrator->step *= eqf_is_implicit(integrator->method) ? 4 * IMPLICIT_STEP_COST : 1;
    }
}

static eqf_status check_interruption(const eqf_integrator *integrator)
{
    if (!eqf_report_progress(integrator->options.progress, "simulating",
                             (integrator->t - integrator->initial_time) / integrator->span))
        return EQF_FAIL(EQF_NUMERICAL, "the simulation was stopped at t = %.6g",
                        integrator->options.time_origin + integrator->t);
    return EQF_OK;
}

static eqf_status report_blow_up(double t)
{
    return EQF_FAIL(EQF_NUMERICAL, "the solution blows up, or leaves the domain of the right-hand side, at t = %.6g",
                    t);
}

static eqf_status accept_step(eqf_integrator *integrator, double t)
{
    eqf_step_workspace *workspace = &integrator->workspace;
    if (integrator->options.record_step)
        EQF_TRY(
            integrator->options.record_step(integrator->options.context, t, workspace->state, workspace->stage_rhs[0]));
    eqf_accept_step(workspace, integrator->method);
    return ++integrator->step_count % STEPS_PER_CHECK == 0 ? check_interruption(integrator) : EQF_OK;
}

static eqf_status advance_fixed_steps(eqf_integrator *integrator, double end)
{
    double step = (end - integrator->t) / (double)integrator->options.substep_count;
    for (size_t k = 0; k < integrator->options.substep_count; k++) {
        double t = integrator->t + (double)k * step;
        if (isinf(eqf_try_step(&integrator->workspace, integrator->method, t, step, true)))
            return report_blow_up(integrator->options.time_origin + t);
        EQF_TRY(accept_step(integrator, t));
    }
    integrator->t = end;
    return EQF_OK;
}

/* Steps end on each output time, where tabulated inputs have breakpoints. They are accumulated from the previous output
 * time, so that a large offset, such as a Unix timestamp, causes no cancellation. */
static eqf_status advance_adaptive_steps(eqf_integrator *integrator, double end)
{
    eqf_step_workspace *workspace = &integrator->workspace;
    double begin = integrator->t, interval = end - begin, elapsed = 0, max_growth = 5;
    size_t step_count = 0;
    while (elapsed < interval) {
        if (integrator->options.max_step > 0)
            integrator->step = EQF_MIN(integrator->step, integrator->options.max_step);
        double remaining_steps = ceil((interval - elapsed) / integrator->step * (1 - 1e-9)),
               step = (interval - elapsed) / remaining_steps;
        if (step < 4 * DBL_EPSILON * elapsed || step < 1e-30 * integrator->span)
            return report_blow_up(integrator->options.time_origin + integrator->t);
        if (++step_count > MAX_STEPS)
            return EQF_FAIL(EQF_NUMERICAL, "the step count exceeds the limit of %d per output interval at t = %.6g",
                            MAX_STEPS, integrator->options.time_origin + integrator->t);
        if (integrator->options.max_cost > 0 && workspace->cost > integrator->options.max_cost)
            return EQF_FAIL(EQF_NUMERICAL, "the solution needs more than %.3g evaluations to reach t = %.6g",
                            integrator->options.max_cost, integrator->options.time_origin + integrator->t);
        if (workspace->field->is_discontinuous && step_count % CHATTER_STEPS == 0 &&
            workspace->tolerance < fmax(MAX_CHATTER_TOLERANCE, integrator->options.tolerance / 2))
            workspace->tolerance *= 10;
        double error =
            eqf_try_step(workspace, integrator->method, integrator->t, step, step <= 1e-6 * integrator->span);
        /* The power is skipped where the output times, not the error, limit the step. */
        double step_factor = error < 1e-4 ? max_growth
                             : error < 0.5 && integrator->step >= interval
                                 ? 1
                                 : 0.9 * pow(error, -1.0 / integrator->method->order);
        step_factor = EQF_MAX(EQF_MIN(step_factor, max_growth), 0.2);
        max_growth = error <= 1 ? 5 : 1;
        /* Changing an implicit method's step size requires a new factorization, so small changes are skipped. */
        if (error <= 1 && eqf_is_implicit(integrator->method) && step_factor > 0.95 && step_factor < 1.3)
            step_factor = 1;
        integrator->step = step_factor >= 1 ? EQF_MAX(integrator->step, step * step_factor) : step * step_factor;
        if (!(error <= 1))
            continue;
        EQF_TRY(accept_step(integrator, integrator->t));
        elapsed = remaining_steps == 1 ? interval : elapsed + step;
        integrator->t = remaining_steps == 1 ? end : begin + elapsed;
        if (integrator->switching.is_enabled)
            select_integration_method(integrator, interval);
    }
    if (step_count == 1)
        workspace->tolerance = EQF_MAX(workspace->tolerance / 2, get_step_tolerance(integrator));
    return EQF_OK;
}

eqf_status eqf_create_integrator(eqf_integrator *out, const eqf_vector_field *field,
                                 const eqf_integrator_options *options, eqf_arena *arena)
{
    *out = (eqf_integrator){.options = options ? *options : (eqf_integrator_options){0}};
    if (out->options.tolerance <= 0)
        out->options.tolerance = DEFAULT_TOLERANCE;
    if (!out->options.explicit_method)
        out->options.explicit_method = &eqf_dormand_prince;
    return eqf_create_step_workspace(&out->workspace, field, arena);
}

eqf_status eqf_restart_integrator(eqf_integrator *integrator, double t, double span, double first_step)
{
    const eqf_integrator_options *options = &integrator->options;
    const bool *is_algebraic = integrator->workspace.field->is_algebraic;
    bool has_linear_solver = integrator->workspace.linear_solver.prepare;
    const eqf_integrator_ops *method = options->method ? options->method
                                       : is_algebraic  ? &eqf_esdirk
                                                       : options->explicit_method;
    if (eqf_is_implicit(method) ? !has_linear_solver : is_algebraic != NULL)
        return EQF_FAIL(EQF_BAD_CALL, "the method %s is not applicable to this vector field", method->name);
    if (!options->substep_count && method->embedded[0] == 0)
        return EQF_FAIL(EQF_BAD_CALL, "the method %s has no error control, so it needs substeps", method->name);
    integrator->method = method;
    integrator->t = integrator->initial_time = t, integrator->span = span, integrator->step = first_step;
    integrator->switching = (eqf_method_switch){!options->method && !is_algebraic && has_linear_solver,
                                                .interval_steps = SWITCH_INTERVAL_STEPS, .start_time = t};
    eqf_reset_step_workspace(&integrator->workspace, get_step_tolerance(integrator));
    return is_algebraic ? eqf_solve_initial_constraints(&integrator->workspace, t, span > 0 ? span : 1) : EQF_OK;
}

eqf_status eqf_advance_integrator(eqf_integrator *integrator, double end)
{
    return integrator->options.substep_count ? advance_fixed_steps(integrator, end)
                                             : advance_adaptive_steps(integrator, end);
}

eqf_status eqf_integrate_system(double *out, double *state, const eqf_vector_field *field, const double *times,
                                size_t time_count, const eqf_integrator_options *options)
{
    EQF_SCRATCH(scratch);
    if (!time_count || !field->size)
        return EQF_FAIL(EQF_BAD_CALL, "time_count = %zu and size = %zu must both be positive", time_count, field->size);
    eqf_integrator integrator;
    EQF_TRY(eqf_create_integrator(&integrator, field, options, scratch));
    memcpy(integrator.workspace.state, state, field->size * sizeof *state);
    EQF_TRY(eqf_restart_integrator(&integrator, times[0], times[time_count - 1] - times[0],
                                   time_count > 1 ? 0.1 * (times[1] - times[0]) : 0));
    for (size_t i = 0; i < time_count; i++) {
        eqf_status status = i ? eqf_advance_integrator(&integrator, times[i]) : EQF_OK;
        memcpy(state, integrator.workspace.state, field->size * sizeof *state);
        EQF_TRY(status);
        if (out)
            memcpy(out + i * field->size, state, field->size * sizeof *state);
        if (integrator.options.observe)
            EQF_TRY(integrator.options.observe(integrator.options.context, i, state));
    }
    return EQF_OK;
}
