/* A scan of the weak-form score locates each step. The terms are then selected on runs that are split at the steps,
 * where no quadrature or integration crosses one, and the best forms are proposed with free step times. */
#include "search/parameter_steps.h"
#include "search/partial_selection.h"
#include "search/samples/system_proposal.h"
#include "search/sparse/sparse_regression.h"

enum {
    MAX_STEPS = 3,
    GRID_SIZE = 8,         /* of the coarse scan */
    MAX_STEPPED_TERMS = 8, /* the simplest of the dictionary; those of the best model so far are added */
    MAX_SCAN_TERMS = 7,
    MAX_EQUATIONS = 6,
    MAX_ROUNDS = 2,
    STEP_MARGIN = 2, /* samples that are omitted on each side of a step, whose side is uncertain */
};
/* Any flexible term lowers the misfit of a wrong model somewhat. A step is refined if it leaves less than the first
 * fraction of it, and steps are proposed if they leave less than the second. */
static const double MAX_COARSE_MISFIT = 0.8, MAX_FINAL_MISFIT = 0.1;
/* In the scan, a term must lower log chi2 by this much. */
static const double TERM_COST = 0.08;

typedef struct {
    double times[MAX_STEPS];
    size_t count;
} step_set;

typedef struct {
    double score, misfit; /* the misfit is the chi2 beyond that of noise */
} scan_result;

typedef struct {
    const eqf_search_task *task;
    eqf_weak_system *system;
    eqf_dictionary stepped;      /* the terms whose coefficients may step */
    const eqf_term *fixed_terms; /* of the scanned equation: any known part, then the left-hand side */
    size_t fixed_count;
    const double *variances; /* [row] */
    eqf_axis times;          /* of the longest run */
} step_scan;

static const eqf_expr *create_switch(const eqf_expr *time, eqf_arena *arena)
{
    return eqf_call_builtin("sign", eqf_sub(eqf_symbol("t", arena), time, arena), arena);
}

/* The derivative of a switch is not 0, so its products are not integrated by parts. */
static eqf_status extend_dictionary(eqf_dictionary *out, const step_scan *scan, step_set steps, eqf_arena *arena)
{
    const eqf_search_task *task = scan->task;
    *out = (eqf_dictionary){0};
    for (size_t i = 0; i < task->dictionary->count; i++)
        EQF_PUSH(out->terms, out->count, arena, task->dictionary->terms[i]);
    for (size_t k = 0; k < steps.count; k++)
        for (size_t i = 0; i < scan->stepped.count; i++) {
            eqf_term term;
            EQF_NEW(eqf_divergence_form, form, 1, arena);
            form->e = eqf_mul(create_switch(eqf_number(steps.times[k], arena), arena), scan->stepped.terms[i].e, arena);
            EQF_TRY(eqf_create_term(&term, form->e, &task->data->variables, arena));
            term.forms = form, term.form_count = 1;
            EQF_PUSH(out->terms, out->count, arena, term);
        }
    return eqf_remove_forbidden_terms(out, task->options->forbid, &task->data->variables);
}

/* The row variances are those of the best model without steps, so that all step times are compared on one scale. */
static eqf_status prepare_equation(step_scan *scan, size_t equation, eqf_arena *arena)
{
    const eqf_model_selector *selector = scan->task->selector;
    const eqf_candidate *best = eqf_get_best_candidate(selector);
    eqf_candidate_equation residual;
    eqf_weak_moments moments;
    EQF_TRY(eqf_create_weak_system(&scan->system, selector->data, selector->config.max_orders, false, false, arena));
    EQF_TRY(
        eqf_build_residual_equation(&residual, &best->equations[equation], best, &selector->data->variables, arena));
    EQF_TRY(eqf_compute_term_moments(&moments, scan->system, residual.terms, residual.coefficients, residual.term_count,
                                     arena));
    scan->variances = moments.variance;
    scan->fixed_terms = residual.terms + best->equations[equation].term_count;
    scan->fixed_count = residual.term_count - best->equations[equation].term_count;
    return EQF_OK;
}

/* The best subset by least squares. The weak-form score admits too few terms while a step is still misplaced. */
static eqf_status screen_steps(scan_result *out, const step_scan *scan, step_set steps)
{
    EQF_SCRATCH(scratch);
    eqf_dictionary terms;
    eqf_regression regression;
    eqf_support_list supports = {0};
    size_t count = 0, row_count = eqf_get_weak_projection(scan->system)->row_count;
    EQF_TRY(eqf_check_cancellation());
    EQF_TRY(extend_dictionary(&terms, scan, steps, scratch));
    for (size_t i = 0; i < scan->fixed_count; i++)
        EQF_PUSH(terms.terms, terms.count, scratch, scan->fixed_terms[i]);
    EQF_NEW(size_t, columns, terms.count, scratch);
    EQF_TRY(eqf_add_weak_columns(columns, scan->system, terms.terms, terms.count));
    for (size_t i = 0; i < terms.count; i++)
        if (eqf_get_weak_column(scan->system, columns[i]))
            columns[count++] = columns[i];
    EQF_NEW_MATRIX(gram, count, count, scratch);
    EQF_TRY(eqf_compute_weak_gram(gram, scan->system, columns, scan->variances, 0));
    EQF_TRY(eqf_create_regression(&regression, gram, scan->fixed_count - 1, 1, NULL, scratch));
    regression.max_terms = EQF_MIN(MAX_SCAN_TERMS, row_count / 2);
    EQF_TRY(eqf_propose_support(&supports, (eqf_support){0}, &regression, scratch));
    EQF_TRY(eqf_best_subset.propose_supports(&supports, &regression, scratch));
    *out = (scan_result){INFINITY, INFINITY};
    for (const eqf_support *support = supports.items; support < supports.items + supports.count; support++) {
        double score = log(fmax(support->cost, 1)) + TERM_COST * (double)support->count;
        if (score < out->score)
            *out = (scan_result){score, fmax(support->cost - eqf_compute_chi2_threshold((double)row_count), 0)};
    }
    return EQF_OK;
}

static size_t find_step_interval(const step_scan *scan, double time)
{
    return eqf_find_interval(scan->times, time);
}

/* Moves step k to the middle of `interval` if that lowers the score. */
static eqf_status try_step_time(step_set *steps, scan_result *best, const step_scan *scan, size_t k, size_t interval)
{
    step_set trial = *steps;
    scan_result result;
    if (interval < EQF_MIN_PARTIAL_LENGTH / 2 || interval >= scan->times.count - EQF_MIN_PARTIAL_LENGTH / 2)
        return EQF_OK;
    trial.times[k] = (scan->times.coords[interval] + scan->times.coords[interval + 1]) / 2;
    EQF_TRY(screen_steps(&result, scan, trial));
    if (result.score < best->score)
        *steps = trial, *best = result;
    return EQF_OK;
}

/* A pattern search that halves its stride down to one sample. */
static eqf_status refine_step_time(step_set *steps, scan_result *best, const step_scan *scan, size_t k, size_t stride)
{
    for (; stride; stride = stride > 1 ? (stride + 1) / 2 : 0) {
        size_t center = find_step_interval(scan, steps->times[k]);
        EQF_TRY(try_step_time(steps, best, scan, k, center + stride));
        if (center > stride && find_step_interval(scan, steps->times[k]) == center)
            EQF_TRY(try_step_time(steps, best, scan, k, center - stride));
    }
    return EQF_OK;
}

static double count_samples_between(const step_scan *scan, double a, double b)
{
    return fabs((double)find_step_interval(scan, a) - (double)find_step_interval(scan, b));
}

/* Two steps in neighboring intervals imitate one at a time between those of the scan. */
static bool has_adjacent_step(const step_scan *scan, step_set steps)
{
    for (size_t k = 0; k < steps.count; k++)
        for (size_t j = 0; j < k; j++)
            if (count_samples_between(scan, steps.times[k], steps.times[j]) <= 2 * STEP_MARGIN)
                return true;
    return false;
}

/* Adds steps while they lower the equation's misfit, and keeps them only if little of it remains. */
static eqf_status locate_steps(step_set *out, const step_scan *scan)
{
    step_set steps = *out;
    scan_result initial, current;
    size_t stride = EQF_MAX(scan->times.count / GRID_SIZE, 2);
    EQF_TRY(screen_steps(&initial, scan, steps));
    for (current = initial; steps.count < MAX_STEPS && current.misfit > 0;) {
        step_set trial = steps;
        scan_result best = {INFINITY, INFINITY};
        size_t k = trial.count++;
        for (size_t interval = stride / 2; interval < scan->times.count; interval += stride)
            EQF_TRY(try_step_time(&trial, &best, scan, k, interval));
        if (!(best.misfit < MAX_COARSE_MISFIT * current.misfit))
            break;
        for (size_t j = trial.count; j-- > out->count;)
            EQF_TRY(refine_step_time(&trial, &best, scan, j, stride / 2));
        if (k > out->count)
            EQF_TRY(refine_step_time(&trial, &best, scan, k, stride / 8));
        if (!(best.score < current.score) || has_adjacent_step(scan, trial))
            break;
        steps = trial, current = best;
    }
    if (current.misfit < MAX_FINAL_MISFIT * initial.misfit)
        *out = steps;
    return EQF_OK;
}

static eqf_status list_pieces_between_steps(eqf_pieces *out, const eqf_dataset *data, step_set steps, eqf_arena *arena)
{
    for (size_t r = 0; r < data->run_count; r++)
        for (size_t k = 0, first = 0; k <= steps.count; k++) {
            size_t count = data->runs[r].size, next = k < steps.count
                                                          ? eqf_find_interval(data->runs[r].axes[0], steps.times[k]) + 1
                                                          : count + STEP_MARGIN;
            if (first + EQF_MIN_PARTIAL_LENGTH + STEP_MARGIN <= next)
                EQF_PUSH(out->items, out->count, arena, (eqf_piece){r, first, next - STEP_MARGIN});
            first = next + STEP_MARGIN;
        }
    if (!out->count)
        return EQF_FAIL(EQF_NUMERICAL, "no piece between the %zu steps has %d samples", steps.count,
                        EQF_MIN_PARTIAL_LENGTH);
    return EQF_OK;
}

/* Makes each step time that the form uses a free constant, and counts them. */
static eqf_status free_step_times(size_t *count, eqf_model *form, step_set steps)
{
    eqf_arena *arena = &form->arena;
    *count = 0;
    for (size_t k = 0; k < steps.count; k++) {
        const eqf_expr *fixed = create_switch(eqf_number(steps.times[k], arena), arena), *time;
        bool is_used = false;
        EQF_TRY(eqf_add_free_constant(&time, form, steps.times[k]));
        for (eqf_equation *e = form->equations; e < form->equations + form->equation_count; e++) {
            e->rhs = eqf_replace_subexpression(e->rhs, fixed, create_switch(time, arena), arena);
            is_used |= eqf_has_symbol(e->rhs, time->name);
        }
        form->parameter_count -= !is_used, *count += is_used;
    }
    return EQF_CHECK_ARENA(arena);
}

/* Sets `fitted` to the step times of the best proposal, or to none. */
static eqf_status propose_best_forms(step_set *fitted, const char *method, const step_scan *scan, step_set steps)
{
    const eqf_search_task *task = scan->task;
    eqf_pieces pieces = {0};
    eqf_dictionary dictionary;
    eqf_proposal proposals[EQF_MAX_PARTIAL_PROPOSALS];
    eqf_archive_entry entries[EQF_MAX_PARTIAL_PROPOSALS];
    size_t selected_count, count = 0, step_counts[EQF_MAX_PARTIAL_PROPOSALS], best = 0;
    qsort(steps.times, steps.count, sizeof *steps.times, eqf_compare_doubles);
    EQF_TRY(list_pieces_between_steps(&pieces, task->data, steps, task->arena));
    EQF_TRY(extend_dictionary(&dictionary, scan, steps, task->arena));
    EQF_TRY(eqf_select_forms_on_pieces(proposals, &selected_count, task, pieces, &dictionary, method));
    for (size_t k = 0; k < selected_count; k++) {
        proposals[count] = proposals[k];
        EQF_TRY(free_step_times(&step_counts[count], proposals[count].form, steps));
        count += step_counts[count] > 0;
    }
    EQF_TRY(eqf_propose_models(entries, task->archive, proposals, count));
    for (size_t k = 1; k < count; k++)
        best = entries[k].score < entries[best].score ? k : best;
    *fitted = (step_set){.count = count && isfinite(entries[best].score) ? step_counts[best] : 0};
    for (size_t k = 0; k < fitted->count; k++) /* they are the form's last constants */
        fitted->times[k] =
            entries[best].form->parameters[entries[best].form->parameter_count - fitted->count + k].value;
    return EQF_OK;
}

/* Whether a fitted step lies outside the samples that were omitted around those of the scan. */
static bool has_step_moved(const step_scan *scan, step_set fitted, step_set scanned)
{
    for (size_t k = 0; k < fitted.count; k++) {
        bool is_near = false;
        for (size_t j = 0; j < scanned.count; j++)
            is_near |= count_samples_between(scan, fitted.times[k], scanned.times[j]) <= STEP_MARGIN;
        if (!is_near)
            return true;
    }
    return false;
}

static eqf_status list_stepped_terms(eqf_dictionary *out, const eqf_search_task *task, eqf_arena *arena)
{
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    for (size_t i = 0; i < task->dictionary->count; i++) {
        bool is_stepped = i < MAX_STEPPED_TERMS;
        for (size_t e = 0; best && e < best->equation_count; e++)
            is_stepped |= eqf_has_term(&best->equations[e], task->dictionary->terms[i].e);
        if (is_stepped)
            EQF_PUSH(out->terms, out->count, arena, task->dictionary->terms[i]);
    }
    return EQF_OK;
}

static eqf_status propose_step_models(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = task->data;
    const eqf_selector_config *config = &task->selector->config;
    step_scan scan = {task, .times = data->runs->axes[0]};
    step_set steps = {0};
    EQF_TRY(eqf_require_no_space_axes(self, task));
    if (!eqf_get_best_candidate(task->selector))
        EQF_TRY(eqf_select_model(task->selector, task->dictionary, self->name));
    for (size_t r = 1; r < data->run_count; r++)
        scan.times = data->runs[r].size > scan.times.count ? data->runs[r].axes[0] : scan.times;
    if (scan.times.count < 2 * (size_t)(EQF_MIN_PARTIAL_LENGTH + STEP_MARGIN))
        return EQF_OK;
    EQF_TRY(list_stepped_terms(&scan.stepped, task, scratch));
    for (size_t e = 0; e < config->model_template->equation_count && eqf_should_continue_search(task, self->name);
         e++) {
        EQF_SCRATCH(columns); /* the cost of a weak column grows with the number before it */
        EQF_TRY(prepare_equation(&scan, e, columns));
        EQF_TRY(locate_steps(&steps, &scan));
    }
    for (size_t round = 0; steps.count && round < MAX_ROUNDS && eqf_should_continue_search(task, self->name); round++) {
        step_set fitted;
        EQF_TRY(propose_best_forms(&fitted, self->name, &scan, steps));
        steps = has_step_moved(&scan, fitted, steps) ? fitted : (step_set){0};
    }
    return EQF_OK;
}

static bool is_applicable(const eqf_search_task *task)
{
    const eqf_model_selector *leader = eqf_get_best_entry(task->archive).selector;
    return task->selector->fixed_state.likelihood.linearize && !task->options->dictionary &&
           !task->options->dimensionless && task->selector->config.model_template->equation_count <= MAX_EQUATIONS &&
           (!eqf_has_simple_fit(task) || (leader && eqf_compute_verdict(leader) < EQF_AMBIGUOUS));
}

const eqf_search_ops eqf_step_search = {
    .name = "steps",
    .summary = "coefficients that step at an unknown time, by a scan of that time",
    .is_applicable = is_applicable,
    .propose_models = propose_step_models,
};
