#include "selection/shooting_evidence.h"
#include "likelihood/residual_deviance.h"
#include "selection/candidate_set.h"
#include "selection/evidence.h"

/* The inner sensors' residuals may hold a model discrepancy. The outer sensors' are white noise. */
static eqf_status add_output_deviance(double *score, eqf_shooting_estimate *e, size_t index)
{
    EQF_SCRATCH(scratch);
    const eqf_shooting_problem *problem = &e->problem;
    const eqf_shooting_output *output = &problem->outputs[index];
    double *residuals, deviance, min_variance = eqf_get_min_shooting_variance(&problem->data->fields[output->column]);
    size_t count;
    EQF_TRY(eqf_collect_shooting_residuals(&residuals, &count, problem, index, SIZE_MAX, scratch));
    EQF_TRY(eqf_compute_residual_deviance(&deviance, residuals, count, 1, min_variance));
    *score += deviance;
    double sum_squares = 0, measured_count = 0;
    for (const eqf_shooting_segment *s = problem->segments; s < problem->segments + problem->layout.group_count; s++)
        for (size_t i = 0, size = s->problem.snapshot_size; i < s->problem.axes[0].count * size; i++) {
            size_t prediction = (i / size * problem->output_count + index) * size + i % size;
            double root_weight, residual = eqf_get_shooting_residual(&root_weight, problem, s, prediction);
            sum_squares += residual * residual, measured_count += root_weight > 0;
            if (root_weight > 0 && !eqf_is_interior_point(&s->problem, i % size))
                *score += residual * residual / output->outer_variance + log(2 * M_PI * output->outer_variance);
        }
    double freedoms = fmax(measured_count - e->effective_count / (double)problem->output_count, 1);
    e->unbiased_deviance += measured_count * log(fmax(sum_squares / freedoms, min_variance));
    return EQF_OK;
}

/* The prior variance of a hidden field's values is their mean square, which follows a rescaling of that field. The
 * scale of its coordinates would differ from one form to the next. */
static double get_prior_variance(const eqf_shooting_estimate *e, size_t group, const eqf_local_value *local)
{
    const eqf_shooting_segment *segment = &e->problem.segments[group];
    const double *values =
        e->values + eqf_get_parameter_index(e->problem.layout, group, e->problem.layout.shared_count);
    double sum_squares = 0, count = 0;
    if (local->precision > 0)
        return 1 / local->precision;
    for (size_t i = 0; i < segment->local_count; i++)
        if (segment->locals[i].field == local->field && segment->locals[i].time_order == local->time_order)
            sum_squares += values[i] * values[i], count++;
    return sum_squares / count;
}

/* The prior and the Occam penalty of the local values, from the pivots of their elimination. Also sets effective_count.
 */
static double compute_local_penalty(eqf_shooting_estimate *e, const eqf_information *eliminated)
{
    eqf_parameter_layout layout = e->problem.layout;
    double penalty = 0;
    e->effective_count = (double)layout.shared_count;
    for (size_t group = 0; group < layout.group_count; group++)
        for (size_t i = 0, row = layout.shared_count; i < e->problem.segments[group].local_count; i++, row++) {
            const eqf_local_value *local = &e->problem.segments[group].locals[i];
            size_t index = eqf_get_parameter_index(layout, group, row);
            double ratio =
                EQF_AT(eqf_get_information_block(eliminated, group), row, row) * get_prior_variance(e, group, local);
            ratio = fmax(ratio + (local->precision > 0 ? 0 : 1), 1);
            penalty += local->precision * pow(e->values[index] - local->mean, 2) + log(ratio);
            e->effective_count += 1 - 1 / ratio;
        }
    return penalty;
}

double eqf_compute_shooting_signal_chi2(const eqf_shooting_estimate *e)
{
    return e->residual_count / fmin(e->error * e->error + 1e-12, 1);
}

eqf_status eqf_compute_shooting_score(double *score, const eqf_model *form, eqf_shooting_estimate *e)
{
    EQF_SCRATCH(scratch);
    size_t count = e->problem.layout.shared_count;
    eqf_information information;
    eqf_matrix reduced;
    double penalty, *values;
    EQF_TRY(eqf_compute_form_penalty(score, form, e->problem.system, e->problem.data));
    EQF_TRY(eqf_create_information(&information, e->problem.layout, scratch));
    eqf_copy_information(&information, &e->information);
    EQF_TRY(eqf_reduce_shooting_information(&reduced, &information, scratch));
    EQF_CLONE(values, e->values, count, scratch);
    for (size_t j = 0; j < count; j++)
        values[j] /= sqrt(e->inflation);
    EQF_TRY(eqf_compute_occam_penalty(&penalty, reduced, NULL, values, count,
                                      eqf_compute_shooting_signal_chi2(e) / e->inflation));
    *score += penalty + compute_local_penalty(e, &information);
    e->unbiased_deviance = 0;
    for (size_t j = 0; j < e->problem.output_count; j++)
        EQF_TRY(add_output_deviance(score, e, j));
    return EQF_OK;
}

bool eqf_contains_terms(const eqf_model *superset, const eqf_model *form, size_t index)
{
    EQF_SCRATCH(scratch);
    const eqf_expr *rhs = eqf_bind_parameters(form->equations[index].rhs, form->parameters, form->parameter_count,
                                              scratch),
                   *other = eqf_bind_parameters(superset->equations[index].rhs, superset->parameters,
                                                superset->parameter_count, scratch);
    bool is_contained = superset->equations[index].order == form->equations[index].order &&
                        eqf_expand_expr(&rhs, rhs, scratch) == EQF_OK &&
                        eqf_expand_expr(&other, other, scratch) == EQF_OK;
    for (size_t i = 0; is_contained && i < eqf_count_summands(rhs); i++)
        is_contained = eqf_has_summand(other, eqf_get_summand(rhs, i), false);
    return is_contained;
}

bool eqf_is_equivalent_fit(const eqf_model *rival, const eqf_shooting_estimate *rival_estimate, const eqf_model *form,
                           const eqf_shooting_estimate *estimate)
{
    /* The noise that the additional values of one absorb is a chi-square variable: twice its standard deviation. */
    double tolerance =
        EQF_MAX_SCORE_DIFFERENCE + 2 * sqrt(2 * fabs(rival_estimate->effective_count - estimate->effective_count));
    if (!estimate->is_noise_like ||
        !(fabs(rival_estimate->unbiased_deviance - estimate->unbiased_deviance) < tolerance))
        return false;
    for (size_t e = 0; e < EQF_MIN(form->equation_count, rival->equation_count); e++)
        if (!eqf_contains_terms(rival, form, e))
            return true;
    return false;
}
