/* Translates option tables to argp. */
#include "cli.h"

#include <argp.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_OPTIONS = 64, FIRST_KEY = 256 };

typedef struct {
    cli_option options[MAX_OPTIONS];
    size_t count;
    cli_arguments *args;
    const cli_syntax *syntax;
} parser_state;

static void store_option(const cli_option *o, const char *value, const struct argp_state *state)
{
    if (o->flag)
        *o->flag = true;
    else if (o->text)
        *o->text = value;
    else {
        char *end;
        double number = strtod(value, &end);
        if (end == value || *end || !isfinite(number) ||
            (o->integer && (number != floor(number) || number < 0 || number > INT_MAX)))
            argp_error(state, "--%s takes %s, not '%s'", o->name, o->integer ? "a non-negative integer" : "a number",
                       value);
        else if (o->integer)
            *o->integer = (int)number;
        else if (o->number)
            *o->number = number;
    }
}

static bool is_same_file(const char *output, const char *input)
{
    struct stat a, b;
    return input && stat(output, &a) == 0 && S_ISREG(a.st_mode) &&
           (strcmp(input, "-") ? stat(input, &b) : fstat(STDIN_FILENO, &b)) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static void check_output_paths(const parser_state *p, const struct argp_state *state)
{
    for (const cli_option *o = p->options; o < p->options + p->count; o++) {
        const char *path = o->is_output_path ? *o->text : NULL;
        bool overwrites_input = false;
        for (size_t i = 0; path && i < p->args->argument_count; i++)
            overwrites_input |= is_same_file(path, p->args->arguments[i]);
        for (const cli_option *other = p->options; path && other < p->options + p->count; other++) {
            overwrites_input |= other->is_input_path && is_same_file(path, *other->text);
            if (other < o && other->is_output_path && *other->text && !strcmp(path, *other->text))
                argp_error(state, "--%s and --%s name the same file", other->name, o->name);
        }
        if (overwrites_input)
            argp_error(state, "--%s %s would overwrite an input", o->name, path);
    }
}

static error_t handle_option(int key, char *value, struct argp_state *state)
{
    parser_state *p = state->input;
    if (key == 'o' || (key >= FIRST_KEY && key < FIRST_KEY + MAX_OPTIONS))
        store_option(&p->options[key == 'o' ? 0 : key - FIRST_KEY], value, state);
    else if (key == ARGP_KEY_ARGS) {
        p->args->arguments = (const char *const *)state->argv + state->next;
        p->args->argument_count = (size_t)(state->argc - state->next);
    } else if (key == ARGP_KEY_END) {
        size_t count = p->args->argument_count;
        if (count < p->syntax->min_arguments || (p->syntax->max_arguments && count > p->syntax->max_arguments))
            argp_error(state, "expected %s", p->syntax->usage);
        check_output_paths(p, state);
    } else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

static void add_options(parser_state *p, const cli_option *options)
{
    for (; options && options->name && p->count < MAX_OPTIONS; options++)
        p->options[p->count++] = *options;
}

void parse_command(cli_arguments *out, const cli_syntax *syntax, int argc, char **argv)
{
    *out = (cli_arguments){.seed = 1};
    parser_state p = {.args = out, .syntax = syntax};
    add_options(&p, (cli_option[]){{"output", "FILE", "Write the result to FILE", .text = &out->output,
                                    .is_output_path = !syntax->is_output_directory, .output_kind = syntax->output_kind},
                                   {"force", NULL, "Let an output replace a file of another kind", .flag = &out->force},
                                   {"threads", "N", "Use N threads; the result is the same", .integer = &out->threads},
                                   {0}});
    if (syntax->option_groups & JSON_OPTION_GROUP)
        add_options(&p, (cli_option[]){{"json", NULL, "Print JSON", .flag = &out->json}, {0}});
    if (syntax->option_groups & SEED_OPTION_GROUP)
        add_options(&p,
                    (cli_option[]){{"seed", "N", "Seed for random choices (default 1)", .integer = &out->seed}, {0}});
    if (syntax->option_groups & ROLE_OPTION_GROUP)
        add_options(
            &p,
            (cli_option[]){
                {"time", "COLUMN", "The time axis", .text = &out->roles.time},
                {"space", "COLUMNS", "The space axes; '' for none", .text = &out->roles.space},
                {"run", "COLUMN", "What tells separate runs apart", .text = &out->roles.run},
                {"input", "COLUMNS", "Columns that drive the system and get no equation", .text = &out->roles.input},
                {"fields", "COLUMNS", "Use only these measured columns", .text = &out->roles.fields},
                {"window", "RANGES", "Use only part of time or space, as in t=0:5,x=1:", .text = &out->roles.window},
                {"names", "NAMES", "Name the columns, in place of a header", .text = &out->roles.names},
                {"errors", "FIELD=COLUMN", "Columns of known standard errors", .text = &out->roles.errors},
                {"wide", "WHAT", "A column for each of: space, runs, time or fields", .text = &out->roles.wide},
                {"positions", "VALUES", "Coordinates of sensor columns, as in 0,0.1 or a=0,b=0.1",
                 .text = &out->roles.positions},
                {"graph", "EDGES", "A table of edges, along which the nodes are coupled", .text = &out->roles.graph,
                 .is_input_path = true},
                {"sample-interval", "STEP", "The time between rows, if there is no time column",
                 .number = &out->roles.sample_interval},
                {"skip-rows", "N", "Ignore the first N lines of each file", .integer = &out->roles.skip_rows},
                {"units", "NAME=UNIT", "Units, as in c=mol/m^3,x=m,t=s", .text = &out->roles.units},
                {"keep-spikes", NULL, "Keep isolated outliers as measurements", .flag = &out->roles.keep_spikes},
                {"decimal", "MARK", "point or comma, where 1,234 could be either", .text = &out->roles.decimal},
                {"dates", "ORDER", "dmy or mdy, where 01/02/2024 could be either", .text = &out->roles.dates},
                {0}});
    add_options(&p, syntax->options);
    struct argp_option table[MAX_OPTIONS + 1] = {0};
    for (size_t i = 0; i < p.count; i++)
        table[i] = (struct argp_option){
            p.options[i].name, i ? FIRST_KEY + (int)i : 'o', p.options[i].value_name, 0, p.options[i].help, 0};
    argp_err_exit_status = EXIT_USAGE_ERROR;
    argp_parse(&(struct argp){table, handle_option, syntax->usage, .doc = syntax->description}, argc, argv, 0, NULL,
               &p);
    if (out->threads)
        eqf_set_threads(out->threads);
    eqf_set_force_overwrite(out->force);
    for (const cli_option *o = p.options; o < p.options + p.count; o++) {
        eqf_status status =
            o->is_output_path && is_file_path(*o->text) ? eqf_check_output(*o->text, o->output_kind) : EQF_OK;
        if (status != EQF_OK)
            exit(finish_command(status));
    }
}
