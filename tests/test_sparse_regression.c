#include "search/sparse/sparse_regression.h"
#include "support/check.h"

#include <gsl/gsl_randist.h>

enum { ROW_COUNT = 120, COLUMN_COUNT = 10 };

/* Correlated columns; the target is a linear combination of columns 1, 4 and 7. */
static eqf_regression create_regression(unsigned seed, double noise_sigma, eqf_arena *arena)
{
    gsl_rng *rng = gsl_rng_alloc(gsl_rng_mt19937);
    gsl_rng_set(rng, seed);
    eqf_matrix design, gram;
    double penalties[COLUMN_COUNT];
    assert_ok(eqf_create_matrix(&design, ROW_COUNT, COLUMN_COUNT + 1, arena));
    assert_ok(eqf_create_matrix(&gram, COLUMN_COUNT + 1, COLUMN_COUNT + 1, arena));
    for (size_t i = 0; i < ROW_COUNT; i++) {
        double *row = eqf_get_row(design, i), common_factor = gsl_ran_ugaussian(rng);
        for (size_t j = 0; j < COLUMN_COUNT; j++)
            row[j] = (common_factor + 0.4 * gsl_ran_ugaussian(rng)) * pow(10, (double)j - 4), penalties[j] = 15;
        row[COLUMN_COUNT] = 1e3 * row[1] - 2 * row[4] + 5e-4 * row[7] + noise_sigma * gsl_ran_ugaussian(rng);
    }
    gsl_rng_free(rng);
    eqf_compute_gram(gram, design, EQF_TRANSPOSE, 0);
    eqf_regression regression;
    assert_ok(eqf_create_regression(&regression, gram, 0, noise_sigma * noise_sigma, penalties, arena));
    return regression;
}

static eqf_support find_best_support(const eqf_sparse_method *method, const eqf_regression *regression,
                                     eqf_arena *arena)
{
    eqf_support_list proposed = {0};
    eqf_support best = {.cost = INFINITY};
    assert_ok(method->propose_supports(&proposed, regression, arena));
    for (size_t i = 0; i < proposed.count; i++)
        best = proposed.items[i].cost < best.cost ? proposed.items[i] : best;
    return best;
}

TEST(test_methods_recover_support_at_any_column_scale)
{
    const eqf_sparse_method *const methods[] = {&eqf_best_subset, &eqf_stlsq, &eqf_lasso};
    for (unsigned seed = 1; seed <= 10; seed++)
        for (size_t s = 0; s < EQF_COUNT(methods); s++) {
            EQF_SCRATCH(arena);
            eqf_regression regression = create_regression(seed, 0.05, arena);
            eqf_support best = find_best_support(methods[s], &regression, arena);
            FAIL_IF(!eqf_is_same_support(&best, &(eqf_support){3, {1, 4, 7}, 0}), "method %zu, seed %u", s, seed);
        }
}

TEST(test_subset_search_matches_exhaustive_search)
{
    for (unsigned seed = 1; seed <= 10; seed++) {
        EQF_SCRATCH(arena);
        eqf_regression regression = create_regression(seed, 0.8, arena);
        double min_cost = INFINITY;
        for (unsigned mask = 1; mask < 1U << COLUMN_COUNT; mask++) {
            eqf_support support = {0};
            for (size_t j = 0; j < COLUMN_COUNT; j++)
                support = mask >> j & 1 ? eqf_add_support_column(support, j) : support;
            eqf_fit_support(&support, NULL, &regression);
            min_cost = fmin(min_cost, support.cost);
        }
        assert_close(find_best_support(&eqf_best_subset, &regression, arena).cost, min_cost, 1e-6);
    }
}

TEST(test_lasso_satisfies_kkt_conditions)
{
    for (unsigned seed = 1; seed <= 20; seed++) {
        EQF_SCRATCH(arena);
        eqf_regression regression = create_regression(seed, 0.5, arena);
        double w[COLUMN_COUNT], weights[COLUMN_COUNT], penalty = 5 * pow(0.7, seed);
        for (size_t j = 0; j < COLUMN_COUNT; j++)
            weights[j] = 1 + (double)(j * seed % 3);
        assert_ok(eqf_solve_lasso(w, &regression, weights, penalty));
        for (size_t j = 0; j < COLUMN_COUNT; j++) {
            double correlation =
                regression.target_products[j] - eqf_dot(eqf_get_row(regression.gram, j), w, COLUMN_COUNT);
            assert_close(correlation, w[j] != 0 ? copysign(penalty * weights[j], w[j]) : 0,
                         w[j] != 0 ? 1e-8 : penalty * weights[j] + 1e-8);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_methods_recover_support_at_any_column_scale),
        cmocka_unit_test(test_subset_search_matches_exhaustive_search),
        cmocka_unit_test(test_lasso_satisfies_kkt_conditions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
