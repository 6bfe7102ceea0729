#include "data/screening.h"
#include "data/noise.h"
#include "linalg/dense.h"
#include "table/table.h"

#include <gsl/gsl_cdf.h>

enum {
    MIN_TEST_SAMPLES = 40, /* fewer cannot distinguish noise from a signal */
    LAG_COUNT = 8,
    PILOT_SAMPLES = 1024, /* a signal is usually evident in these, which saves a pass over the others */
    STENCIL_RADIUS = 4,
    STENCIL_SIZE = 2 * STENCIL_RADIUS,
    MAX_STENCIL_ROWS = 128,
};
/* The significance level of the tests against white noise. */
static const double SIGNIFICANCE = 1e-4;
/* Gaussian noise has kurtosis 3; bursts too short for the sample interval have far more. */
static const double MAX_NOISE_KURTOSIS = 5;
/* A finite difference of another field explains a field to this fraction of its noise, which no independent
 * measurement can. Below MIN_RELATIVE_NOISE the field is simulated, and so are its exact relations. */
static const double MAX_RESIDUAL_RATIO = 0.2, MIN_RELATIVE_NOISE = 1e-4;

static bool is_constant_in_each_run(const eqf_dataset *data, size_t f)
{
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++) {
        double first = NAN;
        for (const double *v = run->values[f]; v < run->values[f] + run->size; v++) {
            if (islessgreater(*v, first))
                return false;
            first = isnan(first) ? *v : first;
        }
    }
    return data->runs[0].axes[0].count > 1 || data->is_steady;
}

eqf_status eqf_mark_constant_fields(eqf_dataset *data)
{
    bool is_constant[EQF_MAX_FIELDS] = {0}, has_state = false;
    for (size_t f = 0; f < data->field_count; f++) {
        is_constant[f] = !data->fields[f].is_input && is_constant_in_each_run(data, f);
        has_state |= !data->fields[f].is_input && !is_constant[f];
    }
    for (size_t f = 0; has_state && f < data->field_count; f++)
        if (is_constant[f]) {
            data->fields[f].is_input = true;
            EQF_DATA_NOTE(data, EQF_READING_NOTE, "%s is constant%s, so it is a parameter and gets no equation",
                          data->variables.fields[f], data->run_count > 1 ? " within each run" : "");
        }
    return EQF_OK;
}

static double compute_mean(const double *values, size_t count)
{
    double sum = 0, present_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!isnan(values[i]))
            sum += values[i], present_count++;
    return sum / present_count;
}

typedef struct {
    double count, sum_squares, sum_fourth_powers; /* about each run's mean */
    double portmanteau;                           /* Box-Pierce statistic of the autocorrelations in time */
} serial_statistics;

static serial_statistics compute_serial_statistics(const eqf_dataset *data, size_t f, size_t max_count)
{
    serial_statistics s = {0};
    double products[LAG_COUNT] = {0}, pair_counts[LAG_COUNT] = {0};
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count && s.count < (double)max_count; run++) {
        size_t stride = eqf_get_snapshot_size(run), count = EQF_MIN(run->size, max_count);
        const double *v = run->values[f];
        double mean = compute_mean(v, count);
        for (size_t i = 0; i < count; i++) {
            double deviation = v[i] - mean, square = deviation * deviation;
            if (isnan(deviation))
                continue;
            s.count++, s.sum_squares += square, s.sum_fourth_powers += square * square;
            for (size_t k = 0, j = i + stride; k < LAG_COUNT && j < run->size; k++, j += stride)
                if (!isnan(v[j]))
                    products[k] += deviation * (v[j] - mean), pair_counts[k]++;
        }
    }
    for (size_t k = 0; k < LAG_COUNT; k++)
        s.portmanteau += pair_counts[k] > 0 ? pow(products[k] * s.count / s.sum_squares, 2) / pair_counts[k] : 0;
    return s;
}

static bool is_uncorrelated(serial_statistics s)
{
    return isfinite(s.portmanteau) && gsl_cdf_chisq_Q(s.portmanteau, LAG_COUNT) > SIGNIFICANCE;
}

/* Whether the field takes at most three values, as does a constant whose last digit flickers. */
static bool has_few_levels(const eqf_dataset *data, size_t f)
{
    double levels[3];
    size_t count = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
        for (const double *v = run->values[f]; v < run->values[f] + run->size; v++) {
            size_t k = 0;
            while (k < count && levels[k] != *v)
                k++;
            if (k < count || isnan(*v))
                continue;
            if (count == EQF_COUNT(levels))
                return false;
            levels[count++] = *v;
        }
    return true;
}

static bool is_white_noise(serial_statistics *s, const eqf_dataset *data, size_t f)
{
    if (!is_uncorrelated(compute_serial_statistics(data, f, PILOT_SAMPLES)))
        return false;
    *s = compute_serial_statistics(data, f, SIZE_MAX);
    return s->count >= MIN_TEST_SAMPLES && is_uncorrelated(*s) &&
           (s->sum_fourth_powers * s->count < MAX_NOISE_KURTOSIS * s->sum_squares * s->sum_squares ||
            has_few_levels(data, f));
}

/* Whether white noise in field `f` correlates with a first or second difference of `state`, as a random input does. */
static bool is_driving_state(const eqf_dataset *data, size_t f, size_t state)
{
    static const double stencils[][4] = {{0, -1, 1, 0}, {-1, 1, 0, 0}, {1, -2, 1, 0}, {0, 1, -2, 1}};
    for (size_t k = 0; k < EQF_COUNT(stencils); k++) {
        double sum = 0, sum_squares = 0;
        for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++) {
            size_t stride = eqf_get_snapshot_size(run);
            double mean = compute_mean(run->values[f], run->size);
            for (size_t i = 0; i + 3 * stride < run->size; i++) {
                double product = 0;
                for (size_t j = 0; j < 4; j++)
                    product += stencils[k][j] * run->values[state][i + j * stride];
                product *= run->values[f][i + stride] - mean;
                if (!isnan(product))
                    sum += product, sum_squares += product * product;
            }
        }
        if (sum * sum > gsl_cdf_chisq_Qinv(SIGNIFICANCE, 1) * sum_squares)
            return true;
    }
    return false;
}

/* If the runs' means differ by more than the noise `s` explains, replaces each run's values by their mean. */
static bool try_run_means(eqf_dataset *data, size_t f, serial_statistics s)
{
    double mean = 0, size = 0, between_squares = 0;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++) {
        double run_mean = compute_mean(run->values[f], run->size), deviation = run_mean - mean;
        size += (double)run->size;
        mean += deviation * (double)run->size / size;
        between_squares += (double)run->size * deviation * (run_mean - mean);
    }
    double statistic = between_squares * s.count / s.sum_squares;
    if (data->run_count < 2 || !isfinite(statistic) ||
        gsl_cdf_chisq_Q(statistic, (double)data->run_count - 1) > SIGNIFICANCE)
        return false;
    for (const eqf_run *run = data->runs; run < data->runs + data->run_count; run++) {
        double run_mean = compute_mean(run->values[f], run->size);
        for (size_t i = 0; i < run->size; i++)
            run->values[f][i] = isnan(run->values[f][i]) ? NAN : run_mean;
    }
    return true;
}

static eqf_status find_noise_fields(bool *is_removed, eqf_dataset *data)
{
    serial_statistics statistics[EQF_MAX_FIELDS];
    bool is_noise[EQF_MAX_FIELDS], has_signal = false;
    for (size_t f = 0; f < data->field_count; f++) {
        is_noise[f] = !data->fields[f].is_input && !is_removed[f] && is_white_noise(&statistics[f], data, f);
        has_signal |= !data->fields[f].is_input && !is_removed[f] && !is_noise[f] && !is_constant_in_each_run(data, f);
    }
    for (size_t f = 0; has_signal && f < data->field_count; f++) {
        bool is_idle = is_noise[f];
        for (size_t state = 0; is_idle && state < data->field_count; state++)
            is_idle = is_noise[state] || data->fields[state].is_input || !is_driving_state(data, f, state);
        if (is_idle && try_run_means(data, f, statistics[f]))
            EQF_DATA_NOTE(data, EQF_READING_NOTE,
                          "%s is only noise around a level in each run, and was replaced by that level",
                          data->fields[f].column);
        else if (is_idle) {
            is_removed[f] = true;
            EQF_DATA_NOTE(
                data, EQF_READING_NOTE,
                "column %s is only noise around %.3g, and was set aside; to keep it, name it in --fields or --input",
                data->fields[f].column, compute_mean(data->runs->values[f], data->runs->size));
        }
    }
    return EQF_OK;
}

/* Least squares on the differences between the neighbors of a sample and its predecessor. */
typedef struct {
    eqf_matrix regressors, factor; /* [regressor][row], and the Cholesky factor of their Gram matrix */
    bool is_valid;
} stencil_fit;

static eqf_status create_stencil_fit(stencil_fit *out, const double *values, const size_t *rows, size_t row_count,
                                     bool includes_center, eqf_arena *arena)
{
    size_t count = STENCIL_SIZE - !includes_center;
    EQF_TRY(eqf_create_matrix(&out->regressors, count, row_count, arena));
    EQF_TRY(eqf_create_matrix(&out->factor, count, count, arena));
    for (size_t offset = 0, k = 0; offset <= STENCIL_SIZE; offset++) {
        if (offset == STENCIL_RADIUS - 1 || (offset == STENCIL_RADIUS && !includes_center))
            continue;
        for (size_t i = 0; i < row_count; i++)
            EQF_AT(out->regressors, k, i) = values[rows[i] + offset - STENCIL_RADIUS] - values[rows[i] - 1];
        k++;
    }
    eqf_compute_gram(out->factor, out->regressors, EQF_NO_TRANSPOSE, 0);
    out->is_valid = eqf_factorize_cholesky(out->factor);
    return EQF_OK;
}

/* The residual sum of squares of `target`; NaN if the regressors are collinear. */
static double compute_stencil_residual(const stencil_fit *fit, const double *target)
{
    size_t row_count = fit->regressors.column_count;
    double coefficients[STENCIL_SIZE], residuals[MAX_STENCIL_ROWS];
    if (!fit->is_valid)
        return NAN;
    for (size_t k = 0; k < fit->factor.row_count; k++)
        coefficients[k] = eqf_dot(eqf_get_row(fit->regressors, k), target, row_count);
    eqf_solve_cholesky(fit->factor, coefficients);
    memcpy(residuals, target, row_count * sizeof *target);
    for (size_t k = 0; k < fit->factor.row_count; k++)
        eqf_add_scaled(residuals, -coefficients[k], eqf_get_row(fit->regressors, k), row_count);
    return eqf_dot(residuals, residuals, row_count);
}

/* Samples, spread over the run, whose stencils have no missing value in any field. */
static size_t select_stencil_rows(size_t *rows, const eqf_dataset *data, const eqf_run *run)
{
    size_t count = 0;
    for (size_t row = STENCIL_RADIUS; row + STENCIL_RADIUS < run->size; row += run->size / MAX_STENCIL_ROWS + 1) {
        double sum = 0;
        for (size_t f = 0; f < data->field_count; f++)
            for (size_t i = row - STENCIL_RADIUS; i <= row + STENCIL_RADIUS; i++)
                sum += run->values[f][i];
        if (!isnan(sum))
            rows[count++] = row;
    }
    return count;
}

/* A few kinks or jumps also degrade an interpolation, but they leave most high-order differences near 0. */
static eqf_status confirm_noise(bool *is_noisy, const eqf_dataset *data, size_t f, double magnitude)
{
    EQF_SCRATCH(scratch);
    eqf_difference_statistics differences = {.order = EQF_DIFFERENCE_ORDER, .lag = 1};
    EQF_TRY(eqf_compute_difference_statistics(&differences, data, f, scratch));
    *is_noisy = differences.rms > MIN_RELATIVE_NOISE * magnitude / 2;
    return EQF_OK;
}

/* Where the increments exceed the deviations from the mean, as in a map, an interpolation misses signal and not noise.
 */
static bool is_resolved(const eqf_run *run, size_t f, const size_t *rows, size_t count)
{
    double mean = compute_mean(run->values[f], run->size), excess = 0;
    for (size_t i = 0; i < count; i++) {
        const double *value = run->values[f] + rows[i];
        excess += pow(*value - value[-1], 2) - pow(*value - mean, 2);
    }
    return excess < 0;
}

static eqf_status find_difference_fields(bool *is_removed, eqf_dataset *data)
{
    EQF_SCRATCH(scratch);
    const eqf_run *run = data->runs;
    for (size_t r = 1; r < data->run_count; r++)
        run = data->runs[r].size > run->size ? &data->runs[r] : run;
    size_t rows[MAX_STENCIL_ROWS], count = select_stencil_rows(rows, data, run), state_count = eqf_count_outputs(data);
    if (count < MIN_TEST_SAMPLES)
        return EQF_OK;
    EQF_NEW(stencil_fit, fits, data->field_count, scratch);
    for (size_t f = 0; f < data->field_count; f++)
        EQF_TRY(create_stencil_fit(&fits[f], run->values[f], rows, count, true, scratch));
    for (size_t f = 0; f < data->field_count; f++) {
        double values[MAX_STENCIL_ROWS], steps[MAX_STENCIL_ROWS];
        for (size_t i = 0; i < count; i++)
            values[i] = run->values[f][rows[i]], steps[i] = values[i] - run->values[f][rows[i] - 1];
        stencil_fit interpolation;
        EQF_TRY(create_stencil_fit(&interpolation, run->values[f], rows, count, false, scratch));
        double noise_squares = compute_stencil_residual(&interpolation, steps);
        if (data->fields[f].is_input || !(noise_squares > pow(MIN_RELATIVE_NOISE, 2) * eqf_dot(values, values, count)))
            continue;
        for (size_t source = 0; source < data->field_count && !is_removed[f] && state_count > 1; source++)
            if (source != f && is_resolved(run, source, rows, count) &&
                compute_stencil_residual(&fits[source], values) < pow(MAX_RESIDUAL_RATIO, 2) * noise_squares) {
                EQF_TRY(confirm_noise(&is_removed[f], data, f, sqrt(eqf_dot(values, values, count) / (double)count)));
                if (!is_removed[f])
                    break;
                state_count--;
                EQF_DATA_NOTE(
                    data, EQF_READING_NOTE,
                    "column %s is a finite difference of %s, and was set aside; to keep it, name it in --fields",
                    data->fields[f].column, data->fields[source].column);
            }
    }
    return EQF_OK;
}

eqf_status eqf_remove_redundant_fields(eqf_dataset *data)
{
    bool is_removed[EQF_MAX_FIELDS] = {0};
    if (data->field_count < 2 || data->is_steady) /* the tests are along time */
        return EQF_OK;
    if (data->axis_count == 1)
        EQF_TRY(find_difference_fields(is_removed, data));
    EQF_TRY(find_noise_fields(is_removed, data));
    size_t kept_count = 0;
    for (size_t f = 0; f < data->field_count; f++) {
        if (is_removed[f])
            continue;
        data->fields[kept_count] = data->fields[f];
        ((const char **)data->variables.fields)[kept_count] = data->variables.fields[f];
        for (eqf_run *run = data->runs; run < data->runs + data->run_count; run++)
            run->values[kept_count] = run->values[f], run->weights[kept_count] = run->weights[f];
        kept_count++;
    }
    data->variables.field_count = data->field_count = kept_count;
    return EQF_OK;
}
