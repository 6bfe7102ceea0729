/* The symbols of the fields in equations. */
#ifndef EQF_DATA_SYMBOLS_H
#define EQF_DATA_SYMBOLS_H

#include "data/dataset.h"

/* Assigns the fields unique symbols that collide with no axis, derivative, function or reserved word. */
eqf_status eqf_assign_field_symbols(eqf_dataset *data, const char *const *names);

#endif
