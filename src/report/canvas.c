#include "report/canvas.h"

#include "base/escape.h"
#include "expr/expr.h"

/* The mean width of a character in a 12-pixel sans-serif font, rounded up. */
static const double CHARACTER_WIDTH = 6.6;

static void release_canvas(void *object)
{
    eqf_canvas *canvas = object;
    if (canvas->svg)
        fclose(canvas->svg);
    if (canvas->csv)
        fclose(canvas->csv);
    free(canvas->svg_text);
    free(canvas->csv_text);
}

eqf_status eqf_open_canvas(eqf_canvas **out, const char *title, double width, double height, eqf_arena *scratch)
{
    EQF_NEW(eqf_canvas, canvas, 1, scratch);
    EQF_TRY(eqf_register_cleanup(scratch, canvas, release_canvas));
    canvas->scratch = scratch;
    canvas->svg = open_memstream(&canvas->svg_text, &canvas->svg_size);
    canvas->csv = open_memstream(&canvas->csv_text, &canvas->csv_size);
    if (!canvas->svg || !canvas->csv)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    title = title ? title : "";
    fprintf(canvas->svg,
            "<svg xmlns='http://www.w3.org/2000/svg' xmlns:xlink='http://www.w3.org/1999/xlink' width='%.0f' "
            "height='%.0f' viewBox='0 0 %.0f %.0f' role='img' aria-label='%s' font-size='12' fill='#3d4653' "
            "font-family='Helvetica, Arial, sans-serif'>\n<rect width='100%%' height='100%%' fill='white'/>\n",
            width, height, width, height, eqf_escape_markup(title, scratch));
    eqf_draw_text(canvas, 4, 16, "font-size='13' font-weight='bold' fill='#1b2430'",
                  eqf_truncate_text(title, 0.95 * width, scratch));
    *out = canvas;
    return EQF_OK;
}

eqf_status eqf_close_canvas(eqf_figure *out, eqf_canvas *canvas, eqf_arena *arena)
{
    fputs("</svg>\n", canvas->svg);
    if (fflush(canvas->svg) != 0 || fflush(canvas->csv) != 0 || ferror(canvas->svg) || ferror(canvas->csv))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    EQF_CLONE(out->svg, canvas->svg_text, canvas->svg_size + 1, arena);
    EQF_CLONE(out->csv, canvas->csv_text, canvas->csv_size + 1, arena);
    return EQF_CHECK_ARENA(canvas->scratch);
}

void eqf_draw_text(eqf_canvas *canvas, double x, double y, const char *attributes, const char *text)
{
    if (text && *text)
        fprintf(canvas->svg, "<text x='%.1f' y='%.1f' %s>%s</text>\n", x, y, attributes,
                eqf_escape_markup(text, canvas->scratch));
}

void eqf_draw_axes(eqf_canvas *canvas, const eqf_axis_scale *x, const eqf_axis_scale *y)
{
    eqf_arena *scratch = canvas->scratch;
    fputs("<path fill='none' stroke='#e6e9ee' d='", canvas->svg);
    for (size_t i = 0; i < x->tick_count; i++)
        fprintf(canvas->svg, "M%.1f %.1fV%.1f", eqf_map_to_pixel(x, x->ticks[i].value), y->pixel_start + 4,
                y->pixel_end);
    for (size_t i = 0; i < y->tick_count; i++)
        fprintf(canvas->svg, "M%.1f %.1fH%.1f", x->pixel_start - 4, eqf_map_to_pixel(y, y->ticks[i].value),
                x->pixel_end);
    fprintf(canvas->svg, "'/>\n<path fill='none' stroke='#8b95a3' d='M%.1f %.1fV%.1fH%.1f'/>\n", x->pixel_start,
            y->pixel_end, y->pixel_start, x->pixel_end);
    double max_label_width =
        fmax((x->pixel_end - x->pixel_start) / (double)EQF_MAX(x->tick_count, 1), 6 * CHARACTER_WIDTH);
    for (size_t i = 0; i < x->tick_count; i++)
        eqf_draw_text(canvas, eqf_map_to_pixel(x, x->ticks[i].value), y->pixel_start + 17, "text-anchor='middle'",
                      eqf_truncate_text(x->ticks[i].text, max_label_width, scratch));
    for (size_t i = 0; i < y->tick_count; i++)
        eqf_draw_text(canvas, x->pixel_start - 7, eqf_map_to_pixel(y, y->ticks[i].value) + 4, "text-anchor='end'",
                      eqf_truncate_text(y->ticks[i].text, x->pixel_start, scratch));
    eqf_draw_text(canvas, (x->pixel_start + x->pixel_end) / 2, y->pixel_start + 35, "text-anchor='middle'",
                  eqf_truncate_text(x->label, x->pixel_end - x->pixel_start, scratch));
    eqf_draw_text(canvas, -(y->pixel_start + y->pixel_end) / 2, 14, "text-anchor='middle' transform='rotate(-90)'",
                  eqf_truncate_text(y->label, 1.2 * (y->pixel_start - y->pixel_end), scratch));
}

void eqf_write_csv_cell(eqf_canvas *canvas, const char *text, char terminator)
{
    fprintf(canvas->csv, "%s%c", text ? eqf_escape_csv_cell(text, canvas->scratch) : "", terminator);
}

void eqf_write_csv_number(eqf_canvas *canvas, double value, char terminator)
{
    fprintf(canvas->csv, "%s%c", isfinite(value) ? eqf_print_number(value, 0, canvas->scratch) : "", terminator);
}

void eqf_write_csv_coordinate(eqf_canvas *canvas, const eqf_plot_axis *axis, double value, char terminator)
{
    if (axis->categories && value > -0.5 && value < (double)axis->category_count - 0.5)
        eqf_write_csv_cell(canvas, axis->categories[lround(value)], terminator);
    else
        eqf_write_csv_number(canvas, value, terminator);
}

double eqf_estimate_text_width(const char *text)
{
    return CHARACTER_WIDTH * (double)eqf_count_code_points(text);
}

const char *eqf_truncate_text(const char *text, double width, eqf_arena *arena)
{
    if (eqf_estimate_text_width(text) <= width)
        return text;
    const char *end = text;
    for (long remaining = lround(width / CHARACTER_WIDTH) - 1; remaining > 0 && *end; remaining--)
        eqf_decode_utf8(&end);
    return eqf_format(arena, "%.*s…", (int)(end - text), text);
}

const char *eqf_get_palette_color(int color)
{
    /* Adjacent colors also differ in lightness, for color-blind readers and grayscale print. */
    static const char *const palette[] = {"#1f63b5", "#e0701a", "#18946b", "#c2358a", "#6a4fc4",
                                          "#45aee0", "#b39400", "#8a4b2a", "#1b2430", "#e05c5c"};
    return color < 1 ? "#8b95a3" : palette[(size_t)(color - 1) % EQF_COUNT(palette)];
}
