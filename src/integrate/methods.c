/* The one-step methods and their Butcher tableaus. */
#include "integrate/runge_kutta.h"

const eqf_integrator_ops eqf_euler = {
    .name = "euler", .order = 1, .compute_stages = eqf_compute_explicit_stages, .stage_count = 1, .b = {1}};

const eqf_integrator_ops eqf_bogacki_shampine = {
    .name = "bogacki-shampine",
    .order = 3,
    .compute_stages = eqf_compute_explicit_stages,
    .stage_count = 4,
    .is_first_same_as_last = true,
    .a = {{0}, {0.5}, {0, 0.75}, {2.0 / 9, 1.0 / 3, 4.0 / 9}},
    .b = {2.0 / 9, 1.0 / 3, 4.0 / 9, 0},
    .c = {0, 0.5, 0.75, 1},
    .embedded = {7.0 / 24, 0.25, 1.0 / 3, 0.125},
};

const eqf_integrator_ops eqf_rk4 = {
    .name = "rk4",
    .order = 4,
    .compute_stages = eqf_compute_explicit_stages,
    .stage_count = 4,
    .a = {{0}, {0.5}, {0, 0.5}, {0, 0, 1}},
    .b = {1.0 / 6, 1.0 / 3, 1.0 / 3, 1.0 / 6},
    .c = {0, 0.5, 0.5, 1},
};

#define DORMAND_PRINCE_WEIGHTS 35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84, 0

const eqf_integrator_ops eqf_dormand_prince = {
    .name = "dormand-prince",
    .order = 5,
    .compute_stages = eqf_compute_explicit_stages,
    .stage_count = 7,
    .is_first_same_as_last = true,
    .a = {{0},
          {1.0 / 5},
          {3.0 / 40, 9.0 / 40},
          {44.0 / 45, -56.0 / 15, 32.0 / 9},
          {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729},
          {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656},
          {DORMAND_PRINCE_WEIGHTS}},
    .b = {DORMAND_PRINCE_WEIGHTS},
    .c = {0, 1.0 / 5, 3.0 / 10, 4.0 / 5, 8.0 / 9, 1, 1},
    .embedded = {5179.0 / 57600, 0, 7571.0 / 16695, 393.0 / 640, -92097.0 / 339200, 187.0 / 2100, 1.0 / 40},
};

#define ESDIRK_WEIGHTS 82889.0 / 524892, 0, 15625.0 / 83664, 69875.0 / 102672, -2260.0 / 8211, 0.25

/* Kennedy and Carpenter's ESDIRK4(3)6L: L-stable and stiffly accurate, so it preserves algebraic constraints. */
const eqf_integrator_ops eqf_esdirk = {
    .name = "esdirk",
    .order = 4,
    .compute_stages = eqf_compute_implicit_stages,
    .stage_count = 6,
    .is_first_same_as_last = true,
    .a = {{0},
          {0.25, 0.25},
          {8611.0 / 62500, -1743.0 / 31250, 0.25},
          {5012029.0 / 34652500, -654441.0 / 2922500, 174375.0 / 388108, 0.25},
          {15267082809.0 / 155376265600, -71443401.0 / 120774400, 730878875.0 / 902184768, 2285395.0 / 8070912, 0.25},
          {ESDIRK_WEIGHTS}},
    .b = {ESDIRK_WEIGHTS},
    .c = {0, 0.5, 83.0 / 250, 31.0 / 50, 17.0 / 20, 1},
    .embedded = {4586570599.0 / 29645900160, 0, 178811875.0 / 945068544, 814220225.0 / 1159782912,
                 -3700637.0 / 11593932, 61727.0 / 225920},
};

static bool apply_map(eqf_step_workspace *workspace, const eqf_integrator_ops *method, double t, double step,
                      bool is_tiny_step)
{
    (void)method, (void)t, (void)step, (void)is_tiny_step;
    memcpy(workspace->next, workspace->stage_rhs[0], workspace->field->size * sizeof(double));
    return true;
}

const eqf_integrator_ops eqf_discrete_map = {.name = "map", .compute_stages = apply_map, .stage_count = 1, .b = {1}};

const eqf_integrator_ops *const eqf_integrators[] = {&eqf_euler,          &eqf_bogacki_shampine, &eqf_rk4,
                                                     &eqf_dormand_prince, &eqf_esdirk,           NULL};
