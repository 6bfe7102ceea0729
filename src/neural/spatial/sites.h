/* Batches of sites: nodes of a graph or points of a grid, each one column of a tensor. The first sites evolve. The
 * others are their neighbors outside the batch, whose values are prescribed. */
#ifndef EQF_NEURAL_SPATIAL_SITES_H
#define EQF_NEURAL_SPATIAL_SITES_H

#include "neural/network_body.h"

enum { EQF_SITE_STENCIL_RADIUS = 2 };

/* A run on a grid, or of one node. */
typedef struct {
    const double **values; /* [variable][time][point] */
    eqf_axis times;
    size_t point_count;
} eqf_site_series;

typedef struct {
    const eqf_site_series *series;
    size_t point;
    double start_time;
} eqf_site;

/* A box of every stride-th point of a grid. An axis whose extent is that of the grid is periodic. */
typedef struct {
    size_t dimension;
    size_t extents[EQF_MAX_AXES], strides[EQF_MAX_AXES]; /* like all arrays here, indexed by the space axis from 0 */
    double spacings[EQF_MAX_AXES];                       /* of the grid */
} eqf_patch_shape;

typedef struct {
    eqf_site *sites;
    size_t evolving_count, count;
    /* The edges into the evolving sites. On a grid, the sources are each site's stencil as [stencil point][site]. */
    size_t *sources, *targets, edge_count;
    double *weights;
    eqf_patch_shape shape; /* on a grid, the evolving sites are [patch][row-major point] */
} eqf_site_batch;

static inline size_t eqf_count_patch_sites(const eqf_patch_shape *shape)
{
    size_t count = 1;
    for (size_t a = 0; a < shape->dimension; a++)
        count *= shape->extents[a];
    return count;
}

/* The tape owns a batch. The caller sets the evolving sites of one on a graph. */
eqf_status eqf_create_graph_batch(eqf_site_batch *out, size_t node_count, size_t max_edge_count, eqf_tape *tape);
/* Adds an edge from a new prescribed site. */
void eqf_add_prescribed_source(eqf_site_batch *batch, eqf_site source, size_t target, double weight);

eqf_status eqf_create_grid_batch(eqf_site_batch *out, const eqf_patch_shape *shape, size_t patch_count, eqf_tape *tape);
/* `origin` is the patch's first point in a grid with the space axes `axes`. */
void eqf_set_grid_patch(eqf_site_batch *batch, size_t patch, eqf_site origin, const eqf_axis *axes);

/* The standardized variables first_variable..first_variable + row_count of `count` sites, at `elapsed` after their
 * start. */
eqf_tensor *eqf_record_site_values(eqf_tape *tape, const eqf_scaling *scalings, size_t first_variable, size_t row_count,
                                   const eqf_site *sites, size_t count, double elapsed);

/* From [variable][site] to [variable][value, then for each axis the first and second derivative][evolving site]. */
eqf_tensor *eqf_record_grid_derivatives(eqf_tensor *values, const eqf_site_batch *batch);

#endif
