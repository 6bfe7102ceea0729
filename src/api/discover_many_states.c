#include "api/discover_many_states.h"
#include "api/discovery_problem.h"
#include "api/simulation_check.h"
#include "base/thresholds.h"
#include "expr/grammar.h"
#include "search/hidden/hidden_search.h"
#include "search/koopman/quadrature_correction.h"
#include "search/null_models.h"
#include "search/sparse/sparse_regression.h"
#include "search/sparse/term_screening.h"
#include "selection/dynamics_notes.h"
#include "selection/evidence.h"
#include "selection/verdict.h"
#include "weakform/units.h"
#include "model/covariance.h"

/* From MIN_FIELD_COUNT on, the default dictionary has no products. Shorter runs are snapshots for the Koopman search.
 */
enum { MIN_FIELD_COUNT = 17, MIN_RUN_LENGTH = 20 };
/* The operation budget of an equation, and of one whose screened terms explain little. */
enum { OPERATION_BUDGET = 40000000, SMALL_OPERATION_BUDGET = 200000 };

typedef struct {
    eqf_model *model; /* its one equation; NULL for an input */
    double probability;
    /* The best rival of equal size in the other family, polynomial or trigonometric; it has no equation if none fits.
     */
    eqf_model *rival;
    double rival_probability;
    bool is_trigonometric;
} equation_result;

typedef struct {
    const eqf_dataset *data; /* the search view */
    eqf_discover_options options;
    int time_order;
    eqf_term_screen *screen;
    equation_result *results; /* [field] */
    size_t first_field;       /* of the current batch */
} system_search;

bool eqf_has_many_states(const eqf_dataset *data, const eqf_discover_options *options)
{
    return data->axis_count == 1 && data->field_count >= MIN_FIELD_COUNT && !data->is_node_view &&
           eqf_get_max_axis_length(data, 0) >= MIN_RUN_LENGTH && !eqf_has_few_snapshots(data) &&
           !(options->method && strcmp(options->method, "auto") != 0) && !options->threshold && !options->penalty &&
           !options->dictionary && !options->dimensionless && !options->known && !options->bounds &&
           !options->per_run && !eqf_requires_hidden_search(options);
}

/* The state `field`, and the other fields of `terms` as inputs. */
static eqf_status create_equation_view(eqf_dataset **out, const eqf_dataset *data, size_t field,
                                       const eqf_expr *const *terms, size_t term_count, eqf_arena *arena)
{
    eqf_strings names = {0};
    EQF_PUSH(names.items, names.count, arena, data->variables.fields[field]);
    for (size_t i = 0; i < term_count; i++)
        EQF_TRY(eqf_collect_symbols(&names, terms[i], arena));
    EQF_TRY(eqf_create_dataset_view(out, data, arena));
    eqf_dataset *view = *out;
    view->variables.fields = names.items, view->variables.field_count = view->field_count = names.count;
    for (eqf_run *run = view->runs; run < view->runs + view->run_count; run++) {
        EQF_ALLOC(run->values, names.count, arena);
        EQF_ALLOC(run->weights, names.count, arena);
    }
    for (size_t k = 0; k < names.count; k++) {
        size_t f = eqf_find_string(data->variables.fields, data->field_count, names.items[k]);
        view->fields[k] = data->fields[f], view->fields[k].is_input = k > 0;
        for (size_t r = 0; r < view->run_count; r++)
            view->runs[r].values[k] = data->runs[r].values[f], view->runs[r].weights[k] = data->runs[r].weights[f];
    }
    return EQF_OK;
}

/* Adds the screened terms. Each input of a term was chosen among all fields of the system, which lengthens its code. */
static eqf_status complete_dictionary(eqf_dictionary *dictionary, const system_search *s, const eqf_dataset *view,
                                      const eqf_expr *const *terms, size_t term_count, eqf_arena *arena)
{
    const eqf_grammar *grammar;
    EQF_TRY(eqf_load_grammar(&grammar));
    double input_length =
        eqf_compute_field_length(grammar, &s->data->variables) - eqf_compute_field_length(grammar, &view->variables);
    for (size_t i = 0; i < term_count; i++) {
        eqf_term term;
        EQF_TRY(eqf_create_term(&term, terms[i], &view->variables, arena));
        EQF_TRY(eqf_add_dictionary_term(dictionary, term, arena));
    }
    for (eqf_term *term = dictionary->terms; term < dictionary->terms + dictionary->count; term++)
        for (size_t f = 1; f < view->field_count; f++)
            term->penalty += eqf_has_field(term->e, f, &view->variables) ? 2 * input_length : 0;
    return eqf_remove_forbidden_terms(dictionary, s->options.forbid, &s->data->variables);
}

/* Noisy inputs act as process noise, so some combination of many unrelated series follows any random walk. An equation
 * that loses to a random walk is replaced by 0. */
static eqf_status compare_with_null_model(eqf_model *model, eqf_model_selector *selector)
{
    EQF_SCRATCH(scratch);
    eqf_archive archive = {selector->data, .selectors = (const eqf_model_selector *[]){selector}, .selector_count = 1,
                           .arena = scratch};
    eqf_search_task task = {selector->data, .selector = selector, .archive = &archive, .arena = scratch};
    eqf_archive_entries ranked;
    EQF_TRY(eqf_null_model_search.propose_models(&eqf_null_model_search, &task));
    EQF_TRY(eqf_rank_archive(&ranked, &archive, scratch));
    if (!ranked.count || !ranked.items->is_random_walk)
        return EQF_OK;
    eqf_record_failed_conditions(model, EQF_NOT_PREDICTIVE, EQF_NO_EQUATION_REASON);
    model->equations->rhs = eqf_number(0, &model->arena);
    model->equations->term_count = model->equations->alternative_count = 0;
    return EQF_CHECK_ARENA(&model->arena);
}

/* Among nearly collinear products, the selector's own screening can miss the support that the first one found. */
static eqf_status refine_screened_terms(const eqf_discovery_problem *problem, eqf_screened_terms screened,
                                        eqf_arena *arena)
{
    eqf_candidate candidate;
    eqf_support support = {0};
    for (size_t i = 0; i < screened.count; i++) {
        size_t index = eqf_find_dictionary_term(&problem->dictionary, screened.terms[i]);
        support = index < problem->dictionary.count ? eqf_add_support_column(support, index) : support;
    }
    EQF_TRY(eqf_copy_candidate(&candidate, problem->selector->config.model_template, false, arena));
    EQF_TRY(eqf_set_equation_terms(candidate.equations, problem->dictionary.terms, support, NULL, arena));
    EQF_TRY(eqf_estimate_candidate(problem->selector, &candidate));
    return eqf_run_local_search(problem->selector, &problem->dictionary, "screening");
}

static bool is_trigonometric(const eqf_candidate *candidate)
{
    bool has_call = false;
    for (size_t i = 0; i < candidate->equations->term_count; i++)
        has_call |= eqf_has_call(candidate->equations->terms[i].e, eqf_find_function("sin")) ||
                    eqf_has_call(candidate->equations->terms[i].e, eqf_find_function("cos"));
    return has_call;
}

static eqf_status store_rival(equation_result *out, const eqf_model_selector *selector)
{
    const eqf_candidate_set *set = eqf_get_active_candidate_set(selector);
    const eqf_candidate *rival = NULL;
    out->is_trigonometric = is_trigonometric(set->best);
    for (size_t i = 0; i < set->count; i++) {
        const eqf_candidate *other = set->items[i];
        if (other->fit.is_noise_like && is_trigonometric(other) != out->is_trigonometric &&
            other->equations->term_count == set->best->equations->term_count &&
            other->score < (rival ? rival->score : set->best->score + EQF_MAX_SCORE_DIFFERENCE))
            rival = other;
    }
    if (!rival || out->model->verdict < EQF_AMBIGUOUS)
        return EQF_OK;
    out->rival_probability = out->probability * eqf_compute_odds(rival->score - set->best->score);
    return eqf_store_candidate(out->rival, selector, rival);
}

static eqf_status select_equation(equation_result *out, const system_search *s, size_t field)
{
    EQF_SCRATCH(scratch);
    eqf_screened_terms screened;
    eqf_dataset *view;
    eqf_discovery_problem problem;
    EQF_TRY(eqf_screen_terms(&screened, s->screen, field, scratch));
    bool is_promising = screened.explained_fraction > EQF_MIN_EXPLAINED_FRACTION;
    EQF_SET_OPERATION_BUDGET(is_promising ? OPERATION_BUDGET : SMALL_OPERATION_BUDGET);
    EQF_TRY(create_equation_view(&view, s->data, field, screened.terms, screened.count, scratch));
    EQF_TRY(eqf_create_discovery_problem(&problem, view, &s->options, &eqf_best_subset, s->time_order, false, NULL,
                                         scratch));
    EQF_TRY(complete_dictionary(&problem.dictionary, s, view, screened.terms, screened.count, scratch));
    EQF_TRY(eqf_select_model(problem.selector, &problem.dictionary, "screening"));
    if (is_promising && eqf_compute_verdict(problem.selector) < EQF_AMBIGUOUS)
        EQF_TRY(refine_screened_terms(&problem, screened, scratch));
    out->probability = eqf_compute_best_probability(eqf_get_active_candidate_set(problem.selector));
    EQF_TRY(eqf_store_selection_result(out->model, problem.selector));
    EQF_TRY(compare_with_null_model(out->model, problem.selector));
    return store_rival(out, problem.selector);
}

static eqf_status create_result(equation_result *out, eqf_arena *arena)
{
    *out = (equation_result){0};
    EQF_TRY(eqf_create_model(&out->model));
    EQF_TRY(eqf_register_cleanup(arena, out->model, eqf_release_model));
    EQF_TRY(eqf_create_model(&out->rival));
    return eqf_register_cleanup(arena, out->rival, eqf_release_model);
}

static bool is_settled(const system_search *s, size_t field)
{
    return s->data->fields[field].is_input || s->results[field].model->verdict >= EQF_AMBIGUOUS;
}

/* An equation of a further time order replaces the first only if it fits down to the noise. */
static eqf_status search_equation(void *context, size_t index)
{
    const system_search *s = context;
    size_t field = s->first_field + index;
    EQF_SCRATCH(scratch);
    equation_result result, *previous = &s->results[field];
    if (is_settled(s, field) || eqf_is_stop_requested())
        return EQF_OK;
    EQF_TRY(create_result(&result, scratch));
    eqf_status status = select_equation(&result, s, field);
    if (status == EQF_OK && (!previous->model->equation_count || result.model->verdict >= EQF_AMBIGUOUS)) {
        eqf_swap_models(previous->model, result.model), eqf_swap_models(previous->rival, result.rival);
        result.model = previous->model, result.rival = previous->rival, *previous = result;
    }
    return status == EQF_NO_MEMORY || (!previous->model->equation_count && !eqf_is_stop_requested()) ? status : EQF_OK;
}

static eqf_status search_equations(system_search *s, int time_order, const eqf_progress *progress)
{
    EQF_SCRATCH(scratch);
    size_t count = s->data->field_count, batch_size = 8 * eqf_get_thread_count();
    s->time_order = time_order;
    EQF_TRY(eqf_create_term_screen(&s->screen, s->data, time_order, scratch));
    for (s->first_field = 0; s->first_field < count; s->first_field += batch_size) {
        eqf_report_progress(progress, "searching", (double)s->first_field / (double)count);
        EQF_TRY(eqf_run_parallel(EQF_MIN(batch_size, count - s->first_field), search_equation, s));
    }
    return EQF_OK;
}

static eqf_status append_equation(eqf_model *model, json_t *front, eqf_model *part)
{
    EQF_PUSH(model->equations, model->equation_count, &model->arena, part->equations[0]);
    json_array_extend(front, json_object_get(part->details, "front"));
    if (part->failed_conditions && part->verdict != EQF_NONE)
        eqf_record_failed_conditions(model, part->failed_conditions,
                                     eqf_format(&model->arena, "for %s, %s", part->equations->field, part->reason));
    eqf_merge_arenas(&model->arena, &part->arena);
    return EQF_OK;
}

static eqf_status append_open_equation(eqf_model *model, const char *field)
{
    eqf_record_failed_conditions(model, EQF_RESIDUAL_ABOVE_NOISE,
                                 "the search was stopped before some equations, which end in '...'.");
    EQF_PUSH(
        model->equations, model->equation_count, &model->arena,
        (eqf_equation){eqf_format(&model->arena, "%s", field), 1, eqf_number(0, &model->arena), .is_incomplete = true});
    return EQF_OK;
}

/* Over a small range a sine is a cubic, and one equation may not tell them apart. The units of a large system are
 * alike, so the equations in doubt are taken to share one family, and pool their evidence for it. Returns the
 * probability of the family. */
static double choose_family(const system_search *s)
{
    double log_odds = 0; /* of the trigonometric family */
    equation_result *end = s->results + s->data->field_count;
    bool has_rival = false;
    for (const equation_result *r = s->results; r < end; r++)
        if (r->rival->equation_count)
            log_odds += (r->is_trigonometric ? 1 : -1) * log(r->probability / r->rival_probability), has_rival = true;
    for (equation_result *r = s->results; r < end; r++) {
        if (r->rival->equation_count && r->is_trigonometric != (log_odds > 0))
            eqf_swap_models(r->model, r->rival);
        r->probability += r->rival_probability;
    }
    return has_rival ? 1 / (1 + exp(-fabs(log_odds))) : 1;
}

/* The equations are estimated independently, so their probabilities multiply. */
static eqf_status join_equations(eqf_model *model, const system_search *s)
{
    const eqf_dataset *data = s->data;
    json_t *front = json_array();
    size_t predictive_count = 0, searched_count = 0;
    double probability = choose_family(s), misfit = 0;
    json_object_set_new(model->details, "front", front);
    eqf_record_failed_conditions(model, 0, "it fits down to the noise, and no rival comes close.");
    for (size_t f = 0; f < data->field_count; f++) {
        if (data->fields[f].is_input) {
            EQF_PUSH(model->inputs.items, model->inputs.count, &model->arena,
                     eqf_format(&model->arena, "%s", data->variables.fields[f]));
            continue;
        }
        if (!s->results[f].model->equation_count) {
            EQF_TRY(append_open_equation(model, data->variables.fields[f]));
            continue;
        }
        probability *= s->results[f].probability;
        predictive_count += s->results[f].model->verdict != EQF_NONE, searched_count++;
        misfit += json_number_value(json_object_get(s->results[f].model->details, "misfit"));
        EQF_TRY(append_equation(model, front, s->results[f].model));
    }
    if (probability < EQF_MIN_PROBABILITY)
        eqf_record_failed_conditions(model, EQF_FORM_NOT_UNIQUE, "it fits down to the noise, but so does a rival.");
    if (!predictive_count)
        EQF_TRY(eqf_check_cancellation());
    if (!predictive_count)
        eqf_record_failed_conditions(model, EQF_NOT_PREDICTIVE, EQF_NO_EQUATION_REASON);
    else if (predictive_count < searched_count)
        eqf_record_failed_conditions(model, EQF_RESIDUAL_ABOVE_NOISE, "some fields follow a law, but not all of them.");
    model->summary = eqf_format(&model->arena, "%s", data->summary), model->method = "screening";
    eqf_store_measurement_noise(model, data);
    json_object_set_new(model->details, "misfit", eqf_create_json_number(misfit / (double)searched_count));
    json_object_set_new(model->details, "probability", eqf_create_json_number(probability));
    return eqf_describe_dataset(model, data);
}

eqf_status eqf_discover_many_states(eqf_model *model, const eqf_dataset *data, const eqf_discover_options *options)
{
    EQF_BEGIN_CALL(&options->progress, options->time_limit);
    EQF_SCRATCH(scratch);
    system_search s = {.options = *options};
    eqf_simulation_score score = {.error = NAN};
    bool is_complete = true;
    s.options.progress = (eqf_progress){0};
    EQF_TRY(eqf_discover_check(options));
    EQF_TRY(eqf_check_discovery_options(options));
    EQF_TRY(eqf_create_search_view(&s.data, data, scratch));
    EQF_ALLOC(s.results, data->field_count, scratch);
    for (size_t f = 0; f < data->field_count; f++)
        EQF_TRY(create_result(&s.results[f], scratch));
    EQF_TRY(search_equations(&s, options->time_order ? options->time_order : 1, &options->progress));
    for (size_t f = 0; f < data->field_count; f++)
        is_complete &= is_settled(&s, f);
    if (!is_complete && !options->time_order && !eqf_is_stop_requested() &&
        search_equations(&s, 2, &options->progress) == EQF_NO_MEMORY)
        return EQF_NO_MEMORY;
    EQF_TRY(join_equations(model, &s));
    if (model->verdict != EQF_NONE && !eqf_is_stop_requested())
        EQF_TRY(eqf_score_by_simulation(&score, model, data, NULL, scratch));
    EQF_TRY(eqf_record_simulation_score(model, &score));
    return eqf_add_units(model, data, false);
}
