/* Proposes the integral of a second-order ODE whose right-hand sides are exact time derivatives. */
#ifndef EQF_SEARCH_ORDER_REDUCTION_H
#define EQF_SEARCH_ORDER_REDUCTION_H

#include "search/method.h"

extern const eqf_search_ops eqf_order_reduction_search;

#endif
