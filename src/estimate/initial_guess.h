/* Initial guesses for named parameters. */
#ifndef EQF_ESTIMATE_INITIAL_GUESS_H
#define EQF_ESTIMATE_INITIAL_GUESS_H

#include "data/spline_smoother.h"
#include "likelihood/candidate.h"

/* Assigns a value to each uninitialized parameter of the known parts, by regression on smoothed data. Linear parameters
 * are solved by least squares. Nonlinear ones are sampled on the scales of the data, and the best samples are refined
 * by Levenberg-Marquardt. */
eqf_status eqf_initialize_named_parameters(eqf_candidate *candidate, const eqf_dataset *data);

#endif
