/* What the files of models on a tape have in common: the variables, their scalings and the parameter vector. */
#ifndef EQF_NEURAL_NETWORK_BODY_H
#define EQF_NEURAL_NETWORK_BODY_H

#include "autodiff/layers.h"
#include "autodiff/network.h"
#include "data/dataset.h"
#include "model/state_space.h"

typedef struct {
    eqf_variables variables; /* the fields, then the inputs */
    size_t field_count, input_count;
    eqf_scaling *scalings; /* [variable] */
    size_t *columns;       /* [variable]: its index in the training dataset; NULL after loading */
} eqf_network_variables;

/* Shares the names of `data`. The scalings are the means and standard deviations. */
eqf_status eqf_select_network_variables(eqf_network_variables *out, const eqf_dataset *data, eqf_arena *arena);

/* Each field has the time order 1, and each input is exogenous. */
eqf_status eqf_create_network_signature(eqf_signature *out, const eqf_network_variables *variables, eqf_arena *arena);

/* An object with the keys axes, fields, inputs, centres, scales and weights, and those of `settings`, a new reference
 * to an object such as json_pack("{si}", "width", 16). The arena owns the result. */
eqf_status eqf_create_network_body(json_t **out, const eqf_network_variables *variables, const double *parameters,
                                   size_t parameter_count, json_t *settings, eqf_arena *arena);

/* The readers validate every value, since the file may be corrupt. */
eqf_status eqf_read_network_variables(eqf_network_variables *out, const json_t *body, eqf_arena *arena);
/* Its two parts, for a model that scales other quantities than its variables. */
eqf_status eqf_read_network_names(eqf_network_variables *out, const json_t *body, eqf_arena *arena);
eqf_status eqf_read_scalings(eqf_scaling **out, size_t count, const json_t *body, eqf_arena *arena);
eqf_status eqf_read_parameters(double **out, const eqf_parameter_layout *layout, const json_t *body, eqf_arena *arena);
/* Reads a required integer from min_value to max_value, and required positive numbers. */
eqf_status eqf_get_count(size_t *out, const json_t *object, const char *key, int min_value, int max_value);
eqf_status eqf_get_positive_number(double *out, const json_t *object, const char *key);
eqf_status eqf_get_positive_numbers(double *out, size_t count, const json_t *object, const char *key);

#endif
