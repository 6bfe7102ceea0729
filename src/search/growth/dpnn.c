/* An adaptation of Zjavka's differential polynomial network. A block takes two inputs; its neurons are fractions
 * P^(m/n) / Q of its polynomials, and in later layers products of those with previously selected fractions. The
 * right-hand side is the sum of the selected neurons. */
#include "search/growth/methods.h"
#include "search/growth/structure_search.h"
#include "search/growth/network_report.h"
#include "search/growth/monomials.h"

enum { MAX_LAYERS = 3, REPORTED_NODES = 4, MAX_INHERITED_FACTORS = 2, MAX_MONOMIALS = 150, MAX_PARAMETERS = 3 };

/* Formulas in the block's inputs V and W, and in parameters that scale_parameter describes. Each is multiplied by the
 * monomials of the block's quadratic; subset selection determines the numerator. */
typedef struct {
    const char *formulas, *parameters;
    bool is_sigmoid;
} neuron_type;

static const neuron_type neuron_types[] = {
    {"V/(K + V); 1/(K + V)", "K", false},
    {"V**2/(M + V**2); 1/(M + V**2)", "M", false},
    {"sqrt(V); V**(1/3); V**(2/3)", "", false},
    {"sqrt(V)/(K + V)", "K", false},
    {"sqrt(K + V); 1/sqrt(K + V)", "K", false},
    {"sqrt(M + V**2); 1/sqrt(M + V**2)", "M", false},
    {"V/(K + V + Q*V**2); 1/(K + V + Q*V**2)", "KQ", false},
    {"V/(K + V + A*W); 1/(K + V + A*W)", "KA", false},
    {"tanh(G*V)", "G", true},
    {"1/(1 + exp(G*(C - V)))", "GC", true},
    {"1/(1 + exp(S*(M - V**2)))", "SM", true},
    {"1/(1 + exp(G*(C - V)))/(K + V)", "GCK", true},
};
static const double GUESS_LEVELS[] = {0.2, 0.5, 0.8};

typedef struct {
    const char *name;
    double low, high;
} block_input;

typedef struct {
    eqf_screening_problem *problem;
    bool has_sigmoids;
    const eqf_candidate *selected; /* by the previous layers */
    eqf_candidate_list neurons;
    int depth;
} layer;

static eqf_status create_block_input(block_input *out, const char *name, const eqf_screening_problem *problem)
{
    const double *values;
    EQF_TRY(eqf_get_subsample_values(&values, problem->samples, name));
    *out = (block_input){name, INFINITY, -INFINITY};
    for (size_t i = 0; i < problem->samples->point_count; i++)
        out->low = fmin(out->low, values[i]), out->high = fmax(out->high, values[i]);
    return EQF_OK;
}

/* A parameter's value at `level`, which spans the plausible values from 0 to 1. */
static double scale_parameter(char letter, double level, const block_input *v, const block_input *w)
{
    double size = fmax(-v->low, v->high), range = v->high - v->low, ratio = pow(400, level - 0.7);
    switch (letter) {
    case 'K': /* keeps the pole below the data */
        return fmax(-v->low, 0) + ratio * size;
    case 'M':
        return ratio * size * size / 2;
    case 'Q':
        return 5 * ratio / size;
    case 'A':
        return 3 * ratio * size / fmax(-w->low, w->high);
    case 'G':
        return 3 * pow(12, level) / range;
    case 'S':
        return 3 * pow(12, level) / (size * size);
    default: /* the center of a sigmoid */
        return v->low + level * range;
    }
}

/* Adds the neuron's parameters with a grid of guesses. They are the last of the term set. */
static eqf_status add_parameters(const eqf_expr **symbols, eqf_parametric_term_set *term_set, const neuron_type *type,
                                 const block_input *inputs, const layer *l)
{
    const double min_level = -0.6, max_level = 1.6;
    eqf_arena *arena = l->problem->arena;
    size_t count = strlen(type->parameters), level_count = EQF_COUNT(GUESS_LEVELS);
    EQF_TRY(
        eqf_create_matrix(&term_set->initial_guesses, (size_t)pow((double)level_count, (double)count), count, arena));
    for (size_t i = 0, stride = 1; i < count; i++, stride *= level_count) {
        char letter = type->parameters[i];
        eqf_model_parameter parameter = {
            eqf_name_inner_constant((size_t)(l->depth - 1) * MAX_PARAMETERS + i, l->problem),
            .lower_bound = scale_parameter(letter, min_level, inputs, inputs + 1),
            .upper_bound = scale_parameter(letter, max_level, inputs, inputs + 1)};
        EQF_PUSH(term_set->parameters, term_set->parameter_count, arena, parameter);
        symbols[i] = eqf_symbol(parameter.name, arena);
        for (size_t r = 0; r < term_set->initial_guesses.row_count; r++)
            EQF_AT(term_set->initial_guesses, r, i) =
                scale_parameter(letter, GUESS_LEVELS[r / stride % level_count], inputs, inputs + 1);
    }
    return EQF_OK;
}

/* The block's monomials, and for composite neurons the selected fractions. second_input may be a derivative. */
static eqf_status list_factors(eqf_dictionary *out, const layer *l, const eqf_parametric_term_set *term_set,
                               const char *first_input, const char *second_input)
{
    const eqf_screening_problem *problem = l->problem;
    const char *names[] = {first_input, second_input};
    eqf_screening_problem without_base = *problem;
    eqf_parametric_term_set monomials = {0};
    without_base.base.count = 0;
    EQF_TRY(
        eqf_add_monomials(&monomials, (eqf_strings){names, strcmp(names[0], second_input) ? 2 : 1}, 2, &without_base));
    for (size_t i = 0; i < EQF_MIN(term_set->inherited_count, MAX_INHERITED_FACTORS); i++)
        EQF_TRY(eqf_add_dictionary_term(&monomials.terms, term_set->terms.terms[i], problem->arena));
    *out = monomials.terms;
    return EQF_OK;
}

static eqf_status fit_neuron(layer *l, const neuron_type *type, const block_input *inputs)
{
    const eqf_screening_problem *problem = l->problem;
    eqf_arena *arena = problem->arena;
    const char *names[MAX_PARAMETERS + 2] = {"V", "W"};
    const eqf_expr *values[MAX_PARAMETERS + 2] = {eqf_symbol(inputs[0].name, arena), eqf_symbol(inputs[1].name, arena)};
    size_t count = strlen(type->parameters);
    eqf_parametric_term_set term_set;
    eqf_dictionary factors;
    eqf_strings formulas;
    EQF_TRY(eqf_create_term_set(&term_set, l->selected, problem));
    EQF_TRY(list_factors(&factors, l, &term_set, inputs[0].name, inputs[1].name));
    EQF_TRY(add_parameters(values + 2, &term_set, type, inputs, l));
    EQF_TRY(eqf_split_string(&formulas, type->formulas, ';', arena));
    for (size_t i = 0; i < count; i++)
        names[2 + i] = eqf_format(arena, "%c", type->parameters[i]);
    for (size_t i = 0; i < formulas.count; i++) {
        const eqf_expr *formula;
        EQF_TRY(eqf_parse_expr(&formula, formulas.items[i], arena));
        formula = eqf_substitute_symbols(formula, names, values, 2 + count, arena);
        for (size_t k = 0; k < factors.count; k++)
            EQF_TRY(eqf_add_term_set_monomial(&term_set, eqf_mul(factors.terms[k].e, formula, arena), problem));
    }
    return eqf_find_best_trial(&l->neurons, &term_set, problem);
}

static eqf_status fit_block(layer *l, const char *first_input, const char *second_input)
{
    block_input inputs[2];
    bool has_two_states = first_input != second_input && eqf_contains_string(l->problem->states, second_input);
    EQF_TRY(create_block_input(&inputs[0], first_input, l->problem));
    EQF_TRY(create_block_input(&inputs[1], second_input, l->problem));
    for (const neuron_type *type = neuron_types; type < neuron_types + EQF_COUNT(neuron_types); type++)
        if ((l->has_sigmoids || !type->is_sigmoid) && (has_two_states || !strchr(type->formulas, 'W')) &&
            eqf_has_screening_budget(l->problem))
            EQF_TRY(fit_neuron(l, type, inputs));
    return EQF_OK;
}

static eqf_status fit_blocks(layer *l)
{
    eqf_strings states = l->problem->states, inputs = l->problem->inputs;
    l->neurons = (eqf_candidate_list){0};
    for (size_t v = 0; v < states.count; v++)
        for (size_t i = 0; i < inputs.count; i++)
            if (inputs.count == 1 || strcmp(inputs.items[i], states.items[v]) != 0)
                EQF_TRY(fit_block(l, states.items[v], inputs.items[i]));
    eqf_sort_candidates(&l->neurons);
    return EQF_OK;
}

/* Neurons with Q = 1 and exponent 1, which form the base: the quadratic monomials and the cubic ones in the states. */
static eqf_status select_monomials(eqf_candidate_list *out, eqf_screening_problem *problem)
{
    eqf_parametric_term_set monomials = {0};
    EQF_TRY(eqf_add_monomials(&monomials, problem->inputs,
                              eqf_limit_monomial_degree(problem->inputs.count, 2, MAX_MONOMIALS), problem));
    eqf_strings states = problem->states;
    EQF_TRY(eqf_add_monomials(&monomials, states, eqf_limit_monomial_degree(states.count, 3, MAX_MONOMIALS), problem));
    EQF_TRY(eqf_search_term_set(out, &monomials, problem));
    EQF_TRY(eqf_complete_terms(monomials.terms.terms, monomials.terms.count, problem->task));
    return eqf_set_screening_base(problem, &monomials.terms);
}

static eqf_status propose_dpnn_trials(eqf_candidate_list *out, eqf_screening_problem *problem, bool has_sigmoids)
{
    layer l = {problem, has_sigmoids, .selected = &problem->incumbent};
    eqf_gmdh_node nodes[MAX_LAYERS * REPORTED_NODES + 1];
    size_t count = 0, best_index = 0;
    EQF_TRY(select_monomials(out, problem));
    eqf_candidate best = out->count ? *out->items : problem->incumbent;
    if (out->count)
        nodes[count++] = eqf_convert_trial_to_node(&best, 1, REPORTED_NODES, problem);
    for (l.depth = 1; l.depth <= MAX_LAYERS; l.depth++) {
        EQF_TRY(fit_blocks(&l));
        bool has_improved = l.neurons.count && l.neurons.items->score < best.score;
        best_index = has_improved ? count : best_index;
        for (size_t i = 0; i < EQF_MIN(l.neurons.count, REPORTED_NODES) && (has_improved || l.depth == 1); i++) {
            nodes[count++] = eqf_convert_trial_to_node(&l.neurons.items[i], l.depth, i, problem);
            EQF_PUSH(out->items, out->count, problem->arena, l.neurons.items[i]);
        }
        if (!has_improved || eqf_is_trial_at_noise_level(l.neurons.items, problem))
            break;
        best = *l.neurons.items, l.selected = &best;
    }
    return eqf_record_layers(problem, "misfit", nodes, count, best_index);
}

static eqf_status propose_fraction_trials(eqf_candidate_list *out, eqf_screening_problem *problem)
{
    return propose_dpnn_trials(out, problem, false);
}

static eqf_status propose_sigmoid_trials(eqf_candidate_list *out, eqf_screening_problem *problem)
{
    return propose_dpnn_trials(out, problem, true);
}

const eqf_search_ops eqf_dpnn_method = {
    .name = "dpnn",
    .summary = "sums of fractions of polynomials in pairs of inputs, and their products through the layers",
    .propose_models = eqf_run_structure_search,
    .context = &(const eqf_structure_search){.propose_trials = propose_fraction_trials},
};

const eqf_search_ops eqf_sigmoidal_dpnn_method = {
    .name = "dpnn-sigmoid",
    .summary = "D-PNN whose items may also pass through a sigmoid",
    .propose_models = eqf_run_structure_search,
    .context = &(const eqf_structure_search){.propose_trials = propose_sigmoid_trials},
};
