/* Report sections that depend only on the model. A section is omitted if the model lacks its details. */
#ifndef EQF_REPORT_MODEL_SECTIONS_H
#define EQF_REPORT_MODEL_SECTIONS_H

#include "report/display.h"
#include "report/page.h"

/* The equations and their parameters. */
eqf_status eqf_add_equation_section(eqf_report *page, const eqf_model *model);
/* The equations, verdict, confidence intervals, alternative models and notes. */
eqf_status eqf_add_result_section(eqf_report *page, const eqf_model *model);
/* Pareto front of size and reduced chi2, from the details' "front". */
eqf_status eqf_add_pareto_front_section(eqf_report *page, const eqf_model *model);
/* A table of "change_points". */
eqf_status eqf_add_change_point_section(eqf_report *page, const eqf_model *model);
/* The screening cost against each lag, from "lag_profiles". */
eqf_status eqf_add_lag_profile_section(eqf_report *page, const eqf_model *model);
/* The varying coefficients with their bands. */
eqf_status eqf_add_spline_section(eqf_report *page, const eqf_model *model);
/* The network of a structure search, from "layers". */
eqf_status eqf_add_network_section(eqf_report *page, const eqf_model *model);
/* The generator's eigenvalues, from "koopman". */
eqf_status eqf_add_spectrum_section(eqf_report *page, const eqf_model *model);

/* Details are read from a file, so a key may be absent or have the wrong type. These then return NaN and "". */
double eqf_get_detail_number(const json_t *object, const char *key);
const char *eqf_get_detail_text(const json_t *object, const char *key);

/* One row of a table of estimates. */
typedef struct {
    const eqf_expr *expression;
    const char *value, *interval;
    const char *unit, *fraction; /* each may be NULL */
} eqf_estimate_row;

typedef struct {
    const char *expression_heading, *value_heading;
    eqf_estimate_row *rows;
    size_t row_count;
    bool has_units;
} eqf_estimate_table;

/* Estimates for the terms of equations[index]; for the named parameters if index = equation_count. */
eqf_status eqf_tabulate_estimates(eqf_estimate_table *out, const eqf_model *model,
                                  const eqf_displayed_equation *equations, size_t index, eqf_arena *arena);

/* One row for each entry of "runs": its label, then each named parameter with its 95% interval. The header directly
 * precedes the cells. The table has no rows if there are no named parameters. */
eqf_status eqf_tabulate_runs(eqf_html_table *out, const eqf_model *model, eqf_arena *arena);
#define EQF_RUN_TABLE_TITLE "Constants of each run, with 95% intervals"

/* A spline's values and 95% intervals at a few points. The header directly precedes the cells. */
eqf_status eqf_tabulate_spline(eqf_html_table *out, const eqf_spline_function *function, eqf_arena *arena);

#endif
