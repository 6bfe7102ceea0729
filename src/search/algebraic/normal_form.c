/* Every coefficient of the expanded equations is linear in the candidate's parameters. Dropping or tying one conditions
 * their Gaussian posterior on a linear equation, which is the restricted least-squares estimate. */
#include "search/algebraic/normal_form.h"
#include "base/thresholds.h"
#include "model/vector_terms.h"

#include <gsl/gsl_cdf.h>

typedef struct {
    eqf_equation equation; /* its `field` is NULL if the model's equation stays as it is */
    double **gradients;    /* [term][parameter]: the coefficient is its product with the parameters */
    size_t gradient_count;
} linear_equation;

typedef struct {
    const eqf_dataset *data;
    const eqf_divergence_constraint *constraint;
    linear_equation *equations; /* [field] */
    double *parameters, *difference, *product;
    eqf_matrix covariance;
    size_t parameter_count;
    eqf_arena *arena;
} linear_model;

bool eqf_is_consistent_with_zero(double value, double variance, double scale)
{
    return fabs(value) <= fmax(gsl_cdf_ugaussian_Qinv(EQF_SIGNIFICANCE_LEVEL / 2) * sqrt(variance),
                               EQF_MIN_TERM_CONTRIBUTION * fabs(scale));
}

static double get_value(const linear_model *m, const double *gradient)
{
    return eqf_dot(gradient, m->parameters, m->parameter_count);
}

/* Leaves covariance * gradient in m->product. */
static double compute_variance(const linear_model *m, const double *gradient)
{
    for (size_t i = 0; i < m->parameter_count; i++)
        m->product[i] = eqf_dot(eqf_get_row(m->covariance, i), gradient, m->parameter_count);
    return fmax(eqf_dot(gradient, m->product, m->parameter_count), 0);
}

/* a - factor * b, valid until the next call. */
static const double *subtract_gradients(const linear_model *m, const double *a, double factor, const double *b)
{
    for (size_t i = 0; i < m->parameter_count; i++)
        m->difference[i] = a[i] - factor * b[i];
    return m->difference;
}

static bool is_zero(const linear_model *m, const double *gradient, double scale)
{
    return eqf_is_consistent_with_zero(get_value(m, gradient), compute_variance(m, gradient), scale);
}

/* After an earlier condition that implies this one, the variance is round-off. */
static void condition_on_zero(const linear_model *m, const double *gradient)
{
    double value = get_value(m, gradient), variance = compute_variance(m, gradient), uncorrelated_variance = 0;
    for (size_t i = 0; i < m->parameter_count; i++)
        uncorrelated_variance += gradient[i] * gradient[i] * EQF_AT(m->covariance, i, i);
    for (size_t i = 0; variance > 1e-9 * uncorrelated_variance && i < m->parameter_count; i++) {
        m->parameters[i] -= m->product[i] * value / variance;
        eqf_add_scaled(eqf_get_row(m->covariance, i), -m->product[i] / variance, m->product, m->parameter_count);
    }
}

/* Adds the term with a zero coefficient if it is absent. */
static eqf_status intern_term(double **gradient, linear_equation *e, const eqf_expr *term, const linear_model *m)
{
    size_t index = eqf_find_model_term(&e->equation, term);
    if (index == e->equation.term_count) {
        EQF_NEW(double, zeros, m->parameter_count, m->arena);
        EQF_PUSH(e->equation.terms, e->equation.term_count, m->arena, (eqf_model_term){.term = term});
        EQF_PUSH(e->gradients, e->gradient_count, m->arena, zeros);
    }
    *gradient = e->gradients[index];
    return EQF_OK;
}

static void remove_zero_terms(linear_equation *e, const linear_model *m)
{
    e->gradient_count = 0;
    for (size_t i = 0; i < e->equation.term_count; i++)
        if (eqf_dot(e->gradients[i], e->gradients[i], m->parameter_count) > 0)
            e->equation.terms[e->gradient_count] = e->equation.terms[i],
            e->gradients[e->gradient_count++] = e->gradients[i];
    e->equation.term_count = e->gradient_count;
}

/* Adds the parameter times `term`, which is in the fields of the search view, to the equation of `field`. */
static eqf_status add_term(const linear_model *m, size_t field, size_t parameter, const eqf_expr *term)
{
    EQF_TRY(eqf_expand_expr(&term, eqf_shift_fields(term, -1, m->data, m->arena), m->arena));
    for (size_t i = 0; i < eqf_count_summands(term); i++) {
        double factor, *gradient;
        EQF_TRY(intern_term(&gradient, &m->equations[field],
                            eqf_split_factor(&factor, eqf_get_summand(term, i), m->arena), m));
        gradient[parameter] += factor;
    }
    return EQF_OK;
}

static size_t get_component_field(const linear_model *m, size_t k)
{
    return eqf_find_string(m->data->variables.fields, m->data->field_count, m->constraint->fields[k]);
}

/* Each vector term has one coefficient, however many components of the curl have estimated it. */
static eqf_status add_vector_term(const linear_model *m, const eqf_vector_candidate *term,
                                  const eqf_candidate *candidate)
{
    const eqf_divergence_constraint *c = m->constraint;
    size_t first = SIZE_MAX, parameter = 0;
    for (const eqf_candidate_equation *e = candidate->equations; e < candidate->equations + candidate->equation_count;
         e++)
        for (size_t i = 0; i < e->term_count; i++, parameter++) {
            if (!e->lhs || !eqf_is_equal_expr(e->terms[i].e, term->curls[e->lhs - c->lhs.curls].e))
                continue;
            first = EQF_MIN(first, parameter);
            memset(m->difference, 0, m->parameter_count * sizeof *m->difference);
            m->difference[first]++, m->difference[parameter]--;
            condition_on_zero(m, m->difference);
        }
    for (size_t k = 0; first != SIZE_MAX && k < c->dimension; k++)
        EQF_TRY(add_term(m, get_component_field(m, k), first, term->components[k]));
    return EQF_OK;
}

static eqf_status build_equations(linear_model *m, const eqf_candidate *candidate)
{
    const eqf_divergence_constraint *c = m->constraint;
    const char *const *names = m->data->variables.fields;
    size_t parameter = 0;
    for (const eqf_candidate_equation *e = candidate->equations; e < candidate->equations + candidate->equation_count;
         parameter += e++->term_count) {
        if (e->lhs || e->known || !e->order || candidate->named_parameter_count)
            continue;
        m->equations[e->field].equation = (eqf_equation){names[e->field], .order = e->order};
        for (size_t i = 0; i < e->term_count; i++)
            EQF_TRY(add_term(m, e->field, parameter + i, e->terms[i].e));
    }
    for (size_t k = 0; c->has_hidden_multiplier && k < c->dimension; k++)
        m->equations[get_component_field(m, k)].equation = (eqf_equation){c->fields[k], .order = 1};
    for (size_t i = 0; i < c->term_count; i++)
        EQF_TRY(add_vector_term(m, &c->terms[i], candidate));
    return EQF_OK;
}

/* Subtracts the multiple of 0 = sum(factors[k] * terms[k]) that leaves the fewest terms. Of equally short forms, it
 * keeps the one that differentiates the equation's own field, which for advection is u*u_x + v*u_y. */
static eqf_status reduce_by_identity(linear_equation *e, const eqf_expr *const *terms, const linear_model *m)
{
    const eqf_divergence_constraint *c = m->constraint;
    double *gradients[EQF_MAX_DIMENSION], scale = 0;
    for (size_t k = 0; k < c->dimension; k++) {
        EQF_TRY(intern_term(&gradients[k], e, terms[k], m));
        scale = fmax(scale, fabs(get_value(m, gradients[k]) / c->factors[k]));
    }
    size_t best = c->dimension, best_cost = SIZE_MAX;
    for (size_t pivot = c->dimension + 1; pivot-- > 0;) { /* the first subtracts nothing */
        size_t cost = 0;
        for (size_t k = 0; k < c->dimension; k++) {
            const double *reduced =
                pivot < c->dimension
                    ? subtract_gradients(m, gradients[k], c->factors[k] / c->factors[pivot], gradients[pivot])
                    : gradients[k];
            if (!is_zero(m, reduced, scale * c->factors[k]))
                cost += c->dimension + (strcmp(c->fields[k], e->equation.field) != 0);
        }
        if (cost < best_cost)
            best = pivot, best_cost = cost;
    }
    for (size_t i = 1; best < c->dimension && i <= c->dimension; i++) {
        size_t k = (best + i) % c->dimension; /* the pivot is last */
        memcpy(gradients[k], subtract_gradients(m, gradients[k], c->factors[k] / c->factors[best], gradients[best]),
               m->parameter_count * sizeof(double));
        if (is_zero(m, gradients[k], scale * c->factors[k])) {
            condition_on_zero(m, gradients[k]);
            memset(gradients[k], 0, m->parameter_count * sizeof(double));
        }
    }
    return EQF_OK;
}

/* If `term` has the factor `symbol`, a derivative of a term of the constraint, reduces by that multiple of it. */
static eqf_status reduce_by_factor(linear_equation *e, const eqf_expr *term, const char *symbol, const linear_model *m)
{
    const eqf_variables *variables = &m->data->variables;
    const eqf_expr *terms[EQF_MAX_DIMENSION] = {0};
    size_t dimension = m->constraint->dimension;
    eqf_jet jet;
    if (!eqf_parse_jet(&jet, symbol, variables))
        return EQF_OK;
    size_t component = eqf_find_string(m->constraint->fields, dimension, variables->fields[jet.field]);
    if (component == dimension || !jet.orders.by_axis[component + 1]--)
        return EQF_OK;
    const eqf_expr *cofactor = eqf_div(term, eqf_symbol(symbol, m->arena), m->arena);
    for (size_t k = 0; k < dimension; k++) {
        eqf_jet other = {get_component_field(m, k), jet.orders};
        other.orders.by_axis[k + 1]++;
        terms[k] = eqf_mul(cofactor, eqf_create_jet_symbol(other, variables, m->arena), m->arena);
    }
    return reduce_by_identity(e, terms, m);
}

static eqf_status reduce_equation(linear_equation *e, const linear_model *m)
{
    for (size_t i = 0, count = e->equation.term_count; m->constraint->dimension && i < count; i++) {
        const eqf_expr *term = e->equation.terms[i].term;
        for (size_t k = 0; k < (term->kind == EQF_PRODUCT ? term->count : 1); k++) {
            const eqf_expr *factor = term->kind == EQF_PRODUCT ? term->args[k] : term;
            if (factor->kind == EQF_SYMBOL)
                EQF_TRY(reduce_by_factor(e, term, factor->name, m));
        }
    }
    remove_zero_terms(e, m);
    return EQF_OK;
}

/* Makes the coefficients equal if all of them agree. */
static void tie_coefficients(double *const *gradients, size_t count, const linear_model *m)
{
    for (size_t k = 1; k < count; k++)
        if (!is_zero(m, subtract_gradients(m, gradients[k], 1, gradients[0]), get_value(m, gradients[0])))
            return;
    for (size_t k = 1; k < count; k++) {
        condition_on_zero(m, subtract_gradients(m, gradients[k], 1, gradients[0]));
        memcpy(gradients[k], gradients[0], m->parameter_count * sizeof(double));
    }
}

static eqf_status tie_vector_terms(const linear_equation *e, const linear_model *m)
{
    eqf_vector_terms groups;
    EQF_TRY(eqf_find_vector_terms(&groups, &e->equation, &m->data->variables, m->arena));
    for (size_t i = 0; i < groups.count; i++) {
        double *gradients[EQF_MAX_DIMENSION];
        for (size_t k = 0; k < groups.dimension; k++)
            gradients[k] = e->gradients[groups.items[i].terms[k]];
        tie_coefficients(gradients, groups.dimension, m);
    }
    return EQF_OK;
}

/* The counterpart in component k of a term of component 0: a gradient moves to axis k, and the differentiated or only
 * field u becomes component k. NULL if there is none. */
static const eqf_expr *find_counterpart(const eqf_expr *term, size_t k, const linear_model *m)
{
    const eqf_variables *variables = &m->data->variables;
    for (size_t i = 0; i < (term->kind == EQF_PRODUCT ? term->count : 1); i++) {
        const eqf_expr *factor = term->kind == EQF_PRODUCT ? term->args[i] : term;
        eqf_jet jet;
        if (factor->kind != EQF_SYMBOL || !eqf_parse_jet(&jet, factor->name, variables) ||
            (factor != term && !eqf_get_total_order(jet.orders)))
            continue;
        if (jet.field == get_component_field(m, 0))
            jet.field = get_component_field(m, k);
        else if (jet.orders.by_axis[1]--)
            jet.orders.by_axis[k + 1]++;
        else
            return NULL;
        return eqf_mul(eqf_div(term, factor, m->arena), eqf_create_jet_symbol(jet, variables, m->arena), m->arena);
    }
    return NULL;
}

/* The equations of the constrained fields are the components of one vector equation. */
static void tie_components(const linear_model *m)
{
    const linear_equation *first = &m->equations[get_component_field(m, 0)];
    for (size_t i = 0; i < first->equation.term_count; i++) {
        double *gradients[EQF_MAX_DIMENSION] = {first->gradients[i]};
        size_t count = 1;
        for (size_t k = 1; k < m->constraint->dimension; k++) {
            const linear_equation *other = &m->equations[get_component_field(m, k)];
            const eqf_expr *term = find_counterpart(first->equation.terms[i].term, k, m);
            size_t index = term ? eqf_find_model_term(&other->equation, term) : SIZE_MAX;
            if (index < other->equation.term_count)
                gradients[count++] = other->gradients[index];
        }
        tie_coefficients(gradients, count, m);
    }
}

static eqf_status append_term(eqf_equation *equation, eqf_model_term term, eqf_arena *arena)
{
    term.term = eqf_copy_expr(term.term, arena);
    EQF_PUSH(equation->terms, equation->term_count, arena, term);
    equation->rhs = eqf_add(equation->rhs, eqf_scale(term.coefficient, term.term, arena), arena);
    return EQF_OK;
}

static size_t find_equation(const eqf_model *model, const char *field)
{
    size_t e = 0;
    while (e < model->equation_count && (!model->equations[e].field || strcmp(model->equations[e].field, field) != 0))
        e++;
    return e;
}

static eqf_status store_equation(eqf_model *model, const linear_equation *e, const linear_model *m, bool has_covariance)
{
    eqf_equation *out = &model->equations[find_equation(model, e->equation.field)];
    out->rhs = eqf_number(0, &model->arena), out->terms = NULL, out->term_count = 0;
    for (size_t i = 0; i < e->equation.term_count; i++)
        EQF_TRY(append_term(out,
                            (eqf_model_term){e->equation.terms[i].term, get_value(m, e->gradients[i]),
                                             has_covariance ? sqrt(compute_variance(m, e->gradients[i])) : NAN},
                            &model->arena));
    return EQF_OK;
}

/* Gives the last component, an input during the search, an equation after those of the others. */
static eqf_status insert_last_component(eqf_model *model, const eqf_divergence_constraint *c)
{
    const char *name = eqf_format(&model->arena, "%s", c->fields[c->dimension - 1]);
    size_t index = find_equation(model, c->fields[c->dimension - 2]) + 1;
    EQF_PUSH(model->equations, model->equation_count, &model->arena, (eqf_equation){0});
    memmove(model->equations + index + 1, model->equations + index,
            (model->equation_count - index - 1) * sizeof *model->equations);
    model->equations[index] = (eqf_equation){name, .order = 1};
    eqf_remove_model_input(model, name);
    return EQF_OK;
}

/* A term that the search has also found, as a correction, has the sum of both coefficients. */
static eqf_status add_known_terms(eqf_equation *equation, const eqf_expr *known, const eqf_candidate *candidate,
                                  const linear_model *m, eqf_arena *arena)
{
    size_t count = candidate->named_parameter_count, first = m->parameter_count - count;
    eqf_equation expanded = {0};
    known = eqf_shift_fields(known, -1, m->data, m->arena);
    EQF_TRY(eqf_expand_into_terms(
        &expanded, &known, 1, candidate->named_parameters, count,
        candidate->covariance.data ? eqf_view_submatrix(m->covariance, first, first, count, count) : (eqf_matrix){0},
        &m->data->variables, m->arena));
    for (const eqf_model_term *term = expanded.terms; term < expanded.terms + expanded.term_count; term++) {
        size_t index = eqf_find_model_term(equation, term->term);
        EQF_TRY(append_term(equation, *term, arena));
        if (index + 1 < equation->term_count)
            equation->terms[index].coefficient += term->coefficient, equation->term_count--;
    }
    return EQF_OK;
}

/* The alternatives and the Pareto front hold the terms of the curl, so they are dropped. */
static eqf_status add_hidden_multiplier(eqf_model *model, const eqf_candidate *candidate, const linear_model *m)
{
    const eqf_divergence_constraint *c = m->constraint;
    const eqf_variables *variables = &m->data->variables;
    const char *name = c->multiplier ? eqf_format(&model->arena, "%s", c->multiplier) : "h1";
    for (int number = 2; eqf_find_string(variables->fields, variables->field_count, name) < variables->field_count;
         number++)
        name = eqf_format(&model->arena, "h%d", number);
    EQF_PUSH(model->hidden.items, model->hidden.count, &model->arena, name);
    for (size_t k = 0; k < c->dimension; k++) {
        eqf_equation *equation = &model->equations[find_equation(model, c->fields[k])];
        if (c->known[k])
            EQF_TRY(add_known_terms(equation, c->known[k], candidate, m, &model->arena));
        const eqf_expr *gradient = eqf_symbol(eqf_format(m->arena, "%s_%c", name, variables->axes[k + 1]), m->arena);
        EQF_TRY(
            append_term(equation, (eqf_model_term){gradient, c->gradient_factor / c->factors[k], 0}, &model->arena));
        equation->alternative_count = 0;
    }
    json_array_clear(json_object_get(model->details, "front"));
    const char *note = eqf_format(m->arena,
                                  "%s is the constraint's Lagrange multiplier, such as pressure over density. It "
                                  "absorbs any force that is a gradient, and simulate --like reconstructs it.",
                                  name);
    return eqf_add_model_notes(model, (eqf_strings){&note, 1});
}

eqf_status eqf_normalize_equations(eqf_model *model, const eqf_candidate *candidate, const eqf_dataset *data,
                                   const eqf_divergence_constraint *constraint)
{
    EQF_SCRATCH(scratch);
    size_t n = eqf_count_candidate_parameters(candidate);
    linear_model m = {data, constraint, .parameter_count = n, .arena = scratch};
    bool has_spline = false; /* the candidate holds its basis functions, which the model must not */
    for (size_t e = 0; e < model->equation_count; e++)
        has_spline |= eqf_find_spline_call(model->equations[e].rhs) != NULL;
    if (data->axis_count < 3 || has_spline)
        return EQF_OK;
    EQF_ALLOC(m.equations, data->field_count, scratch);
    EQF_ALLOC(m.parameters, n, scratch);
    EQF_ALLOC(m.difference, n, scratch);
    EQF_ALLOC(m.product, n, scratch);
    EQF_TRY(eqf_create_matrix(&m.covariance, n, n, scratch));
    if (candidate->covariance.data)
        eqf_copy_matrix(m.covariance, candidate->covariance);
    for (size_t i = 0; i < n; i++)
        m.parameters[i] = *eqf_get_candidate_parameter(candidate, i);
    EQF_TRY(build_equations(&m, candidate));
    for (size_t f = 0; f < data->field_count; f++)
        EQF_TRY(reduce_equation(&m.equations[f], &m));
    for (size_t f = 0; f < data->field_count; f++)
        EQF_TRY(tie_vector_terms(&m.equations[f], &m));
    if (constraint->dimension)
        tie_components(&m);
    if (constraint->has_hidden_multiplier)
        EQF_TRY(insert_last_component(model, constraint));
    for (size_t f = 0; f < data->field_count; f++)
        if (m.equations[f].equation.field)
            EQF_TRY(store_equation(model, &m.equations[f], &m, candidate->covariance.data));
    if (constraint->has_hidden_multiplier)
        EQF_TRY(add_hidden_multiplier(model, candidate, &m));
    EQF_TRY(EQF_CHECK_ARENA(scratch));
    return EQF_CHECK_ARENA(&model->arena);
}
