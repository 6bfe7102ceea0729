/* Experiment design: suggests data that discriminates between two models. */
#include "selection/model_selector.h"

/* Maximizes |difference| over points with one field a full range outside its measured interval, and the others at mean
 * + 0.5 stddev. */
static const char *suggest_field_range(const eqf_expr *difference, const eqf_dataset *data, eqf_arena *arena)
{
    eqf_model_parameter *point = eqf_alloc(arena, data->field_count, sizeof *point);
    const char *suggestion = NULL;
    double max_difference = 0;
    for (size_t bound_index = 0; point && bound_index < 2 * data->field_count; bound_index++) {
        const eqf_field *varied_field = &data->fields[bound_index / 2];
        for (size_t f = 0; f < data->field_count; f++)
            point[f] = (eqf_model_parameter){data->variables.fields[f],
                                             .value = data->fields[f].mean + 0.5 * data->fields[f].stddev};
        double range = varied_field->max - varied_field->min,
               bound = bound_index % 2 ? varied_field->max : varied_field->min;
        point[bound_index / 2].value = bound_index % 2 ? bound + range : bound - range;
        const eqf_expr *difference_value = eqf_bind_parameters(difference, point, data->field_count, arena);
        bool is_feasible = bound_index % 2 ||
                           varied_field->min + varied_field->offset < -0.2 * range; /* keep a positive field positive */
        if (is_feasible && difference_value->kind == EQF_NUMBER && fabs(difference_value->value) > max_difference) {
            max_difference = fabs(difference_value->value);
            suggestion = eqf_format(arena, "A run that takes %s well %s %.3g", point[bound_index / 2].name,
                                    bound_index % 2 ? "above" : "below", bound + varied_field->offset);
        }
    }
    return suggestion;
}

/* Adds to `sum` the terms of `equation` that are not in `other`. */
static const eqf_expr *add_exclusive_terms(const eqf_candidate_equation *equation, const eqf_candidate_equation *other,
                                           const eqf_expr *sum, eqf_arena *arena)
{
    for (size_t i = 0; i < equation->term_count; i++)
        if (!eqf_has_term(other, equation->terms[i].e))
            sum = eqf_add(sum, eqf_scale(equation->coefficients[i], equation->terms[i].e, arena), arena);
    return sum;
}

const char *eqf_suggest_experiment(const eqf_model_selector *selector, const eqf_candidate *best,
                                   const eqf_candidate *alternative, eqf_arena *arena)
{
    const eqf_dataset *data = selector->data;
    const char *suggestion = NULL;
    if (data->is_steady)
        return "A run with other boundary values or sources, and larger swings, would tell them apart.";
    for (size_t e = 0; e < best->equation_count && !suggestion; e++) {
        const eqf_candidate_equation *a = &best->equations[e], *b = &alternative->equations[e];
        const eqf_expr *exclusive_terms =
            add_exclusive_terms(b, a, add_exclusive_terms(a, b, eqf_number(0, arena), arena), arena);
        if (eqf_get_spatial_order(eqf_get_max_orders(exclusive_terms, &data->variables)))
            suggestion = "A run from a start with other wavelengths, both shorter and longer,";
        else if (!eqf_is_number(exclusive_terms, 0))
            suggestion = suggest_field_range(
                eqf_sub(eqf_build_equation_rhs(a, best, arena), eqf_build_equation_rhs(b, alternative, arena), arena),
                data, arena);
    }
    suggestion = suggestion ? suggestion : "A run from a quite different start, with larger swings,";
    /* deviance_difference is proportional to the sample count, and must exceed the penalty difference. */
    double deviance_difference = fabs(alternative->fit.deviance - best->fit.deviance),
           required_difference =
               fabs(alternative->score - alternative->fit.deviance - best->score + best->fit.deviance) +
               EQF_MAX_SCORE_DIFFERENCE;
    if (deviance_difference < 1 || alternative->deviance_tolerance > 0)
        return eqf_format(arena, "%s would tell them apart.", suggestion);
    return eqf_format(arena, "%s would tell them apart, and so might %.0f times as many samples.", suggestion,
                      fmax(ceil(required_difference / deviance_difference), 2));
}
