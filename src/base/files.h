/* File input. */
#ifndef EQF_BASE_FILES_H
#define EQF_BASE_FILES_H

#include "base/base.h"

typedef struct {
    struct gzFile_s *file;
    size_t size; /* on disk; 0 if unknown */
    bool is_eof;
} eqf_input;

/* Opens a file, or standard input for "-". The arena closes it. */
eqf_status eqf_open_input(eqf_input *out, const char *path, eqf_arena *arena);

/* Appends up to `max_count` bytes, decompressed if the file is gzip, at buffer + *size, and advances *size. */
eqf_status eqf_read_input(char *buffer, size_t *size, eqf_input *input, size_t max_count);

/* Reads a text file of at most 256 MiB. */
eqf_status eqf_read_text_file(const char **out, const char *path, eqf_arena *arena);

#endif
