#include "base/number.h"

#include <cmath>
#include <cstring>
#include <endian.h>
#include <fast_float/fast_float.h>

const char *eqf_parse_double(double *out, const char *begin, const char *end)
{
    return fast_float::from_chars(begin, end, *out).ptr;
}

namespace
{

/* Grid coordinates lead each line and rarely change, so this many cells are compared with the previous line. */
constexpr size_t MAX_CACHED_CELLS = 4;

inline uint64_t load_word(const char *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return le64toh(word);
}

/* Length of the common prefix of two lines, in bytes; the scan may stop beyond `max_length`. */
inline size_t get_common_prefix_length(const char *a, const char *b, size_t max_length)
{
    size_t length = 0;
    for (; length < max_length; length += sizeof(uint64_t))
        if (uint64_t difference = load_word(a + length) ^ load_word(b + length))
            return length + (size_t)__builtin_ctzll(difference) / 8;
    return length;
}

inline const char *skip_spaces(const char *cursor)
{
    while (*cursor == ' ')
        cursor++;
    return cursor;
}

/* Returns the start of the next cell or line, or NULL. */
inline const char *parse_cell(double &value, const char *cursor, const char *end, char separator, char decimal_mark,
                              bool is_last)
{
    const fast_float::parse_options options(fast_float::chars_format::general, decimal_mark);
    cursor = skip_spaces(cursor);
    const char *cell_end = fast_float::from_chars_advanced(cursor, end, value, options).ptr;
    if (__builtin_expect(cell_end == cursor, 0)) {
        if (separator == ' ')
            return nullptr;
        value = NAN;
    }
    if (std::fabs(value) > EQF_MAX_CELL_VALUE)
        return nullptr;
    const char expected = is_last ? '\n' : separator;
    if (__builtin_expect(*cell_end == expected, 1))
        return cell_end + 1;
    while (*cell_end == ' ' || (is_last && *cell_end == separator))
        cell_end++;
    return *cell_end == expected ? cell_end + 1 : nullptr;
}

} // namespace

__attribute__((flatten)) const char *eqf_parse_rows(size_t *row, const eqf_numeric_rows *table, const char *begin,
                                                    const char *end)
{
    const eqf_numeric_rows t = *table;
    const size_t cached_count = t.column_count - 1 < MAX_CACHED_CELLS ? t.column_count - 1 : MAX_CACHED_CELLS;
    size_t cell_offsets[MAX_CACHED_CELLS + 1] = {0}, r = *row; /* offsets in the previous line */
    for (const char *previous_line = nullptr; begin < end; r++) {
        size_t c = 0;
        if (previous_line)
            for (size_t prefix_length = get_common_prefix_length(begin, previous_line, cell_offsets[cached_count]);
                 c < cached_count && cell_offsets[c + 1] <= prefix_length; c++)
                t.columns[c][r] = t.columns[c][r - 1];
        const char *cursor = begin + cell_offsets[c];
        for (; c < t.column_count; c++) {
            double value;
            if (!(cursor = parse_cell(value, cursor, end, t.separator, t.decimal_mark, c + 1 == t.column_count))) {
                *row = r;
                return begin;
            }
            t.columns[c][r] = value;
            if (c < cached_count)
                cell_offsets[c + 1] = (size_t)(cursor - begin);
        }
        previous_line = begin;
        begin = cursor;
    }
    *row = r;
    return begin;
}
