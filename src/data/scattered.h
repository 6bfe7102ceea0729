/* Resampling of scattered samples onto a grid. */
#ifndef EQF_DATA_SCATTERED_H
#define EQF_DATA_SCATTERED_H

#include "data/pspline.h"

/* Builds a gridded run from each field's points, which it modifies. On entry, out->axes hold the unique coordinates.
 * Grid values are a spline fit plus its residuals, so their noise is white and equivalent to that of the points.
 * The points of a steady dataset have no time coordinate. */
eqf_status eqf_resample_scattered_points(eqf_run *out, eqf_dataset *data, eqf_point_cloud *fields);

#endif
