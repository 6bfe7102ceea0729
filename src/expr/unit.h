/* Parsing and formatting of units, and their reduction to SI base dimensions. */
#ifndef EQF_EXPR_UNIT_H
#define EQF_EXPR_UNIT_H

#include "expr/expr.h"

enum { EQF_MAX_UNIT_SYMBOLS = 16 };

/* A product of powers of unit symbols, without conversion: km/h stays km/h. The zero value is an unknown unit. */
typedef struct {
    const char *symbols[EQF_MAX_UNIT_SYMBOLS];
    double powers[EQF_MAX_UNIT_SYMBOLS];
    size_t count;
    bool is_known;
} eqf_unit;

/* Parses text such as "m/s^2", "kg m-3", "W/(m K)" and "1". Everything after a slash is in the denominator. */
eqf_status eqf_parse_unit(eqf_unit *out, const char *text, eqf_arena *arena);
/* "1" if dimensionless, and NULL if unknown. */
const char *eqf_format_unit(const eqf_unit *unit, eqf_arena *arena);
/* unit <- unit other^power */
void eqf_multiply_unit(eqf_unit *unit, const eqf_unit *other, double power);
/* In SI base units, without prefixes. An unknown symbol is an independent dimension. */
eqf_unit eqf_compute_dimension(const eqf_unit *unit, eqf_arena *arena);

typedef enum { EQF_UNKNOWN_UNIT, EQF_TIME_UNIT, EQF_OTHER_UNIT } eqf_unit_kind;

/* EQF_UNKNOWN_UNIT if `text` is NULL, cannot be parsed, or has an undefined symbol. */
eqf_unit_kind eqf_classify_unit(const char *text);

/* False if `text` is a known unit with a dimension, such as amperes, of which no sine can be taken. */
bool eqf_may_be_angle(const char *text);

#endif
