/* One solution at a fixed resolution, with the features resampled whenever the solution's length scales change. */
#ifndef EQF_NEURAL_RANDOM_FEATURES_ADAPTIVE_SOLUTION_H
#define EQF_NEURAL_RANDOM_FEATURES_ADAPTIVE_SOLUTION_H

#include "neural/random_features/galerkin.h"

/* The members carry over from one solution of a problem to the next. */
typedef struct {
    const eqf_galerkin_equations *equations;
    double resolution; /* features per length scale */
    double tolerance;  /* of the integrator, relative to the amplitudes */
    const eqf_progress *progress;
    gsl_rng *generator;
    double *amplitudes;     /* [block]: the largest half range so far; initially 0 */
    double remaining_flops; /* a solution fails with EQF_NUMERICAL when they are used up */
} eqf_adaptive_solver;

/* `out` is as eqf_prediction's values. */
eqf_status eqf_compute_adaptive_solution(double *const *out, eqf_adaptive_solver *solver);

#endif
