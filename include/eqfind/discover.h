/* Equation discovery from measurements. */
#ifndef EQFIND_DISCOVER_H
#define EQFIND_DISCOVER_H

#include <eqfind/dataset.h>
#include <eqfind/model.h>
#include <eqfind/runtime.h>

/* A zeroed struct, or NULL, selects every option automatically. */
typedef struct {
    const char *method;     /* see docs/methods.md and docs/growers.md */
    const char *dictionary; /* a built-in name or a YAML file */
    const char *form;       /* the regression: "weak" or "pointwise" */
    int time_order;         /* 1 to 4; above 2 only without space axes */
    int most_terms;         /* maximum per equation */
    double threshold;       /* STLSQ drops a term whose norm is below this fraction of the left-hand side's */
    double penalty;         /* lasso penalty, as a fraction of the smallest penalty that zeroes every term */
    const char *known;      /* ';'-separated equations; unknown names are estimated, "+ ..." allows more terms */
    const char *forbid;     /* comma-separated terms */
    const char *bounds;     /* such as "u_xx>0,0<k<2", on named constants or on the coefficients of terms */
    const char *criterion;  /* of GMDH and PNN: "regularity", "bias" or "press" */
    double time_limit;      /* seconds, after which no new search starts and the best model is returned */
    bool per_run;           /* estimate separate constants and an offset per run */
    bool no_algebraic;      /* skip the search for conservation laws and closures */
    bool dimensionless;     /* only terms with dimensionless coefficients; every column needs a unit */
    eqf_progress progress;
} eqf_discover_options;

/* Finds the equations and assigns a verdict. EQF_NONE is a result, not an error. The caller frees the model. */
EQF_API eqf_status eqf_discover(eqf_model **out, const eqf_dataset *data, const eqf_discover_options *options);

/* Fails, as eqf_discover would, on an unknown method or on options incompatible with it. */
EQF_API eqf_status eqf_discover_check(const eqf_discover_options *options);

/* Lists the dictionary's terms for this data, one per line or as JSON. Release the text with eqf_free. */
EQF_API eqf_status eqf_list_terms(char **out, const eqf_dataset *data, const eqf_discover_options *options, bool json);

#endif
