/* The hand-set numbers that rank fitted models and set the verdict, each with its reason. The prior over equations is
 * expr/grammar.yaml. Limits on effort and the constants of a screening cost are not here: they decide which models are
 * fitted, and stand at the top of the file that they govern. docs/methods.md tabulates this file. */
#ifndef EQF_BASE_THRESHOLDS_H
#define EQF_BASE_THRESHOLDS_H

/* The evidence. */

/* The prior's standard deviation for a constant, as a multiple of the larger of its value and the value at which it
 * would alone account for the signal. Terms often cancel, so it is above 1. A log variance has the same. */
#define EQF_PRIOR_WIDTH 4.0
/* With fewer degrees of freedom for a field, its noise variance is not estimated from the residual. */
#define EQF_MIN_DEGREES_OF_FREEDOM 4
/* A trajectory fit that leaves more of the variance unexplained is too far from the data for its linearization.
 * A steady solution that does, with its fitted boundary values, is no evidence for its equation. */
#define EQF_MAX_UNEXPLAINED_FRACTION 0.05
/* In the weak form, a term below this fraction of the left-hand side fits the error of the quadrature. */
#define EQF_MIN_TERM_CONTRIBUTION 3e-4
/* Standard errors that a weak-form coefficient, or a difference of two weak-form deviances, must exceed. A noisy column
 * lowers chi2 by inflating the variance, and two true equations test different rows. */
#define EQF_MIN_Z_SCORE 3.0
/* A form with a term that fails either test ranks after those without one, unless they fit far worse. */
#define EQF_INSIGNIFICANT_TERM_PENALTY 1000.0
/* Large coefficients that cancel inflate the noise of a weak-form row. No true equation does so by more than this. */
#define EQF_MAX_VARIANCE_INFLATION 5000.0
/* Any restart helps a wrong model, so splitting a run at impacts must leave less than this part of the misfit. */
#define EQF_MAX_SPLIT_MISFIT 0.1
/* Two fits of one function in different spellings agree to this relative error, also outside the range of the data. */
#define EQF_SAME_FUNCTION_TOLERANCE 0.01

/* The residual test. */

/* The rate at which it rejects true noise. */
#define EQF_SIGNIFICANCE_LEVEL 1e-4
/* Autocorrelations below this pass however many samples show them, since the noise model is itself approximate. */
#define EQF_NEGLIGIBLE_CORRELATION 0.03
/* The error of a noise level that is estimated from differences, beyond its sampling error, as a factor. */
#define EQF_NOISE_TOLERANCE 1.12
/* With fewer measurements it has little power, and a noisy fit that passes is not identified. */
#define EQF_MIN_TEST_MEASUREMENTS 100
/* The factor by which the constants may vary more between blocks of the data than noise explains. */
#define EQF_JACKKNIFE_TOLERANCE 2.0

/* The simulation. */

/* Noise in the initial and boundary values adds an error of about its own size, so it may be this many times the noise.
 */
#define EQF_MAX_ERROR_PER_NOISE 3.0
/* A relative error below this is that of interpolating the initial and boundary values. */
#define EQF_NEGLIGIBLE_ERROR 1e-3
/* A misfit below this fraction of the standard deviation is within the calibration of a typical sensor. Unless the best
 * model leaves only noise, or much less than this, it justifies no further term. */
#define EQF_SENSOR_ERROR 0.01
/* A simulation within this fraction of the standard deviation follows the data closely, and noise below it is low. */
#define EQF_SMALL_RELATIVE_ERROR 0.05
/* The folds of the cross-validation, and the blocks that each has in a run. A longer block could hold the only instance
 * of an event, and a shorter one would share its misfit with its neighbors. */
#define EQF_FOLD_COUNT 5
#define EQF_BLOCKS_PER_FOLD 2

/* The verdict. */

/* The probability from which a form is identified. */
#define EQF_MIN_PROBABILITY 0.95
/* The log odds of an expression tree against other forms are divided by this, since the archive holds few of them. It
 * is fitted to generated systems. */
#define EQF_FREE_FORM_TEMPERATURE 2.0
/* The data must be able to show an omitted term of this fraction of an equation's others. No score tells a term that
 * is absent from one that is too weak for the data. */
#define EQF_MIN_DETECTABLE_TERM 0.2
/* A model that explains less of the signal's variance is no better than the null models. */
#define EQF_MIN_EXPLAINED_FRACTION 0.5
/* With more constants, some steady equation fits any field that has few modes above the noise. */
#define EQF_MAX_SHORT_CONSTANTS 3
/* One-step predictions of a stochastic system need only beat its mean, by this factor. */
#define EQF_MAX_ONE_STEP_ERROR 0.98
/* A constant with a larger relative standard error is poorly determined. It is profiled, or tested for the next. */
#define EQF_MAX_RELATIVE_ERROR 0.3
/* Two poorly determined constants with a larger correlation are identifiable only in combination. */
#define EQF_MAX_CORRELATION 0.99
/* Runs differ if a constant's reduced chi2 across them exceeds the first, and its relative range the second. The
 * standard errors of single runs are optimistic. */
#define EQF_MAX_RUN_CHI2 16.0
#define EQF_MIN_RUN_RANGE 0.01

#endif
