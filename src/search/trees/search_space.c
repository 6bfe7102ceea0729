#include "search/trees/search_space.h"
#include "likelihood/likelihood.h"

#include <gsl/gsl_statistics_double.h>

enum { MAX_DEPTH = 3, MAX_DEFAULT_BASE_SIZE = 60, MAX_SUMMANDS = 96, MAX_COFACTORS = 48 };
/* Round-off error of chi2, relative to the target's squared norm. */
static const double MIN_ERROR_FLOOR = 1e-13;
/* Noise alone carries a signal that tends to zero across it by less. */
static const double MIN_CROSSING_RATIO = 0.02;
static const double LARGE_EXCESS_CHI2 = 1000;

eqf_status eqf_project_tree_values(eqf_matrix out, const eqf_search_space *space, eqf_matrix values)
{
    const eqf_tree_problem *problem = space->problem;
    eqf_count_tree_operations(space, (problem->project_values ? 3 : 1) * values.row_count * space->point_count);
    if (problem->project_values)
        return problem->project_values(problem->projection_context, out, values);
    eqf_copy_matrix(out, values);
    for (size_t i = 0; problem->weights && i < values.row_count; i++)
        eqf_multiply_elementwise(eqf_get_row(out, i), eqf_get_row(out, i), problem->weights, space->row_count);
    return EQF_OK;
}

size_t eqf_find_base_term(const eqf_search_space *space, const eqf_expr *e)
{
    size_t index = 0;
    while (index < space->base_columns.row_count &&
           !(space->base_terms[index]->hash == e->hash && eqf_is_equal_expr(space->base_terms[index], e)))
        index++;
    return index;
}

unsigned eqf_get_tree_term_mask(const eqf_tree_model *model, const eqf_search_space *space)
{
    unsigned mask = 0;
    for (size_t i = 0; i < model->term_count; i++)
        mask |= (unsigned)(eqf_find_base_term(space, model->terms[i]) == space->base_columns.row_count) << i;
    return mask;
}

static bool is_call_of(const eqf_expr *e, const char *name)
{
    return e->kind == EQF_CALL && !strcmp(e->function->name, name);
}

static const eqf_expr *get_base(const eqf_expr *factor)
{
    return factor->kind == EQF_POWER ? factor->args[0] : factor;
}

static bool has_negative_exponent(const eqf_expr *e)
{
    return e->kind == EQF_POWER && e->args[1]->kind == EQF_NUMBER && e->args[1]->value < 0;
}

/* Whether each summand has a power of `base` as a factor. */
static bool is_common_factor(const eqf_expr *base, const eqf_expr *sum)
{
    for (size_t i = 0; i < sum->count; i++) {
        bool is_factor = false;
        for (size_t k = 0; k < eqf_count_factors(sum->args[i]); k++)
            is_factor |= eqf_is_equal_expr(get_base(eqf_get_factor(sum->args[i], k)), base);
        if (!is_factor)
            return false;
    }
    return true;
}

/* Whether a homogeneous operator's argument has a common factor, or is a denominator with a fraction in it. */
static bool is_reducible(const eqf_expr *call)
{
    const eqf_expr *sum = call->args[0];
    for (size_t i = 0; sum->kind == EQF_SUM && i < sum->count; i++)
        for (size_t k = 0; k < eqf_count_factors(sum->args[i]); k++) {
            const eqf_expr *factor = eqf_get_factor(sum->args[i], k);
            if ((has_negative_exponent(call) && has_negative_exponent(factor)) ||
                (!i && is_common_factor(get_base(factor), sum)))
                return true;
        }
    return false;
}

/* `forbidden_flags` are those that no variable in e may have. */
static bool is_subtree_admissible(const eqf_expr *e, unsigned forbidden_flags, int depth, const eqf_search_space *space)
{
    if (e->kind == EQF_NUMBER)
        return isfinite(e->value);
    if (e->kind == EQF_SYMBOL) {
        size_t index = eqf_find_string(space->symbols.items, space->symbols.count, e->name);
        return index < EQF_MAX_TREE_CONSTANTS ||
               (index < space->symbols.count &&
                !(space->problem->variables[index - EQF_MAX_TREE_CONSTANTS].flags & forbidden_flags));
    }
    if ((e->kind == EQF_POWER && (e->args[0]->kind == EQF_POWER || is_call_of(e->args[0], "exp"))) ||
        (e->kind == EQF_SUM && !depth && eqf_get_constant_mask(e)))
        return false; /* it has a simpler spelling */
    if (eqf_is_operator_call(e)) {
        const eqf_tree_operator *op = eqf_find_tree_operator(&space->operators, e);
        if (!op || ++depth > MAX_DEPTH || !eqf_has_variable(e->args[0], &space->signature) ||
            (op->traits & EQF_OPERATOR_HOMOGENEOUS && is_reducible(e)))
            return false;
        if (is_call_of(e, "sign") && eqf_get_constant_mask(e) && strlen(space->signature.axes) == 1)
            return false; /* its constants have no gradient: see search/switches.c */
        forbidden_flags |= EQF_TREE_FACTOR_ONLY | (op->traits & EQF_OPERATOR_HOMOGENEOUS ? 0 : EQF_TREE_HAS_UNIT) |
                           (op->traits & EQF_OPERATOR_PERIODIC ? EQF_TREE_NOT_ANGLE : 0);
    }
    for (size_t i = 0; e->kind == EQF_PRODUCT && i < e->count; i++)
        if (eqf_get_constant_index(e->args[i]) >= 0)
            forbidden_flags &= ~(unsigned)EQF_TREE_HAS_UNIT;
    for (size_t i = 0; i < e->count; i++)
        if (!is_subtree_admissible(e->args[i], forbidden_flags, depth, space))
            return false;
    return true;
}

bool eqf_is_tree_admissible(const eqf_expr *term, const eqf_search_space *space)
{
    const eqf_tree_problem *problem = space->problem;
    return eqf_find_base_term(space, term) < space->base_columns.row_count ||
           (is_subtree_admissible(term, 0, 0, space) &&
            (!problem->is_term_allowed || problem->is_term_allowed(problem->context, term)));
}

bool eqf_is_positive_variable(const eqf_expr *e, const eqf_search_space *space)
{
    for (size_t i = 0; e->kind == EQF_SYMBOL && i < space->summands.count; i++)
        if (eqf_is_equal_expr(space->summands.items[i].e, e))
            return space->summands.items[i].min > 0;
    return false;
}

static eqf_status collect_checked_arguments(eqf_expression_list *outputs, eqf_tree_evaluator *evaluator,
                                            const eqf_expr *e, eqf_arena *arena)
{
    bool is_nonsmooth = is_call_of(e, "abs") || is_call_of(e, "sign");
    if (has_negative_exponent(e) || is_nonsmooth) {
        size_t count = outputs->count - evaluator->expression_count;
        EQF_PUSH(evaluator->must_cross_zero, count, arena, is_nonsmooth);
        EQF_PUSH(outputs->items, outputs->count, arena, e->args[0]);
    }
    for (size_t i = 0; i < e->count; i++)
        if (e->args[i]->count)
            EQF_TRY(collect_checked_arguments(outputs, evaluator, e->args[i], arena));
    return EQF_OK;
}

eqf_status eqf_create_tree_evaluator(eqf_tree_evaluator *out, const eqf_expr *const *expressions, size_t count,
                                     size_t checked_count, const eqf_search_space *space, eqf_arena *arena)
{
    enum { COMPILATION_OPERATIONS = 8000 };
    eqf_expression_list outputs = {0};
    *out = (eqf_tree_evaluator){.expression_count = count};
    for (size_t i = 0; i < count; i++)
        EQF_PUSH(outputs.items, outputs.count, arena, expressions[i]);
    for (size_t i = 0; i < checked_count; i++)
        EQF_TRY(collect_checked_arguments(&outputs, out, expressions[i], arena));
    EQF_TRY(eqf_compile_program(&out->program, outputs.items, outputs.count, space->symbols.items, space->symbols.count,
                                arena));
    EQF_TRY(eqf_create_program_workspace(&out->workspace, out->program, arena));
    EQF_TRY(eqf_create_matrix(&out->values, outputs.count, space->point_count, arena));
    EQF_ALLOC(out->outputs, outputs.count, arena);
    EQF_ALLOC(out->operands, space->symbols.count, arena);
    for (size_t i = 0; i < outputs.count; i++)
        out->outputs[i] = eqf_get_row(out->values, i);
    for (size_t i = 0; i < space->problem->variable_count; i++)
        out->operands[EQF_MAX_TREE_CONSTANTS + i].values = space->problem->variables[i].values;
    eqf_count_tree_operations(space, COMPILATION_OPERATIONS * count);
    return EQF_OK;
}

/* The extent of the values on the side of zero where it is smaller, over that on the other; negative if there is none.
 */
EQF_VECTOR_CLONES static double compute_crossing_ratio(const double *values, size_t count)
{
    double low = INFINITY, high = -INFINITY;
#pragma omp simd reduction(min : low) reduction(max : high)
    for (size_t i = 0; i < count; i++)
        low = values[i] < low ? values[i] : low, high = values[i] > high ? values[i] : high;
    return fmin(-low, high) / fmax(-low, high);
}

bool eqf_evaluate_trees(const eqf_tree_evaluator *evaluator, const double *constants, const eqf_search_space *space)
{
    for (size_t k = 0; k < EQF_MAX_TREE_CONSTANTS; k++)
        evaluator->operands[k] = (eqf_operand){constants + k, true};
    eqf_evaluate_program(evaluator->outputs, evaluator->program, evaluator->operands, space->point_count,
                         evaluator->workspace);
    eqf_count_tree_operations(space, 3 * evaluator->expression_count * space->point_count);
    for (size_t i = evaluator->expression_count; i < evaluator->values.row_count; i++) {
        double ratio = compute_crossing_ratio(evaluator->outputs[i], space->point_count);
        if (evaluator->must_cross_zero[i - evaluator->expression_count] ? !(ratio > MIN_CROSSING_RATIO) : ratio > 0)
            return false;
    }
    return true;
}

double eqf_get_degrees_of_freedom(const eqf_search_space *space)
{
    return space->noise_chi2 > 0 ? fmin(EQF_MISFIT_DEGREES_OF_FREEDOM, (double)space->row_count)
                                 : (double)space->row_count;
}

/* Each constant's contribution to the Occam factor. */
double eqf_compute_parameter_cost(double chi2, const eqf_search_space *space)
{
    double row_count = (double)space->row_count;
    return log(fmax(space->null_chi2 / fmax(chi2 / row_count, space->variance), row_count));
}

double eqf_compute_tree_cost(double chi2, double length, size_t parameter_count, double degrees_of_freedom,
                             const eqf_search_space *space)
{
    if (!isfinite(chi2))
        return INFINITY;
    chi2 = fmax(chi2, space->min_chi2);
    double excess = fmax(chi2 - space->noise_chi2, 0) / space->variance;
    double deviance = space->noise_chi2 > 0 ? fmin(chi2, space->noise_chi2) / space->variance +
                                                  degrees_of_freedom * log1p(excess / degrees_of_freedom)
                                            : degrees_of_freedom * log(chi2);
    /* Among the many long terms, some imitate any smooth misfit. So length counts twice while the misfit is large. */
    double length_weight = space->noise_chi2 > 0 ? 1 + excess / (excess + LARGE_EXCESS_CHI2) : 1;
    return deviance + 2 * length_weight * length + (double)parameter_count * eqf_compute_parameter_cost(chi2, space);
}

double eqf_compute_effective_variance(double chi2, const eqf_search_space *space)
{
    return space->variance + fmax(chi2 - space->noise_chi2, 0) / eqf_get_degrees_of_freedom(space);
}

void eqf_update_tree_cost(eqf_tree_model *model, const eqf_search_space *space)
{
    model->length = -eqf_compute_repetition_saving(model->terms, model->term_count, space->grammar, &space->signature);
    for (size_t i = 0; i < model->term_count; i++) {
        size_t index = eqf_find_base_term(space, model->terms[i]);
        model->length += index < space->base_columns.row_count
                             ? space->base_lengths[index]
                             : eqf_compute_term_length(model->terms[i], space->grammar, &space->signature);
    }
    model->cost = eqf_compute_tree_cost(model->chi2, model->length, eqf_count_tree_parameters(model),
                                        eqf_get_degrees_of_freedom(space), space);
}

/* The monomials up to `degree` in the variables without `excluded_flags`, by degree. A degree above 1 that would exceed
 * max_count monomials is omitted. */
static eqf_status list_monomials(eqf_expression_list *out, int degree, size_t max_count, unsigned excluded_flags,
                                 const eqf_tree_problem *problem, eqf_arena *arena)
{
    size_t *last_variables = NULL, count = 0;
    *out = (eqf_expression_list){0};
    EQF_PUSH(out->items, out->count, arena, eqf_number(1, arena));
    EQF_PUSH(last_variables, count, arena, 0);
    for (size_t first = 0, end = 1; degree-- > 0 && out->count == end; first = end, end = count) {
        for (size_t i = first; i < end; i++)
            for (size_t v = last_variables[i]; v < problem->variable_count; v++)
                if (!(problem->variables[v].flags & excluded_flags) && (!first || count <= max_count)) {
                    const eqf_expr *monomial =
                        eqf_mul(out->items[i], eqf_symbol(problem->variables[v].name, arena), arena);
                    EQF_PUSH(out->items, out->count, arena, monomial);
                    EQF_PUSH(last_variables, count, arena, v);
                }
        if (first && count > max_count) {
            out->count = end;
            break;
        }
    }
    return EQF_OK;
}

/* Appends e in order of length, unless it is present, inadmissible or not finite. */
static eqf_status add_simple_term(eqf_simple_term_list *list, const eqf_expr *e, const eqf_search_space *space,
                                  eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    static const double constants[EQF_MAX_TREE_CONSTANTS] = {0};
    eqf_tree_evaluator evaluator;
    for (size_t i = 0; i < list->count; i++)
        if (eqf_is_equal_expr(list->items[i].e, e))
            return EQF_OK;
    if (!is_subtree_admissible(e, 0, 0, space))
        return EQF_OK;
    EQF_TRY(eqf_create_tree_evaluator(&evaluator, &e, 1, 1, space, scratch));
    if (!eqf_evaluate_trees(&evaluator, constants, space))
        return EQF_OK;
    const double *values = evaluator.outputs[0];
    double mean = 0, mean_square = eqf_dot(values, values, space->point_count) / (double)space->point_count;
    for (size_t i = 0; i < space->point_count; i++)
        mean += values[i] / (double)space->point_count;
    eqf_simple_term term = {e, .length = eqf_compute_term_length(e, space->grammar, &space->signature),
                            .stddev = sqrt(mean_square - mean * mean), .rms = sqrt(mean_square)};
    if (e->kind != EQF_NUMBER && !(term.stddev > 0 && isfinite(term.stddev)))
        return EQF_OK;
    gsl_stats_minmax(&term.min, &term.max, values, 1, space->point_count);
    EQF_CLONE(term.values, values, space->point_count, arena);
    double *sorted = evaluator.outputs[0];
    term.quantile_range =
        eqf_compute_quantile(sorted, space->point_count, 0.5) - eqf_compute_quantile(sorted, space->point_count, 0.1);
    term.quantile_range = fmax(term.quantile_range, 0.05 * term.stddev);
    size_t index = list->count;
    EQF_PUSH(list->items, list->count, arena, term);
    for (; index && list->items[index - 1].length > term.length; index--)
        list->items[index] = list->items[index - 1];
    list->items[index] = term;
    return EQF_OK;
}

/* Products of two variables, and the powers and the operators of one that need no constant. */
static eqf_status list_summands(eqf_search_space *space, eqf_arena *arena)
{
    eqf_expression_list monomials;
    EQF_TRY(list_monomials(&monomials, 2, MAX_SUMMANDS / 2, EQF_TREE_FACTOR_ONLY, space->problem, arena));
    for (size_t i = 1; i < monomials.count; i++) {
        const eqf_expr *e = monomials.items[i];
        EQF_TRY(add_simple_term(&space->summands, e, space, arena));
        if (e->kind != EQF_SYMBOL)
            continue;
        const eqf_expr *cosine = eqf_call_builtin("cos", e, arena), *others[] = {eqf_pow_number(e, 2, arena),
                                                                                 eqf_pow_number(e, 3, arena),
                                                                                 eqf_pow_number(e, 4, arena),
                                                                                 eqf_pow_number(e, -1, arena),
                                                                                 eqf_call_builtin("abs", e, arena),
                                                                                 eqf_call_builtin("sin", e, arena),
                                                                                 cosine,
                                                                                 eqf_pow_number(cosine, 2, arena)};
        for (size_t k = 0; k < EQF_COUNT(others); k++)
            EQF_TRY(add_simple_term(&space->summands, others[k], space, arena));
    }
    space->summands.count = EQF_MIN(space->summands.count, MAX_SUMMANDS);
    return EQF_OK;
}

static eqf_status list_cofactors(eqf_search_space *space, eqf_arena *arena)
{
    eqf_expression_list monomials;
    EQF_TRY(list_monomials(&monomials, 1, 0, 0, space->problem, arena));
    for (size_t i = 0; i < monomials.count; i++)
        EQF_TRY(add_simple_term(&space->cofactors, monomials.items[i], space, arena));
    for (size_t i = 0; i < space->base_columns.row_count && space->cofactors.count < MAX_COFACTORS; i++)
        if (space->base_terms[i]->kind != EQF_SUM)
            EQF_TRY(add_simple_term(&space->cofactors, space->base_terms[i], space, arena));
    return EQF_OK;
}

static eqf_status create_base(eqf_search_space *space, eqf_arena *arena)
{
    const eqf_tree_problem *problem = space->problem;
    eqf_expression_list terms = {(const eqf_expr **)problem->base_terms, problem->base_count};
    if (!problem->base_terms)
        EQF_TRY(list_monomials(&terms, 3, MAX_DEFAULT_BASE_SIZE, 0, problem, arena));
    space->base_terms = terms.items, space->base_columns = problem->base_columns;
    if (!space->base_columns.data) {
        EQF_SCRATCH(scratch);
        eqf_tree_evaluator evaluator;
        EQF_TRY(eqf_create_tree_evaluator(&evaluator, terms.items, terms.count, 0, space, scratch));
        eqf_evaluate_trees(&evaluator, (const double[EQF_MAX_TREE_CONSTANTS]){0}, space);
        EQF_TRY(eqf_create_matrix(&space->base_columns, terms.count, space->row_count, arena));
        EQF_TRY(eqf_project_tree_values(space->base_columns, space, evaluator.values));
    }
    EQF_ALLOC(space->base_lengths, terms.count, arena);
    for (size_t i = 0; i < terms.count; i++)
        space->base_lengths[i] = eqf_compute_term_length(terms.items[i], space->grammar, &space->signature);
    EQF_TRY(eqf_create_matrix(&space->base_gram, terms.count, terms.count, arena));
    eqf_compute_gram(space->base_gram, space->base_columns, EQF_NO_TRANSPOSE, 0);
    return EQF_OK;
}

static eqf_status whiten_target(eqf_search_space *space, eqf_arena *arena)
{
    const eqf_tree_problem *problem = space->problem;
    double *target, row_count = (double)space->row_count;
    EQF_CLONE(target, problem->target, space->row_count, arena);
    if (problem->weights && !problem->project_values)
        eqf_multiply_elementwise(target, target, problem->weights, space->row_count);
    space->target = target;
    space->null_chi2 = eqf_dot(target, target, space->row_count);
    if (!isfinite(space->null_chi2))
        return EQF_FAIL(EQF_NUMERICAL, "the weighted target has squared norm %g; expected a finite value",
                        space->null_chi2);
    space->min_chi2 = fmax(problem->error_floor, MIN_ERROR_FLOOR) * space->null_chi2;
    space->variance = fmax(space->min_chi2 / row_count,
                           problem->variance_ratio > 0 ? problem->variance_ratio : problem->is_variance_known);
    space->noise_chi2 = problem->is_variance_known ? space->variance * eqf_compute_chi2_threshold(row_count) : 0;
    return EQF_OK;
}

eqf_status eqf_create_search_space(eqf_search_space *out, const eqf_tree_problem *problem, eqf_arena *arena)
{
    *out = (eqf_search_space){problem, .point_count = problem->point_count,
                              .row_count = problem->project_values ? problem->row_count : problem->point_count};
    EQF_ALLOC(out->operation_count, 1, arena);
    EQF_TRY(eqf_load_grammar(&out->grammar));
    EQF_TRY(eqf_list_tree_operators(&out->operators, problem->operators, out->grammar, arena));
    for (size_t i = 0; i < EQF_MAX_TREE_CONSTANTS + problem->variable_count; i++)
        EQF_PUSH(out->symbols.items, out->symbols.count, arena,
                 i < EQF_MAX_TREE_CONSTANTS ? eqf_tree_constant_names[i]
                                            : problem->variables[i - EQF_MAX_TREE_CONSTANTS].name);
    out->signature = problem->signature
                         ? *problem->signature
                         : (eqf_variables){out->symbols.items + EQF_MAX_TREE_CONSTANTS, problem->variable_count, "t"};
    EQF_TRY(whiten_target(out, arena));
    EQF_TRY(create_base(out, arena));
    EQF_TRY(list_summands(out, arena));
    EQF_TRY(list_cofactors(out, arena));
    return EQF_CHECK_ARENA(arena);
}
