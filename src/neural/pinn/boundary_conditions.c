#include "neural/pinn/boundary_conditions.h"

enum { MIN_POINTS = 12 };

/* A collocation set under construction: expressions constrained to equal their targets. */
typedef struct {
    const eqf_problem *problem;
    const eqf_expr **lhs, **residuals;
    double *weights;
    size_t count;
    eqf_strings targets;                      /* the exogenous symbols */
    eqf_jet *sources;                         /* [target], in the problem's numbering */
    eqf_residual_operator *previous_operator; /* if set, evaluates the initial targets instead of the problem */
    const double *previous_weights;
    bool is_initial;
} constraint_builder;

static eqf_status create_builder(constraint_builder **out, const eqf_pinn_equations *equations,
                                 const eqf_problem *problem, eqf_arena *arena)
{
    size_t capacity = equations->outputs.field_count * EQF_MAX_DERIVATIVE_ORDER;
    EQF_NEW(constraint_builder, b, 1, arena);
    b->problem = problem;
    EQF_ALLOC(b->lhs, capacity, arena);
    EQF_ALLOC(b->residuals, capacity, arena);
    EQF_ALLOC(b->weights, capacity, arena);
    EQF_ALLOC(b->targets.items, capacity, arena);
    EQF_ALLOC(b->sources, capacity, arena);
    *out = b;
    return EQF_OK;
}

/* Constrains a derivative of an output to `value`, or to the problem's tabulated values if that is NULL. */
static void add_constraint(constraint_builder *b, const eqf_pinn_equations *equations, eqf_jet jet,
                           const eqf_expr *value, double weight, eqf_arena *arena)
{
    if (!value) {
        b->sources[b->targets.count] = (eqf_jet){equations->unknown_fields[jet.field].field, jet.orders};
        b->targets.items[b->targets.count] = eqf_format(arena, "target:%zu", b->targets.count);
        value = eqf_symbol(b->targets.items[b->targets.count++], arena);
    }
    b->lhs[b->count] = eqf_create_jet_symbol(jet, &equations->outputs, arena);
    b->residuals[b->count] = eqf_sub(b->lhs[b->count], value, arena);
    b->weights[b->count++] = weight;
}

static eqf_status fill_targets(eqf_matrix points, const eqf_collocation_set *set)
{
    const constraint_builder *b = set->context;
    eqf_matrix targets =
        eqf_view_submatrix(points, points.row_count - b->targets.count, 0, b->targets.count, points.column_count);
    if (b->previous_operator)
        return eqf_evaluate_residual_batch(
            targets, &(eqf_residual_batch){.residual_operator = b->previous_operator, .points = points},
            b->previous_weights);
    for (size_t p = 0; p < points.column_count; p++) {
        double point[EQF_MAX_AXES] = {0};
        for (size_t a = 0; a < b->problem->axis_count; a++)
            point[a] = EQF_AT(points, a, p);
        for (size_t k = 0; k < targets.row_count; k++)
            EQF_AT(targets, k, p) = b->is_initial
                                        ? eqf_evaluate_problem_jet(b->problem, b->sources[k], point)
                                        : eqf_interpolate_prescribed_value(b->problem, b->sources[k].field, point);
    }
    return EQF_OK;
}

/* Appends the constraints as a collocation set on the plane where `input` equals `coordinate`. */
static eqf_status append_constraint_set(eqf_collocation_trainer *trainer, const constraint_builder *b, size_t input,
                                        double coordinate, size_t point_count, eqf_arena *arena)
{
    eqf_collocation_set set;
    EQF_TRY(eqf_create_collocation_set(&set, trainer->ansatz, b->residuals, b->count, b->targets, point_count, arena));
    memcpy(set.weights, b->weights, b->count * sizeof(double));
    set.low[input] = set.high[input] = coordinate;
    set.fill_exogenous = fill_targets;
    set.context = b;
    set.is_constraint = true;
    EQF_PUSH(trainer->sets, trainer->set_count, arena, set);
    return EQF_OK;
}

eqf_status eqf_add_initial_condition_set(eqf_collocation_trainer *trainer, const eqf_pinn_equations *equations,
                                         const eqf_problem *problem, const eqf_ansatz *previous, size_t row_count,
                                         eqf_arena *arena)
{
    const eqf_network *network = &trainer->ansatz->network;
    constraint_builder *b;
    EQF_TRY(create_builder(&b, equations, problem, arena));
    b->is_initial = true;
    for (size_t o = 0; o < equations->outputs.field_count; o++)
        for (int time_order = 0; time_order < equations->unknown_fields[o].order; time_order++)
            add_constraint(b, equations, (eqf_jet){o, {{(uint8_t)time_order}}},
                           previous ? NULL : problem->fields[equations->unknown_fields[o].field].formula[time_order],
                           pow(network->input_scalings[0].scale / 2, time_order) / network->output_scalings[o].scale,
                           arena);
    if (previous) {
        EQF_TRY(
            eqf_create_residual_operator(&b->previous_operator, previous, b->lhs, b->count, (eqf_strings){0}, arena));
        b->previous_weights = previous->network.weights;
    }
    size_t point_count =
        network->layout.input_count == 1 ? 1 : EQF_MAX(row_count / EQF_MAX(b->count, 1), (size_t)MIN_POINTS);
    return append_constraint_set(trainer, b, 0, network->input_scalings[0].center - network->input_scalings[0].scale,
                                 point_count, arena);
}

/* For a third-order equation, only the upwind boundary of the dispersive waves takes a second condition. */
static bool needs_second_condition(const eqf_pinn_equations *equations, size_t output, eqf_boundary_plane plane,
                                   eqf_arena *arena)
{
    eqf_jet third_derivative = {.field = output};
    third_derivative.orders.by_axis[plane.axis] = 3;
    int order = equations->unknown_fields[output].max_orders.by_axis[plane.axis];
    const eqf_expr *coefficient =
        eqf_differentiate_expr(equations->unknown_fields[output].rhs,
                               eqf_format_jet_name(third_derivative, &equations->outputs, arena), arena);
    return order > 3 ||
           (order == 3 && (coefficient->kind != EQF_NUMBER || (coefficient->value < 0) == (plane.side == 1)));
}

size_t eqf_list_plane_conditions(eqf_plane_condition *out, const eqf_pinn_equations *equations,
                                 const eqf_problem *problem, size_t output, eqf_boundary_plane plane, eqf_arena *arena)
{
    const eqf_problem_field *field = &problem->fields[equations->unknown_fields[output].field];
    const eqf_boundary *boundary = &field->boundaries[plane.axis][plane.side];
    if (equations->unknown_fields[output].is_multiplier && boundary->kind != EQF_PERIODIC && !field->values)
        return 0; /* the constraint determines it */
    const eqf_expr *zero = eqf_number(0, arena);
    size_t order = equations->unknown_fields[output].max_orders.by_axis[plane.axis], count = 0;
    if (boundary->kind == EQF_MEASURED) {
        if (field->values && 2 * plane.layer < order && plane.layer < problem->boundary_width[plane.axis])
            out[count++] = (eqf_plane_condition){plane, 0, NULL};
    } else if (boundary->kind == EQF_PERIODIC) {
        for (; !plane.side && !plane.layer && count < order; count++)
            out[count] = (eqf_plane_condition){plane, (int)count, zero};
    } else if (boundary->kind != EQF_OUTFLOW && order && !plane.layer) {
        int normal_order = boundary->kind == EQF_NEUMANN;
        out[count++] = (eqf_plane_condition){plane, normal_order, boundary->value ? boundary->value : zero};
        if (needs_second_condition(equations, output, plane, arena))
            out[count++] = (eqf_plane_condition){plane, normal_order + 2, zero};
    }
    return count;
}

static void add_plane_constraints(constraint_builder *b, const eqf_pinn_equations *equations, size_t output,
                                  eqf_boundary_plane plane, double weight, double length, eqf_arena *arena)
{
    eqf_plane_condition conditions[EQF_MAX_DERIVATIVE_ORDER];
    size_t count = eqf_list_plane_conditions(conditions, equations, b->problem, output, plane, arena);
    for (const eqf_plane_condition *condition = conditions; condition < conditions + count; condition++) {
        eqf_jet jet = {.field = output};
        jet.orders.by_axis[plane.axis] = (uint8_t)condition->normal_order;
        add_constraint(b, equations, jet, condition->value, weight * pow(length, condition->normal_order), arena);
    }
}

eqf_status eqf_add_boundary_condition_sets(eqf_collocation_trainer *trainer, const eqf_pinn_equations *equations,
                                           const eqf_problem *problem, const double *input_gains, size_t row_count,
                                           eqf_arena *arena)
{
    const eqf_network *network = &trainer->ansatz->network;
    size_t point_count = row_count / EQF_MAX(2 * (problem->axis_count - 1) * equations->outputs.field_count, 1);
    for (eqf_boundary_plane plane = {.axis = 1}; plane.axis < problem->axis_count; plane.axis++)
        for (size_t k = 0; k < 2 * EQF_MAX(problem->boundary_width[plane.axis], 1); k++) {
            plane.side = k % 2, plane.layer = k / 2;
            /* A boundary error penetrates about 1 / wavenumber into the domain. */
            double frequency = fmax(1, input_gains[plane.axis]),
                   length = network->input_scalings[plane.axis].scale / frequency;
            constraint_builder *b;
            EQF_TRY(create_builder(&b, equations, problem, arena));
            for (size_t o = 0; o < equations->outputs.field_count; o++)
                add_plane_constraints(b, equations, o, plane,
                                      1 / sqrt(2 * frequency) / network->output_scalings[o].scale, length, arena);
            if (!b->count)
                continue;
            EQF_TRY(append_constraint_set(trainer, b, plane.axis, eqf_get_plane_coordinate(problem, plane),
                                          EQF_MAX(point_count, (size_t)MIN_POINTS), arena));
            eqf_residual_batch *batch = &trainer->sets[trainer->set_count - 1].batch;
            batch->periodic_axis = plane.axis;
            batch->period = problem->period[plane.axis];
        }
    return EQF_OK;
}
