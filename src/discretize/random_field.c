#include "discretize/random_field.h"

#include <gsl/gsl_randist.h>

enum { MAX_MODES = 20000 };

static void free_generator(void *generator)
{
    gsl_rng_free(generator);
}

eqf_status eqf_create_random_generator(gsl_rng **out, uint64_t seed, uint64_t stream, eqf_arena *arena)
{
    EQF_TRY(eqf_register_cleanup(arena, *out = gsl_rng_alloc(gsl_rng_mt19937), free_generator));
    gsl_rng_set(*out, ((seed + 1) * 0x9e3779b97f4a7c15U + stream * 0xc2b2ae3d27d4eb4fU) >> 32);
    return EQF_OK;
}

typedef struct {
    const eqf_problem *problem;
    const eqf_problem_field *field;
    gsl_rng *generator;
    double variance; /* of the sum so far */
    size_t mode_count;
    eqf_arena *arena;
} series_sampler;

/* Mode m along `axis`, with unit mean square; `wavenumber` is in periods per domain. Periodic modes alternate between
 * cosine and sine. */
static const eqf_expr *create_mode(double *wavenumber, const series_sampler *sampler, size_t axis, size_t m)
{
    const eqf_axis *grid = &sampler->problem->axes[axis];
    const eqf_boundary *boundaries = sampler->field->boundaries[axis];
    double period = sampler->problem->period[axis],
           length = period > 0 ? period : grid->coords[grid->count - 1] - grid->coords[0];
    bool is_low_dirichlet = boundaries[0].kind == EQF_DIRICHLET,
         is_high_dirichlet = boundaries[1].kind == EQF_DIRICHLET;
    *wavenumber = period > 0 ? ceil((double)m / 2) : (double)m / 2 + (is_low_dirichlet + is_high_dirichlet) / 4.0;
    if (*wavenumber == 0)
        return eqf_number(1, sampler->arena);
    const eqf_expr *x = eqf_symbol((char[]){sampler->problem->signature.variables.axes[axis], 0}, sampler->arena);
    const eqf_expr *phase =
        eqf_scale(2 * M_PI * *wavenumber / length,
                  eqf_add(x, eqf_number(-grid->coords[0], sampler->arena), sampler->arena), sampler->arena);
    return eqf_scale(
        M_SQRT2, eqf_call_builtin((period > 0 ? m % 2 == 0 : is_low_dirichlet) ? "sin" : "cos", phase, sampler->arena),
        sampler->arena);
}

/* The sum of the modes over `axis` and later axes whose squared wavenumber is at most `max_squared_wavenumber`. */
static eqf_status sample_fourier_series(const eqf_expr **out, series_sampler *sampler, size_t axis,
                                        double max_squared_wavenumber, bool is_constant)
{
    if (axis == sampler->problem->axis_count) {
        double amplitude = is_constant ? 0 : gsl_ran_gaussian(sampler->generator, 1);
        sampler->variance += amplitude * amplitude;
        *out = eqf_number(amplitude, sampler->arena);
        return ++sampler->mode_count > MAX_MODES
                   ? EQF_FAIL(EQF_BAD_INPUT, "the series has more than %d modes", MAX_MODES)
                   : EQF_OK;
    }
    const eqf_expr **terms = NULL;
    size_t count = 0;
    for (size_t m = 0;; m++) {
        double wavenumber;
        const eqf_expr *mode = create_mode(&wavenumber, sampler, axis, m), *inner_series;
        if (wavenumber * wavenumber > max_squared_wavenumber)
            break;
        EQF_TRY(sample_fourier_series(&inner_series, sampler, axis + 1,
                                      max_squared_wavenumber - wavenumber * wavenumber,
                                      is_constant && wavenumber == 0));
        EQF_PUSH(terms, count, sampler->arena, eqf_mul(mode, inner_series, sampler->arena));
    }
    *out = eqf_sum(terms, count, sampler->arena);
    return EQF_OK;
}

eqf_status eqf_sample_random_symbols(const eqf_expr **formula, const eqf_problem *problem, size_t field,
                                     gsl_rng *generator, eqf_arena *arena)
{
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, *formula, arena));
    for (size_t i = 0; i < symbols.count; i++) {
        const char *name = symbols.items[i], *digits = strncmp(name, "waves", 5) ? "" : name + 5;
        const eqf_expr *value = eqf_symbol(name, arena);
        if (!strcmp(name, "random"))
            value = eqf_number(gsl_rng_uniform(generator), arena);
        else if (*digits && !digits[strspn(digits, "0123456789")]) {
            series_sampler sampler = {problem, &problem->fields[field], generator, .arena = arena};
            EQF_TRY_AT(sample_fourier_series(&value, &sampler, 1, pow(strtod(digits, NULL), 2), true), "%s", name);
            if (!(sampler.variance > 0))
                return EQF_FAIL(EQF_BAD_INPUT, "%s needs a space axis and a wavenumber of at least 1", name);
            value = eqf_scale(1 / sqrt(sampler.variance), value, arena);
        }
        *formula = eqf_substitute_symbols(*formula, &name, &value, 1, arena);
    }
    return EQF_CHECK_ARENA(arena);
}
