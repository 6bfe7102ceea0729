#include "search/trees/tree_rounds.h"
#include "base/operation_budget.h"
#include "search/trees/mutation.h"
#include "search/trees/tree_search.h"

/* The effort of each round for one equation of REFERENCE_POINT_COUNT points. A larger problem gets more, by the square
 * root of its size. No round takes more than its fraction of the remaining operation budget. */
static const double ROUND_EFFORTS[EQF_ROUND_COUNT] = {0.003, 0.05, 1, 1.8, 0.5},
                    ROUND_FRACTIONS[EQF_ROUND_COUNT] = {1, 1, 0.75, 0.9, 1}, REFERENCE_POINT_COUNT = 1000;
/* A discovery's operations in one second of effort. */
static const double OPERATIONS_PER_EFFORT = 6e7;
enum { MAX_OFFERS = 6 };

size_t eqf_count_absorbable_terms(const eqf_candidate_equation *equation, const eqf_dataset *data)
{
    size_t count = 0;
    for (const eqf_term *term = equation->terms; term < equation->terms + equation->term_count; term++) {
        const eqf_expr *e = term->e;
        bool is_product = e->kind == EQF_PRODUCT;
        for (size_t i = 0; i < eqf_count_factors(e); i++)
            is_product &= eqf_get_factor(e, i)->kind == EQF_SYMBOL;
        if (e->count)
            count += is_product || eqf_get_spatial_order(eqf_get_max_orders(e, &data->variables)) ? 1 : 2;
    }
    return count;
}

bool eqf_tree_has_time(const eqf_tree_model *model)
{
    bool is_found = false;
    for (size_t i = 0; i < model->term_count; i++)
        is_found |= eqf_has_symbol(model->terms[i], "t");
    return is_found;
}

bool eqf_has_new_term(const eqf_tree_equation *equation)
{
    const eqf_screening_problem *problem = &equation->search->problem;
    bool is_found = false;
    for (size_t i = 0; equation->models.count && i < equation->models.items->term_count; i++) {
        const eqf_expr *term =
            eqf_shift_fields(equation->models.items->terms[i], 1, problem->task->data, problem->arena);
        is_found |= eqf_find_dictionary_term(&problem->base, term) == problem->base.count;
    }
    return is_found;
}

double eqf_get_round_effort(eqf_tree_round round, size_t point_count, size_t active_count)
{
    double remaining_effort = (double)eqf_get_remaining_operations() / OPERATIONS_PER_EFFORT;
    return fmin(ROUND_EFFORTS[round] * sqrt(fmax((double)point_count / REFERENCE_POINT_COUNT, 1)),
                ROUND_FRACTIONS[round] * remaining_effort / (double)active_count);
}

/* The operator calls in the best model of `source`, each term's as one product. */
static eqf_status append_offers(eqf_tree_model_list *out, const eqf_tree_equation *source, eqf_arena *arena)
{
    for (size_t i = 0; source->models.count && i < source->models.items->term_count; i++) {
        eqf_tree_model offer = *source->models.items;
        eqf_expression_list calls = {0};
        EQF_TRY(eqf_collect_operator_calls(&calls, offer.terms[i], false, arena));
        offer.terms[0] = eqf_product(calls.items, calls.count, arena), offer.term_count = 1;
        if (calls.count && out->count < MAX_OFFERS && !eqf_tree_has_time(&offer))
            EQF_PUSH(out->items, out->count, arena, offer);
    }
    return EQF_OK;
}

eqf_status eqf_search_tree_equation(eqf_tree_equation *equation, eqf_tree_problem *problem, eqf_tree_round round,
                                    const eqf_tree_rounds *rounds)
{
    for (const eqf_tree_equation *other = rounds->equations; other < rounds->equations + rounds->count; other++)
        if (other != equation && (round != EQF_RETRY_ROUND || other->outcome.is_converged))
            EQF_TRY(append_offers(&problem->offers, other, rounds->arena));
    problem->outcome = &equation->outcome;
    EQF_TRY(eqf_search_trees(&equation->models, problem, rounds->arena));
    eqf_count_operations(
        (size_t)((double)equation->outcome.operation_count / EQF_TREE_OPERATIONS_PER_SECOND * OPERATIONS_PER_EFFORT));
    return EQF_OK;
}
