/* Functions shared by training and model comparison. */
#ifndef EQF_API_TRAIN_H
#define EQF_API_TRAIN_H

#include "neural/model_type.h"

#include <eqfind/discover.h>

/* options->equation if set; otherwise an equation discovered from the data, which the arena owns. */
eqf_status eqf_get_or_discover_equation(const eqf_model **out, const eqf_dataset *data,
                                        const eqf_train_options *options, const eqf_discover_options *discover_options,
                                        eqf_arena *arena);

/* Fails on a negative size or limit. */
eqf_status eqf_check_train_options(const eqf_train_options *options);

#endif
