/* Regression of a smoothed derivative on present and delayed fields, at evenly thinned samples. */
#ifndef EQF_SEARCH_SAMPLES_DELAY_REGRESSION_H
#define EQF_SEARCH_SAMPLES_DELAY_REGRESSION_H

#include "data/spline_smoother.h"
#include "linalg/piecewise_polynomial.h"
#include "search/samples/system_proposal.h"
#include "search/samples/tree_terms.h"

/* The resolution of an equation with tree terms: its lag is only as exact as the series that those replace. */
#define EQF_DELAY_TREE_RESOLUTION 3e-3

typedef struct {
    eqf_term_pool terms;
    double *target;
    /* Of a filtered row: the target's, and that of its noise. */
    double signal_variance, noise_variance;
} eqf_delay_equation;

typedef struct {
    const eqf_search_task *task;
    const eqf_dataset *data;
    eqf_spline_smoother *smoother;
    eqf_sample_table table; /* its variables are t, the fields, their rates under order 2, and the delayed fields */
    size_t stride;          /* samples for each row */
    double *elapsed_times;  /* [row]: since the start of its run; -1 near its ends, where the smoother is poor */
    eqf_piecewise_polynomial *signals; /* [run][field] */
    double *frequencies;               /* [field] */
    double *poles;                     /* [row], of the whitening filter */
    double leverage, effective_count;  /* of the smoother; of independent rows */
    double max_lag;
    eqf_ranked_system system;
    eqf_delay_equation *equations;
    eqf_arena *arena;
} eqf_delay_regression;

/* Set the task, data, smoother, system.method and arena first. Ranks each equation without delays. `s` must not move
 * afterward. */
eqf_status eqf_initialize_delay_regression(eqf_delay_regression *s, int time_order);

/* `out` is [row]. Before the start of a run, the field keeps its first value. */
void eqf_evaluate_delayed_field(double *out, const eqf_delay_regression *s, size_t field, double lag);

/* The filter that keeps the rows whose history holds `lag`. */
eqf_status eqf_create_delay_filter(eqf_whitening_filter *out, const eqf_delay_regression *s, double lag,
                                   eqf_arena *arena);

/* Ranks sets of `dictionary` on those rows. The costs of different lags are comparable. */
eqf_status eqf_rank_delay_terms(eqf_term_sets *out, const eqf_delay_regression *s, size_t equation,
                                const eqf_dictionary *dictionary, double lag, size_t max_terms, eqf_arena *arena);

/* Sets the ranking of `equation` from its own terms, without the finite differences. */
eqf_status eqf_rank_delay_equation(eqf_delay_regression *s, size_t equation);

/* The difference of two near values of a state imitates the target of any equation. Where they are less near, it shows
 * as delayed terms that are far larger than the target. */
eqf_status eqf_test_finite_difference(bool *is_difference, const eqf_delay_regression *s, size_t equation,
                                      const eqf_term_set *set, double lag);

/* The residual variance of the best term set, over what noise and resolution explain. */
double eqf_get_delay_misfit(const eqf_delay_regression *s, size_t equation);

#endif
