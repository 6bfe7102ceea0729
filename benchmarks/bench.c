/* The C part of `make bench`. bench.py runs it in two modes.
 * `bench measure PROGRAM ARGUMENT...` runs a program and prints its wall seconds, CPU seconds and peak KiB to stderr.
 * `bench COMMAND KEY=VALUE...` prints the minimum CPU time of repeated library calls on in-memory columns. */
#include <eqfind/compare.h>
#include <eqfind/eqfind.h>
#include <eqfind/export.h>
#include <eqfind/fit.h>
#include <eqfind/sweep.h>
#include <eqfind/validate.h>
#include <err.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MAX_COLUMNS = 16 };

typedef struct {
    char **settings;
    const char *names[MAX_COLUMNS];
    const double *columns[MAX_COLUMNS];
    size_t column_count, row_count;
    int repetition;
} job;

static double get_monotonic_time(void)
{
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    return (double)clock.tv_sec + 1e-9 * (double)clock.tv_nsec;
}

/* A child inherits its parent's peak RSS, so the parent must be this small program and not Python. */
static int measure_process(char **command)
{
    pid_t child;
    int status;
    struct rusage usage;
    double start_time = get_monotonic_time();
    if (posix_spawnp(&child, *command, NULL, NULL, command, environ) != 0 || wait4(child, &status, 0, &usage) < 0)
        errx(1, "%s cannot be run", *command);
    double cpu = (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                 1e-6 * (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
    fprintf(stderr, "\n%g %g %ld\n", get_monotonic_time() - start_time, cpu, usage.ru_maxrss);
    return status != 0;
}

static const char *get_setting(const job *j, const char *key)
{
    for (char **s = j->settings; *s; s++)
        if (!strncmp(*s, key, strlen(key)) && (*s)[strlen(key)] == '=')
            return *s + strlen(key) + 1;
    return NULL;
}

static double get_number(const job *j, const char *key)
{
    const char *text = get_setting(j, key);
    return text ? strtod(text, NULL) : 0;
}

static void check_status(eqf_status status)
{
    if (status != EQF_OK)
        errx(1, "%s", eqf_error_message());
}

/* The file contains doubles in column-major order. */
static void load_columns(job *j, const char *path, char *names)
{
    for (char *name; j->column_count < MAX_COLUMNS && (name = strsep(&names, ","));)
        j->names[j->column_count++] = name;
    struct stat metadata;
    FILE *file = fopen(path, "rb");
    if (!j->column_count || !file || fstat(fileno(file), &metadata) != 0)
        err(1, "%s", path);
    j->row_count = (size_t)metadata.st_size / sizeof(double) / j->column_count;
    for (size_t c = 0; c < j->column_count; c++) {
        double *column = malloc(j->row_count * sizeof *column);
        if (!column || fread(column, sizeof *column, j->row_count, file) != j->row_count)
            err(1, "%s", path);
        j->columns[c] = column;
    }
    fclose(file);
}

static void run_command(const char *command, const job *j)
{
    const char *source = get_setting(j, "model");
    const eqf_discover_options search = {.method = get_setting(j, "method")};
    const eqf_solve_options solve = {.source = source, .solver = get_setting(j, "solver"), .seed = 1};
    const eqf_train_options training = {.seed = 1, .steps = (int)get_number(j, "steps")};
    eqf_dataset *data = NULL;
    eqf_model *model = NULL, *form = NULL;
    char *text = NULL;
    if (j->column_count)
        check_status(eqf_dataset_from_columns(&data, j->names, j->columns, j->column_count, j->row_count, NULL));
    if (!strcmp(command, "discover"))
        check_status(eqf_discover(&model, data, &search));
    else if (!strcmp(command, "terms"))
        check_status(eqf_list_terms(&text, data, &search, false));
    else if (!strcmp(command, "fit")) {
        check_status(eqf_model_read(&form, source));
        check_status(eqf_model_fit(&model, form, data, NULL));
    } else if (!strcmp(command, "export")) {
        check_status(eqf_model_read(&model, source));
        check_status(eqf_export(&text, model, get_setting(j, "as"), NULL));
    } else if (!strcmp(command, "train"))
        check_status(eqf_train(&text, NULL, data, get_setting(j, "network"), &training));
    else if (!strcmp(command, "simulate")) {
        eqf_simulation *simulation;
        check_status(eqf_simulate(&simulation, &(eqf_simulate_options){solve, .domain = get_setting(j, "domain")}));
        eqf_simulation_free(simulation);
    } else if (!strcmp(command, "validate")) {
        eqf_validation *validation;
        check_status(eqf_validate(&validation, data, &(eqf_validate_options){.solve = solve}));
        eqf_validation_free(validation);
    } else if (!strcmp(command, "compare")) {
        eqf_comparison *comparison;
        check_status(
            eqf_compare(&comparison, data, &(eqf_compare_options){get_setting(j, "network"), .train = training}));
        eqf_comparison_free(comparison);
    } else if (!strcmp(command, "sweep")) {
        eqf_sweep *sweep;
        char output_directory[FILENAME_MAX];
        snprintf(output_directory, sizeof output_directory, "%s/%d", get_setting(j, "output"), j->repetition);
        check_status(eqf_sweep_read(&sweep, source));
        check_status(eqf_sweep_run(&text, sweep, output_directory, NULL));
        eqf_sweep_free(sweep);
    } else
        errx(2, "unknown command '%s'", command);
    eqf_free(text);
    eqf_model_free(form);
    eqf_model_free(model);
    eqf_dataset_free(data);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(2, "run it through 'make bench'");
    if (!strcmp(argv[1], "measure"))
        return measure_process(argv + 2);
    static job j;
    j.settings = argv + 2;
    if (get_setting(&j, "columns"))
        load_columns(&j, get_setting(&j, "columns"), (char *)get_setting(&j, "names"));
    double min_seconds = 0, start_time = get_monotonic_time();
    do {
        double call_start_time = get_monotonic_time();
        run_command(argv[1], &j);
        double elapsed = get_monotonic_time() - call_start_time;
        min_seconds = j.repetition++ && min_seconds < elapsed ? min_seconds : elapsed;
    } while (get_monotonic_time() - start_time < get_number(&j, "min_duration"));
    printf("%g\n", min_seconds);
}
