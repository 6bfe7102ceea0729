/* Tests whether the data covers more than one orbit. A relation on one orbit or wave may only describe its geometry. */
#ifndef EQF_SEARCH_ALGEBRAIC_ORBITS_H
#define EQF_SEARCH_ALGEBRAIC_ORBITS_H

#include "selection/model_selector.h"

/* For an ODE: at least two runs have an initial state that lies on no other run. */
bool eqf_has_multiple_orbits(const eqf_dataset *data);

/* For a PDE: the field keeps its profile up to translation, growth or decay. */
eqf_status eqf_detect_traveling_wave(bool *is_traveling_wave, const eqf_model_selector *selector, size_t field);

#endif
