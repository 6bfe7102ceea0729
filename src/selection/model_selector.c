/* Chooses the likelihoods that apply to the dataset, and the order in which they are used. */
#include "selection/model_selector.h"
#include "selection/backward_elimination.h"

enum { MAX_ALTERNATIVES = 3, MAX_RANK = 40 };

/* Weak-form GLS needs uncorrelated noise above the noise floor, and a covariance band below MAX_BAND_ELEMENTS. */
static bool is_weak_gls_applicable(const eqf_model_selector *selector)
{
    enum { MAX_BAND_ELEMENTS = 1 << 22 };
    const eqf_dataset *data = selector->data;
    const eqf_projection *projection = eqf_get_weak_projection(selector->system);
    size_t equation_count = selector->config.model_template->equation_count;
    bool is_noisy = false, is_correlated = false;
    for (size_t f = 0; f < data->field_count; f++) {
        is_noisy |= data->fields[f].noise.sigma > 3 * data->fields[f].noise.floor;
        is_correlated |= data->fields[f].noise.correlation != 0;
    }
    return data->axis_count == 2 && !selector->config.is_pointwise && is_noisy && !is_correlated &&
           equation_count * equation_count * projection->row_count * projection->patches[0].bases[1]->count <
               MAX_BAND_ELEMENTS;
}

/* What screening charges for a term, in place of its Occam penalty and a field's code length. It is a little less than
 * those, so that close rivals are fitted. */
static double compute_per_term_penalty(const eqf_dataset *data, const eqf_selector_config *config)
{
    double information = 1;
    for (size_t f = 0; f < data->field_count; f++)
        information +=
            (double)eqf_count_samples(data) * pow(data->fields[f].stddev / eqf_get_noise_scale(&data->fields[f]), 2);
    return 3 + log((double)EQF_MAX(config->dictionary_size * config->model_template->equation_count, 1)) +
           0.5 * log(information);
}

eqf_status eqf_create_model_selector(eqf_model_selector **out, const eqf_dataset *data,
                                     const eqf_selector_config *config, eqf_arena *arena)
{
    EQF_NEW(eqf_model_selector, selector, 1, arena);
    *selector = (eqf_model_selector){data, *config, .arena = arena};
    EQF_TRY(eqf_create_weak_system(&selector->system, data, config->max_orders, config->is_pointwise,
                                   config->is_residual_systematic, arena));
    selector->config.search.per_term_penalty = compute_per_term_penalty(data, config);
    selector->weak = selector->joint_state = selector->fixed_state =
        (eqf_candidate_set){&selector->config.search, .arena = arena};
    selector->weak.likelihood = eqf_create_weak_likelihood(selector->system);
    bool is_differential = true;
    for (size_t e = 0; e < config->model_template->equation_count; e++)
        is_differential &= config->model_template->equations[e].order > 0;
    if (data->axis_count == 1 && !config->is_pointwise && is_differential)
        EQF_TRY(eqf_create_trajectory_likelihoods(
            &selector->joint_state.likelihood, &selector->fixed_state.likelihood, &selector->process_noise, data,
            eqf_get_weak_smooth_fit(selector->system), config->model_template, arena));
    else if (!config->is_residual_systematic && is_weak_gls_applicable(selector))
        EQF_TRY(eqf_create_weak_gls_likelihood(&selector->joint_state.likelihood, selector->system,
                                               config->model_template, arena));
    else if (!config->is_residual_systematic && !config->is_pointwise && data->axis_count > 1)
        EQF_TRY(eqf_create_modal_gls_likelihood(&selector->joint_state.likelihood, selector->system, arena));
    *out = selector;
    return EQF_OK;
}

void eqf_set_sparse_method(eqf_model_selector *selector, const eqf_sparse_method *method)
{
    selector->config.search.support_selector = method, selector->config.search.hyperparameter = 0;
}

const eqf_candidate_set *eqf_get_active_candidate_set(const eqf_model_selector *selector)
{
    return selector->joint_state.best && (selector->joint_state.best->fit.is_usable || !selector->weak.best)
               ? &selector->joint_state
               : &selector->weak;
}

const eqf_candidate *eqf_get_best_candidate(const eqf_model_selector *selector)
{
    return eqf_get_active_candidate_set(selector)->best;
}

eqf_status eqf_evaluate_candidate(const eqf_candidate **out, eqf_model_selector *selector,
                                  const eqf_candidate *candidate)
{
    const eqf_candidate *fitted = NULL;
    if (selector->joint_state.likelihood.linearize &&
        !(eqf_should_stop_refining(selector) && eqf_get_active_candidate_set(selector) == &selector->weak))
        EQF_TRY(eqf_add_candidate(&fitted, &selector->joint_state, candidate, NULL));
    if (!selector->joint_state.best || !selector->joint_state.best->fit.is_usable)
        EQF_TRY(eqf_add_candidate(&fitted, &selector->weak, candidate, NULL));
    if (out)
        *out = fitted;
    return EQF_OK;
}

static bool has_noise_level_fit(const eqf_candidate_set *set)
{
    return set->best && set->best->fit.is_noise_like;
}

bool eqf_should_stop_refining(const eqf_model_selector *selector)
{
    return eqf_is_budget_exhausted() && !has_noise_level_fit(&selector->joint_state);
}

/* Above 2% noise, states estimated directly from the data are too inaccurate as a linearization point. */
static bool needs_process_noise(const eqf_dataset *data)
{
    bool is_noisy = false;
    for (size_t f = 0; f < data->field_count; f++)
        is_noisy |= data->fields[f].noise.sigma > 0.02 * data->fields[f].stddev;
    return is_noisy && data->bandwidth[0] < EQF_COARSE_BANDWIDTH;
}

/* A candidate with a missing term may have no solution near the data. Search with fixed states, then fit jointly. */
static eqf_status run_fixed_state_search(eqf_model_selector *selector, const eqf_dictionary *dictionary,
                                         const char *method)
{
    eqf_candidate initial_guess;
    EQF_TRY(eqf_copy_candidate(&initial_guess, eqf_get_best_candidate(selector), false, selector->arena));
    eqf_status status = needs_process_noise(selector->data)
                            ? eqf_maximize_likelihood(&initial_guess, &selector->process_noise, NULL,
                                                      &selector->config.search.bounds, selector->arena)
                            : EQF_NUMERICAL;
    if (status != EQF_NUMERICAL)
        EQF_TRY(status);
    EQF_TRY(eqf_add_candidate(NULL, &selector->fixed_state, status ? eqf_get_best_candidate(selector) : &initial_guess,
                              status ? NULL : &initial_guess));
    if (dictionary)
        EQF_TRY(eqf_run_local_search_in_set(selector, &selector->fixed_state, dictionary, method));
    const eqf_candidate *best = selector->fixed_state.best;
    if (best && (status == EQF_OK || !dictionary || !eqf_find_candidate(&selector->joint_state, best)))
        EQF_TRY(eqf_add_candidate(NULL, &selector->joint_state, best, best));
    return EQF_OK;
}

eqf_status eqf_run_local_search(eqf_model_selector *selector, const eqf_dictionary *dictionary, const char *method)
{
    if (eqf_should_stop_refining(selector))
        return EQF_OK;
    if (eqf_get_best_candidate(selector) && selector->fixed_state.likelihood.linearize &&
        !has_noise_level_fit(&selector->joint_state))
        EQF_TRY(run_fixed_state_search(selector, dictionary, method));
    const eqf_candidate *best = selector->joint_state.best;
    bool is_near_threshold = best && (best->fit.is_usable || best->fit.chi2 < 2 * best->fit.chi2_threshold);
    return is_near_threshold ? eqf_run_local_search_in_set(selector, &selector->joint_state, dictionary, method)
                             : EQF_OK;
}

eqf_status eqf_estimate_candidate(eqf_model_selector *selector, const eqf_candidate *candidate)
{
    const eqf_candidate *weak_estimate;
    EQF_TRY(eqf_add_candidate(&weak_estimate, &selector->weak, candidate, NULL));
    EQF_TRY(eqf_evaluate_candidate(NULL, selector, weak_estimate ? weak_estimate : candidate));
    if (weak_estimate && selector->joint_state.likelihood.linearize && !has_noise_level_fit(&selector->joint_state))
        EQF_TRY(eqf_evaluate_candidate(NULL, selector, candidate));
    if (selector->fixed_state.likelihood.linearize && eqf_get_best_candidate(selector) &&
        !has_noise_level_fit(&selector->joint_state))
        EQF_TRY(run_fixed_state_search(selector, NULL, candidate->method));
    return EQF_OK;
}

/* Whether the screened equations fit well enough to refine. The weak form can fail on a coarsely sampled ODE. */
static bool is_screened_fit_adequate(const eqf_model_selector *selector)
{
    double chi2 = 0, chi2_threshold = 0, explained_fraction = 0;
    for (size_t e = 0; e < selector->config.model_template->equation_count; e++) {
        const eqf_fit_statistics *fit = &selector->rankings[e].items[0].fit;
        chi2 += fit->chi2, chi2_threshold += fit->chi2_threshold,
            explained_fraction = fmax(explained_fraction, fit->explained_fraction);
    }
    if (selector->data->axis_count > 1)
        return explained_fraction > 0.3 && chi2 < 2 * chi2_threshold;
    return explained_fraction > 0.3 || chi2 < chi2_threshold;
}

static bool is_small_dataset(const eqf_model_selector *selector)
{
    enum { MAX_VALUE_COUNT = 400 };
    return selector->data->axis_count == 1 && selector->config.search.hyperparameter == 0 &&
           eqf_count_samples(selector->data) * selector->config.model_template->equation_count <= MAX_VALUE_COUNT;
}

/* With few samples the weak-form ranking is unreliable and fits are cheap, so combinations of the top structures of
 * each equation are evaluated. */
static eqf_status evaluate_combinations(eqf_model_selector *selector, eqf_candidate *combined)
{
    enum { MAX_COMBINATIONS = 36, MAX_STRUCTURES = 8 };
    size_t equation_count = combined->equation_count,
           structure_count =
               EQF_MIN((size_t)(pow(MAX_COMBINATIONS, 1 / (double)equation_count) + 1e-9), MAX_STRUCTURES);
    for (size_t combination = (size_t)pow((double)structure_count, (double)equation_count); combination-- > 0;) {
        bool is_valid = true;
        for (size_t e = 0, quotient = combination; e < equation_count; e++, quotient /= structure_count)
            if ((is_valid &= quotient % structure_count < selector->rankings[e].count))
                combined->equations[e] = selector->rankings[e].items[quotient % structure_count].equations[0];
        if (is_valid && combination)
            EQF_TRY(eqf_evaluate_candidate(NULL, selector, combined));
    }
    return EQF_OK;
}

/* Evaluates the best combination with one equation replaced by each alternative of similar score. */
static eqf_status evaluate_alternatives(eqf_model_selector *selector, eqf_candidate *combined)
{
    eqf_candidate_set *set =
        eqf_get_active_candidate_set(selector) == &selector->weak ? &selector->weak : &selector->joint_state;
    for (size_t e = 0; e < combined->equation_count && eqf_check_cancellation() == EQF_OK; e++) {
        const eqf_candidate *best = selector->rankings[e].items;
        for (size_t k = 1, evaluated_count = 0;
             k < EQF_MIN(selector->rankings[e].count, MAX_RANK) && evaluated_count < MAX_ALTERNATIVES; k++) {
            const eqf_candidate *alternative = best + k;
            /* The local search has already found the other alternatives under joint_state. */
            if ((alternative->score - alternative->deviance_tolerance > best->score + EQF_MAX_SCORE_DIFFERENCE &&
                 set->best && !eqf_has_insignificant_term(set->best, set)) ||
                (set == &selector->joint_state && alternative->deviance_tolerance == 0 &&
                 (!set->likelihood.has_noisy_columns || eqf_is_term_subset(best->equations, alternative->equations))))
                continue;
            const eqf_candidate *fitted;
            combined->equations[e] = alternative->equations[0],
            combined->deviance_tolerance = alternative->deviance_tolerance;
            EQF_TRY(eqf_add_candidate(&fitted, set, combined, set == &selector->joint_state ? set->best : NULL));

            evaluated_count += !eqf_is_term_subset(best->equations, alternative->equations) && fitted &&
                               fitted->covariance.data && !eqf_has_insignificant_term(fitted, set);
        }
        combined->equations[e] = best->equations[0];
    }
    return EQF_OK;
}

/* Noise biases the screening, so its ranking may lack the subsets of the structure that wins. */
static eqf_status eliminate_insignificant_terms(eqf_candidate_set *set)
{
    EQF_SCRATCH(scratch);
    const eqf_candidate *previous = NULL;
    while (set->best != previous && set->best->covariance.data && eqf_has_insignificant_term(set->best, set)) {
        eqf_candidate reduced;
        EQF_TRY(eqf_copy_fitted_candidate(&reduced, previous = set->best, scratch));
        if (eqf_eliminate_term(&reduced, set->options->per_term_penalty))
            EQF_TRY(eqf_add_candidate(NULL, set, &reduced, NULL));
    }
    return EQF_OK;
}

eqf_status eqf_select_model(eqf_model_selector *selector, const eqf_dictionary *dictionary, const char *method)
{
    EQF_SCRATCH(scratch);
    const eqf_candidate *model_template = selector->config.model_template;
    eqf_candidate combined;
    EQF_TRY(eqf_copy_candidate(&combined, model_template, false, scratch));
    combined.method = method;
    EQF_ALLOC(selector->rankings, model_template->equation_count, selector->arena);
    for (size_t e = 0; e < model_template->equation_count; e++) {
        eqf_report_progress(selector->config.progress, "searching", (double)e / (double)model_template->equation_count);
        EQF_TRY(eqf_screen_equation(&selector->rankings[e], selector->system, model_template, e, dictionary,
                                    &selector->config.search, selector->arena));
        combined.equations[e] = selector->rankings[e].items[0].equations[0];
    }
    if (is_screened_fit_adequate(selector)) {
        EQF_TRY(eqf_evaluate_candidate(NULL, selector, &combined));
        if (is_small_dataset(selector))
            EQF_TRY(evaluate_combinations(selector, &combined));
        EQF_TRY(eqf_run_local_search(selector, dictionary, method));
    } else
        EQF_TRY(eqf_add_candidate(NULL, &selector->weak, &combined, NULL));
    if (selector->config.search.hyperparameter == 0) {
        EQF_TRY(evaluate_alternatives(selector, &combined));
        EQF_TRY(eliminate_insignificant_terms(&selector->weak));
    }
    return eqf_get_best_candidate(selector)
               ? EQF_OK
               : EQF_FAIL(EQF_NUMERICAL, "no equation could be fitted: %s", eqf_error_message());
}
