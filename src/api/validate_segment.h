/* Segments of runs, least-squares fits of their initial conditions, and the predictability horizon. */
#ifndef EQF_API_VALIDATE_SEGMENT_H
#define EQF_API_VALIDATE_SEGMENT_H

#include "api/initial_states.h"
#include "base/thresholds.h"
#include "discretize/problem_from_data.h"

enum { EQF_MIN_SEGMENT_LENGTH = 5 };
typedef struct {
    const eqf_dataset *data;
    const eqf_predictor *predictor; /* the surrogate, if there is one */
    eqf_solver_options solver_options;
    size_t run, first;   /* the run index and the first time index */
    eqf_problem problem; /* restricted to the segment */
} eqf_segment;

/* Takes the initial condition from the estimates of `parent`. */
eqf_status eqf_initialize_segment(eqf_segment *segment, const eqf_problem *parent, size_t time_count, eqf_arena *arena);

static inline eqf_sample_range eqf_get_segment_range(const eqf_segment *segment)
{
    return (eqf_sample_range){segment->run, segment->first + eqf_count_history_samples(&segment->problem),
                              segment->first + segment->problem.axes[0].count, 1};
}

/* For a network or a PDE: fits the initial values and time derivatives. They stay unchanged if every simulation
 * fails. */
eqf_status eqf_fit_initial_condition(eqf_segment *segment, eqf_arena *arena);

typedef struct {
    double horizon;              /* 0 if whole runs can be simulated */
    double lyapunov;             /* the largest Lyapunov exponent if the model is chaotic, else 0 */
    double *propagated_variance; /* [dataset field]: the variance due to initial and boundary noise */
} eqf_predictability;

/* Fills a zeroed `out`, which stays zero if the model cannot be simulated. With `keeps_start`, the initial conditions
 * will not be fitted. */
eqf_status eqf_estimate_predictability(eqf_predictability *out, const eqf_segment *full_run, bool keeps_start);

/* The dataset field that a simulated field is scored against, or data->field_count. */
static inline size_t eqf_find_scored_column(const eqf_signature *signature, size_t field, const eqf_dataset *data)
{
    return signature->orders[field] == EQF_EXOGENOUS ? data->field_count
                                                     : eqf_find_measured_field(signature, field, data);
}

/* An unmeasured field uses the scale of field 0. */
static inline double eqf_get_field_scale(const eqf_dataset *data, size_t column)
{
    return eqf_get_variation(&data->fields[column < data->field_count ? column : 0]);
}

#endif
