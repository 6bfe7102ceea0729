#include "neural/steppers/stepper.h"

eqf_jet eqf_get_feature_jet(const eqf_neural_dynamics *s, size_t feature)
{
    eqf_jet jet = {0};
    if (feature < s->state_count) {
        jet.field = feature % s->field_count;
        jet.orders.by_axis[0] = (uint8_t)(feature / s->field_count);
    } else if (feature < eqf_get_spatial_feature_offset(s)) {
        jet.field = s->field_count + (feature - s->state_count) % s->input_count;
        jet.orders.by_axis[0] = (uint8_t)((feature - s->state_count) / s->input_count);
    } else {
        size_t k = feature - eqf_get_spatial_feature_offset(s);
        jet.field = k / s->space_order / s->space_axis_count;
        jet.orders.by_axis[1 + k / s->space_order % s->space_axis_count] = (uint8_t)(1 + k % s->space_order);
    }
    return jet;
}

double eqf_estimate_state_change(const eqf_neural_dynamics *s, double duration)
{
    double change = 0;
    for (size_t i = 0; i < s->state_count; i++)
        change += duration * s->rhs_scales[i] / s->scalings[i].scale / (double)s->state_count;
    return change;
}

eqf_status eqf_initialize_stepper_layout(eqf_neural_dynamics *s, eqf_arena *arena)
{
    s->state_count = s->field_count * s->time_order;
    if (!s->state_count)
        return EQF_FAIL(EQF_BAD_INPUT, "a time-stepper requires at least 1 state, got 0");
    s->feature_count = eqf_get_spatial_feature_offset(s) + s->field_count * s->space_axis_count * s->space_order;
    EQF_ALLOC(s->scalings, s->feature_count, arena);
    EQF_ALLOC(s->rhs_scales, s->state_count, arena);
    EQF_ALLOC(s->pairs, s->state_count / 2 + 1, arena);
    return EQF_OK;
}

eqf_status eqf_build_stepper(eqf_neural_dynamics *s, eqf_arena *arena)
{
    s->subnetwork_count = s->output_count = s->scalar_parameter_count = s->weight_count = 0;
    EQF_TRY(eqf_get_stepper_ops(s)->build_networks(s, arena));
    for (eqf_subnetwork *subnetwork = s->subnetworks; subnetwork < s->subnetworks + s->subnetwork_count; subnetwork++) {
        subnetwork->first_output = s->output_count;
        subnetwork->first_weight = s->weight_count;
        s->output_count += subnetwork->partial_count * subnetwork->network.layout.output_count;
        s->weight_count += subnetwork->network.weight_count;
    }
    s->weight_count += s->scalar_parameter_count;
    EQF_ALLOC(s->weights, s->weight_count, arena);
    for (eqf_subnetwork *subnetwork = s->subnetworks; subnetwork < s->subnetworks + s->subnetwork_count; subnetwork++)
        subnetwork->network.weights = s->weights + subnetwork->first_weight;
    return EQF_OK;
}

eqf_status eqf_add_subnetwork(eqf_neural_dynamics *s, eqf_subnetwork_options options, eqf_arena *arena)
{
    eqf_network_layout layout = {options.feature_count, options.output_count, s->width,
                                 options.is_linear ? 0 : s->depth, .architecture = EQF_DENSE};
    EQF_NEW(size_t, features, layout.input_count, arena);
    eqf_subnetwork *subnetwork = &s->subnetworks[s->subnetwork_count++];
    *subnetwork = (eqf_subnetwork){.features = features, .partial_count = 1};
    EQF_TRY(eqf_create_network(&subnetwork->network, layout, arena));
    for (size_t i = 0; i < layout.input_count; i++) {
        features[i] = options.features ? options.features[i] : options.first_feature + i;
        subnetwork->network.input_scalings[i] = s->scalings[features[i]];
    }
    for (size_t i = 0; options.scales && i < layout.output_count; i++)
        subnetwork->network.output_scalings[i].scale = options.scales[i];
    return EQF_OK;
}

eqf_status eqf_add_linear_subnetwork(eqf_neural_dynamics *s, eqf_arena *arena)
{
    return eqf_add_subnetwork(
        s, (eqf_subnetwork_options){s->feature_count, s->state_count, s->rhs_scales, .is_linear = true}, arena);
}

eqf_status eqf_request_input_gradient(eqf_subnetwork *subnetwork, size_t input_count, eqf_arena *arena)
{
    EQF_NEW(eqf_partial, partials, input_count, arena);
    for (size_t i = 0; i < input_count; i++)
        partials[i] = (eqf_partial){1, {(uint16_t)i}};
    subnetwork->partials = partials;
    subnetwork->partial_count = input_count;
    return EQF_OK;
}

eqf_status eqf_build_default_networks(eqf_neural_dynamics *s, eqf_arena *arena)
{
    EQF_TRY(eqf_add_subnetwork(s, (eqf_subnetwork_options){s->feature_count, s->state_count, .scales = s->rhs_scales},
                               arena));
    return eqf_add_linear_subnetwork(s, arena);
}

void eqf_sum_subnetwork_outputs(eqf_complex *rhs, const eqf_neural_dynamics *s, eqf_point_values point)
{
    for (size_t i = 0; i < s->state_count; i++) {
        rhs[i] = point.outputs[i];
        for (size_t o = i + s->state_count; o < s->output_count; o += s->state_count)
            rhs[i] += point.outputs[o];
    }
}
