/* Validation: simulates each run and measures the residual against the data. See docs/simulation.md. */
#ifndef EQFIND_VALIDATE_H
#define EQFIND_VALIDATE_H

#include <eqfind/simulate.h>

typedef struct {
    eqf_solve_options solve;
    double horizon;  /* reinitialization interval; 0 simulates full runs, unless the model is chaotic */
    bool keep_start; /* take initial conditions from the smoothed data instead of fitting them */
} eqf_validate_options;

typedef struct eqf_validation eqf_validation;

/* The data, and a model given in the options, must outlive the result, which the caller frees. */
EQF_API eqf_status eqf_validate(eqf_validation **out, const eqf_dataset *data, const eqf_validate_options *options);

/* L2 norm of the residual over that of the centered data; with several fields, the root mean square of the ratios. */
EQF_API double eqf_validation_error(const eqf_validation *validation);

/* The caller releases the text with eqf_free. */
EQF_API eqf_status eqf_validation_json(char **out, const eqf_validation *validation);
EQF_API eqf_status eqf_validation_text(char **out, const eqf_validation *validation);

EQF_API void eqf_validation_free(eqf_validation *validation);

/* The states of a model without space axes, measured or not, at the samples of `data`. The table has the time, the run
 * if there are several, and NAME and NAME_stderr for each state. Costs about one fit. `progress` may be NULL. The
 * caller frees the result. */
EQF_API eqf_status eqf_reconstruct_states(eqf_simulation **out, const eqf_model *model, const eqf_dataset *data,
                                          const eqf_progress *progress);

#endif
