/* Newton linear solver for two or three space axes: BiCGSTAB. The preconditioner is the operator with mean coefficients
 * and only even derivatives, which a sine or cosine transform diagonalizes. */
#include "linalg/bicgstab.h"
#include "simulate/semidiscretization.h"

#include <lapacke.h>

typedef struct {
    eqf_matrix basis; /* [mode][point], orthonormal; each boundary point is a separate mode */
    double *symbols[EQF_MAX_DERIVATIVE_ORDER + 1]; /* the Fourier symbol of each derivative at each mode */
    bool *is_boundary;
} modal_axis;

typedef struct {
    modal_axis axes[EQF_MAX_AXES];
    double step, *inverses; /* [mode][block][block] */
    double *block, *means, *modes;
    int *pivots;
    eqf_iterative_system system;
} krylov_solver;

/* Row `mode` of an orthonormal basis on `count` points. Returns its wavenumber in radians per point. */
static double fill_mode(double *out, size_t mode, size_t count, eqf_boundary_kind kind)
{
    size_t harmonic = (mode + 1) / 2;
    double n = (double)count, wavenumber = kind == EQF_PERIODIC  ? 2 * M_PI * (double)harmonic / n
                                           : kind == EQF_NEUMANN ? M_PI * (double)mode / n
                                                                 : M_PI * (double)(mode + 1) / (n + 1);
    for (size_t i = 0; i < count; i++)
        out[i] = kind == EQF_PERIODIC  ? (mode && mode % 2 == 0 ? sin : cos)(wavenumber * (double)i)
                 : kind == EQF_NEUMANN ? cos(wavenumber * ((double)i + 0.5))
                                       : sin(wavenumber * (double)(i + 1));
    double norm = sqrt(eqf_dot(out, out, count));
    for (size_t i = 0; i < count; i++)
        out[i] /= norm;
    return wavenumber;
}

static double compute_fourier_symbol(const eqf_stencil_operator *op, double wavenumber)
{
    size_t row = op->row_count / 2;
    double sum = 0;
    for (size_t k = 0; k < op->width; k++)
        sum += op->weights[k * op->row_count + row] *
               cos(wavenumber * ((double)op->index[k * op->row_count + row] - (double)row));
    return sum;
}

static eqf_status prepare_axis(modal_axis *out, const eqf_semidiscretization *s, size_t a, eqf_arena *arena)
{
    const eqf_mesh_axis *axis = &s->mesh.axes[a];
    const eqf_state_block *dominant = s->blocks;
    for (const eqf_state_block *block = s->blocks; block < s->blocks + s->block_count; block++)
        if (block->max_orders.by_axis[a] + block->is_algebraic > dominant->max_orders.by_axis[a])
            dominant = block;
    size_t n = axis->points.count, boundary_width = dominant->boundary.widths[a];
    EQF_TRY(eqf_create_matrix(&out->basis, n, n, arena));
    EQF_ALLOC(out->is_boundary, n, arena);
    for (int order = 0; order <= EQF_MAX_DERIVATIVE_ORDER; order++)
        EQF_ALLOC(out->symbols[order], n, arena);
    for (size_t mode = 0; mode < n; mode++) {
        out->symbols[0][mode] = 1;
        if ((out->is_boundary[mode] = mode < boundary_width || mode + boundary_width >= n)) {
            EQF_AT(out->basis, mode, mode) = 1;
            continue;
        }
        double wavenumber =
            fill_mode(eqf_get_row(out->basis, mode) + boundary_width, mode - boundary_width, n - 2 * boundary_width,
                      s->problem->fields[dominant->field].boundaries[a][0].kind);
        for (int order = 2; order <= EQF_MAX_DERIVATIVE_ORDER; order += 2)
            out->symbols[order][mode] = compute_fourier_symbol(&axis->derivatives[order], wavenumber);
    }
    return EQF_OK;
}

static void fill_mode_matrix(double *matrix, const eqf_semidiscretization *s, size_t mode)
{
    const krylov_solver *k = s->solver;
    size_t n = s->block_count, position[EQF_MAX_AXES] = {0};
    bool is_boundary = false;
    for (size_t a = 1; a < s->mesh.axis_count; a++)
        is_boundary |= k->axes[a].is_boundary[position[a] = eqf_get_mesh_axis_index(&s->mesh, a, mode)];
    for (size_t i = 0; i < n * n; i++)
        matrix[i] = i % (n + 1) == 0 && (is_boundary || !s->blocks[i / n].is_algebraic);
    for (size_t i = 0; !is_boundary && i < s->entry_count; i++) {
        const eqf_scheme_variable *variable = &s->variables[s->jacobian[i].variable];
        double value = -k->step * k->means[i], grid_scale_value = value;
        for (size_t a = 1; a < s->mesh.axis_count; a++) {
            const double *symbols = k->axes[a].symbols[variable->orders.by_axis[a]];
            value *= symbols[position[a]], grid_scale_value *= symbols[s->mesh.axes[a].points.count / 2];
        }
        if (variable->block == s->jacobian[i].row && s->blocks[variable->block].is_algebraic)
            value += EQF_ALGEBRAIC_SHIFT * grid_scale_value;
        matrix[s->jacobian[i].row * n + variable->block] += value;
    }
}

static bool prepare_preconditioner(void *context, double step, double t, const double *state)
{
    eqf_semidiscretization *s = context;
    krylov_solver *k = s->solver;
    size_t n = s->block_count;
    eqf_linearize_scheme(s, t, state);
    k->step = step;
    for (size_t i = 0; i < s->entry_count; i++) {
        k->means[i] = 0;
        for (size_t point = 0; point < s->mesh.size; point++)
            k->means[i] += s->jacobian[i].values[point] / (double)s->mesh.size;
    }
    for (size_t mode = 0; mode < s->mesh.size; mode++) {
        double *inverse = k->inverses + mode * n * n;
        fill_mode_matrix(k->block, s, mode);
        for (size_t i = 0; i < n * n; i++)
            inverse[i] = i % (n + 1) == 0;
        /* A singular block stays the identity. */
        if (n > 1)
            LAPACKE_dgesv_work(LAPACK_COL_MAJOR, (int)n, (int)n, k->block, (int)n, k->pivots, inverse, (int)n);
        else if (*k->block != 0)
            *inverse = 1 / *k->block;
    }
    return true;
}

/* Each axis in turn is the leading dimension and is transposed to the last, so it takes one matrix product. */
static void apply_modal_transform(double *out, const eqf_semidiscretization *s, const double *values,
                                  eqf_transpose transpose)
{
    const krylov_solver *k = s->solver;
    for (size_t a = 1; a < s->mesh.axis_count; a++) {
        size_t n = s->mesh.axes[a].points.count, column_count = s->mesh.size / n;
        double *result = a + 1 == s->mesh.axis_count ? out : s->mesh.workspace[a % 2];
        eqf_multiply_matrices(eqf_view_matrix(result, column_count, n), 1, eqf_view_matrix(values, n, column_count),
                              EQF_TRANSPOSE, k->axes[a].basis, transpose, 0);
        values = result;
    }
}

static void apply_preconditioner(void *context, double *out, const double *values)
{
    const eqf_semidiscretization *s = context;
    const krylov_solver *k = s->solver;
    size_t n = s->block_count, size = s->mesh.size;
    for (size_t j = 0; j < n; j++)
        apply_modal_transform(k->modes + j * size, s, values + j * size, EQF_TRANSPOSE);
    for (size_t i = 0; i < n; i++) {
        memset(s->workspace, 0, size * sizeof *s->workspace);
        for (size_t j = 0; j < n; j++)
            for (size_t mode = 0; mode < size; mode++)
                s->workspace[mode] += k->inverses[(mode * n + i) * n + j] * k->modes[j * size + mode];
        apply_modal_transform(out + i * size, s, s->workspace, EQF_NO_TRANSPOSE);
    }
}

static void apply_matrix(void *context, double *out, const double *values)
{
    eqf_semidiscretization *s = context;
    eqf_count_operations(3 * s->field.size); /* the product, and two modal transforms */
    eqf_apply_newton_matrix(out, s, ((const krylov_solver *)s->solver)->step, values);
}

static double solve_newton_system(void *context, double *x, const double *scale)
{
    const eqf_semidiscretization *s = context;
    return 2 + 3 * (double)eqf_solve_bicgstab(x, &((const krylov_solver *)s->solver)->system, scale);
}

eqf_status eqf_add_krylov_solver(eqf_semidiscretization *s, eqf_arena *arena)
{
    size_t n = s->block_count;
    EQF_NEW(krylov_solver, k, 1, arena);
    for (size_t a = 1; a < s->mesh.axis_count; a++)
        EQF_TRY(prepare_axis(&k->axes[a], s, a, arena));
    EQF_ALLOC(k->inverses, s->field.size * n, arena);
    EQF_ALLOC(k->block, n * n, arena);
    EQF_ALLOC(k->pivots, n, arena);
    EQF_ALLOC(k->means, s->entry_count, arena);
    EQF_ALLOC(k->modes, s->field.size, arena);
    EQF_NEW(double, workspace, EQF_BICGSTAB_VECTOR_COUNT * s->field.size, arena);
    k->system = (eqf_iterative_system){s->field.size, s->mesh.size, s, apply_matrix, apply_preconditioner, workspace};
    s->solver = k;
    s->field.linear_solver = (eqf_newton_linear_solver){prepare_preconditioner, solve_newton_system, n > 1 ? 30 : 8};
    return EQF_OK;
}
