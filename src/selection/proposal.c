#include "selection/proposal.h"
#include "estimate/system_fit.h"
#include "likelihood/state_dependence.h"
#include "selection/delay_evidence.h"
#include "selection/dynamics_notes.h"
#include "selection/evidence.h"
#include "selection/fit_result.h"
#include "selection/verdict.h"
#include "selection/shooting_evidence.h"

/* The limit of one fit. A wrong model can be arbitrarily stiff, or never converge. Process noise adds a covariance to
 * propagate, and a sliding mode takes short steps. */
enum {
    FIT_OPERATIONS = 20000000,
    FIT_OPERATIONS_PER_VALUE = 1000,
    STOCHASTIC_COST_FACTOR = 20,
    SWITCH_COST_FACTOR = 4
};

/* The profile likelihoods of the answer may cost as much as this many fits. */
enum { PROFILE_COST_FACTOR = 5 };

/* It parses as a symbol, and is no derivative of any field. */
#define FREE_CONSTANT_PREFIX "free_constant_"

eqf_status eqf_create_proposal_form(eqf_model **out, const eqf_archive *archive)
{
    EQF_TRY(eqf_create_model(out));
    return eqf_register_cleanup(archive->arena, *out, eqf_release_model);
}

eqf_status eqf_copy_proposal_form(eqf_model **out, const eqf_model *form, const eqf_archive *archive)
{
    EQF_TRY(eqf_create_proposal_form(out, archive));
    for (size_t j = 0; j < form->parameter_count; j++)
        EQF_PUSH((*out)->parameters, (*out)->parameter_count, &(*out)->arena, form->parameters[j]);
    for (size_t e = 0; e < form->equation_count; e++)
        EQF_PUSH((*out)->equations, (*out)->equation_count, &(*out)->arena, form->equations[e]);
    (*out)->failed_conditions = form->failed_conditions, (*out)->reason = form->reason;
    return eqf_merge_annotations(*out, form);
}

eqf_status eqf_add_free_constant(const eqf_expr **symbol, eqf_model *form, double guess)
{
    const char *name = eqf_format(&form->arena, FREE_CONSTANT_PREFIX "%zu", form->parameter_count);
    EQF_PUSH(form->parameters, form->parameter_count, &form->arena,
             (eqf_model_parameter){name, guess, NAN, -INFINITY, .upper_bound = INFINITY});
    *symbol = eqf_symbol(name, &form->arena);
    return EQF_CHECK_ARENA(&form->arena);
}

const eqf_expr *eqf_split_constant_factors(double *value, const eqf_expr *summand, const eqf_model *form,
                                           eqf_arena *arena)
{
    const eqf_expr *shape = eqf_number(1, arena);
    summand = eqf_split_factor(value, summand, arena);
    for (size_t i = 0; i < eqf_count_factors(summand); i++) {
        const eqf_expr *factor = eqf_get_factor(summand, i),
                       *bound = eqf_bind_parameters(factor, form->parameters, form->parameter_count, arena);
        if (bound->kind == EQF_NUMBER)
            *value *= bound->value;
        else
            shape = eqf_mul(shape, factor, arena);
    }
    return shape;
}

static bool has_switch_call(const eqf_expr *e, const eqf_function *sign)
{
    for (size_t i = 0; i < e->count; i++)
        if (has_switch_call(e->args[i], sign))
            return true;
    return e->function == sign && !eqf_has_symbol(e, "t");
}

bool eqf_has_switch(const eqf_model *form)
{
    for (size_t e = 0; e < form->equation_count; e++)
        if (has_switch_call(form->equations[e].rhs, eqf_find_function("sign")))
            return true;
    return false;
}

eqf_status eqf_convert_candidate_to_form(eqf_model *form, const eqf_model_selector *selector,
                                         const eqf_candidate *candidate)
{
    const eqf_dataset *data = selector->data;
    eqf_arena *arena = &form->arena;
    for (size_t j = 0; j < candidate->named_parameter_count; j++)
        EQF_PUSH(form->parameters, form->parameter_count, arena, candidate->named_parameters[j]);
    for (const eqf_candidate_equation *equation = candidate->equations;
         equation < candidate->equations + candidate->equation_count; equation++) {
        const eqf_expr *rhs = equation->known ? equation->known : eqf_number(0, arena), *coefficient;
        for (size_t i = 0; i < equation->term_count; i++) {
            eqf_bound bound = eqf_get_term_bound(&selector->config.search.bounds, equation->terms[i].e);
            EQF_TRY(eqf_add_free_constant(&coefficient, form, equation->coefficients[i]));
            form->parameters[form->parameter_count - 1].lower_bound = bound.low;
            form->parameters[form->parameter_count - 1].upper_bound = bound.high;
            rhs = eqf_add(rhs, eqf_mul(coefficient, equation->terms[i].e, arena), arena);
        }
        const char *field = data->variables.fields[equation->field];
        bool is_closure = !equation->order && !equation->lhs;
        if (is_closure)
            rhs = eqf_sub(eqf_symbol(field, arena), rhs, arena);
        EQF_PUSH(
            form->equations, form->equation_count, arena,
            (eqf_equation){is_closure ? NULL : field, equation->order, .rhs = eqf_shift_fields(rhs, -1, data, arena)});
    }
    return EQF_CHECK_ARENA(arena);
}

static bool has_free_constant(const char *text)
{
    return strstr(text, FREE_CONSTANT_PREFIX) != NULL;
}

/* A wrong form can be arbitrarily stiff. */
static uint64_t get_max_shooting_operations(const eqf_dataset *data)
{
    enum { BASE_OPERATIONS = 25000000, OPERATIONS_PER_VALUE = 15000 };
    return BASE_OPERATIONS + OPERATIONS_PER_VALUE * (uint64_t)(eqf_count_samples(data) * data->field_count);
}

static uint64_t get_max_fit_operations(const eqf_model *form, const eqf_dataset *data)
{
    uint64_t factor = eqf_has_diffusion(form) ? STOCHASTIC_COST_FACTOR : eqf_has_switch(form) ? SWITCH_COST_FACTOR : 1;
    return factor * (FIT_OPERATIONS + FIT_OPERATIONS_PER_VALUE * eqf_count_samples(data) * data->field_count);
}

/* The limit shortens the profile of a poorly determined constant, which then keeps its quadratic interval. */
static eqf_status summarize_entry(eqf_fit_result *out, const eqf_archive_entry *entry, const eqf_dataset *data,
                                  eqf_arena *arena)
{
    EQF_LIMIT_OPERATIONS(entry->shooting_estimate ? get_max_shooting_operations(data)
                                                  : PROFILE_COST_FACTOR * get_max_fit_operations(entry->form, data));
    return entry->shooting_estimate ? eqf_summarize_shooting_estimate(out, entry->shooting_estimate, arena)
                                    : eqf_summarize_estimate(out, entry->estimate, arena);
}

static eqf_status store_system_entry(eqf_model *out, const eqf_archive_entry *entry)
{
    EQF_SCRATCH(scratch);
    eqf_fit_result fit;
    eqf_shooting_estimate *shooting = entry->shooting_estimate;
    const eqf_dataset *data = shooting ? shooting->problem.data : entry->estimate->model->data;
    EQF_TRY(summarize_entry(&fit, entry, data, scratch));
    EQF_TRY(eqf_store_fit_result(out, &fit, entry->form, data));
    if (shooting)
        EQF_PUSH(out->notes.items, out->notes.count, &out->arena,
                 "The terms were chosen by simulation between the outermost positions (shooting).");
    else
        eqf_store_nuisance_values(out, entry->estimate);
    size_t parameter_count = 0, note_count = 0;
    for (size_t j = 0; j < out->parameter_count; j++)
        if (!has_free_constant(out->parameters[j].name))
            out->parameters[parameter_count++] = out->parameters[j];
    for (size_t i = 0; i < out->notes.count; i++)
        if (!has_free_constant(out->notes.items[i]))
            out->notes.items[note_count++] = out->notes.items[i];
    out->parameter_count = parameter_count, out->notes.count = note_count;
    out->method = eqf_format(&out->arena, "%s", entry->method);
    out->reason = out->reason ? out->reason : "it fits down to the noise, and no rival comes close.";
    EQF_TRY(eqf_describe_dynamics(out, &fit, entry->form, data));
    if (!shooting)
        eqf_check_delay_history(out, entry->estimate);
    if (entry->form->failed_conditions)
        eqf_record_failed_conditions(out, entry->form->failed_conditions, entry->form->reason);
    return eqf_merge_annotations(out, entry->form);
}

eqf_status eqf_bind_form(const eqf_observation_model **out, double **guesses, eqf_model *form, const eqf_dataset *data)
{
    eqf_arena *arena = &form->arena;
    EQF_NEW(eqf_state_space_model, system, 1, arena);
    EQF_NEW(eqf_observation_model, observations, 1, arena);
    EQF_TRY(eqf_create_unbound_system(system, form, data, arena));
    EQF_ALLOC(*guesses, system->parameter_names.count, arena);
    for (size_t j = 0; j < system->parameter_names.count; j++)
        (*guesses)[j] = system->parameters[j].value;
    *out = observations;
    return eqf_create_observation_model(observations, system, data, arena);
}

static eqf_status estimate_proposal(eqf_system_estimate **out, const eqf_proposal *proposal, const eqf_dataset *data)
{
    const eqf_observation_model *observations;
    double *guesses;
    EQF_TRY(eqf_bind_form(&observations, &guesses, proposal->form, data));
    EQF_ALLOC(*out, 1, &proposal->form->arena);
    eqf_system_fit_options options = {guesses, .is_local = !proposal->needs_multistart,
                                      .max_operations = get_max_fit_operations(proposal->form, data)};
    return eqf_fit_system(*out, observations, &options, &proposal->form->arena);
}

eqf_status eqf_store_estimated_values(eqf_model *form, const eqf_state_space_model *system, const double *values)
{
    for (size_t j = 0; j < system->parameter_names.count; j++) {
        size_t k = eqf_find_parameter(form->parameters, form->parameter_count, system->parameter_names.items[j]);
        if (k == form->parameter_count)
            EQF_PUSH(form->parameters, form->parameter_count, &form->arena, system->parameters[j]);
        form->parameters[k].value = values[j];
    }
    return EQF_OK;
}

/* A form that is ill-posed, or that needs more sensors than there are, keeps an infinite score. */
static eqf_status score_by_shooting(eqf_archive_entry *entry, const eqf_proposal *proposal, const eqf_dataset *data)
{
    EQF_LIMIT_OPERATIONS(get_max_shooting_operations(data));
    eqf_arena *arena = &proposal->form->arena;
    EQF_NEW(eqf_state_space_model, system, 1, arena);
    EQF_NEW(eqf_shooting_estimate, estimate, 1, arena);
    eqf_shooting_options options = {!proposal->needs_multistart, proposal->warm_start};
    eqf_status status = eqf_create_unbound_system(system, proposal->form, data, arena);
    status = status ? status : eqf_estimate_by_shooting(estimate, system, data, options, arena);
    status = status ? status : eqf_check_cancellation();
    status = status ? status : eqf_check_shooting_well_posedness(&estimate->problem);
    if (status != EQF_OK)
        return status == EQF_NO_MEMORY ? status : EQF_OK;
    EQF_TRY(eqf_store_estimated_values(proposal->form, system, estimate->values));
    entry->shooting_estimate = estimate, entry->parameter_count = system->parameter_names.count;
    entry->is_noise_like = estimate->is_noise_like;
    return eqf_compute_shooting_score(&entry->score, proposal->form, estimate);
}

typedef struct {
    const eqf_proposal *proposals;
    eqf_archive_entry *entries;
    const eqf_dataset *data;
} proposal_batch;

static eqf_status score_proposal(void *context, size_t index)
{
    const proposal_batch *batch = context;
    const eqf_proposal *proposal = &batch->proposals[index];
    eqf_model *form = proposal->form;
    eqf_archive_entry *entry = &batch->entries[index];
    eqf_system_estimate *estimate = proposal->estimate;
    *entry = (eqf_archive_entry){INFINITY, .method = proposal->method, .store_model = store_system_entry, .form = form};
    if (batch->data->axis_count > 1)
        return score_by_shooting(entry, proposal, batch->data);
    eqf_status status = estimate ? EQF_OK : estimate_proposal(&estimate, proposal, batch->data);
    if (status != EQF_OK || !isfinite(estimate->deviance) ||
        eqf_count_degrees_of_freedom(estimate) < EQF_MIN_DEGREES_OF_FREEDOM)
        return status == EQF_NUMERICAL ? EQF_OK : status;
    EQF_TRY(eqf_store_estimated_values(form, estimate->model->system, estimate->values));
    bool is_dependent = false;
    if (estimate->stage == EQF_DIFFUSION_STAGE && estimate->is_noise_like)
        EQF_TRY(eqf_test_state_dependence(&is_dependent, &estimate->trace, estimate->scales,
                                          estimate->values + eqf_get_noise_index(estimate->model)));
    estimate->is_noise_like &= !is_dependent;
    entry->estimate = estimate, entry->parameter_count = estimate->model->system->parameter_names.count;
    entry->is_noise_like = estimate->is_noise_like;
    return eqf_compute_system_score(&entry->score, form, estimate);
}

eqf_status eqf_propose_models(eqf_archive_entry *out, eqf_archive *archive, const eqf_proposal *proposals, size_t count)
{
    EQF_SCRATCH(scratch);
    if (!out)
        EQF_ALLOC(out, count, scratch);
    proposal_batch batch = {proposals, out, archive->data};
    EQF_TRY(count == 1 ? score_proposal(&batch, 0) : eqf_run_parallel(count, score_proposal, &batch));
    for (size_t i = 0; i < count; i++)
        EQF_TRY(eqf_add_archive_entry(archive, &out[i]));
    return EQF_OK;
}
