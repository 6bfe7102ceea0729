/* The PINN and the Deep Galerkin Method as predictors. */
#include "neural/pinn/time_marching.h"
#include "simulate/semidiscretization.h"

const char *const eqf_neural_method_names[] = {
    [EQF_PINN] = "pinn", [EQF_DGM] = "dgm", [EQF_DGM_PENALTY] = "dgm-penalty"};

typedef struct {
    eqf_pinn_equations equations;
    eqf_neural_method method;
    eqf_predictor method_of_lines;
} pinn_solver;

static const char *format_accuracy_warning(const eqf_march_result *result, const eqf_solver_options *solver_options,
                                           eqf_arena *arena)
{
    /* The error estimate is accurate to about this factor. */
    static const double ERROR_ESTIMATE_FACTOR = 3;
    if (result->is_interrupted)
        return eqf_format(arena, "training was interrupted; the solution cannot be relied on after t = %g",
                          result->reliable_until);
    if (!(result->error < EQF_MAX_RELIABLE_ERROR))
        return eqf_format(arena,
                          "the network has not converged: its error is about %.2g, and it cannot be relied on after "
                          "t = %g. Solve a shorter time, or use --solver lines",
                          result->error, result->reliable_until);
    if (solver_options->tolerance > 0 && result->error > ERROR_ESTIMATE_FACTOR * solver_options->tolerance)
        return eqf_format(arena, "the network has not converged to the tolerance %g: its error is about %.2g",
                          solver_options->tolerance, result->error);
    return NULL;
}

static eqf_status predict_by_marching(eqf_prediction *out, const eqf_predictor *self, const eqf_problem *problem,
                                      const eqf_solver_options *solver_options, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const pinn_solver *s = self->context;
    EQF_TRY(eqf_check_well_posedness(s->equations.dynamics, problem));
    eqf_march_result result;
    EQF_TRY(eqf_solve_by_time_marching(
        &result, &(eqf_march_options){&s->equations, problem, s->method, .solver_options = *solver_options}, scratch));
    EQF_TRY(eqf_tabulate_solution_fields(out->values, &result.solution, &s->equations, problem));
    out->error = result.error;
    const char *warning = format_accuracy_warning(&result, solver_options, arena);
    out->is_unconverged = warning;
    if (warning)
        EQF_PUSH(out->notes.items, out->notes.count, arena, warning);
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_create_pinn_predictor(eqf_predictor *out, const eqf_state_space_model *dynamics,
                                     eqf_neural_method method, eqf_arena *arena)
{

    EQF_TRY(eqf_require_constants(dynamics));
    EQF_NEW(pinn_solver, s, 1, arena);
    s->method = method;
    EQF_TRY(eqf_create_pinn_equations(&s->equations, dynamics, arena));
    EQF_TRY(eqf_create_method_of_lines_predictor(&s->method_of_lines, dynamics));
    *out = (eqf_predictor){eqf_neural_method_names[method], dynamics->signature, predict_by_marching, s,
                           .surrogate = &s->method_of_lines};
    return EQF_OK;
}
