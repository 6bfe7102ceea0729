#include "api/sweep/ground_truth.h"

#include "expr/neighbors.h"
#include "simulate/method_of_lines.h"

/* A coefficient with a larger relative error does not count as recovered. */
static const double MAX_RELATIVE_ERROR = 0.5;
/* Exponents that differ by more than this belong to different terms. */
static const double EXPONENT_TOLERANCE = 0.01;

static double compute_distance(const eqf_expr *found, const eqf_expr *truth, eqf_arena *arena);

/* Hausdorff distance between the argument sets, since their sort order depends on their coefficients. */
static double compute_unordered_distance(const eqf_expr *found, const eqf_expr *truth, eqf_arena *arena)
{
    double max_distance = 0;
    for (int direction = 0; direction < 2; direction++)
        for (size_t i = 0; i < truth->count && isfinite(max_distance); i++) {
            double min_distance = INFINITY;
            for (size_t k = 0; k < found->count; k++)
                min_distance = fmin(min_distance, compute_distance(found->args[direction ? i : k],
                                                                   truth->args[direction ? k : i], arena));
            max_distance = fmax(max_distance, min_distance);
        }
    return max_distance;
}

static const eqf_expr *split_power(double *exponent, const eqf_expr *e)
{
    bool has_numeric_exponent = e->kind == EQF_POWER && e->args[1]->kind == EQF_NUMBER;
    *exponent = has_numeric_exponent ? e->args[1]->value : 1;
    return has_numeric_exponent ? e->args[0] : e;
}

/* Maximum relative difference between corresponding coefficients, or infinity if the structures differ. */
static double compute_distance(const eqf_expr *found, const eqf_expr *truth, eqf_arena *arena)
{
    double found_factor, true_factor, found_exponent, true_exponent;
    found = split_power(&found_exponent, eqf_split_factor(&found_factor, found, arena));
    truth = split_power(&true_exponent, eqf_split_factor(&true_factor, truth, arena));
    if (fabs(found_exponent - true_exponent) > EXPONENT_TOLERANCE || found->kind != truth->kind ||
        found->count != truth->count || (truth->kind == EQF_SYMBOL && strcmp(found->name, truth->name) != 0) ||
        (truth->kind == EQF_CALL && found->function != truth->function))
        return INFINITY;
    double max_distance = found_factor == true_factor ? 0 : fabs(found_factor / true_factor - 1);
    if (truth->kind == EQF_SUM || truth->kind == EQF_PRODUCT)
        return fmax(max_distance, compute_unordered_distance(found, truth, arena));
    for (size_t i = 0; i < truth->count; i++)
        max_distance = fmax(max_distance, compute_distance(found->args[i], truth->args[i], arena));
    return max_distance;
}

/* A constraint is defined up to a factor: minimizes the distance over the factors that make one term agree. */
static eqf_status compute_scale_free_distance(double *out, const eqf_expr *found, const eqf_expr *truth,
                                              eqf_arena *arena)
{
    *out = INFINITY;
    for (size_t i = 0; i < eqf_count_summands(found); i++)
        for (size_t k = 0; k < eqf_count_summands(truth); k++) {
            double found_factor, true_factor;
            if (!eqf_is_equal_expr(eqf_split_factor(&found_factor, eqf_get_summand(found, i), arena),
                                   eqf_split_factor(&true_factor, eqf_get_summand(truth, k), arena)))
                continue;
            const eqf_expr *scaled;
            EQF_TRY(eqf_expand_expr(&scaled, eqf_scale(true_factor / found_factor, found, arena), arena));
            *out = fmin(*out, compute_distance(scaled, truth, arena));
        }
    return EQF_OK;
}

/* Expanded right-hand sides of a model: as written, and reduced by substituting the closure relations. */
typedef struct {
    const eqf_model *model;
    const eqf_expr **written, **reduced;
    eqf_state_space_model dynamics;
} canonical_model;

static eqf_field_equation find_field_equation(const canonical_model *s, const char *field)
{
    const eqf_variables *variables = &s->dynamics.signature.variables;
    size_t f = field ? eqf_find_string(variables->fields, variables->field_count, field) : variables->field_count;
    return f < variables->field_count ? s->dynamics.equations[f] : (eqf_field_equation){0};
}

static eqf_status canonicalize_model(canonical_model *out, const eqf_model *model, const eqf_variables *variables,
                                     eqf_arena *arena)
{
    out->model = model;
    EQF_ALLOC(out->written, model->equation_count, arena);
    EQF_ALLOC(out->reduced, model->equation_count, arena);
    if (eqf_create_state_space_model(&out->dynamics, model, NULL, model->details, arena) != EQF_OK)
        out->dynamics = (eqf_state_space_model){0}; /* use only the written form */
    for (size_t e = 0; e < model->equation_count; e++) {
        const eqf_equation *equation = &model->equations[e];
        const eqf_expr *rhs = eqf_bind_parameters(equation->rhs, model->parameters, model->parameter_count, arena);
        const eqf_expr *reduced = find_field_equation(out, equation->field).reduced_rhs;
        EQF_TRY(eqf_separate_neighbor_sums(&rhs, rhs, arena));
        reduced = reduced ? reduced : rhs;
        EQF_TRY(eqf_canonicalize_jets(&rhs, rhs, variables, arena));
        EQF_TRY(eqf_canonicalize_jets(&reduced, reduced, variables, arena));
        EQF_TRY(eqf_expand_expr(&out->written[e], rhs, arena));
        EQF_TRY(eqf_expand_expr(&out->reduced[e], reduced, arena));
    }
    return EQF_OK;
}

static eqf_status compute_equation_distance(double *out, const canonical_model *found, size_t f,
                                            const canonical_model *truth, size_t t, eqf_arena *arena)
{
    const eqf_equation *a = &found->model->equations[f], *b = &truth->model->equations[t];
    if (!a->field && !b->field)
        return compute_scale_free_distance(out, found->written[f], truth->written[t], arena);
    *out = INFINITY;
    if (a->field && b->field && a->order == b->order && a->is_discrete == b->is_discrete && !strcmp(a->field, b->field))
        *out = fmin(compute_distance(found->written[f], truth->written[t], arena),
                    compute_distance(found->reduced[f], truth->reduced[t], arena));
    return EQF_OK;
}

static eqf_status compute_lie_derivative(const eqf_expr **out, const eqf_expr *e, const canonical_model *truth,
                                         const eqf_variables *variables, eqf_arena *arena)
{
    EQF_TRY(eqf_compute_total_derivative(&e, e, (eqf_multi_index){{1}}, variables, arena));
    for (size_t t = 0; t < truth->model->equation_count; t++) {
        const char *lhs = eqf_format_lhs(&truth->model->equations[t], arena);
        e = eqf_substitute_symbols(e, &lhs, &truth->reduced[t], 1, arena);
    }
    return eqf_expand_expr(out, e, arena);
}

/* Tests whether the time derivatives of the terms of `invariant` cancel along the true equations. */
static eqf_status is_conserved(bool *out, const eqf_expr *invariant, const canonical_model *truth,
                               const eqf_variables *variables, eqf_arena *arena)
{
    eqf_model_term *parts = NULL;
    size_t count = 0;
    for (size_t i = 0; i < eqf_count_summands(invariant); i++) {
        const eqf_expr *derivative;
        EQF_TRY(compute_lie_derivative(&derivative, eqf_get_summand(invariant, i), truth, variables, arena));
        for (size_t k = 0; k < eqf_count_summands(derivative); k++) {
            eqf_model_term part = {0};
            part.term = eqf_split_factor(&part.coefficient, eqf_get_summand(derivative, k), arena);
            EQF_PUSH(parts, count, arena, part);
        }
    }
    *out = true;
    for (size_t i = 0; i < count; i++) {
        double sum = 0, max_magnitude = 0;
        for (size_t k = 0; k < count; k++)
            if (eqf_is_equal_expr(parts[i].term, parts[k].term)) {
                sum += parts[k].coefficient;
                max_magnitude = fmax(max_magnitude, fabs(parts[k].coefficient));
            }
        *out &= fabs(sum) < MAX_RELATIVE_ERROR * max_magnitude;
    }
    return EQF_OK;
}

/* An extra equation may be implied by the ground truth: a conservation law, or the time derivative of a closure. */
static eqf_status compute_implied_distance(double *out, const canonical_model *found, size_t f,
                                           const canonical_model *truth, const eqf_variables *variables,
                                           eqf_arena *arena)
{
    const eqf_equation *equation = &found->model->equations[f];
    const eqf_expr *closure = find_field_equation(truth, equation->field).closed_form, *derivative;
    bool is_invariant = false;
    if (!equation->field)
        EQF_TRY(is_conserved(&is_invariant, found->written[f], truth, variables, arena));
    *out = is_invariant ? 0 : INFINITY;
    if (closure && equation->order == 1) {
        EQF_TRY(compute_lie_derivative(&derivative, closure, truth, variables, arena));
        *out = compute_distance(found->reduced[f], derivative, arena);
    }
    return EQF_OK;
}

eqf_status eqf_compute_coefficient_error(double *out, const eqf_model *found_model, const eqf_model *true_model,
                                         const eqf_variables *variables)
{
    EQF_SCRATCH(scratch);
    canonical_model found, truth;
    EQF_TRY(canonicalize_model(&found, found_model, variables, scratch));
    EQF_TRY(canonicalize_model(&truth, true_model, variables, scratch));
    EQF_NEW(bool, is_matched, found_model->equation_count, scratch);
    double max_distance = 0;
    for (size_t t = 0; t < true_model->equation_count; t++) {
        double min_distance = INFINITY, distance;
        for (size_t f = 0; f < found_model->equation_count; f++) {
            EQF_TRY(compute_equation_distance(&distance, &found, f, &truth, t, scratch));
            is_matched[f] |= distance < MAX_RELATIVE_ERROR;
            min_distance = fmin(min_distance, distance);
        }
        max_distance = fmax(max_distance, min_distance);
    }
    for (size_t f = 0; max_distance < MAX_RELATIVE_ERROR && f < found_model->equation_count; f++) {
        double distance = 0;
        if (!is_matched[f])
            EQF_TRY(compute_implied_distance(&distance, &found, f, &truth, variables, scratch));
        max_distance = fmax(max_distance, distance);
    }
    *out = max_distance < MAX_RELATIVE_ERROR ? max_distance : NAN;
    return EQF_CHECK_ARENA(scratch);
}
