/* Networks that give the time derivative at every site of a graph or a grid, with weights that the sites share. */
#ifndef EQF_NEURAL_SPATIAL_NETWORK_H
#define EQF_NEURAL_SPATIAL_NETWORK_H

#include "neural/model_type.h"
#include "neural/spatial/sites.h"

/* The network works on standardized variables. */
typedef struct {
    const struct eqf_spatial_ops *ops;
    eqf_network_variables variables;
    size_t dimension; /* the number of space axes; 0 on a graph */
    size_t width, depth;
    double spacings[EQF_MAX_AXES];        /* [space axis] of the training grid */
    double *feature_scales, *rate_scales; /* [feature] and [field]: root mean squares in the training data */
    double diffusion;                     /* on a grid; see eqf_diffusive_serializer */
    eqf_parameter_layout layout;
    double *parameters;
    const void *layers; /* set by build_layers */
} eqf_spatial_network;

typedef struct eqf_spatial_ops {
    size_t default_widths[EQF_MAX_AXES], default_depth; /* the former by the dimension */
    size_t rollout_iterations;                          /* of Adam */
    /* Adds the parameters to network->layout. */
    eqf_status (*build_layers)(eqf_spatial_network *network, eqf_arena *arena);
    /* The time derivatives, as [field][evolving site], divided by their scales. `values` is [variable][site], and
     * `features` are those of eqf_record_site_features divided by their scales. */
    eqf_tensor *(*record_rates)(const eqf_spatial_network *network, eqf_tensor *values, eqf_tensor *features,
                                const eqf_site_batch *batch);
    /* Optional: makes the scales of some variables equal. scales[v * stride] is that of variable v < count. */
    void (*share_scales)(double *scales, size_t count, size_t stride, const eqf_spatial_network *network);
    /* Optional: a note for the user on how the data was interpreted. */
    const char *(*describe_variables)(const eqf_spatial_network *network, eqf_arena *arena);
    bool is_pointwise; /* a rate depends on the site's own features alone, and so not on the grid spacing */
} eqf_spatial_ops;

/* On a grid, those of eqf_record_grid_derivatives. On a graph they are [feature][edge]: each variable's difference from
 * the target to the source, and the sum of the magnitudes of the weights into the target. */
static inline size_t eqf_count_site_features(const eqf_spatial_network *network)
{
    size_t count = network->variables.variables.field_count;
    return network->dimension ? count * (1 + 2 * network->dimension) : count + 1;
}

eqf_tensor *eqf_record_site_features(eqf_tensor *values, const eqf_site_batch *batch);

/* Completes `state`, which is [field][evolving site], with the inputs and the prescribed sites. */
eqf_tensor *eqf_record_batch_values(const eqf_spatial_network *network, eqf_tensor *state, const eqf_site_batch *batch,
                                    double elapsed);

/* The time derivative of the fields at the evolving sites. */
eqf_tensor *eqf_record_spatial_rhs(const eqf_spatial_network *network, eqf_tensor *values, const eqf_site_batch *batch);

/* Checks the sizes, builds the layers, and allocates the scales. */
eqf_status eqf_build_spatial_network(eqf_spatial_network *network, eqf_arena *arena);
eqf_status eqf_save_spatial_network(json_t **out, const eqf_spatial_network *network, eqf_arena *arena);
eqf_status eqf_load_spatial_network(eqf_spatial_network *out, const eqf_spatial_ops *ops, const json_t *body,
                                    eqf_arena *arena);

/* The check_dataset of a network on a grid with at least `min_dimension` space axes. */
eqf_status eqf_require_uniform_grid(const eqf_dataset *data, size_t min_dimension);

static inline double eqf_get_mean_spacing(eqf_axis axis)
{
    return eqf_get_axis_extent(axis) / (double)(axis.count - 1);
}

#endif
