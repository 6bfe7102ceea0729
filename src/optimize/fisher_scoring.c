#include "optimize/fisher_scoring.h"

enum { MAX_ACTIVE_SET_ITERATIONS = 6, MAX_REJECTED_STEPS = 10 };
/* Damping is relative to the diagonal. MIN_DAMPING is above the error of a finite-difference information matrix. */
static const double MIN_DAMPING = 1e-10, MIN_DAMPING_AFTER_REJECTION = 1e-6;

static size_t count_block_entries(eqf_parameter_layout layout)
{
    size_t size = layout.shared_count + layout.local_count + 1;
    return size * size * layout.group_count;
}

eqf_status eqf_create_information(eqf_information *out, eqf_parameter_layout layout, eqf_arena *arena)
{
    *out = (eqf_information){.layout = layout};
    EQF_ALLOC(out->blocks, count_block_entries(layout), arena);
    return EQF_OK;
}

void eqf_copy_information(eqf_information *out, const eqf_information *source)
{
    out->cost = source->cost;
    memcpy(out->blocks, source->blocks, count_block_entries(source->layout) * sizeof(double));
}

/* Gaussian elimination of rows end - 1 down to `first`. Each keeps its entries for back-substitution. */
static void eliminate_rows(eqf_matrix block, size_t first, size_t end)
{
    size_t last = block.column_count - 1;
    for (size_t k = end; k-- > first;)
        for (size_t i = 0; i < k && EQF_AT(block, k, k) > 0; i++) {
            double multiplier = EQF_AT(block, i, k) / EQF_AT(block, k, k);
            for (size_t j = 0; j < k; j++)
                EQF_AT(block, i, j) -= multiplier * EQF_AT(block, k, j);
            EQF_AT(block, i, last) -= multiplier * EQF_AT(block, k, last);
        }
}

void eqf_eliminate_local_parameters(eqf_information *information, double damping)
{
    for (size_t group = 0; group < information->layout.group_count; group++) {
        eqf_matrix block = eqf_get_information_block(information, group);
        for (size_t i = 0; i + 1 < block.row_count; i++)
            EQF_AT(block, i, i) *= 1 + damping;
        eliminate_rows(block, information->layout.shared_count, block.row_count - 1);
    }
}

typedef struct {
    const eqf_scoring_problem *problem;
    eqf_information *current, trial, reduced;
    double *parameters, *step, *trial_parameters, *slopes;
    bool *is_pinned; /* its step is fixed at a limit */
} scoring_solver;

/* Copies the information, and moves the pinned steps into the gradient. */
static void copy_unpinned_system(scoring_solver *s)
{
    eqf_parameter_layout layout = s->current->layout;
    eqf_copy_information(&s->reduced, s->current);
    for (size_t group = 0; group < layout.group_count; group++) {
        eqf_matrix block = eqf_get_information_block(&s->reduced, group);
        for (size_t j = 0, last = block.row_count - 1; j < last; j++) {
            size_t index = eqf_get_parameter_index(layout, group, j);
            for (size_t i = 0; s->is_pinned[index] && i < last; i++) {
                EQF_AT(block, i, last) += EQF_AT(block, i, j) * s->step[index];
                EQF_AT(block, i, j) = EQF_AT(block, j, i) = 0;
            }
        }
    }
}

static void solve_damped_system(scoring_solver *s, double damping)
{
    eqf_parameter_layout layout = s->current->layout;
    size_t shared_count = layout.shared_count, last = shared_count + layout.local_count;
    copy_unpinned_system(s);
    eqf_eliminate_local_parameters(&s->reduced, damping);
    eqf_matrix total = eqf_get_information_block(&s->reduced, 0);
    for (size_t group = 1; group < layout.group_count; group++)
        eqf_add_scaled(total.data, 1, eqf_get_information_block(&s->reduced, group).data, shared_count * total.stride);
    eliminate_rows(total, 0, shared_count);
    for (size_t group = 0; group < layout.group_count; group++) {
        eqf_matrix block = eqf_get_information_block(&s->reduced, group);
        for (size_t i = group ? shared_count : 0; i < last; i++) {
            double sum = EQF_AT(block, i, last);
            for (size_t j = 0; j < i; j++)
                sum += EQF_AT(block, i, j) * s->step[eqf_get_parameter_index(layout, group, j)];
            size_t index = eqf_get_parameter_index(layout, group, i);
            if (!s->is_pinned[index])
                s->step[index] = EQF_AT(block, i, i) > 0 ? -sum / EQF_AT(block, i, i) : 0;
        }
    }
}

/* Returns the reduction that the quadratic model predicts for the step, and sets the damped model's slopes there. */
static double predict_reduction(const scoring_solver *s, double damping)
{
    eqf_parameter_layout layout = s->current->layout;
    double change = 0;
    memset(s->slopes, 0, eqf_count_layout_parameters(layout) * sizeof *s->slopes);
    for (size_t group = 0; group < layout.group_count; group++) {
        eqf_matrix block = eqf_get_information_block(s->current, group);
        for (size_t i = 0, last = block.row_count - 1; i < last; i++) {
            size_t index = eqf_get_parameter_index(layout, group, i);
            double slope = EQF_AT(block, i, last);
            for (size_t j = 0; j < last; j++)
                slope += EQF_AT(block, i, j) * s->step[eqf_get_parameter_index(layout, group, j)];
            change += (slope + EQF_AT(block, i, last)) * s->step[index];
            s->slopes[index] += slope + damping * EQF_AT(block, i, i) * s->step[index];
        }
    }
    return -change;
}

/* A primal-dual active-set method. A step that exceeds a bound or its maximum is pinned there, one whose slope points
 * inward is released, and the others are solved again. Returns the predicted reduction. */
static double compute_step(scoring_solver *s, double damping)
{
    const eqf_scoring_problem *p = s->problem;
    size_t count = eqf_count_layout_parameters(s->current->layout);
    memset(s->is_pinned, 0, count * sizeof *s->is_pinned);
    bool has_changed = true;
    for (int iteration = 0; has_changed && iteration < MAX_ACTIVE_SET_ITERATIONS; iteration++) {
        solve_damped_system(s, damping);
        if (iteration)
            predict_reduction(s, damping);
        has_changed = false;
        for (size_t j = 0; j < count; j++) {
            double max_step = (p->max_steps[j] + p->max_relative_steps[j] * fabs(s->parameters[j])) / (1 + damping);
            double low = fmax(p->lower_bounds[j] - s->parameters[j], -max_step),
                   high = fmin(p->upper_bounds[j] - s->parameters[j], max_step);
            if (s->step[j] < low || s->step[j] > high)
                s->step[j] = s->step[j] < low ? low : high, s->is_pinned[j] = has_changed = true;
            else if (s->is_pinned[j] && (s->slopes[j] < 0 ? s->step[j] < high : s->slopes[j] > 0 && s->step[j] > low))
                s->is_pinned[j] = false, has_changed = true;
            s->trial_parameters[j] = s->parameters[j] + s->step[j];
        }
    }
    return predict_reduction(s, damping);
}

static eqf_status evaluate_information(eqf_information *out, const eqf_scoring_problem *problem,
                                       const double *parameters)
{
    out->cost = 0;
    memset(out->blocks, 0, count_block_entries(out->layout) * sizeof(double));
    EQF_TRY(problem->evaluate(problem->context, out, parameters));
    if (!isfinite(out->cost + eqf_dot(out->blocks, out->blocks, count_block_entries(out->layout))))
        return EQF_FAIL(EQF_NUMERICAL, "the deviance (%g) or its derivatives are not finite", out->cost);
    return EQF_OK;
}

/* Raises the damping until a step reduces the cost. Sets *reduction to 0 if none promises more than `tolerance`. */
static eqf_status take_step(double *reduction, double *damping, scoring_solver *s, double tolerance)
{
    *reduction = 0;
    double predicted = compute_step(s, *damping);
    if (fabs(predicted) < tolerance && *damping > MIN_DAMPING) /* damping hides the progress along a narrow valley */
        predicted = compute_step(s, *damping = fmax(MIN_DAMPING, 1e-4 * *damping));
    for (int rejection_count = 0; rejection_count < MAX_REJECTED_STEPS && !(fabs(predicted) < tolerance);
         rejection_count++) {
        eqf_status status =
            predicted > 0 ? evaluate_information(&s->trial, s->problem, s->trial_parameters) : EQF_NUMERICAL;
        if (status != EQF_NUMERICAL)
            EQF_TRY(status);
        if (status == EQF_OK && s->trial.cost < s->current->cost) {
            *reduction = s->current->cost - s->trial.cost;
            double gain_ratio = *reduction / predicted;
            *damping = fmax(MIN_DAMPING, *damping * (gain_ratio > 0.6 ? 0.1 : gain_ratio > 0.2 ? 0.5 : 3));
            eqf_copy_information(s->current, &s->trial);
            memcpy(s->parameters, s->trial_parameters, eqf_count_layout_parameters(s->trial.layout) * sizeof(double));
            break;
        }
        *damping = fmax(*damping * (rejection_count ? 20 : 6), MIN_DAMPING_AFTER_REJECTION);
        predicted = compute_step(s, *damping);
    }
    return EQF_OK;
}

eqf_status eqf_run_fisher_scoring(eqf_information *information, double *parameters, const eqf_scoring_problem *problem,
                                  const eqf_optimizer_options *options)
{
    enum { MAX_STALLED_ITERATIONS = 2 };
    EQF_SCRATCH(scratch);
    scoring_solver s = {problem, information, .parameters = parameters};
    size_t count = eqf_count_layout_parameters(information->layout);
    EQF_TRY(eqf_create_information(&s.trial, information->layout, scratch));
    EQF_TRY(eqf_create_information(&s.reduced, information->layout, scratch));
    EQF_ALLOC(s.step, count, scratch);
    EQF_ALLOC(s.slopes, count, scratch);
    EQF_ALLOC(s.trial_parameters, count, scratch);
    EQF_ALLOC(s.is_pinned, count, scratch);
    for (size_t j = 0; j < count; j++)
        parameters[j] = fmin(fmax(parameters[j], problem->lower_bounds[j]), problem->upper_bounds[j]);
    EQF_TRY(evaluate_information(information, problem, parameters));
    double damping = fmax(options->initial_damping, MIN_DAMPING), reduction = 1;
    for (size_t iteration = 0, stalled_count = 0;
         iteration < options->max_iterations && reduction > 0 && stalled_count < MAX_STALLED_ITERATIONS; iteration++) {
        EQF_TRY(take_step(&reduction, &damping, &s, options->tolerance));
        EQF_TRY(eqf_check_cancellation());
        stalled_count = reduction < options->tolerance ? stalled_count + 1 : 0;
    }
    return EQF_OK;
}
