#include "api/discover_hidden_fields.h"
#include "api/discovery_problem.h"
#include "api/search_schedule.h"
#include "search/shooting/shooting_search.h"

/* The fields over which terms are built: the measured ones, and then the hidden ones. A hidden field refers to the
 * samples of the first, which only give the dictionary a domain. No likelihood reads them. */
static eqf_status create_term_fields(eqf_dataset **out, const eqf_dataset *data, const eqf_model *known,
                                     eqf_arena *arena)
{
    eqf_strings names = {0};
    for (size_t f = 0; f < data->field_count; f++)
        EQF_PUSH(names.items, names.count, arena, data->variables.fields[f]);
    for (const eqf_equation *e = known->equations; e < known->equations + known->equation_count; e++)
        if (e->field && !eqf_contains_string(names, e->field))
            EQF_PUSH(names.items, names.count, arena, e->field);
    EQF_TRY(eqf_create_dataset_view(out, data, arena));
    eqf_dataset *view = *out;
    view->variables.fields = names.items, view->variables.field_count = view->field_count = names.count;
    EQF_ALLOC(view->fields, names.count, arena);
    for (size_t f = 0; f < names.count; f++) {
        view->fields[f] = data->fields[f < data->field_count ? f : 0];
        view->fields[f].is_input &= f < data->field_count;
    }
    for (size_t r = 0; r < data->run_count; r++) {
        EQF_ALLOC(view->runs[r].values, names.count, arena);
        EQF_ALLOC(view->runs[r].weights, names.count, arena);
        for (size_t f = 0; f < names.count; f++)
            view->runs[r].values[f] = data->runs[r].values[f < data->field_count ? f : 0];
    }
    return EQF_OK;
}

eqf_status eqf_search_with_hidden_fields(eqf_discovery *d, const eqf_model *known)
{
    const eqf_discover_options *options = &d->options;
    if (d->data->axis_count > 2 || (!d->selection.is_automatic && d->selection.search != &eqf_shooting_search) ||
        options->dimensionless)
        return EQF_FAIL(EQF_BAD_CALL,
                        "a hidden field in --known requires one space axis and --method auto or %s, and excludes "
                        "--dimensionless; fit takes complete equations on more axes",
                        eqf_shooting_search.name);
    eqf_dataset *fields;
    EQF_TRY(create_term_fields(&fields, d->data, known, d->arena));
    EQF_NEW(eqf_candidate, model_template, 1, d->arena);
    EQF_NEW(eqf_dictionary, dictionary, 1, d->arena);
    EQF_NEW(eqf_model_selector, selector, 1, d->arena); /* holds the configuration, and evaluates nothing */
    selector->data = fields;
    EQF_TRY(
        eqf_create_model_template(model_template, fields, options, EQF_MAX(options->time_order, 1), NULL, d->arena));
    EQF_TRY(eqf_configure_selector(&selector->config, model_template, fields, options, NULL, d->arena));
    EQF_TRY(
        eqf_create_discovery_dictionary(dictionary, fields, options, selector->config.max_orders.by_axis[0], d->arena));
    *d->tasks = (eqf_search_task){fields, options, dictionary, selector, &d->archive, .arena = d->arena};
    return eqf_run_search(&eqf_known_shooting_search, d->tasks);
}
