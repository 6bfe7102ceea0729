/* State of a model comparison, and the functions that compute it. */
#ifndef EQF_API_COMPARE_H
#define EQF_API_COMPARE_H

#include "data/resets.h"
#include "neural/model_type.h"
#include "simulate/posterior_sampler.h"

#include <eqfind/compare.h>

/* Role of a snapshot. The first three are scored; the prefix of a test run only determines its initial condition. */
typedef enum {
    EQF_INTERPOLATION_SNAPSHOT,
    EQF_FORECAST_SNAPSHOT,
    EQF_TEST_RUN_SNAPSHOT,
    EQF_PREFIX_SNAPSHOT,
    EQF_TRAINING_SNAPSHOT
} eqf_snapshot_role;
enum { EQF_SCORE_COUNT = EQF_PREFIX_SNAPSHOT, EQF_HORIZON_BIN_COUNT = 24, EQF_SMALLER_SIZE_COUNT = 2 };

typedef struct {
    const eqf_dataset *dataset;
    const eqf_dataset *training; /* excludes the test runs, which are the last runs */
    const eqf_dataset *observed; /* same runs as dataset, restricted to training snapshots and test-run prefixes */
    size_t snapshot_counts[EQF_TRAINING_SNAPSHOT + 1];
    size_t boundary_width[EQF_MAX_AXES]; /* boundary samples per axis that every model receives as boundary values */
    double horizon;                      /* restart interval of simulations of a chaotic system; otherwise 0 */
    eqf_pieces pieces;                   /* between the impacts and jumps of `dataset`, if the equation has any */
    double fit_deadline; /* monotonic time at which optional fits of initial conditions end; 0 for none */
    uint64_t
        scoring_budget; /* a network's operations to fit initial conditions, or for a PINN to forecast; 0 for none */
} eqf_data_split;

eqf_status eqf_split_data(eqf_data_split *out, const eqf_dataset *data, eqf_arena *arena);
/* The training data as `discover` would read it from a file. Without space axes, held-out samples stay as missing
 * values, since the searches for maps, delays and jumps need the original time steps. */
eqf_status eqf_create_discovery_data(const eqf_dataset **out, const eqf_data_split *split, eqf_arena *arena);
eqf_snapshot_role eqf_get_snapshot_role(const eqf_dataset *dataset, size_t run, size_t time_index);

/* The grid index in the middle of the first run's space axes. */
size_t eqf_get_central_point(const eqf_dataset *dataset);

#define EQF_COVERAGE_LEVEL 0.95

/* Means over held-out values; NaN if there are none. A model without a predictive distribution has no coverage. */
typedef struct {
    double coverage, crps; /* the latter over the standard deviation of each field */
} eqf_interval_scores;

typedef struct {
    double errors[EQF_SCORE_COUNT];               /* NaN if the subset is empty or the prediction failed */
    double horizon_errors[EQF_HORIZON_BIN_COUNT]; /* by equal fractions of a training run's time span; NaN likewise */
    double **predictions; /* first run: [dataset field][sample], NULL for a field that is not predicted */
    eqf_interval_scores intervals[EQF_SCORE_COUNT], pooled_intervals;
    eqf_matrix
        *bands; /* NULL or [dataset field]: the interval at the central point of the first run, as [side][time] */
    const char *failure; /* message of the first failed prediction, or NULL */
    eqf_strings notes;
} eqf_scores;

eqf_scores eqf_create_empty_scores(void);
/* `posterior` is NULL for a network. A failed prediction leaves its scores NaN and sets out->failure; only
 * EQF_NO_MEMORY is returned as an error. */
eqf_status eqf_score_predictor(eqf_scores *out, const eqf_predictor *predictor, const eqf_equation_posterior *posterior,
                               bool supports_any_initial_condition, const eqf_data_split *split,
                               const eqf_solver_options *options, eqf_arena *arena);

/* The snapshots of a run from `first` on that are predicted from one initial condition. */
typedef struct {
    size_t run, first;
    eqf_problem problem;
    eqf_prediction prediction;
    eqf_matrix initial_factor; /* see eqf_equation_posterior */
    bool is_expensive;         /* the usual number of samples would exceed the scoring budget */
} eqf_scored_segment;

typedef struct {
    const eqf_data_split *split;
    const eqf_predictor *predictor;
    const eqf_equation_posterior *posterior; /* NULL for a network */
    const eqf_scored_segment *segments;
    size_t segment_count;
    bool is_shooting; /* the problems have no initial or boundary values */
    uint64_t seed;
} eqf_interval_task;

/* Adds the interval scores and the bands to `scores`, which has the errors. */
eqf_status eqf_score_intervals(eqf_scores *scores, const eqf_interval_task *task, eqf_arena *arena);

/* Relative error of the learned rhs against the equation's: out[0] inside the data range, out[1] outside; NaN if
 * undefined. */
eqf_status eqf_compute_rhs_errors(double out[2], const eqf_neural_model_type *model_type, const json_t *body,
                                  const eqf_model *equation, const eqf_dataset *training);

typedef struct {
    size_t parameter_count;
    double errors[EQF_SCORE_COUNT];
} eqf_sized_scores;

typedef struct {
    const char *name, *interpretability;
    const eqf_neural_model_type *model_type; /* NULL for the closed-form model */
    eqf_training_result trained;
    bool has_predictor; /* predictor is initialized */
    eqf_predictor predictor;
    double seconds, rhs_errors[2];
    eqf_scores scores;
    eqf_sized_scores smaller[EQF_SMALLER_SIZE_COUNT];
    size_t smaller_count;
    eqf_arena arena; /* of the network and the scores */
} eqf_compared_model;

struct eqf_comparison {
    eqf_arena arena;
    eqf_data_split split;
    const eqf_model *equation;        /* NULL if discovery failed */
    eqf_equation_posterior posterior; /* of the equation, if the closed form has a predictor */
    double noise;                     /* relative error expected from measurement noise alone */
    double deadline;                  /* in monotonic time; infinite if there is no time limit */
    bool has_budget;                  /* of operations: no option sets the effort */
    eqf_compared_model *models;
    size_t model_count;
};

/* Human-readable table, as [row][column] with the header first, and the accompanying text. */
typedef struct {
    const char **cells;
    size_t row_count, column_count;
    const char *split, *equations;
    eqf_strings notes;
} eqf_comparison_summary;

eqf_status eqf_summarize_comparison(eqf_comparison_summary *summary, const eqf_comparison *comparison,
                                    eqf_arena *arena);

#endif
