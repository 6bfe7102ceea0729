/* The search for switches, such as a relay or dry friction, as terms with the factor sign(x - c). */
#ifndef EQF_SEARCH_SWITCHES_H
#define EQF_SEARCH_SWITCHES_H

#include "search/method.h"

extern const eqf_search_ops eqf_switch_search;

#endif
