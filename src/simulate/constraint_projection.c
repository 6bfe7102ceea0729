/* An index-2 system u_t = F + c grad p, 0 = div u, solved by projection: p is not integrated, but computed at each
 * evaluation so that u_t satisfies the discrete constraint. It lives on the interior points and needs no boundary
 * condition. */
#include "simulate/semidiscretization.h"
#include "linalg/kronecker_sum.h"

/* Centered differences do not see a checkerboard pressure. Tenth-order dissipation of this many times 1/step^2 does. */
static const double STABILIZATION = 1;

/* The component of the constrained vector along one axis, and that axis of the Poisson operator. */
typedef struct {
    size_t block, boundary_width, count, stride; /* count and stride: of the interior points */
    double constraint_factor, multiplier_factor;
    eqf_boundary_conditions rate_boundary;
    eqf_stencil_operator gradient;
} vector_component;

struct eqf_constraint_projection {
    size_t block;
    vector_component components[EQF_MAX_AXES];
    size_t *points, point_count; /* the interior */
    double *multiplier, *gradient, *derivative;
    eqf_kronecker_solver *poisson, *dirichlet; /* the second only if the multiplier has measured boundary values */
};
typedef struct eqf_constraint_projection projection;

static eqf_status get_constant_factor(double *out, const eqf_expr *e, const char *symbol, eqf_arena *arena)
{
    const eqf_expr *factor = eqf_differentiate_expr(e, symbol, arena);
    *out = factor->value;
    return factor->kind == EQF_NUMBER && *out != 0
               ? EQF_OK
               : EQF_FAIL(EQF_BAD_INPUT, "%s has the coefficient %s; an index-2 system needs a nonzero constant",
                          symbol, eqf_print_expr(factor, 4, arena));
}

static eqf_status find_component(projection *p, const eqf_semidiscretization *s, size_t axis, eqf_arena *arena)
{
    const eqf_state_variable *states = s->dynamics->states;
    const eqf_variables *variables = &s->dynamics->signature.variables;
    const eqf_expr *constraint = states[p->block].rhs;
    vector_component *c = &p->components[axis];
    size_t count = 0;
    for (size_t k = 0; k < s->block_count; k++)
        if (eqf_has_symbol(constraint, eqf_format(arena, "%s_%c", states[k].name, variables->axes[axis])))
            c->block = k, count++;
    if (count != 1 || eqf_count_summands(constraint) != s->mesh.axis_count - 1)
        return EQF_FAIL(EQF_BAD_INPUT, "the constraint 0 = %s must have one term for each space axis",
                        eqf_print_expr(constraint, 4, arena));
    EQF_TRY(get_constant_factor(&c->constraint_factor, constraint,
                                eqf_format(arena, "%s_%c", states[c->block].name, variables->axes[axis]), arena));
    return get_constant_factor(&c->multiplier_factor, states[c->block].rhs,
                               eqf_format(arena, "%s_%c", states[p->block].name, variables->axes[axis]), arena);
}

/* The right-hand sides are evaluated with the multiplier at 0, so it may occur in no other term. */
static eqf_status check_multiplier_terms(const projection *p, const eqf_semidiscretization *s, eqf_arena *arena)
{
    const eqf_state_variable *states = s->dynamics->states;
    const eqf_variables *variables = &s->dynamics->signature.variables;
    const eqf_expr *zero = eqf_number(0, arena);
    for (size_t k = 0; k < s->block_count; k++) {
        const eqf_expr *rhs = states[k].rhs;
        for (size_t a = 1; a < s->mesh.axis_count; a++)
            if (p->components[a].block == k)
                rhs = eqf_substitute_symbols(
                    rhs, (const char *[]){eqf_format(arena, "%s_%c", states[p->block].name, variables->axes[a])}, &zero,
                    1, arena);
        if (eqf_has_field(rhs, states[p->block].field, variables))
            return EQF_FAIL(EQF_BAD_INPUT,
                            "the Lagrange multiplier %s may occur only as a gradient, but the equation of %s has it in "
                            "another term",
                            states[p->block].name, states[k].name);
    }
    return EQF_OK;
}

static eqf_status prepare_component(projection *p, const eqf_semidiscretization *s, size_t axis, eqf_arena *arena)
{
    vector_component *c = &p->components[axis];
    const eqf_mesh_axis *mesh_axis = &s->mesh.axes[axis];
    for (size_t a = 1; a < s->mesh.axis_count; a++)
        c->boundary_width = EQF_MAX(c->boundary_width, s->blocks[p->components[a].block].boundary.widths[axis]);
    c->count = mesh_axis->points.count - 2 * c->boundary_width;
    c->stride = p->point_count, p->point_count *= c->count;
    const eqf_state_block *block = &s->blocks[c->block];
    EQF_TRY(eqf_create_boundary_conditions(&c->rate_boundary, &s->mesh, s->problem, block->field, 1, block->max_orders,
                                           arena));
    return eqf_create_derivative_operator(&c->gradient,
                                          (eqf_axis){mesh_axis->points.coords + c->boundary_width, c->count},
                                          mesh_axis->period, 1, eqf_get_boundary_stencil_width(mesh_axis, 1), arena);
}

static void apply_along_axis(double *out, const projection *p, size_t axis, const eqf_stencil_operator *op)
{
    const vector_component *c = &p->components[axis];
    eqf_apply_stencil_operator(out, op, p->multiplier, p->point_count / c->stride / c->count, c->stride);
}

static void add_gradient(double *component, const projection *p, size_t axis)
{
    apply_along_axis(p->gradient, p, axis, &p->components[axis].gradient);
    for (size_t i = 0; i < p->point_count; i++)
        component[p->points[i]] += p->components[axis].multiplier_factor * p->gradient[i];
}

/* Sets p->derivative to that of scheme->workspace, which holds the component, with its boundary values. */
static void differentiate_component(projection *p, eqf_semidiscretization *s, size_t axis, eqf_projection_target target,
                                    double elapsed)
{
    vector_component *c = &p->components[axis];
    eqf_boundary_conditions *boundary = target == EQF_PROJECT_RATE ? &c->rate_boundary : &s->blocks[c->block].boundary;
    if (target == EQF_PROJECT_PERTURBATION)
        eqf_impose_homogeneous_conditions(s->workspace, boundary, &s->mesh);
    else
        eqf_impose_boundary_conditions(s->workspace, boundary, &s->mesh, elapsed);
    eqf_apply_mesh_operator(p->derivative, &s->mesh, axis, &s->mesh.axes[axis].derivatives[1], s->workspace);
}

/* Column j is the response to a multiplier that is 1 at index j of the first grid line. */
static eqf_status build_axis_matrix(eqf_matrix matrix, projection *p, eqf_semidiscretization *s, size_t axis,
                                    eqf_arena *arena)
{
    const vector_component *c = &p->components[axis];
    const eqf_mesh_axis *mesh_axis = &s->mesh.axes[axis];
    eqf_stencil_operator dissipation;
    EQF_TRY(eqf_create_dissipation_operator(&dissipation, c->count, mesh_axis->period > 0, 0, arena));
    for (size_t j = 0; j < c->count; j++) {
        memset(s->workspace, 0, s->mesh.size * sizeof *s->workspace);
        memset(p->multiplier, 0, p->point_count * sizeof *p->multiplier);
        p->multiplier[j * c->stride] = 1;
        add_gradient(s->workspace, p, axis);
        differentiate_component(p, s, axis, EQF_PROJECT_PERTURBATION, 0);
        apply_along_axis(p->gradient, p, axis, &dissipation);
        for (size_t i = 0; i < c->count; i++)
            EQF_AT(matrix, i, j) = c->constraint_factor * (p->derivative[p->points[i * c->stride]] +
                                                           c->multiplier_factor * STABILIZATION /
                                                               pow(mesh_axis->step, 2) * p->gradient[i * c->stride]);
    }
    return EQF_OK;
}

static double get_laplacian_weight(const projection *p, const eqf_mesh *mesh, size_t axis)
{
    return p->components[axis].constraint_factor * p->components[axis].multiplier_factor /
           pow(mesh->axes[axis].step, 2);
}

static eqf_status create_solvers(projection *p, eqf_semidiscretization *s, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t count = s->mesh.axis_count - 1;
    eqf_matrix poisson[EQF_MAX_AXES], laplacian[EQF_MAX_AXES];
    for (size_t a = 1; a <= count; a++) {
        size_t n = p->components[a].count;
        EQF_TRY(eqf_create_matrix(&poisson[a], n, n, scratch));
        EQF_TRY(eqf_create_matrix(&laplacian[a], n, n, scratch));
        EQF_TRY(build_axis_matrix(poisson[a], p, s, a, scratch));
        for (size_t i = 0; i < n; i++)
            for (size_t j = i - (i > 0); j < EQF_MIN(i + 2, n); j++)
                EQF_AT(laplacian[a], i, j) = (i == j ? -2 : 1) * get_laplacian_weight(p, &s->mesh, a);
    }
    EQF_TRY(eqf_create_kronecker_solver(&p->poisson, poisson + 1, count, arena));
    return s->blocks[p->block].boundary.point_count
               ? eqf_create_kronecker_solver(&p->dirichlet, laplacian + 1, count, arena)
               : EQF_OK;
}

static eqf_status create_projection(projection *p, eqf_semidiscretization *s, eqf_arena *arena)
{
    size_t axis_count = s->mesh.axis_count;
    for (size_t a = 1; a < axis_count; a++)
        EQF_TRY(find_component(p, s, a, arena));
    EQF_TRY(check_multiplier_terms(p, s, arena));
    for (size_t a = axis_count; a-- > 1;)
        EQF_TRY(prepare_component(p, s, a, arena));
    EQF_ALLOC(p->points, p->point_count, arena);
    for (size_t i = 0; i < p->point_count; i++)
        for (size_t a = 1; a < axis_count; a++) {
            const vector_component *c = &p->components[a];
            p->points[i] += (i / c->stride % c->count + c->boundary_width) * s->mesh.axes[a].stride;
        }
    EQF_ALLOC(p->multiplier, p->point_count, arena);
    EQF_ALLOC(p->gradient, p->point_count, arena);
    EQF_ALLOC(p->derivative, s->mesh.size, arena);
    return create_solvers(p, s, arena);
}

eqf_status eqf_add_constraint_projections(eqf_semidiscretization *s, eqf_arena *arena)
{
    for (size_t k = 0; k < s->block_count; k++)
        if (s->blocks[k].is_multiplier) {
            EQF_ALLOC(s->rates, s->field.size, arena);
            EQF_PUSH(s->projections, s->projection_count, arena, (projection){k, .point_count = 1});
            EQF_TRY(create_projection(&s->projections[s->projection_count - 1], s, arena));
        }
    return EQF_OK;
}

/* The negated constraint at the interior points. */
static void compute_source(double *out, projection *p, eqf_semidiscretization *s, const double *values,
                           eqf_projection_target target, double elapsed)
{
    memset(out, 0, p->point_count * sizeof *out);
    for (size_t a = 1; a < s->mesh.axis_count; a++) {
        memcpy(s->workspace, values + p->components[a].block * s->mesh.size, s->mesh.size * sizeof *values);
        differentiate_component(p, s, a, target, elapsed);
        for (size_t i = 0; i < p->point_count; i++)
            out[i] -= p->components[a].constraint_factor * p->derivative[p->points[i]];
    }
}

void eqf_project_onto_constraints(double *values, eqf_semidiscretization *s, eqf_projection_target target,
                                  double elapsed)
{
    size_t axis_count = s->mesh.axis_count, size = s->mesh.size;
    for (size_t k = 0; k < s->projection_count; k++) {
        projection *p = &s->projections[k];
        eqf_count_operations(2 * axis_count * size);
        compute_source(p->multiplier, p, s, values, target, elapsed);
        eqf_solve_kronecker_sum(p->multiplier, p->poisson);
        for (size_t a = 1; a < axis_count; a++)
            add_gradient(values + p->components[a].block * size, p, a);
    }
}

/* Cubic extrapolation, layer by layer. A later axis overwrites the corners, from values that an earlier one has set. */
static void extrapolate_to_boundary(double *values, const projection *p, const eqf_mesh *mesh)
{
    for (size_t a = 1; a < mesh->axis_count; a++)
        for (size_t layer = p->components[a].boundary_width; layer-- > 0;)
            for (size_t point = 0; point < mesh->size; point++) {
                size_t index = eqf_get_mesh_axis_index(mesh, a, point);
                ptrdiff_t step = (index == layer ? 1 : -1) * (ptrdiff_t)mesh->axes[a].stride;
                double *v = values + point;
                if (index == layer || index + layer + 1 == mesh->axes[a].points.count)
                    *v = 4 * v[step] - 6 * v[2 * step] + 4 * v[3 * step] - v[4 * step];
            }
}

/* Adds the function that gives `values` the multiplier's measured boundary values. It is harmonic, except that it
 * cancels the uniform source by which the projection has absorbed a net flux through the boundary. */
static void match_boundary_values(double *values, projection *p, eqf_semidiscretization *s, double elapsed)
{
    compute_source(p->gradient, p, s, s->rates, EQF_PROJECT_RATE, elapsed);
    double *measured = memcpy(s->workspace, values, s->mesh.size * sizeof *values);
    eqf_impose_boundary_conditions(measured, &s->blocks[p->block].boundary, &s->mesh, elapsed);
    eqf_add_scaled(values, -1, measured, s->mesh.size);
    for (size_t a = 1; a < s->mesh.axis_count; a++) {
        double weight = get_laplacian_weight(p, &s->mesh, a);
        for (size_t i = 0, stride = s->mesh.axes[a].stride; i < p->point_count; i++)
            p->gradient[i] += weight * (values[p->points[i] - stride] + values[p->points[i] + stride]);
    }
    eqf_solve_kronecker_sum(p->gradient, p->dirichlet);
    memcpy(values, measured, s->mesh.size * sizeof *values);
    for (size_t i = 0; i < p->point_count; i++)
        values[p->points[i]] += p->gradient[i];
}

void eqf_store_multipliers(eqf_semidiscretization *s, double elapsed)
{
    for (size_t k = 0; k < s->projection_count; k++) {
        projection *p = &s->projections[k];
        double *values = s->full_state + p->block * s->mesh.size;
        for (size_t i = 0; i < p->point_count; i++)
            values[p->points[i]] = p->multiplier[i];
        extrapolate_to_boundary(values, p, &s->mesh);
        if (p->dirichlet)
            match_boundary_values(values, p, s, elapsed);
        else
            eqf_subtract_mean(values, s->mesh.size);
    }
}
