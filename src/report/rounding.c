#include "report/rounding.h"

static const double Z95 = 1.959964;
enum { MIN_DIGITS = 2, MAX_DIGITS = 10, MAX_DENOMINATOR = 12, MAX_NUMERATOR = 100 };
/* A fraction is suggested only if the probability that an equally simple one lies in the interval is below this. */
static const double MAX_CHANCE_PROBABILITY = 0.2;

static int get_decimal_exponent(double value)
{
    return (int)floor(log10(fabs(value)) + 1e-12);
}

static bool is_in_fixed_range(double value)
{
    return fabs(value) >= 1e-4 && fabs(value) < 1e6;
}

/* Prints down to the digit of weight 10^last_exponent. */
static const char *format_to_exponent(double value, int last_exponent, bool is_fixed_point, eqf_arena *arena)
{
    return is_fixed_point ? eqf_format(arena, "%.*f", EQF_MAX(-last_exponent, 0), value)
                          : eqf_format(arena, "%.*e", EQF_MAX(get_decimal_exponent(value) - last_exponent, 0), value);
}

/* An interval shows one digit, or two if the first is a 1. */
static int get_interval_exponent(double error)
{
    return get_decimal_exponent(Z95 * error / 1.9);
}

static bool has_interval(double value, double error)
{
    return isfinite(value) && isfinite(error) && error > 1e-300;
}

const char *eqf_format_estimate(double value, double error, eqf_arena *arena)
{
    if (!has_interval(value, error) || value == 0)
        return isnan(value) ? "?" : eqf_format(arena, "%.*g", EQF_DEFAULT_DIGITS, value);
    int leading_exponent = get_decimal_exponent(value),
        last_exponent = EQF_MIN(get_interval_exponent(error), leading_exponent - MIN_DIGITS + 1);
    return format_to_exponent(value, EQF_MAX(last_exponent, leading_exponent - MAX_DIGITS + 1),
                              is_in_fixed_range(value), arena);
}

const char *eqf_format_interval(double value, double error, eqf_arena *arena)
{
    if (!has_interval(value, error))
        return error >= 0 && isfinite(error) ? "given" : "unknown";
    int last_exponent = get_interval_exponent(error);
    double unit = pow(10, last_exponent),
           half_width = ceil(Z95 * error / unit - 1e-6) * unit; /* round up, so that the interval is never too narrow */
    bool is_fixed_point = is_in_fixed_range(value) && last_exponent > -MAX_DIGITS && last_exponent < MAX_DIGITS;
    return eqf_format(arena, "±%s", format_to_exponent(half_width, last_exponent, is_fixed_point, arena));
}

const char *eqf_format_profile(const double profile[2], eqf_arena *arena)
{
    bool has_lower = isfinite(profile[0]), has_upper = isfinite(profile[1]);
    return has_lower && has_upper ? eqf_format(arena, "[%.3g, %.3g]", profile[0], profile[1])
           : has_lower            ? eqf_format(arena, "> %.3g", profile[0])
           : has_upper            ? eqf_format(arena, "< %.3g", profile[1])
                                  : "any value";
}

const char *eqf_find_simple_fraction(double value, double error, eqf_arena *arena)
{
    for (int denominator = 1; has_interval(value, error) && denominator <= MAX_DENOMINATOR; denominator++) {
        double numerator = round(value * denominator), half_width = Z95 * error;
        if (fabs(numerator / denominator - value) > half_width)
            continue;
        /* A unit interval contains about 3 q^2 / pi^2 fractions with denominators up to q. */
        double probability = 2 * half_width * 3 * denominator * denominator / (M_PI * M_PI);
        bool is_significant =
            100 % denominator != 0 && fabs(numerator) <= MAX_NUMERATOR && probability < MAX_CHANCE_PROBABILITY;
        return is_significant ? eqf_format(arena, "%.0f/%d", numerator, denominator) : NULL;
    }
    return NULL;
}

const char *eqf_format_odds(double score_difference, eqf_arena *arena)
{
    double odds = exp(fabs(score_difference) / 2);
    const char *larger = odds >= 1e6 ? "over a million" : eqf_format(arena, odds < 9.95 ? "%.1f" : "%.0f", odds);
    return isnan(score_difference) ? "unknown"
                                   : eqf_format(arena, score_difference < 0 ? "%s to 1" : "1 to %s", larger);
}

const char *eqf_format_percentage(double fraction, eqf_arena *arena)
{
    return isfinite(fraction)
               ? eqf_format(arena, fraction >= 0.0995 && fraction < 1e3 ? "%.0f%%" : "%#.2g%%", 100 * fraction)
               : "unknown";
}
