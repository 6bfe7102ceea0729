/* Discontinuities of time series, detected without a model. An outlier returns to the trajectory, and a jump does not.
 */
#ifndef EQF_DATA_CHANGE_POINTS_H
#define EQF_DATA_CHANGE_POINTS_H

#include "data/dataset.h"

typedef enum {
    EQF_WRAP,
    EQF_JUMP,
    EQF_IMPACT,
    EQF_INPUT_STEP,
    EQF_PARAMETER_STEP,
    EQF_ONSET,
    EQF_CHANGE_POINT_KIND_COUNT
} eqf_change_point_kind;

typedef struct {
    eqf_change_point_kind kind;
    size_t run, field;    /* the field of an impact is its position */
    size_t before, after; /* the nearest measured sample on each side */
    double time;
    /* Of an impact. */
    size_t velocity_field;               /* data->field_count if none is measured */
    double level, velocity, restitution; /* the position of the wall, and the velocity before the impact */
} eqf_change_point;

typedef struct {
    eqf_change_point *items;
    size_t count;
} eqf_change_points;

/* The change point midway between two samples. */
eqf_change_point eqf_create_change_point(eqf_change_point_kind kind, const eqf_dataset *data, size_t run, size_t field,
                                         size_t before, size_t after);

/* By run, then by time. */
void eqf_sort_change_points(eqf_change_points *points);

/* Appends the steps of an input: large changes between two samples, with little change on either side. */
eqf_status eqf_find_input_steps(eqf_change_points *points, const eqf_dataset *data, size_t field, eqf_arena *arena);

/* Whether an input changes much within a sample of the point, and so may cause it directly. */
bool eqf_is_at_input_change(const eqf_change_point *point, const eqf_dataset *data);

/* Appends the jumps of a state that no input explains. */
eqf_status eqf_find_jumps(eqf_change_points *points, const eqf_dataset *data, size_t field, eqf_arena *arena);

#endif
