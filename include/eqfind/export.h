/* Exports a model to other languages. docs/export.md has an example of each. */
#ifndef EQFIND_EXPORT_H
#define EQFIND_EXPORT_H

#include <eqfind/model.h>

/* `language` is one of:
 *   latex                      an `aligned` environment, for use in math mode
 *   sympy                      Python source that defines the list `equations` and the dict `constants`
 *   python, c, julia, matlab   a function called `name`, or "model" if that is NULL
 * The caller releases the text with eqf_free. */
EQF_API eqf_status eqf_export(char **out, const eqf_model *model, const char *language, const char *name);

#endif
