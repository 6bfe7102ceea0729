#include "search/koopman/snapshot_pairs.h"
#include "expr/program.h"

enum { MAX_SAMPLE_POINTS = 2048, MIN_PAIRS = 4 };
/* Noise in the first snapshot biases the generator toward decay, by a relative (sigma / change)^2. */
static const double TARGET_SNR = 40;
/* The truncation error of a finite basis grows with the change, so the target is capped. */
static const double MAX_TARGET_CHANGE = 0.25;
/* A pair's step may differ from the common step by this factor; its change is rescaled accordingly. */
static const double MAX_STEP_RATIO = 1.25;

static double compute_rms_change(const eqf_dataset *data, size_t field, size_t lag)
{
    size_t stride = eqf_count_samples(data) / MAX_SAMPLE_POINTS | 1, count = 0;
    double sum = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t shift = lag * eqf_get_snapshot_size(run), i = shift; i < run->size; i += stride, count++)
            sum += pow(run->values[field][i] - run->values[field][i - shift], 2);
    return count ? sqrt(sum / (double)count) : 0;
}

double eqf_compute_relative_change(const eqf_dataset *data, size_t lag)
{
    double max_change = 0;
    for (size_t f = 0; f < data->field_count; f++)
        if (!data->fields[f].is_input && data->fields[f].stddev > 0)
            max_change = fmax(max_change, compute_rms_change(data, f, lag) / data->fields[f].stddev);
    return max_change;
}

size_t eqf_choose_lag(const eqf_dataset *data)
{
    size_t snapshot_count = 0, lag = 1;
    double noise_ratio = 0;
    for (size_t r = 0; r < data->run_count; r++)
        snapshot_count += data->runs[r].axes[0].count;
    for (size_t f = 0; f < data->field_count; f++)
        if (data->fields[f].stddev > 0)
            noise_ratio = fmax(noise_ratio, data->fields[f].noise.sigma / data->fields[f].stddev);
    double target_change = M_SQRT2 * noise_ratio + fmin(TARGET_SNR * noise_ratio, MAX_TARGET_CHANGE);
    while (8 * lag * data->run_count <= snapshot_count &&
           eqf_compute_relative_change(data, 2 * lag) < 1.5 * target_change)
        lag *= 2;
    return lag;
}

static bool is_measured(const eqf_dataset *data, const eqf_run *run, size_t time_index)
{
    for (size_t f = 0; data->axis_count == 1 && f < data->field_count; f++)
        if (!(eqf_get_weight(run, f, time_index) > 0))
            return false;
    return true;
}

static eqf_status compute_median_step(double *step, const eqf_dataset *data, size_t lag)
{
    EQF_SCRATCH(scratch);
    double *steps = NULL;
    size_t count = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (size_t i = lag; i < run->axes[0].count; i++)
            EQF_PUSH(steps, count, scratch, run->axes[0].coords[i] - run->axes[0].coords[i - lag]);
    *step = count ? eqf_compute_quantile(steps, count, 0.5) : 0;
    return EQF_OK;
}

eqf_status eqf_find_snapshot_pairs(eqf_snapshot_pairs *out, const eqf_dataset *data, size_t lag, size_t max_count,
                                   eqf_arena *arena)
{
    *out = (eqf_snapshot_pairs){.data = data};
    EQF_TRY(compute_median_step(&out->step, data, lag));
    for (size_t r = 0; r < data->run_count; r++) {
        const eqf_run *run = &data->runs[r];
        const double *times = run->axes[0].coords;
        for (size_t i = 0, j = 1; i + 1 < run->axes[0].count; i++) {
            j = EQF_MAX(j, i + 1);
            while (j + 1 < run->axes[0].count && 0.5 * (times[j] + times[j + 1]) < times[i] + out->step)
                j++;
            double step_ratio = out->step / (times[j] - times[i]);
            if (fmax(step_ratio, 1 / step_ratio) < MAX_STEP_RATIO && is_measured(data, run, i) &&
                is_measured(data, run, j))
                EQF_PUSH(out->items, out->count, arena, (eqf_snapshot_pair){r, i, j, step_ratio});
        }
    }
    for (size_t k = 0; out->count > max_count && k < max_count; k++)
        out->items[k] = out->items[k * out->count / max_count];
    out->count = EQF_MIN(out->count, max_count);
    if (out->count < (data->axis_count == 1 ? MIN_PAIRS : 1))
        return EQF_FAIL(EQF_BAD_INPUT,
                        "Koopman lifting needs at least %d snapshot pairs with equal time separation; "
                        "found %zu. Try --method subset",
                        data->axis_count == 1 ? MIN_PAIRS : 1, out->count);
    return EQF_OK;
}

static double get_pair_value(const eqf_snapshot_pairs *pairs, const eqf_snapshot_pair *pair, size_t field, bool at_end)
{
    const eqf_dataset *data = pairs->data;
    const eqf_run *run = &data->runs[pair->run];
    const double *v = field < data->field_count ? run->values[field] : run->axes[0].coords;
    if (field < data->field_count && !data->fields[field].is_input)
        return v[at_end ? pair->last : pair->first];
    double sum = 0;
    for (size_t i = pair->first; i < pair->last; i++)
        sum += 0.5 * (v[i] + v[i + 1]) * (run->axes[0].coords[i + 1] - run->axes[0].coords[i]);
    return sum * pair->step_ratio / pairs->step;
}

eqf_status eqf_evaluate_at_pairs(eqf_matrix *out, const eqf_snapshot_pairs *pairs, bool at_end,
                                 const eqf_expr *const *expressions, size_t count, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t field_count = pairs->data->field_count;
    EQF_NEW(const char *, names, field_count + 1, scratch);
    EQF_NEW(eqf_operand, operands, field_count + 1, scratch);
    EQF_NEW_MATRIX(values, field_count + 1, pairs->count, scratch);
    for (size_t f = 0; f <= field_count; f++) { /* time is last, and is treated as an input */
        names[f] = f < field_count ? pairs->data->variables.fields[f] : "t";
        operands[f].values = eqf_get_row(values, f);
        for (size_t k = 0; k < pairs->count; k++)
            EQF_AT(values, f, k) = get_pair_value(pairs, &pairs->items[k], f, at_end);
    }
    EQF_TRY(eqf_create_matrix(out, count, pairs->count, arena));
    EQF_NEW(double *, rows, count, scratch);
    for (size_t i = 0; i < count; i++)
        rows[i] = eqf_get_row(*out, i);
    return eqf_evaluate_expressions(rows, expressions, count, (eqf_strings){names, field_count + 1}, operands,
                                    pairs->count);
}

eqf_status eqf_create_pair_dataset(eqf_dataset **out, const eqf_snapshot_pairs *pairs, size_t max_count,
                                   eqf_arena *arena)
{
    EQF_TRY(eqf_create_dataset_view(out, pairs->data, arena));
    eqf_dataset *view = *out;
    view->bandwidth[0] = 1; /* a run of one pair has no modes above the signal's */
    view->run_count = EQF_MIN(pairs->count, max_count);
    EQF_ALLOC(view->runs, view->run_count, arena);
    for (size_t k = 0; k < view->run_count; k++) {
        const eqf_snapshot_pair *pair = &pairs->items[k * pairs->count / view->run_count];
        const eqf_run *source_run = &pairs->data->runs[pair->run];
        eqf_run *run = &view->runs[k];
        run->size = pair->last - pair->first + 1;
        run->axes[0] = (eqf_axis){source_run->axes[0].coords + pair->first, run->size};
        EQF_ALLOC(run->values, view->field_count, arena);
        EQF_ALLOC(run->weights, view->field_count, arena);
        for (size_t f = 0; f < view->field_count; f++) {
            run->values[f] = source_run->values[f] + pair->first;
            run->weights[f] = source_run->weights[f] ? source_run->weights[f] + pair->first : NULL;
        }
    }
    return EQF_OK;
}
