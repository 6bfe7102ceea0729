#include "search/trees/weak_trees.h"
#include "search/growth/methods.h"
#include "search/growth/monomials.h"
#include "search/growth/periodogram.h"
#include "search/growth/structure_search.h"
#include "weakform/units.h"

#include <float.h>

/* The unexplained fraction below which equations of a lower order leave no room for a higher one. */
static const double MAX_LOWER_ORDER_MISFIT = 0.05;

static eqf_status project_values(const void *context, eqf_matrix out, eqf_matrix values)
{
    return eqf_project_screening_values(out, context, values);
}

static bool is_term_allowed(const void *context, const eqf_expr *e)
{
    const eqf_screening_problem *screening = context;
    const eqf_search_task *task = screening->task;
    EQF_SCRATCH(scratch);
    eqf_term term = {.e = e};
    if (task->options->forbid && eqf_expand_expr(&term.e, e, scratch) != EQF_OK)
        return false;
    eqf_dictionary allowed = {&term, 1};
    return (task->data->axis_count == 1 || eqf_is_derivative_order_supported(e, &task->data->variables)) &&
           !eqf_is_known_term(screening->template_equation, &term) &&
           eqf_remove_forbidden_terms(&allowed, task->options->forbid, &task->data->variables) == EQF_OK &&
           allowed.count;
}

/* The smooth fit gives higher derivatives too noisily for a nonlinear function. */
static unsigned get_jet_flags(eqf_jet jet, const eqf_dataset *data)
{
    const char *unit = data->fields[jet.field].unit;
    int order = eqf_get_total_order(jet.orders);
    bool has_unit = !eqf_may_be_angle(unit) || (order && unit);
    return (has_unit ? EQF_TREE_HAS_UNIT | EQF_TREE_NOT_ANGLE : 0) |
           (eqf_get_spatial_order(jet.orders) > (data->axis_count == 2) ? EQF_TREE_FACTOR_ONLY : 0);
}

static eqf_status add_variable(eqf_tree_problem *problem, const char *name, unsigned flags,
                               const eqf_screening_problem *screening, eqf_arena *arena)
{
    const eqf_dataset *data = screening->task->data;
    eqf_tree_variable variable = {name, .flags = flags}, *variables = (eqf_tree_variable *)problem->variables;
    size_t field = eqf_find_string(data->variables.fields, data->field_count, name);
    EQF_TRY(eqf_get_subsample_values(&variable.values, screening->samples, name));
    if (field < data->field_count && data->fields[field].offset != 0) {
        EQF_NEW(double, values, problem->point_count, arena);
        for (size_t i = 0; i < problem->point_count; i++)
            values[i] = variable.values[i] + data->fields[field].offset;
        variable.values = values;
    }
    EQF_PUSH(variables, problem->variable_count, arena, variable);
    problem->variables = variables;
    return EQF_OK;
}

eqf_status eqf_create_weak_tree_problem(eqf_tree_problem *out, const eqf_screening_problem *screening, bool has_time,
                                        eqf_strings factors, eqf_arena *arena)
{
    const eqf_dataset *data = screening->task->data;
    EQF_NEW(const eqf_expr *, base_terms, screening->base.count, arena);
    for (size_t i = 0; i < screening->base.count; i++)
        base_terms[i] = eqf_shift_fields(screening->base.terms[i].e, -1, data, arena);
    *out = (eqf_tree_problem){
        .point_count = screening->samples->point_count,
        .target = screening->target,
        .is_variance_known = true,
        .project_values = project_values,
        .projection_context = screening,
        .row_count = screening->row_count,
        .variance_ratio = data->axis_count == 1 ? fmax(eqf_get_relative_noise_variance(data), DBL_MIN) : 0,
        .error_floor = screening->samples->error_floor,
        .base_terms = base_terms,
        .base_count = screening->base.count,
        .base_columns = eqf_view_submatrix(screening->columns, 0, 0, screening->base.count, screening->row_count),
        .signature = &data->variables,
        .is_term_allowed = is_term_allowed,
        .context = screening,
    };
    EQF_TRY(eqf_read_dictionary_operators(&out->operators, screening->task->options->dictionary, arena));
    for (size_t i = 0; i < screening->inputs.count; i++) {
        eqf_jet jet;
        eqf_parse_jet(&jet, screening->inputs.items[i], &data->variables);
        EQF_TRY(add_variable(out, screening->inputs.items[i], get_jet_flags(jet, data), screening, arena));
    }
    for (size_t a = !(has_time && eqf_has_enough_snapshots(data)); a < data->axis_count; a++)
        EQF_TRY(add_variable(out, eqf_format(arena, "%c", data->variables.axes[a]),
                             eqf_may_be_angle(data->axis_units[a]) ? 0 : EQF_TREE_HAS_UNIT, screening, arena));
    for (size_t i = 0; i < factors.count; i++)
        EQF_TRY(add_variable(out, factors.items[i], EQF_TREE_FACTOR_ONLY, screening, arena));
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_add_coordinate_terms(eqf_screening_problem *screening)
{
    const eqf_search_task *task = screening->task;
    eqf_dictionary base = {0};
    if (task->data->axis_count != 2)
        return EQF_OK;
    const eqf_expr *coordinate = eqf_symbol(eqf_format(task->arena, "%c", task->data->variables.axes[1]), task->arena);
    for (size_t i = 0; i < screening->base.count; i++)
        EQF_TRY(eqf_add_dictionary_term(&base, screening->base.terms[i], screening->arena));
    for (const eqf_term *linear = screening->base.terms; linear < screening->base.terms + screening->base.count;
         linear++)
        for (int power = 1; power <= 2 && linear->e->kind == EQF_SYMBOL; power++) {
            eqf_term term;
            EQF_TRY(eqf_create_term(&term,
                                    eqf_mul(linear->e, eqf_pow_number(coordinate, power, task->arena), task->arena),
                                    &task->data->variables, task->arena));
            if (is_term_allowed(screening, term.e))
                EQF_TRY(eqf_add_dictionary_term(&base, term, screening->arena));
        }
    return eqf_set_screening_base(screening, &base);
}

eqf_status eqf_append_trial_as_tree(eqf_tree_model_list *models, const eqf_candidate *trial,
                                    const eqf_screening_problem *screening)
{
    eqf_arena *arena = screening->arena;
    eqf_tree_model model = {.term_count = trial->equations->term_count};
    const char *names[EQF_MAX_TREE_CONSTANTS];
    const eqf_expr *symbols[EQF_MAX_TREE_CONSTANTS];
    if (model.term_count > EQF_MAX_TREE_TERMS || trial->named_parameter_count > EQF_MAX_TREE_CONSTANTS)
        return EQF_OK;
    for (size_t k = 0; k < trial->named_parameter_count; k++) {
        names[k] = trial->named_parameters[k].name, model.constants[k] = trial->named_parameters[k].value;
        symbols[k] = eqf_symbol(eqf_tree_constant_names[k], arena);
    }
    for (size_t i = 0; i < model.term_count; i++)
        model.terms[i] = eqf_shift_fields(
            eqf_substitute_symbols(trial->equations->terms[i].e, names, symbols, trial->named_parameter_count, arena),
            -1, screening->task->data, arena);
    EQF_PUSH(models->items, models->count, arena, model);
    return EQF_OK;
}

/* Adds to each constant's key a hash of its position in e. */
static void accumulate_position_keys(uint64_t *keys, const eqf_expr *e, uint64_t position)
{
    position = position * 0x9e3779b97f4a7c15U + eqf_hash_tree(e);
    if (eqf_get_constant_index(e) >= 0)
        keys[eqf_get_constant_index(e)] += position;
    for (size_t i = 0; i < e->count; i++)
        accumulate_position_keys(keys, e->args[i], position);
}

eqf_status eqf_build_tree_trial(eqf_candidate *out, const eqf_tree_model *model, const eqf_screening_problem *screening)
{
    eqf_arena *arena = screening->arena;
    const eqf_dataset *data = screening->task->data;
    const eqf_expr *symbols[EQF_MAX_TREE_CONSTANTS];
    eqf_model_parameter parameters[EQF_MAX_TREE_CONSTANTS];
    uint64_t keys[EQF_MAX_TREE_CONSTANTS] = {0};
    unsigned mask = eqf_get_model_constant_mask(model);
    for (size_t i = 0; i < model->term_count; i++)
        accumulate_position_keys(keys, model->terms[i], 0);
    for (size_t k = 0; k < EQF_MAX_TREE_CONSTANTS; k++) {
        size_t rank = 0;
        if (!(mask >> k & 1))
            continue;
        for (size_t j = 0; j < EQF_MAX_TREE_CONSTANTS; j++)
            rank += mask >> j & 1 && (keys[j] < keys[k] || (keys[j] == keys[k] && j < k));
        parameters[rank] = (eqf_model_parameter){eqf_name_inner_constant(rank, screening), model->constants[k],
                                                 .lower_bound = -INFINITY, .upper_bound = INFINITY};
        symbols[k] = eqf_symbol(parameters[rank].name, arena);
    }
    eqf_term terms[EQF_MAX_TREE_TERMS];
    for (size_t i = 0; i < model->term_count; i++) {
        const eqf_expr *e =
            eqf_shift_fields(eqf_replace_tree_constants(model->terms[i], symbols, arena), 1, data, arena);
        size_t index = eqf_find_dictionary_term(&screening->base, e);
        if (index < screening->base.count)
            terms[i] = screening->base.terms[index];
        else
            EQF_TRY(eqf_create_term(&terms[i], e, &data->variables, arena));
    }
    eqf_candidate_equation equation = *screening->template_equation;
    equation.terms = terms, equation.coefficients = (double *)model->coefficients,
    equation.term_count = model->term_count;
    return eqf_create_trial(out, &equation, parameters, (size_t)__builtin_popcount(mask), screening);
}

eqf_status eqf_convert_tree_to_trial(eqf_candidate *out, const eqf_tree_model *model,
                                     const eqf_screening_problem *screening)
{
    EQF_TRY(eqf_build_tree_trial(out, model, screening));
    return eqf_fit_trial(out, NULL, screening, 0);
}

static eqf_status append_axis_sinusoids(eqf_tree_model_list *models, const eqf_tree_variable *axis,
                                        const eqf_screening_problem *screening)
{
    enum { MAX_SINUSOIDS = 8 };
    eqf_arena *arena = screening->arena;
    eqf_model_parameter frequency = {.name = eqf_tree_constant_names[0]};
    eqf_parametric_term_set term_set = {
        .parameters = &frequency, .parameter_count = 1, .parent = &screening->incumbent};
    const eqf_expr *phase = eqf_mul(eqf_symbol(frequency.name, arena), eqf_symbol(axis->name, arena), arena);
    for (size_t i = 0; i <= screening->inputs.count && term_set.terms.count < MAX_SINUSOIDS; i++) {
        const eqf_expr *factor = i ? eqf_symbol(screening->inputs.items[i - 1], arena) : eqf_number(1, arena);
        EQF_TRY(eqf_add_term_set_term(&term_set, eqf_mul(factor, eqf_call_builtin("sin", phase, arena), arena), 0,
                                      screening));
        EQF_TRY(eqf_add_term_set_term(&term_set, eqf_mul(factor, eqf_call_builtin("cos", phase, arena), arena), 0,
                                      screening));
    }
    double low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < screening->samples->point_count; i++)
        low = fmin(low, axis->values[i]), high = fmax(high, axis->values[i]);
    EQF_TRY(eqf_find_frequencies(&term_set, 0, axis->name, high - low, screening));
    for (size_t k = 0; k < term_set.initial_guesses.row_count; k++) {
        eqf_tree_model model = {.constants = {EQF_AT(term_set.initial_guesses, k, 0)}};
        for (size_t i = 0; i < term_set.terms.count; i++)
            eqf_add_tree_term(&model, term_set.terms.terms[i].e, arena);
        EQF_PUSH(models->items, models->count, arena, model);
    }
    return EQF_OK;
}

eqf_status eqf_append_sinusoids(eqf_tree_model_list *models, const eqf_tree_problem *problem,
                                const eqf_screening_problem *screening)
{
    bool has_sine = !problem->operators.count || eqf_contains_string(problem->operators, "sin");
    for (size_t i = 0; i < problem->variable_count && has_sine; i++)
        if (eqf_parse_axis_symbol(problem->variables[i].name, problem->signature) >= 0)
            EQF_TRY(append_axis_sinusoids(models, &problem->variables[i], screening));
    return EQF_OK;
}

/* A system that nearly satisfies equations of a lower order also nearly satisfies their derivatives. */
static bool is_lower_order_adequate(const eqf_search_task *task)
{
    const eqf_model_selector *first = task->archive->selectors[0];
    const eqf_candidate *best = eqf_get_best_candidate(first);
    return best && first->config.max_orders.by_axis[0] < task->selector->config.max_orders.by_axis[0] &&
           best->equation_count > 1 && 1 - best->fit.explained_fraction < MAX_LOWER_ORDER_MISFIT;
}

/* A dictionary that the user gives is complete, unless it lists operators. */
bool eqf_can_search_trees(const eqf_search_task *task)
{
    eqf_strings operators;
    return eqf_can_extend_search(task) && !is_lower_order_adequate(task) &&
           eqf_read_dictionary_operators(&operators, task->options->dictionary, task->arena) == EQF_OK &&
           (!task->options->dictionary || operators.count);
}
