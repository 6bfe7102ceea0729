#include "neural/model_type.h"
#include "neural/validation_split.h"

enum { NETWORK_FORMAT = 1 };

static const eqf_neural_model_type *const model_types[] = {
    &eqf_plain_model,          &eqf_autodiff_model,      &eqf_pinn_model,          &eqf_hidden_quantity_model,
    &eqf_hidden_physics_model, &eqf_direct_stepper,      &eqf_residual_stepper,    &eqf_euler_stepper,
    &eqf_multistep_stepper,    &eqf_node_stepper,        &eqf_state_space_stepper, &eqf_ncde_stepper,
    &eqf_hamiltonian_stepper,  &eqf_lagrangian_stepper,  &eqf_potential_stepper,   &eqf_stencil_stepper,
    &eqf_graph_model,          &eqf_md_rnn_model,        &eqf_clifford_model,      &eqf_latent_node_model,
    &eqf_deep_markov_model,    &eqf_bayesian_node_model, &eqf_neural_sde_model,    &eqf_ct_rnn_model,
};

const eqf_neural_model_type *eqf_get_neural_model_type(size_t index)
{
    return index < EQF_COUNT(model_types) ? model_types[index] : NULL;
}

eqf_status eqf_find_neural_model_type(const eqf_neural_model_type **out, const char *name)
{
    EQF_SCRATCH(scratch);
    const char *names = "";
    for (size_t i = 0; (*out = eqf_get_neural_model_type(i)); i++) {
        if (name && !strcmp((*out)->name, name))
            return EQF_OK;
        names = eqf_format(scratch, "%s%s%s", names, i ? ", " : "", (*out)->name);
    }
    return EQF_FAIL(EQF_BAD_CALL, "no neural model is called '%s'; choose from %s", name ? name : "", names);
}

static bool is_in_validation_set(const void *data, size_t run, size_t time_index)
{
    return eqf_is_validation_snapshot(data, run, time_index);
}

static bool is_in_training_set(const void *data, size_t run, size_t time_index)
{
    return !eqf_is_validation_snapshot(data, run, time_index);
}

eqf_status eqf_train_neural_model(eqf_training_result *out, const eqf_neural_model_type *model_type,
                                  const eqf_dataset *data, const eqf_train_options *options, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    if (model_type->check_dataset)
        EQF_TRY_AT(model_type->check_dataset(data), "model %s does not support the dataset %s", model_type->name,
                   data->source);
    eqf_dataset *training_data, *validation_data;
    EQF_TRY(eqf_filter_snapshots(&training_data, data, is_in_training_set, data, scratch));
    EQF_TRY(eqf_filter_snapshots(&validation_data, data, is_in_validation_set, data, scratch));
    eqf_training_request request = {data, training_data, validation_data, *options, model_type};
    if (!(options->seconds > 0))
        request.options.seconds = INFINITY;
    *out = (eqf_training_result){0};
    EQF_TRY(model_type->train(out, &request, arena));
    if (out->is_stopped_early)
        EQF_PUSH(out->notes.items, out->notes.count, arena,
                 "Training was stopped early, so it kept the best weights so far; another run may differ.");
    return EQF_OK;
}

eqf_status eqf_create_network_document(json_t **out, const eqf_neural_model_type *model_type,
                                       const eqf_training_result *result, eqf_arena *arena)
{
    json_t *notes = eqf_create_json_strings(result->notes.items, result->notes.count);
    *out = json_pack("{si ss sI so sO}", "format", NETWORK_FORMAT, "network", model_type->name, "parameters",
                     (json_int_t)result->parameter_count, "notes", notes, "body", result->body);
    return eqf_own_json(arena, *out);
}

bool eqf_is_network_document(const json_t *document)
{
    return json_is_string(json_object_get(document, "network"));
}

eqf_status eqf_create_network_predictor(struct eqf_predictor *out, const json_t *document, eqf_arena *arena)
{
    const eqf_neural_model_type *model_type;
    const json_t *body = json_object_get(document, "body");
    EQF_TRY(eqf_check_format(document, NETWORK_FORMAT));
    if (eqf_find_neural_model_type(&model_type, json_string_value(json_object_get(document, "network"))) != EQF_OK)
        return EQF_BAD_INPUT;
    if (!json_is_object(body))
        return EQF_FAIL(EQF_BAD_INPUT, "the network's file has no 'body'; train it again");
    return model_type->create_predictor(out, body, arena);
}
