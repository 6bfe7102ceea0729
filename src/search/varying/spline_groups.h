/* Groups of spline columns in one equation's weak form. A group is a term whose coefficient is a spline of the
 * coordinates; it enters or leaves an equation as a whole. */
#ifndef EQF_SEARCH_VARYING_SPLINE_GROUPS_H
#define EQF_SEARCH_VARYING_SPLINE_GROUPS_H

#include "search/growth/screening_problem.h"
#include "search/trees/search_space.h"

enum { EQF_MAX_SPLINE_GROUPS = 3 };

/* With the coefficient c, the term is c*multiplier + sum(c_a*fluxes[a]) over the axes a, where a flux may be NULL. So
 * (c*u_x)_x has the multiplier u_xx and the flux u_x. Both are in the measured fields, without their offsets. */
typedef struct {
    const eqf_expr *multiplier, *fluxes[EQF_MAX_AXES];
} eqf_varying_term;

typedef struct {
    eqf_varying_term term;
    eqf_spline spline;  /* unnamed */
    eqf_matrix columns; /* whitened, one in each row */
} eqf_spline_group;

typedef struct {
    eqf_spline_group groups[EQF_MAX_SPLINE_GROUPS];
    size_t group_count;
    eqf_support support; /* the base terms with constant coefficients */
    double coefficients[EQF_MAX_TERMS];
    double chi2, cost;
} eqf_varying_equation;

size_t eqf_count_spline_coefficients(const eqf_varying_equation *equation);

/* Forward selection of groups and their knots; the constant terms are selected anew for each trial. The splines receive
 * their least-squares coefficients and covariance. `out` has no group if none fits down to the noise or the
 * discretization error. `space` is that of eqf_create_weak_tree_problem for `screening`. */
eqf_status eqf_select_spline_groups(eqf_varying_equation *out, const eqf_screening_problem *screening,
                                    const eqf_search_space *space);

/* The term with `coefficient`, an expression in the coordinates. */
const eqf_expr *eqf_build_varying_term(const eqf_varying_term *term, const eqf_expr *coefficient,
                                       const eqf_variables *variables, eqf_arena *arena);

#endif
