/* Reports: one self-contained HTML page, whose figures can be exported. See docs/reports.md. */
#ifndef EQFIND_REPORT_H
#define EQFIND_REPORT_H

#include <eqfind/validate.h>

typedef struct eqf_report eqf_report;

/* The report of a model, compared with `data` unless that is NULL. Costs one validation. If the simulation fails, the
 * report states the cause. `progress` may be NULL. The caller frees the result. */
EQF_API eqf_status eqf_report_model(eqf_report **out, const eqf_model *model, const eqf_dataset *data,
                                    const eqf_progress *progress);

/* The report of a validation. It omits the model's verdict, which may refer to other data. */
EQF_API eqf_status eqf_report_validation(eqf_report **out, const eqf_validation *validation);

/* The equations, and plots of their solution. */
EQF_API eqf_status eqf_report_simulation(eqf_report **out, const eqf_simulation *simulation);

/* The HTML page, without scripts or external resources. Release it with eqf_free. */
EQF_API eqf_status eqf_report_html(char **out, const eqf_report *report);

/* Writes each figure as figure-NN-TITLE.svg, and its data as figure-NN-TITLE.csv. Creates `output_directory`.
 * Writes nothing if that would replace another kind of file; see eqf_write_file. */
EQF_API eqf_status eqf_report_save_plots(const eqf_report *report, const char *output_directory);

EQF_API void eqf_report_free(eqf_report *report);

#endif
