/* Discovery of a PDE from few sensors, by a stepwise search whose proposals are estimated by shooting. */
#ifndef EQF_SEARCH_SHOOTING_SHOOTING_SEARCH_H
#define EQF_SEARCH_SHOOTING_SHOOTING_SEARCH_H

#include "search/method.h"

extern const eqf_search_ops eqf_shooting_search;
/* The same from the selector's model template, without the weak form, so that a field may be hidden. */
extern const eqf_search_ops eqf_known_shooting_search;

#endif
