/* Lists the dictionary terms for one dataset. */
#include "api/discovery_problem.h"

eqf_status eqf_list_terms(char **out, const eqf_dataset *data, const eqf_discover_options *options, bool json)
{
    EQF_BEGIN_CALL(options ? &options->progress : NULL, 0);
    EQF_SCRATCH(scratch);
    const eqf_discover_options *effective_options = options ? options : &(eqf_discover_options){0};
    eqf_dictionary dictionary;
    EQF_TRY(eqf_create_discovery_dictionary(&dictionary, data, effective_options,
                                            data->is_steady                      ? 0
                                            : effective_options->time_order == 2 ? 2
                                                                                 : 1,
                                            scratch));
    json_t *list = json_array(), *document = json_pack("{so}", "terms", list);
    EQF_TRY(eqf_own_json(scratch, document));
    EQF_NEW(const char *, lines, dictionary.count + 1, scratch);
    for (size_t i = 0; i < dictionary.count; i++) {
        lines[i] = eqf_print_expr(dictionary.terms[i].e, 0, scratch);
        json_array_append_new(list, json_pack("{ss sf}", "term", lines[i], "price", dictionary.terms[i].penalty));
    }
    lines[dictionary.count] = "";
    const char *text = eqf_join_strings(lines, dictionary.count + 1, "\n", scratch);
    EQF_TRY(EQF_CHECK_ARENA(scratch));
    if (json)
        return eqf_serialize_json(out, document);
    return (*out = strdup(text)) ? EQF_OK : EQF_FAIL(EQF_NO_MEMORY, "out of memory");
}
