/* The spline coefficients of a model with their pointwise 95% bands, as a table and as figures. */
#include "report/model_sections.h"
#include "report/rounding.h"

enum { TABLE_POINTS = 9, SURFACE_TABLE_POINTS = 3, CURVE_POINTS = 161, SURFACE_POINTS = 49 };
static const double Z_95 = 1.96;

static const char *format_call(const eqf_spline_function *function, eqf_arena *arena)
{
    return eqf_print_expr(eqf_call_spline(function, arena), 0, arena);
}

eqf_status eqf_tabulate_spline(eqf_html_table *out, const eqf_spline_function *function, eqf_arena *arena)
{
    const eqf_spline *spline = function->spline;
    eqf_spline_samples samples;
    size_t axis_count = spline->axis_count, column_count = axis_count + 2;
    EQF_TRY(eqf_sample_spline(&samples, spline, axis_count > 1 ? SURFACE_TABLE_POINTS : TABLE_POINTS, arena));
    EQF_NEW(const char *, cells, (1 + samples.count) * column_count, arena);
    *out = (eqf_html_table){cells, cells + column_count, samples.count, column_count};
    for (size_t a = 0; a < axis_count; a++)
        *cells++ = eqf_format(arena, "%c", spline->axes[a].name);
    *cells++ = format_call(function, arena);
    *cells++ = "95% interval";
    for (size_t i = 0; i < samples.count; i++) {
        for (size_t a = 0; a < axis_count; a++)
            *cells++ = eqf_print_number(samples.coordinates[a][i], 4, arena);
        *cells++ = eqf_format_estimate(samples.values[i], samples.standard_errors[i], arena);
        *cells++ = eqf_format_interval(samples.values[i], samples.standard_errors[i], arena);
    }
    return EQF_CHECK_ARENA(arena);
}

static eqf_status plot_curve(eqf_report *page, const eqf_spline *spline, const char *title, eqf_arena *arena)
{
    eqf_spline_samples samples;
    EQF_TRY(eqf_sample_spline(&samples, spline, CURVE_POINTS, arena));
    EQF_NEW_MATRIX(band, 2, CURVE_POINTS, arena);
    for (size_t side = 0; side < 2; side++)
        for (size_t i = 0; i < CURVE_POINTS; i++)
            EQF_AT(band, side, i) = samples.values[i] + (side ? Z_95 : -Z_95) * samples.standard_errors[i];
    const double *x = samples.coordinates[0];
    const eqf_series series[] = {
        {"estimate", x, samples.values, CURVE_POINTS, EQF_SOLID_LINE, .color = 1},
        {"lower 95% limit", x, eqf_get_row(band, 0), CURVE_POINTS, EQF_DASHED_LINE, .color = EQF_GRAY},
        {"upper 95% limit", x, eqf_get_row(band, 1), CURVE_POINTS, EQF_DASHED_LINE, .color = EQF_GRAY}};
    return eqf_add_plot(page, &(eqf_plot){title, .x = {.label = eqf_format(arena, "%c", spline->axes[0].name)},
                                          .y = {.label = spline->name}, .series = series,
                                          .series_count = spline->covariance.data ? EQF_COUNT(series) : 1});
}

static eqf_status plot_surface(eqf_report *page, const eqf_spline *spline, const char *title, eqf_arena *arena)
{
    eqf_spline_samples samples;
    double y[SURFACE_POINTS];
    EQF_TRY(eqf_sample_spline(&samples, spline, SURFACE_POINTS, arena));
    for (size_t i = 0; i < SURFACE_POINTS; i++)
        y[i] = samples.coordinates[1][i * SURFACE_POINTS];
    eqf_heat_map map = {title,
                        .x = {.label = eqf_format(arena, "%c", spline->axes[0].name)},
                        .y = {.label = eqf_format(arena, "%c", spline->axes[1].name)},
                        .x_coordinates = samples.coordinates[0],
                        .y_coordinates = y,
                        .x_count = SURFACE_POINTS,
                        .y_count = SURFACE_POINTS,
                        .values = samples.values};
    EQF_TRY(eqf_add_heat_map(page, &map));
    for (size_t i = 0; i < samples.count; i++)
        samples.standard_errors[i] *= Z_95;
    map.title = eqf_format(arena, "Half-width of the 95%% band of %s", spline->name),
    map.values = samples.standard_errors;
    return spline->covariance.data ? eqf_add_heat_map(page, &map) : EQF_OK;
}

eqf_status eqf_add_spline_section(eqf_report *page, const eqf_model *model)
{
    EQF_SCRATCH(scratch);
    if (model->splines.count)
        EQF_TRY(eqf_add_heading(page, "Varying coefficients"));
    for (size_t i = 0; i < model->splines.count; i++) {
        const eqf_spline_function *function = model->splines.items[i];
        EQF_TRY((function->spline->axis_count > 1 ? plot_surface : plot_curve)(
            page, function->spline, format_call(function, scratch), scratch));
    }
    return EQF_OK;
}
