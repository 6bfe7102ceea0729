#include "simulate/steady_system.h"
#include "linalg/kronecker_sum.h"

static size_t get_axis_index(const eqf_steady_system *s, size_t axis, size_t node)
{
    return node / s->strides[axis] % s->axes[axis].nodes.count;
}

static void get_node_coordinates(double *point, const eqf_steady_system *s, size_t node)
{
    point[0] = s->problem->axes[0].coords[0];
    for (size_t a = 1; a < s->problem->axis_count; a++)
        point[a] = s->axes[a].nodes.coords[get_axis_index(s, a, node)];
}

/* `formula` is a function of the coordinates. */
static eqf_status tabulate_at_nodes(double *out, const eqf_expr *formula, const eqf_steady_system *s, eqf_arena *arena)
{
    eqf_axis axes[EQF_MAX_AXES] = {s->problem->axes[0]};
    for (size_t a = 1; a < s->problem->axis_count; a++)
        axes[a] = s->axes[a].nodes;
    return eqf_tabulate_formula(out, formula, &s->problem->signature.variables, axes, arena);
}

static eqf_status initialize_values(eqf_steady_system *s, eqf_arena *arena)
{
    const eqf_problem *problem = s->problem;
    EQF_ALLOC(s->values, problem->signature.variables.field_count * s->node_count, arena);
    for (size_t f = 0; f < problem->signature.variables.field_count; f++) {
        double *values = s->values + f * s->node_count, point[EQF_MAX_AXES];
        if (problem->fields[f].formula[0])
            EQF_TRY(tabulate_at_nodes(values, problem->fields[f].formula[0], s, arena));
        for (size_t node = 0; !problem->fields[f].formula[0] && node < s->node_count; node++) {
            get_node_coordinates(point, s, node);
            values[node] = f < s->unknown_field_count ? eqf_interpolate_initial_condition(problem, f, 0, point)
                                                      : eqf_interpolate_prescribed_value(problem, f, point);
        }
    }
    return EQF_OK;
}

static eqf_status compile_equations(eqf_steady_system *s, const eqf_state_space_model *model, eqf_arena *arena)
{
    const eqf_variables *variables = &model->signature.variables;
    for (size_t f = 0; f < s->unknown_field_count; f++)
        EQF_TRY(eqf_collect_symbols(&s->symbols, model->equations[f].rhs, arena));
    size_t width = s->symbols.count + 1, count = s->unknown_field_count * width;
    EQF_NEW(const eqf_expr *, expressions, count, arena);
    EQF_ALLOC(s->outputs, count, arena);
    for (size_t i = 0; i < count; i++) {
        const eqf_expr *rhs = model->equations[i / width].rhs;
        expressions[i] = i % width ? eqf_differentiate_expr(rhs, s->symbols.items[i % width - 1], arena) : rhs;
        EQF_ALLOC(s->outputs[i], s->node_count, arena);
    }
    EQF_ALLOC(s->operands, s->symbols.count, arena);
    for (size_t i = 0; i < s->symbols.count; i++) {
        EQF_NEW(double, values, s->node_count, arena);
        s->operands[i].values = values;
        if (eqf_get_max_orders(eqf_symbol(s->symbols.items[i], arena), variables).by_axis[0] ||
            !eqf_parse_axis_symbol(s->symbols.items[i], variables))
            return EQF_FAIL(EQF_BAD_INPUT, "the model has %s, but a steady problem has no time", s->symbols.items[i]);
        if (eqf_parse_axis_symbol(s->symbols.items[i], variables) > 0)
            EQF_TRY(tabulate_at_nodes(values, eqf_symbol(s->symbols.items[i], arena), s, arena));
    }
    EQF_TRY(eqf_compile_program(&s->program, expressions, count, s->symbols.items, s->symbols.count, arena));
    return eqf_create_program_workspace(&s->workspace, s->program, arena);
}

static eqf_multi_index get_field_orders(const eqf_steady_system *s, size_t field)
{
    eqf_multi_index orders = {0};
    eqf_jet jet;
    for (size_t i = 0; i < s->symbols.count; i++)
        if (eqf_parse_jet(&jet, s->symbols.items[i], &s->problem->signature.variables) && jet.field == field)
            for (size_t a = 1; a < EQF_MAX_AXES; a++)
                orders.by_axis[a] = EQF_MAX(orders.by_axis[a], jet.orders.by_axis[a]);
    return orders;
}

/* The nodes at one side of an axis that are `layer` nodes from the boundary. */
typedef struct {
    size_t field, axis, side, layer;
} boundary_face;

/* Each layer of a measured boundary has the value of that layer of samples. The others are as in eqf_boundary_kind. */
static eqf_status create_functional(const double **out, const eqf_steady_system *s, boundary_face face,
                                    eqf_arena *arena)
{
    const eqf_chebyshev_axis *axis = &s->axes[face.axis];
    eqf_axis samples = s->problem->axes[face.axis];
    eqf_boundary_kind kind = s->problem->fields[face.field].boundaries[face.axis][face.side].kind;
    size_t count = axis->nodes.count;
    eqf_matrix matrix;
    if (kind == EQF_MEASURED) {
        samples = (eqf_axis){samples.coords + (face.side ? samples.count - 1 - face.layer : face.layer), 1};
        EQF_TRY(eqf_create_chebyshev_interpolation(&matrix, axis->nodes, samples, arena));
        *out = matrix.data;
        return EQF_OK;
    }
    matrix = axis->derivatives[2 * face.layer + (kind == EQF_PERIODIC ? face.side : kind == EQF_NEUMANN)];
    EQF_NEW(double, functional, count, arena);
    eqf_add_scaled(functional, 1, eqf_get_row(matrix, face.side ? count - 1 : 0), count);
    if (kind == EQF_PERIODIC)
        eqf_add_scaled(functional, -1, eqf_get_row(matrix, face.side ? 0 : count - 1), count);
    *out = functional;
    return EQF_OK;
}

/* Gives the face's nodes their boundary condition, unless they have one. At an edge, a value takes precedence. */
static eqf_status set_face_rows(eqf_collocation_row *rows, const eqf_steady_system *s, boundary_face face,
                                bool has_free_boundary, eqf_arena *arena)
{
    const eqf_problem_field *field = &s->problem->fields[face.field];
    const eqf_boundary *boundary = &field->boundaries[face.axis][face.side];
    const char *name = s->problem->signature.variables.fields[face.field];
    eqf_axis samples = s->problem->axes[face.axis];
    const double *functional;
    if (boundary->kind == EQF_OUTFLOW)
        return EQF_FAIL(EQF_BAD_INPUT, "%s needs a boundary condition at %c %s, which is outflow", name,
                        s->problem->signature.variables.axes[face.axis], face.side ? "high" : "low");
    if (boundary->kind == EQF_MEASURED && !field->values && !has_free_boundary)
        return EQF_FAIL(EQF_BAD_INPUT, "the data has no column %s for the boundary values", name);
    EQF_TRY(create_functional(&functional, s, face, arena));
    EQF_NEW(double, values, s->node_count, arena);
    if (boundary->value && !face.layer)
        EQF_TRY(tabulate_at_nodes(values, boundary->value, s, arena));
    size_t index = face.side ? s->axes[face.axis].nodes.count - 1 - face.layer : face.layer;
    for (size_t node = 0; node < s->node_count; node++) {
        if (get_axis_index(s, face.axis, node) != index ||
            (rows[node].functional && (face.layer || boundary->kind != EQF_DIRICHLET)))
            continue;
        double point[EQF_MAX_AXES];
        get_node_coordinates(point, s, node);
        point[face.axis] = samples.coords[face.side ? samples.count - 1 - face.layer : face.layer];
        if (boundary->kind == EQF_MEASURED && !has_free_boundary)
            values[node] = eqf_interpolate_prescribed_value(s->problem, face.field, point);
        rows[node] = (eqf_collocation_row){face.field, node, face.axis, functional, values[node]};
    }
    return EQF_OK;
}

/* An axis takes as many conditions as its order. The odd one is at the low side, unless that is an outflow. */
static eqf_status add_field_rows(eqf_steady_system *s, size_t field, bool has_free_boundary, eqf_arena *arena)
{
    eqf_multi_index orders = get_field_orders(s, field);
    EQF_NEW(eqf_collocation_row, rows, s->node_count, arena);
    for (size_t node = 0; node < s->node_count; node++)
        rows[node] = (eqf_collocation_row){field, .node = node};
    for (size_t layer = 0; layer < EQF_MAX_DERIVATIVE_ORDER / 2; layer++)
        for (size_t a = 1; a < s->problem->axis_count; a++)
            for (size_t k = 0; k < 2 && 2 * layer + k < orders.by_axis[a]; k++) {
                size_t side = k ^ (s->problem->fields[field].boundaries[a][0].kind == EQF_OUTFLOW);
                EQF_TRY(set_face_rows(rows, s, (boundary_face){field, a, side, layer}, has_free_boundary, arena));
            }
    for (size_t node = 0; node < s->node_count; node++)
        if (!rows[node].functional || !has_free_boundary)
            EQF_PUSH(s->rows, s->row_count, arena, rows[node]);
    return EQF_OK;
}

eqf_status eqf_create_steady_system(eqf_steady_system *out, const eqf_state_space_model *model,
                                    const eqf_problem *problem, const size_t *node_counts, bool has_free_boundary,
                                    eqf_arena *arena)
{
    const eqf_variables *variables = &model->signature.variables;
    eqf_multi_index max_orders = {0};
    *out = (eqf_steady_system){problem, .node_count = 1};
    for (size_t f = 0; f < variables->field_count && model->equations[f].rhs; f++, out->unknown_field_count++)
        eqf_update_max_orders(&max_orders, model->equations[f].rhs, variables);
    for (size_t a = problem->axis_count; a-- > 1; out->node_count *= node_counts[a]) {
        eqf_axis samples = problem->axes[a];
        double low = samples.coords[0],
               high = problem->period[a] > 0 ? low + problem->period[a] : samples.coords[samples.count - 1];
        if (max_orders.by_axis[a] > EQF_MAX_DERIVATIVE_ORDER)
            return EQF_FAIL(EQF_BAD_INPUT, "the derivative order %d along %c exceeds the limit of %d",
                            max_orders.by_axis[a], variables->axes[a], EQF_MAX_DERIVATIVE_ORDER);
        EQF_TRY(eqf_create_chebyshev_axis(&out->axes[a], low, high, node_counts[a], max_orders.by_axis[a], arena));
        out->strides[a] = out->node_count;
    }
    EQF_TRY(initialize_values(out, arena));
    EQF_TRY(compile_equations(out, model, arena));
    for (size_t f = 0; f < out->unknown_field_count; f++)
        EQF_TRY(add_field_rows(out, f, has_free_boundary, arena));
    return EQF_OK;
}

/* The index, among the unknown values, of the start of the row's grid line. */
static size_t get_line_start(const eqf_steady_system *s, const eqf_collocation_row *row)
{
    return row->field * s->node_count + row->node - get_axis_index(s, row->axis, row->node) * s->strides[row->axis];
}

eqf_status eqf_evaluate_steady_system(double *residuals, const eqf_steady_system *s)
{
    for (size_t i = 0; i < s->symbols.count; i++) {
        eqf_jet jet;
        eqf_matrix matrices[EQF_MAX_AXES];
        if (!eqf_parse_jet(&jet, s->symbols.items[i], &s->problem->signature.variables))
            continue;
        for (size_t a = 1; a < s->problem->axis_count; a++)
            matrices[a] = s->axes[a].derivatives[jet.orders.by_axis[a]];
        EQF_TRY(eqf_apply_kronecker_product((double *)s->operands[i].values, matrices + 1, s->problem->axis_count - 1,
                                            eqf_view_matrix(s->values + jet.field * s->node_count, 1, s->node_count)));
    }
    eqf_evaluate_program(s->outputs, s->program, s->operands, s->node_count, s->workspace);
    for (const eqf_collocation_row *row = s->rows; row < s->rows + s->row_count; row++, residuals++) {
        *residuals = row->functional ? -row->value : s->outputs[row->field * (s->symbols.count + 1)][row->node];
        for (size_t k = 0; row->functional && k < s->axes[row->axis].nodes.count; k++)
            *residuals += row->functional[k] * s->values[get_line_start(s, row) + k * s->strides[row->axis]];
    }
    return EQF_OK;
}

/* Adds `factor` times the weights that give the derivative at `node`, over the axes from `axis` on. */
static void add_derivative_weights(double *out, const eqf_steady_system *s, size_t node, eqf_multi_index orders,
                                   size_t axis, double factor)
{
    if (axis >= EQF_MIN(s->problem->axis_count, EQF_MAX_AXES)) {
        *out += factor;
        return;
    }
    const double *weights = eqf_get_row(s->axes[axis].derivatives[orders.by_axis[axis]], get_axis_index(s, axis, node));
    for (size_t k = 0; k < s->axes[axis].nodes.count; k++)
        if (weights[k] != 0)
            add_derivative_weights(out + k * s->strides[axis], s, node, orders, axis + 1, factor * weights[k]);
}

void eqf_assemble_steady_jacobian(eqf_matrix out, const eqf_steady_system *s)
{
    memset(out.data, 0, out.row_count * out.stride * sizeof *out.data);
    for (size_t i = 0; i < s->symbols.count; i++) {
        eqf_jet jet;
        if (!eqf_parse_jet(&jet, s->symbols.items[i], &s->problem->signature.variables) ||
            jet.field >= s->unknown_field_count)
            continue;
        for (size_t r = 0; r < s->row_count; r++)
            if (!s->rows[r].functional)
                add_derivative_weights(eqf_get_row(out, r) + jet.field * s->node_count, s, s->rows[r].node, jet.orders,
                                       1,
                                       s->outputs[s->rows[r].field * (s->symbols.count + 1) + i + 1][s->rows[r].node]);
    }
    for (const eqf_collocation_row *row = s->rows; row < s->rows + s->row_count; row++)
        for (size_t k = 0; row->functional && k < s->axes[row->axis].nodes.count; k++)
            EQF_AT(out, (size_t)(row - s->rows), get_line_start(s, row) + k * s->strides[row->axis]) =
                row->functional[k];
}
