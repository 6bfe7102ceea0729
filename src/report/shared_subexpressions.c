#include "report/shared_subexpressions.h"

enum { MIN_NAMED_LENGTH = 16 }; /* in characters: a shorter subexpression is easier to read in place */

static size_t count_containing_terms(const eqf_displayed_equation *equations, size_t count, const eqf_expr *part)
{
    size_t term_count = 0;
    for (const eqf_displayed_equation *d = equations; d < equations + count; d++)
        for (size_t i = 0; i < d->equation.term_count; i++)
            term_count += eqf_has_subexpression(d->equation.terms[i].term, part);
    return term_count;
}

/* NULL if there is none. */
static const eqf_expr *find_shared_part(const eqf_displayed_equation *equations, size_t count, int digits,
                                        eqf_arena *arena)
{
    for (const eqf_displayed_equation *d = equations; d < equations + count; d++)
        for (const eqf_model_term *term = d->equation.terms; term < d->equation.terms + d->equation.term_count; term++)
            for (size_t k = 0; k < eqf_count_factors(term->term); k++) {
                const eqf_expr *factor = eqf_get_factor(term->term, k),
                               *part = factor->kind == EQF_POWER ? factor->args[0] : factor;
                if (part->count && strlen(eqf_print_expr(part, digits, arena)) >= MIN_NAMED_LENGTH &&
                    count_containing_terms(equations, count, part) > 1)
                    return part;
            }
    return NULL;
}

eqf_status eqf_name_shared_subexpressions(eqf_strings *definitions, eqf_displayed_equation *equations, size_t count,
                                          int digits, eqf_arena *arena)
{
    eqf_strings symbols = {0};
    for (eqf_displayed_equation *d = equations; d < equations + count; d++) {
        EQF_CLONE(d->equation.terms, d->equation.terms, d->equation.term_count, arena);
        EQF_TRY(eqf_collect_symbols(&symbols, d->equation.rhs, arena));
        EQF_PUSH(symbols.items, symbols.count, arena, d->equation.field ? d->equation.field : d->lhs);
    }
    size_t number = 0;
    for (const eqf_expr *part; !arena->has_failed && (part = find_shared_part(equations, count, digits, arena));) {
        const char *name;
        do
            name = eqf_format(arena, "f%zu", ++number);
        while (eqf_contains_string(symbols, name));
        EQF_PUSH(definitions->items, definitions->count, arena,
                 eqf_format(arena, "%s = %s", name, eqf_print_expr(part, digits, arena)));
        for (eqf_displayed_equation *d = equations; d < equations + count; d++)
            for (eqf_model_term *term = d->equation.terms; term < d->equation.terms + d->equation.term_count; term++)
                term->term = eqf_replace_subexpression(term->term, part, eqf_symbol(name, arena), arena);
    }
    return EQF_CHECK_ARENA(arena);
}
