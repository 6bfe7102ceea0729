/* The dataset: runs of samples, each value with a weight, and a noise model. */
#ifndef EQF_DATA_DATASET_H
#define EQF_DATA_DATASET_H

#include "expr/jet.h"
#include "linalg/interpolation.h"
#include "table/graph.h"

#include <eqfind/dataset.h>

/* A sample's noise has the variance sigma^2 / weight. */
typedef struct {
    double sigma;
    double correlation;         /* lag-1 autocorrelation in time, as in an AR(1) process */
    double floor;               /* lower bound on the effective sigma, for rounding and discretization error */
    double quantization_step;   /* 0 if the field is not quantized */
    double excess_ratio;        /* relative increase of the effective sigma that `correlation` does not model */
    bool is_user_specified;     /* sigma comes from an error column and is not estimated */
    bool has_estimated_weights; /* the weights model a variance that differs between runs or levels */
} eqf_noise;

typedef struct {
    const char *column; /* the original header */
    const char *unit;   /* NULL if none was given */
    bool is_input;      /* an exogenous input, which has no equation */
    double mean, stddev, min, max;
    eqf_noise noise;
    double offset; /* subtracted from the values by eqf_create_search_view */
    double period; /* of an angle that was unwrapped; else 0 */
    bool is_held;  /* an input that a search takes as constant from each sample to the next (zero-order hold) */
} eqf_field;

/* Samples on a grid: time is the slowest axis and the last space axis the fastest. Axes may be nonuniform. */
typedef struct {
    const char *label;
    eqf_axis axes[EQF_MAX_AXES];
    size_t size;
    double **values; /* [field][sample], always finite: a missing value is imputed and has weight 0 */
    float **weights; /* [field][sample]; weights[field] is NULL where they are all 1 */
    /* NULL, or [2 * field + time_order][sample]: a simulated solution and its time derivative, for the quadrature
     * correction of the Koopman method. */
    const double **simulated;
} eqf_run;

/* Compares equal to weight 0. The sign bit marks a value in a gap too wide for reliable imputation. */
#define EQF_UNRELIABLE_WEIGHT (-0.0F)

/* A sample that was given weight 0, with its measured value and its weight before that. */
typedef struct {
    size_t run, field, sample;
    double value;
    float weight;
} eqf_outlier;

typedef enum {
    EQF_READING_NOTE,       /* on how the table was interpreted */
    EQF_PREPROCESSING_NOTE, /* on a repair of the values, which eqf_preprocess_dataset would repeat */
    EQF_NOISE_MODEL_NOTE,   /* on a variance or a correlation that it has estimated, assuming a smooth signal */
} eqf_note_kind;

typedef struct {
    eqf_note_kind kind;
    const char *text;
} eqf_data_note;

typedef struct {
    eqf_data_note *items;
    size_t count;
} eqf_data_notes;

#define EQF_DATA_NOTE(data, kind, ...)                                                                                 \
    EQF_PUSH((data)->notes.items, (data)->notes.count, &(data)->arena,                                                 \
             (eqf_data_note){kind, eqf_format(&(data)->arena, __VA_ARGS__)})

struct eqf_dataset {
    eqf_arena arena;
    const char *source;
    const char *description, *summary; /* the source, fields and axes; the same with the noise level */
    eqf_variables variables;           /* each field's and axis's name in equations */
    size_t axis_count, field_count, run_count;
    const char *axis_columns[EQF_MAX_AXES], *axis_units[EQF_MAX_AXES]; /* a unit is NULL if none was given */
    double time_origin; /* subtracted from the input times; nonzero only for timestamps far from zero */
    eqf_field *fields;
    eqf_run *runs;
    double bandwidth[EQF_MAX_AXES]; /* the fraction of each axis's frequencies that exceed the noise level */
    bool is_steady;                 /* there is no time column: each run has one snapshot, at t = 0 */
    bool is_scattered;              /* the samples were not on a grid, and the runs were resampled from a spline */
    eqf_data_notes notes;           /* messages for the user */
    eqf_outlier *outliers;          /* a view has none */
    size_t outlier_count;
    bool keeps_outliers;           /* preprocessing removes the listed outliers, and detects none */
    eqf_graph *graph;              /* or NULL; see data/node_runs.h for the runs */
    bool starts_at_onsets;         /* the rest before them is cropped */
    bool is_node_view;             /* of a dataset on a graph */
    const eqf_dataset *graph_data; /* of a node view: that dataset, with all its runs and snapshots */
};

/* A field's standard deviation, or its magnitude if it is constant. */
static inline double eqf_get_variation(const eqf_field *field)
{
    return field->stddev > 0 ? field->stddev : field->mean != 0 ? fabs(field->mean) : 1;
}

static inline size_t eqf_get_snapshot_size(const eqf_run *run)
{
    return run->size / run->axes[0].count;
}

static inline double eqf_get_weight(const eqf_run *run, size_t field, size_t sample)
{
    return run->weights[field] ? run->weights[field][sample] : 1;
}

static inline double eqf_get_noise_scale(const eqf_field *field)
{
    return fmax(field->noise.sigma * (1 + field->noise.excess_ratio), field->noise.floor);
}

/* Whether the noise exceeds 1e-3 of the standard deviation, so that smoothing reduces the error. */
static inline bool eqf_is_noisy(const eqf_field *field)
{
    return field->stddev > 0 && field->noise.sigma > 1e-3 * field->stddev;
}

enum { EQF_MAX_NOISE_SIGMAS = 5 };

static inline bool eqf_noise_explains_negative_samples(const eqf_field *field)
{
    return field->min > -EQF_MAX_NOISE_SIGMAS * field->noise.sigma;
}

/* Whether the negative samples are also small against the signal, as for a concentration. */
static inline bool eqf_is_nonnegative_field(const eqf_field *field)
{
    return eqf_noise_explains_negative_samples(field) && -field->min < field->max / EQF_MAX_NOISE_SIGMAS;
}

/* The fields that are not inputs. */
static inline size_t eqf_count_outputs(const eqf_dataset *data)
{
    size_t count = 0;
    for (size_t f = 0; f < data->field_count; f++)
        count += !data->fields[f].is_input;
    return count;
}

static inline size_t eqf_count_inputs(const eqf_dataset *data)
{
    return data->field_count - eqf_count_outputs(data);
}

/* The index distance between neighboring samples along `axis`. */
static inline size_t eqf_get_axis_stride(const eqf_dataset *data, const eqf_run *run, size_t axis)
{
    size_t stride = 1;
    for (size_t a = axis + 1; a < EQF_MIN(data->axis_count, EQF_MAX_AXES); a++)
        stride *= run->axes[a].count;
    return stride;
}

/* Whether every coordinate is within EQF_UNIFORM_TOLERANCE * step of a uniform spacing. */
#define EQF_UNIFORM_TOLERANCE 1e-6
bool eqf_is_uniform_axis(eqf_axis axis);

/* The runs of one experiment. */
static inline size_t eqf_count_nodes(const eqf_dataset *data)
{
    return data->graph ? data->graph->nodes.count : 1;
}

/* eqf_dataset_from_columns, where the node column holds numbers from 1 if `graph` is not NULL. */
eqf_status eqf_create_dataset(eqf_dataset **out, const char *const *names, const double *const *columns,
                              size_t column_count, size_t row_count, const eqf_read_options *options,
                              const eqf_graph *graph);

size_t eqf_count_samples(const eqf_dataset *data);
bool eqf_varies_within_runs(const eqf_dataset *data, size_t column);
size_t eqf_get_max_axis_length(const eqf_dataset *data, size_t axis);

/* Shares the samples of `data`. The field and run arrays are copies, which the caller may modify. `arena` owns it. */
eqf_status eqf_create_dataset_view(eqf_dataset **out, const eqf_dataset *data, eqf_arena *arena);

/* The dataset for a search: fields with a large offset are centered, runs are split at gaps too wide to impute, and
 * unresolved first snapshots are omitted. The result shares memory with `data`, and is `data` itself if nothing
 * applies.
 */
eqf_status eqf_create_search_view(const eqf_dataset **out, const eqf_dataset *data, eqf_arena *arena);

/* Sets each field's range and noise, and the bandwidths. Call it after building or changing the runs. */
eqf_status eqf_estimate_dataset_noise(eqf_dataset *data);

#endif
