/* Angles that are recorded modulo a full turn. */
#ifndef EQF_DATA_WRAPPING_H
#define EQF_DATA_WRAPPING_H

#include "data/change_points.h"

/* The interval in which an angle is recorded. A zeroed struct means that it is not wrapped. */
typedef struct {
    double low, period;
} eqf_wrap_range;

/* A full turn of 2 pi or 360, from 0 or centered on it, if the field fills it and is smooth across its ends. */
eqf_wrap_range eqf_detect_wrap_range(const eqf_dataset *data, size_t field);

/* Sets *out to a copy that is unwrapped by ranges[field] and preprocessed again, or to `data` if no field wraps.
 * Appends the wraps to `points`. */
eqf_status eqf_unwrap_dataset(const eqf_dataset **out, eqf_change_points *points, const eqf_dataset *data,
                              const eqf_wrap_range *ranges, eqf_arena *arena);

static inline double eqf_wrap_angle(double angle, eqf_wrap_range range)
{
    return angle - range.period * floor((angle - range.low) / range.period);
}

#endif
