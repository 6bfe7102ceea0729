/* Fisher scoring with Levenberg-Marquardt damping and bounds. It minimizes a deviance, which is not a sum of squares,
 * over shared parameters and groups of local ones that do not interact, at a cost linear in the number of groups. */
#ifndef EQF_OPTIMIZE_FISHER_SCORING_H
#define EQF_OPTIMIZE_FISHER_SCORING_H

#include "optimize/levenberg_marquardt.h"

/* A parameter vector is the shared parameters, then each group's local ones. */
typedef struct {
    size_t shared_count, local_count, group_count;
} eqf_parameter_layout;

static inline size_t eqf_count_layout_parameters(eqf_parameter_layout layout)
{
    return layout.shared_count + layout.local_count * layout.group_count;
}

/* The index in the parameter vector of a row of a group's block. */
static inline size_t eqf_get_parameter_index(eqf_parameter_layout layout, size_t group, size_t row)
{
    return row < layout.shared_count ? row : row + group * layout.local_count;
}

/* The quadratic model cost + 2 g'd + d'F d of a step d. Each group contributes a symmetric block [F g; g' *] over the
 * shared parameters and its own. A parameter whose diagonal is 0 is held fixed. */
typedef struct {
    eqf_parameter_layout layout;
    double cost, *blocks;
} eqf_information;

static inline eqf_matrix eqf_get_information_block(const eqf_information *information, size_t group)
{
    size_t size = information->layout.shared_count + information->layout.local_count + 1;
    return eqf_view_matrix(information->blocks + group * size * size, size, size);
}

eqf_status eqf_create_information(eqf_information *out, eqf_parameter_layout layout, eqf_arena *arena);
void eqf_copy_information(eqf_information *out, const eqf_information *source);

/* Eliminates the local parameters from each block, after multiplying its diagonal by 1 + damping. The shared part of a
 * block then holds that group's Schur complement and reduced gradient. */
void eqf_eliminate_local_parameters(eqf_information *information, double damping);

typedef struct {
    /* Fills a cleared `out`. After the initial guess, EQF_NUMERICAL only rejects a step. */
    eqf_status (*evaluate)(void *context, eqf_information *out, const double *parameters);
    void *context;
    const double *lower_bounds, *upper_bounds;
    const double *max_steps, *max_relative_steps; /* a step is at most max_step + max_relative_step |parameter| */
} eqf_scoring_problem;

/* Updates `parameters`, and leaves their information in `information`. Of the options it reads max_iterations,
 * initial_damping and tolerance, which is an absolute reduction of the cost. */
eqf_status eqf_run_fisher_scoring(eqf_information *information, double *parameters, const eqf_scoring_problem *problem,
                                  const eqf_optimizer_options *options);

#endif
