/* The training examples of a spatial network: patches of a grid or single nodes, each from one snapshot on. */
#ifndef EQF_NEURAL_SPATIAL_EXAMPLES_H
#define EQF_NEURAL_SPATIAL_EXAMPLES_H

#include "data/spline_smoother.h"
#include "neural/spatial/network.h"

typedef struct {
    const eqf_dataset *data;
    eqf_spline_smoother *smoother;
    eqf_site_series *states, *rates; /* [run]: the smoothed variables, and the fields' time derivatives */
    /* On a graph: */
    const eqf_graph *graph;
    eqf_site_series *neighbors; /* [run of the whole graph] */
    eqf_edge *edges;            /* sorted by target */
    size_t *first_edges;        /* [node, and the end] */
} eqf_smoothed_runs;

eqf_status eqf_smooth_runs(eqf_smoothed_runs *out, const eqf_dataset *data, const eqf_network_variables *variables,
                           eqf_arena *arena);

typedef struct {
    const eqf_smoothed_runs *runs;
    eqf_patch_shape shape;
    eqf_site *origins; /* the training examples, then in random order those that start at a validation snapshot */
    size_t training_count, validation_count;
} eqf_example_set;

/* Draws examples whose runs continue for `duration`. */
eqf_status eqf_draw_examples(eqf_example_set *out, const eqf_smoothed_runs *runs, const eqf_patch_shape *shape,
                             double duration, gsl_rng *generator, eqf_arena *arena);

eqf_status eqf_create_example_batch(eqf_site_batch *out, const eqf_example_set *set, const size_t *examples,
                                    size_t count, eqf_tape *tape);

#endif
