/* Whitened weak-form regression for one equation, evaluated on subsampled points. Structure searches rank trial
 * equations on it, and submit only the best for maximum-likelihood estimation. */
#ifndef EQF_SEARCH_GROWTH_SCREENING_PROBLEM_H
#define EQF_SEARCH_GROWTH_SCREENING_PROBLEM_H

#include "search/method.h"
#include "search/growth/subsample.h"

/* A trial is a candidate with one equation and no known part. Its fit holds only chi2, and its score is on the model
 * selector's scale, or INFINITY if the fit failed. A term's divergence forms are NULL until eqf_complete_terms. */

typedef struct {
    const eqf_search_task *task;
    eqf_subsample *samples;
    size_t equation_index;
    const eqf_candidate_equation *template_equation;
    const char *lhs; /* such as "u_t" */
    const eqf_search_options *search;
    size_t row_count, *row_indices; /* indices of the subsample rows in use */
    double *row_weights;            /* reciprocal noise standard deviation of each row */
    double *target;                 /* left-hand side minus the known part, times row_weights */
    double null_chi2;               /* squared norm of target */
    /* Terms available to every selection, with bias-corrected columns. The target is the last row of both matrices. */
    eqf_dictionary base;
    eqf_matrix columns, gram;
    eqf_strings states;      /* the inputs that have no spatial derivative */
    eqf_strings inputs;      /* fields and derivatives that terms may contain */
    eqf_candidate incumbent; /* the model selector's best equation so far */
    bool has_poor_fit;       /* the incumbent's residual exceeds the noise level */
    const char *method;
    json_t *networks; /* output: the networks that a search reports */
    eqf_arena *arena;
} eqf_screening_problem;

/* The base is the task's dictionary, or empty if task->is_user_selected. */
eqf_status eqf_create_screening_problem(eqf_screening_problem *out, const eqf_search_task *task, eqf_subsample *samples,
                                        size_t equation_index, eqf_arena *arena);
eqf_status eqf_set_screening_base(eqf_screening_problem *problem, const eqf_dictionary *base);

/* Recomputes the row weights from the noise variance under `reference`. Invalidates earlier trial scores. */
eqf_status eqf_reweight_screening_rows(eqf_screening_problem *problem, const eqf_candidate *reference);

/* A name such as k1_u, which no field, known constant or other equation has. */
const char *eqf_name_inner_constant(size_t index, const eqf_screening_problem *problem);

/* Copies the equation's terms and coefficients, and the parameters that occur in them. */
eqf_status eqf_create_trial(eqf_candidate *out, const eqf_candidate_equation *equation,
                            const eqf_model_parameter *parameters, size_t parameter_count,
                            const eqf_screening_problem *problem);
/* Copies `trial` with divergence forms, and with the known part at the best values of its parameters. */
eqf_status eqf_complete_trial(eqf_candidate *out, const eqf_candidate *trial, const eqf_screening_problem *problem,
                              eqf_arena *arena);
/* Computes any missing divergence forms, in task->arena. */
eqf_status eqf_complete_terms(eqf_term *terms, size_t count, const eqf_search_task *task);

/* Weighted columns, one per row of `out`, from point values or from terms. A non-finite column is set to zero. If
 * parameter_count is 0 and all terms have divergence forms, the bias-corrected columns are used. */
eqf_status eqf_project_screening_values(eqf_matrix out, const eqf_screening_problem *problem, eqf_matrix values);
eqf_status eqf_compute_screening_columns(eqf_matrix out, const eqf_screening_problem *problem, const eqf_term *terms,
                                         const eqf_model_parameter *parameters, size_t parameter_count);

/* Least squares: sets the trial's coefficients, chi2 and score, and `residual` unless it is NULL. If `tolerance` is not
 * 0, also optimizes the named parameters locally, until the relative decrease of chi2 is below it. */
eqf_status eqf_fit_trial(eqf_candidate *trial, double *residual, const eqf_screening_problem *problem,
                         double tolerance);

/* Whether chi2 is within the noise threshold or the discretization error. */
bool eqf_is_trial_at_noise_level(const eqf_candidate *trial, const eqf_screening_problem *problem);
/* Whether the whitened target is so close to its noise that no long form could be told. */
bool eqf_is_target_noisy(const eqf_screening_problem *problem);
/* Whether both the deadline and the operation budget allow further search. */
bool eqf_has_screening_budget(const eqf_screening_problem *problem);

#endif
