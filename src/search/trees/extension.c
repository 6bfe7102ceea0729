#include "search/trees/extension.h"
#include "search/trees/mutation.h"

/* A column's component outside a subspace is round-off below this fraction of its squared norm. */
static const double MIN_ORTHOGONAL_FRACTION = 1e-12;

/* The model with `old` replaced. The replacement equals it where the new constant is at its neutral value. */
typedef struct {
    const eqf_expr *old, *replacement; /* without `old`, the replacement multiplies each term */
    const eqf_expr *call;              /* if not NULL, the site adds the constant to its argument */
    double neutral_value;
    bool takes_summand; /* the constant may multiply one */
} extension_site;

typedef struct {
    const extension_site *site;
    const eqf_simple_term *summand; /* NULL for 1 */
    double cost;
} extension;

typedef struct {
    eqf_tree_model model;
    const eqf_expr *constant;
    extension_site *sites;
    extension *extensions;
    size_t site_count, extension_count;
    const eqf_search_space *space;
    eqf_matrix values; /* workspace for the point values of one site's extensions */
    eqf_arena *arena, *scratch;
} extension_search;

static const eqf_expr *apply_site(const eqf_expr *term, const extension_site *site, eqf_arena *arena)
{
    return site->old ? eqf_replace_subexpression(term, site->old, site->replacement, arena)
                     : eqf_mul(term, site->replacement, arena);
}

/* Frees the exponent of a positive variable in the summand: there alone, and throughout the term, as in a Hill
 * function.
 */
static eqf_status add_exponent_sites(extension_search *s, const eqf_expr *call, const eqf_expr *summand)
{
    for (size_t i = 0; i < eqf_count_factors(summand); i++) {
        const eqf_expr *factor = eqf_get_factor(summand, i);
        bool is_power = factor->kind == EQF_POWER && factor->args[1]->kind == EQF_NUMBER, is_shared = false;
        const eqf_expr *base = is_power ? factor->args[0] : factor;
        if (!eqf_is_positive_variable(base, s->space))
            continue;
        const eqf_expr *power = eqf_pow(base, s->constant, s->arena),
                       *product = eqf_mul(eqf_div(summand, factor, s->arena), power, s->arena);
        double exponent = is_power ? factor->args[1]->value : 1;
        EQF_PUSH(s->sites, s->site_count, s->arena,
                 (extension_site){call, eqf_replace_summand(call, summand, product, s->arena), NULL, exponent, false});
        for (size_t k = 0; k < eqf_count_factors(s->model.terms[0]); k++)
            is_shared |= eqf_is_equal_expr(eqf_get_factor(s->model.terms[0], k), factor);
        if (is_shared)
            EQF_PUSH(s->sites, s->site_count, s->arena, (extension_site){factor, power, NULL, exponent, false});
    }
    return EQF_OK;
}

static eqf_status list_sites(extension_search *s)
{
    eqf_arena *arena = s->arena;
    const eqf_expr *divisor = eqf_pow_number(eqf_add(eqf_number(1, arena), s->constant, arena), -1, arena);
    eqf_expression_list calls = {0};
    for (size_t i = 0; i < s->model.term_count; i++)
        EQF_TRY(eqf_collect_operator_calls(&calls, s->model.terms[i], true, arena));
    EQF_PUSH(s->sites, s->site_count, arena, (extension_site){NULL, divisor, .takes_summand = true});
    for (size_t i = 0; i < calls.count; i++) {
        const eqf_expr *call = calls.items[i], *argument = call->args[0];
        EQF_PUSH(s->sites, s->site_count, arena,
                 (extension_site){call, eqf_replace_argument(call, eqf_add(argument, s->constant, arena), arena), call,
                                  .takes_summand = true});
        for (size_t k = 0; k < eqf_count_summands(argument); k++) {
            const eqf_expr *summand = eqf_get_summand(argument, k);
            if (argument->kind == EQF_SUM && call->kind == EQF_POWER)
                EQF_TRY(add_exponent_sites(s, call, summand));
            if (call->kind == EQF_CALL && argument->kind != EQF_SUM)
                EQF_PUSH(s->sites, s->site_count, arena,
                         (extension_site){call, eqf_replace_argument(call, eqf_mul(summand, divisor, arena), arena),
                                          .takes_summand = true});
        }
    }
    return EQF_OK;
}

/* The model's derivative by the new constant at each site, as point values. */
static eqf_status evaluate_derivatives(eqf_tree_evaluator *out, extension_search *s)
{
    eqf_arena *arena = s->scratch;
    EQF_NEW(const eqf_expr *, derivatives, s->site_count, arena);
    for (size_t k = 0; k < s->site_count; k++) {
        const eqf_expr *summands[EQF_MAX_TREE_TERMS], *neutral = eqf_number(s->sites[k].neutral_value, arena);
        for (size_t i = 0; i < s->model.term_count; i++)
            summands[i] =
                eqf_scale(s->model.coefficients[i], apply_site(s->model.terms[i], &s->sites[k], arena), arena);
        derivatives[k] = eqf_substitute_symbols(
            eqf_differentiate_expr(eqf_sum(summands, s->model.term_count, arena), s->constant->name, arena),
            &s->constant->name, &neutral, 1, arena);
    }
    EQF_TRY(eqf_create_tree_evaluator(out, derivatives, s->site_count, 0, s->space, arena));
    eqf_evaluate_trees(out, s->model.constants, s->space);
    return EQF_OK;
}

/* The site's derivative times a summand is the first-order effect of that extension. */
static eqf_status score_extensions(extension_search *s, const extension_site *site, const double *derivative,
                                   const eqf_subspace *subspace)
{
    EQF_SCRATCH(scratch);
    const eqf_search_space *space = s->space;
    size_t count = 1 + (site->takes_summand ? space->summands.count : 0), rank = subspace->basis.row_count;
    EQF_NEW_MATRIX(columns, count, space->row_count, scratch);
    EQF_NEW_MATRIX(components, count, rank, scratch);
    memcpy(s->values.data, derivative, space->point_count * sizeof(double));
    for (size_t i = 1; i < count; i++)
        eqf_multiply_elementwise(eqf_get_row(s->values, i), derivative, space->summands.items[i - 1].values,
                                 space->point_count);
    EQF_TRY(eqf_project_tree_values(columns, space, eqf_view_submatrix(s->values, 0, 0, count, space->point_count)));
    eqf_multiply_matrices(components, 1, columns, EQF_NO_TRANSPOSE, subspace->basis, EQF_TRANSPOSE, 0);
    eqf_count_tree_operations(space, count * rank * space->row_count / 10);
    for (size_t i = 0; i < count; i++) {
        const double *column = eqf_get_row(columns, i);
        double squared_norm = eqf_dot(column, column, space->row_count),
               orthogonal_part = squared_norm - eqf_dot(eqf_get_row(components, i), eqf_get_row(components, i), rank),
               correlation = eqf_dot(column, subspace->residual, space->row_count);
        if (!(orthogonal_part > MIN_ORTHOGONAL_FRACTION * squared_norm))
            continue;
        const eqf_simple_term *summand = i ? &space->summands.items[i - 1] : NULL;
        double cost = eqf_compute_tree_cost(subspace->chi2 - correlation * correlation / orthogonal_part,
                                            (summand ? summand->length : 0) + !site->call, 0,
                                            eqf_get_degrees_of_freedom(space), space);
        EQF_PUSH(s->extensions, s->extension_count, s->scratch, (extension){site, summand, cost});
    }
    return EQF_OK;
}

/* False if the result is inadmissible. A summand that the argument already has gets the constant as its coefficient. */
static bool apply_extension(eqf_tree_model *out, const extension_search *s, const extension *e, eqf_arena *arena)
{
    extension_site site = *e->site;
    const eqf_expr *summand = e->summand ? e->summand->e : eqf_number(1, arena),
                   *product = eqf_mul(s->constant, summand, arena);
    site.replacement = eqf_replace_subexpression(site.replacement, s->constant, product, arena);
    for (size_t k = 0; site.call && k < eqf_count_summands(site.call->args[0]); k++) {
        const eqf_expr *present = eqf_get_summand(site.call->args[0], k);
        double factor;
        if (eqf_is_equal_expr(eqf_split_factor(&factor, present, arena), summand))
            site.replacement = eqf_replace_summand(site.call, present, product, arena), site.neutral_value = factor;
    }
    *out = s->model;
    out->constants[eqf_get_constant_index(s->constant)] = site.neutral_value;
    for (size_t i = 0; i < out->term_count; i++)
        if (!eqf_is_tree_admissible(out->terms[i] = apply_site(out->terms[i], &site, arena), s->space))
            return false;
    return true;
}

/* To first order a denominator 1 + c*u equals the factor 1 - c*u, as in a gate times its driving force. That adds a
 * term with the same calls. False if the extension is no such denominator. */
static bool apply_as_multiplier(eqf_tree_model *out, const extension_search *s, const extension *e, eqf_arena *arena)
{
    *out = s->model;
    if (e->site->old || !e->summand || out->term_count > 1 || !eqf_get_constant_mask(out->terms[0]))
        return false;
    const eqf_expr *term = eqf_mul(out->terms[0], e->summand->e, arena);
    return eqf_is_tree_admissible(term, s->space) && eqf_add_tree_term(out, term, arena);
}

eqf_status eqf_list_extensions(eqf_tree_model_list *out, size_t max_count, const eqf_tree_model *model,
                               unsigned reserved_mask, const eqf_subspace *subspace, const eqf_search_space *space,
                               eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    int unused = __builtin_ctz(~(reserved_mask | eqf_get_model_constant_mask(model)));
    if (unused >= EQF_MAX_TREE_CONSTANTS || !model->term_count)
        return EQF_OK;
    extension_search s = {*model, eqf_symbol(eqf_tree_constant_names[unused], arena), .space = space, .arena = arena,
                          .scratch = scratch};
    eqf_matrix linearization;
    eqf_subspace extended;
    eqf_tree_evaluator derivatives;
    EQF_TRY(eqf_fit_tree_model(&s.model, &(eqf_tree_fit_options){.subspace = subspace, .linearization = &linearization},
                               space, scratch));
    if (!isfinite(s.model.chi2))
        return EQF_OK;
    EQF_TRY(eqf_extend_subspace(&extended, subspace, linearization, scratch));
    EQF_TRY(list_sites(&s));
    EQF_TRY(evaluate_derivatives(&derivatives, &s));
    EQF_TRY(eqf_create_matrix(&s.values, space->summands.count + 1, space->point_count, scratch));
    for (size_t k = 0; k < s.site_count; k++)
        EQF_TRY(score_extensions(&s, &s.sites[k], derivatives.outputs[k], &extended));
    for (size_t end = out->count + max_count; out->count < end && s.extension_count;) {
        extension *best = s.extensions;
        eqf_tree_model result;
        for (extension *e = s.extensions; e < s.extensions + s.extension_count; e++)
            best = e->cost < best->cost ? e : best;
        if (!(best->cost < INFINITY))
            break;
        best->cost = INFINITY;
        if (apply_extension(&result, &s, best, arena))
            EQF_PUSH(out->items, out->count, arena, result);
        if (apply_as_multiplier(&result, &s, best, arena)) {
            EQF_PUSH(out->items, out->count, arena, result);
            end++;
        }
    }
    return EQF_OK;
}
