/* JSON and text output of a comparison. */
#include "api/compare.h"

enum { COMPARISON_FORMAT = 1, DISPLAY_DIGITS = 4 };
/* Errors within a factor of TIE_RATIO are a tie. Predicting the data mean gives an error of 1. */
static const double TIE_RATIO = 1.2, MAX_PREDICTIVE_ERROR = 0.9;
static const char *const SCORE_NAMES[EQF_SCORE_COUNT] = {"between", "future", "unseen"};

static json_t *serialize_errors(const double *errors, const eqf_data_split *split)
{
    json_t *object = json_object();
    for (size_t k = 0; k < EQF_SCORE_COUNT; k++)
        if (k != EQF_TEST_RUN_SNAPSHOT || split->snapshot_counts[k])
            json_object_set_new(object, SCORE_NAMES[k], eqf_create_json_number(errors[k]));
    return object;
}

static json_t *serialize_interval_scores(const eqf_scores *scores, const eqf_data_split *split)
{
    json_t *object = json_object();
    for (size_t k = 0; k < EQF_SCORE_COUNT; k++)
        if (k != EQF_TEST_RUN_SNAPSHOT || split->snapshot_counts[k])
            json_object_set_new(object, SCORE_NAMES[k],
                                json_pack("{so so}", "coverage", eqf_create_json_number(scores->intervals[k].coverage),
                                          "crps", eqf_create_json_number(scores->intervals[k].crps)));
    return object;
}

static json_t *serialize_model(const eqf_compared_model *e, const eqf_comparison *c)
{
    json_t *notes = json_array(), *smaller = json_array();
    const eqf_strings lists[] = {e->trained.notes, e->scores.notes};
    for (size_t k = 0; k < EQF_COUNT(lists); k++)
        for (size_t i = 0; i < lists[k].count; i++)
            json_array_append_new(notes, json_string(lists[k].items[i]));
    for (size_t k = 0; k < e->smaller_count; k++)
        json_array_append_new(smaller, json_pack("{sI so}", "parameters", (json_int_t)e->smaller[k].parameter_count,
                                                 "error", serialize_errors(e->smaller[k].errors, &c->split)));
    json_t *rhs_errors = e->model_type && e->model_type->evaluate_rhs
                             ? json_pack("{so so}", "inside", eqf_create_json_number(e->rhs_errors[0]), "outside",
                                         eqf_create_json_number(e->rhs_errors[1]))
                             : NULL;
    return json_pack("{ss sI sf so so so so so* ss so so so ss*}", "name", e->name, "parameters",
                     (json_int_t)e->trained.parameter_count, "seconds", e->seconds, "error",
                     serialize_errors(e->scores.errors, &c->split), "coverage",
                     eqf_create_json_number(e->scores.pooled_intervals.coverage), "crps",
                     eqf_create_json_number(e->scores.pooled_intervals.crps), "by_subset",
                     serialize_interval_scores(&e->scores, &c->split), "rate", rhs_errors, "reading",
                     e->interpretability, "by_horizon",
                     eqf_create_json_array(e->scores.horizon_errors, EQF_HORIZON_BIN_COUNT), "smaller", smaller,
                     "notes", notes, "failure", e->scores.failure);
}

eqf_status eqf_comparison_json(char **out, const eqf_comparison *c)
{
    EQF_USE_C_LOCALE();
    EQF_SCRATCH(scratch);
    const size_t *snapshot_counts = c->split.snapshot_counts;
    json_t *models = json_array();
    for (size_t i = 0; i < c->model_count; i++)
        if (json_array_append_new(models, serialize_model(&c->models[i], c))) {
            json_decref(models);
            return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
        }
    json_t *document = json_pack("{si so so s{sI sI sI sI} so so?}", "format", COMPARISON_FORMAT, "models", models,
                                 "noise", eqf_create_json_number(c->noise), "frames", "training",
                                 (json_int_t)snapshot_counts[EQF_TRAINING_SNAPSHOT], "between",
                                 (json_int_t)snapshot_counts[EQF_INTERPOLATION_SNAPSHOT], "future",
                                 (json_int_t)snapshot_counts[EQF_FORECAST_SNAPSHOT], "unseen",
                                 (json_int_t)snapshot_counts[EQF_TEST_RUN_SNAPSHOT], "restart_after",
                                 eqf_create_json_number(c->split.horizon > 0 ? c->split.horizon : NAN), "equation",
                                 c->equation ? eqf_serialize_model(c->equation) : NULL);
    EQF_TRY(eqf_own_json(scratch, document));
    return eqf_serialize_json(out, document);
}

static const char *format_error(double error, eqf_arena *arena)
{
    if (!isfinite(error))
        return "-";
    return eqf_format(arena, error < 1e-3 || error >= 1e3 ? "%.1e" : error < 0.1 ? "%.4f" : "%#.3g", error);
}

static const char *format_coverage(double coverage, eqf_arena *arena)
{
    return isfinite(coverage) ? eqf_format(arena, "%.3f", coverage) : "-";
}

static eqf_status add_cell(eqf_comparison_summary *summary, size_t *count, const char *text, eqf_arena *arena)
{
    EQF_PUSH(summary->cells, *count, arena, text);
    return EQF_OK;
}

static eqf_status fill_table(eqf_comparison_summary *summary, const eqf_comparison *c, eqf_arena *arena)
{
    bool has_rhs_errors = false;
    size_t count = 0;
    for (size_t i = 0; i < c->model_count; i++)
        has_rhs_errors |= isfinite(c->models[i].rhs_errors[0]);
    for (summary->row_count = 0; summary->row_count <= c->model_count; summary->row_count++) {
        const eqf_compared_model *e = summary->row_count ? &c->models[summary->row_count - 1] : NULL;
        bool is_fitted = e && e->trained.parameter_count;
        EQF_TRY(add_cell(summary, &count, e ? e->name : "model", arena));
        EQF_TRY(add_cell(summary, &count,
                         !e          ? "parameters"
                         : is_fitted ? eqf_format(arena, "%zu", e->trained.parameter_count)
                                     : "-",
                         arena));
        EQF_TRY(add_cell(summary, &count,
                         !e          ? "seconds"
                         : is_fitted ? eqf_format(arena, "%.2f", e->seconds)
                                     : "-",
                         arena));
        for (size_t k = 0; k < EQF_SCORE_COUNT; k++)
            if (c->split.snapshot_counts[k])
                EQF_TRY(
                    add_cell(summary, &count, e ? format_error(e->scores.errors[k], arena) : SCORE_NAMES[k], arena));
        EQF_TRY(add_cell(summary, &count, e ? format_coverage(e->scores.pooled_intervals.coverage, arena) : "coverage",
                         arena));
        EQF_TRY(add_cell(summary, &count, e ? format_error(e->scores.pooled_intervals.crps, arena) : "crps", arena));
        for (size_t k = 0; has_rhs_errors && k < 2; k++)
            EQF_TRY(add_cell(summary, &count,
                             e   ? format_error(e->rhs_errors[k], arena)
                             : k ? "rate out"
                                 : "rate in",
                             arena));
        EQF_TRY(add_cell(summary, &count, e ? e->interpretability : "what can be read", arena));
    }
    summary->column_count = count / summary->row_count;
    EQF_PUSH(
        summary->notes.items, summary->notes.count, arena,
        "Coverage: the fraction of held-out values inside the 95% predictive interval. CRPS: the continuous ranked "
        "probability score, in standard deviations.");
    if (has_rhs_errors)
        EQF_PUSH(
            summary->notes.items, summary->notes.count, arena,
            "Rate in and out: how far a learned rate is from the closed form's, inside and outside the data's range.");
    return EQF_OK;
}

static const char *describe_split(const eqf_comparison *c, eqf_arena *arena)
{
    const eqf_data_split *split = &c->split;
    size_t test_run_count = split->dataset->run_count - split->training->run_count;
    const char *text =
        eqf_format(arena, "Every model learned from %zu frames. Held out: %zu between them, %zu in the future",
                   split->snapshot_counts[EQF_TRAINING_SNAPSHOT], split->snapshot_counts[EQF_INTERPOLATION_SNAPSHOT],
                   split->snapshot_counts[EQF_FORECAST_SNAPSHOT]);
    if (test_run_count)
        text = eqf_format(arena, "%s, and %zu unseen run%s", text, test_run_count, test_run_count > 1 ? "s" : "");
    if (split->pieces.count)
        text = eqf_format(arena, "%s.\nSimulations restart after each impact or jump within the training time", text);
    if (split->horizon > 0)
        return eqf_format(
            arena, "%s.\nThe equation is chaotic, so simulations start afresh within every %.3g of the training time.",
            text, split->horizon);
    return eqf_format(arena, "%s.", text);
}

/* Names the best model by forecast error, or else by test-run error. NULL without both a closed form and a network. */
static const char *describe_outcome(const eqf_comparison *c, eqf_arena *arena)
{
    size_t k = c->split.snapshot_counts[EQF_FORECAST_SNAPSHOT] ? EQF_FORECAST_SNAPSHOT : EQF_TEST_RUN_SNAPSHOT;
    const char *subset_label = k == EQF_FORECAST_SNAPSHOT ? "the future" : "the unseen runs";
    const eqf_compared_model *best = NULL;
    for (const eqf_compared_model *e = c->models; e < c->models + c->model_count; e++)
        if (e->model_type && e->scores.errors[k] < (best ? best->scores.errors[k] : INFINITY))
            best = e;
    if (!best || c->models->model_type)
        return NULL;
    double closed_form_error = c->models->scores.errors[k], network_error = best->scores.errors[k];
    if (fmin(closed_form_error, network_error) > MAX_PREDICTIVE_ERROR)
        return eqf_format(arena, "No model predicts %s much better than the data's mean does.", subset_label);
    if (closed_form_error * TIE_RATIO < network_error)
        return eqf_format(
            arena, "The closed form predicts %s best; the error of %s, the best network, is %.*f times as large.",
            subset_label, best->name, network_error < 10 * closed_form_error, network_error / closed_form_error);
    if (closed_form_error <= network_error * TIE_RATIO)
        return eqf_format(arena, "The closed form and %s predict %s about equally well.", best->name, subset_label);
    return eqf_format(arena, "%s predicts %s better than the closed form, which may lack a term or a state.",
                      best->name, subset_label);
}

eqf_status eqf_summarize_comparison(eqf_comparison_summary *summary, const eqf_comparison *c, eqf_arena *arena)
{
    *summary = (eqf_comparison_summary){.split = describe_split(c, arena), .equations = ""};
    for (size_t i = 0; c->equation && i < c->equation->equation_count; i++)
        summary->equations = eqf_format(arena, "%s    %s\n", summary->equations,
                                        eqf_format_equation(&c->equation->equations[i], DISPLAY_DIGITS, arena));
    const char *outcome = describe_outcome(c, arena);
    if (outcome)
        EQF_PUSH(summary->notes.items, summary->notes.count, arena, outcome);
    EQF_PUSH(summary->notes.items, summary->notes.count, arena,
             eqf_format(arena,
                        "Errors are relative to the spread of the held-out data; the noise is %s of the whole spread.",
                        format_error(c->noise, arena)));
    EQF_TRY(fill_table(summary, c, arena));
    if (c->equation && c->equation->verdict != EQF_IDENTIFIED && c->equation->verdict != EQF_UNJUDGED)
        EQF_PUSH(summary->notes.items, summary->notes.count, arena,
                 eqf_format(arena, "On the training frames, the equation's verdict is '%s'.",
                            eqf_verdict_name(c->equation->verdict)));
    for (const eqf_compared_model *e = c->models; e < c->models + c->model_count; e++) {
        const char *failure = e->scores.failure ? eqf_format(arena, "Failed: %s.", e->scores.failure) : NULL;
        const eqf_strings lists[] = {e->trained.notes, e->scores.notes, {&failure, failure != NULL}};
        for (size_t k = 0; k < EQF_COUNT(lists); k++)
            for (size_t i = 0; i < lists[k].count; i++)
                EQF_PUSH(summary->notes.items, summary->notes.count, arena,
                         eqf_format(arena, "%s: %s", e->name, lists[k].items[i]));
    }
    return EQF_CHECK_ARENA(arena);
}

static eqf_status write_text(FILE *out, const void *context)
{
    EQF_SCRATCH(scratch);
    const eqf_comparison *c = context;
    eqf_comparison_summary summary;
    EQF_TRY(eqf_summarize_comparison(&summary, c, scratch));
    EQF_NEW(size_t, widths, summary.column_count, scratch);
    for (size_t i = 0; i < summary.row_count * summary.column_count; i++)
        widths[i % summary.column_count] = EQF_MAX(widths[i % summary.column_count], strlen(summary.cells[i]));
    fprintf(out, "%s\n%s\n\n%s%s", c->split.dataset->summary, summary.split, summary.equations,
            *summary.equations ? "\n" : "");
    for (size_t i = 0; i < summary.row_count * summary.column_count; i++) {
        size_t column = i % summary.column_count;
        if (column + 1 == summary.column_count)
            fprintf(out, "  %s\n", summary.cells[i]);
        else
            fprintf(out, column ? "  %*s" : "    %-*s", (int)widths[column], summary.cells[i]);
    }
    for (size_t i = 0; i < summary.notes.count; i++)
        fprintf(out, "%s%s\n", i ? "" : "\n", summary.notes.items[i]);
    return EQF_OK;
}

eqf_status eqf_comparison_text(char **out, const eqf_comparison *comparison)
{
    return eqf_capture_output(out, write_text, comparison);
}
