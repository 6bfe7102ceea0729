/* Compares the closed form with neural models on one data split. docs/compare.md defines the split and the errors. */
#ifndef EQFIND_COMPARE_H
#define EQFIND_COMPARE_H

#include <eqfind/discover.h>
#include <eqfind/report.h>
#include <eqfind/train.h>

typedef struct eqf_comparison eqf_comparison;

/* A zeroed struct, or NULL, selects every option automatically. */
typedef struct {
    const char *with;        /* comma-separated neural models; NULL selects those that suit the system, "" none */
    bool networks_only;      /* omit the closed-form model */
    bool sizes;              /* also train smaller networks, for the plot of error against size */
    eqf_train_options train; /* for each network; `equation` replaces discovery, and `seconds` bounds the whole call */
    eqf_discover_options search; /* for the closed form */
} eqf_compare_options;

/* Splits the data, fits every model to the training set and scores it on the test set. A failed model keeps its row,
 * with the error message. `data` must outlive the result, which the caller frees. Costs one training per network. */
EQF_API eqf_status eqf_compare(eqf_comparison **out, const eqf_dataset *data, const eqf_compare_options *options);

/* {"models": [{"name", "parameters", "seconds", "error": {"between", "future", "unseen"}, "coverage", "crps"}, ...]},
 * or a human-readable table. The caller releases the text with eqf_free. */
EQF_API eqf_status eqf_comparison_json(char **out, const eqf_comparison *comparison);
EQF_API eqf_status eqf_comparison_text(char **out, const eqf_comparison *comparison);

/* The table, the predictions beside the data, and error against horizon and size. The caller frees the result. */
EQF_API eqf_status eqf_comparison_report(eqf_report **out, const eqf_comparison *comparison);

EQF_API void eqf_comparison_free(eqf_comparison *comparison);

#endif
