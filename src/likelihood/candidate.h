/* A candidate model: one equation per state over a shared parameter vector, with its estimation results. */
#ifndef EQF_LIKELIHOOD_CANDIDATE_H
#define EQF_LIKELIHOOD_CANDIDATE_H

#include "model/model.h"
#include "weakform/dictionary.h"
#include "weakform/regression.h"

#define EQF_NO_FIELD SIZE_MAX

/* d^order field / dt^order = known + sum(coefficients[i] terms[i]). Both parts may contain named parameters. */
typedef struct {
    size_t field; /* EQF_NO_FIELD if the left-hand side is 0 */
    int order;
    const eqf_expr *known;    /* or NULL */
    bool has_fixed_structure; /* searches must not change its terms */
    eqf_term *terms;
    double *coefficients;
    size_t term_count;
    bool has_simulated_values; /* the runs carry simulated values, used to correct the quadrature error of u_t */
    /* NULL, or the left-hand side. With order 0 it is that of a steady equation: see leading_terms.h. Otherwise the
     * equation is a component of the curl of a vector equation: see divergence_constraint.h. Screening then selects its
     * terms from `dictionary`, although its structure is fixed for every other search. */
    const eqf_term *lhs;
    const eqf_dictionary *dictionary;
} eqf_candidate_equation;

/* Goodness of fit of a candidate. */
typedef struct {
    double chi2, row_count;
    double chi2_threshold;         /* the largest chi2 consistent with noise */
    double null_chi2;              /* chi2 of the null model */
    double deviance;               /* -2 log likelihood; in the weak form, up to a constant */
    double variance_inflation;     /* of a weak-form row: its noise variance over that of the left-hand side */
    double explained_fraction;     /* noise-corrected R^2: the minimum over the equations, */
    double max_explained_fraction; /* and the maximum */
    double noise_ratio;            /* maximum of residual RMS / field stddev; 0 if unavailable */
    bool is_noise_like;            /* the residuals are consistent with the noise model */
    bool is_usable;                /* the residuals are small enough for this likelihood to be valid */
} eqf_fit_statistics;

/* The parameter vector is the coefficients of each equation in order, then named_parameters. */
typedef struct {
    eqf_candidate_equation *equations;
    eqf_model_parameter *named_parameters; /* each with an initial guess; fixed if its bounds are equal */
    size_t equation_count, named_parameter_count;
    const char *method;
    double search_penalty; /* for the size of the search space, added to the term penalties */

    eqf_fit_statistics fit;
    eqf_matrix covariance, hessian; /* the Gauss-Newton Hessian of chi2 / 2 */
    double score;                   /* see selection/evidence.h; lower is better */
    double deviance_tolerance;      /* the sampling error of its deviance, relative to a rival that tests other rows */
    double jackknife_instability;   /* block-jackknife parameter variation, relative to its expected value */
    void *states;                   /* the likelihood's estimate of the noise-free states */
} eqf_candidate;

typedef struct {
    eqf_candidate *items;
    size_t count;
} eqf_candidate_list;

/* By ascending score. */
void eqf_sort_candidates(eqf_candidate_list *list);

size_t eqf_count_candidate_parameters(const eqf_candidate *candidate);
double *eqf_get_candidate_parameter(const eqf_candidate *candidate, size_t index);

/* Copies the structure and parameter values, but not the estimation results. Expressions are shared unless is_deep. */
eqf_status eqf_copy_candidate(eqf_candidate *out, const eqf_candidate *source, bool is_deep, eqf_arena *arena);
/* Removes the named parameters that occur in no equation. */
void eqf_remove_unused_parameters(eqf_candidate *candidate);

/* Replaces the equation's terms by those of `support`, with the coefficients of `regression`, or zeros if it is NULL.
 */
eqf_status eqf_set_equation_terms(eqf_candidate_equation *equation, const eqf_term *terms, eqf_support support,
                                  const eqf_regression *regression, eqf_arena *arena);
void eqf_remove_equation_term(eqf_candidate_equation *equation, size_t index);

bool eqf_has_term(const eqf_candidate_equation *equation, const eqf_expr *e);
/* Whether every term of `subset` is in `superset`, with equal field, order and known part. */
bool eqf_is_term_subset(const eqf_candidate_equation *subset, const eqf_candidate_equation *superset);
/* Whether that holds for each equation of `a` and its counterpart in `b`. */
bool eqf_is_submodel(const eqf_candidate *a, const eqf_candidate *b);
bool eqf_has_same_structure(const eqf_candidate *a, const eqf_candidate *b);

/* Whether `term` is, up to a numeric factor, a summand of equation->known. A steady equation may correct the
 * coefficients of its Laplacian, so second derivatives do not count there. */
bool eqf_is_known_term(const eqf_candidate_equation *equation, const eqf_term *term);

/* Substitutes field + sign * offset for each field in e. */
const eqf_expr *eqf_shift_fields(const eqf_expr *e, double sign, const eqf_dataset *data, eqf_arena *arena);

/* The right-hand side with parameter values substituted. */
const eqf_expr *eqf_build_equation_rhs(const eqf_candidate_equation *equation, const eqf_candidate *candidate,
                                       eqf_arena *arena);
/* The left-hand side as a term. */
eqf_status eqf_build_lhs_term(eqf_term *out, const eqf_candidate_equation *equation, const eqf_variables *variables,
                              eqf_arena *arena);
/* equation->known, which must not be NULL, as a term with parameter values substituted. */
eqf_status eqf_build_known_term(eqf_term *out, const eqf_candidate_equation *equation, const eqf_candidate *candidate,
                                const eqf_variables *variables, eqf_arena *arena);
/* `term` with the values of the candidate's named parameters substituted. */
eqf_status eqf_bind_term(eqf_term *out, const eqf_term *term, const eqf_candidate *candidate,
                         const eqf_variables *variables, eqf_arena *arena);

/* 0 = right-hand side - left-hand side, with parameter values substituted. Its terms are the equation's, then the known
 * part if there is one, then the left-hand side. */
eqf_status eqf_build_residual_equation(eqf_candidate_equation *out, const eqf_candidate_equation *equation,
                                       const eqf_candidate *candidate, const eqf_variables *variables,
                                       eqf_arena *arena);

/* Converts to a model equation: restores the field offsets, expands, merges like terms and propagates standard errors
 * from the covariance. An algebraic equation becomes 0 = rhs. */
eqf_status eqf_export_candidate_equation(eqf_equation *out, const eqf_candidate *candidate, size_t equation_index,
                                         const eqf_dataset *data, eqf_arena *arena);
/* Stores the covariance and the noise in a model that has the candidate's equations. */
eqf_status eqf_store_candidate_uncertainty(eqf_model *model, const eqf_candidate *candidate, const eqf_dataset *data);

#endif
