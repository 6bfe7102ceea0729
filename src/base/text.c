#include "base/allocation.h"
#include "base/base.h"

#include <ctype.h>
#include <stdarg.h>

const char *eqf_format(eqf_arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = eqf_alloc(arena, size, 1);
    if (!text)
        return "";
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

eqf_status eqf_split_string(eqf_strings *out, const char *text, char separator, eqf_arena *arena)
{
    *out = (eqf_strings){0};
    while (text && *text) {
        const char *end = text;
        for (int depth = 0; *end && (depth > 0 || *end != separator); end++)
            depth += (*end == '(' || *end == '[') - (*end == ')' || *end == ']');
        const char *next = end + (*end != 0);
        while (text < end && isspace((unsigned char)*text))
            text++;
        while (end > text && isspace((unsigned char)end[-1]))
            end--;
        if (end > text)
            EQF_PUSH(out->items, out->count, arena, eqf_format(arena, "%.*s", (int)(end - text), text));
        text = next;
    }
    return EQF_CHECK_ARENA(arena);
}

size_t eqf_find_string(const char *const *items, size_t count, const char *text)
{
    size_t i = 0;
    while (i < count && strcmp(items[i], text) != 0)
        i++;
    return i;
}

const char *eqf_join_strings(const char *const *items, size_t count, const char *separator, eqf_arena *arena)
{
    size_t size = 1;
    for (size_t i = 0; i < count; i++)
        size += strlen(items[i]) + strlen(separator);
    char *text = eqf_alloc(arena, size, 1), *end = text;
    if (!text)
        return "";
    for (size_t i = 0; i < count; i++)
        end = stpcpy(stpcpy(end, i ? separator : ""), items[i]);
    return text;
}

eqf_status eqf_capture_output(char **out, eqf_status (*write)(FILE *, const void *), const void *context)
{
    EQF_USE_C_LOCALE();
    size_t size;
    *out = NULL;
    FILE *stream = open_memstream(out, &size);
    if (!stream)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    eqf_status status = EQF_CHECK_ALLOCATIONS(write(stream, context));
    bool has_stream_error = ferror(stream);
    if ((fclose(stream) != 0 || has_stream_error) && status == EQF_OK)
        status = EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    if (status != EQF_OK) {
        free(*out);
        *out = NULL;
    }
    return status;
}
