#include "simulate/impacts.h"

enum { BISECTION_COUNT = 36, MAX_IMPACTS = 100000 /* per advance */ };
/* Of the advance. A shorter flight begins an infinite sequence of bounces. */
static const double MIN_FLIGHT_FRACTION = 1e-4;

/* The first impact whose wall the state has crossed and is moving into, or NULL. */
static const eqf_state_impact *find_crossed_wall(const eqf_flow *flow)
{
    const eqf_state_space_model *system = flow->operands.system;
    const double *state = eqf_get_flow_state(flow);
    for (const eqf_state_impact *wall = system->impacts; wall < system->impacts + system->impact_count; wall++)
        if (wall->side * (state[wall->position * flow->lane_count] - wall->level) < 0 &&
            wall->side * state[wall->velocity * flow->lane_count] < 0)
            return wall;
    return NULL;
}

static void apply_impact(eqf_flow *flow, const eqf_state_impact *wall, double restitution)
{
    double *state = eqf_get_flow_state(flow);
    for (size_t l = 0; l < flow->lane_count; l++) {
        state[wall->position * flow->lane_count + l] = wall->level;
        state[wall->velocity * flow->lane_count + l] *= -restitution;
    }
    eqf_invalidate_flow_rhs(flow);
}

static eqf_status advance_from(eqf_flow *flow, const double *state, double begin, double end)
{
    memcpy(eqf_get_flow_state(flow), state, flow->field.size * sizeof *state);
    EQF_TRY(eqf_start_flow(flow, (eqf_axis){(double[]){begin, end}, 2}, flow->operands.signals, false));
    return eqf_advance_flow(flow, end);
}

/* The flow has crossed a wall since it had `state` at `begin`. Leaves it just past the crossing. */
static eqf_status locate_impact(eqf_flow *flow, const double *state, double begin)
{
    double low = begin, high = flow->integrator.t, step = flow->integrator.step;
    for (size_t k = 0; k < BISECTION_COUNT && (low + high) / 2 > low; k++) {
        double middle = (low + high) / 2;
        EQF_TRY(advance_from(flow, state, begin, middle));
        *(find_crossed_wall(flow) ? &high : &low) = middle;
    }
    EQF_TRY(advance_from(flow, state, begin, high));
    flow->integrator.step = step;
    return EQF_OK;
}

eqf_status eqf_advance_through_impacts(eqf_flow *flow, double end)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(double, saved_state, flow->field.size, scratch);
    double min_flight = MIN_FLIGHT_FRACTION * (end - flow->integrator.t), last_impact = -INFINITY;
    bool is_resting = false;
    for (size_t impact_count = 0; flow->integrator.t < end;) {
        /* A longer advance than the integrator's step could pass through a wall and return. */
        double begin = flow->integrator.t, step = fmax(flow->integrator.step, min_flight);
        memcpy(saved_state, eqf_get_flow_state(flow), flow->field.size * sizeof *saved_state);
        EQF_TRY(eqf_advance_flow(flow, begin + 1.5 * step < end && begin + step > begin ? begin + step : end));
        if (!is_resting && find_crossed_wall(flow))
            EQF_TRY(locate_impact(flow, saved_state, begin));
        const eqf_state_impact *wall = find_crossed_wall(flow);
        if (!wall)
            continue;
        if (++impact_count > MAX_IMPACTS)
            return EQF_FAIL(EQF_NUMERICAL, "the impact count exceeds the limit of %d per output interval at t = %.6g",
                            MAX_IMPACTS, begin);
        is_resting |= flow->integrator.t - last_impact < min_flight;
        last_impact = flow->integrator.t;
        apply_impact(flow, wall, is_resting ? 0 : wall->restitution);
    }
    return EQF_OK;
}
