#include "neural/spatial/network.h"

enum { MAX_WIDTH = 256, MAX_DEPTH = 8, MIN_GRID_POINTS = 10 };
/* Between the grid spacings of two runs. */
static const double SPACING_TOLERANCE = 1e-3;

eqf_tensor *eqf_record_site_features(eqf_tensor *values, const eqf_site_batch *batch)
{
    if (batch->shape.dimension)
        return eqf_record_grid_derivatives(values, batch);
    size_t count = batch->edge_count;
    eqf_tensor *degrees = eqf_record_constant(values->tape, NULL, 1, batch->evolving_count);
    for (size_t e = 0; degrees->values && e < count; e++)
        degrees->values[batch->targets[e]] += fabs(batch->weights[e]);
    eqf_tensor *sources = eqf_gather_tensor(values, EQF_COLUMNS, batch->sources, count);
    eqf_tensor *differences =
        eqf_subtract_tensors(sources, eqf_gather_tensor(values, EQF_COLUMNS, batch->targets, count));
    return eqf_concatenate_tensors(differences, eqf_gather_tensor(degrees, EQF_COLUMNS, batch->targets, count),
                                   EQF_ROWS);
}

eqf_tensor *eqf_record_batch_values(const eqf_spatial_network *network, eqf_tensor *state, const eqf_site_batch *batch,
                                    double elapsed)
{
    const eqf_network_variables *v = &network->variables;
    eqf_tensor *prescribed =
        eqf_record_site_values(state->tape, v->scalings, 0, v->field_count, batch->sites + batch->evolving_count,
                               batch->count - batch->evolving_count, elapsed);
    eqf_tensor *inputs = eqf_record_site_values(state->tape, v->scalings, v->field_count, v->input_count, batch->sites,
                                                batch->count, elapsed);
    return eqf_concatenate_tensors(eqf_concatenate_tensors(state, prescribed, EQF_COLUMNS), inputs, EQF_ROWS);
}

static eqf_tensor *add_diffusion(const eqf_spatial_network *network, eqf_tensor *rates, eqf_tensor *features)
{
    eqf_tensor *weights = eqf_record_constant(rates->tape, NULL, rates->row_count, features->row_count);
    for (size_t f = 0; f < weights->row_count; f++)
        for (size_t a = 0; a < network->dimension; a++)
            EQF_AT(eqf_view_tensor(weights), f, f * (1 + 2 * network->dimension) + 2 + 2 * a) = network->diffusion;
    return eqf_add_tensors(rates, eqf_contract_tensors(weights, features));
}

eqf_tensor *eqf_record_spatial_rhs(const eqf_spatial_network *network, eqf_tensor *values, const eqf_site_batch *batch)
{
    eqf_tensor *scales =
        eqf_record_constant(values->tape, network->feature_scales, eqf_count_site_features(network), 1);
    eqf_tensor *features = eqf_divide_tensors(eqf_record_site_features(values, batch), scales);
    eqf_tensor *rates = network->ops->record_rates(network, values, features, batch);
    if (network->diffusion > 0)
        rates = add_diffusion(network, rates, features);
    return eqf_multiply_tensors(
        rates, eqf_record_constant(values->tape, network->rate_scales, network->variables.field_count, 1));
}

eqf_status eqf_build_spatial_network(eqf_spatial_network *network, eqf_arena *arena)
{
    if (network->width > MAX_WIDTH || network->depth > MAX_DEPTH)
        return EQF_FAIL(EQF_BAD_CALL, "--width (%zu) must be at most %d, and --depth (%zu) at most %d", network->width,
                        MAX_WIDTH, network->depth, MAX_DEPTH);
    EQF_ALLOC(network->feature_scales, eqf_count_site_features(network), arena);
    EQF_ALLOC(network->rate_scales, network->variables.field_count, arena);
    network->layout = (eqf_parameter_layout){.arena = arena};
    return network->ops->build_layers(network, arena);
}

eqf_status eqf_save_spatial_network(json_t **out, const eqf_spatial_network *network, eqf_arena *arena)
{
    json_t *settings =
        json_pack("{si si sf so so so}", "width", (int)network->width, "depth", (int)network->depth, "diffusion",
                  network->diffusion, "spacing", eqf_create_json_array(network->spacings, network->dimension),
                  "feature_scales", eqf_create_json_array(network->feature_scales, eqf_count_site_features(network)),
                  "rate_scales", eqf_create_json_array(network->rate_scales, network->variables.field_count));
    return eqf_create_network_body(out, &network->variables, network->parameters, network->layout.parameter_count,
                                   settings, arena);
}

eqf_status eqf_load_spatial_network(eqf_spatial_network *out, const eqf_spatial_ops *ops, const json_t *body,
                                    eqf_arena *arena)
{
    *out = (eqf_spatial_network){.ops = ops};
    EQF_TRY(eqf_read_network_variables(&out->variables, body, arena));
    out->dimension = strlen(out->variables.variables.axes) - 1;
    if (!ops->default_widths[out->dimension])
        return EQF_FAIL(EQF_BAD_INPUT, "'axes' is '%s', which this model does not support",
                        out->variables.variables.axes);
    EQF_TRY(eqf_get_count(&out->width, body, "width", 1, MAX_WIDTH));
    EQF_TRY(eqf_get_count(&out->depth, body, "depth", 1, MAX_DEPTH));
    out->diffusion = NAN;
    EQF_TRY(eqf_get_number(&out->diffusion, body, "diffusion"));
    if (!(out->diffusion >= 0) || (out->diffusion > 0 && !out->dimension))
        return EQF_FAIL(EQF_BAD_INPUT, "'diffusion' must be at least 0, and 0 on a graph; got %g", out->diffusion);
    EQF_TRY(eqf_build_spatial_network(out, arena));
    EQF_TRY(eqf_get_positive_numbers(out->spacings, out->dimension, body, "spacing"));
    EQF_TRY(eqf_get_positive_numbers(out->feature_scales, eqf_count_site_features(out), body, "feature_scales"));
    EQF_TRY(eqf_get_positive_numbers(out->rate_scales, out->variables.field_count, body, "rate_scales"));
    return eqf_read_parameters(&out->parameters, &out->layout, body, arena);
}

eqf_status eqf_require_uniform_grid(const eqf_dataset *data, size_t min_dimension)
{
    if (data->axis_count <= min_dimension)
        return EQF_FAIL(EQF_BAD_INPUT, "the model requires at least %zu space %s; got %zu", min_dimension,
                        min_dimension > 1 ? "axes" : "axis", data->axis_count - 1);
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t a = 1; a < data->axis_count; a++) {
            if (run->axes[a].count < MIN_GRID_POINTS)
                return EQF_FAIL(EQF_BAD_INPUT, "the model requires at least %d grid points along %s; got %zu",
                                MIN_GRID_POINTS, data->axis_columns[a], run->axes[a].count);
            if (!eqf_is_uniform_axis(run->axes[a]) ||
                fabs(eqf_get_mean_spacing(run->axes[a]) / eqf_get_mean_spacing(data->runs->axes[a]) - 1) >
                    SPACING_TOLERANCE)
                return EQF_FAIL(EQF_BAD_INPUT,
                                "the model requires one uniform spacing along %s in all runs; try 'stencil'",
                                data->axis_columns[a]);
        }
    return EQF_OK;
}
