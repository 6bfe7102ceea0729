/* A sequence model in training, and its fit by the prediction-error method. */
#ifndef EQF_NEURAL_SEQUENCE_CANDIDATE_H
#define EQF_NEURAL_SEQUENCE_CANDIDATE_H

#include "neural/sequence/prediction_error.h"
#include "neural/sequence/training_grid.h"

/* Local minima can account for a smaller difference between two deviances. */
#define EQF_MAX_DEVIANCE_GAP 20.0
/* The prior of a segment's initial state is centered on its estimate, so it only damps the estimate's updates. */
#define EQF_INITIAL_STATE_VARIANCE 0.01
/* Of Adam on the dynamics, without a preconditioner. */
#define EQF_DYNAMICS_LEARNING_RATE 0.003
/* Levenberg-Marquardt costs rows * parameters^2. */
enum { EQF_MAX_GAUSS_NEWTON_PARAMETERS = 800 };
enum { EQF_NOISE_ITERATIONS = 2 };

typedef struct {
    const eqf_train_options *options;
    eqf_training_grids grids;
    double deadline;
    bool is_interrupted;
    eqf_arena *arena;
} eqf_sequence_training;

typedef struct eqf_sequence_candidate {
    eqf_sequence_model model;
    const struct eqf_sequence_candidate *linear; /* the linear model with the same states */
    eqf_kalman_smoother smoother;
    double deviance, damping, prior_scale;
    double *noise_momenta;
    const double *min_noise;
    double effective_count; /* of the networks' weights that the data determines */
    double score;           /* -2 log evidence, up to a constant */
} eqf_sequence_candidate;

/* What a round changes. */
typedef struct {
    double *parameters, *initial_states, *gains;
} eqf_sequence_checkpoint;

static inline bool eqf_uses_gauss_newton(const eqf_sequence_candidate *c)
{
    return c->model.dynamics_parameter_count <= EQF_MAX_GAUSS_NEWTON_PARAMETERS;
}

eqf_minibatch_options eqf_get_minibatch_options(const eqf_sequence_training *context, const eqf_sequence_candidate *c,
                                                size_t iteration_count, double learning_rate);

/* Linearizes the model, iterates on its noise levels, and sets the gains and c->deviance. */
eqf_status eqf_update_candidate_noise(eqf_sequence_candidate *c, size_t iteration_count);
/* A round improves the dynamics with the gains fixed, and then updates the noise. */
eqf_status eqf_run_training_rounds(eqf_sequence_candidate *c, eqf_sequence_training *context, size_t round_count);
double eqf_compute_penalized_deviance(const eqf_sequence_candidate *c);

eqf_status eqf_create_checkpoint(eqf_sequence_checkpoint *out, const eqf_sequence_candidate *c, eqf_arena *arena);
eqf_status eqf_restore_checkpoint(eqf_sequence_candidate *c, eqf_sequence_checkpoint source);

/* The Laplace approximation, with the Gauss-Newton matrix as the posterior precision. Sets c->model.precision_factor,
 * c->score and c->effective_count. */
eqf_status eqf_compute_weight_posterior(eqf_sequence_candidate *c, eqf_arena *arena);
/* Sets model->state_moments from the rows of `states`. */
eqf_status eqf_compute_state_moments(eqf_sequence_model *model, eqf_matrix states, eqf_arena *arena);

#endif
