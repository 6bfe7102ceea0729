#include "cli.h"

#include <stdio.h>
#include <string.h>

/* MATLAB resolves a function by its file name. */
static const char *get_matlab_function_name(char *name, size_t size, const char *path)
{
    const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;
    size_t length = strcspn(file, ".");
    snprintf(name, size, "%.*s", (int)length, file);
    return strcmp(file + length, ".m") ? NULL : name;
}

static int run_export(int argc, char **argv)
{
    const char *language = NULL, *name = NULL;
    const cli_option options[] = {
        {"as", "LANGUAGE", "latex, sympy, python, c, julia or matlab", .text = &language},
        {"name", "NAME", "The function's name (default: model, or the name of the .m file)", .text = &name},
        {0},
    };
    cli_arguments args;
    parse_command(&args,
                  &(cli_syntax){"MODEL --as LANGUAGE", "Write a model in another language.", 1, 1, 0, options,
                                .output_kind = EQF_ANY_FILE},
                  argc, argv);
    if (!language) {
        fputs("eqfind export: choose a language with --as latex, sympy, python, c, julia or matlab\n", stderr);
        return EXIT_USAGE_ERROR;
    }
    char stem[FILENAME_MAX];
    if (!name && args.output)
        name = get_matlab_function_name(stem, sizeof stem, args.output);
    eqf_model *model = NULL;
    char *text = NULL;
    eqf_status status = eqf_model_read(&model, args.arguments[0]);
    status = status ? status : eqf_export(&text, model, language, name);
    status = status ? status : write_output(text, args.output);
    eqf_model_free(model);
    return finish_command(status);
}

const cli_command export_command = {"Write a model as LaTeX, SymPy, Python, C, Julia or MATLAB", run_export};
