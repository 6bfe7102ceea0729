/* The derivative of a first-order system has more initial values, and so fewer local optima. Where only that was found,
 * its integral is the simpler model, if the constants of integration are the same in every run. */
#include "search/order_reduction.h"

static bool is_time_derivative(const eqf_term *term)
{
    return term->form_count == 1 && term->forms->orders.by_axis[0] == 1;
}

static bool is_applicable(const eqf_search_task *task)
{
    eqf_archive_entry best = eqf_get_best_entry(task->archive);
    bool is_integrable = best.candidate && best.is_noise_like && best.selector != task->selector &&
                         task->data->axis_count == 1 && !task->options->known;
    for (size_t e = 0; is_integrable && e < best.candidate->equation_count; e++)
        for (size_t i = 0; i < best.candidate->equations[e].term_count; i++)
            is_integrable &= is_time_derivative(&best.candidate->equations[e].terms[i]);
    return is_integrable;
}

/* Takes each term from the task's dictionary, which holds the user's restrictions. One that it lacks is left out. */
static eqf_status integrate_equation(eqf_candidate_equation *out, const eqf_candidate_equation *derivative,
                                     const eqf_dictionary *dictionary, eqf_arena *arena)
{
    EQF_ALLOC(out->terms, derivative->term_count + 1, arena);
    EQF_ALLOC(out->coefficients, derivative->term_count + 1, arena);
    for (size_t i = 0; i <= derivative->term_count; i++) {
        double factor = 0;
        const eqf_expr *e = i < derivative->term_count ? eqf_split_factor(&factor, derivative->terms[i].forms->e, arena)
                                                       : eqf_number(1, arena);
        size_t index = eqf_find_dictionary_term(dictionary, e);
        if (index == dictionary->count || eqf_has_term(out, e))
            continue;
        out->coefficients[out->term_count] = i < derivative->term_count ? factor * derivative->coefficients[i] : 0;
        out->terms[out->term_count++] = dictionary->terms[index];
    }
    return EQF_OK;
}

static eqf_status propose_integral(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    eqf_candidate integral;
    if (!is_applicable(task))
        return eqf_select_model(task->selector, task->dictionary, self->name);
    const eqf_candidate *derivative = eqf_get_best_entry(task->archive).candidate;
    EQF_TRY(eqf_copy_candidate(&integral, task->selector->config.model_template, false, scratch));
    integral.method = derivative->method;
    for (size_t e = 0; e < integral.equation_count; e++)
        EQF_TRY(integrate_equation(&integral.equations[e], &derivative->equations[e], task->dictionary, scratch));
    EQF_TRY(eqf_estimate_candidate(task->selector, &integral));
    return eqf_run_local_search(task->selector, task->dictionary, derivative->method);
}

const eqf_search_ops eqf_order_reduction_search = {
    .name = "order-reduction",
    .summary = "the integral of a second-order system that is an exact time derivative",
    .is_applicable = is_applicable,
    .propose_models = propose_integral,
};
