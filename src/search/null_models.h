/* The models of a series that follows no equation: white noise, a random walk, and smooth Gaussian processes. */
#ifndef EQF_SEARCH_NULL_MODELS_H
#define EQF_SEARCH_NULL_MODELS_H

#include "search/method.h"

extern const eqf_search_ops eqf_null_model_search;

#endif
