/* Values prescribed on a mesh: boundary conditions, measured boundary layers and tabulated inputs. Times are relative
 * to the problem's initial time. */
#ifndef EQF_DISCRETIZE_BOUNDARY_CONDITIONS_H
#define EQF_DISCRETIZE_BOUNDARY_CONDITIONS_H

#include "expr/program.h"
#include "discretize/mesh.h"

/* A field's values at some points of the mesh, at each of the problem's times. */
typedef struct {
    eqf_axis times;
    size_t *points, count;
    double *values; /* [time][point] */
} eqf_tabulated_field;

/* Tabulates the boundary layers, or the whole mesh if `has_all_points`. */
eqf_status eqf_create_tabulated_field(eqf_tabulated_field *out, const eqf_mesh *mesh, const eqf_problem *problem,
                                      size_t field, bool has_all_points, eqf_arena *arena);
/* Interpolates the table, or its time derivative of `order`, at t into the tabulated points of `out`. */
void eqf_interpolate_tabulated_field(double *out, const eqf_tabulated_field *table, double t, int order);

/* The boundary points of one field or of its time derivative, which the boundary conditions determine. */
typedef struct {
    struct eqf_boundary_face *faces;
    size_t face_count, widths[EQF_MAX_AXES];
    eqf_tabulated_field measured_layers;
    int time_order;
    double time_origin;
    size_t *points, point_count; /* all boundary points */
} eqf_boundary_conditions;

/* `max_orders` is the field's highest derivative order along each axis, which sets the number of conditions. */
eqf_status eqf_create_boundary_conditions(eqf_boundary_conditions *out, const eqf_mesh *mesh,
                                          const eqf_problem *problem, size_t field, int time_order,
                                          eqf_multi_index max_orders, eqf_arena *arena);

void eqf_impose_boundary_conditions(double *values, eqf_boundary_conditions *conditions, const eqf_mesh *mesh,
                                    double t);
/* The same with homogeneous conditions, for a perturbation of the field. */
void eqf_impose_homogeneous_conditions(double *perturbation, const eqf_boundary_conditions *conditions,
                                       const eqf_mesh *mesh);

#endif
