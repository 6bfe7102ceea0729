/* Dictionary and model selector for one time order, built from the user's options. */
#ifndef EQF_API_DISCOVERY_PROBLEM_H
#define EQF_API_DISCOVERY_PROBLEM_H

#include "search/algebraic/relations.h"
#include "selection/model_selector.h"

#include <eqfind/discover.h>

typedef struct {
    eqf_dictionary dictionary;
    eqf_model_selector *selector;
} eqf_discovery_problem;

/* Builds the dictionary that the options specify, without the terms in options->forbid. */
eqf_status eqf_create_discovery_dictionary(eqf_dictionary *out, const eqf_dataset *data,
                                           const eqf_discover_options *options, int time_order, eqf_arena *arena);

/* `text` may be NULL. A divergence constraint goes to `constraint`. */
eqf_status eqf_parse_known_equations(eqf_candidate *out, eqf_known_constraint *constraint, const char *text,
                                     const eqf_dataset *data, eqf_arena *arena);

/* One equation per non-input field, in field order, taken from options->known where present. `constraint` may be NULL.
 */
eqf_status eqf_create_model_template(eqf_candidate *model_template, const eqf_dataset *data,
                                     const eqf_discover_options *options, int time_order,
                                     const eqf_divergence_constraint *constraint, eqf_arena *arena);

/* All but what depends on the dictionary. Also applies the bounds to the template, and guesses its constants. */
eqf_status eqf_configure_selector(eqf_selector_config *out, eqf_candidate *model_template, const eqf_dataset *data,
                                  const eqf_discover_options *options, const eqf_sparse_method *selector,
                                  eqf_arena *arena);

/* Creates a model selector with one equation per non-input field. It runs no search. `constraint` may be NULL. */
eqf_status eqf_create_discovery_problem(eqf_discovery_problem *out, const eqf_dataset *data,
                                        const eqf_discover_options *options, const eqf_sparse_method *selector,
                                        int time_order, bool is_residual_systematic,
                                        const eqf_divergence_constraint *constraint, eqf_arena *arena);

eqf_status eqf_check_discovery_options(const eqf_discover_options *options);

#endif
