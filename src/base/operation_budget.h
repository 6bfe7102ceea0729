/* For a search that divides its operation budget in advance. base.h sets and polls the budget. */
#ifndef EQF_BASE_OPERATION_BUDGET_H
#define EQF_BASE_OPERATION_BUDGET_H

#include "base/base.h"

/* The operations until the first enclosing budget is exhausted; at least 1. */
uint64_t eqf_get_remaining_operations(void);

#endif
