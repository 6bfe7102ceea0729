/* Model selection by the simulation error on the fitted data. It serves PDEs and large systems, whose refits would be
 * too costly to cross-validate, and which have so many measurements for each constant that the two errors differ
 * little. */
#ifndef EQF_API_SIMULATION_SELECTION_H
#define EQF_API_SIMULATION_SELECTION_H

#include "api/simulation_check.h"
#include "search/algebraic/relations.h"
#include "selection/archive.h"

typedef struct {
    eqf_archive_entry entry;
    eqf_simulation_score score;
} eqf_simulated_entry;

/* Simulates the finalists. Unless `incumbent` is within one standard error of the best
 * of them, it is replaced by the smallest that is. `arena` owns the result. */
eqf_status eqf_select_by_simulation(eqf_simulated_entry *incumbent, eqf_archive_entries finalists,
                                    const eqf_relations *relations, const eqf_dataset *data, eqf_arena *arena);

#endif
