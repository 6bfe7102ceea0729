#include "api/state_reconstruction.h"
#include "api/initial_states.h"
#include "api/simulate.h"
#include "base/allocation.h"
#include "model/discontinuities.h"

#include <eqfind/validate.h>

/* The model, with a constant for each uncertain coefficient. The bounds of every constant hold it at its value. */
static eqf_status create_held_form(eqf_model *out, const eqf_model *model, eqf_arena *arena)
{
    *out = *model, out->parameters = NULL, out->parameter_count = 0;
    EQF_CLONE(out->equations, model->equations, model->equation_count, arena);
    bool has_named_constants = false;
    for (size_t j = 0; j < model->parameter_count; j++) {
        EQF_PUSH(out->parameters, out->parameter_count, arena, model->parameters[j]);
        has_named_constants |= model->parameters[j].standard_error > 0;
    }
    for (eqf_equation *equation = out->equations; equation < out->equations + out->equation_count; equation++) {
        const eqf_expr *rhs = eqf_number(0, arena);
        bool is_uncertain = false;
        for (size_t i = 0; i < equation->term_count; i++) {
            const eqf_model_term *term = &equation->terms[i];
            const eqf_expr *coefficient = eqf_number(term->coefficient, arena);
            if (term->standard_error > 0) {
                coefficient = eqf_symbol(eqf_format(arena, "#%zu", out->parameter_count), arena), is_uncertain = true;
                EQF_PUSH(out->parameters, out->parameter_count, arena,
                         (eqf_model_parameter){coefficient->name, term->coefficient,
                                               .standard_error = term->standard_error});
            }
            rhs = eqf_add(rhs, eqf_mul(coefficient, term->term, arena), arena);
        }
        bool has_constant = false;
        for (size_t j = 0; has_named_constants && j < model->parameter_count; j++)
            has_constant |= eqf_has_symbol(equation->rhs, model->parameters[j].name);
        equation->rhs = is_uncertain && !has_constant ? rhs : equation->rhs;
    }
    for (eqf_model_parameter *c = out->parameters; c && c < out->parameters + out->parameter_count; c++)
        c->lower_bound = c->upper_bound = c->value;
    return EQF_CHECK_ARENA(arena);
}

/* Replaces each group's block by the joint covariance of the shared values and its own. A weak prior bounds what the
 * data leave undetermined. */
static eqf_status invert_information(eqf_information *information, const eqf_system_estimate *e, eqf_arena *arena)
{
    eqf_parameter_layout layout = information->layout;
    size_t shared_count = layout.shared_count, size = shared_count + layout.local_count;
    eqf_information reduced;
    EQF_NEW_MATRIX(total, shared_count, shared_count, arena);
    EQF_NEW_MATRIX(joint, size, size, arena);
    EQF_TRY(eqf_create_information(&reduced, layout, arena));
    eqf_copy_information(&reduced, information);
    eqf_eliminate_local_parameters(&reduced, 1e-12);
    for (size_t group = 0; group < layout.group_count; group++)
        for (size_t i = 0; i < shared_count; i++)
            eqf_add_scaled(eqf_get_row(total, i), 1, eqf_get_row(eqf_get_information_block(&reduced, group), i),
                           shared_count);
    for (size_t group = 0; group < layout.group_count; group++) {
        eqf_matrix block = eqf_view_submatrix(eqf_get_information_block(information, group), 0, 0, size, size);
        for (size_t i = 0; i < size; i++) {
            size_t index = eqf_get_parameter_index(layout, group, i);
            for (size_t j = 0; j < size; j++)
                EQF_AT(joint, i, j) =
                    (EQF_AT(block, i, j) +
                     (i < shared_count && j < shared_count
                          ? EQF_AT(total, i, j) - EQF_AT(eqf_get_information_block(&reduced, group), i, j)
                          : 0)) /
                    e->inflation;
            EQF_AT(joint, i, i) +=
                e->coordinates[index].is_fixed ? 1 : pow(hypot(e->coordinates[index].scale, e->values[index]), -2);
        }
        if (!eqf_invert_gram(block, joint))
            return EQF_FAIL(EQF_NUMERICAL, "the information matrix of range %zu is not positive definite", group + 1);
    }
    return EQF_OK;
}

/* Frees the estimated constants, and traces the states with their standard errors. */
static eqf_status trace_standard_errors(eqf_system_estimate *e, eqf_arena *arena)
{
    const eqf_state_space_model *system = e->model->system;
    eqf_square_root_filter filter;
    eqf_information covariances, unused;
    for (size_t j = 0; j < system->parameter_names.count; j++)
        e->coordinates[j].is_fixed = !(system->parameters[j].standard_error > 0);
    eqf_posterior posterior = eqf_create_stage_posterior(&filter, e, arena);
    EQF_TRY(eqf_evaluate_likelihood(&covariances, e->values, &posterior, arena));
    EQF_TRY(invert_information(&covariances, e, arena));
    posterior = eqf_create_stage_posterior(&filter, e, arena);
    filter.covariances = &covariances;
    EQF_TRY(eqf_create_filter_trace(filter.trace = &e->trace, &filter, arena));
    return eqf_evaluate_likelihood(&unused, e->values, &posterior, arena);
}

static eqf_status split_into_runs(eqf_matrix **out, eqf_matrix trace, const eqf_system_estimate *e, eqf_arena *arena)
{
    const eqf_dataset *data = e->model->data;
    EQF_ALLOC(*out, data->run_count, arena);
    for (size_t r = 0; r < data->run_count; r++) {
        EQF_TRY(eqf_create_matrix(&(*out)[r], trace.row_count, data->runs[r].size, arena));
        for (size_t i = 0; i < trace.row_count * data->runs[r].size; i++)
            (*out)[r].data[i] = NAN;
    }
    for (size_t k = 0, position = 0; k < e->range_count; position += eqf_count_range_samples(e->ranges[k++])) {
        eqf_sample_range range = e->ranges[k];
        eqf_copy_matrix(eqf_view_submatrix((*out)[range.run], 0, range.first, trace.row_count, range.end - range.first),
                        eqf_view_submatrix(trace, 0, position, trace.row_count, range.end - range.first));
    }
    return EQF_OK;
}

eqf_status eqf_compute_state_reconstruction(eqf_state_reconstruction *out, const eqf_model *model,
                                            const eqf_dataset *data, eqf_arena *arena)
{
    eqf_state_space_model bound;
    eqf_model form;
    eqf_pieces pieces = {0};
    eqf_observation_model observations;
    eqf_system_estimate estimate;
    eqf_sample_range *ranges = NULL;
    eqf_system_fit_options options = {0};
    if (data->graph)
        return EQF_FAIL(EQF_BAD_INPUT, "states are not reconstructed on a graph; %s has one", data->source);
    if (data->axis_count > 1)
        return EQF_FAIL(EQF_BAD_INPUT, "states are reconstructed only without space axes; the data has the axes '%s'",
                        data->variables.axes);
    EQF_NEW(eqf_state_space_model, system, 1, arena);
    EQF_TRY(eqf_create_state_space_model(&bound, model, data, NULL, arena));
    EQF_TRY(eqf_require_constants(&bound));
    EQF_TRY(eqf_apply_model_discontinuities(&data, &pieces, model, data, arena));
    for (const eqf_piece *piece = pieces.items; piece && piece < pieces.items + pieces.count; piece++)
        EQF_PUSH(ranges, options.range_count, arena, (eqf_sample_range){piece->run, piece->first, piece->end, 1});
    EQF_TRY(create_held_form(&form, model, arena));
    EQF_TRY(eqf_create_unbound_system(system, &form, data, arena));
    EQF_TRY(eqf_create_observation_model(&observations, system, data, arena));
    options.ranges = ranges, options.is_local = !eqf_has_unmeasured_state(&observations, EQF_MAX_TIME_ORDER);
    EQF_TRY(eqf_fit_system(&estimate, &observations, &options, arena));
    EQF_TRY(trace_standard_errors(&estimate, arena));
    out->system = system;
    EQF_TRY(split_into_runs(&out->values, estimate.trace.states, &estimate, arena));
    return split_into_runs(&out->standard_errors, estimate.trace.state_errors, &estimate, arena);
}

static eqf_status fill_table(eqf_simulation *table, const eqf_model *model, const eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    eqf_arena *arena = &table->arena;
    eqf_state_reconstruction states;
    EQF_TRY(eqf_apply_model_onset(&data, model, data, scratch));
    EQF_TRY(eqf_compute_state_reconstruction(&states, model, data, scratch));
    size_t first = table->first_field = data->run_count > 1 ? 2 : 1;
    table->axis_count = 1, table->column_count = table->first_input = first + 2 * states.system->state_count;
    table->has_run_column = data->run_count > 1;
    table->error = NAN, table->note_text = "", table->loaded_model.predictor.name = "filter";
    EQF_ALLOC(table->names, table->column_count, arena);
    EQF_ALLOC(table->columns, table->column_count, arena);
    EQF_ALLOC(table->labels, data->run_count, arena);
    for (size_t c = 0; c < table->column_count; c++) {
        table->names[c] = c < first ? (c ? "run" : "t")
                                    : eqf_format(arena, (c - first) % 2 ? "%s_stderr" : "%s",
                                                 states.system->states[(c - first) / 2].name);
        EQF_ALLOC(table->columns[c], eqf_count_samples(data), arena);
    }
    for (size_t r = 0; r < data->run_count; r++) {
        const eqf_run *run = &data->runs[r];
        table->labels[r] = run->label ? eqf_format(arena, "%s", run->label) : eqf_format(arena, "%zu", r + 1);
        for (size_t i = 0; i < run->size; table->row_count += !isnan(states.values[r].data[i++]))
            for (size_t c = 0; c < table->column_count; c++)
                table->columns[c][table->row_count] =
                    c < first
                        ? (c ? (double)(r + 1) : run->axes[0].coords[i] + data->time_origin)
                        : EQF_AT(((c - first) % 2 ? states.standard_errors : states.values)[r], (c - first) / 2, i);
    }
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_reconstruct_states(eqf_simulation **out, const eqf_model *model, const eqf_dataset *data,
                                  const eqf_progress *progress)
{
    *out = NULL;
    if (!model || !data)
        return EQF_FAIL(EQF_BAD_CALL, "model and data must not be NULL");
    EQF_BEGIN_CALL(progress, 0);
    if (!(*out = calloc(1, sizeof **out)))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    eqf_status status = EQF_CHECK_ALLOCATIONS(fill_table(*out, model, data));
    if (status != EQF_OK) {
        eqf_simulation_free(*out);
        *out = NULL;
    }
    return status;
}
