/* The spline coefficients of a model, and the key "splines" of its file. docs/varying.md has the format. */
#ifndef EQF_MODEL_SPLINES_H
#define EQF_MODEL_SPLINES_H

#include "model/model.h"

/* Appends the splines of a file's key "splines", which may be NULL. */
eqf_status eqf_read_splines(eqf_model *model, json_t *splines);
/* A new reference; NULL if the model has no spline. */
json_t *eqf_serialize_splines(const eqf_model *model);

/* Makes the model own and list each spline that its equations call, so that it outlives their source. */
eqf_status eqf_adopt_splines(eqf_model *model);

/* A view of `model` in which each call of a spline is written out in elementary functions. */
eqf_status eqf_expand_model_splines(eqf_model *out, const eqf_model *model, eqf_arena *arena);

#endif
