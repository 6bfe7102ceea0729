/* Recognizes observation equations, `name = ...`, among the algebraic equations of a model. */
#ifndef EQF_MODEL_OUTPUTS_H
#define EQF_MODEL_OUTPUTS_H

#include "model/model.h"

/* (*out)[e] is the name that equation e defines with coefficient 1 or -1, or NULL. It is the name typed on the left
 * side, else the only one with no other definition, else the only such name with coefficient 1. A model without an
 * evolution equation has only typed outputs. */
eqf_status eqf_find_outputs(const char ***out, const eqf_model *model, eqf_arena *arena);

#endif
