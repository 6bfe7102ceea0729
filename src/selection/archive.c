#include "selection/archive.h"
#include "selection/equivalence.h"
#include "selection/evidence.h"
#include "selection/shooting_evidence.h"

#include <float.h>

static eqf_status store_candidate_entry(eqf_model *out, const eqf_archive_entry *entry)
{
    return eqf_store_candidate(out, entry->selector, entry->candidate);
}

/* Weak-form likelihoods differ in their rows, so each is measured from its expected deviance. They do not charge for
 * the initial field, which each further time order doubles: a value of it above the noise costs log(signal / noise). */
static double compute_weak_form_offset(const eqf_model_selector *selector, const eqf_candidate *candidate)
{
    const eqf_dataset *data = selector->data;
    double offset = -candidate->fit.row_count, mode_count = 0;
    for (size_t r = 0; r < data->run_count; r++)
        mode_count += (double)eqf_get_snapshot_size(&data->runs[r]);
    for (size_t axis = 1; axis < data->axis_count; axis++)
        mode_count *= data->bandwidth[axis];
    for (size_t e = 0; e < candidate->equation_count; e++) {
        const eqf_field *field = &data->fields[candidate->equations[e].field];
        offset += EQF_MAX(candidate->equations[e].order - 1, 0) * mode_count *
                  log1p(pow(field->stddev / eqf_get_noise_scale(field), 2));
    }
    return offset;
}

static eqf_archive_entry create_candidate_entry(const eqf_model_selector *selector, const eqf_candidate *candidate)
{
    const eqf_candidate_set *set = eqf_get_active_candidate_set(selector);
    bool is_weak_form = set == &selector->weak || selector->data->axis_count > 1;
    return (eqf_archive_entry){
        .score = candidate->score + (is_weak_form ? compute_weak_form_offset(selector, set->best) : 0),
        .parameter_count = eqf_count_candidate_parameters(candidate),
        .is_noise_like = candidate->fit.is_noise_like && !eqf_is_trajectory_fit_missing(selector),
        .is_weak_form = is_weak_form,
        .method = candidate->method,
        .store_model = store_candidate_entry,
        .selector = selector,
        .candidate = candidate};
}

static int compare_entries(const void *left, const void *right)
{
    const eqf_archive_entry *a = left, *b = right;
    if (a->is_weak_form != b->is_weak_form)
        return a->is_weak_form ? 1 : -1;
    return eqf_compare_doubles(&a->score, &b->score);
}

static bool has_same_form(const eqf_model *a, const eqf_model *b)
{
    bool is_same = a && b && a->equation_count == b->equation_count;
    for (size_t e = 0; is_same && e < a->equation_count; e++) {
        const eqf_equation *p = &a->equations[e], *q = &b->equations[e];
        is_same = p->order == q->order && p->is_discrete == q->is_discrete && eqf_is_equal_expr(p->rhs, q->rhs) &&
                  (p->diffusion && q->diffusion ? eqf_is_equal_expr(p->diffusion, q->diffusion)
                                                : p->diffusion == q->diffusion);
    }
    return is_same;
}

eqf_status eqf_add_archive_entry(eqf_archive *archive, const eqf_archive_entry *entry)
{
    for (size_t i = 0; i < archive->entries.count; i++) {
        eqf_archive_entry *existing = &archive->entries.items[i];
        if (has_same_form(existing->form, entry->form)) {
            *existing = entry->score < existing->score ? *entry : *existing;
            return EQF_OK;
        }
    }
    if (isfinite(entry->score))
        EQF_PUSH(archive->entries.items, archive->entries.count, archive->arena, *entry);
    return EQF_OK;
}

eqf_archive_entry eqf_get_best_entry(const eqf_archive *archive)
{
    eqf_archive_entry best = {.score = INFINITY, .is_weak_form = true};
    for (size_t k = 0; k < archive->selector_count; k++) {
        const eqf_candidate *candidate = eqf_get_best_candidate(archive->selectors[k]);
        eqf_archive_entry entry = candidate ? create_candidate_entry(archive->selectors[k], candidate) : best;
        best = compare_entries(&entry, &best) < 0 ? entry : best;
    }
    for (size_t i = 0; i < archive->entries.count; i++)
        if (archive->entries.items[i].store_model && compare_entries(&archive->entries.items[i], &best) < 0)
            best = archive->entries.items[i];
    return best;
}

double eqf_get_free_run_error(eqf_archive_entry entry)
{
    if (entry.estimate)
        return entry.estimate->stage == EQF_OUTPUT_ERROR_STAGE ? entry.estimate->error : INFINITY;
    return entry.candidate && !entry.is_weak_form ? entry.candidate->fit.noise_ratio : INFINITY;
}

eqf_status eqf_rank_archive(eqf_archive_entries *out, const eqf_archive *archive, eqf_arena *arena)
{
    *out = (eqf_archive_entries){0};
    for (size_t k = 0; k < archive->selector_count; k++) {
        const eqf_candidate_set *set = eqf_get_active_candidate_set(archive->selectors[k]);
        for (size_t i = 0; i < set->count; i++)
            if (isfinite(set->items[i]->score))
                EQF_PUSH(out->items, out->count, arena, create_candidate_entry(archive->selectors[k], set->items[i]));
    }
    for (size_t i = 0; i < archive->entries.count; i++)
        EQF_PUSH(out->items, out->count, arena, archive->entries.items[i]);
    if (out->count)
        qsort(out->items, out->count, sizeof *out->items, compare_entries);
    return EQF_OK;
}

static bool is_same_kind(const eqf_archive_entry *a, const eqf_archive_entry *b)
{
    return a->selector == b->selector && (a->selector || !strcmp(a->method, b->method)) &&
           (!a->form || !b->form || a->form->equation_count == b->form->equation_count);
}

static double sum_term_penalties(const eqf_candidate *candidate)
{
    double sum = 0;
    for (size_t e = 0; candidate && e < candidate->equation_count; e++)
        for (size_t i = 0; i < candidate->equations[e].term_count; i++)
            sum += candidate->equations[e].terms[i].penalty;
    return sum;
}

eqf_status eqf_select_finalists(eqf_archive_entries *out, eqf_archive_entries ranked, eqf_arena *arena)
{
    enum { MAX_SIZES = 8, MAX_SHORTER_FORMS = 4 }; /* of each kind */
    *out = (eqf_archive_entries){0};
    for (const eqf_archive_entry *entry = ranked.items; entry < ranked.items + ranked.count; entry++) {
        size_t count = 0;
        bool is_new_size = true, is_shorter = true;
        for (const eqf_archive_entry *other = out->items; other && other < out->items + out->count; other++)
            if (is_same_kind(other, entry)) {
                bool is_same_size = other->parameter_count == entry->parameter_count;
                count++, is_new_size &= !is_same_size;
                is_shorter &=
                    !is_same_size || sum_term_penalties(entry->candidate) < sum_term_penalties(other->candidate);
            }
        if (entry->store_model &&
            (is_new_size ? count < MAX_SIZES + MAX_SHORTER_FORMS : is_shorter && count < MAX_SIZES))
            EQF_PUSH(out->items, out->count, arena, *entry);
    }
    return EQF_OK;
}

/* The Occam factor rewards a form for needing fewer constants to fit this one solution. That is no evidence against a
 * rival that the solution satisfies as well, so only the prior orders the two. */
double eqf_compute_score_difference(const eqf_archive_entry *rival, const eqf_archive_entry *entry)
{
    const eqf_shooting_estimate *a = rival->shooting_estimate, *b = entry->shooting_estimate;
    double rival_penalty, penalty;
    if (a && b && eqf_is_equivalent_fit(rival->form, a, entry->form, b) &&
        eqf_compute_form_penalty(&rival_penalty, rival->form, a->problem.system, a->problem.data) == EQF_OK &&
        eqf_compute_form_penalty(&penalty, entry->form, b->problem.system, b->problem.data) == EQF_OK)
        return rival_penalty - penalty;
    return rival->candidate && entry->candidate && rival->selector == entry->selector
               ? eqf_subtract_candidate_scores(rival->candidate, entry->candidate)
               : rival->score - entry->score;
}

/* The right-hand side of equation e, in the measured fields, if it is an ordinary differential equation; else NULL. */
static const eqf_expr *get_explicit_rhs(int *order, const eqf_archive_entry *entry, size_t e, eqf_arena *arena)
{
    if (entry->candidate && e < entry->candidate->equation_count) {
        const eqf_candidate_equation *equation = &entry->candidate->equations[e];
        *order = equation->order;
        return eqf_shift_fields(eqf_build_equation_rhs(equation, entry->candidate, arena), -1, entry->selector->data,
                                arena);
    }
    const eqf_equation *equation = entry->form && e < entry->form->equation_count ? &entry->form->equations[e] : NULL;
    if (!equation || equation->diffusion || equation->is_discrete)
        return NULL;
    *order = equation->order;
    return eqf_bind_parameters(equation->rhs, entry->form->parameters, entry->form->parameter_count, arena);
}

/* Deviances of different likelihoods differ a little, so there the number of constants tells an added term. */
bool eqf_are_equivalent_entries(const eqf_archive_entry *a, const eqf_archive_entry *b)
{
    EQF_SCRATCH(scratch);
    if (eqf_is_same_entry(a, b))
        return true;
    if (a->candidate && b->candidate)
        return a->selector == b->selector &&
               eqf_are_equivalent_candidates(a->candidate, b->candidate, a->selector->data);
    const eqf_archive_entry *fitted = a->estimate ? a : b, *other = a->estimate ? b : a;
    bool is_same = fitted->estimate && other->store_model && a->parameter_count == b->parameter_count &&
                   a->is_weak_form == b->is_weak_form &&
                   fitted->form->equation_count ==
                       (other->candidate ? other->candidate->equation_count : other->form->equation_count);
    for (size_t e = 0; is_same && e < fitted->form->equation_count; e++) {
        int orders[2] = {0};
        const eqf_expr *p = get_explicit_rhs(&orders[0], a, e, scratch),
                       *q = get_explicit_rhs(&orders[1], b, e, scratch);
        is_same = p && q && orders[0] == orders[1] && eqf_is_same_function(p, q, fitted->estimate->model->data);
    }
    return is_same;
}

double eqf_compute_entry_probability(const eqf_archive_entry *entry, eqf_archive_entries entries)
{
    double own_odds = 0, total_odds = 0;
    for (const eqf_archive_entry *other = entries.items; other < entries.items + entries.count; other++) {
        double odds = other->is_weak_form == entry->is_weak_form
                          ? eqf_compute_odds(eqf_compute_score_difference(other, entry))
                          : 0;
        total_odds += odds, own_odds += odds > DBL_EPSILON && eqf_are_equivalent_entries(other, entry) ? odds : 0;
    }
    return isfinite(total_odds) ? own_odds / total_odds : 0;
}
