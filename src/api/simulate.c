/* eqf_simulate: builds problems from the options, solves them and collects the results in one table. */
#include "api/simulation_plan.h"
#include "base/allocation.h"
#include "discretize/random_field.h"
#include "model/discontinuities.h"

#include <gsl/gsl_randist.h>

enum { NOISE_STREAM = 1, PROCESS_NOISE_STREAM = 3 };

static eqf_status add_noise(eqf_simulation *table, double relative_noise, uint64_t seed, eqf_arena *scratch)
{
    gsl_rng *generator;
    EQF_TRY(eqf_create_random_generator(&generator, seed, NOISE_STREAM, scratch));
    for (size_t c = table->first_field; relative_noise > 0 && c < table->first_input; c++) {
        double sigma = eqf_compute_column_noise(table, c, relative_noise);
        for (size_t i = 0; i < table->row_count; i++)
            table->columns[c][i] += gsl_ran_gaussian_ziggurat(generator, sigma);
    }
    return EQF_OK;
}

static eqf_status apply_discontinuities(const eqf_simulation_plan *p)
{
    eqf_simulation *table = p->table;
    const eqf_model *model = table->loaded_model.model;
    for (size_t c = table->first_field; model && c < table->first_input; c++) {
        eqf_wrap_range range;
        EQF_TRY(eqf_read_wrap_range(&range, model,
                                    table->loaded_model.predictor.signature.variables.fields[p->field_indices[c]]));
        for (size_t i = 0; range.period > 0 && i < table->row_count; i++) {
            double wrapped = eqf_wrap_angle(table->columns[c][i], range);
            for (size_t side = 0; table->bound_count && side < 2; side++)
                eqf_get_bound_column(table, c, side)[i] += wrapped - table->columns[c][i];
            table->columns[c][i] = wrapped;
        }
    }
    const char *note = "The model does not predict the jumps of its data, so the simulation has none.";
    return eqf_merge_notes(&table->notes, (eqf_strings){&note, model && json_object_get(model->details, "jumps")},
                           &table->arena);
}

/* Replaces the plan's options by a copy whose reference runs start at their onsets. */
static eqf_status apply_onset(eqf_simulation_plan *p, eqf_arena *arena)
{
    const eqf_model *model = p->table->loaded_model.model;
    const eqf_dataset *reference = p->options->like;
    eqf_simulate_options *options;
    if (!model || !reference)
        return EQF_OK;
    EQF_CLONE(options, p->options, 1, arena);
    p->options = options;
    EQF_TRY(eqf_apply_model_onset(&options->like, model, reference, arena));
    const char *note = EQF_ONSET_NOTE;
    return eqf_merge_notes(&p->table->notes, (eqf_strings){&note, options->like != reference}, &p->table->arena);
}

static eqf_status run_simulation(eqf_simulation *table, const eqf_simulate_options *options)
{
    EQF_BEGIN_CALL(&options->solve.progress, options->solve.time_limit);
    EQF_SCRATCH(scratch);
    eqf_simulation_plan p = {.table = table, .options = options};
    EQF_TRY(eqf_read_simulation_options(&p, scratch));
    EQF_TRY(eqf_load_predictor(&table->loaded_model, &options->solve, options->like, p.setup, &table->arena));
    EQF_TRY(eqf_load_simulation_graph(&p));
    EQF_TRY(apply_onset(&p, &table->arena));
    if (options->like && options->start && !table->loaded_model.predictor.system)
        return EQF_FAIL(EQF_BAD_CALL,
                        "--like with --start '%.80s' requires equations without space axes or neighbor sums",
                        options->start);
    if (options->interval > 0)
        EQF_TRY(eqf_create_simulation_posterior(&p, scratch));
    EQF_TRY(eqf_create_simulation_problems(&p, scratch));
    EQF_TRY(eqf_create_random_generator(&p.generator, options->solve.seed, PROCESS_NOISE_STREAM, scratch));
    EQF_TRY(eqf_allocate_simulation_columns(&p, scratch));
    if (options->csv_path)
        EQF_TRY(eqf_check_csv_path(table, options->csv_path));
    for (size_t r = 0, first = 0; r < p.run_count; r += p.node_count)
        if (table->has_run_column)
            EQF_TRY_AT(eqf_solve_simulation_run(&p, r, &first), "run %s", table->labels[r / p.node_count]);
        else
            EQF_TRY(eqf_solve_simulation_run(&p, r, &first));
    if (options->interval > 0)
        EQF_TRY(eqf_add_simulation_intervals(&p, scratch));
    EQF_TRY(add_noise(table, options->noise, options->solve.seed, scratch));
    EQF_TRY(apply_discontinuities(&p));
    table->note_text = eqf_join_strings(table->notes.items, table->notes.count, "\n", &table->arena);
    return EQF_CHECK_ARENA(&table->arena);
}

eqf_status eqf_simulate(eqf_simulation **out, const eqf_simulate_options *options)
{
    if (!(*out = calloc(1, sizeof **out)))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    (*out)->error = NAN;
    eqf_status status =
        options ? EQF_CHECK_ALLOCATIONS(run_simulation(*out, options)) : EQF_FAIL(EQF_BAD_CALL, "no model was given");
    if (status != EQF_OK) {
        eqf_simulation_free(*out);
        *out = NULL;
    }
    return status;
}

void eqf_simulation_free(eqf_simulation *simulation)
{
    if (simulation)
        eqf_release_arena(&simulation->arena);
    free(simulation);
}
