#include "search/shooting/seeds.h"

static int get_spatial_order(const eqf_expr *term, const eqf_variables *variables)
{
    return eqf_get_max_orders(term, variables).by_axis[1];
}

bool eqf_has_spatial_derivative(const eqf_candidate_equation *equation, const eqf_variables *variables)
{
    bool has_derivative = equation->known && get_spatial_order(equation->known, variables);
    for (size_t i = 0; i < equation->term_count; i++)
        has_derivative |= get_spatial_order(equation->terms[i].e, variables) > 0;
    return has_derivative;
}

bool eqf_can_add_term(const eqf_candidate_equation *equation, const eqf_expr *term, const eqf_variables *variables)
{
    EQF_SCRATCH(scratch);
    for (size_t i = 0; equation->known && i < eqf_count_summands(equation->known); i++)
        if (!eqf_has_variable(eqf_div(eqf_get_summand(equation->known, i), term, scratch), variables))
            return false;
    return !equation->has_fixed_structure && !eqf_has_term(equation, term);
}

static eqf_status add_term(eqf_candidate_equation *equation, const eqf_expr *e, const eqf_search_task *task,
                           eqf_arena *arena)
{
    const eqf_candidate_equation source = *equation;
    size_t index = eqf_find_dictionary_term(task->dictionary, e);
    const eqf_term *term = &task->dictionary->terms[index];
    if (index == task->dictionary->count || !eqf_can_add_term(&source, e, &task->data->variables) ||
        source.term_count >= task->selector->config.search.max_terms)
        return EQF_OK;
    EQF_ALLOC(equation->terms, source.term_count + 1, arena);
    EQF_ALLOC(equation->coefficients, source.term_count + 1, arena);
    for (size_t i = 0; i < source.term_count; i++)
        equation->terms[i] = source.terms[i], equation->coefficients[i] = source.coefficients[i];
    equation->terms[source.term_count] = *term, equation->coefficients[equation->term_count++] = NAN;
    return EQF_OK;
}

static eqf_status add_jet(eqf_candidate_equation *equation, eqf_jet jet, const eqf_search_task *task, eqf_arena *arena)
{
    return add_term(equation, eqf_create_jet_symbol(jet, &task->data->variables, arena), task, arena);
}

eqf_status eqf_add_laplacian(eqf_candidate_equation *equation, const eqf_search_task *task, eqf_arena *arena)
{
    return add_jet(equation, (eqf_jet){equation->field, {{0, 2}}}, task, arena);
}

eqf_status eqf_add_decay(eqf_candidate_equation *equation, const eqf_search_task *task, eqf_arena *arena)
{
    for (size_t f = 0; f < task->data->field_count; f++)
        if (!equation->known ||
            (f == equation->field && !eqf_has_symbol(equation->known, task->data->variables.fields[f])))
            EQF_TRY(add_jet(equation, (eqf_jet){.field = f}, task, arena));
    return EQF_OK;
}

static eqf_status add_linear_terms(eqf_candidate_equation *equation, bool is_coupled, const eqf_search_task *task,
                                   eqf_arena *arena)
{
    for (size_t f = 0; f < task->data->field_count; f++)
        for (int order = 0; order < equation->order; order++)
            EQF_TRY(add_jet(equation, (eqf_jet){f, {{(uint8_t)order}}}, task, arena));
    if (!is_coupled)
        return add_term(equation, eqf_number(1, arena), task, arena);
    EQF_TRY(add_jet(equation, (eqf_jet){equation->field, {{0, 1}}}, task, arena));
    return eqf_add_laplacian(equation, task, arena);
}

static eqf_status select_terms(eqf_candidate_equation *equation, eqf_seed_kind kind, const eqf_search_task *task,
                               eqf_arena *arena)
{
    const eqf_variables *variables = &task->data->variables;
    /* High derivatives are what the weak form estimates worst, and they fit its quadrature error. */
    for (size_t i = equation->term_count; kind != EQF_WEAK_FORM_SEED && i-- > 0;)
        if (get_spatial_order(equation->terms[i].e, variables) > 2)
            eqf_remove_equation_term(equation, i);
    if (kind == EQF_REACTION_SEED || kind == EQF_LINEAR_SEED)
        return add_linear_terms(equation, kind == EQF_LINEAR_SEED, task, arena);
    /* Undamped transport leaves a solution too rough for its sensitivity to diffusion to be reliable. */
    bool needs_diffusion = !equation->term_count || eqf_has_spatial_derivative(equation, variables);
    return kind == EQF_LAPLACIAN_SEED || (kind == EQF_DIFFUSIVE_SEED && needs_diffusion)
               ? eqf_add_laplacian(equation, task, arena)
               : EQF_OK;
}

size_t eqf_find_sole_diffusion(const eqf_candidate_equation *equation, const eqf_variables *variables)
{
    size_t index = equation->term_count, count = equation->known && get_spatial_order(equation->known, variables) > 1;
    for (size_t i = 0; i < equation->term_count; i++) {
        const eqf_expr *term = equation->terms[i].e;
        eqf_jet jet;
        count += get_spatial_order(term, variables) > 1;
        if (term->kind == EQF_SYMBOL && eqf_parse_jet(&jet, term->name, variables) && jet.field == equation->field &&
            eqf_is_equal_multi_index(jet.orders, (eqf_multi_index){{0, 2}}))
            index = i;
    }
    return count == 1 ? index : equation->term_count;
}

eqf_status eqf_create_seed(eqf_candidate *out, eqf_seed_kind kind, const eqf_search_task *task, eqf_arena *arena)
{
    const eqf_candidate *source = eqf_get_best_candidate(task->selector), *estimate;
    if (!source || kind == EQF_REACTION_SEED || kind == EQF_LINEAR_SEED || kind == EQF_LAPLACIAN_SEED)
        source = task->selector->config.model_template;
    EQF_TRY(eqf_copy_candidate(out, source, false, arena));
    for (size_t e = 0; e < out->equation_count; e++) {
        EQF_TRY(select_terms(&out->equations[e], kind, task, arena));
        for (size_t i = 0; i < out->equations[e].term_count; i++)
            if (isnan(out->equations[e].coefficients[i]))
                out->equations[e].coefficients[i] = 0;
    }
    eqf_remove_unused_parameters(out);
    EQF_TRY(eqf_evaluate_candidate(&estimate, task->selector, out));
    if (estimate)
        EQF_TRY(eqf_copy_candidate(out, estimate, false, arena));
    for (eqf_candidate_equation *e = out->equations; e < out->equations + out->equation_count; e++) {
        size_t index = eqf_find_sole_diffusion(e, &task->data->variables);
        if (index < e->term_count)
            e->coefficients[index] = fabs(e->coefficients[index]);
    }
    return EQF_CHECK_ARENA(arena);
}

/* The coefficient of `term` in an expanded sum, or 0. */
static double get_coefficient(const eqf_expr *sum, const eqf_expr *term, eqf_arena *arena)
{
    for (size_t i = 0; i < eqf_count_summands(sum); i++) {
        double factor;
        if (eqf_is_equal_expr(eqf_split_factor(&factor, eqf_get_summand(sum, i), arena), term))
            return factor;
    }
    return 0;
}

eqf_status eqf_create_overdamped_seed(eqf_candidate *out, const eqf_model *form, const eqf_search_task *task,
                                      eqf_arena *arena)
{
    EQF_TRY(eqf_copy_candidate(out, task->selector->config.model_template, false, arena));
    for (size_t e = 0; e < out->equation_count; e++) {
        eqf_candidate_equation *equation = &out->equations[e];
        const eqf_expr *rhs =
            eqf_bind_parameters(form->equations[e].rhs, form->parameters, form->parameter_count, arena);
        EQF_TRY(eqf_expand_expr(&rhs, eqf_shift_fields(rhs, 1, task->data, arena), arena));
        double damping = -get_coefficient(
            rhs, eqf_create_jet_symbol((eqf_jet){equation->field, {{1}}}, &task->data->variables, arena), arena);
        for (size_t k = 0; k < task->dictionary->count && damping > 0; k++) {
            size_t index = equation->term_count;
            double coefficient = get_coefficient(rhs, task->dictionary->terms[k].e, arena) / damping;
            if (coefficient != 0)
                EQF_TRY(add_term(equation, task->dictionary->terms[k].e, task, arena));
            if (equation->term_count > index)
                equation->coefficients[index] = coefficient;
        }
    }
    return EQF_CHECK_ARENA(arena);
}
