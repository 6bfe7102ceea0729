/* Discovery where --known has an equation for a PDE's field that is not measured. */
#ifndef EQF_API_DISCOVER_HIDDEN_FIELDS_H
#define EQF_API_DISCOVER_HIDDEN_FIELDS_H

#include "api/discovery.h"

/* Fills the archive with completions of `known`, which are estimated by shooting. */
eqf_status eqf_search_with_hidden_fields(eqf_discovery *d, const eqf_model *known);

#endif
