/* The solved equations are long fractions, but the implicit ones are short sums. So each acceleration is regressed on
 * trees that may have another acceleration as a factor, and the system is then solved by Cramer's rule. */
#include "search/trees/mass_matrix.h"
#include "search/growth/structure_search.h"
#include "search/trees/weak_trees.h"
#include "selection/proposal.h"

enum { MAX_SIZE = 3, MAX_MODELS = 3 /* of one equation */ };
static const double EFFORT = 1.3;
/* Measured systems have a misfit that many terms reduce a little. So a smaller model is proposed too, if its chi2 is
 * within this factor of the best. */
static const double MAX_CHI2_RATIO = 4;

typedef struct {
    const eqf_search_task *task;
    const eqf_screening_problem *problems[MAX_SIZE];
    const char *accelerations[MAX_SIZE];
    eqf_tree_model_list models[MAX_SIZE]; /* each is linear in the accelerations */
    size_t size;
} coupled_system;

static bool is_velocity_definition(const eqf_candidate_equation *equation)
{
    return equation->order == 1 && equation->term_count == 1 && equation->terms->e->kind == EQF_SYMBOL;
}

static bool is_acceleration(const eqf_candidate_equation *equation, const eqf_dataset *data)
{
    (void)data;
    return !is_velocity_definition(equation);
}

static size_t count_accelerations(const eqf_expr *term, const coupled_system *s)
{
    size_t count = 0;
    for (size_t i = 0; i < eqf_count_factors(term); i++)
        for (size_t k = 0; k < s->size; k++)
            if (eqf_has_symbol(eqf_get_factor(term, i), s->accelerations[k]))
                count += eqf_get_factor(term, i)->kind == EQF_SYMBOL ? 1 : 2;
    return count;
}

static bool is_linear_model(const eqf_tree_model *model, const coupled_system *s)
{
    bool is_linear = true;
    for (size_t i = 0; i < model->term_count; i++)
        is_linear &= count_accelerations(model->terms[i], s) <= 1;
    return is_linear;
}

/* The equations of rigid bodies are polynomials in the velocities and in the sines and cosines of the positions. */
static eqf_status restrict_to_mechanics(eqf_tree_problem *problem, const eqf_search_task *task, eqf_arena *arena)
{
    static const char *operators[] = {"sin", "cos"};
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    eqf_tree_variable *variables;
    EQF_CLONE(variables, problem->variables, problem->variable_count, arena);
    for (eqf_tree_variable *v = variables; v < variables + problem->variable_count; v++) {
        bool is_velocity =
            eqf_find_string(task->data->variables.fields, task->data->field_count, v->name) == task->data->field_count;
        for (const eqf_candidate_equation *e = best->equations; e < best->equations + best->equation_count; e++)
            is_velocity |= is_velocity_definition(e) && eqf_has_symbol(e->terms->e, v->name);
        v->flags |= is_velocity ? EQF_TREE_FACTOR_ONLY : 0;
    }
    problem->variables = variables;
    problem->operators = problem->operators.count ? problem->operators : (eqf_strings){operators, EQF_COUNT(operators)};
    return EQF_OK;
}

/* Keeps the best model, then successively smaller ones. */
static eqf_status search_implicit_equation(coupled_system *s, size_t index, eqf_arena *arena)
{
    eqf_strings others = {0};
    eqf_tree_problem problem;
    eqf_tree_model_list models, *kept = &s->models[index];
    for (size_t k = 0; k < s->size; k++)
        if (k != index)
            EQF_PUSH(others.items, others.count, arena, s->accelerations[k]);
    EQF_TRY(eqf_create_weak_tree_problem(&problem, s->problems[index], false, others, arena));
    problem.effort = EFFORT;
    EQF_TRY(restrict_to_mechanics(&problem, s->task, arena));
    EQF_TRY(eqf_search_trees(&models, &problem, arena));
    for (const eqf_tree_model *model = models.items; model < models.items + models.count && kept->count < MAX_MODELS;
         model++)
        if (is_linear_model(model, s) &&
            (!kept->count ||
             (eqf_count_tree_parameters(model) < eqf_count_tree_parameters(&kept->items[kept->count - 1]) &&
              model->chi2 < MAX_CHI2_RATIO * kept->items->chi2)))
            EQF_PUSH(kept->items, kept->count, arena, *model);
    return EQF_OK;
}

/* The determinant of the rows and columns outside the two masks, by Laplace expansion. */
static const eqf_expr *compute_minor(const eqf_expr *matrix[MAX_SIZE][MAX_SIZE], size_t size, unsigned row_mask,
                                     unsigned column_mask, eqf_arena *arena)
{
    size_t row = (size_t)__builtin_ctz(~row_mask);
    const eqf_expr *sum = eqf_number(row >= size, arena);
    for (size_t column = 0, position = 0; column < size && row < size; column++)
        if (!(column_mask >> column & 1)) {
            const eqf_expr *minor =
                compute_minor(matrix, size, row_mask | 1U << row, column_mask | 1U << column, arena);
            sum = eqf_add(sum, eqf_scale(position++ % 2 ? -1 : 1, eqf_mul(matrix[row][column], minor, arena), arena),
                          arena);
        }
    return sum;
}

/* Row `index` of the mass matrix and of the force, with free constants of `form`. */
static eqf_status build_row(const eqf_expr **row, const eqf_expr **force, eqf_model *form, const eqf_tree_model *model,
                            size_t index, const coupled_system *s)
{
    eqf_arena *arena = &form->arena;
    const eqf_expr *constants[EQF_MAX_TREE_CONSTANTS], *coefficient;
    *force = eqf_number(0, arena);
    for (unsigned mask = eqf_get_model_constant_mask(model); mask; mask &= mask - 1)
        EQF_TRY(eqf_add_free_constant(&constants[__builtin_ctz(mask)], form, model->constants[__builtin_ctz(mask)]));
    for (size_t i = 0; i < model->term_count; i++) {
        EQF_TRY(eqf_add_free_constant(&coefficient, form, model->coefficients[i]));
        const eqf_expr *term = eqf_copy_expr(eqf_replace_tree_constants(model->terms[i], constants, arena), arena);
        *force = eqf_add(*force, eqf_mul(coefficient, term, arena), arena);
    }
    for (size_t k = 0; k < s->size; k++) {
        eqf_split_linear(&coefficient, force, *force, s->accelerations[k], arena);
        row[k] = eqf_sub(eqf_number(k == index, arena), coefficient, arena);
    }
    return EQF_OK;
}

/* Leaves proposal->form NULL if the accelerations are not coupled. */
static eqf_status create_proposal(eqf_proposal *proposal, const coupled_system *s, size_t rank, eqf_arena *scratch)
{
    const eqf_expr *matrix[MAX_SIZE][MAX_SIZE], *forces[MAX_SIZE];
    eqf_candidate others;
    eqf_model *form;
    bool is_coupled = false;
    EQF_TRY(eqf_copy_candidate(&others, eqf_get_best_candidate(s->task->selector), false, scratch));
    for (size_t i = 0; i < s->size; i++)
        others.equations[s->problems[i]->equation_index].term_count = 0;
    eqf_remove_unused_parameters(&others);
    EQF_TRY(eqf_create_proposal_form(&form, s->task->archive));
    EQF_TRY(eqf_convert_candidate_to_form(form, s->task->selector, &others));
    eqf_arena *arena = &form->arena;
    for (size_t i = 0; i < s->size; i++) {
        EQF_TRY(
            build_row(matrix[i], &forces[i], form, &s->models[i].items[EQF_MIN(rank, s->models[i].count - 1)], i, s));
        forces[i] = eqf_add(forces[i], form->equations[s->problems[i]->equation_index].rhs, arena); /* the known part */
        for (size_t k = 0; k < s->size; k++)
            is_coupled |= k != i && !eqf_is_number(matrix[i][k], 0);
    }
    const eqf_expr *determinant;
    EQF_TRY(eqf_expand_expr(&determinant, compute_minor(matrix, s->size, 0, 0, arena), arena));
    for (size_t i = 0; i < s->size; i++) {
        const eqf_expr *numerator = eqf_number(0, arena);
        for (size_t k = 0; k < s->size; k++) {
            const eqf_expr *cofactor =
                eqf_scale((i + k) % 2 ? -1 : 1, compute_minor(matrix, s->size, 1U << k, 1U << i, arena), arena);
            numerator = eqf_add(numerator, eqf_mul(cofactor, forces[k], arena), arena);
        }
        form->equations[s->problems[i]->equation_index].rhs = eqf_div(numerator, determinant, arena);
    }
    *proposal = (eqf_proposal){is_coupled ? form : NULL, .method = eqf_mass_matrix_search.name};
    return EQF_CHECK_ARENA(arena);
}

static eqf_status propose_coupled_systems(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    eqf_search_task extension = *task;
    eqf_equation_searches searches;
    coupled_system s = {.task = task};
    extension.is_user_selected = false;
    if (task->is_user_selected)
        EQF_TRY(eqf_select_model(task->selector, task->dictionary, self->name));
    EQF_TRY(eqf_create_equation_searches(&searches, &extension, is_acceleration, scratch));
    for (const eqf_equation_search *e = searches.items; e < searches.items + searches.count && s.size < MAX_SIZE; e++)
        if (!is_velocity_definition(e->problem.incumbent.equations))
            s.problems[s.size] = &e->problem, s.accelerations[s.size++] = e->problem.lhs;
    size_t rank_count = 0, count = 0;
    for (size_t i = 0; i < s.size && s.size > 1; i++) {
        if (eqf_should_continue_search(task, self->name))
            EQF_TRY(search_implicit_equation(&s, i, scratch));
        if (!s.models[i].count)
            return EQF_OK;
        rank_count = EQF_MAX(rank_count, s.models[i].count);
    }
    eqf_proposal proposals[MAX_MODELS];
    for (size_t rank = 0; rank < rank_count; rank++) {
        EQF_TRY(create_proposal(&proposals[count], &s, rank, scratch));
        count += proposals[count].form != NULL;
    }
    return eqf_propose_models(NULL, task->archive, proposals, count);
}

/* Two or three degrees of freedom, given by their positions or with their velocities too. */
static bool is_mass_matrix_applicable(const eqf_search_task *task)
{
    if (task->data->axis_count > 1 || !eqf_can_search_trees(task) ||
        eqf_compute_verdict(task->selector) >= EQF_AMBIGUOUS)
        return false;
    const eqf_candidate *best = eqf_get_best_candidate(task->selector);
    size_t count = 0;
    for (size_t e = 0; e < best->equation_count; e++)
        count += best->equations[e].order == 2 || is_velocity_definition(&best->equations[e]);
    return count > 1 && count <= MAX_SIZE;
}

const eqf_search_ops eqf_mass_matrix_search = {
    .name = "mass-matrix",
    .summary = "trees that couple two or three accelerations, solved for each",
    .is_applicable = is_mass_matrix_applicable,
    .propose_models = propose_coupled_systems,
};
