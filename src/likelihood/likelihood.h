/* Likelihood interface, used by parameter estimation and the local search. */
#ifndef EQF_LIKELIHOOD_LIKELIHOOD_H
#define EQF_LIKELIHOOD_LIKELIHOOD_H

#include "likelihood/candidate.h"
#include "weakform/weak_system.h"

/* The derivative of one equation's right-hand side with respect to parameter `column`. Entries with equal `column` are
 * summed. */
typedef struct {
    size_t column, equation_index;
    eqf_term term;
} eqf_jacobian_column;

typedef struct {
    eqf_jacobian_column *items;
    size_t count, column_count;
    /* For an ODE: if it has rows, the last column is replaced by its product with each, a function at every sample. */
    eqf_matrix modulations;
} eqf_jacobian_columns;

enum { EQF_JACKKNIFE_BLOCK_COUNT = 8 };

/* Normal equations of the whitened least-squares problem min |r - J step|^2: gram = J'J, gradient = J'r. */
typedef struct {
    eqf_matrix gram;
    double *gradient;
    eqf_matrix gradient_covariance; /* empty if it equals `gram` */
    /* The Gram matrix of [J, r] on each contiguous data block, if the likelihood separates by block. */
    eqf_matrix blocks[EQF_JACKKNIFE_BLOCK_COUNT];
    size_t block_count;
    eqf_fit_statistics fit;
    bool is_state_changing; /* the state estimate has not converged */
    bool should_stop;       /* further iterations would not improve the fit */
} eqf_normal_equations;

eqf_status eqf_create_normal_equations(eqf_normal_equations *out, size_t column_count, size_t block_count,
                                       eqf_arena *arena);
/* Sums the blocks into gram, gradient and fit.chi2. Their last column is prediction minus data, and is negated. */
void eqf_sum_blocks(eqf_normal_equations *normal);

typedef struct eqf_likelihood eqf_likelihood;
struct eqf_likelihood {
    const eqf_dataset *data;
    void *context;
    /* Optional. Initializes a candidate's state estimate, from warm_start if that is not NULL. */
    eqf_status (*initialize_states)(void **states, const eqf_likelihood *self, const eqf_candidate *candidate,
                                    const void *warm_start, eqf_arena *arena);
    /* Allocations in `arena` must remain valid until update_states has been called. */
    eqf_status (*linearize)(eqf_normal_equations *out, const eqf_likelihood *self, const eqf_candidate *candidate,
                            const eqf_jacobian_columns *jacobian_columns, eqf_arena *arena);
    /* Optional. Updates the state estimate for a parameter step of the last linearization. */
    eqf_status (*update_states)(const eqf_likelihood *self, const eqf_candidate *candidate, const double *step);
    /* Optional. Takes the initial noise variances of later fits from a new best candidate. */
    void (*calibrate_noise)(const eqf_likelihood *self, const eqf_candidate *candidate);

    /* chi2 varies with the linearization point by more than a term penalty, so neighbors are compared at one point. */
    bool depends_on_linearization;
    /* The Jacobian holds the samples' noise, so a linearization misses rivals that differ in a noisy column. */
    bool has_noisy_columns;
};

/* Above this signal bandwidth, as a fraction of the spectrum, smoothing would attenuate the signal. */
#define EQF_COARSE_BANDWIDTH 0.4

/* ODE likelihoods. joint_state estimates the states with the parameters. fixed_state keeps the initial state estimate:
 * less accurate, but stable for any candidate. process_noise adds as much process noise as the data requires, which
 * gives a good initial state estimate. */
eqf_status eqf_create_trajectory_likelihoods(eqf_likelihood *joint_state, eqf_likelihood *fixed_state,
                                             eqf_likelihood *process_noise, const eqf_dataset *data,
                                             eqf_spline_smoother *smoother, const eqf_candidate *model_template,
                                             eqf_arena *arena);

/* The estimate of a field or its rate at every sample, for a candidate that was fitted by one of those likelihoods.
 * NULL if it is not a state. */
const double *eqf_get_estimated_states(const eqf_candidate *candidate, eqf_jet jet);

/* The normal equations of such a candidate for a change in the right-hand side of one equation. The last columns are
 * the rows of `changes`, each a function at every sample. Before them are the parameters outside that equation's terms.
 */
eqf_status eqf_linearize_rhs(eqf_normal_equations *out, const eqf_likelihood *likelihood,
                             const eqf_candidate *candidate, size_t equation_index, eqf_matrix changes,
                             eqf_arena *arena);

/* Replaces the dataset's noise model in a fixed_state likelihood by white noise of noise_ratio times each stddev. */
void eqf_set_nominal_noise(const eqf_likelihood *fixed_state, double noise_ratio);

/* For PDEs with one space axis and uncorrelated noise. */
eqf_status eqf_create_weak_gls_likelihood(eqf_likelihood *out, eqf_weak_system *system,
                                          const eqf_candidate *model_template, eqf_arena *arena);

/* For any PDE. */
eqf_status eqf_create_modal_gls_likelihood(eqf_likelihood *out, eqf_weak_system *system, eqf_arena *arena);

/* Weak-form likelihood with independent rows. Applies to any dataset. */
eqf_likelihood eqf_create_weak_likelihood(eqf_weak_system *system);

/* Fit statistics of one equation in the weak form; the last column of `moments` is the left-hand side. signal_chi2 is
 * that column's chi2, weighted by its own noise variance only. */
eqf_fit_statistics eqf_compute_weak_fit_statistics(const eqf_weak_moments *moments, size_t row_count,
                                                   size_t parameter_count, double signal_chi2);

/* The largest chi2 consistent with noise, with a tolerance for a slightly misspecified noise model. */
double eqf_compute_chi2_threshold(double row_count);

/* -2 log L of whitened rows whose common variance is estimated, and at least 1, up to a constant. */
double eqf_compute_row_deviance(const eqf_fit_statistics *fit);

/* In the weak form, a noisy column can lower chi2 by inflating the variance, and a tiny one by fitting quadrature
 * error. A term whose wald_statistic (coefficient^2 / variance) fails this test gets EQF_INSIGNIFICANT_TERM_PENALTY. */
bool eqf_is_significant(double wald_statistic, const eqf_fit_statistics *fit);

/* The Jacobian columns of the candidate's parameters, in parameter order. */
eqf_status eqf_build_parameter_columns(eqf_jacobian_columns *out, const eqf_candidate *candidate,
                                       const eqf_variables *variables, eqf_arena *arena);

#endif
