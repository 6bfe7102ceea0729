#include "search/growth/subsample.h"

enum {
    TARGET_POINT_COUNT = 40000, /* larger grids are subsampled to about this; patches beyond twice this are skipped */
    ODE_POINT_COUNT = 2000,     /* the same for an ODE, whose patches are skipped but not subsampled for it */
    MAX_ODE_STEP = 4,
    MIN_MODES = 10,    /* of a patch */
    STENCIL_WIDTH = 8, /* of the Lagrange interpolation from a subsampled axis to the full axis */
};

/* The lower modes of an ODE's patch determine its equation nearly as well as all do. */
static const double MIN_MODE_FRACTION = 0.3, ODE_ROW_COUNT = 180;
static const double ODE_ERROR_FLOOR = 1e-12, PDE_ERROR_FLOOR = 1e-7, SUBSAMPLED_ERROR_FLOOR = 1e-5;

typedef struct {
    const eqf_test_function_basis *basis;
    size_t *indices;   /* of the retained samples */
    eqf_matrix matrix; /* the test functions, acting on the retained samples */
} subsampled_axis;

typedef struct {
    const eqf_patch *patch;
    subsampled_axis axes[EQF_MAX_AXES];
    size_t first_point, point_count, first_row, row_count;
} subsampled_patch;

struct eqf_subsample_state {
    const eqf_dataset *data;
    eqf_spline_smoother *fit;
    subsampled_patch *patches;
    size_t patch_count, cached_count;
    eqf_strings symbols;
    const double **cached;
    double mode_fraction;
    size_t max_patch_size; /* in points */
    bool is_uniform;       /* all patches have the same test functions */
    eqf_arena *arena;
};

double eqf_get_relative_noise_variance(const eqf_dataset *data)
{
    double ratio = 0;
    for (const eqf_field *field = data->fields; field < data->fields + data->field_count; field++)
        if (!field->is_input)
            ratio = fmax(ratio, field->noise.sigma < field->noise.floor ? field->noise.sigma / field->noise.floor : 1);
    return ratio * ratio;
}

/* The smooth fit of noisy data has few modes, so a few points per mode suffice. */
static size_t choose_point_count(const eqf_test_function_basis *basis, const eqf_dataset *data, size_t axis,
                                 double fraction, double mode_fraction)
{
    const double min_relative_noise = 3e-3, points_per_mode = data->axis_count > 1 ? 3 : 5,
                 min_points_per_function = 1.5;
    double sample_count = (double)basis->axis.count,
           count = fmax(fraction * sample_count, min_points_per_function * (double)basis->count * mode_fraction);
    bool is_noisy = true;
    for (size_t f = 0; f < data->field_count; f++)
        is_noisy &=
            data->fields[f].is_input || data->fields[f].noise.sigma > min_relative_noise * data->fields[f].stddev;
    if (is_noisy)
        count = fmin(count, points_per_mode * fmax(data->bandwidth[axis] * sample_count, (double)basis->count));
    return (size_t)fmin(fmax(count, 2 * STENCIL_WIDTH), sample_count);
}

static eqf_status subsample_axis(subsampled_axis *out, const eqf_test_function_basis *basis, size_t count,
                                 eqf_arena *arena)
{
    size_t n = basis->axis.count;

    *out = (subsampled_axis){basis, NULL, basis->modes[0]};
    EQF_ALLOC(out->indices, count, arena);
    for (size_t j = 1; j < count; j++)
        out->indices[j] = (j * (n - 1) + (count - 1) / 2) / (count - 1);
    if (count == n)
        return EQF_OK;
    EQF_TRY(eqf_create_matrix(&out->matrix, basis->count, count, arena));
    EQF_NEW(double, coords, count, arena);
    for (size_t j = 0; j < count; j++)
        coords[j] = basis->axis.coords[out->indices[j]];
    for (size_t i = 0; i < n; i++) {
        eqf_stencil stencil;
        eqf_compute_stencil(&stencil, (eqf_axis){coords, count}, 0, basis->axis.coords[i], 0, STENCIL_WIDTH);
        for (size_t j = 0; j < stencil.count; j++)
            for (size_t k = 0; k < basis->count; k++)
                EQF_AT(out->matrix, k, stencil.index[j]) += stencil.weights[j] * EQF_AT(basis->modes[0], k, i);
    }
    return EQF_OK;
}

static eqf_status add_patch(eqf_subsample *samples, const eqf_patch *patch, double fraction)
{
    struct eqf_subsample_state *s = samples->state;
    subsampled_patch next = {patch, .first_point = samples->point_count, .point_count = 1,
                             .first_row = samples->row_count};
    for (size_t a = 0; a < s->data->axis_count; a++) {
        if (s->patch_count && s->patches[s->patch_count - 1].axes[a].basis == patch->bases[a])
            next.axes[a] = s->patches[s->patch_count - 1].axes[a];
        else
            EQF_TRY(subsample_axis(&next.axes[a], patch->bases[a],
                                   choose_point_count(patch->bases[a], s->data, a, fraction, s->mode_fraction),
                                   s->arena));
        next.point_count *= next.axes[a].matrix.column_count;
    }
    next.row_count = patch->row_count;
    if (s->data->axis_count == 1)
        next.row_count = next.axes[0].matrix.row_count =
            EQF_MAX((size_t)(s->mode_fraction * (double)patch->row_count), EQF_MIN(patch->row_count, MIN_MODES));
    samples->point_count += next.point_count, samples->row_count += next.row_count;
    EQF_PUSH(s->patches, s->patch_count, s->arena, next);
    return EQF_OK;
}

/* One fold per patch if there are enough patches. Otherwise rows are interleaved, since their noise is independent. */
static uint8_t assign_fold(size_t patch, size_t patch_count, size_t row)
{
    size_t interleaved =
        row + row / EQF_CRITERION_FOLD_COUNT + row / EQF_CRITERION_FOLD_COUNT / EQF_CRITERION_FOLD_COUNT;
    return (uint8_t)((patch_count >= EQF_CRITERION_FOLD_COUNT ? patch
                      : patch_count > 1                       ? patch % 2 + 2 * interleaved
                                                              : interleaved) %
                     EQF_CRITERION_FOLD_COUNT);
}

/* Retains every `step`-th sample of an ODE. */
static eqf_status create_subsample(eqf_subsample *out, const eqf_weak_system *system, size_t step, eqf_arena *arena)
{
    const eqf_projection *projection = eqf_get_weak_projection(system);
    const eqf_dataset *data = projection->data;
    EQF_NEW(struct eqf_subsample_state, s, 1, arena);
    *s = (struct eqf_subsample_state){data, eqf_get_weak_smooth_fit(system), .arena = arena};
    *out = (eqf_subsample){.state = s};

    double fraction = pow(TARGET_POINT_COUNT / (double)eqf_count_samples(data), 1 / (double)data->axis_count);
    out->error_floor = fraction < 1 ? SUBSAMPLED_ERROR_FLOOR : data->axis_count > 1 ? PDE_ERROR_FLOOR : ODE_ERROR_FLOOR;
    s->mode_fraction =
        data->axis_count > 1 ? 1 : fmin(fmax(ODE_ROW_COUNT / (double)projection->row_count, MIN_MODE_FRACTION), 1);
    size_t max_point_count = 0;
    for (size_t p = 0, stride = 1; p < projection->patch_count; p += stride) {
        size_t previous_count = out->point_count;
        EQF_TRY(add_patch(out, &projection->patches[p], fmin(fraction, 1) / (double)step));
        max_point_count = EQF_MAX(max_point_count, out->point_count - previous_count);
        stride = max_point_count * step * projection->patch_count /
                     (data->axis_count > 1 ? TARGET_POINT_COUNT : ODE_POINT_COUNT) / 2 +
                 1;
    }
    EQF_ALLOC(out->projection_rows, out->row_count, arena);
    EQF_ALLOC(out->folds, out->row_count, arena);
    for (size_t p = 0; p < s->patch_count; p++)
        for (size_t r = 0, first = s->patches[p].first_row; r < s->patches[p].row_count; r++) {
            out->projection_rows[first + r] = s->patches[p].patch->first_row + r;
            out->folds[first + r] = assign_fold(p, s->patch_count, r);
        }
    s->max_patch_size = max_point_count, s->is_uniform = true;
    for (size_t p = 0; p < s->patch_count; p++)
        s->is_uniform &= s->patches[p].axes[0].matrix.data == s->patches->axes[0].matrix.data;
    return eqf_create_matrix(&out->batch, EQF_BATCH_SIZE, out->point_count, arena);
}

/* Copies the retained samples of `axis` and later axes, and returns the end of the output. */
static double *gather_samples(double *out, const double *values, const subsampled_patch *p, const eqf_dataset *data,
                              size_t axis)
{
    size_t stride = 1, axis_count = EQF_MIN(data->axis_count, EQF_MAX_AXES); /* the constant bounds the inlining */
    for (size_t a = axis + 1; a < axis_count; a++)
        stride *= p->axes[a].basis->axis.count;
    for (size_t j = 0; j < p->axes[axis].matrix.column_count; j++) {
        const double *source = values + p->axes[axis].indices[j] * stride;
        if (axis + 1 < axis_count)
            out = gather_samples(out, source, p, data, axis + 1);
        else
            *out++ = *source;
    }
    return out;
}

eqf_status eqf_get_subsample_values(const double **out, eqf_subsample *samples, const char *symbol)
{
    struct eqf_subsample_state *s = samples->state;
    size_t index = eqf_find_string(s->symbols.items, s->symbols.count, symbol);
    if (!s->cached || index == s->symbols.count) {
        EQF_NEW(double, values, samples->point_count, s->arena);
        for (const subsampled_patch *p = s->patches; p < s->patches + s->patch_count; p++) {
            eqf_operand operand;
            EQF_TRY(eqf_get_smoother_operand(&operand, s->fit, p->patch->run, symbol));
            size_t offset = p->patch->first_snapshot * eqf_get_snapshot_size(&s->data->runs[p->patch->run]);
            gather_samples(values + p->first_point, operand.values + offset, p, s->data, 0);
        }
        EQF_PUSH(s->cached, s->cached_count, s->arena, values);
        EQF_PUSH(s->symbols.items, s->symbols.count, s->arena, eqf_format(s->arena, "%s", symbol));
    }
    *out = s->cached[index];
    return EQF_OK;
}

eqf_status eqf_evaluate_on_subsample(eqf_matrix out, eqf_subsample *samples, const eqf_expr *const *expressions,
                                     const eqf_model_parameter *parameters, size_t parameter_count)
{
    EQF_SCRATCH(scratch);
    eqf_strings symbols = {0};
    EQF_NEW(double *, rows, out.row_count, scratch);
    for (size_t i = 0; i < out.row_count; i++) {
        rows[i] = eqf_get_row(out, i);
        EQF_TRY(eqf_collect_symbols(&symbols, expressions[i], scratch));
    }
    EQF_NEW(eqf_operand, operands, symbols.count, scratch);
    for (size_t i = 0; i < symbols.count; i++) {
        for (size_t k = 0; k < parameter_count; k++)
            if (!strcmp(parameters[k].name, symbols.items[i]))
                operands[i] = (eqf_operand){&parameters[k].value, true};
        if (!operands[i].values)
            EQF_TRY(eqf_get_subsample_values(&operands[i].values, samples, symbols.items[i]));
    }
    return eqf_evaluate_expressions(rows, expressions, out.row_count, symbols, operands, samples->point_count);
}

/* Each product contracts the fastest axis and makes its test functions the slowest, so the result is in row order.
 * eqf_project_integrands cannot serve: it compiles expressions and evaluates them at every sample. */
static void project_grid(double *out, const double *in, const subsampled_patch *p, size_t axis_count, eqf_matrix stages)
{
    size_t size = p->point_count;
    for (size_t a = axis_count; a-- > 0;) {
        eqf_matrix basis = p->axes[a].matrix;
        double *stage = a ? eqf_get_row(stages, (a - 1) % 2) : out;
        size /= basis.column_count;
        eqf_multiply_matrices(eqf_view_matrix(stage, basis.row_count, size), 1, basis, EQF_NO_TRANSPOSE,
                              eqf_view_matrix(in, size, basis.column_count), EQF_TRANSPOSE, 0);
        size *= basis.row_count, in = stage;
    }
}

eqf_status eqf_project_subsample(eqf_matrix out, const eqf_subsample *samples, eqf_matrix values)
{
    EQF_SCRATCH(scratch);
    const struct eqf_subsample_state *s = samples->state;
    const subsampled_patch *first = s->patches, *end = first + s->patch_count;
    size_t axis_count = s->data->axis_count, count = values.row_count;
    if (!first)
        return EQF_OK;
    if (axis_count > 1) {
        EQF_NEW_MATRIX(stages, EQF_MIN(axis_count - 1, 2), s->max_patch_size, scratch);
        for (const subsampled_patch *p = first; p < end; p++)
            for (size_t i = 0; i < count; i++)
                project_grid(eqf_get_row(out, i) + p->first_row, eqf_get_row(values, i) + p->first_point, p, axis_count,
                             stages);
    } else if (s->is_uniform && values.stride == samples->point_count && out.stride == samples->row_count)
        eqf_multiply_matrices(eqf_view_matrix(out.data, count * s->patch_count, first->row_count), 1,
                              eqf_view_matrix(values.data, count * s->patch_count, first->point_count),
                              EQF_NO_TRANSPOSE, first->axes[0].matrix, EQF_TRANSPOSE, 0);
    else
        for (const subsampled_patch *p = first; p < end; p++)
            eqf_multiply_matrices(eqf_view_submatrix(out, 0, p->first_row, count, p->row_count), 1,
                                  eqf_view_submatrix(values, 0, p->first_point, count, p->point_count),
                                  EQF_NO_TRANSPOSE, p->axes[0].matrix, EQF_TRANSPOSE, 0);
    return EQF_OK;
}

/* The rows of each field's squared deviation from its mean, as an example of a nonlinear term. */
static eqf_status project_squares(eqf_matrix *out, eqf_subsample *samples, eqf_arena *arena)
{
    const eqf_dataset *data = samples->state->data;
    EQF_NEW_MATRIX(squares, data->field_count, samples->point_count, arena);
    for (size_t f = 0; f < data->field_count; f++) {
        const double *values;
        EQF_TRY(eqf_get_subsample_values(&values, samples, data->variables.fields[f]));
        for (size_t i = 0; i < samples->point_count; i++)
            EQF_AT(squares, f, i) = (values[i] - data->fields[f].mean) * (values[i] - data->fields[f].mean);
    }
    EQF_TRY(eqf_create_matrix(out, data->field_count, samples->row_count, arena));
    return eqf_project_subsample(*out, samples, squares);
}

/* An ODE gets the coarsest step whose quadrature error is below the noise. */
eqf_status eqf_create_subsample(eqf_subsample *out, const eqf_weak_system *system, eqf_arena *arena)
{
    const double max_noise_fraction = 0.4, min_tolerance = 1e-10, safety_factor = 10;
    const eqf_dataset *data = eqf_get_weak_projection(system)->data;
    eqf_matrix exact, rows;
    EQF_TRY(create_subsample(out, system, 1, arena));
    if (data->axis_count > 1)
        return EQF_OK;
    EQF_TRY(project_squares(&exact, out, arena));
    for (size_t step = 2; step <= MAX_ODE_STEP && out->point_count > 2 * (size_t)ODE_ROW_COUNT; step++) {
        eqf_subsample coarse;
        EQF_TRY(create_subsample(&coarse, system, step, arena));
        if (coarse.row_count != out->row_count)
            break;
        EQF_TRY(project_squares(&rows, &coarse, arena));
        for (size_t f = 0; f < data->field_count; f++) {
            double *difference = eqf_get_row(rows, f), *row = eqf_get_row(exact, f);
            eqf_add_scaled(difference, -1, row, rows.column_count);
            double error = eqf_dot(difference, difference, rows.column_count) / eqf_dot(row, row, rows.column_count);
            if (error >
                fmax(max_noise_fraction * pow(data->fields[f].noise.sigma / data->fields[f].stddev, 2), min_tolerance))
                return EQF_OK;
            coarse.error_floor = fmax(coarse.error_floor, safety_factor * fmin(error, min_tolerance));
        }
        *out = coarse;
    }
    return EQF_OK;
}
