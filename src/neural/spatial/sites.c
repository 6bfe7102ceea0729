#include "neural/spatial/sites.h"

#include "discretize/stencil.h"

enum { RADIUS = EQF_SITE_STENCIL_RADIUS, STENCIL_WIDTH = 2 * RADIUS + 1 };

eqf_status eqf_create_graph_batch(eqf_site_batch *out, size_t node_count, size_t max_edge_count, eqf_tape *tape)
{
    *out = (eqf_site_batch){.evolving_count = node_count, .count = node_count};
    out->sites = eqf_allocate_on_tape(tape, node_count + max_edge_count, sizeof *out->sites);
    out->sources = eqf_allocate_on_tape(tape, max_edge_count, sizeof *out->sources);
    out->targets = eqf_allocate_on_tape(tape, max_edge_count, sizeof *out->targets);
    out->weights = eqf_allocate_on_tape(tape, max_edge_count, sizeof *out->weights);
    return eqf_get_tape_status(tape);
}

void eqf_add_prescribed_source(eqf_site_batch *batch, eqf_site source, size_t target, double weight)
{
    batch->sources[batch->edge_count] = batch->count;
    batch->targets[batch->edge_count] = target;
    batch->weights[batch->edge_count++] = weight;
    batch->sites[batch->count++] = source;
}

/* A stencil is the site itself, and then its neighbors along each axis. */
static size_t get_stencil_row(size_t axis, size_t position)
{
    return position == RADIUS ? 0 : 1 + axis * (STENCIL_WIDTH - 1) + position - (position > RADIUS);
}

eqf_status eqf_create_grid_batch(eqf_site_batch *out, const eqf_patch_shape *shape, size_t patch_count, eqf_tape *tape)
{
    size_t count = patch_count * eqf_count_patch_sites(shape),
           edge_count = count * get_stencil_row(shape->dimension, 0);
    *out = (eqf_site_batch){.evolving_count = count, .count = count, .edge_count = edge_count, .shape = *shape};
    out->sites = eqf_allocate_on_tape(tape, edge_count, sizeof *out->sites);
    out->sources = eqf_allocate_on_tape(tape, edge_count, sizeof *out->sources);
    return eqf_get_tape_status(tape);
}

/* Links site `index`, at `position` along `axis` of its patch. The steps are between neighbors on that axis. */
static void link_neighbors(eqf_site_batch *batch, size_t index, size_t axis, size_t position, size_t site_step,
                           size_t point_step, bool is_periodic)
{
    size_t extent = batch->shape.extents[axis];
    for (size_t k = 0; k < STENCIL_WIDTH; k++) {
        size_t *source = &batch->sources[get_stencil_row(axis, k) * batch->evolving_count + index];
        size_t neighbor = is_periodic ? (position + k + extent - RADIUS) % extent : position + k - RADIUS;
        if (neighbor < extent) {
            *source = index + neighbor * site_step - position * site_step;
            continue;
        }
        batch->sites[ *source = batch->count++] = batch->sites[index];
        batch->sites[*source].point += k * point_step - RADIUS * point_step;
    }
}

void eqf_set_grid_patch(eqf_site_batch *batch, size_t patch, eqf_site origin, const eqf_axis *axes)
{
    const eqf_patch_shape *shape = &batch->shape;
    size_t count = eqf_count_patch_sites(shape);
    for (size_t i = 0; i < count; i++) {
        size_t index = patch * count + i, positions[EQF_MAX_AXES], site_steps[EQF_MAX_AXES], point_steps[EQF_MAX_AXES];
        batch->sites[index] = origin;
        for (size_t a = shape->dimension, site_step = 1, grid_step = 1; a-- > 0;
             site_step *= shape->extents[a], grid_step *= axes[a].count) {
            positions[a] = i / site_step % shape->extents[a];
            site_steps[a] = site_step, point_steps[a] = shape->strides[a] * grid_step;
            batch->sites[index].point += positions[a] * point_steps[a];
        }
        for (size_t a = shape->dimension; a-- > 0;)
            link_neighbors(batch, index, a, positions[a], site_steps[a], point_steps[a],
                           shape->extents[a] == axes[a].count);
    }
}

eqf_tensor *eqf_record_site_values(eqf_tape *tape, const eqf_scaling *scalings, size_t first_variable, size_t row_count,
                                   const eqf_site *sites, size_t count, double elapsed)
{
    eqf_tensor *result = eqf_record_constant(tape, NULL, row_count, count);
    eqf_stencil stencil = {0};
    for (size_t i = 0; result->values && row_count && i < count; i++) {
        const eqf_site_series *series = sites[i].series;
        eqf_axis times = series->times;
        if (!i || times.coords != sites[i - 1].series->times.coords || sites[i].start_time != sites[i - 1].start_time) {
            double time = sites[i].start_time + elapsed;
            stencil.count = 1, stencil.weights[0] = 1, stencil.index[0] = eqf_find_interval(times, time);
            if (times.coords[stencil.index[0]] != time)
                eqf_compute_stencil(&stencil, times, 0, time, 0, EQF_TIME_STENCIL_WIDTH);
        }
        for (size_t v = first_variable; v < first_variable + row_count; v++)
            result->values[(v - first_variable) * count + i] =
                (eqf_apply_stencil(&stencil, series->values[v] + sites[i].point, series->point_count) -
                 scalings[v].center) /
                scalings[v].scale;
    }
    return result;
}

eqf_tensor *eqf_record_grid_derivatives(eqf_tensor *values, const eqf_site_batch *batch)
{
    static const double DIFFERENCES[2][STENCIL_WIDTH] = {{1, -8, 0, 8, -1}, {-1, 16, -30, 16, -1}}; /* times 12 */
    const eqf_patch_shape *shape = &batch->shape;
    size_t point_count = get_stencil_row(shape->dimension, 0), jet_count = 1 + 2 * shape->dimension,
           count = values->row_count;
    eqf_tensor *stencils = eqf_record_constant(values->tape, NULL, count * jet_count, count * point_count);
    for (size_t v = 0; stencils->values && v < count; v++) {
        eqf_matrix block =
            eqf_view_submatrix(eqf_view_tensor(stencils), v * jet_count, v * point_count, jet_count, point_count);
        EQF_AT(block, 0, 0) = 1;
        for (size_t j = 0; j + 1 < jet_count; j++) {
            size_t axis = j / 2;
            double step = shape->spacings[axis] * (double)shape->strides[axis];
            for (size_t k = 0; k < STENCIL_WIDTH; k++)
                EQF_AT(block, 1 + j, get_stencil_row(axis, k)) =
                    DIFFERENCES[j % 2][k] / (12 * step * (j % 2 ? step : 1));
        }
    }
    eqf_tensor *neighbors = eqf_gather_tensor(values, EQF_COLUMNS, batch->sources, batch->edge_count);
    return eqf_contract_tensors(stencils, eqf_reshape_tensor(neighbors, count * point_count, batch->evolving_count));
}
