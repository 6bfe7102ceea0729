/* UTF-8 decoding, and escaping of user strings for HTML, XML and CSV. */
#ifndef EQF_BASE_ESCAPE_H
#define EQF_BASE_ESCAPE_H

#include "base/base.h"

enum { EQF_REPLACEMENT_CHARACTER = 0xfffd };

/* Decodes one UTF-8 code point and advances `*text`. A malformed byte decodes as U+FFFD. */
uint32_t eqf_decode_utf8(const char **text);
size_t eqf_count_code_points(const char *text);

/* For the content or a quoted attribute of HTML and XML. */
const char *eqf_escape_markup(const char *text, eqf_arena *arena);

/* One CSV cell, quoted if necessary. A spreadsheet formula is prefixed with an apostrophe to prevent injection. */
const char *eqf_escape_csv_cell(const char *text, eqf_arena *arena);

#endif
