/* A line is the set of coefficients, of all blocks, that differ only in their index along the last axis. Each line's
 * part of the Newton matrix is factorized. That is the whole matrix in one dimension. In more, the other axes' test
 * functions nearly decouple the lines, and the factors precondition BiCGSTAB. */
#include "neural/random_features/newton_solver.h"

#include "linalg/bicgstab.h"

#include <lapacke.h>

typedef struct {
    size_t line_count, line_length, matrix_size; /* line_length: of one block */
    double step, *factors;                       /* [line][matrix_size][matrix_size] */
    int *pivots;
    double *line;
    eqf_matrix diagonals[EQF_MAX_AXES]; /* [coefficient][point]: a test function times its trial function */
    eqf_matrix partials, weighted;      /* [point][line] and [point][coefficient], along the last axis */
    eqf_iterative_system iteration;
} newton_solver;

static eqf_matrix get_line_matrix(const newton_solver *n, size_t line)
{
    return eqf_view_matrix(n->factors + line * n->matrix_size * n->matrix_size, n->matrix_size, n->matrix_size);
}

static void add_jacobian_entry(const eqf_galerkin_system *s, const eqf_jacobian_entry *entry)
{
    const newton_solver *n = s->solver;
    struct eqf_block_jet jet = s->equations->jets[entry->input];
    const eqf_boundary_basis *bases = s->fields[eqf_get_block_field(s, entry->output)].bases;
    size_t field = eqf_get_block_field(s, jet.block), last = s->dimension;
    for (size_t a = 1; a < last; a++) {
        eqf_matrix trial = s->quadrature.derivatives[field][a][jet.orders.by_axis[a]];
        for (size_t k = 0; k < trial.column_count; k++)
            for (size_t p = 0; p < trial.row_count; p++)
                EQF_AT(n->diagonals[a], k, p) = EQF_AT(bases[a].analysis, k, p) * EQF_AT(trial, p, k);
    }
    eqf_transform_tensor(n->partials.data, n->diagonals + 1, last - 1, entry->values, s->quadrature.size,
                         s->quadrature.workspace);
    eqf_matrix trial = s->quadrature.derivatives[field][last][jet.orders.by_axis[last]];
    for (size_t line = 0; line < n->line_count; line++) {
        for (size_t p = 0; p < trial.row_count; p++)
            for (size_t k = 0; k < trial.column_count; k++)
                EQF_AT(n->weighted, p, k) = EQF_AT(n->partials, p, line) * EQF_AT(trial, p, k);
        eqf_multiply_matrices(eqf_view_submatrix(get_line_matrix(n, line), entry->output * n->line_length,
                                                 jet.block * n->line_length, n->line_length, n->line_length),
                              -n->step, bases[last].analysis, EQF_NO_TRANSPOSE, n->weighted, EQF_NO_TRANSPOSE, 1);
    }
}

static double get_mass(const eqf_galerkin_system *s, size_t index)
{
    return !(s->field.is_algebraic && s->field.is_algebraic[index]);
}

static void add_mass_matrix(const eqf_galerkin_system *s, size_t block)
{
    const newton_solver *n = s->solver;
    for (size_t i = 0; i < s->block_size; i++) {
        size_t row = block * n->line_length + i % n->line_length;
        double *entries = eqf_get_row(get_line_matrix(n, i / n->line_length), row);
        if (s->fields[eqf_get_block_field(s, block)].is_boundary[i])
            memset(entries, 0, n->matrix_size * sizeof *entries);
        entries[row] += get_mass(s, block * s->block_size + i);
    }
}

static bool factorize_lines(void *context, double step, double elapsed, const double *state)
{
    eqf_galerkin_system *s = context;
    newton_solver *n = s->solver;
    int size = (int)n->matrix_size;
    if (!eqf_evaluate_galerkin_rates(s, elapsed, state, true))
        return false;
    n->step = step;
    memset(n->factors, 0, s->field.size * n->matrix_size * sizeof *n->factors);
    for (size_t i = 0; i < s->map.entry_count; i++)
        add_jacobian_entry(s, &s->map.entries[i]);
    for (size_t b = 0; b < s->equations->block_count; b++)
        add_mass_matrix(s, b);
    for (size_t line = 0; line < n->line_count; line++)
        if (LAPACKE_dgetrf_work(LAPACK_COL_MAJOR, size, size, get_line_matrix(n, line).data, size,
                                n->pivots + line * n->matrix_size))
            return false;
    return true;
}

static void solve_lines(void *context, double *out, const double *values)
{
    const eqf_galerkin_system *s = context;
    const newton_solver *n = s->solver;
    int size = (int)n->matrix_size;
    for (size_t line = 0, first = 0; line < n->line_count; line++, first += n->line_length) {
        for (size_t b = 0; b < s->equations->block_count; b++)
            memcpy(n->line + b * n->line_length, values + b * s->block_size + first, n->line_length * sizeof *out);
        LAPACKE_dgetrs_work(LAPACK_COL_MAJOR, 'T', size, 1, get_line_matrix(n, line).data, size,
                            n->pivots + line * n->matrix_size, n->line, size);
        for (size_t b = 0; b < s->equations->block_count; b++)
            memcpy(out + b * s->block_size + first, n->line + b * n->line_length, n->line_length * sizeof *out);
    }
}

static void apply_newton_matrix(void *context, double *out, const double *values)
{
    const eqf_galerkin_system *s = context;
    const newton_solver *n = s->solver;
    const eqf_galerkin_equations *e = s->equations;
    const eqf_galerkin_grid *grid = &s->quadrature;
    for (size_t i = 0; i < e->jet_count; i++)
        eqf_evaluate_block_jet(grid->values + i * grid->size, s, grid, e->jets[i], values);
    memset(s->rates, 0, e->block_count * grid->size * sizeof *s->rates);
    s->map.add_jacobian_product(&s->map, s->rates, grid->values, 0, e->jet_count, 1);
    for (size_t b = 0; b < e->block_count; b++)
        eqf_project_block(out, s, b, s->rates + b * grid->size);
    for (size_t i = 0; i < s->field.size; i++)
        out[i] = get_mass(s, i) * values[i] - n->step * out[i];
}

static double solve_newton_system(void *context, double *values, const double *scale)
{
    const eqf_galerkin_system *s = context;
    const newton_solver *n = s->solver;
    if (s->dimension > 1)
        return 0.3 + 1.3 * (double)eqf_solve_bicgstab(values, &n->iteration, scale);
    solve_lines(context, values, values);
    return 0.3;
}

eqf_status eqf_add_galerkin_newton_solver(eqf_galerkin_system *system, eqf_arena *arena)
{
    size_t size = system->field.size, block_count = system->equations->block_count;
    eqf_matrix modes = system->features[system->dimension].modes;
    EQF_NEW(newton_solver, n, 1, arena);
    *n = (newton_solver){system->block_size / modes.column_count, modes.column_count,
                         .matrix_size = block_count * modes.column_count};
    EQF_ALLOC(n->factors, size * n->matrix_size, arena);
    EQF_ALLOC(n->pivots, size, arena);
    EQF_ALLOC(n->line, n->matrix_size, arena);
    for (size_t a = 1; a < system->dimension; a++)
        EQF_TRY(eqf_create_matrix(&n->diagonals[a], system->features[a].modes.column_count,
                                  system->features[a].points.count, arena));
    EQF_TRY(eqf_create_matrix(&n->partials, modes.row_count, n->line_count, arena));
    EQF_TRY(eqf_create_matrix(&n->weighted, modes.row_count, modes.column_count, arena));
    EQF_NEW(double, workspace, EQF_BICGSTAB_VECTOR_COUNT *size, arena);
    n->iteration =
        (eqf_iterative_system){size, system->block_size, system, apply_newton_matrix, solve_lines, workspace};
    double flops = 2.0 * (double)(system->map.entry_count * system->block_size * modes.row_count * modes.column_count) +
                   (double)size * pow((double)n->matrix_size, 2);
    system->solver = n;
    system->field.linear_solver =
        (eqf_newton_linear_solver){factorize_lines, solve_newton_system, 2 + flops / system->rhs_flops};
    return EQF_OK;
}
