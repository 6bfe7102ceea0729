/* Advection and wave equations do not damp grid-scale error, and boundaries reflect it. Where diffusion is
 * insufficient, tenth-order artificial dissipation removes it. */
#include "simulate/semidiscretization.h"

/* Dissipation relative to a term's grid-scale rate. 0.6 matches ninth-order upwinding; a periodic axis needs less. */
static const double BOUNDED_FACTOR = 0.6, PERIODIC_FACTOR = 0.15;
enum { MAX_SAMPLED_POINTS = 1000 };

typedef struct {
    const eqf_semidiscretization *scheme;
    size_t axis, point;
    double factor;
} evaluation_point;

/* The derivative order of the entry's variable if it is differentiated along this axis only, else -1. */
static int get_axis_order(const evaluation_point *location, const eqf_block_partial *entry)
{
    eqf_multi_index orders = location->scheme->variables[entry->variable].orders;
    return orders.by_axis[location->axis] == eqf_get_total_order(orders) ? orders.by_axis[location->axis] : -1;
}

static double compute_grid_scale_rate(const evaluation_point *location, const eqf_block_partial *entry)
{
    double rate = entry->values[location->point];
    for (int k = get_axis_order(location, entry); k > 0; k--)
        rate *= 2 / location->scheme->mesh.axes[location->axis].step;
    return rate;
}

/* The grid-scale wave frequency of two mutually coupled blocks, such as a position and its velocity. */
static double compute_coupling_rate(const evaluation_point *location, const eqf_block_partial *entry)
{
    const eqf_semidiscretization *s = location->scheme;
    size_t other = s->variables[entry->variable].block;
    double rate = 0;
    for (const eqf_block_partial *reverse = s->jacobian;
         !s->blocks[other].is_algebraic && reverse < s->jacobian + s->entry_count; reverse++)
        if (reverse->row == other && s->variables[reverse->variable].block == entry->row &&
            get_axis_order(location, reverse) >= 0 &&
            get_axis_order(location, reverse) + get_axis_order(location, entry) > 0)
            rate += sqrt(fabs(compute_grid_scale_rate(location, entry) * compute_grid_scale_rate(location, reverse)));
    return rate;
}

/* The transport rate minus the diffusion rate at the grid scale; positive where dissipation is needed. */
static double compute_undamped_rate(const evaluation_point *location, size_t row)
{
    const eqf_semidiscretization *s = location->scheme;
    double rate = 0;
    for (const eqf_block_partial *entry = s->jacobian; entry < s->jacobian + s->entry_count; entry++) {
        int order = get_axis_order(location, entry);
        if (entry->row != row || order < 0)
            continue;
        if (s->variables[entry->variable].block != row)
            rate += location->factor * compute_coupling_rate(location, entry);
        else if (order % 2)
            rate += location->factor * fabs(compute_grid_scale_rate(location, entry));
        else if (order)
            rate += (order % 4 ? -1 : 1) * compute_grid_scale_rate(location, entry);
    }
    return rate;
}

bool eqf_set_dissipation_rates(eqf_semidiscretization *s, size_t axis)
{
    evaluation_point location = {s, axis, .factor = s->mesh.axes[axis].period > 0 ? PERIODIC_FACTOR : BOUNDED_FACTOR};
    bool is_diffusive = true;
    for (size_t row = 0; row < s->block_count; row++) {
        eqf_state_block *block = &s->blocks[row];
        double max_rate = -INFINITY;
        for (location.point = 0; !block->is_algebraic && location.point < s->mesh.size;
             location.point += 1 + s->mesh.size / MAX_SAMPLED_POINTS)
            max_rate = fmax(max_rate, compute_undamped_rate(&location, row));
        block->dissipation[axis] = isfinite(max_rate) ? fmax(max_rate, 0) : 0;
        is_diffusive &= !block->max_orders.by_axis[axis] || max_rate < 0;
    }
    return is_diffusive;
}
