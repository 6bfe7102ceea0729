/* Reads a file in chunks of complete lines, with normalized line endings. */
#ifndef EQF_TABLE_STREAM_H
#define EQF_TABLE_STREAM_H

#include "base/files.h"

/* Double-buffered, so that one chunk can be read while the previous one is parsed. */
typedef struct {
    eqf_input input;
    char *buffers[2];
    size_t chunk_count;
    char *begin, *end, *buffered_end; /* the current chunk, and the end of the incomplete line after it */
    bool is_truncated;                /* the last line had no terminator */
    bool is_line_too_long;            /* a line exceeded EQF_MAX_LINE_LENGTH */
} eqf_stream;

eqf_status eqf_open_stream(eqf_stream *out, const char *path, eqf_arena *arena);

/* Reads the next chunk, padded for the numeric row parser. Each line ends in '\n', and none contains '\r'. */
eqf_status eqf_read_next_chunk(eqf_stream *stream);

#endif
