#include "search/varying/closed_forms.h"
#include "search/trees/pruning.h"
#include "search/trees/tree_search.h"

enum { CURVE_POINTS = 96, SURFACE_POINTS = 18, MAX_FORMS = 6, MAX_FORM_SIZE = 10 };
/* The effort of the regression for one spline: see eqf_tree_problem. */
static const double EFFORT = 0.15;

/* The library of the tree search has only low frequencies. These are sinusoids with each number of periods that the
 * knots resolve, and for a surface their products. */
static eqf_status list_sinusoid_seeds(eqf_tree_problem *problem, const eqf_spline *spline, eqf_arena *arena)
{
    size_t frequency_count = spline->axes[0].span_count / 2 + 1, axis_count = spline->axis_count;
    for (size_t k = 0; k < frequency_count * (axis_count > 1 ? frequency_count : 1); k++) {
        eqf_tree_model seed = {0};
        const eqf_expr *factors[EQF_MAX_SPLINE_AXES][2], *one = eqf_number(1, arena);
        for (size_t a = 0, index = k; a < axis_count; a++, index /= frequency_count) {
            const eqf_expr *phase = eqf_mul(eqf_symbol(eqf_tree_constant_names[a], arena),
                                            eqf_symbol(problem->variables[a].name, arena), arena);
            seed.constants[a] =
                2 * M_PI * (double)(index % frequency_count + 1) / (spline->axes[a].high - spline->axes[a].low);
            factors[a][0] = eqf_call_builtin("sin", phase, arena),
            factors[a][1] = eqf_call_builtin("cos", phase, arena);
        }
        eqf_add_tree_term(&seed, one, arena);
        for (size_t i = 0; i < 2 * axis_count; i++)
            eqf_add_tree_term(&seed, eqf_mul(factors[0][i % 2], axis_count > 1 ? factors[1][i / 2] : one, arena),
                              arena);
        EQF_PUSH(problem->seeds.items, problem->seeds.count, arena, seed);
    }
    return EQF_OK;
}

/* The samples hold only coefficient_count independent values, so their weights are reduced in proportion. */
static eqf_status search_forms(eqf_tree_model_list *out, const eqf_spline *spline, const eqf_tree_problem *weak,
                               eqf_arena *arena)
{
    eqf_spline_samples samples;
    eqf_tree_variable variables[EQF_MAX_SPLINE_AXES] = {0};
    EQF_TRY(eqf_sample_spline(&samples, spline, spline->axis_count > 1 ? SURFACE_POINTS : CURVE_POINTS, arena));
    EQF_NEW(double, weights, samples.count, arena);
    for (size_t i = 0; i < samples.count; i++)
        weights[i] = sqrt((double)spline->coefficient_count / (double)samples.count) / samples.standard_errors[i];
    for (size_t a = 0; a < spline->axis_count; a++) {
        variables[a] = (eqf_tree_variable){eqf_format(arena, "%c", spline->axes[a].name), samples.coordinates[a], 0};
        for (size_t i = 0; i < weak->variable_count; i++)
            variables[a].flags |= strcmp(weak->variables[i].name, variables[a].name) ? 0 : weak->variables[i].flags;
    }
    eqf_tree_problem problem = {variables, spline->axis_count,        samples.count,    samples.values,
                                weights,   .is_variance_known = true, .effort = EFFORT, .operators = weak->operators};
    if (!weak->operators.count || eqf_contains_string(weak->operators, "sin"))
        EQF_TRY(list_sinusoid_seeds(&problem, spline, arena));
    EQF_TRY(eqf_search_trees(out, &problem, arena));
    size_t count =
        0; /* a form with about as many parameters and terms as the spline has coefficients is just another basis */
    for (size_t i = 0; i < out->count; i++)
        if (eqf_count_tree_parameters(&out->items[i]) + out->items[i].term_count <=
            EQF_MIN(spline->coefficient_count, MAX_FORM_SIZE))
            out->items[count++] = out->items[i];
    out->count = count;
    return EQF_OK;
}

/* False if the model has too many terms or constants. */
static bool add_form(eqf_tree_model *model, const eqf_tree_model *form, const eqf_varying_term *term,
                     const eqf_search_space *space, eqf_arena *arena)
{
    const eqf_expr *constants[EQF_MAX_TREE_CONSTANTS];
    unsigned used_mask = eqf_get_model_constant_mask(model);
    bool is_added = eqf_import_tree_constants(constants, &used_mask, model, eqf_get_model_constant_mask(form),
                                              form->constants, arena);
    for (size_t i = 0; is_added && i < form->term_count; i++) {
        const eqf_expr *coefficient = eqf_replace_tree_constants(form->terms[i], constants, arena);
        is_added = eqf_add_tree_term(model, eqf_build_varying_term(term, coefficient, &space->signature, arena), arena);
    }
    return is_added;
}

eqf_status eqf_find_closed_forms(eqf_tree_model_list *out, const eqf_varying_equation *equation,
                                 const eqf_search_space *space, eqf_arena *arena)
{
    eqf_tree_model_list forms[EQF_MAX_SPLINE_GROUPS];
    for (size_t g = 0; g < equation->group_count; g++) {
        EQF_TRY(search_forms(&forms[g], &equation->groups[g].spline, space->problem, arena));
        if (!forms[g].count)
            return EQF_OK;
    }
    for (size_t varied = 0; varied < equation->group_count; varied++)
        for (size_t rank = varied > 0; rank < EQF_MIN(forms[varied].count, MAX_FORMS); rank++) {
            eqf_tree_model model = {0};
            bool is_complete = true;
            for (size_t i = 0; i < equation->support.count; i++)
                eqf_add_tree_term(&model, space->base_terms[equation->support.columns[i]], arena);
            for (size_t g = 0; g < equation->group_count; g++)
                is_complete &=
                    add_form(&model, &forms[g].items[g == varied ? rank : 0], &equation->groups[g].term, space, arena);
            if (is_complete)
                EQF_TRY(eqf_fit_and_prune_model(&model, space, arena));
            if (is_complete && isfinite(model.cost))
                EQF_PUSH(out->items, out->count, arena, model);
        }
    return EQF_CHECK_ARENA(arena);
}
