/* Parameter estimation for a given model structure. */
#ifndef EQFIND_FIT_H
#define EQFIND_FIT_H

#include <eqfind/dataset.h>
#include <eqfind/model.h>
#include <eqfind/runtime.h>

/* A zeroed struct, or NULL, selects the defaults. */
typedef struct {
    const char *solver; /* "lines" (the default), "pinn" or "surrogate" */
    const char *bounds; /* such as "k>0,0<d<2" */
    bool per_run;       /* also fit each run separately */
    unsigned seed;      /* for the neural solvers */
    double time_limit;  /* in seconds; a neural solver keeps its best estimate, and `lines` fails */
    eqf_progress progress;
} eqf_fit_options;

/* Every name in `model_template` that is not a column, axis or derivative is a parameter to estimate. A value in its
 * file is an initial guess, unless `low` equals `high`. The result has the equations with numeric coefficients, the
 * parameters with their standard errors, and a verdict. The caller frees it. */
EQF_API eqf_status eqf_model_fit(eqf_model **out, const eqf_model *model_template, const eqf_dataset *data,
                                 const eqf_fit_options *options);

#endif
