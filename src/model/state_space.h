/* A model as a state-space system
 *
 *     M dx = f(t, x, x(t - lag), u, p) dt + G(t, x, u, p) dW,    y = h(t, x, u, p),
 *
 * where M is the identity with its algebraic rows zeroed. Estimation, simulation and export all start from it. */
#ifndef EQF_MODEL_STATE_SPACE_H
#define EQF_MODEL_STATE_SPACE_H

#include "data/dataset.h"
#include "model/model.h"

/* A field's time order is 1 to EQF_MAX_TIME_ORDER, or one of these. */
enum { EQF_EXOGENOUS = -1 /* an exogenous input */, EQF_ALGEBRAIC = 0 };

/* The variables of a system. Problems and predictions use the same field indices. */
typedef struct {
    eqf_variables variables;
    const int *orders;                   /* [field] */
    size_t boundary_width[EQF_MAX_AXES]; /* samples required at each boundary of each space axis */
} eqf_signature;

/* Whether no field has a time derivative, so that the system is a boundary-value problem. */
static inline bool eqf_is_steady(const eqf_signature *signature)
{
    return signature->orders[0] == EQF_ALGEBRAIC;
}

typedef struct {
    /* By the field's order: its highest time derivative = rhs, or 0 = rhs. NULL for an input. Derivative names are
     * canonical, u_next is spelled u_t, and the diffusion term is its amplitude times one of `noise_names`. */
    const eqf_expr *rhs;
    /* The explicit solution of an algebraic field, in terms of the states and inputs; else NULL. */
    const eqf_expr *closed_form;
    /* `rhs` in terms of the states and inputs. NULL for an input or a field with a closed form. */
    const eqf_expr *reduced_rhs;
    /* A Lagrange multiplier, such as pressure: `rhs` is a constraint on other fields, whose equations hold its
     * gradient. */
    bool is_multiplier;
} eqf_field_equation;

/* One component of x: a field, or a time derivative of it below its order. */
typedef struct {
    size_t field;
    int time_order;
    const char *name;
    const eqf_expr *rhs; /* linear in `noise_names` */
    bool is_algebraic;
    const eqf_expr *initial; /* its initial condition in constants and inputs; NULL if that is free in each run */
} eqf_state_variable;

/* An eqf_impact, with the indices of its two states. */
typedef struct {
    size_t position, velocity;
    double level, side, restitution, standard_error;
} eqf_state_impact;

typedef struct {
    eqf_signature signature;       /* differential fields in the model's order, then algebraic fields, then inputs */
    eqf_field_equation *equations; /* [field] */
    eqf_state_variable *states;
    size_t state_count;
    /* Algebraic equations that define no field: conservation laws, which the differential equations should preserve. */
    const eqf_expr **invariants;
    size_t invariant_count;
    eqf_strings parameter_names;       /* p: the constants without a value, which stay symbols */
    eqf_model_parameter *parameters;   /* [parameter]: their bounds */
    eqf_strings noise_names;           /* the symbols for dW/dt, one for each equation with a diffusion term */
    eqf_interpolation *interpolations; /* [field]: of an input; EQF_INTERPOLATION_COUNT where the model stores none */
    bool is_discrete;                  /* x_next = f + G w, with w standard normal */
    bool has_delay;
    eqf_state_impact *impacts; /* simulation applies them; estimation needs data that is split at them */
    size_t impact_count;
} eqf_state_space_model;

/* With `data`, the axes are the dataset's, and a column without an equation is an input. Otherwise they are inferred
 * from the derivatives and from `setup` (domain, drive), which may also be NULL. The result may alias the model. */
eqf_status eqf_create_state_space_model(eqf_state_space_model *out, const eqf_model *model, const eqf_dataset *data,
                                        const json_t *setup, eqf_arena *arena);

/* The same with every named constant as a parameter. A value that it has in `form` is kept as its initial guess. */
eqf_status eqf_create_unbound_system(eqf_state_space_model *out, const eqf_model *form, const eqf_dataset *data,
                                     eqf_arena *arena);

bool eqf_has_explicit_time(const eqf_state_space_model *system);

/* Whether a term has both the time and a state, and so is more than a forcing. */
bool eqf_has_time_varying_coefficient(const eqf_state_space_model *system);

/* Whether every right-hand side is affine in the states and their delayed values, and there are no impacts. */
bool eqf_is_linear_system(const eqf_state_space_model *system);

/* The index of the state called `name`, or system->state_count. */
size_t eqf_find_state(const eqf_state_space_model *system, const char *name);

/* The last step of creation: sets the closed forms, the reduced right-hand sides, the states and the boundary widths.
 */
eqf_status eqf_reduce_to_first_order(eqf_state_space_model *system, eqf_arena *arena);

/* Raises the boundary widths to what the spatial derivatives in `e` require. */
void eqf_extend_boundary_width(eqf_signature *signature, const eqf_expr *e);

/* Component `jet` of a field whose time derivative of `order` is `rhs`. */
eqf_state_variable eqf_create_state_variable(eqf_jet jet, int order, const eqf_expr *rhs,
                                             const eqf_variables *variables, eqf_arena *arena);

/* Fails, naming the first, if any constant has no value. */
eqf_status eqf_require_constants(const eqf_state_space_model *system);

/* Fails, naming the feature and `subject`, if the system is stochastic, delayed, discrete or above `max_order`. */
eqf_status eqf_require_differential_equations(const eqf_state_space_model *system, int max_order, const char *subject);

/* h for one field: its closed form, or its own symbol. */
const eqf_expr *eqf_get_observation(const eqf_state_space_model *system, size_t field, eqf_arena *arena);

/* The index of the dataset field with the same name as `field`, or data->field_count. */
size_t eqf_find_measured_field(const eqf_signature *signature, size_t field, const eqf_dataset *data);

#endif
