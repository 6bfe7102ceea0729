/* The probability of the answer among the archive's forms, and the conditions under which it is not unique. */
#include "api/discovery.h"
#include "api/fit_shooting.h"
#include "base/thresholds.h"
#include "search/trees/tree_method.h"
#include "selection/evidence.h"
#include "selection/shooting_evidence.h"
#include "selection/verdict.h"

#include <float.h>

static const char *describe_rival(const eqf_archive_entry *answer, const eqf_archive_entry *rival, eqf_arena *arena)
{
    if (!rival->store_model)
        return "it fits down to the noise, but so does a random process with no equation.";
    if (eqf_compute_score_difference(rival, answer) < 0)
        return "it fits down to the noise, but another search found a more probable rival.";
    if (rival->shooting_estimate && answer->form && rival->form->equations->order == answer->form->equations->order)
        return "it fits down to the noise, but so does a rival. More sensors, or a forcing with other frequencies, "
               "would tell.";
    if (!rival->candidate || rival->selector != answer->selector)
        return "it fits down to the noise, but so does a rival with other states or another time order.";
    return eqf_format(arena, "it fits down to the noise, but so does a rival. %s",
                      eqf_suggest_experiment(answer->selector, answer->candidate, rival->candidate, arena));
}

/* The archive has every close rival that only adds a term to the answer, but few of the others. So their log odds are
 * divided by a temperature. */
static double compute_tempered_probability(const eqf_archive_entry *answer, eqf_archive_entries ranked)
{
    double own_odds = 0, extension_odds = 0, other_odds = 0;
    for (const eqf_archive_entry *entry = ranked.items; entry < ranked.items + ranked.count; entry++) {
        double odds = entry->is_weak_form == answer->is_weak_form
                          ? eqf_compute_odds(eqf_compute_score_difference(entry, answer))
                          : 0;
        if (odds > DBL_EPSILON && eqf_are_equivalent_entries(entry, answer))
            own_odds += odds;
        else if (entry->candidate && entry->selector == answer->selector &&
                 eqf_is_submodel(answer->candidate, entry->candidate))
            extension_odds += odds;
        else
            other_odds += odds;
    }
    return 1 / (1 + extension_odds / own_odds + pow(other_odds / own_odds, 1 / EQF_FREE_FORM_TEMPERATURE));
}

/* Stores the probability of the answer among the ranked entries, and the conditions that follow from it. */
static void record_probability(eqf_model *model, const eqf_archive_entry *entry, eqf_archive_entries ranked)
{
    const eqf_archive_entry *answer = NULL, *rival = NULL; /* a later search may have rescored the answer */
    for (const eqf_archive_entry *other = ranked.items; other < ranked.items + ranked.count; other++)
        if (eqf_is_same_entry(other, entry))
            answer = other;
        else if (!rival && !eqf_are_equivalent_entries(other, entry))
            rival = other;
    double probability = answer ? eqf_compute_entry_probability(answer, ranked) : 0;
    if (answer && probability > 0.5 && eqf_is_free_form(answer))
        probability = compute_tempered_probability(answer, ranked);
    json_object_set_new(model->details, "probability", eqf_create_json_number(probability));
    if (probability >= EQF_MIN_PROBABILITY || !rival)
        return;
    if (model->verdict >= EQF_AMBIGUOUS && rival->is_random_walk && !entry->is_weak_form &&
        probability < 1 - EQF_MIN_PROBABILITY)
        eqf_record_failed_conditions(model, EQF_NOT_PREDICTIVE, EQF_NO_EQUATION_REASON);
    else if (!(model->failed_conditions & EQF_FORM_NOT_UNIQUE))
        eqf_record_failed_conditions(model, EQF_FORM_NOT_UNIQUE,
                                     describe_rival(answer ? answer : entry, rival, &model->arena));
}

/* The first equation in which an omitted term of EQF_MIN_DETECTABLE_TERM times its best-determined one would not be
 * significant, or NULL. */
static const eqf_equation *find_imprecise_equation(const eqf_model *model)
{
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++) {
        bool is_imprecise = e->term_count > 0;
        for (const eqf_model_term *term = e->terms; term < e->terms + e->term_count; term++)
            is_imprecise &= EQF_MIN_DETECTABLE_TERM * fabs(term->coefficient) < EQF_MIN_Z_SCORE * term->standard_error;
        if (is_imprecise)
            return e;
    }
    return NULL;
}

/* No rival is ruled out if the weak form is biased, the data have no power, or the search stopped early. */
static eqf_status check_search_coverage(eqf_model *model, const eqf_archive_entry *answer, const eqf_discovery *d,
                                        bool is_stopped)
{
    const eqf_equation *imprecise = find_imprecise_equation(model);
    if (answer->is_weak_form && eqf_has_few_sensors(d->data) && model->verdict == EQF_IDENTIFIED)
        eqf_record_failed_conditions(
            model, EQF_FORM_NOT_UNIQUE,
            "it fits down to the noise, but with so few positions the weak form is biased and rules out no rival.");
    else if (model->verdict == EQF_IDENTIFIED && answer->candidate && !answer->is_weak_form &&
             answer->candidate->fit.row_count < EQF_MIN_TEST_MEASUREMENTS &&
             answer->candidate->fit.noise_ratio > EQF_SMALL_RELATIVE_ERROR)
        eqf_record_failed_conditions(model, EQF_FORM_NOT_UNIQUE,
                                     "it fits down to the noise, but so few and noisy samples could hide a misfit.");
    else if (model->verdict == EQF_IDENTIFIED && imprecise)
        eqf_record_failed_conditions(model, EQF_FORM_NOT_UNIQUE,
                                     eqf_format(&model->arena,
                                                "it fits down to the noise, but the equation of %s is so uncertain "
                                                "that a further term could go unnoticed. A longer record would tell.",
                                                imprecise->field));
    else if (is_stopped && model->verdict == EQF_IDENTIFIED)
        eqf_record_failed_conditions(model, EQF_FORM_NOT_UNIQUE,
                                     "it fits down to the noise, but there was no time to try its rivals.");
    const char *note = "The search was stopped early, so a better form may have been missed.";
    return eqf_add_model_notes(model, (eqf_strings){&note, is_stopped});
}

/* Lists the close rivals of a model that is estimated by shooting, under each equation in which they differ. */
static eqf_status add_shooting_alternatives(eqf_model *model, const eqf_archive_entry *entry,
                                            eqf_archive_entries ranked)
{
    enum { MAX_ALTERNATIVES = 3 };
    for (const eqf_archive_entry *rival = ranked.items; rival < ranked.items + ranked.count; rival++) {
        double difference = eqf_compute_score_difference(rival, entry);
        const eqf_model *form = rival->form;
        for (size_t e = 0;
             rival->shooting_estimate && difference < EQF_MAX_SCORE_DIFFERENCE && e < form->equation_count; e++) {
            eqf_equation *equation = &model->equations[e], bound;
            if (form->equations[e].order != equation->order || equation->alternative_count == MAX_ALTERNATIVES ||
                (eqf_contains_terms(form, entry->form, e) && eqf_contains_terms(entry->form, form, e)))
                continue;
            EQF_TRY(eqf_expand_into_terms(
                &bound, &form->equations[e].rhs, 1, form->parameters, form->parameter_count, (eqf_matrix){0},
                &rival->shooting_estimate->problem.system->signature.variables, &model->arena));
            EQF_PUSH(equation->alternatives, equation->alternative_count, &model->arena,
                     (eqf_alternative_model){bound.rhs, difference});
        }
    }
    return EQF_OK;
}

eqf_status eqf_record_rivals(eqf_model *model, const eqf_archive_entry *entry, bool is_stopped, const eqf_discovery *d)
{
    eqf_archive_entries ranked;
    EQF_TRY(eqf_rank_archive(&ranked, &d->archive, d->arena));
    record_probability(model, entry, ranked);
    if (entry->shooting_estimate)
        EQF_TRY(add_shooting_alternatives(model, entry, ranked));
    return check_search_coverage(model, entry, d, is_stopped);
}
