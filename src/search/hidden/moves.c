/* With the candidates at coefficient 0, one evaluation gives the gradient and Fisher matrix of all terms. That is a
 * linear regression, in which the initial states and the inner constants are projected out. */
#include "search/hidden/moves.h"
#include "expr/grammar.h"
#include "search/sparse/sparse_regression.h"

/* Every SIMD lane evaluates every term, so the cost of a batch grows with the square of its size. */
enum {
    MAX_BATCH_SIZE = 24,
    MOVES_PER_KIND = 2,
    FINALISTS_PER_BATCH = 3,
    MAX_ADDED_TERMS = 4,
    MAX_NONLINEAR_CHANGES = 2
};
/* Relative to the diagonal. A change of hidden coordinates is a null direction, up to the finite-difference error. */
static const double RIDGE = 1e-10;
/* The quadratic model holds only nearby, so a step of this many times the scale of a constant costs 1. */
static const double TRUST_RADIUS = 0.7;

typedef struct {
    const eqf_structure *parent;
    const eqf_move_criterion *criterion;
    eqf_structure_fit fit; /* of the parent with the candidates */
    /* The estimate's parameter behind each column: the free coefficients, then the other free constants. */
    size_t *parameters, coefficient_count, column_count;
    eqf_structure_term **terms; /* [coefficient] */
    eqf_matrix fisher;          /* [column][column, gradient] */
    eqf_regression regression;
    eqf_support current;
} batch_screen;

static eqf_status assign_columns(batch_screen *b, eqf_arena *arena)
{
    eqf_structure *s = &b->fit.structure;
    eqf_system_estimate *e = &b->fit.estimate;
    size_t count = eqf_get_noise_index(e->model);
    EQF_ALLOC(b->parameters, count, arena);
    EQF_ALLOC(b->terms, count, arena);
    EQF_NEW(bool, is_coefficient, count, arena);
    for (eqf_structure_term *term = s->terms; term < s->terms + s->term_count; term++)
        for (size_t j = 0; j < count; j++) {
            e->coordinates[j].is_fixed |= term->is_candidate && b->fit.storage[j] == &term->inner;
            if (b->fit.storage[j] != &term->coefficient || term->is_held || term->equation >= EQF_INITIAL_EQUATION)
                continue;
            if (!term->is_candidate)
                b->current = eqf_add_support_column(b->current, b->column_count);
            is_coefficient[j] = true, b->terms[b->column_count] = term, b->parameters[b->column_count++] = j;
        }
    b->coefficient_count = b->column_count;
    for (size_t j = 0; j < count; j++)
        if (!is_coefficient[j] && !e->coordinates[j].is_fixed)
            b->parameters[b->column_count++] = j;
    return EQF_OK;
}

static eqf_status compute_fisher_matrix(batch_screen *b, eqf_arena *arena)
{
    eqf_system_estimate *e = &b->fit.estimate;
    size_t n = b->column_count;
    EQF_TRY(eqf_linearize_estimate(e, b->criterion->stage, arena));
    EQF_TRY(eqf_create_matrix(&b->fisher, n, n + 1, arena));
    for (size_t group = 0; group < e->range_count; group++)
        for (size_t i = 0; i < n; i++)
            EQF_AT(b->fisher, i, i) +=
                RIDGE * EQF_AT(eqf_get_information_block(&e->information, group), b->parameters[i], b->parameters[i]);
    for (size_t i = 0; i < n; i++)
        EQF_AT(b->fisher, i, i) +=
            pow(TRUST_RADIUS * e->coordinates[b->parameters[i]].scale, -2) / b->criterion->deviance_weight;
    eqf_eliminate_local_parameters(&e->information, RIDGE);
    for (size_t group = 0; group < e->range_count; group++) {
        eqf_matrix block = eqf_get_information_block(&e->information, group);
        for (size_t i = 0; i < n; i++)
            for (size_t j = 0; j <= n; j++)
                EQF_AT(b->fisher, i, j) +=
                    EQF_AT(block, b->parameters[i], j < n ? b->parameters[j] : block.row_count - 1);
    }
    return EQF_OK;
}

/* The quadratic model in the coefficients themselves, as a squared residual. */
static eqf_status create_move_regression(batch_screen *b, eqf_arena *arena)
{
    const eqf_grammar *grammar;
    const eqf_system_estimate *e = &b->fit.estimate;
    size_t n = b->column_count;
    EQF_NEW_MATRIX(gram, n + 1, n + 1, arena);
    EQF_NEW(double, penalties, n, arena);
    EQF_TRY(eqf_load_grammar(&grammar));
    EQF_AT(gram, n, n) = 4 * (double)(b->parent->subset->sample_count * e->model->output_count);
    for (size_t i = 0; i < n; i++) {
        double gradient = EQF_AT(b->fisher, i, n), product = -gradient;
        memcpy(eqf_get_row(gram, i), eqf_get_row(b->fisher, i), n * sizeof(double));
        for (size_t j = 0; j < b->coefficient_count; j++)
            product += EQF_AT(b->fisher, i, j) * b->terms[j]->coefficient;
        EQF_AT(gram, i, n) = EQF_AT(gram, n, i) = product;
        if (i >= b->coefficient_count)
            continue;
        const eqf_structure_term *term = b->terms[i];
        EQF_AT(gram, n, n) += term->coefficient * (product - gradient);
        penalties[i] = b->criterion->value_penalty * (term->inner_scale > 0 ? 2 : 1) +
                       2 * eqf_compute_term_length(eqf_convert_to_names(term->e, &b->fit.structure, arena), grammar,
                                                   &e->model->system->signature.variables);
    }
    EQF_TRY(eqf_create_regression(&b->regression, gram, n - b->coefficient_count, 1 / b->criterion->deviance_weight,
                                  penalties, arena));
    b->regression.max_terms = EQF_MIN(b->current.count + MAX_ADDED_TERMS, EQF_MAX_TERMS);
    return EQF_OK;
}

/* Sets `values` to the minimum of the quadratic model at which only the support's coefficients are not 0. */
static eqf_status predict_values(double *values, const batch_screen *b, const bool *is_selected, eqf_arena *arena)
{
    const eqf_system_estimate *e = &b->fit.estimate;
    eqf_parameter_layout layout = e->information.layout;
    size_t n = b->column_count;
    EQF_NEW_MATRIX(factor, n, n, arena);
    EQF_NEW(double, solution, n, arena);
    EQF_NEW(double, steps, layout.shared_count + layout.local_count, arena);
    for (size_t i = 0; i < n; i++) {
        bool is_free = is_selected[i] && EQF_AT(b->fisher, i, i) > 0;
        solution[i] = is_free ? -EQF_AT(b->fisher, i, n) : is_selected[i] ? 0 : -e->values[b->parameters[i]];
        for (size_t j = 0; j < n; j++) {
            EQF_AT(factor, i, j) = is_free && is_selected[j] ? EQF_AT(b->fisher, i, j) : i == j;
            solution[i] += is_free && !is_selected[j] ? EQF_AT(b->fisher, i, j) * e->values[b->parameters[j]] : 0;
        }
    }
    if (!eqf_factorize_cholesky(factor))
        return EQF_OK;
    eqf_solve_cholesky(factor, solution);
    for (size_t i = 0; i < n; i++)
        values[b->parameters[i]] += steps[b->parameters[i]] = solution[i];
    for (size_t group = 0; group < layout.group_count; group++) {
        eqf_matrix block = eqf_get_information_block(&e->information, group);
        for (size_t i = layout.shared_count, last = block.row_count - 1; i < last; i++) {
            double sum = EQF_AT(block, i, last) + eqf_dot(eqf_get_row(block, i), steps, i);
            steps[i] = EQF_AT(block, i, i) > 0 ? -sum / EQF_AT(block, i, i) : 0;
            values[eqf_get_parameter_index(layout, group, i)] += steps[i];
        }
    }
    return EQF_OK;
}

/* A move that only adds terms starts from the parent, where the fit cannot be worse. */
static eqf_status create_move_structure(eqf_structure *out, batch_screen *b, const eqf_support *support,
                                        eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_system_estimate *e = &b->fit.estimate;
    double *values;
    bool has_drop = false;
    EQF_CLONE(values, e->values, eqf_get_initial_index(e->model, e->range_count), scratch);
    EQF_NEW(bool, is_selected, b->column_count, scratch);
    for (size_t i = 0; i < support->count; i++)
        is_selected[support->columns[i]] = true;
    for (size_t i = 0; i < b->column_count; i++) {
        is_selected[i] |= i >= b->coefficient_count;
        has_drop |= !is_selected[i] && !b->terms[i]->is_candidate;
    }
    if (has_drop)
        EQF_TRY(predict_values(values, b, is_selected, scratch));
    eqf_update_structure(&b->fit, values);
    EQF_TRY(eqf_copy_structure(out, &b->fit.structure, b->parent->subset, arena));
    out->term_count = 0;
    for (size_t i = 0, column = 0; i < b->fit.structure.term_count; i++) {
        eqf_structure_term term = b->fit.structure.terms[i];
        bool is_column = column < b->coefficient_count && b->terms[column] == &b->fit.structure.terms[i];
        term.is_candidate = term.is_held = false;
        if (!is_column || is_selected[column++])
            out->terms[out->term_count++] = term;
    }
    eqf_update_structure(&b->fit, e->values);
    return EQF_OK;
}

/* The best subsets, every support that is one addition, removal or exchange from the current one, and each second
 * addition after the best. */
static eqf_status list_supports(eqf_support_list *out, const batch_screen *b, eqf_arena *arena)
{
    eqf_support best = {.cost = INFINITY};
    size_t best_column = 0;
    EQF_TRY(eqf_best_subset.propose_supports(out, &b->regression, arena));
    for (size_t i = 0; i <= b->current.count; i++) {
        eqf_support base = i < b->current.count ? eqf_remove_support_column(b->current, i) : b->current;
        EQF_TRY(eqf_propose_support(out, base, &b->regression, arena));
        for (size_t j = 0; j < b->coefficient_count; j++)
            if (b->terms[j]->is_candidate)
                EQF_TRY(eqf_propose_support(out, eqf_add_support_column(base, j), &b->regression, arena));
    }
    for (size_t j = 0; j < b->coefficient_count; j++) {
        eqf_support support = b->terms[j]->is_candidate ? eqf_add_support_column(b->current, j) : b->current;
        eqf_fit_support(&support, NULL, &b->regression);
        if (b->terms[j]->is_candidate && support.cost < best.cost)
            best = support, best_column = j;
    }
    for (size_t j = 0; isfinite(best.cost) && best.count < EQF_MAX_TERMS && j < b->coefficient_count; j++)
        if (b->terms[j]->is_candidate && j != best_column)
            EQF_TRY(eqf_propose_support(out, eqf_add_support_column(best, j), &b->regression, arena));
    return EQF_OK;
}

static int compare_support_costs(const void *a, const void *b)
{
    return eqf_compare_doubles(&((const eqf_support *)a)->cost, &((const eqf_support *)b)->cost);
}

/* The candidates of the best supports go to `finalists`, unless that is NULL. */
static eqf_status collect_moves(eqf_move_list *out, eqf_structure_terms *finalists, batch_screen *b,
                                eqf_support_list supports, eqf_arena *arena)
{
    size_t counts[EQF_MOVE_KIND_COUNT] = {0}, finalist_count = 0;
    bool is_finalist[EQF_MAX_TERMS + MAX_BATCH_SIZE] = {0};
    eqf_fit_support(&b->current, NULL, &b->regression);
    qsort(supports.items, supports.count, sizeof *supports.items, compare_support_costs);
    for (const eqf_support *support = supports.items; support < supports.items + supports.count; support++) {
        ptrdiff_t growth = (ptrdiff_t)support->count - (ptrdiff_t)b->current.count;
        eqf_move move = {.cost_change = isfinite(b->current.cost) ? support->cost - b->current.cost : 0,
                         .kind = growth < 0 ? EQF_DROP_MOVE : (eqf_move_kind)(EQF_SWAP_MOVE + EQF_MIN(growth, 2))};
        for (const uint16_t *j = support->columns; finalists && j < support->columns + support->count; j++)
            if (b->terms[*j]->is_candidate && !is_finalist[*j] && finalist_count++ < FINALISTS_PER_BATCH) {
                is_finalist[*j] = true;
                EQF_PUSH(finalists->items, finalists->count, arena, *b->terms[*j]);
            }
        size_t added_count = 0;
        for (size_t i = 0; i < support->count; i++)
            added_count += b->terms[support->columns[i]]->is_candidate;
        size_t dropped_count = added_count + b->current.count - support->count;
        if ((!b->criterion->is_linear && added_count + dropped_count > MAX_NONLINEAR_CHANGES) ||
            move.cost_change > b->criterion->max_cost_change || eqf_is_same_support(support, &b->current) ||
            counts[move.kind]++ >= MOVES_PER_KIND)
            continue;
        EQF_TRY(create_move_structure(&move.structure, b, support, arena));
        EQF_PUSH(out->items, out->count, arena, move);
    }
    return EQF_OK;
}

/* A batch that cannot be evaluated gives no moves. */
static eqf_status screen_batch(eqf_move_list *out, eqf_structure_terms *finalists, const eqf_structure *parent,
                               eqf_structure_terms candidates, const eqf_move_criterion *criterion, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    batch_screen b = {parent, .criterion = criterion};
    eqf_support_list supports = {0};
    EQF_TRY(eqf_create_model(&b.fit.form));
    EQF_TRY(eqf_register_cleanup(scratch, b.fit.form, eqf_release_model));
    EQF_TRY(eqf_copy_structure(&b.fit.structure, parent, parent->subset, scratch));
    for (eqf_structure_term *term = candidates.items; term < candidates.items + candidates.count; term++) {
        term->is_candidate = true;
        EQF_TRY(eqf_add_structure_term(&b.fit.structure, *term, scratch));
    }
    EQF_TRY(eqf_prepare_structure_fit(&b.fit));
    EQF_TRY(assign_columns(&b, scratch));
    eqf_status status = compute_fisher_matrix(&b, scratch);
    if (status != EQF_OK)
        return status == EQF_NUMERICAL ? EQF_OK : status;
    EQF_TRY(create_move_regression(&b, scratch));
    EQF_TRY(list_supports(&supports, &b, scratch));
    return supports.count ? collect_moves(out, finalists, &b, supports, arena) : EQF_OK;
}

eqf_status eqf_screen_moves(eqf_move_list *out, const eqf_structure *parent, eqf_structure_terms candidates,
                            const eqf_move_criterion *criterion, eqf_arena *arena)
{
    size_t batch_count = EQF_MAX((candidates.count + MAX_BATCH_SIZE - 1) / MAX_BATCH_SIZE, 1), free_count = 0;
    eqf_structure_terms finalists = {0};
    for (size_t i = 0; i < parent->term_count; i++)
        free_count += !parent->terms[i].is_pinned;
    if (free_count >= EQF_MAX_TERMS)
        return EQF_OK;
    for (size_t k = 0; k < batch_count; k++) {
        size_t first = k * candidates.count / batch_count, end = (k + 1) * candidates.count / batch_count;
        EQF_TRY(screen_batch(out, &finalists, parent,
                             (eqf_structure_terms){end > first ? candidates.items + first : NULL, end - first},
                             criterion, arena));
    }
    finalists.count = EQF_MIN(finalists.count, MAX_BATCH_SIZE);
    return batch_count > 1 ? screen_batch(out, NULL, parent, finalists, criterion, arena) : EQF_OK;
}
