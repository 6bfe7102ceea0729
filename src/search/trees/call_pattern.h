/* Enumerates the grammar's short operator calls, and guesses their constants from the scales of the data. */
#ifndef EQF_SEARCH_TREES_CALL_PATTERN_H
#define EQF_SEARCH_TREES_CALL_PATTERN_H

#include "search/trees/search_space.h"

/* op(offset + coefficients[0] summands[0] + coefficients[1] summands[1]), where NaN stands for a free constant. */
typedef struct {
    const eqf_tree_operator *op; /* NULL for the argument itself */
    const eqf_simple_term *summands[2];
    double coefficients[2], offset;
    bool is_saturating; /* the call is a reciprocal, and is multiplied by summands[0] */
    bool is_shifted;    /* the reciprocal of a free constant plus summands[0] stands for summands[0] */
    bool has_exponent;  /* summands[0] has a free exponent, as in a Hill function */
    bool is_mirrored; /* the call with the negated offset is subtracted: a saturation, whose halves fit poorly alone */
    size_t summand_count, guess_count;
    double length; /* the approximate code length, plus log(guess_count) */
} eqf_call_pattern;

typedef struct {
    eqf_call_pattern *items;
    size_t count;
} eqf_call_pattern_list;

/* Omits patterns that are too long for any library of `column_count` columns. */
eqf_status eqf_list_call_patterns(eqf_call_pattern_list *out, size_t column_count, const eqf_search_space *space,
                                  eqf_arena *arena);

/* The free constants are numbered from 0: a summand's exponent, the coefficients, the offset or the shift, then the
 * operator's exponent. */
const eqf_expr *eqf_build_pattern_call(const eqf_call_pattern *pattern, eqf_arena *arena);
void eqf_guess_pattern_constants(double *constants, const eqf_call_pattern *pattern, size_t guess_index,
                                 size_t point_count);

#endif
