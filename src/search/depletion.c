/* A root of a field is undefined where noise makes that negative, so no other search can fit one to data that stay at
 * 0. Here the terms are selected on the samples above 0, and the estimator continues each root by 0. */
#include "search/depletion.h"
#include "base/thresholds.h"
#include "search/form_elimination.h"
#include "search/partial_selection.h"
#include "search/trees/tree_method.h"

#include <gsl/gsl_statistics_double.h>

enum { MIN_DEPLETED_SAMPLES = 5 };
/* A field is depleted within its noise of 0, or below this fraction of its maximum. */
static const double DEPLETED_FRACTION = 0.01;
/* That of an orifice, and of half-order kinetics. */
static const double INITIAL_EXPONENT = 0.5;

typedef struct {
    const eqf_search_task *task;
    eqf_expr_list roots;       /* one for each depleted field */
    eqf_pieces pieces;         /* on which all of those are above 0 */
    size_t max_constant_count; /* a form with more cannot beat a leader that fits down to the noise */
} depletion_search;

static double get_depletion_level(const eqf_field *field)
{
    return fmax(EQF_MAX_NOISE_SIGMAS * eqf_get_noise_scale(field), DEPLETED_FRACTION * field->max);
}

/* Whether the later half of samples [first, end) has a mean of 0, within its standard error. */
static bool has_settled_at_zero(const double *values, size_t first, size_t end, const eqf_field *field)
{
    size_t count = (end - first) / 2;
    return fabs(gsl_stats_mean(values + end - count, 1, count)) <
           EQF_MIN_Z_SCORE * eqf_get_noise_scale(field) / sqrt((double)count) + EQF_NEGLIGIBLE_ERROR * field->max;
}

/* Whether the field falls to 0 in some run, and stays there for MIN_DEPLETED_SAMPLES. */
static bool is_depleted(const eqf_dataset *data, size_t f)
{
    const eqf_field *field = &data->fields[f];
    double level = get_depletion_level(field);
    if (field->is_input || field->offset != 0 || fabs(field->min) > level || !eqf_is_nonnegative_field(field))
        return false;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = 0, first = 0; i <= run->size; i++) {
            if (i < run->size && !(run->values[f][i] > level))
                continue;
            if (first && i >= first + MIN_DEPLETED_SAMPLES && has_settled_at_zero(run->values[f], first, i, field))
                return true;
            first = i + 1;
        }
    return false;
}

static eqf_status list_pieces_above_zero(eqf_pieces *out, const eqf_dataset *data, const bool *is_field_depleted,
                                         eqf_arena *arena)
{
    for (size_t r = 0; r < data->run_count; r++)
        for (size_t i = 0, first = 0; i <= data->runs[r].size; i++) {
            bool is_above = i < data->runs[r].size;
            for (size_t f = 0; is_above && f < data->field_count; f++)
                is_above = !is_field_depleted[f] || data->runs[r].values[f][i] > get_depletion_level(&data->fields[f]);
            if (!is_above && i >= first + EQF_MIN_PARTIAL_LENGTH)
                EQF_PUSH(out->items, out->count, arena, (eqf_piece){r, first, i});
            first = is_above ? first : i + 1;
        }
    return EQF_OK;
}

static eqf_status extend_dictionary(eqf_dictionary *out, const depletion_search *s, bool is_linear)
{
    const eqf_search_task *task = s->task;
    for (size_t i = 0; i < task->dictionary->count; i++)
        if (!is_linear || task->dictionary->terms[i].e->kind == EQF_SYMBOL)
            EQF_TRY(eqf_add_dictionary_term(out, task->dictionary->terms[i], task->arena));
    for (size_t k = 0; k < s->roots.count; k++) {
        eqf_term term;
        EQF_TRY(eqf_create_term(&term, s->roots.items[k], &task->data->variables, task->arena));
        EQF_TRY(eqf_add_dictionary_term(out, term, task->arena));
    }
    return eqf_remove_forbidden_terms(out, task->options->forbid, &task->data->variables);
}

/* Copies `form` with a free exponent, from 0 to 1, in each of its roots. */
static eqf_status free_exponents(eqf_model **out, const eqf_model *form, const depletion_search *s)
{
    EQF_TRY(eqf_copy_proposal_form(out, form, s->task->archive));
    eqf_arena *arena = &(*out)->arena;
    for (size_t k = 0; k < s->roots.count; k++) {
        const eqf_expr *root = s->roots.items[k], *exponent = NULL;
        for (eqf_equation *e = (*out)->equations; e < (*out)->equations + form->equation_count; e++) {
            if (!eqf_has_subexpression(e->rhs, root))
                continue;
            if (!exponent) {
                EQF_TRY(eqf_add_free_constant(&exponent, *out, INITIAL_EXPONENT));
                eqf_model_parameter *parameter = &(*out)->parameters[(*out)->parameter_count - 1];
                parameter->lower_bound = 0, parameter->upper_bound = 1;
            }
            e->rhs = eqf_replace_subexpression(e->rhs, root, eqf_pow(root->args[0], exponent, arena), arena);
        }
    }
    return EQF_OK;
}

/* Proposes the best forms that have a root, with the initial exponent and with a free one. */
static eqf_status propose_forms(const depletion_search *s, bool is_linear, const char *method)
{
    eqf_dictionary dictionary = {0};
    eqf_proposal selected[EQF_MAX_PARTIAL_PROPOSALS];
    eqf_archive_entry best = {.score = INFINITY}, entries[2];
    size_t count;
    EQF_TRY(extend_dictionary(&dictionary, s, is_linear));
    EQF_TRY(eqf_select_forms_on_pieces(selected, &count, s->task, s->pieces, &dictionary, method));
    for (size_t k = 0; k < count && eqf_should_continue_search(s->task, method); k++) {
        eqf_proposal proposals[] = {selected[k], selected[k]};
        EQF_TRY(free_exponents(&proposals->form, selected[k].form, s));
        size_t constant_count = selected[k].form->parameter_count;
        bool has_root = proposals->form->parameter_count > constant_count;
        if (!has_root || constant_count > s->max_constant_count)
            continue;
        EQF_TRY(eqf_propose_models(entries, s->task->archive, proposals, EQF_COUNT(proposals)));
        best = entries->score < best.score ? *entries : best;
    }
    return best.form ? eqf_eliminate_form_terms(best, true, s->task) : EQF_OK;
}

static eqf_status propose_depletion_models(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    const eqf_dataset *data = task->data;
    eqf_archive_entry leader = eqf_get_best_entry(task->archive);
    depletion_search s = {task, .max_constant_count = leader.is_noise_like ? leader.parameter_count : SIZE_MAX};
    EQF_TRY(eqf_require_no_space_axes(self, task));
    if (task->is_user_selected)
        EQF_TRY(eqf_select_model(task->selector, task->dictionary, self->name));
    EQF_NEW(bool, is_field_depleted, data->field_count, scratch);
    for (size_t f = 0; f < data->field_count; f++)
        if ((is_field_depleted[f] = is_depleted(data, f)))
            EQF_PUSH(s.roots.items, s.roots.count, scratch,
                     eqf_pow_number(eqf_symbol(data->variables.fields[f], task->arena), INITIAL_EXPONENT, task->arena));
    EQF_TRY(list_pieces_above_zero(&s.pieces, data, is_field_depleted, scratch));
    if (!s.roots.count || !s.pieces.count)
        return EQF_OK;
    /* The pieces lack the samples that tell a root from a polynomial, so the roots first compete with linear terms
     * only. */
    EQF_TRY(propose_forms(&s, true, self->name));
    return propose_forms(&s, false, self->name);
}

static bool is_applicable(const eqf_search_task *task)
{
    bool has_depleted_field = false;
    for (size_t f = 0; task->data->axis_count == 1 && f < task->data->field_count; f++)
        has_depleted_field |= is_depleted(task->data, f);
    return has_depleted_field && !task->options->dictionary && eqf_tree_search.is_applicable(task);
}

const eqf_search_ops eqf_depletion_search = {
    .name = "depletion",
    .summary = "roots of a field that reaches 0 and stays there, as the level of a draining tank does",
    .is_applicable = is_applicable,
    .propose_models = propose_depletion_models,
    .budget_fraction = 0.2,
};
