#include "api/sweep/store.h"
#include "base/output.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const status_names[] = {"pending", "done", "failed", "timeout", "crashed"};
static const char *const merged_names[] = {"results.csv", "summary.csv", "report.html", "plots"};

static const struct {
    const char *key;
    size_t offset;
} metrics[] = {
    {"right", offsetof(eqf_trial_result, is_recovered)},
    {"coefficient_error", offsetof(eqf_trial_result, coefficient_error)},
    {"prediction_error", offsetof(eqf_trial_result, prediction_error)},
    {"between_error", offsetof(eqf_trial_result, interpolation_error)},
    {"unseen_error", offsetof(eqf_trial_result, test_run_error)},
    {"coverage", offsetof(eqf_trial_result, coverage)},
    {"crps", offsetof(eqf_trial_result, crps)},
    {"size", offsetof(eqf_trial_result, size)},
    {"seconds", offsetof(eqf_trial_result, seconds)},
};

static double *get_metric(const eqf_trial_result *result, size_t index)
{
    return (double *)((char *)result + metrics[index].offset);
}

eqf_trial_result eqf_create_trial_result(eqf_trial_status status, const char *message)
{
    eqf_trial_result result = {status, .message = message};
    for (size_t i = 0; i < EQF_COUNT(metrics); i++)
        *get_metric(&result, i) = NAN;
    return result;
}

const char *eqf_get_trial_status_name(eqf_trial_status status)
{
    return status_names[status];
}

const char *eqf_get_merged_path(const char *output_directory, eqf_merged_file file, eqf_arena *arena)
{
    return eqf_format(arena, "%s/%s", output_directory, merged_names[file]);
}

/* FNV-1a, XORed with its offset basis so that the initial digest is 0. */
/* The key contains file digests instead of paths, so that it is independent of the sweep's location. */
static eqf_status create_cache_key(json_t **out, const eqf_sweep *sweep, const eqf_trial *trial, eqf_arena *arena)
{
    *out = json_pack("{ss sO sf ss sO ss* si si}", "eqfind", EQF_VERSION, "system", trial->system->cache_key, "noise",
                     trial->noise, "sampling", trial->sampling->label, trial->method->is_neural ? "neural" : "method",
                     trial->method->cache_key, "dictionary",
                     trial->dictionary ? eqf_format_digest(trial->dictionary->digest, arena) : NULL, "predict",
                     (int)sweep->prediction, "seed", trial->seed);
    return eqf_own_json(arena, *out);
}

static int update_digest(const char *bytes, size_t size, void *digest)
{
    *(uint64_t *)digest = eqf_update_digest(*(uint64_t *)digest, bytes, size);
    return 0;
}

static eqf_status digest_json(uint64_t *digest, const json_t *value)
{
    return json_dump_callback(value, update_digest, digest, JSON_COMPACT | JSON_SORT_KEYS) == 0
               ? EQF_OK
               : EQF_FAIL(EQF_NO_MEMORY, "out of memory");
}

static eqf_status get_result_path(const char **path, json_t **cache_key, const eqf_sweep *sweep, const eqf_trial *trial,
                                  const char *output_directory, eqf_arena *arena)
{
    uint64_t digest = 0;
    EQF_TRY(create_cache_key(cache_key, sweep, trial, arena));
    EQF_TRY(digest_json(&digest, *cache_key));
    *path = eqf_format(arena, "%s/trials/%s.json", output_directory, eqf_format_digest(digest, arena));
    return EQF_CHECK_ARENA(arena);
}

static eqf_status write_json(const char *path, const json_t *document)
{
    char *text;
    EQF_TRY(eqf_serialize_json(&text, document));
    eqf_status status = eqf_replace_file(path, text, strlen(text));
    free(text);
    return status;
}

/* NULL if the file is missing or malformed. */
static json_t *read_json(const char *path, eqf_arena *arena)
{
    json_t *document = json_load_file(path, 0, NULL);
    return document && eqf_own_json(arena, document) == EQF_OK ? document : NULL;
}

static eqf_status create_directories(const char *path, eqf_arena *arena)
{
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        const char *part = eqf_format(arena, "%.*s", (int)(end - path), path);
        if (mkdir(part, 0777) != 0 && errno != EEXIST)
            return EQF_FAIL(EQF_IO_ERROR, "%s: %s", part, strerror(errno));
    }
    return EQF_OK;
}

static eqf_status digest_sweep(uint64_t *digest, const eqf_sweep *sweep)
{
    *digest = eqf_update_digest(0, &sweep->timeout, sizeof sweep->timeout);
    for (const eqf_trial *trial = sweep->trials; trial < sweep->trials + sweep->trial_count; trial++) {
        EQF_SCRATCH(scratch);
        json_t *cache_key;
        EQF_TRY(create_cache_key(&cache_key, sweep, trial, scratch));
        EQF_TRY(digest_json(digest, cache_key));
        *digest = eqf_update_digest(*digest, trial->system->name, strlen(trial->system->name));
    }
    return EQF_OK;
}

/* Checks the kinds of the merged files before any trial runs, and lists them. Outside a sweep's directory, none may
 * exist. */
static eqf_status check_merged_files(eqf_strings *paths, const char *output_directory, bool is_sweep_output,
                                     eqf_arena *arena)
{
    const char *plot_directory = eqf_get_merged_path(output_directory, EQF_PLOTS_DIRECTORY, arena);
    EQF_TRY(eqf_list_figure_files(paths, plot_directory, arena));
    for (eqf_merged_file file = 0; file < EQF_PLOTS_DIRECTORY; file++)
        EQF_PUSH(paths->items, paths->count, arena, eqf_get_merged_path(output_directory, file, arena));
    for (size_t i = 0; !is_sweep_output && i < paths->count; i++)
        EQF_TRY(eqf_check_file_prefix(paths->items[i], NULL, "sweep output"));
    EQF_TRY(eqf_check_file_prefix(eqf_get_merged_path(output_directory, EQF_RESULTS_CSV, arena), "trial,system,method,",
                                  "sweep output"));
    EQF_TRY(eqf_check_file_prefix(eqf_get_merged_path(output_directory, EQF_SUMMARY_CSV, arena),
                                  "system,method,neural,", "sweep output"));
    EQF_TRY(eqf_check_output(eqf_get_merged_path(output_directory, EQF_REPORT_HTML, arena), EQF_REPORT_FILE));
    return eqf_check_output(plot_directory, EQF_PLOT_DIRECTORY);
}

/* trials/index.json marks the directory as sweep output, and identifies the trials that its merged files describe. */
eqf_status eqf_open_store(const eqf_sweep *sweep, const char *output_directory)
{
    EQF_SCRATCH(scratch);
    uint64_t digest;
    EQF_TRY(digest_sweep(&digest, sweep));
    const char *path = eqf_format(scratch, "%s/trials/index.json", output_directory);
    json_t *index = json_pack("{si ss}", "format", EQF_SWEEP_FORMAT, "sweep", eqf_format_digest(digest, scratch));
    EQF_TRY(eqf_own_json(scratch, index));
    const json_t *stored = read_json(path, scratch);
    EQF_TRY_AT(eqf_check_format(stored, EQF_SWEEP_FORMAT), "%s", path);
    bool is_sweep_output = json_is_string(json_object_get(stored, "sweep"));
    eqf_strings merged_paths;
    EQF_TRY(create_directories(output_directory, scratch));
    EQF_TRY(check_merged_files(&merged_paths, output_directory, is_sweep_output, scratch));
    if (json_equal(stored, index))
        return EQF_OK;
    EQF_TRY(create_directories(eqf_format(scratch, "%s/trials", output_directory), scratch));
    EQF_TRY(eqf_check_file_prefix(path, "{\n  \"format\": ", "sweep output"));
    for (size_t i = 0; i < merged_paths.count; i++)
        if (unlink(merged_paths.items[i]) != 0 && errno != ENOENT)
            return EQF_FAIL(EQF_IO_ERROR, "%s: %s", merged_paths.items[i], strerror(errno));
    return write_json(path, index);
}

/* Returns NULL for NULL. Replaces non-ASCII bytes if `text` is invalid UTF-8, as a truncated or quoted message may be.
 */
static json_t *create_json_string(const char *text, eqf_arena *arena)
{
    json_t *value = json_string(text);
    if (value || !text)
        return value;
    char *ascii = (char *)eqf_format(arena, "%s", text);
    for (char *c = ascii; *c; c++)
        if ((unsigned char)*c >= 0x80)
            *c = '?';
    return json_string(ascii);
}

eqf_status eqf_store_trial_result(const eqf_trial_result *result, const eqf_sweep *sweep, const eqf_trial *trial,
                                  const char *output_directory)
{
    EQF_SCRATCH(scratch);
    const char *path;
    json_t *cache_key;
    EQF_TRY(get_result_path(&path, &cache_key, sweep, trial, output_directory, scratch));
    json_t *document = json_pack("{si sO sf ss so* ss* ss* sO*}", "format", EQF_SWEEP_FORMAT, "trial", cache_key,
                                 "limit", sweep->timeout, "status", status_names[result->status], "message",
                                 create_json_string(result->message, scratch), "verdict", result->verdict, "equations",
                                 result->equations, "model", result->model);
    EQF_TRY(eqf_own_json(scratch, document));
    for (size_t i = 0; i < EQF_COUNT(metrics); i++)
        if (json_object_set_new(document, metrics[i].key, eqf_create_json_number(*get_metric(result, i))) != 0)
            return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    return write_json(path, document);
}

static eqf_status read_outcome(eqf_trial_result *out, const json_t *document, eqf_arena *arena)
{
    const char *status_name = "";
    EQF_TRY(eqf_get_string(&status_name, document, "status", arena));
    size_t status_index = eqf_find_string(status_names, EQF_COUNT(status_names), status_name);
    *out = eqf_create_trial_result(
        status_index < EQF_COUNT(status_names) ? (eqf_trial_status)status_index : EQF_TRIAL_PENDING, NULL);
    for (size_t i = 0; i < EQF_COUNT(metrics); i++)
        EQF_TRY(eqf_get_number(get_metric(out, i), document, metrics[i].key));
    EQF_TRY(eqf_get_string(&out->verdict, document, "verdict", arena));
    EQF_TRY(eqf_get_string(&out->equations, document, "equations", arena));
    return eqf_get_string(&out->message, document, "message", arena);
}

eqf_status eqf_load_trial_result(eqf_trial_result *out, const eqf_sweep *sweep, const eqf_trial *trial,
                                 const char *output_directory, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const char *path;
    json_t *cache_key;
    EQF_TRY(get_result_path(&path, &cache_key, sweep, trial, output_directory, scratch));
    const json_t *document = read_json(path, scratch);
    EQF_TRY_AT(eqf_check_format(document, EQF_SWEEP_FORMAT), "%s", path);
    bool is_valid =
        json_equal(json_object_get(document, "trial"), cache_key) && read_outcome(out, document, arena) == EQF_OK;
    /* A longer timeout may let a trial finish, and a shorter one may stop a trial that finished. */
    double timeout = json_number_value(json_object_get(document, "limit"));
    if (!is_valid || (out->status == EQF_TRIAL_TIMED_OUT ? sweep->timeout != timeout : sweep->timeout < timeout))
        *out = eqf_create_trial_result(EQF_TRIAL_PENDING, NULL);
    return EQF_CHECK_ARENA(arena);
}
