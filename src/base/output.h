/* Output files: the parts of eqf_write_file, for code that writes several files. */
#ifndef EQF_BASE_OUTPUT_H
#define EQF_BASE_OUTPUT_H

#include "base/base.h"

/* Fails unless `path` is writable, and is absent, empty or starts with `prefix`. The error message says that the file
 * is not `description`. A NULL prefix matches no file. */
eqf_status eqf_check_file_prefix(const char *path, const char *prefix, const char *description);

/* Fails unless eqf_write_file may write these bytes, of which a table's header line suffices. */
eqf_status eqf_check_replacement(const char *path, const void *bytes, size_t size);

/* eqf_write_file without the check of the existing file's kind. */
eqf_status eqf_replace_file(const char *path, const void *bytes, size_t size);

/* The same for content that need not fit in memory. The stream's error flag is checked afterward. */
typedef eqf_status eqf_writer(FILE *out, const void *context);
eqf_status eqf_stream_to_file(const char *path, eqf_writer *write_content, const void *context);

/* The paths of the files figure-NN*.svg and figure-NN*.csv in `directory`, which may be absent. */
eqf_status eqf_list_figure_files(eqf_strings *out, const char *directory, eqf_arena *arena);

#endif
