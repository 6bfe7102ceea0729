#include "data/grid.h"
#include "linalg/dense.h"
#include "data/scattered.h"

#include <float.h>

enum { MIN_REGULARIZED_LENGTH = 12 };
/* Coordinates closer than this fraction of the axis range are merged. */
static const double COORDINATE_TOLERANCE = 1e-9;
/* Bounds on a weight derived from a user-specified error. */
static const double MIN_WEIGHT = 1e-12, MAX_WEIGHT = 1e6;

/* A missing or nonpositive error gives weight 1. */
static double compute_weight(const eqf_field_role *role, const eqf_noise *noise, size_t row)
{
    double error = role->error ? role->error->values[row] : 0;
    return error > 0 ? fmin(fmax(pow(noise->sigma / error, 2), MIN_WEIGHT), MAX_WEIGHT) : 1;
}

/* Fast path: the rows are a full grid in row-major order, so the columns are used in place. */
static eqf_status adopt_ordered_grid(eqf_run *run, eqf_dataset *data, const eqf_roles *roles, const size_t *shape,
                                     size_t first_row)
{
    run->size = 1;
    for (size_t a = roles->axis_count; a-- > 0; run->size *= shape[a]) {
        EQF_NEW(double, coords, shape[a], &data->arena);
        for (size_t k = 0; k < shape[a]; k++)
            coords[k] = roles->axes[a]->values[first_row + k * run->size];
        run->axes[a] = (eqf_axis){coords, shape[a]};
    }
    for (size_t f = 0; f < roles->field_count; f++) {
        const eqf_field_role *role = &roles->fields[f];
        run->values[f] = role->column->values + first_row;
        if (role->column->owner)
            EQF_TRY(eqf_transfer_column_ownership(role->column, &data->arena));
        else
            EQF_CLONE(run->values[f], run->values[f], run->size, &data->arena);
        if (!role->error && !isnan(eqf_dot(run->values[f], run->values[f], run->size)))
            continue;
        EQF_ALLOC(run->weights[f], run->size, &data->arena);
        for (size_t i = 0; i < run->size; i++)
            run->weights[f][i] =
                isnan(run->values[f][i]) ? 0 : (float)compute_weight(role, &data->fields[f].noise, first_row + i);
    }
    return EQF_OK;
}

static void merge_close_levels(eqf_axis *axis)
{
    double *coords = (double *)axis->coords, tolerance = COORDINATE_TOLERANCE * (coords[axis->count - 1] - coords[0]);
    size_t kept_count = 1;
    for (size_t k = 1; k < axis->count; k++)
        if (coords[k] - coords[kept_count - 1] > tolerance)
            coords[kept_count++] = coords[k];
    axis->count = kept_count;
}

/* Computes the weighted mean of the samples in each cell. An exact duplicate adds no weight. */
static eqf_status accumulate_field(eqf_run *run, eqf_duplicate_statistics *duplicates, eqf_dataset *data,
                                   const eqf_roles *roles, size_t f, const uint32_t *rows, const uint32_t *cells,
                                   size_t row_count)
{
    EQF_SCRATCH(scratch);
    const eqf_field_role *role = &roles->fields[f];
    EQF_NEW(float, weights, run->size, scratch);
    EQF_NEW(double, values, run->size, &data->arena);
    size_t duplicate_count = 0;
    for (size_t i = 0; i < row_count; i++) {
        double value = role->column->values[rows[i]], previous_weight = weights[cells[i]],
               delta = value - values[cells[i]];
        if (isnan(value))
            continue;
        duplicate_count += previous_weight > 0;
        if (previous_weight > 0 && delta == 0)
            continue;
        double weight = compute_weight(role, &data->fields[f].noise, rows[i]),
               fraction = weight / (previous_weight + weight);
        values[cells[i]] += fraction * delta;
        weights[cells[i]] = (float)(previous_weight + weight);
        duplicates->sum_squares[f] += (1 - fraction) * delta * delta;
    }
    bool has_unit_weights = true;
    for (size_t i = 0; i < run->size; i++) {
        values[i] = weights[i] > 0 ? values[i] : NAN;
        has_unit_weights &= weights[i] == 1;
    }
    run->values[f] = values;
    if (!has_unit_weights)
        EQF_CLONE(run->weights[f], weights, run->size, &data->arena);
    duplicates->last_run_count = EQF_MAX(duplicates->last_run_count, duplicate_count);
    return EQF_OK;
}

static eqf_status assign_rows_to_grid(eqf_run *run, eqf_duplicate_statistics *duplicates, eqf_dataset *data,
                                      const eqf_roles *roles, const uint32_t *rows, size_t row_count)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(uint32_t, cells, row_count, scratch);
    for (size_t a = 0; a < roles->axis_count; a++)
        for (size_t i = 0, index = 0; i < row_count; i++) {
            index = eqf_find_level_index(run->axes[a], roles->axes[a]->values[rows[i]], index);
            cells[i] = (uint32_t)(cells[i] * run->axes[a].count + index);
        }
    duplicates->last_run_count = 0;
    for (size_t f = 0; f < roles->field_count; f++)
        EQF_TRY(accumulate_field(run, duplicates, data, roles, f, rows, cells, row_count));
    duplicates->count += duplicates->last_run_count;
    return EQF_OK;
}

static eqf_status fit_scattered(eqf_run *run, eqf_dataset *data, const eqf_roles *roles, const uint32_t *rows,
                                size_t row_count)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(eqf_point_cloud, fields, roles->field_count, scratch);
    for (size_t f = 0; f < roles->field_count; f++) {
        eqf_point_cloud *points = &fields[f];
        EQF_ALLOC(points->items, row_count, scratch);
        for (const uint32_t *row = rows; row < rows + row_count; row++) {
            eqf_scattered_point *point = &points->items[points->count];
            point->value = roles->fields[f].column->values[*row];
            point->weight = compute_weight(&roles->fields[f], &data->fields[f].noise, *row);
            for (size_t a = roles->is_steady; a < roles->axis_count; a++)
                point->coords[a - roles->is_steady] = roles->axes[a]->values[*row];
            points->count += !isnan(point->value);
        }
    }
    return eqf_resample_scattered_points(run, data, fields);
}

eqf_status eqf_build_run_grid(eqf_run *run, eqf_duplicate_statistics *duplicates, eqf_dataset *data,
                              const eqf_roles *roles, const uint32_t *rows, size_t row_count)
{
    size_t shape[EQF_MAX_AXES];
    EQF_ALLOC(run->values, roles->field_count, &data->arena);
    EQF_ALLOC(run->weights, roles->field_count, &data->arena);
    if (!rows)
        return adopt_ordered_grid(run, data, roles, roles->grid_shape, 0);
    if (rows[row_count - 1] - rows[0] == row_count - 1 && eqf_is_ordered_grid(shape, roles, rows[0], row_count))
        return adopt_ordered_grid(run, data, roles, shape, rows[0]);
    double size = 1;
    for (size_t a = 0; a < roles->axis_count; a++) {
        EQF_TRY(eqf_find_unique_values(&run->axes[a], roles->axes[a]->values, rows, row_count, &data->arena));
        merge_close_levels(&run->axes[a]);
        size *= (double)run->axes[a].count;
    }
    if (size > EQF_MAX_CELLS_PER_SAMPLE * (double)row_count)
        return fit_scattered(run, data, roles, rows, row_count);
    run->size = (size_t)size;
    return assign_rows_to_grid(run, duplicates, data, roles, rows, row_count);
}

/* The power of ten of the last nonzero decimal digit of `value`, at most `max_resolution`. */
static double get_decimal_resolution(double value, double max_resolution)
{
    double resolution = pow(10, floor(log10(max_resolution))), tolerance = 4 * DBL_EPSILON * fabs(value);
    while (resolution > tolerance && fabs(value - resolution * round(value / resolution)) > tolerance)
        resolution /= 10;
    return fmax(resolution, 2 * tolerance);
}

/* Sets `steps` to each coordinate's integer step index, allowing for dropped samples. Returns the regression slope. */
static double fit_uniform_spacing(double *steps, double *intercept, eqf_axis axis)
{
    for (size_t i = 1; i < axis.count; i++)
        steps[i - 1] = axis.coords[i] - axis.coords[i - 1];
    double step = eqf_compute_quantile(steps, axis.count - 1, 0.25), count = (double)axis.count, mean_k = 0, mean_x = 0;
    steps[0] = 0;
    for (size_t i = 1; i < axis.count; i++) {
        steps[i] = steps[i - 1] + fmax(round((axis.coords[i] - axis.coords[i - 1]) / step), 1);
        step = i >= MIN_REGULARIZED_LENGTH ? (axis.coords[i] - axis.coords[0]) / steps[i] : step;
        mean_k += steps[i] / count, mean_x += (axis.coords[i] - axis.coords[0]) / count;
    }
    double sum_products = 0, sum_squares = 0;
    for (size_t i = 0; i < axis.count; i++) {
        sum_products += (steps[i] - mean_k) * (axis.coords[i] - axis.coords[0] - mean_x);
        sum_squares += (steps[i] - mean_k) * (steps[i] - mean_k);
    }
    *intercept = axis.coords[0] + mean_x - sum_products / sum_squares * mean_k;
    return sum_products / sum_squares;
}

eqf_status eqf_regularize_axis(eqf_axis *axis, double origin, eqf_arena *arena)
{
    if (axis->count < MIN_REGULARIZED_LENGTH || eqf_is_uniform_axis(*axis))
        return EQF_OK;
    EQF_SCRATCH(scratch);
    EQF_NEW(double, steps, axis->count, scratch);
    double intercept, step = fit_uniform_spacing(steps, &intercept, *axis), max_residual = 0;
    if (!isnormal(step))
        return EQF_OK;
    for (size_t i = 0; i < axis->count; i++) {
        double residual = fabs(intercept + step * steps[i] - axis->coords[i]);
        max_residual = fmax(max_residual, residual);
        /* Rounding changes a value by up to 0.5 of the last digit; 0.75 allows for the error of the fit. */
        if (residual > EQF_UNIFORM_TOLERANCE * step &&
            (residual > step / 3 || residual > 0.75 * get_decimal_resolution(axis->coords[i] + origin, step)))
            return EQF_OK;
    }
    if (max_residual <= EQF_UNIFORM_TOLERANCE * step)
        return EQF_OK;
    for (size_t i = 0; i < axis->count; i++)
        steps[i] = axis->coords[0] + step * steps[i];
    double *uniform;
    EQF_CLONE(uniform, steps, axis->count, arena);
    axis->coords = uniform;
    return EQF_OK;
}
