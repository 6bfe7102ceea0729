/* Trains an ansatz on residual operators over box domains, with adaptive resampling of the collocation points. */
#ifndef EQF_NEURAL_COLLOCATION_TRAINING_H
#define EQF_NEURAL_COLLOCATION_TRAINING_H

#include "neural/residual_operator.h"

typedef struct eqf_collocation_set eqf_collocation_set;

/* A residual operator over a box of the inputs. Its weighted mean square is added to the cost. */
struct eqf_collocation_set {
    eqf_residual_batch batch;
    double *low, *high; /* [input] */
    double *weights;    /* [residual]; initially 1 */
    /* Fills in the exogenous symbols at new points, and may modify their coordinates. NULL if there are no such
     * symbols. */
    eqf_status (*fill_exogenous)(eqf_matrix points, const eqf_collocation_set *set);
    const void *context;
    bool has_fixed_points; /* the caller sets its points, which are not resampled */
    bool is_constraint;    /* may be enforced by an augmented Lagrangian */
    double mean_square;    /* weighted, at the last evaluation */
};

/* The box is initially center +- scale along each input. */
eqf_status eqf_create_collocation_set(eqf_collocation_set *out, const eqf_ansatz *ansatz,
                                      const eqf_expr *const *residuals, size_t residual_count, eqf_strings exogenous,
                                      size_t point_count, eqf_arena *arena);

/* Elements first_index..first_index + points.cols of a low-discrepancy sequence in a box; NULL bounds are the unit
 * cube. */
void eqf_sample_box(eqf_matrix points, const double *low, const double *high, size_t input_count, size_t first_index);

/* The same over center +- scale of each network input. */
void eqf_sample_input_domain(eqf_matrix points, const eqf_network *network);

typedef struct {
    eqf_ansatz *ansatz;
    eqf_collocation_set *sets;
    size_t set_count;
    /* If set, its mean_square replaces that of `sets` for selecting the best weights and for stopping. Not trained on.
     */
    eqf_collocation_set *validation_set;
    bool has_multipliers;         /* enforce constraints by an augmented Lagrangian instead of a plain penalty */
    const double *low, *high;     /* bounds on the ansatz's constants, or NULL */
    double target_error;          /* stop at this error */
    double flop_budget, deadline; /* limits (see eqf_estimate_collocation_flops); 0 for none */
    size_t max_steps;
    double min_improvement; /* stop when the last half of the steps reduced the error by less than this fraction */
    const eqf_progress *progress;
    const char *stage;
    double progress_fraction; /* for the progress report */
    unsigned long seed;
    /* Results. A second call resumes from them. */
    double error; /* square root of the summed mean squares at new points */
    double flop_count, damping;
    size_t step_count, sequence_index;
    eqf_stop_reason stop_reason; /* EQF_STOP_CONVERGED at target_error, EQF_STOP_CALLBACK on a stall,
                                    EQF_STOP_MAX_ITERATIONS at a budget */
} eqf_collocation_trainer;

/* Levenberg-Marquardt, or Adam followed by L-BFGS for large networks. Stores the best parameters in the ansatz. */
eqf_status eqf_train_ansatz(eqf_collocation_trainer *trainer);

/* A set's unweighted, unshifted residuals at its current points, [residual][point]. */
eqf_status eqf_compute_set_residuals(eqf_matrix *out, const eqf_collocation_set *set, const double *parameters,
                                     eqf_arena *arena);

/* The least-squares problem at the sets' current points. The arena holds its context. */
eqf_status eqf_create_training_problem(eqf_least_squares_problem *out, const eqf_collocation_trainer *trainer,
                                       eqf_arena *arena);

#endif
