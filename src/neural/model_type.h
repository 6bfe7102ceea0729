/* A trainable model type: one descriptor, and one entry in the table of model_type.c. */
#ifndef EQF_NEURAL_MODEL_TYPE_H
#define EQF_NEURAL_MODEL_TYPE_H

#include "base/document.h"
#include "data/dataset.h"

#include <eqfind/train.h>

struct eqf_predictor;
struct eqf_sequence_ops;
struct eqf_spatial_ops;
struct eqf_stepper_ops;
typedef struct eqf_neural_model_type eqf_neural_model_type;

/* The data and options of one training call. */
typedef struct {
    const eqf_dataset *data;
    /* `data` partitioned by whole snapshots, with the same runs, for training and early stopping. A run of
     * validation_data may be empty. */
    const eqf_dataset *training_data, *validation_data;
    eqf_train_options options; /* `seconds` is positive, and `equation` is set if the model needs one */
    const eqf_neural_model_type *model_type;
} eqf_training_request;

typedef struct {
    json_t *body;           /* an object with all that create_predictor needs; the arena owns it */
    size_t parameter_count; /* number of fitted parameters */
    bool is_stopped_early;  /* by the time limit or by the user */
    eqf_strings notes;      /* messages for the user, as sentences */
} eqf_training_result;

/* What `discover` found about a system. */
enum {
    EQF_ANY_SYSTEM = 1,
    EQF_HIDDEN_STATE_SYSTEM = 2, /* it has a hidden state, a delay or an order above one, or no equation was found */
    EQF_STOCHASTIC_SYSTEM = 4,   /* it has process noise */
    EQF_GRAPH_SYSTEM = 8,
    EQF_FIELD_SYSTEM = 16,       /* it has space axes */
    EQF_LOCAL_FIELD_SYSTEM = 32, /* it has space axes, and no Lagrange multiplier, which acts at a distance */
};

/* A model is represented by its serialized body: `train` writes it and the other operations read it, so saving cannot
 * change a prediction. */
struct eqf_neural_model_type {
    const char *name, *summary;
    const char *interpretability;       /* what can be extracted from the model, in a few words */
    bool accepts_any_initial_condition; /* it can predict from an initial condition outside the training data */
    bool needs_equation;
    /* A union of EQF_..._SYSTEM. `compare` includes the model by default for a system with any of these properties, if
     * check_dataset passes. */
    unsigned default_for;
    /* Fails with EQF_BAD_INPUT if the model cannot represent the data. NULL accepts any dataset. */
    eqf_status (*check_dataset)(const eqf_dataset *data);
    eqf_status (*train)(eqf_training_result *out, const eqf_training_request *request, eqf_arena *arena);
    /* The body may come from a corrupt file. It outlives the predictor. */
    eqf_status (*create_predictor)(struct eqf_predictor *out, const json_t *body, eqf_arena *arena);
    /* Optional: the learned time derivative, of order `*order`, at each sample of a run of smooth data with the
     * training data's fields. `out` is [field][sample], prefilled with NaN, which remains where the derivative is
     * undefined. */
    eqf_status (*evaluate_rhs)(double *const *out, int *order, const json_t *body, const eqf_dataset *probe,
                               size_t run);
    const struct eqf_stepper_ops *stepper;   /* NULL unless it is a time-stepper */
    const struct eqf_sequence_ops *sequence; /* NULL unless it is a sequence model */
    const struct eqf_spatial_ops *spatial;   /* NULL unless it is a network on a graph or a grid */
};

/* The direct-solution and hidden-physics models. */
extern const eqf_neural_model_type eqf_plain_model, eqf_autodiff_model, eqf_pinn_model, eqf_hidden_quantity_model,
    eqf_hidden_physics_model;
/* The time-steppers. docs/time-steppers.md gives the formula of each. */
extern const eqf_neural_model_type eqf_direct_stepper, eqf_residual_stepper, eqf_euler_stepper, eqf_multistep_stepper,
    eqf_node_stepper, eqf_state_space_stepper, eqf_ncde_stepper, eqf_hamiltonian_stepper, eqf_lagrangian_stepper,
    eqf_potential_stepper, eqf_stencil_stepper;
/* The networks whose weights all sites of a graph or a grid share. See docs/spatial-networks.md. */
extern const eqf_neural_model_type eqf_graph_model, eqf_md_rnn_model, eqf_clifford_model;
/* The models with hidden states or noise, of docs/sequence-models.md. */
extern const eqf_neural_model_type eqf_latent_node_model, eqf_deep_markov_model, eqf_bayesian_node_model,
    eqf_neural_sde_model, eqf_ct_rnn_model;

/* NULL if index is out of range. */
const eqf_neural_model_type *eqf_get_neural_model_type(size_t index);
eqf_status eqf_find_neural_model_type(const eqf_neural_model_type **out, const char *name);

/* Checks that the model type supports the data, and trains it. */
eqf_status eqf_train_neural_model(eqf_training_result *out, const eqf_neural_model_type *model_type,
                                  const eqf_dataset *data, const eqf_train_options *options, eqf_arena *arena);

/* The file: {"format": 1, "network": NAME, "parameters": N, "notes": [...], "body": {...}}. The arena owns it. */
eqf_status eqf_create_network_document(json_t **out, const eqf_neural_model_type *model_type,
                                       const eqf_training_result *result, eqf_arena *arena);
bool eqf_is_network_document(const json_t *document);
eqf_status eqf_create_network_predictor(struct eqf_predictor *out, const json_t *document, eqf_arena *arena);

#endif
