/* A tree search's problem in whitened form: which terms it admits, how it evaluates them, and what a model costs. */
#ifndef EQF_SEARCH_TREES_SEARCH_SPACE_H
#define EQF_SEARCH_TREES_SEARCH_SPACE_H

#include "expr/program.h"
#include "search/trees/operators.h"
#include "search/trees/tree_model.h"

typedef struct {
    const eqf_expr **items;
    size_t count;
} eqf_expression_list;

/* A term without constants, and its values at the points. */
typedef struct {
    const eqf_expr *e;
    const double *values;
    double length, stddev, rms, min, max;
    double quantile_range; /* from its first decile to its median, which a pole does not inflate */
} eqf_simple_term;

typedef struct {
    eqf_simple_term *items; /* shortest first */
    size_t count;
} eqf_simple_term_list;

typedef struct {
    const eqf_tree_problem *problem;
    const eqf_grammar *grammar;
    eqf_variables signature;
    eqf_tree_operator_list operators;
    eqf_strings symbols;            /* the inner constants, then the variables */
    eqf_simple_term_list summands;  /* of an operator's argument */
    eqf_simple_term_list cofactors; /* that multiply an operator call */
    const eqf_expr *const *base_terms;
    double *base_lengths;
    eqf_matrix base_columns, base_gram;
    const double *target;
    size_t point_count, row_count;
    double null_chi2, min_chi2;
    double noise_chi2; /* the largest chi2 that is consistent with noise; 0 if the variance is unknown */
    double variance;   /* of a row */
    _Atomic uint64_t *operation_count;
} eqf_search_space;

eqf_status eqf_create_search_space(eqf_search_space *out, const eqf_tree_problem *problem, eqf_arena *arena);

/* Counts operations, each of which takes about a nanosecond. */
static inline void eqf_count_tree_operations(const eqf_search_space *space, size_t count)
{
    *space->operation_count += count;
}

/* The whitened column of each row of `values`. */
eqf_status eqf_project_tree_values(eqf_matrix out, const eqf_search_space *space, eqf_matrix values);

/* The index of a base term, or the number of base terms. */
size_t eqf_find_base_term(const eqf_search_space *space, const eqf_expr *e);
/* Bit i is set if term i is not a base term. */
unsigned eqf_get_tree_term_mask(const eqf_tree_model *model, const eqf_search_space *space);
/* Whether the operators, the variables' flags and the problem allow the term. */
bool eqf_is_tree_admissible(const eqf_expr *term, const eqf_search_space *space);

bool eqf_is_positive_variable(const eqf_expr *e, const eqf_search_space *space);

/* Expressions compiled for the points. One thread may use it at a time. */
typedef struct {
    const eqf_program *program;
    eqf_matrix values; /* of the expressions, and then of the arguments that eqf_evaluate_trees checks */
    size_t expression_count;
    bool *must_cross_zero; /* for each of those arguments; the others are denominators, which must not */
    double **outputs, *workspace;
    eqf_operand *operands;
} eqf_tree_evaluator;

/* The arguments in the first checked_count expressions are checked. */
eqf_status eqf_create_tree_evaluator(eqf_tree_evaluator *out, const eqf_expr *const *expressions, size_t count,
                                     size_t checked_count, const eqf_search_space *space, eqf_arena *arena);
/* False if an expression has a pole between the points, or a nonsmooth operator that is smooth on them. */
bool eqf_evaluate_trees(const eqf_tree_evaluator *evaluator, const double *constants, const eqf_search_space *space);

/* A residual above the noise is a smooth function, with far fewer degrees of freedom than rows. The fewer it is given,
 * the more a term must reduce it. */
enum { EQF_MISFIT_DEGREES_OF_FREEDOM = 48 };

double eqf_compute_tree_cost(double chi2, double length, size_t parameter_count, double degrees_of_freedom,
                             const eqf_search_space *space);
/* The degrees of freedom by which models are pruned and ranked. */
double eqf_get_degrees_of_freedom(const eqf_search_space *space);
/* The increase of chi2 that raises the cost by 1. */
double eqf_compute_effective_variance(double chi2, const eqf_search_space *space);
double eqf_compute_parameter_cost(double chi2, const eqf_search_space *space);
/* Sets the model's length and cost from its terms and chi2. */
void eqf_update_tree_cost(eqf_tree_model *model, const eqf_search_space *space);

#endif
