#include "table/stream.h"
#include "base/number.h"
#include "table/table.h"

enum {
    CHUNK_SIZE = 1 << 19,     /* two chunks fit in cache */
    MAX_QUOTED_LENGTH = 4096, /* beyond this, an opening quote is treated as unmatched */
};

eqf_status eqf_open_stream(eqf_stream *out, const char *path, eqf_arena *arena)
{
    *out = (eqf_stream){0};
    EQF_TRY(eqf_open_input(&out->input, path, arena));
    for (size_t k = 0; k < 2; k++) /* not zeroed, so that a small file touches few pages */
        EQF_TRY(eqf_register_cleanup(
            arena, out->buffers[k] = malloc(EQF_MAX_LINE_LENGTH + CHUNK_SIZE + 1 + EQF_ROW_PADDING), free));
    out->begin = out->end = out->buffered_end = out->buffers[1];
    return EQF_OK;
}

/* Skips the last byte, because its successor has not been read yet. */
EQF_VECTOR_CLONES static void normalize_line_endings(char *text, size_t size)
{
    for (size_t i = 0; i + 1 < size; i++) {
        char replacement = text[i + 1] == '\n' ? ' ' : '\n';
        text[i] = (char)(text[i] == '\r' ? replacement : text[i]);
    }
}

static bool is_delimiter(char c)
{
    return c == ',' || c == ';' || c == '\t' || c == '|' || c == '\n' || c == ' ';
}

/* Replaces line breaks inside quoted cells with spaces. Returns the end of the last complete line. */
static char *join_quoted_lines(char *begin, char *end, bool is_eof)
{
    for (char *cursor = begin, *open; (open = memchr(cursor, '"', (size_t)(end - cursor)));) {
        cursor = open + 1;
        if (open > begin && (!is_delimiter(open[-1]) || open[-1] == ' '))
            continue;
        char *close = cursor, *limit = end - cursor > MAX_QUOTED_LENGTH ? cursor + MAX_QUOTED_LENGTH : end;
        bool has_line_break = false;
        while (close < limit && (*close != '"' || close[1] == '"')) {
            has_line_break |= *close == '\n';
            close += *close == '"' ? 2 : 1;
        }
        if (close >= end && !is_eof) {
            char *line = memrchr(begin, '\n', (size_t)(open - begin));
            return line ? line + 1 : begin;
        }
        if (close >= limit || !is_delimiter(close[1]))
            continue;
        char *line = has_line_break ? memrchr(begin, '\n', (size_t)(open - begin)) : NULL;
        if (has_line_break && eqf_find_comment_text(line ? line + 1 : begin, 0))
            continue;
        for (; has_line_break && cursor < close; cursor++)
            *cursor = (char)(*cursor == '\n' ? ' ' : *cursor);
        cursor = close + 1;
    }
    return end;
}

eqf_status eqf_read_next_chunk(eqf_stream *stream)
{
    char *buffer = stream->buffers[stream->chunk_count++ % 2];
    size_t buffered_size = (size_t)(stream->buffered_end - stream->end);
    memcpy(buffer, stream->end, buffered_size);
    stream->begin = stream->end = buffer;
    while (stream->end == buffer && !stream->input.is_eof) {
        if ((stream->is_line_too_long = buffered_size > EQF_MAX_LINE_LENGTH))
            return EQF_OK;
        EQF_TRY(eqf_read_input(buffer, &buffered_size, &stream->input, CHUNK_SIZE));
        if (stream->input.is_eof && buffered_size && buffer[buffered_size - 1] != '\n') {
            stream->is_truncated = buffer[buffered_size - 1] != '\r';
            buffer[buffered_size++] = '\n';
        }
        memset(buffer + buffered_size, 0, EQF_ROW_PADDING);
        if (memchr(buffer, '\r', buffered_size))
            normalize_line_endings(buffer, buffered_size);
        char *last = memrchr(buffer, '\n', buffered_size);
        stream->end = last ? join_quoted_lines(buffer, last + 1, stream->input.is_eof) : buffer;
    }
    stream->buffered_end = buffer + buffered_size;
    return EQF_OK;
}
