/* Selects the dependences that are algebraic equations, and the terms that each removes from the dictionary. */
#include "search/algebraic/closure_field.h"
#include "search/algebraic/multiplier_search.h"
#include "search/algebraic/normal_form.h"
#include "search/algebraic/orbits.h"

enum { MAX_NONLINEAR_TERMS = 6 };
/* A polynomial approximation of an orbit ends in a barely significant term, so a relation needs a minimum t statistic.
 * The minimum is higher on a single orbit, or if the relation is no sparser than the differential equations.
 * CONCLUSIVE_T waives most other tests. */
static const double MIN_T = 10, MIN_T_SINGLE_ORBIT = 25, MIN_T_COMPLEX = 60, CONCLUSIVE_T = 300;

/* Maximum ratio of noise sigma to a field's standard deviation at which a fit to noise level is informative. With
 * coarse sampling the noise estimate includes signal. */
static const double MAX_NOISE_RATIO = 0.3, MAX_NOISE_RATIO_SINGLE_ORBIT = 0.15;

/* A positively weighted sum that equals a constant. Unlike a difference, this is rarely spurious. */
static bool is_conserved_total(const eqf_candidate_equation *d)
{
    for (size_t i = 0; i < d->term_count; i++)
        if ((d->coefficients[i] < 0) != (d->terms[i].e->kind == EQF_NUMBER))
            return false;
    return eqf_has_constant_term(d);
}

/* Whether every term is a constant, a field or a derivative of one. */
static bool is_linear_in_jets(const eqf_candidate_equation *d)
{
    for (size_t i = 0; i < d->term_count; i++)
        if (d->terms[i].e->kind != EQF_NUMBER && d->terms[i].e->kind != EQF_SYMBOL)
            return false;
    return true;
}

/* A relation must couple two fields, linearly if all are inputs, and not be a multiple of a simpler, already evaluated
 * relation. */
static bool is_admissible_relation(const eqf_relation_search *f, const eqf_dependence *d)
{
    size_t field_count = 0, state_count = 0;
    bool is_single_orbit = f->data->axis_count == 1 && !f->has_multiple_orbits;
    double max_noise_ratio = is_single_orbit ? MAX_NOISE_RATIO_SINGLE_ORBIT : MAX_NOISE_RATIO;
    for (size_t field = 0; field < f->data->field_count; field++) {
        eqf_field_occurrence r = eqf_get_field_occurrence(f, &d->equation, field);
        field_count += r.term_count > 0, state_count += r.term_count > 0 && !f->data->fields[field].is_input;
        const eqf_field *measured = &f->data->fields[field];
        if ((r.term_count == d->equation.term_count && !r.has_derivative) ||
            (r.term_count && sqrt(d->reduced_chi2) * measured->noise.sigma > max_noise_ratio * measured->stddev))
            return false;
    }
    return field_count > 1 && (state_count || is_linear_in_jets(&d->equation)) &&
           d->min_t_statistic >= (is_single_orbit ? MIN_T_SINGLE_ORBIT : MIN_T) &&
           (d->equation.term_count <= MAX_NONLINEAR_TERMS || eqf_is_linear_relation(f, &d->equation));
}

/* The unrejected dependence with the lowest complexity penalty; it has no terms if there is none. */
static eqf_status find_next_dependence(eqf_dependence *out, size_t *pivot, eqf_relation_search *f, bool is_linear)
{
    const eqf_relation_columns *c = &f->columns;
    *out = (eqf_dependence){0};
    for (size_t i = 1; i < c->terms.count; i++) {
        /* A relation without a linear term may be an energy level set, so a product pivot requires multiple orbits. */
        bool is_symbol = c->terms.terms[i].e->kind == EQF_SYMBOL;
        bool is_eligible_product =
            !is_linear && f->has_multiple_orbits && !out->equation.term_count && c->terms.terms[i].e->kind != EQF_CALL;
        if (c->is_excluded[i] || f->is_rejected[i] || !(is_symbol || is_eligible_product))
            continue;
        eqf_dependence d;
        EQF_TRY(eqf_find_dependence(&d, c, i, is_linear, f->arena));
        f->is_rejected[i] = !d.equation.term_count || !is_admissible_relation(f, &d);
        if (!f->is_rejected[i] && (!out->equation.term_count || d.complexity_penalty < out->complexity_penalty))
            *out = d, *pivot = i;
    }
    return EQF_OK;
}

/* The dynamics after a term is dropped. */
typedef struct {
    const eqf_expr *dropped;
    eqf_dictionary dictionary;
    eqf_candidate *dynamics;
    int term_count;
} reduced_dynamics;

static eqf_status reduce_dynamics(reduced_dynamics *out, const eqf_relation_search *f, const eqf_expr *dropped,
                                  int closure_field)
{
    *out = (reduced_dynamics){.dropped = dropped};
    EQF_CLONE(out->dictionary.terms, f->dictionary.terms, out->dictionary.count = f->dictionary.count, f->arena);
    eqf_remove_redundant_terms(&out->dictionary,
                               &(eqf_relations){f->data, .items = &(eqf_relation){.dropped = dropped}, .count = 1});
    EQF_CLONE(out->dynamics, f->dynamics, f->model_template->equation_count, f->arena);
    for (size_t e = 0; e < f->model_template->equation_count; e++) {
        const eqf_candidate_equation *equation = f->dynamics[e].equations;
        if (f->has_closure[equation->field] || (int)equation->field == closure_field)
            continue;
        bool has_dropped_term = false;
        for (size_t i = 0; i < equation->term_count; i++)
            has_dropped_term |= eqf_is_dropped_term(equation->terms[i].e, dropped, &f->data->variables);
        if (has_dropped_term)
            EQF_TRY(eqf_screen_relation_dynamics(&out->dynamics[e], f, e, &out->dictionary));
        out->term_count += eqf_count_screened_terms(&out->dynamics[e]);
    }
    return EQF_OK;
}

/* Drops `closure_field`, or else the term that leaves the sparsest dynamics. Ties go to the last term. */
static eqf_status select_reduction(reduced_dynamics *out, const eqf_relation_search *f, const eqf_candidate_equation *d,
                                   int closure_field)
{
    const eqf_variables *variables = &f->data->variables;
    if (closure_field != EQF_NO_FIELD_INDEX)
        return reduce_dynamics(out, f, eqf_symbol(variables->fields[closure_field], f->arena), closure_field);
    *out = (reduced_dynamics){0};
    for (size_t i = f->columns.terms.count; i-- > 1;) {
        const eqf_expr *e = f->columns.terms.terms[i].e;
        /* Dropping a field removes all its terms, which only a linear relation can compensate. */
        bool is_removable = eqf_is_linear_relation(f, d) || eqf_get_symbol_field(e, variables) == EQF_NO_FIELD_INDEX;
        if (!is_removable || !eqf_has_term(d, e))
            continue;
        reduced_dynamics next;
        double factor;
        EQF_TRY(
            reduce_dynamics(&next, f, eqf_split_factor(&factor, eqf_get_summand(e, 0), f->arena), EQF_NO_FIELD_INDEX));
        if (!out->dropped || next.term_count < out->term_count)
            *out = next;
    }
    return out->dropped ? EQF_OK
                        : EQF_FAIL(EQF_NUMERICAL, "none of the %zu terms of an algebraic relation can be eliminated",
                                   d->term_count);
}

/* True if every field's equation fits, but their weighted right-hand sides do not cancel. */
static bool violates_conservation(const eqf_relation_search *f, const eqf_candidate_equation *d,
                                  const eqf_candidate *dynamics)
{
    const double tolerance = 0.25; /* well above the relative error of a significant coefficient */
    const eqf_candidate *screened[EQF_MAX_TERMS] = {0};
    for (size_t i = 0; i < d->term_count; i++) {
        int field = eqf_get_symbol_field(d->terms[i].e, &f->data->variables);
        if (field != EQF_NO_FIELD_INDEX && (!(screened[i] = eqf_get_field_dynamics(f, dynamics, (size_t)field)) ||
                                            eqf_count_screened_terms(screened[i]) == EQF_NO_FIT_TERM_COUNT))
            return false;
    }
    for (size_t i = 0; i < d->term_count; i++)
        for (size_t k = 0; screened[i] && k < screened[i]->equations->term_count; k++) {
            double sum = 0, absolute_sum = 0;
            for (size_t j = 0; j < d->term_count; j++)
                for (size_t m = 0; screened[j] && m < screened[j]->equations->term_count; m++)
                    if (eqf_is_equal_expr(screened[j]->equations->terms[m].e, screened[i]->equations->terms[k].e)) {
                        double contribution = d->coefficients[j] * screened[j]->equations->coefficients[m];
                        sum += contribution, absolute_sum += fabs(contribution);
                    }
            if (fabs(sum) > tolerance * absolute_sum)
                return true;
        }
    return false;
}

static eqf_status check_single_orbit(bool *is_single_orbit, const eqf_relation_search *f,
                                     const eqf_candidate_equation *d)
{
    *is_single_orbit = !f->has_multiple_orbits;
    for (size_t field = 0; f->data->axis_count > 1 && *is_single_orbit && field < f->data->field_count; field++)
        if (eqf_get_field_occurrence(f, d, field).term_count)
            EQF_TRY(eqf_detect_traveling_wave(is_single_orbit, f->selector, field));
    return EQF_OK;
}

/* On a single orbit every field is a function of the others. A closure is accepted only if it has fewer terms than
 * the differential equation that it would replace. */
static bool is_parsimonious_closure(const eqf_relation_search *f, const eqf_dependence *d, int closure_field,
                                    bool is_single_orbit)
{
    enum { MAX_CLOSURE_TERMS = 2 }; /* applies when no differential equation fits */
    if (closure_field == EQF_NO_FIELD_INDEX ||
        (is_single_orbit && d->min_t_statistic < CONCLUSIVE_T &&
         !eqf_get_field_occurrence(f, &d->equation, (size_t)closure_field).is_explicit))
        return false;
    int closure_term_count = (int)d->equation.term_count - 1,
        rhs_term_count = eqf_count_screened_terms(eqf_get_field_dynamics(f, f->dynamics, (size_t)closure_field));
    return rhs_term_count == EQF_NO_FIT_TERM_COUNT
               ? closure_term_count <= MAX_CLOSURE_TERMS || d->min_t_statistic >= CONCLUSIVE_T
               : closure_term_count < rhs_term_count;
}

/* An equation that was sparser with the dropped terms retains them. */
static eqf_status apply_reduction(eqf_relation_search *f, reduced_dynamics *r)
{
    for (size_t e = 0; e < f->model_template->equation_count; e++) {
        const eqf_candidate *previous = &f->dynamics[e], *reduced = &r->dynamics[e];
        bool keeps_previous =
            eqf_count_screened_terms(previous) < eqf_count_screened_terms(reduced) ||
            (!reduced->fit.is_noise_like && previous->score + f->columns.per_term_penalty < reduced->score);
        for (size_t i = 0; keeps_previous && i < previous->equations->term_count; i++) {
            EQF_TRY(eqf_add_dictionary_term(&f->relations->retained_terms, previous->equations->terms[i], f->arena));
            if (eqf_find_dictionary_term(&r->dictionary, previous->equations->terms[i].e) == r->dictionary.count)
                r->dictionary.terms[r->dictionary.count++] = previous->equations->terms[i];
        }
        f->dynamics[e] = keeps_previous ? *previous : *reduced;
    }
    f->dictionary = r->dictionary;
    for (size_t i = 0; i < f->columns.terms.count; i++) {
        const eqf_expr *e = f->columns.terms.terms[i].e;
        /* cos(u) would be a proxy for a dropped u^2. */
        bool is_proxy =
            e->kind == EQF_CALL && e->args[0]->kind == EQF_SYMBOL && eqf_has_symbol(r->dropped, e->args[0]->name);
        f->columns.is_excluded[i] |= is_proxy || eqf_is_dropped_term(e, r->dropped, &f->data->variables);
    }
    return EQF_OK;
}

static eqf_status evaluate_relation(bool *is_accepted, eqf_relation_search *f, const eqf_dependence *d)
{
    eqf_divergence_constraint divergence;
    eqf_match_divergence(&divergence, &d->equation, &f->data->variables);
    if ((*is_accepted =
             divergence.dimension && !f->relations->divergence.dimension && d->min_t_statistic >= MIN_T_SINGLE_ORBIT))
        return eqf_accept_divergence(f, (eqf_relation){.dependence = *d}, &(eqf_known_constraint){0});
    if (!f->dynamics) {
        EQF_ALLOC(f->dynamics, f->model_template->equation_count, f->arena);
        for (size_t e = 0; e < f->model_template->equation_count; e++)
            EQF_TRY(eqf_screen_relation_dynamics(&f->dynamics[e], f, e, &f->dictionary));
    }
    int closure_field = eqf_select_closure_field(f, &d->equation);
    if (closure_field != EQF_NO_FIELD_INDEX &&
        eqf_get_field_dynamics(f, f->dynamics, (size_t)closure_field)->equations->known)
        closure_field = EQF_NO_FIELD_INDEX; /* the user specified its differential equation */
    size_t equation_count = 0;
    for (size_t field = 0; field < f->data->field_count; field++)
        equation_count += eqf_get_field_dynamics(f, f->dynamics, field) && (int)field != closure_field;
    eqf_relation relation = {*d, .is_closure = closure_field != EQF_NO_FIELD_INDEX};
    EQF_TRY(check_single_orbit(&relation.is_single_orbit, f, &d->equation));
    bool is_linear = eqf_is_linear_relation(f, &d->equation), is_single_orbit = relation.is_single_orbit;
    *is_accepted = false;
    if (!equation_count || (is_single_orbit && (d->alternative || d->min_t_statistic < MIN_T_SINGLE_ORBIT)) ||
        ((is_single_orbit || d->min_t_statistic < MIN_T_COMPLEX) && !is_linear &&
         !is_parsimonious_closure(f, d, closure_field, is_single_orbit)))
        return EQF_OK;
    reduced_dynamics r;
    EQF_TRY(select_reduction(&r, f, &d->equation, closure_field));
    if (is_single_orbit && is_linear && d->min_t_statistic < CONCLUSIVE_T && !is_conserved_total(&d->equation)) {
        reduced_dynamics full_reduction = r;
        if (relation.is_closure)
            EQF_TRY(reduce_dynamics(&full_reduction, f, r.dropped, EQF_NO_FIELD_INDEX));
        if (violates_conservation(f, &d->equation, full_reduction.dynamics))
            return EQF_OK;
    }
    *is_accepted = true;
    relation.dropped = r.dropped;
    if (relation.is_closure) {
        EQF_TRY(eqf_change_pivot(&relation.dependence,
                                 eqf_get_field_occurrence(f, &d->equation, (size_t)closure_field).simplest_term,
                                 f->arena));
        f->has_closure[closure_field] = true;
    }
    for (size_t a = 1; a < f->data->axis_count && !is_linear && !relation.is_closure && is_linear_in_jets(&d->equation);
         a++) {
        eqf_multi_index orders = {0};
        orders.by_axis[a] = 1;
        EQF_TRY(eqf_exclude_relation_derivative(f, &d->equation, orders));
    }
    EQF_PUSH(f->relations->items, f->relations->count, f->arena, relation);
    return apply_reduction(f, &r);
}

static bool is_field_required(const eqf_relation_search *f, size_t field)
{
    for (size_t i = 0; i < f->relations->retained_terms.count; i++)
        if (eqf_has_field(f->relations->retained_terms.terms[i].e, field, &f->data->variables))
            return true;
    return false;
}

/* The view shares the samples. A closure field that the dynamics require becomes an input. */
static eqf_status create_dataset_view(const eqf_relation_search *f, bool keep_fields)
{
    const eqf_dataset *data = f->data;
    const eqf_divergence_constraint *c = &f->relations->divergence;
    EQF_NEW(size_t, source_indices, data->field_count, f->arena);
    EQF_NEW(const char *, names, data->field_count, f->arena);
    eqf_dataset *view;
    EQF_TRY(eqf_create_dataset_view(&view, data, f->arena));
    view->field_count = 0;
    for (size_t field = 0; field < data->field_count; field++)
        if (!f->has_closure[field] || keep_fields || is_field_required(f, field)) {
            size_t k = view->field_count++;
            source_indices[k] = field, names[k] = data->variables.fields[field], view->fields[k] = data->fields[field];
            view->fields[k].is_input |=
                f->has_closure[field] || (c->has_hidden_multiplier && names[k] == c->fields[c->dimension - 1]);
        }
    view->variables.fields = names, view->variables.field_count = view->field_count;
    for (size_t r = 0; r < data->run_count; r++) {
        eqf_run *run = &view->runs[r];
        EQF_ALLOC(run->values, view->field_count, f->arena);
        EQF_ALLOC(run->weights, view->field_count, f->arena);
        for (size_t k = 0; k < view->field_count; k++)
            run->values[k] = data->runs[r].values[source_indices[k]],
            run->weights[k] = data->runs[r].weights[source_indices[k]];
    }
    f->relations->data = view;
    return EQF_OK;
}

static eqf_status find_all_relations(eqf_relation_search *f, bool is_linear)
{
    memset(f->is_rejected, 0, f->columns.terms.count * sizeof *f->is_rejected);
    for (bool may_be_dependent = true;;) {
        EQF_TRY(eqf_check_rank_deficiency(&may_be_dependent, &f->columns));
        if (!may_be_dependent)
            return EQF_OK;
        f->has_multiple_orbits = f->data->axis_count == 1 && eqf_has_multiple_orbits(f->data);
        eqf_dependence d;
        size_t pivot = 0;
        bool is_accepted;
        EQF_TRY(find_next_dependence(&d, &pivot, f, is_linear));
        if (!d.equation.term_count)
            return EQF_OK;
        EQF_TRY(evaluate_relation(&is_accepted, f, &d));
        f->is_rejected[pivot] = true;
        if (is_accepted) /* a pivot whose best fit combined several relations may now yield one of them */
            memset(f->is_rejected, 0, f->columns.terms.count * sizeof *f->is_rejected);
    }
}

eqf_status eqf_find_relations(eqf_relations *out, const eqf_model_selector *selector, const eqf_dictionary *dictionary,
                              const eqf_known_constraint *known, bool is_known_only, bool keep_fields, eqf_arena *arena)
{
    eqf_weak_system *system = selector->system;
    const eqf_dataset *data = eqf_get_weak_projection(system)->data;
    *out = (eqf_relations){.source = data, .data = data};
    if (data->field_count < 2 || eqf_get_weak_projection(system)->row_count < 2 * data->field_count)
        return EQF_OK;
    eqf_relation_search f = {out,
                             selector,
                             data,
                             selector->config.model_template,
                             .full_dictionary = dictionary,
                             .dictionary = *dictionary,
                             .arena = arena};
    EQF_TRY(
        eqf_create_relation_columns(&f.columns, system, dictionary, selector->config.search.per_term_penalty, arena));
    EQF_ALLOC(f.has_closure, data->field_count, arena);
    EQF_ALLOC(f.is_rejected, f.columns.terms.count, arena);
    if (known->dependence.equation.term_count)
        EQF_TRY(eqf_accept_divergence(&f, (eqf_relation){.dependence = known->dependence}, known));
    /* Linear relations first, since their many multiples would dominate the nonlinear search. */
    for (int pass = 0; pass < 2 && !is_known_only; pass++)
        EQF_TRY(find_all_relations(&f, pass == 0));
    for (size_t i = 0; i < out->count; i++)
        if (out->items[i].is_closure || out->divergence.has_hidden_multiplier)
            return create_dataset_view(&f, keep_fields);
    return EQF_OK;
}
