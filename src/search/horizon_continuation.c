/* Once a stiff system has relaxed, its fast terms nearly cancel, and a regression of one equation on whole runs finds
 * the reduced slow dynamics instead. The start of the runs shows the fast terms. Each longer horizon begins from the
 * model of the last, whose error is then small enough for the local search to add the slower terms. */
#include "search/horizon_continuation.h"
#include "data/noise.h"
#include "data/window.h"
#include "likelihood/trajectory.h"

enum { HORIZON_COUNT = 4, MIN_HORIZON_SAMPLES = 16, MAX_FIRST_HORIZON_DIVISOR = 64, MIN_RATE_RATIO = 20 };

static double get_elapsed_time(eqf_axis times, size_t index)
{
    return times.coords[EQF_MIN(index, times.count - 1)] - times.coords[0];
}

/* Half of the samples in a small part of the duration: an experimenter spaces times so for a stiff system. */
static bool has_graded_times(eqf_axis times)
{
    return HORIZON_COUNT * HORIZON_COUNT * get_elapsed_time(times, times.count / 2) < eqf_get_axis_extent(times);
}

static bool is_stiff(const eqf_candidate *fit)
{
    return fit && ((const eqf_state_estimate *)fit->states)->implicit_substep_count;
}

/* A local search that began far away may end with a slow term spread over the equations of a fast reaction. */
static bool is_regression_confirmed(const eqf_model_selector *selector)
{
    const eqf_candidate *best = selector->joint_state.best;
    bool is_confirmed = best && best->fit.is_noise_like;
    for (size_t e = 0; is_confirmed && selector->rankings && e < best->equation_count; e++)
        is_confirmed = selector->rankings[e].count &&
                       eqf_is_term_subset(&best->equations[e], selector->rankings[e].items->equations);
    return is_confirmed;
}

static bool is_applicable(const eqf_search_task *task)
{
    const eqf_model_selector *selector = task->selector;
    const eqf_candidate *best = selector->joint_state.best;
    return selector->fixed_state.likelihood.linearize && selector->config.max_orders.by_axis[0] == 1 &&
           (has_graded_times(task->data->runs->axes[0]) || is_stiff(best) || is_stiff(selector->fixed_state.best));
}

static eqf_status create_horizon_view(eqf_dataset **out, const eqf_dataset *data, double horizon, eqf_arena *arena)
{
    EQF_TRY(eqf_create_dataset_view(out, data, arena));
    for (eqf_run *run = (*out)->runs; run < (*out)->runs + data->run_count; run++) {
        eqf_axis times = run->axes[0];
        size_t end = EQF_MAX(eqf_find_interval(times, times.coords[0] + horizon) + 1, MIN_HORIZON_SAMPLES);
        EQF_TRY(eqf_crop_run(run, data, *run, 0, 0, EQF_MIN(end, times.count), arena));
    }
    return eqf_estimate_bandwidths(*out);
}

/* Continues from `previous` unless that is NULL. The regression runs if the continuation leaves more than noise. */
static eqf_status search_horizon(eqf_model_selector *selector, const eqf_candidate *previous,
                                 const eqf_dictionary *dictionary, const char *method)
{
    if (previous) {
        eqf_candidate start = *previous;
        start.method = method;
        EQF_TRY(eqf_evaluate_candidate(NULL, selector, &start));
        EQF_TRY(eqf_run_local_search(selector, dictionary, method));
    }
    const eqf_candidate *best = selector->joint_state.best;
    return selector->rankings || (best && best->fit.is_noise_like) ? EQF_OK
                                                                   : eqf_select_model(selector, dictionary, method);
}

static eqf_status continue_in_horizon(const eqf_search_ops *self, const eqf_search_task *task)
{
    eqf_axis times = task->data->runs->axes[0];
    double duration = eqf_get_axis_extent(times),
           horizon = fmax(fmin(get_elapsed_time(times, times.count / 2), duration / MAX_FIRST_HORIZON_DIVISOR),
                          get_elapsed_time(times, MIN_HORIZON_SAMPLES)),
           growth = pow(duration / horizon, 1.0 / HORIZON_COUNT);
    const eqf_candidate *previous = NULL;
    for (size_t k = 0; k < HORIZON_COUNT && eqf_should_continue_search(task, self->name); k++, horizon *= growth) {
        eqf_dataset *view;
        eqf_model_selector *selector;
        EQF_TRY(create_horizon_view(&view, task->data, horizon, task->arena));
        EQF_TRY(eqf_create_model_selector(&selector, view, &task->selector->config, task->arena));
        EQF_TRY(search_horizon(selector, previous, task->dictionary, self->name));
        previous = eqf_get_best_candidate(selector);
    }
    return search_horizon(task->selector, previous, task->dictionary, self->name);
}

/* Fits `center` with its term in equation `target` alone. */
static eqf_status move_term(eqf_model_selector *selector, const eqf_candidate *center, const eqf_term *term,
                            size_t target)
{
    EQF_SCRATCH(scratch);
    eqf_candidate moved;
    EQF_TRY(eqf_copy_candidate(&moved, center, false, scratch));
    for (eqf_candidate_equation *equation = moved.equations; equation < moved.equations + moved.equation_count;
         equation++)
        for (size_t i = equation->term_count; i-- > 0;)
            if (eqf_is_equal_expr(equation->terms[i].e, term->e))
                eqf_remove_equation_term(equation, i);
    eqf_candidate_equation *equation = &moved.equations[target];
    EQF_NEW(eqf_term, terms, equation->term_count + 1, scratch);
    EQF_NEW(double, coefficients, equation->term_count + 1, scratch);
    for (size_t i = 0; i < equation->term_count; i++)
        terms[i] = equation->terms[i], coefficients[i] = equation->coefficients[i];
    terms[equation->term_count++] = *term;
    equation->terms = terms, equation->coefficients = coefficients;
    if (equation->has_fixed_structure || eqf_find_candidate(&selector->joint_state, &moved))
        return EQF_OK;
    return eqf_add_candidate(NULL, &selector->joint_state, &moved, center);
}

/* The magnitude of a term where each field has its standard deviation. */
static double compute_term_scale(const eqf_candidate_equation *equation, size_t index, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    const eqf_expr *e = equation->terms[index].e;
    for (size_t f = 0; f < data->field_count; f++)
        e = eqf_substitute_symbols(e, &data->variables.fields[f],
                                   (const eqf_expr *[]){eqf_number(data->fields[f].stddev, scratch)}, 1, scratch);
    return e->kind == EQF_NUMBER ? fabs(equation->coefficients[index] * e->value) : NAN;
}

static bool is_slow_term(const eqf_candidate_equation *equation, size_t index, const eqf_dataset *data)
{
    bool is_slow = false;
    for (size_t i = 0; i < equation->term_count; i++)
        is_slow |= compute_term_scale(equation, i, data) > MIN_RATE_RATIO * compute_term_scale(equation, index, data);
    return is_slow;
}

/* A fast reaction passes the effect of a slow term on to its other species, so the term may fit in another equation.
 * The local search changes one equation at a time, and would miss that rival. */
static eqf_status move_slow_terms(const eqf_search_ops *self, const eqf_search_task *task)
{
    const eqf_candidate *best = task->selector->joint_state.best;
    if (!is_stiff(best) || !best->fit.is_noise_like)
        return EQF_OK;
    eqf_candidate center = *best;
    for (size_t e = 0; e < center.equation_count; e++)
        for (size_t i = 0; i < center.equations[e].term_count; i++)
            for (size_t target = 0;
                 target < center.equation_count && is_slow_term(&center.equations[e], i, task->data) &&
                 eqf_should_continue_search(task, self->name);
                 target++)
                EQF_TRY(move_term(task->selector, &center, &center.equations[e].terms[i], target));
    return EQF_OK;
}

static eqf_status propose_stiff_models(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_TRY(eqf_require_no_space_axes(self, task));
    if (!is_regression_confirmed(task->selector))
        EQF_TRY(continue_in_horizon(self, task));
    return move_slow_terms(self, task);
}

const eqf_search_ops eqf_stiff_search = {
    .name = "stiff",
    .summary = "The dictionary search on the start of the runs, continued to longer horizons",
    .is_applicable = is_applicable,
    .propose_models = propose_stiff_models,
};
