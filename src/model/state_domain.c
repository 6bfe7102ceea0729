#include "model/state_domain.h"

/* The least base of a clamped power. It is positive, so that the power's derivatives stay finite. */
static const double MIN_BASE = 1e-100;

static const eqf_expr *substitute_state(const eqf_expr *e, const eqf_state_space_model *system, const double *state,
                                        eqf_arena *arena)
{
    for (size_t i = 0; i < system->state_count; i++)
        if (eqf_has_symbol(e, system->states[i].name))
            e = eqf_substitute_symbols(e, &system->states[i].name, (const eqf_expr *[]){eqf_number(state[i], arena)}, 1,
                                       arena);
    return e;
}

static bool is_defined(const eqf_expr *e, const eqf_state_space_model *system, const double *state, eqf_arena *arena)
{
    for (size_t i = 0; i < e->count; i++)
        if (!is_defined(e->args[i], system, state, arena))
            return false;
    if (!eqf_is_operator_call(e))
        return true;
    e = substitute_state(e, system, state, arena);
    bool has_negative_base = e->kind == EQF_POWER && e->args[0]->kind == EQF_NUMBER && e->args[0]->value < 0;
    return eqf_is_finite_expr(e) && !has_negative_base;
}

bool eqf_is_state_in_domain(const eqf_state_space_model *system, const double *state)
{
    EQF_SCRATCH(scratch);
    for (size_t i = 0; i < system->state_count; i++)
        if (!is_defined(system->states[i].rhs, system, state, scratch))
            return false;
    return true;
}

/* The value of a number, or of a parameter whose bounds hold it; otherwise NaN. */
static double get_fixed_value(const eqf_expr *e, const eqf_state_space_model *system)
{
    for (size_t j = 0; e->kind == EQF_SYMBOL && j < system->parameter_names.count; j++)
        if (!strcmp(e->name, system->parameter_names.items[j]) &&
            system->parameters[j].lower_bound == system->parameters[j].upper_bound)
            return system->parameters[j].lower_bound;
    return e->kind == EQF_NUMBER ? e->value : NAN;
}

/* Whether e is a state to a power that is not known to be an integer or negative. */
static bool is_fractional_power(const eqf_expr *e, const eqf_state_space_model *system)
{
    if (e->kind != EQF_POWER || e->args[0]->kind != EQF_SYMBOL)
        return false;
    double exponent = get_fixed_value(e->args[1], system);
    return exponent != floor(exponent) && !(exponent < 0) &&
           eqf_find_state(system, e->args[0]->name) < system->state_count;
}

/* A fractional power in e whose base is the symbol `name`, or NULL. */
static const eqf_expr *find_fractional_power(const eqf_expr *e, const char *name, const eqf_state_space_model *system)
{
    const eqf_expr *power = is_fractional_power(e, system) && !strcmp(e->args[0]->name, name) ? e : NULL;
    for (size_t i = 0; !power && i < e->count; i++)
        power = find_fractional_power(e->args[i], name, system);
    return power;
}

static const eqf_expr *create_maximum(const eqf_expr *e, double bound, eqf_arena *arena)
{
    return eqf_call(eqf_find_function("Max"), (const eqf_expr *[]){e, eqf_number(bound, arena)}, arena);
}

/* x^p as Max(x, 0) Max(x, MIN_BASE)^(p - 1). It is exactly 0 at 0, where the slightest rate might start a growth. */
static const eqf_expr *create_clamped_power(const eqf_expr *power, eqf_arena *arena)
{
    const eqf_expr *base = power->args[0], *exponent = eqf_sub(power->args[1], eqf_number(1, arena), arena);
    return eqf_mul(create_maximum(base, 0, arena), eqf_pow(create_maximum(base, MIN_BASE, arena), exponent, arena),
                   arena);
}

static const eqf_expr *replace_fractional_powers(const eqf_expr *e, const char *name, bool is_zeroed,
                                                 const eqf_state_space_model *system, eqf_arena *arena)
{
    for (const eqf_expr *power; (power = find_fractional_power(e, name, system)) && !arena->has_failed;)
        e = eqf_replace_subexpression(e, power, is_zeroed ? eqf_number(0, arena) : create_clamped_power(power, arena),
                                      arena);
    return e;
}

/* Whether `rhs` vanishes with all the states and inputs. */
static bool vanishes_at_origin(const eqf_expr *rhs, const eqf_state_space_model *system, eqf_arena *arena)
{
    const eqf_variables *variables = &system->signature.variables;
    const eqf_expr *zero = eqf_number(0, arena);
    for (size_t f = 0; f < variables->field_count; f++) {
        rhs = replace_fractional_powers(rhs, variables->fields[f], true, system, arena);
        rhs = eqf_substitute_symbols(rhs, &variables->fields[f], &zero, 1, arena);
    }
    return eqf_is_number(rhs, 0);
}

bool eqf_is_draining_state(const eqf_state_space_model *system, const eqf_state_variable *state)
{
    EQF_SCRATCH(scratch);
    return !system->is_discrete && !state->is_algebraic && find_fractional_power(state->rhs, state->name, system) &&
           vanishes_at_origin(state->rhs, system, scratch);
}

void eqf_clamp_draining_states(const eqf_expr **out, const eqf_state_space_model *system, eqf_arena *arena)
{
    for (size_t i = 0; i < system->state_count; i++)
        out[i] = system->states[i].rhs;
    for (const eqf_state_variable *state = system->states; state < system->states + system->state_count; state++)
        if (eqf_is_draining_state(system, state))
            for (size_t i = 0; i < system->state_count; i++)
                out[i] = replace_fractional_powers(out[i], state->name, false, system, arena);
}
