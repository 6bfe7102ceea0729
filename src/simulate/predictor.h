/* The solver interface of simulation, validation and comparison: maps an initial-boundary value problem to values. */
#ifndef EQF_SIMULATE_PREDICTOR_H
#define EQF_SIMULATE_PREDICTOR_H

#include "discretize/problem.h"

#include <gsl/gsl_rng.h>

/* A zeroed struct selects the predictor's defaults. */
typedef struct {
    uint64_t seed;
    double tolerance;  /* the target relative error */
    double time_limit; /* seconds over which a neural solver spreads its work; the call enforces the limit */
    const eqf_progress *progress;
    gsl_rng *generator; /* draws the process noise; NULL follows the drift */
} eqf_solver_options;

typedef struct {
    double **values;     /* [field][time][grid index] on the problem's grid; NULL for an input */
    double error;        /* the predictor's estimate of its own relative error, or NaN */
    bool is_unconverged; /* a note gives the details */
    eqf_strings notes;   /* warnings for the user */
} eqf_prediction;

enum { EQF_SAMPLE_BATCH_SIZE = 64 };

typedef struct eqf_predictor eqf_predictor;
struct eqf_predictor {
    const char *name;
    eqf_signature signature;
    /* Fills a prediction allocated by eqf_predict_solution. Does not modify `self`, so threads can share it. */
    eqf_status (*predict)(eqf_prediction *out, const eqf_predictor *self, const eqf_problem *problem,
                          const eqf_solver_options *options, eqf_arena *arena);
    const void *context;
    /* A cheaper predictor of the same signature, or NULL. Validation uses it to fit initial conditions. */
    const eqf_predictor *surrogate;
    bool ignores_initial_condition;          /* it represents one fitted solution, so no initial condition is fitted */
    const eqf_state_space_model *system;     /* the equations that it solves, if they have no space axes; else NULL */
    const eqf_state_space_model *pde_system; /* those that it solves by the method of lines; else NULL */
    bool needs_graph; /* it is a network of coupled nodes, which takes the edges from `graph` or from its problem */
    const eqf_graph *graph; /* if not NULL, a snapshot holds one value for each of its nodes */
    /* Optional. Draws `count` <= EQF_SAMPLE_BATCH_SIZE independent samples from the predictive distribution of the
     * measurements, with all the noise that the model knows: of its parameters, the initial state, the process and the
     * measurements. options->generator is the only source of randomness. samples[k].values is allocated as for
     * `predict` and prefilled with NaN, which remains where a sample diverges. Does not modify `self`. */
    eqf_status (*draw_samples)(eqf_prediction *samples, size_t count, const eqf_predictor *self,
                               const eqf_problem *problem, const eqf_solver_options *options);
    /* For a network with states that are not in its signature. Sets problem->initial_posterior from the samples of a
     * run of `data`, from index `first` on, that are at the problem's times. */
    eqf_status (*infer_initial_state)(eqf_problem *problem, const eqf_predictor *self, const eqf_dataset *data,
                                      size_t run, size_t first, eqf_arena *arena);
    bool is_stochastic_network; /* `predict` draws process noise from options->generator */
};

/* Allocates `size` values for each field that is not an input. */
eqf_status eqf_allocate_prediction(eqf_prediction *out, const eqf_signature *signature, size_t size, eqf_arena *arena);

/* `options` may be NULL. */
eqf_status eqf_predict_solution(eqf_prediction *out, const eqf_predictor *predictor, const eqf_problem *problem,
                                const eqf_solver_options *options, eqf_arena *arena);

/* Allocates and draws `count` predictive samples from options->seed; requires predictor->draw_samples. Batches run in
 * parallel, and the thread count does not change the result. */
eqf_status eqf_draw_predictive_samples(eqf_prediction **out, size_t count, const eqf_predictor *predictor,
                                       const eqf_problem *problem, const eqf_solver_options *options, eqf_arena *arena);

/* The states' right-hand sides and then the diagnostics, with the inputs' formulas substituted. The diagnostics are the
 * closed-form fields, then each invariant and the sum of the magnitudes of its terms. */
eqf_status eqf_list_solver_expressions(const eqf_expr ***out, size_t *count, const eqf_state_space_model *system,
                                       const eqf_problem *problem, eqf_arena *arena);

/* Notes each conservation law that the solution violates. `sums` holds the sums of squares of its two diagnostics. */
eqf_status eqf_add_invariant_notes(eqf_prediction *out, const eqf_state_space_model *system, const double *sums,
                                   eqf_arena *arena);

/* Appends copies of the notes that are not yet in `destination`. */
eqf_status eqf_merge_notes(eqf_strings *destination, eqf_strings notes, eqf_arena *arena);

/* One field's sums for the relative error |predicted - measured| / |measured - mean| in L2. Zeroed means empty. */
typedef struct {
    double count, mean, total_sum_squares, residual_sum_squares;
} eqf_error_sums;

void eqf_accumulate_error(eqf_error_sums *sums, double predicted, double measured);
/* Adds one snapshot of a field, excluding boundary layers and samples of weight 0. `weights` may be NULL. */
void eqf_accumulate_snapshot_error(eqf_error_sums *sums, const eqf_problem *problem, const double *predicted,
                                   const double *measured, const float *weights);
/* The root mean square of the fields' relative errors. Empty sums are skipped; NaN if all are empty. */
double eqf_compute_relative_error(const eqf_error_sums *sums, size_t field_count);

#endif
