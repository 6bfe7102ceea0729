#include "data/resets.h"
#include "data/preprocess.h"
#include "data/window.h"
#include "linalg/dense.h"

enum { EDGE_TERMS = 4, MIN_EDGE_SAMPLES = 6, MAX_EDGE_SAMPLES = 96, MIN_PIECE_LENGTH = 10, MAX_SMOOTH_EXTREMA = 3 };
/* In standard errors: of a change of slope, and of a residual variance or a distance from the wall. */
static const double MIN_KINK_SIGNIFICANCE = 6, NOISE_SIGMAS = 3;
/* At a kink, the slope changes by at least this fraction of what the chords do. At a smooth extremum it does not
 * change. */
static const double MIN_KINK_SHARPNESS = 0.5;
/* The range of a restitution, and the relative error of it or of a slope that equals a measured velocity. */
static const double MIN_RESTITUTION = 0.05, MAX_RESTITUTION = 1.1, SLOPE_TOLERANCE = 0.25;
/* The impacts on one wall lie within this fraction of the position's range. */
static const double WALL_TOLERANCE = 0.05;

/* A cubic in (t - origin) / span, fitted on one side of a change point. */
typedef struct {
    double coefficients[EDGE_TERMS], origin, span, slope_variance;
    bool is_within_noise;
} edge_fit;

static double evaluate_edge(const edge_fit *fit, double time, int order)
{
    const double *c = fit->coefficients;
    double s = (time - fit->origin) / fit->span;
    return order ? (c[1] + s * (2 * c[2] + 3 * s * c[3])) / fit->span : c[0] + s * (c[1] + s * (c[2] + s * c[3]));
}

/* Fits the samples first..end - 1. Returns false if too few of them are measured. */
static bool fit_window(edge_fit *out, const eqf_dataset *data, const eqf_change_point *point, size_t first, size_t end)
{
    const eqf_run *run = &data->runs[point->run];
    const double *t = run->axes[0].coords, *values = run->values[point->field];
    double rows[MAX_EDGE_SAMPLES][EDGE_TERMS + 1],
        moments[EDGE_TERMS + 1][EDGE_TERMS + 1] = {0}, inverse[EDGE_TERMS][EDGE_TERMS],
                                             variance = pow(eqf_get_noise_scale(&data->fields[point->field]), 2),
                                             mean = data->fields[point->field].mean;
    size_t count = 0;
    *out = (edge_fit){.origin = point->time, .span = (first < point->after ? t[first] : t[end - 1]) - point->time};
    for (size_t i = first; i < end; i++) {
        double s = (t[i] - out->origin) / out->span, root = sqrt(eqf_get_weight(run, point->field, i));
        if (root > 0 && !isnan(values[i]))
            memcpy(rows[count++], (double[]){root, root * s, root * s * s, root * s * s * s, root * (values[i] - mean)},
                   sizeof *rows);
    }
    if (count <= EDGE_TERMS)
        return false;
    eqf_matrix gram = eqf_view_matrix(moments[0], EDGE_TERMS + 1, EDGE_TERMS + 1);
    eqf_compute_gram(gram, eqf_view_matrix(rows[0], count, EDGE_TERMS + 1), EQF_TRANSPOSE, 0);
    if (!eqf_invert_gram(eqf_view_matrix(inverse[0], EDGE_TERMS, EDGE_TERMS),
                         eqf_view_submatrix(gram, 0, 0, EDGE_TERMS, EDGE_TERMS)))
        return false;
    for (size_t k = 0; k < EDGE_TERMS; k++)
        out->coefficients[k] = eqf_dot(inverse[k], moments[EDGE_TERMS], EDGE_TERMS);
    double sum_squares = 0, dof = (double)(count - EDGE_TERMS);
    for (size_t i = 0; i < count; i++)
        sum_squares += pow(rows[i][EDGE_TERMS] - eqf_dot(rows[i], out->coefficients, EDGE_TERMS), 2);
    out->coefficients[0] += mean;
    out->is_within_noise = sum_squares < variance * (dof + NOISE_SIGMAS * sqrt(2 * dof));
    out->slope_variance = fmax(variance, sum_squares / dof) * inverse[1][1] / (out->span * out->span);
    return true;
}

/* The longest window beside the point that a cubic fits down to the noise, or else the shortest. */
static bool fit_edge(edge_fit *out, const eqf_dataset *data, const eqf_change_point *point, bool is_after)
{
    size_t available_count = is_after ? data->runs[point->run].size - point->after : point->before + 1;
    bool has_fit = false;
    for (size_t count = MIN_EDGE_SAMPLES; count <= EQF_MIN(available_count, MAX_EDGE_SAMPLES); count *= 2) {
        edge_fit fit;
        size_t first = is_after ? point->after : point->before + 1 - count;
        if (!fit_window(&fit, data, point, first, first + count) || (has_fit && !fit.is_within_noise))
            break;
        *out = fit, has_fit = true;
    }
    return has_fit;
}

static double compute_chord_slope(const edge_fit *fit)
{
    return (fit->coefficients[1] + fit->coefficients[2] + fit->coefficients[3]) / fit->span;
}

/* Moves the point's time to where the two sides meet, within its interval. */
static bool fit_sides(edge_fit *sides, eqf_change_point *point, const eqf_dataset *data)
{
    const double *t = data->runs[point->run].axes[0].coords;
    if (!fit_edge(&sides[0], data, point, false) || !fit_edge(&sides[1], data, point, true))
        return false;
    for (int iteration = 0; iteration < 3; iteration++) {
        double step = (evaluate_edge(&sides[0], point->time, 0) - evaluate_edge(&sides[1], point->time, 0)) /
                      (evaluate_edge(&sides[1], point->time, 1) - evaluate_edge(&sides[0], point->time, 1));
        point->time = fmin(fmax(point->time + step, t[point->before]), t[point->after]);
    }
    return true;
}

bool eqf_measure_impact(eqf_change_point *impact, const eqf_dataset *data)
{
    edge_fit sides[2] = {0};
    if (!fit_sides(sides, impact, data))
        return false;
    impact->level = (evaluate_edge(&sides[0], impact->time, 0) + evaluate_edge(&sides[1], impact->time, 0)) / 2;
    impact->velocity = evaluate_edge(&sides[0], impact->time, 1);
    impact->restitution = -evaluate_edge(&sides[1], impact->time, 1) / impact->velocity;
    double change = fabs(impact->velocity) * (1 + impact->restitution);
    return impact->restitution > MIN_RESTITUTION &&
           change > MIN_KINK_SHARPNESS * fabs(compute_chord_slope(&sides[1]) - compute_chord_slope(&sides[0])) &&
           change > (impact->velocity_field < data->field_count ? NOISE_SIGMAS : MIN_KINK_SIGNIFICANCE) *
                        sqrt(sides[0].slope_variance + sides[1].slope_variance);
}

/* With noise, a sharp kink can have the differences of a jump. Its two sides meet, though. */
static bool is_continuous(const eqf_change_point *jump, const eqf_dataset *data)
{
    const double *t = data->runs[jump->run].axes[0].coords;
    eqf_change_point wider = *jump;
    edge_fit left = {0}, right = {0};
    wider.before--, wider.after++;
    return fit_edge(&left, data, &wider, false) && fit_edge(&right, data, &wider, true) &&
           (evaluate_edge(&left, t[wider.before], 0) < evaluate_edge(&right, t[wider.before], 0)) !=
               (evaluate_edge(&left, t[wider.after], 0) < evaluate_edge(&right, t[wider.after], 0));
}

/* A jump that reverses a field is an impact if that field is the slope of another on both sides. */
static void classify_jump(eqf_change_point *jump, const eqf_dataset *data)
{
    const double *values = data->runs[jump->run].values[jump->field];
    double before = values[jump->before], after = values[jump->after];
    for (size_t f = 0; before * after < 0 && f < data->field_count && jump->kind == EQF_JUMP; f++) {
        eqf_change_point impact = *jump;
        impact.kind = EQF_IMPACT, impact.field = f, impact.velocity_field = jump->field;
        if (f != jump->field && !data->fields[f].is_input && eqf_measure_impact(&impact, data) &&
            fabs(impact.velocity - before) + fabs(impact.restitution * impact.velocity + after) <
                2 * SLOPE_TOLERANCE * fabs(after - before))
            *jump = impact;
    }
}

/* Whether sign * values[i] is the least within MIN_EDGE_SAMPLES of i. */
static bool is_local_extremum(const double *values, size_t i, double sign)
{
    for (size_t k = 1; k <= MIN_EDGE_SAMPLES; k++)
        if (sign * values[i - k] <= sign * values[i] || sign * values[i + k] < sign * values[i])
            return false;
    return true;
}

/* Impacts without a measured velocity are kinks at the least values of sign * position. The first are the sharpest. */
static eqf_status find_kinks(eqf_change_points *points, const eqf_dataset *data, size_t f, double sign,
                             eqf_arena *arena)
{
    const eqf_field *field = &data->fields[f];
    double limit = sign * (sign > 0 ? field->min : field->max) + 2 * WALL_TOLERANCE * (field->max - field->min);
    size_t first_count = points->count, smooth_count = 0, skipped_count = 0;
    for (size_t r = 0; r < data->run_count; r++) {
        const double *values = data->runs[r].values[f], *t = data->runs[r].axes[0].coords;
        for (size_t i = MIN_EDGE_SAMPLES; i + MIN_EDGE_SAMPLES < data->runs[r].size &&
                                          (points->count > first_count || smooth_count < MAX_SMOOTH_EXTREMA);
             i++) {
            if (sign * values[i] > limit || !is_local_extremum(values, i, sign))
                continue;
            eqf_change_point point = eqf_create_change_point(EQF_IMPACT, data, r, f, i - 1, i + 1);
            if (!eqf_measure_impact(&point, data) || sign * point.velocity > 0 ||
                point.restitution > MAX_RESTITUTION + SLOPE_TOLERANCE || eqf_is_at_input_change(&point, data)) {
                smooth_count++;
                continue;
            }
            skipped_count = smooth_count;
            *(point.time < t[i] ? &point.after : &point.before) = i;
            EQF_PUSH(points->items, points->count, arena, point);
        }
    }
    /* A single kink is a step in a parameter, and a few among smooth extrema are noise. */
    points->count = points->count > first_count + 1 + 2 * skipped_count ? points->count : first_count;
    return EQF_OK;
}

/* The first impact on a wall fixes its level. A later jump of its velocity is an impact if and only if it is there. */
static void assign_to_walls(eqf_change_points points, const eqf_dataset *data)
{
    for (size_t k = 0; k < points.count; k++) {
        eqf_change_point *point = &points.items[k];
        size_t velocity_field = point->kind == EQF_IMPACT ? point->velocity_field : point->field;
        double *const *values = data->runs[point->run].values, velocity = values[velocity_field][point->before];
        const eqf_change_point *wall = points.items;
        while (wall < point &&
               !(wall->kind == EQF_IMPACT && wall->velocity_field == velocity_field && wall->velocity * velocity > 0))
            wall++;
        if (wall == point)
            continue;
        const eqf_field *position = &data->fields[wall->field];
        if (fabs(values[wall->field][point->before] - wall->level) >
            WALL_TOLERANCE * (position->max - position->min) +
                2 * fabs(velocity) * (point->time - data->runs[point->run].axes[0].coords[point->before]))
            point->kind = EQF_JUMP, point->field = velocity_field;
        else if (point->kind == EQF_JUMP) {
            point->kind = EQF_IMPACT, point->field = wall->field, point->velocity_field = velocity_field;
            point->level = wall->level, point->velocity = velocity,
            point->restitution = fmax(-values[velocity_field][point->after] / velocity, 0);
        }
    }
}

eqf_status eqf_find_resets(eqf_change_points *out, const eqf_dataset *data, eqf_arena *arena)
{
    *out = (eqf_change_points){0};
    for (size_t f = 0; data->axis_count == 1 && f < data->field_count; f++)
        if (!data->fields[f].is_input)
            EQF_TRY(eqf_find_jumps(out, data, f, arena));
    size_t jump_count = 0;
    for (size_t k = 0; k < out->count; k++)
        if (!is_continuous(&out->items[k], data)) {
            out->items[jump_count] = out->items[k];
            classify_jump(&out->items[jump_count++], data);
        }
    out->count = jump_count;
    assign_to_walls(*out, data);
    /* A jump of one state is a kink of those that it drives. */
    for (size_t f = 0; data->axis_count == 1 && !jump_count && f < data->field_count; f++)
        for (int sign = -1; !data->fields[f].is_input && sign <= 1; sign += 2)
            EQF_TRY(find_kinks(out, data, f, sign, arena));
    eqf_sort_change_points(out);
    return EQF_OK;
}

/* The end of the flight after an impact, if it is well before `end`: later bounces are too small to detect. */
static size_t find_flight_end(const eqf_dataset *data, const eqf_change_point *impact, size_t end)
{
    const eqf_run *run = &data->runs[impact->run];
    const double *t = run->axes[0].coords;
    bool has_left = false;
    for (size_t i = impact->after; i < end; i++) {
        double distance = copysign(1, -impact->velocity) * (run->values[impact->field][i] - impact->level),
               margin = NOISE_SIGMAS * eqf_get_noise_scale(&data->fields[impact->field]) +
                        fabs(impact->restitution * impact->velocity) * (t[i] - t[i - 1]);
        if (has_left && distance < margin)
            return i + MIN_PIECE_LENGTH < end || end == run->size ? i : end;
        has_left |= distance > 2 * margin;
    }
    return has_left ? end : impact->after;
}

eqf_status eqf_list_smooth_pieces(eqf_pieces *out, const eqf_dataset *data, eqf_change_points resets, eqf_arena *arena)
{
    *out = (eqf_pieces){0};
    for (size_t r = 0, k = 0; r < data->run_count; r++)
        for (const eqf_change_point *previous = NULL;; previous = &resets.items[k++]) {
            bool is_last = k == resets.count || resets.items[k].run != r;
            eqf_piece piece = {r, previous ? previous->after : 0,
                               is_last ? data->runs[r].size : resets.items[k].before + 1};
            if (previous && previous->kind == EQF_IMPACT)
                piece.end = find_flight_end(data, previous, piece.end);
            if (piece.first + MIN_PIECE_LENGTH <= piece.end)
                EQF_PUSH(out->items, out->count, arena, piece);
            if (is_last)
                break;
        }
    return EQF_OK;
}

eqf_status eqf_split_into_pieces(const eqf_dataset **out, const eqf_dataset *data, eqf_pieces pieces, eqf_arena *arena)
{
    eqf_dataset *view;
    EQF_TRY(eqf_copy_measurements(&view, data, arena));
    const eqf_run *runs = view->runs;
    EQF_ALLOC(view->runs, view->run_count = pieces.count, arena);
    for (size_t k = 0; k < pieces.count; k++) {
        eqf_piece piece = pieces.items[k];
        EQF_TRY(eqf_crop_run(&view->runs[k], view, runs[piece.run], 0, piece.first, piece.end, arena));
    }
    *out = view;
    return eqf_preprocess_dataset(view);
}
