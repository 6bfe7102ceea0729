/* The table of one-step methods, and single steps of them. */
#ifndef EQF_INTEGRATE_RUNGE_KUTTA_H
#define EQF_INTEGRATE_RUNGE_KUTTA_H

#include "integrate/vector_field.h"

enum { EQF_MAX_STAGES = 7 };

typedef struct {
    const eqf_vector_field *field;
    eqf_newton_linear_solver
        linear_solver; /* the field's or a dense one; zeroed if the system is too large for dense LU */
    void *solver_context;
    double tolerance;
    double *state, *next, *stage_rhs[EQF_MAX_STAGES], *stage_base, *correction;
    double *scale;      /* per-entry error tolerance */
    double *low, *high; /* each block's range so far */
    bool *is_constant;  /* the block's initial range is 0, so its magnitude also sets its scale */
    size_t block_count, block_stride, block_size; /* block_size entries of a block control the error */
    bool has_rhs;                                 /* stage_rhs[0] is the rhs at `state` */
    double prepared_step;                         /* 0 if the linear solver must be prepared again */
    double contraction;                           /* the last observed Newton contraction rate */
    double cost;                                  /* in rhs evaluations */
} eqf_step_workspace;

eqf_status eqf_create_step_workspace(eqf_step_workspace *out, const eqf_vector_field *field, eqf_arena *arena);

/* Forgets the past steps, after `state` has been set. */
void eqf_reset_step_workspace(eqf_step_workspace *workspace, double tolerance);

/* Consistent initialization: solves the algebraic rows for the algebraic entries of the state. */
eqf_status eqf_solve_initial_constraints(eqf_step_workspace *workspace, double t, double span);

/* A one-step method. Since a Runge-Kutta step commutes with differentiation, each also advances the sensitivities of a
 * field that has them, and gives the exact derivative of the step. */
typedef struct eqf_integrator_ops eqf_integrator_ops;
struct eqf_integrator_ops {
    const char *name;
    int order;
    /* Given stage_rhs[0], computes the other stages and `next`. Returns false on failure. */
    bool (*compute_stages)(eqf_step_workspace *workspace, const eqf_integrator_ops *method, double t, double step,
                           bool is_tiny_step);
    size_t stage_count;
    bool is_first_same_as_last;                                                     /* the last stage is the result */
    double a[EQF_MAX_STAGES][EQF_MAX_STAGES], b[EQF_MAX_STAGES], c[EQF_MAX_STAGES]; /* the Butcher tableau */
    double embedded[EQF_MAX_STAGES]; /* weights of the embedded method of order - 1; all 0 if there is none */
};

/* eqf_discrete_map takes the rhs for the next state, whatever the step. */
extern const eqf_integrator_ops eqf_euler, eqf_bogacki_shampine, eqf_rk4, eqf_dormand_prince, eqf_esdirk,
    eqf_discrete_map;
extern const eqf_integrator_ops *const eqf_integrators[]; /* those of differential equations; ends with NULL */

bool eqf_compute_explicit_stages(eqf_step_workspace *workspace, const eqf_integrator_ops *method, double t, double step,
                                 bool is_tiny_step);
bool eqf_compute_implicit_stages(eqf_step_workspace *workspace, const eqf_integrator_ops *method, double t, double step,
                                 bool is_tiny_step);

/* Writes the result to `next` and returns the scaled error norm, or infinity if the step failed. An identically zero
 * block has no scale, so it is exempt from error control if `is_tiny_step`. */
double eqf_try_step(eqf_step_workspace *workspace, const eqf_integrator_ops *method, double t, double step,
                    bool is_tiny_step);

void eqf_accept_step(eqf_step_workspace *workspace, const eqf_integrator_ops *method);

static inline bool eqf_is_implicit(const eqf_integrator_ops *method)
{
    return method->compute_stages == eqf_compute_implicit_stages;
}

#endif
