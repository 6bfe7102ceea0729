#include "api/sweep/trial.h"

#include "api/sweep/samples.h"
#include "api/sweep/ground_truth.h"
#include "api/validate.h"

#include <time.h>

enum { DISPLAY_DIGITS = 4 };

/* Thread CPU time, which is independent of machine load. The process CPU clock has only tick resolution while
 * ITIMER_PROF is armed. */
static double get_cpu_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static eqf_discover_options get_discover_options(const eqf_trial *trial)
{
    eqf_discover_options search = trial->method->search;
    search.dictionary = trial->dictionary ? trial->dictionary->source : NULL;
    return search;
}

static eqf_status describe_model(eqf_trial_result *out, const eqf_model *model, eqf_arena *arena)
{
    out->verdict = eqf_verdict_name(model->verdict);
    out->equations = "";
    out->size = 0;
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++) {
        out->equations = eqf_format(arena, "%s%s%s", out->equations, e == model->equations ? "" : "; ",
                                    eqf_format_equation(e, DISPLAY_DIGITS, arena));
        out->size += (double)(e->term_count ? e->term_count : eqf_count_summands(e->rhs));
    }
    return eqf_own_json(arena, out->model = eqf_serialize_model(model));
}

static eqf_status compute_simulation_error(eqf_trial_result *out, const eqf_model *model, const eqf_dataset *original)
{
    eqf_validation *validation;
    EQF_TRY(eqf_validate_without_ensemble(&validation, original, &(eqf_validate_options){.solve.model = model}));
    out->prediction_error = eqf_validation_error(validation);
    eqf_validation_free(validation);
    return EQF_OK;
}

/* Runs a comparison with only the trial's method and reads its row. */
static eqf_status compute_forecast_error(eqf_trial_result *out, const eqf_trial *trial, const eqf_dataset *data,
                                         eqf_arena *arena)
{
    const eqf_sweep_method *c = trial->method;
    eqf_compare_options options = {c->is_neural ? c->name : "", .networks_only = c->is_neural, .train = c->train,
                                   .search = get_discover_options(trial)};
    options.train.seed = trial->seed;
    eqf_comparison *comparison;
    char *text;
    EQF_TRY(eqf_compare(&comparison, data, &options));
    eqf_status status = eqf_comparison_json(&text, comparison);
    eqf_comparison_free(comparison);
    EQF_TRY(status);
    EQF_TRY(eqf_register_cleanup(arena, text, eqf_free));
    json_t *document;
    EQF_TRY(eqf_parse_document(&document, text, arena));
    json_t *row = json_array_get(json_object_get(document, "models"), 0), *errors = json_object_get(row, "error");
    EQF_TRY(eqf_get_number(&out->prediction_error, errors, "future"));
    EQF_TRY(eqf_get_number(&out->interpolation_error, errors, "between"));
    EQF_TRY(eqf_get_number(&out->test_run_error, errors, "unseen"));
    EQF_TRY(eqf_get_number(&out->coverage, row, "coverage"));
    EQF_TRY(eqf_get_number(&out->crps, row, "crps"));
    EQF_TRY(eqf_get_string(&out->message, row, "failure", arena));
    if (!c->is_neural)
        return EQF_OK;
    out->model = row;
    if (out->message && isnan(out->prediction_error) && isnan(out->interpolation_error))
        return EQF_FAIL(EQF_NUMERICAL, "%s", out->message);
    return eqf_get_number(&out->size, row, "parameters");
}

static eqf_status evaluate_model(eqf_trial_result *out, const eqf_model *model, const eqf_trial *trial,
                                 const eqf_dataset *data, const eqf_dataset *original, eqf_prediction_mode prediction,
                                 eqf_arena *arena)
{
    EQF_TRY(describe_model(out, model, arena));
    if (trial->system->truth) {
        if (model->verdict != EQF_NONE)
            EQF_TRY(
                eqf_compute_coefficient_error(&out->coefficient_error, model, trial->system->truth, &data->variables));
        out->is_recovered = !isnan(out->coefficient_error);
    }
    eqf_status status = prediction == EQF_PREDICT_WHOLE    ? compute_simulation_error(out, model, original)
                        : prediction == EQF_PREDICT_FUTURE ? compute_forecast_error(out, trial, data, arena)
                                                           : EQF_OK;
    if (status != EQF_OK)
        out->message = eqf_format(arena, "no prediction: %s", eqf_error_message());
    return status == EQF_NO_MEMORY ? status : EQF_CHECK_ARENA(arena);
}

eqf_status eqf_run_trial(eqf_trial_result *out, const eqf_trial *trial, const eqf_dataset *original,
                         eqf_prediction_mode prediction, eqf_arena *arena)
{
    *out = eqf_create_trial_result(EQF_TRIAL_DONE, NULL);
    const eqf_dataset *data;
    EQF_TRY(eqf_create_trial_dataset(&data, original, trial, arena));
    eqf_discover_options search = get_discover_options(trial);
    eqf_model *model = NULL;
    double start_time = get_cpu_time();
    EQF_TRY(trial->method->is_neural ? compute_forecast_error(out, trial, data, arena)
                                     : eqf_discover(&model, data, &search));
    out->seconds = get_cpu_time() - start_time;
    eqf_status status = model ? evaluate_model(out, model, trial, data, original, prediction, arena) : EQF_OK;
    eqf_model_free(model);
    return status;
}
