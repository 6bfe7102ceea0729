/* Bias correction of terms evaluated on noisy samples, and their remaining noise. */
#ifndef EQF_WEAKFORM_DEBIAS_H
#define EQF_WEAKFORM_DEBIAS_H

#include "data/spline_smoother.h"
#include "weakform/term.h"

/* One noise contribution to a term: the derivative, by `orders`, of e times unit noise. Sources are correlated only
 * within a channel, which is a field or, at higher orders, a product of fields. */
typedef struct {
    uint64_t channel;
    eqf_multi_index orders;
    const eqf_expr *e;
    double weight;                        /* of the channel's contribution to a covariance */
    eqf_term_linearization linearization; /* set by eqf_expand_about_fit */
} eqf_noise_source;

typedef struct {
    eqf_divergence_form *forms; /* in the symbols of the smooth fit's operands */
    eqf_noise_source *sources;
    size_t form_count, source_count;
} eqf_debiased_term;

/* Noise remaining in a smooth fit: white up to mode_counts on each axis of the first run, minus denoised_fraction of
 * the lowest denoised_mode_counts modes, which an equation constraint has removed. */
typedef struct {
    size_t mode_counts[EQF_MAX_AXES], denoised_mode_counts[EQF_MAX_AXES];
    double denoised_fraction;
} eqf_fit_noise;

/* Appends F(fit) for the form F, its bias correction -F''/2 times the fit's noise variance and, with
 * has_residual_correction, F'(fit) (samples - fit). The noise sources are F'(fit) times each field's stddev. */
eqf_status eqf_expand_about_fit(eqf_debiased_term *out, eqf_divergence_form form, const eqf_dataset *data,
                                const eqf_fit_noise *noise, bool has_residual_correction, eqf_arena *arena);

/* Powers become Hermite polynomials of the samples. Other terms are evaluated on the smooth fit, with a first-order
 * correction for its residual. With is_pointwise, all terms use the uncorrected fit. */
eqf_status eqf_debias_term(eqf_debiased_term *out, const eqf_term *term, const eqf_dataset *data,
                           eqf_spline_smoother *fit, bool is_pointwise, eqf_arena *arena);

#endif
