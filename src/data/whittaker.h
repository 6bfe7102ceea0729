/* Whittaker smoother along the lines of a grid, for preprocessing. Unlike data/spline_smoother.h, it takes a weight per
 * sample, needs no noise estimate, and gives the variance of each fitted value; it gives no derivatives. */
#ifndef EQF_DATA_WHITTAKER_H
#define EQF_DATA_WHITTAKER_H

#include "data/dataset.h"

enum { EQF_WHITTAKER_ORDER = 3 }; /* order of the penalized differences */

typedef struct {
    size_t run, first_sample, stride, count; /* location of the current grid line in the dataset */
    double *values, *weights;
    double *fit, *variance; /* variance is relative to that of a sample with weight 1 */
    double smoothing_parameter;
    const eqf_dataset *data;
    size_t field, axis, next_line;
    double value_offset;
    double (*penalty)[EQF_WHITTAKER_ORDER + 1], (*factor)[EQF_WHITTAKER_ORDER + 1];
} eqf_whittaker_smoother;

/* The smoother is positioned before the first grid line of `field` along `axis`. */
eqf_status eqf_create_whittaker_smoother(eqf_whittaker_smoother *out, const eqf_dataset *data, size_t field,
                                         size_t axis, eqf_arena *arena);

/* Loads the next grid line and advances by `step` lines. After the last line it returns false and rewinds. */
bool eqf_load_next_grid_line(eqf_whittaker_smoother *smoother, size_t step);

/* Returns false if the line has at most EQF_WHITTAKER_ORDER + 1 samples of positive weight. */
bool eqf_smooth_grid_line(eqf_whittaker_smoother *smoother);

/* Absolute leave-one-out residual of sample i, divided by its standard deviation for sigma = 1. */
double eqf_compute_studentized_residual(const eqf_whittaker_smoother *smoother, size_t i);

/* Selects smoothing_parameter by cross-validation. `scale` is the scale of the studentized residuals; `is_robust`
 * selects estimators that are insensitive to outliers. */
eqf_status eqf_tune_whittaker_smoother(double *scale, eqf_whittaker_smoother *smoother, bool is_robust);

#endif
