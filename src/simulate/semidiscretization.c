/* Construction of a semidiscretization. */
#include "simulate/semidiscretization.h"

static eqf_status list_state_blocks(eqf_semidiscretization *s, eqf_arena *arena)
{
    EQF_ALLOC(s->blocks, s->block_count = s->dynamics->state_count, arena);
    for (size_t k = 0; k < s->block_count; k++) {
        const eqf_state_variable *state = &s->dynamics->states[k];
        bool is_multiplier = s->dynamics->equations[state->field].is_multiplier;
        s->blocks[k] = (eqf_state_block){.field = state->field,
                                         .time_order = state->time_order,
                                         .is_algebraic = state->is_algebraic && !is_multiplier,
                                         .is_multiplier = is_multiplier};
    }
    return EQF_OK;
}

static eqf_status describe_coordinate(eqf_scheme_variable *variable, const eqf_mesh *mesh, size_t axis,
                                      eqf_arena *arena)
{
    EQF_ALLOC(variable->values, mesh->size, arena);
    for (size_t point = 0; point < mesh->size; point++)
        variable->values[point] = mesh->axes[axis].points.coords[eqf_get_mesh_axis_index(mesh, axis, point)];
    return EQF_OK;
}

/* A parameter is read from the model at each evaluation, so that an estimator can change it. NULL for other symbols. */
static const double *find_parameter_value(const eqf_semidiscretization *s, const char *symbol)
{
    size_t count = s->dynamics->parameter_names.count,
           index = eqf_find_parameter(s->dynamics->parameters, count, symbol);
    return index < count ? &s->dynamics->parameters[index].value : NULL;
}

static eqf_status describe_variable(eqf_scheme_variable *variable, eqf_semidiscretization *s, const char *symbol,
                                    eqf_arena *arena)
{
    const eqf_signature *signature = &s->dynamics->signature;
    int axis = eqf_parse_axis_symbol(symbol, &signature->variables);
    eqf_jet jet;
    variable->block = SIZE_MAX;
    if (axis >= 0)
        return axis ? describe_coordinate(variable, &s->mesh, (size_t)axis, arena) : EQF_OK;
    if (find_parameter_value(s, symbol))
        return EQF_OK;
    if (!eqf_parse_jet(&jet, symbol, &signature->variables))
        return EQF_FAIL(EQF_BAD_INPUT, "'%s' has no value", symbol);
    variable->orders = jet.orders;
    bool is_input = signature->orders[jet.field] == EQF_EXOGENOUS;
    if (is_input || eqf_get_total_order(jet.orders) > jet.orders.by_axis[0])
        EQF_ALLOC(variable->values, s->mesh.size, arena);
    if (is_input) {
        EQF_NEW(eqf_tabulated_field, table, 1, arena);
        variable->input = table;
        return eqf_create_tabulated_field(table, &s->mesh, s->problem, jet.field, true, arena);
    }
    variable->orders.by_axis[0] = 0;
    for (size_t k = 0; k < s->block_count; k++)
        if (s->blocks[k].field == jet.field && s->blocks[k].time_order == jet.orders.by_axis[0])
            variable->block = k;
    if (variable->block == SIZE_MAX)
        return EQF_FAIL(EQF_BAD_INPUT, "%s occurs on a right-hand side and cannot be solved for; give it an equation",
                        symbol);
    uint8_t *max_orders = s->blocks[variable->block].max_orders.by_axis;
    for (size_t a = 1; variable->is_in_rhs && !s->blocks[variable->block].is_multiplier && a < EQF_MAX_AXES; a++)
        max_orders[a] = EQF_MAX(max_orders[a], jet.orders.by_axis[a]);
    return EQF_OK;
}

static eqf_status list_variables(eqf_semidiscretization *s, const eqf_expr *const *expressions, size_t count,
                                 eqf_arena *arena)
{
    size_t rhs_symbol_count = 0;
    for (size_t i = 0; i < count; i++) {
        EQF_TRY(eqf_collect_symbols(&s->symbols, expressions[i], arena));
        rhs_symbol_count = i < s->block_count ? s->symbols.count : rhs_symbol_count;
    }
    EQF_ALLOC(s->variables, s->symbols.count, arena);
    EQF_ALLOC(s->operands, s->symbols.count, arena);
    for (size_t i = 0; i < s->symbols.count; i++) {
        eqf_scheme_variable *variable = &s->variables[i];
        variable->is_in_rhs = i < rhs_symbol_count;
        EQF_TRY(describe_variable(variable, s, s->symbols.items[i], arena));
        const double *parameter = find_parameter_value(s, s->symbols.items[i]);
        s->operands[i] = variable->values ? (eqf_operand){variable->values, false}
                         : variable->block != SIZE_MAX
                             ? (eqf_operand){s->full_state + variable->block * s->mesh.size, false}
                             : (eqf_operand){parameter ? parameter : &s->t, true};
    }
    return EQF_OK;
}

static eqf_status create_kernel(eqf_kernel *out, const eqf_semidiscretization *s, const eqf_expr *const *expressions,
                                size_t count, size_t stored_count, eqf_arena *arena)
{
    EQF_TRY(eqf_compile_program(&out->program, expressions, count, s->symbols.items, s->symbols.count, arena));
    EQF_TRY(eqf_create_program_workspace(&out->workspace, out->program, arena));
    EQF_ALLOC(out->outputs, count, arena);
    for (size_t i = 0; i < stored_count; i++)
        EQF_ALLOC(out->outputs[i], s->mesh.size, arena);
    return EQF_OK;
}

static eqf_status list_jacobian_entries(eqf_semidiscretization *s, const eqf_expr *const *rhs, eqf_arena *arena)
{
    const eqf_expr **partials = NULL;
    size_t count = 0;
    for (size_t row = 0; row < s->block_count; row++)
        for (size_t i = 0; i < s->symbols.count; i++)
            if (s->variables[i].block != SIZE_MAX && !s->blocks[s->variables[i].block].is_multiplier &&
                !s->blocks[row].is_multiplier && eqf_has_symbol(rhs[row], s->symbols.items[i])) {
                EQF_PUSH(partials, count, arena, eqf_differentiate_expr(rhs[row], s->symbols.items[i], arena));
                EQF_PUSH(s->jacobian, s->entry_count, arena, (eqf_block_partial){row, i, NULL});
            }
    EQF_TRY(create_kernel(&s->partials, s, partials, count, count, arena));
    for (size_t i = 0; i < count; i++)
        s->jacobian[i].values = s->partials.outputs[i];
    return EQF_OK;
}

static eqf_status prepare_boundary_conditions(eqf_semidiscretization *s, eqf_arena *arena)
{
    for (size_t i = 0; i < s->symbols.count; i++)
        EQF_TRY(eqf_prepare_mesh_derivatives(&s->mesh, s->variables[i].orders, arena));
    for (eqf_state_block *block = s->blocks; block < s->blocks + s->block_count; block++)
        EQF_TRY(eqf_create_boundary_conditions(&block->boundary, &s->mesh, s->problem, block->field, block->time_order,
                                               block->max_orders, arena));
    return EQF_OK;
}

static eqf_status set_initial_state(eqf_semidiscretization *s, eqf_arena *arena)
{
    eqf_axis axes[EQF_MAX_AXES] = {{s->problem->axes[0].coords, 1}};
    for (size_t a = 1; a < s->mesh.axis_count; a++)
        axes[a] = s->mesh.axes[a].points;
    EQF_ALLOC(s->initial_state, s->field.size, arena);
    for (size_t k = 0; k < s->block_count; k++) {
        const eqf_problem_field *field = &s->problem->fields[s->blocks[k].field];
        const eqf_expr *formula = field->formula[s->blocks[k].time_order];
        if (s->blocks[k].is_multiplier)
            continue;
        if (formula)
            EQF_TRY(eqf_tabulate_formula(s->initial_state + k * s->mesh.size, formula,
                                         &s->dynamics->signature.variables, axes, arena));
        else
            eqf_interpolate_to_mesh(s->initial_state + k * s->mesh.size, &s->mesh,
                                    field->initial[s->blocks[k].time_order]);
    }
    return EQF_OK;
}

static eqf_status mark_algebraic_rows(eqf_semidiscretization *s, eqf_arena *arena)
{
    bool *rows = NULL;
    for (size_t k = 0; k < s->block_count; k++) {
        if (!s->blocks[k].is_algebraic)
            continue;
        if (!rows)
            EQF_ALLOC(rows, s->field.size, arena);
        memset(rows + k * s->mesh.size, true, s->mesh.size);
        for (size_t i = 0; i < s->blocks[k].boundary.point_count; i++)
            rows[k * s->mesh.size + s->blocks[k].boundary.points[i]] = false;
    }
    s->field.is_algebraic = rows;
    return EQF_OK;
}

eqf_status eqf_create_semidiscretization(eqf_semidiscretization *s, const eqf_state_space_model *dynamics,
                                         const eqf_problem *problem, const eqf_resolution *resolution, eqf_arena *arena)
{
    const eqf_expr **expressions = NULL;
    size_t count = 0;
    *s = (eqf_semidiscretization){.dynamics = dynamics, .problem = problem};
    EQF_TRY(eqf_create_mesh(&s->mesh, problem, resolution, arena));
    EQF_TRY(list_state_blocks(s, arena));
    eqf_bind_vector_field(s);
    EQF_ALLOC(s->full_state, s->field.size, arena);
    EQF_ALLOC(s->workspace, s->mesh.size, arena);
    EQF_TRY(eqf_list_solver_expressions(&expressions, &count, dynamics, problem, arena));
    EQF_TRY(list_variables(s, expressions, count, arena));
    EQF_TRY(create_kernel(&s->rhs, s, expressions, s->block_count, 0, arena));
    EQF_TRY(create_kernel(&s->diagnostics, s, expressions + s->block_count, count - s->block_count,
                          count - s->block_count, arena));
    EQF_TRY(list_jacobian_entries(s, expressions, arena));
    for (size_t k = 0; k < s->block_count; k++)
        s->field.is_discontinuous |= eqf_has_call(expressions[k], eqf_find_function("sign"));
    EQF_TRY(prepare_boundary_conditions(s, arena));
    EQF_TRY(set_initial_state(s, arena));
    eqf_linearize_scheme(s, 0, s->initial_state);
    bool has_changed = false;
    /* Wide one-sided stencils amplify boundary noise, and destabilize the projection onto a constraint. */
    bool allows_wide_stencils = problem->relative_noise < 0.01 && !resolution->has_narrow_stencils;
    for (size_t k = 0; k < s->block_count; k++)
        allows_wide_stencils &= !s->blocks[k].is_multiplier;
    for (size_t a = 1; a < s->mesh.axis_count; a++)
        has_changed |= s->mesh.axes[a].is_diffusive =
            eqf_set_dissipation_rates(s, a) && !(problem->period[a] > 0) && allows_wide_stencils;
    if (has_changed)
        EQF_TRY(prepare_boundary_conditions(s, arena));
    EQF_TRY(mark_algebraic_rows(s, arena));
    EQF_TRY(eqf_add_constraint_projections(s, arena));
    eqf_project_onto_constraints(s->initial_state, s, EQF_PROJECT_STATE, 0);
    if (problem->lane_count) /* see lane_batch.h */
        return EQF_OK;
    return s->mesh.axis_count == 2 ? eqf_add_banded_solver(s, arena) : eqf_add_krylov_solver(s, arena);
}
