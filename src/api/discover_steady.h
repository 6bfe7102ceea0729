/* Discovery on data with no time axis. */
#ifndef EQF_API_DISCOVER_STEADY_H
#define EQF_API_DISCOVER_STEADY_H

#include "model/model.h"

#include <eqfind/discover.h>

eqf_status eqf_discover_steady(eqf_model *model, const eqf_dataset *data, const eqf_discover_options *options);

#endif
