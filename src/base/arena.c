#include "base/allocation.h"
#include "base/base.h"

enum { POOL_BLOCK_SIZE = 16384, ALIGNMENT = 16, INITIAL_CAPACITY = 8, MIN_ARRAY_SIZE = 256 };
/* Arrays start on a cache line, since a vector load that spans two lines is slower. */
#ifdef __SANITIZE_ADDRESS__
enum { MAX_POOLED_SIZE = 0, ARRAY_ALIGNMENT = ALIGNMENT }; /* exact blocks, so that ASan detects overflows */
#else
enum { MAX_POOLED_SIZE = 2048, ARRAY_ALIGNMENT = 64 };
#endif

struct eqf_block {
    struct eqf_block *next;
    _Alignas(ALIGNMENT) char bytes[];
};

struct eqf_cleanup {
    struct eqf_cleanup *next;
    void (*release)(void *);
    void *object;
};

static size_t get_padding(const char *address, size_t alignment)
{
    return -(uintptr_t)address & (alignment - 1);
}

static char *add_block(eqf_arena *arena, size_t byte_count)
{
    struct eqf_block *block = calloc(1, sizeof *block + (ARRAY_ALIGNMENT - ALIGNMENT) + byte_count);
    if (!block) {
        eqf_allocation_failure_count++;
        arena->has_failed = true;
        return NULL;
    }
    block->next = arena->blocks;
    arena->blocks = block;
    return block->bytes + get_padding(block->bytes, ARRAY_ALIGNMENT);
}

void *eqf_alloc(eqf_arena *arena, size_t count, size_t size)
{
    size_t byte_count;
    if (__builtin_mul_overflow(count, size, &byte_count) || byte_count > PTRDIFF_MAX / 2) {
        arena->has_failed = true;
        return NULL;
    }
    if (byte_count + 1 > MAX_POOLED_SIZE)
        return add_block(arena, byte_count);
    byte_count = (EQF_MAX(byte_count, 1) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    size_t padding = byte_count < MIN_ARRAY_SIZE ? 0 : get_padding(arena->next, ARRAY_ALIGNMENT);
    if (padding + byte_count > arena->remaining_bytes) {
        char *block = add_block(arena, POOL_BLOCK_SIZE);
        if (!block)
            return NULL;
        arena->next = block;
        arena->remaining_bytes = POOL_BLOCK_SIZE;
        padding = 0;
    }
    arena->remaining_bytes -= padding + byte_count;
    arena->next += padding + byte_count;
    return arena->next - byte_count;
}

void *eqf_duplicate_array(eqf_arena *arena, const void *source, size_t count, size_t size)
{
    void *copy = eqf_alloc(arena, count, size);
    return copy && count && source ? memcpy(copy, source, count * size) : copy;
}

void *eqf_grow_array(eqf_arena *arena, void *array, size_t count, size_t size)
{
    if (array && (count < INITIAL_CAPACITY || (count & (count - 1))))
        return array;
    void *resized = eqf_alloc(arena, EQF_MAX(2 * count, INITIAL_CAPACITY), size);
    return resized && array ? memcpy(resized, array, count * size) : resized;
}

eqf_status eqf_register_cleanup(eqf_arena *arena, void *object, void (*release)(void *))
{
    struct eqf_cleanup *cleanup = object ? eqf_alloc(arena, 1, sizeof *cleanup) : NULL;
    if (!cleanup) {
        if (object)
            release(object);
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    }
    *cleanup = (struct eqf_cleanup){arena->cleanups, release, object};
    arena->cleanups = cleanup;
    return EQF_OK;
}

void eqf_merge_arenas(eqf_arena *destination, eqf_arena *source)
{
    struct eqf_block **last_block = &source->blocks;
    while (*last_block)
        last_block = &(*last_block)->next;
    *last_block = destination->blocks;
    destination->blocks = source->blocks;
    struct eqf_cleanup **last_cleanup = &source->cleanups;
    while (*last_cleanup)
        last_cleanup = &(*last_cleanup)->next;
    *last_cleanup = destination->cleanups;
    destination->cleanups = source->cleanups;
    destination->has_failed |= source->has_failed;
    *source = (eqf_arena){0};
}

void eqf_release_arena(eqf_arena *arena)
{
    eqf_arena old = *arena; /* the arena may be stored in one of its own blocks */
    *arena = (eqf_arena){0};
    for (struct eqf_cleanup *cleanup = old.cleanups; cleanup; cleanup = cleanup->next)
        cleanup->release(cleanup->object);
    while (old.blocks) {
        struct eqf_block *next = old.blocks->next;
        free(old.blocks);
        old.blocks = next;
    }
}
