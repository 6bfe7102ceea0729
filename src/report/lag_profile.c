/* The screening cost of a delay equation against its lag. */
#include "report/model_sections.h"

/* The delay of `field` among the details' "delays" whose lag is nearest to `lag`, or NULL. */
static const json_t *find_delay(const eqf_model *model, const char *field, double lag)
{
    const json_t *delays = json_object_get(model->details, "delays"), *nearest = NULL;
    for (size_t i = 0; i < json_array_size(delays); i++) {
        const json_t *delay = json_array_get(delays, i);
        if (!strcmp(eqf_get_detail_text(delay, "field"), field) &&
            !(fabs(eqf_get_detail_number(delay, "lag") - lag) >= fabs(eqf_get_detail_number(nearest, "lag") - lag)))
            nearest = delay;
    }
    return nearest;
}

static eqf_status plot_profile(eqf_report *page, const json_t *profile, const eqf_model *model, eqf_arena *arena)
{
    const json_t *lag_list = json_object_get(profile, "lags"), *cost_list = json_object_get(profile, "costs");
    const char *field = eqf_get_detail_text(profile, "field");
    size_t count = json_array_size(lag_list), best = 0;
    EQF_NEW(double, lags, count + 1, arena);
    EQF_NEW(double, costs, count + 1, arena);
    for (size_t i = 0; i < count; i++) {
        const json_t *cost = json_array_get(cost_list, i);
        lags[i] = json_number_value(json_array_get(lag_list, i));
        costs[i] = json_is_number(cost) ? json_number_value(cost) : NAN;
        best = costs[i] == 0 ? i : best;
    }
    double estimate = eqf_get_detail_number(find_delay(model, field, lags[best]), "lag");
    const eqf_series series[] = {{"best terms at each lag", lags, costs, count, EQF_LINE_AND_MARKERS, .color = 1},
                                 {"estimate", &estimate, costs + best, 1, EQF_OPEN_CIRCLES, .color = 2}};
    return eqf_add_plot(page, &(eqf_plot){eqf_format(arena, "Lag of %s", field), .x = {.label = "lag"},
                                          .y = {.label = "cost above the minimum"}, .series = series,
                                          .series_count = EQF_COUNT(series)});
}

eqf_status eqf_add_lag_profile_section(eqf_report *page, const eqf_model *model)
{
    EQF_SCRATCH(scratch);
    const json_t *profiles = json_object_get(model->details, "lag_profiles");
    if (!json_array_size(profiles))
        return EQF_OK;
    EQF_TRY(eqf_add_heading(page, "Lag profile"));
    EQF_TRY(eqf_add_paragraph(page,
                              "The cost of the best sparse regression at each lag. One deep minimum determines "
                              "the lag; on periodic data, further minima lie a period or half a period apart. The "
                              "estimate and its interval come from the full likelihood."));
    for (size_t i = 0; i < json_array_size(profiles); i++)
        EQF_TRY(plot_profile(page, json_array_get(profiles, i), model, scratch));
    return EQF_OK;
}
