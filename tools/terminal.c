/* Results to standard output or files; progress and errors to standard error. */
#include "cli.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t is_interrupted;
static bool is_progress_visible;

static void handle_interrupt(int signal_number)
{
    (void)signal_number;
    is_interrupted = 1;
}

void clear_progress(void)
{
    if (is_progress_visible)
        fputs("\r\033[K", stderr);
    is_progress_visible = false;
}

static bool show_progress(void *context, const char *stage, double fraction)
{
    static double next_update_time; /* no output during the first 0.5 s */
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = (double)clock.tv_sec + 1e-9 * (double)clock.tv_nsec;
    (void)context;
    next_update_time = next_update_time > 0 ? next_update_time : now + 0.5;
    if (now >= next_update_time && isatty(STDERR_FILENO)) {
        fprintf(stderr, fraction >= 0 ? "\r\033[K%s %.0f%%" : "\r\033[K%s", stage, 100 * fraction);
        is_progress_visible = true;
        next_update_time = now + 0.1;
    }
    return !is_interrupted;
}

eqf_progress create_terminal_progress(bool is_interruptible)
{
    if (is_interruptible)
        sigaction(SIGINT,
                  &(struct sigaction){.sa_handler = handle_interrupt, .sa_flags = (int)(SA_RESETHAND | SA_RESTART)},
                  NULL);
    return (eqf_progress){show_progress, NULL};
}

bool is_file_path(const char *path)
{
    return path && strcmp(path, "-") != 0;
}

eqf_status write_output(char *text, const char *path)
{
    eqf_status status = EQF_OK;
    clear_progress();
    if (is_file_path(path)) {
        fflush(stdout); /* the path may be /dev/stdout */
        status = eqf_write_file(path, text, strlen(text));
    } else
        fputs(text, stdout);
    eqf_free(text);
    return status;
}

eqf_status write_model(const eqf_model *model, const cli_arguments *args)
{
    char *text;
    bool has_output_file = is_file_path(args->output);
    eqf_status status =
        args->json || (args->output && !has_output_file) ? eqf_model_json(&text, model) : eqf_model_text(&text, model);
    status = status ? status : write_output(text, NULL);
    if (status == EQF_OK && has_output_file)
        status = eqf_model_json(&text, model);
    return status == EQF_OK && has_output_file ? write_output(text, args->output) : status;
}

int finish_command(eqf_status status)
{
    clear_progress();
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "eqfind: standard output: %s\n", strerror(errno));
        return EXIT_RUNTIME_ERROR;
    }
    if (status == EQF_OK)
        return 0;
    fprintf(stderr, "eqfind: %s\n", eqf_error_message());
    return status == EQF_BAD_CALL ? EXIT_USAGE_ERROR : EXIT_RUNTIME_ERROR;
}
