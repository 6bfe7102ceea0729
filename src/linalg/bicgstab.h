/* BiCGSTAB, for the Newton systems of implicit integrators. */
#ifndef EQF_LINALG_BICGSTAB_H
#define EQF_LINALG_BICGSTAB_H

#include "linalg/dense.h"

enum { EQF_BICGSTAB_VECTOR_COUNT = 6 };

typedef struct {
    size_t size, block_size; /* the entries of a block share one error scale */
    void *context;
    void (*apply_matrix)(void *context, double *out, const double *values);
    void (*apply_preconditioner)(void *context, double *out, const double *values);
    double *workspace; /* EQF_BICGSTAB_VECTOR_COUNT * size */
} eqf_iterative_system;

/* Solves in place, to a small fraction of the solution or of the per-entry `scale`, and returns the number of matrix
 * products. Without convergence x[0] is NaN, which makes an integrator reduce its step size. */
size_t eqf_solve_bicgstab(double *x, const eqf_iterative_system *system, const double *scale);

#endif
