#include "simulation_fixtures.h"

static void free_simulation(void *simulation)
{
    eqf_simulation_free(simulation);
}

eqf_simulation *run_simulation(const eqf_simulate_options *options, eqf_arena *arena)
{
    eqf_simulation *simulation;
    assert_ok(eqf_simulate(&simulation, options));
    assert_ok(eqf_register_cleanup(arena, simulation, free_simulation));
    return simulation;
}

sample_table get_simulation_table(const eqf_simulation *simulation)
{
    sample_table table = {.column_count = eqf_simulation_column_count(simulation),
                          .row_count = eqf_simulation_row_count(simulation)};
    FAIL_IF(table.column_count > EQF_COUNT(table.names), "column_count = %zu exceeds %zu", table.column_count,
            EQF_COUNT(table.names));
    for (size_t c = 0; c < table.column_count; c++) {
        table.names[c] = eqf_simulation_names(simulation)[c];
        table.columns[c] = (double *)eqf_simulation_columns(simulation)[c];
    }
    return table;
}
