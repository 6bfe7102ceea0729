/* Screening chooses each equation's leading term, which takes the role of the time derivative. The searches, the
 * archive and the answer are then those of any PDE. A second equation with another leading term is a rival. */
#include "api/discover_steady.h"
#include "api/discovery_problem.h"
#include "api/discovery_tasks.h"
#include "api/prior_knowledge.h"
#include "api/search_schedule.h"
#include "base/thresholds.h"
#include "estimate/initial_guess.h"
#include "search/sparse/sparse_regression.h"
#include "search/steady/leading_terms.h"
#include "search/steady/source_search.h"
#include "search/trees/tree_method.h"
#include "selection/evidence.h"
#include "selection/smooth_field_model.h"
#include "selection/verdict.h"
#include "weakform/units.h"

typedef struct {
    eqf_discovery *discovery;
    eqf_dataset *data;
    eqf_dictionary dictionary;
    eqf_candidate known;
    eqf_leading_terms *leading_terms;  /* [field]; empty for an input, and for a field with a known equation */
    const eqf_leading_term **selected; /* [field] */
} steady_search;

static eqf_status check_options(const eqf_discovery *d)
{
    const eqf_search_ops *search = d->selection.search;
    EQF_TRY(eqf_check_discovery_options(&d->options));
    if (d->options.time_order || d->options.dimensionless)
        return EQF_FAIL(EQF_BAD_CALL, "--order and --dimensionless require a time column");
    if (search->propose_models != eqf_subset_search.propose_models &&
        search->propose_models != eqf_tree_search.propose_models)
        return EQF_FAIL(EQF_BAD_CALL, "method %s requires a time column; use auto, subset, stlsq, lasso or trees",
                        search->name);
    return EQF_OK;
}

static const eqf_candidate_equation *find_known_equation(const steady_search *s, size_t field)
{
    for (size_t e = 0; e < s->known.equation_count; e++)
        if (s->known.equations[e].field == field)
            return &s->known.equations[e];
    return NULL;
}

/* Its equations have the selected leading terms. */
static eqf_status create_selector(eqf_model_selector **out, const steady_search *s)
{
    eqf_discovery *d = s->discovery;
    EQF_NEW(eqf_candidate, model_template, 1, d->arena);
    *model_template = (eqf_candidate){.named_parameters = s->known.named_parameters,
                                      .named_parameter_count = s->known.named_parameter_count};
    for (size_t f = 0; f < s->data->field_count; f++)
        if (!s->data->fields[f].is_input)
            EQF_PUSH(model_template->equations, model_template->equation_count, d->arena,
                     s->selected[f] ? s->selected[f]->equation : *find_known_equation(s, f));
    eqf_selector_config config;
    EQF_TRY(
        eqf_configure_selector(&config, model_template, s->data, &d->options, d->selection.sparse_method, d->arena));
    config.dictionary_size = s->dictionary.count;
    for (size_t i = 0; i < s->dictionary.count; i++)
        eqf_update_max_orders(&config.max_orders, s->dictionary.terms[i].e, &s->data->variables);
    return eqf_create_model_selector(out, s->data, &config, d->arena);
}

static eqf_status initialize_search(steady_search *s)
{
    eqf_discovery *d = s->discovery;
    EQF_TRY(eqf_create_search_view(&d->data, d->data, d->arena));
    EQF_TRY(eqf_create_dataset_view(&s->data, d->data, d->arena));
    d->data = s->data;
    EQF_TRY(eqf_create_discovery_dictionary(&s->dictionary, s->data, &d->options, 0, d->arena));
    if (d->options.known)
        EQF_TRY_AT(
            eqf_parse_known_equations(&s->known, &(eqf_known_constraint){0}, d->options.known, s->data, d->arena), "%s",
            "--known");
    EQF_ALLOC(s->leading_terms, s->data->field_count, d->arena);
    EQF_ALLOC(s->selected, s->data->field_count, d->arena);
    for (size_t f = 0; f < s->data->field_count; f++) {
        if (!s->data->fields[f].is_input && !find_known_equation(s, f))
            EQF_TRY(eqf_list_leading_terms(&s->leading_terms[f], f, &s->dictionary, d->options.forbid,
                                           &s->data->variables, d->arena));
        s->selected[f] = s->leading_terms[f].items;
    }
    return EQF_OK;
}

/* The equation must hold, and not only because its leading term is as small as its noise. */
static bool is_satisfied(const eqf_leading_term *leading)
{
    return leading->screened.fit.is_noise_like &&
           (!leading->screened.equations->term_count ||
            leading->screened.fit.explained_fraction > EQF_MIN_EXPLAINED_FRACTION);
}

static bool is_short_equation(const eqf_leading_term *leading)
{
    return is_satisfied(leading) && leading->screened.equations->term_count <= EQF_MAX_SHORT_CONSTANTS;
}

/* Each field gets its shortest equation that holds. If another field has a short one and it has none, it is an input.
 */
static eqf_status select_leading_terms(steady_search *s)
{
    eqf_model_selector *selector;
    bool has_equation = s->known.equation_count;
    EQF_TRY(create_selector(&selector, s));
    for (size_t f = 0; f < s->data->field_count; f++) {
        eqf_leading_terms terms = s->leading_terms[f];
        EQF_TRY(eqf_screen_leading_terms(terms, selector, &s->dictionary, s->discovery->arena));
        for (size_t k = 1; k < terms.count; k++)
            if (is_satisfied(&terms.items[k]) &&
                (!is_satisfied(s->selected[f]) || terms.items[k].length < s->selected[f]->length - 1e-9))
                s->selected[f] = &terms.items[k];
        has_equation |= terms.count && is_short_equation(s->selected[f]);
    }
    for (size_t f = 0; has_equation && f < s->data->field_count; f++)
        if (s->selected[f] && !is_short_equation(s->selected[f]))
            s->data->fields[f].is_input = true, s->selected[f] = NULL;
    return EQF_OK;
}

/* A second derivative of a source is the truncation error of the solver that made the data, sooner than physics. */
static eqf_status exclude_input_curvature(eqf_dictionary *dictionary, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    for (size_t f = 0; f < data->field_count; f++)
        for (const char *axis = data->variables.axes + 1; data->fields[f].is_input && *axis; axis++)
            EQF_TRY(eqf_exclude_dictionary_terms(
                dictionary, eqf_format(scratch, "%s_%c%c*...", data->variables.fields[f], *axis, *axis),
                &data->variables));
    return EQF_OK;
}

static eqf_status create_task(const steady_search *s)
{
    eqf_discovery *d = s->discovery;
    eqf_discovery_problem problem = {.dictionary = s->dictionary};
    EQF_CLONE(problem.dictionary.terms, s->dictionary.terms, s->dictionary.count, d->arena);
    EQF_TRY(create_selector(&problem.selector, s));
    for (size_t f = 0; f < s->data->field_count; f++)
        if (!s->data->fields[f].is_input)
            eqf_restrict_dictionary(&problem.dictionary,
                                    s->selected[f] ? s->selected[f]
                                                   : &(eqf_leading_term){.equation = *find_known_equation(s, f)});
    if (!d->options.dictionary)
        EQF_TRY(exclude_input_curvature(&problem.dictionary, s->data));
    d->selectors[0] = problem.selector;
    EQF_TRY(eqf_initialize_task(d, problem));
    d->archive.selector_count = d->task_count = 1;
    return EQF_OK;
}

/* A field that the sources leave as irregular as a random one is not worth the trees. */
static eqf_status run_searches(const eqf_discovery *d)
{
    EQF_SET_OPERATION_BUDGET(eqf_get_remaining_budget(d));
    EQF_TRY(eqf_run_search(d->selection.search, d->tasks));
    if (!d->selection.is_automatic)
        return EQF_OK;
    double null_difference;
    EQF_TRY(eqf_run_search_if_applicable(&eqf_source_search, d->tasks));
    EQF_TRY(eqf_compare_with_smooth_field(&null_difference, d->tasks->selector,
                                          eqf_get_best_candidate(d->tasks->selector)));
    return null_difference > 0 ? eqf_run_search_if_applicable(&eqf_tree_search, d->tasks) : EQF_OK;
}

/* The rivals of equation e may use its closed forms. */
static eqf_status screen_rivals(const steady_search *s, const eqf_archive_entry *answer, size_t e)
{
    eqf_arena *arena = s->discovery->arena;
    const eqf_candidate_equation *equation = &answer->candidate->equations[e];
    eqf_dictionary dictionary = {0};
    for (size_t i = 0; i < s->dictionary.count + equation->term_count; i++) {
        eqf_term term = i < s->dictionary.count ? s->dictionary.terms[i] : equation->terms[i - s->dictionary.count];
        EQF_TRY(eqf_bind_term(&term, &(eqf_term){term.e, term.forms, term.form_count, term.penalty}, answer->candidate,
                              &s->data->variables, arena));
        EQF_TRY(eqf_add_dictionary_term(&dictionary, term, arena));
    }
    return dictionary.count > s->dictionary.count
               ? eqf_screen_leading_terms(s->leading_terms[equation->field], answer->selector, &dictionary, arena)
               : EQF_OK;
}

/* The data satisfy both equations, so only the prior orders them. Adds each rival's odds to *odds. */
static eqf_status add_rivals(double *odds, eqf_model *model, const steady_search *s, const eqf_archive_entry *answer,
                             size_t e)
{
    const eqf_candidate_equation *equation = &answer->candidate->equations[e];
    eqf_leading_terms terms = s->leading_terms[equation->field];
    double length;
    EQF_TRY(screen_rivals(s, answer, e));
    EQF_TRY(eqf_compute_steady_length(&length, equation, &s->data->variables));
    for (size_t k = 0; k < terms.count; k++) {
        const eqf_leading_term *rival = &terms.items[k];
        double difference = 2 * (rival->length - length);
        eqf_equation exported;
        if (rival == s->selected[equation->field] || !is_satisfied(rival) || difference > EQF_MAX_SCORE_DIFFERENCE)
            continue;
        EQF_TRY(eqf_export_candidate_equation(&exported, &rival->screened, 0, s->data, &model->arena));
        EQF_PUSH(model->equations[e].alternatives, model->equations[e].alternative_count, &model->arena,
                 (eqf_alternative_model){exported.rhs, difference});
        *odds += eqf_compute_odds(difference);
    }
    return EQF_OK;
}

static eqf_status complete_verdict(eqf_model *model, const steady_search *s, const eqf_archive_entry *answer)
{
    double rival_odds = 0, null_difference;
    for (size_t e = 0; model->verdict >= EQF_AMBIGUOUS && e < answer->candidate->equation_count; e++)
        EQF_TRY(add_rivals(&rival_odds, model, s, answer, e));
    EQF_TRY(eqf_compare_with_smooth_field(&null_difference, answer->selector, answer->candidate));
    double probability = 1 / (1 / eqf_model_probability(model) + rival_odds + eqf_compute_odds(null_difference));
    json_object_set_new(model->details, "probability", eqf_create_json_number(probability));
    /* The boundary values are fitted, so even a false equation reproduces most of a smooth field. */
    bool is_distant =
        model->verdict == EQF_APPROXIMATE && pow(eqf_model_simulation_error(model), 2) > EQF_MAX_UNEXPLAINED_FRACTION;
    if (null_difference < 0 || is_distant)
        eqf_record_failed_conditions(model, EQF_NOT_PREDICTIVE,
                                     "no equation describes the data better than a smooth random field does.");
    else if (probability < EQF_MIN_PROBABILITY && !(model->failed_conditions & EQF_FORM_NOT_UNIQUE))
        eqf_record_failed_conditions(model, EQF_FORM_NOT_UNIQUE,
                                     "it fits down to the noise, but a field with so few modes obeys other equations "
                                     "too. Runs with other boundary values or sources would tell them apart.");
    return EQF_OK;
}

eqf_status eqf_discover_steady(eqf_model *model, const eqf_dataset *data, const eqf_discover_options *options)
{
    EQF_BEGIN_CALL(&options->progress, options->time_limit);
    EQF_SCRATCH(scratch);
    steady_search s = {0};
    eqf_archive_entry answer;
    EQF_TRY(eqf_create_discovery(&s.discovery, data, options, false, scratch));
    eqf_discovery *d = s.discovery;
    EQF_TRY(check_options(d));
    EQF_TRY(initialize_search(&s));
    EQF_TRY(select_leading_terms(&s));
    EQF_TRY(create_task(&s));
    EQF_TRY(run_searches(d));
    EQF_TRY(eqf_store_answer(model, &answer, d));
    if (!d->selection.is_automatic && model->verdict == EQF_IDENTIFIED) { /* the searches of `auto` seek rivals */
        EQF_TRY(eqf_select_method(&d->selection, &(eqf_discover_options){0}));
        eqf_set_sparse_method(d->tasks->selector, d->selection.sparse_method);
        d->tasks->is_user_selected = false;
        EQF_TRY(run_searches(d));
    }
    EQF_TRY(eqf_record_rivals(model, &answer, eqf_is_stop_requested(), d));
    EQF_TRY(complete_verdict(model, &s, &answer));
    return eqf_add_units(model, data, false);
}
