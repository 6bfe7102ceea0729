/* Searches for models that the weak form cannot express. Each regresses on the samples of data without space axes. */
#ifndef EQF_SEARCH_SAMPLES_METHODS_H
#define EQF_SEARCH_SAMPLES_METHODS_H

#include "search/method.h"

extern const eqf_search_ops eqf_map_search, eqf_sde_search, eqf_delay_search;

#endif
