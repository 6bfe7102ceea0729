#include "base/base.h"

#include <stdarg.h>

enum { MESSAGE_SIZE = 1024 };
static _Thread_local char message[MESSAGE_SIZE];

void eqf_set_error(const char *format, ...)
{
    char formatted[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(formatted, sizeof formatted, format, arguments);
    va_end(arguments);
    memcpy(message, formatted, strlen(formatted) + 1);
}

const char *eqf_error_message(void)
{
    return message;
}

void eqf_free(void *text)
{
    free(text);
}
