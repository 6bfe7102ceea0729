#include "neural/pinn/solution.h"

enum { MAX_BATCH_POINTS = 8192 };

size_t eqf_find_time_window(const eqf_neural_solution *solution, double time)
{
    size_t low = 0, high = solution->window_count - 1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (time <= eqf_get_window_end(solution->windows[middle]))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void eqf_store_sample_coordinates(eqf_matrix points, size_t column, const eqf_axis *axes, size_t axis_count,
                                  size_t sample)
{
    for (size_t a = axis_count; a-- > 0; sample /= axes[a].count)
        EQF_AT(points, a, column) = axes[a].coords[sample % axes[a].count];
}

eqf_status eqf_tabulate_solution(double *const *out, const eqf_neural_solution *solution,
                                 const eqf_expr *const *expressions, size_t count, const eqf_pinn_equations *equations,
                                 const eqf_problem *problem)
{
    eqf_axis times = problem->axes[0];
    eqf_strings exogenous = equations ? equations->exogenous : (eqf_strings){0};
    for (size_t time_index = 0; time_index < times.count;) {
        EQF_SCRATCH(scratch);
        size_t w = eqf_find_time_window(solution, times.coords[time_index]),
               first = time_index * problem->snapshot_size;
        while (time_index < times.count && eqf_find_time_window(solution, times.coords[time_index]) == w)
            time_index++;
        size_t end = time_index * problem->snapshot_size, capacity = EQF_MIN((size_t)MAX_BATCH_POINTS, end - first);
        eqf_residual_batch batch = {0};
        EQF_TRY(eqf_create_residual_operator(&batch.residual_operator, solution->windows[w], expressions, count,
                                             exogenous, scratch));
        EQF_TRY(eqf_create_matrix(&batch.points, problem->axis_count + exogenous.count, capacity, scratch));
        EQF_NEW_MATRIX(values, count, capacity, scratch);
        for (; first < end; first += capacity) {
            batch.points.column_count = values.column_count = EQF_MIN(capacity, end - first);
            for (size_t p = 0; p < values.column_count; p++)
                eqf_store_sample_coordinates(batch.points, p, problem->axes, problem->axis_count, first + p);
            if (equations)
                eqf_fill_exogenous_values(batch.points, equations, problem);
            EQF_TRY(eqf_evaluate_residual_batch(values, &batch, solution->windows[w]->network.weights));
            for (size_t k = 0; k < count; k++)
                memcpy(out[k] + first, eqf_get_row(values, k), values.column_count * sizeof(double));
        }
    }
    return EQF_OK;
}

eqf_status eqf_tabulate_solution_fields(double *const *out, const eqf_neural_solution *solution,
                                        const eqf_pinn_equations *equations, const eqf_problem *problem)
{
    EQF_SCRATCH(scratch);
    const eqf_signature *signature = &equations->dynamics->signature;
    EQF_NEW(const eqf_expr *, formulas, signature->variables.field_count, scratch);
    EQF_NEW(double *, tables, signature->variables.field_count, scratch);
    size_t count = 0;
    for (size_t f = 0; f < signature->variables.field_count; f++)
        if (signature->orders[f] != EQF_EXOGENOUS) {
            formulas[count] = eqf_get_observation(equations->dynamics, f, scratch);
            tables[count++] = out[f];
        }
    EQF_TRY(eqf_tabulate_solution(tables, solution, formulas, count, equations, problem));
    for (size_t f = 0; f < signature->variables.field_count; f++) /* an unmeasured multiplier has an arbitrary offset */
        for (size_t i = 0; equations->dynamics->equations[f].is_multiplier && !problem->fields[f].values &&
                           i < problem->axes[0].count;
             i++)
            eqf_subtract_mean(out[f] + i * problem->snapshot_size, problem->snapshot_size);
    return EQF_OK;
}

json_t *eqf_serialize_solution(const eqf_neural_solution *solution)
{
    json_t *list = json_array();
    for (size_t w = 0; w < solution->window_count; w++)
        json_array_append_new(list, eqf_serialize_network(&solution->windows[w]->network));
    return list;
}

eqf_status eqf_deserialize_solution(eqf_neural_solution *out, const json_t *json, eqf_variables variables,
                                    eqf_arena *arena)
{
    *out = (eqf_neural_solution){0};
    for (size_t w = 0; w < json_array_size(json); w++) {
        EQF_NEW(eqf_ansatz, window, 1, arena);
        window->variables = variables;
        EQF_TRY(eqf_deserialize_network(&window->network, json_array_get(json, w), arena));
        if (window->network.layout.input_count != strlen(variables.axes) ||
            window->network.layout.output_count != variables.field_count)
            return EQF_FAIL(
                EQF_BAD_INPUT,
                "the network of window %zu does not match the file's 'axes' and 'fields'; the file is damaged", w);
        EQF_PUSH(out->windows, out->window_count, arena, window);
    }
    return out->window_count ? EQF_OK : EQF_FAIL(EQF_BAD_INPUT, "a run has no 'windows'; the file is damaged");
}
