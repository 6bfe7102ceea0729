/* Preprocessing detects the noise properties that the data has, without false positives. */
#include "support/fixtures.h"
#include "support/dataset_invariants.h"
#include "table/cell.h"

#include <gsl/gsl_randist.h>

enum { TIME_COUNT = 1500, SEED_COUNT = 3 };
static const double SIGMA = 0.02;

typedef struct {
    double t[TIME_COUNT], u[TIME_COUNT], truth[TIME_COUNT];
    gsl_rng *rng;
} time_series;

static void free_rng(void *rng)
{
    gsl_rng_free(rng);
}

static time_series *create_time_series(unsigned seed, double sigma, eqf_arena *arena)
{
    time_series *series = eqf_alloc(arena, 1, sizeof *series);
    FAIL_IF(!series, "out of memory");
    assert_ok(eqf_register_cleanup(arena, series->rng = gsl_rng_alloc(gsl_rng_mt19937), free_rng));
    gsl_rng_set(series->rng, seed);
    for (size_t i = 0; i < TIME_COUNT; i++) {
        series->t[i] = 0.02 * (double)i;
        series->truth[i] = sin(series->t[i]) + 0.5 * cos(1.7 * series->t[i] + seed);
        series->u[i] = series->truth[i] + gsl_ran_gaussian(series->rng, sigma);
    }
    return series;
}

static const eqf_dataset *load_time_series(time_series *series, eqf_arena *arena)
{
    const eqf_dataset *data =
        create_dataset_from_table(&(sample_table){{"t", "u"}, {series->t, series->u}, 2, TIME_COUNT}, NULL, arena);
    FAIL_IF(!is_valid_dataset(data), "%s", eqf_error_message());
    return data;
}

TEST(test_regular_data_is_not_modified)
{
    EQF_SCRATCH(arena);
    for (unsigned kind = 0; kind < 4 * SEED_COUNT; kind++) {
        time_series *series = create_time_series(kind + 1, kind % 4 ? 0 : SIGMA, arena);
        for (size_t i = 0; i < TIME_COUNT; i++) /* noisy, noise-free, discontinuous, undersampled */
            series->u[i] = kind % 4 == 2   ? tanh(200 * series->u[i])
                           : kind % 4 == 3 ? exp(sin(45 * series->t[i] + kind))
                                           : series->u[i];
        const eqf_dataset *data = load_time_series(series, arena), *view;
        FAIL_IF(data->notes.count, "kind %u: %s", kind, data->notes.items[0].text);
        assert_ok(eqf_create_search_view(&view, data, arena));
        assert_true(view == data && !data->runs[0].weights[0]);
    }
}

TEST(test_only_outliers_get_zero_weight_and_are_imputed)
{
    EQF_SCRATCH(arena);
    for (unsigned seed = 1; seed <= SEED_COUNT; seed++) {
        time_series *series = create_time_series(seed, SIGMA, arena);
        for (size_t i = 40; i < TIME_COUNT; i += 97)
            series->u[i] += (i % 2 ? 1 : -1) * pow(10, (double)(i % 5)) / 2;
        const eqf_dataset *data = load_time_series(series, arena);
        assert_close(data->fields[0].noise.sigma, SIGMA, 0.12 * SIGMA);
        for (size_t i = 0; i < TIME_COUNT; i++) {
            assert_int_equal(eqf_get_weight(data->runs, 0, i) == 0, i % 97 == 40);
            assert_close(data->runs[0].values[0][i], series->truth[i], (i % 97 == 40 ? 1.5 : 5) * SIGMA);
        }
    }
}

TEST(test_too_few_samples_for_smoother_are_imputed_linearly)
{
    enum { COUNT = 12 };
    double t[COUNT], u[COUNT], v[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        t[i] = (double)i, u[i] = sin(0.3 * t[i]), v[i] = NAN;
    v[2] = 1, v[6] = 5, v[9] = -1;
    eqf_dataset *data;
    assert_ok(
        eqf_dataset_from_columns(&data, (const char *[]){"t", "u", "v"}, (const double *[]){t, u, v}, 3, COUNT, NULL));
    const double expected[COUNT] = {1, 1, 1, 2, 3, 4, 5, 3, 1, -1, -1, -1};
    for (size_t i = 0; i < COUNT; i++)
        assert_close(data->runs->values[1][i], expected[i], 1e-12);
    eqf_dataset_free(data);
}

TEST(test_weights_standardize_multiplicative_noise)
{
    EQF_SCRATCH(arena);
    time_series *series = create_time_series(1, SIGMA, arena);
    for (size_t i = 0; i < TIME_COUNT; i++)
        series->u[i] = exp(series->truth[i]) * (1 + series->u[i] - series->truth[i]);
    const eqf_dataset *data = load_time_series(series, arena);
    for (size_t i = 0; i < TIME_COUNT; i++)
        assert_close(data->fields[0].noise.sigma / sqrt(eqf_get_weight(data->runs, 0, i)) / exp(series->truth[i]),
                     SIGMA, 0.6 * SIGMA);
}

TEST(test_ar1_correlation_is_estimated_and_random_walk_is_rejected)
{
    EQF_SCRATCH(arena);
    for (unsigned seed = 1; seed <= 2 * SEED_COUNT; seed++) {
        time_series *series = create_time_series(seed, 0, arena);
        double rho = seed % 2 ? 0.6 : 1, noise = 0;
        for (size_t i = 0; i < TIME_COUNT; i++)
            series->u[i] =
                (rho < 1) * series->truth[i] + (noise = rho * noise + gsl_ran_gaussian(series->rng, 0.8 * SIGMA));
        assert_close(load_time_series(series, arena)->fields[0].noise.correlation, rho < 1 ? rho : 0, 0.15);
    }
}

TEST(test_quantized_values_and_rounded_times_are_detected)
{
    EQF_SCRATCH(arena);
    time_series *series = create_time_series(1, 0, arena);
    for (size_t i = 0; i < TIME_COUNT; i++)
        series->u[i] = round(series->u[i] * 10) / 10, series->t[i] = round(1000 * (double)i / 15) / 1000;
    const eqf_dataset *data = load_time_series(series, arena);
    assert_close(data->fields[0].noise.quantization_step, 0.1, 1e-9);
    assert_close(data->fields[0].noise.sigma, 0.1 / sqrt(12), 0.005);
    assert_true(eqf_is_uniform_axis(data->runs[0].axes[0]));
}

TEST(test_error_column_sets_weights)
{
    EQF_SCRATCH(arena);
    time_series *series = create_time_series(1, SIGMA, arena);
    for (size_t i = 0; i < TIME_COUNT; i++)
        series->truth[i] = SIGMA * (double)(1 + i % 3);
    const eqf_dataset *data = create_dataset_from_table(
        &(sample_table){{"t", "u", "du"}, {series->t, series->u, series->truth}, 3, TIME_COUNT},
        &(eqf_read_options){.errors = "du"}, arena);
    for (size_t i = 0; i < TIME_COUNT; i++)
        assert_close(data->fields[0].noise.sigma / sqrt(eqf_get_weight(data->runs, 0, i)), series->truth[i], 1e-7);
}

TEST(test_search_view_centers_large_offset)
{
    EQF_SCRATCH(arena);
    time_series *series = create_time_series(1, SIGMA, arena);
    for (size_t i = 0; i < TIME_COUNT; i++)
        series->u[i] += 101325;
    const eqf_dataset *data = load_time_series(series, arena), *view;
    assert_ok(eqf_create_search_view(&view, data, arena));
    assert_close(view->fields[0].mean, 0, 1);
    assert_close(view->runs[0].values[0][7] + view->fields[0].offset, series->u[7], 1e-9);
}

static void assert_advection_diffusion_recovered(const sample_table *table, eqf_arena *arena)
{
    const eqf_dataset *data = create_dataset_from_table(table, NULL, arena);
    FAIL_IF(!is_valid_dataset(data), "%s", eqf_error_message());
    assert_equation_terms(run_discovery(data, &(eqf_discover_options){.method = "subset"}, arena), "c_t", "c_x,c_xx",
                          (double[]){-0.8, 0.05}, 0.05);
}

TEST(test_equation_is_recovered_with_missing_block_sensor_and_snapshot)
{
    EQF_SCRATCH(arena);
    sample_table table = create_advection_diffusion_table(80, 96, 0.01, 1, arena);
    for (size_t i = 0; i < table.row_count; i++) {
        size_t time_index = i / 96, space_index = i % 96;
        if (time_index == 9 || space_index == 70 ||
            (time_index > 25 && time_index < 55 && space_index > 20 && space_index < 50))
            table.columns[2][i] = NAN;
    }
    assert_advection_diffusion_recovered(&table, arena);
}

TEST(test_equation_is_recovered_from_scattered_samples)
{
    EQF_SCRATCH(arena);
    sample_table table = create_advection_diffusion_table(300, 300, 0.02, 1, arena);
    gsl_rng *rng = create_time_series(1, 0, arena)->rng;
    size_t kept_count = 0;
    for (size_t i = 0; i < table.row_count; i++)
        if (gsl_rng_uniform(rng) < 0.04) {
            for (size_t c = 0; c < table.column_count; c++)
                table.columns[c][kept_count] = table.columns[c][i];
            kept_count++;
        }
    table.row_count = kept_count;
    assert_advection_diffusion_recovered(&table, arena);
}

/* The file spans many chunks and blocks, so that lines, line endings and quotes cross their boundaries. */
TEST(test_csv_dialects_round_trip_exactly)
{
    enum { ROW_COUNT = 30000 };
    EQF_SCRATCH(arena);
    static const char *const line_endings[] = {"\n", "\r\n", "\r", "\n"};
    static double values[ROW_COUNT];
    static char text[64 * ROW_COUNT];
    for (unsigned seed = 0; seed < EQF_COUNT(line_endings); seed++) {
        gsl_rng *rng = create_time_series(seed + 1, 0, arena)->rng;
        char separator = ",;\t|"[seed],
             *cursor = text + sprintf(text, "t%cu%cnote%s", separator, separator, line_endings[seed]);
        for (size_t i = 0; i < ROW_COUNT; i++) {
            values[i] = gsl_ran_gaussian(rng, pow(10, 8.0 * seed - 12));
            cursor += sprintf(cursor, i % 5 ? "%zu%c%.17g%c%s%s" : "\"%zu\"%c %+.16E %c%s%s", i, separator, values[i],
                              separator, gsl_rng_uniform(rng) < 0.3 ? "\"a,\n\"\"b\"\"\"" : "", line_endings[seed]);
        }
        eqf_dataset *data;
        assert_ok(eqf_dataset_read(&data, (const char *[]){create_temporary_file(text, arena)}, 1,
                                   &(eqf_read_options){.keep_spikes = true}));
        assert_int_equal(eqf_count_samples(data), ROW_COUNT);
        assert_memory_equal(data->runs[0].values[0], values, sizeof values);
        eqf_dataset_free(data);
    }
}

static void test_number_among_ambiguous_dates_is_an_invalid_date(void **state)
{
    (void)state;
    double values[] = {0, 3.1e26};
    assert_int_equal(eqf_parse_date(values, "30/01/2024"), EQF_CELL_AMBIGUOUS_DATE);
    assert_int_equal(eqf_resolve_ambiguous_dates(values, EQF_COUNT(values), NULL), EQF_BAD_INPUT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_regular_data_is_not_modified),
        cmocka_unit_test(test_only_outliers_get_zero_weight_and_are_imputed),
        cmocka_unit_test(test_too_few_samples_for_smoother_are_imputed_linearly),
        cmocka_unit_test(test_weights_standardize_multiplicative_noise),
        cmocka_unit_test(test_ar1_correlation_is_estimated_and_random_walk_is_rejected),
        cmocka_unit_test(test_quantized_values_and_rounded_times_are_detected),
        cmocka_unit_test(test_error_column_sets_weights),
        cmocka_unit_test(test_search_view_centers_large_offset),
        cmocka_unit_test(test_equation_is_recovered_with_missing_block_sensor_and_snapshot),
        cmocka_unit_test(test_equation_is_recovered_from_scattered_samples),
        cmocka_unit_test(test_csv_dialects_round_trip_exactly),
        cmocka_unit_test(test_number_among_ambiguous_dates_is_an_invalid_date),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
