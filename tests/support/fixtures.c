#include "fixtures.h"
#include "model/model.h"

#include <gsl/gsl_randist.h>
#include <gsl/gsl_statistics_double.h>

void add_noise(double *column, size_t row_count, double noise_ratio, unsigned seed)
{
    gsl_rng *rng = gsl_rng_alloc(gsl_rng_mt19937);
    gsl_rng_set(rng, seed);
    double sigma = noise_ratio * gsl_stats_sd(column, 1, row_count);
    for (size_t i = 0; i < row_count; i++)
        column[i] += sigma * gsl_ran_ugaussian(rng);
    gsl_rng_free(rng);
}

static sample_table create_empty_table(const char *names, size_t row_count, eqf_arena *arena)
{
    eqf_strings list;
    assert_ok(eqf_split_string(&list, names, ',', arena));
    sample_table table = {.column_count = list.count, .row_count = row_count};
    FAIL_IF(list.count < 2, "column_count = %zu; expected a time column and at least one field", list.count);
    for (size_t c = 0; c < list.count; c++) {
        table.names[c] = list.items[c];
        table.columns[c] = eqf_alloc(arena, row_count, sizeof(double));
    }
    return table;
}

sample_table create_advection_diffusion_table(size_t time_count, size_t point_count, double noise_ratio, unsigned seed,
                                              eqf_arena *arena)
{
    sample_table table = create_empty_table("t,x,c", time_count * point_count, arena);
    FAIL_IF(table.column_count != 3, "column_count = %zu; expected 3", table.column_count);
    for (size_t i = 0; i < time_count; i++)
        for (size_t j = 0, row = i * point_count; j < point_count; j++, row++) {
            double t = table.columns[0][row] = 4.0 * (double)i / (double)(time_count - 1);
            double x = table.columns[1][row] = 5.0 * (double)j / (double)(point_count - 1);
            for (int k = 1; k <= 6; k++)
                table.columns[2][row] += exp(-0.05 * k * k * t) * sin(k * (x - 0.8 * t) + k * k) / sqrt(k);
        }
    add_noise(table.columns[2], table.row_count, noise_ratio, seed);
    return table;
}

sample_table create_ode_table(const char *names, void (*rhs)(double *, double, const double *),
                              const double *initial_condition, double end_time, size_t time_count, double noise_ratio,
                              unsigned seed, eqf_arena *arena)
{
    enum { SUBSTEP_COUNT = 50 };
    sample_table table = create_empty_table(eqf_format(arena, "t,%s", names), time_count, arena);
    size_t n = table.column_count - 1;
    double y[8] = {0}, h = end_time / (double)(time_count - 1) / SUBSTEP_COUNT;
    memcpy(y, initial_condition, n * sizeof *y);
    for (size_t step = 0; step <= (time_count - 1) * SUBSTEP_COUNT; step++) {
        double t = (double)step * h, stage[8] = {0}, derivative[8] = {0}, sum[8] = {0};
        for (size_t c = 0; step % SUBSTEP_COUNT == 0 && c <= n; c++)
            table.columns[c][step / SUBSTEP_COUNT] = c ? y[c - 1] : t;
        static const double rk4_nodes[] = {0, 0.5, 0.5, 1}, rk4_weights[] = {1, 2, 2, 1};
        for (size_t s = 0; s < 4; s++) {
            for (size_t i = 0; i < n; i++)
                stage[i] = y[i] + rk4_nodes[s] * h * derivative[i];
            rhs(derivative, t + rk4_nodes[s] * h, stage);
            for (size_t i = 0; i < n; i++)
                sum[i] += rk4_weights[s] * derivative[i];
        }
        for (size_t i = 0; i < n; i++)
            y[i] += h / 6 * sum[i];
    }
    for (size_t c = 1; c <= n; c++)
        add_noise(table.columns[c], time_count, noise_ratio, 100 * seed + (unsigned)c);
    return table;
}

static void free_dataset(void *data)
{
    eqf_dataset_free(data);
}

static void free_model(void *model)
{
    eqf_model_free(model);
}

eqf_dataset *create_dataset_from_table(const sample_table *table, const eqf_read_options *options, eqf_arena *arena)
{
    eqf_dataset *data;
    assert_ok(eqf_dataset_from_columns(&data, table->names, (const double *const *)table->columns, table->column_count,
                                       table->row_count, options));
    assert_ok(eqf_register_cleanup(arena, data, free_dataset));
    return data;
}

eqf_model *run_discovery(const eqf_dataset *data, const eqf_discover_options *options, eqf_arena *arena)
{
    eqf_model *model;
    assert_ok(eqf_discover(&model, data, options));
    assert_ok(eqf_register_cleanup(arena, model, free_model));
    return model;
}

void assert_equation_terms(const eqf_model *model, const char *lhs, const char *terms, const double *expected,
                           double tolerance)
{
    EQF_SCRATCH(scratch);
    eqf_strings list;
    assert_ok(eqf_split_string(&list, terms, ',', scratch));
    for (size_t e = 0; e < model->equation_count; e++)
        FAIL_IF(!strcmp(eqf_format_lhs(&model->equations[e], scratch), lhs) &&
                    model->equations[e].term_count != list.count,
                "%s = %s", lhs, eqf_format_rhs(&model->equations[e], 4, scratch));
    for (size_t i = 0; i < list.count; i++) {
        double value, error;
        assert_ok(eqf_model_coefficient(&value, &error, model, lhs, list.items[i]));
        assert_close(value, expected[i], tolerance * fabs(expected[i]));
    }
}
