#include "discretize/random_field.h"
#include "search/differentiable_graph/controller.h"
#include "search/differentiable_graph/training.h"
#include "search/differentiable_graph/readout.h"
#include "support/fixtures.h"

enum { POINT_COUNT = 100, P = 1, Q = 2, FIRST_VERTEX = 3 };

/* The regression of p*exp(0.8*q) - q on p and q. */
typedef struct {
    double points[2][POINT_COUNT], target[POINT_COUNT];
    eqf_tree_variable variables[2];
    eqf_tree_problem regression;
    eqf_search_space space;
    eqf_graph_problem problem;
    eqf_graph_workspace workspace;
    eqf_operator_graph graph;
    gsl_rng *generator;
} graph_fixture;

static void create_fixture(graph_fixture *f, eqf_arena *arena)
{
    *f = (graph_fixture){.variables = {{"p", f->points[0], 0}, {"q", f->points[1], 0}},
                         .regression = {f->variables, 2, POINT_COUNT, .target = f->target}};
    for (size_t i = 0; i < POINT_COUNT; i++) {
        f->points[0][i] = 0.5 + 2 * fmod(0.7548776662 * (double)(i + 1), 1);
        f->points[1][i] = -1 + 3 * fmod(0.5698402910 * (double)(i + 1), 1);
        f->target[i] = f->points[0][i] * exp(0.8 * f->points[1][i]) - f->points[1][i];
    }
    assert_ok(eqf_create_search_space(&f->space, &f->regression, arena));
    assert_ok(eqf_create_graph_problem(&f->problem, &f->space, arena));
    assert_ok(eqf_create_graph_workspace(&f->workspace, &f->problem, arena));
    assert_ok(eqf_update_graph_workspace(&f->workspace, &f->graph));
    assert_ok(eqf_create_random_generator(&f->generator, 1, 0, arena));
}

static const eqf_graph_operator *find_operator(const graph_fixture *f, const char *name)
{
    const eqf_graph_operator *op = f->problem.operators;
    while (!op->op || strcmp(op->op->name, name) != 0)
        op++;
    return op;
}

/* Under the group penalty, the output weights converge over repeated evaluations. */
static double compute_converged_loss(eqf_vertex_parameters *gradient, graph_fixture *f)
{
    double loss = 0;
    for (size_t step = 0; step < 60; step++)
        loss = eqf_evaluate_graph(gradient, &f->workspace, &f->graph, (eqf_sparsity){0.01, 0.3});
    return loss;
}

TEST(test_reverse_mode_matches_finite_differences)
{
    EQF_SCRATCH(arena);
    graph_fixture f;
    create_fixture(&f, arena);
    const eqf_vertex vertices[] = {
        {P,
         {Q, P},
         2,
         .operators = {find_operator(&f, "tanh"), find_operator(&f, "reciprocal"), find_operator(&f, "exp")}},
        {Q,
         {P, FIRST_VERTEX},
         2,
         .operators = {find_operator(&f, "sin"), find_operator(&f, "power"), find_operator(&f, "log")}},
        {FIRST_VERTEX,
         {FIRST_VERTEX + 1},
         1,
         .operators = {&f.problem.operators[1], find_operator(&f, "cos"), find_operator(&f, "sqrt")}}};
    for (size_t v = 0; v < EQF_COUNT(vertices); v++) {
        eqf_vertex *vertex = &f.graph.vertices[f.graph.vertex_count++];
        *vertex = vertices[v];
        vertex->branch_count = 3, vertex->means[0] = 0.4, vertex->means[1] = 1, vertex->stddevs[0] = 2,
        vertex->stddevs[1] = 3;
        for (size_t b = 0; b < EQF_MAX_BRANCHES; b++) {
            vertex->scales[b] = 0.3;
            for (size_t k = 0; k < EQF_BRANCH_SIZE; k++)
                f.graph.parameters[v][b][k] = 0.2 + gsl_rng_uniform(f.generator);
        }
    }
    eqf_vertex_parameters gradient[EQF_MAX_VERTICES];
    compute_converged_loss(gradient, &f);
    for (size_t v = 0; v < f.graph.vertex_count; v++)
        for (size_t b = 0; b < EQF_MAX_BRANCHES; b++)
            for (size_t k = 0; k < EQF_BRANCH_SIZE; k++) {
                if (k == EQF_FIRST_WEIGHT && vertices[v].operators[b]->has_fixed_scale)
                    continue;
                f.graph.parameters[v][b][k] += 1e-5;
                double upper = compute_converged_loss(NULL, &f);
                f.graph.parameters[v][b][k] -= 2e-5;
                double lower = compute_converged_loss(NULL, &f);
                f.graph.parameters[v][b][k] += 1e-5;
                assert_close(gradient[v][b][k], (upper - lower) / 2e-5, 1e-7);
            }
}

TEST(test_sparsity_leaves_one_vertex_with_one_operator)
{
    EQF_SCRATCH(arena);
    graph_fixture f;
    eqf_tree_model model;
    create_fixture(&f, arena);
    const eqf_vertex cube = {0, {P}, 1, .operators = {&f.problem.operators[2]}, .branch_count = 1},
                     mixture = {
                         P,
                         {Q},
                         1,
                         .operators = {find_operator(&f, "log"), find_operator(&f, "exp"), &f.problem.operators[1]},
                         .branch_count = 3};
    assert_ok(eqf_add_and_train_vertex(&f.graph, &f.workspace, cube, f.generator));
    assert_ok(eqf_add_and_train_vertex(&f.graph, &f.workspace, mixture, f.generator));
    assert_ok(eqf_prune_graph(&f.graph, &f.workspace));
    assert_int_equal(f.graph.vertex_count, 1);
    assert_int_equal(f.graph.vertices[0].branch_count, 1);
    assert_ok(eqf_read_out_graph(&model, &f.graph, &f.workspace, arena));
    assert_string_equal(eqf_print_expr(eqf_build_tree_sum(&model, arena), 3, arena), "-1*q + 1*p*exp(0.8*q)");
}

/* A step along the policy's gradient must make the episode that it belongs to more probable. */
TEST(test_policy_gradient_reinforces_decisions)
{
    EQF_SCRATCH(arena);
    graph_fixture f;
    eqf_network controller;
    eqf_policy policy;
    size_t match_counts[2] = {0};
    create_fixture(&f, arena);
    assert_ok(eqf_create_controller(&controller, arena));
    for (size_t phase = 0; phase < 2; phase++)
        for (size_t episode = 0; episode < 150; episode++) {
            f.graph.vertex_count = 0;
            assert_ok(eqf_create_policy(&policy, &controller, controller.weights, f.generator, arena));
            if (eqf_compose_graph(&f.graph, &f.workspace, &policy) != EQF_OK || !f.graph.vertex_count)
                continue;
            eqf_vertex first = f.graph.vertices[0];
            bool is_rewarded = first.factor == Q && first.sources[0] == Q;
            match_counts[phase] += is_rewarded;
            if (phase)
                eqf_add_scaled(controller.weights, is_rewarded ? 0.1 : -0.02, policy.gradient, controller.weight_count);
        }
    assert_true(match_counts[1] > 2 * match_counts[0] + 10);
}

static void compute_pendulum_rhs(double *out, double t, const double *y)
{
    (void)t;
    out[0] = y[1];
    out[1] = -4 * sin(y[0]) - 0.2 * y[0] * y[0] * y[1];
}

TEST(test_method_recovers_equations_alone_and_reports_graph)
{
    EQF_SCRATCH(arena);
    sample_table table = create_ode_table("p,q", compute_pendulum_rhs, (double[]){2.8, 0}, 15, 601, 0.001, 1, arena);
    const eqf_model *model = run_discovery(create_dataset_from_table(&table, NULL, arena),
                                           &(eqf_discover_options){.method = "differentiable-graph"}, arena);
    assert_string_equal(model->method, "differentiable-graph");
    assert_equation_terms(model, "p_t", "q", (double[]){1}, 0.01);
    assert_equation_terms(model, "q_t", "sin(p),p**2*q", (double[]){-4, -0.2}, 0.02);
    const json_t *network = json_array_get(json_object_get(model->details, "layers"), 1);
    assert_string_equal(json_string_value(json_object_get(network, "lhs")), "q_t");
    assert_true(json_array_size(json_object_get(network, "layers")) >= 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_reverse_mode_matches_finite_differences),
        cmocka_unit_test(test_sparsity_leaves_one_vertex_with_one_operator),
        cmocka_unit_test(test_policy_gradient_reinforces_decisions),
        cmocka_unit_test(test_method_recovers_equations_alone_and_reports_graph),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
