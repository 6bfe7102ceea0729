#include "weakform/debias.h"

enum { MAX_SERIES_TERMS = 4, MAX_NOISE_ORDER = 3 };
/* Below this ratio of noise to a field's standard deviation, second-order noise adds under 1% to a term's variance. */
static const double LOW_NOISE_RATIO = 0.07;

static const eqf_expr *create_tagged_symbol(const char *tag, const eqf_dataset *data, size_t field, eqf_arena *arena)
{
    return eqf_symbol(eqf_format(arena, "%s%s", tag, data->variables.fields[field]), arena);
}

static bool is_debiasable(const eqf_expr *e, const eqf_variables *variables)
{
    eqf_jet jet;
    if (e->kind == EQF_SYMBOL)
        return !eqf_parse_jet(&jet, e->name, variables) || !eqf_get_total_order(jet.orders);
    bool is_integer_power = e->kind == EQF_POWER && e->args[1]->kind == EQF_NUMBER && e->args[1]->value > 0 &&
                            e->args[1]->value == floor(e->args[1]->value);
    if ((e->kind == EQF_POWER && !is_integer_power) || (e->kind == EQF_CALL && !e->function->is_entire))
        return !eqf_has_field(e, EQF_ANY_FIELD, variables);
    for (size_t i = 0; i < e->count; i++)
        if (!is_debiasable(e->args[i], variables))
            return false;
    return true;
}

/* Inverts Gaussian convolution: exp(-variance/2 d^2/du^2), whose series terminates for a polynomial. */
static const eqf_expr *deconvolve_noise(const eqf_expr *e, const eqf_dataset *data, eqf_arena *arena)
{
    for (size_t f = 0; f < data->field_count; f++) {
        const char *name = data->variables.fields[f];
        if (!eqf_has_symbol(e, name))
            continue;
        const eqf_expr *term = e, *raw = create_tagged_symbol(EQF_RAW_PREFIX, data, f, arena);
        double noise_ratio = data->fields[f].noise.sigma / data->fields[f].stddev;
        for (int k = 1; k < MAX_SERIES_TERMS && pow(noise_ratio, 2 * k) > 1e-9; k++) {
            term = eqf_differentiate_expr(eqf_differentiate_expr(term, name, arena), name, arena);
            if (eqf_is_number(term, 0))
                break;
            term = eqf_scale(-0.5 / k, eqf_mul(create_tagged_symbol(EQF_VARIANCE_PREFIX, data, f, arena), term, arena),
                             arena);
            e = eqf_add(e, term, arena);
        }
        e = eqf_substitute_symbols(e, &name, &raw, 1, arena);
    }
    return e;
}

/* The covariance of two corrected functions F and G has the unbiased estimate
 * sum over multi-indices k of (-1)^(|k|+1) sigma^(2k)/k! F^(k) G^(k), with the derivatives corrected too. */
static eqf_status add_raw_sources(eqf_debiased_term *out, eqf_noise_source parent, size_t last_field, int multiplicity,
                                  int order, const eqf_dataset *data, eqf_arena *arena)
{
    for (size_t f = last_field; f < data->field_count && order <= MAX_NOISE_ORDER; f++) {
        const eqf_field *field = &data->fields[f];
        if (!eqf_has_symbol(parent.e, data->variables.fields[f]) ||
            (order > 1 && field->noise.sigma < LOW_NOISE_RATIO * field->stddev))
            continue;
        int count = f == last_field ? multiplicity + 1 : 1;
        const eqf_expr *derivative = eqf_differentiate_expr(parent.e, data->variables.fields[f], arena);
        eqf_noise_source source = {parent.channel << 16 | (f + 1), parent.orders,
                                   eqf_mul(create_tagged_symbol(EQF_STDDEV_PREFIX, data, f, arena), derivative, arena),
                                   .weight = -parent.weight / count};
        EQF_TRY(add_raw_sources(out, source, f, count, order + 1, data, arena));
        double factor;
        source.e = eqf_split_factor(&factor, source.e, arena);
        source.e = eqf_scale(factor, deconvolve_noise(source.e, data, arena), arena);
        EQF_PUSH(out->sources, out->source_count, arena, source);
    }
    return EQF_OK;
}

static double compute_band_variance(const eqf_dataset *data, const size_t *mode_counts, eqf_multi_index orders)
{
    double variance = 1;
    for (size_t a = 0; a < data->axis_count; a++) {
        eqf_axis axis = data->runs->axes[a];
        double max_wavenumber = M_PI * (double)mode_counts[a] / eqf_get_axis_extent(axis);
        variance *= (double)mode_counts[a] / (double)axis.count * pow(max_wavenumber, 2 * orders.by_axis[a]) /
                    (2 * orders.by_axis[a] + 1);
    }
    return variance;
}

static eqf_status compute_curvature_correction(const eqf_expr **out, const eqf_expr *f, const eqf_dataset *data,
                                               const eqf_fit_noise *noise, eqf_arena *arena)
{
    eqf_strings symbols = {0};
    EQF_TRY(eqf_collect_symbols(&symbols, f, arena));
    *out = eqf_number(0, arena);
    for (size_t i = 0; i < symbols.count; i++) {
        eqf_jet jet;
        if (!eqf_parse_jet(&jet, symbols.items[i], &data->variables))
            continue;
        const eqf_expr *curvature =
            eqf_differentiate_expr(eqf_differentiate_expr(f, symbols.items[i], arena), symbols.items[i], arena);
        double variance =
            compute_band_variance(data, noise->mode_counts, jet.orders) -
            noise->denoised_fraction * compute_band_variance(data, noise->denoised_mode_counts, jet.orders);
        /* The Taylor expansion is invalid near a pole. */
        if (variance > 0 && is_debiasable(curvature, &data->variables))
            *out = eqf_add(
                *out,
                eqf_scale(-0.5 * variance,
                          eqf_mul(curvature, create_tagged_symbol(EQF_VARIANCE_PREFIX, data, jet.field, arena), arena),
                          arena),
                arena);
    }
    return EQF_OK;
}

eqf_status eqf_expand_about_fit(eqf_debiased_term *out, eqf_divergence_form form, const eqf_dataset *data,
                                const eqf_fit_noise *noise, bool has_residual_correction, eqf_arena *arena)
{
    eqf_linearization_list linearizations = {0};
    eqf_divergence_form curvature = {.orders = form.orders};
    EQF_TRY(eqf_linearize_divergence_form(&linearizations, form, &data->variables, arena));
    EQF_TRY(compute_curvature_correction(&curvature.e, form.e, data, noise, arena));
    EQF_PUSH(out->forms, out->form_count, arena, form);
    if (!eqf_is_number(curvature.e, 0))
        EQF_PUSH(out->forms, out->form_count, arena, curvature);
    for (size_t i = 0; i < linearizations.count; i++) {
        eqf_term_linearization d = linearizations.items[i];
        const eqf_expr *residual = eqf_sub(create_tagged_symbol(EQF_RAW_PREFIX, data, d.field, arena),
                                           create_tagged_symbol("", data, d.field, arena), arena);
        if (has_residual_correction)
            EQF_PUSH(out->forms, out->form_count, arena,
                     (eqf_divergence_form){d.orders, eqf_mul(d.e, residual, arena)});
        const eqf_expr *e = eqf_mul(d.e, create_tagged_symbol(EQF_STDDEV_PREFIX, data, d.field, arena), arena);
        EQF_PUSH(out->sources, out->source_count, arena, (eqf_noise_source){d.field + 1, d.orders, e, 1, d});
    }
    return EQF_OK;
}

static eqf_status add_smoothed_form(eqf_debiased_term *out, eqf_divergence_form form, const eqf_dataset *data,
                                    eqf_spline_smoother *fit, bool has_residual_correction, eqf_arena *arena)
{
    eqf_fit_noise noise = {0};
    EQF_TRY(eqf_get_smoother_basis_sizes(noise.mode_counts, fit, 0));
    return eqf_expand_about_fit(out, form, data, &noise, has_residual_correction, arena);
}

eqf_status eqf_debias_term(eqf_debiased_term *out, const eqf_term *term, const eqf_dataset *data,
                           eqf_spline_smoother *fit, bool is_pointwise, eqf_arena *arena)
{
    *out = (eqf_debiased_term){0};
    if (is_pointwise)
        return add_smoothed_form(out, (eqf_divergence_form){.e = term->e}, data, fit, false, arena);
    for (size_t i = 0; i < term->form_count; i++) {
        eqf_divergence_form form = term->forms[i];
        if (!is_debiasable(form.e, &data->variables)) {
            EQF_TRY(add_smoothed_form(out, form, data, fit, true, arena));
            continue;
        }
        double factor;
        const eqf_expr *expression = eqf_split_factor(&factor, form.e, arena);
        EQF_PUSH(
            out->forms, out->form_count, arena,
            (eqf_divergence_form){form.orders, eqf_scale(factor, deconvolve_noise(expression, data, arena), arena)});
        EQF_TRY(add_raw_sources(out, (eqf_noise_source){0, form.orders, form.e, .weight = -1}, 0, 0, 1, data, arena));
    }
    return EQF_CHECK_ARENA(arena);
}
