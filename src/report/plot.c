/* Line and scatter plots. */
#include "report/plot.h"

enum { LEGEND_LINE_HEIGHT = 17, KEY_WIDTH = 20, KEY_GAP = 14, BOTTOM_MARGIN = 42, RIGHT_MARGIN = 14 };
static const double RANGE_PADDING = 0.05;

static const char *get_series_color(const eqf_plot *plot, size_t index)
{
    int color = plot->series[index].color;
    return eqf_get_palette_color(color == EQF_COLOR_BY_INDEX ? (int)index + 1 : color);
}

/* The marker size decreases with the point count, to limit overplotting. */
static double get_marker_size(const eqf_series *series)
{
    return series->count <= 40                                    ? 7
           : series->count <= 100 && series->style == EQF_MARKERS ? 6
           : series->count <= 500                                 ? 4.2
                                                                  : 3;
}

/* Draws the series at pixel coordinates; NaN coordinates are gaps. */
static void draw_marks(FILE *svg, const eqf_series *series, const char *color, const double *x, const double *y,
                       size_t count)
{
    eqf_series_style mark = series->style;
    if (mark == EQF_SOLID_LINE || mark == EQF_DASHED_LINE || mark == EQF_LINE_AND_MARKERS || mark == EQF_FILLED_AREA) {
        if (mark == EQF_FILLED_AREA) /* two points are a key of the legend */
            fprintf(svg, "<path fill='%s' stroke='%s' stroke-width='%d' opacity='0.3' d='", color, color,
                    count == 2 ? 8 : 0);
        else
            fprintf(svg, "<path fill='none' stroke='%s' stroke-width='%s' stroke-linejoin='round'%s d='", color,
                    series->count > 1500 ? "1.1" : "1.7", mark == EQF_DASHED_LINE ? " stroke-dasharray='5 4'" : "");
        for (size_t i = 0; i < count; i++)
            if (!isnan(x[i] + y[i]))
                fprintf(svg, "%c%.1f %.1f", i && !isnan(x[i - 1] + y[i - 1]) ? 'L' : 'M', x[i], y[i]);
        fputs("'/>\n", svg);
    }
    if (mark == EQF_MARKERS || mark == EQF_LINE_AND_MARKERS) {
        fprintf(svg, "<path stroke='%s' stroke-width='%g' stroke-linecap='round' opacity='%s' d='", color,
                get_marker_size(series), series->count > 40 ? "0.7" : "1");
        for (size_t i = 0; i < count; i++)
            if (!isnan(x[i] + y[i]))
                fprintf(svg, "M%.1f %.1fh.01", x[i], y[i]);
        fputs("'/>\n", svg);
    }
    for (size_t i = 0; mark == EQF_OPEN_CIRCLES && i < count; i++)
        if (!isnan(x[i] + y[i]))
            fprintf(svg, "<circle cx='%.1f' cy='%.1f' r='7' fill='none' stroke='%s' stroke-width='1.7'/>\n", x[i], y[i],
                    color);
}

/* Draws the legend under the title and returns its height. If `canvas` is NULL, only computes the height. */
static double draw_legend(eqf_canvas *canvas, const eqf_plot *plot, double width)
{
    double x = 4, height = 0;
    for (size_t i = 0; i < plot->series_count; i++) {
        const eqf_series *series = &plot->series[i];
        if (!series->label)
            continue;
        double entry_width = KEY_WIDTH + 5 + eqf_estimate_text_width(series->label);
        if (height == 0 || x + entry_width > width) {
            x = 4;
            height += LEGEND_LINE_HEIGHT;
        }
        if (canvas) {
            double y = EQF_TITLE_HEIGHT + height - 11;
            bool is_marker_only = series->style == EQF_MARKERS || series->style == EQF_OPEN_CIRCLES;
            draw_marks(canvas->svg, series, get_series_color(plot, i),
                       (double[]){x + (is_marker_only ? 12 : 3), x + KEY_WIDTH - 2}, (double[]){y, y},
                       is_marker_only ? 1 : 2);
            eqf_draw_text(canvas, x + KEY_WIDTH + 5, y + 4, "",
                          eqf_truncate_text(series->label, width - 2 * KEY_WIDTH, canvas->scratch));
        }
        x += entry_width + KEY_GAP;
    }
    return height;
}

static eqf_status draw_series(eqf_canvas *canvas, const eqf_plot *plot, size_t index, const eqf_axis_scale *x_scale,
                              const eqf_axis_scale *y_scale)
{
    const eqf_series *series = &plot->series[index];
    EQF_NEW(double, x, series->count, canvas->scratch);
    EQF_NEW(double, y, series->count, canvas->scratch);
    for (size_t i = 0; i < series->count; i++) {
        x[i] = eqf_map_to_pixel(x_scale, series->x[i]);
        y[i] = eqf_map_to_pixel(y_scale, series->y[i]);
    }
    draw_marks(canvas->svg, series, get_series_color(plot, index), x, y, series->count);
    for (size_t i = 0; series->point_labels && i < series->count; i++) {
        bool is_label_left =
            series->point_labels[i] && x[i] + 8 + eqf_estimate_text_width(series->point_labels[i]) > x_scale->pixel_end;
        if (!isnan(x[i] + y[i]))
            eqf_draw_text(canvas, x[i] + (is_label_left ? -8 : 8), fmax(y[i] - 5, y_scale->pixel_end + 10),
                          is_label_left ? "font-size='11' text-anchor='end'" : "font-size='11'",
                          series->point_labels[i]);
    }
    return EQF_OK;
}

static void write_csv(eqf_canvas *canvas, const eqf_plot *plot)
{
    bool has_point_labels = false;
    for (size_t s = 0; s < plot->series_count; s++)
        has_point_labels |= plot->series[s].point_labels != NULL;
    fputs(has_point_labels ? "series,point," : "series,", canvas->csv);
    eqf_write_csv_cell(canvas, plot->x.label ? plot->x.label : "x", ',');
    eqf_write_csv_cell(canvas, plot->y.label ? plot->y.label : "y", '\n');
    for (size_t s = 0; s < plot->series_count; s++) {
        const eqf_series *series = &plot->series[s];
        const char *name = series->label ? series->label : eqf_format(canvas->scratch, "%zu", s + 1);
        for (size_t i = 0; i < series->count; i++) {
            if (isnan(series->x[i]))
                continue;
            eqf_write_csv_cell(canvas, name, ',');
            if (has_point_labels)
                eqf_write_csv_cell(canvas, series->point_labels ? series->point_labels[i] : NULL, ',');
            eqf_write_csv_coordinate(canvas, &plot->x, series->x[i], ',');
            eqf_write_csv_coordinate(canvas, &plot->y, series->y[i], '\n');
        }
    }
}

eqf_status eqf_draw_plot(eqf_figure *out, const eqf_plot *plot, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_extent x_extent = EQF_EMPTY_EXTENT, y_extent = EQF_EMPTY_EXTENT;
    for (const eqf_series *s = plot->series; s < plot->series + plot->series_count; s++) {
        eqf_extend_extent(&x_extent, s->x, s->count, plot->x.is_log);
        eqf_extend_extent(&y_extent, s->y, s->count, plot->y.is_log);
    }
    eqf_axis_scale x, y;
    EQF_TRY(eqf_fit_axis_scale(&x, &plot->x, x_extent, plot->is_wide ? RANGE_PADDING / 4 : RANGE_PADDING,
                               plot->is_wide ? 10 : 5, scratch));
    EQF_TRY(eqf_fit_axis_scale(&y, &plot->y, y_extent, RANGE_PADDING, 5, scratch));
    double width = plot->is_wide ? EQF_WIDE_FIGURE_WIDTH : EQF_FIGURE_WIDTH,
           legend_height = draw_legend(NULL, plot, width);
    double height = EQF_FIGURE_HEIGHT + fmax(legend_height - LEGEND_LINE_HEIGHT, 0);
    height = fmax(height, EQF_TITLE_HEIGHT + legend_height + BOTTOM_MARGIN +
                              LEGEND_LINE_HEIGHT * (double)plot->y.category_count);
    x.pixel_start = eqf_compute_axis_width(&y);
    x.pixel_end = width - RIGHT_MARGIN;
    y.pixel_start = height - BOTTOM_MARGIN;
    y.pixel_end = EQF_TITLE_HEIGHT + legend_height + 2;

    eqf_canvas *canvas;
    EQF_TRY(eqf_open_canvas(&canvas, plot->title, width, height, scratch));
    draw_legend(canvas, plot, width);
    eqf_draw_axes(canvas, &x, &y);
    /* An inner viewport clips without an id, which would clash between the figures of a page. */
    double left = x.pixel_start - 4, top = y.pixel_end - 4, inner_width = x.pixel_end + 4 - left,
           inner_height = y.pixel_start + 4 - top;
    fprintf(canvas->svg, "<svg x='%.1f' y='%.1f' width='%.1f' height='%.1f' viewBox='%.1f %.1f %.1f %.1f'>\n", left,
            top, inner_width, inner_height, left, top, inner_width, inner_height);
    for (size_t i = 0; i < plot->series_count; i++)
        EQF_TRY(draw_series(canvas, plot, i, &x, &y));
    fputs("</svg>\n", canvas->svg);
    write_csv(canvas, plot);
    *out = (eqf_figure){plot->title, plot->caption, .is_wide = plot->is_wide};
    return eqf_close_canvas(out, canvas, arena);
}
