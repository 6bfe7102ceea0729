/* The grammar's shortest terms, each with a grid of values for its inner constants, as precomputed columns. */
#ifndef EQF_SEARCH_TREES_TERM_LIBRARY_H
#define EQF_SEARCH_TREES_TERM_LIBRARY_H

#include "search/trees/tree_fit.h"

typedef struct {
    const eqf_expr *term;
    eqf_matrix guesses; /* one row for each of its columns: the values of constants 0, 1, ... */
    size_t first_column;
    double length;
    size_t
        family; /* equal for entries with the same operator, and odd if it has several variables or a free exponent */
} eqf_library_entry;

typedef struct {
    eqf_library_entry *entries;
    size_t entry_count;
    eqf_matrix columns;                        /* one in each row */
    double *squared_norms, *neighbor_products; /* each column's inner products with itself and the one before */
} eqf_term_library;

/* `terms` has whitened columns, of an operator call times a cofactor. `factors` has the shortest calls' point values.
 */
eqf_status eqf_build_term_libraries(eqf_term_library *terms, size_t max_columns, eqf_term_library *factors,
                                    size_t max_factors, const eqf_search_space *space, eqf_arena *arena);

/* A library without guesses, of the terms' point values. */
eqf_status eqf_create_simple_library(eqf_term_library *out, const eqf_simple_term_list *terms,
                                     const eqf_search_space *space, eqf_arena *arena);
/* The whitened columns of `multiplier`, which has point values, times each function of `factors`. */
eqf_status eqf_multiply_library(eqf_term_library *out, const eqf_term_library *factors, const double *multiplier,
                                const eqf_search_space *space, eqf_arena *arena);
/* The library with each column replaced by its coordinates along the rows of `basis`. Runs on all threads. */
eqf_status eqf_reduce_library(eqf_term_library *out, const eqf_term_library *library, eqf_matrix basis,
                              const eqf_search_space *space, eqf_arena *arena);

typedef struct {
    const eqf_library_entry *entry;
    const double *constants; /* its best guess */
    double chi2, cost;
} eqf_library_match;

enum { EQF_MAX_MATCHES = 48 };

typedef struct {
    eqf_library_match items[EQF_MAX_MATCHES];
    size_t count;
} eqf_library_matches;

/* How many matches to list among the entries with no constant, with one, and with more. */
enum { EQF_MATCH_CLASS_COUNT = 3 };
typedef struct {
    size_t counts[EQF_MATCH_CLASS_COUNT], family_counts[EQF_MATCH_CLASS_COUNT]; /* in all, and of one family */
} eqf_match_limits;

/* The entries of each class that, added to the subspace, give the lowest cost. Of entries with equal values, only the
 * shortest is listed. */
eqf_status eqf_scan_library(eqf_library_matches *out, const eqf_match_limits *limits, const eqf_term_library *library,
                            const eqf_subspace *subspace, const eqf_search_space *space);

#endif
