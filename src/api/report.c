/* Report of a model: equations, simulation against data, residuals and search diagnostics. */
#include "report/model_sections.h"
#include "report/rounding.h"
#include "report/run_view.h"
#include "api/simulate.h"
#include "api/state_reconstruction.h"
#include "api/validate.h"

enum { MAX_PLOTTED_RUNS = 3, FIELD_COLUMN_COUNT = 7 };
/* A misspecified model can be very stiff; beyond this count the report is created without a simulation. */
static const uint64_t MAX_SIMULATION_OPERATIONS = 5000000000;

/* Each pointer may be NULL. */
typedef struct {
    const eqf_model *model;
    const eqf_dataset *data;
    const eqf_validation *validation;
    const char *failure;                    /* error message of a failed validation */
    bool is_simulation;                     /* data is the output of a simulation */
    bool is_verdict_applicable;             /* the model's verdict and notes refer to this dataset */
    const eqf_state_reconstruction *states; /* if the model has hidden ones */
} report_contents;

static bool is_map(const eqf_validation *v)
{
    return v->loaded_model.predictor.system && v->loaded_model.predictor.system->is_discrete;
}

/* Views of the first runs; the last plot shows the remaining run with the largest simulation error. */
static eqf_run_view create_run_view(const report_contents *c, size_t plot_index, size_t plot_count, eqf_arena *arena)
{
    const eqf_validation *v = c->validation;
    size_t run = plot_index;
    for (size_t r = plot_index; v && plot_index + 1 == plot_count && r < c->data->run_count; r++)
        run = v->runs[r].error > v->runs[run].error ? r : run;
    const char *label = c->data->runs[run].label;
    eqf_run_view view = {c->data, &c->data->runs[run], .suffix = ""};
    if (c->model && c->is_verdict_applicable)
        view.change_points = json_object_get(c->model->details, "change_points");
    if (c->data->run_count > 1)
        view.suffix = eqf_format(arena, ", run %s", label ? label : eqf_format(arena, "%zu", run + 1));
    if (v) {
        view.simulated = v->runs[run].simulated;
        view.hidden = v->runs[run].hidden, view.model_variables = &v->loaded_model.predictor.signature.variables;
        view.is_map = is_map(v), view.is_stochastic = !isnan(v->innovation_error);
        view.restart_indices = v->runs[run].segment_starts;
        view.restart_count = v->runs[run].segment_count;
    }
    return view;
}

/* Replaces the hidden states of the simulation by the reconstructed ones, which have standard errors. */
static eqf_status attach_hidden_states(eqf_run_view *view, const eqf_state_reconstruction *states, eqf_arena *arena)
{
    const eqf_state_space_model *system = states->system;
    size_t run = (size_t)(view->run - view->data->runs);
    double **values;
    EQF_CLONE(values, view->hidden, view->model_variables->field_count, arena);
    EQF_NEW(const double *, errors, view->model_variables->field_count, arena);
    for (size_t i = 0; i < system->state_count; i++) {
        size_t field =
            eqf_find_string(view->model_variables->fields, view->model_variables->field_count, system->states[i].name);
        if (field < view->model_variables->field_count && values[field])
            values[field] = eqf_get_row(states->values[run], i),
            errors[field] = eqf_get_row(states->standard_errors[run], i);
    }
    view->hidden = values, view->hidden_errors = errors;
    return EQF_OK;
}

static eqf_status draw_runs(eqf_report *page, const report_contents *c,
                            eqf_status (*draw)(eqf_report *, const eqf_run_view *))
{
    EQF_SCRATCH(scratch);
    size_t plot_count = EQF_MIN(c->data->run_count, MAX_PLOTTED_RUNS);
    for (size_t plot_index = 0; plot_index < plot_count; plot_index++) {
        eqf_run_view view = create_run_view(c, plot_index, plot_count, scratch);
        if (plot_index && c->data->field_count > 1) /* each run starts a row of figures */
            EQF_TRY(eqf_add_html(page, ""));
        if (c->states)
            EQF_TRY(attach_hidden_states(&view, c->states, scratch));
        EQF_TRY(draw(page, &view));
    }
    return EQF_OK;
}

static const char *describe_agreement(const eqf_validation *v, eqf_arena *arena)
{
    const char *restart_text = v->horizon > 0 ? eqf_format(arena, ", restarting every %.3g in time", v->horizon) : "";
    if (!isnan(v->innovation_error))
        return eqf_format(arena,
                          "The drift alone misses the data by %s of its standard deviation%s. One step ahead the error "
                          "is %s, or %.2f "
                          "times the predicted standard deviation. What is left is %s the model's noise.",
                          eqf_format_percentage(v->error, arena), restart_text,
                          eqf_format_percentage(v->innovation_error, arena), v->innovation_ratio,
                          v->is_noise_like ? "like" : "unlike");
    return eqf_format(
        arena,
        "The simulation misses the data by %s of its standard deviation%s. Noise alone would give %s, and the mean "
        "of the data %s. What is left is %s noise.",
        eqf_format_percentage(v->error, arena), restart_text, eqf_format_percentage(v->noise, arena),
        eqf_format_percentage(v->baseline_error, arena), v->is_noise_like ? "like" : "more than");
}

static eqf_status add_notes(eqf_report *page, eqf_strings notes, eqf_arena *arena)
{
    for (size_t i = 0; i < notes.count; i++)
        EQF_TRY(eqf_add_paragraph(page, eqf_format(arena, "Note: %s", notes.items[i])));
    return EQF_OK;
}

static eqf_status add_data(eqf_report *page, const report_contents *c, eqf_arena *arena)
{
    const eqf_validation *v = c->validation;
    EQF_TRY(eqf_add_heading(page, v ? "Data beside simulation" : c->is_simulation ? "The solution" : "Data"));
    if (c->failure)
        EQF_TRY(eqf_add_paragraph(page, eqf_format(arena, "The model could not be simulated: %s", c->failure)));
    if (v)
        EQF_TRY(eqf_add_paragraph(page, describe_agreement(v, arena)));
    if (c->data->is_scattered)
        EQF_TRY(eqf_add_paragraph(page, "The samples lay on no grid, and are drawn as they were brought onto one."));
    EQF_TRY(draw_runs(page, c, c->data->axis_count > 1 ? eqf_add_pde_plots : eqf_add_ode_plots));
    if (c->data->run_count > MAX_PLOTTED_RUNS)
        EQF_TRY(eqf_add_paragraph(page, eqf_format(arena, "%d of the %zu runs are drawn%s.", MAX_PLOTTED_RUNS,
                                                   c->data->run_count, v ? ", the worst among them" : "")));
    if (c->data->field_count > EQF_MAX_PLOTTED_FIELDS)
        EQF_TRY(eqf_add_paragraph(page, eqf_format(arena, "The first %d of the %zu fields are drawn.",
                                                   EQF_MAX_PLOTTED_FIELDS, c->data->field_count)));
    for (size_t i = 0; v && !c->is_verdict_applicable && i < c->data->notes.count; i++)
        EQF_TRY(add_notes(page, (eqf_strings){&c->data->notes.items[i].text, 1}, arena));
    return v ? add_notes(page, v->notes, arena) : EQF_OK;
}

static eqf_status tabulate_fields(eqf_report *page, const eqf_validation *v, eqf_arena *arena)
{
    static const char *const header[FIELD_COLUMN_COUNT] = {
        "field", "error", "with no law", "residual", "noise", "lag-1 correlation", "the residual is"};
    EQF_NEW(const char *, cells, FIELD_COLUMN_COUNT * v->data->field_count, arena);
    size_t row_count = 0;
    for (size_t f = 0; f < v->data->field_count; f++) {
        const eqf_validated_field *field = &v->fields[f];
        const char *row[FIELD_COLUMN_COUNT] = {eqf_format_field_label(v->data, f, arena),
                                               eqf_format_percentage(field->error, arena),
                                               eqf_format_percentage(field->baseline_error, arena),
                                               eqf_format(arena, "%.3g", field->residual),
                                               eqf_format(arena, "%.3g", field->noise),
                                               eqf_format(arena, "%.2f", field->correlation),
                                               eqf_format(arena, "%s noise%s",
                                                          field->is_noise_like ? "like" : "more than",
                                                          isnan(v->innovation_error) ? "" : ", one step ahead")};
        if (field->is_predicted)
            memcpy(cells + FIELD_COLUMN_COUNT * row_count++, row, sizeof row);
    }
    return eqf_add_table(page, &(eqf_html_table){header, cells, row_count, FIELD_COLUMN_COUNT});
}

static eqf_status plot_error_growth(eqf_report *page, const eqf_validation *v, eqf_arena *arena)
{
    size_t count = v->bin_count;
    if (!count)
        return EQF_OK;
    EQF_NEW(double, times, count, arena);
    EQF_NEW(double, errors, count, arena);
    EQF_NEW(double, baseline_errors, count, arena);
    for (size_t i = 0; i < count; i++) {
        times[i] = v->error_growth[i].time;
        errors[i] = v->error_growth[i].error;
        baseline_errors[i] = v->error_growth[i].baseline_error;
    }
    const eqf_series series[] = {{"model", times, errors, count, EQF_LINE_AND_MARKERS, .color = 1},
                                 {"no law", times, baseline_errors, count, EQF_SOLID_LINE, .color = EQF_GRAY},
                                 {"noise", (double[]){times[0], times[count - 1]}, (double[]){v->noise, v->noise}, 2,
                                  EQF_DASHED_LINE, .color = 2}};
    return eqf_add_plot(page, &(eqf_plot){.title = "Error against horizon",
                                          .x = {.label = "time since the start"},
                                          .y = {"relative error", .is_log = true},
                                          .series = series,
                                          .series_count = EQF_COUNT(series)});
}

/* Histogram of the standardized residuals of all runs, with the standard normal density. */
static eqf_status plot_distribution(eqf_report *page, const eqf_validation *v)
{
    enum { BIN_COUNT = 41, MIN_SAMPLES = 5 * BIN_COUNT };
    static const double BIN_WIDTH = 0.25; /* the bins cover 5 standard deviations on each side */
    double centers[BIN_COUNT], density[BIN_COUNT] = {0}, normal[BIN_COUNT], sample_count = 0, binned_count = 0;
    for (size_t r = 0; r < v->data->run_count; r++)
        for (size_t f = 0; f < v->data->field_count; f++) {
            const eqf_run *run = &v->data->runs[r];
            const double *simulated = v->runs[r].simulated[f];
            double noise = is_map(v) ? v->fields[f].noise : eqf_get_noise_scale(&v->data->fields[f]);
            for (size_t i = 0; simulated && i < run->size; i++) {
                double weight = eqf_get_weight(run, f, i), residual = run->values[f][i] - simulated[i];
                double bin = residual * sqrt(weight) / (BIN_WIDTH * noise) + BIN_COUNT / 2.0;
                sample_count += weight > 0 && !isnan(bin);
                if (weight > 0 && bin >= 0 && bin < BIN_COUNT)
                    density[(size_t)bin]++, binned_count++;
            }
        }
    if (binned_count < sample_count / 2 || sample_count < MIN_SAMPLES) /* too few samples in range for a histogram */
        return EQF_OK;
    for (size_t b = 0; b < BIN_COUNT; b++) {
        centers[b] = BIN_WIDTH * ((double)b - (BIN_COUNT - 1) / 2.0);
        density[b] /= sample_count * BIN_WIDTH;
        normal[b] = exp(-centers[b] * centers[b] / 2) / sqrt(2 * M_PI);
    }
    const eqf_series series[] = {{"residuals", centers, density, BIN_COUNT, EQF_LINE_AND_MARKERS, .color = 1},
                                 {"normal noise", centers, normal, BIN_COUNT, EQF_DASHED_LINE, .color = 2}};
    return eqf_add_plot(page, &(eqf_plot){.title = "Distribution of the residuals",
                                          .x = {.label = "residual over noise"},
                                          .y = {.label = "density"},
                                          .series = series,
                                          .series_count = EQF_COUNT(series)});
}

static eqf_status add_residuals(eqf_report *page, const report_contents *c, eqf_arena *arena)
{
    EQF_TRY(eqf_add_heading(page, "What is left"));
    EQF_TRY(tabulate_fields(page, c->validation, arena));
    if (c->data->axis_count == 1)
        EQF_TRY(draw_runs(page, c, eqf_add_residual_plots));
    EQF_TRY(plot_error_growth(page, c->validation, arena));
    return c->data->is_scattered ? EQF_OK : plot_distribution(page, c->validation);
}

static eqf_status add_ensemble(eqf_report *page, const eqf_validation *v, eqf_arena *arena)
{
    EQF_TRY(eqf_add_heading(page, "Data beside an ensemble"));
    for (size_t f = 0; f < v->data->field_count; f++)
        if (v->fields[f].is_predicted)
            EQF_TRY(eqf_add_paragraph(page, eqf_describe_distribution(v, f, arena)));
    return eqf_add_ensemble_plots(page, &v->ensemble, v->data);
}

static eqf_status fill_page(eqf_report *page, const report_contents *c)
{
    EQF_SCRATCH(scratch);
    if (c->model)
        EQF_TRY((c->is_verdict_applicable ? eqf_add_result_section : eqf_add_equation_section)(page, c->model));
    if (c->model && c->is_verdict_applicable)
        EQF_TRY(eqf_add_change_point_section(page, c->model));
    if (c->model)
        EQF_TRY(eqf_add_spline_section(page, c->model));
    if (c->validation && c->validation->ensemble.paths)
        EQF_TRY(add_ensemble(page, c->validation, scratch));
    if (c->data)
        EQF_TRY(add_data(page, c, scratch));
    if (c->data && c->validation)
        EQF_TRY(add_residuals(page, c, scratch));
    if (c->model && c->is_verdict_applicable) {
        EQF_TRY(eqf_add_lag_profile_section(page, c->model));
        EQF_TRY(eqf_add_pareto_front_section(page, c->model));
        EQF_TRY(eqf_add_network_section(page, c->model));
        EQF_TRY(eqf_add_spectrum_section(page, c->model));
    }
    return EQF_CHECK_ARENA(scratch);
}

static bool has_hidden_state(const eqf_validation *v)
{
    const eqf_state_space_model *system = v ? v->loaded_model.predictor.system : NULL;
    for (size_t i = 0; system && i < system->state_count; i++)
        if (v->runs->hidden[system->states[i].field])
            return true;
    return false;
}

/* Hidden states that cannot be reconstructed are drawn as simulated, without bands. */
static eqf_status create_page(eqf_report **out, const char *title, const report_contents *contents)
{
    EQF_BEGIN_CALL(NULL, 0);
    report_contents copy = *contents, *c = &copy;
    EQF_SCRATCH(scratch);
    eqf_state_reconstruction states;
    if (has_hidden_state(c->validation) &&
        eqf_compute_state_reconstruction(&states, c->model, c->data, scratch) == EQF_OK)
        c->states = &states;
    EQF_TRY(eqf_create_page(out, title, c->is_simulation ? NULL : c->data ? c->data->summary : c->model->summary));
    return eqf_free_page_on_error(out, fill_page(*out, c));
}

static void free_validation(void *validation)
{
    eqf_validation_free(validation);
}

static eqf_status validate_within_limit(const eqf_validation **out, const eqf_dataset *data,
                                        const eqf_validate_options *options, eqf_arena *arena)
{
    EQF_LIMIT_OPERATIONS(MAX_SIMULATION_OPERATIONS);
    eqf_validation *validation;
    eqf_status status = eqf_validate(&validation, data, options);
    if (status == EQF_OK)
        EQF_TRY(eqf_register_cleanup(arena, validation, free_validation));
    EQF_TRY(eqf_check_cancellation());
    *out = validation;
    return status;
}

eqf_status eqf_report_model(eqf_report **out, const eqf_model *model, const eqf_dataset *data,
                            const eqf_progress *progress)
{
    EQF_SCRATCH(scratch);
    report_contents c = {.model = model, .data = data, .is_verdict_applicable = true};
    eqf_validate_options options = {.solve = {.model = model, .seed = 1}};
    options.solve.progress = progress ? *progress : options.solve.progress;
    *out = NULL;
    EQF_BEGIN_CALL(progress, 0);
    if (data && validate_within_limit(&c.validation, data, &options, scratch) != EQF_OK)
        c.failure = eqf_format(scratch, "%s", eqf_error_message());
    c.data = c.validation ? c.validation->data : data; /* its angles are unwrapped, as the simulation's are */
    const char *title = model->equation_count > 1 ? "The equations" : "The equation";
    return create_page(out, model->verdict == EQF_NONE ? "No equation was found" : title, &c);
}

eqf_status eqf_report_validation(eqf_report **out, const eqf_validation *validation)
{
    return create_page(out, "Validation",
                       &(report_contents){validation->loaded_model.model, validation->data, .validation = validation});
}

/* `data` is the simulation's dataset, whose first run is the first rows of the table. */
static eqf_status add_intervals(eqf_report *page, const eqf_simulation *table, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    eqf_axis times = data->runs->axes[0];
    EQF_TRY(
        eqf_add_heading(page, data->run_count > 1 ? "Predictive intervals, in the first run" : "Predictive intervals"));
    for (size_t k = 0; k < EQF_MIN(table->bound_count / 2, (size_t)EQF_MAX_PLOTTED_FIELDS); k++) {
        double *const *bounds = table->columns + table->column_count - table->bound_count + 2 * k;
        const char *name = table->names[table->first_field + k];
        EQF_TRY(eqf_add_interval_plot(
            page,
            &(eqf_interval_view){times, bounds[0], bounds[1], table->columns[table->first_field + k], NULL, "interval",
                                 "solution", 1},
            (eqf_plot){name, .x = {.label = eqf_format_axis_label(data, 0, scratch)}, .y = {.label = name}}));
    }
    return EQF_OK;
}

eqf_status eqf_report_simulation(eqf_report **out, const eqf_simulation *simulation)
{
    eqf_dataset *data;
    *out = NULL;
    EQF_TRY_AT(eqf_simulation_dataset(&data, simulation), "%s", "cannot plot the simulation");
    eqf_status status =
        create_page(out, "Simulation",
                    &(report_contents){.model = simulation->loaded_model.model, .data = data, .is_simulation = true});
    if (status == EQF_OK && simulation->bound_count && data->axis_count == 1)
        status = eqf_free_page_on_error(out, add_intervals(*out, simulation, data));
    eqf_dataset_free(data);
    return status;
}
