#include "neural/collocation_training.h"
#include "neural/steppers/rollout_problem.h"
#include "discretize/random_field.h"

#include <gsl/gsl_randist.h>

/* Cost limits of one optimizer iteration: several rows per weight, and about 0.1 s of right-hand-side evaluations. */
static const double MAX_ROWS = 3000, MAX_PDE_DERIVATIVE_ROWS = 8000, MAX_EVALUATIONS = 40000;
/* Minibatches need no Jacobian, so they can be drawn from more rows. */
static const double MAX_MINIBATCH_ROWS = 200000;
/* Windows end at gaps longer than this many nominal steps, where no data constrains the rollout. */
static const double MAX_GAP_STEPS = 12;
/* Indexed by space_axis_count: about one autodiff block of points, and wider than the stencil. */
static const size_t WINDOW_WIDTHS[EQF_MAX_AXES] = {1, 16, 8, 4};

/* Consecutive time windows of each run; the spatial extents are left unset. */
static eqf_status tile_time_axis(eqf_window **out, size_t *window_count, const eqf_training_set *set, size_t horizon,
                                 eqf_arena *arena)
{
    for (const eqf_training_trajectory *trajectory = set->trajectories;
         trajectory < set->trajectories + set->trajectory_count; trajectory++)
        for (size_t first = 0, last; first < trajectory->snapshot_count; first = EQF_MAX(last, first + 1)) {
            /* Segments of equal length avoid a short final segment. */
            size_t remaining = trajectory->snapshot_count - 1 - first,
                   segment_count = horizon ? (remaining + horizon - 1) / horizon : 0;
            size_t end = first + (segment_count ? (remaining + segment_count - 1) / segment_count : 0);
            for (last = first;
                 last < end && trajectory->times[last + 1] - trajectory->times[last] <= MAX_GAP_STEPS * set->step;)
                last++;
            if (last > first || !horizon)
                EQF_PUSH(*out, *window_count, arena,
                         (eqf_window){.trajectory = &trajectory->smoothed,
                                      .times = trajectory->times + first,
                                      .time_count = last - first + 1});
        }
    if (!*window_count)
        return EQF_FAIL(EQF_BAD_INPUT, "no two consecutive snapshots are within %g steps of size %g", MAX_GAP_STEPS,
                        set->step);
    return EQF_OK;
}

/* Consecutive windows would make the batches unrepresentative. */
static eqf_status shuffle_windows(eqf_window *windows, size_t count, eqf_arena *arena)
{
    gsl_rng *generator;
    EQF_TRY(eqf_create_random_generator(&generator, 0, 0, arena));
    gsl_ran_shuffle(generator, windows, count, sizeof *windows);
    return EQF_OK;
}

eqf_status eqf_select_windows(eqf_window **out, size_t *window_count, const eqf_neural_dynamics *s,
                              const eqf_training_set *set, size_t horizon, eqf_arena *arena)
{
    eqf_window *tiles = NULL;
    size_t tile_count = 0, radius = eqf_get_stencil_radius(s), width = horizon ? WINDOW_WIDTHS[s->space_axis_count] : 1;
    EQF_TRY(tile_time_axis(&tiles, &tile_count, set, horizon, arena));
    double point_count = pow((double)width, (double)s->space_axis_count), mean_length = 0;
    for (size_t i = 0; i < tile_count; i++)
        mean_length += fmax(1, (double)tiles[i].time_count - 1) / (double)tile_count;
    double stage_count = eqf_get_stepper_ops(s)->is_multistep ? 1 : (double)eqf_get_stepper_ops(s)->method->stage_count;
    double evaluation_count =
        horizon ? mean_length * stage_count * (double)eqf_count_interval_steps(s, set->step, s->step) : 1;
    double max_window_count = fmin((horizon || !s->space_axis_count ? MAX_ROWS : MAX_PDE_DERIVATIVE_ROWS) /
                                       (mean_length * (double)s->state_count),
                                   MAX_EVALUATIONS / evaluation_count) /
                              point_count;
    if (eqf_needs_minibatches(s))
        max_window_count =
            fmin(MAX_MINIBATCH_ROWS / (mean_length * (double)s->state_count), MAX_EVALUATIONS / evaluation_count) /
            point_count;
    double full_window_count = (double)tile_count * ceil((double)tiles[0].trajectory->snapshot_size / point_count);
    *window_count = (size_t)fmax(1, fmin(max_window_count, full_window_count));
    *out = tiles;
    if (!s->space_axis_count && *window_count == tile_count)
        return eqf_needs_minibatches(s) ? shuffle_windows(tiles, tile_count, arena) : EQF_OK;
    EQF_NEW_MATRIX(fractions, 1 + s->space_axis_count, *window_count, arena);
    eqf_sample_box(fractions, NULL, NULL, fractions.row_count, 0);
    EQF_ALLOC(*out, *window_count, arena);
    for (size_t i = 0; i < *window_count; i++) {
        eqf_window *window = &(*out)[i];
        *window = tiles[(size_t)((double)tile_count * EQF_AT(fractions, 0, i))];
        for (size_t a = 1; a <= s->space_axis_count; a++) {
            size_t interior_count = window->trajectory->axes[a].count - 2 * radius;
            window->extent[a] = EQF_MIN(width, interior_count);
            window->origin[a] =
                radius + (size_t)((double)(interior_count - window->extent[a] + 1) * EQF_AT(fractions, a, i));
        }
    }
    return EQF_OK;
}
