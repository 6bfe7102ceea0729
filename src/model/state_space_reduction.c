/* Symbolic reduction of a system to explicit first-order form. */
#include "model/state_space.h"

/* Gaussian elimination on expression trees grows exponentially with the number of coupled equations. */
enum { MAX_NODE_COUNT = 100000 };

/* The highest derivative order of `field` in e, or -1 if it does not occur. */
static int find_max_order(const eqf_expr *e, size_t field, const eqf_variables *variables)
{
    eqf_jet jet;
    int max_order = -1;
    if (e->kind == EQF_SYMBOL && eqf_parse_jet(&jet, e->name, variables) && jet.field == field)
        max_order = eqf_get_total_order(jet.orders);
    for (size_t i = 0; i < e->count; i++) {
        int order = find_max_order(e->args[i], field, variables);
        max_order = EQF_MAX(max_order, order);
    }
    return max_order;
}

static size_t count_nodes(const eqf_expr *e)
{
    size_t count = 1;
    for (size_t i = 0; i < e->count && count <= MAX_NODE_COUNT; i++)
        count += count_nodes(e->args[i]);
    return count;
}

static eqf_status substitute_in_equations(eqf_state_space_model *system, eqf_jet target, const eqf_expr *value,
                                          eqf_arena *arena)
{
    const eqf_variables *variables = &system->signature.variables;
    for (eqf_field_equation *equation = system->equations; equation < system->equations + variables->field_count;
         equation++)
        if (equation->rhs)
            EQF_TRY(eqf_replace_field(equation->closed_form ? &equation->closed_form : &equation->reduced_rhs, target,
                                      value, variables, arena));
    for (size_t i = 0; i < system->invariant_count; i++)
        EQF_TRY(eqf_replace_field(&system->invariants[i], target, value, variables, arena));
    return EQF_OK;
}

/* Solves in closed form each algebraic equation that is linear in its field and contains no derivative of it. */
static eqf_status solve_linear_constraints(eqf_state_space_model *system, eqf_arena *arena)
{
    const eqf_variables *variables = &system->signature.variables;
    for (size_t f = 0; f < variables->field_count; f++) {
        eqf_field_equation *equation = &system->equations[f];
        const eqf_expr *coefficient, *remainder;
        if (system->signature.orders[f] != EQF_ALGEBRAIC || find_max_order(equation->reduced_rhs, f, variables) != 0 ||
            !eqf_split_linear(&coefficient, &remainder, equation->reduced_rhs, variables->fields[f], arena))
            continue;
        equation->closed_form = eqf_scale(-1, eqf_div(remainder, coefficient, arena), arena);
        equation->reduced_rhs = NULL;
        EQF_TRY(substitute_in_equations(system, (eqf_jet){.field = f}, equation->closed_form, arena));
    }
    return EQF_OK;
}

static eqf_status has_jet(bool *out, const eqf_expr *e, eqf_jet jet, const eqf_variables *variables)
{
    EQF_SCRATCH(scratch);
    const eqf_expr *replaced = e;
    EQF_TRY(eqf_replace_field(&replaced, jet, eqf_symbol("#", scratch), variables, scratch));
    *out = !eqf_is_equal_expr(replaced, e);
    return EQF_OK;
}

/* Solves derivative = *rhs for the derivative, where it also occurs in *rhs. */
static eqf_status solve_implicit_equation(const eqf_expr **rhs, eqf_jet derivative, const eqf_variables *variables,
                                          eqf_arena *arena)
{
    const char *name = eqf_format_jet_name(derivative, variables, arena);
    const eqf_expr *coefficient, *remainder;
    bool is_implicit;
    if (count_nodes(*rhs) <= MAX_NODE_COUNT && eqf_split_linear(&coefficient, &remainder, *rhs, name, arena) &&
        !eqf_is_number(coefficient, 1))
        *rhs = eqf_div(remainder, eqf_sub(eqf_number(1, arena), coefficient, arena), arena);
    EQF_TRY(has_jet(&is_implicit, *rhs, derivative, variables));
    if (is_implicit)
        return EQF_FAIL(
            EQF_BAD_INPUT,
            "%s occurs on both sides of its equation and cannot be isolated; set it equal to a new field, and "
            "define that by '0 = ...'",
            name);
    return EQF_OK;
}

/* Gauss-Jordan elimination of the highest time derivatives from the right-hand sides, which inverts a mass matrix. */
static eqf_status eliminate_highest_derivatives(eqf_state_space_model *system, eqf_arena *arena)
{
    const eqf_variables *variables = &system->signature.variables;
    for (size_t f = 0; f < variables->field_count && system->signature.orders[f] > 0; f++) {
        eqf_jet derivative = {f, {{(uint8_t)system->signature.orders[f]}}};
        EQF_TRY(solve_implicit_equation(&system->equations[f].reduced_rhs, derivative, variables, arena));
        EQF_TRY(substitute_in_equations(system, derivative, system->equations[f].reduced_rhs, arena));
    }
    return EQF_OK;
}

void eqf_extend_boundary_width(eqf_signature *signature, const eqf_expr *e)
{
    eqf_jet jet;
    if (e->kind == EQF_SYMBOL && eqf_parse_jet(&jet, e->name, &signature->variables) &&
        signature->orders[jet.field] != EQF_EXOGENOUS)
        for (size_t a = 1; a < EQF_MAX_AXES; a++)
            signature->boundary_width[a] = EQF_MAX(signature->boundary_width[a], (jet.orders.by_axis[a] + 1U) / 2);
    for (size_t i = 0; i < e->count; i++)
        eqf_extend_boundary_width(signature, e->args[i]);
}

eqf_state_variable eqf_create_state_variable(eqf_jet jet, int order, const eqf_expr *rhs,
                                             const eqf_variables *variables, eqf_arena *arena)
{
    eqf_state_variable state = {jet.field, jet.orders.by_axis[0], eqf_format_jet_name(jet, variables, arena), rhs,
                                .is_algebraic = order == EQF_ALGEBRAIC};
    if (++jet.orders.by_axis[0] < order)
        state.rhs = eqf_create_jet_symbol(jet, variables, arena);
    return state;
}

eqf_status eqf_reduce_to_first_order(eqf_state_space_model *system, eqf_arena *arena)
{
    const eqf_variables *variables = &system->signature.variables;
    EQF_TRY(solve_linear_constraints(system, arena));
    EQF_TRY(eliminate_highest_derivatives(system, arena));
    for (size_t f = 0; f < variables->field_count; f++) {
        const eqf_expr *rhs = system->equations[f].reduced_rhs;
        int order = system->signature.orders[f];
        if (!rhs)
            continue;
        eqf_extend_boundary_width(&system->signature, rhs);
        for (int k = 0; k < EQF_MAX(order, 1); k++)
            EQF_PUSH(system->states, system->state_count, arena,
                     eqf_create_state_variable((eqf_jet){f, {{(uint8_t)k}}}, order, rhs, variables, arena));
    }
    return EQF_CHECK_ARENA(arena);
}
