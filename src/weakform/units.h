/* Units of measurement of coefficients, and dictionaries whose coefficients are dimensionless. */
#ifndef EQF_WEAKFORM_UNITS_H
#define EQF_WEAKFORM_UNITS_H

#include "expr/unit.h"
#include "model/model.h"
#include "weakform/dictionary.h"

typedef struct {
    const eqf_variables *variables;
    eqf_unit *fields, axes[EQF_MAX_AXES];
} eqf_units;

eqf_status eqf_parse_dataset_units(eqf_units *out, const eqf_dataset *data, eqf_arena *arena);
eqf_unit eqf_infer_unit(const eqf_expr *e, const eqf_units *units);

/* Stores each coefficient's unit in model->details, if any is known. With should_add_groups, also stores each
 * dimensionless ratio of a term to its left-hand side. */
eqf_status eqf_add_units(eqf_model *model, const eqf_dataset *data, bool should_add_groups);

/* Products of the columns and their derivatives that have the dimension of a left-hand side. */
eqf_status eqf_build_dimensionless_dictionary(eqf_dictionary *out, const eqf_dataset *data, int time_order,
                                              eqf_arena *arena);

#endif
