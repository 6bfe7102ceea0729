/* Sparse regression on a table of samples. Its costs approximate the archive's score, and only order proposals. */
#ifndef EQF_SEARCH_SAMPLES_SAMPLE_REGRESSION_H
#define EQF_SEARCH_SAMPLES_SAMPLE_REGRESSION_H

#include "search/method.h"

/* The variables that terms may read. A delayed field is a variable of its own. */
typedef struct {
    const eqf_variables *variables;
    eqf_strings names;
    const eqf_expr **definitions; /* [variable]: how a model spells it */
    eqf_operand *columns;         /* [variable] */
    size_t row_count;
} eqf_sample_table;

/* `values` has table->row_count entries, and must outlive the table. */
eqf_status eqf_add_table_variable(eqf_sample_table *table, const char *name, const eqf_expr *definition,
                                  const double *values, eqf_arena *arena);
/* Adds `name`(t - lag), and returns its symbol. */
eqf_status eqf_add_delayed_variable(const eqf_expr **symbol, eqf_sample_table *table, const char *name, double lag,
                                    const double *values, eqf_arena *arena);
/* `e` as a model spells it. */
const eqf_expr *eqf_expand_definitions(const eqf_expr *e, const eqf_sample_table *table, eqf_arena *arena);

/* The dictionary that the user's options select, for the data as measured. A term's penalty is twice its code length.
 */
eqf_status eqf_create_sample_dictionary(eqf_dictionary *out, const eqf_search_task *task, const eqf_sample_table *table,
                                        int time_order, eqf_arena *arena);
eqf_status eqf_add_sample_term(eqf_dictionary *dictionary, const eqf_expr *e, const eqf_sample_table *table,
                               eqf_arena *arena);
/* A copy of `base` with the shortest products of its terms and the powers of `symbol`. */
eqf_status eqf_extend_sample_dictionary(eqf_dictionary *out, const eqf_dictionary *base, const eqf_expr *symbol,
                                        const eqf_sample_table *table, eqf_arena *arena);

/* Fills the first rows of `out`, [term][table row]. A term that is not finite throughout is 0. */
eqf_status eqf_evaluate_sample_terms(eqf_matrix out, const eqf_dictionary *dictionary, const eqf_sample_table *table);

/* The recursion that whitens a moving-average residual: z[k] = x[k] + poles[k] z[k - 1], with the output scales[k]
 * z[k]. A scale of 0 excludes the row. */
typedef struct {
    double *poles, *scales;
} eqf_whitening_filter;

/* Filters each row of `series` in place. */
void eqf_apply_whitening_filter(eqf_matrix series, eqf_whitening_filter filter);

typedef struct {
    size_t count;
    eqf_term terms[EQF_MAX_TERMS];
    double coefficients[EQF_MAX_TERMS];
    double variance, cost; /* of a row's residual; -2 log evidence up to a constant */
} eqf_term_set;

/* By increasing cost. */
typedef struct {
    eqf_term_set *items;
    size_t count;
} eqf_term_sets;

typedef struct {
    const eqf_dictionary *dictionary;
    eqf_matrix columns;     /* [term, and then the target][row], whitened */
    eqf_matrix instruments; /* [term][row] for two-stage least squares, or empty */
    double row_count;       /* without the excluded rows */
    double effective_count; /* of independent rows */
    double resolution;      /* the relative residual below which all fits count as equal */
    size_t max_terms;       /* 0 selects the default */
} eqf_sample_regression;

/* The best subsets of each size, the empty one among them. */
eqf_status eqf_rank_term_sets(eqf_term_sets *out, const eqf_sample_regression *regression, eqf_arena *arena);
bool eqf_reads_variable(const eqf_term_set *set, const eqf_sample_table *table, size_t variable);
void eqf_sort_term_sets(eqf_term_sets sets);
const eqf_expr *eqf_sum_term_set(const eqf_term_set *set, eqf_arena *arena);

#endif
