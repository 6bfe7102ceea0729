/* The options that train and compare share. */
#ifndef EQFIND_TRAINING_H
#define EQFIND_TRAINING_H

#include "cli.h"

#include <eqfind/train.h>
#include <stdio.h>

// clang-format off
#define TRAINING_OPTIONS(options, equation_source)                                                                     \
    {"equation", "MODEL", "Use this equation, and do not discover one", .text = &(equation_source),                    \
     .is_input_path = true},                                                                                           \
    {"width", "N", "Units in each hidden layer", .integer = &(options).width},                                         \
    {"depth", "N", "Hidden layers", .integer = &(options).depth},                                                      \
    {"steps", "N", "The most steps of the optimiser in each stage", .integer = &(options).steps},                      \
    {"time-limit", "SECONDS", "Stop the whole command then, and keep the best weights so far", .number = &(options).seconds}
// clang-format on

enum { MODEL_NAMES_SIZE = 512 };

static inline const char *list_models(char out[MODEL_NAMES_SIZE])
{
    size_t length = 0;
    for (size_t i = 0; eqf_trainable_model(i, NULL) && length < MODEL_NAMES_SIZE; i++)
        length += (size_t)snprintf(out + length, MODEL_NAMES_SIZE - length, "%s%s", i ? ", " : "",
                                   eqf_trainable_model(i, NULL));
    return out;
}

#endif
