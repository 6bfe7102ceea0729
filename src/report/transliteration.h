/* Transliteration of non-ASCII letters, for languages that do not accept them. */
#ifndef EQF_REPORT_TRANSLITERATION_H
#define EQF_REPORT_TRANSLITERATION_H

#include "base/base.h"

/* "theta" or "Omega"; NULL for anything but a Greek letter. */
const char *eqf_get_greek_name(uint32_t code_point, eqf_arena *arena);
/* The Greek letter, as UTF-8, whose name is the first `length` bytes of `text`; else NULL. */
const char *eqf_find_greek_letter(const char *text, size_t length, eqf_arena *arena);

/* The ASCII character of which `code_point` is the subscript or superscript form, or 0. */
char eqf_get_subscript_base(uint32_t code_point);
char eqf_get_superscript_base(uint32_t code_point);

/* The ASCII base of an accented letter, or 0. `*accent` is the LaTeX accent command, or NULL if there is none. */
char eqf_strip_accent(const char **accent, uint32_t code_point);

/* A name of ASCII letters, digits and underscores that starts with a letter, and is short enough for any language. */
const char *eqf_transliterate_name(const char *name, eqf_arena *arena);

/* Replaces line breaks, invalid UTF-8 and characters that would terminate a comment or string literal. */
const char *eqf_sanitize_text(const char *text, eqf_arena *arena);

#endif
