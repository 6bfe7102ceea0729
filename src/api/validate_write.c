/* A validation as JSON and as text. */
#include "base/allocation.h"
#include "base/escape.h"
#include "report/rounding.h"
#include "api/validate.h"
#include "api/validate_segment.h"

static json_t *add_innovation_scores(json_t *object, const eqf_validation *v, double error, double ratio)
{
    if (!isnan(v->innovation_error)) {
        json_object_set_new(object, "innovation_error", eqf_create_json_number(error));
        json_object_set_new(object, "innovation_ratio", eqf_create_json_number(ratio));
    }
    return object;
}

static json_t *serialize_fields(const eqf_validation *v)
{
    json_t *list = json_array();
    for (size_t f = 0; f < v->data->field_count; f++) {
        const eqf_validated_field *field = &v->fields[f];
        if (field->is_predicted)
            json_array_append_new(
                list, add_innovation_scores(json_pack("{ss so so so so so sb}", "field", v->data->variables.fields[f],
                                                      "error", eqf_create_json_number(field->error), "no_law",
                                                      eqf_create_json_number(field->baseline_error), "residual",
                                                      eqf_create_json_number(field->residual), "sigma",
                                                      eqf_create_json_number(field->noise), "correlation",
                                                      eqf_create_json_number(field->correlation), "noise_like",
                                                      field->is_noise_like),
                                            v, field->innovation_error, field->innovation_ratio));
        if (field->is_predicted && v->ensemble.paths)
            json_object_update_new(
                json_array_get(list, json_array_size(list) - 1),
                json_pack("{so so}", "distribution_distance", eqf_create_json_number(field->distribution_distance),
                          "distribution_threshold", eqf_create_json_number(field->distribution_threshold)));
    }
    return list;
}

eqf_status eqf_validation_json(char **out, const eqf_validation *v)
{
    EQF_USE_C_LOCALE();
    EQF_SCRATCH(scratch);
    size_t initial_failure_count = eqf_allocation_failure_count;
    json_t *growth = json_array(), *runs = json_array(), *notes = json_array();
    for (const eqf_lead_time_bin *bin = v->error_growth; bin < v->error_growth + v->bin_count; bin++)
        json_array_append_new(growth, json_pack("{so so so}", "time", eqf_create_json_number(bin->time), "error",
                                                eqf_create_json_number(bin->error), "no_law",
                                                eqf_create_json_number(bin->baseline_error)));
    for (size_t r = 0; r < v->data->run_count; r++)
        json_array_append_new(runs, json_pack("{so* so sI}", "run", json_string(v->data->runs[r].label), "error",
                                              eqf_create_json_number(v->runs[r].error), "starts",
                                              (json_int_t)v->runs[r].segment_count));
    for (size_t i = 0; i < v->notes.count; i++)
        json_array_append_new(notes, json_string(v->notes.items[i]));
    json_t *document = json_pack(
        "{si so so so sb sb so so ss so sb so* so so so so}", "format", 1, "error", eqf_create_json_number(v->error),
        "no_law", eqf_create_json_number(v->baseline_error), "noise", eqf_create_json_number(v->noise), "noise_like",
        v->is_noise_like, "chaotic", v->lyapunov > 0, "lyapunov",
        eqf_create_json_number(v->lyapunov > 0 ? v->lyapunov : NAN), "horizon",
        eqf_create_json_number(v->horizon > 0 ? v->horizon : NAN), "solver", v->loaded_model.predictor.name,
        "solver_error", eqf_create_json_number(v->solver_error), "converged", !v->is_unconverged, "data",
        json_string(v->data->summary), "fields", serialize_fields(v), "growth", growth, "runs", runs, "notes", notes);
    EQF_TRY(eqf_own_json(scratch, add_innovation_scores(document, v, v->innovation_error, v->innovation_ratio)));
    EQF_TRY(eqf_check_allocations(EQF_OK, initial_failure_count));
    return eqf_serialize_json(out, document);
}

static void write_row(FILE *out, size_t width, const char *name, const char *error, const char *baseline_error,
                      const char *description)
{
    fprintf(out, "    %s%*s %9s %9s%s%s\n", name, (int)(width - eqf_count_code_points(name)), "", error, baseline_error,
            *description ? "   " : "", description);
}

static const char *describe_residual(const eqf_validated_field *field, eqf_arena *arena)
{
    if (field->innovation_ratio > 0)
        return eqf_format(arena, "one step ahead %s, which is %s",
                          eqf_format_percentage(field->innovation_error, arena),
                          field->is_noise_like ? "noise" : "not the model's noise");
    if (field->is_noise_like)
        return field->error < EQF_NEGLIGIBLE_ERROR ? "negligible" : "noise";
    if (field->residual <= field->noise)
        return "structured, although no larger than the noise estimate";
    if (field->residual > 100 * field->noise)
        return "far more than the noise";
    return eqf_format(arena, "%.1f times the noise, with a correlation of %.2f from one sample to the next",
                      field->residual / field->noise, field->correlation);
}

static void write_tables(FILE *out, const eqf_validation *v, eqf_arena *arena)
{
    size_t width = 10;
    for (size_t f = 0; f < v->data->field_count; f++)
        width = EQF_MAX(width, eqf_count_code_points(v->data->variables.fields[f]));
    write_row(out, width, "field", "error", "no law", "what is left");
    for (size_t f = 0; f < v->data->field_count; f++)
        if (v->fields[f].is_predicted)
            write_row(out, width, v->data->variables.fields[f], eqf_format_percentage(v->fields[f].error, arena),
                      eqf_format_percentage(v->fields[f].baseline_error, arena),
                      describe_residual(&v->fields[f], arena));
    if (v->data->is_steady)
        return;
    fputc('\n', out);
    write_row(out, width, "horizon", "error", "no law", "");
    for (const eqf_lead_time_bin *bin = v->error_growth; bin < v->error_growth + v->bin_count; bin++)
        write_row(out, width, eqf_format(arena, "%.3g", bin->time), eqf_format_percentage(bin->error, arena),
                  eqf_format_percentage(bin->baseline_error, arena), "");
}

const char *eqf_describe_distribution(const eqf_validation *v, size_t field, eqf_arena *arena)
{
    double distance = v->fields[field].distribution_distance, threshold = v->fields[field].distribution_threshold;
    return eqf_format(arena,
                      "The distribution of %s %s the model's: their distance is %s of its standard deviation, and "
                      "chance gives up to %s.",
                      v->data->variables.fields[field], distance <= threshold ? "agrees with" : "differs from",
                      eqf_format_percentage(distance, arena), eqf_format_percentage(threshold, arena));
}

static eqf_status write_text(FILE *out, const void *context)
{
    EQF_SCRATCH(scratch);
    const eqf_validation *v = context;
    const eqf_model *model = v->loaded_model.model;
    fprintf(out, "%s\n\n", v->data->summary);
    for (size_t e = 0; model && e < model->equation_count; e++)
        fprintf(out, "    %s\n%s", eqf_format_equation(&model->equations[e], 4, scratch),
                e + 1 == model->equation_count ? "\n" : "");
    write_tables(out, v, scratch);
    fprintf(out, "\nerror %s by %s, against %s with no law: %s.\n", eqf_format_percentage(v->error, scratch),
            v->loaded_model.predictor.name, eqf_format_percentage(v->baseline_error, scratch),
            !isnan(v->innovation_error)       ? "that is the drift alone"
            : !(v->error < v->baseline_error) ? "the model does no better"
            : v->is_noise_like                ? "what is left looks like noise"
                                              : "more than noise is left");
    if (!isnan(v->innovation_error))
        fprintf(out, "One step ahead the error is %s, or %.2f times the predicted standard deviation: %s.\n",
                eqf_format_percentage(v->innovation_error, scratch), v->innovation_ratio,
                v->is_noise_like ? "what is left looks like noise" : "the model's noise does not explain it");
    for (size_t f = 0; v->ensemble.paths && f < v->data->field_count; f++)
        if (v->fields[f].is_predicted)
            fprintf(out, "%s\n", eqf_describe_distribution(v, f, scratch));
    if (v->horizon > 0 && v->lyapunov > 0)
        fprintf(out, "The model is chaotic: its Lyapunov time is %.2g. The simulation restarts every %.2g.\n",
                1 / v->lyapunov, v->horizon);
    else if (v->horizon > 0 && v->amplifies_noise)
        fprintf(
            out,
            "The model amplifies the noise of its initial and boundary values. The simulation restarts every %.2g.\n",
            v->horizon);
    else if (v->horizon > 0)
        fprintf(out, "The simulation restarts every %.3g.\n", v->horizon);
    for (size_t i = 0; i < v->notes.count; i++)
        fprintf(out, "%s\n", v->notes.items[i]);
    return EQF_CHECK_ARENA(scratch);
}

eqf_status eqf_validation_text(char **out, const eqf_validation *validation)
{
    return eqf_capture_output(out, write_text, validation);
}
