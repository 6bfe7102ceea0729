#include "base/escape.h"

uint32_t eqf_decode_utf8(const char **text)
{
    static const uint32_t min_code_point[] = {0, 0x80, 0x800, 0x10000}; /* lower values are overlong encodings */
    const unsigned char *bytes = (const unsigned char *)(*text)++;
    if (*bytes < 0x80)
        return *bytes;
    int continuation_count = *bytes >= 0xf0 ? 3 : *bytes >= 0xe0 ? 2 : 1;
    uint32_t code_point = *bytes & (0x3fU >> continuation_count);
    for (int i = 1; i <= continuation_count; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return EQF_REPLACEMENT_CHARACTER;
        code_point = code_point << 6 | (bytes[i] & 0x3fU);
    }
    bool is_surrogate = code_point >= 0xd800 && code_point < 0xe000;
    if (*bytes < 0xc0 || *bytes > 0xf4 || code_point < min_code_point[continuation_count] || code_point > 0x10ffff ||
        is_surrogate)
        return EQF_REPLACEMENT_CHARACTER;
    *text += continuation_count;
    return code_point;
}

size_t eqf_count_code_points(const char *text)
{
    size_t count = 0;
    for (; *text; count++)
        eqf_decode_utf8(&text);
    return count;
}

const char *eqf_escape_markup(const char *text, eqf_arena *arena)
{
    static const char *const entities[128] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&quot;", ['\''] = "&#39;"};
    char *escaped = eqf_alloc(arena, strlen(text) + 1, sizeof "&quot;"), *end = escaped;
    if (!escaped)
        return "";
    while (*text) {
        const char *start = text;
        uint32_t code_point = eqf_decode_utf8(&text);
        if ((code_point < ' ' && code_point != '\n' && code_point != '\t') ||
            (code_point >= EQF_REPLACEMENT_CHARACTER && code_point <= 0xffff))
            end = stpcpy(end, "\xef\xbf\xbd"); /* not valid XML characters */
        else if (code_point < EQF_COUNT(entities) && entities[code_point])
            end = stpcpy(end, entities[code_point]);
        else
            end = mempcpy(end, start, (size_t)(text - start));
    }
    return escaped;
}

const char *eqf_escape_csv_cell(const char *text, eqf_arena *arena)
{
    char *number_end;
    (void)strtod(text, &number_end);
    bool is_formula = *text && strchr("=+-@\t\r", *text) && *number_end;
    if (!is_formula && !strpbrk(text, ",;\"\t\r\n"))
        return text;
    char *cell = eqf_alloc(arena, strlen(text) + 2, 2);
    if (!cell)
        return "";
    char *end = stpcpy(cell, is_formula ? "\"'" : "\"");
    for (; *text; *end++ = *text++)
        if (*text == '"')
            *end++ = '"';
    *end = '"';
    return cell;
}
