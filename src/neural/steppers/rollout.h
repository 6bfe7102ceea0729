/* A stepper on a batch of windows, as a vector field with forward sensitivities. */
#ifndef EQF_NEURAL_STEPPERS_ROLLOUT_H
#define EQF_NEURAL_STEPPERS_ROLLOUT_H

#include "integrate/runge_kutta.h"
#include "neural/steppers/batch.h"
#include "neural/steppers/rhs.h"

enum { EQF_ADAMS_ORDER = 3 };
/* A step of size 1 from the current time, over which the field is the time derivative. */
#define EQF_UNIT_STEP SIZE_MAX

/* Each window has its own step sizes, so the field's time runs from 0 to 1 over the current step. For one thread. */
typedef struct {
    /* [point * state_count + state][column]. Column 0 holds the values, and any others the derivatives by the weights
     * and then by directions that the caller seeds. The pointer changes with every step. */
    eqf_matrix state;
    size_t step; /* the number of completed steps */
    size_t selected_step;
    double stiffness; /* the scaled state Jacobian's infinity norm in the last evaluation; 0 without sensitivities */
    const eqf_batch *batch;
    eqf_stepper_map rhs;
    eqf_vector_field field;
    eqf_step_workspace workspace;
    double *past_rhs[EQF_ADAMS_ORDER - 1];         /* of the field, at the preceding steps */
    double *times, *step_sizes, *exogenous_values; /* [window], [window] and [exogenous value] */
    bool has_exogenous_values;                     /* they are those of `times` */
    eqf_matrix lanes;                              /* [each operand of `rhs`, then each output][lane] */
    eqf_operand *operands;
    double *point_operands; /* a workspace for the operands of one point of the batch */
} eqf_rollout;

/* Sized for the largest of `batches` with `column_count` columns. `out` must not move. */
eqf_status eqf_create_rollout(eqf_rollout *out, const eqf_neural_dynamics *stepper, const eqf_batch *batches,
                              size_t batch_count, size_t column_count, eqf_arena *arena);

/* The state is zeroed, for the caller to fill. */
void eqf_begin_rollout(eqf_rollout *rollout, const eqf_batch *batch, const double *weights, size_t column_count);

/* The time derivative of the current state, valid until the next call. */
eqf_matrix eqf_evaluate_rollout_rhs(eqf_rollout *rollout);

void eqf_advance_rollout(eqf_rollout *rollout);

/* For reverse mode, which keeps the states itself. Selects the step, or EQF_UNIT_STEP, that the field refers to. */
void eqf_select_rollout_step(eqf_rollout *rollout, size_t step);
/* The transposed Jacobian of the field at (t, state) times `adjoints`. `gradient`, of the weights, may be NULL. */
void eqf_add_field_adjoints(double *state_adjoints, double *gradient, eqf_rollout *rollout, double t,
                            const double *state, const double *adjoints);
/* The weights of a point's last EQF_ADAMS_ORDER fields in the current step. `out` stays 0 after its window's end. */
void eqf_compute_adams_weights(double *out, const eqf_rollout *rollout, size_t point);

#endif
