#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { MAX_TEXT_FILE_SIZE = 256 << 20 };

static void close_input(void *file)
{
    gzclose(file);
}

eqf_status eqf_open_input(eqf_input *out, const char *path, eqf_arena *arena)
{
    int descriptor = strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC) : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    if (descriptor < 0)
        return EQF_FAIL(EQF_IO_ERROR, "%s: %s", path, strerror(errno));
    struct stat file_status;
    bool is_regular = fstat(descriptor, &file_status) == 0 && S_ISREG(file_status.st_mode);
    *out = (eqf_input){.file = gzdopen(descriptor, "rb"), .size = is_regular ? (size_t)file_status.st_size : 0};
    if (!out->file)
        close(descriptor);
    return eqf_register_cleanup(arena, out->file, close_input);
}

eqf_status eqf_read_input(char *buffer, size_t *size, eqf_input *input, size_t max_count)
{
    int count = gzread(input->file, buffer + *size, (unsigned)max_count), error_code;
    const char *message = gzerror(input->file, &error_code); /* "<fd:3>: cause" */
    if (error_code != Z_OK)
        return EQF_FAIL(EQF_IO_ERROR, "%s%s", error_code == Z_ERRNO ? "" : "invalid gzip data: ",
                        strchr(message, ':') ? strrchr(message, ':') + 2 : message);
    *size += (size_t)count;
    input->is_eof = (size_t)count < max_count;
    return EQF_OK;
}

eqf_status eqf_read_text_file(const char **out, const char *path, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_input input;
    EQF_TRY(eqf_open_input(&input, path, scratch));
    char *text = NULL;
    size_t size = 0;
    for (size_t capacity = 1 << 14; !input.is_eof; capacity *= 4) {
        if (capacity > MAX_TEXT_FILE_SIZE)
            return EQF_FAIL(EQF_BAD_INPUT, "%s: larger than the limit of %d MiB", path, MAX_TEXT_FILE_SIZE >> 20);
        EQF_NEW(char, resized, capacity + 1, arena);
        text = size ? memcpy(resized, text, size) : resized;
        EQF_TRY_AT(eqf_read_input(text, &size, &input, capacity - size), "%s", path);
    }
    if (text && strlen(text) != size)
        return EQF_FAIL(EQF_BAD_INPUT, "%s: not a text file in UTF-8 (NUL byte at offset %zu)", path, strlen(text));
    *out = text ? text : "";
    return EQF_OK;
}
