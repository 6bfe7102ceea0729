/* Shared by all figures: SVG and CSV streams, axis scales, ticks and labels. */
#ifndef EQF_REPORT_CANVAS_H
#define EQF_REPORT_CANVAS_H

#include "base/base.h"

/* Series color: by series index, gray, or a 1-based palette index. */
enum { EQF_COLOR_BY_INDEX = 0, EQF_GRAY = -1 };

/* Sizes are in pixels. */
enum { EQF_FIGURE_WIDTH = 380, EQF_WIDE_FIGURE_WIDTH = 1180, EQF_FIGURE_HEIGHT = 280, EQF_TITLE_HEIGHT = 28 };

typedef struct {
    const char *label;
    bool is_log;
    bool has_integer_ticks;        /* ticks only at integers */
    double low, high;              /* taken from the data unless low < high */
    const char *const *categories; /* NULL, or category names at 0, 1, 2... */
    size_t category_count;
} eqf_plot_axis;

typedef struct {
    const char *title, *caption, *svg, *csv;
    bool is_wide;
} eqf_figure;

typedef struct {
    FILE *svg, *csv;
    char *svg_text, *csv_text;
    size_t svg_size, csv_size;
    eqf_arena *scratch;
} eqf_canvas;

typedef struct {
    double value;
    const char *text;
} eqf_tick;

/* Maps data values to pixel coordinates. */
typedef struct {
    double low, high, pixel_start, pixel_end;
    bool is_log;
    const char *label; /* includes any offset or power of ten factored out of the ticks */
    eqf_tick *ticks;
    size_t tick_count;
} eqf_axis_scale;

typedef struct {
    double low, high;
} eqf_extent;
#define EQF_EMPTY_EXTENT ((eqf_extent){INFINITY, -INFINITY})

/* Starts the SVG with its title. `scratch` owns the canvas. */
eqf_status eqf_open_canvas(eqf_canvas **out, const char *title, double width, double height, eqf_arena *scratch);
/* Ends the SVG, and copies both texts into the arena. */
eqf_status eqf_close_canvas(eqf_figure *out, eqf_canvas *canvas, eqf_arena *arena);

/* `attributes` is SVG, such as "text-anchor='end'". */
void eqf_draw_text(eqf_canvas *canvas, double x, double y, const char *attributes, const char *text);
/* Draws the grid, ticks and labels of two axis scales. */
void eqf_draw_axes(eqf_canvas *canvas, const eqf_axis_scale *x, const eqf_axis_scale *y);
/* Write a CSV cell and then `terminator`. A non-finite number is an empty cell. */
void eqf_write_csv_cell(eqf_canvas *canvas, const char *text, char terminator);
void eqf_write_csv_number(eqf_canvas *canvas, double value, char terminator);
/* Writes the value, or its category name on a categorical axis. */
void eqf_write_csv_coordinate(eqf_canvas *canvas, const eqf_plot_axis *axis, double value, char terminator);

/* An estimate, since the viewer selects the font. */
double eqf_estimate_text_width(const char *text);
/* Truncates `text` with an ellipsis if it is wider than `width`. */
const char *eqf_truncate_text(const char *text, double width, eqf_arena *arena);
const char *eqf_get_palette_color(int color);

/* Extends `extent` to include the plottable values. */
void eqf_extend_extent(eqf_extent *extent, const double *values, size_t count, bool is_log);
/* Selects the range, padded by the fraction `margin` at each end, and the ticks. The caller sets the pixel range. */
eqf_status eqf_fit_axis_scale(eqf_axis_scale *out, const eqf_plot_axis *axis, eqf_extent data, double margin,
                              int target_tick_count, eqf_arena *arena);
/* NaN for a value that cannot be plotted. */
double eqf_map_to_pixel(const eqf_axis_scale *scale, double value);
/* Width in pixels of a vertical axis's tick labels and title. */
double eqf_compute_axis_width(const eqf_axis_scale *scale);

#endif
