#include "discretize/mesh.h"

/* Enough for the widest stencil and a boundary condition at each end. */
enum { MIN_INTERVALS = 16 };

static eqf_status build_axis(eqf_mesh_axis *out, eqf_axis samples, double period, size_t boundary_width,
                             double refinement, eqf_arena *arena)
{
    size_t skipped_count = boundary_width ? boundary_width - 1 : 0, last = samples.count - 1 - skipped_count;
    double low = samples.coords[skipped_count], length = period > 0 ? period : samples.coords[last] - low;
    size_t interval_count = (size_t)ceil(refinement * (double)(last - skipped_count + (period > 0)) - 1e-6);
    interval_count = EQF_MAX(interval_count, MIN_INTERVALS);
    size_t count = interval_count + !(period > 0) + 2 * skipped_count;
    EQF_NEW(double, coordinates, count, arena);
    *out = (eqf_mesh_axis){{coordinates, count},
                           period,
                           length / (double)interval_count,
                           .skipped_count = skipped_count,
                           count == samples.count};
    for (size_t i = 0; i < count; i++) {
        coordinates[i] = i < skipped_count                     ? samples.coords[i]
                         : i >= skipped_count + interval_count ? samples.coords[samples.count - (count - i)]
                                                               : low + (double)(i - skipped_count) * out->step;
        out->is_sample_grid = out->is_sample_grid && fabs(coordinates[i] - samples.coords[i]) <= 1e-9 * out->step;
    }
    if (!out->is_sample_grid) {
        EQF_TRY(eqf_create_interpolation_operator(&out->from_samples, out->points, samples, period, arena));
        EQF_TRY(eqf_create_interpolation_operator(&out->to_samples, samples, out->points, period, arena));
    }
    return eqf_create_dissipation_operator(&out->dissipation, count, period > 0, skipped_count, arena);
}

eqf_status eqf_create_mesh(eqf_mesh *out, const eqf_problem *problem, const eqf_resolution *resolution,
                           eqf_arena *arena)
{
    *out = (eqf_mesh){.axis_count = problem->axis_count, .size = EQF_MAX(problem->lane_count, 1)};
    size_t capacity = out->lane_count = out->size;
    for (size_t a = problem->axis_count; a-- > 1;) {
        eqf_mesh_axis *axis = &out->axes[a];
        /* An axis without derivatives has uncoupled points and keeps the sample grid. */
        *axis = (eqf_mesh_axis){problem->axes[a], problem->period[a], 1, .is_sample_grid = true};
        if (problem->signature.boundary_width[a])
            EQF_TRY(build_axis(axis, problem->axes[a], problem->period[a],
                               resolution->has_interior_estimate ? 0 : problem->boundary_width[a],
                               resolution->refinement[a], arena));
        axis->stride = out->size;
        out->size *= axis->points.count;
        capacity *= EQF_MAX(axis->points.count, problem->axes[a].count);
    }
    EQF_ALLOC(out->workspace[0], capacity, arena);
    EQF_ALLOC(out->workspace[1], capacity, arena);
    return EQF_OK;
}

/* Without diffusion, wider one-sided stencils are unstable for advection, wave and dispersive equations. */
size_t eqf_get_boundary_stencil_width(const eqf_mesh_axis *axis, int order)
{
    return axis->is_diffusive && order <= 4 ? 9 : (size_t)order + 4;
}

eqf_status eqf_prepare_mesh_derivatives(eqf_mesh *mesh, eqf_multi_index orders, eqf_arena *arena)
{
    for (size_t a = 1; a < mesh->axis_count; a++) {
        eqf_mesh_axis *axis = &mesh->axes[a];
        int order = orders.by_axis[a];
        if (order > EQF_MAX_DERIVATIVE_ORDER)
            return EQF_FAIL(EQF_BAD_INPUT, "derivative order %d exceeds the limit of %d", order,
                            EQF_MAX_DERIVATIVE_ORDER);
        if (order)
            EQF_TRY(eqf_create_derivative_operator(&axis->derivatives[order], axis->points, axis->period, order,
                                                   eqf_get_boundary_stencil_width(axis, order), arena));
    }
    return EQF_OK;
}

/* Applies an operator, or none, along each axis in turn. */
static void apply_operators(double *out, const eqf_mesh *mesh, const eqf_stencil_operator *const *ops,
                            const double *values)
{
    size_t counts[EQF_MAX_AXES] = {0}, size = mesh->lane_count, remaining_count = 0, outer = 1;
    for (size_t a = 1; a < mesh->axis_count; a++) {
        size *= counts[a] = ops[a] ? ops[a]->column_count : mesh->axes[a].points.count;
        remaining_count += ops[a] != NULL;
    }
    if (!remaining_count)
        memcpy(out, values, size * sizeof *out);
    for (size_t a = 1; remaining_count && a < mesh->axis_count; a++) {
        size /= counts[a];
        if (ops[a]) {
            double *result = --remaining_count ? mesh->workspace[remaining_count % 2] : out;
            eqf_apply_stencil_operator(result, ops[a], values, outer, size);
            values = result;
        }
        outer *= ops[a] ? ops[a]->row_count : counts[a];
    }
}

void eqf_differentiate_on_mesh(double *out, const eqf_mesh *mesh, const double *values, eqf_multi_index orders)
{
    const eqf_stencil_operator *ops[EQF_MAX_AXES] = {0};
    for (size_t a = 1; a < mesh->axis_count; a++)
        ops[a] = orders.by_axis[a] ? &mesh->axes[a].derivatives[orders.by_axis[a]] : NULL;
    apply_operators(out, mesh, ops, values);
}

void eqf_apply_mesh_operator(double *out, const eqf_mesh *mesh, size_t axis, const eqf_stencil_operator *op,
                             const double *values)
{
    size_t stride = mesh->axes[axis].stride;
    eqf_apply_stencil_operator(out, op, values, mesh->size / stride / op->row_count, stride);
}

void eqf_interpolate_to_mesh(double *out, const eqf_mesh *mesh, const double *snapshot)
{
    const eqf_stencil_operator *ops[EQF_MAX_AXES] = {0};
    for (size_t a = 1; a < mesh->axis_count; a++)
        ops[a] = mesh->axes[a].is_sample_grid ? NULL : &mesh->axes[a].from_samples;
    apply_operators(out, mesh, ops, snapshot);
}

void eqf_interpolate_to_samples(double *snapshot, const eqf_mesh *mesh, const double *values)
{
    const eqf_stencil_operator *ops[EQF_MAX_AXES] = {0};
    for (size_t a = 1; a < mesh->axis_count; a++)
        ops[a] = mesh->axes[a].is_sample_grid ? NULL : &mesh->axes[a].to_samples;
    apply_operators(snapshot, mesh, ops, values);
}

static double compute_forward_difference(const double *values, size_t stride, int order)
{
    static const double fifth[] = {1, -5, 10, -10, 5, -1}, eighth[] = {1, -8, 28, -56, 70, -56, 28, -8, 1};
    double sum = 0;
    for (size_t k = 1; k <= (size_t)order; k++)
        sum += (order == 5 ? fifth : eighth)[k] * (values[k * stride] - values[0]);
    return sum;
}

/* Truncation error is proportional to the finite difference of the stencil's order; the factors are calibrated against
 * exact solutions. Boundary error propagates to the interior, so it has full weight. */
double eqf_estimate_truncation_error(const eqf_mesh *mesh, size_t axis, const double *values)
{
    static const double INTERIOR_FACTOR = 1.0 / 200, BOUNDARY_FACTOR = 1.0 / 100;
    const eqf_mesh_axis *mesh_axis = &mesh->axes[axis];
    size_t stride = mesh_axis->stride, length = mesh_axis->points.count, line_count = mesh->size / length;
    size_t uniform_count = length - 2 * mesh_axis->skipped_count;
    int boundary_order = mesh_axis->is_diffusive ? 8 : 5;
    double interior_sum = 0, boundary_sum = 0;
    for (size_t line = 0; line < line_count; line++) {
        const double *v = values + (line / stride * length + mesh_axis->skipped_count) * stride + line % stride;
        for (size_t i = 0; i + 8 < uniform_count; i++)
            interior_sum += pow(compute_forward_difference(v + i * stride, stride, 8), 2);
        if (!(mesh_axis->period > 0))
            boundary_sum += pow(compute_forward_difference(v, stride, boundary_order), 2) +
                            pow(compute_forward_difference(v + (uniform_count - 1 - (size_t)boundary_order) * stride,
                                                           stride, boundary_order),
                                2);
    }
    return (pow(INTERIOR_FACTOR, 2) * interior_sum / (double)(uniform_count - 8) +
            pow(mesh_axis->is_diffusive ? INTERIOR_FACTOR : BOUNDARY_FACTOR, 2) * boundary_sum / 2) /
           (double)line_count;
}
