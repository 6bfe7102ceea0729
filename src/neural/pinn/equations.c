#include "neural/pinn/equations.h"

/* A residual oscillates in sign, so error accumulates over only this fraction of a window's half-width. */
static const double CORRELATION_FRACTION = 0.3;
enum { PROBE_COUNT = 256 };

static eqf_status record_symbols(eqf_pinn_equations *equations, const eqf_expr *e, bool with_orders, eqf_arena *arena)
{
    const eqf_signature *signature = &equations->dynamics->signature;
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, e, arena));
    for (size_t i = 0; i < symbols.count; i++) {
        const char *name = symbols.items[i];
        eqf_jet jet;
        if (eqf_parse_jet(&jet, name, &equations->outputs)) {
            uint8_t *max_orders = equations->unknown_fields[jet.field].max_orders.by_axis;
            for (size_t a = 0; with_orders && a < EQF_MAX_AXES; a++)
                max_orders[a] = EQF_MAX(max_orders[a], jet.orders.by_axis[a]);
        } else if (eqf_parse_jet(&jet, name, &signature->variables) &&
                   eqf_find_string(equations->exogenous.items, equations->exogenous.count, name) ==
                       equations->exogenous.count) {
            EQF_PUSH(equations->exogenous.items, equations->exogenous.count, arena, name);
        }
    }
    return EQF_OK;
}

eqf_status eqf_create_pinn_equations(eqf_pinn_equations *out, const eqf_state_space_model *dynamics, eqf_arena *arena)
{
    const eqf_variables *variables = &dynamics->signature.variables;
    EQF_TRY(eqf_require_differential_equations(dynamics, 2, "a neural solver"));
    *out = (eqf_pinn_equations){dynamics, *variables, .exogenous = {0}};
    EQF_NEW(const char *, names, variables->field_count, arena);
    EQF_ALLOC(out->unknown_fields, variables->field_count, arena);
    EQF_ALLOC(out->residuals, variables->field_count, arena);
    size_t output_count = 0;
    for (size_t f = 0; f < variables->field_count; f++) {
        const eqf_expr *rhs = dynamics->equations[f].reduced_rhs;
        int order = dynamics->signature.orders[f];
        if (order == EQF_EXOGENOUS || dynamics->equations[f].closed_form)
            continue;
        if (rhs && out->equation_count < output_count)
            return EQF_FAIL(EQF_BAD_INPUT, "%s has no equation", names[out->equation_count]);
        names[output_count] = variables->fields[f];
        out->unknown_fields[output_count++] = (eqf_unknown_field){
            .field = f, .order = order, .rhs = rhs, .is_multiplier = dynamics->equations[f].is_multiplier};
        if (rhs)
            out->residuals[out->equation_count++] =
                order ? eqf_sub(eqf_create_jet_symbol((eqf_jet){f, {{(uint8_t)order}}}, variables, arena), rhs, arena)
                      : rhs;
    }
    out->outputs.fields = names;
    out->outputs.field_count = output_count;
    for (const eqf_field_equation *equation = dynamics->equations;
         equation < dynamics->equations + variables->field_count; equation++)
        if (equation->closed_form || equation->reduced_rhs)
            EQF_TRY(record_symbols(out, equation->closed_form ? equation->closed_form : equation->reduced_rhs,
                                   !equation->closed_form, arena));
    return EQF_CHECK_ARENA(arena);
}

double eqf_evaluate_problem_jet(const eqf_problem *problem, eqf_jet jet, const double *point)
{
    /* Finite-difference step as a fraction of the grid spacing; rounding error is still negligible at fourth order. */
    static const double RELATIVE_STEP = 0.25;
    bool is_input = problem->signature.orders[jet.field] == EQF_EXOGENOUS;
    for (size_t a = is_input ? 0 : 1; a < problem->axis_count; a++) {
        eqf_axis axis = problem->axes[a];
        if (!jet.orders.by_axis[a])
            continue;
        if (axis.count < 2)
            return 0;
        double step = RELATIVE_STEP * (axis.coords[axis.count - 1] - axis.coords[0]) / (double)(axis.count - 1),
               shifted[EQF_MAX_AXES];
        memcpy(shifted, point, problem->axis_count * sizeof(double));
        jet.orders.by_axis[a]--;
        shifted[a] = point[a] + step;
        double forward_value = eqf_evaluate_problem_jet(problem, jet, shifted);
        shifted[a] = point[a] - step;
        return (forward_value - eqf_evaluate_problem_jet(problem, jet, shifted)) / (2 * step);
    }
    return is_input ? eqf_interpolate_prescribed_value(problem, jet.field, point)
                    : eqf_interpolate_initial_condition(problem, jet.field, jet.orders.by_axis[0] > 0, point);
}

void eqf_fill_exogenous_values(eqf_matrix points, const eqf_pinn_equations *equations, const eqf_problem *problem)
{
    for (size_t g = 0; g < equations->exogenous.count; g++) {
        eqf_jet jet;
        eqf_parse_jet(&jet, equations->exogenous.items[g], &equations->dynamics->signature.variables);
        for (size_t p = 0; p < points.column_count; p++) {
            double point[EQF_MAX_AXES] = {0};
            for (size_t a = 0; a < problem->axis_count; a++)
                point[a] = EQF_AT(points, a, p);
            EQF_AT(points, points.row_count - equations->exogenous.count + g, p) =
                eqf_evaluate_problem_jet(problem, jet, point);
        }
    }
}

typedef struct {
    const eqf_pinn_equations *equations;
    const eqf_problem *problem;
} interior_context;

static eqf_status fill_interior_inputs(eqf_matrix points, const eqf_collocation_set *set)
{
    const interior_context *i = set->context;
    eqf_fill_exogenous_values(points, i->equations, i->problem);
    return EQF_OK;
}

/* Median change of an algebraic residual when its field, or each field of a multiplier's constraint, changes by its
 * scale, at a wavelength equal to the domain. */
static eqf_status estimate_algebraic_scale(double *out, const eqf_collocation_set *set, const eqf_ansatz *ansatz,
                                           const eqf_pinn_equations *equations, const eqf_expr *residual, size_t output)
{
    EQF_SCRATCH(scratch);
    const eqf_network *network = &ansatz->network;
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, residual, scratch));
    const eqf_expr *scale_estimate = eqf_number(0, scratch);
    for (size_t i = 0; i < symbols.count; i++) {
        eqf_jet jet;
        if (!eqf_parse_jet(&jet, symbols.items[i], &equations->outputs) ||
            (jet.field != output && !equations->unknown_fields[output].is_multiplier))
            continue;
        double scale = network->output_scalings[jet.field].scale;
        for (size_t a = 0; equations->outputs.axes[a]; a++)
            scale *= pow(M_PI / network->input_scalings[a].scale, jet.orders.by_axis[a]);
        const eqf_expr *sensitivity =
            eqf_call_builtin("abs", eqf_differentiate_expr(residual, symbols.items[i], scratch), scratch);
        scale_estimate = eqf_add(scale_estimate, eqf_scale(scale, sensitivity, scratch), scratch);
    }
    EQF_NEW_MATRIX(points, set->batch.points.row_count, PROBE_COUNT, scratch);
    EQF_NEW_MATRIX(samples, 1, PROBE_COUNT, scratch);
    eqf_sample_box(points, set->low, set->high, network->layout.input_count, 0);
    EQF_TRY(fill_interior_inputs(points, set));
    EQF_TRY(eqf_evaluate_ansatz(samples, ansatz, &scale_estimate, equations->exogenous, points));
    *out = eqf_compute_quantile(samples.data, PROBE_COUNT, 0.5);
    if (!(*out > 0 && isfinite(*out)))
        *out = 1;
    return EQF_OK;
}

eqf_status eqf_create_interior_set(eqf_collocation_set *out, const eqf_ansatz *ansatz,
                                   const eqf_pinn_equations *equations, const eqf_expr *const *residuals,
                                   const eqf_problem *problem, size_t point_count, eqf_arena *arena)
{
    size_t equation_count = equations->equation_count;
    EQF_TRY(
        eqf_create_collocation_set(out, ansatz, residuals, equation_count, equations->exogenous, point_count, arena));
    EQF_NEW(interior_context, context, 1, arena);
    *context = (interior_context){equations, problem};
    out->context = context;
    out->fill_exogenous = fill_interior_inputs;
    for (size_t o = 0; o < equation_count; o++) {
        double residual_scale =
            ansatz->network.output_scalings[o].scale /
            pow(CORRELATION_FRACTION * ansatz->network.input_scalings[0].scale, equations->unknown_fields[o].order);
        if (equations->unknown_fields[o].order == EQF_ALGEBRAIC)
            EQF_TRY(estimate_algebraic_scale(&residual_scale, out, ansatz, equations, residuals[o], o));
        out->weights[o] = 1 / residual_scale;
    }
    return EQF_OK;
}
