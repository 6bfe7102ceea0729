/* Parser of a sweep file. The trials are the Cartesian product of its lists. */
#include "api/sweep/plan.h"

#include "base/embedded_files.h"
#include "base/files.h"

#include <inttypes.h>
#include <libgen.h>
#include <limits.h>

/* Each trial is a file, and each result is held in memory to be merged. */
enum { MAX_TRIALS = 1000000 };
/* Several times the training time of the slowest network. */
static const double DEFAULT_TIMEOUT_SECONDS = 600;

uint64_t eqf_update_digest(uint64_t digest, const void *bytes, size_t size)
{
    const uint64_t offset = 0xcbf29ce484222325, prime = 0x100000001b3;
    digest ^= offset;
    for (size_t i = 0; i < size; i++)
        digest = (digest ^ ((const unsigned char *)bytes)[i]) * prime;
    return digest ^ offset;
}

const char *eqf_format_digest(uint64_t digest, eqf_arena *arena)
{
    return eqf_format(arena, "%016" PRIx64, digest);
}

/* The lists for one system. */
typedef struct {
    double *noise_levels;
    int *seeds;
    eqf_subsample_state *samplings;
    eqf_sweep_method *methods;
    eqf_sweep_dictionary *dictionaries;
    size_t noise_count, seed_count, sampling_count, method_count, dictionary_count;
} parameter_grid;

typedef eqf_status entry_reader(parameter_grid *g, const json_t *entry, eqf_sweep *sweep);

const char *eqf_resolve_sweep_path(eqf_sweep *sweep, const char *path)
{
    return *path == '/' ? path : eqf_format(&sweep->arena, "%s/%s", sweep->directory, path);
}

/* Formats a mapping as "key=value key=value", omitting `skipped_key`. */
static const char *format_options(const json_t *entry, const char *skipped_key, eqf_arena *arena)
{
    const char *text = "", *key;
    json_t *value;
    json_object_foreach((json_t *)entry, key, value)
    {
        if (strcmp(key, skipped_key) != 0 && !json_is_null(value))
            text = eqf_format(arena, "%s%s%s=%s", text, *text ? " " : "", key,
                              json_is_string(value) ? json_string_value(value)
                                                    : eqf_print_number(json_number_value(value), 0, arena));
    }
    return text;
}

static eqf_status read_noise(parameter_grid *g, const json_t *entry, eqf_sweep *sweep)
{
    double level = eqf_convert_to_number(entry);
    if (!(level >= 0))
        return EQF_FAIL(EQF_BAD_INPUT,
                        "expected a nonnegative fraction of the signal's standard deviation, such as 0.05");
    EQF_PUSH(g->noise_levels, g->noise_count, &sweep->arena, level);
    return EQF_OK;
}

static eqf_status read_seed(parameter_grid *g, const json_t *entry, eqf_sweep *sweep)
{
    int first = -1, last = -1;
    double number = eqf_convert_to_number(entry);
    if (json_is_object(entry)) {
        EQF_TRY(eqf_check_keys(entry, "from, to"));
        EQF_TRY(eqf_get_integer(&first, entry, "from", 1, INT_MAX - MAX_TRIALS));
        EQF_TRY(eqf_get_integer(&last, entry, "to", first, first + MAX_TRIALS - 1));
    } else if (number > 0 && number < INT_MAX && number == floor(number))
        first = last = (int)number;
    if (first < 1 || last < 1)
        return EQF_FAIL(EQF_BAD_INPUT, "expected a positive integer, or a range such as {from: 1, to: 20}");
    for (int seed = first; seed <= last; seed++)
        EQF_PUSH(g->seeds, g->seed_count, &sweep->arena, seed);
    return EQF_OK;
}

static eqf_status get_fraction(double *out, const json_t *entry, const char *key)
{
    EQF_TRY(eqf_get_number(out, entry, key));
    return *out > 0 && *out <= 1 ? EQF_OK
                                 : EQF_FAIL(EQF_BAD_INPUT, "'%s' must be above 0 and at most 1, not %g", key, *out);
}

static eqf_status read_sampling(parameter_grid *g, const json_t *entry, eqf_sweep *sweep)
{
    eqf_subsample_state s = {
        .label = "full", .time_stride = 1, .space_stride = 1, .time_fraction = 1, .cell_fraction = 1};
    if (!json_is_string(entry) || strcmp(json_string_value(entry), s.label) != 0) {
        EQF_TRY(eqf_check_keys(entry, "every, space-every, times, cells, points"));
        EQF_TRY(eqf_get_integer(&s.time_stride, entry, "every", 1, INT_MAX));
        EQF_TRY(eqf_get_integer(&s.space_stride, entry, "space-every", 1, INT_MAX));
        EQF_TRY(eqf_get_integer(&s.point_count, entry, "points", 1, INT_MAX));
        EQF_TRY(get_fraction(&s.time_fraction, entry, "times"));
        EQF_TRY(get_fraction(&s.cell_fraction, entry, "cells"));
        s.label = json_object_size(entry) ? format_options(entry, "", &sweep->arena) : s.label;
    }
    EQF_PUSH(g->samplings, g->sampling_count, &sweep->arena, s);
    return EQF_OK;
}

/* An entry is either a name, or a mapping of options with the name under `key`. */
static eqf_status read_method_name(eqf_sweep_method *c, const json_t *entry, const char *key, const char *allowed_keys,
                                   eqf_arena *arena)
{
    c->name = json_string_value(entry);
    if (!c->name) {
        EQF_TRY(eqf_check_keys(entry, allowed_keys));
        EQF_TRY(eqf_get_string(&c->name, entry, key, arena));
    }
    c->options = format_options(entry, key, arena);
    c->cache_key = entry;
    return c->name ? EQF_OK : EQF_FAIL(EQF_BAD_INPUT, "'%s' is missing", key);
}

static eqf_status read_method(parameter_grid *g, const json_t *entry, eqf_sweep *sweep)
{
    eqf_arena *arena = &sweep->arena;
    eqf_sweep_method c = {0};
    EQF_TRY(read_method_name(&c, entry, "method",
                             "method, form, order, max-terms, threshold, penalty, known, forbid, bounds, criterion",
                             arena));
    c.search.method = c.name;
    EQF_TRY(eqf_get_string(&c.search.form, entry, "form", arena));
    EQF_TRY(eqf_get_integer(&c.search.time_order, entry, "order", 1, 2));
    EQF_TRY(eqf_get_integer(&c.search.most_terms, entry, "max-terms", 1, INT_MAX));
    EQF_TRY(eqf_get_number(&c.search.threshold, entry, "threshold"));
    EQF_TRY(eqf_get_number(&c.search.penalty, entry, "penalty"));
    EQF_TRY(eqf_get_string(&c.search.known, entry, "known", arena));
    EQF_TRY(eqf_get_string(&c.search.forbid, entry, "forbid", arena));
    EQF_TRY(eqf_get_string(&c.search.bounds, entry, "bounds", arena));
    EQF_TRY(eqf_get_string(&c.search.criterion, entry, "criterion", arena));
    if (eqf_discover_check(&c.search) != EQF_OK)
        return EQF_BAD_INPUT; /* the error is in the file, not in the call */
    EQF_PUSH(g->methods, g->method_count, arena, c);
    return EQF_OK;
}

static eqf_status read_network(parameter_grid *g, const json_t *entry, eqf_sweep *sweep)
{
    eqf_sweep_method c = {.is_neural = true};
    EQF_TRY(read_method_name(&c, entry, "model", "model, width, depth, steps", &sweep->arena));
    eqf_strings model_names = {0};
    while (eqf_trainable_model(model_names.count, NULL))
        EQF_PUSH(model_names.items, model_names.count, &sweep->arena, eqf_trainable_model(model_names.count, NULL));
    if (eqf_find_string(model_names.items, model_names.count, c.name) == model_names.count)
        return EQF_FAIL(EQF_BAD_INPUT, "unknown neural model '%s'; expected one of %s", c.name,
                        eqf_join_strings(model_names.items, model_names.count, ", ", &sweep->arena));
    EQF_TRY(eqf_get_integer(&c.train.width, entry, "width", 1, INT_MAX));
    EQF_TRY(eqf_get_integer(&c.train.depth, entry, "depth", 1, INT_MAX));
    EQF_TRY(eqf_get_integer(&c.train.steps, entry, "steps", 1, INT_MAX));
    EQF_PUSH(g->methods, g->method_count, &sweep->arena, c);
    return EQF_OK;
}

static eqf_status read_dictionary(parameter_grid *g, const json_t *entry, eqf_sweep *sweep)
{
    eqf_sweep_dictionary d = {json_string_value(entry), json_string_value(entry), 0};
    if (!d.name)
        return EQF_FAIL(EQF_BAD_INPUT, "expected a built-in name or a file");
    const char *text = eqf_find_embedded_file("dictionaries", d.name);
    if (!text && eqf_read_text_file(&text, d.source = eqf_resolve_sweep_path(sweep, d.name), &sweep->arena) != EQF_OK)
        return EQF_FAIL(EQF_BAD_INPUT, "%s; the built-in dictionaries are %s", eqf_error_message(),
                        eqf_list_embedded_files("dictionaries", &sweep->arena));
    d.digest = eqf_update_digest(0, text, strlen(text));
    if (!strcmp(d.source, "default")) /* a dictionary that is given excludes every term outside it */
        d.source = NULL;
    EQF_PUSH(g->dictionaries, g->dictionary_count, &sweep->arena, d);
    return EQF_OK;
}

/* Expands each list-valued option into one entry per value. */
static eqf_status expand_entry(parameter_grid *g, const json_t *entry, entry_reader *read, size_t *remaining_count,
                               eqf_sweep *sweep)
{
    const char *key;
    json_t *values;
    json_object_foreach((json_t *)entry, key, values)
    {
        if (!json_is_array(values))
            continue;
        if (!json_array_size(values))
            return EQF_FAIL(EQF_BAD_INPUT, "'%s' is an empty list", key);
        for (size_t i = 0; i < json_array_size(values); i++) {
            json_t *variant = json_copy((json_t *)entry);
            EQF_TRY(eqf_own_json(&sweep->arena, variant));
            json_object_set(variant, key, json_array_get(values, i));
            EQF_TRY(expand_entry(g, variant, read, remaining_count, sweep));
        }
        return EQF_OK;
    }
    if (!(*remaining_count)--)
        return EQF_FAIL(EQF_BAD_INPUT, "more than the limit of %d trials", MAX_TRIALS);
    return read(g, entry, sweep);
}

/* A scalar counts as a list of length 1. */
static size_t count_entries(const json_t *list)
{
    return json_is_array(list) ? json_array_size(list) : list && !json_is_null(list);
}

static const json_t *get_entry(const json_t *list, size_t i)
{
    return json_is_array(list) ? json_array_get(list, i) : list;
}

/* Precedence of each list: the system's entry, the top level of the file, the default. */
static eqf_status read_grid(parameter_grid *g, const json_t *system, const json_t *document, eqf_sweep *sweep)
{
    static const struct {
        const char *key, *default_value;
        entry_reader *read;
    } lists[] = {
        {"noise", "0", read_noise},       {"seeds", "1", read_seed},      {"sampling", "full", read_sampling},
        {"methods", "auto", read_method}, {"neural", "[]", read_network}, {"dictionaries", "default", read_dictionary},
    };
    for (size_t k = 0; k < EQF_COUNT(lists); k++) {
        json_t *list = json_object_get(json_object_get(system, lists[k].key) ? system : document, lists[k].key);
        if (!list)
            EQF_TRY(eqf_parse_document(&list, lists[k].default_value, &sweep->arena));
        size_t remaining_count = MAX_TRIALS;
        for (size_t i = 0; i < count_entries(list); i++)
            EQF_TRY_AT(expand_entry(g, get_entry(list, i), lists[k].read, &remaining_count, sweep), "%s, entry %zu",
                       lists[k].key, i + 1);
        if (!count_entries(list) && lists[k].read != read_method && lists[k].read != read_network)
            return EQF_FAIL(EQF_BAD_INPUT, "'%s' is empty; omit it for the default, %s", lists[k].key,
                            lists[k].default_value);
    }
    return g->method_count ? EQF_OK : EQF_FAIL(EQF_BAD_INPUT, "both 'methods' and 'neural' are empty");
}

static eqf_status add_trials(eqf_sweep *sweep, eqf_trial trial, const parameter_grid *g)
{
    for (size_t s = 0; s < g->sampling_count; s++)
        for (size_t n = 0; n < g->noise_count; n++)
            for (size_t k = 0; k < g->seed_count; k++) {
                if (sweep->trial_count == MAX_TRIALS)
                    return EQF_FAIL(EQF_BAD_INPUT, "more than the limit of %d trials", MAX_TRIALS);
                trial.sampling = &g->samplings[s];
                trial.noise = g->noise_levels[n];
                trial.seed = g->seeds[k];
                EQF_PUSH(sweep->trials, sweep->trial_count, &sweep->arena, trial);
            }
    return EQF_OK;
}

static eqf_status add_product(eqf_sweep *sweep, const eqf_sweep_system *system, const parameter_grid *g)
{
    for (size_t c = 0; c < g->method_count; c++) {
        const eqf_sweep_method *method = &g->methods[c];
        for (size_t d = 0; d < (method->is_neural ? 1 : g->dictionary_count); d++) {
            eqf_trial trial = {system, .method = method, method->is_neural ? NULL : &g->dictionaries[d]};
            EQF_TRY(add_trials(sweep, trial, g));
        }
    }
    return EQF_OK;
}

static eqf_status read_systems(eqf_sweep *sweep, const json_t *document)
{
    const json_t *list = json_object_get(document, "systems");
    size_t count = count_entries(list);
    if (!count)
        return EQF_FAIL(EQF_BAD_INPUT, "a sweep needs 'systems', a list of catalogue names, model files or tables");
    EQF_NEW(eqf_sweep_system, systems, count, &sweep->arena);
    EQF_NEW(const char *, names, count, &sweep->arena);
    for (size_t i = 0; i < count; i++) {
        parameter_grid g = {0};
        EQF_TRY_AT(eqf_read_sweep_system(&systems[i], get_entry(list, i), sweep), "systems, entry %zu", i + 1);
        names[i] = systems[i].name;
        if (eqf_find_string(names, i, names[i]) < i)
            return EQF_FAIL(EQF_BAD_INPUT, "two systems are named %s; set 'name' for one of them", names[i]);
        EQF_TRY_AT(read_grid(&g, get_entry(list, i), document, sweep), "for %s", names[i]);
        EQF_TRY(add_product(sweep, &systems[i], &g));
    }
    return EQF_OK;
}

/* Networks must be scored on held-out data, and all trials must use the same prediction mode. */
static eqf_status read_prediction(eqf_sweep *sweep, const json_t *document)
{
    static const char *const names[] = {"none", "whole", "future"};
    bool has_networks = false;
    for (size_t i = 0; i < sweep->trial_count; i++)
        has_networks |= sweep->trials[i].method->is_neural;
    const char *name = names[has_networks ? EQF_PREDICT_FUTURE : EQF_PREDICT_WHOLE];
    EQF_TRY(eqf_get_string(&name, document, "predict", &sweep->arena));
    size_t index = eqf_find_string(names, EQF_COUNT(names), name);
    if (index == EQF_COUNT(names))
        return EQF_FAIL(EQF_BAD_INPUT, "'predict' must be none, whole or future, not '%s'", name);
    sweep->prediction = (eqf_prediction_mode)index;
    if (has_networks && sweep->prediction != EQF_PREDICT_FUTURE)
        return EQF_FAIL(EQF_BAD_INPUT, "with neural models, 'predict' must be future, not '%s'", name);
    return EQF_OK;
}

static eqf_status read_document(eqf_sweep *sweep, const char *text)
{
    json_t *document;
    EQF_TRY(eqf_parse_document(&document, text, &sweep->arena));
    EQF_TRY(eqf_check_format(document, EQF_SWEEP_FORMAT));
    EQF_TRY(eqf_check_keys(document, "format, title, systems, " EQF_SWEEP_LISTS ", predict, limit"));
    EQF_TRY(eqf_get_string(&sweep->title, document, "title", &sweep->arena));
    EQF_TRY(eqf_get_number(&sweep->timeout, document, "limit"));
    if (!(sweep->timeout > 0 && sweep->timeout < INT_MAX))
        return EQF_FAIL(EQF_BAD_INPUT, "'limit' must be a positive number of seconds, not %g", sweep->timeout);
    EQF_TRY(read_systems(sweep, document));
    EQF_TRY(read_prediction(sweep, document));
    return eqf_check_trials(sweep);
}

eqf_status eqf_read_sweep_plan(eqf_sweep *sweep, const char *path)
{
    EQF_BEGIN_CALL(NULL, 0);
    const char *text;
    EQF_TRY(eqf_read_text_file(&text, path, &sweep->arena));
    sweep->title = basename((char *)eqf_format(&sweep->arena, "%s", path));
    sweep->directory = dirname((char *)eqf_format(&sweep->arena, "%s", path));
    sweep->timeout = DEFAULT_TIMEOUT_SECONDS;
    EQF_TRY_AT(read_document(sweep, text), "%s", path);
    return EQF_CHECK_ARENA(&sweep->arena);
}
