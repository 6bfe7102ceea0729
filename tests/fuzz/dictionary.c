/* Every input is rejected, or yields a dictionary within the size limit. */
#include "weakform/dictionary.h"
#include "fuzz.h"

static eqf_dataset *create_small_dataset(void)
{
    enum { GRID_SIZE = 12, ROW_COUNT = GRID_SIZE * GRID_SIZE };
    double t[ROW_COUNT], x[ROW_COUNT], u[ROW_COUNT], v[ROW_COUNT];
    for (size_t i = 0; i < ROW_COUNT; i++) {
        x[i] = (double)(i % GRID_SIZE), t[i] = ((double)i - x[i]) / GRID_SIZE;
        u[i] = 2 * sin(0.3 * x[i] - 0.2 * t[i]), v[i] = 2 + cos(0.2 * x[i] + 0.1 * t[i]);
    }
    eqf_dataset *data;
    REQUIRE(eqf_dataset_from_columns(&data, (const char *[]){"t", "x", "u", "v"}, (const double *[]){t, x, u, v}, 4,
                                     ROW_COUNT, NULL) == EQF_OK);
    return data;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static eqf_dataset *data;
    data = data ? data : create_small_dataset();
    EQF_SCRATCH(arena);
    eqf_dictionary dictionary;
    if (eqf_parse_dictionary(&dictionary, copy_as_string(bytes, size, arena), data, 1 + (int)(size % 2), arena) ==
        EQF_OK)
        REQUIRE(dictionary.count <= EQF_MAX_DICTIONARY_SIZE);
    return 0;
}
