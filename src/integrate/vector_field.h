/* The right-hand side of an ODE or index-1 DAE. */
#ifndef EQF_INTEGRATE_VECTOR_FIELD_H
#define EQF_INTEGRATE_VECTOR_FIELD_H

#include "linalg/dense.h"

/* Solves the Newton system (M - step J) x = b, where J is the Jacobian and M the identity with algebraic rows zeroed.
 */
typedef struct {
    /* Evaluates J at `state` and factorizes for `step`. Returns false if the matrix is singular. */
    bool (*prepare)(void *context, double step, double t, const double *state);
    /* Solves in place, to a small fraction of the per-entry `scale`. Returns the cost in rhs evaluations. */
    double (*solve)(void *context, double *b, const double *scale);
    double preparation_cost; /* in rhs evaluations */
} eqf_newton_linear_solver;

/* Only `size` and `rhs` are required. Not thread-safe: the callbacks may use workspace in `context`. */
typedef struct {
    size_t size;
    void *context;
    void (*rhs)(void *context, double *out, double t, const double *state);
    /* Without it, small systems use a dense finite-difference Jacobian, and large ones explicit methods only. */
    eqf_newton_linear_solver linear_solver;
    const bool *is_algebraic; /* rows that mean 0 = rhs, of index 1 */
    size_t block_count;       /* the number of equal state blocks, each with one unit; 0 makes each entry a block */
    bool is_discontinuous;    /* the rhs is discontinuous, as with Coulomb friction, so sliding modes can occur */
    /* If positive, the state is [block][lane] followed by sensitivities of that shape, which `rhs` advances by the
     * variational equations. The first lane alone controls the error, and `linear_solver` is required. */
    size_t lane_count;
    const double *min_scales; /* [block] or NULL: the tolerance is relative to at least this magnitude */
} eqf_vector_field;

#endif
