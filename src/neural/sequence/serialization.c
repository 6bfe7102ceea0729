/* The file of a sequence model. The layers follow from the sizes, so only these and the parameters are stored. */
#include "neural/sequence/sequence_model.h"

enum { MAX_HIDDEN_COUNT = 64, MAX_WIDTH = 1 << 20, MAX_DEPTH = 1024 };

eqf_status eqf_save_sequence_model(json_t **out, const eqf_sequence_model *m, eqf_arena *arena)
{
    json_t *factor = json_array();
    for (size_t i = 0; i < m->precision_factor.row_count; i++)
        for (size_t j = 0; j <= i; j++)
            json_array_append_new(factor, eqf_create_json_number(EQF_AT(m->precision_factor, i, j)));
    json_t *settings =
        json_pack("{ss si si si sf sf so so}", "model", m->model_type->name, "hidden", (int)m->hidden_count, "width",
                  (int)m->width, "depth", (int)m->depth, "step", m->step, "time_scale", m->time_scale, "state_moments",
                  eqf_create_json_array(m->state_moments.data, (1 + m->state_count) * m->state_count),
                  "precision_factor", factor);
    return eqf_create_network_body(out, &m->variables, m->parameters, m->layout.parameter_count, settings, arena);
}

static eqf_status load_precision_factor(eqf_sequence_model *m, const json_t *body, eqf_arena *arena)
{
    size_t count = json_array_size(json_object_get(body, "precision_factor")), size = m->dynamics_parameter_count;
    EQF_NEW(double, packed, count, arena);
    EQF_TRY(eqf_get_numbers(packed, count ? size * (size + 1) / 2 : 0, body, "precision_factor"));
    if (count)
        EQF_TRY(eqf_create_matrix(&m->precision_factor, size, size, arena));
    for (size_t i = 0; count && i < size; i++)
        memcpy(eqf_get_row(m->precision_factor, i), packed + i * (i + 1) / 2, (i + 1) * sizeof(double));
    return EQF_OK;
}

static eqf_status load_model(eqf_sequence_model *m, const json_t *body, eqf_arena *arena)
{
    const char *name = NULL;
    EQF_TRY(eqf_get_string(&name, body, "model", arena));
    if (eqf_find_neural_model_type(&m->model_type, name) != EQF_OK || !m->model_type->sequence)
        return EQF_FAIL(EQF_BAD_INPUT, "'model' must name a sequence model; got '%.40s'", name ? name : "");
    EQF_TRY(eqf_read_network_variables(&m->variables, body, arena));
    if (m->variables.variables.axes[1])
        return EQF_FAIL(EQF_BAD_INPUT, "'axes' must be t; got '%s'", m->variables.variables.axes);
    EQF_TRY(eqf_get_count(&m->hidden_count, body, "hidden", 0, MAX_HIDDEN_COUNT));
    EQF_TRY(eqf_get_count(&m->width, body, "width", 1, MAX_WIDTH));
    EQF_TRY(eqf_get_count(&m->depth, body, "depth", 1, MAX_DEPTH));
    EQF_TRY(eqf_get_positive_number(&m->step, body, "step"));
    EQF_TRY(eqf_get_positive_number(&m->time_scale, body, "time_scale"));
    eqf_build_sequence_model(m, arena);
    EQF_TRY(eqf_read_parameters(&m->parameters, &m->layout, body, arena));
    EQF_TRY(eqf_create_matrix(&m->state_moments, 1 + m->state_count, m->state_count, arena));
    EQF_TRY(eqf_get_numbers(m->state_moments.data, (1 + m->state_count) * m->state_count, body, "state_moments"));
    return load_precision_factor(m, body, arena);
}

eqf_status eqf_load_sequence_model(eqf_sequence_model *out, const json_t *body, eqf_arena *arena)
{
    *out = (eqf_sequence_model){0};
    EQF_TRY_AT(load_model(out, body, arena), "%s", "the network file is damaged");
    return EQF_OK;
}
