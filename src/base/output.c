#include "base/output.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_SYMBOLIC_LINKS = 40, MAX_QUOTED_HEADER_LENGTH = 200 };

typedef struct {
    const char *bytes;
    size_t size;
} byte_span;

/* A file has a kind if it starts with `prefix` and contains `marker`. The first match counts. */
typedef struct {
    const char *description, *prefix, *marker;
} kind_signature;

#define JSON_PREFIX "{\n  \"format\": "
static const kind_signature signatures[] = {
    [EQF_MODEL_FILE] = {"a model file", JSON_PREFIX, "\n  \"equations\": "},
    [EQF_NETWORK_FILE] = {"a network file", JSON_PREFIX, "\n  \"network\": "},
    [EQF_VALIDATION_FILE] = {"a validation result", JSON_PREFIX, "\n  \"growth\": "},
    [EQF_COMPARISON_FILE] = {"a comparison result", JSON_PREFIX, "\n  \"models\": "},
    [EQF_SIMULATION_FILE] = {"a simulation in JSON", JSON_PREFIX, "\n  \"columns\": "},
    [EQF_REPORT_FILE] = {"an eqfind report", "<!DOCTYPE html>", "<footer>Made by eqfind "},
    [EQF_PLOT_DIRECTORY] = {"an eqfind figure", "<svg xmlns='http://www.w3.org/2000/svg'", " role='img' aria-label='"},
    {"a list of terms in JSON", "{\n  \"terms\": [", ""},
    {"exported Python or Julia code", "# Exported by eqfind ", ""},
    {"exported C code", "// Exported by eqfind ", ""},
    {"exported MATLAB code", "% Exported by eqfind ", ""},
    {"exported LaTeX", "\\begin{aligned}\n", ""},
};

static _Thread_local bool is_overwrite_forced;

void eqf_set_force_overwrite(bool is_forced)
{
    is_overwrite_forced = is_forced;
}

static eqf_status report_errno(const char *path)
{
    return EQF_FAIL(EQF_IO_ERROR, "%s: %s", path, strerror(errno));
}

static bool starts_with(byte_span text, const char *prefix)
{
    return prefix && text.size >= strlen(prefix) && !memcmp(text.bytes, prefix, strlen(prefix));
}

static const kind_signature *find_signature(byte_span text)
{
    for (const kind_signature *s = signatures; s < signatures + EQF_COUNT(signatures); s++)
        if (starts_with(text, s->prefix) && memmem(text.bytes, text.size, s->marker, strlen(s->marker)))
            return s;
    return NULL;
}

/* Where the bytes for a path go. */
typedef struct {
    const char *path, *directory; /* after resolving symbolic links */
    int descriptor;               /* for /dev/stdout and /dev/fd/N, which may be open for appending; otherwise -1 */
    mode_t mode;                  /* 0 if the file does not exist */
} output_target;

static eqf_status follow_links(output_target *out, const char *path, eqf_arena *arena)
{
    *out = (output_target){path, .descriptor = -1};
    for (int link_count = 0; link_count <= MAX_SYMBOLIC_LINKS; link_count++) {
        const char *slash = strrchr(out->path, '/'), *name = slash ? slash + 1 : out->path;
        char buffer[PATH_MAX];
        if (!realpath(eqf_format(arena, "%.*s.", (int)(name - out->path), out->path), buffer))
            return report_errno(path);
        out->directory = eqf_format(arena, "%s", buffer);
        ssize_t length = readlink(out->path, buffer, sizeof buffer);
        if (length < 0)
            return EQF_CHECK_ARENA(arena);
        if (!strcmp(out->directory, eqf_format(arena, "/proc/%d/fd", (int)getpid()))) {
            out->descriptor = (int)strtol(name, NULL, 10);
            return EQF_OK;
        }
        out->path = eqf_format(arena, "%s/%.*s", *buffer == '/' ? "" : out->directory, (int)length, buffer);
    }
    errno = ELOOP;
    return report_errno(path);
}

static bool is_written_in_place(const output_target *target)
{
    return target->descriptor >= 0 || (target->mode && !S_ISREG(target->mode));
}

static eqf_status resolve_writable_target(output_target *out, const char *path, eqf_arena *arena)
{
    struct stat status;
    EQF_TRY(follow_links(out, path, arena));
    if (stat(path, &status) == 0)
        out->mode = status.st_mode;
    else if (errno != ENOENT || !*path)
        return report_errno(path);
    if (S_ISDIR(out->mode))
        return EQF_FAIL(EQF_IO_ERROR, "%s: %s", path, strerror(EISDIR));
    if (is_written_in_place(out))
        return EQF_OK;
    if (out->mode && (!(out->mode & 0222) || access(path, W_OK) != 0)) /* access always succeeds for root */
        return EQF_FAIL(EQF_IO_ERROR, "%s: the file is read-only", path);
    return access(out->directory, W_OK) == 0 ? EQF_OK : report_errno(path);
}

static void unmap_span(void *span)
{
    munmap((void *)((byte_span *)span)->bytes, ((byte_span *)span)->size);
}

/* The existing file must have the `signature` or, if that is NULL, start with `prefix`. */
static eqf_status check_existing_file(const char *path, const kind_signature *signature, const char *prefix,
                                      const char *description)
{
    EQF_SCRATCH(scratch);
    output_target target;
    struct stat status;
    EQF_TRY(resolve_writable_target(&target, path, scratch));
    if (is_overwrite_forced || is_written_in_place(&target) || stat(path, &status) != 0 || !status.st_size)
        return EQF_OK;
    EQF_NEW(byte_span, content, 1, scratch);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return report_errno(path);
    content->size = (size_t)status.st_size;
    content->bytes = mmap(NULL, content->size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    if (content->bytes == MAP_FAILED)
        return report_errno(path);
    EQF_TRY(eqf_register_cleanup(scratch, content, unmap_span));
    if (signature ? find_signature(*content) == signature : starts_with(*content, prefix))
        return EQF_OK;
    return EQF_FAIL(EQF_BAD_CALL, "%s is not %s and would be overwritten; choose another path, or use --force", path,
                    signature ? signature->description : description);
}

eqf_status eqf_check_file_prefix(const char *path, const char *prefix, const char *description)
{
    return check_existing_file(path, NULL, prefix, description);
}

eqf_status eqf_check_replacement(const char *path, const void *bytes, size_t size)
{
    EQF_USE_C_LOCALE();
    EQF_SCRATCH(scratch);
    const char *text = bytes;
    size_t length = 0; /* the header ends with the first line that is not purely numeric */
    for (bool has_name = false; length < EQF_MIN(size, INT_MAX) && !(has_name && text[length - 1] == '\n'); length++)
        has_name |= isalpha((unsigned char)text[length]) || (unsigned char)text[length] >= 0x80;
    const char *header = eqf_format(scratch, "%.*s", (int)length, length ? text : "");
    return check_existing_file(path, find_signature((byte_span){text, size}), *header ? header : NULL,
                               eqf_format(scratch, "a table with the header '%.*s'",
                                          (int)EQF_MIN(strcspn(header, "\n"), MAX_QUOTED_HEADER_LENGTH), header));
}

static void close_directory(void *directory)
{
    closedir(directory);
}

eqf_status eqf_list_figure_files(eqf_strings *out, const char *directory, eqf_arena *arena)
{
    *out = (eqf_strings){0};
    DIR *stream = opendir(directory);
    if (!stream)
        return errno == ENOENT ? EQF_OK : report_errno(directory);
    EQF_TRY(eqf_register_cleanup(arena, stream, close_directory));
    for (struct dirent *entry; (entry = readdir(stream));)
        if (fnmatch("figure-[0-9][0-9]*.@(svg|csv)", entry->d_name, FNM_EXTMATCH) == 0)
            EQF_PUSH(out->items, out->count, arena, eqf_format(arena, "%s/%s", directory, entry->d_name));
    return EQF_CHECK_ARENA(arena);
}

/* The figures' names are not known in advance, so every file with such a name must be a figure or its data. */
static eqf_status check_plot_directory(const char *directory, eqf_arena *arena)
{
    eqf_strings paths;
    EQF_TRY(eqf_list_figure_files(&paths, directory, arena));
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i], *svg_path = eqf_format(arena, "%.*ssvg", (int)strlen(path) - 3, path);
        if (!strcmp(path, svg_path))
            EQF_TRY(check_existing_file(path, &signatures[EQF_PLOT_DIRECTORY], NULL, NULL));
        else
            EQF_TRY(eqf_check_file_prefix(path, access(svg_path, F_OK) == 0 ? "" : NULL, "the data of a figure"));
    }
    size_t length = strlen(directory);
    while (length > 1 && directory[length - 1] == '/')
        length--;
    if (access(directory, F_OK) != 0)
        return resolve_writable_target(&(output_target){0}, eqf_format(arena, "%.*s", (int)length, directory), arena);
    return access(directory, W_OK) == 0 ? EQF_OK : report_errno(directory);
}

eqf_status eqf_check_output(const char *path, eqf_file_kind kind)
{
    EQF_USE_C_LOCALE();
    EQF_SCRATCH(scratch);
    if ((unsigned)kind > EQF_PLOT_DIRECTORY)
        return EQF_FAIL(EQF_BAD_CALL, "kind = %d is not an eqf_file_kind", (int)kind);
    if (kind == EQF_PLOT_DIRECTORY)
        return check_plot_directory(path, scratch);
    return kind == EQF_ANY_FILE ? resolve_writable_target(&(output_target){0}, path, scratch)
                                : check_existing_file(path, &signatures[kind], NULL, NULL);
}

static eqf_status write_and_close(int descriptor, const char *path, eqf_writer *write_content, const void *context,
                                  bool should_sync)
{
    FILE *out = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    eqf_status status = out ? write_content(out, context) : report_errno(path);
    if (status == EQF_OK && (fflush(out) != 0 || ferror(out) || (should_sync && fsync(descriptor) != 0)))
        status = report_errno(path);
    if (descriptor >= 0 && (out ? fclose(out) : close(descriptor)) != 0 && status == EQF_OK)
        status = report_errno(path);
    return status;
}

eqf_status eqf_stream_to_file(const char *path, eqf_writer *write_content, const void *context)
{
    EQF_USE_C_LOCALE();
    EQF_SCRATCH(scratch);
    output_target target;
    EQF_TRY(resolve_writable_target(&target, path, scratch));
    if (is_written_in_place(&target)) {
        int descriptor = target.descriptor >= 0 ? dup(target.descriptor) : open(path, O_WRONLY | O_CLOEXEC);
        return write_and_close(descriptor, path, write_content, context, false);
    }
    const char *temporary_path = eqf_format(scratch, "%s/eqfind.%d.%.0f.partial", target.directory,
                                            (int)syscall(SYS_gettid), 1e6 * eqf_get_monotonic_time());
    int descriptor = open(temporary_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor >= 0 && target.mode)
        fchmod(descriptor, target.mode & 0777);
    eqf_status status = write_and_close(descriptor, path, write_content, context, true);
    if (status == EQF_OK && rename(temporary_path, target.path) != 0)
        status = report_errno(path);
    if (status != EQF_OK && descriptor >= 0)
        unlink(temporary_path);
    return status;
}

static eqf_status write_span(FILE *out, const void *context)
{
    const byte_span *span = context;
    if (span->size)
        fwrite(span->bytes, 1, span->size, out);
    return EQF_OK;
}

eqf_status eqf_replace_file(const char *path, const void *bytes, size_t size)
{
    return eqf_stream_to_file(path, write_span, &(byte_span){bytes, size});
}

eqf_status eqf_write_file(const char *path, const void *bytes, size_t size)
{
    EQF_TRY(eqf_check_replacement(path, bytes, size));
    return eqf_replace_file(path, bytes, size);
}
