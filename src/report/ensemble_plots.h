/* Figures of predictive intervals, and of the sample paths of a stochastic model beside the data. */
#ifndef EQF_REPORT_ENSEMBLE_PLOTS_H
#define EQF_REPORT_ENSEMBLE_PLOTS_H

#include "linalg/dense.h"
#include "report/run_view.h"

/* Arrays are [time]. */
typedef struct {
    eqf_axis times;
    const double *lower, *upper, *predicted, *measured; /* `measured` may be NULL */
    const char *band_label, *predicted_label;
    int color;
} eqf_interval_view;

/* `plot` gives the title, the caption and the axes. A long series is subsampled. */
eqf_status eqf_add_interval_plot(eqf_report *page, const eqf_interval_view *view, eqf_plot plot);

typedef struct {
    /* [dataset field], without data for a field that is not predicted. Row 0 holds the measurements, with NaN where one
     * is missing, and each further row a sample path with measurement noise. The runs lie end to end. */
    eqf_matrix *paths;
    eqf_axis times; /* of the first run's columns */
} eqf_ensemble;

/* For each field: the first run inside the envelope of the paths, and the distribution of all values. */
eqf_status eqf_add_ensemble_plots(eqf_report *page, const eqf_ensemble *ensemble, const eqf_dataset *data);

#endif
