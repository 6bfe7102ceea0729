/* Neural models of measurements. docs/time-steppers.md describes the models and their file. */
#ifndef EQFIND_TRAIN_H
#define EQFIND_TRAIN_H

#include <eqfind/dataset.h>
#include <eqfind/model.h>
#include <eqfind/runtime.h>

/* A zeroed struct selects every option automatically. */
typedef struct {
    int seed;
    int width, depth;          /* of the hidden layers */
    int steps;                 /* maximum optimizer iterations */
    double seconds;            /* wall-clock timeout; training that reaches it is not reproducible */
    const eqf_model *equation; /* for the models that require one; NULL runs equation discovery */
    eqf_progress progress;
} eqf_train_options;

/* Trains the named model and returns its JSON file, which `simulate` and `validate` accept instead of an equation.
 * `summary`, if not NULL, receives a human-readable summary. Release both with eqf_free. `options` may be NULL.
 * It takes seconds for an ODE and up to a minute for a PDE. */
EQF_API eqf_status eqf_train(char **network, char **summary, const eqf_dataset *data, const char *name,
                             const eqf_train_options *options);

/* The name of the model at `index`, or NULL if out of range. `summary`, if not NULL, receives its description. */
EQF_API const char *eqf_trainable_model(size_t index, const char **summary);

#endif
