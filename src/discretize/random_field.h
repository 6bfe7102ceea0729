/* Random scalars and smooth random fields for initial conditions. */
#ifndef EQF_DISCRETIZE_RANDOM_FIELD_H
#define EQF_DISCRETIZE_RANDOM_FIELD_H

#include "discretize/problem.h"

#include <gsl/gsl_rng.h>

/* Creates a generator owned by `arena`. Different streams of one seed are independent. */
eqf_status eqf_create_random_generator(gsl_rng **out, uint64_t seed, uint64_t stream, eqf_arena *arena);

/* Replaces the symbol `random` by a uniform variate in [0, 1), and each symbol wavesN by a random Fourier series with
 * up to N periods across the domain, unit standard deviation and the field's homogeneous boundary conditions. */
eqf_status eqf_sample_random_symbols(const eqf_expr **formula, const eqf_problem *problem, size_t field,
                                     gsl_rng *generator, eqf_arena *arena);

#endif
