#include "simulate/graph_predictor.h"
#include "discretize/stencil.h"
#include "expr/neighbors.h"
#include "expr/program.h"
#include "integrate/integrator.h"
#include "simulate/method_of_lines.h"

static const double DEFAULT_TOLERANCE = 1e-7;

typedef struct {
    const eqf_state_space_model *system;
    const eqf_graph *graph;
    eqf_strings sums;
} graph_model;

typedef struct {
    const eqf_program *program;
    double *workspace, **outputs;
    eqf_operand *operands;
} evaluator;

/* The state is [component][node]. The operands of a node are the states, the inputs, the sums and t. */
typedef struct {
    const graph_model *model;
    const eqf_problem *problem;
    eqf_prediction *prediction;
    size_t node_count;
    eqf_strings node_symbols, edge_symbols;
    size_t *edge_operands; /* [edge symbol]: the index of the node operand */
    bool *is_at_source;    /* [edge symbol] */
    evaluator edge_terms, rhs, observations;
    eqf_operand *operands;
    double time;
} coupled_system;

static void interpolate_inputs(coupled_system *s, double t)
{
    const eqf_signature *signature = &s->problem->signature;
    eqf_stencil stencil = {0};
    for (size_t f = 0, operand = s->model->system->state_count; f < signature->variables.field_count; f++) {
        if (signature->orders[f] != EQF_EXOGENOUS)
            continue;
        double *values = (double *)s->operands[operand++].values;
        if (!stencil.count)
            eqf_compute_stencil(&stencil, s->problem->axes[0], 0, t, 0, EQF_TIME_STENCIL_WIDTH);
        memset(values, 0, s->node_count * sizeof *values);
        for (size_t k = 0; k < stencil.count; k++)
            eqf_add_scaled(values, stencil.weights[k], s->problem->fields[f].values + stencil.index[k] * s->node_count,
                           s->node_count);
    }
}

static void update_operands(coupled_system *s, double t, const double *state)
{
    const eqf_graph *graph = s->model->graph;
    size_t sum_count = s->model->sums.count;
    s->time = t;
    for (size_t i = 0; i < s->model->system->state_count; i++)
        s->operands[i].values = state + i * s->node_count;
    interpolate_inputs(s, t);
    for (size_t i = 0; i < s->edge_symbols.count; i++) {
        eqf_operand operand = s->operands[s->edge_operands[i]];
        double *gathered = (double *)s->edge_terms.operands[i].values;
        for (size_t e = 0; e < graph->edge_count; e++)
            gathered[e] = operand.values[operand.is_scalar    ? 0
                                         : s->is_at_source[i] ? graph->edges[e].source
                                                              : graph->edges[e].target];
    }
    eqf_evaluate_program(s->edge_terms.outputs, s->edge_terms.program, s->edge_terms.operands, graph->edge_count,
                         s->edge_terms.workspace);
    for (size_t k = 0; k < sum_count; k++) {
        double *sums = (double *)s->operands[s->node_symbols.count - 1 - sum_count + k].values;
        memset(sums, 0, s->node_count * sizeof *sums);
        for (size_t e = 0; e < graph->edge_count; e++)
            sums[graph->edges[e].target] += graph->edges[e].weight * s->edge_terms.outputs[k][e];
    }
}

static void evaluate_rhs(void *context, double *out, double t, const double *state)
{
    coupled_system *s = context;
    update_operands(s, t, state);
    for (size_t i = 0; i < s->model->system->state_count; i++)
        s->rhs.outputs[i] = out + i * s->node_count;
    eqf_evaluate_program(s->rhs.outputs, s->rhs.program, s->operands, s->node_count, s->rhs.workspace);
}

static eqf_status store_snapshot(void *context, size_t index, const double *state)
{
    coupled_system *s = context;
    update_operands(s, s->problem->axes[0].coords[index], state);
    for (size_t f = 0, count = 0; f < s->problem->signature.variables.field_count; f++)
        if (s->prediction->values[f])
            s->observations.outputs[count++] = s->prediction->values[f] + index * s->node_count;
    eqf_evaluate_program(s->observations.outputs, s->observations.program, s->operands, s->node_count,
                         s->observations.workspace);
    return EQF_OK;
}

static eqf_status create_evaluator(evaluator *out, const eqf_expr *const *outputs, size_t count, eqf_strings symbols,
                                   eqf_arena *arena)
{
    EQF_ALLOC(out->outputs, count, arena);
    EQF_TRY(eqf_compile_program(&out->program, outputs, count, symbols.items, symbols.count, arena));
    return eqf_create_program_workspace(&out->workspace, out->program, arena);
}

static eqf_status create_node_operands(coupled_system *s, eqf_arena *arena)
{
    const eqf_state_space_model *system = s->model->system;
    const eqf_signature *signature = &s->problem->signature;
    eqf_strings *symbols = &s->node_symbols;
    for (size_t i = 0; i < system->state_count; i++)
        EQF_PUSH(symbols->items, symbols->count, arena, system->states[i].name);
    for (size_t f = 0; f < signature->variables.field_count; f++)
        if (signature->orders[f] == EQF_EXOGENOUS)
            EQF_PUSH(symbols->items, symbols->count, arena, signature->variables.fields[f]);
    for (size_t k = 0; k <= s->model->sums.count; k++)
        EQF_PUSH(symbols->items, symbols->count, arena, k < s->model->sums.count ? s->model->sums.items[k] : "t");
    EQF_ALLOC(s->operands, symbols->count, arena);
    for (size_t i = system->state_count; i + 1 < symbols->count; i++)
        EQF_ALLOC(s->operands[i].values, s->node_count, arena);
    s->operands[symbols->count - 1] = (eqf_operand){&s->time, true};
    return EQF_OK;
}

static eqf_status compile_edge_terms(coupled_system *s, eqf_arena *arena)
{
    eqf_strings sums = s->model->sums;
    size_t edge_count = s->model->graph->edge_count;
    EQF_NEW(const eqf_expr *, terms, sums.count, arena);
    for (size_t k = 0; k < sums.count; k++) {
        EQF_TRY(eqf_parse_edge_term(&terms[k], sums.items[k], arena));
        EQF_TRY(eqf_collect_symbols(&s->edge_symbols, terms[k], arena));
    }
    EQF_ALLOC(s->edge_operands, s->edge_symbols.count, arena);
    EQF_ALLOC(s->is_at_source, s->edge_symbols.count, arena);
    EQF_ALLOC(s->edge_terms.operands, s->edge_symbols.count, arena);
    for (size_t i = 0; i < s->edge_symbols.count; i++) {
        s->edge_operands[i] = eqf_find_edge_operand(&s->is_at_source[i], s->edge_symbols.items[i], s->node_symbols);
        if (s->edge_operands[i] == s->node_symbols.count)
            return EQF_FAIL(EQF_BAD_INPUT, "'%s' in neighbors() is not a state, an input or a constant with a value",
                            s->edge_symbols.items[i]);
        EQF_ALLOC(s->edge_terms.operands[i].values, edge_count, arena);
    }
    EQF_TRY(create_evaluator(&s->edge_terms, terms, sums.count, s->edge_symbols, arena));
    for (size_t k = 0; k < sums.count; k++)
        EQF_ALLOC(s->edge_terms.outputs[k], edge_count, arena);
    return EQF_OK;
}

/* An input that is one formula on all nodes is evaluated, not interpolated. */
static eqf_status compile_node_equations(coupled_system *s, eqf_arena *arena)
{
    const eqf_state_space_model *system = s->model->system;
    const eqf_signature *signature = &s->problem->signature;
    size_t count = 0;
    EQF_NEW(const eqf_expr *, expressions, system->state_count + signature->variables.field_count, arena);
    for (; count < system->state_count; count++)
        expressions[count] = system->states[count].rhs;
    for (size_t f = 0; f < system->signature.variables.field_count; f++)
        if (system->signature.orders[f] != EQF_EXOGENOUS)
            expressions[count++] = eqf_get_observation(system, f, arena);
    for (size_t f = 0; f < signature->variables.field_count; f++)
        for (size_t i = 0; s->problem->fields[f].formula[0] && i < count; i++)
            EQF_TRY(eqf_replace_field(&expressions[i], (eqf_jet){.field = f}, s->problem->fields[f].formula[0],
                                      &signature->variables, arena));
    EQF_TRY(create_evaluator(&s->rhs, expressions, system->state_count, s->node_symbols, arena));
    return create_evaluator(&s->observations, expressions + system->state_count, count - system->state_count,
                            s->node_symbols, arena);
}

static eqf_status solve_coupled_system(eqf_prediction *out, const eqf_predictor *self, const eqf_problem *problem,
                                       const eqf_solver_options *options, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    (void)arena;
    coupled_system s = {self->context, problem, out, .node_count = problem->snapshot_size};
    const eqf_state_space_model *system = s.model->system;
    eqf_vector_field field = {system->state_count * s.node_count, &s, evaluate_rhs, .block_count = system->state_count};
    EQF_TRY(create_node_operands(&s, scratch));
    EQF_TRY(compile_edge_terms(&s, scratch));
    EQF_TRY(compile_node_equations(&s, scratch));
    EQF_NEW(double, state, field.size, scratch);
    for (size_t i = 0; i < system->state_count; i++) {
        const eqf_state_variable *variable = &system->states[i];
        memcpy(state + i * s.node_count, problem->fields[variable->field].initial[variable->time_order],
               s.node_count * sizeof *state);
        field.is_discontinuous |= eqf_has_call(variable->rhs, eqf_find_function("sign"));
    }
    eqf_integrator_options integrator = {
        eqf_get_local_tolerance(options->tolerance > 0 ? options->tolerance : DEFAULT_TOLERANCE),
        .progress = options->progress, .observe = store_snapshot, .context = &s};
    return eqf_integrate_system(NULL, state, &field, problem->axes[0].coords, problem->axes[0].count, &integrator);
}

eqf_status eqf_list_neighbor_sums(eqf_strings *out, const eqf_signature *signature, eqf_arena *arena)
{
    *out = (eqf_strings){0};
    for (size_t f = 0; f < signature->variables.field_count; f++)
        if (eqf_is_neighbor_sum(signature->variables.fields[f]))
            EQF_PUSH(out->items, out->count, arena, signature->variables.fields[f]);
    return EQF_OK;
}

eqf_status eqf_create_graph_predictor(eqf_predictor *out, const eqf_state_space_model *system, const eqf_graph *graph,
                                      eqf_arena *arena)
{
    const eqf_variables *variables = &system->signature.variables;
    EQF_TRY(eqf_require_differential_equations(system, EQF_MAX_TIME_ORDER, "a simulation on a graph"));
    for (size_t i = 0; i < system->state_count; i++)
        if (system->states[i].is_algebraic)
            return EQF_FAIL(EQF_BAD_INPUT, "a simulation on a graph requires an explicit equation for %s",
                            system->states[i].name);
    EQF_NEW(graph_model, model, 1, arena);
    EQF_NEW(const char *, names, variables->field_count, arena);
    EQF_NEW(int, orders, variables->field_count, arena);
    *model = (graph_model){system, .graph = graph};
    EQF_TRY(eqf_list_neighbor_sums(&model->sums, &system->signature, arena));
    size_t count = 0; /* inputs come last, so the other fields keep their indices */
    for (size_t f = 0; f < variables->field_count; f++)
        if (!eqf_is_neighbor_sum(variables->fields[f]))
            names[count] = variables->fields[f], orders[count++] = system->signature.orders[f];
    *out = (eqf_predictor){
        "lines", {{names, count, "t"}, orders, {0}}, solve_coupled_system, .context = model, .graph = graph};
    return EQF_OK;
}

static eqf_status join_field(eqf_problem *out, size_t f, const eqf_problem *nodes, eqf_arena *arena)
{
    const eqf_variables *variables = &nodes->signature.variables;
    eqf_problem_field *field = &out->fields[f];
    size_t node_count = out->snapshot_size,
           source = eqf_find_string(variables->fields, variables->field_count, out->signature.variables.fields[f]);
    for (int k = 0; k < eqf_count_initial_values(&out->signature, f); k++) {
        EQF_ALLOC(field->initial[k], node_count, arena);
        for (size_t node = 0; node < node_count; node++)
            field->initial[k][node] = *nodes[node].fields[source].initial[k];
    }
    if (out->signature.orders[f] != EQF_EXOGENOUS)
        return EQF_OK;
    EQF_NEW(double, values, out->axes[0].count *node_count, arena);
    field->values = values, field->formula[0] = nodes->fields[source].formula[0];
    for (size_t node = 0; node < node_count; node++) {
        const eqf_problem_field *input = &nodes[node].fields[source];
        if (field->formula[0] && !eqf_is_equal_expr(field->formula[0], input->formula[0]))
            field->formula[0] = NULL;
        for (size_t i = 0; i < out->axes[0].count; i++)
            values[i * node_count + node] = input->values[i];
    }
    return EQF_OK;
}

eqf_status eqf_join_node_problems(eqf_problem *out, const eqf_predictor *predictor, const eqf_problem *nodes,
                                  eqf_arena *arena)
{
    *out = (eqf_problem){predictor->signature, 1, predictor->graph->nodes.count, .axes = {nodes->axes[0]}};
    EQF_ALLOC(out->fields, out->signature.variables.field_count, arena);
    for (size_t f = 0; f < out->signature.variables.field_count; f++)
        EQF_TRY(join_field(out, f, nodes, arena));
    return EQF_OK;
}

eqf_status eqf_predict_nodes(eqf_prediction *out, const eqf_predictor *predictor, const eqf_problem *nodes,
                             const eqf_solver_options *options, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    eqf_problem problem;
    eqf_prediction joined;
    size_t field_count = predictor->signature.variables.field_count, time_count = nodes->axes[0].count;
    EQF_TRY(eqf_join_node_problems(&problem, predictor, nodes, scratch));
    EQF_TRY(eqf_predict_solution(&joined, predictor, &problem, options, scratch));
    for (size_t node = 0; node < problem.snapshot_size; node++) {
        out[node] = (eqf_prediction){.error = joined.error};
        EQF_ALLOC(out[node].values, field_count, arena);
        for (size_t f = 0; f < field_count && joined.values[f]; f++) {
            EQF_ALLOC(out[node].values[f], time_count, arena);
            for (size_t i = 0; i < time_count; i++)
                out[node].values[f][i] = joined.values[f][i * problem.snapshot_size + node];
        }
    }
    return EQF_OK;
}
