#include "api/graph_estimation.h"
#include "api/discovery_problem.h"
#include "api/simulation_check.h"
#include "data/node_runs.h"
#include "expr/neighbors.h"
#include "selection/verdict.h"

enum { MAX_PASSES = 20 };
/* The iteration on the inner constants ends at a step of this many standard errors. */
static const double STEP_TOLERANCE = 0.05;

/* A constant inside a sum, as in neighbors(u_j/(k + u_j)), changes a column of the node view. So the sum is
 * linearized in it, and the estimation is repeated as in the Gauss-Newton method. */
typedef struct {
    const eqf_model *form;
    const eqf_dataset *data;
    eqf_model_parameter *inner_constants; /* their values are the point of linearization */
    size_t inner_constant_count;
    eqf_strings value_sums, slope_sums; /* of the last linearization */
    const eqf_discover_options *discover_options;
    const eqf_fit_options *fit_options;
    eqf_arena *arena;
} graph_estimation;

static eqf_status collect_model_sums(eqf_strings *sums, const eqf_model *model, bool binds_constants, eqf_arena *arena)
{
    for (const eqf_equation *e = model->equations; e && e < model->equations + model->equation_count; e++) {
        const eqf_expr *rhs = e->diffusion ? eqf_add(e->rhs, e->diffusion, arena) : e->rhs;
        rhs = eqf_bind_parameters(rhs, model->parameters, binds_constants ? model->parameter_count : 0, arena);
        EQF_TRY(eqf_separate_neighbor_sums(&rhs, rhs, arena));
        EQF_TRY(eqf_collect_neighbor_sums(sums, rhs, arena));
    }
    return EQF_OK;
}

static eqf_status parse_known_equations(eqf_model **out, const char *text, eqf_arena *arena)
{
    EQF_TRY(eqf_create_model(out));
    EQF_TRY(eqf_register_cleanup(arena, *out, eqf_release_model));
    if (text)
        EQF_TRY_AT(eqf_add_model_equations(*out, text), "%s", "--known");
    return EQF_OK;
}

eqf_status eqf_create_search_node_view(const eqf_dataset **out, const eqf_dataset *data,
                                       const eqf_discover_options *options, const eqf_model *model, eqf_arena *arena)
{
    eqf_strings sums = {0};
    eqf_dictionary dictionary;
    eqf_model *known;
    EQF_TRY(parse_known_equations(&known, options->known, arena));
    EQF_TRY(collect_model_sums(&sums, known, false, arena));
    if (model)
        EQF_TRY(collect_model_sums(&sums, model, true, arena));
    EQF_TRY(eqf_create_discovery_dictionary(&dictionary, data, options, options->time_order == 1 ? 1 : 2, arena));
    for (size_t i = 0; !model && i < dictionary.count; i++)
        EQF_TRY(eqf_collect_neighbor_sums(&sums, dictionary.terms[i].e, arena));
    return eqf_create_node_view((eqf_dataset **)out, data, sums, arena);
}

/* The first factor of `term` that calls `function`, or NULL. */
static const eqf_expr *find_call_factor(const eqf_expr *term, const eqf_function *function)
{
    for (size_t i = 0; i < eqf_count_factors(term); i++)
        if (eqf_get_factor(term, i)->function == function)
            return eqf_get_factor(term, i);
    return NULL;
}

static const eqf_expr *create_sum_call(const char *function, const eqf_expr *angle, eqf_arena *arena)
{
    const eqf_expr *term = eqf_call_builtin(function, angle, arena);
    return eqf_call(&eqf_neighbors_function, &term, arena);
}

/* If term `index` is c*cos(b)*neighbors(sin(a)) or the same with cos(a), and the equation has its partner of the angle
 * addition formula, merges the two. */
static void merge_angle_terms(eqf_equation *e, size_t index, eqf_arena *arena)
{
    eqf_model_term *term = &e->terms[index];
    const eqf_expr *sum = find_call_factor(term->term, &eqf_neighbors_function),
                   *cosine = find_call_factor(term->term, eqf_find_function("cos"));
    bool is_sine = sum && sum->args[0]->function == eqf_find_function("sin");
    if (!sum || !cosine || !(is_sine || sum->args[0]->function == cosine->function))
        return;
    const eqf_expr *a = sum->args[0]->args[0], *b = cosine->args[0],
                   *rest = eqf_div(term->term, eqf_mul(sum, cosine, arena), arena),
                   *partner = eqf_mul(eqf_mul(rest, eqf_call_builtin("sin", b, arena), arena),
                                      create_sum_call(is_sine ? "cos" : "sin", a, arena), arena);
    for (size_t k = 0; k < e->term_count; k++) {
        if (!eqf_is_equal_expr(e->terms[k].term, partner) || fabs(e->terms[k].coefficient) != fabs(term->coefficient))
            continue;
        double sign = (e->terms[k].coefficient == term->coefficient) == is_sine ? 1 : -1;
        for (size_t i = 0; i < eqf_count_summands(b); i++)
            a = eqf_add(a, eqf_scale(sign, eqf_get_summand(b, i), arena), arena);
        term->term = eqf_mul(rest, create_sum_call(is_sine ? "sin" : "cos", a, arena), arena);
        e->terms[k].coefficient = 0;
        return;
    }
}

static void merge_angles(eqf_equation *e, eqf_arena *arena)
{
    size_t count = 0;
    for (size_t i = 0; i < e->term_count; i++)
        merge_angle_terms(e, i, arena);
    for (size_t i = 0; i < e->term_count; i++)
        if (e->terms[i].coefficient != 0)
            e->terms[count++] = e->terms[i];
    if (count < e->term_count)
        e->rhs = eqf_number(0, arena);
    for (size_t i = 0; count < e->term_count && i < count; i++)
        e->rhs = eqf_add(e->rhs, eqf_scale(e->terms[i].coefficient, e->terms[i].term, arena), arena);
    e->term_count = count;
}

eqf_status eqf_restore_graph_equations(eqf_model *model)
{
    eqf_arena *arena = &model->arena;
    for (eqf_equation *e = model->equations; e && e < model->equations + model->equation_count; e++) {
        EQF_TRY(eqf_restore_neighbor_calls(&e->rhs, e->rhs, arena));
        if (e->diffusion)
            EQF_TRY(eqf_restore_neighbor_calls(&e->diffusion, e->diffusion, arena));
        for (size_t i = 0; i < e->term_count; i++)
            EQF_TRY(eqf_restore_neighbor_calls(&e->terms[i].term, e->terms[i].term, arena));
        merge_angles(e, arena);
        for (size_t i = 0; i < e->alternative_count; i++)
            EQF_TRY(eqf_restore_neighbor_calls(&e->alternatives[i].rhs, e->alternatives[i].rhs, arena));
    }
    size_t input_count = 0, interpolation_count = 0;
    for (size_t i = 0; i < model->inputs.count; i++)
        if (!eqf_is_neighbor_sum(model->inputs.items[i]))
            model->inputs.items[input_count++] = model->inputs.items[i];
    for (size_t i = 0; i < model->interpolation_count; i++)
        if (!eqf_is_neighbor_sum(model->interpolations[i].input))
            model->interpolations[interpolation_count++] = model->interpolations[i];
    model->inputs.count = input_count, model->interpolation_count = interpolation_count;
    return EQF_OK;
}

static eqf_status find_inner_constants(graph_estimation *g)
{
    eqf_strings sums = {0}, symbols = {0}, fields = {(const char **)g->data->variables.fields, g->data->field_count};
    EQF_TRY(collect_model_sums(&sums, g->form, false, g->arena));
    for (size_t k = 0; k < sums.count; k++) {
        const eqf_expr *term;
        EQF_TRY(eqf_parse_edge_term(&term, sums.items[k], g->arena));
        EQF_TRY(eqf_collect_symbols(&symbols, term, g->arena));
    }
    for (size_t i = 0; i < symbols.count; i++) {
        bool is_at_source;
        size_t index = eqf_find_parameter(g->form->parameters, g->form->parameter_count, symbols.items[i]);
        if (eqf_find_edge_operand(&is_at_source, symbols.items[i], fields) < fields.count || is_at_source ||
            !strcmp(symbols.items[i], "t"))
            continue;
        eqf_model_parameter c =
            index < g->form->parameter_count
                ? g->form->parameters[index]
                : (eqf_model_parameter){symbols.items[i], NAN, NAN, -INFINITY, .upper_bound = INFINITY};
        c.value = isnan(c.value) ? fmin(fmax(1, c.lower_bound), c.upper_bound) : c.value;
        EQF_PUSH(g->inner_constants, g->inner_constant_count, g->arena, c);
    }
    return EQF_OK;
}

/* neighbors(term) at the point of linearization. Appends its symbols to `sums`. */
static eqf_status bind_sum(const eqf_expr **out, eqf_strings *sums, const eqf_expr *term, const graph_estimation *g)
{
    term = eqf_bind_parameters(term, g->inner_constants, g->inner_constant_count, g->arena);
    EQF_TRY(eqf_separate_neighbor_sums(out, eqf_call(&eqf_neighbors_function, &term, g->arena), g->arena));
    return eqf_collect_neighbor_sums(sums, *out, g->arena);
}

static eqf_status linearize_sums(const eqf_expr **e, graph_estimation *g)
{
    eqf_arena *arena = g->arena;
    eqf_strings sums = {0};
    EQF_TRY(eqf_separate_neighbor_sums(e, *e, arena));
    EQF_TRY(eqf_collect_neighbor_sums(&sums, *e, arena));
    EQF_NEW(const eqf_expr *, values, sums.count, arena);
    for (size_t k = 0; k < sums.count; k++) {
        const eqf_expr *term, *slope;
        EQF_TRY(eqf_parse_edge_term(&term, sums.items[k], arena));
        EQF_TRY(bind_sum(&values[k], &g->value_sums, term, g));
        for (const eqf_model_parameter *c = g->inner_constants; c && c < g->inner_constants + g->inner_constant_count;
             c++) {
            const eqf_expr *step = eqf_sub(eqf_symbol(c->name, arena), eqf_number(c->value, arena), arena);
            EQF_TRY(bind_sum(&slope, &g->slope_sums, eqf_differentiate_expr(term, c->name, arena), g));
            values[k] = eqf_add(values[k], eqf_mul(step, slope, arena), arena);
        }
    }
    *e = eqf_substitute_symbols(*e, sums.items, values, sums.count, arena);
    return EQF_CHECK_ARENA(arena);
}

static eqf_status linearize_form(eqf_model *out, graph_estimation *g)
{
    *out = *g->form;
    g->value_sums = g->slope_sums = (eqf_strings){0};
    EQF_CLONE(out->equations, out->equations, out->equation_count, g->arena);
    for (eqf_equation *e = out->equations; e < out->equations + out->equation_count; e++) {
        e->term_count = 0;
        EQF_TRY(linearize_sums(&e->rhs, g));
        if (e->diffusion)
            EQF_TRY(linearize_sums(&e->diffusion, g));
    }
    return EQF_OK;
}

static eqf_status estimate_on_nodes(eqf_model **out, graph_estimation *g)
{
    EQF_SCRATCH(scratch);
    eqf_model form;
    eqf_dataset *view;
    EQF_TRY(linearize_form(&form, g));
    if (g->fit_options) {
        eqf_strings sums = {0};
        EQF_TRY(collect_model_sums(&sums, &form, false, scratch));
        EQF_TRY(eqf_create_node_view(&view, g->data, sums, scratch));
        return eqf_model_fit(out, &form, view, g->fit_options);
    }
    eqf_discover_options options = *g->discover_options;
    EQF_NEW(const char *, equations, form.equation_count, scratch);
    for (size_t e = 0; e < form.equation_count; e++)
        equations[e] = eqf_format_equation(&form.equations[e], 0, scratch);
    options.known =
        g->inner_constant_count ? eqf_join_strings(equations, form.equation_count, ";", scratch) : options.known;
    EQF_TRY(eqf_create_search_node_view((const eqf_dataset **)&view, g->data, &options, NULL, scratch));
    return eqf_discover(out, view, &options);
}

/* Moves each by at most half its magnitude, or by 0.1 near zero. Returns whether all have converged. */
static bool update_inner_constants(graph_estimation *g, const eqf_model *model)
{
    bool has_converged = true;
    for (eqf_model_parameter *c = g->inner_constants; c && c < g->inner_constants + g->inner_constant_count; c++) {
        size_t index = eqf_find_parameter(model->parameters, model->parameter_count, c->name);
        if (index == model->parameter_count)
            continue;
        double step = model->parameters[index].value - c->value;
        has_converged &=
            !(fabs(step) > fmax(STEP_TOLERANCE * model->parameters[index].standard_error, 1e-7 * fabs(c->value)));
        c->value += copysign(fmin(fabs(step), fmax(fabs(c->value) / 2, 0.1)), step);
    }
    return has_converged;
}

/* Their coefficients vanish at convergence. */
static eqf_status remove_slope_terms(eqf_model *model, const graph_estimation *g)
{
    for (size_t k = 0; k < g->slope_sums.count; k++) {
        const eqf_expr *call;
        if (eqf_contains_string(g->value_sums, g->slope_sums.items[k]))
            continue;
        EQF_TRY(eqf_parse_expr(&call, g->slope_sums.items[k], g->arena));
        for (eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++) {
            size_t count = 0;
            for (size_t i = 0; i < e->term_count; i++)
                if (!eqf_has_subexpression(e->terms[i].term, call))
                    e->terms[count++] = e->terms[i];
            e->term_count = count;
            e->rhs = eqf_replace_subexpression(e->rhs, call, eqf_number(0, &model->arena), &model->arena);
        }
    }
    return EQF_CHECK_ARENA(&model->arena);
}

static eqf_status estimate_on_graph(eqf_model *model, graph_estimation *g)
{
    bool has_converged = false;
    EQF_TRY(find_inner_constants(g));
    for (size_t pass = 0; !has_converged && pass < MAX_PASSES && !(pass && eqf_is_stop_requested()); pass++) {
        eqf_model *estimate;
        EQF_TRY(estimate_on_nodes(&estimate, g));
        eqf_swap_models(model, estimate);
        eqf_model_free(estimate);
        has_converged = update_inner_constants(g, model);
    }
    EQF_TRY(eqf_restore_graph_equations(model));
    if (has_converged)
        return remove_slope_terms(model, g);
    eqf_record_failed_conditions(model, EQF_RESIDUAL_ABOVE_NOISE,
                                 "the constants inside neighbors() did not converge; give initial guesses.");
    return EQF_OK;
}

eqf_status eqf_discover_on_graph(eqf_model *model, const eqf_dataset *data, const eqf_discover_options *options)
{
    EQF_BEGIN_CALL(&options->progress, options->time_limit);
    EQF_SCRATCH(scratch);
    eqf_model *known;
    eqf_simulation_score score;
    EQF_TRY(parse_known_equations(&known, options->known, scratch));
    EQF_TRY(estimate_on_graph(model, &(graph_estimation){known, data, .discover_options = options, .arena = scratch}));
    if (model->verdict == EQF_NONE || eqf_is_stop_requested())
        return EQF_OK;
    /* The search has simulated each node under its measured neighbors. */
    EQF_TRY(eqf_score_by_simulation(&score, model, data, NULL, scratch));
    return isnan(score.error) ? EQF_OK : eqf_record_simulation_score(model, &score);
}

eqf_status eqf_fit_on_graph(eqf_model *model, const eqf_model *form, const eqf_dataset *data,
                            const eqf_fit_options *options)
{
    EQF_BEGIN_CALL(&options->progress, options->time_limit);
    EQF_SCRATCH(scratch);
    return estimate_on_graph(model, &(graph_estimation){form, data, .fit_options = options, .arena = scratch});
}
