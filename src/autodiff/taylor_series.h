/* Arithmetic on truncated multivariate Taylor series, which propagates derivatives through a network. A series is an
 * array [channel][size]: one channel per coefficient, the first being the value. */
#ifndef EQF_AUTODIFF_TAYLOR_SERIES_H
#define EQF_AUTODIFF_TAYLOR_SERIES_H

#include "base/base.h"

enum { EQF_MAX_PARTIAL_ORDER = 6 };

/* A partial derivative as a list of input indices: {0} is the value and {2, {0, 3}} is d2/dx0 dx3. */
typedef struct {
    uint16_t order, inputs[EQF_MAX_PARTIAL_ORDER];
} eqf_partial;

/* One term of the Cauchy product: channel a times channel b contributes to channel `product`. */
typedef struct {
    size_t a, b, product;
    double order_ratio; /* order of a divided by order of product, along product's first input */
} eqf_channel_pair;

typedef struct {
    eqf_partial *channels; /* each follows all of its lower-order derivatives */
    size_t channel_count;
    eqf_channel_pair *pairs; /* sorted by product */
    size_t pair_count;
} eqf_truncation;

/* Retains the value, the requested derivatives and all of their lower-order derivatives. */
eqf_status eqf_create_truncation(eqf_truncation *out, const eqf_partial *requested, size_t count, eqf_arena *arena);
size_t eqf_find_channel(const eqf_truncation *t, eqf_partial partial);
/* The multi-index factorial: derivative = coefficient * factorial. */
double eqf_compute_channel_factorial(const eqf_truncation *t, size_t channel);

/* out += a b */
void eqf_add_series_product(double *out, const double *a, const double *b, size_t size, const eqf_truncation *t);
/* Adjoint of the product with respect to one factor: input_adjoint += transpose(other_factor) output_adjoint. */
void eqf_add_series_adjoint(double *input_adjoint, const double *output_adjoint, const double *other_factor,
                            size_t size, const eqf_truncation *t);
/* The series of f(z) and of its derivative f'(z). */
void eqf_compute_series_tanh(double *out, double *derivative, const double *z, size_t size, const eqf_truncation *t);
void eqf_compute_series_sine(double *out, double *derivative, const double *z, size_t size, const eqf_truncation *t);

void eqf_compute_series_exp(double *out, const double *z, size_t size, const eqf_truncation *t);

#endif
