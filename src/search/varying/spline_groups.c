#include "search/varying/spline_groups.h"
#include "search/growth/methods.h"
#include "search/trees/pruning.h"

/* The span counts to try on each axis of a curve and of a surface. Terms are compared at the first. */
static const size_t CURVE_SPAN_COUNTS[] = {6, 1, 2, 3, 4, 8, 11, 15, 20, 27}, SURFACE_SPAN_COUNTS[] = {2, 1, 3, 4};
enum { MAX_VARYING_TERMS = 32, REFINED_GROUP_COUNT = 3, MIN_ROWS_PER_COEFFICIENT = 3 };
/* A spline must fit down to the noise, or leave only this fraction of the target: the error of its knots, and for a PDE
 * that of the smoothed derivatives. */
static const double MAX_ODE_ERROR = 1e-5, MAX_PDE_ERROR = 3e-3;
/* A group must divide chi2 by this, unless it is the first and leaves only noise. */
static const double MIN_CHI2_RATIO = 1.5;

typedef struct {
    const eqf_screening_problem *screening;
    const eqf_search_space *space;
    const eqf_dataset *data;
    eqf_varying_term terms[MAX_VARYING_TERMS];
    size_t term_count;
    eqf_spline_axis axes[EQF_MAX_AXES];
    double run_overlap, cycle_count; /* of an ODE: the mean number of runs at a time, and their oscillations */
} group_search;

const eqf_expr *eqf_build_varying_term(const eqf_varying_term *term, const eqf_expr *coefficient,
                                       const eqf_variables *variables, eqf_arena *arena)
{
    const eqf_expr *sum = eqf_mul(coefficient, term->multiplier, arena);
    for (size_t a = 0; a < EQF_MAX_AXES; a++)
        if (term->fluxes[a]) {
            const eqf_expr *derivative =
                eqf_differentiate_expr(coefficient, eqf_format(arena, "%c", variables->axes[a]), arena);
            sum = eqf_add(sum, eqf_mul(derivative, term->fluxes[a], arena), arena);
        }
    return sum;
}

static bool has_flux(const eqf_varying_term *term)
{
    return term->fluxes[1] || term->fluxes[2] || term->fluxes[3];
}

static void add_term(group_search *s, eqf_varying_term term)
{
    const eqf_tree_problem *problem = s->space->problem;
    for (size_t i = 0; i < s->term_count && !has_flux(&term); i++)
        if (!has_flux(&s->terms[i]) && eqf_is_equal_expr(s->terms[i].multiplier, term.multiplier))
            return;
    if (s->term_count < MAX_VARYING_TERMS && problem->is_term_allowed(problem->context, term.multiplier))
        s->terms[s->term_count++] = term;
}

/* Advection and diffusion of the equation's field in conservative form, and diffusion by its Laplacian. */
static void add_transport_terms(group_search *s, eqf_arena *arena)
{
    const eqf_variables *variables = &s->data->variables;
    size_t field = s->screening->template_equation->field;
    eqf_varying_term diffusion = {eqf_number(0, arena), {NULL}};
    for (size_t a = 1; a < s->data->axis_count; a++) {
        const eqf_expr *derivatives[3];
        for (uint8_t order = 0; order < 3; order++) {
            eqf_jet jet = {.field = field};
            jet.orders.by_axis[a] = order;
            derivatives[order] = eqf_create_jet_symbol(jet, variables, arena);
        }
        if (!eqf_contains_string(s->screening->inputs, derivatives[2]->name))
            return;
        eqf_varying_term advection = {derivatives[1], {NULL}};
        advection.fluxes[a] = derivatives[0];
        add_term(s, advection);
        diffusion.multiplier = eqf_add(diffusion.multiplier, derivatives[2], arena),
        diffusion.fluxes[a] = derivatives[1];
    }
    add_term(s, (eqf_varying_term){diffusion.multiplier, {NULL}});
    add_term(s, diffusion);
}

/* A source, the incumbent's terms without their functions of the coordinates, transport, and the linear terms. The
 * columns of an ODE are cheap, so its whole dictionary follows. */
static void list_terms(group_search *s, eqf_arena *arena)
{
    const eqf_candidate *incumbent = &s->screening->incumbent;
    add_term(s, (eqf_varying_term){eqf_number(1, arena), {NULL}});
    for (size_t i = 0; i < incumbent->equations->term_count; i++) {
        const eqf_expr *e = incumbent->equations->terms[i].e, *multiplier = eqf_number(1, arena);
        for (size_t k = 0; k < eqf_count_factors(e); k++)
            if (eqf_has_field(eqf_get_factor(e, k), EQF_ANY_FIELD, &s->data->variables))
                multiplier = eqf_mul(multiplier, eqf_get_factor(e, k), arena);
        size_t index = eqf_find_dictionary_term(&s->screening->base, multiplier);
        if (index < s->screening->base.count)
            add_term(s, (eqf_varying_term){multiplier, {NULL}});
    }
    if (s->data->axis_count > 1)
        add_transport_terms(s, arena);
    for (size_t i = 0; i < s->screening->base.count; i++) {
        const eqf_expr *e = s->screening->base.terms[i].e;
        if (s->data->axis_count == 1 ||
            (!e->count && eqf_get_spatial_order(eqf_get_max_orders(e, &s->data->variables)) <= 2))
            add_term(s, (eqf_varying_term){e, {NULL}});
    }
}

/* The turning points of a series that exceed `threshold`. */
static size_t count_turning_points(const double *values, size_t count, double threshold)
{
    size_t reversal_count = 0;
    double extremum = values[0], direction = 0;
    for (size_t i = 1; i < count; i++) {
        double change = values[i] - extremum;
        if (change * direction > 0)
            extremum = values[i];
        else if (fabs(change) > threshold)
            reversal_count += direction != 0, direction = copysign(1, change), extremum = values[i];
    }
    return reversal_count;
}

static void measure_runs(group_search *s)
{
    const eqf_dataset *data = s->data;
    size_t field = s->screening->template_equation->field;
    for (size_t a = 0; a < data->axis_count; a++) {
        eqf_spline_axis *axis = &s->axes[a];
        *axis = (eqf_spline_axis){data->variables.axes[a], INFINITY, -INFINITY, 0};
        for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++) {
            axis->low = fmin(axis->low, run->axes[a].coords[0]);
            axis->high = fmax(axis->high, run->axes[a].coords[run->axes[a].count - 1]);
        }
    }
    double threshold = 8 * eqf_get_noise_scale(&data->fields[field]); /* beyond the range of the noise */
    for (const eqf_run *run = data->runs; data->axis_count == 1 && run < data->runs + data->run_count; run++) {
        s->run_overlap +=
            (run->axes[0].coords[run->size - 1] - run->axes[0].coords[0]) / (s->axes[0].high - s->axes[0].low);
        s->cycle_count += (double)count_turning_points(run->values[field], run->size, threshold) / 2;
    }
}

size_t eqf_count_spline_coefficients(const eqf_varying_equation *equation)
{
    size_t count = 0;
    for (size_t g = 0; g < equation->group_count; g++)
        count += equation->groups[g].spline.coefficient_count;
    return count;
}

/* A spline in time can reproduce any one trajectory. So the data must test an ODE more often than it has splines while
 * these hardly change: each concurrent run is a test, and so is each oscillation for each spline coefficient. */
static bool is_testable(const eqf_varying_equation *equation, const group_search *s)
{
    size_t count = eqf_count_spline_coefficients(equation);
    return count * MIN_ROWS_PER_COEFFICIENT <= s->space->row_count &&
           (s->data->axis_count > 1 ||
            s->run_overlap + s->cycle_count / (double)count >= (double)equation->group_count + 1);
}

static eqf_status evaluate_operand(double **out, const eqf_expr *e, const group_search *s, eqf_arena *arena)
{
    const eqf_expr *shifted = eqf_shift_fields(e, 1, s->data, arena);
    EQF_ALLOC(*out, s->space->point_count, arena);
    return eqf_evaluate_on_subsample(eqf_view_matrix(*out, 1, s->space->point_count), s->screening->samples, &shifted,
                                     NULL, 0);
}

/* One axis of a group at the points: its basis functions, and their derivatives times the flux. */
typedef struct {
    eqf_matrix values, fluxes;
} axis_factors;

static eqf_status tabulate_axis(axis_factors *out, const eqf_spline_group *group, size_t a, const group_search *s,
                                eqf_arena *arena)
{
    const eqf_spline_axis *axis = &group->spline.axes[a];
    size_t count = axis->span_count + EQF_COEFFICIENT_DEGREE, point_count = s->space->point_count;
    const char *name = eqf_format(arena, "%c", axis->name);
    const eqf_expr *flux = group->term.fluxes[eqf_parse_axis_symbol(name, &s->data->variables)];
    const double *coordinates;
    double *flux_values;
    EQF_TRY(eqf_get_subsample_values(&coordinates, s->screening->samples, name));
    EQF_TRY(eqf_create_matrix(&out->values, count, point_count, arena));
    eqf_tabulate_spline_basis(out->values, &group->spline, a, 0, coordinates);
    if (!flux)
        return EQF_OK;
    EQF_TRY(evaluate_operand(&flux_values, flux, s, arena));
    EQF_TRY(eqf_create_matrix(&out->fluxes, count, point_count, arena));
    eqf_tabulate_spline_basis(out->fluxes, &group->spline, a, 1, coordinates);
    for (size_t i = 0; i < count; i++)
        eqf_multiply_elementwise(eqf_get_row(out->fluxes, i), eqf_get_row(out->fluxes, i), flux_values, point_count);
    return EQF_OK;
}

/* Row i of `out` becomes values[i]*multiplier + fluxes[i]*weights, where NULL weights are 1. */
static void apply_axis(eqf_matrix out, const axis_factors *axis, const double *multiplier, const double *weights)
{
    for (size_t i = 0; i < out.row_count; i++) {
        double *row = eqf_get_row(out, i);
        eqf_multiply_elementwise(row, eqf_get_row(axis->values, i), multiplier, out.column_count);
        for (size_t p = 0; axis->fluxes.data && p < out.column_count; p++)
            row[p] += EQF_AT(axis->fluxes, i, p) * (weights ? weights[p] : 1);
    }
}

static eqf_status compute_columns(eqf_spline_group *group, const group_search *s, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    axis_factors axes[EQF_MAX_SPLINE_AXES] = {0};
    double *multiplier;
    EQF_TRY(evaluate_operand(&multiplier, group->term.multiplier, s, scratch));
    for (size_t a = 0; a < group->spline.axis_count; a++)
        EQF_TRY(tabulate_axis(&axes[a], group, a, s, scratch));
    size_t first_count = axes[0].values.row_count, second_count = axes[1].values.row_count;
    EQF_NEW_MATRIX(first, first_count, s->space->point_count, scratch);
    EQF_NEW_MATRIX(second, second_count, s->space->point_count, scratch);
    EQF_TRY(eqf_create_matrix(&group->columns, group->spline.coefficient_count, s->space->row_count, arena));
    apply_axis(first, &axes[0], multiplier, NULL);
    if (!second_count)
        return eqf_project_screening_values(group->columns, s->screening, first);
    for (size_t i = 0; i < first_count; i++) {
        apply_axis(second, &axes[1], eqf_get_row(first, i), eqf_get_row(axes[0].values, i));
        EQF_TRY(eqf_project_screening_values(
            eqf_view_submatrix(group->columns, i * second_count, 0, second_count, s->space->row_count), s->screening,
            second));
    }
    return EQF_OK;
}

/* The groups' columns, followed by `spare_count` rows of zeros. */
static eqf_status stack_columns(eqf_matrix *out, const eqf_varying_equation *equation, size_t spare_count,
                                const group_search *s, eqf_arena *arena)
{
    EQF_TRY(eqf_create_matrix(out, eqf_count_spline_coefficients(equation) + spare_count, s->space->row_count, arena));
    for (size_t g = 0, first = 0; g < equation->group_count; first += equation->groups[g++].columns.row_count)
        eqf_copy_matrix(eqf_view_submatrix(*out, first, 0, equation->groups[g].columns.row_count, out->column_count),
                        equation->groups[g].columns);
    return EQF_OK;
}

/* The constant terms are chosen as if any misfit were systematic. The cost counts it as noise, since the spline is
 * there to remove it. */
static eqf_status select_constant_terms(eqf_varying_equation *equation, const group_search *s)
{
    EQF_SCRATCH(scratch);
    const eqf_search_space *space = s->space;
    eqf_matrix columns;
    eqf_support_list supports;
    double group_length = 0;
    /* A group holds its multiplier's own terms. Their bias-corrected columns differ a little, so they are fixed too. */
    EQF_TRY(stack_columns(&columns, equation, (size_t)EQF_MAX_SPLINE_GROUPS * EQF_MAX_AXES, s, scratch));
    size_t coefficient_count = columns.row_count = eqf_count_spline_coefficients(equation);
    for (const eqf_spline_group *group = equation->groups; group < equation->groups + equation->group_count; group++)
        for (size_t i = 0; i < EQF_MIN(eqf_count_summands(group->term.multiplier), EQF_MAX_AXES); i++) {
            size_t index = eqf_find_base_term(space, eqf_get_summand(group->term.multiplier, i));
            if (index < space->base_columns.row_count)
                memcpy(eqf_get_row(columns, columns.row_count++), eqf_get_row(space->base_columns, index),
                       space->row_count * sizeof(double));
        }
    eqf_subspace subspace; /* the rows may not resolve every basis function, and a Gram matrix would lose the rank */
    EQF_TRY(eqf_create_subspace(&subspace, columns, space->target, scratch));
    EQF_TRY(eqf_select_tree_supports(&supports, subspace.basis, 0, NULL, 0, space, scratch));
    for (size_t g = 0; g < equation->group_count; g++)
        group_length += eqf_compute_term_length(equation->groups[g].term.multiplier, space->grammar, &space->signature);
    double min_cost = equation->cost = INFINITY;
    for (const eqf_support *support = supports.items; support < supports.items + supports.count; support++) {
        /* A spline coefficient counts half, since its prior is far narrower than a constant's. */
        size_t parameter_count = support->count + (coefficient_count + 1) / 2;
        double length = group_length;
        for (size_t i = 0; i < support->count; i++)
            length += space->base_lengths[support->columns[i]];
        double cost =
            eqf_compute_tree_cost(support->cost, length, parameter_count, eqf_get_degrees_of_freedom(space), space);
        if (cost < min_cost) {
            min_cost = cost, equation->chi2 = support->cost, equation->support = *support;
            equation->cost =
                eqf_compute_tree_cost(support->cost, length, parameter_count, (double)space->row_count, space);
        }
    }
    return EQF_OK;
}

/* Gives group `index` the span count on each axis, and sets the cost, which is infinite if it cannot be tested. */
static eqf_status evaluate_group(eqf_varying_equation *equation, size_t index, size_t span_count, const group_search *s)
{
    eqf_spline_group *group = &equation->groups[index];
    for (size_t a = 0; a < group->spline.axis_count; a++)
        group->spline.axes[a].span_count = span_count;
    EQF_TRY(eqf_initialize_spline(&group->spline, s->screening->arena));
    equation->cost = equation->chi2 = INFINITY;
    if (!is_testable(equation, s) || !eqf_should_continue_search(s->screening->task, "varying"))
        return EQF_OK;
    EQF_TRY(compute_columns(group, s, s->screening->arena));
    return select_constant_terms(equation, s);
}

static eqf_status select_knots(eqf_varying_equation *equation, size_t index, const group_search *s)
{
    bool is_surface = equation->groups[index].spline.axis_count > 1;
    size_t current_count = equation->groups[index].spline.axes[0].span_count;
    for (size_t k = 0; k < (is_surface ? EQF_COUNT(SURFACE_SPAN_COUNTS) : EQF_COUNT(CURVE_SPAN_COUNTS)); k++) {
        size_t span_count = (is_surface ? SURFACE_SPAN_COUNTS : CURVE_SPAN_COUNTS)[k];
        eqf_varying_equation trial = *equation;
        /* At the noise level, more coefficients cannot repay their cost. */
        if (span_count == current_count || (equation->chi2 < (double)s->space->row_count &&
                                            span_count > 2 * equation->groups[index].spline.axes[0].span_count))
            continue;
        EQF_TRY(evaluate_group(&trial, index, span_count, s));
        if (trial.cost < equation->cost)
            *equation = trial;
    }
    return EQF_OK;
}

typedef struct {
    eqf_varying_equation *items;
    size_t count;
} equation_list;

/* Appends `equation` with one more group, on axis `first` or on the axes `first` and `second`. */
static eqf_status extend_equation(equation_list *out, const eqf_varying_equation *equation, size_t first, size_t second,
                                  const group_search *s, eqf_arena *arena)
{
    for (const eqf_varying_term *term = s->terms; term < s->terms + s->term_count; term++) {
        eqf_varying_equation trial = *equation;
        bool is_redundant = has_flux(term) && !term->fluxes[first] && !term->fluxes[second];
        for (size_t g = 0; g < equation->group_count; g++)
            is_redundant |=
                eqf_is_equal_expr(equation->groups[g].term.multiplier, term->multiplier) &&
                (first != second || equation->groups[g].spline.axis_count == 1); /* a curve can refine a surface */
        if (is_redundant)
            continue;
        trial.groups[trial.group_count++] =
            (eqf_spline_group){*term, .spline = {.axes = {s->axes[first]}, .axis_count = 1 + (first != second)}};
        if (first != second)
            trial.groups[equation->group_count].spline.axes[1] = s->axes[second];
        for (size_t span_count = first != second ? *SURFACE_SPAN_COUNTS : *CURVE_SPAN_COUNTS; span_count;
             span_count /= 2) {
            EQF_TRY(evaluate_group(&trial, equation->group_count, span_count, s));
            if (isfinite(trial.cost)) {
                EQF_PUSH(out->items, out->count, arena, trial);
                break;
            }
        }
    }
    return EQF_OK;
}

static int compare_costs(const void *a, const void *b)
{
    return eqf_compare_doubles(&((const eqf_varying_equation *)a)->cost, &((const eqf_varying_equation *)b)->cost);
}

/* The best equation with one more group. A surface in time and space is not tried: it could be the field itself. */
static eqf_status add_best_group(eqf_varying_equation *out, const eqf_varying_equation *equation, const group_search *s)
{
    EQF_SCRATCH(scratch);
    equation_list trials = {0};
    *out = (eqf_varying_equation){.chi2 = INFINITY, .cost = INFINITY};
    for (size_t first = !eqf_has_enough_snapshots(s->data); first < s->data->axis_count; first++)
        for (size_t second = first; second < (first ? s->data->axis_count : 1); second++)
            EQF_TRY(extend_equation(&trials, equation, first, second, s, scratch));
    if (trials.count)
        qsort(trials.items, trials.count, sizeof *trials.items, compare_costs);
    for (size_t i = 0; i < EQF_MIN(trials.count, REFINED_GROUP_COUNT) && trials.items[i].chi2 < 2 * trials.items->chi2;
         i++) {
        EQF_TRY(select_knots(&trials.items[i], equation->group_count, s));
        if (trials.items[i].cost < out->cost)
            *out = trials.items[i];
    }
    for (size_t g = 0; out->group_count > 1 && g < out->group_count; g++)
        EQF_TRY(select_knots(out, g, s));
    return EQF_OK;
}

static eqf_status estimate_coefficients(eqf_varying_equation *equation, const group_search *s)
{
    const eqf_search_space *space = s->space;
    eqf_arena *arena = s->screening->arena;
    eqf_matrix columns;
    EQF_TRY(stack_columns(&columns, equation, equation->support.count, s, arena));
    size_t count = columns.row_count, spline_count = count - equation->support.count;
    for (size_t i = 0; i < equation->support.count; i++)
        memcpy(eqf_get_row(columns, spline_count + i), eqf_get_row(space->base_columns, equation->support.columns[i]),
               space->row_count * sizeof(double));
    EQF_NEW_MATRIX(gram, count, count, arena);
    EQF_NEW_MATRIX(covariance, count, count, arena);
    EQF_NEW(double, solution, count, arena);
    eqf_compute_gram(gram, columns, EQF_NO_TRANSPOSE, 0);
    if (!eqf_invert_gram(covariance, gram))
        return EQF_FAIL(EQF_NUMERICAL, "the Gram matrix of %zu spline columns is not finite", count);
    for (size_t i = 0; i < count; i++)
        eqf_add_scaled(solution, eqf_dot(eqf_get_row(columns, i), space->target, space->row_count),
                       eqf_get_row(covariance, i), count);
    for (size_t i = 0; i < count * count; i++)
        covariance.data[i] *= fmax(equation->chi2 / (double)space->row_count, 1);
    for (size_t g = 0, first = 0; g < equation->group_count; first += equation->groups[g++].columns.row_count) {
        eqf_spline *spline = &equation->groups[g].spline;
        spline->coefficients = solution + first;
        spline->covariance =
            eqf_view_submatrix(covariance, first, first, spline->coefficient_count, spline->coefficient_count);
    }
    memcpy(equation->coefficients, solution + spline_count, equation->support.count * sizeof *solution);
    return EQF_OK;
}

eqf_status eqf_select_spline_groups(eqf_varying_equation *out, const eqf_screening_problem *screening,
                                    const eqf_search_space *space)
{
    group_search s = {screening, space, .data = screening->task->data};
    measure_runs(&s);
    list_terms(&s, screening->arena);
    *out = (eqf_varying_equation){0};
    EQF_TRY(select_constant_terms(out, &s));
    while (out->group_count < EQF_MAX_SPLINE_GROUPS &&
           (!out->group_count || out->chi2 > MIN_CHI2_RATIO * space->noise_chi2)) {
        eqf_varying_equation extended;
        EQF_TRY(add_best_group(&extended, out, &s));
        if (!(extended.cost < out->cost &&
              extended.chi2 < fmax(out->chi2 / MIN_CHI2_RATIO, out->group_count ? 0 : space->noise_chi2)))
            break;
        *out = extended;
    }
    if (!(out->chi2 <
          fmax(space->noise_chi2, (s.data->axis_count > 1 ? MAX_PDE_ERROR : MAX_ODE_ERROR) * space->null_chi2)))
        out->group_count = 0;
    return out->group_count ? estimate_coefficients(out, &s) : EQF_OK;
}
