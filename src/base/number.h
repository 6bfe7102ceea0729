/* Correctly rounded parsing of doubles. */
#ifndef EQF_BASE_NUMBER_H
#define EQF_BASE_NUMBER_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Reads a number at `begin` and returns its end, or `begin` if there is none. No leading space or '+'. */
const char *eqf_parse_double(double *out, const char *begin, const char *end);

/* Values of greater magnitude are reserved as table sentinels. */
#define EQF_MAX_CELL_VALUE 0x1p999

enum { EQF_ROW_PADDING = 16 };

typedef struct {
    double *const *columns;
    size_t column_count;
    char separator, decimal_mark; /* a separator of ' ' matches any sequence of spaces */
} eqf_numeric_rows;

/* Parses lines of numbers and empty cells into the columns, starting at `*row`. Returns the first line with any other
 * content, or `end`. The text must end in a line feed, followed by EQF_ROW_PADDING readable bytes. */
const char *eqf_parse_rows(size_t *row, const eqf_numeric_rows *table, const char *begin, const char *end);

#ifdef __cplusplus
}
#endif

#endif
