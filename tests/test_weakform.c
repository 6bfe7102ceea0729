#include "support/fixtures.h"
#include "weakform/dictionary.h"
#include "weakform/modal_covariance.h"

static const char *format_dictionary(const char *text, const eqf_dataset *data, int time_order, eqf_arena *arena)
{
    eqf_dictionary dictionary;
    const char *joined = "";
    assert_ok(eqf_parse_dictionary(&dictionary, text, data, time_order, arena));
    for (size_t i = 0; i < dictionary.count; i++)
        joined = eqf_format(arena, "%s%s%s", joined, i ? ", " : "", eqf_print_expr(dictionary.terms[i].e, 0, arena));
    return joined;
}

TEST(test_dictionary_file_generates_expected_terms)
{
    EQF_SCRATCH(arena);
    sample_table table = create_advection_diffusion_table(20, 30, 0, 1, arena);
    const eqf_dataset *data = create_dataset_from_table(&table, NULL, arena);
    assert_string_equal(format_dictionary("{degree: 2, derivatives: 1}", data, 1, arena), "1, c, c**2, c_x, c*c_x");
    assert_string_equal(format_dictionary("{degree: 2, derivatives: 1, exclude: [c*..., 1]}", data, 1, arena), "c_x");
    assert_string_equal(format_dictionary("{functions: [exp], terms: [x*$u_$x, $u_t]}", data, 1, arena),
                        "exp(c), c_x*x");
    assert_string_equal(
        format_dictionary("groups: [{time_order: 2, rates: 1}, {space_axes: 0, degree: 1}]", data, 2, arena), "c_t");
    eqf_dictionary dictionary;
    const char *const built_in[] = {"default", "polynomial", "advection-diffusion", "reaction-diffusion", "mechanics"};
    for (size_t i = 0; i < EQF_COUNT(built_in); i++) {
        assert_ok(eqf_build_dictionary(&dictionary, built_in[i], data, 1, arena));
        assert_true(eqf_find_dictionary_term(&dictionary, eqf_symbol("c", arena)) < dictionary.count);
    }
    assert_fails_with(eqf_parse_dictionary(&dictionary, "degre: 2", data, 1, arena), EQF_BAD_INPUT, "degre");
    assert_fails_with(eqf_parse_dictionary(&dictionary, "terms: [k*c]", data, 1, arena), EQF_BAD_INPUT,
                      "k is not a column");
    assert_fails_with(eqf_parse_dictionary(&dictionary, "terms: [$$u]", data, 1, arena), EQF_BAD_INPUT, "followed by");
    assert_fails_with(eqf_parse_dictionary(&dictionary, "format: 2", data, 1, arena), EQF_BAD_INPUT, "later eqfind");
}

static eqf_term parse_term(const char *text, const eqf_variables *variables, eqf_arena *arena)
{
    const eqf_expr *e;
    eqf_term term;
    assert_ok(eqf_parse_expr(&e, text, arena));
    assert_ok(eqf_create_term(&term, e, variables, arena));
    return term;
}

TEST(test_divergence_forms_sum_to_term)
{
    EQF_SCRATCH(arena);
    eqf_variables variables = {(const char *[]){"u", "v"}, 2, "txy"};
    const char *const texts[] = {"u*u_x",   "x**2*u_xx",   "u*u_xxx",  "v*u_x",
                                 "u_x*u_y", "sin(x)*u_xy", "u**3*u_t", "u_x/u"};
    for (size_t i = 0; i < EQF_COUNT(texts); i++) {
        eqf_term term = parse_term(texts[i], &variables, arena);
        const eqf_expr *sum = eqf_number(0, arena), *derivative;
        for (size_t k = 0; k < term.form_count; k++) {
            assert_ok(
                eqf_compute_total_derivative(&derivative, term.forms[k].e, term.forms[k].orders, &variables, arena));
            sum = eqf_add(sum, derivative, arena);
        }
        FAIL_IF(!eqf_is_equal_expr(sum, term.e), "%s: %s", texts[i], eqf_print_expr(sum, 0, arena));
    }
    assert_string_equal(eqf_print_expr(parse_term("u*u_x", &variables, arena).forms->e, 0, arena), "0.5*u**2");
}

TEST(test_weak_derivatives_on_nonuniform_axis)
{
    EQF_SCRATCH(arena);
    enum { N = 120 };
    double x[N], f[5][N];
    for (size_t i = 0; i < N; i++) {
        x[i] = 0.05 * ((double)i + 0.3 * sin(7.0 * (double)i));
        for (int order = 0; order < 5; order++)
            f[order][i] = pow(2, order) * sin(2 * x[i] + order * M_PI_2);
    }
    eqf_test_function_basis basis;
    assert_ok(eqf_create_test_function_basis(&basis, (eqf_axis){x, N}, 12, 4, arena));
    for (size_t k = 0; k < basis.count; k++)
        for (int order = 1; order < 5; order++)
            assert_close(eqf_dot(eqf_get_row(basis.splines[order], k), f[0], N),
                         eqf_dot(eqf_get_row(basis.splines[0], k), f[order], N), 1e-6);
}

/* Without the correction, the mean of c**3 under this noise would have a bias of 3 sigma^2 c: about 40%. */
TEST(test_debiased_power_has_expected_mean_and_variance)
{
    EQF_SCRATCH(arena);
    sample_table clean = create_advection_diffusion_table(300, 300, 0, 1, arena),
                 noisy = create_advection_diffusion_table(300, 300, 0.7, 1, arena);
    eqf_dataset *data = create_dataset_from_table(&noisy, NULL, arena),
                *reference = create_dataset_from_table(&clean, NULL, arena);
    memcpy(reference->bandwidth, data->bandwidth, sizeof data->bandwidth);
    eqf_term cube = parse_term("c**3", &data->variables, arena);
    eqf_weak_system *systems[2];
    size_t column;
    for (size_t k = 0; k < 2; k++) {
        assert_ok(
            eqf_create_weak_system(&systems[k], k ? data : reference, (eqf_multi_index){{1, 2}}, false, false, arena));
        assert_ok(eqf_add_weak_columns(&column, systems[k], &cube, 1));
    }
    size_t row_count = eqf_get_weak_projection(systems[0])->row_count;
    const double *expected = eqf_get_weak_column(systems[0], column), *actual = eqf_get_weak_column(systems[1], column);
    assert_close(eqf_dot(expected, actual, row_count) / eqf_dot(expected, expected, row_count), 1, 0.06);
    eqf_weak_moments moments;
    double chi2 = 0;
    assert_ok(eqf_compute_weak_moments(&moments, systems[1], &column, (double[]){1}, 1, arena));
    for (size_t r = 0; r < row_count; r++)
        chi2 += pow(actual[r] - expected[r], 2) / moments.variance[r];
    assert_close(chi2 / (double)row_count, 1, 0.5);
}

/* Gaussian pulses under c_t = -0.6 c_x + 0.3 c_y + 0.02 c_xx + 0.03 c_yy, on a grid of spacing 0.15. */
static sample_table create_pulse_table(double initial_variance, double noise_ratio, eqf_arena *arena)
{
    enum { TIME_COUNT = 24, POINT_COUNT = 30 };
    sample_table table = {
        {"t", "x", "y", "c"}, .column_count = 4, .row_count = (size_t)TIME_COUNT * POINT_COUNT * POINT_COUNT};
    for (size_t c = 0; c < table.column_count; c++)
        table.columns[c] = eqf_alloc(arena, table.row_count, sizeof(double));
    for (size_t i = 0; i < table.row_count; i++) {
        size_t time_index = i / POINT_COUNT / POINT_COUNT, x_index = i / POINT_COUNT % POINT_COUNT;
        double t = table.columns[0][i] = 0.05 * (double)time_index, x = table.columns[1][i] = 0.15 * (double)x_index,
               y = table.columns[2][i] = 0.15 * (double)(i % POINT_COUNT);
        for (int k = 1; k <= 4; k++) {
            double x_variance = initial_variance * k + 0.04 * t, y_variance = initial_variance * k + 0.06 * t;
            table.columns[3][i] += exp(-pow(x - 0.6 * t - 2 - sin(2 * k), 2) / (2 * x_variance) -
                                       pow(y + 0.3 * t - 2.3 - cos(5 * k), 2) / (2 * y_variance)) /
                                   sqrt(x_variance * y_variance);
        }
    }
    add_noise(table.columns[3], table.row_count, noise_ratio, 1);
    return table;
}

/* Under unit AR(1) noise, the covariance of two modes' integrals against two derivatives along one axis. */
static double compute_mode_covariance(const eqf_test_function_basis *basis, const size_t modes[2], const int orders[2])
{
    double sum = 0;
    for (size_t i = 0; i < basis->axis.count; i++)
        for (size_t j = 0; j < basis->axis.count; j++)
            sum += EQF_AT(basis->modes[orders[0]], modes[0], i) * EQF_AT(basis->modes[orders[1]], modes[1], j) *
                   pow(basis->correlation, fabs((double)i - (double)j));
    return sum;
}

TEST(test_modal_covariance_whitens_correlated_noise_in_two_dimensions)
{
    EQF_SCRATCH(arena);
    static const char *const names[] = {"c_t", "c_x", "c_yy"};
    static const int orders[][3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 2}};
    sample_table table = create_pulse_table(0.1, 0.05, arena);
    eqf_dataset *data = create_dataset_from_table(&table, NULL, arena);
    data->fields->noise.correlation = 0.6;
    eqf_weak_system *system;
    assert_ok(eqf_create_weak_system(&system, data, (eqf_multi_index){{1, 2, 2}}, false, false, arena));
    eqf_weighted_column residual[] = {{.weight = 1}, {.weight = 0.6}, {.weight = -0.3}};
    for (size_t k = 0; k < 3; k++) {
        eqf_term term = parse_term(names[k], &data->variables, arena);
        assert_ok(eqf_add_weak_columns(&residual[k].column, system, &term, 1));
    }
    const eqf_patch *patch = eqf_get_weak_projection(system)->patches;
    double *information = eqf_alloc(arena, patch->row_count, sizeof(double));
    for (size_t r = 0; r < patch->row_count; r++)
        information[r] = pow(eqf_get_weak_column(system, residual->column)[r], 2);
    eqf_modal_covariance covariance;
    assert_ok(eqf_create_modal_covariance(&covariance, system, patch, information, 27, 1, arena));
    assert_ok(eqf_factor_modal_covariance(&covariance, residual, 3));
    size_t n = covariance.row_count;
    assert_in_range(n, 18, 27);
    eqf_matrix expected, transposed;
    assert_ok(eqf_create_matrix(&expected, n, n, arena));
    assert_ok(eqf_create_matrix(&transposed, n, n, arena));
    for (size_t entry = 0; entry < n * n; entry++)
        for (size_t pair = 0; pair < 9; pair++) {
            double product =
                residual[pair / 3].weight * residual[pair % 3].weight * pow(eqf_get_noise_scale(data->fields), 2);
            size_t row = covariance.rows[entry / n], other = covariance.rows[entry % n];
            for (size_t a = 3; a-- > 0; row /= patch->bases[a]->count, other /= patch->bases[a]->count)
                product *= compute_mode_covariance(
                    patch->bases[a], (size_t[]){row % patch->bases[a]->count, other % patch->bases[a]->count},
                    (int[]){orders[pair / 3][a], orders[pair % 3][a]});
            expected.data[entry] += product;
        }
    eqf_whiten_modal_rows(expected, &covariance, EQF_NO_TRANSPOSE);
    for (size_t entry = 0; entry < n * n; entry++)
        transposed.data[entry] = EQF_AT(expected, entry % n, entry / n);
    eqf_whiten_modal_rows(transposed, &covariance, EQF_NO_TRANSPOSE);
    for (size_t entry = 0; entry < n * n; entry++)
        assert_close(transposed.data[entry], entry % (n + 1) == 0, 0.03);
}

TEST(test_quadrature_error_estimate_covers_the_residual_of_the_true_equation)
{
    EQF_SCRATCH(arena);
    static const char *const names[] = {"c_x", "c_y", "c_xx", "c_yy", "c_t"};
    double errors[2];
    for (size_t k = 0; k < 2; k++) {
        sample_table table = create_pulse_table(k ? 0.3 : 0.02, 0, arena);
        eqf_dataset *data = create_dataset_from_table(&table, NULL, arena);
        data->fields->noise = (eqf_noise){.floor = 1e-9};
        eqf_weak_system *system;
        assert_ok(eqf_create_weak_system(&system, data, (eqf_multi_index){{1, 2, 2}}, false, false, arena));
        const eqf_projection *projection = eqf_get_weak_projection(system);
        assert_ok(eqf_estimate_quadrature_error(&errors[k], projection, eqf_get_weak_smooth_fit(system), 0));
        eqf_term terms[5];
        for (size_t i = 0; i < 5; i++)
            terms[i] = parse_term(names[i], &data->variables, arena);
        eqf_weak_moments moments;
        assert_ok(eqf_compute_term_moments(&moments, system, terms, (double[]){-0.6, 0.3, 0.02, 0.03, -1}, 5, arena));
        double reduced_chi2 = moments.chi2 / (double)projection->row_count;
        FAIL_IF(!(reduced_chi2 > 1e-4 && reduced_chi2 < 1), "reduced_chi2 = %g", reduced_chi2);
    }
    assert_true(errors[0] > 10 * errors[1]);
}

/* The narrowest pulse spans few samples, so that quadrature error exceeds the noise floor. */
TEST(test_discretization_error_of_clean_data_counts_as_noise)
{
    EQF_SCRATCH(arena);
    sample_table table = create_pulse_table(0.025, 0, arena);
    eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena), NULL, arena);
    assert_equation_terms(model, "c_t", "c_x,c_y,c_xx,c_yy", (double[]){-0.6, 0.3, 0.02, 0.03}, 1e-3);
    assert_int_equal(eqf_model_verdict(model), EQF_IDENTIFIED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_dictionary_file_generates_expected_terms),
        cmocka_unit_test(test_divergence_forms_sum_to_term),
        cmocka_unit_test(test_weak_derivatives_on_nonuniform_axis),
        cmocka_unit_test(test_debiased_power_has_expected_mean_and_variance),
        cmocka_unit_test(test_modal_covariance_whitens_correlated_noise_in_two_dimensions),
        cmocka_unit_test(test_quadrature_error_estimate_covers_the_residual_of_the_true_equation),
        cmocka_unit_test(test_discretization_error_of_clean_data_counts_as_noise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
