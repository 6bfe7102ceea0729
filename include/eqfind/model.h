/* Models: equations with their standard errors and verdict. docs/models.md specifies the format. */
#ifndef EQFIND_MODEL_H
#define EQFIND_MODEL_H

#include <eqfind/status.h>
#include <stddef.h>

typedef struct eqf_model eqf_model;

/* In order of increasing confidence. A manually written model is EQF_UNJUDGED. */
typedef enum { EQF_UNJUDGED, EQF_NONE, EQF_APPROXIMATE, EQF_AMBIGUOUS, EQF_IDENTIFIED } eqf_verdict;

/* `source` is a JSON or YAML file, "-", the name of a catalogue model, or ';'-separated equations. The caller frees
 * the result. */
EQF_API eqf_status eqf_model_read(eqf_model **out, const char *source);

/* Parses the text of a model file. The caller frees the result. */
EQF_API eqf_status eqf_model_parse(eqf_model **out, const char *text);

/* The model file, or a human-readable summary. The caller releases the text with eqf_free. */
EQF_API eqf_status eqf_model_json(char **out, const eqf_model *model);
EQF_API eqf_status eqf_model_text(char **out, const eqf_model *model);

EQF_API eqf_verdict eqf_model_verdict(const eqf_model *model);
EQF_API const char *eqf_verdict_name(eqf_verdict verdict);

/* From eqf_discover, else NaN: the posterior probability of the form among those searched, and the RMS error of its
 * simulation relative to the standard deviation of the data. */
EQF_API double eqf_model_probability(const eqf_model *model);
EQF_API double eqf_model_simulation_error(const eqf_model *model);

/* The coefficient of `term` in the equation for `lhs`, and its standard error; both are 0 if the term is absent. */
EQF_API eqf_status eqf_model_coefficient(double *value, double *standard_error, const eqf_model *model, const char *lhs,
                                         const char *term);

EQF_API void eqf_model_free(eqf_model *model);

#endif
