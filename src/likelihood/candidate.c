#include "likelihood/candidate.h"
#include "data/spline_smoother.h"
#include "model/covariance.h"

static int compare_scores(const void *a, const void *b)
{
    return eqf_compare_doubles(&((const eqf_candidate *)a)->score, &((const eqf_candidate *)b)->score);
}

void eqf_sort_candidates(eqf_candidate_list *list)
{
    if (list->count)
        qsort(list->items, list->count, sizeof *list->items, compare_scores);
}

size_t eqf_count_candidate_parameters(const eqf_candidate *candidate)
{
    size_t count = candidate->named_parameter_count;
    for (size_t e = 0; e < candidate->equation_count; e++)
        count += candidate->equations[e].term_count;
    return count;
}

double *eqf_get_candidate_parameter(const eqf_candidate *candidate, size_t index)
{
    for (size_t e = 0; e < candidate->equation_count; index -= candidate->equations[e++].term_count)
        if (index < candidate->equations[e].term_count)
            return &candidate->equations[e].coefficients[index];
    return &candidate->named_parameters[index].value;
}

static eqf_status copy_expressions(eqf_candidate_equation *equation, eqf_arena *arena)
{
    equation->known = equation->known ? eqf_copy_expr(equation->known, arena) : NULL;
    for (eqf_term *term = equation->terms; term < equation->terms + equation->term_count; term++) {
        eqf_divergence_form *pieces;
        EQF_CLONE(pieces, term->forms, term->form_count, arena);
        for (size_t i = 0; i < term->form_count; i++)
            pieces[i].e = eqf_copy_expr(pieces[i].e, arena);
        term->forms = pieces;
        term->e = eqf_copy_expr(term->e, arena);
    }
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_copy_candidate(eqf_candidate *out, const eqf_candidate *source, bool is_deep, eqf_arena *arena)
{
    eqf_candidate copy = {.equation_count = source->equation_count,
                          .named_parameter_count = source->named_parameter_count,
                          .method = source->method,
                          .search_penalty = source->search_penalty};
    EQF_CLONE(copy.equations, source->equations, copy.equation_count, arena);
    EQF_CLONE(copy.named_parameters, source->named_parameters, copy.named_parameter_count, arena);
    for (eqf_candidate_equation *equation = copy.equations; equation < copy.equations + copy.equation_count;
         equation++) {
        EQF_CLONE(equation->terms, equation->terms, equation->term_count, arena);
        EQF_CLONE(equation->coefficients, equation->coefficients, equation->term_count, arena);
        if (is_deep)
            EQF_TRY(copy_expressions(equation, arena));
    }
    for (size_t i = 0; is_deep && i < copy.named_parameter_count; i++)
        copy.named_parameters[i].name = eqf_format(arena, "%s", copy.named_parameters[i].name);
    *out = copy;
    return EQF_OK;
}

void eqf_remove_unused_parameters(eqf_candidate *candidate)
{
    size_t kept_count = 0;
    for (size_t i = 0; i < candidate->named_parameter_count; i++) {
        const char *name = candidate->named_parameters[i].name;
        bool is_used = false;
        for (const eqf_candidate_equation *equation = candidate->equations;
             equation < candidate->equations + candidate->equation_count; equation++) {
            is_used |= equation->known && eqf_has_symbol(equation->known, name);
            for (size_t k = 0; k < equation->term_count; k++)
                is_used |= eqf_has_symbol(equation->terms[k].e, name);
        }
        if (is_used)
            candidate->named_parameters[kept_count++] = candidate->named_parameters[i];
    }
    candidate->named_parameter_count = kept_count;
}

eqf_status eqf_set_equation_terms(eqf_candidate_equation *equation, const eqf_term *terms, eqf_support support,
                                  const eqf_regression *regression, eqf_arena *arena)
{
    EQF_ALLOC(equation->terms, equation->term_count = support.count, arena);
    EQF_ALLOC(equation->coefficients, support.count, arena);
    for (size_t i = 0; i < support.count; i++)
        equation->terms[i] = terms[support.columns[i]];
    if (regression)
        eqf_fit_support(&support, equation->coefficients, regression);
    return EQF_OK;
}

void eqf_remove_equation_term(eqf_candidate_equation *equation, size_t index)
{
    for (equation->term_count--; index < equation->term_count; index++) {
        equation->terms[index] = equation->terms[index + 1];
        equation->coefficients[index] = equation->coefficients[index + 1];
    }
}

bool eqf_has_term(const eqf_candidate_equation *equation, const eqf_expr *e)
{
    return eqf_find_dictionary_term(&(eqf_dictionary){equation->terms, equation->term_count}, e) < equation->term_count;
}

bool eqf_is_term_subset(const eqf_candidate_equation *subset, const eqf_candidate_equation *superset)
{
    for (size_t i = 0; i < subset->term_count; i++)
        if (!eqf_has_term(superset, subset->terms[i].e))
            return false;
    return subset->field == superset->field && subset->order == superset->order &&
           (subset->known && superset->known ? eqf_is_equal_expr(subset->known, superset->known)
                                             : subset->known == superset->known);
}

bool eqf_is_known_term(const eqf_candidate_equation *equation, const eqf_term *term)
{
    EQF_SCRATCH(scratch);
    const eqf_expr *known;
    if (equation->lhs && term->e->kind == EQF_SYMBOL && term->forms && eqf_get_total_order(term->forms->orders) == 2)
        return false;
    return equation->known && eqf_expand_expr(&known, equation->known, scratch) == EQF_OK &&
           eqf_has_summand(known, term->e, false);
}

bool eqf_is_submodel(const eqf_candidate *a, const eqf_candidate *b)
{
    for (size_t e = 0; e < a->equation_count; e++)
        if (e >= b->equation_count || !eqf_is_term_subset(&a->equations[e], &b->equations[e]))
            return false;
    return true;
}

bool eqf_has_same_structure(const eqf_candidate *a, const eqf_candidate *b)
{
    return eqf_is_submodel(a, b) && eqf_is_submodel(b, a);
}

const eqf_expr *eqf_shift_fields(const eqf_expr *e, double sign, const eqf_dataset *data, eqf_arena *arena)
{
    for (size_t f = 0; f < data->field_count; f++)
        if (data->fields[f].offset != 0) {
            const char *name = data->variables.fields[f];
            const eqf_expr *shifted =
                eqf_add(eqf_symbol(name, arena), eqf_number(sign * data->fields[f].offset, arena), arena);
            e = eqf_substitute_symbols(e, &name, &shifted, 1, arena);
        }
    return e;
}

const eqf_expr *eqf_build_equation_rhs(const eqf_candidate_equation *equation, const eqf_candidate *candidate,
                                       eqf_arena *arena)
{
    const eqf_expr *rhs = equation->known ? equation->known : eqf_number(0, arena);
    for (size_t i = 0; i < equation->term_count; i++)
        rhs = eqf_add(rhs, eqf_scale(equation->coefficients[i], equation->terms[i].e, arena), arena);
    return eqf_bind_parameters(rhs, candidate->named_parameters, candidate->named_parameter_count, arena);
}

eqf_status eqf_build_lhs_term(eqf_term *out, const eqf_candidate_equation *equation, const eqf_variables *variables,
                              eqf_arena *arena)
{
    if (equation->lhs) {
        *out = *equation->lhs;
        return EQF_OK;
    }
    const char *name = variables->fields[equation->field];
    EQF_TRY(eqf_create_derivative_term(out, eqf_symbol(name, arena), (eqf_multi_index){{(uint8_t)equation->order}},
                                       variables, arena));
    if (!equation->has_simulated_values || equation->order != 1)
        return EQF_OK;
    /* The two added pieces cancel except for the time-quadrature error. */
    const eqf_expr *solution = eqf_symbol(eqf_format(arena, EQF_SIMULATED_PREFIX "%s", name), arena);
    const eqf_expr *time_derivative = eqf_create_jet_symbol((eqf_jet){equation->field, {{1}}}, variables, arena);
    eqf_divergence_form *pieces,
        corrected_pieces[] = {
            out->forms[0],
            {{{1}}, eqf_scale(-1, solution, arena)},
            {.e = eqf_symbol(eqf_format(arena, EQF_SIMULATED_PREFIX "%s", time_derivative->name), arena)}};
    EQF_CLONE(pieces, corrected_pieces, out->form_count = EQF_COUNT(corrected_pieces), arena);
    out->forms = pieces;
    return EQF_OK;
}

eqf_status eqf_build_known_term(eqf_term *out, const eqf_candidate_equation *equation, const eqf_candidate *candidate,
                                const eqf_variables *variables, eqf_arena *arena)
{
    const eqf_expr *substituted =
        eqf_bind_parameters(equation->known, candidate->named_parameters, candidate->named_parameter_count, arena);
    return eqf_create_term(out, substituted, variables, arena) == EQF_OK ? EQF_OK : EQF_NUMERICAL;
}

eqf_status eqf_bind_term(eqf_term *out, const eqf_term *term, const eqf_candidate *candidate,
                         const eqf_variables *variables, eqf_arena *arena)
{
    const eqf_expr *substituted =
        eqf_bind_parameters(term->e, candidate->named_parameters, candidate->named_parameter_count, arena);
    *out = *term;
    return substituted == term->e || eqf_create_term(out, substituted, variables, arena) == EQF_OK ? EQF_OK
                                                                                                   : EQF_NUMERICAL;
}

eqf_status eqf_build_residual_equation(eqf_candidate_equation *out, const eqf_candidate_equation *equation,
                                       const eqf_candidate *candidate, const eqf_variables *variables, eqf_arena *arena)
{
    size_t count = equation->term_count, last = count + (equation->known != NULL);
    *out = (eqf_candidate_equation){.field = EQF_NO_FIELD, .term_count = last + 1};
    EQF_ALLOC(out->terms, out->term_count, arena);
    EQF_ALLOC(out->coefficients, out->term_count, arena);
    for (size_t i = 0; i <= last; i++)
        out->coefficients[i] = i < count ? equation->coefficients[i] : i < last ? 1 : -1;
    for (size_t i = 0; i < count; i++)
        EQF_TRY(eqf_bind_term(&out->terms[i], &equation->terms[i], candidate, variables, arena));
    if (equation->known)
        EQF_TRY(eqf_build_known_term(&out->terms[count], equation, candidate, variables, arena));
    return eqf_build_lhs_term(&out->terms[last], equation, variables, arena);
}

/* The coefficients, which are called #0, #1 and so on, and then the named parameters. */
static eqf_status list_parameters(eqf_model_parameter **out, const eqf_candidate *candidate, eqf_arena *arena)
{
    size_t n = eqf_count_candidate_parameters(candidate), coefficient_count = n - candidate->named_parameter_count;
    EQF_ALLOC(*out, n, arena);
    for (size_t i = 0; i < n; i++)
        (*out)[i] =
            (eqf_model_parameter){i < coefficient_count ? eqf_format(arena, "#%zu", i)
                                                        : candidate->named_parameters[i - coefficient_count].name,
                                  .value = *eqf_get_candidate_parameter(candidate, i)};
    return EQF_OK;
}

/* The known part of an equation and then its terms, in the parameters' symbols and the uncentered fields. */
static eqf_status list_equation_parts(const eqf_expr ***out, const eqf_candidate *candidate, size_t equation_index,
                                      const eqf_model_parameter *parameters, const eqf_dataset *data, eqf_arena *arena)
{
    const eqf_candidate_equation *equation = &candidate->equations[equation_index];
    for (size_t e = 0; e < equation_index; e++)
        parameters += candidate->equations[e].term_count;
    const eqf_expr *known = equation->known ? equation->known : eqf_number(0, arena);
    if (equation->field != EQF_NO_FIELD && !equation->order)
        known = eqf_sub(known,
                        equation->lhs ? equation->lhs->e : eqf_symbol(data->variables.fields[equation->field], arena),
                        arena);
    EQF_ALLOC(*out, equation->term_count + 1, arena);
    for (size_t i = 0; i <= equation->term_count; i++)
        (*out)[i] = eqf_shift_fields(
            i ? eqf_mul(eqf_symbol(parameters[i - 1].name, arena), equation->terms[i - 1].e, arena) : known, -1, data,
            arena);
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_export_candidate_equation(eqf_equation *out, const eqf_candidate *candidate, size_t equation_index,
                                         const eqf_dataset *data, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_candidate_equation *equation = &candidate->equations[equation_index];
    eqf_model_parameter *parameters;
    const eqf_expr **parts;
    EQF_TRY(list_parameters(&parameters, candidate, scratch));
    EQF_TRY(list_equation_parts(&parts, candidate, equation_index, parameters, data, scratch));
    *out = (eqf_equation){equation->order ? eqf_format(arena, "%s", data->variables.fields[equation->field]) : NULL,
                          .order = equation->order};
    return eqf_expand_into_terms(out, parts, equation->term_count + 1, parameters,
                                 eqf_count_candidate_parameters(candidate), candidate->covariance, &data->variables,
                                 arena);
}

eqf_status eqf_store_candidate_uncertainty(eqf_model *model, const eqf_candidate *candidate, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    eqf_model_parameter *parameters;
    EQF_TRY(list_parameters(&parameters, candidate, scratch));
    EQF_NEW(eqf_equation, forms, candidate->equation_count, scratch);
    for (size_t e = 0; e < candidate->equation_count; e++) {
        const eqf_expr **parts;
        EQF_TRY(list_equation_parts(&parts, candidate, e, parameters, data, scratch));
        forms[e].rhs = eqf_sum(parts, candidate->equations[e].term_count + 1, scratch);
    }
    eqf_store_measurement_noise(model, data);
    return eqf_store_covariance(model, forms, parameters, eqf_count_candidate_parameters(candidate),
                                candidate->covariance);
}
