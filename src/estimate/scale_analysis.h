/* Initial guesses by dimensional analysis, which makes a multistart independent of units and of the parametrization.
 *
 * The logarithm of any expression's magnitude is linear in the logarithms of the parameters and of the hidden fields'
 * scales. Each term of a sum has about the size of the others, a function's argument is about 1, and a time derivative
 * is about the field over the data's correlation time. A draw solves these equations by least squares, with each
 * right side perturbed by its uncertainty. */
#ifndef EQF_ESTIMATE_SCALE_ANALYSIS_H
#define EQF_ESTIMATE_SCALE_ANALYSIS_H

#include "estimate/posterior.h"
#include "model/state_space.h"

typedef struct {
    const eqf_state_space_model *system;
    const eqf_dataset *data;
    double frequency, log_frequency_stddev; /* the reciprocal of the correlation time */
    double typical_max_lag;                 /* the longest delay among the first draws */
    size_t correlation_lag;                 /* that time in samples */
    size_t unknown_count, row_count;        /* the unknowns are the parameters and then the fields */
    double **rows;                          /* each the coefficients and a constant, over their standard deviation */
    bool *is_logarithmic;                   /* [parameter]: the equations are singular where it is 0 */
    bool *is_time, *is_lag;                 /* [parameter]: it is subtracted from t; it is a delay */
    double *offsets; /* [parameter]: the value at which it cancels a field's large mean in a sum, or 0 */
    eqf_arena *arena;
} eqf_scale_analysis;

eqf_status eqf_analyze_scales(eqf_scale_analysis *out, const eqf_state_space_model *system, const eqf_dataset *data,
                              eqf_arena *arena);

/* Draws the `index`th initial guess: each parameter's value and coordinate, and each field's magnitude. Later draws are
 * more dispersed, and some have negative values. `guesses` is NULL, or holds values to keep where they are not NaN. */
eqf_status eqf_draw_initial_guess(double *values, eqf_coordinate *coordinates, double *magnitudes,
                                  const eqf_scale_analysis *analysis, size_t index, const double *guesses);

#endif
