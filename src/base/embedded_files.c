#include "base/embedded_files.h"

const char *eqf_find_embedded_file(const char *directory, const char *name)
{
    for (const eqf_built_in_file *file = eqf_built_in_files; file->name; file++)
        if (!strcmp(file->directory, directory) && !strcmp(file->name, name))
            return file->text;
    return NULL;
}

const char *eqf_list_embedded_files(const char *directory, eqf_arena *arena)
{
    const char *names = "";
    for (const eqf_built_in_file *file = eqf_built_in_files; file->name; file++)
        if (!strcmp(file->directory, directory))
            names = eqf_format(arena, "%s%s%s", names, *names ? ", " : "", file->name);
    return names;
}
