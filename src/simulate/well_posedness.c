/* Well-posedness by frozen-coefficient Fourier analysis: the growth rate must be bounded in the wavenumber. */
#include "simulate/semidiscretization.h"

#include <complex.h>
#include <lapacke.h>

enum { SAMPLE_COUNT = 16 };
/* In radians per mesh step; large enough that the highest derivatives dominate. */
static const double TEST_WAVENUMBER = 300;
/* Locally negative diffusivity in an initial condition can be harmless, so it is rejected only above this fraction. */
static const double MAX_ILL_POSED_FRACTION = 0.9;

typedef struct {
    const eqf_semidiscretization *scheme;
    double complex *symbol, *eigenvalues;
    size_t point, excluded_entry; /* excluded_entry: a Jacobian entry to omit, or SIZE_MAX */
    const double *direction;
} symbol_analysis;

static void fill_symbol(const symbol_analysis *p, double wavenumber)
{
    const eqf_semidiscretization *s = p->scheme;
    size_t n = s->block_count;
    memset(p->symbol, 0, n * n * sizeof *p->symbol);
    for (size_t i = 0; i < s->entry_count; i++) {
        const eqf_scheme_variable *variable = &s->variables[s->jacobian[i].variable];
        double complex value = i == p->excluded_entry ? 0 : s->jacobian[i].values[p->point];
        for (size_t a = 1; a < s->mesh.axis_count; a++)
            for (int k = 0; k < variable->orders.by_axis[a]; k++)
                value *= I * wavenumber * p->direction[a - 1] / s->mesh.axes[a].step;
        p->symbol[s->jacobian[i].row * n + variable->block] += value;
    }
}

/* The largest real part of the symbol's eigenvalues; 0 if it is within rounding error. */
static double compute_growth_rate(const symbol_analysis *p, double wavenumber)
{
    size_t n = p->scheme->block_count;
    double complex *m = p->symbol;
    fill_symbol(p, wavenumber);
    for (size_t k = 0; k < n; k++) {
        if (!p->scheme->blocks[k].is_algebraic)
            continue;
        for (size_t i = 0; m[k * n + k] != 0 && i < n; i++)
            for (size_t j = 0; i != k && j < n; j++)
                if (j != k)
                    m[i * n + j] -= m[i * n + k] * m[k * n + j] / m[k * n + k];
        for (size_t i = 0; i < n; i++)
            m[i * n + k] = m[k * n + i] = 0;
    }
    if (LAPACKE_zgeev(LAPACK_COL_MAJOR, 'N', 'N', (int)n, m, (int)n, p->eigenvalues, NULL, 1, NULL, 1))
        return 0;
    double max_growth = 0, spectral_radius = 0;
    for (size_t i = 0; i < n; i++)
        max_growth = fmax(max_growth, creal(p->eigenvalues[i])),
        spectral_radius = fmax(spectral_radius, cabs(p->eigenvalues[i]));
    return max_growth > (n > 1 ? 1e-7 : 0) * spectral_radius ? max_growth : 0;
}

/* If true, p->direction is an unstable wave vector direction. */
static bool is_ill_posed(symbol_analysis *p)
{
    static const double directions[][3] = {{1, 0, 0},  {0, 1, 0}, {1, 1, 0},  {1, -1, 0}, {0, 0, 1},
                                           {1, 0, -1}, {1, 0, 1}, {0, 1, -1}, {0, 1, 1}};
    static const size_t counts[] = {0, 0, 1, 4, 9};
    for (size_t d = 0; d < counts[p->scheme->mesh.axis_count]; d++) {
        p->direction = directions[d];
        double growth_rate = compute_growth_rate(p, TEST_WAVENUMBER);
        if (growth_rate > 0 && compute_growth_rate(p, 4 * TEST_WAVENUMBER) > 1.5 * growth_rate)
            return true;
    }
    return false;
}

static eqf_status report_ill_posed_term(symbol_analysis *p, eqf_arena *arena)
{
    const eqf_semidiscretization *s = p->scheme;
    const eqf_block_partial *unstable_entry = s->jacobian;
    double min_growth = INFINITY;
    for (p->excluded_entry = 0; p->excluded_entry < s->entry_count; p->excluded_entry++) {
        const eqf_block_partial *entry = &s->jacobian[p->excluded_entry];
        double remaining_growth = eqf_get_total_order(s->variables[entry->variable].orders)
                                      ? compute_growth_rate(p, TEST_WAVENUMBER)
                                      : INFINITY;
        if (remaining_growth < min_growth)
            min_growth = remaining_growth, unstable_entry = entry;
    }
    size_t field = s->blocks[unstable_entry->row].field;
    const eqf_expr *rhs = s->dynamics->equations[field].reduced_rhs, *terms = eqf_number(0, arena);
    for (size_t i = 0; i < eqf_count_summands(rhs); i++)
        if (eqf_has_symbol(eqf_get_summand(rhs, i), s->symbols.items[unstable_entry->variable]))
            terms = eqf_add(terms, eqf_get_summand(rhs, i), arena);
    return EQF_FAIL(EQF_BAD_INPUT,
                    "the model is ill-posed: the term %.200s in the equation for %s makes the growth rate unbounded "
                    "at high wavenumbers; check its sign",
                    eqf_print_expr(terms, 4, arena), s->dynamics->signature.variables.fields[field]);
}

eqf_status eqf_check_scheme_well_posedness(const eqf_semidiscretization *scheme, double max_fraction)
{
    EQF_SCRATCH(scratch);
    symbol_analysis p = {scheme, .excluded_entry = SIZE_MAX}, ill_posed = p;
    EQF_ALLOC(p.symbol, scheme->block_count * scheme->block_count, scratch);
    EQF_ALLOC(p.eigenvalues, scheme->block_count, scratch);
    size_t ill_posed_count = 0;
    for (size_t k = 0; k < SAMPLE_COUNT; k++) {
        p.point = (size_t)(fmod(0.3 + (double)k * 0.6180339887, 1) * (double)scheme->mesh.size);
        if (is_ill_posed(&p))
            ill_posed_count++, ill_posed = p;
    }
    return ill_posed_count && (double)ill_posed_count > fmin(max_fraction, MAX_ILL_POSED_FRACTION) * SAMPLE_COUNT
               ? report_ill_posed_term(&ill_posed, scratch)
               : EQF_OK;
}

/* The inward advection speed of a term -speed u_x, summed over one boundary face. */
static double compute_inflow_speed(const eqf_semidiscretization *s, const eqf_block_partial *entry, size_t axis,
                                   size_t side)
{
    size_t position = side ? s->mesh.axes[axis].points.count - 1 : 0;
    double sum = 0, max_speed = 0;
    for (size_t point = 0; point < s->mesh.size; point++) {
        sum += eqf_get_mesh_axis_index(&s->mesh, axis, point) == position ? entry->values[point] : 0;
        max_speed = fmax(max_speed, fabs(entry->values[point]));
    }
    return fabs(sum) < 1e-3 * max_speed ? 0 : side ? sum : -sum;
}

eqf_status eqf_check_outflow(const eqf_semidiscretization *s)
{
    const eqf_variables *variables = &s->dynamics->signature.variables;
    for (const eqf_block_partial *entry = s->jacobian; entry < s->jacobian + s->entry_count; entry++) {
        const eqf_scheme_variable *variable = &s->variables[entry->variable];
        size_t field = s->blocks[entry->row].field;
        if (variable->block != entry->row || eqf_get_total_order(variable->orders) != 1 ||
            s->blocks[entry->row].is_algebraic)
            continue;
        for (size_t a = 1; a < s->mesh.axis_count; a++)
            for (size_t side = 0; variable->orders.by_axis[a] && side < 2; side++)
                if (s->problem->fields[field].boundaries[a][side].kind == EQF_OUTFLOW &&
                    compute_inflow_speed(s, entry, a, side) > 0)
                    return EQF_FAIL(
                        EQF_BAD_INPUT,
                        "%s has inflow at the %s end of %c, so it needs a boundary value there, not 'outflow'",
                        variables->fields[field], side ? "high" : "low", variables->axes[a]);
    }
    return EQF_OK;
}

eqf_status eqf_check_well_posedness(const eqf_state_space_model *dynamics, const eqf_problem *problem)
{
    EQF_SCRATCH(scratch);
    eqf_semidiscretization scheme;
    if (problem->axis_count == 1)
        return EQF_OK;
    EQF_TRY(eqf_create_semidiscretization(&scheme, dynamics, problem, &(eqf_resolution){.refinement = {1, 1, 1, 1}},
                                          scratch));
    EQF_TRY(eqf_check_outflow(&scheme));
    return eqf_check_scheme_well_posedness(&scheme, 1);
}
