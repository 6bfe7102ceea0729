/* Queries on how the right-hand sides of a state-space model depend on its states and on time. */
#include "model/state_space.h"

static bool depends_on_state(const eqf_expr *e, const eqf_state_space_model *system)
{
    for (size_t i = 0; i < e->count; i++)
        if (depends_on_state(e->args[i], system))
            return true;
    return e->kind == EQF_SYMBOL && eqf_find_state(system, e->name) < system->state_count;
}

bool eqf_has_time_varying_coefficient(const eqf_state_space_model *system)
{
    for (const eqf_state_variable *state = system->states; state < system->states + system->state_count; state++)
        for (size_t k = 0; k < eqf_count_summands(state->rhs); k++) {
            const eqf_expr *term = eqf_get_summand(state->rhs, k);
            if (eqf_has_symbol(term, "t") && depends_on_state(term, system))
                return true;
        }
    return false;
}

static bool is_affine(const eqf_expr *e, const eqf_state_space_model *system)
{
    size_t dependent_count = 0;
    for (size_t i = 0; i < e->count; i++) {
        if (!is_affine(e->args[i], system))
            return false;
        dependent_count += depends_on_state(e->args[i], system);
    }
    if (e->function == &eqf_delay_function)
        return !depends_on_state(e->args[1], system);
    return e->kind == EQF_SUM || dependent_count <= (e->kind == EQF_PRODUCT);
}

bool eqf_is_linear_system(const eqf_state_space_model *system)
{
    for (size_t i = 0; i < system->state_count; i++)
        if (!is_affine(system->states[i].rhs, system))
            return false;
    return !system->impact_count;
}

bool eqf_has_explicit_time(const eqf_state_space_model *system)
{
    for (size_t f = 0; f < system->signature.variables.field_count; f++)
        if (system->equations[f].rhs && eqf_has_symbol(system->equations[f].rhs, "t"))
            return true;
    return false;
}
