/* The differentiable map of compiled expressions. */
#include "autodiff/differentiable_map.h"

typedef struct {
    const eqf_program *values, *linearization; /* the second computes the values and then the distinct entries */
    const eqf_expr **expressions;              /* of `linearization`; valid only during creation */
    double *workspace, **rows;                 /* [expression] */
    size_t expression_count, guarded_end;      /* the entries' rows before guarded_end are made finite */
} expression_map;

EQF_VECTOR_CLONES static void evaluate(const eqf_differentiable_map *map, double *out, const eqf_operand *operands,
                                       bool should_linearize)
{
    const expression_map *m = map->context;
    size_t lane_count = map->active_lane_count;
    for (size_t i = 0; i < map->output_count; i++)
        m->rows[i] = out + i * map->lane_count;
    eqf_evaluate_program(m->rows, should_linearize ? m->linearization : m->values, operands, lane_count, m->workspace);
    for (size_t i = map->output_count; should_linearize && i < m->guarded_end; i++) {
        double *row = m->rows[i];
#pragma omp simd
        for (size_t k = 0; k < lane_count; k++)
            row[k] = fabs(row[k]) < INFINITY ? row[k] : 0;
    }
}

/* Shares the row of an equal expression from first_row on. */
static eqf_status add_entry(eqf_differentiable_map *map, eqf_parameter_slot slot, size_t first_row, eqf_arena *arena)
{
    expression_map *m = map->context;
    size_t row = first_row;
    while (row < m->expression_count && !eqf_is_equal_expr(m->expressions[row], slot.derivative))
        row++;
    if (row == m->expression_count) {
        m->expressions[m->expression_count++] = slot.derivative;
        EQF_ALLOC(m->rows[row], map->lane_count, arena);
    }
    EQF_PUSH(map->entries, map->entry_count, arena, (eqf_jacobian_entry){slot.input, slot.output, m->rows[row]});
    return EQF_OK;
}

eqf_status eqf_create_slotted_expression_map(eqf_differentiable_map *out, const eqf_expr *const *outputs,
                                             size_t output_count, eqf_strings operand_names, size_t input_count,
                                             const eqf_parameter_slot *slots, size_t slot_count, size_t lane_count,
                                             eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(expression_map, m, 1, arena);
    size_t capacity = output_count * (1 + input_count) + slot_count;
    EQF_ALLOC(m->expressions, capacity, scratch);
    EQF_ALLOC(m->rows, capacity, arena);
    *out = eqf_add_sparse_products(
        (eqf_differentiable_map){input_count, output_count, lane_count, m, .evaluate = evaluate});
    for (size_t i = 0; i < output_count; i++)
        m->expressions[m->expression_count++] = outputs[i];
    for (size_t j = 0; j < input_count; j++)
        for (size_t i = 0; i < output_count; i++)
            if (eqf_has_symbol(outputs[i], operand_names.items[j]))
                EQF_TRY(add_entry(
                    out,
                    (eqf_parameter_slot){j, i, eqf_differentiate_expr(outputs[i], operand_names.items[j], scratch)},
                    output_count, arena));
    m->guarded_end = m->expression_count;
    for (size_t k = 0; k < slot_count; k++) {
        EQF_TRY(add_entry(out, slots[k], m->guarded_end, arena));
        out->input_count = EQF_MAX(out->input_count, slots[k].input + 1);
    }
    EQF_TRY(eqf_compile_program(&m->values, outputs, output_count, operand_names.items, operand_names.count, arena));
    EQF_TRY(eqf_compile_program(&m->linearization, m->expressions, m->expression_count, operand_names.items,
                                operand_names.count, arena));
    EQF_TRY(eqf_create_program_workspace(&m->workspace, m->linearization, arena));
    return EQF_CHECK_ARENA(scratch);
}

eqf_status eqf_create_expression_map(eqf_differentiable_map *out, const eqf_expr *const *outputs, size_t output_count,
                                     eqf_strings operand_names, size_t input_count, size_t lane_count, eqf_arena *arena)
{
    return eqf_create_slotted_expression_map(out, outputs, output_count, operand_names, input_count, NULL, 0,
                                             lane_count, arena);
}
