/* Every input is rejected, or yields a dataset that satisfies the invariants of dataset.h. */
#include "../support/dataset_invariants.h"
#include "fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static const eqf_read_options option_sets[] = {
        {0},
        {.wide = "space", .decimal = "comma"},
        {.wide = "runs", .dates = "dmy"},
        {.space = "x", .errors = "e", .window = "t=1:"},
        {.skip_rows = 1, .sample_interval = 0.5},
        {.positions = "0,1,3"},
    };
    EQF_SCRATCH(arena);
    int descriptor = memfd_create("table", 0);
    REQUIRE(descriptor >= 0 && write(descriptor, bytes, size) == (ssize_t)size);
    const char *path = eqf_format(arena, "/dev/fd/%d", descriptor);
    eqf_dataset *data;
    const eqf_dataset *view;
    if (eqf_dataset_read(&data, &path, 1, &option_sets[size % 8 < EQF_COUNT(option_sets) ? size % 8 : 0]) == EQF_OK) {
        REQUIRE(is_valid_dataset(data));
        REQUIRE(eqf_create_search_view(&view, data, arena) == EQF_OK && is_valid_dataset(view));
        eqf_dataset_free(data);
    }
    close(descriptor);
    return 0;
}
