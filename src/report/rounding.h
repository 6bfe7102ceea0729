/* Rounds estimates to their confidence intervals. `error` is the standard error; NaN is unknown, 0 is exact. */
#ifndef EQF_REPORT_ROUNDING_H
#define EQF_REPORT_ROUNDING_H

#include "base/base.h"

/* Significant digits of numbers without a confidence interval. */
enum { EQF_DEFAULT_DIGITS = 6, EQF_ALTERNATIVE_MODEL_DIGITS = 3 };

const char *eqf_format_estimate(double value, double error, eqf_arena *arena);
/* Half the 95% interval, as in "±0.002"; or "given", or "unknown". */
const char *eqf_format_interval(double value, double error, eqf_arena *arena);
/* A profile-likelihood interval with infinite open ends, as in "> 12.3", "< 4", "[1, 90]" or "any value". */
const char *eqf_format_profile(const double profile[2], eqf_arena *arena);
/* A fraction such as "8/3" in the interval, if it has no short decimal form and is unlikely by chance; else NULL. */
const char *eqf_find_simple_fraction(double value, double error, eqf_arena *arena);
/* Formats score_difference = 2 log(odds against), as in "1 to 40". */
const char *eqf_format_odds(double score_difference, eqf_arena *arena);
/* Formats a fraction as a percentage with two or three digits. */
const char *eqf_format_percentage(double fraction, eqf_arena *arena);

#endif
