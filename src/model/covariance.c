#include "model/covariance.h"
#include "base/thresholds.h"
#include "expr/neighbors.h"

enum { MAX_STORED_PARAMETERS = 200 };
/* A parameter whose standard deviation exceeds this multiple of its value is unbounded. */
static const double MAX_RELATIVE_STDDEV = 100;
/* Of the largest coefficient: two right-hand sides that differ by less are equal up to rounding. */
static const double ROUNDING_TOLERANCE = 1e-9;

static const char *format_parameter_name(size_t index, eqf_arena *arena)
{
    return eqf_format(arena, "coef%zu", index + 1);
}

/* Replaces a covariance by that conditional on parameter k. */
static void condition_on_parameter(eqf_matrix covariance, size_t k)
{
    double *pivot_row = eqf_get_row(covariance, k), variance = pivot_row[k];
    for (size_t i = 0; i < covariance.row_count; i++)
        if (i != k && variance > 0 && isfinite(variance))
            eqf_add_scaled(eqf_get_row(covariance, i), -EQF_AT(covariance, i, k) / variance, pivot_row,
                           covariance.row_count);
    for (size_t i = 0; i < covariance.row_count; i++)
        EQF_AT(covariance, i, k) = pivot_row[i] = 0;
}

/* A normal distribution cannot follow a curved ridge of the likelihood. Holding one parameter on each ridge leaves the
 * uncertainty across it, which is all that changes a prediction. */
static void hold_unbounded_parameters(eqf_matrix covariance, const eqf_model_parameter *parameters)
{
    for (size_t k = 0; k < covariance.row_count; k++)
        if (!(sqrt(EQF_AT(covariance, k, k)) <=
              (parameters[k].is_unidentifiable ? EQF_MAX_RELATIVE_ERROR : MAX_RELATIVE_STDDEV) *
                  fabs(parameters[k].value)))
            condition_on_parameter(covariance, k);
}

eqf_status eqf_store_covariance(eqf_model *model, const eqf_equation *forms, const eqf_model_parameter *parameters,
                                size_t count, eqf_matrix covariance)
{
    EQF_SCRATCH(scratch);
    bool is_storable = count && count <= MAX_STORED_PARAMETERS && covariance.data && covariance.row_count >= count;
    for (size_t e = 0; e < model->equation_count; e++)
        is_storable &= !eqf_find_spline_call(forms[e].rhs);
    if (!is_storable)
        return EQF_OK;
    EQF_NEW(const char *, names, count, scratch);
    EQF_NEW(const eqf_expr *, symbols, count, scratch);
    EQF_NEW_MATRIX(bounded, count, count, scratch);
    eqf_copy_matrix(bounded, eqf_view_submatrix(covariance, 0, 0, count, count));
    hold_unbounded_parameters(bounded, parameters);
    json_t *equations = json_array(), *values = json_array(), *matrix = json_array();
    for (size_t k = 0; k < count; k++) {
        names[k] = parameters[k].name, symbols[k] = eqf_symbol(format_parameter_name(k, scratch), scratch);
        json_array_append_new(values, eqf_create_json_number(parameters[k].value));
        json_array_append_new(matrix, eqf_create_json_array(eqf_get_row(bounded, k), k + 1));
    }
    for (size_t e = 0; e < model->equation_count; e++) {
        const eqf_expr *parts[] = {forms[e].rhs, forms[e].diffusion};
        const char *texts[EQF_COUNT(parts)] = {0};
        for (size_t i = 0; i < EQF_COUNT(parts) && parts[i]; i++)
            texts[i] = eqf_print_expr(eqf_substitute_symbols(parts[i], names, symbols, count, scratch), 0, scratch);
        json_array_append_new(equations, json_pack("{ss ss ss*}", "lhs", eqf_format_lhs(&model->equations[e], scratch),
                                                   "rhs", texts[0], "diffusion", texts[1]));
    }
    scratch->has_failed |=
        json_object_set_new(model->details, "covariance",
                            json_pack("{so so so}", "equations", equations, "values", values, "matrix", matrix)) != 0;
    return EQF_CHECK_ARENA(scratch);
}

void eqf_store_measurement_noise(eqf_model *model, const eqf_dataset *data)
{
    json_t *noise = json_object();
    for (size_t f = 0; f < data->field_count; f++)
        if (!data->fields[f].is_input)
            json_object_set_new(noise, data->variables.fields[f], eqf_create_json_number(data->fields[f].noise.sigma));
    json_object_set_new(model->details, "measurement_noise", noise);
}

eqf_status eqf_read_measurement_noise(double *out, const eqf_model *model, const char *field)
{
    *out = NAN;
    EQF_TRY_AT(eqf_get_number(out, json_object_get(model->details, "measurement_noise"), field), "%s",
               "measurement_noise");
    return *out < 0 ? EQF_FAIL(EQF_BAD_INPUT, "'measurement_noise' of %s must be nonnegative, not %g", field, *out)
                    : EQF_OK;
}

/* Reads the stored parameters into `form`, and their covariance into the lower triangle of *covariance. */
static eqf_status read_stored_parameters(eqf_model *form, eqf_matrix *covariance, const json_t *stored,
                                         eqf_arena *arena)
{
    const json_t *values = json_object_get(stored, "values"), *matrix = json_object_get(stored, "matrix");
    size_t count = json_array_size(values);
    if (stored)
        EQF_TRY(eqf_check_keys(stored, "equations, values, matrix"));
    if (count > MAX_STORED_PARAMETERS || json_array_size(matrix) != count)
        return EQF_FAIL(EQF_BAD_INPUT, "'values' has %zu entries and 'matrix' %zu rows; expected equal counts up to %d",
                        count, json_array_size(matrix), MAX_STORED_PARAMETERS);
    EQF_TRY(eqf_create_matrix(covariance, count, count, arena));
    for (size_t i = 0; i < count; i++) {
        double value = eqf_convert_to_number(json_array_get(values, i)), sum = value;
        for (size_t j = 0; j <= i; j++)
            sum += EQF_AT(*covariance, i, j) = eqf_convert_to_number(json_array_get(json_array_get(matrix, i), j));
        if (!isfinite(sum) || EQF_AT(*covariance, i, i) < 0)
            return EQF_FAIL(EQF_BAD_INPUT,
                            "parameter %zu requires a finite value, and a row of %zu finite numbers in 'matrix' that "
                            "ends in a nonnegative variance",
                            i + 1, i + 1);
        EQF_PUSH(form->parameters, form->parameter_count, arena,
                 (eqf_model_parameter){format_parameter_name(i, arena), value, sqrt(EQF_AT(*covariance, i, i)),
                                       -INFINITY, .upper_bound = INFINITY});
    }
    return EQF_OK;
}

static eqf_status find_largest_coefficient(double *out, const eqf_expr *e, eqf_arena *arena)
{
    EQF_TRY(eqf_separate_neighbor_sums(&e, e, arena));
    EQF_TRY(eqf_expand_expr(&e, e, arena));
    *out = 0;
    for (size_t i = 0; i < eqf_count_summands(e); i++) {
        double factor;
        eqf_split_factor(&factor, eqf_get_summand(e, i), arena);
        *out = fmax(*out, fabs(factor));
    }
    return EQF_OK;
}

/* Replaces *e by the expression under `key` if that equals it at the stored values. */
static eqf_status adopt_stored_form(const eqf_expr **e, const json_t *entry, const char *key, const eqf_model *form,
                                    eqf_arena *arena)
{
    const char *text = NULL;
    const eqf_expr *stored;
    double difference, magnitude;
    EQF_TRY(eqf_get_string(&text, entry, key, arena));
    if (!text || !*e)
        return EQF_OK;
    EQF_TRY(eqf_parse_model_expr(&stored, text, form, arena));
    const eqf_expr *bound = eqf_bind_parameters(stored, form->parameters, form->parameter_count, arena);
    EQF_TRY(find_largest_coefficient(&magnitude, *e, arena));
    EQF_TRY(find_largest_coefficient(&difference, eqf_sub(bound, *e, arena), arena));
    *e = difference <= ROUNDING_TOLERANCE * magnitude ? stored : *e;
    return EQF_OK;
}

static eqf_status adopt_stored_forms(eqf_model *form, const json_t *entries, eqf_arena *arena)
{
    for (eqf_equation *equation = form->equations; equation < form->equations + form->equation_count; equation++)
        for (size_t i = 0; i < json_array_size(entries); i++) {
            const json_t *entry = json_array_get(entries, i);
            const eqf_expr *rhs = equation->rhs;
            const char *lhs = "";
            EQF_TRY(eqf_get_string(&lhs, entry, "lhs", arena));
            if (strcmp(lhs, eqf_format_lhs(equation, arena)) != 0)
                continue;
            EQF_TRY(adopt_stored_form(&equation->rhs, entry, "rhs", form, arena));
            EQF_TRY(adopt_stored_form(&equation->diffusion, entry, "diffusion", form, arena));
            equation->term_count = equation->rhs == rhs ? equation->term_count : 0;
        }
    return EQF_OK;
}

/* Makes a parameter of each coefficient that has a standard error. */
static eqf_status parameterize_terms(eqf_equation *equation, eqf_model *form, eqf_arena *arena)
{
    const eqf_expr *rhs = eqf_number(0, arena);
    for (const eqf_model_term *term = equation->terms; term && term < equation->terms + equation->term_count; term++) {
        const eqf_expr *coefficient = eqf_number(term->coefficient, arena);
        if (term->standard_error > 0) {
            coefficient = eqf_symbol(format_parameter_name(form->parameter_count, arena), arena);
            EQF_PUSH(form->parameters, form->parameter_count, arena,
                     (eqf_model_parameter){coefficient->name, term->coefficient, term->standard_error, -INFINITY,
                                           .upper_bound = INFINITY});
        }
        rhs = eqf_add(rhs, eqf_mul(coefficient, term->term, arena), arena);
    }
    equation->rhs = equation->term_count ? rhs : equation->rhs;
    return EQF_OK;
}

static bool is_uncertain_constant(const eqf_model_parameter *constant, const eqf_model *model)
{
    bool is_used = false;
    for (const eqf_equation *e = model->equations; e < model->equations + model->equation_count; e++)
        is_used |=
            eqf_has_symbol(e->rhs, constant->name) || (e->diffusion && eqf_has_symbol(e->diffusion, constant->name));
    return is_used && constant->standard_error > 0;
}

/* The Cholesky factor of a positive semidefinite matrix, in place. A dependent parameter gets a zero column. */
static void factorize_semidefinite(eqf_matrix a)
{
    static const double MIN_PIVOT_FRACTION = 1e-12;
    for (size_t i = 0; i < a.row_count; i++)
        for (size_t j = 0; j <= i; j++) {
            double entry = EQF_AT(a, i, j), remainder = entry - eqf_dot(eqf_get_row(a, i), eqf_get_row(a, j), j);
            if (i == j)
                EQF_AT(a, i, j) = remainder > MIN_PIVOT_FRACTION * entry ? sqrt(remainder) : 0;
            else
                EQF_AT(a, i, j) = EQF_AT(a, j, j) > 0 ? remainder / EQF_AT(a, j, j) : 0;
        }
}

eqf_status eqf_create_uncertain_model(eqf_uncertain_model *out, const eqf_model *model, eqf_arena *arena)
{
    const json_t *stored = json_object_get(model->details, "covariance");
    eqf_model *form = &out->form;
    eqf_matrix stored_factor;
    *form = *model, form->parameters = NULL, form->parameter_count = 0;
    EQF_CLONE(form->equations, model->equations, model->equation_count, arena);
    EQF_TRY_AT(read_stored_parameters(form, &stored_factor, stored, arena), "%s", "covariance");
    EQF_TRY_AT(adopt_stored_forms(form, json_object_get(stored, "equations"), arena), "%s", "covariance");
    for (size_t e = 0; e < form->equation_count; e++)
        EQF_TRY(parameterize_terms(&form->equations[e], form, arena));
    size_t count = form->parameter_count, stored_count = stored_factor.row_count;
    for (int is_certain = 0; is_certain < 2; is_certain++)
        for (size_t j = 0; j < model->parameter_count; j++)
            if (is_uncertain_constant(&model->parameters[j], model) != is_certain) {
                EQF_PUSH(form->parameters, form->parameter_count, arena, model->parameters[j]);
                count += !is_certain;
            }
    EQF_TRY(eqf_create_matrix(&out->factor, count, count, arena));
    factorize_semidefinite(stored_factor);
    eqf_copy_matrix(eqf_view_submatrix(out->factor, 0, 0, stored_count, stored_count), stored_factor);
    for (size_t j = stored_count; j < count; j++)
        EQF_AT(out->factor, j, j) = form->parameters[j].standard_error;
    out->lacks_correlation = count > stored_count + 1;
    return EQF_CHECK_ARENA(arena);
}
