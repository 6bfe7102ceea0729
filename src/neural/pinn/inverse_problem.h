/* Estimating a model's constants with networks. */
#ifndef EQF_NEURAL_PINN_INVERSE_PROBLEM_H
#define EQF_NEURAL_PINN_INVERSE_PROBLEM_H

#include "model/model.h"
#include "simulate/predictor.h"

/* Both functions use the values of model->constants as the initial guess, fit those with low < high, and set their
 * values and standard errors. The equations must refer to the constants by name. Warnings go to the model's notes. */

/* The constants are trained along with networks that fit both the data and the equations. */
eqf_status eqf_fit_by_pinn(eqf_model *model, const eqf_dataset *data, const eqf_solver_options *solver_options);

/* Trains a parametric surrogate, from each run's initial and boundary conditions, over a range of the constants; fits
 * the constants to the data through it; recenters and shrinks the range; and repeats. */
eqf_status eqf_fit_by_surrogate(eqf_model *model, const eqf_dataset *data, const eqf_solver_options *solver_options);

#endif
