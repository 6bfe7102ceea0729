/* Lists the built-in systems. */
#include "base/document.h"
#include "base/embedded_files.h"
#include "base/output.h"
#include "eqfind/eqfind.h"

static eqf_status write_catalog(FILE *out, const void *unused)
{
    (void)unused;
    for (const eqf_built_in_file *file = eqf_built_in_files; file->name; file++) {
        EQF_SCRATCH(scratch);
        json_t *document;
        const char *description = "";
        if (strcmp(file->directory, "catalogue") != 0)
            continue;
        EQF_TRY(eqf_parse_document(&document, file->text, scratch));
        EQF_TRY(eqf_get_string(&description, document, "about", scratch));
        fprintf(out, "%-24s %s\n", file->name, description);
    }
    return EQF_OK;
}

eqf_status eqf_list_catalogue(char **out)
{
    return eqf_capture_output(out, write_catalog, NULL);
}
