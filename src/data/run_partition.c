#include "data/run_partition.h"

enum { MIN_PART_SAMPLE_COUNT = 8192 };

eqf_run_partition eqf_partition_runs(const eqf_dataset *data)
{
    size_t sample_count = eqf_count_samples(data), max_count = EQF_MAX_RUN_PARTS;
    eqf_run_partition partition = {0};
    while (max_count > 1 && sample_count < max_count * MIN_PART_SAMPLE_COUNT)
        max_count /= 2;
    /* A run belongs to the part that contains its middle sample. */
    for (size_t r = 0, first_sample = 0, previous_part = 0; r < data->run_count; first_sample += data->runs[r++].size) {
        size_t part = (first_sample + data->runs[r].size / 2) * max_count / EQF_MAX(sample_count, 1);
        if (!r || part != previous_part)
            partition.first_runs[partition.count] = r, partition.first_samples[partition.count++] = first_sample;
        previous_part = part;
    }
    partition.first_runs[partition.count] = data->run_count, partition.first_samples[partition.count] = sample_count;
    return partition;
}

typedef struct {
    eqf_status (*task)(void *, size_t, eqf_arena *);
    void *context;
    eqf_run_partition partition;
    eqf_arena *arenas[EQF_MAX_RUN_PARTS];
} run_loop;

static eqf_status process_part(void *context, size_t part)
{
    const run_loop *loop = context;
    for (size_t r = loop->partition.first_runs[part]; r < loop->partition.first_runs[part + 1]; r++)
        EQF_TRY(loop->task(loop->context, r, loop->arenas[part]));
    return EQF_OK;
}

eqf_status eqf_process_runs(const eqf_dataset *data, eqf_status (*task)(void *context, size_t run, eqf_arena *arena),
                            void *context, eqf_arena *arena)
{
    eqf_arena arenas[EQF_MAX_RUN_PARTS] = {0};
    run_loop loop = {task, context, eqf_partition_runs(data), {arena}};
    for (size_t part = 1; part < loop.partition.count; part++)
        loop.arenas[part] = &arenas[part];
    eqf_status status = eqf_run_parallel(loop.partition.count, process_part, &loop);
    for (size_t part = 1; part < loop.partition.count; part++)
        eqf_merge_arenas(arena, &arenas[part]);
    return status;
}
