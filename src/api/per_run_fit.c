#include "api/per_run_fit.h"
#include "base/thresholds.h"
#include "selection/verdict.h"

enum { MAX_AUTOMATIC_RUNS = 64, MIN_SAMPLES = 8 };

typedef struct {
    const char *name;
    double reduced_chi2, minimum, maximum;
} heterogeneity;

/* A named constant if `term` is NULL, else the coefficient of `term` in equation `index`. The error is NaN if absent.
 */
static eqf_model_term find_estimate(const eqf_model *model, size_t index, const eqf_expr *term)
{
    if (model && !term && index < model->parameter_count)
        return (eqf_model_term){NULL, model->parameters[index].value, model->parameters[index].standard_error};
    for (size_t i = 0; model && term && index < model->equation_count && i < model->equations[index].term_count; i++)
        if (eqf_is_equal_expr(model->equations[index].terms[i].term, term))
            return model->equations[index].terms[i];
    return (eqf_model_term){.standard_error = NAN};
}

/* Keeps the largest reduced chi2 of per-run estimates about their inverse-variance weighted mean. */
static void update_heterogeneity(heterogeneity *worst, eqf_model *const *fits, size_t count, size_t index,
                                 const eqf_expr *term, const char *name)
{
    heterogeneity h = {name, 0, INFINITY, -INFINITY};
    double weight = 0, sum = 0, used_count = 0;
    for (int pass = 0; pass < 2; pass++)
        for (size_t r = 0; r < count; r++) {
            eqf_model_term estimate = find_estimate(fits[r], index, term);
            double value = estimate.coefficient, variance = pow(estimate.standard_error, 2);
            if (variance > 0 && pass)
                h = (heterogeneity){name,
                                    h.reduced_chi2 + pow(value - sum / weight, 2) / variance / fmax(used_count - 1, 1),
                                    fmin(h.minimum, value), fmax(h.maximum, value)};
            else if (variance > 0)
                weight += 1 / variance, sum += value / variance, used_count++;
        }
    if (h.reduced_chi2 > worst->reduced_chi2 &&
        h.maximum - h.minimum > EQF_MIN_RUN_RANGE * fmax(fabs(h.minimum), fabs(h.maximum)))
        *worst = h;
}

static eqf_status append_run_result(eqf_model *model, json_t *list, eqf_model *fit, const char *label,
                                    bool should_add_note)
{
    const char *line = "";
    json_t *document = eqf_serialize_model(fit);
    json_array_append_new(
        list, json_pack("{ss sO* sO* sO*}", "run", label, "verdict", json_object_get(document, "verdict"), "equations",
                        json_object_get(document, "equations"), "constants", json_object_get(document, "constants")));
    json_decref(document);
    if (!should_add_note || fit->parameter_count) /* the reports tabulate named constants */
        return EQF_OK;
    for (size_t e = 0; e < fit->equation_count; e++)
        line =
            eqf_format(&fit->arena, "%s%s %s = %s", line, e ? ";" : "", eqf_format_lhs(&fit->equations[e], &fit->arena),
                       eqf_format_rhs(&fit->equations[e], 4, &fit->arena));
    EQF_PUSH(model->notes.items, model->notes.count, &model->arena,
             eqf_format(&model->arena, "run %s:%s", label, line));
    return EQF_OK;
}

typedef struct {
    const eqf_dataset *data;
    eqf_run_fitter *fit_run;
    const void *context;
    eqf_model **fits; /* [run]; NULL where the run has insufficient data */
} run_comparison;

static eqf_status fit_one_run(void *context, size_t run)
{
    const run_comparison *c = context;
    eqf_dataset view = *c->data;
    view.runs += run, view.run_count = 1;
    if (view.runs->size < MIN_SAMPLES)
        return EQF_OK;
    EQF_TRY(eqf_create_model(&c->fits[run]));
    eqf_status status = eqf_free_model_on_error(&c->fits[run], c->fit_run(c->fits[run], &view, c->context));
    return status == EQF_NO_MEMORY ? status : EQF_OK;
}

static eqf_status report_runs(eqf_model *model, const run_comparison *c, bool per_run)
{
    eqf_arena *arena = &model->arena;
    size_t count = c->data->run_count;
    heterogeneity worst = {.reduced_chi2 = EQF_MAX_RUN_CHI2};
    for (size_t j = 0; j < model->parameter_count; j++)
        update_heterogeneity(&worst, c->fits, count, j, NULL, model->parameters[j].name);
    bool has_named_cause = worst.name;
    for (size_t e = 0; !has_named_cause && e < model->equation_count; e++)
        for (size_t i = 0; i <= model->equations[e].term_count; i++) { /* the last is the intercept */
            const eqf_expr *term =
                i < model->equations[e].term_count ? model->equations[e].terms[i].term : eqf_number(1, arena);
            update_heterogeneity(&worst, c->fits, count, e, term,
                                 eqf_format(arena, "the coefficient of %s", eqf_print_expr(term, 4, arena)));
        }
    size_t accepted_count = 0;
    for (size_t r = 0; r < count; r++)
        accepted_count += c->fits[r] && c->fits[r]->verdict >= EQF_AMBIGUOUS;
    /* A form that fails on single runs too compensates differently in each, which says nothing of the runs. */
    if (worst.name && 2 * accepted_count > count) {
        eqf_record_failed_conditions(
            model, EQF_RESIDUAL_ABOVE_NOISE,
            "single runs fit down to the noise, but with different constants: the runs differ, or a term is missing.");
        EQF_PUSH(model->notes.items, model->notes.count, arena,
                 eqf_format(arena, "From run to run, %s goes from %.4g to %.4g.%s", worst.name, worst.minimum,
                            worst.maximum,
                            per_run || model->parameter_count ? "" : " --per-run lists each run's own constants."));
    } else if (!per_run)
        return EQF_OK;
    json_t *list = json_array();
    json_object_set_new(model->details, "runs", list);
    for (size_t r = 0; r < count; r++)
        if (c->fits[r])
            EQF_TRY(append_run_result(model, list, c->fits[r], c->data->runs[r].label, per_run));
    return EQF_OK;
}

eqf_status eqf_compare_runs(eqf_model *model, const eqf_dataset *data, eqf_run_fitter *fit_run, const void *context,
                            bool per_run)
{
    EQF_SCRATCH(scratch);
    if (data->run_count < 2 ||
        (!per_run && (model->verdict != EQF_APPROXIMATE || data->run_count > MAX_AUTOMATIC_RUNS)))
        return EQF_OK;
    run_comparison comparison = {data, fit_run, context, NULL};
    EQF_ALLOC(comparison.fits, data->run_count, scratch);
    eqf_status status = eqf_run_parallel(data->run_count, fit_one_run, &comparison);
    if (status == EQF_OK)
        status = report_runs(model, &comparison, per_run);
    else if (status == EQF_NUMERICAL && !per_run) /* the time limit ended an optional check */
        status = EQF_OK;
    for (size_t r = 0; r < data->run_count; r++)
        eqf_model_free(comparison.fits[r]);
    return status;
}

static eqf_status add_intercepts(eqf_candidate *form, const eqf_variables *variables, eqf_arena *arena)
{
    eqf_term one;
    EQF_TRY(eqf_create_term(&one, eqf_number(1, arena), variables, arena));
    for (eqf_candidate_equation *equation = form->equations; equation < form->equations + form->equation_count;
         equation++) {
        if (equation->has_fixed_structure || eqf_has_term(equation, one.e))
            continue;
        eqf_candidate_equation extended = *equation;
        EQF_ALLOC(extended.terms, ++extended.term_count, arena);
        EQF_ALLOC(extended.coefficients, extended.term_count, arena);
        for (size_t i = 0; i < extended.term_count; i++)
            extended.terms[i] = i < equation->term_count ? equation->terms[i] : one,
            extended.coefficients[i] = i < equation->term_count ? equation->coefficients[i] : 0;
        *equation = extended;
    }
    return EQF_OK;
}

static eqf_status fit_candidate_to_run(eqf_model *out, const eqf_dataset *run_data, const void *config)
{
    EQF_SCRATCH(scratch);
    eqf_model_selector *selector;
    EQF_TRY(eqf_create_model_selector(&selector, run_data, config, scratch));
    EQF_TRY(eqf_estimate_candidate(selector, selector->config.model_template));
    return eqf_store_selection_result(out, selector);
}

eqf_status eqf_compare_selected_runs(eqf_model *model, const eqf_model_selector *selector,
                                     const eqf_candidate *candidate, bool per_run)
{
    EQF_SCRATCH(scratch);
    eqf_candidate form;
    eqf_selector_config config = selector->config;
    EQF_TRY(eqf_copy_candidate(&form, candidate, false, scratch));
    if (per_run)
        EQF_TRY(add_intercepts(&form, &selector->data->variables, scratch));
    config.model_template = &form, config.progress = NULL;
    return eqf_compare_runs(model, selector->data, fit_candidate_to_run, &config, per_run);
}
