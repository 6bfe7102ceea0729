/* The discontinuities of a model, under the keys "wrap", "impacts", "jumps", "onset" and "change_points" of its file.
 */
#ifndef EQF_MODEL_DISCONTINUITIES_H
#define EQF_MODEL_DISCONTINUITIES_H

#include "data/resets.h"
#include "data/wrapping.h"
#include "model/model.h"

/* When the state `position` reaches `level`, the state `velocity` is multiplied by -restitution. */
typedef struct {
    const char *position, *velocity;
    double level, side; /* the side is 1 if the position stays above the level, and -1 if below */
    double restitution, standard_error;
} eqf_impact;

/* The names alias `arena`. */
eqf_status eqf_read_impacts(eqf_impact **out, size_t *count, const eqf_model *model, eqf_arena *arena);
eqf_status eqf_add_impact(eqf_model *model, const eqf_impact *impact);

/* Zeroed unless the model wraps `field`. */
eqf_status eqf_read_wrap_range(eqf_wrap_range *out, const eqf_model *model, const char *field);
eqf_status eqf_add_wrap_range(eqf_model *model, const char *field, eqf_wrap_range range);

/* Records that `field` jumps at times that the model does not predict. */
eqf_status eqf_add_jumping_field(eqf_model *model, const char *field);

/* Records that the equations hold only from the onset of each run. */
eqf_status eqf_set_onset(eqf_model *model);
#define EQF_ONSET_NOTE "The data starts at rest, so the simulation starts at its onset."
/* Crops the runs to their onsets if the model has the key "onset"; else *out is `data`. */
eqf_status eqf_apply_model_onset(const eqf_dataset **out, const eqf_model *model, const eqf_dataset *data,
                                 eqf_arena *arena);

/* Appends to "change_points". `run` may be NULL, and `standard_error` NaN. */
eqf_status eqf_add_change_point(eqf_model *model, eqf_change_point_kind kind, const char *field, const char *run,
                                double time, double standard_error);

/* Applies the onset, and unwraps the angles that the model wraps. If it has impacts or jumps, `pieces` receives the
 * smooth pieces between those of the data; else it is empty. */
eqf_status eqf_apply_model_discontinuities(const eqf_dataset **out, eqf_pieces *pieces, const eqf_model *model,
                                           const eqf_dataset *data, eqf_arena *arena);

#endif
