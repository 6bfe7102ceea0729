/* COMBI, the exhaustive GMDH: all subsets of one polynomial's monomials by size, under the external criterion. */
#include "search/growth/criterion.h"
#include "search/growth/methods.h"
#include "search/growth/structure_search.h"
#include "search/growth/network_report.h"
#include "search/growth/monomials.h"

#include <gsl/gsl_sf_gamma.h>

enum { MAX_MONOMIALS = 36, MAX_DEGREE = 7, MAX_SUBSETS = 400000, MAX_STALLED_SIZES = 2 };
/* A larger subset must reduce the criterion to this fraction; smaller reductions occur by chance. */
static const double MAX_SCORE_RATIO = 0.95;

/* Advances to the next subset of equal size in lexicographic order; false after the last. */
static bool advance_subset(eqf_support *subset, size_t column_count)
{
    size_t position = subset->count;
    while (position && subset->columns[position - 1] == column_count - subset->count + position - 1)
        position--;
    if (!position)
        return false;
    for (size_t i = position - 1, next = subset->columns[i] + 1; i < subset->count; i++)
        subset->columns[i] = (uint16_t)next++;
    return true;
}

static eqf_support find_best_subset(size_t size, const eqf_fold_grams *grams, const eqf_criterion *criterion)
{
    eqf_support subset = {.cost = INFINITY};
    while (subset.count < size)
        subset = eqf_add_support_column(subset, subset.count);
    eqf_support best = subset;
    do {
        if ((subset.cost = criterion->compute_score(grams, &subset)) < best.cost)
            best = subset;
    } while (advance_subset(&subset, grams->grams->row_count - 1));
    return best;
}

static eqf_status propose_combi_trials(eqf_candidate_list *out, eqf_screening_problem *problem)
{
    EQF_SCRATCH(scratch);
    const eqf_criterion *criterion = eqf_find_criterion(problem->task->options);
    eqf_parametric_term_set monomials = {0};
    int degree = EQF_MAX(eqf_limit_monomial_degree(problem->inputs.count, MAX_DEGREE, MAX_MONOMIALS), 2);
    EQF_TRY(eqf_add_monomials(&monomials, problem->inputs, degree, problem));
    EQF_NEW_MATRIX(columns, monomials.terms.count, problem->row_count, scratch);
    EQF_TRY(eqf_compute_screening_columns(columns, problem, monomials.terms.terms, NULL, 0));
    eqf_fold_grams grams;
    EQF_TRY(eqf_compute_fold_grams(&grams, columns, problem, scratch));
    eqf_gmdh_node nodes[EQF_MAX_SUBSET_SIZE];
    size_t max_size = EQF_MIN(EQF_MIN(monomials.terms.count, EQF_MAX_SUBSET_SIZE), problem->search->max_terms),
           count = 0, best_index = 0;
    while (count < max_size && count <= best_index + MAX_STALLED_SIZES && eqf_has_screening_budget(problem) &&
           gsl_sf_choose((unsigned)monomials.terms.count, (unsigned)count + 1) <= MAX_SUBSETS) {
        eqf_support subset = find_best_subset(count + 1, &grams, criterion);
        eqf_candidate trial;
        EQF_TRY(eqf_create_trial(&trial, problem->template_equation, NULL, 0, problem));
        EQF_TRY(eqf_set_equation_terms(trial.equations, monomials.terms.terms, subset, NULL, problem->arena));
        EQF_TRY(eqf_fit_trial(&trial, NULL, problem, 0));
        EQF_PUSH(out->items, out->count, problem->arena, trial);
        nodes[count] = eqf_convert_trial_to_node(&trial, 1, count, problem);
        nodes[count].score = subset.cost;
        best_index = subset.cost < MAX_SCORE_RATIO * nodes[best_index].score ? count : best_index;
        count++;
    }
    return eqf_record_layers(problem, criterion->name, nodes, count, best_index);
}

const eqf_search_ops eqf_combi_method = {
    .name = "combi",
    .summary = "every subset of one polynomial's terms, ranked on held-out rows",
    .propose_models = eqf_run_structure_search,
    .context = &(const eqf_structure_search){.propose_trials = propose_combi_trials},
};
