/* Sparse linear dependences among regression columns, with errors in all variables. */
#ifndef EQF_SEARCH_ALGEBRAIC_DEPENDENCE_H
#define EQF_SEARCH_ALGEBRAIC_DEPENDENCE_H

#include "selection/screening.h"

/* An algebraic equation, and the evidence for it. */
typedef struct {
    eqf_candidate_equation equation; /* the first term is the pivot, whose coefficient is 1 */
    eqf_matrix covariance;           /* of its coefficients */
    double complexity_penalty;       /* summed over its terms */
    double reduced_chi2;             /* chi2 per degree of freedom */
    double min_t_statistic;          /* minimum |weight| / standard error over the non-constant terms */
    const eqf_expr *alternative;     /* another relation with this pivot and a similar score, or NULL */
    double score_difference;         /* twice the log odds against the alternative */
} eqf_dependence;

/* The candidate terms of a relation, and their moments. The first term is the constant. */
typedef struct {
    eqf_weak_system *system;
    const eqf_dataset *data;
    eqf_dictionary terms;
    size_t *columns;
    bool *is_excluded; /* set by the caller for terms that no further relation may contain */
    eqf_matrix gram, noise;
    double row_count, per_term_penalty;
    double min_reduced_chi2; /* the reduced chi2 at the noise floor */
} eqf_relation_columns;

eqf_status eqf_create_relation_columns(eqf_relation_columns *out, eqf_weak_system *system,
                                       const eqf_dictionary *dictionary, double per_term_penalty, eqf_arena *arena);

/* False if no linear combination of the columns is at noise level. Costs one Cholesky factorization. */
eqf_status eqf_check_rank_deficiency(bool *may_be_dependent, const eqf_relation_columns *columns);

/* The sparsest combination that contains `pivot` and vanishes to noise level; it has no terms if there is none.
 * `is_linear` excludes nonlinear terms. */
eqf_status eqf_find_dependence(eqf_dependence *out, const eqf_relation_columns *columns, size_t pivot, bool is_linear,
                               eqf_arena *arena);

/* Renormalizes the dependence with `term` as the pivot. */
eqf_status eqf_change_pivot(eqf_dependence *dependence, size_t term, eqf_arena *arena);

#endif
