/* Heat maps: a PNG inside the SVG's axes. */
#include "report/plot.h"

#include <png.h>

enum {
    LEVEL_COUNT = 255,
    NAN_LEVEL = LEVEL_COUNT,
    STOP_COUNT = 5,
    COLORBAR_WIDTH = 10,
    RIGHT_MARGIN = 66,
    BOTTOM_MARGIN = 42
};
/* About two image pixels to each of the figure's. */
enum { IMAGE_SIZE = 512 };

/* Both are uniform in lightness; the diverging one is symmetric about its center. */
static const uint8_t SEQUENTIAL_COLORMAP[STOP_COUNT][3] = {
    {38, 20, 84}, {48, 84, 146}, {30, 146, 142}, {116, 202, 98}, {250, 236, 110}};
static const uint8_t DIVERGING_COLORMAP[STOP_COUNT][3] = {
    {24, 74, 150}, {122, 170, 214}, {250, 250, 248}, {236, 148, 112}, {160, 24, 40}};

static void fill_palette(uint8_t palette[LEVEL_COUNT + 1][3], bool is_diverging)
{
    const uint8_t(*stops)[3] = is_diverging ? DIVERGING_COLORMAP : SEQUENTIAL_COLORMAP;
    for (int level = 0; level < LEVEL_COUNT; level++) {
        double position = level * (STOP_COUNT - 1.0) / (LEVEL_COUNT - 1);
        int stop = EQF_MIN((int)position, STOP_COUNT - 2);
        for (int c = 0; c < 3; c++)
            palette[level][c] =
                (uint8_t)lround(stops[stop][c] + (position - stop) * (stops[stop + 1][c] - stops[stop][c]));
    }
    memset(palette[NAN_LEVEL], 205, 3);
}

static void write_base64(FILE *out, const uint8_t *bytes, size_t size)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t i = 0; i < size; i += 3) {
        uint32_t group = 0;
        for (size_t k = 0; k < 3; k++)
            group = group << 8 | (i + k < size ? bytes[i + k] : 0);
        for (size_t k = 0; k < 4; k++)
            fputc(i + k <= size ? digits[group >> (18 - 6 * k) & 63] : '=', out);
    }
}

/* Scales the indexed image, stored top row first, to the pixel ranges of x and y. */
static eqf_status draw_image(eqf_canvas *canvas, const uint8_t *levels, uint32_t width, uint32_t height,
                             bool is_diverging, const eqf_axis_scale *x, const eqf_axis_scale *y)
{
    uint8_t palette[LEVEL_COUNT + 1][3];
    fill_palette(palette, is_diverging);
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = width,
                       .height = height,
                       .format = PNG_FORMAT_RGB_COLORMAP,
                       .colormap_entries = LEVEL_COUNT + 1};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
    EQF_NEW(uint8_t, bytes, size, canvas->scratch);
    if (!png_image_write_to_memory(&image, bytes, &size, 0, levels, 0, palette))
        return EQF_FAIL(EQF_NO_MEMORY, "PNG encoding of the heat map failed: %s", image.message);
    fprintf(canvas->svg,
            "<image x='%.1f' y='%.1f' width='%.1f' height='%.1f' preserveAspectRatio='none' "
            "xlink:href='data:image/png;base64,",
            x->pixel_start, y->pixel_end, x->pixel_end - x->pixel_start, y->pixel_start - y->pixel_end);
    write_base64(canvas->svg, bytes, size);
    fputs("'/>\n", canvas->svg);
    return EQF_OK;
}

static double get_coordinate(const double *coordinates, size_t index)
{
    return coordinates ? coordinates[index] : (double)index;
}

/* The end cells are symmetric about their coordinates. */
static eqf_extent compute_cell_extent(const double *coordinates, size_t count)
{
    double first = get_coordinate(coordinates, 0), last = get_coordinate(coordinates, count - 1);
    if (count == 1)
        return (eqf_extent){first, last};
    return (eqf_extent){first - (get_coordinate(coordinates, 1) - first) / 2,
                        last + (last - get_coordinate(coordinates, count - 2)) / 2};
}

/* Nearest-neighbor cell index of each pixel along an axis. */
static void find_nearest_cells(size_t cells[IMAGE_SIZE], const eqf_axis_scale *scale, const double *coordinates,
                               size_t count)
{
    for (size_t pixel = 0, cell = 0; pixel < IMAGE_SIZE; pixel++) {
        double value = scale->low + ((double)pixel + 0.5) / IMAGE_SIZE * (scale->high - scale->low);
        while (cell + 1 < count &&
               get_coordinate(coordinates, cell + 1) - value < value - get_coordinate(coordinates, cell))
            cell++;
        cells[pixel] = cell;
    }
}

static eqf_status draw_cells(eqf_canvas *canvas, const eqf_heat_map *map, const eqf_axis_scale *x,
                             const eqf_axis_scale *y, const eqf_axis_scale *color_scale)
{
    size_t columns[IMAGE_SIZE], rows[IMAGE_SIZE];
    find_nearest_cells(columns, x, map->x_coordinates, map->x_count);
    find_nearest_cells(rows, y, map->y_coordinates, map->y_count);
    EQF_NEW(uint8_t, levels, IMAGE_SIZE * IMAGE_SIZE, canvas->scratch);
    for (size_t i = 0; i < IMAGE_SIZE; i++)
        for (size_t j = 0; j < IMAGE_SIZE; j++) {
            double value = map->values[rows[IMAGE_SIZE - 1 - i] * map->x_count + columns[j]];
            double fraction = fmin(fmax((value - color_scale->low) / (color_scale->high - color_scale->low), 0), 1);
            levels[i * IMAGE_SIZE + j] = isnan(value) ? NAN_LEVEL : (uint8_t)lround(fraction * (LEVEL_COUNT - 1));
        }
    return draw_image(canvas, levels, IMAGE_SIZE, IMAGE_SIZE, map->is_diverging, x, y);
}

static eqf_status draw_colorbar(eqf_canvas *canvas, double left, const eqf_axis_scale *color_scale, bool is_diverging)
{
    uint8_t levels[LEVEL_COUNT];
    for (int i = 0; i < LEVEL_COUNT; i++)
        levels[i] = (uint8_t)(LEVEL_COUNT - 1 - i);
    for (size_t i = 0; i < color_scale->tick_count; i++)
        eqf_draw_text(canvas, left + COLORBAR_WIDTH + 4, eqf_map_to_pixel(color_scale, color_scale->ticks[i].value) + 4,
                      "font-size='11'", color_scale->ticks[i].text);
    eqf_draw_text(canvas, EQF_FIGURE_WIDTH - 2, color_scale->pixel_start + 35, "font-size='11' text-anchor='end'",
                  color_scale->label);
    return draw_image(canvas, levels, 1, LEVEL_COUNT, is_diverging,
                      &(eqf_axis_scale){.pixel_start = left, .pixel_end = left + COLORBAR_WIDTH}, color_scale);
}

/* Writes a matrix with the coordinates in its first row and column. */
static void write_csv(eqf_canvas *canvas, const eqf_heat_map *map)
{
    const char *corner =
        eqf_format(canvas->scratch, "%s \\ %s", map->y.label ? map->y.label : "y", map->x.label ? map->x.label : "x");
    eqf_write_csv_cell(canvas, corner, ',');
    for (size_t j = 0; j < map->x_count; j++)
        eqf_write_csv_coordinate(canvas, &map->x, get_coordinate(map->x_coordinates, j),
                                 j + 1 < map->x_count ? ',' : '\n');
    for (size_t i = 0; i < map->y_count; i++) {
        eqf_write_csv_coordinate(canvas, &map->y, get_coordinate(map->y_coordinates, i), ',');
        for (size_t j = 0; j < map->x_count; j++)
            eqf_write_csv_number(canvas, map->values[i * map->x_count + j], j + 1 < map->x_count ? ',' : '\n');
    }
}

eqf_status eqf_draw_heat_map(eqf_figure *out, const eqf_heat_map *map, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    if (!map->x_count || !map->y_count || map->x.is_log || map->y.is_log)
        return EQF_FAIL(EQF_BAD_CALL,
                        "a heat map requires linear axes and at least one value; got x_count = %zu, y_count = %zu",
                        map->x_count, map->y_count);
    eqf_extent range = EQF_EMPTY_EXTENT;
    eqf_extend_extent(&range, map->values, map->x_count * map->y_count, false);
    if (map->is_diverging)
        range = (eqf_extent){fmin(range.low, -range.high), fmax(-range.low, range.high)};
    eqf_axis_scale x, y, color_scale;
    EQF_TRY(eqf_fit_axis_scale(&x, &map->x, compute_cell_extent(map->x_coordinates, map->x_count), 0, 4, scratch));
    EQF_TRY(eqf_fit_axis_scale(&y, &map->y, compute_cell_extent(map->y_coordinates, map->y_count), 0, 5, scratch));
    EQF_TRY(
        eqf_fit_axis_scale(&color_scale, &(eqf_plot_axis){.low = map->low, .high = map->high}, range, 0, 5, scratch));
    x.pixel_start = eqf_compute_axis_width(&y);
    x.pixel_end = EQF_FIGURE_WIDTH - RIGHT_MARGIN;
    color_scale.pixel_start = y.pixel_start = EQF_FIGURE_HEIGHT - BOTTOM_MARGIN;
    color_scale.pixel_end = y.pixel_end = EQF_TITLE_HEIGHT + 2;

    eqf_canvas *canvas;
    EQF_TRY(eqf_open_canvas(&canvas, map->title, EQF_FIGURE_WIDTH, EQF_FIGURE_HEIGHT, scratch));
    eqf_draw_axes(canvas, &x, &y);
    EQF_TRY(draw_cells(canvas, map, &x, &y, &color_scale));
    EQF_TRY(draw_colorbar(canvas, x.pixel_end + 8, &color_scale, map->is_diverging));
    write_csv(canvas, map);
    *out = (eqf_figure){map->title, map->caption, .is_wide = false};
    return eqf_close_canvas(out, canvas, arena);
}
