/* Where a measured rate is not monotonic in a hidden state, no single term leads there from a linear model. A fit of
 * all quadratic terms together often does, and the local search then prunes it. */
#include "search/hidden/seeds.h"

/* The initial decay rates of the measured state and of the hidden one, in multiples of the typical frequency. */
static const double RATES[] = {0.25, 1, 3};

static eqf_status add_missing_term(eqf_structure *s, eqf_structure_term term, eqf_arena *arena)
{
    return eqf_has_structure_term(s, &term) ? EQF_OK : eqf_add_structure_term(s, term, arena);
}

/* Replaces the equation of `state` by x_t = h - rate x + (a h + b h^2) x + c h^2, where h_t is quadratic in x and h and
 * linear in the other variables. The forcing of h is fitted first, while the nonlinear terms are held at 0. */
static eqf_status add_seed(eqf_structure_list *out, const eqf_structure *source, size_t state, double rate,
                           double hidden_rate, eqf_arena *arena)
{
    eqf_structure s;
    EQF_TRY(eqf_copy_structure(&s, source, source->subset, arena));
    s.terms = NULL, s.term_count = 0;
    for (const eqf_structure_term *term = source->terms; term < source->terms + source->term_count; term++) {
        eqf_structure_term held = *term;
        held.is_held = !held.is_pinned;
        EQF_TRY(term->equation == state ? EQF_OK : eqf_add_structure_term(&s, held, arena));
    }
    size_t hidden = eqf_add_structure_state(&s, 1, 0, s.components[state].stddev * s.subset->frequency);
    const eqf_expr *x = eqf_create_component_symbol(state, arena), *h = eqf_create_component_symbol(hidden, arena),
                   *xh = eqf_mul(x, h, arena), *hh = eqf_mul(h, h, arena);
    const eqf_structure_term terms[] = {
        {state, h, 1, .is_pinned = true},
        {state, x, -rate, .is_held = true},
        {state, xh, .is_held = true},
        {state, hh, .is_held = true},
        {state, eqf_mul(x, hh, arena), .is_held = true},
        {hidden, .e = eqf_number(1, arena)},
        {hidden, h, -hidden_rate, .is_held = true},
        {hidden, x, .is_held = true},
        {hidden, xh, .is_held = true},
        {hidden, hh, .is_held = true},
        {hidden, eqf_mul(x, x, arena), .is_held = true},
    };
    for (size_t i = 0; i < EQF_COUNT(terms); i++)
        EQF_TRY(eqf_add_structure_term(&s, terms[i], arena));
    for (size_t i = 0; i < s.component_count + s.subset->input_count; i++)
        EQF_TRY(
            add_missing_term(&s, (eqf_structure_term){hidden, .e = eqf_create_variable_symbol(&s, i, arena)}, arena));
    EQF_PUSH(out->items, out->count, arena, s);
    return EQF_OK;
}

eqf_status eqf_add_quadratic_seeds(eqf_structure_list *out, const eqf_structure *source, size_t state, eqf_arena *arena)
{
    double frequency = source->subset->frequency;
    for (size_t i = 0; i < EQF_COUNT(RATES); i++)
        for (size_t j = 0; j < EQF_COUNT(RATES); j++)
            EQF_TRY(add_seed(out, source, state, RATES[i] * frequency, RATES[j] * frequency, arena));
    return EQF_OK;
}
