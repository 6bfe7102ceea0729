#include "search/steady/source_search.h"
#include "base/thresholds.h"
#include "search/growth/structure_search.h"
#include "search/trees/weak_trees.h"

enum { MAX_SOURCES = 3, MAX_CONSTANTS = MAX_SOURCES * EQF_MAX_AXES, MAX_SHORT_TERMS = 2, REFINED_GUESS_COUNT = 2 };
/* The values of each constant in a scan, by the number of axes of the source. */
static const size_t SCAN_COUNTS[] = {0, 32, 10, 4};
static const double FIT_TOLERANCE = 1e-4;

/* A trial whose last constants are those of a new source, with their first value and step in the scan. */
typedef struct {
    eqf_term terms[EQF_MAX_TERMS];
    eqf_model_parameter constants[MAX_CONSTANTS];
    double origins[MAX_CONSTANTS], steps[MAX_CONSTANTS];
    size_t counts[MAX_CONSTANTS], term_count, constant_count, first_scanned;
} source_family;

static void add_term(source_family *family, const eqf_expr *e, const eqf_screening_problem *problem)
{
    const eqf_variables *variables = &problem->task->data->variables;
    eqf_dictionary allowed = {&(eqf_term){.e = e}, 1}, present = {family->terms, family->term_count};
    if (eqf_remove_forbidden_terms(&allowed, problem->task->options->forbid, variables) == EQF_OK && allowed.count &&
        family->term_count < EQF_MAX_TERMS && eqf_find_dictionary_term(&present, e) == present.count &&
        eqf_create_term(&family->terms[family->term_count], e, variables, problem->arena) == EQF_OK)
        family->term_count++;
}

static const eqf_expr *add_constant(source_family *family, double origin, double step, size_t count,
                                    const eqf_screening_problem *problem)
{
    size_t k = family->constant_count++, index = 0;
    const char *name;
    do
        name = eqf_name_inner_constant(index++, problem);
    while (eqf_find_parameter(family->constants, k, name) < k);
    family->constants[k] = (eqf_model_parameter){name, .lower_bound = -INFINITY, .upper_bound = INFINITY};
    family->origins[k] = origin, family->steps[k] = step, family->counts[k] = count;
    return eqf_symbol(name, problem->arena);
}

/* The parent's terms, and the linear ones of the dictionary up to derivative order max_order. */
static void initialize_family(source_family *family, const eqf_candidate *parent, int max_order,
                              const eqf_screening_problem *problem)
{
    *family = (source_family){.constant_count = parent->named_parameter_count};
    for (; family->first_scanned < family->constant_count; family->first_scanned++)
        family->constants[family->first_scanned] = parent->named_parameters[family->first_scanned];
    for (size_t i = 0; i < parent->equations->term_count; i++)
        add_term(family, parent->equations->terms[i].e, problem);
    for (size_t i = 0; i < problem->base.count && family->term_count < EQF_MAX_TERMS / 2; i++)
        if (!problem->base.terms[i].e->count && eqf_get_total_order(problem->base.terms[i].forms->orders) <= max_order)
            add_term(family, problem->base.terms[i].e, problem);
}

/* Each product of a sine or cosine along each of the axes first..end. */
static void add_standing_waves(source_family *family, size_t first, size_t end, const eqf_screening_problem *problem)
{
    const eqf_dataset *data = problem->task->data;
    const eqf_expr *phases[EQF_MAX_AXES] = {0};
    eqf_arena *arena = problem->arena;
    for (size_t a = first; a < end; a++) {
        double step = M_PI / eqf_get_axis_extent(data->runs->axes[a]);
        phases[a] = eqf_mul(add_constant(family, step, step, SCAN_COUNTS[end - first], problem),
                            eqf_symbol(eqf_format(arena, "%c", data->variables.axes[a]), arena), arena);
    }
    for (size_t mask = 0; mask < (size_t)1 << (end - first); mask++) {
        const eqf_expr *product = eqf_number(1, arena);
        for (size_t a = first; a < end; a++)
            product =
                eqf_mul(product, eqf_call_builtin(mask >> (a - first) & 1 ? "cos" : "sin", phases[a], arena), arena);
        add_term(family, product, problem);
    }
}

static void add_gaussian(source_family *family, const eqf_screening_problem *problem)
{
    const eqf_dataset *data = problem->task->data;
    eqf_arena *arena = problem->arena;
    const eqf_expr *distance = eqf_number(0, arena);
    size_t count = SCAN_COUNTS[data->axis_count - 1];
    double max_step = 0;
    for (size_t a = 1; a < data->axis_count; a++) {
        eqf_axis axis = data->runs->axes[a];
        double step = eqf_get_axis_extent(axis) / (double)count;
        const eqf_expr *center = add_constant(family, axis.coords[0] + step / 2, step, count, problem),
                       *coordinate = eqf_symbol(eqf_format(arena, "%c", data->variables.axes[a]), arena);
        distance = eqf_add(distance, eqf_pow_number(eqf_sub(coordinate, center, arena), 2, arena), arena);
        max_step = fmax(max_step, step);
    }
    const eqf_expr *rate = add_constant(family, -0.5 / (max_step * max_step), 0, 1, problem);
    add_term(family, eqf_call_builtin("exp", eqf_mul(rate, distance, arena), arena), problem);
}

/* Drops the term whose loss leaves the best score, for as long as that is an improvement. */
static eqf_status eliminate_terms(eqf_candidate *trial, const eqf_screening_problem *problem)
{
    for (bool has_improved = true; has_improved;) {
        eqf_candidate best = {.score = INFINITY}, reduced;
        for (size_t i = 0; i < trial->equations->term_count; i++) {
            EQF_TRY(eqf_copy_candidate(&reduced, trial, false, problem->arena));
            eqf_remove_equation_term(reduced.equations, i);
            eqf_remove_unused_parameters(&reduced);
            EQF_TRY(eqf_fit_trial(&reduced, NULL, problem, 0));
            best = reduced.score < best.score ? reduced : best;
        }
        if (isfinite(best.score))
            EQF_TRY(eqf_fit_trial(&best, NULL, problem, FIT_TOLERANCE));
        if ((has_improved = best.score < trial->score))
            *trial = best;
    }
    return EQF_OK;
}

static eqf_status scan_family(eqf_candidate_list *out, source_family *family, const eqf_screening_problem *problem)
{
    eqf_candidate_equation equation = *problem->template_equation;
    eqf_candidate_list guesses = {0};
    double coefficients[EQF_MAX_TERMS] = {0};
    equation.terms = family->terms, equation.coefficients = coefficients, equation.term_count = family->term_count;
    for (size_t index = 0; eqf_should_continue_search(problem->task, eqf_source_search.name); index++) {
        size_t quotient = index;
        for (size_t k = family->first_scanned; k < family->constant_count; quotient /= family->counts[k++])
            family->constants[k].value = family->origins[k] + family->steps[k] * (double)(quotient % family->counts[k]);
        if (quotient)
            break;
        eqf_candidate trial;
        EQF_TRY(eqf_create_trial(&trial, &equation, family->constants, family->constant_count, problem));
        EQF_TRY(eqf_fit_trial(&trial, NULL, problem, 0));
        EQF_PUSH(guesses.items, guesses.count, problem->arena, trial);
    }
    eqf_sort_candidates(&guesses);
    guesses.count = EQF_MIN(guesses.count, REFINED_GUESS_COUNT);
    for (size_t i = 0; i < guesses.count; i++)
        EQF_TRY(eqf_fit_trial(&guesses.items[i], NULL, problem, FIT_TOLERANCE));
    eqf_sort_candidates(&guesses);
    if (!guesses.count || !isfinite(guesses.items->score))
        return EQF_OK;
    EQF_TRY(eliminate_terms(guesses.items, problem));
    EQF_PUSH(out->items, out->count, problem->arena, *guesses.items);
    return EQF_OK;
}

/* Adds one source at a time, for as long as each explains most of what the last left above the noise. */
static eqf_status search_equation(eqf_candidate_list *trials, int max_order, const eqf_screening_problem *problem)
{
    size_t axis_count = problem->task->data->axis_count;
    eqf_candidate parent = {&(eqf_candidate_equation){0}, .equation_count = 1, .fit.chi2 = INFINITY};
    for (size_t round = 0; round < MAX_SOURCES; round++) {
        source_family family;
        for (size_t a = axis_count > 2 ? 0 : 1; a <= axis_count; a++) { /* all axes, each axis, and the Gaussian */
            initialize_family(&family, &parent, max_order, problem);
            if (a < axis_count)
                add_standing_waves(&family, a ? a : 1, a ? a + 1 : axis_count, problem);
            else
                add_gaussian(&family, problem);
            EQF_TRY(scan_family(trials, &family, problem));
        }
        eqf_sort_candidates(trials);
        if (!trials->count || eqf_is_trial_at_noise_level(trials->items, problem) ||
            !(trials->items->fit.chi2 < (1 - EQF_MIN_EXPLAINED_FRACTION) * fmin(parent.fit.chi2, problem->null_chi2)))
            break;
        parent = *trials->items;
    }
    return EQF_OK;
}

/* Several terms of the dictionary may imitate one source. */
static bool is_long_equation(const eqf_candidate_equation *equation, const eqf_dataset *data)
{
    size_t count = 0;
    for (const eqf_term *term = equation->terms; term < equation->terms + equation->term_count; term++)
        count += term->e->count || !eqf_has_field(term->e, EQF_ANY_FIELD, &data->variables);
    return count > MAX_SHORT_TERMS || (count && equation->term_count > MAX_SHORT_TERMS);
}

static eqf_status propose_sources(const eqf_search_ops *self, const eqf_search_task *task)
{
    EQF_SCRATCH(scratch);
    eqf_equation_searches searches;
    EQF_TRY(eqf_create_equation_searches(&searches, task, is_long_equation, scratch));
    /* Second derivatives can cancel most of the Laplacian, and so hide a source. They are offered only if needed. */
    for (eqf_equation_search *s = searches.items; s < searches.items + searches.count; s++) {
        EQF_TRY(search_equation(&s->trials, 1, &s->problem));
        if (s->trials.count && !eqf_is_trial_at_noise_level(s->trials.items, &s->problem))
            EQF_TRY(search_equation(&s->trials, 2, &s->problem));
    }
    return eqf_submit_trials(&searches, task, self->name);
}

const eqf_search_ops eqf_source_search = {
    .name = "sources",
    .summary = "standing waves and Gaussian bumps as the source of a steady equation",
    .is_applicable = eqf_can_search_trees,
    .propose_models = propose_sources,
};
