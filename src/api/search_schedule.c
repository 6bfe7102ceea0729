#include "api/search_schedule.h"
#include "base/thresholds.h"
#include "search/growth/methods.h"
#include "search/koopman/koopman.h"
#include "search/samples/roughness.h"
#include "search/samples/system_proposal.h"
#include "search/shooting/shooting_search.h"
#include "search/trees/tree_method.h"

/* The budget of a discovery, in operations: several seconds, and more for a long file. */
static const double BASE_OPERATIONS = 6.4e8, OPERATIONS_PER_VALUE = 9600;
/* The fraction of a search that states none, unless the user named it. */
static const double DEFAULT_FRACTION = 1.0 / 16;
/* The right revision of the data is usually fitted at once, and a wrong one never. */
static const double TRIAL_FRACTION = 1.0 / 400;
/* Once a proposed model fits down to the noise, only a shorter one can rival it, and a search finds those first. */
static const double RIVAL_FRACTION = 1.0 / 128;

static double get_operation_budget(const eqf_dataset *data)
{
    return BASE_OPERATIONS + OPERATIONS_PER_VALUE * (double)(eqf_count_samples(data) * data->field_count);
}

uint64_t eqf_get_remaining_budget(const eqf_discovery *d)
{
    return (uint64_t)fmax(get_operation_budget(d->data) - (double)d->operation_count, 1);
}

eqf_status eqf_run_search(const eqf_search_ops *search, const eqf_search_task *task)
{
    eqf_archive_entry best = eqf_get_best_entry(task->archive);
    double fraction = search->budget_fraction > 0       ? search->budget_fraction
                      : task->is_trial                  ? TRIAL_FRACTION
                      : task->is_user_selected          ? 1
                      : best.form && best.is_noise_like ? RIVAL_FRACTION
                                                        : DEFAULT_FRACTION;
    EQF_SET_OPERATION_BUDGET((uint64_t)(fraction * get_operation_budget(task->data)));
    return search->propose_models(search, task);
}

static eqf_status try_search(const eqf_search_ops *search, const eqf_search_task *task)
{
    return eqf_should_continue_search(task, search->name) && eqf_run_search(search, task) == EQF_NO_MEMORY
               ? EQF_NO_MEMORY
               : EQF_OK;
}

eqf_status eqf_run_search_if_applicable(const eqf_search_ops *search, const eqf_search_task *task)
{
    return search->is_applicable && search->is_applicable(task) ? try_search(search, task) : EQF_OK;
}

eqf_status eqf_run_first_searches(eqf_discovery *d, const eqf_search_task *task)
{
    const eqf_method_selection *selection = &d->selection;
    if (!selection->is_automatic)
        return eqf_run_search(selection->search, task);
    if (eqf_is_dual_method_preferred(task)) {
        if (eqf_run_search(&eqf_koopman_dual, task) == EQF_NO_MEMORY)
            return EQF_NO_MEMORY;
        if (eqf_compute_verdict(task->selector) >= EQF_AMBIGUOUS)
            return EQF_OK;
    }
    eqf_status status = eqf_run_search(selection->search, task);
    if (status == EQF_NO_MEMORY)
        return status;
    const char *message = status ? eqf_format(task->arena, "%s", eqf_error_message()) : NULL;
    for (const eqf_scheduled_search *entry = eqf_searches; entry->search; entry++)
        if (entry->stage == EQF_DICTIONARY_STAGE)
            EQF_TRY(eqf_run_search_if_applicable(entry->search, task));
    return status && !eqf_get_best_candidate(task->selector) ? EQF_FAIL(status, "%s", message) : EQF_OK;
}

const eqf_search_task *eqf_find_leading_task(const eqf_discovery *d)
{
    eqf_archive candidates = {.selectors = d->archive.selectors, .selector_count = d->task_count};
    const eqf_model_selector *selector = eqf_get_best_entry(&candidates).selector;
    for (size_t k = 1; k < d->task_count; k++)
        if (d->tasks[k].selector == selector)
            return &d->tasks[k];
    return d->tasks;
}

/* Differentiating an equation gives one of higher order, so a lower order may hold the simplest model however far it
 * is behind. It is omitted only if it explains little and the leader is short and fits down to the noise. */
static bool is_task_promising(const eqf_search_task *task, const eqf_discovery *d)
{
    const eqf_search_task *leading = eqf_find_leading_task(d);
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    int order = task->selector->config.max_orders.by_axis[0],
        leading_order = leading->selector->config.max_orders.by_axis[0];
    bool explains_signal = best && best->fit.explained_fraction > EQF_MIN_EXPLAINED_FRACTION;
    if (order == leading_order)
        return task == leading;
    return order < leading_order ? explains_signal || !eqf_has_simple_fit(task)
                                 : explains_signal && !eqf_get_best_entry(&d->archive).is_noise_like;
}

static bool is_scheduled(const eqf_scheduled_search *entry, const eqf_search_task *task, const eqf_discovery *d)
{
    /* No explicit differential equation rivals a map or a stochastic model that fits down to the noise. */
    if (entry->tasks == EQF_FIRST_TASK ? task != d->tasks : eqf_has_rough_fit(&d->archive))
        return false;
    return (entry->tasks != EQF_PROMISING_TASKS || is_task_promising(task, d)) &&
           (!entry->is_due || entry->is_due(task));
}

static const eqf_scheduled_search *find_entry(const eqf_search_ops *search)
{
    const eqf_scheduled_search *entry = eqf_searches;
    while (entry->search != search)
        entry++;
    return entry;
}

/* The bit of a search in eqf_discovery.offered_searches: that of its first entry. */
static uint64_t get_search_bit(const eqf_search_ops *search)
{
    return (uint64_t)1 << (find_entry(search) - eqf_searches);
}

static eqf_status offer_tasks(eqf_discovery *d, const eqf_scheduled_search *entry)
{
    for (size_t k = 0; d->selection.is_automatic && k < d->task_count; k++)
        if (!(d->offered_searches[k] & get_search_bit(entry->search)) && is_scheduled(entry, &d->tasks[k], d)) {
            d->offered_searches[k] |= get_search_bit(entry->search);
            EQF_TRY(eqf_run_search_if_applicable(entry->search, &d->tasks[k]));
        }
    return EQF_OK;
}

eqf_status eqf_run_search_stage(eqf_discovery *d, eqf_search_stage stage)
{
    for (const eqf_scheduled_search *entry = eqf_searches; entry->search; entry++)
        if (entry->stage == stage)
            EQF_TRY(offer_tasks(d, entry));
    return EQF_OK;
}

eqf_status eqf_run_scheduled_search(eqf_discovery *d, const eqf_search_ops *search)
{
    return offer_tasks(d, find_entry(search));
}

bool eqf_is_shooting_required(const eqf_discovery *d)
{
    return d->selection.is_automatic && d->data->axis_count == 2 && eqf_has_few_sensors(d->data);
}

/* A third or fourth derivative takes two sensors at each end, and shooting is unstable there unless the term damps. So
 * it cannot score such a model, which is credible if it leaves only noise and has more inner sensors than outer. */
static bool has_dispersive_fit(const eqf_search_task *task)
{
    enum { OUTER_SENSOR_COUNT = 4 };
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    eqf_multi_index orders = {0};
    for (size_t e = 0; best && e < best->equation_count; e++)
        for (size_t i = 0; i < best->equations[e].term_count; i++)
            eqf_update_max_orders(&orders, best->equations[e].terms[i].e, &task->data->variables);
    return best && orders.by_axis[1] > 2 && best->fit.is_noise_like &&
           eqf_get_max_axis_length(task->data, 1) > 2 * (size_t)OUTER_SENSOR_COUNT;
}

eqf_status eqf_run_shooting_stage(eqf_discovery *d)
{
    if (has_dispersive_fit(
            eqf_find_leading_task(d))) { /* it stands unless shooting finds another that leaves only noise */
        size_t entry_count = d->archive.entries.count;
        EQF_TRY(try_search(&eqf_shooting_search, eqf_find_leading_task(d)));
        if (!eqf_get_best_entry(&d->archive).is_noise_like) {
            d->archive.entries.count = entry_count;
            return EQF_OK;
        }
    }
    /* Differentiating an equation gives one of higher order, so the lower goes first unless it explains little. */
    const eqf_candidate *first = eqf_get_best_candidate(d->tasks->selector);
    const eqf_search_task *leading =
        first && first->fit.explained_fraction > EQF_MIN_EXPLAINED_FRACTION ? d->tasks : eqf_find_leading_task(d);
    EQF_TRY(try_search(&eqf_shooting_search, leading));
    for (const eqf_search_task *task = d->tasks; task < d->tasks + d->task_count; task++)
        if (task != leading)
            EQF_TRY(try_search(&eqf_shooting_search, task));
    if (eqf_get_best_entry(&d->archive).is_noise_like) /* a later task's model may be the derivative of a simpler one */
        return leading == d->tasks && eqf_get_best_entry(&d->archive).shooting_estimate
                   ? try_search(&eqf_shooting_search, leading)
                   : EQF_OK;
    const eqf_candidate *seed = eqf_get_best_candidate(leading->selector);
    EQF_TRY(eqf_run_search_if_applicable(&eqf_tree_search, leading));
    const eqf_candidate *best = eqf_get_best_candidate(leading->selector);
    return best != seed && best->named_parameter_count ? try_search(&eqf_shooting_search, leading) : EQF_OK;
}
