#include "api/train.h"
#include "base/allocation.h"

static void release_model(void *model)
{
    eqf_model_free(model);
}

eqf_status eqf_get_or_discover_equation(const eqf_model **out, const eqf_dataset *data,
                                        const eqf_train_options *options, const eqf_discover_options *discover_options,
                                        eqf_arena *arena)
{
    eqf_model *model;
    if ((*out = options->equation))
        return EQF_OK;
    EQF_TRY(eqf_discover(&model, data, discover_options));
    *out = model;
    return eqf_register_cleanup(arena, model, release_model);
}

eqf_status eqf_check_train_options(const eqf_train_options *options)
{
    if (options->width < 0 || options->depth < 0 || options->steps < 0 || !(options->seconds >= 0))
        return EQF_FAIL(EQF_BAD_CALL, "--width, --depth, --steps and --time-limit cannot be negative");
    return EQF_OK;
}

typedef struct {
    const eqf_dataset *data;
    const eqf_neural_model_type *model_type;
    eqf_training_result result;
    double seconds;
} training_summary;

static eqf_status write_summary(FILE *out, const void *context)
{
    const training_summary *t = context;
    fprintf(out, "%s\n\n    %s: %s\n    %zu parameters, trained in %.2g s\n", t->data->summary, t->model_type->name,
            t->model_type->summary, t->result.parameter_count, t->seconds);
    for (size_t i = 0; i < t->result.notes.count; i++)
        fprintf(out, "%s%s\n", i ? "" : "\n", t->result.notes.items[i]);
    return EQF_OK;
}

eqf_status eqf_train(char **network, char **summary, const eqf_dataset *data, const char *name,
                     const eqf_train_options *options)
{
    EQF_SCRATCH(scratch);
    eqf_train_options resolved_options = options ? *options : (eqf_train_options){0};
    training_summary t = {.data = data, .seconds = -eqf_get_monotonic_time()};
    json_t *document;
    *network = NULL;
    EQF_BEGIN_CALL(&resolved_options.progress, resolved_options.seconds);
    EQF_TRY(eqf_check_train_options(&resolved_options));
    EQF_TRY(eqf_find_neural_model_type(&t.model_type, name));
    if (t.model_type->needs_equation)
        EQF_TRY(eqf_get_or_discover_equation(&resolved_options.equation, data, &resolved_options, NULL, scratch));
    EQF_TRY(EQF_CHECK_ALLOCATIONS(eqf_train_neural_model(&t.result, t.model_type, data, &resolved_options, scratch)));
    t.seconds += eqf_get_monotonic_time();
    EQF_TRY(EQF_CHECK_ALLOCATIONS(eqf_create_network_document(&document, t.model_type, &t.result, scratch)));
    EQF_TRY(eqf_serialize_json(network, document));
    eqf_status status = summary ? eqf_capture_output(summary, write_summary, &t) : EQF_OK;
    if (status != EQF_OK) {
        eqf_free(*network);
        *network = NULL;
    }
    return status;
}

const char *eqf_trainable_model(size_t index, const char **summary)
{
    const eqf_neural_model_type *model_type = eqf_get_neural_model_type(index);
    if (model_type && summary)
        *summary = model_type->summary;
    return model_type ? model_type->name : NULL;
}
