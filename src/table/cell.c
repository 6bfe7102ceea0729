#include "table/cell.h"
#include "base/number.h"

#include <ctype.h>
#include <strings.h>

enum { MAX_NUMBER_LENGTH = 400 };

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

static const char *skip_blanks(const char *cursor, const char *end, char separator)
{
    while (cursor < end && is_blank(*cursor) && *cursor != separator)
        cursor++;
    return cursor;
}

/* Appends one cell to `*out`, and returns the position of its separator, or `end`. Quoting follows RFC 4180, except
 * that a quote which neither is doubled nor ends the cell is literal. */
static const char *copy_cell(char **out, const char *cursor, const char *end, char separator)
{
    cursor = skip_blanks(cursor, end, separator);
    bool is_quoted = cursor < end && *cursor == '"';
    for (cursor += is_quoted; cursor < end && (is_quoted || *cursor != separator); cursor++) {
        if (is_quoted && *cursor == '"') {
            const char *next = skip_blanks(cursor + 1, end, separator);
            if (next == end || *next == separator) {
                cursor = next;
                break;
            }
            cursor += cursor[1] == '"';
        }
        *(*out)++ = *cursor;
    }
    return cursor;
}

eqf_status eqf_split_line(eqf_line_tokenizer *tokenizer, const char *begin, const char *end)
{
    size_t size = (size_t)(end - begin);
    if (size + 2 > tokenizer->capacity) {
        EQF_ALLOC(tokenizer->text, 2 * size + 2, tokenizer->arena);
        EQF_ALLOC(tokenizer->cells, 2 * size + 2, tokenizer->arena);
        tokenizer->capacity = 2 * size + 2;
    }
    tokenizer->cell_count = 0;
    if (skip_blanks(begin, end, tokenizer->separator) == end)
        return EQF_OK;
    for (char *next = tokenizer->text;; begin++) {
        const char *cell = next;
        begin = copy_cell(&next, begin, end, tokenizer->separator);
        if (next > cell || tokenizer->separator != ' ') {
            while (next > cell && is_blank(next[-1]))
                next--;
            *next++ = 0;
            tokenizer->cells[tokenizer->cell_count++] = cell + strspn(cell, " ");
        }
        if (begin == end)
            return EQF_OK;
    }
}

const char *eqf_find_comment_text(const char *line, char separator)
{
    line += strspn(line, " \t");
    bool is_comment = (*line == '#' && strncmp(line, "#N/A", 4) != 0) || *line == '%' || *line == '!' || *line == '`' ||
                      (*line == '/' && line[1] == '/') || (*line == ';' && separator && separator != ';');
    return is_comment ? line + strspn(line, "#%!`/;") : NULL;
}

static bool is_missing(const char *text)
{
    static const char *const missing_tokens[] = {"na",  "n/a",    "n.a.",   "nan",  "null",    "none",
                                                 "nil", "nd",     "n.d.",   "<na>", "missing", "(blank)",
                                                 "\\n", "\u2013", "\u2014", "nat",  "1.#qnan", "-1.#ind"};
    if (!text[strspn(text, "-.?*")]) /* Fortran writes asterisks when a field overflows */
        return true;
    if (*text == '#' && isupper((unsigned char)text[1]) && strpbrk(text, "/!?")) /* a spreadsheet error code */
        return true;
    for (size_t i = 0; i < EQF_COUNT(missing_tokens); i++)
        if (tolower((unsigned char)*text) == (unsigned char)*missing_tokens[i] && !strcasecmp(text, missing_tokens[i]))
            return true;
    return false;
}

static size_t count_leading_digits(const char *text)
{
    size_t count = 0;
    while (isdigit((unsigned char)text[count]))
        count++;
    return count;
}

static size_t get_sign_length(const char *text)
{
    return *text == '-' || *text == '+' ? 1 : !strncmp(text, "\u2212", 3) ? 3 : 0;
}

/* The length in bytes of an unambiguous thousands separator (any space or apostrophe) at `text`, or 0. */
static size_t get_group_separator_length(const char *text)
{
    static const char *const separators[] = {" ", "'", "\u00a0", "\u2009", "\u202f", "\u2019"};
    for (size_t i = 0; i < EQF_COUNT(separators); i++)
        if (*text == *separators[i] && !strncmp(text, separators[i], strlen(separators[i])))
            return strlen(separators[i]);
    return 0;
}

/* The decimal mark of an unsigned number if it is unambiguous; otherwise 0. */
static char infer_decimal_mark(const char *text)
{
    const char *first = strpbrk(text, ".,");
    if (!first)
        return 0;
    char other = *first == '.' ? ',' : '.';
    if (strpbrk(first + 1, ".,"))
        return other;
    size_t digit_count = (size_t)(first - text);
    bool is_ambiguous =
        digit_count >= 1 && digit_count <= 3 && *text != '0' && count_leading_digits(first + 1) == 3 && !first[4];
    return (char)(is_ambiguous ? 0 : *first);
}

/* Normalizes a localized number to C syntax and parses it. */
static bool parse_localized_number(double *out, const char *text, char thousands_separator)
{
    char normalized[MAX_NUMBER_LENGTH + 2], *end = normalized;
    if (get_sign_length(text) && *text != '+')
        *end++ = '-';
    text += get_sign_length(text);
    char decimal_mark = infer_decimal_mark(text);
    if (decimal_mark)
        thousands_separator = decimal_mark == '.' ? ',' : '.';
    for (bool is_integer_part = true; *text && end < normalized + MAX_NUMBER_LENGTH;) {
        bool is_after_digit = end > normalized && isdigit((unsigned char)end[-1]);
        size_t separator_length = isdigit((unsigned char)*text)  ? 0
                                  : *text == thousands_separator ? 1
                                                                 : get_group_separator_length(text);
        if (separator_length) {
            if (!is_integer_part || !is_after_digit || count_leading_digits(text + separator_length) != 3)
                return false;
            text += separator_length;
        } else if (get_sign_length(text)) {
            if (is_after_digit && !is_integer_part &&
                count_leading_digits(text + 1) == 3) /* Fortran omits the E of E-105 */
                *end++ = 'e';
            *end++ = *text == '+' ? '+' : '-';
            text += get_sign_length(text);
        } else {
            is_integer_part &= isdigit((unsigned char)*text) != 0;
            *end++ = (char)(*text == ',' ? '.' : *text == 'D' || *text == 'd' ? 'e' : *text);
            text++;
        }
    }
    return !*text && end > normalized && eqf_parse_double(out, normalized, end) == end;
}

eqf_cell_kind eqf_parse_cell(double *out, const char *text, char thousands_separator)
{
    const char *end = text + strlen(text);
    if ((*text && thousands_separator != '.' && eqf_parse_double(out, text, end) == end) ||
        (!isalpha((unsigned char)*text) && parse_localized_number(out, text, thousands_separator)))
        return isnan(*out) ? EQF_CELL_EMPTY : EQF_CELL_NUMBER;
    *out = NAN;
    return is_missing(text) ? EQF_CELL_EMPTY : eqf_parse_date(out, text);
}

char eqf_detect_decimal_mark(const char *text)
{
    double value;
    if (!strpbrk(text, ".,") || !parse_localized_number(&value, text, 0))
        return 0;
    char decimal_mark = infer_decimal_mark(text + get_sign_length(text));
    return (char)(decimal_mark ? decimal_mark : strchr(text, ',') ? '?' : 0);
}
