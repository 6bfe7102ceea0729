/* Public sweep functions: select the trials, run the pending ones and merge the results. */
#include "base/escape.h"
#include "base/output.h"
#include "api/sweep/results.h"
#include "api/sweep/samples.h"
#include "api/sweep/trial.h"
#include "api/sweep/worker_pool.h"

#include <signal.h>

static const eqf_sweep_options default_options;

typedef struct {
    const eqf_sweep *sweep;
    const eqf_sweep_options *options;
    const char *output_directory;
    eqf_trial_result *results;
    size_t selected_count, scheduled_count, pending_count, failed_count;
    /* Per-worker cache: the last trial for which original samples were generated, and those samples. */
    const eqf_trial *cached_trial;
    const eqf_dataset *original;
    eqf_arena sample_arena;
} sweep_session;

eqf_status eqf_sweep_read(eqf_sweep **out, const char *path)
{
    if (!(*out = calloc(1, sizeof **out)))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    eqf_status status = eqf_read_sweep_plan(*out, path);
    if (status != EQF_OK) {
        eqf_sweep_free(*out);
        *out = NULL;
    }
    return status;
}

void eqf_sweep_free(eqf_sweep *sweep)
{
    if (sweep)
        eqf_release_arena(&sweep->arena);
    free(sweep);
}

static eqf_status check_shard(const eqf_sweep_options *options)
{
    if ((options->shard || options->shards) && (options->shard < 1 || options->shard > options->shards))
        return EQF_FAIL(EQF_BAD_CALL, "shard %d of %d is out of range; shard numbers start at 1", options->shard,
                        options->shards);
    return EQF_OK;
}

/* Round-robin assignment, rotated by one shard per round so that shards do not correlate with seed or noise. */
static bool is_in_shard(const eqf_sweep_options *options, size_t index)
{
    size_t shard_count = (size_t)options->shards;
    return !shard_count || (index + index / shard_count) % shard_count == (size_t)options->shard - 1;
}

/* Prints the selected trials, with their results if available. */
static eqf_status print_trials(FILE *out, const void *context)
{
    const sweep_session *s = context;
    bool is_json = s->options->json && !s->results, is_first = true;
    if (is_json)
        fprintf(out, "{\"format\": %d, \"trials\": [", EQF_SWEEP_FORMAT);
    for (size_t i = 0; i < s->sweep->trial_count; i++) {
        if (!is_in_shard(s->options, i))
            continue;
        EQF_SCRATCH(scratch);
        json_t *row;
        EQF_TRY(eqf_create_trial_row(&row, s->sweep, i, s->results ? &s->results[i] : NULL, scratch));
        if (!is_json)
            EQF_TRY(eqf_print_csv_row(out, row, is_first));
        else if (fputs(is_first ? "\n" : ",\n", out) < 0 || json_dumpf(row, out, 0) != 0)
            return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
        is_first = false;
    }
    fputs(is_json ? "\n]}\n" : "", out);
    return EQF_OK;
}

eqf_status eqf_sweep_list(char **out, const eqf_sweep *sweep, const eqf_sweep_options *options)
{
    sweep_session s = {sweep, .options = options ? options : &default_options};
    EQF_TRY(check_shard(s.options));
    return eqf_capture_output(out, print_trials, &s);
}

/* Trials with the same key have the same original samples. */
static size_t get_dataset_key(const eqf_sweep *sweep, const eqf_trial *trial)
{
    size_t system = (size_t)(trial->system - sweep->trials[0].system);
    return system << 32 | (trial->system->files.count ? 0 : (size_t)trial->seed);
}

/* The timeout restarts for the trial itself, so that the result is independent of whether the samples were cached. */
static eqf_status execute_trial(eqf_trial_result *out, sweep_session *s, const eqf_trial *trial, eqf_arena *arena)
{
    if (!s->cached_trial || get_dataset_key(s->sweep, s->cached_trial) != get_dataset_key(s->sweep, trial)) {
        s->cached_trial = NULL;
        eqf_release_arena(&s->sample_arena);
        s->sample_arena = (eqf_arena){0};
        eqf_set_worker_timeout(s->sweep->timeout);
        EQF_TRY(eqf_create_system_dataset(&s->original, trial->system, trial->seed, 0, &s->sample_arena));
        s->cached_trial = trial;
    }
    eqf_set_worker_timeout(s->sweep->timeout);
    return eqf_run_trial(out, trial, s->original, s->sweep->prediction, arena);
}

static eqf_status run_job(void *context, size_t index)
{
    EQF_SCRATCH(scratch);
    sweep_session *s = context;
    eqf_trial_result result;
    eqf_status status = execute_trial(&result, s, &s->sweep->trials[index], scratch);
    eqf_set_worker_timeout(0);
    if (status == EQF_IO_ERROR) /* an input file is unreadable; do not cache this as a result */
        return status;
    if (status != EQF_OK)
        result = eqf_create_trial_result(EQF_TRIAL_FAILED, eqf_format(scratch, "%s", eqf_error_message()));
    return eqf_store_trial_result(&result, s->sweep, &s->sweep->trials[index], s->output_directory);
}

static eqf_status record_worker_exit(void *context, size_t index, int signal_number)
{
    EQF_SCRATCH(scratch);
    const sweep_session *s = context;
    eqf_trial_result result =
        signal_number == SIGPROF
            ? eqf_create_trial_result(EQF_TRIAL_TIMED_OUT,
                                      eqf_format(scratch, "exceeded the CPU time limit of %g s", s->sweep->timeout))
            : eqf_create_trial_result(EQF_TRIAL_CRASHED,
                                      signal_number ? strsignal(signal_number) : "the worker process exited");
    return eqf_store_trial_result(&result, s->sweep, &s->sweep->trials[index], s->output_directory);
}

static int compare_jobs(const void *left, const void *right)
{
    const eqf_job *a = left, *b = right;
    return a->affinity_key != b->affinity_key ? (a->affinity_key < b->affinity_key ? -1 : 1)
                                              : (a->index > b->index) - (a->index < b->index);
}

static eqf_status run_pending_trials(sweep_session *s, eqf_arena *arena)
{
    const eqf_sweep *sweep = s->sweep;
    EQF_ALLOC(s->results, sweep->trial_count, arena);
    EQF_NEW(eqf_job, jobs, sweep->trial_count, arena);
    for (size_t i = 0; i < sweep->trial_count; i++) {
        if (!is_in_shard(s->options, i))
            continue;
        s->selected_count++;
        EQF_TRY(eqf_load_trial_result(&s->results[i], sweep, &sweep->trials[i], s->output_directory, arena));
        if (s->results[i].status == EQF_TRIAL_PENDING || (s->options->retry && s->results[i].status != EQF_TRIAL_DONE))
            jobs[s->scheduled_count++] = (eqf_job){i, get_dataset_key(sweep, &sweep->trials[i])};
    }
    qsort(jobs, s->scheduled_count, sizeof *jobs, compare_jobs);
    EQF_TRY(eqf_run_job_batch(
        &(eqf_job_batch){jobs, s->scheduled_count, run_job, record_worker_exit, s, &s->options->progress}));
    for (size_t k = 0; k < s->scheduled_count; k++) {
        size_t i = jobs[k].index;
        EQF_TRY(eqf_load_trial_result(&s->results[i], sweep, &sweep->trials[i], s->output_directory, arena));
        s->pending_count += s->results[i].status == EQF_TRIAL_PENDING;
    }
    for (size_t i = 0; i < sweep->trial_count; i++)
        s->failed_count += s->results[i].status > EQF_TRIAL_DONE;
    return EQF_OK;
}

static eqf_status print_rows(FILE *out, const void *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        EQF_TRY(eqf_print_csv_row(out, json_array_get(rows, i), i == 0));
    return EQF_OK;
}

/* Frees `text`. */
static eqf_status save_merged_file(char *text, const sweep_session *s, eqf_merged_file file, eqf_arena *arena)
{
    eqf_status status = eqf_replace_file(eqf_get_merged_path(s->output_directory, file, arena), text, strlen(text));
    free(text);
    return status;
}

static eqf_status merge_results(const sweep_session *s, eqf_arena *arena)
{
    const eqf_sweep_results results = {s->sweep, s->results};
    char *text;
    json_t *rows;
    EQF_TRY(eqf_capture_output(&text, print_trials, s));
    EQF_TRY(save_merged_file(text, s, EQF_RESULTS_CSV, arena));
    EQF_TRY(eqf_create_summary_rows(&rows, &results, EQF_GROUP_BY_SYSTEM | EQF_GROUP_BY_NOISE, arena));
    EQF_TRY(eqf_capture_output(&text, print_rows, rows));
    EQF_TRY(save_merged_file(text, s, EQF_SUMMARY_CSV, arena));
    eqf_report *report;
    EQF_TRY(eqf_create_sweep_report(&report, &results));
    eqf_status status = eqf_report_html(&text, report);
    status = status ? status : save_merged_file(text, s, EQF_REPORT_HTML, arena);
    status = status
                 ? status
                 : eqf_report_save_plots(report, eqf_get_merged_path(s->output_directory, EQF_PLOTS_DIRECTORY, arena));
    eqf_report_free(report);
    return status;
}

static bool should_merge(const sweep_session *s)
{
    return !s->options->shards && !s->pending_count;
}

static eqf_status print_aligned_table(FILE *out, const json_t *rows, eqf_arena *arena)
{
    eqf_strings cells;
    size_t column_count;
    EQF_TRY(eqf_format_table_cells(&cells, &column_count, rows, arena));
    EQF_NEW(size_t, widths, column_count, arena);
    for (size_t i = 0; i < cells.count; i++)
        widths[i % column_count] = EQF_MAX(widths[i % column_count], eqf_count_code_points(cells.items[i]));
    for (size_t i = 0; i < cells.count; i++)
        if ((i + 1) % column_count)
            fprintf(out, "%s%*s", cells.items[i],
                    (int)(widths[i % column_count] + 2 - eqf_count_code_points(cells.items[i])), "");
        else
            fprintf(out, "%s\n", cells.items[i]);
    return EQF_OK;
}

static eqf_status print_summary(FILE *out, const void *context)
{
    EQF_SCRATCH(scratch);
    const sweep_session *s = context;
    fprintf(out, "%s: ", s->sweep->title);
    if (s->options->shards)
        fprintf(out, "shard %d/%d, ", s->options->shard, s->options->shards);
    fprintf(out, "%zu trials: %zu run, %zu reused; %zu did not finish\n", s->selected_count,
            s->scheduled_count - s->pending_count, s->selected_count - s->scheduled_count, s->failed_count);
    if (!should_merge(s)) {
        if (s->pending_count)
            fprintf(out, "Stopped with %zu left; the same command resumes.\n", s->pending_count);
        return EQF_OK;
    }
    json_t *rows;
    EQF_TRY(eqf_create_summary_rows(&rows, &(eqf_sweep_results){s->sweep, s->results}, EQF_GROUP_BY_NOISE, scratch));
    fputc('\n', out);
    EQF_TRY(print_aligned_table(out, rows, scratch));
    fprintf(out, "\nSee %s and %s\n", eqf_get_merged_path(s->output_directory, EQF_RESULTS_CSV, scratch),
            eqf_get_merged_path(s->output_directory, EQF_REPORT_HTML, scratch));
    return EQF_OK;
}

static eqf_status serialize_summary(char **out, const sweep_session *s, eqf_arena *arena)
{
    json_t *rows = NULL;
    if (should_merge(s))
        EQF_TRY(eqf_create_summary_rows(&rows, &(eqf_sweep_results){s->sweep, s->results},
                                        EQF_GROUP_BY_SYSTEM | EQF_GROUP_BY_NOISE, arena));
    json_t *document =
        json_pack("{si sI sI sI sI sI sO*}", "format", EQF_SWEEP_FORMAT, "trials", (json_int_t)s->selected_count, "run",
                  (json_int_t)(s->scheduled_count - s->pending_count), "reused",
                  (json_int_t)(s->selected_count - s->scheduled_count), "failed", (json_int_t)s->failed_count, "left",
                  (json_int_t)s->pending_count, "summary", rows);
    EQF_TRY(eqf_own_json(arena, document));
    return eqf_serialize_json(out, document);
}

eqf_status eqf_sweep_run(char **summary, const eqf_sweep *sweep, const char *output_directory,
                         const eqf_sweep_options *options)
{
    EQF_BEGIN_CALL(options ? &options->progress : NULL, 0);
    EQF_SCRATCH(scratch);
    sweep_session s = {sweep, options ? options : &default_options, .output_directory = output_directory};
    EQF_TRY(check_shard(s.options));
    if (!output_directory || !*output_directory)
        return EQF_FAIL(EQF_BAD_CALL, "a sweep requires an output directory");
    EQF_TRY(eqf_open_store(sweep, output_directory));
    EQF_TRY(run_pending_trials(&s, scratch));
    if (should_merge(&s))
        EQF_TRY(merge_results(&s, scratch));
    return s.options->json ? serialize_summary(summary, &s, scratch) : eqf_capture_output(summary, print_summary, &s);
}
