#include "search/growth/term_set.h"
#include "search/sparse/sparse_regression.h"

enum {
    MAX_TRIAL_TERMS = 9, /* a larger trial from an extended search is likely to overfit */
    MAX_ALTERNATIONS = 3,
    SELECTION_OPERATIONS = 2000, /* cost of one selection per column, in the units of eqf_subsample.operation_count */
};
/* Relative chi2 tolerances for ranking the trials and for refining the best. */
static const double COARSE_TOLERANCE = 1e-2, FINE_TOLERANCE = 1e-5;

eqf_status eqf_create_term_set(eqf_parametric_term_set *out, const eqf_candidate *trial,
                               const eqf_screening_problem *problem)
{
    *out = (eqf_parametric_term_set){.parent = trial};
    for (size_t i = 0; i < trial->equations->term_count; i++)
        if (eqf_find_dictionary_term(&problem->base, trial->equations->terms[i].e) == problem->base.count)
            EQF_TRY(eqf_add_dictionary_term(&out->terms, trial->equations->terms[i], problem->arena));
    for (size_t i = 0; i < trial->named_parameter_count; i++)
        EQF_PUSH(out->parameters, out->parameter_count, problem->arena, trial->named_parameters[i]);
    out->inherited_count = out->terms.count;
    return EQF_OK;
}

eqf_status eqf_add_term_set_term(eqf_parametric_term_set *term_set, const eqf_expr *e, double penalty,
                                 const eqf_screening_problem *problem)
{
    const eqf_search_task *task = problem->task;
    eqf_term term = {.e = e, .penalty = penalty};
    eqf_dictionary allowed = {&term, 1};
    EQF_TRY(eqf_remove_forbidden_terms(&allowed, task->options->forbid, &task->data->variables));
    if (!allowed.count || eqf_find_dictionary_term(&problem->base, e) < problem->base.count ||
        eqf_is_known_term(problem->template_equation, &term))
        return EQF_OK;
    return eqf_add_dictionary_term(&term_set->terms, term, problem->arena);
}

typedef struct {
    const eqf_parametric_term_set *term_set;
    const eqf_screening_problem *problem;
    eqf_model_parameter *parameters; /* values for the next selection */
    eqf_matrix columns, gram;
    eqf_term *terms; /* the term set, then the base */
    double *penalties;
    eqf_candidate proposed[MAX_TRIAL_TERMS + 1], fitted[MAX_TRIAL_TERMS + 1]; /* the best of each size */
} alternating_search;

/* Column order: the term set, the base, the target. */
static eqf_status build_regression(eqf_regression *out, const alternating_search *a, eqf_arena *arena)
{
    const eqf_screening_problem *problem = a->problem;
    size_t extra_count = a->columns.row_count, base_count = problem->gram.row_count;
    EQF_TRY(eqf_compute_screening_columns(a->columns, problem, a->term_set->terms.terms, a->parameters,
                                          a->term_set->parameter_count));
    eqf_compute_gram(eqf_view_submatrix(a->gram, 0, 0, extra_count, extra_count), a->columns, EQF_NO_TRANSPOSE, 0);
    eqf_multiply_matrices(eqf_view_submatrix(a->gram, 0, extra_count, extra_count, base_count), 1, a->columns,
                          EQF_NO_TRANSPOSE, problem->columns, EQF_TRANSPOSE, 0);
    for (size_t i = 0; i < base_count; i++)
        for (size_t j = 0; j < extra_count; j++)
            EQF_AT(a->gram, extra_count + i, j) = EQF_AT(a->gram, j, extra_count + i);
    eqf_copy_matrix(eqf_view_submatrix(a->gram, extra_count, extra_count, base_count, base_count), problem->gram);
    EQF_TRY(eqf_create_regression(out, a->gram, 0, 1, a->penalties, arena));
    out->max_terms = EQF_MIN(EQF_MIN(problem->search->max_terms, MAX_TRIAL_TERMS), problem->row_count / 2);
    problem->samples->operation_count += SELECTION_OPERATIONS * a->gram.row_count;
    return EQF_OK;
}

static eqf_status select_subsets(alternating_search *a)
{
    EQF_SCRATCH(scratch);
    eqf_regression regression;
    eqf_support_list proposed = {0};
    EQF_TRY(build_regression(&regression, a, scratch));
    EQF_TRY(eqf_best_subset.propose_supports(&proposed, &regression, scratch));
    for (const eqf_support *s = proposed.items; s < proposed.items + proposed.count; s++) {
        bool is_new = false;
        for (size_t i = 0; i < s->count; i++)
            is_new |= s->columns[i] >= a->term_set->inherited_count && s->columns[i] < a->term_set->terms.count;
        if (is_new && s->cost < a->proposed[s->count].score) {
            eqf_term terms[MAX_TRIAL_TERMS];
            for (size_t i = 0; i < s->count; i++)
                terms[i] = a->terms[s->columns[s->count - 1 - i]];
            eqf_candidate_equation equation = *a->problem->template_equation;
            equation.terms = terms, equation.coefficients = (double[MAX_TRIAL_TERMS]){0},
            equation.term_count = s->count;
            EQF_TRY(eqf_create_trial(&a->proposed[s->count], &equation, a->parameters, a->term_set->parameter_count,
                                     a->problem));
            a->proposed[s->count].score = s->cost;
        }
    }
    return EQF_OK;
}

/* Fits the proposals by increasing size, skipping those too large to improve a noise-level fit. Updates best_size. */
static eqf_status fit_proposals(size_t *best_size, bool *has_improved, alternating_search *a)
{
    *has_improved = false;
    for (size_t size = 1; size <= MAX_TRIAL_TERMS; size++) {
        eqf_candidate *trial = &a->proposed[size];
        bool is_redundant = size > *best_size + 1 && eqf_is_trial_at_noise_level(&a->fitted[*best_size], a->problem);
        if (isfinite(trial->score) && !is_redundant &&
            !(isfinite(a->fitted[size].score) && eqf_has_same_structure(trial, &a->fitted[size]))) {
            EQF_TRY(eqf_fit_trial(trial, NULL, a->problem, COARSE_TOLERANCE));
            *has_improved |= trial->score < a->fitted[*best_size].score;
            a->fitted[size] = trial->score < a->fitted[size].score ? *trial : a->fitted[size];
            *best_size = a->fitted[size].score < a->fitted[*best_size].score ? size : *best_size;
        }
        trial->score = INFINITY;
    }
    return EQF_OK;
}

static eqf_status initialize_search(alternating_search *a, eqf_arena *scratch)
{
    const eqf_dictionary *extra = &a->term_set->terms, *base = &a->problem->base;
    size_t count = extra->count + base->count;
    EQF_CLONE(a->parameters, a->term_set->parameters, a->term_set->parameter_count, scratch);
    EQF_TRY(eqf_create_matrix(&a->columns, extra->count, a->problem->row_count, scratch));
    EQF_TRY(eqf_create_matrix(&a->gram, count + 1, count + 1, scratch));
    EQF_ALLOC(a->penalties, count, scratch);
    EQF_ALLOC(a->terms, count, scratch);
    for (size_t j = 0; j < count; j++) {
        a->terms[j] = j < extra->count ? extra->terms[j] : base->terms[j - extra->count];
        a->penalties[j] = a->problem->search->per_term_penalty + a->terms[j].penalty;
    }
    for (size_t size = 0; size <= MAX_TRIAL_TERMS; size++)
        a->proposed[size] = a->fitted[size] = (eqf_candidate){.fit.chi2 = INFINITY, .score = INFINITY};
    return EQF_OK;
}

static void copy_parameter_values(alternating_search *a, const eqf_candidate *trial)
{
    for (size_t i = 0; i < a->term_set->parameter_count; i++)
        for (size_t k = 0; k < trial->named_parameter_count; k++)
            if (!strcmp(a->parameters[i].name, trial->named_parameters[k].name))
                a->parameters[i].value = trial->named_parameters[k].value;
}

eqf_status eqf_search_term_set(eqf_candidate_list *out, const eqf_parametric_term_set *term_set,
                               const eqf_screening_problem *problem)
{
    EQF_SCRATCH(scratch);
    if (term_set->terms.count == term_set->inherited_count)
        return EQF_OK;
    alternating_search a = {.term_set = term_set, .problem = problem};
    EQF_TRY(initialize_search(&a, scratch));
    eqf_matrix guesses = term_set->initial_guesses;
    size_t best_size = 0;
    bool has_improved;
    for (size_t r = 0; r < EQF_MAX(guesses.row_count, 1); r++) {
        for (size_t i = 0; i < guesses.column_count; i++)
            a.parameters[term_set->parameter_count - guesses.column_count + i].value = EQF_AT(guesses, r, i);
        EQF_TRY(select_subsets(&a));
    }
    EQF_TRY(fit_proposals(&best_size, &has_improved, &a));
    for (int iteration = 1; iteration < MAX_ALTERNATIONS && has_improved && term_set->parameter_count; iteration++) {
        copy_parameter_values(&a, &a.fitted[best_size]);
        EQF_TRY(select_subsets(&a));
        EQF_TRY(fit_proposals(&best_size, &has_improved, &a));
    }
    if (a.fitted[best_size].named_parameter_count)
        EQF_TRY(eqf_fit_trial(&a.fitted[best_size], NULL, problem, FINE_TOLERANCE));
    eqf_sort_candidates(&(eqf_candidate_list){a.fitted, EQF_COUNT(a.fitted)});
    for (size_t i = 0; i < EQF_COUNT(a.fitted) && isfinite(a.fitted[i].score); i++)
        EQF_PUSH(out->items, out->count, problem->arena, a.fitted[i]);
    return EQF_OK;
}

eqf_status eqf_find_best_trial(eqf_candidate_list *out, const eqf_parametric_term_set *term_set,
                               const eqf_screening_problem *problem)
{
    eqf_candidate_list trials = {0};
    EQF_TRY(eqf_search_term_set(&trials, term_set, problem));
    if (trials.count)
        EQF_PUSH(out->items, out->count, problem->arena, trials.items[0]);
    return EQF_OK;
}
