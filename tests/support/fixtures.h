/* Fixture tables with known equations, generated without the library's solvers. */
#ifndef EQF_TEST_FIXTURES_H
#define EQF_TEST_FIXTURES_H

#include "check.h"

#include <eqfind/eqfind.h>

typedef struct {
    const char *names[8];
    double *columns[8];
    size_t column_count, row_count;
} sample_table;

/* t, x, c with c_t = -0.8 c_x + 0.05 c_xx, in closed form. `noise_ratio` is relative to c's standard deviation. */
sample_table create_advection_diffusion_table(size_t time_count, size_t point_count, double noise_ratio, unsigned seed,
                                              eqf_arena *arena);

/* t and the states of an ODE, by RK4 with 50 substeps per sample. `names` lists the states, comma-separated. */
sample_table create_ode_table(const char *names, void (*rhs)(double *out, double t, const double *y),
                              const double *initial_condition, double end_time, size_t time_count, double noise_ratio,
                              unsigned seed, eqf_arena *arena);

/* Adds Gaussian noise with sigma = noise_ratio times the column's standard deviation. */
void add_noise(double *column, size_t row_count, double noise_ratio, unsigned seed);

/* The arena frees each result. */
eqf_dataset *create_dataset_from_table(const sample_table *table, const eqf_read_options *options, eqf_arena *arena);
eqf_model *run_discovery(const eqf_dataset *data, const eqf_discover_options *options, eqf_arena *arena);

/* Asserts that the equation has exactly the comma-separated `terms`, with coefficients within a relative tolerance. */
void assert_equation_terms(const eqf_model *model, const char *lhs, const char *terms, const double *expected,
                           double tolerance);

#endif
