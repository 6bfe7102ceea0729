/* Figures. Each is described by one plain struct, and drawn as a stand-alone SVG with its numbers as CSV.
 * All text is plain, and any of it may be NULL. */
#ifndef EQF_REPORT_PLOT_H
#define EQF_REPORT_PLOT_H

#include "report/canvas.h"

/* The points of EQF_FILLED_AREA are the corners of a polygon. */
typedef enum {
    EQF_SOLID_LINE,
    EQF_DASHED_LINE,
    EQF_MARKERS,
    EQF_LINE_AND_MARKERS,
    EQF_OPEN_CIRCLES,
    EQF_FILLED_AREA
} eqf_series_style;

/* A point that is not finite, or not positive on a log axis, is omitted and breaks the line. */
typedef struct {
    const char *label; /* in the legend */
    const double *x, *y;
    size_t count;
    eqf_series_style style;
    int color;
    const char *const *point_labels; /* NULL, or one label per point */
} eqf_series;

typedef struct {
    const char *title, *caption;
    eqf_plot_axis x, y;
    const eqf_series *series;
    size_t series_count;
    bool is_wide; /* spans a full row of the page instead of a third */
} eqf_plot;

typedef struct {
    const char *title, *caption;
    eqf_plot_axis x, y;
    const double *x_coordinates, *y_coordinates; /* increasing, possibly nonuniform; NULL is 0, 1, 2... */
    size_t x_count, y_count;
    const double *values; /* [y][x]; NaN is gray */
    double low, high;     /* color scale range; taken from the values unless low < high */
    bool is_diverging;    /* blue to red through white at zero */
} eqf_heat_map;

/* The figure's strings are allocated in `arena`. */
eqf_status eqf_draw_plot(eqf_figure *out, const eqf_plot *plot, eqf_arena *arena);
eqf_status eqf_draw_heat_map(eqf_figure *out, const eqf_heat_map *map, eqf_arena *arena);

#endif
