/* The models from which the shooting search starts. Their coefficients are weak-form estimates. */
#ifndef EQF_SEARCH_SHOOTING_SEEDS_H
#define EQF_SEARCH_SHOOTING_SEEDS_H

#include "search/method.h"

/* In the order in which they are tried. */
typedef enum {
    EQF_DIFFUSIVE_SEED, /* the low-order seed, with diffusion wherever it has transport */
    EQF_REACTION_SEED,  /* a constant and the fields: an ODE at each sensor, which is far cheaper to fit */
    EQF_LINEAR_SEED,    /* every linear term, with spatial derivatives only of the equation's own field */
    EQF_LOW_ORDER_SEED, /* the next, without derivatives above the second */
    EQF_WEAK_FORM_SEED, /* the weak form's best model */
    EQF_LAPLACIAN_SEED, /* diffusion alone, or at second order a wave */
    EQF_SEED_COUNT
} eqf_seed_kind;

eqf_status eqf_create_seed(eqf_candidate *out, eqf_seed_kind kind, const eqf_search_task *task, eqf_arena *arena);

/* For a task of first order: u_t = g / c, where the fitted `form` is u_tt = g - c u_t. Empty unless c > 0. */
eqf_status eqf_create_overdamped_seed(eqf_candidate *out, const eqf_model *form, const eqf_search_task *task,
                                      eqf_arena *arena);

/* The index of u_xx in the equation for u if no other term has a second derivative, else term_count. The equation is
 * then ill-posed unless its coefficient is at least 0. */
size_t eqf_find_sole_diffusion(const eqf_candidate_equation *equation, const eqf_variables *variables);

/* Whether the equation is open, and has the term neither among its own nor, with any constant, in its known part. */
bool eqf_can_add_term(const eqf_candidate_equation *equation, const eqf_expr *term, const eqf_variables *variables);

/* Appends u_xx, with a coefficient of NaN, to the equation for u, unless it is present or the task excludes it. */
eqf_status eqf_add_laplacian(eqf_candidate_equation *equation, const eqf_search_task *task, eqf_arena *arena);

/* The same for u itself, unless the known part has it: without decay, a coupled system may grow. An equation without a
 * known part gets every field. */
eqf_status eqf_add_decay(eqf_candidate_equation *equation, const eqf_search_task *task, eqf_arena *arena);

bool eqf_has_spatial_derivative(const eqf_candidate_equation *equation, const eqf_variables *variables);

#endif
