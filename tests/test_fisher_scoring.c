/* Fisher scoring on grouped linear least-squares problems, against the dense normal equations. */
#include "optimize/fisher_scoring.h"
#include "support/check.h"

#include <gsl/gsl_randist.h>

enum { SHARED_COUNT = 3, LOCAL_COUNT = 2, GROUP_COUNT = 4, ROW_COUNT = 9 };
enum { WIDTH = SHARED_COUNT + LOCAL_COUNT, COUNT = SHARED_COUNT + LOCAL_COUNT * GROUP_COUNT };
static const eqf_parameter_layout layout = {SHARED_COUNT, LOCAL_COUNT, GROUP_COUNT};

typedef struct {
    double rows[GROUP_COUNT][ROW_COUNT][WIDTH + 1]; /* the coefficients of a residual, then its constant */
    double hessian[COUNT][COUNT], gradient[COUNT];  /* of half the cost, at 0 */
    double lower_bounds[COUNT], upper_bounds[COUNT], max_steps[COUNT];
} grouped_problem;

static grouped_problem draw_problem(unsigned seed, double bound, double max_step)
{
    grouped_problem p = {0};
    gsl_rng *generator = gsl_rng_alloc(gsl_rng_taus2);
    gsl_rng_set(generator, seed);
    for (size_t k = 0; k < (size_t)GROUP_COUNT * ROW_COUNT; k++) {
        size_t group = k / ROW_COUNT;
        double *row = p.rows[group][k % ROW_COUNT];
        for (size_t i = 0; i <= WIDTH; i++)
            row[i] = gsl_ran_gaussian(generator, 1);
        for (size_t i = 0; i < WIDTH; i++) {
            size_t index = eqf_get_parameter_index(layout, group, i);
            p.gradient[index] += row[i] * row[WIDTH];
            for (size_t j = 0; j < WIDTH; j++)
                p.hessian[index][eqf_get_parameter_index(layout, group, j)] += row[i] * row[j];
        }
    }
    for (size_t j = 0; j < COUNT; j++)
        p.lower_bounds[j] = -bound, p.upper_bounds[j] = bound, p.max_steps[j] = max_step;
    gsl_rng_free(generator);
    return p;
}

static eqf_status evaluate_problem(void *context, eqf_information *out, const double *parameters)
{
    const grouped_problem *p = context;
    for (size_t group = 0; group < GROUP_COUNT; group++) {
        double rows[ROW_COUNT][WIDTH + 1];
        memcpy(rows, p->rows[group], sizeof rows);
        for (size_t k = 0; k < ROW_COUNT; k++) {
            for (size_t i = 0; i < WIDTH; i++)
                rows[k][WIDTH] += rows[k][i] * parameters[eqf_get_parameter_index(layout, group, i)];
            out->cost += pow(rows[k][WIDTH], 2);
        }
        eqf_compute_gram(eqf_get_information_block(out, group), eqf_view_matrix(*rows, ROW_COUNT, WIDTH + 1),
                         EQF_TRANSPOSE, 0);
    }
    return EQF_OK;
}

static void solve_problem(double *parameters, grouped_problem *p, size_t max_iterations)
{
    EQF_SCRATCH(scratch);
    eqf_information information;
    assert_ok(eqf_create_information(&information, layout, scratch));
    assert_ok(eqf_run_fisher_scoring(
        &information, parameters,
        &(eqf_scoring_problem){evaluate_problem, p, p->lower_bounds, p->upper_bounds, p->max_steps, (double[COUNT]){0}},
        &(eqf_optimizer_options){max_iterations, .tolerance = 1e-13}));
}

TEST(test_one_step_solves_the_dense_normal_equations)
{
    for (unsigned seed = 1; seed <= 20; seed++) {
        grouped_problem p = draw_problem(seed, INFINITY, INFINITY);
        double parameters[COUNT] = {0};
        solve_problem(parameters, &p, 1);
        eqf_matrix factor = eqf_view_matrix(*p.hessian, COUNT, COUNT);
        assert_true(eqf_factorize_cholesky(factor));
        eqf_solve_cholesky(factor, p.gradient);
        for (size_t j = 0; j < COUNT; j++)
            assert_close(parameters[j], -p.gradient[j], 1e-8);
    }
}

/* Projected Gauss-Seidel iteration converges to the constrained minimum of a convex quadratic. */
TEST(test_bounded_minimum_matches_projected_gauss_seidel)
{
    size_t active_count = 0;
    for (unsigned seed = 1; seed <= 200; seed++) {
        grouped_problem p = draw_problem(seed, 0.2, seed % 2 ? INFINITY : 0.05);
        p.lower_bounds[1] = p.upper_bounds[1] = 0.7;
        double parameters[COUNT] = {0}, expected[COUNT] = {0};
        solve_problem(parameters, &p, 100);
        for (size_t k = 0; k < (size_t)300 * COUNT; k++) {
            size_t j = k % COUNT;
            expected[j] -= (p.gradient[j] + eqf_dot(p.hessian[j], expected, COUNT)) / p.hessian[j][j];
            expected[j] = fmin(fmax(expected[j], p.lower_bounds[j]), p.upper_bounds[j]);
        }
        for (size_t j = 0; j < COUNT; j++) {
            assert_close(parameters[j], expected[j], 1e-6);
            active_count += fabs(expected[j]) == 0.2;
        }
    }
    assert_true(active_count > 400);
}

TEST(test_a_step_is_limited)
{
    grouped_problem p = draw_problem(1, INFINITY, 0.01);
    double parameters[COUNT] = {0};
    solve_problem(parameters, &p, 1);
    for (size_t j = 0; j < COUNT; j++)
        assert_close(parameters[j], 0, 0.01);
    assert_true(eqf_dot(parameters, p.gradient, COUNT) < 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_one_step_solves_the_dense_normal_equations),
        cmocka_unit_test(test_bounded_minimum_matches_projected_gauss_seidel),
        cmocka_unit_test(test_a_step_is_limited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
