/* Parses JSON or YAML into a jansson tree, and serializes a tree as JSON. */
#ifndef EQF_BASE_DOCUMENT_H
#define EQF_BASE_DOCUMENT_H

#include "base/base.h"

#include <jansson.h>

/* The arena owns the tree. Errors include the line number. Aliases are rejected, since their expansion is unbounded. */
eqf_status eqf_parse_document(json_t **out, const char *text, eqf_arena *arena);

/* Transfers ownership of a new reference to the arena. */
eqf_status eqf_own_json(eqf_arena *arena, json_t *value);

/* Fails unless `value` is a mapping whose keys are all in `allowed_keys`, a comma-separated list. */
eqf_status eqf_check_keys(const json_t *value, const char *allowed_keys);

/* Fails if the document's `format` (default 1) exceeds `max_version`. */
eqf_status eqf_check_format(const json_t *document, int max_version);

/* The value of a number or of a quoted number; NaN for anything else. */
double eqf_convert_to_number(const json_t *value);

/* Each getter leaves `*out` unchanged if the key is absent or null, and names the key if its value is invalid. */
eqf_status eqf_get_number(double *out, const json_t *object, const char *key);
eqf_status eqf_get_integer(int *out, const json_t *object, const char *key, int min_value, int max_value);
/* A number is converted to a string. */
eqf_status eqf_get_string(const char **out, const json_t *object, const char *key, eqf_arena *arena);
/* A scalar is treated as a one-element list. */
eqf_status eqf_get_strings(eqf_strings *out, const json_t *object, const char *key, eqf_arena *arena);

/* A new reference; null where the value is not finite. */
json_t *eqf_create_json_number(double value);
json_t *eqf_create_json_array(const double *values, size_t count);
json_t *eqf_create_json_strings(const char *const *strings, size_t count);

/* Indented JSON with round-trip doubles and a trailing newline. The caller frees it. */
eqf_status eqf_serialize_json(char **out, const json_t *value);

#endif
