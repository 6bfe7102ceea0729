#include "check.h"

#include <unistd.h>

static void remove_file(void *path)
{
    unlink(path);
}

const char *create_temporary_file(const char *text, eqf_arena *arena)
{
    char *path = (char *)eqf_format(arena, "%s/eqfind-test-XXXXXX", P_tmpdir);
    int descriptor = mkstemp(path);
    assert_true(descriptor >= 0);
    assert_int_equal(write(descriptor, text, strlen(text)), strlen(text));
    close(descriptor);
    assert_ok(eqf_register_cleanup(arena, path, remove_file));
    return path;
}
