#include "model/vector_terms.h"

size_t eqf_find_model_term(const eqf_equation *equation, const eqf_expr *term)
{
    size_t i = 0;
    while (i < equation->term_count && !eqf_is_equal_expr(equation->terms[i].term, term))
        i++;
    return i;
}

static const eqf_expr *build_axis_term(const eqf_vector_term *group, size_t index, const eqf_variables *variables,
                                       eqf_arena *arena)
{
    eqf_jet jet = {.field = group->kind == EQF_DIVERGENCE ? group->components[index] : group->operand};
    jet.orders.by_axis[index + 1] = group->kind == EQF_LAPLACIAN ? 2 : 1;
    const eqf_expr *derivative = eqf_create_jet_symbol(jet, variables, arena);
    return group->kind == EQF_ADVECTION
               ? eqf_mul(eqf_symbol(variables->fields[group->components[index]], arena), derivative, arena)
               : derivative;
}

/* Completes the group from axis `index` on, with distinct components. */
static bool match_axes(eqf_vector_term *group, size_t index, const eqf_equation *equation, const bool *is_grouped,
                       const eqf_variables *variables, eqf_arena *arena)
{
    if (index + 1 >= EQF_MAX_AXES || !variables->axes[index + 1])
        return true;
    for (size_t f = 0; f < (group->kind == EQF_LAPLACIAN ? 1 : variables->field_count); f++) {
        bool is_repeated = false;
        for (size_t k = 0; k < index && group->kind != EQF_LAPLACIAN; k++)
            is_repeated |= group->components[k] == f;
        group->components[index] = f;
        size_t term = group->terms[index] =
            eqf_find_model_term(equation, build_axis_term(group, index, variables, arena));
        if (!is_repeated && term < equation->term_count && !is_grouped[term] &&
            match_axes(group, index + 1, equation, is_grouped, variables, arena))
            return true;
    }
    return false;
}

eqf_status eqf_find_vector_terms(eqf_vector_terms *out, const eqf_equation *equation, const eqf_variables *variables,
                                 eqf_arena *arena)
{
    *out = (eqf_vector_terms){.dimension = strlen(variables->axes + 1)};
    EQF_NEW(bool, is_grouped, equation->term_count, arena);
    for (eqf_vector_operator kind = EQF_LAPLACIAN; kind <= EQF_ADVECTION && out->dimension > 1; kind++)
        for (size_t f = 0; f < variables->field_count; f++) {
            eqf_vector_term group = {kind, .operand = f};
            if (!match_axes(&group, 0, equation, is_grouped, variables, arena))
                continue;
            for (size_t k = 0; k < out->dimension; k++)
                is_grouped[group.terms[k]] = true;
            EQF_PUSH(out->items, out->count, arena, group);
        }
    return EQF_CHECK_ARENA(arena);
}
