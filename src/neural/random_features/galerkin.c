#include "neural/random_features/galerkin.h"

#include "discretize/grid_sampling.h"

/* A product with a single vector runs this many times slower, per flop, than one with a matrix. */
static const double VECTOR_PRODUCT_COST = 5;
/* Of the difference stencil at a measured boundary. Higher orders are unstable. */
enum { CLOSURE_ORDER = 3 };

static bool find_block_jet(struct eqf_block_jet *out, const eqf_state_space_model *dynamics, const char *symbol)
{
    eqf_jet jet;
    if (!eqf_parse_jet(&jet, symbol, &dynamics->signature.variables))
        return false;
    for (size_t b = 0; b < dynamics->state_count; b++)
        if (dynamics->states[b].field == jet.field && dynamics->states[b].time_order == jet.orders.by_axis[0]) {
            *out = (struct eqf_block_jet){b, jet.orders};
            return true;
        }
    return false;
}

eqf_status eqf_create_galerkin_equations(eqf_galerkin_equations *out, const eqf_pinn_equations *equations,
                                         const eqf_problem *problem, eqf_arena *arena)
{
    const eqf_state_space_model *dynamics = equations->dynamics;
    *out = (eqf_galerkin_equations){equations, problem, .block_count = dynamics->state_count};
    EQF_TRY(eqf_list_solver_expressions(&out->expressions, &out->output_count, dynamics, problem, arena));
    out->output_count -= 2 * dynamics->invariant_count;
    for (size_t i = 0; i < out->output_count; i++)
        EQF_TRY(eqf_collect_symbols(&out->symbols, out->expressions[i], arena));
    EQF_ALLOC(out->jets, out->symbols.count, arena);
    for (size_t i = 0; i < out->symbols.count; i++) {
        const char *symbol = out->symbols.items[i];
        if (find_block_jet(&out->jets[out->jet_count], dynamics, symbol))
            out->symbols.items[i] = out->symbols.items[out->jet_count], out->symbols.items[out->jet_count++] = symbol;
    }
    return EQF_OK;
}

static eqf_status add_mode_values(double *row, double factor, const eqf_feature_set *features, double x, int order)
{
    EQF_SCRATCH(scratch);
    eqf_matrix values;
    EQF_TRY(eqf_evaluate_modes(&values, features, (eqf_axis){&x, 1}, order, scratch));
    eqf_add_scaled(row, factor, values.data, values.column_count);
    return EQF_OK;
}

/* The value on an inner measured layer stands for a normal derivative at the boundary: a difference stencil over the
 * layers and the solution further inside gives that derivative. Imposing the value itself would be unstable. */
static eqf_status add_layer_closure(double *row, double *test_row, const eqf_feature_set *features,
                                    const eqf_problem *problem, eqf_boundary_plane plane)
{
    eqf_axis samples = problem->axes[plane.axis];
    eqf_stencil stencil;
    double end = samples.coords[plane.side ? samples.count - 1 : 0];
    eqf_compute_stencil(&stencil, samples, 0, end, (int)plane.layer, plane.layer + CLOSURE_ORDER);
    double weight = stencil.weights[plane.side ? stencil.count - 1 - plane.layer : plane.layer];
    for (size_t k = 0; k < stencil.count; k++)
        EQF_TRY(add_mode_values(row, -stencil.weights[k] / weight, features, samples.coords[stencil.index[k]], 0));
    EQF_TRY(add_mode_values(row, 1 / weight, features, end, (int)plane.layer));
    return add_mode_values(test_row, 1, features, end, (int)plane.layer);
}

static size_t list_axis_conditions(eqf_plane_condition *out, const eqf_galerkin_equations *e, size_t output,
                                   size_t axis, eqf_arena *arena)
{
    size_t count = 0;
    for (size_t k = 0; k < 2 * EQF_MAX(e->problem->boundary_width[axis], 1); k++)
        count += eqf_list_plane_conditions(out + count, e->equations, e->problem, output,
                                           (eqf_boundary_plane){axis, k % 2, k / 2}, arena);
    /* A smoother joint of the two ends removes the stiffest modes. */
    for (; e->problem->period[axis] > 0 && count && count < EQF_MAX_DERIVATIVE_ORDER; count++)
        out[count] = (eqf_plane_condition){out->plane, (int)count, out->value};
    return count;
}

/* Whether the equations determine a field only up to a constant, as a periodic Poisson equation does. */
static bool has_free_constant(const eqf_galerkin_equations *e, size_t output)
{
    const eqf_unknown_field *unknown = &e->equations->unknown_fields[output];
    bool is_free = unknown->order == EQF_ALGEBRAIC;
    for (size_t b = 0; b < e->block_count; b++)
        is_free &= !(e->equations->dynamics->states[b].is_algebraic &&
                     eqf_has_symbol(e->expressions[b], e->equations->outputs.fields[output]));
    for (size_t k = 2; k < 2 * e->problem->axis_count; k++) {
        eqf_boundary_kind kind = e->problem->fields[unknown->field].boundaries[k / 2][k % 2].kind;
        is_free &= kind == EQF_PERIODIC || kind == EQF_NEUMANN;
    }
    return is_free;
}

static eqf_status create_axis_basis(eqf_galerkin_system *s, size_t output, size_t axis, eqf_arena *arena)
{
    const eqf_problem *problem = s->equations->problem;
    const eqf_feature_set *features = &s->features[axis];
    const eqf_unknown_field *unknown = &s->equations->equations->unknown_fields[output];
    eqf_galerkin_field *field = &s->fields[unknown->field];
    int order = unknown->max_orders.by_axis[axis];
    if ((order == 3 || order > 4) && !(problem->period[axis] > 0)) /* its projection would be unstable */
        return EQF_FAIL(EQF_BAD_INPUT,
                        "--solver random-features requires %c to be periodic, since the highest derivative of %s along "
                        "it has order %d; use --solver lines",
                        problem->signature.variables.axes[axis], problem->signature.variables.fields[unknown->field],
                        order);
    size_t count = list_axis_conditions(field->conditions[axis], s->equations, output, axis, arena),
           mode_count = features->modes.column_count;
    EQF_NEW_MATRIX(rows, count, mode_count, arena);
    EQF_NEW_MATRIX(test_rows, count, mode_count, arena);
    for (size_t k = 0; k < count; k++) {
        eqf_plane_condition c = field->conditions[axis][k];
        double x = eqf_get_plane_coordinate(problem, c.plane), *row = eqf_get_row(rows, k);
        EQF_TRY(add_mode_values(row, 1, features, x, c.normal_order));
        if (problem->period[axis] > 0)
            EQF_TRY(add_mode_values(row, -1, features, x + problem->period[axis], c.normal_order));
        if (c.plane.layer)
            EQF_TRY(add_layer_closure(row, eqf_get_row(test_rows, k), features, problem, c.plane));
        else
            memcpy(eqf_get_row(test_rows, k), row, mode_count * sizeof *row);
    }
    return eqf_create_boundary_basis(&field->bases[axis], features, rows, test_rows,
                                     axis < s->dimension || field->is_boundary[0], arena);
}

/* The distance between neighboring coefficients along `axis`. */
static size_t get_coefficient_stride(const eqf_galerkin_system *s, size_t axis)
{
    size_t stride = 1;
    for (size_t a = axis + 1; a <= s->dimension; a++)
        stride *= s->features[a].modes.column_count;
    return stride;
}

static eqf_status create_field(eqf_galerkin_system *s, size_t output, eqf_arena *arena)
{
    eqf_galerkin_field *field = &s->fields[s->equations->equations->unknown_fields[output].field];
    EQF_ALLOC(field->is_boundary, s->block_size, arena);
    field->is_boundary[0] = has_free_constant(s->equations, output); /* the first eigenfunction is the constant */
    for (size_t a = 1; a <= s->dimension; a++) {
        EQF_TRY(create_axis_basis(s, output, a, arena));
        for (size_t i = 0, stride = get_coefficient_stride(s, a); i < s->block_size; i++)
            field->is_boundary[i] |= i / stride % s->features[a].modes.column_count >= field->bases[a].interior_count;
    }
    return EQF_OK;
}

static eqf_status tabulate_derivative(eqf_galerkin_grid *grid, const eqf_galerkin_system *s, size_t axis, int order,
                                      eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_pinn_equations *equations = s->equations->equations;
    eqf_matrix modes;
    EQF_TRY(eqf_evaluate_modes(&modes, &s->features[axis], grid->axes[axis], order, scratch));
    for (size_t o = 0; o < equations->outputs.field_count; o++) {
        size_t f = equations->unknown_fields[o].field;
        eqf_matrix *matrix = &grid->derivatives[f][axis][order];
        EQF_TRY(eqf_create_matrix(matrix, modes.row_count, modes.column_count, arena));
        eqf_multiply_matrices(*matrix, 1, modes, EQF_NO_TRANSPOSE, s->fields[f].bases[axis].synthesis, EQF_NO_TRANSPOSE,
                              0);
    }
    return EQF_OK;
}

eqf_status eqf_create_galerkin_grid(eqf_galerkin_grid *out, const eqf_galerkin_system *system, const eqf_axis *axes,
                                    int min_order, eqf_arena *arena)
{
    const eqf_galerkin_equations *e = system->equations;
    size_t workspace_size = 1;
    *out = (eqf_galerkin_grid){.size = 1};
    EQF_ALLOC(out->derivatives, e->problem->signature.variables.field_count, arena);
    for (size_t a = 1; a <= system->dimension; a++) {
        int max_order = min_order;
        out->axes[a] = axes[a];
        out->size *= axes[a].count;
        workspace_size *= EQF_MAX(axes[a].count, system->features[a].modes.column_count);
        for (size_t i = 0; i < e->jet_count; i++)
            max_order = EQF_MAX(max_order, e->jets[i].orders.by_axis[a]);
        for (int order = 0; order <= max_order; order++)
            EQF_TRY(tabulate_derivative(out, system, a, order, arena));
    }
    for (size_t k = 0; k < EQF_COUNT(out->workspace); k++)
        EQF_ALLOC(out->workspace[k], workspace_size, arena);
    EQF_ALLOC(out->values, e->symbols.count * out->size, arena);
    EQF_ALLOC(out->operands, e->symbols.count, arena);
    for (size_t i = 0; i < e->symbols.count; i++)
        out->operands[i].values = out->values + i * out->size;
    return EQF_OK;
}

/* Sets the coefficients of `block` that hold the values of condition `index` of `axis`. */
static eqf_status impose_condition(eqf_galerkin_system *s, size_t block, size_t axis, size_t index, double time)
{
    EQF_SCRATCH(scratch);
    const eqf_problem *problem = s->equations->problem;
    const eqf_state_variable *state = &s->equations->equations->dynamics->states[block];
    const eqf_galerkin_field *field = &s->fields[state->field];
    eqf_plane_condition condition = field->conditions[axis][index];
    if (condition.value && eqf_is_number(condition.value, 0))
        return EQF_OK;
    double coordinate = eqf_get_plane_coordinate(problem, condition.plane), one = 1;
    eqf_axis axes[EQF_MAX_AXES] = {{&time, 1}};
    eqf_matrix matrices[EQF_MAX_AXES];
    for (size_t a = 1; a <= s->dimension; a++) {
        axes[a] = a == axis ? (eqf_axis){&coordinate, 1} : s->features[a].points;
        matrices[a] = a == axis ? eqf_view_matrix(&one, 1, 1) : field->bases[a].analysis;
    }
    size_t count = s->features[axis].modes.column_count, stride = get_coefficient_stride(s, axis);
    size_t face_size = s->quadrature.size / s->features[axis].points.count;
    EQF_NEW(double, values, face_size, scratch);
    EQF_NEW(double, coefficients, s->block_size / count, scratch);
    EQF_TRY(eqf_sample_prescribed_value(values, problem, condition.value,
                                        (eqf_jet){state->field, {{(uint8_t)state->time_order}}}, axes));
    eqf_transform_tensor(coefficients, matrices + 1, s->dimension, values, face_size, s->quadrature.workspace);
    double *destination = s->full_state + block * s->block_size + (field->bases[axis].interior_count + index) * stride;
    for (size_t i = 0; i < s->block_size / count; i++)
        destination[i / stride * count * stride + i % stride] = coefficients[i];
    return EQF_OK;
}

eqf_status eqf_set_galerkin_state(eqf_galerkin_system *system, double elapsed, const double *state)
{
    double time = system->equations->problem->axes[0].coords[0] + elapsed;
    for (size_t b = 0, first = 0; b < system->equations->block_count; b++, first += system->block_size) {
        const eqf_galerkin_field *field = &system->fields[eqf_get_block_field(system, b)];
        for (size_t i = 0; i < system->block_size; i++)
            if (!field->is_boundary[i])
                system->full_state[first + i] = state[first + i];
        for (size_t a = 1; time != system->boundary_time && a <= system->dimension; a++)
            for (size_t k = 0; field->bases[a].interior_count + k < system->features[a].modes.column_count; k++)
                EQF_TRY(impose_condition(system, b, a, k, time));
    }
    system->boundary_time = time;
    return EQF_OK;
}

void eqf_evaluate_block_jet(double *out, const eqf_galerkin_system *system, const eqf_galerkin_grid *grid,
                            struct eqf_block_jet jet, const double *state)
{
    eqf_matrix matrices[EQF_MAX_AXES];
    for (size_t a = 1; a <= system->dimension; a++)
        matrices[a] = grid->derivatives[eqf_get_block_field(system, jet.block)][a][jet.orders.by_axis[a]];
    eqf_transform_tensor(out, matrices + 1, system->dimension, state + jet.block * system->block_size,
                         system->block_size, grid->workspace);
}

eqf_status eqf_evaluate_galerkin_symbols(const eqf_galerkin_grid *grid, const eqf_galerkin_system *system)
{
    EQF_SCRATCH(scratch);
    const eqf_galerkin_equations *e = system->equations;
    eqf_axis axes[EQF_MAX_AXES];
    memcpy(axes, grid->axes, sizeof axes);
    axes[0] = (eqf_axis){&system->boundary_time, 1};
    for (size_t i = 0; i < e->symbols.count; i++) {
        double *values = grid->values + i * grid->size;
        eqf_jet jet = {0};
        if (i < e->jet_count)
            eqf_evaluate_block_jet(values, system, grid, e->jets[i], system->full_state);
        else if (eqf_parse_jet(&jet, e->symbols.items[i], &e->problem->signature.variables))
            EQF_TRY(eqf_sample_prescribed_value(values, e->problem, NULL, jet, axes));
        else
            EQF_TRY(eqf_tabulate_formula(values, eqf_symbol(e->symbols.items[i], scratch),
                                         &e->problem->signature.variables, axes, scratch));
    }
    return EQF_OK;
}

void eqf_project_block(double *state, const eqf_galerkin_system *system, size_t block, const double *values)
{
    const eqf_galerkin_field *field = &system->fields[eqf_get_block_field(system, block)];
    double *coefficients = state + block * system->block_size;
    eqf_matrix matrices[EQF_MAX_AXES];
    for (size_t a = 1; a <= system->dimension; a++)
        matrices[a] = field->bases[a].analysis;
    eqf_transform_tensor(coefficients, matrices + 1, system->dimension, values, system->quadrature.size,
                         system->quadrature.workspace);
    for (size_t i = 0; i < system->block_size; i++)
        coefficients[i] = field->is_boundary[i] ? 0 : coefficients[i];
}

bool eqf_evaluate_galerkin_rates(eqf_galerkin_system *system, double elapsed, const double *state,
                                 bool should_linearize)
{
    if (system->status != EQF_OK || (system->status = eqf_set_galerkin_state(system, elapsed, state)) != EQF_OK ||
        (system->status = eqf_evaluate_galerkin_symbols(&system->quadrature, system)) != EQF_OK)
        return false;
    system->map.evaluate(&system->map, system->rates, system->quadrature.operands, should_linearize);
    return true;
}

static void evaluate_rhs(void *context, double *out, double elapsed, const double *state)
{
    eqf_galerkin_system *s = context;
    bool is_valid = eqf_evaluate_galerkin_rates(s, elapsed, state, false);
    for (size_t b = 0; b < s->equations->block_count; b++)
        eqf_project_block(out, s, b, s->rates + b * s->quadrature.size);
    if (!is_valid)
        out[0] = NAN;
}

static eqf_status mark_algebraic_rows(eqf_galerkin_system *s, eqf_arena *arena)
{
    EQF_NEW(bool, is_algebraic, s->field.size, arena);
    for (size_t i = 0; i < s->field.size; i++) {
        const eqf_state_variable *state = &s->equations->equations->dynamics->states[i / s->block_size];
        if ((is_algebraic[i] = state->is_algebraic && !s->fields[state->field].is_boundary[i % s->block_size]))
            s->field.is_algebraic = is_algebraic;
    }
    return EQF_OK;
}

eqf_status eqf_create_galerkin_system(eqf_galerkin_system *out, const eqf_galerkin_equations *equations,
                                      const eqf_feature_density *densities, int min_order, gsl_rng *generator,
                                      eqf_arena *arena)
{
    size_t block_count = equations->block_count, dimension = equations->problem->axis_count - 1;
    eqf_axis axes[EQF_MAX_AXES] = {0};
    *out = (eqf_galerkin_system){equations, dimension, .block_size = 1, .boundary_time = NAN};
    for (size_t a = 1; a <= dimension; a++) {
        EQF_TRY(eqf_sample_features(&out->features[a], &densities[a], generator, arena));
        axes[a] = out->features[a].points;
        out->block_size *= out->features[a].modes.column_count;
    }
    EQF_ALLOC(out->fields, equations->problem->signature.variables.field_count, arena);
    for (size_t o = 0; o < equations->equations->outputs.field_count; o++)
        EQF_TRY(create_field(out, o, arena));
    EQF_TRY(eqf_create_galerkin_grid(&out->quadrature, out, axes, min_order, arena));
    EQF_TRY(eqf_create_expression_map(&out->map, equations->expressions, block_count, equations->symbols,
                                      equations->jet_count, out->quadrature.size, arena));
    EQF_ALLOC(out->rates, block_count * out->quadrature.size, arena);
    EQF_ALLOC(out->full_state, block_count * out->block_size, arena);
    out->rhs_flops = (dimension == 1 ? 2 * VECTOR_PRODUCT_COST : 3) * (double)(equations->jet_count + block_count) *
                     (double)(out->quadrature.size * out->features[dimension].modes.column_count);
    out->field = (eqf_vector_field){block_count * out->block_size, out, evaluate_rhs, .block_count = block_count};
    return mark_algebraic_rows(out, arena);
}
