/* Realizations of given poles. They are equivalent as linear systems, but each is sparse for other nonlinearities. The
 * coefficients that set the poles are held, and the outputs are linear in the others. */
#include "search/hidden/seeds.h"
#include "search/hidden/vector_fitting.h"

/* A further order must reduce the squared error by this factor, and leave this many samples for each fitted value. */
static const double MAX_ERROR_RATIO = 0.8, MIN_SAMPLES_PER_VALUE = 1.5;

/* A faster pole only imitates a shift by part of a sample, and makes the system stiff. */
static const double MAX_POLE_PER_SAMPLE = 3;

typedef enum {
    PHASE_FORM,    /* one equation in the output and its derivatives */
    CASCADE_FORM,  /* sections of first and second order in series, the slowest last */
    REVERSED_FORM, /* the same with the fastest last */
    OBSERVER_FORM, /* a chain of integrators, each fed by the output and the inputs */
    MODAL_FORM,    /* sections in parallel, with direct feedthrough */
    FORM_COUNT
} realization_form;

typedef struct {
    eqf_structure *structure;
    size_t output;
    eqf_arena *arena;
} realization;

static const eqf_field *get_output_field(const realization *r)
{
    const eqf_data_subset *subset = r->structure->subset;
    return &subset->data->fields[subset->outputs[r->output]];
}

static eqf_status add_component_term(const realization *r, size_t equation, size_t component, double coefficient,
                                     bool is_pinned)
{
    return eqf_add_structure_term(r->structure,
                                  (eqf_structure_term){equation, eqf_create_component_symbol(component, r->arena),
                                                       coefficient, is_pinned, .is_held = !is_pinned},
                                  r->arena);
}

static eqf_status add_free_term(const realization *r, size_t equation, const eqf_expr *e, double coefficient)
{
    return eqf_add_structure_term(r->structure, (eqf_structure_term){equation, e, .coefficient = coefficient},
                                  r->arena);
}

static eqf_status add_input_terms(const realization *r, size_t equation)
{
    const eqf_data_subset *subset = r->structure->subset;
    for (size_t i = 0; i < subset->input_count; i++)
        if (eqf_varies_within_runs(subset->data, subset->inputs[i]))
            EQF_TRY(add_free_term(r, equation, eqf_create_input_symbol(subset, i, r->arena), 0));
    return EQF_OK;
}

/* Appends a state with the given poles. It is the output itself if `stddev` is 0. */
static eqf_status add_section(const realization *r, const double complex *poles, size_t order, double stddev)
{
    eqf_structure *s = r->structure;
    size_t state = s->state_count, first = s->component_count;
    double complex polynomial[EQF_MAX_TIME_ORDER + 1];
    eqf_expand_roots(polynomial, poles, order, order);
    if (stddev > 0)
        eqf_add_structure_state(s, (int)order, 0, stddev);
    else {
        EQF_TRY(eqf_add_measured_state(s, r->output, (int)order, r->arena));
        EQF_TRY(add_free_term(r, state, eqf_number(1, r->arena), creal(polynomial[0]) * get_output_field(r)->mean));
    }
    for (size_t k = 0; k < order; k++)
        EQF_TRY(add_component_term(r, state, first + k, -creal(polynomial[k]), false));
    return EQF_OK;
}

static eqf_status realize_cascade(const realization *r, const eqf_poles *poles, bool is_reversed)
{
    eqf_structure *s = r->structure;
    double stddev = eqf_get_variation(get_output_field(r));
    for (size_t i = 0, order; i < poles->count; i += order) {
        const double complex *pole = poles->values + (is_reversed ? poles->count - 1 - i : i);
        order = cimag(*pole) != 0 ? 2 : 1;
        if (i)
            EQF_TRY(add_component_term(r, s->state_count - 1, s->component_count, 1, true));
        EQF_TRY(add_section(r, is_reversed ? pole + 1 - order : pole, order, i ? stddev : 0));
        stddev *= pow(fmax(cabs(*pole), s->subset->frequency), (double)order);
    }
    return add_input_terms(r, s->state_count - 1);
}

static eqf_status realize_observer_form(const realization *r, const eqf_poles *poles)
{
    eqf_structure *s = r->structure;
    size_t n = poles->count, first = s->component_count;
    double complex polynomial[EQF_MAX_TIME_ORDER + 1];
    const eqf_field *field = get_output_field(r);
    eqf_expand_roots(polynomial, poles->values, n, n);
    EQF_TRY(eqf_add_measured_state(s, r->output, 1, r->arena));
    for (size_t k = 0; k < n; k++) {
        double coefficient = creal(polynomial[n - 1 - k]);
        if (k)
            eqf_add_structure_state(s, 1, creal(polynomial[n - k]) * field->mean,
                                    eqf_get_variation(field) * pow(s->subset->frequency, (double)k));
        EQF_TRY(add_component_term(r, s->state_count - 1, first, -coefficient, false));
        EQF_TRY(add_input_terms(r, s->state_count - 1));
        EQF_TRY(k + 1 < n ? add_component_term(r, s->state_count - 1, first + k + 1, 1, true)
                          : add_free_term(r, s->state_count - 1, eqf_number(1, r->arena), coefficient * field->mean));
    }
    return EQF_OK;
}

static eqf_status realize_modal_form(const realization *r, const eqf_poles *poles)
{
    eqf_structure *s = r->structure;
    size_t equation = EQF_OUTPUT_EQUATION + r->output;
    for (size_t i = 0, order; i < poles->count; i += order) {
        order = cimag(poles->values[i]) != 0 ? 2 : 1;
        EQF_TRY(add_component_term(r, equation, s->component_count, 1, true));
        EQF_TRY(add_section(r, poles->values + i, order, eqf_get_variation(get_output_field(r))));
        EQF_TRY(add_input_terms(r, s->state_count - 1));
        if (order == 2)
            EQF_TRY(add_free_term(r, equation, eqf_create_component_symbol(s->component_count - 1, r->arena), 0));
    }
    EQF_TRY(add_input_terms(r, equation));
    return add_free_term(r, equation, eqf_number(1, r->arena), get_output_field(r)->mean);
}

static eqf_status realize_poles(const realization *r, const eqf_poles *poles, realization_form form)
{
    if (form == PHASE_FORM) {
        EQF_TRY(add_section(r, poles->values, poles->count, 0));
        return add_input_terms(r, r->structure->state_count - 1);
    }
    return form == OBSERVER_FORM ? realize_observer_form(r, poles)
           : form == MODAL_FORM  ? realize_modal_form(r, poles)
                                 : realize_cascade(r, poles, form == REVERSED_FORM);
}

/* Each output is realized on its own; the local search finds their couplings. */
static eqf_status add_realization(eqf_structure_list *out, const eqf_data_subset *subset, const eqf_poles *poles,
                                  realization_form form, eqf_arena *arena)
{
    eqf_structure s;
    EQF_TRY(eqf_create_structure(&s, subset, arena));
    for (size_t j = 0; j < subset->output_count; j++)
        EQF_TRY(realize_poles(&(realization){&s, j, arena}, &poles[j], form));
    bool is_new = eqf_count_hidden_states(&s) <= EQF_MAX_HIDDEN_STATES;
    /* A reversed cascade of real poles has the same terms, but it is another optimum for a nonlinear term. */
    for (size_t i = 0; i < out->count; i++)
        is_new &= !eqf_is_same_structure(&out->items[i], &s) ||
                  (form == REVERSED_FORM && s.state_count == 2 && s.component_count == 2 && subset->output_count == 1);
    if (is_new)
        EQF_PUSH(out->items, out->count, arena, s);
    return EQF_OK;
}

eqf_status eqf_add_linear_seeds(eqf_structure_list *out, const eqf_data_subset *subset, int order, eqf_arena *arena)
{
    size_t max_order = subset->output_count == 1 ? EQF_MAX_TIME_ORDER : 2;
    double best_error = INFINITY;
    for (size_t n = order ? (size_t)order : 1; n <= (order ? (size_t)order : max_order); n++) {
        eqf_poles poles[EQF_MAX_OUTPUTS];
        double error = 1, value_count = (double)(n * (1 + subset->input_count + subset->data->run_count));
        for (size_t j = 0; j < subset->output_count; j++) {
            EQF_TRY(eqf_fit_poles(&poles[j], subset, subset->outputs[j], n));
            error *= pow(poles[j].squared_error, 1 / (double)subset->output_count);
            if (n > 2 && !order && cabs(poles[j].values[n - 1]) * subset->interval > MAX_POLE_PER_SAMPLE)
                error = INFINITY;
        }
        if (!(error < MAX_ERROR_RATIO * best_error) || n * subset->output_count > EQF_MAX_COMPONENTS ||
            (isfinite(best_error) && (double)subset->sample_count < MIN_SAMPLES_PER_VALUE * value_count))
            continue;
        best_error = error;
        /* Without an input there are no zeros, which only the last two forms have. But for a pair of complex poles, the
         * observer form is the only one of first order. */
        realization_form end = order                       ? CASCADE_FORM
                               : subset->has_varying_input ? FORM_COUNT
                               : n == 2                    ? MODAL_FORM
                                                           : OBSERVER_FORM;
        for (realization_form form = PHASE_FORM; form < end; form++)
            EQF_TRY(add_realization(out, subset, poles, form, arena));
    }
    return EQF_OK;
}
