#include "api/discovery_problem.h"
#include "estimate/cross_validation.h"
#include "estimate/system_fit.h"
#include "expr/grammar.h"
#include "likelihood/residual_deviance.h"
#include "search/growth/structure_search.h"
#include "search/null_models.h"
#include "search/order_reduction.h"
#include "search/sparse/sparse_regression.h"
#include "search/trees/trajectory_trees.h"
#include "search/trees/tree_fit.h"
#include "selection/equivalence.h"
#include "selection/evidence.h"
#include "selection/proposal.h"
#include "support/fixtures.h"

#include <gsl/gsl_randist.h>

static const eqf_variables VARIABLES = {(const char *const[]){"p", "q"}, 2, "t"};

static double compute_length(const char *text)
{
    EQF_SCRATCH(arena);
    const eqf_grammar *grammar;
    const eqf_expr *e;
    assert_ok(eqf_load_grammar(&grammar));
    assert_ok(eqf_parse_expr(&e, text, arena));
    return eqf_compute_term_length(e, grammar, &VARIABLES);
}

static void fill_with_noise(double *values, size_t count, double sigma, unsigned seed)
{
    gsl_rng *generator = gsl_rng_alloc(gsl_rng_mt19937);
    gsl_rng_set(generator, seed);
    for (size_t i = 0; i < count; i++)
        values[i] = gsl_ran_gaussian(generator, sigma);
    gsl_rng_free(generator);
}

TEST(test_grammar_probabilities_are_normalized)
{
    EQF_SCRATCH(arena);
    const eqf_grammar *g;
    assert_ok(eqf_load_grammar(&g));
    double operator_total = 0, order_total = 0, monomial_total = 0;
    for (size_t i = 0; i < g->operator_count; i++)
        operator_total += g->operators[i].probability;
    for (size_t i = 0; i < EQF_COUNT(g->derivative_orders); i++)
        order_total += g->derivative_orders[i];
    assert_close(operator_total, 1, 1e-12);
    assert_close(order_total, 1, 1e-12);
    assert_close(g->field + g->coordinate + g->operator_call, 1, 1e-12);
    for (int i = 0; i < 30; i++)
        for (int j = 0; j < 30; j++)
            monomial_total += exp(-compute_length(eqf_format(arena, "p**%d*q**%d", i, j)));
    /* The probability that every factor of a term is a field. */
    assert_close(monomial_total,
                 1 - g->first_factor +
                     g->first_factor * g->field * (1 - g->next_factor) / (1 - g->next_factor * g->field),
                 1e-9);
}

TEST(test_code_length_grows_with_the_expression)
{
    const char *terms[] = {"p", "p*q", "p**3", "sin(p)", "sin(a*p + q)", "sin(a*p + q)/(b + p**2)"};
    for (size_t i = 1; i < EQF_COUNT(terms); i++)
        FAIL_IF(compute_length(terms[i]) <= compute_length(terms[i - 1]), "%s", terms[i]);
    assert_close(compute_length("p*q"), compute_length("-3*a*q**2"), 1e-12);
    assert_true(compute_length("p/(a + p)") < compute_length("1/(a + p)"));
    assert_true(compute_length("q/(a + p)") > compute_length("1/(a + p)"));
    assert_close(compute_length("exp(2.5*p)"), compute_length("exp(a*q)"), 1e-12);
    assert_true(compute_length("sin(2*p)") > compute_length("sin(a*p)")); /* it has no Occam factor */
    assert_true(compute_length("exp(p + q**2)") > compute_length("exp(p + a*q**2)"));
    assert_true(compute_length("sin(p + q)") < compute_length("sin(p + a*q)"));
}

/* For a linear model the Laplace approximation is exact: det(I + X S^2 X') = det(I + S X'X S). */
TEST(test_occam_penalty_equals_the_dense_marginal_likelihood)
{
    enum { ROW_COUNT = 12, COUNT = 3 };
    const double values[COUNT] = {2, -0.1, 30}, signal_chi2 = 500;
    double regressors[COUNT * ROW_COUNT], hessian[COUNT * COUNT], covariance[ROW_COUNT * ROW_COUNT], penalty,
        expected = 0;
    eqf_matrix columns = eqf_view_matrix(regressors, COUNT, ROW_COUNT),
               dense = eqf_view_matrix(covariance, ROW_COUNT, ROW_COUNT);
    fill_with_noise(regressors, EQF_COUNT(regressors), 2, 1);
    eqf_compute_gram(eqf_view_matrix(hessian, COUNT, COUNT), columns, EQF_NO_TRANSPOSE, 0);
    assert_ok(
        eqf_compute_occam_penalty(&penalty, eqf_view_matrix(hessian, COUNT, COUNT), NULL, values, COUNT, signal_chi2));
    for (size_t k = 0; k < COUNT; k++)
        for (size_t i = 0; i < ROW_COUNT; i++)
            EQF_AT(columns, k, i) *=
                EQF_PRIOR_WIDTH * sqrt(values[k] * values[k] + signal_chi2 / hessian[k * (COUNT + 1)]);
    eqf_compute_gram(dense, columns, EQF_TRANSPOSE, 0);
    for (size_t i = 0; i < ROW_COUNT; i++)
        EQF_AT(dense, i, i) += 1;
    assert_true(eqf_factorize_cholesky(dense));
    for (size_t i = 0; i < ROW_COUNT; i++)
        expected += 2 * log(EQF_AT(dense, i, i));
    assert_close(penalty, expected, 1e-6);
}

TEST(test_residual_deviance_is_gaussian_and_discounts_a_smooth_misfit)
{
    enum { COUNT = 1001 };
    double values[COUNT], white, smooth;
    fill_with_noise(values, COUNT, 0.3, 2);
    double variance = eqf_dot(values, values, COUNT) / COUNT;
    assert_ok(eqf_compute_residual_deviance(&white, values, COUNT, 1, 0));
    assert_close(white, COUNT * (1 + log(2 * M_PI * variance)) + log1p(0.5 * COUNT * pow(EQF_PRIOR_WIDTH, 2)), 1e-8);
    for (size_t i = 0; i < COUNT; i++)
        values[i] += 0.6 * sin(0.01 * (double)i);
    assert_ok(eqf_compute_residual_deviance(&smooth, values, COUNT, 1, 0));
    double white_increase = COUNT * log(eqf_dot(values, values, COUNT) / COUNT / variance);
    assert_true(smooth > white + 20 && smooth < white + 0.2 * white_increase);
}

static void evaluate_lotka_volterra_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = y[0] * (1 - 0.5 * y[1]);
    out[1] = y[1] * (0.3 * y[0] - 0.8);
}

/* An archive with the result of the dictionary search. */
static eqf_search_task create_searched_task(const eqf_dataset *data, eqf_arena *arena)
{
    static const eqf_discover_options options = {0};
    eqf_discovery_problem *problem = eqf_alloc(arena, 1, sizeof *problem);
    eqf_archive *archive = eqf_alloc(arena, 1, sizeof *archive);
    assert_ok(eqf_create_discovery_problem(problem, data, &options, &eqf_best_subset, 1, false, NULL, arena));
    assert_ok(eqf_select_model(problem->selector, &problem->dictionary, "subset"));
    *archive = (eqf_archive){data, &options, (const eqf_model_selector **)&problem->selector, 1, .arena = arena};
    return (eqf_search_task){data, &options, &problem->dictionary, problem->selector, archive, .arena = arena};
}

static eqf_archive_entry propose_as_state_space_model(const eqf_search_task *task)
{
    eqf_model *form;
    eqf_archive_entry entry;
    assert_ok(eqf_create_proposal_form(&form, task->archive));
    assert_ok(eqf_convert_candidate_to_form(form, task->selector, eqf_get_best_candidate(task->selector)));
    assert_ok(eqf_propose_model(&entry, task->archive, &(eqf_proposal){form, .method = "test"}));
    return entry;
}

/* They differ in the prior mean of the initial state, which is worth a unit or two. */
TEST(test_both_ode_likelihoods_give_one_model_the_same_score)
{
    for (unsigned seed = 1; seed <= 3; seed++) {
        EQF_SCRATCH(arena);
        sample_table table = create_ode_table("p,q", evaluate_lotka_volterra_rhs, (double[]){5, 1}, 25, 301,
                                              0.002 * pow(4, seed), seed, arena);
        eqf_search_task task = create_searched_task(create_dataset_from_table(&table, NULL, arena), arena);
        double expected = eqf_get_best_entry(task.archive).score;
        assert_close(propose_as_state_space_model(&task).score, expected, 4);
    }
}

/* The screening problem's chi2 for `text` as the first equation, with its coefficients fitted. */
static double compute_linearized_chi2(eqf_tree_model *model, const char *text, const eqf_search_space *space,
                                      eqf_arena *arena)
{
    const eqf_expr *rhs;
    assert_ok(eqf_parse_expr(&rhs, text, arena));
    *model = (eqf_tree_model){0};
    for (size_t i = 0; i < eqf_count_summands(rhs); i++)
        eqf_add_tree_term(model, eqf_get_summand(rhs, i), arena);
    assert_ok(eqf_fit_tree_model(model, &eqf_converged_fit, space, arena));
    return model->chi2;
}

TEST(test_the_linearized_likelihood_predicts_the_deviance_of_another_form)
{
    EQF_SCRATCH(arena);
    sample_table table =
        create_ode_table("p,q", evaluate_lotka_volterra_rhs, (double[]){5, 1}, 25, 301, 0.05, 1, arena);
    eqf_search_task task = create_searched_task(create_dataset_from_table(&table, NULL, arena), arena);
    eqf_equation_searches searches;
    eqf_tree_problem problem;
    eqf_search_space space;
    eqf_tree_model model;
    assert_true(eqf_can_linearize_trajectory(&task));
    assert_ok(eqf_create_equation_searches(&searches, &task, NULL, arena));
    assert_ok(eqf_create_trajectory_tree_problem(&problem, &searches.items->problem, arena));
    assert_ok(eqf_create_search_space(&space, &problem, arena));
    const eqf_candidate_set *set = &task.selector->joint_state;
    double true_chi2 = compute_linearized_chi2(&model, "p + p*q", &space, arena),
           true_deviance = set->best->fit.deviance;
    const char *rivals[] = {"p + p*q**1.05", "p**1.003 + p*q", "p + p*q*exp(0.001*p)"};
    for (size_t i = 0; i < EQF_COUNT(rivals); i++) {
        double expected = compute_linearized_chi2(&model, rivals[i], &space, arena) - true_chi2;
        FAIL_IF(expected < 5, "%s changes chi2 by only %g", rivals[i], expected);
        assert_ok(eqf_evaluate_tree_model(&model, &searches.items->problem, "test"));
        assert_close(set->items[set->count - 1]->fit.deviance - true_deviance, expected, 1 + 0.2 * expected);
    }
}

TEST(test_cross_validated_error_of_the_true_model_is_the_noise)
{
    EQF_SCRATCH(arena);
    eqf_cross_validation validation;
    sample_table table =
        create_ode_table("p,q", evaluate_lotka_volterra_rhs, (double[]){5, 1}, 25, 301, 0.05, 1, arena);
    eqf_search_task task = create_searched_task(create_dataset_from_table(&table, NULL, arena), arena);
    const eqf_system_estimate *estimate = propose_as_state_space_model(&task).estimate;
    assert_ok(eqf_cross_validate(&validation, estimate));
    assert_true(sqrt(validation.error) > estimate->error);
    assert_close(sqrt(validation.error), 0.05, 0.005);
    assert_true(validation.null_error > 0.1);
}

TEST(test_null_model_of_a_random_walk_has_the_deviance_of_its_steps)
{
    enum { COUNT = 800 };
    EQF_SCRATCH(arena);
    double times[COUNT], values[COUNT];
    fill_with_noise(values, COUNT, 0.5, 3);
    double expected = COUNT * (1 + log(2 * M_PI * eqf_dot(values, values, COUNT) / COUNT));
    for (size_t i = 0; i < COUNT; i++)
        times[i] = (double)i, values[i] += i ? values[i - 1] : 0;
    sample_table table = {{"t", "p"}, {times, values}, 2, COUNT};
    eqf_search_task task = create_searched_task(create_dataset_from_table(&table, NULL, arena), arena);
    assert_ok(eqf_null_model_search.propose_models(&eqf_null_model_search, &task));
    assert_close(task.archive->entries.items->score - expected, 20, 12); /* the Occam penalty of two variances */
}

TEST(test_an_exact_derivative_is_reduced_to_first_order)
{
    EQF_SCRATCH(arena);
    const eqf_discover_options options = {0};
    sample_table table =
        create_ode_table("p,q", evaluate_lotka_volterra_rhs, (double[]){5, 1}, 25, 601, 0.002, 1, arena);
    const eqf_dataset *data = create_dataset_from_table(&table, NULL, arena);
    eqf_discovery_problem first, second;
    assert_ok(eqf_create_discovery_problem(&first, data, &options, &eqf_best_subset, 1, false, NULL, arena));
    assert_ok(eqf_create_discovery_problem(&second, data, &options, &eqf_best_subset, 2, false, NULL, arena));
    assert_ok(eqf_select_model(second.selector, &second.dictionary, "subset"));
    eqf_archive archive = {data, &options, (const eqf_model_selector *[]){first.selector, second.selector}, 2,
                           .arena = arena};
    eqf_search_task task = {data, &options, &first.dictionary, first.selector, &archive, .arena = arena};
    assert_true(eqf_order_reduction_search.is_applicable(&task));
    assert_ok(eqf_order_reduction_search.propose_models(&eqf_order_reduction_search, &task));
    assert_ptr_equal(eqf_get_best_entry(&archive).selector, first.selector);
    assert_int_equal(eqf_get_best_entry(&archive).parameter_count, 4);
}

TEST(test_spellings_of_one_function_are_recognized)
{
    EQF_SCRATCH(arena);
    sample_table table =
        create_ode_table("p,q", evaluate_lotka_volterra_rhs, (double[]){5, 1}, 25, 101, 0.01, 1, arena);
    const eqf_dataset *data = create_dataset_from_table(&table, NULL, arena);
    const char *texts[] = {"2*p/(3 + p) - q", "2 - 6/(3 + p) - q", "2*p/(3 + p) - 1.1*q"};
    const eqf_expr *functions[EQF_COUNT(texts)];
    for (size_t i = 0; i < EQF_COUNT(texts); i++)
        assert_ok(eqf_parse_expr(&functions[i], texts[i], arena));
    assert_true(eqf_is_same_function(functions[0], functions[1], data));
    assert_false(eqf_is_same_function(functions[0], functions[2], data));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_grammar_probabilities_are_normalized),
        cmocka_unit_test(test_code_length_grows_with_the_expression),
        cmocka_unit_test(test_an_exact_derivative_is_reduced_to_first_order),
        cmocka_unit_test(test_spellings_of_one_function_are_recognized),
        cmocka_unit_test(test_occam_penalty_equals_the_dense_marginal_likelihood),
        cmocka_unit_test(test_residual_deviance_is_gaussian_and_discounts_a_smooth_misfit),
        cmocka_unit_test(test_both_ode_likelihoods_give_one_model_the_same_score),
        cmocka_unit_test(test_the_linearized_likelihood_predicts_the_deviance_of_another_form),
        cmocka_unit_test(test_cross_validated_error_of_the_true_model_is_the_noise),
        cmocka_unit_test(test_null_model_of_a_random_walk_has_the_deviance_of_its_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
