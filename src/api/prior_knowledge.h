/* Prior knowledge (known equations and bounds) as the model template of a search. */
#ifndef EQF_API_PRIOR_KNOWLEDGE_H
#define EQF_API_PRIOR_KNOWLEDGE_H

#include "estimate/gauss_newton.h"

#include <eqfind/discover.h>

/* Creates one candidate equation per equation of `form`, and one parameter per symbol that is not in the data. */
eqf_status eqf_convert_known_equations(eqf_candidate *out, const eqf_model *form, const eqf_dataset *data,
                                       eqf_arena *arena);

/* Sets *out to the known equations, with their constants and the bounds on those, if they need the search for hidden
 * states: they have a state that is not a column or an order above 2, or the options ask for that search. Otherwise
 * sets it to NULL. */
eqf_status eqf_parse_state_space_knowledge(const eqf_model **out, const eqf_discover_options *options,
                                           const eqf_dataset *data, eqf_arena *arena);

/* Parses bounds such as "u_xx>0,0<k<2". Bounds on parameters are applied to `candidate`; those on terms go to `out`. */
eqf_status eqf_parse_bounds(eqf_bounds *out, eqf_candidate *candidate, const char *text, const eqf_variables *variables,
                            eqf_arena *arena);

/* The same where the bounds may refer only to `parameters`. */
eqf_status eqf_apply_named_bounds(eqf_model_parameter *parameters, size_t count, const char *text,
                                  const eqf_variables *variables);

/* Maximum derivative orders that the weak form must support; at least 2 along each space axis. */
eqf_multi_index eqf_get_required_orders(const eqf_candidate *candidate, const eqf_dataset *data);

#endif
