/* Layered polynomial search: the selected terms times the inputs are the next layer's candidate terms. */
#include "search/growth/methods.h"
#include "search/growth/structure_search.h"
#include "search/growth/network_report.h"
#include "search/growth/monomials.h"

enum {
    MAX_LAYERS = 8,
    MAX_STALLED_LAYERS = 2,
    MAX_PARENTS = 3,    /* best trials whose terms are multiplied */
    MAX_MULTIPLES = 30, /* of one term in one layer */
    MAX_TERMS = 600,
};

static eqf_status add_term_multiples(eqf_parametric_term_set *term_set, const eqf_candidate *trial,
                                     const eqf_screening_problem *problem)
{
    /* Multiply by up to degree 2 if there are few states, since symmetry often excludes the intermediate degree. */
    int degree = eqf_limit_monomial_degree(problem->states.count, 2, MAX_MULTIPLES);
    for (size_t i = 0; i < trial->equations->term_count && term_set->terms.count < MAX_TERMS; i++) {
        const eqf_expr *e = trial->equations->terms[i].e;
        if (e->kind == EQF_SUM || trial->named_parameter_count)
            continue;
        EQF_TRY(eqf_add_monomial_multiples(term_set, e, problem->inputs, 1, problem));
        EQF_TRY(eqf_add_monomial_multiples(term_set, e, problem->states, degree, problem));
    }
    return EQF_OK;
}

static eqf_status propose_polynomial_trials(eqf_candidate_list *out, eqf_screening_problem *problem)
{
    eqf_parametric_term_set term_set = {0};
    eqf_gmdh_node nodes[MAX_LAYERS];
    size_t count = 0, best_index = 0;
    double best_score = INFINITY;
    EQF_TRY(add_term_multiples(&term_set, &problem->incumbent, problem));
    EQF_TRY(eqf_add_monomials(&term_set, problem->inputs,
                              eqf_limit_monomial_degree(problem->inputs.count, 2, MAX_TERMS), problem));
    while (count < MAX_LAYERS && count <= best_index + MAX_STALLED_LAYERS && eqf_has_screening_budget(problem)) {
        eqf_candidate_list layer = {0};
        EQF_TRY(eqf_search_term_set(&layer, &term_set, problem));
        if (!layer.count)
            break;
        nodes[count] = eqf_convert_trial_to_node(layer.items, (int)count + 1, 0, problem);
        if (layer.items->score < best_score - 1)
            best_score = layer.items->score, best_index = count, *out = layer;
        count++;
        size_t previous_count = term_set.terms.count;
        for (size_t i = 0; i < EQF_MIN(layer.count, MAX_PARENTS); i++)
            EQF_TRY(add_term_multiples(&term_set, &layer.items[i], problem));
        if (term_set.terms.count == previous_count)
            break;
    }
    return eqf_record_layers(problem, "misfit", nodes, count, best_index);
}

const eqf_search_ops eqf_polynomial_method = {
    .name = "polynomial",
    .summary = "multiplies the chosen terms by the inputs, and selects again, while that pays",
    .propose_models = eqf_run_structure_search,
    .context = &(const eqf_structure_search){.propose_trials = propose_polynomial_trials},
};
