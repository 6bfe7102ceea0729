#include "discretize/boundary_conditions.h"

#include <lapacke.h>

enum { MAX_CONDITIONS = EQF_MAX_DERIVATIVE_ORDER / 2, STENCIL_WIDTH = 10, OUTFLOW_ORDER = 4 };

/* Indexed from the boundary, u[i] = gain[i] boundary_value + sum over k >= width of weights[i][k] u[k], for i < width.
 */
struct eqf_boundary_face {
    size_t axis, width;
    bool is_upper;
    double weights[MAX_CONDITIONS][STENCIL_WIDTH], gain[MAX_CONDITIONS];
    const eqf_program *program;
    double *workspace, *boundary_values, *coordinates[EQF_MAX_AXES]; /* over the face */
    bool is_steady;
};

static bool is_in_boundary_layer(const eqf_mesh *mesh, const size_t *widths, size_t point)
{
    for (size_t a = 1; a < mesh->axis_count; a++) {
        size_t position = eqf_get_mesh_axis_index(mesh, a, point);
        if (position < widths[a] || position + widths[a] >= mesh->axes[a].points.count)
            return true;
    }
    return false;
}

eqf_status eqf_create_tabulated_field(eqf_tabulated_field *out, const eqf_mesh *mesh, const eqf_problem *problem,
                                      size_t field, bool has_all_points, eqf_arena *arena)
{
    EQF_NEW(double, elapsed, problem->axes[0].count, arena);
    for (size_t i = 0; i < problem->axes[0].count; i++)
        elapsed[i] = problem->axes[0].coords[i] - problem->axes[0].coords[0];
    *out = (eqf_tabulated_field){.times = {elapsed, problem->axes[0].count}};
    if (!problem->fields[field].values)
        return EQF_FAIL(EQF_BAD_INPUT, "%s needs prescribed values, but the data has no column of that name",
                        problem->signature.variables.fields[field]);
    for (size_t point = 0; point < mesh->size; point++)
        if (has_all_points || is_in_boundary_layer(mesh, problem->boundary_width, point))
            EQF_PUSH(out->points, out->count, arena, point);
    EQF_ALLOC(out->values, out->times.count * out->count, arena);
    EQF_NEW(double, snapshot, mesh->size, arena);
    for (size_t i = 0; i < out->times.count; i++) {
        /* Boundary-layer points coincide with samples, so interior values have interpolation weight 0 there. */
        eqf_interpolate_to_mesh(snapshot, mesh, problem->fields[field].values + i * problem->snapshot_size);
        for (size_t k = 0; k < out->count; k++)
            out->values[i * out->count + k] = snapshot[out->points[k]];
    }
    return EQF_OK;
}

EQF_VECTOR_CLONES void eqf_interpolate_tabulated_field(double *out, const eqf_tabulated_field *table, double t,
                                                       int order)
{
    eqf_stencil time_stencil;
    eqf_compute_stencil(&time_stencil, table->times, 0, t, order, EQF_TIME_STENCIL_WIDTH);
    const double *first = table->values + time_stencil.index[0] * table->count;
    size_t k = 0;
    for (; k + EQF_VECTOR_WIDTH <= table->count; k += EQF_VECTOR_WIDTH) {
        eqf_vector sum = {0}, base = *(const eqf_vector *)(first + k);
        for (size_t i = 1; i < time_stencil.count; i++)
            sum += time_stencil.weights[i] * (*(const eqf_vector *)(first + i * table->count + k) - base);
        for (size_t v = 0; v < EQF_VECTOR_WIDTH; v++)
            out[table->points[k + v]] = order ? sum[v] : base[v] + sum[v];
    }
    for (; k < table->count; k++) {
        double sum = 0;
        for (size_t i = 1; i < time_stencil.count; i++)
            sum += time_stencil.weights[i] * (first[i * table->count + k] - first[k]);
        out[table->points[k]] = order ? sum : first[k] + sum;
    }
}

/* Condition i prescribes a derivative at the boundary: condition 0 to the boundary value, and the others to 0. */
static eqf_status solve_boundary_weights(struct eqf_boundary_face *face, const eqf_mesh_axis *axis,
                                         eqf_boundary_kind kind)
{
    static const double unit_grid[STENCIL_WIDTH] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    double matrix[MAX_CONDITIONS][MAX_CONDITIONS] = {0}, rhs[MAX_CONDITIONS][STENCIL_WIDTH + 1] = {0};
    int pivots[MAX_CONDITIONS], width = (int)face->width;
    for (int i = 0; i < width; i++) {
        int order = kind == EQF_OUTFLOW ? OUTFLOW_ORDER + i : 2 * i + (kind == EQF_NEUMANN);
        size_t point_count =
            kind == EQF_OUTFLOW ? (size_t)order + 1 : eqf_get_boundary_stencil_width(axis, EQF_MAX(order, 2));
        eqf_stencil stencil;
        eqf_compute_stencil(&stencil, (eqf_axis){unit_grid, STENCIL_WIDTH}, 0, 0, order, point_count);
        for (size_t k = 0; k < stencil.count; k++)
            if (k < face->width)
                matrix[i][k] = stencil.weights[k];
            else
                rhs[i][k] = -stencil.weights[k];
    }
    rhs[0][STENCIL_WIDTH] = kind == EQF_DIRICHLET ? 1
                            : kind == EQF_OUTFLOW ? 0
                            : face->is_upper      ? -axis->step
                                                  : axis->step;
    if (LAPACKE_dgesv(LAPACK_ROW_MAJOR, width, STENCIL_WIDTH + 1, matrix[0], MAX_CONDITIONS, pivots, rhs[0],
                      STENCIL_WIDTH + 1))
        return EQF_FAIL(EQF_NUMERICAL, "the system of %d boundary conditions is singular", width);
    for (size_t i = 0; i < face->width; i++) {
        memcpy(face->weights[i], rhs[i], sizeof face->weights[i]);
        face->gain[i] = rhs[i][STENCIL_WIDTH];
    }
    return EQF_OK;
}

static size_t count_face_points(const eqf_mesh *mesh, const struct eqf_boundary_face *face)
{
    return mesh->size / mesh->axes[face->axis].points.count;
}

static size_t get_face_point(const eqf_mesh *mesh, const struct eqf_boundary_face *face, size_t k)
{
    size_t stride = mesh->axes[face->axis].stride, length = mesh->axes[face->axis].points.count;
    return (k / stride * length + (face->is_upper ? length - 1 : 0)) * stride + k % stride;
}

static void update_boundary_values(struct eqf_boundary_face *face, const eqf_mesh *mesh, double t)
{
    eqf_operand operands[EQF_MAX_AXES] = {{&t, true}};
    for (size_t a = 1; a < mesh->axis_count; a++)
        operands[a].values = face->coordinates[a];
    eqf_evaluate_program(&face->boundary_values, face->program, operands, count_face_points(mesh, face),
                         face->workspace);
}

static eqf_status compile_boundary_value(struct eqf_boundary_face *face, const eqf_mesh *mesh, const eqf_expr *value,
                                         const char *axis_names, eqf_arena *arena)
{
    const char *names[EQF_MAX_AXES];
    size_t count = count_face_points(mesh, face);
    for (size_t a = 0; a < mesh->axis_count; a++)
        names[a] = eqf_format(arena, "%c", axis_names[a]);
    for (size_t a = 1; a < mesh->axis_count; a++) {
        EQF_ALLOC(face->coordinates[a], count, arena);
        for (size_t k = 0; k < count; k++)
            face->coordinates[a][k] =
                mesh->axes[a].points.coords[eqf_get_mesh_axis_index(mesh, a, get_face_point(mesh, face, k))];
    }
    EQF_ALLOC(face->boundary_values, count, arena);
    EQF_TRY(eqf_compile_program(&face->program, &value, 1, names, mesh->axis_count, arena));
    EQF_TRY(eqf_create_program_workspace(&face->workspace, face->program, arena));
    face->is_steady = !eqf_has_symbol(value, "t");
    update_boundary_values(face, mesh, 0);
    return EQF_OK;
}

eqf_status eqf_create_boundary_conditions(eqf_boundary_conditions *out, const eqf_mesh *mesh,
                                          const eqf_problem *problem, size_t field, int time_order,
                                          eqf_multi_index max_orders, eqf_arena *arena)
{
    *out = (eqf_boundary_conditions){.time_order = time_order, .time_origin = problem->axes[0].coords[0]};
    bool is_measured = false;
    for (size_t a = 1; a < mesh->axis_count; a++)
        for (size_t side = 0; side < 2; side++) {
            eqf_boundary boundary = problem->fields[field].boundaries[a][side];
            /* An unmeasured field needs a boundary layer only if it is differentiated along this axis. */
            if (boundary.kind == EQF_MEASURED && (problem->fields[field].values || max_orders.by_axis[a]))
                is_measured = true, out->widths[a] = problem->boundary_width[a];
            if (boundary.kind == EQF_MEASURED || boundary.kind == EQF_PERIODIC || !max_orders.by_axis[a])
                continue;
            struct eqf_boundary_face face = {
                .axis = a, .width = out->widths[a] = (max_orders.by_axis[a] + 1U) / 2, .is_upper = side};
            const eqf_expr *value = boundary.value ? boundary.value : eqf_number(0, arena);
            EQF_TRY(solve_boundary_weights(&face, &mesh->axes[a], boundary.kind));
            for (int k = 0; k < time_order; k++)
                value = eqf_differentiate_expr(value, "t", arena);
            EQF_TRY(compile_boundary_value(&face, mesh, value, problem->signature.variables.axes, arena));
            EQF_PUSH(out->faces, out->face_count, arena, face);
        }
    for (size_t point = 0; point < mesh->size; point++)
        if (is_in_boundary_layer(mesh, out->widths, point))
            EQF_PUSH(out->points, out->point_count, arena, point);
    return is_measured ? eqf_create_tabulated_field(&out->measured_layers, mesh, problem, field, false, arena) : EQF_OK;
}

static void impose_face_conditions(double *values, const struct eqf_boundary_face *face, const eqf_mesh *mesh,
                                   const double *boundary_values)
{
    ptrdiff_t inward_stride = (face->is_upper ? -1 : 1) * (ptrdiff_t)mesh->axes[face->axis].stride;
    for (size_t k = 0, count = count_face_points(mesh, face); k < count; k++) {
        double *line = values + get_face_point(mesh, face, k);
        for (ptrdiff_t i = 0; i < (ptrdiff_t)face->width; i++) {
            double sum = boundary_values ? face->gain[i] * boundary_values[k] : 0;
            for (ptrdiff_t j = (ptrdiff_t)face->width; j < STENCIL_WIDTH; j++)
                sum += face->weights[i][j] * line[j * inward_stride];
            line[i * inward_stride] = sum;
        }
    }
}

void eqf_impose_boundary_conditions(double *values, eqf_boundary_conditions *conditions, const eqf_mesh *mesh, double t)
{
    if (conditions->measured_layers.count)
        eqf_interpolate_tabulated_field(values, &conditions->measured_layers, t, conditions->time_order);
    for (size_t w = 0; w < conditions->face_count; w++) {
        if (!conditions->faces[w].is_steady)
            update_boundary_values(&conditions->faces[w], mesh, conditions->time_origin + t);
        impose_face_conditions(values, &conditions->faces[w], mesh, conditions->faces[w].boundary_values);
    }
}

void eqf_impose_homogeneous_conditions(double *perturbation, const eqf_boundary_conditions *conditions,
                                       const eqf_mesh *mesh)
{
    for (size_t k = 0; k < conditions->point_count; k++)
        perturbation[conditions->points[k]] = 0;
    for (size_t w = 0; w < conditions->face_count; w++)
        impose_face_conditions(perturbation, &conditions->faces[w], mesh, NULL);
}
