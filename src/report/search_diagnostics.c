/* Search diagnostics: the Pareto front and the Koopman eigenvalues. */
#include "report/model_sections.h"
#include "report/rounding.h"

enum { FRONT_COLUMNS = 4 };

static eqf_status plot_pareto_front(eqf_report *page, const json_t *front, const eqf_equation *equation,
                                    eqf_arena *arena)
{
    const char *lhs = eqf_format_lhs(equation, arena);
    EQF_NEW(double, sizes, json_array_size(front), arena);
    EQF_NEW(double, reduced_chi2, json_array_size(front), arena);
    size_t count = 0, selected = SIZE_MAX;
    for (size_t i = 0; i < json_array_size(front); i++) {
        const json_t *entry = json_array_get(front, i);
        if (strcmp(eqf_get_detail_text(entry, "lhs"), lhs) != 0)
            continue;
        sizes[count] = eqf_get_detail_number(entry, "size");
        reduced_chi2[count] = eqf_get_detail_number(entry, "misfit");
        selected = sizes[count] == (double)eqf_count_summands(equation->rhs) ? count : selected;
        count++;
    }
    if (!count)
        return EQF_OK;
    bool has_selection = selected < count;
    const eqf_series series[] = {
        {"noise", (double[]){sizes[0], sizes[count - 1]}, (double[]){1, 1}, 2, EQF_DASHED_LINE, .color = EQF_GRAY},
        {"best of each size", sizes, reduced_chi2, count, EQF_LINE_AND_MARKERS, .color = 1},
        {"the answer", sizes + (has_selection ? selected : 0), reduced_chi2 + (has_selection ? selected : 0), 1,
         EQF_OPEN_CIRCLES, .color = 2},
    };
    return eqf_add_plot(page, &(eqf_plot){.title = eqf_format(arena, "Front of %s", lhs),
                                          .x = {"terms", .has_integer_ticks = true},
                                          .y = {"misfit", .is_log = true},
                                          .series = series,
                                          .series_count = has_selection ? 3 : 2});
}

eqf_status eqf_add_pareto_front_section(eqf_report *page, const eqf_model *model)
{
    EQF_SCRATCH(scratch);
    const json_t *front = json_object_get(model->details, "front");
    size_t count = json_array_size(front);
    if (!count)
        return EQF_OK;
    EQF_TRY(eqf_add_heading(page, "Size against fit"));
    EQF_TRY(eqf_add_paragraph(page, "The misfit is the mean squared residual over the noise variance. The true form "
                                    "shows as a fall to 1 or less, after which more terms gain nothing."));
    for (size_t e = 0; e < model->equation_count; e++)
        EQF_TRY(plot_pareto_front(page, front, &model->equations[e], scratch));
    EQF_NEW(const char *, cells, FRONT_COLUMNS *count, scratch);
    for (size_t i = 0; i < count; i++) {
        const json_t *entry = json_array_get(front, i);
        const char **row = cells + FRONT_COLUMNS * i;
        row[0] = eqf_get_detail_text(entry, "lhs");
        row[1] = eqf_format(scratch, "%.0f", eqf_get_detail_number(entry, "size"));
        row[2] = eqf_format(scratch, "%.4g", eqf_get_detail_number(entry, "misfit"));
        row[3] = eqf_get_detail_text(entry, "rhs");
    }
    const char *header[FRONT_COLUMNS] = {"of", "terms", "misfit", "form, before refinement"};
    EQF_TRY(eqf_add_html(page, "<details><summary>The forms</summary>"));
    EQF_TRY(eqf_add_table(page, &(eqf_html_table){header, cells, count, FRONT_COLUMNS}));
    return eqf_add_html(page, "</details>");
}

eqf_status eqf_add_spectrum_section(eqf_report *page, const eqf_model *model)
{
    /* Modes with a lower weight contribute negligibly to the states. */
    static const double LEADING_WEIGHT = 0.02;
    enum { MINOR, LEADING, ALIASED, GROUP_COUNT };
    EQF_SCRATCH(scratch);
    const json_t *koopman = json_object_get(model->details, "koopman"),
                 *values = json_object_get(koopman, "eigenvalues");
    size_t count = json_array_size(values);
    if (!count)
        return EQF_OK;
    eqf_series series[GROUP_COUNT + 1] = {{"minor", .style = EQF_MARKERS, .color = EQF_GRAY},
                                          {"leading", .style = EQF_MARKERS, .color = 1},
                                          {"may be aliased", .style = EQF_OPEN_CIRCLES, .color = 2}};
    EQF_NEW(double, re, GROUP_COUNT *count, scratch);
    EQF_NEW(double, im, GROUP_COUNT *count, scratch);
    double min_real = 0, max_real = 0, max_imaginary = 0, step = eqf_get_detail_number(koopman, "step"),
           nyquist = M_PI / step;
    for (size_t i = 0; i < count; i++) {
        const json_t *value = json_array_get(values, i);
        size_t group = json_is_true(json_object_get(value, "aliased"))           ? ALIASED
                       : eqf_get_detail_number(value, "weight") < LEADING_WEIGHT ? MINOR
                                                                                 : LEADING;
        size_t index = group * count + series[group].count++;
        re[index] = eqf_get_detail_number(value, "re");
        im[index] = eqf_get_detail_number(value, "im");
        min_real = fmin(min_real, re[index]), max_real = fmax(max_real, re[index]),
        max_imaginary = fmax(max_imaginary, fabs(im[index]));
    }
    size_t series_count = 0;
    for (size_t group = 0; group < GROUP_COUNT; group++) {
        series[group].x = re + group * count;
        series[group].y = im + group * count;
        if (series[group].count)
            series[series_count++] = series[group];
    }
    const double ends[] = {min_real, max_real, NAN, min_real, max_real},
                 limits[] = {nyquist, nyquist, NAN, -nyquist, -nyquist};
    if (max_imaginary > nyquist / 4) /* a more distant Nyquist limit would compress the eigenvalues to a line */
        series[series_count++] =
            (eqf_series){"sampling limit", ends, limits, EQF_COUNT(ends), EQF_DASHED_LINE, .color = EQF_GRAY};
    EQF_TRY(eqf_add_heading(page, "Koopman eigenvalues"));
    EQF_TRY(eqf_add_paragraph(page, eqf_format(scratch,
                                               "Eigenvalues of the generator, from %.0f pairs of samples %.4g apart. "
                                               "A frequency past %.4g cannot be told from a slower one.",
                                               eqf_get_detail_number(koopman, "pairs"), step, nyquist)));
    return eqf_add_plot(page,
                        &(eqf_plot){.title = "Eigenvalues",
                                    .caption = eqf_format(scratch, "A leading mode holds at least %s of the states.",
                                                          eqf_format_percentage(LEADING_WEIGHT, scratch)),
                                    .x = {.label = "growth rate"},
                                    .y = {.label = "angular frequency"},
                                    .series = series,
                                    .series_count = series_count});
}
