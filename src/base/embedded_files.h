/* YAML files embedded in the library at build time. */
#ifndef EQF_BASE_EMBEDDED_FILES_H
#define EQF_BASE_EMBEDDED_FILES_H

#include "base/base.h"

typedef struct {
    const char *directory, *name, *text;
} eqf_built_in_file;

/* Terminated by a zeroed entry. */
extern const eqf_built_in_file eqf_built_in_files[];

/* Returns the file's contents, or NULL. */
const char *eqf_find_embedded_file(const char *directory, const char *name);
/* Returns the comma-separated names of the files in `directory`. */
const char *eqf_list_embedded_files(const char *directory, eqf_arena *arena);

#endif
