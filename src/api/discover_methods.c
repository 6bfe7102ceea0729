#include "api/discover_methods.h"
#include "search/depletion.h"
#include "search/sticking.h"
#include "search/switches.h"
#include "search/differentiable_graph/graph_method.h"
#include "search/growth/methods.h"
#include "search/hidden/hidden_search.h"
#include "search/horizon_continuation.h"
#include "search/koopman/koopman.h"
#include "search/order_reduction.h"
#include "search/parameter_steps.h"
#include "search/refit.h"
#include "search/samples/methods.h"
#include "search/samples/roughness.h"
#include "search/shooting/shooting_search.h"
#include "search/sparse/sparse_regression.h"
#include "search/trees/mass_matrix.h"
#include "search/trees/tree_method.h"
#include "search/varying/varying_method.h"

/* What a driven system leaves is more often an omitted state or delay than process noise. */
static bool is_undriven(const eqf_search_task *task)
{
    return task->selector->config.model_template->equation_count == task->data->field_count;
}

/* One-step predictions absorb any misfit, so they are not tried against a simulation that follows smooth data. The
 * estimated noise of a rough input lets any simulation follow coarse data. */
static bool lacks_close_free_run(const eqf_search_task *task)
{
    return eqf_get_free_run_error(eqf_get_best_entry(task->archive)) > EQF_SMALL_RELATIVE_ERROR ||
           (!is_undriven(task) && eqf_compute_relative_increment(task->data) > EQF_COARSE_INCREMENT);
}

const eqf_scheduled_search eqf_searches[] = {
    {&eqf_subset_search, .stage = EQF_NAMED_ONLY},
    {&eqf_stlsq_search, .stage = EQF_NAMED_ONLY},
    {&eqf_lasso_search, .stage = EQF_NAMED_ONLY},

    {&eqf_stiff_search, .stage = EQF_DICTIONARY_STAGE},
    {&eqf_koopman, .stage = EQF_DICTIONARY_STAGE},
    {&eqf_koopman_dual, .stage = EQF_DICTIONARY_STAGE},

    {&eqf_map_search, EQF_ROUGH_STAGE, .tasks = EQF_FIRST_TASK},
    {&eqf_sde_search, EQF_ROUGH_STAGE, .tasks = EQF_FIRST_TASK},

    {&eqf_order_reduction_search, EQF_MAIN_STAGE, .tasks = EQF_FIRST_TASK},
    {&eqf_sticking_search, EQF_MAIN_STAGE, .tasks = EQF_ALL_TASKS},
    {&eqf_step_search, EQF_MAIN_STAGE, .tasks = EQF_ALL_TASKS},
    {&eqf_depletion_search, EQF_MAIN_STAGE, .tasks = EQF_FIRST_TASK},
    {&eqf_mass_matrix_search, EQF_MAIN_STAGE, .tasks = EQF_PROMISING_TASKS},
    {&eqf_tree_search, EQF_MAIN_STAGE, .tasks = EQF_PROMISING_TASKS},
    {&eqf_sde_search, EQF_MAIN_STAGE, EQF_FIRST_TASK, is_undriven},
    {&eqf_refit_search, EQF_MAIN_STAGE, .tasks = EQF_FIRST_TASK},
    {&eqf_delay_search, EQF_MAIN_STAGE, .tasks = EQF_FIRST_TASK},
    {&eqf_hidden_search, EQF_MAIN_STAGE, EQF_FIRST_TASK, eqf_is_state_missing},
    {&eqf_sde_search, EQF_MAIN_STAGE, EQF_FIRST_TASK, lacks_close_free_run},
    {&eqf_map_search, EQF_MAIN_STAGE, EQF_FIRST_TASK, lacks_close_free_run},
    {&eqf_varying_search, EQF_MAIN_STAGE, .tasks = EQF_ALL_TASKS}, /* the trees cannot start from its splines */
    {&eqf_hidden_search, EQF_MAIN_STAGE, .tasks = EQF_FIRST_TASK},
    {&eqf_switch_search, EQF_MAIN_STAGE, .tasks = EQF_ALL_TASKS},

    {&eqf_shooting_search, .stage = EQF_NAMED_ONLY}, /* and in eqf_run_shooting_stage */
    {&eqf_shallow_tree_search, .stage = EQF_NAMED_ONLY},
    {&eqf_differentiable_graph_search, .stage = EQF_NAMED_ONLY},
    {&eqf_polynomial_method, .stage = EQF_NAMED_ONLY},
    {&eqf_gmdh_method, .stage = EQF_NAMED_ONLY},
    {&eqf_combi_method, .stage = EQF_NAMED_ONLY},
    {&eqf_pnn_method, .stage = EQF_NAMED_ONLY},
    {&eqf_dpnn_method, .stage = EQF_NAMED_ONLY},
    {&eqf_sigmoidal_dpnn_method, .stage = EQF_NAMED_ONLY},
    {0},
};

static eqf_status find_search(const eqf_search_ops **out, const char *name)
{
    EQF_SCRATCH(scratch);
    const char *names = "auto";
    for (const eqf_scheduled_search *entry = eqf_searches; entry->search; entry++) {
        *out = entry->search;
        if (!strcmp(entry->search->name, name))
            return EQF_OK;
        names = eqf_format(scratch, "%s, %s", names, entry->search->name);
    }
    return EQF_FAIL(EQF_BAD_CALL, "unknown method '%s'; expected one of %s", name, names);
}

eqf_status eqf_select_method(eqf_method_selection *out, const eqf_discover_options *options)
{
    const char *name = options->method && strcmp(options->method, "auto") != 0 ? options->method
                       : options->threshold > 0                                ? eqf_stlsq_search.name
                       : options->penalty > 0                                  ? eqf_lasso_search.name
                                                                               : NULL;
    *out = (eqf_method_selection){&eqf_subset_search, &eqf_best_subset, .is_automatic = !name};
    if (!(options->time_limit >= 0))
        return EQF_FAIL(EQF_BAD_CALL, "--time-limit must be a positive number of seconds, not %g", options->time_limit);
    EQF_TRY(eqf_check_criterion(options));
    if (!name)
        return EQF_OK;
    if ((options->threshold > 0 && strcmp(name, eqf_stlsq_search.name) != 0) ||
        (options->penalty > 0 && strcmp(name, eqf_lasso_search.name) != 0))
        return EQF_FAIL(EQF_BAD_CALL,
                        "--threshold requires method stlsq and --penalty requires lasso; the method is %s", name);
    EQF_TRY(find_search(&out->search, name));
    if (out->search->propose_models == eqf_subset_search.propose_models)
        out->sparse_method = out->search->context;
    return EQF_OK;
}
