/* Definitions shared by the commands. The command line uses only the public API. */
#ifndef EQFIND_CLI_H
#define EQFIND_CLI_H

#include <eqfind/eqfind.h>
#include <eqfind/report.h>
#include <stdint.h>

enum { EXIT_RUNTIME_ERROR = 1, EXIT_USAGE_ERROR = 2 };

/* Each file tools/commands/NAME.c defines `const cli_command NAME_command`. */
typedef struct {
    const char *summary;
    int (*run)(int argc, char **argv);
} cli_command;

/* An option and its destination: exactly one destination pointer is set. A zeroed entry terminates a list. */
typedef struct {
    const char *name, *value_name, *help;
    const char **text;
    bool *flag;
    int *integer;
    double *number;
    bool is_input_path, is_output_path; /* `text` is a file path */
    eqf_file_kind output_kind;          /* what is written there */
} cli_option;

/* Option groups shared by several commands. */
enum { JSON_OPTION_GROUP = 1, ROLE_OPTION_GROUP = 2, SEED_OPTION_GROUP = 4 };

typedef struct {
    const char *const *arguments;
    size_t argument_count;
    const char *output; /* -o */
    bool json, force;
    int seed, threads;
    eqf_read_options roles;
} cli_arguments;

typedef struct {
    const char *usage, *description;
    size_t min_arguments, max_arguments; /* max_arguments = 0 is unlimited */
    unsigned option_groups;
    const cli_option *options;
    eqf_file_kind output_kind; /* of -o */
    bool is_output_directory;  /* -o names a directory, which the command checks */
} cli_syntax;

/* Exits with EXIT_USAGE_ERROR on invalid arguments, or if an output would overwrite an input or another kind of
 * file. Sets the thread count. */
void parse_command(cli_arguments *out, const cli_syntax *syntax, int argc, char **argv);

/* Shows progress if standard error is a terminal. With `is_interruptible`, the first SIGINT cancels the operation. */
eqf_progress create_terminal_progress(bool is_interruptible);

/* Whether an output path names a file, and not standard output. */
bool is_file_path(const char *path);

/* Writes the text to the file, or to standard output if `path` is NULL or "-", and releases it. */
eqf_status write_output(char *text, const char *path);
/* Erases the progress line, before other output. */
void clear_progress(void);

/* Prints the model as text or JSON, and saves its JSON if there is an -o. */
eqf_status write_model(const eqf_model *model, const cli_arguments *args);

/* A command that plots includes REPORT_OPTIONS(request) in its option table. */
typedef struct {
    const char *html_path, *plot_directory, *states_path;
} report_request;
// clang-format off
#define REPORT_OPTIONS(request)                                                                                        \
    {"report", "FILE.html", "Write a self-contained page with plots", .text = &(request).html_path,                    \
     .is_output_path = true, .output_kind = EQF_REPORT_FILE},                                                          \
    {"plots", "DIR", "Save each plot as SVG, and its numbers as CSV", .text = &(request).plot_directory,               \
     .is_output_path = true, .output_kind = EQF_PLOT_DIRECTORY}
#define STATES_OPTION(request)                                                                                         \
    {"states", "FILE.csv", "Save the states, measured or not, with their standard errors",                             \
     .text = &(request).states_path, .is_output_path = true}
// clang-format on

/* Writes the reconstructed states if they were requested. */
eqf_status write_states(const eqf_model *model, const eqf_dataset *data, const report_request *request);
bool is_report_requested(const report_request *request);
/* Writes the requested outputs, and frees the report. */
eqf_status write_report(eqf_report *report, const report_request *request);
/* Creates and writes a model's report if one was requested. `data` may be NULL. */
eqf_status write_model_report(const eqf_model *model, const eqf_dataset *data, const report_request *request);

/* Flushes standard output, prints any error, and returns the exit status. */
int finish_command(eqf_status status);

#endif
