/* Stores the discontinuities of the data in a discovered model, and describes them in its notes. */
#ifndef EQF_API_CHANGE_POINT_REPORT_H
#define EQF_API_CHANGE_POINT_REPORT_H

#include "model/discontinuities.h"

/* `points` is sorted, and `wrap_ranges` is [field], or NULL if no point is a wrap. An impact whose restitution is NaN
 * does not count toward the mean restitution.
 */
eqf_status eqf_store_change_points(eqf_model *model, eqf_change_points points, const eqf_wrap_range *wrap_ranges,
                                   const eqf_dataset *data);

#endif
