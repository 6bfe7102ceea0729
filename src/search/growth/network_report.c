#include "search/growth/network_report.h"

enum { SIGNIFICANT_DIGITS = 6 };

const char *eqf_create_node_name(int layer, size_t rank, const eqf_screening_problem *problem)
{
    const char *name = eqf_format(problem->arena, "n%d_%zu", layer, rank + 1);
    while (*name && eqf_parse_jet(&(eqf_jet){0}, name, &problem->task->data->variables))
        name = eqf_format(problem->arena, "n%s", name);
    return name;
}

eqf_gmdh_node eqf_convert_trial_to_node(const eqf_candidate *trial, int layer, size_t rank,
                                        const eqf_screening_problem *problem)
{
    return (eqf_gmdh_node){eqf_create_node_name(layer, rank, problem), layer,
                           eqf_build_equation_rhs(trial->equations, trial, problem->arena),
                           trial->fit.chi2 / problem->null_chi2};
}

eqf_status eqf_record_layers(const eqf_screening_problem *problem, const char *criterion, const eqf_gmdh_node *nodes,
                             size_t count, size_t output_index)
{
    EQF_SCRATCH(scratch);
    if (!count)
        return EQF_OK;
    EQF_NEW(bool, is_used, count, scratch);
    is_used[output_index] = true;
    for (size_t i = output_index + 1; i-- > 0;)
        for (size_t k = 0; is_used[i] && k < i; k++)
            is_used[k] |= eqf_has_symbol(nodes[i].expression, nodes[k].name);
    json_t *layers = json_array(), *layer_nodes = NULL;
    json_t *network = json_pack("{ss ss so so ss ss}", "lhs", problem->lhs, "criterion", criterion, "inputs",
                                eqf_create_json_strings(problem->inputs.items, problem->inputs.count), "layers", layers,
                                "output", nodes[output_index].name, "method", problem->method);
    if (json_array_append_new(problem->networks, network))
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    for (size_t i = 0; i < count; i++) {
        if (!i || nodes[i].layer != nodes[i - 1].layer)
            if (json_array_append_new(layers, json_pack("{so}", "nodes", layer_nodes = json_array())))
                return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
        eqf_strings inputs = {0};
        EQF_TRY(eqf_collect_symbols(&inputs, nodes[i].expression, scratch));
        json_array_append_new(layer_nodes,
                              json_pack("{ss so ss so sb}", "name", nodes[i].name, "inputs",
                                        eqf_create_json_strings(inputs.items, inputs.count), "expression",
                                        eqf_print_expr(nodes[i].expression, SIGNIFICANT_DIGITS, scratch), "score",
                                        eqf_create_json_number(nodes[i].score), "used", is_used[i]));
    }
    return EQF_CHECK_ARENA(scratch);
}
