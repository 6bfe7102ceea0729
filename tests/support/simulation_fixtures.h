/* Simulations for tests. The arena frees each result. */
#ifndef EQF_TEST_SIMULATION_FIXTURES_H
#define EQF_TEST_SIMULATION_FIXTURES_H

#include "fixtures.h"

#include <eqfind/simulate.h>

eqf_simulation *run_simulation(const eqf_simulate_options *options, eqf_arena *arena);

/* A mutable view of the simulation's columns. */
sample_table get_simulation_table(const eqf_simulation *simulation);

#endif
