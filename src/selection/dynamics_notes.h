/* Says in words which kind of dynamics a discovery has inferred. */
#ifndef EQF_SELECTION_DYNAMICS_NOTES_H
#define EQF_SELECTION_DYNAMICS_NOTES_H

#include "selection/fit_result.h"

/* Adds notes on discrete time, process noise and each delay of `form`, whose fit `model` holds. The delays also go
 * under the key "delays", with their 95% intervals. */
eqf_status eqf_describe_dynamics(eqf_model *model, const eqf_fit_result *fit, const eqf_model *form,
                                 const eqf_dataset *data);

/* Adds the dataset's notes that hold under the model. */
eqf_status eqf_describe_dataset(eqf_model *model, const eqf_dataset *data);

#endif
