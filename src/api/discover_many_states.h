/* Discovery for an ODE with too many fields for a dictionary of their products. */
#ifndef EQF_API_DISCOVER_MANY_STATES_H
#define EQF_API_DISCOVER_MANY_STATES_H

#include "data/dataset.h"
#include "model/model.h"

#include <eqfind/discover.h>

/* Whether the data are such a system, and no option asks for a search of all equations together. */
bool eqf_has_many_states(const eqf_dataset *data, const eqf_discover_options *options);

/* Screens the terms of each equation, and selects and estimates it with the other states as noisy inputs. */
eqf_status eqf_discover_many_states(eqf_model *model, const eqf_dataset *data, const eqf_discover_options *options);

#endif
