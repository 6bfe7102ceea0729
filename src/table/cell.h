/* Tokenization of lines into cells, and parsing of cell values. */
#ifndef EQF_TABLE_CELL_H
#define EQF_TABLE_CELL_H

#include "base/base.h"

typedef enum {
    EQF_CELL_NUMBER,
    EQF_CELL_EMPTY,
    EQF_CELL_TEXT,
    EQF_CELL_DATE,
    EQF_CELL_AMBIGUOUS_DATE, /* such as 01/02/2024: a packed value for eqf_resolve_ambiguous_dates */
    EQF_CELL_TIME_OF_DAY,
    EQF_CELL_KIND_COUNT
} eqf_cell_kind;

static inline bool eqf_has_value(eqf_cell_kind kind)
{
    return kind != EQF_CELL_EMPTY && kind != EQF_CELL_TEXT;
}

/* Zero-initialize, then set separator and arena. The separator ' ' matches any sequence of spaces. */
typedef struct {
    char separator;
    eqf_arena *arena;
    const char **cells; /* valid until the next line */
    size_t cell_count;
    char *text;
    size_t capacity;
} eqf_line_tokenizer;

eqf_status eqf_split_line(eqf_line_tokenizer *tokenizer, const char *begin, const char *end);

/* The text after the comment marker, or NULL if `line` is not a comment. */
const char *eqf_find_comment_text(const char *line, char separator);

/* `thousands_separator` disambiguates a cell such as 1,234; it is 0 if unknown. */
eqf_cell_kind eqf_parse_cell(double *out, const char *text, char thousands_separator);

/* The decimal mark that `text` implies: '.', ',', '?' if ambiguous (1,234), or 0 if none. */
char eqf_detect_decimal_mark(const char *text);

/* Parses a date or time of day into seconds. Returns EQF_CELL_TEXT if `text` is neither. */
eqf_cell_kind eqf_parse_date(double *out, const char *text);

/* Seconds since 1970 of a calendar date, and of a day of the year from 1. NaN if the date does not exist. */
double eqf_compute_epoch_seconds(int year, int month, int day);
double eqf_compute_ordinal_seconds(int year, int day);

/* Converts packed ambiguous dates to seconds. `order` is "dmy", "mdy", or NULL to infer it from `values`. */
eqf_status eqf_resolve_ambiguous_dates(double *values, size_t count, const char *order);

enum { EQF_SECONDS_PER_DAY = 86400 };

#endif
