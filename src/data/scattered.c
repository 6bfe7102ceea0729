#include "data/scattered.h"
#include "linalg/dense.h"
#include "table/table.h"

#include <gsl/gsl_statistics_double.h>

enum { MIN_AXIS_LENGTH = 16, MAX_GRID_CELLS = 1 << 22 };
/* Minimum number of grid points per basis function along each axis. */
static const double OVERSAMPLING = 2;
/* A point is an outlier if its residual exceeds both this many median residuals and this many field stddevs. */
static const double OUTLIER_MEDIANS = 10, OUTLIER_STDDEVS = 0.5;
/* Fractions of the mean density below which cells are weighted, and below which the fit is unreliable. */
static const double LOW_DENSITY = 0.25, MIN_RELIABLE_DENSITY = 0.02;

typedef struct {
    eqf_point_cloud points;
    eqf_pspline spline;
    double mean, stddev;
} field_fit;

static size_t count_sampled_axes(const eqf_dataset *data)
{
    return data->axis_count - data->is_steady;
}

/* Maps the coordinates to the unit cube, and the values to mean 0 and stddev 1. */
static void standardize_points(field_fit *fit, const eqf_run *run, size_t axis_count)
{
    eqf_scattered_point *begin = fit->points.items, *end = begin + fit->points.count;
    size_t stride = sizeof *begin / sizeof(double);
    fit->mean = gsl_stats_mean(&begin->value, stride, fit->points.count);
    fit->stddev = gsl_stats_sd_with_fixed_mean(&begin->value, stride, fit->points.count, fit->mean);
    for (eqf_scattered_point *p = begin; p < end; p++) {
        p->value = fit->stddev > 0 ? (p->value - fit->mean) / fit->stddev : 0;
        for (size_t a = 0; a < axis_count; a++) {
            eqf_axis axis = run->axes[a];
            p->coords[a] = fmin((p->coords[a] - axis.coords[0]) / eqf_get_axis_extent(axis), 1);
        }
    }
}

static eqf_status drop_outliers(size_t *dropped_count, field_fit *fit)
{
    EQF_SCRATCH(scratch);
    eqf_point_cloud *points = &fit->points;
    EQF_NEW(double, residuals, 2 * points->count, scratch);
    for (size_t i = 0; i < points->count; i++)
        residuals[i] = residuals[points->count + i] =
            fabs(points->items[i].value -
                 eqf_evaluate_pspline(&fit->spline, fit->spline.coefficients, points->items[i].coords));
    double limit =
        fmax(OUTLIER_MEDIANS * eqf_compute_quantile(residuals + points->count, points->count, 0.5), OUTLIER_STDDEVS);
    size_t kept_count = 0;
    for (size_t i = 0; i < points->count; i++)
        if (residuals[i] <= limit)
            points->items[kept_count++] = points->items[i];
    *dropped_count = points->count - kept_count;
    points->count = kept_count;
    return EQF_OK;
}

static eqf_status fit_field(field_fit *fit, eqf_dataset *data, const eqf_run *run, size_t f, eqf_arena *arena)
{
    size_t max_basis_sizes[EQF_MAX_AXES], outlier_count = 0, dropped_count = 1,
                                          min_point_count = eqf_get_min_point_count(count_sampled_axes(data));
    if (fit->points.count < min_point_count)
        return EQF_FAIL(EQF_BAD_INPUT, "too few samples: %s has %zu scattered samples, and %zu are needed",
                        data->fields[f].column, fit->points.count, min_point_count);
    for (size_t a = 0; a < count_sampled_axes(data); a++)
        if ((max_basis_sizes[a] = run->axes[a].count) < 2)
            return EQF_FAIL(EQF_BAD_INPUT,
                            "too few samples: %s has 1 value in a run of scattered samples, and 2 are "
                            "needed",
                            data->axis_columns[a + data->is_steady]);
    standardize_points(fit, run, count_sampled_axes(data));
    if (!isfinite(fit->stddev))
        return EQF_FAIL(EQF_BAD_INPUT, "the variance of column %s overflows; rescale the values",
                        data->fields[f].column);
    for (size_t pass = 0; dropped_count; pass++, outlier_count += dropped_count) {
        EQF_TRY(eqf_fit_pspline(&fit->spline, fit->points, count_sampled_axes(data), max_basis_sizes, arena));
        dropped_count = 0;
        if (pass < 2)
            EQF_TRY(drop_outliers(&dropped_count, fit));
    }
    if (outlier_count)
        EQF_DATA_NOTE(data, EQF_READING_NOTE, "%zu spike%s in %s given no weight", outlier_count,
                      outlier_count > 1 ? "s" : "", data->variables.fields[f]);
    return EQF_OK;
}

/* About one cell per point, distributed over the axes in proportion to the basis sizes. */
static eqf_status choose_grid(eqf_run *run, eqf_dataset *data, const field_fit *fits)
{
    double basis_sizes[EQF_MAX_AXES] = {0}, basis_count = 1, point_count = 0;
    for (size_t a = 0; a < count_sampled_axes(data); a++) {
        for (const field_fit *fit = fits; fit < fits + data->field_count; fit++) {
            basis_sizes[a] = fmax(basis_sizes[a], (double)fit->spline.basis_sizes[a]);
            point_count = fmax(point_count, (double)fit->points.count);
        }
        basis_count *= basis_sizes[a];
    }
    double factor =
        fmax(pow(fmin(point_count, MAX_GRID_CELLS) / basis_count, 1 / (double)count_sampled_axes(data)), OVERSAMPLING);
    run->size = 1;
    for (size_t a = 0; a < count_sampled_axes(data); a++) {
        eqf_axis original = run->axes[a];
        size_t count = EQF_MAX((size_t)(factor * basis_sizes[a]), MIN_AXIS_LENGTH);
        if (count < original.count) { /* otherwise the few unique coordinates of this axis are kept */
            EQF_NEW(double, coords, count, &data->arena);
            for (size_t i = 0; i < count; i++)
                coords[i] = original.coords[0] + eqf_get_axis_extent(original) * (double)i / (double)(count - 1);
            run->axes[a] = (eqf_axis){coords, count};
        }
        run->size *= run->axes[a].count;
    }
    return EQF_OK;
}

static void get_cell_coords(double *coords, const eqf_run *run, size_t axis_count, size_t cell)
{
    for (size_t a = axis_count; a-- > 0 && run->axes[a].count; cell /= run->axes[a].count) {
        eqf_axis axis = run->axes[a];
        coords[a] = fmin((axis.coords[cell % axis.count] - axis.coords[0]) / eqf_get_axis_extent(axis), 1);
    }
}

static size_t find_nearest_cell(const eqf_run *run, size_t axis_count, const double *coords)
{
    size_t cell = 0;
    for (size_t a = 0; a < axis_count; a++) {
        eqf_axis axis = run->axes[a];
        double x = axis.coords[0] + coords[a] * eqf_get_axis_extent(axis);
        cell = cell * axis.count + eqf_find_nearest_index(axis, x);
    }
    return cell;
}

/* Smooths the point weight per cell in place, enough that sampling noise leaves no empty regions. */
static eqf_status smooth_weight_density(double *density, const eqf_run *run, const field_fit *fit)
{
    EQF_SCRATCH(scratch);
    eqf_pspline coarse = fit->spline;
    eqf_coarsen_pspline(&coarse, fit->points.count);
    size_t indices[EQF_MAX_NONZERO_BASIS];
    double coords[EQF_MAX_AXES], values[EQF_MAX_NONZERO_BASIS];
    EQF_NEW(double, weights, coarse.size, scratch);
    EQF_NEW(double, cells, coarse.size, scratch);
    for (size_t i = 0; i < run->size; i++) {
        get_cell_coords(coords, run, coarse.axis_count, i);
        for (size_t k = eqf_evaluate_pspline_basis(indices, values, &coarse, coords); k-- > 0;)
            weights[indices[k]] += density[i] * values[k], cells[indices[k]] += values[k];
    }
    for (size_t k = 0; k < coarse.size; k++)
        weights[k] /= fmax(cells[k], 1e-100);
    for (size_t i = 0; i < run->size; i++) {
        get_cell_coords(coords, run, coarse.axis_count, i);
        density[i] = eqf_evaluate_pspline(&coarse, weights, coords);
    }
    return EQF_OK;
}

static eqf_status fill_grid(eqf_run *run, eqf_dataset *data, size_t f, const field_fit *fit)
{
    EQF_SCRATCH(scratch);
    const eqf_pspline *spline = &fit->spline;
    EQF_NEW(double, values, run->size, &data->arena);
    EQF_NEW(double, density, run->size, scratch);
    /* Residuals are inflated by 1 / (1 - mean leverage) to approximate leave-one-out residuals. */
    double inflation = 1 / (1 - fmin(spline->effective_dof / (double)fit->points.count, 0.9)), mean_density = 0,
           coords[EQF_MAX_AXES];
    for (const eqf_scattered_point *p = fit->points.items; p < fit->points.items + fit->points.count; p++) {
        size_t cell = find_nearest_cell(run, spline->axis_count, p->coords);
        density[cell] += p->weight;
        values[cell] +=
            inflation * p->weight * (p->value - eqf_evaluate_pspline(spline, spline->coefficients, p->coords));
        mean_density += p->weight / (double)run->size;
    }
    EQF_TRY(smooth_weight_density(density, run, fit));
    size_t low_density_count = 0;
    for (size_t i = 0; i < run->size; i++) {
        get_cell_coords(coords, run, spline->axis_count, i);
        values[i] = eqf_evaluate_pspline(spline, spline->coefficients, coords) +
                    values[i] / fmax(density[i], MIN_RELIABLE_DENSITY * mean_density);
        values[i] = fit->mean + fit->stddev * values[i];
        low_density_count += density[i] < LOW_DENSITY * mean_density;
    }
    run->values[f] = values;
    if (low_density_count <= run->size / 100)
        return EQF_OK;
    EQF_ALLOC(run->weights[f], run->size, &data->arena);
    for (size_t i = 0; i < run->size; i++)
        run->weights[f][i] = density[i] < MIN_RELIABLE_DENSITY * mean_density ? EQF_UNRELIABLE_WEIGHT
                                                                              : (float)(density[i] / mean_density);
    return EQF_OK;
}

eqf_status eqf_resample_scattered_points(eqf_run *out, eqf_dataset *data, eqf_point_cloud *fields)
{
    EQF_SCRATCH(scratch);
    eqf_run sampled = *out, *run = &sampled;
    memcpy(run->axes, out->axes + data->is_steady, count_sampled_axes(data) * sizeof *run->axes);
    EQF_NEW(field_fit, fits, data->field_count, scratch);
    for (size_t f = 0; f < data->field_count; f++) {
        fits[f].points = fields[f];
        EQF_TRY(fit_field(&fits[f], data, run, f, scratch));
    }
    EQF_TRY(choose_grid(run, data, fits));
    for (size_t f = 0; f < data->field_count; f++)
        EQF_TRY(fill_grid(run, data, f, &fits[f]));
    memcpy(out->axes + data->is_steady, run->axes, count_sampled_axes(data) * sizeof *run->axes);
    out->size = run->size, data->is_scattered = true;
    EQF_DATA_NOTE(data, EQF_READING_NOTE, "the samples lie on no grid, so a smooth fit brought them onto one");
    return EQF_OK;
}
