/* The predictive intervals of `simulate --interval`. */
#include "api/simulation_plan.h"
#include "simulate/graph_predictor.h"
#include "simulate/predictive_interval.h"

eqf_status eqf_create_simulation_posterior(eqf_simulation_plan *p, eqf_arena *arena)
{
    const eqf_loaded_model *loaded = &p->table->loaded_model;
    if (!loaded->model)
        return loaded->predictor.draw_samples
                   ? EQF_OK
                   : EQF_FAIL(EQF_BAD_CALL, "--interval requires equations or a probabilistic network, not '%s'",
                              loaded->predictor.name);
    EQF_ALLOC(p->posterior, 1, arena);
    EQF_TRY(eqf_create_equation_posterior(p->posterior, loaded->model, &loaded->predictor.signature, p->options->like,
                                          p->setup, arena));
    p->posterior->graph = loaded->predictor.graph;
    return EQF_OK;
}

/* Fills the intervals of `count` problems from index `run` on, which are coupled if there are several. */
static eqf_status store_intervals(const eqf_simulation_plan *p, size_t run, size_t count, size_t first)
{
    EQF_SCRATCH(scratch);
    eqf_simulation *table = p->table;
    eqf_predictor sampler = table->loaded_model.predictor;
    eqf_solver_options options = eqf_get_solver_options(&p->options->solve);
    eqf_equation_posterior posterior;
    eqf_problem problem = p->problems[run];
    eqf_prediction bounds[2];
    size_t size = problem.axes[0].count * problem.snapshot_size;
    options.seed += (uint64_t)run << 32;
    if (table->loaded_model.predictor.graph)
        EQF_TRY(eqf_join_node_problems(&problem, &sampler, p->problems + run, scratch));
    if (p->posterior) {
        posterior = *p->posterior;
        if (p->initial_factors)
            posterior.initial_factor = p->initial_factors[run / (size_t)EQF_MAX(p->options->runs, 1)];
        posterior.fixed_prediction = p->shooting.runs ? &p->shooting.runs[run] : NULL;
        sampler = eqf_create_posterior_sampler(&posterior, &table->loaded_model.predictor.signature);
    }
    EQF_TRY(eqf_predict_intervals(bounds, p->options->interval, &sampler, &problem, &options, scratch));
    for (size_t c = table->first_field; c < table->first_input; c++)
        for (size_t side = 0; side < 2; side++)
            for (size_t i = 0; i < count * size; i++)
                eqf_get_bound_column(table, c, side)[first + i % count * size + i / count] =
                    bounds[side].values[p->field_indices[c]][i];
    return eqf_merge_notes(&table->notes, bounds->notes, &table->arena);
}

/* options->noise replaces the model's measurement noise. */
eqf_status eqf_add_simulation_intervals(const eqf_simulation_plan *p, eqf_arena *arena)
{
    static const char *notes[] = {
        "The model stores no covariance for some coefficients, so the intervals take their errors as independent.",
        "The model has no measurement_noise, so the intervals include none; --noise sets it."};
    eqf_simulation *table = p->table;
    size_t count = table->loaded_model.predictor.graph ? p->node_count : 1;
    if (p->posterior && p->options->noise > 0) {
        EQF_NEW(double, noise, table->loaded_model.predictor.signature.variables.field_count, arena);
        for (size_t c = table->first_field; c < table->first_input; c++)
            noise[p->field_indices[c]] = eqf_compute_column_noise(table, c, p->options->noise);
        p->posterior->noise = noise;
    }
    for (size_t r = 0, first = 0; r < p->run_count; r += count) {
        EQF_TRY(store_intervals(p, r, count, first));
        first += count * p->problems[r].axes[0].count * p->problems[r].snapshot_size;
    }
    const bool applies[] = {p->posterior && p->posterior->lacks_correlation,
                            p->posterior && p->options->noise == 0 &&
                                !json_object_get(table->loaded_model.model->details, "measurement_noise")};
    for (size_t k = 0; k < EQF_COUNT(notes); k++)
        EQF_TRY(eqf_merge_notes(&table->notes, (eqf_strings){&notes[k], applies[k]}, &table->arena));
    return EQF_OK;
}
