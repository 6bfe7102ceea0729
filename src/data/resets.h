/* Resets of the state, which are jumps and impacts, and the smooth pieces of the runs between them. */
#ifndef EQF_DATA_RESETS_H
#define EQF_DATA_RESETS_H

#include "data/change_points.h"

/* The sorted resets. An impact reverses a velocity at a fixed position, whether or not that velocity is measured. */
eqf_status eqf_find_resets(eqf_change_points *out, const eqf_dataset *data, eqf_arena *arena);

/* Sets the time, level, velocity and restitution of an impact from cubic fits of the position on each side. NaN values
 * are skipped. Returns false unless the slope reverses significantly. */
bool eqf_measure_impact(eqf_change_point *impact, const eqf_dataset *data);

static inline bool eqf_is_same_wall(const eqf_change_point *a, const eqf_change_point *b)
{
    return a->kind == EQF_IMPACT && b->kind == EQF_IMPACT && a->field == b->field &&
           (a->velocity < 0) == (b->velocity < 0);
}

/* The samples first..end - 1 of a run. */
typedef struct {
    size_t run, first, end;
} eqf_piece;

typedef struct {
    eqf_piece *items;
    size_t count;
} eqf_pieces;

/* Omits pieces that are too short to fit, and the time that a body rests on a wall. */
eqf_status eqf_list_smooth_pieces(eqf_pieces *out, const eqf_dataset *data, eqf_change_points resets, eqf_arena *arena);

/* A copy with one run for each of one or more pieces. It is preprocessed again, since resets distort the noise model.
 */
eqf_status eqf_split_into_pieces(const eqf_dataset **out, const eqf_dataset *data, eqf_pieces pieces, eqf_arena *arena);

#endif
