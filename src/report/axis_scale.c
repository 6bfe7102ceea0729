/* Ranges and ticks of axes. */
#include "report/canvas.h"

/* Outside this range, an offset or a power of ten is factored out of the ticks into the axis label. */
static const double MAX_PLAIN_TICK = 1e5, MIN_PLAIN_TICK = 1e-3;
/* Beyond these limits, differences overflow or cancel to zero. */
static const double MAX_MAGNITUDE = 1e300, MIN_RELATIVE_RANGE = 1e-13;

/* In pixels, along the shortest axis of any figure. */
static const double MAX_LABEL_WIDTH = 220;

static bool is_plottable(double value, bool is_log)
{
    return fabs(value) < MAX_MAGNITUDE && (!is_log || value > 1 / MAX_MAGNITUDE);
}

void eqf_extend_extent(eqf_extent *extent, const double *values, size_t count, bool is_log)
{
    for (size_t i = 0; i < count; i++)
        if (is_plottable(values[i], is_log))
            *extent = (eqf_extent){fmin(extent->low, values[i]), fmax(extent->high, values[i])};
}

static const char *format_power_of_ten(int exponent, eqf_arena *arena)
{
    static const char *const superscripts[] = {"⁰", "¹", "²", "³", "⁴", "⁵", "⁶", "⁷", "⁸", "⁹"};
    const char *text = "10";
    for (const char *digit = eqf_format(arena, "%d", exponent); *digit; digit++)
        text = eqf_format(arena, "%s%s", text, *digit == '-' ? "⁻" : superscripts[*digit - '0']);
    return text;
}

static double round_step(double raw_step)
{
    double decade = pow(10, floor(log10(raw_step))), mantissa = raw_step / decade;
    return decade * (mantissa < 1.5 ? 1 : mantissa < 3.2 ? 2 : mantissa < 7 ? 5 : 10);
}

static eqf_status add_linear_ticks(eqf_axis_scale *scale, bool has_integer_ticks, int target_tick_count,
                                   eqf_arena *arena)
{
    double step = round_step(fmax((scale->high - scale->low) / target_tick_count, has_integer_ticks ? 1 : 0)),
           offset = 0;
    const char *suffix = "";
    if (fmax(fabs(scale->low), fabs(scale->high)) > MAX_PLAIN_TICK * step) {
        double block = pow(10, ceil(log10(scale->high - scale->low)));
        offset = floor(scale->low / block) * block;
        suffix = eqf_format(arena, " %s %.14g", offset > 0 ? "−" : "+", fabs(offset));
    }
    double max_magnitude = fmax(fabs(scale->low - offset), fabs(scale->high - offset)), unit = 1;
    if (max_magnitude >= MAX_PLAIN_TICK || max_magnitude < MIN_PLAIN_TICK) {
        int exponent = 3 * (int)floor(log10(max_magnitude) / 3);
        unit = pow(10, exponent);
        suffix = eqf_format(arena, "%s (×%s)", suffix, format_power_of_ten(exponent, arena));
    }
    if (*suffix) /* truncate the label, never the suffix */
        scale->label = eqf_format(
            arena, "%s%s", eqf_truncate_text(scale->label, MAX_LABEL_WIDTH - eqf_estimate_text_width(suffix), arena),
            suffix);
    int decimals = (int)fmax(0, -floor(log10(step / unit) + 1e-6));
    long first = lround(ceil((scale->low - offset) / step - 1e-6)),
         last = lround(floor((scale->high - offset) / step + 1e-6));
    for (long k = first; k <= last; k++) {
        double value = (double)k * step;
        const char *text = eqf_format(arena, "%s%.*f", k < 0 ? "−" : "", k ? decimals : 0, fabs(value) / unit);
        EQF_PUSH(scale->ticks, scale->tick_count, arena, (eqf_tick){offset + value, text});
    }
    return EQF_OK;
}

static eqf_status add_log_ticks(eqf_axis_scale *scale, int target_tick_count, eqf_arena *arena)
{
    static const int mantissas[] = {1, 2, 5};
    double decades = log10(scale->high) - log10(scale->low);
    int stride = (int)ceil(decades / (target_tick_count + 1));
    size_t mantissa_count = decades < 2.2 ? EQF_COUNT(mantissas) : 1;
    bool is_fixed_point = scale->low > MIN_PLAIN_TICK / 10 && scale->high < MAX_PLAIN_TICK;
    for (int exponent = (int)floor(log10(scale->low)); exponent <= (int)ceil(log10(scale->high)); exponent++)
        for (size_t i = 0; i < mantissa_count && exponent % stride == 0; i++) {
            double value = mantissas[i] * pow(10, exponent);
            const char *text = is_fixed_point ? eqf_format(arena, "%g", value)
                               : i ? eqf_format(arena, "%d×%s", mantissas[i], format_power_of_ten(exponent, arena))
                                   : format_power_of_ten(exponent, arena);
            if (value >= scale->low && value <= scale->high)
                EQF_PUSH(scale->ticks, scale->tick_count, arena, (eqf_tick){value, text});
        }
    return EQF_OK;
}

static eqf_extent pad_extent(eqf_extent data, bool is_log, double margin)
{
    if (!(data.low <= data.high))
        return (eqf_extent){is_log ? 1 : 0, is_log ? 10 : 1};
    double low = is_log ? log10(data.low) : data.low, high = is_log ? log10(data.high) : data.high;
    double padding = margin * (high - low);
    if (high - low <= MIN_RELATIVE_RANGE * fabs(high) + 1 / MAX_MAGNITUDE)
        padding = is_log || fabs(high) < 1 / MAX_MAGNITUDE ? 0.5 : 0.1 * fabs(high);
    if (is_log)
        return (eqf_extent){fmax(pow(10, low - padding), 1 / MAX_MAGNITUDE),
                            fmin(pow(10, high + padding), MAX_MAGNITUDE)};
    return (eqf_extent){low - padding, high + padding};
}

eqf_status eqf_fit_axis_scale(eqf_axis_scale *out, const eqf_plot_axis *axis, eqf_extent data, double margin,
                              int target_tick_count, eqf_arena *arena)
{
    bool has_explicit_range =
        axis->low < axis->high && is_plottable(axis->low, axis->is_log) && is_plottable(axis->high, axis->is_log);
    eqf_extent range = axis->categories     ? (eqf_extent){-0.5, (double)EQF_MAX(axis->category_count, 1) - 0.5}
                       : has_explicit_range ? pad_extent((eqf_extent){axis->low, axis->high}, axis->is_log, 0)
                                            : pad_extent(data, axis->is_log, margin);
    *out = (eqf_axis_scale){range.low, range.high, .is_log = axis->is_log && !axis->categories,
                            .label = axis->label ? axis->label : ""};
    for (size_t i = 0; axis->categories && i < axis->category_count; i++)
        EQF_PUSH(out->ticks, out->tick_count, arena, (eqf_tick){(double)i, axis->categories[i]});
    if (axis->categories)
        return EQF_OK;
    /* Within a factor of five there may be no two round values on a log axis. */
    return out->is_log && range.high > 5 * range.low
               ? add_log_ticks(out, target_tick_count, arena)
               : add_linear_ticks(out, axis->has_integer_ticks, target_tick_count, arena);
}

double eqf_map_to_pixel(const eqf_axis_scale *scale, double value)
{
    if (!is_plottable(value, scale->is_log))
        return NAN;
    double fraction = scale->is_log ? (log(value) - log(scale->low)) / (log(scale->high) - log(scale->low))
                                    : (value - scale->low) / (scale->high - scale->low);
    return scale->pixel_start +
           fmin(fmax(fraction, -100), 100) *
               (scale->pixel_end - scale->pixel_start); /* SVG viewers fail on very large coordinates */
}

double eqf_compute_axis_width(const eqf_axis_scale *scale)
{
    double max_width = 0;
    for (size_t i = 0; i < scale->tick_count; i++)
        max_width = fmax(max_width, eqf_estimate_text_width(scale->ticks[i].text));
    return fmin(fmax(max_width, 26), EQF_FIGURE_WIDTH / 3.0) + (*scale->label ? 28 : 12);
}
