#include "api/sweep/results.h"

#include "base/escape.h"
#include "linalg/dense.h"

enum { DISPLAY_DIGITS = 3, STORED_DIGITS = 6 };

/* Sort and group key of a trial. */
typedef struct {
    size_t system, series, index;
    double noise;
} trial_key;

static const char *format_series_label(const eqf_trial *trial, eqf_arena *arena)
{
    const char *parts[4] = {trial->method->name};
    size_t count = 1;
    if (*trial->method->options)
        parts[count++] = trial->method->options;
    if (trial->dictionary && strcmp(trial->dictionary->name, "default") != 0)
        parts[count++] = trial->dictionary->name;
    if (strcmp(trial->sampling->label, "full") != 0)
        parts[count++] = trial->sampling->label;
    return eqf_join_strings(parts, count, ", ", arena);
}

static int compare_groups(const trial_key *a, const trial_key *b)
{
    if (a->system != b->system)
        return a->system < b->system ? -1 : 1;
    if (a->series != b->series)
        return a->series < b->series ? -1 : 1;
    return eqf_compare_doubles(&a->noise, &b->noise);
}

static int compare_keys(const void *left, const void *right)
{
    const trial_key *a = left, *b = right;
    int order = compare_groups(a, b);
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

static eqf_status sort_trials(trial_key *keys, eqf_strings *labels, const eqf_sweep *sweep, unsigned group_by,
                              eqf_arena *arena)
{
    for (size_t i = 0, series = 0; i < sweep->trial_count; i++) {
        const eqf_trial *t = &sweep->trials[i];
        if (!i || t->method != t[-1].method || t->dictionary != t[-1].dictionary || t->sampling != t[-1].sampling) {
            const char *text = format_series_label(t, arena);
            if ((series = eqf_find_string(labels->items, labels->count, text)) == labels->count)
                EQF_PUSH(labels->items, labels->count, arena, text);
        }
        size_t system = group_by & EQF_GROUP_BY_SYSTEM ? (size_t)(t->system - sweep->trials[0].system) : 0;
        keys[i] = (trial_key){system, series, i, group_by & EQF_GROUP_BY_NOISE ? t->noise : 0};
    }
    qsort(keys, sweep->trial_count, sizeof *keys, compare_keys);
    return EQF_OK;
}

/* Median of the metric at `offset` in the trial results. NaN is replaced by `missing_value`, and skipped if that is
 * NaN. */
static double compute_median(const eqf_sweep_results *results, const trial_key *keys, size_t count, size_t offset,
                             double missing_value, double *workspace)
{
    size_t valid_count = 0;
    for (size_t i = 0; i < count; i++) {
        double value = *(const double *)((const char *)&results->trial_results[keys[i].index] + offset);
        workspace[valid_count] = isnan(value) ? missing_value : value;
        valid_count += !isnan(workspace[valid_count]);
    }
    qsort(workspace, valid_count, sizeof *workspace, eqf_compare_doubles);
    return valid_count ? (workspace[(valid_count - 1) / 2] + workspace[valid_count / 2]) / 2 : NAN;
}

/* An unfinished trial counts as incorrect, and a missing prediction as an infinite error. */
static eqf_trial_group compute_group_statistics(const eqf_sweep_results *results, const trial_key *keys, size_t count,
                                                double *workspace)
{
    eqf_trial_group t = {&results->sweep->trials[keys->index], .trial_count = count};
    double scored_count = 0;
    for (size_t i = 0; i < count; i++) {
        const eqf_trial *trial = &results->sweep->trials[keys[i].index];
        const eqf_trial_result *result = &results->trial_results[keys[i].index];
        scored_count += trial->system->truth && !trial->method->is_neural;
        t.failed_count += result->status != EQF_TRIAL_DONE;
        t.recovery_fraction += result->is_recovered == 1;
        t.false_identification_fraction +=
            result->is_recovered == 0 && result->verdict && !strcmp(result->verdict, eqf_verdict_name(EQF_IDENTIFIED));
        t.seconds += isnan(result->seconds) ? 0 : result->seconds;
    }
    t.recovery_fraction = scored_count > 0 ? t.recovery_fraction / scored_count : NAN;
    t.false_identification_fraction = scored_count > 0 ? t.false_identification_fraction / scored_count : NAN;
    t.seconds = count > t.failed_count ? t.seconds / (double)(count - t.failed_count) : NAN;
    t.coefficient_error =
        compute_median(results, keys, count, offsetof(eqf_trial_result, coefficient_error), NAN, workspace);
    t.prediction_error =
        compute_median(results, keys, count, offsetof(eqf_trial_result, prediction_error), INFINITY, workspace);
    t.interpolation_error =
        compute_median(results, keys, count, offsetof(eqf_trial_result, interpolation_error), INFINITY, workspace);
    t.test_run_error = compute_median(results, keys, count, offsetof(eqf_trial_result, test_run_error), NAN, workspace);
    t.coverage = compute_median(results, keys, count, offsetof(eqf_trial_result, coverage), NAN, workspace);
    t.crps = compute_median(results, keys, count, offsetof(eqf_trial_result, crps), NAN, workspace);
    t.size = compute_median(results, keys, count, offsetof(eqf_trial_result, size), NAN, workspace);
    return t;
}

eqf_status eqf_group_trials(eqf_trial_groups *out, const eqf_sweep_results *results, unsigned group_by,
                            eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t count = results->sweep->trial_count;
    eqf_strings labels = {0};
    EQF_NEW(trial_key, keys, count, scratch);
    EQF_NEW(double, workspace, count, scratch);
    EQF_TRY(sort_trials(keys, &labels, results->sweep, group_by, arena));
    *out = (eqf_trial_groups){0};
    for (size_t first = 0, end = 0; labels.count && first < count; first = end) {
        while (end < count && !compare_groups(&keys[first], &keys[end]))
            end++;
        EQF_PUSH(out->items, out->count, arena,
                 compute_group_statistics(results, keys + first, end - first, workspace));
        out->items[out->count - 1].series = labels.items[keys[first].series];
    }
    return EQF_OK;
}

static json_t *serialize_method_settings(const eqf_trial *t)
{
    const eqf_sweep_method *c = t->method;
    return json_pack("{ss? ss? ss? ss ss}", "method", c->is_neural ? NULL : c->name, "neural",
                     c->is_neural ? c->name : NULL, "dictionary", t->dictionary ? t->dictionary->name : NULL, "options",
                     c->options, "sampling", t->sampling->label);
}

/* Appends the members of `extra` to `row`, and releases `extra`. */
static eqf_status extend_row(json_t *row, json_t *extra)
{
    return json_object_update_new(row, extra) == 0 ? EQF_OK : EQF_FAIL(EQF_NO_MEMORY, "out of memory");
}

static json_t *serialize_forecast_scores(double test_run_error, double coverage, double crps)
{
    return json_pack("{so so so}", "unseen_error", eqf_create_json_number(test_run_error), "coverage",
                     eqf_create_json_number(coverage), "crps", eqf_create_json_number(crps));
}

eqf_status eqf_create_trial_row(json_t **out, const eqf_sweep *sweep, size_t index, const eqf_trial_result *result,
                                eqf_arena *arena)
{
    const eqf_trial *t = &sweep->trials[index];
    EQF_TRY(
        eqf_own_json(arena, *out = json_pack("{sI ss}", "trial", (json_int_t)index + 1, "system", t->system->name)));
    EQF_TRY(extend_row(*out, serialize_method_settings(t)));
    EQF_TRY(extend_row(*out, json_pack("{sf si}", "noise", t->noise, "seed", t->seed)));
    if (!result)
        return EQF_OK;
    EQF_TRY(extend_row(
        *out, json_pack("{ss so so so so ss? so ss? ss? so}", "status", eqf_get_trial_status_name(result->status),
                        "right", eqf_create_json_number(result->is_recovered), "coefficient_error",
                        eqf_create_json_number(result->coefficient_error), "prediction_error",
                        eqf_create_json_number(result->prediction_error), "between_error",
                        eqf_create_json_number(result->interpolation_error), "verdict", result->verdict, "size",
                        eqf_create_json_number(result->size), "equations", result->equations, "message",
                        result->message, "seconds", eqf_create_json_number(result->seconds))));
    return extend_row(*out, serialize_forecast_scores(result->test_run_error, result->coverage, result->crps));
}

eqf_status eqf_create_summary_rows(json_t **out, const eqf_sweep_results *results, unsigned group_by, eqf_arena *arena)
{
    eqf_trial_groups groups;
    EQF_TRY(eqf_group_trials(&groups, results, group_by, arena));
    EQF_TRY(eqf_own_json(arena, *out = json_array()));
    for (const eqf_trial_group *t = groups.items; t && t < groups.items + groups.count; t++) {
        json_t *row = json_pack("{ss*}", "system", group_by & EQF_GROUP_BY_SYSTEM ? t->first->system->name : NULL);
        if (json_array_append_new(*out, row) != 0)
            return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
        EQF_TRY(extend_row(row, serialize_method_settings(t->first)));
        EQF_TRY(
            extend_row(row, json_pack("{so* sI sI so so so so so so so}", "noise",
                                      group_by & EQF_GROUP_BY_NOISE ? json_real(t->first->noise) : NULL, "trials",
                                      (json_int_t)t->trial_count, "failed", (json_int_t)t->failed_count, "right",
                                      eqf_create_json_number(t->recovery_fraction), "misled",
                                      eqf_create_json_number(t->false_identification_fraction), "coefficient_error",
                                      eqf_create_json_number(t->coefficient_error), "prediction_error",
                                      eqf_create_json_number(t->prediction_error), "between_error",
                                      eqf_create_json_number(t->interpolation_error), "size",
                                      eqf_create_json_number(t->size), "seconds", eqf_create_json_number(t->seconds))));
        EQF_TRY(extend_row(row, serialize_forecast_scores(t->test_run_error, t->coverage, t->crps)));
    }
    return EQF_OK;
}

static const char *format_cell(const json_t *value, int digits, eqf_arena *arena)
{
    double number = json_number_value(value);
    if (!json_is_number(value))
        return json_is_string(value) ? json_string_value(value) : "";
    return number == floor(number) && fabs(number) < 0x1p53 ? eqf_format(arena, "%.0f", number)
                                                            : eqf_format(arena, "%.*g", digits, number);
}

eqf_status eqf_print_csv_row(FILE *out, json_t *row, bool is_first)
{
    EQF_SCRATCH(scratch);
    for (int is_header = is_first; is_header >= 0; is_header--) {
        const char *key, *separator = "";
        json_t *value;
        json_object_foreach(row, key, value)
        {
            const char *text = is_header ? key : format_cell(value, STORED_DIGITS, scratch);
            fprintf(out, "%s%s", separator, json_is_string(value) ? eqf_escape_csv_cell(text, scratch) : text);
            separator = ",";
        }
        fputc('\n', out);
    }
    return EQF_CHECK_ARENA(scratch);
}

static bool has_nondefault_value(const json_t *rows, const char *key, eqf_arena *arena)
{
    const char *default_value = !strcmp(key, "sampling") ? "full" : !strcmp(key, "dictionary") ? "default" : "";
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *text = format_cell(json_object_get(json_array_get(rows, i), key), DISPLAY_DIGITS, arena);
        if (*text && strcmp(text, default_value) != 0)
            return true;
    }
    return false;
}

eqf_status eqf_format_table_cells(eqf_strings *out, size_t *column_count, const json_t *rows, eqf_arena *arena)
{
    const char *key;
    json_t *value;
    *out = (eqf_strings){0};
    json_object_foreach(json_array_get(rows, 0), key, value)
    {
        if (has_nondefault_value(rows, key, arena))
            EQF_PUSH(out->items, out->count, arena, key);
    }
    *column_count = out->count;
    for (size_t i = 0; i < json_array_size(rows); i++)
        for (size_t k = 0; k < *column_count; k++)
            EQF_PUSH(out->items, out->count, arena,
                     format_cell(json_object_get(json_array_get(rows, i), out->items[k]), DISPLAY_DIGITS, arena));
    return EQF_CHECK_ARENA(arena);
}
