/* The method of lines as a predictor, with uniform mesh refinement until the error estimate meets the tolerance. */
#include "simulate/method_of_lines.h"
#include "simulate/mesh_solution.h"

static const double DEFAULT_TOLERANCE = 1e-4;
/* The warning threshold of the estimated relative error. */
static const double MAX_CONVERGED_ERROR = 1e-2;
/* The verification mesh is finer by this ratio; its error is at most DIFFERENCE_FACTOR times the difference. */
static const double VERIFICATION_REFINEMENT = 1.4, DIFFERENCE_FACTOR = 0.35;
enum { MAX_MESHES = 7 };
/* Maximum mesh size, indexed by axis count. */
static const double MAX_POINTS[] = {0, 0, 4096, 160000, 300000};

typedef struct {
    eqf_problem problem;
    eqf_resolution resolution;
    eqf_integrator_options integrator_options;
    double tolerance;
    size_t mesh_count;
    double failure_time; /* elapsed time of the last integration failure, or NaN */
    double **previous;   /* the solution on the previous mesh, if the current mesh verifies it */
    double difference;   /* the error estimate of the last verification, or NaN */
    eqf_arena *arena;
} refinement_state;

/* The largest factor by which the mesh size may still grow. */
static double get_max_growth(const refinement_state *s, const eqf_mesh *mesh)
{
    return s->mesh_count < MAX_MESHES ? MAX_POINTS[mesh->axis_count] / (double)mesh->size : 1;
}

static bool is_refinable(const refinement_state *s, const eqf_mesh *mesh)
{
    return get_max_growth(s, mesh) > 1.2 && !eqf_is_stop_requested();
}

/* Dispersive terms are unstable next to a boundary layer whose spacing differs from the mesh's. A finer mesh therefore
 * interpolates its boundary layer from the full solution on the first mesh. */
static bool needs_interior_estimate(const refinement_state *s, const eqf_mesh *mesh)
{
    for (size_t a = 1; a < mesh->axis_count; a++)
        if (mesh->axes[a].skipped_count && !mesh->axes[a].is_diffusive)
            return !s->resolution.has_interior_estimate;
    return false;
}

static eqf_status copy_values(double ***out, const refinement_state *s, const eqf_prediction *prediction)
{
    size_t count = s->problem.signature.variables.field_count;
    EQF_ALLOC(*out, count, s->arena);
    for (size_t f = 0; f < count; f++)
        if (prediction->values[f])
            EQF_CLONE((*out)[f], prediction->values[f], s->problem.axes[0].count * s->problem.snapshot_size, s->arena);
    return EQF_OK;
}

static eqf_status set_interior_estimate(refinement_state *s, const eqf_prediction *prediction)
{
    double **values;
    EQF_TRY(copy_values(&values, s, prediction));
    EQF_CLONE(s->problem.fields, s->problem.fields, s->problem.signature.variables.field_count, s->arena);
    for (size_t f = 0; f < s->problem.signature.variables.field_count; f++)
        if (values[f] && s->problem.fields[f].values)
            s->problem.fields[f].values = values[f];
    s->resolution.has_interior_estimate = true;
    return EQF_OK;
}

/* Refines each axis by at least `min_factor`, assuming convergence of at least sixth order. */
static void refine_mesh(refinement_state *s, const eqf_mesh_solution *solution, double min_factor)
{
    const eqf_mesh *mesh = &solution->scheme.mesh;
    double factors[EQF_MAX_AXES] = {0}, total = 1, max_growth = get_max_growth(s, mesh),
           *refinement = s->resolution.refinement;
    for (size_t a = 1; a < mesh->axis_count; a++) {
        double excess = eqf_estimate_axis_error(solution, a) / s->tolerance;
        double requested = excess > 0.5 ? fmin(fmax(pow(2 * excess, 1.0 / 6), 1.25), 3) : 1;
        total *= factors[a] = s->problem.signature.boundary_width[a] ? fmax(requested, min_factor) : 1;
    }
    for (size_t a = 1; a < mesh->axis_count; a++)
        refinement[a] = fmax(refinement[a], (double)mesh->axes[a].points.count / (double)s->problem.axes[a].count) *
                        (total > max_growth ? pow(factors[a], log(max_growth) / log(total)) : factors[a]);
}

/* Diffusion damps truncation error, but waves accumulate it in proportion to the mesh steps traveled. */
static double estimate_phase_error(const eqf_mesh_solution *solution)
{
    const eqf_semidiscretization *scheme = &solution->scheme;
    double maximum = 0, span = solution->elapsed[scheme->problem->axes[0].count - 1];
    for (size_t a = 1; a < scheme->mesh.axis_count; a++)
        for (size_t k = 0; k < scheme->block_count; k++)
            maximum = fmax(maximum, eqf_estimate_axis_error(solution, a) * scheme->blocks[k].dissipation[a] * span);
    return maximum;
}

/* A multiplier is left out: it magnifies the error of the boundary values, which no mesh reduces. */
static double compute_mesh_difference(const refinement_state *s, const eqf_mesh_solution *solution)
{
    const eqf_prediction *prediction = solution->prediction;
    double maximum = 0;
    for (size_t f = 0; f < s->problem.signature.variables.field_count; f++) {
        if (solution->scheme.dynamics->equations[f].is_multiplier)
            continue;
        eqf_error_sums sums = {0};
        for (size_t i = 0; s->previous[f] && i < s->problem.axes[0].count * s->problem.snapshot_size; i++)
            eqf_accumulate_error(&sums, s->previous[f][i], prediction->values[f][i]);
        maximum = fmax(maximum, eqf_compute_relative_error(&sums, 1));
    }
    return maximum;
}

/* Wave solutions are verified on finer meshes while the difference at least halves, which it does not under chaos. */
static bool needs_verification(refinement_state *s, const eqf_mesh_solution *solution)
{
    if (!s->previous)
        return s->problem.relative_noise == 0 && estimate_phase_error(solution) > s->tolerance;
    double previous_difference = s->difference;
    s->difference = DIFFERENCE_FACTOR * compute_mesh_difference(s, solution);
    return s->difference > s->tolerance && s->difference < 5 * MAX_CONVERGED_ERROR &&
           !(s->difference > previous_difference / 2);
}

/* Sets the minimum refinement factor for the next mesh, or 0 to stop. A blow-up is accepted once two meshes agree on
 * its time to 5%. */
static eqf_status plan_refinement(double *min_factor, refinement_state *s, const eqf_mesh_solution *solution,
                                  eqf_status status)
{
    bool should_verify = status == EQF_OK && (s->previous || eqf_estimate_mesh_error(solution) <= s->tolerance) &&
                         needs_verification(s, solution);
    double failure_time = solution->scheme.t - s->integrator_options.time_origin;
    *min_factor = 0, s->previous = NULL;
    if (!solution->is_aborted &&
        (!is_refinable(s, &solution->scheme.mesh) || (status != EQF_OK && status != EQF_NUMERICAL)))
        return EQF_OK;
    if (should_verify)
        EQF_TRY(copy_values(&s->previous, s, solution->prediction));
    if (status != EQF_OK && !solution->is_aborted) {
        *min_factor = fabs(failure_time - s->failure_time) <= 0.05 * failure_time ? 0 : VERIFICATION_REFINEMENT;
        s->failure_time = failure_time, s->resolution.has_narrow_stencils = true;
    } else
        *min_factor = should_verify ? VERIFICATION_REFINEMENT : eqf_estimate_mesh_error(solution) > s->tolerance;
    return *min_factor > 0 && status == EQF_OK && needs_interior_estimate(s, &solution->scheme.mesh)
               ? set_interior_estimate(s, solution->prediction)
               : EQF_OK;
}

static eqf_status finalize_prediction(const refinement_state *s, const eqf_mesh_solution *solution, eqf_arena *arena)
{
    eqf_prediction *out = solution->prediction;
    out->error = solution->check_count ? fmax(eqf_estimate_mesh_error(solution), s->difference) : NAN;
    if ((out->is_unconverged = out->error > fmax(MAX_CONVERGED_ERROR, s->tolerance)))
        EQF_PUSH(out->notes.items, out->notes.count, arena,
                 eqf_format(arena,
                            "The solution has not settled on the finest mesh (%zu points), as %s: expect an error "
                            "of %.0f%% or more.",
                            solution->scheme.mesh.size,
                            out->error == s->difference ? "under chaos"
                                                        : "at a shock, or where a flow leaves through a fixed value",
                            100 * out->error));
    return eqf_add_invariant_notes(out, solution->scheme.dynamics, solution->invariants, arena);
}

/* A model can become ill-posed during integration; if so, report that as the cause of the failure. */
static eqf_status diagnose_failure(eqf_mesh_solution *solution, eqf_status status)
{
    if (status != EQF_NUMERICAL && !(status == EQF_OK && eqf_estimate_mesh_error(solution) > MAX_CONVERGED_ERROR))
        return status;
    eqf_semidiscretization *s = &solution->scheme;
    eqf_linearize_scheme(s, s->t - s->problem->axes[0].coords[0], s->initial_state);
    /* The status stays EQF_NUMERICAL, since another initial condition may avoid it. */
    return eqf_check_scheme_well_posedness(s, 0.1) == EQF_OK
               ? status
               : EQF_FAIL(EQF_NUMERICAL, "by t = %.6g, %s", s->t, eqf_error_message());
}

static eqf_status solve_method_of_lines(eqf_prediction *out, const eqf_predictor *self, const eqf_problem *problem,
                                        const eqf_solver_options *options, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_axis times = problem->axes[0];
    EQF_NEW(double, elapsed, times.count, scratch);
    for (size_t i = 0; i < times.count; i++)
        elapsed[i] = times.coords[i] - times.coords[0];
    /* Refinement cannot reduce the error below the noise level of the data. */
    double default_tolerance = fmax(DEFAULT_TOLERANCE, problem->relative_noise);
    refinement_state s = {*problem,
                          {.refinement = {1, 1, 1, 1}},
                          .tolerance = options->tolerance > 0 ? options->tolerance : default_tolerance,
                          .failure_time = NAN,
                          .difference = NAN,
                          .arena = scratch};
    s.integrator_options = (eqf_integrator_options){.tolerance = eqf_get_local_tolerance(s.tolerance),
                                                    .time_origin = times.coords[0],
                                                    .progress = options->progress};
    for (s.mesh_count = 1;; s.mesh_count++) {
        EQF_SCRATCH(mesh_arena);
        eqf_mesh_solution solution = {.prediction = out, .elapsed = elapsed};
        EQF_TRY(eqf_create_semidiscretization(&solution.scheme, self->context, &s.problem, &s.resolution, mesh_arena));
        if (s.mesh_count == 1) {
            EQF_TRY(eqf_check_outflow(&solution.scheme));
            EQF_TRY(eqf_check_scheme_well_posedness(&solution.scheme, 1));
        }
        solution.abort_threshold =
            is_refinable(&s, &solution.scheme.mesh) && !needs_interior_estimate(&s, &solution.scheme.mesh)
                ? 2 * s.tolerance
                : 0;
        eqf_status status = eqf_solve_on_mesh(&solution, s.integrator_options, mesh_arena);
        if (status == EQF_NUMERICAL) /* a finer mesh does not help against a limit on operations */
            EQF_TRY(eqf_check_cancellation());
        double min_factor;
        EQF_TRY(plan_refinement(&min_factor, &s, &solution, status));
        if (min_factor == 0) {
            EQF_TRY(diagnose_failure(&solution, status));
            return finalize_prediction(&s, &solution, arena);
        }
        refine_mesh(&s, &solution, min_factor);
    }
}

eqf_status eqf_create_method_of_lines_predictor(eqf_predictor *out, const eqf_state_space_model *dynamics)
{
    *out = (eqf_predictor){.name = "lines",
                           .signature = dynamics->signature,
                           .predict = dynamics->signature.variables.axes[1] ? solve_method_of_lines : eqf_solve_by_flow,
                           .context = dynamics,
                           .pde_system = dynamics->signature.variables.axes[1] ? dynamics : NULL};
    return eqf_require_constants(dynamics);
}
