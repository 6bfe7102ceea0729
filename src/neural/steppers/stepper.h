/* A neural time-stepper: subnetworks, a formula that maps their outputs to the right-hand side, and an integration
 * scheme. All quantities are in the data's units. */
#ifndef EQF_NEURAL_STEPPERS_STEPPER_H
#define EQF_NEURAL_STEPPERS_STEPPER_H

#include "neural/model_type.h"
#include "autodiff/network.h"
#include "autodiff/taylor_series.h"
#include "integrate/runge_kutta.h"

/* The right-hand-side formula uses complex arithmetic, for complex-step differentiation. It is not an expression map,
 * since the expressions that invert a Lagrangian's mass matrix grow exponentially with its size. */
typedef double _Complex eqf_complex;

enum { EQF_MAX_SUBNETWORKS = 3 };
/* Levenberg-Marquardt stores weight_count^2 matrices, which take about 1 GB at this size, and its sensitivities cost
 * state_count^2 * weight_count for each evaluation. Larger steppers are trained on minibatches. */
enum { EQF_MAX_GAUSS_NEWTON_WEIGHTS = 6000, EQF_MAX_GAUSS_NEWTON_STATES = 24 };

typedef struct eqf_neural_dynamics eqf_neural_dynamics;

/* Arguments of the formula at one grid point and time. */
typedef struct {
    const eqf_complex *features;
    const eqf_complex *outputs;           /* per subnetwork: [partial][output] */
    const eqf_complex *scalar_parameters; /* trainable scalars outside the networks; initialized to 0 and of order 1 */
    eqf_complex *workspace;               /* as long as `outputs` */
} eqf_point_values;

typedef struct eqf_stepper_ops {
    const eqf_integrator_ops *method; /* explicit */
    bool has_fixed_step;              /* a discrete map, defined only at the sampling interval */
    bool is_multistep;                /* `method` only starts the third-order Adams-Bashforth method */
    bool has_input_derivatives;       /* the inputs' time derivatives are features */
    bool has_conjugate_pairs;         /* the states are positions and momenta */
    /* Adds the subnetworks with eqf_add_subnetwork, and sets `scalar_parameter_count`. */
    eqf_status (*build_networks)(eqf_neural_dynamics *stepper, eqf_arena *arena);
    void (*compute_rhs)(eqf_complex *rhs, const eqf_neural_dynamics *stepper, eqf_point_values point);
    const char *diagnosis; /* likely cause of a poor fit; may be NULL */
} eqf_stepper_ops;

/* A network, its input features, and the partial derivatives of its outputs that the formula uses. */
typedef struct {
    eqf_network network;
    const size_t *features;
    const eqf_partial *partials; /* NULL for the values alone */
    size_t partial_count;
    size_t first_output, first_weight;
} eqf_subnetwork;

typedef struct {
    size_t position, momentum;
    double velocity_scale; /* regression coefficient of the position's time derivative on the momentum */
} eqf_conjugate_pair;

/* The states are the fields, and their time derivatives if time_order = 2. The networks give the derivative of every
 * state, so the latter are latent states, and not a reduction to first order. The features are the states, the inputs,
 * the inputs' time derivatives, and the spatial derivatives: [field][axis][order]. */
struct eqf_neural_dynamics {
    const eqf_neural_model_type *model_type;
    eqf_variables variables; /* the fields, then the inputs */
    size_t field_count, input_count, space_axis_count;
    size_t time_order, space_order; /* highest derivative in time, and along each space axis */
    size_t width, depth;
    bool exceeds_budget; /* Levenberg-Marquardt would exceed the operation budget; not saved */
    double step, spacing[EQF_MAX_AXES];
    size_t state_count, feature_count;
    eqf_scaling *scalings;     /* [feature] */
    double *rhs_scales;        /* [state] */
    eqf_conjugate_pair *pairs; /* state_count / 2 entries, if has_conjugate_pairs */
    eqf_subnetwork subnetworks[EQF_MAX_SUBNETWORKS];
    size_t subnetwork_count, output_count, scalar_parameter_count;
    double *weights; /* each subnetwork's, then the scalar parameters */
    size_t weight_count;
};

static inline const eqf_stepper_ops *eqf_get_stepper_ops(const eqf_neural_dynamics *s)
{
    return s->model_type->stepper;
}

static inline bool eqf_has_many_states(const eqf_neural_dynamics *s)
{
    return s->exceeds_budget || s->state_count > EQF_MAX_GAUSS_NEWTON_STATES;
}

static inline bool eqf_needs_minibatches(const eqf_neural_dynamics *s)
{
    return s->weight_count > EQF_MAX_GAUSS_NEWTON_WEIGHTS || eqf_has_many_states(s);
}

static inline size_t eqf_get_spatial_feature_offset(const eqf_neural_dynamics *s)
{
    return s->state_count + s->input_count * (eqf_get_stepper_ops(s)->has_input_derivatives ? 2 : 1);
}

/* Neighbors on each side of a stencil: enough for fourth-order finite differences. */
static inline size_t eqf_get_stencil_radius(const eqf_neural_dynamics *s)
{
    return s->space_order / 2 + 1;
}

/* The field or input of a feature, and its derivative orders. */
eqf_jet eqf_get_feature_jet(const eqf_neural_dynamics *stepper, size_t feature);

/* First-order estimate of the mean state change over `duration`, in standard deviations. */
double eqf_estimate_state_change(const eqf_neural_dynamics *stepper, double duration);

/* Computes state_count and feature_count from the field, input and axis counts and the orders; allocates the scales. */
eqf_status eqf_initialize_stepper_layout(eqf_neural_dynamics *stepper, eqf_arena *arena);
/* Creates the subnetworks with zero weights. The scales must be set. */
eqf_status eqf_build_stepper(eqf_neural_dynamics *stepper, eqf_arena *arena);

typedef struct {
    size_t feature_count, output_count;
    const double *scales;   /* [output], or NULL for 1 */
    const size_t *features; /* NULL for consecutive ones from first_feature */
    size_t first_feature;
    bool is_linear;
} eqf_subnetwork_options;

/* For build_networks callbacks: appends to stepper->subnetworks. */
eqf_status eqf_add_subnetwork(eqf_neural_dynamics *stepper, eqf_subnetwork_options options, eqf_arena *arena);
/* Replaces a subnetwork's output by its gradient with respect to its first `input_count` inputs. */
eqf_status eqf_request_input_gradient(eqf_subnetwork *subnetwork, size_t input_count, eqf_arena *arena);
/* Adds a linear map from all features to all right-hand sides, so that linear terms extrapolate exactly. */
eqf_status eqf_add_linear_subnetwork(eqf_neural_dynamics *stepper, eqf_arena *arena);
/* Default architecture: one dense network in parallel with that linear map. */
eqf_status eqf_build_default_networks(eqf_neural_dynamics *stepper, eqf_arena *arena);

/* Default formula: each right-hand side is the sum of the subnetworks' outputs for that state. */
void eqf_sum_subnetwork_outputs(eqf_complex *rhs, const eqf_neural_dynamics *stepper, eqf_point_values point);

/* Serialization of the model file's "body". */
eqf_status eqf_save_stepper(json_t **out, const eqf_neural_dynamics *stepper, eqf_arena *arena);
eqf_status eqf_load_stepper(eqf_neural_dynamics *out, const json_t *body, eqf_arena *arena);

/* Callbacks shared by all time-stepper descriptors. */
eqf_status eqf_train_stepper(eqf_training_result *out, const eqf_training_request *request, eqf_arena *arena);
eqf_status eqf_create_stepper_predictor(struct eqf_predictor *out, const json_t *body, eqf_arena *arena);
eqf_status eqf_evaluate_stepper_rhs(double *const *out, int *order, const json_t *body, const eqf_dataset *data,
                                    size_t run);
#define EQF_TIME_STEPPER(...)                                                                                          \
    .accepts_any_initial_condition = true, .train = eqf_train_stepper,                                                 \
    .create_predictor = eqf_create_stepper_predictor, .stepper = &(const eqf_stepper_ops)                              \
    {                                                                                                                  \
        __VA_ARGS__                                                                                                    \
    }

#endif
