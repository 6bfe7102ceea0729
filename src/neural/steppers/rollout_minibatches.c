#include "neural/steppers/rollout_minibatches.h"
#include "integrate/tape_steps.h"

/* Each optimizer of a stage gets about this many products of a weight and a point, within the iteration limits. */
static const double DERIVATIVE_BUDGET = 2e9, ROLLOUT_BUDGET = 1e9;
enum { MIN_ITERATIONS = 10, MAX_ADAM_ITERATIONS = 3000, MAX_LBFGS_ITERATIONS = 300 };
/* The rate falls with the width, as the effect of a step grows with it. Rollouts only refine the weights. */
static const double LEARNING_RATE_TIMES_WIDTH = 0.5, MAX_LEARNING_RATE = 0.01, ROLLOUT_RATE_FACTOR = 0.1;
enum { POWER_ITERATIONS = 16, STIFFNESS_BATCH_COUNT = 4 };

/* A state is one row for each point. */
static void backpropagate_field(const eqf_tensor *self)
{
    eqf_rollout *r = (eqf_rollout *)self->context;
    eqf_select_rollout_step(r, self->offset);
    eqf_add_field_adjoints(self->operands[0]->adjoints, self->tape->parameter_adjoints.data, r, self->scale,
                           self->operands[0]->values, self->adjoints);
}

static eqf_tensor *record_field(eqf_tensor *state, double step_fraction, const void *context)
{
    const eqf_rollout *r = context;
    eqf_tensor node = {state->row_count,      state->column_count, .backpropagate = backpropagate_field,
                       .operands = {state},   .context = r,        .offset = r->selected_step,
                       .scale = step_fraction};
    eqf_tensor *result = eqf_record_operation(state->tape, node, true);
    if (result->values)
        r->field.rhs(r->field.context, result->values, step_fraction, state->values);
    return result;
}

/* `history` holds the field at the preceding steps, and receives the one at this step. */
static eqf_tensor *record_step(eqf_tensor *state, eqf_tensor *history[EQF_ADAMS_ORDER], eqf_rollout *r)
{
    const eqf_stepper_ops *ops = eqf_get_stepper_ops(r->rhs.stepper);
    eqf_select_rollout_step(r, r->step);
    if (ops->is_multistep)
        history[0] = history[1], history[1] = history[2], history[2] = record_field(state, 0, r);
    if (!ops->is_multistep || r->step + 1 < EQF_ADAMS_ORDER)
        return eqf_record_runge_kutta_step(state, eqf_record_constant(state->tape, (double[]){1}, 1, 1), ops->method,
                                           record_field, r);
    eqf_tensor *weights = eqf_record_constant(state->tape, NULL, state->row_count, EQF_ADAMS_ORDER);
    for (size_t p = 0; p < weights->row_count; p++)
        eqf_compute_adams_weights(weights->values + p * EQF_ADAMS_ORDER, r, p);
    for (size_t k = 0; k < EQF_ADAMS_ORDER; k++)
        state = eqf_add_tensors(state, eqf_multiply_tensors(history[k], eqf_slice_tensor(weights, EQF_COLUMNS, k, 1)));
    return state;
}

static eqf_tensor *record_initial_state(eqf_tape *tape, eqf_rollout *r, const eqf_rollout_problem *problem,
                                        size_t index)
{
    eqf_begin_rollout(r, &problem->batches[index], tape->parameters, 1);
    eqf_select_rollout_step(r, EQF_UNIT_STEP);
    return eqf_record_variable(tape, problem->targets[index].initial_state, r->batch->point_count,
                               problem->stepper->state_count);
}

eqf_status eqf_record_batch_loss(eqf_tensor **out, eqf_tape *tape, eqf_rollout *r, const eqf_rollout_problem *problem,
                                 size_t batch_index, bool is_validation)
{
    const eqf_batch_targets *targets = &problem->targets[batch_index];
    eqf_tensor *state = record_initial_state(tape, r, problem, batch_index), *history[EQF_ADAMS_ORDER] = {0};
    *out = eqf_record_constant(tape, NULL, 1, 1);
    for (const eqf_target *target = targets->items; target < targets->items + targets->count;) {
        for (; r->step < target->step; r->step++)
            state = record_step(state, history, r);
        eqf_tensor *values = eqf_record_constant(tape, NULL, state->row_count, state->column_count);
        eqf_tensor *weights = eqf_record_constant(tape, NULL, state->row_count, state->column_count);
        EQF_TRY(eqf_get_tape_status(tape));
        for (; target < targets->items + targets->count && target->step == r->step; target++) {
            values->values[target->entry] = target->value;
            weights->values[target->entry] = (target->row == SIZE_MAX) == is_validation ? target->weight : 0;
        }
        eqf_tensor *errors = eqf_subtract_tensors(problem->horizon ? state : record_field(state, 0, r), values);
        *out =
            eqf_add_scaled_tensor(*out, 0.5, eqf_sum_elements(eqf_apply_square(eqf_multiply_tensors(errors, weights))));
    }
    return EQF_OK;
}

static eqf_status record_example_loss(eqf_tensor **out, eqf_tape *tape, const size_t *examples, size_t count,
                                      const void *context)
{
    (void)count;
    const eqf_rollout_problem *problem = context;
    return eqf_record_batch_loss(out, tape, &problem->rollouts[tape->shard], problem, *examples % problem->batch_count,
                                 *examples >= problem->batch_count);
}

eqf_status eqf_train_rollout_minibatches(eqf_minibatch_result *out, const eqf_rollout_problem *problem,
                                         eqf_minibatch_options options)
{
    EQF_SCRATCH(scratch);
    const eqf_neural_dynamics *s = problem->stepper;
    eqf_parameter_layout layout = {.arena = scratch};
    for (size_t j = 0; j < s->weight_count; j++)
        eqf_add_parameters(&layout, (eqf_parameter_block){1, .decay_scale = problem->weight_decay_scales[j]});
    EQF_TRY(EQF_CHECK_ARENA(scratch));
    double evaluation_count =
        fmax(1, (double)(problem->batches->step_count * eqf_get_stepper_ops(s)->method->stage_count));
    double batch_budget = (problem->horizon ? ROLLOUT_BUDGET : DERIVATIVE_BUDGET) /
                          (evaluation_count * (double)(problem->batches->point_count * s->weight_count));
    options.shard_size = 1, options.shard_count = problem->thread_count;
    size_t max_iterations = options.adam_iterations ? options.adam_iterations : MAX_ADAM_ITERATIONS;
    options.adam_iterations =
        EQF_MIN(max_iterations, MIN_ITERATIONS + (size_t)(batch_budget / (double)options.shard_count));
    options.lbfgs_iterations = EQF_MIN(EQF_MIN(max_iterations, (size_t)MAX_LBFGS_ITERATIONS),
                                       MIN_ITERATIONS + (size_t)(batch_budget / (double)problem->batch_count));
    options.learning_rate = fmin(MAX_LEARNING_RATE, LEARNING_RATE_TIMES_WIDTH / (double)s->width) *
                            (problem->horizon ? ROLLOUT_RATE_FACTOR : 1);
    options.weight_decay = problem->noise_floor * problem->noise_floor / (double)problem->batch_count;
    eqf_minibatch_problem examples = {&layout, problem->batch_count,
                                      problem->validation_count ? problem->batch_count : 0, record_example_loss,
                                      .context = problem};
    return eqf_train_by_minibatches(out, s->weights, &examples, &options);
}

eqf_status eqf_estimate_stiffness(double *out, const eqf_rollout_problem *problem)
{
    EQF_SCRATCH(scratch);
    eqf_tape *tape;
    EQF_TRY(eqf_create_tape(&tape, scratch));
    *out = 0;
    for (size_t index = 0; index < EQF_MIN(problem->batch_count, (size_t)STIFFNESS_BATCH_COUNT); index++) {
        eqf_reset_tape(tape, problem->stepper->weights, true);
        eqf_tensor *state = record_initial_state(tape, problem->rollouts, problem, index);
        const eqf_tensor *rhs = record_field(state, 0, problem->rollouts);
        const eqf_tensor *vector = eqf_sample_standard_normal(tape, state->row_count, state->column_count);
        double log_growth = 0;
        for (size_t iteration = 0, count = eqf_count_elements(vector); iteration < POWER_ITERATIONS; iteration++) {
            EQF_TRY(eqf_backpropagate(NULL, rhs, vector->values));
            double norm = sqrt(eqf_dot(state->adjoints, state->adjoints, count));
            for (size_t i = 0; i < count; i++)
                vector->values[i] = state->adjoints[i] / norm;
            log_growth += 2 * iteration >= POWER_ITERATIONS ? log(norm) : 0;
        }
        *out = fmax(*out, exp(2 * log_growth / POWER_ITERATIONS));
    }
    return EQF_OK;
}
