#include "search/samples/delay_neighbors.h"

static bool has_term(const eqf_term_set *set, const eqf_expr *e)
{
    return eqf_find_dictionary_term(&(eqf_dictionary){(eqf_term *)set->terms, set->count}, e) < set->count;
}

eqf_status eqf_list_linearizations(eqf_term_sets *out, const eqf_term_set *set, size_t index,
                                   const eqf_dictionary *dictionary, const eqf_sample_table *table, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    EQF_NEW_MATRIX(columns, 2, table->row_count, scratch);
    *out = (eqf_term_sets){0};
    for (const eqf_term *variable = dictionary->terms; variable < dictionary->terms + dictionary->count; variable++) {
        eqf_term pair[] = {*variable, set->terms[index]};
        if (variable->e->kind != EQF_SYMBOL || !eqf_has_symbol(pair[1].e, variable->e->name) ||
            has_term(set, variable->e))
            continue;
        EQF_TRY(eqf_evaluate_sample_terms(columns, &(eqf_dictionary){pair, 2}, table));
        const double *values = eqf_get_row(columns, 0);
        eqf_term_set neighbor = *set;
        neighbor.terms[index] = *variable;
        neighbor.coefficients[index] *= eqf_dot(values, eqf_get_row(columns, 1), columns.column_count) /
                                        eqf_dot(values, values, columns.column_count);
        EQF_PUSH(out->items, out->count, arena, neighbor);
    }
    return EQF_OK;
}

eqf_status eqf_list_undelayed_extensions(eqf_term_sets *out, const eqf_term_set *set, const eqf_dictionary *dictionary,
                                         const eqf_sample_table *table, eqf_arena *arena)
{
    *out = (eqf_term_sets){0};
    for (size_t v = 0; set->count < EQF_MAX_TERMS && v < table->names.count; v++) {
        if (table->definitions[v]->function != &eqf_delay_function || !eqf_reads_variable(set, table, v))
            continue;
        const eqf_expr *field = table->definitions[v]->args[0];
        size_t index = eqf_find_dictionary_term(dictionary, field);
        if (index == dictionary->count || has_term(set, field))
            continue;
        eqf_term_set neighbor = *set;
        neighbor.terms[neighbor.count] = dictionary->terms[index], neighbor.coefficients[neighbor.count++] = 0;
        EQF_PUSH(out->items, out->count, arena, neighbor);
    }
    return EQF_OK;
}
