#include "base/document.h"
#include "base/number.h"

#include <strings.h>
#include <yaml.h>

enum { MAX_NESTING_DEPTH = 64, MAX_KEY_LENGTH = 250 };

static void release_json(void *value)
{
    json_decref(value);
}

eqf_status eqf_own_json(eqf_arena *arena, json_t *value)
{
    return eqf_register_cleanup(arena, value, release_json);
}

static bool parse_finite_number(double *out, const char *text)
{
    const char *begin = text + (*text == '+'), *end = begin + strlen(begin);
    *out = NAN;
    return eqf_parse_double(out, begin, end) == end && isfinite(*out);
}

static json_t *convert_scalar(const yaml_event_t *event)
{
    const char *text = (const char *)event->data.scalar.value;
    if (event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE) {
        if (!*text || !strcasecmp(text, "null") || !strcmp(text, "~"))
            return json_null();
        if (!strcasecmp(text, "true") || !strcasecmp(text, "false"))
            return json_boolean(!strcasecmp(text, "true"));
        double number;
        if (parse_finite_number(&number, text))
            return strpbrk(text, ".eE") || fabs(number) > 0x1p53 ? json_real(number) : json_integer((json_int_t)number);
    }
    return json_string(text);
}

typedef struct {
    json_t *root, *stack[MAX_NESTING_DEPTH];
    const char *key; /* pending key of the innermost mapping */
    size_t depth;
} document_builder;

static eqf_status attach_value(document_builder *b, json_t *value, eqf_arena *arena)
{
    if (!b->depth) {
        EQF_TRY(eqf_own_json(arena, value));
        if (b->root)
            return EQF_FAIL(EQF_BAD_INPUT, "more than one YAML document; expected exactly one");
        b->root = value;
        return EQF_OK;
    }
    json_t *parent = b->stack[b->depth - 1];
    int error_code = b->key ? json_object_set_new(parent, b->key, value) : json_array_append_new(parent, value);
    b->key = NULL;
    return error_code ? EQF_FAIL(EQF_BAD_INPUT, "cannot insert a value at nesting depth %zu", b->depth) : EQF_OK;
}

static eqf_status report_excessive_depth(void)
{
    return EQF_FAIL(EQF_BAD_INPUT, "nested deeper than the limit of %d levels", MAX_NESTING_DEPTH);
}

static eqf_status check_key(const char *key)
{
    size_t length = 0;
    while ((unsigned char)key[length] >= ' ')
        length++;
    if (key[length] || length > MAX_KEY_LENGTH)
        return EQF_FAIL(EQF_BAD_INPUT, "a key has a control character, or is longer than the limit of %d bytes",
                        MAX_KEY_LENGTH);
    return EQF_OK;
}

/* Applies the limits of YAML documents to a parsed JSON value. */
static eqf_status check_limits(json_t *value, size_t depth)
{
    const char *key;
    json_t *member;
    if (depth == MAX_NESTING_DEPTH && (json_is_array(value) || json_is_object(value)))
        return report_excessive_depth();
    for (size_t i = 0; i < json_array_size(value); i++)
        EQF_TRY(check_limits(json_array_get(value, i), depth + 1));
    json_object_foreach(value, key, member)
    {
        EQF_TRY(check_key(key));
        EQF_TRY(check_limits(member, depth + 1));
    }
    return EQF_OK;
}

static eqf_status handle_event(document_builder *b, const yaml_event_t *event, eqf_arena *arena)
{
    bool expects_key = b->depth && json_is_object(b->stack[b->depth - 1]) && !b->key;
    switch (event->type) {
    case YAML_ALIAS_EVENT:
        return EQF_FAIL(EQF_BAD_INPUT,
                        "YAML aliases are not supported; inline the value, or quote a string that starts with *");
    case YAML_SCALAR_EVENT:
        if (!expects_key)
            return attach_value(b, convert_scalar(event), arena);
        b->key = eqf_format(arena, "%s", (const char *)event->data.scalar.value);
        EQF_TRY(check_key(b->key));
        if (json_object_get(b->stack[b->depth - 1], b->key))
            return EQF_FAIL(EQF_BAD_INPUT, "duplicate key '%s'", b->key);
        return EQF_OK;
    case YAML_SEQUENCE_START_EVENT:
    case YAML_MAPPING_START_EVENT: {
        if (expects_key)
            return EQF_FAIL(EQF_BAD_INPUT, "a mapping key must be a scalar");
        if (b->depth == MAX_NESTING_DEPTH)
            return report_excessive_depth();
        json_t *value = event->type == YAML_MAPPING_START_EVENT ? json_object() : json_array();
        EQF_TRY(attach_value(b, value, arena));
        b->stack[b->depth++] = value;
        return EQF_OK;
    }
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT:
        b->depth -= b->depth > 0;
        return EQF_OK;
    default:
        return EQF_OK;
    }
}

static eqf_status build_document(document_builder *b, yaml_parser_t *parser, eqf_arena *arena)
{
    for (bool is_done = false; !is_done;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return EQF_FAIL(EQF_BAD_INPUT, "line %zu: %s (column %zu)", parser->problem_mark.line + 1,
                            parser->problem ? parser->problem : "out of memory", parser->problem_mark.column + 1);
        eqf_status status = handle_event(b, &event, arena);
        size_t line = event.start_mark.line + 1;
        is_done = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
        EQF_TRY_AT(status, "line %zu", line);
    }
    return b->root ? EQF_OK : EQF_FAIL(EQF_BAD_INPUT, "the document is empty");
}

eqf_status eqf_parse_document(json_t **out, const char *text, eqf_arena *arena)
{
    text += strncmp(text, "\ufeff", 3) ? 0 : 3;
    /* libyaml rejects some valid JSON, such as surrogate pairs. YAML is a superset, so its parser reports the errors.
     */
    if ((*out = json_loads(text, JSON_REJECT_DUPLICATES, NULL))) {
        EQF_TRY(eqf_own_json(arena, *out));
        return check_limits(*out, 0);
    }
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
    document_builder b = {0};
    eqf_status status = build_document(&b, &parser, arena);
    yaml_parser_delete(&parser);
    *out = b.root;
    return status;
}

eqf_status eqf_check_keys(const json_t *value, const char *allowed_keys)
{
    if (!json_is_object(value))
        return EQF_FAIL(EQF_BAD_INPUT, "expected a mapping with the keys %s", allowed_keys);
    EQF_SCRATCH(scratch);
    eqf_strings names;
    EQF_TRY(eqf_split_string(&names, allowed_keys, ',', scratch));
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)value, key, member)
    {
        if (eqf_find_string(names.items, names.count, key) == names.count)
            return EQF_FAIL(EQF_BAD_INPUT, "unknown key '%s'; the keys are %s", key, allowed_keys);
    }
    return EQF_OK;
}

eqf_status eqf_check_format(const json_t *document, int max_version)
{
    int format = 1;
    EQF_TRY(eqf_get_integer(&format, document, "format", 1, INT32_MAX));
    if (format > max_version)
        return EQF_FAIL(EQF_BAD_INPUT, "format %d needs a later eqfind; this one reads up to %d", format, max_version);
    return EQF_OK;
}

static const json_t *get_member(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

double eqf_convert_to_number(const json_t *value)
{
    double number;
    if (json_is_number(value))
        return json_number_value(value);
    return json_is_string(value) && parse_finite_number(&number, json_string_value(value)) ? number : NAN;
}

eqf_status eqf_get_number(double *out, const json_t *object, const char *key)
{
    const json_t *value = get_member(object, key);
    if (value && isnan(*out = eqf_convert_to_number(value)))
        return json_is_string(value)
                   ? EQF_FAIL(EQF_BAD_INPUT, "'%s' must be a number, not '%.40s'", key, json_string_value(value))
                   : EQF_FAIL(EQF_BAD_INPUT, "'%s' must be a number", key);
    return EQF_OK;
}

eqf_status eqf_get_integer(int *out, const json_t *object, const char *key, int min_value, int max_value)
{
    const json_t *value = get_member(object, key);
    if (!value)
        return EQF_OK;
    double number = eqf_convert_to_number(value);
    if (number != floor(number) || number < min_value || number > max_value)
        return EQF_FAIL(EQF_BAD_INPUT, "'%s' must be an integer from %d to %d", key, min_value, max_value);
    *out = (int)number;
    return EQF_OK;
}

static eqf_status format_scalar(const char **out, const json_t *value, const char *key, eqf_arena *arena)
{
    if (!json_is_string(value) && !json_is_number(value))
        return EQF_FAIL(EQF_BAD_INPUT, "'%s' must be a string", key);
    *out = json_is_string(value) ? eqf_format(arena, "%s", json_string_value(value))
                                 : eqf_format(arena, "%.17g", json_number_value(value));
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_get_string(const char **out, const json_t *object, const char *key, eqf_arena *arena)
{
    const json_t *value = get_member(object, key);
    return value ? format_scalar(out, value, key, arena) : EQF_OK;
}

eqf_status eqf_get_strings(eqf_strings *out, const json_t *object, const char *key, eqf_arena *arena)
{
    const json_t *value = get_member(object, key);
    if (!value)
        return EQF_OK;
    *out = (eqf_strings){0};
    for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : 1); i++) {
        const char *text;
        EQF_TRY(format_scalar(&text, json_is_array(value) ? json_array_get(value, i) : value, key, arena));
        EQF_PUSH(out->items, out->count, arena, text);
    }
    return EQF_OK;
}

json_t *eqf_create_json_number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *eqf_create_json_array(const double *values, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, eqf_create_json_number(values[i]));
    return array;
}

json_t *eqf_create_json_strings(const char *const *strings, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, json_string(strings[i]));
    return array;
}

static eqf_status write_json(FILE *stream, const void *value)
{
    if (json_dumpf(value, stream, JSON_INDENT(2) | JSON_REAL_PRECISION(17)) != 0)
        return EQF_FAIL(EQF_NO_MEMORY, "JSON serialization failed");
    fputc('\n', stream);
    return EQF_OK;
}

eqf_status eqf_serialize_json(char **out, const json_t *value)
{
    return eqf_capture_output(out, write_json, value);
}
