#include "data/summary.h"

static const char *format_field_list(const eqf_dataset *data, bool is_input, eqf_arena *arena)
{
    const char *text = "";
    for (size_t f = 0; f < data->field_count; f++)
        if (data->fields[f].is_input == is_input)
            text = eqf_format(arena, "%s%s%s", text, *text ? ", " : "", data->variables.fields[f]);
    return text;
}

const char *eqf_format_dataset_summary(eqf_dataset *data)
{
    eqf_arena *arena = &data->arena;
    const char *text = eqf_format(arena, "%s: %s over", data->source, format_field_list(data, false, arena));
    for (size_t a = data->is_steady; a < data->axis_count; a++) {
        size_t max_length = 0;
        for (size_t r = 0; r < data->run_count; r++)
            max_length = EQF_MAX(max_length, data->runs[r].axes[a].count);
        char letter[] = {data->variables.axes[a], 0};
        bool is_renamed = strcmp(letter, data->axis_columns[a]) != 0;
        text = eqf_format(arena, "%s%s %s%s%s (%zu)", text,
                          a == data->is_steady        ? ""
                          : a + 1 == data->axis_count ? " and"
                                                      : ",",
                          data->axis_columns[a], is_renamed ? " as " : "", is_renamed ? letter : "", max_length);
    }
    if (data->graph)
        text = eqf_format(arena, "%s on %zu nodes", text, eqf_count_nodes(data));
    if (data->run_count > eqf_count_nodes(data))
        text = eqf_format(arena, "%s in %zu runs", text, data->run_count / eqf_count_nodes(data));
    if (*format_field_list(data, true, arena))
        text = eqf_format(arena, "%s, driven by %s", text, format_field_list(data, true, arena));
    data->description = text;
    double noise_ratio = 0;
    for (const eqf_field *f = data->fields; f < data->fields + data->field_count; f++)
        if (!f->is_input) /* relative to the stddev of the noise-free signal */
            noise_ratio = fmax(noise_ratio, f->noise.sigma / sqrt(fmax(pow(f->stddev, 2) - pow(f->noise.sigma, 2), 0)));
    if (noise_ratio > 3)
        return eqf_format(arena, "%s, nearly all noise", text);
    if (noise_ratio < 1e-4)
        return eqf_format(arena, "%s, noise under 0.01%%", text);
    return eqf_format(arena, noise_ratio < 0.095 ? "%s, noise about %.1g%%" : "%s, noise about %.0f%%", text,
                      100 * noise_ratio);
}
