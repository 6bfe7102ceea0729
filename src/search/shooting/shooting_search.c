/* The weak form is biased with few sensors, but gives seeds. From each, a descent screens the neighbors of the current
 * model, and moves to the first of them whose fit has a better score. */
#include "search/shooting/shooting_search.h"
#include "data/window.h"
#include "search/shooting/seeds.h"
#include "search/shooting/sensitivity_screening.h"
#include "search/sparse/sparse_regression.h"
#include "selection/proposal.h"

/* The neighbors of one model that are fitted in vain before a descent ends, and the fits in all. */
enum { MAX_REJECTED_NEIGHBORS = 3, MAX_FIT_COUNT = 64 };
/* A longer dataset is searched on its first snapshots, and the result seeds a search on all of it. */
enum { PILOT_SNAPSHOT_COUNT = 500 };
/* The seed of a wave is first fitted to this fraction of the snapshots, where its phase error is smaller. */
enum { WAVE_WINDOW_DIVISOR = 4, MIN_WAVE_WINDOW = 12 };

typedef struct {
    eqf_candidate candidate; /* with the estimated values */
    eqf_archive_entry entry;
    bool *is_screened;                      /* shared by the copies; NULL in NO_MODEL */
    double refinement, searched_refinement; /* of its mesh; the finest that the search had reached by then */
} fitted_model;

typedef struct {
    const eqf_search_task *task;
    eqf_archive *archive;
    fitted_model current, *fits;
    size_t fit_count;
    eqf_arena *arena;
} stepwise_search;

static const fitted_model NO_MODEL = {.entry.score = INFINITY};

/* An earlier fit of the structure, or NULL. One on a coarser mesh than the current model's has more discretization
 * error, and does not count. */
static const fitted_model *find_fit(const stepwise_search *s, const eqf_candidate *candidate)
{
    const fitted_model *best = NULL;
    for (const fitted_model *fit = s->fits; fit && fit < s->fits + s->fit_count; fit++)
        if (eqf_has_same_structure(&fit->candidate, candidate) && fit->searched_refinement >= s->current.refinement &&
            (!best || fit->entry.score < best->entry.score))
            best = fit;
    return best;
}

/* Keeps the optimizer out of backward diffusion. A negative guess is left to be rejected as ill-posed. */
static void bound_diffusion(eqf_model *form, const eqf_candidate *candidate, const eqf_variables *variables)
{
    eqf_model_parameter *coefficients = form->parameters + candidate->named_parameter_count;
    for (size_t e = 0; e < candidate->equation_count; coefficients += candidate->equations[e++].term_count) {
        size_t index = eqf_find_sole_diffusion(&candidate->equations[e], variables);
        if (index < candidate->equations[e].term_count && !(coefficients[index].value < 0))
            coefficients[index].lower_bound = fmax(coefficients[index].lower_bound, 0);
    }
}

/* The archive recognizes a form only if its terms are in the same order. */
static void sort_terms(const eqf_candidate *candidate)
{
    for (const eqf_candidate_equation *e = candidate->equations; e < candidate->equations + candidate->equation_count;
         e++)
        for (size_t i = 1; i < e->term_count; i++)
            for (size_t k = i; k && eqf_compare_exprs(e->terms[k - 1].e, e->terms[k].e) > 0; k--) {
                eqf_term term = e->terms[k];
                double coefficient = e->coefficients[k];
                e->terms[k] = e->terms[k - 1], e->coefficients[k] = e->coefficients[k - 1];
                e->terms[k - 1] = term, e->coefficients[k - 1] = coefficient;
            }
}

/* The result becomes the current model if its score is better. */
static eqf_status fit_candidate(stepwise_search *s, const eqf_candidate *candidate, eqf_proposal proposal)
{
    fitted_model fit;
    EQF_TRY(eqf_copy_candidate(&fit.candidate, candidate, false, s->arena));
    sort_terms(&fit.candidate);
    proposal.method = eqf_shooting_search.name;
    EQF_TRY(eqf_create_proposal_form(&proposal.form, s->archive));
    EQF_TRY(eqf_convert_candidate_to_form(proposal.form, s->task->selector, &fit.candidate));
    bound_diffusion(proposal.form, &fit.candidate, &s->task->data->variables);
    EQF_TRY(eqf_propose_model(&fit.entry, s->archive, &proposal));
    size_t count = eqf_count_candidate_parameters(candidate);
    for (size_t j = 0; j < count; j++) /* the form lists the named parameters first */
        *eqf_get_candidate_parameter(&fit.candidate, j) =
            proposal.form->parameters[(j + candidate->named_parameter_count) % count].value;
    EQF_ALLOC(fit.is_screened, 1, s->arena);
    fit.refinement = fit.entry.shooting_estimate ? fit.entry.shooting_estimate->refinement : 1;
    fit.searched_refinement = fmax(fit.refinement, s->current.refinement);
    EQF_PUSH(s->fits, s->fit_count, s->arena, fit);
    if (fit.entry.score < s->current.entry.score)
        s->current = fit;
    return EQF_OK;
}

/* Returns whether the structure has been fitted. If so, that fit becomes the current model if its score is better. */
static bool reuse_fit(stepwise_search *s, const eqf_candidate *candidate)
{
    const fitted_model *fit = find_fit(s, candidate);
    if (fit && fit->entry.score < s->current.entry.score)
        s->current = *fit;
    return fit;
}

/* Once a model leaves only noise, its rivals decide the verdict, so the budget does not end the search. */
static bool should_continue(const stepwise_search *s)
{
    return s->fit_count < MAX_FIT_COUNT && (eqf_should_continue_search(s->task, eqf_shooting_search.name) ||
                                            (s->current.entry.is_noise_like && !eqf_is_stop_requested()));
}

/* Far from the data, the Gauss-Newton step may leave the stable models. The fit then starts from the current one. */
static eqf_status fit_neighbor(stepwise_search *s, eqf_candidate *neighbor)
{
    eqf_proposal proposal = {.warm_start = s->current.entry.shooting_estimate};
    EQF_TRY(fit_candidate(s, neighbor, proposal));
    if (isfinite(s->fits[s->fit_count - 1].entry.score) || s->current.entry.is_noise_like ||
        !eqf_is_submodel(&s->current.candidate, neighbor))
        return EQF_OK;
    for (size_t e = 0; e < neighbor->equation_count; e++) {
        const eqf_candidate_equation *source = &s->current.candidate.equations[e], *equation = &neighbor->equations[e];
        for (size_t i = 0; i < equation->term_count; i++) /* a neighbor lists the current terms first */
            equation->coefficients[i] = i < source->term_count ? source->coefficients[i] : 0;
    }
    return fit_candidate(s, neighbor, proposal);
}

/* A field without spatial derivatives has no boundary values, so screening cannot couple its sensors. */
static eqf_status try_coupling(stepwise_search *s)
{
    const fitted_model base = s->current;
    for (size_t e = 0; e < base.candidate.equation_count && s->current.entry.score == base.entry.score; e++) {
        eqf_candidate neighbor;
        if (eqf_has_spatial_derivative(&base.candidate.equations[e], &s->task->data->variables))
            continue;
        EQF_TRY(eqf_copy_candidate(&neighbor, &base.candidate, false, s->arena));
        EQF_TRY(eqf_add_laplacian(&neighbor.equations[e], s->task, s->arena));
        if (!reuse_fit(s, &neighbor) && should_continue(s))
            EQF_TRY(fit_candidate(s, &neighbor, (eqf_proposal){.warm_start = base.entry.shooting_estimate}));
    }
    return EQF_OK;
}

/* The linearization is reliable only at a model that leaves noise, so elsewhere it orders the neighbors but rules out
 * none. */
static eqf_status take_step(stepwise_search *s)
{
    const eqf_archive_entry base = s->current.entry;
    eqf_candidate_list neighbors;
    EQF_TRY(eqf_screen_by_sensitivities(&neighbors, &s->current.candidate, &base, s->task, s->arena));
    size_t max_count = s->fit_count + MAX_REJECTED_NEIGHBORS;
    for (size_t i = 0; i < neighbors.count && s->fit_count < max_count && should_continue(s); i++) {
        eqf_candidate *neighbor = &neighbors.items[i];
        if ((neighbor->score < EQF_MAX_SCORE_DIFFERENCE || !base.is_noise_like) && !reuse_fit(s, neighbor))
            EQF_TRY(fit_neighbor(s, neighbor));
        if (s->current.entry.score < base.score)
            return EQF_OK;
    }
    return try_coupling(s);
}

static eqf_status descend(stepwise_search *s)
{
    while (s->current.is_screened && !*s->current.is_screened && should_continue(s)) {
        *s->current.is_screened = true;
        eqf_status status = take_step(s);
        if (status != EQF_NUMERICAL) /* the screening has failed, which ends only this descent */
            EQF_TRY(status);
    }
    return EQF_OK;
}

/* A search with an archive of its own, on about `count` first snapshots. */
static eqf_status create_pilot_search(stepwise_search *out, const stepwise_search *s, size_t count, eqf_arena *arena)
{
    const eqf_dataset *data = s->archive->data;
    eqf_dataset *pilot;
    EQF_TRY(eqf_create_dataset_view(&pilot, data, arena));
    pilot->run_count = 0;
    for (size_t total_count = 0; total_count < count && pilot->run_count < data->run_count;) {
        eqf_run *run = &pilot->runs[pilot->run_count++];
        EQF_TRY(eqf_crop_run(run, data, *run, 0, 0, EQF_MIN(run->axes[0].count, count), arena));
        total_count += run->axes[0].count;
    }
    EQF_NEW(eqf_archive, archive, 1, arena);
    *archive = (eqf_archive){pilot, s->task->options, .arena = arena};
    *out = (stepwise_search){s->task, archive, NO_MODEL, .arena = arena};
    return EQF_OK;
}

static eqf_status fit_seed(stepwise_search *s, const eqf_candidate *seed)
{
    EQF_SCRATCH(scratch);
    stepwise_search pilot = {.current = NO_MODEL};
    size_t window = s->archive->data->runs->axes[0].count / WAVE_WINDOW_DIVISOR;
    if (seed->equations->order > 1 && window >= MIN_WAVE_WINDOW) {
        EQF_TRY(create_pilot_search(&pilot, s, window, scratch));
        EQF_TRY(fit_candidate(&pilot, seed, (eqf_proposal){0}));
    }
    return fit_candidate(s, isfinite(pilot.current.entry.score) ? &pilot.current.candidate : seed, (eqf_proposal){0});
}

/* The weak form sees a linear dependence between terms even where the solution is too rough for screening to. Diffusion
 * alone is a rival of any model without it. */
static eqf_status fit_weak_form_rivals(stepwise_search *s)
{
    const eqf_candidate_set *set = eqf_get_active_candidate_set(s->task->selector);
    eqf_candidate diffusion;
    EQF_TRY(eqf_create_seed(&diffusion, EQF_LAPLACIAN_SEED, s->task, s->arena));
    if (diffusion.equation_count == 1 && !eqf_is_submodel(&diffusion, &s->current.candidate) &&
        !reuse_fit(s, &diffusion))
        EQF_TRY(fit_candidate(s, &diffusion, (eqf_proposal){0}));
    for (size_t i = 0, max_count = s->fit_count + MAX_REJECTED_NEIGHBORS; i < set->count && s->fit_count < max_count;
         i++) {
        const eqf_candidate *rival = set->items[i];
        if (rival->score < set->best->score + EQF_MAX_SCORE_DIFFERENCE && should_continue(s) &&
            eqf_count_candidate_parameters(rival) <= eqf_count_candidate_parameters(&s->current.candidate) &&
            !reuse_fit(s, rival))
            EQF_TRY(fit_candidate(s, rival, (eqf_proposal){0}));
    }
    return descend(s);
}

/* Leaves the best model that it found as the current one. */
static eqf_status search_from_seeds(stepwise_search *s)
{
    fitted_model best = NO_MODEL;
    for (eqf_seed_kind kind = 0; kind < EQF_SEED_COUNT && !best.entry.is_noise_like; kind++) {
        eqf_candidate seed;
        s->current = NO_MODEL;
        if (kind > EQF_LINEAR_SEED ? !should_continue(s) : eqf_is_stop_requested())
            break;
        EQF_TRY(eqf_create_seed(&seed, kind, s->task, s->arena));
        if (eqf_count_candidate_parameters(&seed) && !reuse_fit(s, &seed))
            EQF_TRY(fit_seed(s, &seed));
        EQF_TRY(descend(s));
        best = s->current.entry.score < best.entry.score ? s->current : best;
    }
    s->current = best;
    return best.entry.is_noise_like ? fit_weak_form_rivals(s) : EQF_OK;
}

/* Where a lower time order already leaves only noise, this one would merely differentiate that equation. But a forcing
 * of one frequency also makes each sensor obey an ODE, which is a rival. */
static eqf_status fit_uncoupled_rival(stepwise_search *s)
{
    const eqf_candidate *weak = eqf_get_best_candidate(s->task->selector);
    bool is_uncoupled = weak && eqf_count_candidate_parameters(weak);
    for (size_t e = 0; is_uncoupled && e < weak->equation_count; e++)
        is_uncoupled = !eqf_has_spatial_derivative(&weak->equations[e], &s->task->data->variables);
    return is_uncoupled ? fit_candidate(s, weak, (eqf_proposal){0}) : EQF_OK;
}

/* A damped equation of second order imitates one of first order that the seeds have missed. */
static eqf_status search_from_overdamped_limit(stepwise_search *s, const eqf_model *form)
{
    eqf_candidate seed;
    EQF_TRY(eqf_create_overdamped_seed(&seed, form, s->task, s->arena));
    if (eqf_count_candidate_parameters(&seed))
        EQF_TRY(fit_candidate(s, &seed, (eqf_proposal){0}));
    return s->current.entry.shooting_estimate && eqf_is_near_data(&s->current.entry.shooting_estimate->problem)
               ? descend(s)
               : EQF_OK;
}

static eqf_status search_from_pilot(stepwise_search *s)
{
    EQF_SCRATCH(scratch);
    stepwise_search pilot;
    EQF_TRY(create_pilot_search(&pilot, s, PILOT_SNAPSHOT_COUNT, scratch));
    EQF_TRY(search_from_seeds(&pilot));
    if (isinf(pilot.current.entry.score))
        return EQF_OK;
    EQF_TRY(fit_candidate(s, &pilot.current.candidate, (eqf_proposal){0}));
    for (const fitted_model *fit = pilot.fits; fit < pilot.fits + pilot.fit_count; fit++)
        if (eqf_compute_score_difference(&fit->entry, &pilot.current.entry) < EQF_MAX_SCORE_DIFFERENCE &&
            !reuse_fit(s, &fit->candidate) && should_continue(s))
            EQF_TRY(fit_candidate(s, &fit->candidate, (eqf_proposal){0}));
    return descend(s);
}

static eqf_status propose_shooting_models(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = task->archive->data;
    stepwise_search s = {task, task->archive, NO_MODEL, .arena = scratch};
    if (data->axis_count != 2)
        return EQF_FAIL(EQF_BAD_INPUT, "method %s requires one space axis, and %s has %zu", self->name, data->source,
                        data->axis_count - 1);
    if (task->is_user_selected)
        EQF_TRY(eqf_select_model(task->selector, task->dictionary, eqf_subset_search.name));
    eqf_archive_entry best = eqf_get_best_entry(task->archive);
    if (best.shooting_estimate && best.is_noise_like) {
        int order = 0, best_order = 0;
        for (size_t e = 0; e < best.form->equation_count; e++)
            order += task->selector->config.model_template->equations[e].order,
                best_order += best.form->equations[e].order;
        return order > best_order   ? fit_uncoupled_rival(&s)
               : order < best_order ? search_from_overdamped_limit(&s, best.form)
                                    : EQF_OK;
    }
    size_t snapshot_count = eqf_count_samples(data) / eqf_get_snapshot_size(data->runs);
    return snapshot_count > 2 * (size_t)PILOT_SNAPSHOT_COUNT ? search_from_pilot(&s) : search_from_seeds(&s);
}

const eqf_search_ops eqf_shooting_search = {
    .name = "shooting",
    .summary = "stepwise selection of a PDE's terms by simulation between the outermost sensors",
    .propose_models = propose_shooting_models,
    .budget_fraction = 0.125,
};

/* Starts from the template, with decay in each open equation: first with diffusion of the measured fields, then
 * without. */
static eqf_status complete_known_equations(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    stepwise_search s = {task, task->archive, NO_MODEL, .arena = scratch};
    (void)self;
    for (int has_diffusion = 1; has_diffusion >= 0 && !s.current.entry.is_noise_like; has_diffusion--) {
        eqf_candidate seed;
        EQF_TRY(eqf_copy_candidate(&seed, task->selector->config.model_template, false, scratch));
        for (size_t j = 0; j < seed.named_parameter_count; j++) /* their guesses took a hidden field for measured */
            seed.named_parameters[j].value = NAN;
        for (eqf_candidate_equation *e = seed.equations; e < seed.equations + seed.equation_count; e++) {
            EQF_TRY(eqf_add_decay(e, task, scratch));
            if (has_diffusion && e->field < task->archive->data->field_count)
                EQF_TRY(eqf_add_laplacian(e, task, scratch));
        }
        s.current = NO_MODEL;
        if (!reuse_fit(&s, &seed))
            EQF_TRY(fit_candidate(&s, &seed, (eqf_proposal){.needs_multistart = true}));
        EQF_TRY(descend(&s));
    }
    if (isinf(s.current.entry.score))
        return EQF_OK;
    eqf_candidate known; /* a descent never drops the last term */
    EQF_TRY(eqf_copy_candidate(&known, &s.current.candidate, false, scratch));
    for (size_t e = 0; e < known.equation_count; e++)
        known.equations[e].term_count *= !known.equations[e].known;
    return reuse_fit(&s, &known)
               ? EQF_OK
               : fit_candidate(&s, &known, (eqf_proposal){.warm_start = s.current.entry.shooting_estimate});
}

const eqf_search_ops eqf_known_shooting_search = {
    .name = "shooting",
    .propose_models = complete_known_equations,
    .budget_fraction = 1,
};
