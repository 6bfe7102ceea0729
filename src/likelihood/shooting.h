/* The likelihood of a PDE by shooting through the method of lines. The outer sensors give Dirichlet values. Since they
 * are noisy, these are local values like the initial profiles (errors-in-variables). */
#ifndef EQF_LIKELIHOOD_SHOOTING_H
#define EQF_LIKELIHOOD_SHOOTING_H

#include "likelihood/likelihood_ops.h"
#include "simulate/lane_batch.h"

/* The local error tolerance of the time integration. */
#define EQF_SHOOTING_TOLERANCE 1e-5

typedef struct {
    size_t field;
    int time_order;
    bool is_boundary, is_free;
    bool is_overwritten; /* a profile point on a boundary, which only shapes the interpolation */
    size_t first_sample; /* the solution up to this time index does not depend on the value */
    /* Its normal prior, which bounds what the sensors cannot see. A hidden field has none: its precision is 0. */
    double mean, precision;
} eqf_local_value;

/* A time range of one run, and a group of the layout. Its local values are the initial profiles, as [state][profile
 * point], and then the boundary values, as [field with boundaries][node][outer sensor]. */
typedef struct {
    const eqf_run *run;
    size_t first;
    eqf_problem problem;
    const double *elapsed;
    eqf_axis nodes; /* the elapsed times at which boundary values are estimated */
    eqf_axis profile_axes[EQF_MAX_AXES];
    size_t profile_size, *outer_sensors, outer_sensor_count;
    eqf_local_value *locals;
    size_t local_count;
    eqf_state_space_model system; /* a copy with its own parameter values */
    eqf_resolution resolution;
    eqf_semidiscretization scheme; /* its initial state is that of the last evaluation */
    eqf_lane_batch batch;
    eqf_mesh profile_mesh;    /* the scheme's, interpolating from the profile points */
    double *predictions;      /* [time][output][sensor], of the last evaluation */
    eqf_matrix sensitivities; /* [parameter or local value][prediction] */
    bool *is_cached;          /* [row of sensitivities]: it is valid near `cached_parameters` */
    double *cached_parameters;
} eqf_shooting_segment;

typedef struct {
    size_t field, column;
    /* As the last evaluation estimated them. The model's error adds only to the inner sensors' variance, so the outer
     * sensors' is at most the dataset's noise, and a wrong model cannot move the boundary values off the data. */
    double variance, outer_variance;
} eqf_shooting_output;

typedef struct {
    const eqf_state_space_model *system;
    const eqf_dataset *data;
    eqf_shooting_output *outputs;
    size_t output_count;
    bool *has_boundaries; /* [field] */
    eqf_shooting_segment *segments;
    eqf_parameter_layout layout;
} eqf_shooting_problem;

/* Its context is an eqf_shooting_problem. The noise variances are profiled out. */
extern const eqf_likelihood_ops eqf_shooting_likelihood;

/* The row, in a segment's information block, of the first boundary value of `field`. */
static inline size_t eqf_get_first_boundary_row(const eqf_shooting_problem *shooting,
                                                const eqf_shooting_segment *segment, size_t field)
{
    size_t row = shooting->layout.shared_count + shooting->system->state_count * segment->profile_size;
    for (size_t f = 0; f < field; f++)
        row += shooting->has_boundaries[f] * segment->nodes.count * segment->outer_sensor_count;
    return row;
}

/* Whether a differential field has no column. */
bool eqf_has_hidden_field(const eqf_state_space_model *system, const eqf_dataset *data);

/* Splits the runs into segments with a bounded node count, which makes the cost linear in their length. `frequency` is
 * a lower bound on the typical rate of change. */
eqf_status eqf_create_shooting_problem(eqf_shooting_problem *out, const eqf_state_space_model *system,
                                       const eqf_dataset *data, double frequency, eqf_arena *arena);

/* Builds the meshes, `refinement` times as fine as the profile points, and tunes their dissipation to `values`. */
eqf_status eqf_discretize_shooting_problem(eqf_shooting_problem *shooting, const double *values, double refinement,
                                           eqf_arena *arena);

/* Fails, naming the term, if the model is ill-posed at the initial state of a segment, as last evaluated. */
eqf_status eqf_check_shooting_well_posedness(const eqf_shooting_problem *shooting);

/* Caches the sensitivities to the local values from a segment with the same solution, unless it has other local values.
 */
void eqf_share_local_sensitivities(eqf_shooting_segment *segment, const eqf_shooting_segment *source,
                                   const double *parameters);

/* Prediction minus measurement at one sensor and time, times the root of the weight, which goes to *root_weight. */
double eqf_get_shooting_residual(double *root_weight, const eqf_shooting_problem *shooting,
                                 const eqf_shooting_segment *segment, size_t prediction_index);

/* One output's residuals, as a series for each inner sensor in turn, with NaN where they are missing. Unless
 * `parameter` is SIZE_MAX, each is multiplied by its sensitivity to that parameter. */
eqf_status eqf_collect_shooting_residuals(double **out, size_t *count, const eqf_shooting_problem *problem,
                                          size_t output, size_t parameter, eqf_arena *arena);

/* The Gram matrix of the parameters' whitened sensitivities and then the residual, with the local values projected out.
 * It eliminates them in `information`. The last diagonal entry keeps the part that they would absorb. */
eqf_status eqf_reduce_shooting_information(eqf_matrix *out, eqf_information *information, eqf_arena *arena);

/* No smaller variance is estimated, because of rounding and the error of the time integration. */
static inline double eqf_get_min_shooting_variance(const eqf_field *field)
{
    return pow(fmax(field->noise.floor, EQF_SHOOTING_TOLERANCE * field->stddev), 2);
}

#endif
