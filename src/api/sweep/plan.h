/* A sweep file, parsed into a list of trials. */
#ifndef EQF_API_SWEEP_PLAN_H
#define EQF_API_SWEEP_PLAN_H

#include "model/model.h"

#include <eqfind/compare.h>
#include <eqfind/simulate.h>
#include <eqfind/sweep.h>

enum { EQF_SWEEP_FORMAT = 1 };

/* Keys whose lists form the Cartesian product. A system may override them. */
#define EQF_SWEEP_LISTS "noise, sampling, methods, dictionaries, neural, seeds"

/* Data on which the prediction error is measured. */
typedef enum { EQF_PREDICT_NOTHING, EQF_PREDICT_WHOLE, EQF_PREDICT_FUTURE } eqf_prediction_mode;

typedef struct {
    const char *name;
    eqf_simulate_options simulation; /* its model is NULL for measured data */
    eqf_strings files;               /* of measured data */
    const eqf_model *truth;          /* NULL if unknown */
    eqf_read_options roles;
    json_t *cache_key; /* all inputs that determine its samples and ground truth */
} eqf_sweep_system;

/* Subsampling of a dataset. */
typedef struct {
    const char *label;
    int time_stride, space_stride;       /* strides in time and along each space axis */
    double time_fraction, cell_fraction; /* fractions of the snapshots and of each field's values, drawn at random */
    int point_count;                     /* number of rows drawn at random; 0 keeps all */
} eqf_subsample_state;

/* A discovery method or a neural model, with its options. */
typedef struct {
    const char *name, *options; /* the options as "key=value key=value" */
    bool is_neural;
    const json_t *cache_key;
    eqf_discover_options search;
    eqf_train_options train;
} eqf_sweep_method;

typedef struct {
    const char *name, *source;
    uint64_t digest; /* of the dictionary text */
} eqf_sweep_dictionary;

typedef struct {
    const eqf_sweep_system *system;
    const eqf_subsample_state *sampling;
    const eqf_sweep_method *method;
    const eqf_sweep_dictionary *dictionary; /* NULL for a neural model */
    double noise;
    int seed;
} eqf_trial;

/* Trials are ordered by system, method, dictionary, sampling, noise and seed; seed varies fastest. */
struct eqf_sweep {
    eqf_arena arena;
    const char *title, *directory; /* relative paths in the sweep file are resolved against directory */
    eqf_prediction_mode prediction;
    double timeout; /* per trial, in seconds of CPU time */
    eqf_trial *trials;
    size_t trial_count;
};

/* Updates a digest, whose initial value is 0. */
uint64_t eqf_update_digest(uint64_t digest, const void *bytes, size_t size);
const char *eqf_format_digest(uint64_t digest, eqf_arena *arena);

eqf_status eqf_read_sweep_plan(eqf_sweep *sweep, const char *path);

/* Resolves `path` relative to the directory of the sweep file. */
const char *eqf_resolve_sweep_path(eqf_sweep *sweep, const char *path);

/* Parses one entry of `systems`. */
eqf_status eqf_read_sweep_system(eqf_sweep_system *out, const json_t *entry, eqf_sweep *sweep);

/* Fails on an error that would affect a whole series of trials. Generates each system's samples once. */
eqf_status eqf_check_trials(const eqf_sweep *sweep);

#endif
