/* Names for the long subexpressions that several terms of a model share, so that the text shows each once. */
#ifndef EQF_REPORT_SHARED_SUBEXPRESSIONS_H
#define EQF_REPORT_SHARED_SUBEXPRESSIONS_H

#include "report/display.h"

/* Replaces them in the terms of `equations` by names that no symbol has, and appends a line such as "f1 = 1 + p**2" for
 * each, with `digits` significant digits. Of a denominator or a root, the base is named. */
eqf_status eqf_name_shared_subexpressions(eqf_strings *definitions, eqf_displayed_equation *equations, size_t count,
                                          int digits, eqf_arena *arena);

#endif
