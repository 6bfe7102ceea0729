/* Every parsed model can be serialized and reparsed. */
#include "fuzz.h"

#include <eqfind/model.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    EQF_SCRATCH(arena);
    eqf_model *model, *reparsed;
    char *json;
    if (eqf_model_parse(&model, copy_as_string(bytes, size, arena)) != EQF_OK)
        return 0;
    if (eqf_model_json(&json, model) == EQF_OK) {
        eqf_status status = eqf_model_parse(&reparsed, json);
        REQUIRE(status == EQF_OK || strstr(eqf_error_message(), "limit"));
        eqf_model_free(status == EQF_OK ? reparsed : NULL);
        eqf_free(json);
    }
    eqf_model_free(model);
    return 0;
}
