/* Figures of one run of data, with its simulation if there is one. */
#ifndef EQF_REPORT_RUN_VIEW_H
#define EQF_REPORT_RUN_VIEW_H

#include "base/document.h"
#include "data/dataset.h"
#include "report/page.h"

/* Further fields are omitted from the figures. */
enum { EQF_MAX_PLOTTED_FIELDS = 12 };

typedef struct {
    const eqf_dataset *data;
    const eqf_run *run;
    double *const *simulated;      /* NULL, or [field][sample] with NULL for a field that is not predicted */
    const size_t *restart_indices; /* time indices at which the simulation restarts */
    size_t restart_count;
    double *const *hidden;              /* NULL, or [model field][sample] with NULL for a field that has a column */
    const double *const *hidden_errors; /* NULL, or the standard errors of `hidden` */
    const eqf_variables *model_variables;
    bool is_map, is_stochastic;  /* properties of the simulated model */
    const json_t *change_points; /* the model's list, or NULL */
    const char *suffix;          /* for titles: it names the run, or is "" */
} eqf_run_view;

/* For ODE data: time series of each field and hidden state, and phase portraits. */
eqf_status eqf_add_ode_plots(eqf_report *page, const eqf_run_view *view);
eqf_status eqf_add_residual_plots(eqf_report *page, const eqf_run_view *view);

/* For PDE data: heat maps of the data, the simulation and their difference, and profiles. */
eqf_status eqf_add_pde_plots(eqf_report *page, const eqf_run_view *view);

static inline const double *eqf_get_simulated_values(const eqf_run_view *view, size_t field)
{
    return view->simulated ? view->simulated[field] : NULL;
}

/* NaN where the sample is missing or has zero weight. */
static inline double eqf_get_measured_value(const eqf_run_view *view, size_t field, size_t sample)
{
    return eqf_get_weight(view->run, field, sample) > 0 ? view->run->values[field][sample] : NAN;
}

/* Names with their units. */
const char *eqf_format_field_label(const eqf_dataset *data, size_t field, eqf_arena *arena);
const char *eqf_format_axis_label(const eqf_dataset *data, size_t axis, eqf_arena *arena);

#endif
