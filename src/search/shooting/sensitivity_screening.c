#include "search/shooting/sensitivity_screening.h"
#include "expr/grammar.h"
#include "search/shooting/seeds.h"
#include "search/sparse/sparse_regression.h"
#include "selection/evidence.h"
#include "selection/proposal.h"
#include "selection/shooting_evidence.h"

/* The dictionary terms that are screened for all equations together, and those that one step may add. */
enum { MAX_COLUMN_COUNT = 120, MAX_ADDED_TERMS = 2 };
static const double EXCLUDED_PENALTY = 1e30;

typedef struct {
    const eqf_search_task *task;
    const eqf_shooting_estimate *estimate;
    eqf_candidate extended; /* the current terms, then all others with coefficient 0: a column for each */
    size_t column_count;
    eqf_support current; /* its cost is the squared residual, as is that of every support here */
    double current_penalty, current_length;
    eqf_regression regression;
    double *lengths; /* [column]: twice the code length */
    eqf_arena *arena;
} screening;

/* Whether the estimate has the boundary values that every derivative in `e` needs. */
static bool is_screenable(const eqf_expr *e, const eqf_dataset *fields, const eqf_shooting_problem *problem)
{
    const eqf_variables *variables = &fields->variables;
    const eqf_signature *signature = &problem->system->signature;
    eqf_jet jet;
    if (e->kind == EQF_SYMBOL && eqf_parse_jet(&jet, e->name, variables) && jet.orders.by_axis[1] &&
        !fields->fields[jet.field].is_input) {
        size_t field = eqf_find_string(signature->variables.fields, signature->variables.field_count,
                                       variables->fields[jet.field]);
        return field < signature->variables.field_count && problem->has_boundaries[field] &&
               jet.orders.by_axis[1] <= 2 * signature->boundary_width[1];
    }
    for (size_t i = 0; i < e->count; i++)
        if (!is_screenable(e->args[i], fields, problem))
            return false;
    return true;
}

static eqf_status extend_candidate(screening *s, const eqf_candidate *current)
{
    const eqf_dictionary *dictionary = s->task->dictionary;
    const eqf_grammar *grammar;
    EQF_TRY(eqf_load_grammar(&grammar));
    EQF_TRY(eqf_copy_candidate(&s->extended, current, false, s->arena));
    for (size_t e = 0; e < current->equation_count; e++) {
        const eqf_candidate_equation *source = &current->equations[e];
        eqf_candidate_equation *equation = &s->extended.equations[e];
        size_t capacity =
            source->term_count + (source->has_fixed_structure ? 0 : MAX_COLUMN_COUNT / current->equation_count);
        EQF_ALLOC(equation->terms, capacity, s->arena);
        EQF_ALLOC(equation->coefficients, capacity, s->arena);
        for (size_t i = 0; i < source->term_count; i++) {
            equation->terms[i] = source->terms[i], equation->coefficients[i] = source->coefficients[i];
            s->current = eqf_add_support_column(s->current, s->column_count + i);
        }
        for (const eqf_term *term = dictionary->terms; term < dictionary->terms + dictionary->count; term++)
            if (equation->term_count < capacity && is_screenable(term->e, s->task->data, &s->estimate->problem) &&
                eqf_can_add_term(source, term->e, &s->task->data->variables))
                equation->terms[equation->term_count++] = *term;
        for (size_t i = 0; i < equation->term_count; i++)
            EQF_PUSH(s->lengths, s->column_count, s->arena,
                     2 * eqf_compute_term_length(equation->terms[i].e, grammar, &s->task->data->variables));
    }
    return EQF_OK;
}

/* Its target is the residual plus the first-order effect of the current terms. Named parameters are always fitted. */
static eqf_status create_regression(screening *s)
{
    EQF_SCRATCH(scratch);
    eqf_model *form;
    eqf_state_space_model system;
    eqf_matrix reduced;
    const eqf_dataset *data = s->estimate->problem.data;
    size_t named_count = s->extended.named_parameter_count, last = s->column_count + named_count;
    EQF_TRY(eqf_create_model(&form));
    EQF_TRY(eqf_register_cleanup(scratch, form, eqf_release_model));
    EQF_TRY(eqf_convert_candidate_to_form(form, s->task->selector, &s->extended));
    for (size_t j = named_count; j < last; j++)
        form->parameters[j].lower_bound = -INFINITY, form->parameters[j].upper_bound = INFINITY;
    EQF_TRY(eqf_create_unbound_system(&system, form, data, scratch));
    EQF_TRY(eqf_linearize_by_shooting(&reduced, &system, s->estimate, scratch));
    EQF_NEW_MATRIX(transform, last + 1, reduced.row_count, scratch);
    EQF_NEW_MATRIX(gram, last + 1, last + 1, s->arena);
    for (size_t j = 0; j < last; j++) {
        const eqf_model_parameter *parameter = &form->parameters[(j + named_count) % last];
        size_t index = eqf_find_parameter(system.parameters, system.parameter_names.count, parameter->name);
        if (index < system.parameter_names.count)
            EQF_AT(transform, j, index) = 1,
                                 EQF_AT(transform, last, index) = j < s->column_count ? parameter->value : 0;
    }
    EQF_AT(transform, last, reduced.row_count - 1) = -1;
    EQF_TRY(eqf_transform_covariance(gram, transform, reduced, scratch));
    return eqf_create_regression(&s->regression, gram, named_count, 1, NULL, s->arena);
}

/* Sets the support's cost to its squared residual. */
static eqf_status fit_support(eqf_support *support, double *coefficients, double *penalty, double *length,
                              const screening *s)
{
    size_t columns[EQF_MAX_TERMS];
    double normalized[EQF_MAX_TERMS], inflation = s->estimate->inflation;
    eqf_fit_support(support, coefficients, &s->regression);
    *length = 0;
    for (size_t i = 0; i < support->count; i++) {
        size_t column = columns[i] = support->columns[i];
        normalized[i] = coefficients[i] != 0 ? coefficients[i] / s->regression.scale[column] / sqrt(inflation) : 0;
        support->cost -= s->regression.penalties[column], *length += s->lengths[column];
    }
    return eqf_compute_occam_penalty(penalty, s->regression.gram, columns, normalized, support->count,
                                     eqf_compute_shooting_signal_chi2(s->estimate) / inflation);
}

/* The variance is estimated anew, and correlated residuals count as fewer. A rival that fits as well differs only by
 * its code length: see eqf_is_equivalent_fit. */
static eqf_status add_neighbor(eqf_candidate_list *out, eqf_support support, const screening *s)
{
    double coefficients[EQF_MAX_TERMS], penalty, length, count = s->estimate->residual_count;
    eqf_candidate neighbor;
    EQF_TRY(fit_support(&support, coefficients, &penalty, &length, s));
    EQF_TRY(eqf_copy_candidate(&neighbor, &s->extended, false, s->arena));
    size_t kept_count = 0;
    for (size_t e = 0, first = 0, k = 0; e < neighbor.equation_count; first += s->extended.equations[e++].term_count) {
        const eqf_candidate_equation *source = &s->extended.equations[e];
        eqf_candidate_equation *equation = &neighbor.equations[e];
        for (equation->term_count = 0; k < support.count && support.columns[k] < first + source->term_count; k++) {
            size_t i = support.columns[k] - first;
            equation->terms[equation->term_count] = source->terms[i];
            equation->coefficients[equation->term_count++] = coefficients[k];
            kept_count += source->coefficients[i] != 0;
        }
        if (equation->term_count > s->task->selector->config.search.max_terms)
            return EQF_OK;
    }
    double misfit = count * log(fmax(1 + (support.cost - s->current.cost) / count, 1e-6));
    neighbor.score = misfit / s->estimate->inflation + penalty - s->current_penalty + length - s->current_length;
    if (s->estimate->is_noise_like && misfit < EQF_MAX_SCORE_DIFFERENCE && kept_count < s->current.count)
        neighbor.score = fmin(neighbor.score, fmax(length - s->current_length, 0));
    /* Where more than noise is left, a model that fits worse is no way down to it, unless it only drops terms. */
    bool is_promising = s->estimate->is_noise_like || misfit < 0 || (kept_count == support.count && neighbor.score < 0);
    if (is_promising && support.count && isfinite(neighbor.score) && !eqf_is_same_support(&support, &s->current))
        EQF_PUSH(out->items, out->count, s->arena, neighbor);
    return EQF_OK;
}

/* Each drop of one current column, and the best addition or swap. A beam search can miss these. */
static eqf_status propose_single_moves(eqf_support_list *out, const eqf_regression *regression, const screening *s)
{
    for (size_t k = 0; k <= s->current.count; k++) {
        eqf_support base = k < s->current.count ? eqf_remove_support_column(s->current, k) : s->current, best = base;
        best.cost = INFINITY;
        for (size_t j = 0, i = 0; j < s->column_count && base.count < regression->max_terms; j++) {
            if (i < s->current.count && s->current.columns[i] == j) {
                i++;
                continue;
            }
            eqf_support support = eqf_add_support_column(base, j);
            eqf_fit_support(&support, NULL, regression);
            best = support.cost < best.cost ? support : best;
        }
        EQF_TRY(eqf_propose_support(out, base, regression, s->arena));
        EQF_TRY(eqf_propose_support(out, best, regression, s->arena));
    }
    return EQF_OK;
}

/* The best subsets of each size: without each current column in turn, and of all columns. */
static eqf_status propose_supports(eqf_support_list *out, const screening *s)
{
    eqf_regression regression = s->regression;
    regression.max_terms = EQF_MIN(s->current.count + MAX_ADDED_TERMS, (size_t)EQF_MAX_TERMS);
    EQF_ALLOC(regression.penalties, s->column_count, s->arena);
    for (size_t k = 0; k <= s->current.count; k++) {
        for (size_t j = 0; j < s->column_count; j++)
            regression.penalties[j] = k < s->current.count && j == s->current.columns[k]
                                          ? EXCLUDED_PENALTY
                                          : s->regression.penalties[j] + s->lengths[j];
        EQF_TRY(eqf_best_subset.propose_supports(out, &regression, s->arena));
    }
    return propose_single_moves(out, &regression, s);
}

eqf_status eqf_screen_by_sensitivities(eqf_candidate_list *out, const eqf_candidate *current,
                                       const eqf_archive_entry *entry, const eqf_search_task *task, eqf_arena *arena)
{
    screening s = {task, entry->shooting_estimate, .arena = arena};
    eqf_support_list supports = {0};
    double coefficients[EQF_MAX_TERMS];
    *out = (eqf_candidate_list){0};
    if (eqf_count_candidate_parameters(current) > EQF_MAX_TERMS)
        return EQF_OK;
    EQF_TRY(extend_candidate(&s, current));
    EQF_TRY(create_regression(&s));
    EQF_TRY(fit_support(&s.current, coefficients, &s.current_penalty, &s.current_length, &s));
    EQF_TRY(propose_supports(&supports, &s));
    for (size_t i = 0; i < supports.count; i++)
        EQF_TRY(add_neighbor(out, supports.items[i], &s));
    eqf_sort_candidates(out);
    return EQF_OK;
}
