/* A model's equations in the form that a network is trained on. */
#ifndef EQF_NEURAL_PINN_EQUATIONS_H
#define EQF_NEURAL_PINN_EQUATIONS_H

#include "neural/collocation_training.h"
#include "simulate/method_of_lines.h"

typedef struct {
    size_t field;               /* index in the signature */
    int order;                  /* in time */
    eqf_multi_index max_orders; /* its highest derivative along each axis, in any equation */
    const eqf_expr *rhs;        /* NULL if the field has no equation */
    bool is_multiplier;
} eqf_unknown_field;

typedef struct {
    const eqf_state_space_model *dynamics;
    eqf_variables outputs;             /* the fields that the network must supply: all but inputs and closed forms */
    eqf_unknown_field *unknown_fields; /* [output] */
    const eqf_expr **residuals;        /* of the first outputs, which are those with an equation */
    size_t equation_count;
    eqf_strings exogenous; /* the inputs, and their derivatives, that occur in the equations */
} eqf_pinn_equations;

eqf_status eqf_create_pinn_equations(eqf_pinn_equations *out, const eqf_state_space_model *dynamics, eqf_arena *arena);

/* A derivative of an input at a point, or of another field's initial condition. */
double eqf_evaluate_problem_jet(const eqf_problem *problem, eqf_jet jet, const double *point);

/* Fills the last rows of `points`, whose first rows are the coordinates, with the exogenous symbols' values. */
void eqf_fill_exogenous_values(eqf_matrix points, const eqf_pinn_equations *equations, const eqf_problem *problem);

/* The equations over the ansatz's whole domain, weighted so that a row approximates the relative error that it causes.
 * `residuals` are equations->residuals, possibly with constants substituted. */
eqf_status eqf_create_interior_set(eqf_collocation_set *out, const eqf_ansatz *ansatz,
                                   const eqf_pinn_equations *equations, const eqf_expr *const *residuals,
                                   const eqf_problem *problem, size_t point_count, eqf_arena *arena);

#endif
