#include "search/hidden/hidden_search.h"
#include "estimate/system_fit.h"
#include "search/hidden/beam_search.h"
#include "search/hidden/seeds.h"
#include "selection/proposal.h"
#include "selection/verdict.h"

enum {
    SUBSET_SAMPLES = 500, /* without a varying input; a free run of a driven system is cheaper and needs more */
    DRIVEN_SUBSET_SAMPLES = 1400,
    LARGE_SUBSET_SAMPLES = 5000,
    MAX_SMALL_SAMPLES = 150,
    MAX_INPUTS = 6,
    SEARCH_WIDTH = 8,
    MAX_EXACT_PROPOSALS = 3,
    MAX_PROPOSALS = 5,
    MAX_DIFFUSION_SEEDS = 3,
    MAX_PROPOSAL_SAMPLES = 250000, /* over all the proposals of one search */
    FINAL_ITERATIONS = 12,
    FINAL_FILTER_ITERATIONS = 1,
};
/* The operations of one beam search. */
static const double SEARCH_OPERATIONS = 1.2e8;
/* Its fraction once a model is within the sensor's error, or a short one fits. Only an exact or a shorter structure can
 * then win, and those are found early. */
static const double EXACT_ONLY_FRACTION = 0.25;
/* Polynomials explain this much of the rates of a closed system, even if its terms are other functions. */
static const double MIN_CLOSED_FRACTION = 0.99;
/* The proposals are chosen more cautiously than the search's path: correlated residuals count as few measurements. */
static const double MIN_FINAL_MEASUREMENTS = 220;
/* A free run must explain half of the variance. */
static const double MAX_PROPOSED_ERROR = M_SQRT1_2;
/* A rival of an exact structure is proposed if its cost is within this. */
static const double RIVAL_COST = 14;
/* A free run that misses more than this fraction of the standard deviation may have lost the phase. */
static const double MAX_TRACKED_ERROR = 0.3;
/* A residual variance within this factor of the noise may be that of noisy inputs. */
static const double MAX_NOISE_MISFIT = 2;

/* The least initial guess of a diffusion, as a fraction of what would drive the state by itself. */
static const double MIN_DIFFUSION = 0.05;

typedef struct {
    const eqf_search_task *task;
    eqf_data_subset subset, *all;
    eqf_structure_list seeds;
    bool may_decimate, is_solved;
    eqf_arena *arena;
} hidden_search;

static const char *describe_states(const eqf_structure *s, eqf_arena *arena)
{
    static const char *const numbers[] = {"No", "One", "Two", "Three"};
    const char *names[EQF_MAX_COMPONENTS];
    size_t count = 0, highest = 0;
    for (size_t state = 0; state < s->state_count; state++) {
        highest = s->orders[state] > s->orders[highest] ? state : highest;
        if (eqf_find_state_output(s, state) == EQF_MAX_OUTPUTS && !s->names[state])
            names[count++] = eqf_get_state_name(s, state, arena);
    }
    if (count)
        return eqf_format(
            arena,
            "%s unmeasured state%s (%s) %s inferred. %s form is not unique: a change of variables, such as "
            "another scale or offset, predicts the same measurements.",
            count < EQF_COUNT(numbers) ? numbers[count] : "Several", count > 1 ? "s" : "",
            eqf_join_strings(names, count, ", ", arena), count > 1 ? "were" : "was", count > 1 ? "Their" : "Its");
    return s->orders[highest] < 3 ? NULL
                                  : eqf_format(arena,
                                               "The equation of %s has order %d, so the system has unmeasured states. "
                                               "Their form is not unique, and the derivatives stand for them.",
                                               eqf_get_state_name(s, highest, arena), s->orders[highest]);
}

/* The answer has numbers in place of the free constants, also in its initial values. */
static eqf_status annotate_form(const eqf_structure_fit *fit)
{
    const eqf_structure *s = &fit->structure;
    eqf_arena *arena = &fit->form->arena;
    const char *note = describe_states(s, arena);
    if (eqf_count_excess_terms(s))
        fit->form->failed_conditions = EQF_FORM_NOT_UNIQUE,
        fit->form->reason = "it fits down to the noise, but so many terms would imitate other forms too.";
    if (fit->estimate.stage == EQF_DIFFUSION_STAGE && s->component_count > s->subset->output_count)
        fit->form->failed_conditions = EQF_FORM_NOT_UNIQUE,
        fit->form->reason =
            "it fits down to the noise, but process noise that is not measured directly can stand for further states.";
    for (const eqf_structure_term *term = s->terms; term < s->terms + s->term_count; term++)
        if (term->equation >= EQF_INITIAL_EQUATION)
            json_object_set_new(json_object_get(fit->form->details, "start"),
                                eqf_get_state_name(s, term->equation - EQF_INITIAL_EQUATION, arena),
                                json_string(eqf_print_expr(eqf_scale(term->coefficient, term->e, arena), 0, arena)));
    return eqf_add_model_notes(fit->form, (eqf_strings){&note, note != NULL});
}

typedef struct {
    const eqf_search_node *node;
    eqf_structure_fit *fit;
} final_fit;

/* A structure near the noise gets the stages of `fit`. Any other stays a free run, whose error decides. */
static eqf_status fit_all_data(void *context, size_t index)
{
    const final_fit *f = (const final_fit *)context + index;
    const eqf_system_estimate *source = &f->node->fit.estimate;
    eqf_system_estimate *e = &f->fit->estimate;
    bool is_free_run = source->stage == EQF_OUTPUT_ERROR_STAGE;
    EQF_TRY(eqf_fit_structure(f->fit, source->stage, is_free_run ? FINAL_ITERATIONS : FINAL_FILTER_ITERATIONS,
                              source->inflation));
    if (isfinite(e->deviance) && (!is_free_run || e->misfit < MAX_NOISE_MISFIT))
        EQF_TRY(eqf_finish_estimate(e, true, &f->fit->form->arena));
    if (!isfinite(e->deviance))
        return EQF_OK;
    eqf_update_structure(f->fit, e->values);
    return annotate_form(f->fit);
}

static bool is_near_noise(const eqf_search_node *node)
{
    return node->is_exact ||
           (node->fit.estimate.stage == EQF_OUTPUT_ERROR_STAGE && node->fit.estimate.misfit < MAX_NOISE_MISFIT);
}

/* The best node and its near rivals. */
static size_t select_rivals(const eqf_search_node **out, const eqf_beam_search *beam, size_t max_count)
{
    size_t count = 0;
    for (; count < EQF_MIN(beam->node_count, max_count) && beam->nodes[count]->cost < beam->nodes[0]->cost + RIVAL_COST;
         count++)
        out[count] = beam->nodes[count];
    return count;
}

/* The best node that is not too long, and the best of each smaller size. */
static size_t select_by_size(const eqf_search_node **out, const eqf_beam_search *beam, size_t max_count)
{
    size_t count = 0, size_limit = SIZE_MAX;
    for (size_t i = 0; i < beam->node_count && count < max_count && isfinite(beam->nodes[i]->cost); i++) {
        const eqf_search_node *node = beam->nodes[i];
        size_t size = eqf_count_printed_terms(&node->fit.structure);
        if (size < size_limit && (!count || node->fit.estimate.error < MAX_PROPOSED_ERROR) &&
            (is_near_noise(node) || beam->has_fixed_states || !eqf_count_excess_terms(&node->fit.structure)))
            out[count++] = node, size_limit = size;
    }
    return count;
}

static size_t select_nodes(const eqf_search_node **out, eqf_beam_search *beam, size_t max_count)
{
    eqf_rank_search_nodes(beam, MIN_FINAL_MEASUREMENTS);
    const eqf_search_node *best = eqf_get_best_node(beam);
    return best && best->is_exact ? select_rivals(out, beam, EQF_MIN(max_count, MAX_EXACT_PROPOSALS))
                                  : select_by_size(out, beam, max_count);
}

static eqf_status propose_nodes(hidden_search *h, const eqf_search_node *const *nodes, size_t count)
{
    eqf_archive *archive = h->task->archive;
    final_fit fits[MAX_PROPOSALS];
    for (size_t i = 0; i < count; i++) {
        fits[i].node = nodes[i];
        EQF_ALLOC(fits[i].fit, 1, archive->arena);
        EQF_TRY(eqf_create_proposal_form(&fits[i].fit->form, archive));
        EQF_TRY(eqf_copy_structure(&fits[i].fit->structure, &nodes[i]->fit.structure, h->all, archive->arena));
    }
    EQF_TRY(eqf_run_parallel(count, fit_all_data, fits));
    for (size_t i = 0; i < count; i++) {
        eqf_archive_entry entry;
        eqf_structure_fit *fit = fits[i].fit;
        EQF_TRY(eqf_propose_model(&entry, archive,
                                  &(eqf_proposal){fit->form, eqf_hidden_search.name, .estimate = &fit->estimate}));
        h->is_solved |= entry.is_noise_like && !eqf_count_excess_terms(&fit->structure);
    }
    return EQF_OK;
}

/* A node that is exact on the subset need not be so on all the data. Its rivals then matter less than smaller nodes,
 * which are left to the last call. */
static eqf_status propose_best_nodes(hidden_search *h, eqf_beam_search *beam, bool is_last)
{
    const eqf_search_node *nodes[MAX_PROPOSALS];
    bool is_free_run = beam->criterion.stage == EQF_OUTPUT_ERROR_STAGE;
    size_t max_count = EQF_MIN(is_free_run ? MAX_PROPOSALS : MAX_EXACT_PROPOSALS,
                               1 + MAX_PROPOSAL_SAMPLES / h->all->sample_count),
           count = select_nodes(nodes, beam, max_count);
    if (!count || (!nodes[0]->is_exact && !beam->has_fixed_states &&
                   (!is_free_run || nodes[0]->fit.estimate.error > MAX_PROPOSED_ERROR)))
        return EQF_OK;
    if (!nodes[0]->is_exact || !is_free_run || h->all->sample_count <= LARGE_SUBSET_SAMPLES)
        return propose_nodes(h, nodes, count);
    EQF_TRY(propose_nodes(h, nodes, 1));
    if (!h->is_solved)
        count = is_last ? select_by_size(nodes, beam, max_count) : 1;
    return propose_nodes(h, nodes + 1, count - 1);
}

static eqf_beam_search create_beam(const hidden_search *h, eqf_fit_stage stage)
{
    return (eqf_beam_search){h->task,
                             {.stage = stage},
                             .has_fixed_states = h->task->known || h->task->options->time_order,
                             .arena = h->arena};
}

/* Whether the archive's best model leaves less than this fraction of the standard deviation. */
static bool has_fit_within(const eqf_archive *archive, double max_error)
{
    return eqf_get_free_run_error(eqf_get_best_entry(archive)) < max_error;
}

/* Whether the archive's best model is a short delay equation that fits down to the noise. */
static bool has_short_delay_fit(const eqf_archive *archive)
{
    eqf_archive_entry best = eqf_get_best_entry(archive);
    return best.is_noise_like && best.estimate && best.estimate->model->system->has_delay &&
           eqf_is_short_model(best, eqf_count_outputs(archive->data));
}

static eqf_status run_beam(eqf_beam_search *beam, size_t width, double budget_fraction)
{
    if (has_fit_within(beam->task->archive, EQF_SENSOR_ERROR) || has_short_delay_fit(beam->task->archive))
        budget_fraction *= EXACT_ONLY_FRACTION;
    return eqf_run_beam_search(beam, width,
                               eqf_get_operation_count() + (uint64_t)(budget_fraction * SEARCH_OPERATIONS));
}

/* Appends the structures that `beam` would propose, on `subset`. */
static eqf_status add_best_structures(eqf_structure_list *out, eqf_beam_search *beam, const eqf_data_subset *subset,
                                      size_t max_count, eqf_arena *arena)
{
    const eqf_search_node *nodes[MAX_PROPOSALS];
    for (size_t i = 0, count = select_nodes(nodes, beam, max_count); i < count; i++) {
        eqf_structure s;
        EQF_TRY(eqf_copy_structure(&s, &nodes[i]->fit.structure, subset, arena));
        EQF_PUSH(out->items, out->count, arena, s);
    }
    return EQF_OK;
}

/* More samples show weaker terms, and those that only fitted the subset. Replaces `beam`. */
static eqf_status continue_on_larger_subset(eqf_beam_search *beam, hidden_search *h, size_t sample_count)
{
    eqf_structure_list seeds = {0};
    EQF_NEW(eqf_data_subset, subset, 1, h->arena);
    EQF_TRY(eqf_select_data_subset(subset, h->all->data, EQF_MIN(sample_count, LARGE_SUBSET_SAMPLES), h->may_decimate,
                                   h->arena));
    subset->interpolations = h->all->interpolations;
    EQF_TRY(add_best_structures(&seeds, beam, subset, eqf_get_best_node(beam)->is_exact ? 1 : MAX_PROPOSALS, h->arena));
    *beam = create_beam(h, beam->criterion.stage);
    EQF_TRY(eqf_add_search_seeds(beam, seeds));
    return run_beam(beam, 1, 0.5);
}

/* Whether the best node is good enough to be worth more samples. */
static bool is_promising(const eqf_beam_search *beam)
{
    const eqf_search_node *best = eqf_get_best_node(beam);
    return best && !best->fit.structure.subset->is_complete &&
           (best->is_exact ||
            (beam->criterion.stage == EQF_OUTPUT_ERROR_STAGE && best->fit.estimate.error < MAX_TRACKED_ERROR));
}

/* Tries each interpolation of the inputs on the best seed. Returns whether the choice has changed. */
static eqf_status select_interpolations(bool *has_changed, hidden_search *h, const eqf_search_node *node)
{
    eqf_system_estimate best = node->fit.estimate;
    const eqf_signature *signature = &best.model->system->signature;
    for (size_t k = 0; k < signature->variables.field_count * EQF_INTERPOLATION_COUNT; k++) {
        size_t field = k / EQF_INTERPOLATION_COUNT,
               column = eqf_find_measured_field(signature, field, best.model->data);
        eqf_interpolation interpolation = (eqf_interpolation)(k % EQF_INTERPOLATION_COUNT);
        if (signature->orders[field] != EQF_EXOGENOUS || interpolation == h->subset.interpolations[column] ||
            !eqf_varies_within_runs(h->subset.data, column))
            continue;
        eqf_system_estimate trial;
        EQF_NEW(eqf_observation_model, model, 1, h->arena);
        EQF_TRY(eqf_change_interpolation(model, best.model, field, interpolation, h->arena));
        EQF_TRY(eqf_transfer_estimate(&trial, &best, best.ranges, best.range_count, h->arena));
        trial.model = model;
        EQF_TRY(eqf_run_screening_stage(&trial, best.stage, FINAL_ITERATIONS, best.inflation, h->arena));
        if (eqf_is_better_interpolation(&trial, &best))
            best = trial, h->subset.interpolations[column] = interpolation, *has_changed = true;
    }
    return EQF_OK;
}

static eqf_status search_stage(eqf_beam_search *beam, hidden_search *h, eqf_fit_stage stage, double budget_fraction)
{
    bool has_changed = false;
    *beam = create_beam(h, stage);
    EQF_TRY(eqf_add_search_seeds(beam, h->seeds));
    if (eqf_get_best_node(beam) && h->subset.windows->stride == 1)
        EQF_TRY(select_interpolations(&has_changed, h, eqf_get_best_node(beam)));
    if (has_changed) {
        *beam = create_beam(h, stage);
        EQF_TRY(eqf_add_search_seeds(beam, h->seeds));
    }
    EQF_TRY(run_beam(beam, SEARCH_WIDTH, budget_fraction));
    if (is_promising(beam) && h->subset.resolved_count > h->subset.sample_count)
        EQF_TRY(continue_on_larger_subset(beam, h, h->subset.resolved_count));
    eqf_rank_search_nodes(beam, MIN_FINAL_MEASUREMENTS);
    bool is_last = !is_promising(beam) || !beam->nodes[0]->is_exact ||
                   2 * beam->nodes[0]->fit.structure.subset->sample_count > LARGE_SUBSET_SAMPLES;
    EQF_TRY(propose_best_nodes(h, beam, is_last));
    if (h->is_solved || is_last)
        return EQF_OK;
    EQF_TRY(continue_on_larger_subset(beam, h, LARGE_SUBSET_SAMPLES));
    return propose_best_nodes(h, beam, true);
}

/* The continuation's process noise may be real. The best structure of each arrangement of states restates it as a
 * diffusion, if it has a state that is not measured. */
static eqf_status search_with_diffusion(hidden_search *h, const eqf_beam_search *continuation)
{
    eqf_beam_search beam;
    h->seeds = (eqf_structure_list){0};
    for (size_t i = 0; i < continuation->node_count && h->seeds.count < MAX_DIFFUSION_SEEDS; i++) {
        eqf_structure s = continuation->nodes[i]->fit.structure;
        bool is_new = isfinite(continuation->nodes[i]->cost) && s.component_count > h->subset.output_count;
        for (size_t k = 0; k < h->seeds.count; k++)
            is_new &= memcmp(s.orders, h->seeds.items[k].orders, sizeof s.orders) != 0;
        if (!is_new)
            continue;
        EQF_TRY(eqf_copy_structure(&s, &s, &h->subset, h->arena));
        for (size_t state = 0; state < s.state_count; state++) {
            const eqf_component *rate = &s.components[eqf_get_first_component(&s, state + 1) - 1];
            s.diffusions[state] = fmax(rate->process_noise / sqrt(h->subset.interval),
                                       MIN_DIFFUSION * rate->stddev * sqrt(h->subset.frequency));
        }
        EQF_PUSH(h->seeds.items, h->seeds.count, h->arena, s);
    }
    return search_stage(&beam, h, EQF_DIFFUSION_STAGE, 0.25);
}

/* Fits the seeds that have only the outputs as states. In the best, the equation that needs the most process noise is
 * replaced by quadratic systems with a hidden state. `h` is a copy, whose seeds change. */
static eqf_status search_quadratic_systems(bool *is_solved, hidden_search h)
{
    eqf_beam_search beam = create_beam(&h, EQF_CONTINUATION_STAGE);
    for (eqf_structure *s = h.seeds.items; s < h.seeds.items + h.seeds.count; s++)
        if (s->component_count == h.subset.output_count && !eqf_count_hidden_states(s))
            EQF_TRY(eqf_add_search_seeds(&beam, (eqf_structure_list){s, 1}));
    if (!eqf_get_best_node(&beam))
        return EQF_OK;
    const eqf_structure *source = &beam.nodes[0]->fit.structure;
    const eqf_component *worst = source->components;
    for (const eqf_component *c = source->components; c < source->components + source->component_count; c++)
        worst = c->process_noise / c->stddev > worst->process_noise / worst->stddev ? c : worst;
    h.seeds = (eqf_structure_list){0};
    EQF_TRY(eqf_add_quadratic_seeds(&h.seeds, source, (size_t)(worst - source->components), h.arena));
    EQF_TRY(search_stage(&beam, &h, EQF_OUTPUT_ERROR_STAGE, 0.5));
    *is_solved = h.is_solved;
    return EQF_OK;
}

static eqf_status create_seeds(hidden_search *h)
{
    const eqf_search_task *task = h->task;
    int order = task->options->time_order;
    if (task->known)
        return eqf_add_known_seed(&h->seeds, &h->subset, task->known, order ? order : 1, h->arena);
    EQF_TRY(eqf_add_linear_seeds(&h->seeds, &h->subset, order, h->arena));
    for (size_t i = 0; order && i < h->seeds.count; i++)
        for (size_t j = 0; j < h->subset.output_count; j++)
            h->seeds.items[i].is_closed[EQF_OUTPUT_EQUATION + j] = true;
    if (order)
        return EQF_OK;
    EQF_TRY(eqf_add_regression_seeds(&h->seeds, &h->subset, h->arena));
    return eqf_add_archive_seeds(&h->seeds, &h->subset, task->archive, h->arena);
}

static eqf_status check_dataset(const eqf_dataset *data)
{
    size_t input_count = eqf_count_inputs(data);
    if (data->is_node_view)
        return EQF_FAIL(EQF_BAD_INPUT, "hidden states and orders above 2 are not searched on a graph; %s has one",
                        data->source);
    if (data->axis_count > 1)
        return EQF_FAIL(EQF_BAD_INPUT,
                        "hidden states and orders above 2 need data without space axes; it has the axes '%s'",
                        data->variables.axes);
    if (input_count > MAX_INPUTS || data->field_count - input_count > EQF_MAX_OUTPUTS ||
        input_count == data->field_count)
        return EQF_FAIL(EQF_BAD_INPUT,
                        "hidden states and orders above 2 need 1 to %d measured fields and at most %d inputs; the data "
                        "has %zu and %zu",
                        EQF_MAX_OUTPUTS, MAX_INPUTS, data->field_count - input_count, input_count);
    return EQF_OK;
}

/* The filter stays on the data however poor the model is, which a system needs that oscillates by itself. A free run is
 * cheaper, and is what an approximate model is judged by. */
static eqf_status propose_hidden_models(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = task->archive->data;
    hidden_search h = {task, .may_decimate = !task->known || !task->known->equations->is_discrete, .arena = scratch};
    eqf_beam_search first, second;
    (void)self;
    EQF_TRY(check_dataset(data));
    EQF_ALLOC(h.all, 1, task->archive->arena);
    EQF_TRY(eqf_select_data_subset(h.all, data, SIZE_MAX, h.may_decimate, task->archive->arena));
    size_t sample_count = h.all->has_varying_input ? DRIVEN_SUBSET_SAMPLES : SUBSET_SAMPLES;
    if (2 * h.all->resolved_count <= 3 * sample_count) /* a little more covers all the data */
        sample_count = EQF_MAX(sample_count, h.all->resolved_count);
    EQF_TRY(eqf_select_data_subset(&h.subset, data, sample_count, h.may_decimate, scratch));
    h.subset.interpolations = h.all->interpolations;
    EQF_TRY(create_seeds(&h));
    if (task->known && eqf_has_diffusion(task->known))
        return search_stage(&first, &h, EQF_DIFFUSION_STAGE, 1);
    bool starts_free = h.all->has_varying_input || h.all->sample_count <= MAX_SMALL_SAMPLES;
    EQF_TRY(search_stage(&first, &h, starts_free ? EQF_OUTPUT_ERROR_STAGE : EQF_CONTINUATION_STAGE,
                         h.all->has_varying_input ? 2 : 1));
    if (has_short_delay_fit(task->archive))
        return EQF_OK;
    if (!h.is_solved && !first.has_fixed_states)
        EQF_TRY(search_quadratic_systems(&h.is_solved, h));
    const eqf_search_node *best = eqf_get_best_node(&first);
    if (h.is_solved || !eqf_should_continue_search(task, "hidden states") ||
        (starts_free && best && (best->fit.estimate.error < MAX_TRACKED_ERROR || !h.all->has_varying_input)))
        return EQF_OK;
    EQF_TRY(add_best_structures(&h.seeds, &first, &h.subset, MAX_EXACT_PROPOSALS, scratch));
    EQF_TRY(search_stage(&second, &h, starts_free ? EQF_CONTINUATION_STAGE : EQF_OUTPUT_ERROR_STAGE, 0.5));
    bool is_white = !starts_free && best && best->fit.estimate.is_noise_like;
    return is_white && !eqf_get_best_entry(task->archive).is_noise_like &&
                   !has_fit_within(task->archive, MAX_TRACKED_ERROR)
               ? search_with_diffusion(&h, &first)
               : EQF_OK;
}

bool eqf_is_state_missing(const eqf_search_task *task)
{
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    return !best || best->fit.explained_fraction < MIN_CLOSED_FRACTION;
}

/* A long equation of second order may be the trace of a short system of first order, as may any on few samples. The
 * process noise of a driven system, or its long map, may be that of an omitted state, and so may any delay. */
static bool is_conclusive(eqf_archive_entry best, const eqf_dataset *data)
{
    const eqf_state_space_model *system = best.estimate ? best.estimate->model->system : NULL;
    bool is_short = eqf_is_short_model(best, eqf_count_outputs(data));
    if (best.candidate && best.candidate->equations->order == 2)
        return best.is_noise_like && is_short && eqf_count_samples(data) > MAX_SMALL_SAMPLES;
    if (system && system->has_delay && !system->is_discrete)
        return false;
    if (system && eqf_count_inputs(data))
        return best.is_noise_like && !system->noise_names.count && (is_short || !system->is_discrete);
    return best.is_noise_like;
}

/* Options that restrict the equations to given terms or to one order leave no room for other states. */
static bool is_hidden_search_applicable(const eqf_search_task *task)
{
    const eqf_discover_options *o = task->options;
    return task->data->axis_count == 1 && !o->known && !o->dictionary && !o->dimensionless && !o->bounds &&
           !o->time_order && !o->per_run && !is_conclusive(eqf_get_best_entry(task->archive), task->data);
}

const eqf_search_ops eqf_hidden_search = {
    .name = "hidden",
    .summary = "state-space models with unmeasured states, by local search from linear and regression seeds",
    .is_applicable = is_hidden_search_applicable,
    .propose_models = propose_hidden_models,
    .budget_fraction = 0.75,
};
