/* Least-squares tensor-product spline smoother, with as many knots as the data has modes above the noise level. */
#ifndef EQF_DATA_SPLINE_SMOOTHER_H
#define EQF_DATA_SPLINE_SMOOTHER_H

#include "data/dataset.h"
#include "expr/program.h"

/* Fits lazily and caches the results, so it is not thread-safe. */
typedef struct eqf_spline_smoother eqf_spline_smoother;

/* `sources` is NULL to fit the measured values, or [run * field_count + field] arrays to fit instead. */
eqf_status eqf_create_spline_smoother(eqf_spline_smoother **out, const eqf_dataset *data, double *const *sources,
                                      eqf_arena *arena);

/* The dataset's bandwidths retain every mode that may contain signal, which suits the weak form. Pointwise derivatives
 * amplify noise, so this smoother lowers the bandwidths as far as generalized cross-validation (GCV) allows. */
eqf_status eqf_create_gcv_smoother(eqf_spline_smoother **out, const eqf_dataset *data, eqf_arena *arena);

/* Calls `task` for each run, in parallel if the dataset is large. A task must use the smoother that it receives, and
 * only for its own run. `arena` is merged into the smoother's. */
typedef eqf_status eqf_smoother_task(void *context, eqf_spline_smoother *smoother, size_t run, eqf_arena *arena);
eqf_status eqf_process_smoother_runs(eqf_spline_smoother *smoother, eqf_smoother_task *task, void *context);

/* A field or one of its derivatives at every sample of a run. */
eqf_status eqf_evaluate_smoothed_jet(const double **out, eqf_spline_smoother *smoother, size_t run, eqf_jet jet);

/* Mean leverage, degrees of freedom / sample count: the fraction of the noise variance that the fit retains. */
eqf_status eqf_get_smoother_leverage(double *out, eqf_spline_smoother *smoother, size_t run);

/* The number of basis functions along each axis of `run`. */
eqf_status eqf_get_smoother_basis_sizes(size_t *out, eqf_spline_smoother *smoother, size_t run);

/* Symbol prefixes for a field's measured values, their noise variance, and the standard deviation that weights them (at
 * least noise.floor). */
#define EQF_RAW_PREFIX "raw:"
#define EQF_VARIANCE_PREFIX "variance:"
#define EQF_STDDEV_PREFIX "deviation:"
/* Prefix for the simulated values of a field or of its time derivative. */
#define EQF_SIMULATED_PREFIX "simulated:"

/* The values over `run` of a prefixed symbol, a coordinate, or a smoothed field or derivative. */
eqf_status eqf_get_smoother_operand(eqf_operand *out, eqf_spline_smoother *smoother, size_t run, const char *symbol);

/* Computes that operand for every run. Afterwards several threads may get it at once. */
eqf_status eqf_cache_smoother_operand(eqf_spline_smoother *smoother, const char *symbol);

/* Evaluates expressions in such symbols at every sample of a run. */
eqf_status eqf_evaluate_smoothed_expressions(double *const *out, eqf_spline_smoother *smoother, size_t run,
                                             const eqf_expr *const *expressions, size_t count);

#endif
