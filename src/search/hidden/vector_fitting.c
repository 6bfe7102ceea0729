/* With the current poles p, regression gives (1 + sum c / (s - p)) y = (d + sum r / (s - p)) u plus a free response.
 * The zeros of the left side are the next poles. At the fixed point c = 0, and the residual is the output error. */
#include "search/hidden/vector_fitting.h"

#include <gsl/gsl_poly.h>

enum { MAX_ITERATIONS = 12 };
static const double CONVERGED_REDUCTION = 1e-3, DAMPING = 1e-12;

typedef struct {
    const eqf_data_subset *subset;
    size_t column, order;
    /* [filtered output, filtered inputs, inputs, constant, free response, output][sample] of one run */
    eqf_matrix regressors;
    eqf_information information;
} pole_regression;

void eqf_expand_roots(double complex *out, const double complex *roots, size_t count, size_t skipped)
{
    out[0] = 1;
    for (size_t i = 0, degree = 0; i < count; i++) {
        if (i == skipped)
            continue;
        out[++degree] = 0;
        for (size_t k = degree + 1; k-- > 0;)
            out[k] = (k ? out[k - 1] : 0) - roots[i] * out[k];
    }
}

/* Solves x_t = pole x + signal - mean exactly, from x = 0; without a signal, from x = 1. A complex pole fills two rows.
 */
static void filter_signal(double *out, size_t stride, eqf_axis times, const double *signal, double mean, bool is_held,
                          double complex pole)
{
    double complex x = !signal, decay = 0, level_weight = 0, slope_weight = 0;
    double step = 0;
    for (size_t k = 0; k < times.count; k++) {
        if (k && fabs(times.coords[k] - times.coords[k - 1] - step) > 1e-4 * step) {
            step = times.coords[k] - times.coords[k - 1];
            double complex z = pole * step;
            decay = cexp(z);
            slope_weight = step * (cabs(z) < 1e-3 ? 0.5 + z / 6 : (decay - 1 - z) / (z * z));
            level_weight = step + z * slope_weight;
        }
        if (k)
            x = fabs(creal(x)) + fabs(cimag(x)) > 1e-100 ? decay * x : 0;
        if (k && signal)
            x += level_weight * (signal[k - 1] - mean) + (is_held ? 0 : slope_weight * (signal[k] - signal[k - 1]));
        out[k] = creal(x);
        if (cimag(pole) != 0)
            out[stride + k] = cimag(x);
    }
}

static void compute_run_gram(const pole_regression *r, size_t index, const eqf_poles *poles)
{
    const eqf_data_subset *subset = r->subset;
    const eqf_run *run = &subset->data->runs[index];
    size_t n = r->order, signal_count = 1 + subset->input_count, shared_count = r->information.layout.shared_count;
    eqf_matrix m = eqf_view_submatrix(r->regressors, 0, 0, r->regressors.row_count, run->size);
    for (size_t j = 0; j <= signal_count; j++) {
        size_t column = j && j < signal_count ? subset->inputs[j - 1] : r->column;
        const double *signal = j < signal_count ? run->values[column] : NULL;
        double mean = subset->data->fields[column].mean;
        for (size_t i = 0; i < n; i += cimag(poles->values[i]) != 0 ? 2 : 1)
            filter_signal(eqf_get_row(m, (signal ? j * n : shared_count) + i), m.stride, run->axes[0], signal, mean,
                          j && subset->interpolations[column] == EQF_HELD_INPUT, poles->values[i]);
        double *row = eqf_get_row(m, j ? signal_count * n + j - 1 : m.row_count - 1);
        for (size_t k = 0; k < run->size; k++)
            row[k] = signal ? signal[k] - mean : 1;
    }
    eqf_compute_gram(eqf_get_information_block(&r->information, index), m, EQF_NO_TRANSPOSE, 0);
    eqf_count_operations(m.row_count * m.row_count * run->size / EQF_FLOPS_PER_OPERATION +
                         n * signal_count * run->size);
}

/* Sets poles->squared_error, and the coefficients of the filtered output in the full regression. */
static eqf_status solve_regression(double *coefficients, eqf_poles *poles, pole_regression *r)
{
    EQF_SCRATCH(scratch);
    size_t n = r->order, count = r->information.layout.shared_count, last = count + n;
    EQF_NEW_MATRIX(gram, count, count, scratch);
    EQF_NEW_MATRIX(inverse, count, count, scratch);
    EQF_NEW(double, products, count, scratch);
    poles->squared_error = 0;
    for (size_t k = 0; k < r->information.layout.group_count; k++)
        compute_run_gram(r, k, poles);
    eqf_eliminate_local_parameters(&r->information, DAMPING);
    for (size_t k = 0; k < r->information.layout.group_count; k++) {
        eqf_matrix block = eqf_get_information_block(&r->information, k);
        poles->squared_error += EQF_AT(block, last, last);
        for (size_t i = count; i < last; i++)
            poles->squared_error -= EQF_AT(block, i, i) > 0 ? pow(EQF_AT(block, i, last), 2) / EQF_AT(block, i, i) : 0;
        for (size_t i = 0; i < count; i++) {
            eqf_add_scaled(eqf_get_row(gram, i), 1, eqf_get_row(block, i), count);
            products[i] += EQF_AT(block, i, last);
        }
    }
    eqf_matrix input_inverse = eqf_view_matrix(inverse.data, count - n, count - n);
    if (!eqf_invert_gram(input_inverse, eqf_view_submatrix(gram, n, n, count - n, count - n)))
        return EQF_NUMERICAL;
    for (size_t i = n; i < count; i++)
        poles->squared_error -= products[i] * eqf_dot(eqf_get_row(input_inverse, i - n), products + n, count - n);
    poles->squared_error = fabs(poles->squared_error);
    if (!eqf_invert_gram(inverse, gram))
        return EQF_NUMERICAL;
    for (size_t i = 0; i < n; i++)
        coefficients[i] = eqf_dot(eqf_get_row(inverse, i), products, count);
    return EQF_OK;
}

static int compare_poles(const void *left, const void *right)
{
    double complex a = *(const double complex *)left, b = *(const double complex *)right;
    return cabs(a) != cabs(b) ? (cabs(a) < cabs(b) ? -1 : 1) : (cimag(a) < cimag(b)) - (cimag(a) > cimag(b));
}

/* Moves the poles to the zeros, reflected into the left half plane and limited to the Nyquist frequency. */
static eqf_status relocate_poles(eqf_poles *poles, const double *coefficients, double max_frequency)
{
    size_t n = poles->count;
    double complex sum[EQF_MAX_TIME_ORDER + 1], part[EQF_MAX_TIME_ORDER + 1];
    double polynomial[EQF_MAX_TIME_ORDER + 1];
    eqf_expand_roots(sum, poles->values, n, n);
    for (size_t i = 0; i < n; i++) {
        bool is_complex = cimag(poles->values[i]) != 0;
        double complex residue = is_complex ? coefficients[i] - I * coefficients[i + 1] : coefficients[i];
        eqf_expand_roots(part, poles->values, n, i);
        for (size_t k = 0; k < n; k++)
            sum[k] -= residue * part[k];
        i += is_complex;
    }
    for (size_t k = 0; k <= n; k++)
        if (!isfinite(polynomial[k] = creal(sum[k])))
            return EQF_NUMERICAL;
    gsl_poly_complex_workspace *workspace = gsl_poly_complex_workspace_alloc(n + 1);
    if (!workspace)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    int status = gsl_poly_complex_solve(polynomial, n + 1, workspace, (double *)poles->values);
    gsl_poly_complex_workspace_free(workspace);
    for (double complex *pole = poles->values; pole < poles->values + n; pole++)
        *pole = (-fabs(creal(*pole)) + I * cimag(*pole)) * fmin(max_frequency / cabs(*pole), 1);
    qsort(poles->values, n, sizeof *poles->values, compare_poles);
    return status ? EQF_NUMERICAL : EQF_OK;
}

static eqf_status iterate_poles(eqf_poles *best, eqf_poles poles, pole_regression *r)
{
    double coefficients[EQF_MAX_TIME_ORDER + 1] = {0}, previous = INFINITY;
    for (int iteration = 0; iteration < MAX_ITERATIONS; iteration++) {
        EQF_TRY(solve_regression(coefficients, &poles, r));
        if (poles.squared_error < best->squared_error)
            *best = poles;
        if (fabs(previous - poles.squared_error) < CONVERGED_REDUCTION * poles.squared_error)
            break;
        previous = poles.squared_error;
        EQF_TRY(relocate_poles(&poles, coefficients, M_PI / r->subset->interval));
    }
    return EQF_OK;
}

eqf_status eqf_fit_poles(eqf_poles *out, const eqf_data_subset *subset, size_t column, size_t order)
{
    EQF_SCRATCH(scratch);
    pole_regression r = {subset, column, .order = order};
    eqf_parameter_layout layout = {(1 + subset->input_count) * (order + 1), order, subset->data->run_count};
    EQF_TRY(eqf_create_information(&r.information, layout, scratch));
    EQF_TRY(eqf_create_matrix(&r.regressors, layout.shared_count + order + 1, eqf_get_max_axis_length(subset->data, 0),
                              scratch));
    *out = (eqf_poles){order, .squared_error = INFINITY};
    for (size_t pair_count = 0; pair_count <= order / 2; pair_count += EQF_MAX(order / 2, 1)) {
        eqf_poles poles = {.count = order};
        for (size_t i = 0; i < order; i++)
            poles.values[i] = subset->frequency * (i < 2 * pair_count ? (-0.2 + (i % 2 ? -I : I)) * (i < 2 ? 0.8 : 1.6)
                                                                      : -2 * pow(0.3, (double)(order - 1 - i)));
        if (iterate_poles(out, poles, &r) == EQF_NO_MEMORY)
            return EQF_NO_MEMORY;
    }
    return EQF_OK;
}
