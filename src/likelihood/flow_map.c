/* Runge-Kutta flow map (RK4, or ESDIRK on stiff intervals) and its discrete adjoint. One backward sweep gives the
 * derivative of the final state with respect to each stage's rhs; a term's sensitivity is then a weighted sum of its
 * stage values. The forward sensitivities of integrate/flow.c would cost a Jacobian product for each term of the
 * dictionary. */
#include "likelihood/flow_map.h"
#include "autodiff/differentiable_map.h"
#include "integrate/runge_kutta.h"
#include "linalg/batched_lu.h"
#include "linalg/dense.h"
#include "model/state_space.h"

enum { BATCH_SIZE = EQF_FLOW_BATCH_SIZE, MAX_NEWTON_ITERATIONS = 8 };
/* Each stage of the first must depend only on the previous one, so that a[s][s - 1] = c[s]. The last stage of the
 * second must be its result. */
static const eqf_integrator_ops *const explicit_method = &eqf_rk4, *const implicit_method = &eqf_esdirk;
/* A relative correction that ends Newton's method, whose remaining error is about its square. */
static const double NEWTON_TOLERANCE = 1e-4;

typedef double lane_vector[BATCH_SIZE];

struct eqf_flow_map {
    const eqf_timeline *timeline;
    const eqf_integrator_ops *method;
    size_t n, column_count, first_interval, substep_count;
    eqf_differentiable_map map; /* the rhs; its inputs are the Jacobian's columns, and its lanes the intervals */
    eqf_operand *operands;
    eqf_arena *arena;
    lane_vector start_time, step;
    lane_vector *exogenous; /* time, then the inputs */
    lane_vector *stages, *state, *rhs, *jacobian, *initial_adjoint, *final_adjoint;
    lane_vector *newton_matrix, *stage_base, *stage_terms; /* of the implicit method; the last is [stage][n][n] */
};

size_t eqf_get_state_dimension(const eqf_candidate *candidate)
{
    size_t size = 0;
    for (size_t e = 0; e < candidate->equation_count; e++)
        size += (size_t)candidate->equations[e].order;
    return size;
}

static eqf_status create_rhs_map(eqf_flow_map *flow, const eqf_candidate *candidate,
                                 const eqf_jacobian_columns *jacobian_columns, const eqf_variables *variables,
                                 eqf_arena *arena)
{
    size_t n = flow->n, variable_count = n + flow->timeline->input_count;
    EQF_NEW(const char *, names, variable_count + 1, arena);
    EQF_NEW(const eqf_expr *, rhs, n, arena);
    EQF_NEW(size_t, rhs_components, candidate->equation_count, arena);
    EQF_NEW(eqf_parameter_slot, slots, jacobian_columns->count, arena);
    for (size_t e = 0, next = candidate->equation_count; e < candidate->equation_count; e++) {
        const eqf_candidate_equation *equation = &candidate->equations[e];
        const eqf_expr *highest_derivative = eqf_build_equation_rhs(equation, candidate, arena);
        for (int k = 0; k < equation->order; k++) {
            eqf_state_variable state = eqf_create_state_variable((eqf_jet){equation->field, {{(uint8_t)k}}},
                                                                 equation->order, highest_derivative, variables, arena);
            size_t i = rhs_components[e] = k ? next++ : e;
            names[i] = state.name, rhs[i] = state.rhs;
        }
    }
    for (size_t i = n; i < variable_count; i++)
        names[i] = variables->fields[flow->timeline->inputs[i - n]];
    names[variable_count] = "t";
    for (size_t k = 0; k < jacobian_columns->count; k++) {
        const eqf_jacobian_column *item = &jacobian_columns->items[k];
        slots[k] =
            (eqf_parameter_slot){variable_count + item->column, rhs_components[item->equation_index], item->term.e};
    }
    eqf_status status = eqf_create_slotted_expression_map(
        &flow->map, rhs, n, (eqf_strings){.items = names, .count = variable_count + 1}, variable_count, slots,
        jacobian_columns->count, BATCH_SIZE, arena);
    return status == EQF_BAD_INPUT ? EQF_NUMERICAL : status;
}

eqf_status eqf_create_flow_map(eqf_flow_map **out, const eqf_timeline *timeline, const eqf_candidate *candidate,
                               const eqf_jacobian_columns *jacobian_columns, const eqf_variables *variables,
                               eqf_arena *arena)
{
    EQF_NEW(eqf_flow_map, flow, 1, arena);
    size_t n = flow->n = eqf_get_state_dimension(candidate), input_count = timeline->input_count;
    flow->timeline = timeline, flow->method = explicit_method;
    flow->column_count = n + input_count + jacobian_columns->column_count;
    EQF_ALLOC(flow->operands, n + input_count + 1, arena);
    EQF_ALLOC(flow->exogenous, input_count + 1, arena);
    EQF_ALLOC(flow->stages,
              EQF_MAX(EQF_MAX_SUBSTEPS * explicit_method->stage_count,
                      EQF_MAX_IMPLICIT_SUBSTEPS * implicit_method->stage_count) *
                  n,
              arena);
    flow->arena = arena;
    EQF_ALLOC(flow->state, n, arena);
    EQF_ALLOC(flow->rhs, n, arena);
    EQF_ALLOC(flow->jacobian, n * flow->column_count, arena);
    EQF_ALLOC(flow->initial_adjoint, n * n, arena);
    EQF_ALLOC(flow->final_adjoint, n * n, arena);
    for (size_t i = 0; i <= input_count; i++)
        flow->operands[n + i].values = flow->exogenous[(i + 1) % (input_count + 1)];
    *out = flow;
    return create_rhs_map(flow, candidate, jacobian_columns, variables, arena);
}

#define FOR_EACH_LANE _Pragma("omp simd") for (size_t k = 0; k < BATCH_SIZE; k++)

/* Binds the operands to the time, inputs and state of a stage, and returns that state. */
EQF_VECTOR_CLONES static lane_vector *bind_stage_operands(eqf_flow_map *flow, size_t substep, size_t stage)
{
    const eqf_timeline *timeline = flow->timeline;
    const eqf_integrator_ops *method = flow->method;
    double elapsed_substeps = (double)substep + method->c[stage],
           normalized_time = elapsed_substeps / (double)flow->substep_count;
    FOR_EACH_LANE flow->exogenous[0][k] = flow->start_time[k] + elapsed_substeps * flow->step[k];
    for (size_t i = 0; i < timeline->input_count; i++)
        for (size_t k = 0; k < flow->map.active_lane_count; k++) {
            const double *c = timeline->cubics[i] + 4 * (flow->first_interval + k);
            flow->exogenous[1 + i][k] =
                c[0] + normalized_time * (c[1] + normalized_time * (c[2] + normalized_time * c[3]));
        }
    lane_vector *state = flow->stages + (substep * method->stage_count + stage) * flow->n;
    for (size_t i = 0; i < flow->n; i++)
        flow->operands[i].values = state[i];
    return state;
}

static void load_intervals(eqf_flow_map *flow, double *const *states, size_t first_interval, size_t interval_count,
                           size_t substep_count)
{
    const eqf_timeline *timeline = flow->timeline;
    flow->first_interval = first_interval, flow->map.active_lane_count = interval_count,
    flow->substep_count = substep_count;
    for (size_t k = 0; k < interval_count; k++) {
        size_t sample = timeline->first_samples[first_interval + k];
        flow->start_time[k] = timeline->times[sample];
        flow->step[k] = (timeline->times[sample + 1] - timeline->times[sample]) / (double)substep_count;
        for (size_t i = 0; i < flow->n; i++)
            flow->state[i][k] = states[i][sample];
    }
}

EQF_VECTOR_CLONES static void take_explicit_steps(eqf_flow_map *flow)
{
    const eqf_integrator_ops *method = explicit_method;
    const double *h = flow->step;
    for (size_t substep = 0; substep < flow->substep_count; substep++)
        for (size_t s = 0; s < method->stage_count; s++) {
            double node = method->c[s], weight = method->b[s];
            lane_vector *stage = bind_stage_operands(flow, substep, s), *first_stage = stage - s * flow->n;
            for (size_t i = 0; i < flow->n; i++) {
                if (s)
                    FOR_EACH_LANE stage[i][k] = first_stage[i][k] + node * h[k] * flow->rhs[i][k];
                else
                    FOR_EACH_LANE stage[i][k] = flow->state[i][k];
            }
            flow->map.evaluate(&flow->map, flow->rhs[0], flow->operands, false);
            for (size_t i = 0; i < flow->n; i++)
                FOR_EACH_LANE flow->state[i][k] += weight * h[k] * flow->rhs[i][k];
        }
}

/* Linearizes at the bound operands, and factorizes I - step a_ss J, or its transpose. */
EQF_VECTOR_CLONES static void factorize_newton_matrix(eqf_flow_map *flow, size_t stage, bool is_transposed)
{
    size_t n = flow->n;
    double diagonal = implicit_method->a[stage][stage];
    flow->map.evaluate(&flow->map, flow->rhs[0], flow->operands, true);
    for (size_t i = 0; i < n * n; i++)
        FOR_EACH_LANE flow->newton_matrix[i][k] = i % (n + 1) == 0;
    for (const eqf_jacobian_entry *entry = flow->map.entries;
         entry < flow->map.entries + flow->map.entry_count && entry->input < n; entry++) {
        double *target =
            flow->newton_matrix[is_transposed ? entry->output * n + entry->input : entry->input * n + entry->output];
        FOR_EACH_LANE target[k] -= diagonal * flow->step[k] * entry->values[k];
    }
    eqf_factorize_batched_lu(flow->newton_matrix[0], n, BATCH_SIZE);
}

/* Solves stage = stage_base + step a_ss rhs(stage), from the guess in `stage`. A lane that does not converge fails the
 * caller's error test. */
EQF_VECTOR_CLONES static void solve_stage(eqf_flow_map *flow, lane_vector *stage, size_t s)
{
    double diagonal = implicit_method->a[s][s];
    size_t lane_count = flow->map.active_lane_count, unconverged_count = 1;
    for (size_t iteration = 0; unconverged_count && iteration < MAX_NEWTON_ITERATIONS; iteration++) {
        factorize_newton_matrix(flow, s, false);
        for (size_t i = 0; i < flow->n; i++)
            FOR_EACH_LANE flow->rhs[i][k] =
                flow->stage_base[i][k] + diagonal * flow->step[k] * flow->rhs[i][k] - stage[i][k];
        eqf_solve_batched_lu(flow->rhs[0], 1, flow->newton_matrix[0], flow->n, BATCH_SIZE);
        unconverged_count = 0;
        for (size_t i = 0; i < flow->n; i++)
            for (size_t k = 0; k < lane_count; k++) {
                stage[i][k] += flow->rhs[i][k];
                unconverged_count +=
                    fabs(flow->rhs[i][k]) > NEWTON_TOLERANCE * (fabs(stage[i][k]) + fabs(flow->state[i][k]));
            }
        eqf_count_operations(lane_count * flow->n * flow->n * (flow->n + 6) / EQF_FLOPS_PER_OPERATION);
    }
}

/* stage_terms[s] holds step times the rhs of stage s. */
EQF_VECTOR_CLONES static void take_implicit_step(eqf_flow_map *flow, size_t substep)
{
    const eqf_integrator_ops *method = implicit_method;
    size_t n = flow->n, state_bytes = n * sizeof(lane_vector);
    lane_vector *stage = memcpy(bind_stage_operands(flow, substep, 0), flow->state, state_bytes);
    flow->map.evaluate(&flow->map, flow->rhs[0], flow->operands, false);
    for (size_t i = 0; i < n; i++)
        FOR_EACH_LANE flow->stage_terms[i][k] = flow->step[k] * flow->rhs[i][k];
    for (size_t s = 1; s < method->stage_count; s++) {
        memcpy(flow->stage_base, flow->state, state_bytes);
        for (size_t j = 0; j < s; j++)
            eqf_add_scaled(flow->stage_base[0], method->a[s][j], flow->stage_terms[j * n], n * BATCH_SIZE);
        stage = memcpy(bind_stage_operands(flow, substep, s), stage, state_bytes);
        solve_stage(flow, stage, s);
        for (size_t i = 0; i < n; i++)
            FOR_EACH_LANE flow->stage_terms[s * n + i][k] = (stage[i][k] - flow->stage_base[i][k]) / method->a[s][s];
    }
    memcpy(flow->state, stage, state_bytes);
}

const double *eqf_evaluate_flow_map(eqf_flow_map *flow, double *const *states, size_t first_interval,
                                    size_t interval_count, size_t substep_count)
{
    load_intervals(flow, states, first_interval, interval_count, substep_count);
    if (flow->method == explicit_method)
        take_explicit_steps(flow);
    for (size_t substep = 0; flow->method == implicit_method && substep < substep_count; substep++)
        take_implicit_step(flow, substep);
    return flow->state[0];
}

/* The trace of the Jacobian is the sum of its eigenvalues, so an oscillation does not count as stiff. */
eqf_status eqf_select_flow_method(bool *is_stiff, eqf_flow_map *flow, double *const *states, size_t first_interval,
                                  size_t interval_count, double max_stiffness)
{
    size_t n = flow->n;
    lane_vector trace = {0};
    load_intervals(flow, states, first_interval, interval_count, 1);
    memcpy(bind_stage_operands(flow, 0, 0), flow->state, n * sizeof(lane_vector));
    flow->map.evaluate(&flow->map, flow->rhs[0], flow->operands, true);
    for (const eqf_jacobian_entry *entry = flow->map.entries; entry < flow->map.entries + flow->map.entry_count;
         entry++)
        if (entry->input == entry->output)
            eqf_add_scaled(trace, 1, entry->values, interval_count);
    *is_stiff = false;
    for (size_t k = 0; k < interval_count; k++)
        *is_stiff |= -trace[k] * flow->step[k] > max_stiffness;
    flow->method = *is_stiff ? implicit_method : explicit_method;
    if (*is_stiff && !flow->newton_matrix) {
        EQF_ALLOC(flow->newton_matrix, n * n, flow->arena);
        EQF_ALLOC(flow->stage_base, n, flow->arena);
        EQF_ALLOC(flow->stage_terms, implicit_method->stage_count * n * n, flow->arena);
    }
    return EQF_OK;
}

/* The adjoints are d(final state) / d(state at each end of the substep). The first n columns of the Jacobian hold that
 * of a stage's state: of stage s + 1 on entry, and of stage s on return. */
EQF_VECTOR_CLONES static void backpropagate_explicit_stage(eqf_flow_map *flow, size_t substep, size_t s)
{
    const eqf_integrator_ops *method = explicit_method;
    size_t n = flow->n;
    double weight = method->b[s], next_node = s + 1 < method->stage_count ? method->c[s + 1] : 0;
    bind_stage_operands(flow, substep, s);
    flow->map.evaluate(&flow->map, flow->rhs[0], flow->operands, true);
    for (size_t i = 0; i < n; i++) {
        lane_vector *row = flow->jacobian + i * flow->column_count, *rhs_adjoint = flow->rhs,
                    *final_adjoint = flow->final_adjoint + i * n, *initial_adjoint = flow->initial_adjoint + i * n;
        for (size_t j = 0; j < n; j++)
            FOR_EACH_LANE
            {
                rhs_adjoint[j][k] = flow->step[k] * (weight * final_adjoint[j][k] + next_node * row[j][k]);
                row[j][k] = 0;
            }
        flow->map.add_transposed_product(&flow->map, row[0], rhs_adjoint[0]);
        for (size_t j = 0; j < n; j++)
            FOR_EACH_LANE initial_adjoint[j][k] += row[j][k];
    }
}

/* stage_terms[s] holds the adjoint of the state of stage s. That of its rhs solves the transposed Newton system. */
EQF_VECTOR_CLONES static void backpropagate_implicit_stage(eqf_flow_map *flow, size_t substep, size_t s)
{
    const eqf_integrator_ops *method = implicit_method;
    size_t n = flow->n;
    bind_stage_operands(flow, substep, s);
    factorize_newton_matrix(flow, s, true);
    for (size_t i = 0; i < n; i++) {
        lane_vector *row = flow->jacobian + i * flow->column_count, *rhs_adjoint = flow->rhs;
        memset(rhs_adjoint, 0, n * sizeof(lane_vector));
        eqf_add_scaled(rhs_adjoint[0], method->b[s], flow->final_adjoint[i * n], n * BATCH_SIZE);
        for (size_t later = s + 1; later < method->stage_count; later++)
            eqf_add_scaled(rhs_adjoint[0], method->a[later][s], flow->stage_terms[(later * n + i) * n], n * BATCH_SIZE);
        for (size_t j = 0; j < n; j++)
            FOR_EACH_LANE rhs_adjoint[j][k] *= flow->step[k], row[j][k] = 0;
        eqf_solve_batched_lu(rhs_adjoint[0], 1, flow->newton_matrix[0], n, BATCH_SIZE);
        flow->map.add_transposed_product(&flow->map, row[0], rhs_adjoint[0]);
        memcpy(flow->stage_terms[(s * n + i) * n], row, n * sizeof(lane_vector));
        eqf_add_scaled(flow->initial_adjoint[i * n], 1, row[0], n * BATCH_SIZE);
    }
}

const double *eqf_compute_flow_jacobian(eqf_flow_map *flow)
{
    size_t n = flow->n;
    memset(flow->jacobian, 0, n * flow->column_count * sizeof(lane_vector));
    memset(flow->initial_adjoint, 0, n * n * sizeof(lane_vector));
    for (size_t i = 0; i < n; i++)
        FOR_EACH_LANE flow->initial_adjoint[i * n + i][k] = 1;
    for (size_t substep = flow->substep_count; substep-- > 0;) {
        memcpy(flow->final_adjoint, flow->initial_adjoint, n * n * sizeof(lane_vector));
        for (size_t s = flow->method->stage_count; s-- > 0;)
            (flow->method == explicit_method ? backpropagate_explicit_stage : backpropagate_implicit_stage)(flow,
                                                                                                            substep, s);
    }
    for (size_t i = 0; i < n; i++)
        memcpy(flow->jacobian + i * flow->column_count, flow->initial_adjoint + i * n, n * sizeof(lane_vector));
    return flow->jacobian[0];
}
