#include "optimize/geometric_search.h"

bool eqf_advance_geometric_search(eqf_geometric_search *search)
{
    search->trial = (search->trial > 0 ? search->trial : search->best) * search->factor;
    if (search->rejected_count <= search->max_retry_count && search->trial > search->min && search->trial < search->max)
        return true;
    if (search->is_direction_final)
        return false;
    *search = (eqf_geometric_search){search->best,
                                     search->best_score,
                                     1 / search->factor,
                                     search->min,
                                     search->max,
                                     .max_retry_count = search->max_retry_count,
                                     .is_direction_final = true};
    return eqf_advance_geometric_search(search);
}

bool eqf_record_trial_score(eqf_geometric_search *search, double score)
{
    bool is_accepted = score < search->best_score * (1 - search->min_improvement);
    search->rejected_count = is_accepted ? 0 : search->rejected_count + 1;
    if (is_accepted)
        search->best = search->trial, search->best_score = score, search->is_direction_final = true;
    return is_accepted;
}
