/* Solves at increasing resolutions, each with new features, until two solutions agree within the tolerance. */
#include "neural/random_features/solver.h"

#include "discretize/random_field.h"
#include "neural/pinn/time_marching.h"
#include "neural/random_features/adaptive_solution.h"
#include "simulate/semidiscretization.h"

/* By the number of space axes. */
static const double DEFAULT_TOLERANCES[EQF_MAX_AXES] = {0, 1e-6, 3e-3, 3e-3};
/* With noisy initial and boundary data, the default tolerance is at least this fraction of the noise. */
static const double NOISE_TOLERANCE_FRACTION = 0.03;
/* About 20 s on one core. */
static const double FLOP_BUDGET = 5e11;
/* The first resolution, for each decimal digit of the tolerance. */
static const double RESOLUTION_PER_DIGIT = 0.35, MIN_RESOLUTION = 0.8;
static const double MAX_LOCAL_TOLERANCE = 1e-4; /* of the integrator */
/* From one solution to the next: the factors of the resolution and the integrator's tolerance, and of the expected
 * cost. */
static const double RESOLUTION_FACTOR = 1.35, TOLERANCE_FACTOR = 0.3, COST_FACTOR = 2.5;
enum { MAX_SOLUTIONS = 7, MAX_FAILURES = 2 };

typedef struct {
    eqf_pinn_equations equations;
    eqf_predictor method_of_lines;
} feature_solver;

/* Moves `solution` to `out`, and returns the relative difference from the previous contents. */
static double replace_solution(const eqf_prediction *out, double *const *solution, const eqf_problem *problem)
{
    double maximum = 0;
    for (size_t f = 0; f < problem->signature.variables.field_count; f++) {
        eqf_error_sums sums = {0};
        for (size_t i = 0; out->values[f] && i < problem->axes[0].count * problem->snapshot_size; i++) {
            eqf_accumulate_error(&sums, out->values[f][i], solution[f][i]);
            out->values[f][i] = solution[f][i];
        }
        maximum = fmax(maximum, eqf_compute_relative_error(&sums, 1));
    }
    return maximum;
}

/* Stops early where refinement no longer helps, as under chaos or with the interpolation error of a table. */
static eqf_status refine_solution(eqf_prediction *out, eqf_adaptive_solver *solver, double tolerance)
{
    EQF_SCRATCH(scratch);
    const eqf_problem *problem = solver->equations->problem;
    EQF_NEW(double *, solution, problem->signature.variables.field_count, scratch);
    for (size_t f = 0; f < problem->signature.variables.field_count; f++)
        if (out->values[f])
            EQF_ALLOC(solution[f], problem->axes[0].count * problem->snapshot_size, scratch);
    for (size_t solution_count = 0, failure_count = 0; solution_count < MAX_SOLUTIONS;) {
        double initial_flops = solver->remaining_flops, previous_error = out->error;
        eqf_status status = eqf_compute_adaptive_solution(solution, solver);
        solver->resolution *= RESOLUTION_FACTOR, solver->tolerance *= TOLERANCE_FACTOR;
        if (status == EQF_NUMERICAL) {
            if (++failure_count == MAX_FAILURES || solver->remaining_flops <= 0 || eqf_is_stop_requested())
                return solution_count ? EQF_OK : status;
            memset(solver->amplitudes, 0, solver->equations->block_count * sizeof *solver->amplitudes);
            continue;
        }
        EQF_TRY(status);
        double difference = replace_solution(out, solution, problem);
        if (!solution_count++)
            continue;
        out->error = difference;
        if (difference <= tolerance || difference > previous_error / 2 || eqf_is_stop_requested() ||
            solver->remaining_flops < COST_FACTOR * (initial_flops - solver->remaining_flops))
            break;
    }
    return EQF_OK;
}

static eqf_status predict_with_features(eqf_prediction *out, const eqf_predictor *self, const eqf_problem *problem,
                                        const eqf_solver_options *options, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const feature_solver *s = self->context;
    double tolerance = options->tolerance > 0 ? options->tolerance
                                              : fmax(DEFAULT_TOLERANCES[problem->axis_count - 1],
                                                     NOISE_TOLERANCE_FRACTION * problem->relative_noise);
    eqf_galerkin_equations equations;
    EQF_TRY(eqf_check_well_posedness(s->equations.dynamics, problem));
    EQF_TRY(eqf_create_galerkin_equations(&equations, &s->equations, problem, scratch));
    eqf_adaptive_solver solver = {&equations, fmax(MIN_RESOLUTION, -RESOLUTION_PER_DIGIT * log10(tolerance)),
                                  fmin(tolerance, MAX_LOCAL_TOLERANCE), options->progress,
                                  .remaining_flops = FLOP_BUDGET};
    EQF_TRY(eqf_create_random_generator(&solver.generator, options->seed, 0, scratch));
    EQF_ALLOC(solver.amplitudes, equations.block_count, scratch);
    EQF_TRY(refine_solution(out, &solver, tolerance));
    double limit = options->tolerance > 0 ? fmin(tolerance, EQF_MAX_RELIABLE_ERROR) : EQF_MAX_RELIABLE_ERROR;
    if ((out->is_unconverged = !(out->error <= limit)))
        EQF_PUSH(
            out->notes.items, out->notes.count, arena,
            isnan(out->error)
                ? "the network has not converged: no solution with more features was completed, so its error is unknown"
                : eqf_format(arena, "the network has not converged to %g: its two finest solutions differ by %.2g",
                             limit, out->error));
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_create_random_feature_predictor(eqf_predictor *out, const eqf_state_space_model *dynamics,
                                               eqf_arena *arena)
{
    const eqf_variables *variables = &dynamics->signature.variables;
    if (!variables->axes[1])
        return EQF_FAIL(
            EQF_BAD_INPUT,
            "--solver random-features requires a space axis, and the model has only t; use --solver lines or pinn");
    for (size_t f = 0; f < variables->field_count; f++)
        if (dynamics->equations[f].is_multiplier)
            return EQF_FAIL(
                EQF_BAD_INPUT,
                "--solver random-features does not support the Lagrange multiplier %s; use --solver lines or pinn",
                variables->fields[f]);
    EQF_NEW(feature_solver, s, 1, arena);
    EQF_TRY(eqf_create_method_of_lines_predictor(&s->method_of_lines, dynamics));
    EQF_TRY(eqf_create_pinn_equations(&s->equations, dynamics, arena));
    *out = (eqf_predictor){"random-features", dynamics->signature, predict_with_features, s,
                           .surrogate = &s->method_of_lines};
    return EQF_OK;
}
