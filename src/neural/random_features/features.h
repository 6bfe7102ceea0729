/* Random tanh features along one axis, and the bases that their span has under boundary conditions. */
#ifndef EQF_NEURAL_RANDOM_FEATURES_FEATURES_H
#define EQF_NEURAL_RANDOM_FEATURES_FEATURES_H

#include "linalg/dense.h"
#include "linalg/interpolation.h"

#include <gsl/gsl_rng.h>

/* The distribution from which features are drawn. */
typedef struct {
    double low, high;
    bool is_periodic;
    eqf_axis points;
    const double *lengths; /* [point]: the solution's local length scale */
    double resolution;     /* features per length scale */
    size_t max_count;      /* of features; the resolution is lowered to keep it */
} eqf_feature_density;

/* Features tanh(slope (x - center)), and the orthonormal modes that the SVD finds in their span. */
typedef struct {
    eqf_axis points; /* Gauss quadrature, dense where the features are */
    double *weights; /* [point]; they sum to 1 */
    double *lengths; /* [point]: the smallest length scale for which the features were drawn */
    double *centers, *slopes;
    eqf_matrix combinations; /* [feature][mode] */
    eqf_matrix modes;        /* [point][mode] */
} eqf_feature_set;

eqf_status eqf_sample_features(eqf_feature_set *out, const eqf_feature_density *density, gsl_rng *generator,
                               eqf_arena *arena);

/* Derivative `order` of the modes at `points`, as [point][mode]. */
eqf_status eqf_evaluate_modes(eqf_matrix *out, const eqf_feature_set *features, eqf_axis points, int order,
                              eqf_arena *arena);

/* Coordinates in the span of the modes. The first `interior_count` are the inner products with orthonormal test
 * functions, and the others are the boundary values. */
typedef struct {
    size_t interior_count;
    eqf_matrix synthesis; /* [mode][coefficient] */
    eqf_matrix analysis;  /* [coefficient][point]: the coefficients of the L2 projection onto the modes */
} eqf_boundary_basis;

/* Each row of `conditions` maps the modes to a boundary value, and the test functions are in the null space of
 * `test_conditions`. With `should_diagonalize` they are also the eigenfunctions of the second derivative. */
eqf_status eqf_create_boundary_basis(eqf_boundary_basis *out, const eqf_feature_set *features, eqf_matrix conditions,
                                     eqf_matrix test_conditions, bool should_diagonalize, eqf_arena *arena);

#endif
