#include "cli.h"

#include <eqfind/sweep.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool parse_shard(eqf_sweep_options *out, const char *text)
{
    char *slash, *end;
    long shard = strtol(text, &slash, 10);
    if (*slash != '/')
        return false;
    long shard_count = strtol(slash + 1, &end, 10);
    out->shard = (int)shard;
    out->shards = (int)shard_count;
    return !*end && shard >= 1 && shard <= shard_count && shard_count <= INT_MAX;
}

static int report_usage_error(const char *message)
{
    fprintf(stderr, "eqfind sweep: %s\n", message);
    return EXIT_USAGE_ERROR;
}

static int run_sweep(int argc, char **argv)
{
    eqf_sweep_options sweep_options = {.progress = create_terminal_progress(false)};
    const char *shard = NULL;
    bool is_dry_run = false;
    const cli_option options[] = {
        {"shard", "I/N", "Run only shard I of N, counted from 1; a plain run afterwards merges", .text = &shard},
        {"dry-run", NULL, "Check the file and list the trials", .flag = &is_dry_run},
        {"retry", NULL, "Run again the trials that failed or passed their limit", .flag = &sweep_options.retry},
        {0},
    };
    cli_arguments args;
    parse_command(&args,
                  &(cli_syntax){"FILE.yaml -o DIR",
                                "Run a grid of benchmarks into the directory DIR. The same command resumes.", 1, 1,
                                JSON_OPTION_GROUP, options, .is_output_directory = true},
                  argc, argv);
    sweep_options.json = args.json;
    if (shard && !parse_shard(&sweep_options, shard))
        return report_usage_error("--shard takes I/N with I from 1 to N, such as 1/4");
    if (!is_dry_run && (!args.output || !strcmp(args.output, "-")))
        return report_usage_error("-o must specify the output directory");
    eqf_sweep *sweep = NULL;
    char *text = NULL;
    eqf_status status = eqf_sweep_read(&sweep, args.arguments[0]);
    if (status == EQF_OK)
        status = is_dry_run ? eqf_sweep_list(&text, sweep, &sweep_options)
                            : eqf_sweep_run(&text, sweep, args.output, &sweep_options);
    status = status ? status : write_output(text, NULL);
    eqf_sweep_free(sweep);
    return finish_command(status);
}

const cli_command sweep_command = {"Run a grid of benchmarks", run_sweep};
