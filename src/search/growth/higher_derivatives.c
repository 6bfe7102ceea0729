/* Third and fourth derivatives in two or three dimensions. They are costly, so they are added only on demand. */
#include "search/growth/methods.h"
#include "search/growth/structure_search.h"

enum { MAX_SPATIAL_ORDER = 4 };

eqf_status eqf_extend_derivative_orders(bool *is_extended, eqf_dictionary *extended, eqf_selector_config *plan,
                                        const eqf_search_task *task)
{
    const eqf_dataset *data = task->data;
    *plan = task->selector->config;
    *is_extended = !task->options->dictionary && eqf_can_extend_search(task) && data->axis_count > 2 &&
                   plan->max_orders.by_axis[1] < MAX_SPATIAL_ORDER;
    if (!*is_extended)
        return EQF_OK;
    eqf_dictionary linear;
    EQF_TRY(eqf_parse_dictionary(&linear, "{degree: 1, derivatives: 4}", data, 1, task->arena));
    EQF_TRY(eqf_remove_forbidden_terms(&linear, task->options->forbid, &data->variables));
    *extended = (eqf_dictionary){0};
    for (size_t i = 0; i < task->dictionary->count; i++)
        EQF_TRY(eqf_add_dictionary_term(extended, task->dictionary->terms[i], task->arena));
    for (eqf_term *term = linear.terms; term < linear.terms + linear.count; term++) {

        eqf_update_max_orders(&plan->max_orders, term->e, &data->variables);
        if (eqf_get_total_order(term->forms->orders) > 2)
            EQF_TRY(eqf_add_dictionary_term(extended, *term, task->arena));
    }
    plan->dictionary_size = extended->count;
    return EQF_OK;
}
