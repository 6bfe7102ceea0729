/* Expands a right-hand side into terms with numeric coefficients and propagated standard errors. */
#include "model/model.h"

/* A summand: the factors that depend on the parameters alone, and the rest. */
typedef struct {
    const eqf_expr *coefficient, *body;
} factored_term;

static eqf_status collect_factored_terms(factored_term **terms, size_t *count, const eqf_expr *e,
                                         const eqf_variables *variables, eqf_arena *arena)
{
    EQF_TRY(eqf_expand_expr(&e, e, arena));
    for (size_t i = 0; i < eqf_count_summands(e); i++) {
        const eqf_expr *summand = eqf_get_summand(e, i), *body = eqf_number(1, arena);
        for (size_t k = 0; k < (summand->kind == EQF_PRODUCT ? summand->count : 1); k++) {
            const eqf_expr *factor = summand->kind == EQF_PRODUCT ? summand->args[k] : summand;
            body = eqf_has_variable(factor, variables) ? eqf_mul(body, factor, arena) : body;
        }
        size_t k = 0;
        while (k < *count && !eqf_is_equal_expr((*terms)[k].body, body))
            k++;
        if (k == *count)
            EQF_PUSH(*terms, *count, arena, (factored_term){eqf_number(0, arena), body});
        (*terms)[k].coefficient = eqf_add((*terms)[k].coefficient, eqf_div(summand, body, arena), arena);
    }
    return EQF_OK;
}

/* The delta method. The result is NaN unless the variance of every unidentifiable parameter cancels, as in g/l. */
static double propagate_variance(const double *gradient, const eqf_model_parameter *parameters, eqf_matrix covariance)
{
    static const double MAX_UNCANCELLED_FRACTION = 1e-3;
    double variance = 0, unidentifiable_variance = INFINITY;
    for (size_t i = 0; i < covariance.row_count; i++) {
        variance +=
            gradient[i] != 0 ? gradient[i] * eqf_dot(eqf_get_row(covariance, i), gradient, covariance.row_count) : 0;
        if (gradient[i] != 0 && parameters[i].is_unidentifiable)
            unidentifiable_variance =
                fmin(unidentifiable_variance, gradient[i] * gradient[i] * EQF_AT(covariance, i, i));
    }
    return variance < MAX_UNCANCELLED_FRACTION * unidentifiable_variance ? fabs(variance) : NAN;
}

typedef struct {
    const eqf_model_parameter *parameters;
    size_t parameter_count;
    eqf_matrix covariance;
} estimate;

/* Returns the value of a coefficient, and writes its gradient with respect to the parameters. */
static double linearize_coefficient(double *gradient, const eqf_expr *coefficient, const estimate *fit,
                                    eqf_arena *arena)
{
    for (size_t i = 0; i < fit->parameter_count; i++)
        gradient[i] = eqf_bind_parameters(eqf_differentiate_expr(coefficient, fit->parameters[i].name, arena),
                                          fit->parameters, fit->parameter_count, arena)
                          ->value;
    return eqf_bind_parameters(coefficient, fit->parameters, fit->parameter_count, arena)->value;
}

/* The basis function that a term calls, or NULL. */
static const eqf_spline_function *find_basis_function(const factored_term *term)
{
    const eqf_expr *call = eqf_find_spline_call(term->body);
    return call && eqf_get_spline_function(call)->is_basis_function ? eqf_get_spline_function(call) : NULL;
}

/* The term's body, with `function` in place of its basis function. */
static const eqf_expr *replace_basis_function(const factored_term *term, const eqf_spline_function *function,
                                              eqf_arena *arena)
{
    const eqf_expr *call = eqf_find_spline_call(term->body);
    const eqf_function *derivative = eqf_get_spline_derivative(function, eqf_get_spline_function(call)->orders);
    return eqf_replace_subexpression(term->body, call, eqf_call(derivative, call->args, arena), arena);
}

/* Merges the terms with the basis of terms[0] into terms with one spline, which `arena` owns. Each basis function
 * occurs in the same way, as in B(x)*u_xx + B_x(x)*u_x, so the terms like terms[0] give the spline's coefficients. The
 * merged terms replace those of its basis function, and the others become zero. */
static eqf_status merge_basis_terms(factored_term *terms, size_t count, const estimate *fit, eqf_arena *arena,
                                    eqf_arena *scratch)
{
    const eqf_spline_function *first = find_basis_function(terms), *merged;
    const factored_term reference = *terms;
    eqf_spline *spline;
    EQF_CLONE(spline, first->spline, 1, arena);
    spline->name = eqf_format(arena, "%s", spline->name);
    EQF_TRY(eqf_initialize_spline(spline, arena));
    EQF_TRY(eqf_create_spline_function(&merged, spline, arena));
    EQF_NEW_MATRIX(jacobian, spline->coefficient_count, fit->parameter_count, scratch);
    const eqf_expr *reference_body = replace_basis_function(&reference, merged, scratch);
    for (factored_term *term = terms; term < terms + count; term++) {
        const eqf_spline_function *function = find_basis_function(term);
        if (!function || function->spline != first->spline)
            continue;
        size_t index = function->basis_index;
        term->body = replace_basis_function(term, merged, scratch);
        if (eqf_is_equal_expr(term->body, reference_body))
            spline->coefficients[index] =
                linearize_coefficient(eqf_get_row(jacobian, index), term->coefficient, fit, scratch);
        term->coefficient = index == first->basis_index ? eqf_div(term->coefficient, reference.coefficient, scratch)
                                                        : eqf_number(0, scratch);
    }
    if (!fit->covariance.data)
        return EQF_OK;
    EQF_TRY(eqf_create_matrix(&spline->covariance, spline->coefficient_count, spline->coefficient_count, arena));
    return eqf_transform_covariance(
        spline->covariance, jacobian,
        eqf_view_submatrix(fit->covariance, 0, 0, fit->parameter_count, fit->parameter_count), scratch);
}

eqf_status eqf_expand_into_terms(eqf_equation *out, const eqf_expr *const *parts, size_t part_count,
                                 const eqf_model_parameter *parameters, size_t parameter_count, eqf_matrix covariance,
                                 const eqf_variables *variables, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    factored_term *terms = NULL;
    size_t count = 0, n = parameter_count;
    for (size_t i = 0; i < part_count; i++)
        EQF_TRY(collect_factored_terms(&terms, &count, parts[i], variables, scratch));
    out->rhs = eqf_number(0, arena), out->terms = NULL, out->term_count = 0;
    EQF_NEW(double, gradient, n, scratch);
    const estimate fit = {parameters, n, covariance};
    for (size_t k = 0; k < count; k++) {
        if (find_basis_function(&terms[k]))
            EQF_TRY(merge_basis_terms(terms + k, count - k, &fit, arena, scratch));
        double factor;
        const eqf_expr *body =
            eqf_split_factor(&factor, eqf_bind_parameters(terms[k].body, parameters, n, scratch), scratch);
        double value = linearize_coefficient(gradient, terms[k].coefficient, &fit, scratch);
        double variance = !n ? 0 : covariance.data ? propagate_variance(gradient, parameters, covariance) : NAN;
        eqf_model_term term = {eqf_copy_expr(body, arena), factor * value, fabs(factor) * sqrt(variance)};
        if (term.coefficient != 0)
            EQF_PUSH(out->terms, out->term_count, arena, term);
        out->rhs = eqf_add(out->rhs, eqf_scale(term.coefficient, term.term, arena), arena);
    }
    EQF_TRY(EQF_CHECK_ARENA(scratch));
    return EQF_CHECK_ARENA(arena);
}
