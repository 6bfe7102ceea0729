/* One entry of a sweep's `systems`: a model to simulate, or tables to read. */
#include "base/embedded_files.h"
#include "base/files.h"
#include "api/sweep/store.h"

#include <fnmatch.h>
#include <limits.h>
#include <unistd.h>

#define SHARED_KEYS "name, truth, fields, window, graph, " EQF_SWEEP_LISTS

enum { READ_BLOCK_SIZE = 1 << 16 };

/* File name without directory or extension. */
static const char *get_path_stem(const char *path, eqf_arena *arena)
{
    const char *name = basename(path), *dot = strrchr(name, '.');
    return eqf_format(arena, "%.*s", (int)(dot && dot > name ? (size_t)(dot - name) : strlen(name)), name);
}

/* Replaces the source in `cache_key` by the model document. Paths do not depend on the working directory. */
static eqf_status read_model(const eqf_model **out, json_t *cache_key, const char *key, eqf_sweep *sweep)
{
    const char *source = NULL;
    EQF_TRY(eqf_get_string(&source, cache_key, key, &sweep->arena));
    if (!source)
        return EQF_OK;
    const char *path = eqf_resolve_sweep_path(sweep, source), *built_in = eqf_find_embedded_file("catalogue", source);
    eqf_model *model;
    if (built_in)
        EQF_TRY(eqf_model_parse(&model, built_in));
    else if (access(path, F_OK) == 0 || strchr(source, '='))
        EQF_TRY(eqf_model_read(&model, access(path, F_OK) == 0 ? path : source));
    else
        return EQF_FAIL(EQF_BAD_INPUT, "file %s does not exist; the catalogue models are %s", path,
                        eqf_list_embedded_files("catalogue", &sweep->arena));
    EQF_TRY(eqf_register_cleanup(&sweep->arena, model, eqf_release_model));
    *out = model;
    return json_object_set_new(cache_key, key, eqf_serialize_model(model)) ? EQF_FAIL(EQF_NO_MEMORY, "out of memory")
                                                                           : EQF_OK;
}

static eqf_status digest_file(uint64_t *digest, const char *path)
{
    EQF_SCRATCH(scratch);
    eqf_input input;
    EQF_TRY(eqf_open_input(&input, path, scratch));
    EQF_NEW(char, block, READ_BLOCK_SIZE, scratch);
    for (size_t size = 0; !input.is_eof; size = 0) {
        EQF_TRY_AT(eqf_read_input(block, &size, &input, READ_BLOCK_SIZE), "%s", path);
        *digest = eqf_update_digest(*digest, block, size);
    }
    *digest = eqf_update_digest(*digest, "", 1); /* file separator */
    return EQF_OK;
}

/* Reads a list or a comma-separated string, as a comma-separated string. */
static eqf_status get_list(const char **out, const json_t *entry, const char *key, eqf_arena *arena)
{
    eqf_strings items = {0};
    EQF_TRY(eqf_get_strings(&items, entry, key, arena));
    *out = json_object_get(entry, key) ? eqf_join_strings(items.items, items.count, ",", arena) : NULL;
    return EQF_OK;
}

static eqf_status read_measured_system(eqf_sweep_system *s, eqf_sweep *sweep)
{
    eqf_arena *arena = &sweep->arena;
    EQF_TRY(eqf_check_keys(s->cache_key, "data, time, space, run, input, names, errors, wide, decimal, dates, "
                                         "skip_rows, sample_interval, positions, " SHARED_KEYS));
    EQF_TRY(eqf_get_strings(&s->files, s->cache_key, "data", arena));
    if (!s->files.count)
        return EQF_FAIL(EQF_BAD_INPUT, "'data' names no file");
    s->name = get_path_stem(s->files.items[0], arena);
    uint64_t digest = 0;
    for (size_t i = 0; i < s->files.count; i++)
        EQF_TRY(digest_file(&digest, s->files.items[i] = eqf_resolve_sweep_path(sweep, s->files.items[i])));
    if (json_object_set_new(s->cache_key, "data", json_string(eqf_format_digest(digest, arena))) != 0)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    eqf_read_options *r = &s->roles;
    const struct {
        const char *key, **value;
    } roles[] = {{"time", &r->time},   {"space", &r->space},        {"run", &r->run},   {"input", &r->input},
                 {"names", &r->names}, {"errors", &r->errors},      {"wide", &r->wide}, {"decimal", &r->decimal},
                 {"dates", &r->dates}, {"positions", &r->positions}};
    for (size_t i = 0; i < EQF_COUNT(roles); i++)
        EQF_TRY(get_list(roles[i].value, s->cache_key, roles[i].key, arena));
    EQF_TRY(eqf_get_integer(&r->skip_rows, s->cache_key, "skip_rows", 0, INT32_MAX));
    return eqf_get_number(&r->sample_interval, s->cache_key, "sample_interval");
}

static eqf_status read_simulated_system(eqf_sweep_system *s, eqf_sweep *sweep)
{
    eqf_arena *arena = &sweep->arena;
    eqf_simulate_options *simulation = &s->simulation;
    EQF_TRY(eqf_check_keys(s->cache_key, "model, data, domain, start, boundary, drive, runs, " SHARED_KEYS));
    EQF_TRY(eqf_get_string(&s->name, s->cache_key, "model", arena));
    if (!s->name)
        return EQF_FAIL(EQF_BAD_INPUT, "a system needs 'model' or 'data'");
    s->name = strchr(s->name, '=') ? s->name : get_path_stem(s->name, arena);
    EQF_TRY(read_model(&simulation->solve.model, s->cache_key, "model", sweep));
    s->truth = simulation->solve.model;
    EQF_TRY(get_list(&simulation->domain, s->cache_key, "domain", arena));
    EQF_TRY(get_list(&simulation->start, s->cache_key, "start", arena));
    EQF_TRY(get_list(&simulation->drive, s->cache_key, "drive", arena));
    EQF_TRY(eqf_get_string(&simulation->boundary, s->cache_key, "boundary", arena));
    return eqf_get_integer(&simulation->runs, s->cache_key, "runs", 1, INT_MAX);
}

static eqf_status read_graph_path(eqf_sweep_system *s, eqf_sweep *sweep)
{
    const char *path = NULL;
    uint64_t digest = 0;
    EQF_TRY(eqf_get_string(&path, s->cache_key, "graph", &sweep->arena));
    if (!path)
        return EQF_OK;
    *(s->files.count ? &s->roles.graph : &s->simulation.graph) = path = eqf_resolve_sweep_path(sweep, path);
    EQF_TRY(digest_file(&digest, path));
    return json_object_set_new(s->cache_key, "graph", json_string(eqf_format_digest(digest, &sweep->arena)))
               ? EQF_FAIL(EQF_NO_MEMORY, "out of memory")
               : EQF_OK;
}

/* Hidden states have no unique form, so a model of which `fields` hides one is not the truth. */
static eqf_status drop_hidden_truth(eqf_sweep_system *s, eqf_arena *arena)
{
    eqf_strings fields;
    EQF_TRY(eqf_split_string(&fields, s->roles.fields, ',', arena));
    for (size_t e = 0; fields.count && s->truth && e < s->truth->equation_count; e++)
        if (s->truth->equations[e].field && !eqf_contains_string(fields, s->truth->equations[e].field))
            s->truth = NULL;
    return EQF_OK;
}

eqf_status eqf_read_sweep_system(eqf_sweep_system *out, const json_t *entry, eqf_sweep *sweep)
{
    const char *scalar = json_string_value(entry);
    bool is_table = scalar && fnmatch("*.@(csv|tsv|dat|txt)", scalar, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
    out->cache_key = scalar ? json_pack("{ss}", is_table ? "data" : "model", scalar) : json_copy((json_t *)entry);
    EQF_TRY(eqf_own_json(&sweep->arena, out->cache_key));
    EQF_TRY(json_object_get(out->cache_key, "data") ? read_measured_system(out, sweep)
                                                    : read_simulated_system(out, sweep));
    EQF_TRY(read_graph_path(out, sweep));
    EQF_TRY(eqf_get_string(&out->name, out->cache_key, "name", &sweep->arena));
    EQF_TRY(get_list(&out->roles.fields, out->cache_key, "fields", &sweep->arena));
    EQF_TRY(get_list(&out->roles.window, out->cache_key, "window", &sweep->arena));
    EQF_TRY(drop_hidden_truth(out, &sweep->arena));
    EQF_TRY_AT(read_model(&out->truth, out->cache_key, "truth", sweep), "%s", "truth");
    /* These keys determine the set of trials and their names, but not the result of a trial. */
    eqf_strings ignored_keys;
    EQF_TRY(eqf_split_string(&ignored_keys, "name, " EQF_SWEEP_LISTS, ',', &sweep->arena));
    for (size_t i = 0; i < ignored_keys.count; i++)
        json_object_del(out->cache_key, ignored_keys.items[i]);
    return EQF_OK;
}
