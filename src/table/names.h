/* Role keywords in column names, and sanitization of cell text. */
#ifndef EQF_TABLE_NAMES_H
#define EQF_TABLE_NAMES_H

#include "base/base.h"

typedef enum {
    EQF_WORD_TIME,
    EQF_WORD_TIME_UNIT,
    EQF_WORD_RUN,
    EQF_WORD_SUBJECT, /* either a run label or a measurement */
    EQF_WORD_POSITION,
    EQF_WORD_COUNTER,
    EQF_WORD_ERROR,
    EQF_WORD_VARIABLE,
    EQF_WORD_VALUE,
    EQF_WORD_UNIT,
} eqf_word_kind;

/* Whether the first `length` bytes of `text` are in `list`, whose words have a space on both sides. */
bool eqf_is_listed_word(const char *list, const char *text, size_t length, bool ignore_case);
/* Whether the first `length` bytes of `text` are a keyword of this kind, ignoring case. */
bool eqf_is_keyword(const char *text, size_t length, eqf_word_kind kind);
static inline bool eqf_is_keyword_name(const char *name, eqf_word_kind kind)
{
    return eqf_is_keyword(name, strlen(name), kind);
}
/* The first keyword of this kind in `name`, or NULL. */
const char *eqf_find_keyword(size_t *length, const char *name, eqf_word_kind kind);

/* Confidence that `name` denotes time: 3 for t and time, 2 for year or time_s, 1 for T and days, otherwise 0. */
int eqf_score_time_name(const char *name);
/* The first word of `name` that is t or a time keyword, or NULL. */
const char *eqf_find_time_word(size_t *length, const char *name);
/* Whether `name` denotes a run label, as trial and run_id do. */
bool eqf_is_run_name(const char *name);
/* 'x', 'y' or 'z' for such a name, ignoring case and a unit suffix as in x_mm; otherwise 0. */
char eqf_parse_axis_letter(const char *name);

/* A copy of `text` as valid UTF-8 without control characters, truncated to 200 bytes. */
const char *eqf_sanitize_cell_text(const char *text, eqf_arena *arena);
/* The alphanumeric characters of `name`, with one '_' for each sequence of other characters. */
const char *eqf_sanitize_identifier(const char *name, eqf_arena *arena);

#endif
