/* A bounded part of a dataset without space axes, on which structures are screened. */
#ifndef EQF_SEARCH_HIDDEN_SUBSET_H
#define EQF_SEARCH_HIDDEN_SUBSET_H

#include "likelihood/square_root_filter.h"

typedef struct {
    const eqf_dataset *data;           /* each of its runs is a decimated window of a source run */
    eqf_sample_range *windows;         /* [run]: its origin in the source */
    eqf_sample_range *ranges;          /* [run]: all of it */
    eqf_interpolation *interpolations; /* [column] */
    size_t *outputs, output_count;     /* the columns that are not inputs */
    size_t *inputs, input_count;
    size_t sample_count, resolved_count; /* its own, and how many would resolve the whole source */
    bool is_complete, has_varying_input;
    double interval, frequency; /* the mean sampling interval, and the typical angular frequency of the outputs */
} eqf_data_subset;

/* Keeps about `max_sample_count` samples: decimates as far as the outputs stay resolved, and then selects windows. */
eqf_status eqf_select_data_subset(eqf_data_subset *out, const eqf_dataset *data, size_t max_sample_count,
                                  bool may_decimate, eqf_arena *arena);

#endif
