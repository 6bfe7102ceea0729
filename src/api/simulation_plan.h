/* The state of one call of eqf_simulate, and its steps. */
#ifndef EQF_API_SIMULATION_PLAN_H
#define EQF_API_SIMULATION_PLAN_H

#include "api/simulate.h"
#include "estimate/shooting_prediction.h"
#include "simulate/posterior_sampler.h"

typedef struct {
    eqf_simulation *table;
    const eqf_simulate_options *options;
    json_t *setup;
    eqf_problem *problems;
    eqf_shooting_prediction shooting;  /* its runs replace the solutions of the problems */
    size_t node_count;                 /* the problems of a run; run_count counts each */
    gsl_rng *generator;                /* of the process noise */
    eqf_equation_posterior *posterior; /* of equations, if intervals are requested; else NULL */
    eqf_matrix *initial_factors;       /* NULL, or [run of options->like] */
    size_t run_count,
        *field_indices; /* field_indices: the signature's field for each column from table->first_field on */
} eqf_simulation_plan;

/* simulate_problems.c, in the order of their calls. The second and third require the loaded model. */
eqf_status eqf_read_simulation_options(eqf_simulation_plan *plan, eqf_arena *arena);
eqf_status eqf_load_simulation_graph(eqf_simulation_plan *plan);
eqf_status eqf_create_simulation_problems(eqf_simulation_plan *plan, eqf_arena *arena);

/* simulate_solve.c: fills the table's rows of node_count problems from index `run` on, and advances *first_row. */
eqf_status eqf_solve_simulation_run(const eqf_simulation_plan *plan, size_t run, size_t *first_row);

/* simulate_columns.c */
eqf_status eqf_allocate_simulation_columns(eqf_simulation_plan *plan, eqf_arena *arena);
eqf_status eqf_store_simulated_run(const eqf_simulation_plan *plan, const eqf_prediction *prediction, size_t run,
                                   size_t first_row);
/* `side` is 0 for the lower end of the interval, and 1 for the upper. */
double *eqf_get_bound_column(const eqf_simulation *table, size_t field_column, size_t side);
/* `relative_noise` times the standard deviation of the column. */
double eqf_compute_column_noise(const eqf_simulation *table, size_t column, double relative_noise);

/* simulate_intervals.c: the first precedes the creation of the problems, and the second follows their solution. */
eqf_status eqf_create_simulation_posterior(eqf_simulation_plan *plan, eqf_arena *arena);
eqf_status eqf_add_simulation_intervals(const eqf_simulation_plan *plan, eqf_arena *arena);

#endif
