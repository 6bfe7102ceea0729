/* The candidate-term library builder. docs/dictionaries.md has the file format. */
#ifndef EQF_WEAKFORM_DICTIONARY_H
#define EQF_WEAKFORM_DICTIONARY_H

#include "data/dataset.h"
#include "weakform/term.h"

enum { EQF_MAX_DICTIONARY_SIZE = 5000 };

typedef struct {
    eqf_term *terms;
    size_t count;
} eqf_dictionary;

/* `source` is a built-in name or a file path; NULL selects the default. The simplest terms come first. */
eqf_status eqf_build_dictionary(eqf_dictionary *out, const char *source, const eqf_dataset *data, int time_order,
                                eqf_arena *arena);
/* The same from the text of a dictionary file. */
eqf_status eqf_parse_dictionary(eqf_dictionary *out, const char *text, const eqf_dataset *data, int time_order,
                                eqf_arena *arena);

/* The operators that the tree search may apply. Empty if `source` is NULL or has no key `operators`. */
eqf_status eqf_read_dictionary_operators(eqf_strings *out, const char *source, eqf_arena *arena);

/* The term's index, or dictionary->count if it is absent. */
size_t eqf_find_dictionary_term(const eqf_dictionary *dictionary, const eqf_expr *e);
/* Appends a term unless it is already present. */
eqf_status eqf_add_dictionary_term(eqf_dictionary *dictionary, eqf_term term, eqf_arena *arena);
/* Whether a summand of e is `product` times a number or, with is_multiple, times any monomial. */
bool eqf_has_summand(const eqf_expr *e, const eqf_expr *product, bool is_multiple);
/* Removes each term whose expansion contains the product `pattern`; "p*..." also removes its multiples. */
eqf_status eqf_exclude_dictionary_terms(eqf_dictionary *dictionary, const char *pattern,
                                        const eqf_variables *variables);

/* The same for each pattern of a comma-separated list, which may be NULL. */
eqf_status eqf_remove_forbidden_terms(eqf_dictionary *dictionary, const char *patterns, const eqf_variables *variables);

#endif
