#include "neural/pinn/scale_estimation.h"

#include "expr/program.h"

enum { PROBE_COUNT = 512, MIN_SINUSOIDS = 32, MAX_SINUSOIDS = 128 };

static double compute_rms(const double *values, size_t count)
{
    return sqrt(eqf_dot(values, values, count) / (double)count);
}

/* Samples a symbol: a field at the initial time, an input or a coordinate at any time. */
static void sample_symbol(double *out, const char *symbol, const eqf_problem *problem, eqf_matrix points)
{
    const eqf_variables *variables = &problem->signature.variables;
    eqf_jet jet;
    bool is_field = eqf_parse_jet(&jet, symbol, variables);
    int axis = eqf_parse_axis_symbol(symbol, variables);
    for (size_t p = 0; p < points.column_count; p++) {
        double point[EQF_MAX_AXES] = {0};
        for (size_t a = 0; a < points.row_count; a++)
            point[a] = EQF_AT(points, a, p);
        out[p] = is_field ? eqf_evaluate_problem_jet(problem, jet, point) : axis >= 0 ? point[axis] : 0;
    }
}

static eqf_status estimate_rms(double *out, const eqf_expr *e, const eqf_problem *problem, eqf_matrix points)
{
    EQF_SCRATCH(scratch);
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, e, scratch));
    EQF_NEW_MATRIX(values, symbols.count + 1, points.column_count, scratch);
    EQF_NEW(eqf_operand, operands, symbols.count, scratch);
    for (size_t i = 0; i < symbols.count; i++) {
        sample_symbol(eqf_get_row(values, i + 1), symbols.items[i], problem, points);
        operands[i].values = eqf_get_row(values, i + 1);
    }
    EQF_TRY(eqf_evaluate_expressions(&values.data, &e, 1, symbols, operands, points.column_count));
    *out = compute_rms(values.data, points.column_count);
    return EQF_OK;
}

/* Raises *out to the field magnitude that the boundary conditions imply. */
static eqf_status estimate_boundary_magnitude(double *out, const eqf_problem_scales *s, const eqf_problem *problem,
                                              size_t f, eqf_matrix points)
{
    const eqf_problem_field *field = &problem->fields[f];
    for (size_t i = 0; field->values && i < problem->axes[0].count * problem->snapshot_size; i++)
        *out = fmax(*out, fabs(field->values[i]) / 2);
    for (size_t k = 2; k < 2 * EQF_MIN(s->axis_count, (size_t)EQF_MAX_AXES); k++) {
        const eqf_boundary *boundary = &field->boundaries[k / 2][k % 2];
        double magnitude = 0;
        if (boundary->value)
            EQF_TRY(estimate_rms(&magnitude, boundary->value, problem, points));
        *out = fmax(*out, magnitude * (boundary->kind == EQF_NEUMANN ? s->domain[k / 2].scale : 1));
    }
    return EQF_OK;
}

/* A field with a zero initial condition is scaled by its boundary conditions, or by its rhs with the other such fields
 * at their scales. If both are zero, its scale remains 1. */
static eqf_status scale_fields(eqf_problem_scales *s, const eqf_pinn_equations *equations, const eqf_expr *const *rhs,
                               const eqf_problem *problem, eqf_matrix points, eqf_arena *scratch)
{
    EQF_NEW(const eqf_expr *, typical_values, s->field_count, scratch);
    EQF_NEW(bool, is_unscaled, s->field_count, scratch);
    for (size_t o = 0; o < s->field_count; o++) {
        const double *initial_values = problem->fields[equations->unknown_fields[o].field].initial[0];
        s->fields[o] = eqf_compute_scaling(initial_values, problem->snapshot_size);
        is_unscaled[o] = compute_rms(initial_values, problem->snapshot_size) == 0;
        typical_values[o] = eqf_symbol(equations->outputs.fields[o], scratch);
    }
    for (size_t k = 0; k < s->field_count * s->field_count; k++) {
        size_t o = k % s->field_count;
        const eqf_unknown_field *u = &equations->unknown_fields[o];
        const double *initial_velocity = problem->fields[u->field].initial[1];
        double magnitude = 0, time = s->domain[0].scale / 4;
        if (!is_unscaled[o])
            continue;
        if (u->order != EQF_ALGEBRAIC)
            EQF_TRY(estimate_rms(
                &magnitude,
                eqf_substitute_symbols(rhs[o], equations->outputs.fields, typical_values, s->field_count, scratch),
                problem, points));
        magnitude = fmax(magnitude * pow(time, u->order),
                         u->order == 2 ? time * compute_rms(initial_velocity, problem->snapshot_size) : 0);
        EQF_TRY(estimate_boundary_magnitude(&magnitude, s, problem, u->field, points));
        if (magnitude > 0 && isfinite(magnitude)) {
            typical_values[o] = eqf_number(s->fields[o].scale = magnitude, scratch);
            is_unscaled[o] = false;
        }
    }
    return EQF_OK;
}

/* A multiplier's gradient balances the other terms of the equations that hold it. */
static eqf_status scale_multiplier(eqf_problem_scales *s, size_t output, const eqf_pinn_equations *equations,
                                   const eqf_expr *const *rhs, const eqf_problem *problem, eqf_matrix points)
{
    double max_magnitude = 0, magnitude;
    for (size_t o = 0; o < s->field_count; o++)
        if (eqf_has_field(rhs[o], output, &equations->outputs)) {
            EQF_TRY(estimate_rms(&magnitude, rhs[o], problem, points));
            max_magnitude = fmax(max_magnitude, magnitude);
        }
    if (max_magnitude > 0 && isfinite(max_magnitude))
        s->fields[output] = (eqf_scaling){0, max_magnitude * s->domain[1].scale / M_PI};
    return EQF_OK;
}

/* Raises each axis's frequency to at least that of one output. */
static eqf_status update_frequencies(eqf_problem_scales *s, const eqf_pinn_equations *equations, size_t output,
                                     const eqf_expr *rhs, const eqf_problem *problem, eqf_matrix points,
                                     eqf_arena *scratch)
{
    const eqf_unknown_field *u = &equations->unknown_fields[output];
    eqf_scaling scaling = s->fields[output];
    for (size_t a = 0; a < EQF_MIN(s->axis_count, (size_t)EQF_MAX_AXES); a++) {
        eqf_jet jet = {.field = output};
        jet.orders.by_axis[a] = 1;
        double magnitude = 0;
        if (a || u->order == 2)
            EQF_TRY(
                estimate_rms(&magnitude, eqf_create_jet_symbol(jet, &equations->outputs, scratch), problem, points));
        s->frequencies[a] = fmax(s->frequencies[a], magnitude / scaling.scale * s->domain[a].scale);
    }
    if (u->order == EQF_ALGEBRAIC)
        return EQF_OK;
    double magnitude;
    EQF_TRY(estimate_rms(&magnitude, rhs, problem, points));
    if (!isfinite(magnitude))
        return EQF_FAIL(EQF_NUMERICAL, "the right-hand side of %s is not finite at the initial condition",
                        equations->outputs.fields[output]);

    s->frequencies[0] = fmax(s->frequencies[0], pow(magnitude / scaling.scale, 1.0 / u->order) * s->domain[0].scale);
    return EQF_OK;
}

eqf_status eqf_estimate_problem_scales(eqf_problem_scales *out, const eqf_pinn_equations *equations,
                                       const eqf_expr *const *rhs, const eqf_problem *problem, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    *out = (eqf_problem_scales){.axis_count = problem->axis_count, .field_count = equations->outputs.field_count};
    EQF_ALLOC(out->fields, out->field_count, arena);
    double low[EQF_MAX_AXES] = {0}, high[EQF_MAX_AXES] = {0};
    for (size_t a = 0; a < problem->axis_count; a++) {
        eqf_axis axis = problem->axes[a];
        low[a] = axis.coords[0];
        high[a] = problem->period[a] > 0 ? low[a] + problem->period[a] : axis.coords[axis.count - 1];
        out->domain[a] = eqf_get_interval_scaling(low[a], high[a]);
    }

    EQF_NEW_MATRIX(points, problem->axis_count, PROBE_COUNT, scratch);
    eqf_sample_box(points, low, high, points.row_count, 0);
    EQF_TRY(scale_fields(out, equations, rhs, problem, points, scratch));
    for (size_t o = 0; o < out->field_count; o++)
        if (equations->unknown_fields[o].is_multiplier && !problem->fields[equations->unknown_fields[o].field].values)
            EQF_TRY(scale_multiplier(out, o, equations, rhs, problem, points));
    for (size_t o = 0; o < out->field_count; o++)
        EQF_TRY(update_frequencies(out, equations, o, rhs[o], problem, points, scratch));
    return EQF_OK;
}

static size_t round_size(double requested, size_t min_size, size_t max_size, size_t multiple)
{
    return (size_t)fmin((double)max_size,
                        fmax((double)min_size, (double)multiple * round(requested / (double)multiple)));
}

/* At equal weight count, depth is more accurate than width, provided that the first layer resolves the modes. */
eqf_network_layout eqf_choose_initial_layout(const eqf_problem_scales *scales, bool has_sinusoids, bool is_gated)
{
    double mode_count = (double)scales->field_count;
    for (size_t a = 1; a < scales->axis_count; a++)
        mode_count *= fmax(1, scales->frequencies[a]);
    bool is_spatial = scales->axis_count > 1;
    eqf_network_layout layout = {.architecture = is_gated ? EQF_GATED : EQF_SINUSOIDAL};
    if (has_sinusoids) {
        layout.sinusoid_count =
            round_size(scales->axis_count > 3 ? 1.5 * mode_count : 2.5 * mode_count, MIN_SINUSOIDS, MAX_SINUSOIDS, 8);
        layout.depth = is_gated ? 3 : 1;
        layout.width = 2;
    } else {
        layout.depth = is_gated ? 2 : is_spatial ? 4 : 3;
        layout.width = round_size(6 + 1.7 * sqrt(mode_count), 8, 20, 4);
    }
    return layout;
}

eqf_network_layout eqf_widen_layout(eqf_network_layout layout)
{
    if (layout.sinusoid_count)
        layout.sinusoid_count = round_size(1.5 * (double)layout.sinusoid_count, layout.sinusoid_count + 8, SIZE_MAX, 8);
    else
        layout.width = round_size(1.3 * (double)layout.width, layout.width + 4, SIZE_MAX, 4);
    return layout;
}

eqf_status eqf_create_window_ansatz(eqf_ansatz **out, const eqf_ansatz *prototype, eqf_network_layout layout,
                                    const eqf_problem_scales *scales, eqf_scaling time, const eqf_scaling *ranges,
                                    unsigned long seed, eqf_arena *arena)
{
    /* Later layers generate harmonics of the first layer's frequencies; a small output gain limits the first steps. */
    static const double DEEP_INPUT_GAIN = 0.55, PARAMETER_INPUT_GAIN = 0.1, OUTPUT_GAIN = 0.1;
    EQF_CLONE(*out, prototype, 1, arena);
    EQF_TRY(eqf_build_ansatz(*out, layout, arena));
    eqf_network *network = &(*out)->network;
    EQF_NEW(double, input_gains, network->layout.input_count, arena);
    for (size_t i = 0; i < network->layout.input_count; i++) {
        bool is_axis = i < scales->axis_count;
        network->input_scalings[i] = !is_axis ? ranges[i - scales->axis_count] : i ? scales->domain[i] : time;
        double frequency =
            is_axis ? scales->frequencies[i] * network->input_scalings[i].scale / scales->domain[i].scale : 0;
        input_gains[i] =
            is_axis ? fmax(1, frequency * (layout.sinusoid_count ? 1 : DEEP_INPUT_GAIN)) : PARAMETER_INPUT_GAIN;
    }
    memcpy(network->output_scalings, scales->fields, network->layout.output_count * sizeof(eqf_scaling));
    network->time_scaled_count = prototype->parameter_inputs.count;
    network->time_scaling =
        (eqf_scaling){scales->domain[0].center - scales->domain[0].scale, 2 * scales->domain[0].scale};
    return eqf_initialize_weights(network, seed, input_gains, OUTPUT_GAIN);
}
