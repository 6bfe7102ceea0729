#include "search/koopman/observable_basis.h"

static const eqf_expr *standardize_field(const eqf_dataset *data, size_t f, eqf_arena *arena)
{
    const eqf_field *field = &data->fields[f];
    const eqf_expr *centered =
        eqf_sub(eqf_symbol(data->variables.fields[f], arena), eqf_number(field->mean, arena), arena);
    return eqf_scale(field->stddev > 0 ? 1 / field->stddev : 0, centered, arena);
}

eqf_status eqf_standardize_fields(eqf_observable_basis *out, const eqf_dataset *data, eqf_arena *arena)
{
    *out = (eqf_observable_basis){0};
    for (size_t f = 0; f < data->field_count; f++)
        if (!data->fields[f].is_input)
            EQF_PUSH(out->items, out->count, arena, standardize_field(data, f, arena));
    for (size_t f = 0; f < data->field_count; f++)
        if (data->fields[f].is_input && data->fields[f].stddev > 0)
            EQF_PUSH(out->items, out->count, arena, standardize_field(data, f, arena));
    return EQF_CHECK_ARENA(arena);
}

/* Appends `prefix` times every monomial of the given degree in the fields from index `first`. */
static eqf_status add_monomials(eqf_observable_basis *out, const eqf_observable_basis *fields, const eqf_expr *prefix,
                                size_t first, int degree, eqf_arena *arena)
{
    if (!degree)
        EQF_PUSH(out->items, out->count, arena, prefix);
    for (size_t f = first; degree && f < fields->count; f++)
        EQF_TRY(add_monomials(out, fields, eqf_mul(prefix, fields->items[f], arena), f, degree - 1, arena));
    return EQF_OK;
}

eqf_status eqf_build_polynomial_basis(eqf_observable_basis *out, const eqf_observable_basis *fields, int degree,
                                      eqf_arena *arena)
{
    *out = (eqf_observable_basis){0};
    for (int d = 1; d <= degree; d++)
        EQF_TRY(add_monomials(out, fields, eqf_number(1, arena), 0, d, arena));
    EQF_PUSH(out->items, out->count, arena, eqf_number(1, arena));
    return EQF_CHECK_ARENA(arena);
}
