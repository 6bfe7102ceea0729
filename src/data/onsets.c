#include "data/onsets.h"
#include "data/resets.h"

enum { MIN_REST_LENGTH = 10, MIN_MOTION_LENGTH = 20 };
/* A field is at rest within this many standard deviations of its noise, or this fraction of its range. */
static const double REST_SIGMAS = 4.5, REST_FRACTION = 0.01;
/* The rest must last this many times as long as the deviation then takes to grow by DEPARTURE_GROWTH. Without a rest,
 * a deviation of t^p has the ratio 1 / (DEPARTURE_GROWTH^(1/p) - 1), which is 2.4 for p = 4. */
static const double MIN_REST_RATIO = 3, DEPARTURE_GROWTH = 4;

static double get_rest_tolerance(const eqf_field *field)
{
    return fmax(REST_SIGMAS * eqf_get_noise_scale(field), REST_FRACTION * (field->max - field->min));
}

/* The number of samples at one end of the run before one is farther than `tolerance` from the mean of the outermost
 * MIN_REST_LENGTH. */
static size_t count_resting_samples(const eqf_run *run, size_t field, double tolerance, bool is_from_end)
{
    double mean = 0, count = 0;
    for (size_t k = 0; k < run->size; k++) {
        size_t i = is_from_end ? run->size - 1 - k : k;
        if (eqf_get_weight(run, field, i) == 0)
            continue;
        if (count > 0 && fabs(run->values[field][i] - mean) > tolerance)
            return k;
        if (count < MIN_REST_LENGTH)
            mean += (run->values[field][i] - mean) / ++count;
    }
    return run->size;
}

size_t eqf_find_final_rest(const eqf_dataset *data, const eqf_run *run)
{
    size_t length = run->size;
    for (size_t f = 0; f < data->field_count; f++)
        if (!data->fields[f].is_input)
            length = EQF_MIN(length, count_resting_samples(run, f, get_rest_tolerance(&data->fields[f]), true));
    return length < MIN_REST_LENGTH ? run->size : run->size - length;
}

/* The first sample at which any field moves, or 0 if the run does not start at rest. Sets `field` to the one that does.
 */
static size_t find_onset(size_t *field, const eqf_dataset *data, const eqf_run *run)
{
    const double *times = run->axes[0].coords;
    size_t onset = run->size, departure = run->size;
    for (size_t f = 0; f < data->field_count; f++) {
        double tolerance = get_rest_tolerance(&data->fields[f]);
        size_t first = count_resting_samples(run, f, tolerance, false);
        if (data->fields[f].is_input || first < MIN_REST_LENGTH)
            return 0;
        if (first < onset)
            onset = first, *field = f;
        departure = EQF_MIN(departure, count_resting_samples(run, f, DEPARTURE_GROWTH * tolerance, false));
    }
    bool is_abrupt = departure + MIN_MOTION_LENGTH <= run->size &&
                     times[onset - 1] - times[0] > MIN_REST_RATIO * (times[departure] - times[onset - 1]);
    return is_abrupt ? onset : 0;
}

eqf_status eqf_crop_to_onsets(const eqf_dataset **out, eqf_change_points *onsets, const eqf_dataset *data,
                              eqf_arena *arena)
{
    eqf_pieces pieces = {0};
    size_t initial_count = onsets->count;
    *out = data;
    if (data->axis_count > 1 || data->graph || data->is_node_view || data->starts_at_onsets)
        return EQF_OK;
    for (size_t r = 0; r < data->run_count; r++) {
        const eqf_run *run = &data->runs[r];
        size_t field = 0, onset = find_onset(&field, data, run);
        EQF_PUSH(pieces.items, pieces.count, arena, (eqf_piece){r, onset, run->size});
        if (onset)
            EQF_PUSH(onsets->items, onsets->count, arena,
                     (eqf_change_point){EQF_ONSET, r, field, .after = 1, .time = run->axes[0].coords[onset]});
    }
    if (onsets->count == initial_count)
        return EQF_OK;
    eqf_dataset marked = *data;
    marked.starts_at_onsets = true;
    return eqf_split_into_pieces(out, &marked, pieces, arena);
}
