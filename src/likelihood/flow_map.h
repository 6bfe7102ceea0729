/* Flow map of an ODE from each sample to the next, and its Jacobian, for a batch of intervals. */
#ifndef EQF_LIKELIHOOD_FLOW_MAP_H
#define EQF_LIKELIHOOD_FLOW_MAP_H

#include "likelihood/likelihood.h"

enum { EQF_FLOW_BATCH_SIZE = 64 };

/* The concatenated runs. An interval joins two consecutive samples of one run. */
typedef struct {
    size_t sample_count, interval_count, input_count;
    double *times;
    size_t *first_samples; /* [interval]: index of its first sample */
    size_t *inputs;        /* indices of the fields without an equation */
    double **cubics;       /* [input][4 * interval]: cubic coefficients in normalized time on [0, 1] */
    double **step_sizes;   /* [input][interval]: of a step at an unknown time within the interval; else 0 */
} eqf_timeline;

eqf_status eqf_create_timeline(eqf_timeline *out, const eqf_dataset *data, eqf_spline_smoother *smoother,
                               const eqf_candidate *model_template, eqf_arena *arena);

typedef struct eqf_flow_map eqf_flow_map;

/* The state is the field of each equation, then the time derivative of each second-order field. */
size_t eqf_get_state_dimension(const eqf_candidate *candidate);

/* Returns EQF_NUMERICAL if a term depends on a symbol other than the state, the inputs and t. */
eqf_status eqf_create_flow_map(eqf_flow_map **out, const eqf_timeline *timeline, const eqf_candidate *candidate,
                               const eqf_jacobian_columns *jacobian_columns, const eqf_variables *variables,
                               eqf_arena *arena);

/* Integrates interval_count intervals from first_interval, with initial conditions states[component][sample]. Returns
 * the final states as [component][EQF_FLOW_BATCH_SIZE], valid until the next call. */
const double *eqf_evaluate_flow_map(eqf_flow_map *flow, double *const *states, size_t first_interval,
                                    size_t interval_count, size_t substep_count);

/* Selects an implicit method for the following calls if one of these intervals times the decay rate exceeds
 * max_stiffness, else the explicit one, which is the default. */
eqf_status eqf_select_flow_method(bool *is_stiff, eqf_flow_map *flow, double *const *states, size_t first_interval,
                                  size_t interval_count, double max_stiffness);

/* Jacobian of the last final states as [component][column][EQF_FLOW_BATCH_SIZE]. The columns are the initial state, an
 * offset of each input, and jacobian_columns. */
const double *eqf_compute_flow_jacobian(eqf_flow_map *flow);

enum { EQF_MAX_SUBSTEPS = 64, EQF_MAX_IMPLICIT_SUBSTEPS = 8 };

#endif
