/* The driver of discovery: searches propose models until an operation budget ends, the archive scores them all alike,
 * and the answer is drawn from it. */
#include "api/data_revision.h"
#include "api/discover_hidden_fields.h"
#include "api/discover_long_table.h"
#include "api/discover_many_states.h"
#include "api/discover_steady.h"
#include "api/discovery_problem.h"
#include "api/discovery_tasks.h"
#include "api/prior_knowledge.h"
#include "api/graph_estimation.h"
#include "api/search_schedule.h"
#include "base/allocation.h"
#include "base/thresholds.h"
#include "expr/grammar.h"
#include "search/hidden/hidden_search.h"
#include "search/null_models.h"
#include "selection/verdict.h"
#include "weakform/units.h"

/* For the search for hidden states alone. Its task has no selector, and does not count among d->tasks. */
static eqf_status search_state_space_models(eqf_discovery *d, const eqf_model *known)
{
    *d->tasks = (eqf_search_task){d->data,           &d->options,   .archive = &d->archive, .is_user_selected = true,
                                  .arena = d->arena, .known = known};
    if ((!d->selection.is_automatic && d->selection.search != &eqf_hidden_search) || d->options.dictionary ||
        d->options.dimensionless || d->options.per_run)
        return EQF_FAIL(EQF_BAD_CALL,
                        "a hidden state, an order above 2, or a known delay, noise or map requires --method auto or "
                        "%s, and excludes --dictionary, "
                        "--dimensionless and --per-run",
                        eqf_hidden_search.name);
    return eqf_run_search(&eqf_hidden_search, d->tasks);
}

static eqf_status run_main_stage(eqf_discovery *d)
{
    EQF_SET_OPERATION_BUDGET(eqf_get_remaining_budget(d));
    for (size_t k = 0; k < d->task_count; k++)
        d->tasks[k].is_trial = false;
    return eqf_is_shooting_required(d) ? eqf_run_shooting_stage(d) : eqf_run_search_stage(d, EQF_MAIN_STAGE);
}

/* A named method chooses the answer, but that is identified only if the searches of `auto` find no rival. */
static eqf_status search_for_rivals(eqf_discovery *d)
{
    EQF_TRY(eqf_select_method(&d->selection, &(eqf_discover_options){0}));
    for (eqf_search_task *task = d->tasks; task < d->tasks + d->task_count; task++) {
        task->is_user_selected = false;
        eqf_set_sparse_method(task->selector, d->selection.sparse_method);
        if (eqf_run_first_searches(d, task) == EQF_NO_MEMORY)
            return EQF_NO_MEMORY;
    }
    return run_main_stage(d);
}

static eqf_status complete_model(eqf_model *model, eqf_discovery *d)
{
    eqf_archive_entry answer;
    bool is_stopped = eqf_is_stop_requested();
    EQF_TRY(eqf_run_search_if_applicable(&eqf_null_model_search, d->tasks)); /* whatever is left of the budget */
    EQF_TRY(eqf_store_answer(model, &answer, d));
    if (!d->selection.is_automatic && d->task_count && model->verdict == EQF_IDENTIFIED) {
        EQF_TRY(search_for_rivals(d));
        is_stopped = eqf_is_stop_requested();
    }
    return eqf_record_rivals(model, &answer, is_stopped, d);
}

static eqf_status discover_model(eqf_model *model, const eqf_dataset *data, const eqf_discover_options *options)
{
    EQF_BEGIN_CALL(&options->progress, options->time_limit);
    EQF_SCRATCH(scratch);
    eqf_data_revision revision = {0};
    const eqf_model *known;
    EQF_TRY(eqf_check_discovery_options(options));
    EQF_TRY_AT(eqf_parse_state_space_knowledge(&known, options, data, scratch), "%s", "--known");
    if (known || eqf_requires_hidden_search(options)) {
        EQF_TRY(eqf_create_discovery(&revision.discovery, data, options, false, scratch));
        EQF_TRY((known && data->axis_count > 1 ? eqf_search_with_hidden_fields
                                               : search_state_space_models)(revision.discovery, known));
    } else {
        EQF_TRY(eqf_start_on_best_revision(&revision, data, options, scratch));
        EQF_TRY(run_main_stage(revision.discovery));
    }
    EQF_TRY(complete_model(model, revision.discovery));
    EQF_TRY(eqf_store_revision(model, &revision));
    EQF_TRY(eqf_add_units(model, data, options->dimensionless));
    return data->is_node_view ? eqf_restore_graph_equations(model) : EQF_OK;
}

eqf_status eqf_discover_check(const eqf_discover_options *options)
{
    EQF_USE_C_LOCALE();
    eqf_method_selection choice;
    return options ? eqf_select_method(&choice, options) : EQF_OK;
}

/* The archive holds only the forms that were searched. A failed condition shows that it lacks a rival: one as good as
 * the answer, or, where more than noise is left, a better one unless the cause is a discrepancy of the noise model. */
static eqf_status bound_probability(eqf_model *model)
{
    const eqf_grammar *grammar;
    EQF_TRY(eqf_load_grammar(&grammar));
    double probability = eqf_model_probability(model);
    if (model->verdict < EQF_AMBIGUOUS && probability > grammar->discrepancy)
        probability = grammar->discrepancy;
    else if ((model->failed_conditions & EQF_FORM_NOT_UNIQUE) && probability >= EQF_MIN_PROBABILITY)
        probability /= 2;
    else
        return EQF_OK;
    json_object_set_new(model->details, "probability", eqf_create_json_number(probability));
    return EQF_OK;
}

static eqf_status run_discovery(eqf_model *model, const eqf_dataset *data, const eqf_discover_options *options)
{
    EQF_TRY((data->graph                          ? eqf_discover_on_graph
             : data->is_steady                    ? eqf_discover_steady
             : eqf_is_long_table(data)            ? eqf_discover_long_table
             : eqf_has_many_states(data, options) ? eqf_discover_many_states
                                                  : discover_model)(model, data, options));
    return bound_probability(model);
}

eqf_status eqf_discover(eqf_model **out, const eqf_dataset *data, const eqf_discover_options *options)
{
    static const eqf_discover_options default_options;
    EQF_TRY(eqf_create_model(out));
    return eqf_free_model_on_error(
        out, EQF_CHECK_ALLOCATIONS(run_discovery(*out, data, options ? options : &default_options)));
}
