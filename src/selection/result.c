/* The result of a selection: its failed conditions, the alternative models and the Pareto front. */
#include "base/thresholds.h"
#include "selection/equivalence.h"
#include "selection/model_selector.h"
#include "selection/verdict.h"

#include <gsl/gsl_cdf.h>

enum { MAX_REPORTED_ALTERNATIVES = 3 };

/* The best-scoring rival of `candidate` with a score above that of `previous` (which may be NULL), or NULL. */
static const eqf_candidate *find_next_alternative(const eqf_candidate_set *set, const eqf_candidate *candidate,
                                                  const eqf_candidate *previous)
{
    const eqf_candidate *nearest = NULL;
    for (size_t i = 0; i < set->count; i++) {
        const eqf_candidate *other = set->items[i];
        double difference = eqf_subtract_candidate_scores(other, candidate);
        if (other != candidate && difference >= 0 && difference < EQF_MAX_SCORE_DIFFERENCE &&
            (!previous || difference > eqf_subtract_candidate_scores(previous, candidate)) &&
            (!nearest || difference < eqf_subtract_candidate_scores(nearest, candidate)) &&
            !eqf_are_equivalent_candidates(other, candidate, set->likelihood.data))
            nearest = other;
    }
    return nearest;
}

static bool is_empty(const eqf_candidate *candidate)
{
    for (size_t e = 0; e < candidate->equation_count; e++)
        if (candidate->equations[e].term_count || candidate->equations[e].known)
            return false;
    return true;
}

/* Whether jackknife_instability is far above its sampling range, so that the parameters vary between data blocks. */
static bool has_unstable_parameters(const eqf_candidate *c)
{
    double count = (double)EQF_MAX(eqf_count_candidate_parameters(c), 1);
    return c->jackknife_instability > EQF_JACKKNIFE_TOLERANCE * gsl_cdf_chisq_Qinv(EQF_SIGNIFICANCE_LEVEL, count) /
                                          count * fmax(c->fit.chi2 / c->fit.row_count, 1);
}

/* Finds two named parameters that are poorly determined and strongly correlated. */
static bool find_unidentifiable_pair(size_t *pair, const eqf_candidate *c)
{
    size_t first = eqf_count_candidate_parameters(c) - c->named_parameter_count;
    for (pair[1] = 0; pair[1] < c->named_parameter_count; pair[1]++)
        for (pair[0] = 0; pair[0] < pair[1]; pair[0]++) {
            const eqf_model_parameter *a = &c->named_parameters[pair[0]], *b = &c->named_parameters[pair[1]];
            if (fabs(EQF_AT(c->covariance, first + pair[0], first + pair[1])) >
                    EQF_MAX_CORRELATION * a->standard_error * b->standard_error &&
                a->standard_error > EQF_MAX_RELATIVE_ERROR * fabs(a->value) &&
                b->standard_error > EQF_MAX_RELATIVE_ERROR * fabs(b->value))
                return true;
        }
    return false;
}

bool eqf_is_trajectory_fit_missing(const eqf_model_selector *selector)
{
    return selector->fixed_state.likelihood.linearize && eqf_get_active_candidate_set(selector) == &selector->weak;
}

static unsigned find_failed_conditions(const eqf_model_selector *selector, const eqf_candidate *c)
{
    if (!c || is_empty(c) || c->fit.max_explained_fraction < EQF_MIN_EXPLAINED_FRACTION)
        return EQF_NOT_PREDICTIVE;
    if (!c->fit.is_noise_like || c->fit.explained_fraction < EQF_MIN_EXPLAINED_FRACTION || has_unstable_parameters(c) ||
        eqf_is_trajectory_fit_missing(selector))
        return EQF_RESIDUAL_ABOVE_NOISE;
    size_t pair[2];
    return find_unidentifiable_pair(pair, c) ? EQF_PARAMETERS_NOT_UNIQUE : 0;
}

eqf_verdict eqf_compute_verdict(const eqf_model_selector *selector)
{
    const eqf_candidate_set *set = eqf_get_active_candidate_set(selector);
    bool is_probable = set->best && eqf_compute_best_probability(set) >= EQF_MIN_PROBABILITY;
    return eqf_decide_verdict(find_failed_conditions(selector, set->best) | (is_probable ? 0 : EQF_FORM_NOT_UNIQUE));
}

static eqf_status add_alternatives(eqf_equation *equation, const eqf_model_selector *selector,
                                   const eqf_candidate *candidate, size_t e, eqf_arena *arena)
{
    const eqf_candidate_set *set = eqf_get_active_candidate_set(selector);
    const eqf_candidate_equation *best_equation = &candidate->equations[e], *reported[MAX_REPORTED_ALTERNATIVES];
    equation->alternative_count = 0;
    for (const eqf_candidate *alternative = find_next_alternative(set, candidate, NULL);
         alternative && equation->alternative_count < MAX_REPORTED_ALTERNATIVES;
         alternative = find_next_alternative(set, candidate, alternative)) {
        const eqf_candidate_equation *alternative_equation =
            e < alternative->equation_count ? &alternative->equations[e] : best_equation;
        bool is_duplicate = alternative_equation->term_count == best_equation->term_count &&
                            eqf_is_term_subset(alternative_equation, best_equation);
        for (size_t i = 0; i < equation->alternative_count; i++)
            is_duplicate |= alternative_equation->term_count == reported[i]->term_count &&
                            eqf_is_term_subset(alternative_equation, reported[i]);
        if (is_duplicate)
            continue;
        eqf_equation expanded;
        EQF_TRY(eqf_export_candidate_equation(&expanded, alternative, e, selector->data, arena));
        reported[equation->alternative_count] = alternative_equation;
        EQF_PUSH(equation->alternatives, equation->alternative_count, arena,
                 (eqf_alternative_model){expanded.rhs, eqf_subtract_candidate_scores(alternative, candidate)});
    }
    return EQF_OK;
}

/* For each equation and term count, the structure with the best weak-form score. */
static json_t *build_pareto_front(const eqf_model_selector *selector, eqf_arena *arena)
{
    json_t *pareto_front = json_array();
    for (size_t e = 0; selector->rankings && e < selector->config.model_template->equation_count; e++)
        for (size_t size = 0; size <= EQF_MAX_TERMS; size++) {
            const eqf_candidate *best = NULL, *items = selector->rankings[e].items;
            for (const eqf_candidate *s = items; s < items + selector->rankings[e].count; s++)
                best = s->equations->term_count == size && !best ? s : best;
            if (!best)
                continue;
            eqf_equation lhs = {selector->data->variables.fields[best->equations->field],
                                .order = best->equations->order};
            const eqf_expr *rhs = eqf_build_equation_rhs(best->equations, selector->config.model_template, arena);
            if (selector->data->is_steady)
                lhs.field = NULL, rhs = eqf_sub(rhs, best->equations->lhs->e, arena);
            json_array_append_new(pareto_front, json_pack("{ss sI so ss}", "lhs", eqf_format_lhs(&lhs, arena), "size",
                                                          (json_int_t)size, "misfit",
                                                          eqf_create_json_number(best->fit.chi2 / best->fit.row_count),
                                                          "rhs", eqf_print_expr(rhs, 4, arena)));
        }
    return pareto_front;
}

static const char *format_verdict_reason(const eqf_model_selector *selector, const eqf_fit_statistics *fit,
                                         eqf_verdict verdict, eqf_arena *arena)
{
    switch (verdict) {
    case EQF_IDENTIFIED:
        return "it fits down to the noise, and no rival comes close.";
    case EQF_AMBIGUOUS:
        return "it fits down to the noise, but not all of its constants can be told apart.";
    case EQF_APPROXIMATE:
        if (fit->explained_fraction < EQF_MIN_EXPLAINED_FRACTION)
            return "some fields follow a law, but not all of them.";
        if (fit->is_noise_like && eqf_is_trajectory_fit_missing(selector))
            return "it holds over short stretches, but no solution of it follows the data throughout.";
        if (fit->is_noise_like)
            return "its constants differ from one stretch of the data to the next.";
        if (fit->chi2 < 1.3 * fit->row_count)
            return "what is left is not quite noise.";
        return eqf_format(arena, "more than noise is left (%.3g times as much).", sqrt(fit->chi2 / fit->row_count));
    default:
        return EQF_NO_EQUATION_REASON;
    }
}

/* Replaces the difference-based noise estimate if the residuals are below half of it, as under coarse sampling. */
static const char *format_data_summary(const eqf_dataset *data, const eqf_fit_statistics *fit, eqf_arena *arena)
{
    double estimated_noise_ratio = 0;
    for (size_t f = 0; f < data->field_count; f++)
        estimated_noise_ratio = fmax(estimated_noise_ratio, data->fields[f].noise.sigma / data->fields[f].stddev);
    if (estimated_noise_ratio < 1e-4 || !(fit->noise_ratio > 0 && fit->noise_ratio < 0.5 * estimated_noise_ratio))
        return eqf_format(arena, "%s", data->summary);
    return eqf_format(arena, "%s, noise at most %.2g%%", data->description, 100 * fit->noise_ratio);
}

eqf_status eqf_store_candidate(eqf_model *model, const eqf_model_selector *selector, const eqf_candidate *candidate)
{
    EQF_SCRATCH(scratch);
    eqf_arena *arena = &model->arena;
    for (size_t e = 0; e < candidate->equation_count; e++) {
        eqf_equation equation;
        EQF_TRY(eqf_export_candidate_equation(&equation, candidate, e, selector->data, arena));
        EQF_TRY(add_alternatives(&equation, selector, candidate, e, arena));
        EQF_PUSH(model->equations, model->equation_count, arena, equation);
    }
    EQF_TRY(eqf_store_candidate_uncertainty(model, candidate, selector->data));
    for (size_t i = 0; i < candidate->named_parameter_count; i++) {
        eqf_model_parameter parameter = candidate->named_parameters[i];
        parameter.name = eqf_format(arena, "%s", parameter.name);
        EQF_PUSH(model->parameters, model->parameter_count, arena, parameter);
    }
    for (size_t f = 0; f < selector->data->field_count; f++)
        if (selector->data->fields[f].is_input)
            EQF_PUSH(model->inputs.items, model->inputs.count, arena,
                     eqf_format(arena, "%s", selector->data->variables.fields[f]));
    size_t pair[2];
    if (find_unidentifiable_pair(pair, candidate))
        EQF_PUSH(
            model->notes.items, model->notes.count, arena,
            eqf_format(arena,
                       "%s and %s cannot be told apart: the data fixes only a combination of them. Give one a value.",
                       candidate->named_parameters[pair[0]].name, candidate->named_parameters[pair[1]].name));
    unsigned failed_conditions = find_failed_conditions(selector, candidate);
    eqf_record_failed_conditions(
        model, failed_conditions,
        format_verdict_reason(selector, &candidate->fit, eqf_decide_verdict(failed_conditions), arena));
    model->summary = format_data_summary(selector->data, &candidate->fit, arena);
    model->method = candidate->method ? eqf_format(arena, "%s", candidate->method) : NULL;
    json_object_set_new(model->details, "misfit",
                        eqf_create_json_number(candidate->fit.chi2 / candidate->fit.row_count));
    json_object_set_new(model->details, "front", build_pareto_front(selector, scratch));
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_store_selection_result(eqf_model *model, const eqf_model_selector *selector)
{
    const eqf_candidate *best = eqf_get_best_candidate(selector);
    return best ? eqf_store_candidate(model, selector, best)
                : EQF_FAIL(EQF_NUMERICAL, "no equation could be fitted: no candidate has a finite score");
}
