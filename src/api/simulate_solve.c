/* Solves one run of a simulation. */
#include "api/simulation_plan.h"
#include "simulate/graph_predictor.h"

/* Takes the absolute value of the initial and boundary values of each field that only noise makes negative. */
static eqf_status reflect_negative_values(bool *has_changed, eqf_problem *problem, const eqf_dataset *data,
                                          eqf_arena *arena)
{
    for (size_t f = 0; f < problem->signature.variables.field_count; f++) {
        size_t column = eqf_find_measured_field(&problem->signature, f, data),
               size = problem->axes[0].count * problem->snapshot_size;
        if (problem->signature.orders[f] <= 0 || column == data->field_count || data->fields[column].min >= 0 ||
            !eqf_noise_explains_negative_samples(&data->fields[column]))
            continue;
        for (size_t i = 0; i < problem->snapshot_size; i++)
            problem->fields[f].initial[0][i] = fabs(problem->fields[f].initial[0][i]);
        if (problem->fields[f].values) {
            EQF_NEW(double, values, size, arena);
            for (size_t i = 0; i < size; i++)
                values[i] = fabs(problem->fields[f].values[i]);
            problem->fields[f].values = values;
        }
        *has_changed = true;
    }
    return EQF_OK;
}

/* A growth term blows up from a density that noise has made negative, so a failure is retried without such values. */
static eqf_status solve_problem(eqf_prediction *out, const eqf_simulation_plan *p, size_t run,
                                const eqf_solver_options *options, eqf_arena *arena)
{
    const eqf_predictor *predictor = &p->table->loaded_model.predictor;
    eqf_status status = eqf_predict_solution(out, predictor, &p->problems[run], options, arena);
    bool has_changed = false;
    if (status == EQF_NUMERICAL && p->options->like && !p->options->start && !eqf_is_stop_requested())
        EQF_TRY(reflect_negative_values(&has_changed, &p->problems[run], p->options->like, arena));
    if (!has_changed)
        return status;
    EQF_TRY(eqf_predict_solution(out, predictor, &p->problems[run], options, arena));
    EQF_PUSH(out->notes.items, out->notes.count, arena,
             "The solution blew up from initial or boundary values that noise had made negative, so their signs were "
             "reversed. It may be sensitive to that noise.");
    return EQF_OK;
}

eqf_status eqf_solve_simulation_run(const eqf_simulation_plan *p, size_t run, size_t *first_row)
{
    EQF_SCRATCH(scratch);
    const eqf_loaded_model *loaded = &p->table->loaded_model;
    eqf_solver_options solver_options = eqf_get_solver_options(&p->options->solve);
    EQF_NEW(eqf_prediction, predictions, p->node_count, scratch);
    solver_options.generator = p->generator;
    solver_options.time_limit /= (double)p->run_count;
    if (loaded->predictor.graph)
        EQF_TRY(eqf_predict_nodes(predictions, &loaded->predictor, p->problems + run, &solver_options, scratch));
    for (eqf_prediction *prediction = predictions; prediction < predictions + p->node_count; prediction++, run++) {
        if (p->shooting.runs)
            *prediction = p->shooting.runs[run];
        else if (!loaded->predictor.graph)
            EQF_TRY(solve_problem(prediction, p, run, &solver_options, scratch));
        EQF_TRY(eqf_store_simulated_run(p, prediction, run, *first_row));
        *first_row += p->problems[run].axes[0].count * p->problems[run].snapshot_size;
    }
    return EQF_OK;
}
