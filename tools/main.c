#include "cli.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* The Makefile lists the files of tools/commands in EQF_COMMANDS. */
#define X(name) extern const cli_command name##_command;
EQF_COMMANDS
#undef X
#define X(name) {#name, &name##_command},
static const struct {
    const char *name;
    const cli_command *command;
} commands[] = {EQF_COMMANDS{0}};

/* Runs before OpenBLAS and OpenMP initialize. OpenBLAS threads are unused. OpenMP's spin count is limited, since two
 * threads on one core would each spin through the other's time slice. */
__attribute__((constructor(101))) static void configure_thread_environment(void)
{
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    if (!getenv("OMP_WAIT_POLICY")) {
        setenv("GOMP_SPINCOUNT", "1000", 0);
        setenv("KMP_BLOCKTIME", "0", 0); /* LLVM's runtime; the default is 200 ms */
    }
}

/* Page faults cost more than the arithmetic, so the heap requests huge pages and retains freed memory. */
static void configure_allocator(void)
{
    enum { HEAP_RESERVE_SIZE = 96 << 20, HUGE_PAGE_SIZE = 2 << 20 };
    mallopt(M_ARENA_MAX, 1);
    struct rlimit address_space;
    if (getrlimit(RLIMIT_AS, &address_space) == 0 && address_space.rlim_cur != RLIM_INFINITY)
        return; /* unused reserve would count against the limit */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 2 * HEAP_RESERVE_SIZE);
    mallopt(M_TOP_PAD, HEAP_RESERVE_SIZE);
    char *volatile heap_start = malloc(HUGE_PAGE_SIZE); /* extends the heap by HEAP_RESERVE_SIZE */
    if (heap_start)
        madvise(heap_start + -(uintptr_t)heap_start % HUGE_PAGE_SIZE, HEAP_RESERVE_SIZE, MADV_HUGEPAGE);
    free(heap_start);
}

static void print_usage(FILE *out)
{
    fputs("Usage: eqfind COMMAND [OPTION...]\nFind the differential equation behind measurements.\n\n", out);
    for (size_t i = 0; commands[i].name; i++)
        fprintf(out, "  %-10s %s\n", commands[i].name, commands[i].command->summary);
    fputs("\n'eqfind COMMAND --help' lists a command's options.\n", out);
}

int main(int argc, char **argv)
{
    const char *command_name = argc > 1 ? argv[1] : "";
    configure_allocator();
    for (size_t i = 0; commands[i].name; i++)
        if (!strcmp(command_name, commands[i].name)) {
            static char program_name[64];
            snprintf(program_name, sizeof program_name, "eqfind %s", command_name);
            argv[1] = program_name;
            return commands[i].command->run(argc - 1, argv + 1);
        }
    if (!strcmp(command_name, "--version"))
        printf("eqfind %s (OpenBLAS kernel: %s)\n", eqf_version(), eqf_blas_kernel());
    else if (!strcmp(command_name, "--help") || !strcmp(command_name, "-h"))
        print_usage(stdout);
    else {
        if (*command_name)
            fprintf(stderr, "eqfind: unknown command '%s'\n", command_name);
        print_usage(stderr);
        return EXIT_USAGE_ERROR;
    }
    return finish_command(EQF_OK);
}
