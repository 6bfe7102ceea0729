/* The computational mesh of a PDE: uniform between the measured boundary layers, and often finer than the samples. */
#ifndef EQF_DISCRETIZE_MESH_H
#define EQF_DISCRETIZE_MESH_H

#include "discretize/problem.h"
#include "discretize/stencil.h"

typedef struct {
    eqf_axis points;
    double period, step;
    size_t stride, skipped_count; /* skipped_count: the nonuniform points at each end */
    bool is_sample_grid;          /* the points equal those of the problem's axis */
    bool is_diffusive; /* diffusion dominates at the mesh scale, so full-order one-sided stencils are stable */
    eqf_stencil_operator from_samples, to_samples, dissipation, derivatives[EQF_MAX_DERIVATIVE_ORDER + 1];
} eqf_mesh_axis;

typedef struct {
    size_t axis_count, size; /* axis 0 is time, and is not used */
    size_t lane_count;       /* the stride of the last axis: 1, or that of the problem */
    eqf_mesh_axis axes[EQF_MAX_AXES];
    double *workspace[2];
} eqf_mesh;

typedef struct {
    double refinement[EQF_MAX_AXES]; /* mesh intervals per sample interval */
    bool has_narrow_stencils;        /* at the boundaries */
    bool has_interior_estimate;      /* the problem's values include an interior estimate, so the mesh can be uniform
                                        throughout */
} eqf_resolution;

eqf_status eqf_create_mesh(eqf_mesh *out, const eqf_problem *problem, const eqf_resolution *resolution,
                           eqf_arena *arena);

/* The point count of a derivative's stencil at a boundary. */
size_t eqf_get_boundary_stencil_width(const eqf_mesh_axis *axis, int order);
/* Builds, or rebuilds, the operators that eqf_differentiate_on_mesh needs for `orders`. */
eqf_status eqf_prepare_mesh_derivatives(eqf_mesh *mesh, eqf_multi_index orders, eqf_arena *arena);
/* At least one spatial order must be nonzero. */
void eqf_differentiate_on_mesh(double *out, const eqf_mesh *mesh, const double *values, eqf_multi_index orders);
void eqf_apply_mesh_operator(double *out, const eqf_mesh *mesh, size_t axis, const eqf_stencil_operator *op,
                             const double *values);

void eqf_interpolate_to_mesh(double *out, const eqf_mesh *mesh, const double *snapshot);
void eqf_interpolate_to_samples(double *snapshot, const eqf_mesh *mesh, const double *values);

/* Estimates the mean squared truncation error of derivatives of `values` along `axis`. */
double eqf_estimate_truncation_error(const eqf_mesh *mesh, size_t axis, const double *values);

static inline size_t eqf_get_mesh_axis_index(const eqf_mesh *mesh, size_t axis, size_t point)
{
    return point / mesh->axes[axis].stride % mesh->axes[axis].points.count;
}

#endif
