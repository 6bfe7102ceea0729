#include "selection/evidence.h"
#include "base/thresholds.h"
#include "expr/grammar.h"
#include "likelihood/residual_deviance.h"
#include "likelihood/residual_test.h"
#include "selection/delay_evidence.h"

/* log det(I + S H S), with S = diag(stddevs). A Hessian that is corrected for noisy regressors may be indefinite, and
 * then only its diagonal counts. */
static eqf_status compute_log_determinant(double *out, eqf_matrix hessian, const double *stddevs, size_t count)
{
    EQF_SCRATCH(scratch);
    EQF_NEW_MATRIX(matrix, count, count, scratch);
    *out = 0;
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < count; j++)
            EQF_AT(matrix, i, j) = stddevs[i] * stddevs[j] * EQF_AT(hessian, i, j);
        EQF_AT(matrix, i, i) = 1 + (1 + 1e-13) * fabs(EQF_AT(matrix, i, i)); /* the factor covers rounding */
        *out += log(EQF_AT(matrix, i, i));
    }
    if (!count || !eqf_factorize_cholesky(matrix))
        return EQF_OK;
    *out = 0;
    for (size_t i = 0; i < count; i++)
        *out += 2 * log(fmax(EQF_AT(matrix, i, i), 1));
    return EQF_OK;
}

static double get_prior_stddev(double value, double information, double signal_chi2)
{
    return information > 0 ? EQF_PRIOR_WIDTH * hypot(value, sqrt(signal_chi2 / information)) : 0;
}

/* Copies the given rows and columns, or the first ones if `columns` is NULL. */
static eqf_status select_information(eqf_matrix *out, eqf_matrix hessian, const size_t *columns, size_t count,
                                     eqf_arena *arena)
{
    EQF_TRY(eqf_create_matrix(out, count, count, arena));
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < count; j++)
            EQF_AT(*out, i, j) = columns ? EQF_AT(hessian, columns[i], columns[j]) : EQF_AT(hessian, i, j);
    return EQF_OK;
}

static void get_prior_stddevs(double *out, eqf_matrix hessian, const double *values, double signal_chi2)
{
    for (size_t i = 0; i < hessian.row_count; i++)
        out[i] = get_prior_stddev(values[i], EQF_AT(hessian, i, i), signal_chi2);
}

eqf_status eqf_compute_occam_penalty(double *penalty, eqf_matrix hessian, const size_t *columns, const double *values,
                                     size_t count, double signal_chi2)
{
    EQF_SCRATCH(scratch);
    EQF_NEW(double, stddevs, count, scratch);
    EQF_TRY(select_information(&hessian, hessian, columns, count, scratch));
    get_prior_stddevs(stddevs, hessian, values, signal_chi2);
    return compute_log_determinant(penalty, hessian, stddevs, count);
}

/* The coefficients of a spline are consecutive, and form a random walk whose step is estimated from them. Only the
 * first keeps its wide prior and its code length. Returns the resulting change of the penalty outside the determinant.
 */
static double apply_spline_priors(double *stddevs, const double *values, const eqf_candidate_equation *equation,
                                  double field_length)
{
    double change = 0;
    for (size_t first = 0; first < equation->term_count; first++) {
        const eqf_expr *call = eqf_find_spline_call(equation->terms[first].e);
        if (!call)
            continue;
        size_t step_count =
            EQF_MIN(eqf_get_spline_function(call)->spline->coefficient_count, equation->term_count - first) - 1;
        double sum_squares = 0;
        for (size_t i = first + 1; i <= first + step_count; i++)
            sum_squares += pow(values[i] - values[i - 1], 2);
        for (size_t i = first + 1; i <= first + step_count; i++) {
            stddevs[i] = sqrt(sum_squares / (double)step_count);
            change += 1 - 2 * field_length - equation->terms[i].penalty;
        }
        first += step_count;
    }
    return change;
}

/* Changes the coordinates of `hessian` so that parameter k no longer changes the amplitude of sum(weights[i] term i).
 */
static void remove_amplitude(eqf_matrix hessian, size_t k, const double *weights, double *products)
{
    size_t count = hessian.row_count;
    for (size_t i = 0; i < count; i++)
        products[i] = eqf_dot(eqf_get_row(hessian, i), weights, count);
    double squared_norm = eqf_dot(products, weights, count), slope = squared_norm > 0 ? products[k] / squared_norm : 0;
    for (size_t i = 0; i < count; i++)
        EQF_AT(hessian, i, k) = EQF_AT(hessian, k, i) = EQF_AT(hessian, k, i) - slope * products[i];
}

/* A constant inside a term only shapes that term. Its scale is the change that would alter the shape by the term's own
 * size, so K in u/(K + u) costs as much as a in u/(1 + a*u), also where the term is nearly linear. */
static eqf_status apply_inner_constant_priors(double *stddevs, eqf_matrix hessian, const double *values,
                                              const eqf_candidate *candidate)
{
    EQF_SCRATCH(scratch);
    size_t count = hessian.row_count, first = count - candidate->named_parameter_count;
    EQF_NEW(double, weights, count, scratch);
    EQF_NEW(double, products, count, scratch);
    for (size_t k = first; k < count; k++) {
        double term_chi2 = 0;
        for (size_t e = 0, index = 0; e < candidate->equation_count; e++)
            for (size_t i = 0; i < candidate->equations[e].term_count; i++, index++) {
                bool is_inside =
                    eqf_has_symbol(candidate->equations[e].terms[i].e, candidate->named_parameters[k - first].name);
                weights[index] = is_inside ? values[index] : 0;
                term_chi2 += weights[index] * weights[index] * EQF_AT(hessian, index, index);
            }
        if (!(term_chi2 > 0))
            continue;
        remove_amplitude(hessian, k, weights, products);
        stddevs[k] = get_prior_stddev(values[k], fabs(EQF_AT(hessian, k, k)), term_chi2) / EQF_PRIOR_WIDTH;
    }
    return EQF_OK;
}

eqf_status eqf_compute_candidate_penalty(double *penalty, const eqf_candidate *candidate, eqf_matrix hessian,
                                         const size_t *columns, const eqf_fit_statistics *fit,
                                         const eqf_variables *variables)
{
    EQF_SCRATCH(scratch);
    const eqf_grammar *grammar;
    size_t count = eqf_count_candidate_parameters(candidate);
    double variance = fmax(fit->chi2 / fit->row_count, 1); /* of a row, where the Hessian assumes 1 */
    EQF_TRY(eqf_load_grammar(&grammar));
    EQF_NEW(double, values, count, scratch);
    for (size_t i = 0; i < count; i++)
        values[i] = *eqf_get_candidate_parameter(candidate, i) / sqrt(variance);
    EQF_NEW(double, stddevs, count, scratch);
    eqf_matrix information;
    EQF_TRY(select_information(&information, hessian, columns, count, scratch));
    get_prior_stddevs(stddevs, information, values, fmax(fit->null_chi2 / variance, fit->row_count));
    EQF_TRY(apply_inner_constant_priors(stddevs, information, values, candidate));
    double spline_change = 0, field_length = eqf_compute_field_length(grammar, variables);
    for (size_t e = 0, first = 0; e < candidate->equation_count; first += candidate->equations[e++].term_count)
        spline_change += apply_spline_priors(stddevs + first, values + first, &candidate->equations[e], field_length);
    EQF_TRY(compute_log_determinant(penalty, information, stddevs, count));
    *penalty += spline_change;
    const eqf_expr **terms = NULL;
    size_t term_count = 0;
    for (const eqf_candidate_equation *equation = candidate->equations;
         equation < candidate->equations + candidate->equation_count; equation++) {
        *penalty -= 2 * EQF_MAX(equation->order - 1, 0) * log(grammar->time_order);
        for (size_t i = 0; i < equation->term_count; i++) {
            *penalty += 2 * eqf_compute_field_length(grammar, variables) + equation->terms[i].penalty;
            EQF_PUSH(terms, term_count, scratch, equation->terms[i].e);
        }
    }
    *penalty += candidate->search_penalty - 2 * eqf_compute_repetition_saving(terms, term_count, grammar, variables);
    return EQF_OK;
}

eqf_status eqf_compute_form_penalty(double *penalty, const eqf_model *form, const eqf_state_space_model *system,
                                    const eqf_dataset *data)
{
    const eqf_grammar *grammar;
    const eqf_variables *variables = &system->signature.variables;
    EQF_TRY(eqf_load_grammar(&grammar));
    double length = system->is_discrete ? -log(grammar->discrete_time) : 0;
    for (const eqf_equation *equation = form->equations; equation < form->equations + form->equation_count;
         equation++) {
        length += eqf_compute_equation_length(equation->rhs, grammar, variables) -
                  EQF_MAX(equation->order - 1, 0) * log(grammar->time_order);
        if (equation->diffusion)
            length +=
                eqf_compute_equation_length(equation->diffusion, grammar, variables) - log(grammar->process_noise);
    }
    for (size_t f = 0; f < variables->field_count; f++)
        if (system->signature.orders[f] > 0 &&
            eqf_find_measured_field(&system->signature, f, data) == data->field_count)
            length -= log(grammar->hidden_state);
    *penalty = 2 * length;
    return EQF_OK;
}

/* Adds the Occam penalty of the initial states, each with its state's scale as the prior, and of the shared values. */
static eqf_status add_occam_penalties(double *score, const eqf_system_estimate *e, double variance, double signal_chi2)
{
    EQF_SCRATCH(scratch);
    eqf_information information;
    eqf_parameter_layout layout = e->information.layout;
    size_t shared_count = layout.shared_count, local_count = layout.local_count;
    double penalty;
    EQF_TRY(eqf_create_information(&information, layout, scratch));
    eqf_copy_information(&information, &e->information);
    EQF_NEW(double, stddevs, shared_count + local_count, scratch);
    for (size_t group = 0; group < layout.group_count; group++) {
        eqf_matrix block = eqf_view_submatrix(eqf_get_information_block(&information, group), shared_count,
                                              shared_count, local_count, local_count);
        for (size_t i = 0; i < local_count; i++)
            stddevs[i] = e->coordinates[eqf_get_initial_index(e->model, group) + i].scale / sqrt(variance);
        /* The likelihood is conditional on the history of a delay, which costs one value for each delayed state. */
        for (size_t state_count = e->model->system->state_count, i = state_count; i < local_count; i++)
            stddevs[i] *= (i - state_count) % EQF_HISTORY_MODE_COUNT == 0;
        EQF_TRY(compute_log_determinant(&penalty, block, stddevs, local_count));
        *score += penalty;
    }
    for (size_t i = 0; i < shared_count; i++) { /* the prior does not depend on what the initial states can absorb */
        double diagonal = 0;
        for (size_t group = 0; group < layout.group_count; group++)
            diagonal += EQF_AT(eqf_get_information_block(&information, group), i, i);
        bool is_constant = i < eqf_get_noise_index(e->model);
        stddevs[i] = is_constant ? get_prior_stddev(e->values[i], diagonal, signal_chi2) / sqrt(variance)
                     : i < eqf_get_process_noise_index(e->model) ? 0 /* the residual deviance has integrated it */
                                                                 : EQF_PRIOR_WIDTH * e->values[i];
    }
    eqf_eliminate_local_parameters(&information, 1e-12);
    EQF_NEW_MATRIX(hessian, shared_count, shared_count, scratch);
    for (size_t group = 0; group < layout.group_count; group++)
        for (size_t i = 0; i < shared_count; i++)
            eqf_add_scaled(eqf_get_row(hessian, i), 1, eqf_get_row(eqf_get_information_block(&information, group), i),
                           shared_count);
    EQF_TRY(compute_log_determinant(&penalty, hessian, stddevs, shared_count));
    *score += penalty;
    return e->model->system->has_delay && e->ranges->first ? eqf_reject_insignificant_delay(score, e, hessian) : EQF_OK;
}

/* The deviance of the measurements of `column` that no range of the estimate holds, as steps of a random walk. The
 * history of a delay equation is as predictable as the rest, since the likelihood is conditional on it. */
static double score_skipped_measurements(const eqf_system_estimate *e, size_t column, double innovation_rms)
{
    const eqf_dataset *data = e->model->data;
    double count = 0, sum_squares = 0;
    for (size_t r = 0; r < data->run_count; r++) {
        const eqf_run *run = &data->runs[r];
        const double *values = run->values[column];
        size_t first = run->size, end = run->size;
        for (const eqf_sample_range *range = e->ranges; range < e->ranges + e->range_count; range++)
            if (range->run == r)
                first = EQF_MIN(first, range->first), end = range->end;
        for (size_t i = 0; i < run->size; i++)
            if ((i < first || i >= end) && eqf_get_weight(run, column, i) > 0)
                count++, sum_squares += i ? pow(values[i] - values[i - 1], 2) : 0;
    }
    double min_variance = pow(eqf_get_noise_scale(&data->fields[column]), 2);
    if (e->model->system->has_delay)
        return count * (1 + log(2 * M_PI * pow(fmax(innovation_rms, data->fields[column].noise.floor), 2)));
    return count > 0 ? count * (1 + log(2 * M_PI * fmax(sum_squares / count, min_variance))) : 0;
}

/* A tracking filter that leaves more than noise has estimated a process noise that its form does not state. That costs
 * twice the code length of an additive diffusion, so that the form which states one ranks first. */
static eqf_status add_unstated_noise_penalty(double *score, const eqf_system_estimate *e)
{
    const eqf_grammar *grammar;
    EQF_TRY(eqf_load_grammar(&grammar));
    if (e->stage == EQF_TRACKING_STAGE && !e->is_noise_like)
        *score -= 4 * (double)e->model->system->state_count * log(grammar->process_noise * (1 - grammar->first_factor));
    return EQF_OK;
}

eqf_status eqf_compute_system_score(double *score, const eqf_model *form, const eqf_system_estimate *e)
{
    const eqf_observation_model *model = e->model;
    size_t sample_count = e->trace.residuals.column_count;
    double signal_chi2 = 0;
    EQF_TRY(eqf_compute_form_penalty(score, form, model->system, model->data));
    EQF_TRY(add_unstated_noise_penalty(score, e));
    *score += e->deviance;
    for (size_t j = 0; j < model->output_count; j++) {
        const eqf_field *field = &model->data->fields[model->columns[j]];
        const double *residuals = eqf_get_row(e->trace.residuals, j);
        double noise = e->values[eqf_get_noise_index(model) + j], deviance;
        /* Replaces the filter's unit variance of the standardized innovations by an estimated one. */
        EQF_TRY(eqf_compute_residual_deviance(&deviance, residuals, sample_count, 1,
                                              fmin(pow(field->noise.floor / noise, 2), 1)));
        for (size_t i = 0; i < sample_count; i++)
            deviance -= isnan(residuals[i]) ? 0 : residuals[i] * residuals[i] + log(2 * M_PI);
        double innovation_rms = eqf_compute_rms(eqf_get_row(e->trace.innovations, j), sample_count);
        *score += deviance + score_skipped_measurements(e, model->columns[j], innovation_rms);
        if (model->system->has_delay)
            EQF_TRY(eqf_add_history_penalty(score, e, model->columns[j], fmax(innovation_rms, field->noise.floor)));
        if (e->stage != EQF_DIFFUSION_STAGE) /* else the signal that a constant can explain is an innovation */
            signal_chi2 += (double)sample_count * pow(eqf_get_variation(field) / fmax(innovation_rms, noise), 2);
    }
    return add_occam_penalties(score, e, e->inflation, fmax(signal_chi2, e->measurement_count));
}
