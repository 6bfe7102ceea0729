#include "api/discovery_tasks.h"
#include "api/discovery_problem.h"
#include "api/search_schedule.h"
#include "search/growth/methods.h"
#include "search/koopman/koopman.h"
#include "search/koopman/quadrature_correction.h"
#include "search/samples/roughness.h"
#include "search/samples/system_proposal.h"

static bool report_progress(void *context, const char *stage, double fraction)
{
    eqf_discovery *d = context;
    return eqf_report_progress(&d->progress, stage, fraction) && !eqf_is_stop_requested();
}

eqf_status eqf_initialize_task(eqf_discovery *d, eqf_discovery_problem problem)
{
    eqf_search_task *task = &d->tasks[d->task_count];
    eqf_dictionary *dictionary;
    eqf_remove_redundant_terms(&problem.dictionary, &d->relations);
    EQF_CLONE(dictionary, &problem.dictionary, 1, d->arena);
    *task = (eqf_search_task){d->data,
                              &d->options,
                              dictionary,
                              problem.selector,
                              &d->archive,
                              !d->selection.is_automatic,
                              .is_trial = d->is_trial,
                              .arena = d->arena};
    EQF_TRY(eqf_create_model(&task->model));
    return eqf_register_cleanup(d->arena, task->model, eqf_release_model);
}

static eqf_status create_problem(eqf_discovery_problem *out, eqf_discovery *d, int time_order,
                                 bool is_residual_systematic)
{
    return eqf_create_discovery_problem(out, d->data, &d->options, d->selection.sparse_method, time_order,
                                        is_residual_systematic, &d->relations.divergence, d->arena);
}

static eqf_status add_task(eqf_discovery *d, eqf_discovery_problem problem)
{
    EQF_TRY(eqf_initialize_task(d, problem));
    EQF_TRY(eqf_run_first_searches(d, &d->tasks[d->task_count]));
    d->selectors[d->task_count] = problem.selector;
    d->archive.selector_count = ++d->task_count;
    return EQF_OK;
}

/* For a PDE with large time steps: alternates the search with a simulation of its result between the snapshots, which
 * corrects the time quadrature. */
static eqf_status add_task_with_quadrature_correction(eqf_discovery *d)
{
    enum { MAX_PASSES = 5 };
    for (size_t pass = 1;; pass++) {
        /* Before the first correction, false terms would fit the quadrature error and corrupt the simulation. */
        const eqf_dataset *data = d->data;
        eqf_discovery_problem problem;
        d->archive.selector_count = d->task_count = 0;
        EQF_TRY(create_problem(&problem, d, 1, pass == 1));
        EQF_TRY(add_task(d, problem));
        if (pass < MAX_PASSES)
            EQF_TRY(eqf_simulate_quadrature_correction(&d->data, data, d->tasks));
        if (pass > 1 && d->data == data)
            return EQF_OK;
    }
}

/* Algebraic relations are found first. A closure removes a field from the dynamics, and so changes the problem. */
static eqf_status add_first_task(eqf_discovery *d)
{
    const eqf_discover_options *options = &d->options;
    int time_order = options->time_order ? options->time_order : 1;
    eqf_discovery_problem problem;
    EQF_TRY(create_problem(&problem, d, time_order, false));
    eqf_known_constraint constraint;
    EQF_TRY(eqf_parse_known_equations(&(eqf_candidate){0}, &constraint, options->known, d->data, d->arena));
    if ((!options->no_algebraic || constraint.dependence.equation.term_count) && !d->data->is_node_view) {
        bool has_field_references =
            options->dictionary || options->dimensionless || options->known || options->bounds || options->forbid;
        EQF_TRY(eqf_find_relations(&d->relations, problem.selector, &problem.dictionary, &constraint,
                                   options->no_algebraic, has_field_references, d->arena));
        if (d->relations.data != d->data) {
            d->data = d->relations.data;
            EQF_TRY(create_problem(&problem, d, time_order, false));
        }
    }
    return time_order == 1 && eqf_has_few_snapshots(d->data) && !d->relations.divergence.has_hidden_multiplier
               ? add_task_with_quadrature_correction(d)
               : add_task(d, problem);
}

/* A field that changes at a constant rate is a clock, and so can stand in for the velocity of another. */
static bool has_constant_rate(const eqf_candidate *candidate)
{
    for (size_t e = 0; candidate && e < candidate->equation_count; e++)
        if (candidate->equations[e].term_count == 1 && candidate->equations[e].terms->e->kind == EQF_NUMBER)
            return true;
    return false;
}

/* One series often satisfies an equation of each order, so it gets both unless the first leaves no doubt. */
static eqf_status add_second_order_task(eqf_discovery *d)
{
    const eqf_model_selector *first = d->tasks->selector;
    bool is_scalar_ode = d->data->axis_count == 1 && first->config.model_template->equation_count == 1;
    eqf_discovery_problem problem;
    if (d->options.time_order || eqf_is_stop_requested() || !eqf_has_enough_snapshots(d->data) ||
        (eqf_compute_verdict(first) >= (is_scalar_ode ? EQF_IDENTIFIED : EQF_AMBIGUOUS) &&
         !eqf_is_shooting_required(d) && !has_constant_rate(eqf_get_best_candidate(first))))
        return EQF_OK;
    EQF_TRY(create_problem(&problem, d, 2, false));
    return add_task(d, problem);
}

static eqf_status add_higher_derivative_task(eqf_discovery *d)
{
    eqf_discovery_problem problem;
    eqf_selector_config config;
    bool is_extended;
    if (!d->selection.is_automatic || eqf_is_shooting_required(d) || eqf_is_stop_requested() ||
        eqf_get_best_entry(&d->archive).is_noise_like)
        return EQF_OK;
    EQF_TRY(eqf_extend_derivative_orders(&is_extended, &problem.dictionary, &config, eqf_find_leading_task(d)));
    if (!is_extended)
        return EQF_OK;
    EQF_TRY(eqf_create_model_selector(&problem.selector, d->data, &config, d->arena));
    return add_task(d, problem);
}

eqf_status eqf_create_discovery(eqf_discovery **out, const eqf_dataset *data, const eqf_discover_options *options,
                                bool is_trial, eqf_arena *arena)
{
    EQF_NEW(eqf_discovery, d, 1, arena);
    *d = (eqf_discovery){data, *options, options->progress, .is_trial = is_trial, .arena = arena};
    d->options.progress = (eqf_progress){report_progress, d};
    d->archive = (eqf_archive){data, &d->options, d->selectors, .arena = arena};
    *out = d;
    return eqf_select_method(&d->selection, options);
}

/* Maps and stochastic equations are searched early on rough data, where a second time order would cost much and fail.
 */
eqf_status eqf_start_discovery(eqf_discovery **out, const eqf_dataset *data, const eqf_discover_options *options,
                               eqf_search_effort effort, eqf_arena *arena)
{
    eqf_discovery *d;
    bool is_rough = false;
    EQF_TRY(eqf_create_discovery(&d, data, options, effort != EQF_FULL_SEARCH, arena));
    EQF_TRY(eqf_create_search_view(&d->data, data, arena));
    EQF_TRY(eqf_compute_noise_bound(&d->data, d->data, arena));
    EQF_SET_OPERATION_BUDGET(eqf_get_remaining_budget(d));
    EQF_TRY(add_first_task(d));
    if (d->selection.is_automatic && effort != EQF_DETERMINISTIC_TRIAL && !eqf_has_simple_fit(d->tasks))
        EQF_TRY(eqf_test_roughness(&is_rough, d->archive.data));
    if (is_rough)
        EQF_TRY(eqf_run_search_stage(d, EQF_ROUGH_STAGE));
    if (!eqf_has_rough_fit(&d->archive) &&
        (add_second_order_task(d) == EQF_NO_MEMORY || add_higher_derivative_task(d) == EQF_NO_MEMORY))
        return EQF_NO_MEMORY;
    d->operation_count = eqf_get_operation_count();
    *out = d;
    return EQF_OK;
}
