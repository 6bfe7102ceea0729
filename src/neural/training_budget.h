/* The operation budget of a comparison, as networks divide it in advance. Costs are in the floating-point operations
 * of a large matrix product that takes as long. */
#ifndef EQF_NEURAL_TRAINING_BUDGET_H
#define EQF_NEURAL_TRAINING_BUDGET_H

#include "base/operation_budget.h"

static inline bool eqf_has_operation_budget(void)
{
    return eqf_get_remaining_operations() < UINT64_MAX;
}

/* Above 1e20 if there is no budget. */
static inline double eqf_get_remaining_flops(void)
{
    return EQF_FLOPS_PER_OPERATION * (double)eqf_get_remaining_operations();
}

static inline void eqf_count_flops(double flops)
{
    eqf_count_operations((size_t)(flops / EQF_FLOPS_PER_OPERATION));
}

/* One forward pass of a small network over `point_count` points, with its features and activations. */
static inline double eqf_estimate_forward_flops(size_t point_count, size_t weight_count)
{
    static const double FLOPS_PER_POINT = 6000, FLOPS_PER_PRODUCT = 5, FLOPS_PER_WEIGHT = 16;
    return (double)point_count * (FLOPS_PER_POINT + FLOPS_PER_PRODUCT * (double)weight_count) +
           FLOPS_PER_WEIGHT * (double)weight_count;
}

#endif
