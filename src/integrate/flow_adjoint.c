#include "integrate/flow_adjoint.h"

static const double ADJOINT_TOLERANCE = 1e-3;

/* The start of a step, or a sample. */
typedef struct {
    double t, *operands;
    bool is_sample;
} checkpoint;

/* The integrator's time is -t, and its state the gradient times the flow's min_scales. */
struct eqf_flow_adjoint {
    eqf_flow *flow;
    checkpoint *checkpoints;
    size_t checkpoint_count, allocated_count;
    const checkpoint *step; /* the first of the two between which the integrator is */
    eqf_operand *operands;
    double *operand_values, *outputs, *output_adjoints, *input_adjoints;
    eqf_vector_field field;
    eqf_integrator integrator;
    eqf_arena *arena;
};

static eqf_status append_checkpoint(eqf_flow_adjoint *a, double t, const double *state, bool is_sample)
{
    const eqf_flow_operands *o = &a->flow->operands;
    if (a->checkpoint_count == a->allocated_count) {
        EQF_NEW(double, operands, o->names.count, a->arena);
        EQF_PUSH(a->checkpoints, a->allocated_count, a->arena, (checkpoint){.operands = operands});
    }
    checkpoint *point = &a->checkpoints[a->checkpoint_count++];
    point->t = t, point->is_sample = is_sample;
    eqf_set_flow_operands(a->flow, t, state);
    for (size_t k = 0; k < o->names.count; k++)
        point->operands[k] = *o->operands[k].values;
    return EQF_OK;
}

static eqf_status record_step(void *context, double t, const double *state, const double *rhs)
{
    (void)rhs;
    return append_checkpoint(context, t, state, false);
}

void eqf_start_recording(eqf_flow_adjoint *adjoint)
{
    adjoint->checkpoint_count = 0;
    adjoint->flow->integrator.options.record_step = record_step;
    adjoint->flow->integrator.options.context = adjoint;
}

eqf_status eqf_record_sample(eqf_flow_adjoint *adjoint)
{
    return append_checkpoint(adjoint, adjoint->flow->integrator.t, eqf_get_flow_state(adjoint->flow), true);
}

/* out += the scaled product of the transposed Jacobian of `map`, at operand_values, with output_adjoints. */
static void add_transposed_product(double *out, const eqf_flow_adjoint *a, const eqf_differentiable_map *map)
{
    map->evaluate(map, a->outputs, a->operands, true);
    memset(a->input_adjoints, 0, map->input_count * map->lane_count * sizeof(double));
    map->add_transposed_product(map, a->input_adjoints, a->output_adjoints);
    for (size_t i = 0; i < a->field.size; i++)
        out[i] += a->input_adjoints[i * map->lane_count] * a->flow->options.min_scales[i];
}

static void evaluate_rhs(void *context, double *out, double negative_time, const double *state)
{
    const eqf_flow_adjoint *a = context;
    const checkpoint *begin = a->step, *end = begin + 1;
    double fraction = a->flow->operands.system->is_discrete ? 0 : (-negative_time - begin->t) / (end->t - begin->t);
    for (size_t k = 0; k < a->flow->operands.names.count; k++)
        a->operand_values[k] = begin->operands[k] + fraction * (end->operands[k] - begin->operands[k]);
    for (size_t i = 0; i < a->field.size; i++)
        out[i] = 0, a->output_adjoints[i * a->flow->lane_count] = state[i] / a->flow->options.min_scales[i];
    add_transposed_product(out, a, &a->flow->rhs);
}

eqf_status eqf_create_flow_adjoint(eqf_flow_adjoint **out, eqf_flow *flow, eqf_arena *arena)
{
    const eqf_state_space_model *system = flow->operands.system;
    size_t operand_count = flow->operands.names.count,
           output_size = EQF_MAX(system->state_count, flow->options.output_count) * flow->lane_count;
    EQF_NEW(eqf_flow_adjoint, a, 1, arena);
    *a = (eqf_flow_adjoint){flow, .field = {system->state_count, a, evaluate_rhs, .block_count = 1}, .arena = arena};
    EQF_ALLOC(a->operands, operand_count, arena);
    EQF_ALLOC(a->operand_values, operand_count, arena);
    EQF_ALLOC(a->outputs, output_size, arena);
    EQF_ALLOC(a->output_adjoints, output_size, arena);
    EQF_ALLOC(a->input_adjoints, flow->rhs.input_count * flow->lane_count, arena);
    for (size_t k = 0; k < operand_count; k++)
        a->operands[k] = (eqf_operand){&a->operand_values[k], true};
    eqf_integrator_options options = {ADJOINT_TOLERANCE, .explicit_method = &eqf_bogacki_shampine};
    if (system->is_discrete)
        options.method = &eqf_discrete_map, options.substep_count = 1;
    *out = a;
    return eqf_create_integrator(&a->integrator, &a->field, &options, arena);
}

eqf_status eqf_solve_adjoint(double *gradient, eqf_flow_adjoint *a, eqf_matrix output_gradients)
{
    eqf_step_workspace *workspace = &a->integrator.workspace;
    const checkpoint *last = &a->checkpoints[a->checkpoint_count - 1];
    size_t sample = output_gradients.row_count;
    memset(workspace->state, 0, a->field.size * sizeof(double));
    EQF_TRY(eqf_restart_integrator(&a->integrator, -last->t, last->t - a->checkpoints->t, last->t - a->checkpoints->t));
    for (size_t k = a->checkpoint_count; k-- > 0;) {
        a->step = &a->checkpoints[k];
        if (a->step->is_sample) { /* the next step starts at the same time */
            const double *row = eqf_get_row(output_gradients, --sample);
            memcpy(a->operand_values, a->step->operands, a->flow->operands.names.count * sizeof(double));
            for (size_t j = 0; j < output_gradients.column_count; j++)
                a->output_adjoints[j * a->flow->lane_count] = row[j];
            add_transposed_product(workspace->state, a, &a->flow->outputs);
            workspace->has_rhs = false;
        } else if (a->step[1].t > a->step->t) {
            EQF_TRY(eqf_advance_integrator(&a->integrator, -a->step->t));
        }
    }
    for (size_t i = 0; i < a->field.size; i++)
        gradient[i] = workspace->state[i] / a->flow->options.min_scales[i];
    return EQF_OK;
}
