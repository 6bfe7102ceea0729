/* A neural state-space model on a tape: dz = f(z, u) dt + g(z, u) dW and y = h(z, u) + e. The state z has one entry for
 * each field, and then the hidden states. Fields and inputs are standardized, and time is in units of time_scale. */
#ifndef EQF_NEURAL_SEQUENCE_SEQUENCE_MODEL_H
#define EQF_NEURAL_SEQUENCE_SEQUENCE_MODEL_H

#include "integrate/tape_steps.h"
#include "neural/model_type.h"
#include "neural/network_body.h"

typedef struct eqf_sequence_model eqf_sequence_model;

typedef struct eqf_sequence_ops {
    bool is_map;            /* one Euler step at the sampling interval; otherwise RK4 at any times */
    bool has_hidden_states; /* their number is selected by the evidence */
    bool has_decoder;       /* y = z[fields] + decoder(hidden states, u); otherwise y = z[fields] */
    bool has_encoder;       /* a recurrent inference network, trained on the evidence lower bound */
    bool is_stochastic;     /* g is a network; otherwise it is a constant, which stands for the model's error */
    bool is_probabilistic;  /* it keeps the posterior of its weights, and draws predictive samples */
    /* Optional. The default drift is linear(features) + network(features), where the features are z and u. */
    void (*add_drift_parameters)(eqf_sequence_model *model);
    eqf_tensor *(*record_drift)(const eqf_sequence_model *model, eqf_tensor *features);
    eqf_activation *activation; /* of the drift's network; NULL selects the default */
} eqf_sequence_ops;

/* The parameters are those of the drift and the decoder (the dynamics), of the noise, and of the encoder. */
struct eqf_sequence_model {
    const eqf_neural_model_type *model_type;
    eqf_network_variables variables;
    size_t hidden_count, width, depth; /* width 0 gives a linear model with constant noise */
    double step, time_scale;           /* the longest step, and the unit of time; both in the data's units */
    /* Set by eqf_build_sequence_model: */
    size_t state_count, dynamics_parameter_count;
    eqf_parameter_layout layout;
    eqf_dense_layer linear, extra_drift; /* extra_drift is for add_drift_parameters */
    eqf_mlp drift, decoder, diffusion;
    size_t noise_offset, diffusion_offset; /* of the logarithms of e's standard deviations, and of g's factors */
    size_t encoder_offset;
    eqf_gru_cell encoder;
    eqf_dense_layer initial_posterior, step_posterior;
    /* Set by training: */
    double *parameters;
    eqf_matrix state_moments;    /* the mean of z over the training data, then its covariance: [1 + state][state] */
    eqf_matrix precision_factor; /* Cholesky factor of the dynamics' posterior precision; data is NULL if absent */
};

static inline const eqf_sequence_ops *eqf_get_sequence_ops(const eqf_sequence_model *model)
{
    return model->model_type->sequence;
}

/* One interval of a time grid for each column. */
typedef struct {
    eqf_tensor *step_sizes;
    eqf_tensor *inputs[3];        /* at the start, the middle and the end */
    eqf_tensor *values, *weights; /* the measurements at the start; a missing one has weight 0 */
} eqf_interval_batch;

void eqf_build_sequence_model(eqf_sequence_model *model, eqf_arena *arena);

typedef eqf_tensor *eqf_state_function(const eqf_sequence_model *model, eqf_tensor *state,
                                       const eqf_interval_batch *intervals);
/* The state at the end of the interval, without noise; then h and log g at its start. */
eqf_state_function eqf_record_transition, eqf_record_observation, eqf_record_log_diffusion;
/* f, with the inputs at the start of the interval. */
eqf_state_function eqf_record_state_derivative;

eqf_status eqf_save_sequence_model(json_t **out, const eqf_sequence_model *model, eqf_arena *arena);
eqf_status eqf_load_sequence_model(eqf_sequence_model *out, const json_t *body, eqf_arena *arena);

/* Callbacks shared by the descriptors. */
eqf_status eqf_train_sequence_model(eqf_training_result *out, const eqf_training_request *request, eqf_arena *arena);
eqf_status eqf_create_sequence_predictor(struct eqf_predictor *out, const json_t *body, eqf_arena *arena);
eqf_status eqf_evaluate_sequence_rhs(double *const *out, int *order, const json_t *body, const eqf_dataset *data,
                                     size_t run);
#define EQF_SEQUENCE_MODEL(...)                                                                                        \
    .accepts_any_initial_condition = true, .check_dataset = eqf_require_ode, .train = eqf_train_sequence_model,        \
    .create_predictor = eqf_create_sequence_predictor, .sequence = &(const eqf_sequence_ops)                           \
    {                                                                                                                  \
        __VA_ARGS__                                                                                                    \
    }

#endif
