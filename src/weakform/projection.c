#include "weakform/projection.h"
#include "data/run_partition.h"

enum {
    CHUNK_SAMPLES = 8192,       /* samples evaluated at a time, so that they stay in cache until they are contracted */
    MAX_PATCH_SNAPSHOTS = 4096, /* bounds the size of the temporal matrices */
    MIN_BASIS_SIZE = 6,
    MAX_TIME_BASIS_SIZE = 256, /* per run of typical length: nonlinear refinement resolves finer detail better */
};

/* Per axis of a patch. The B-spline covariance costs the cube of (spatial basis size * field count). */
static size_t get_basis_size_limit(const eqf_projection *p, size_t axis)
{
    static const size_t by_axis_count[EQF_MAX_AXES + 1] = {0, 48, 64, 20, 10};
    if (p->basis_kind == EQF_BASIS_BSPLINES)
        return axis ? EQF_MIN(48, EQF_MAX(64 / p->data->field_count, 16)) : 32;
    return by_axis_count[p->data->axis_count - p->data->is_steady];
}

static bool has_same_spacing(eqf_axis a, eqf_axis b)
{
    double tolerance = 1e-5 * eqf_get_axis_extent(a) / (double)a.count;
    for (size_t i = 0; a.count == b.count && i < a.count; i++)
        if (fabs((a.coords[i] - a.coords[0]) - (b.coords[i] - b.coords[0])) > tolerance)
            return false;
    return a.count == b.count;
}

static double compute_mean_correlation(const eqf_dataset *data)
{
    double sum = 0;
    for (size_t f = 0; f < data->field_count; f++)
        sum += data->fields[f].noise.correlation;
    return sum / (double)data->field_count;
}

/* Sets *out to NULL if the axis is too short. */
static eqf_status get_or_create_basis(const eqf_test_function_basis **out, const eqf_projection *p, size_t a,
                                      eqf_axis axis, size_t requested_count, eqf_arena *arena)
{
    int max_order = p->max_orders.by_axis[a];
    size_t count =
        EQF_MIN(EQF_MAX(requested_count, MIN_BASIS_SIZE), eqf_get_max_test_function_count(axis.count, max_order));
    count = EQF_MIN(count, get_basis_size_limit(p, a));
    *out = p->patch_count ? p->patches[p->patch_count - 1].bases[a] : NULL;
    if (*out && (*out)->count == count && has_same_spacing((*out)->axis, axis))
        return EQF_OK;
    *out = NULL;
    if (!count)
        return EQF_OK;
    EQF_NEW(eqf_test_function_basis, basis, 1, arena);
    *out = basis;

    EQF_TRY(eqf_create_test_function_basis(basis, axis, count, max_order, arena));
    return p->basis_kind == EQF_BASIS_MODES
               ? eqf_compute_test_function_modes(basis, a ? 0 : compute_mean_correlation(p->data), arena)
               : EQF_OK;
}

static eqf_status add_patches(eqf_projection *p, size_t r, eqf_arena *arena)
{
    const eqf_dataset *data = p->data;
    const eqf_run *run = &data->runs[r];
    size_t snapshot_count = run->axes[0].count, max_basis_size = get_basis_size_limit(p, 0);
    size_t mode_count = (size_t)(data->bandwidth[0] * (double)snapshot_count) + 2;
    mode_count =
        EQF_MIN(mode_count, EQF_MAX(data->axis_count == 1 ? MAX_TIME_BASIS_SIZE : max_basis_size, snapshot_count / 8));
    mode_count = EQF_MIN(mode_count, EQF_MAX(snapshot_count / 2, MIN_BASIS_SIZE));
    size_t patch_count = EQF_MAX((mode_count - 1) / max_basis_size, (snapshot_count - 1) / MAX_PATCH_SNAPSHOTS) + 1;
    size_t length = (snapshot_count + patch_count - 2) / patch_count + 1;
    for (size_t k = 0; k < patch_count; k++) {
        EQF_TRY(eqf_check_cancellation());
        eqf_patch patch = {
            r, patch_count > 1 ? k * (snapshot_count - length) / (patch_count - 1) : 0, p->row_count, 1, {0}};
        for (size_t a = 0; a < data->axis_count; a++) {
            eqf_axis axis = a ? run->axes[a] : (eqf_axis){run->axes[0].coords + patch.first_snapshot, length};
            size_t requested_count =
                a ? (size_t)(data->bandwidth[a] * (double)axis.count) + 2 : (mode_count - 1) / patch_count + 1;
            EQF_TRY(get_or_create_basis(&patch.bases[a], p, a, axis, requested_count, arena));
            if (!patch.bases[a])
                return EQF_OK;
            patch.row_count *= patch.bases[a]->count;
        }
        p->row_count += patch.row_count;
        EQF_PUSH(p->patches, p->patch_count, arena, patch);
    }
    return EQF_OK;
}

eqf_status eqf_create_projection(eqf_projection *out, const eqf_dataset *data, eqf_multi_index max_orders,
                                 eqf_basis_kind basis_kind, eqf_arena *arena)
{
    *out = (eqf_projection){.data = data, .max_orders = max_orders, .basis_kind = basis_kind};
    for (size_t r = 0; r < data->run_count; r++)
        EQF_TRY(add_patches(out, r, arena));
    for (size_t a = 0; !out->row_count && a < data->axis_count; a++)
        if (data->runs[0].axes[a].count <= max_orders.by_axis[a])
            return EQF_FAIL(EQF_BAD_INPUT, "too few samples: axis %s has %zu in a run, and at least %d are needed",
                            data->axis_columns[a], data->runs[0].axes[a].count, max_orders.by_axis[a] + 1);
    return EQF_OK;
}

/* One distinct expression under one set of spatial derivatives, contracted over space for every snapshot. */
typedef struct {
    size_t expression_index;
    eqf_multi_index orders;
    eqf_matrix values; /* [snapshot][spatial test function] */
} contraction;

typedef struct {
    const eqf_projection *projection;
    const eqf_patch *patch;
    const eqf_expr **expressions;
    contraction *contractions;
    size_t expression_count, contraction_count, chunk_snapshots, chunk_count, task_count;
    eqf_strings symbols;
    eqf_operand *operands;
    const eqf_program *program;

} projection_job;

/* Makes contractions that differ only on the leading axes adjacent, so that they share intermediate products. */
static int compare_contractions(const void *a, const void *b)
{
    const contraction *p = a, *q = b;
    if (p->expression_index != q->expression_index)
        return p->expression_index < q->expression_index ? -1 : 1;
    for (size_t axis = EQF_MAX_AXES; axis-- > 1;)
        if (p->orders.by_axis[axis] != q->orders.by_axis[axis])
            return p->orders.by_axis[axis] - q->orders.by_axis[axis];
    return 0;
}

static contraction create_contraction_key(const projection_job *j, const eqf_expr *expression, eqf_multi_index orders)
{
    contraction s = {.orders = orders};
    while (s.expression_index < j->expression_count &&
           !eqf_is_equal_expr(j->expressions[s.expression_index], expression))
        s.expression_index++;
    return s;
}

static eqf_status prepare_job(projection_job *j, const eqf_integrand *integrands, size_t count, eqf_arena *arena)
{
    EQF_ALLOC(j->contractions, count, arena);
    for (size_t i = 0; i < count; i++) {
        double factor;
        const eqf_expr *expression = eqf_split_factor(&factor, integrands[i].form.e, arena);
        for (size_t a = 0; a < EQF_MAX_AXES; a++)
            if (integrands[i].form.orders.by_axis[a] > j->projection->max_orders.by_axis[a])
                return EQF_FAIL(EQF_BAD_INPUT, "derivative order %d on axis %zu exceeds the weak form's maximum of %d",
                                integrands[i].form.orders.by_axis[a], a, j->projection->max_orders.by_axis[a]);
        j->contractions[i] = create_contraction_key(j, expression, integrands[i].form.orders);
        if (j->contractions[i].expression_index == j->expression_count) {
            EQF_PUSH(j->expressions, j->expression_count, arena, expression);
            EQF_TRY(eqf_collect_symbols(&j->symbols, expression, arena));
        }
    }
    qsort(j->contractions, count, sizeof *j->contractions, compare_contractions);
    for (size_t i = 0; i < count; i++)
        if (!i || compare_contractions(&j->contractions[j->contraction_count - 1], &j->contractions[i]))
            j->contractions[j->contraction_count++] = j->contractions[i];
    return eqf_compile_program(&j->program, j->expressions, j->expression_count, j->symbols.items, j->symbols.count,
                               arena);
}

static eqf_matrix get_basis_matrix(const projection_job *j, size_t axis, eqf_multi_index orders)
{
    const eqf_test_function_basis *basis = j->patch->bases[axis];
    return (j->projection->basis_kind == EQF_BASIS_BSPLINES ? basis->splines : basis->modes)[orders.by_axis[axis]];
}

/* Each product contracts the fastest axis and makes its test functions the slowest, so snapshots end up fastest. */
static void contract_chunk(const projection_job *j, double *const *values, double *const *stages, size_t first,
                           size_t snapshot_count)
{
    size_t axis_count = j->projection->data->axis_count,
           snapshot_size = eqf_get_snapshot_size(&j->projection->data->runs[j->patch->run]);
    for (const contraction *s = j->contractions; s < j->contractions + j->contraction_count; s++) {
        const double *in = values[s->expression_index];
        size_t size = snapshot_count * snapshot_size;
        bool is_reused = s > j->contractions && s[-1].expression_index == s->expression_index;
        for (size_t a = axis_count; a-- > 1; in = stages[a]) {
            eqf_matrix basis = get_basis_matrix(j, a, s->orders);
            is_reused = is_reused && s[-1].orders.by_axis[a] == s->orders.by_axis[a];
            size /= basis.column_count;
            if (!is_reused)
                eqf_multiply_matrices(eqf_view_matrix(stages[a], basis.row_count, size), 1, basis, EQF_NO_TRANSPOSE,
                                      eqf_view_matrix(in, size, basis.column_count), EQF_TRANSPOSE, 0);
            size *= basis.row_count;
        }
        for (size_t k = 0; k < snapshot_count; k++)
            for (size_t i = 0; i < s->values.column_count; i++)
                EQF_AT(s->values, first + k, i) = in[i * snapshot_count + k];
    }
}

static eqf_status contract_chunks(void *context, size_t task)
{
    EQF_SCRATCH(scratch);
    const projection_job *j = context;
    size_t snapshot_size = eqf_get_snapshot_size(&j->projection->data->runs[j->patch->run]),
           total_snapshots = j->patch->bases[0]->axis.count;
    double *workspace, *stages[EQF_MAX_AXES] = {0};
    EQF_TRY(eqf_create_program_workspace(&workspace, j->program, scratch));
    EQF_NEW(eqf_operand, operands, j->symbols.count, scratch);
    EQF_NEW(double *, values, j->expression_count, scratch);
    for (size_t b = 0; b < j->expression_count; b++)
        EQF_ALLOC(values[b], j->chunk_snapshots * snapshot_size, scratch);
    for (size_t a = 1; a < j->projection->data->axis_count; a++)
        EQF_ALLOC(stages[a], j->chunk_snapshots * snapshot_size, scratch);
    for (size_t chunk = task; chunk < j->chunk_count; chunk += j->task_count) {
        size_t first = chunk * j->chunk_snapshots,
               snapshot_count = EQF_MIN(j->chunk_snapshots, total_snapshots - first);
        for (size_t i = 0; i < j->symbols.count; i++) {
            operands[i] = j->operands[i];
            operands[i].values += operands[i].is_scalar ? 0 : (j->patch->first_snapshot + first) * snapshot_size;
        }
        eqf_evaluate_program(values, j->program, operands, snapshot_count * snapshot_size, workspace);
        contract_chunk(j, values, stages, first, snapshot_count);
    }
    return EQF_OK;
}

static eqf_status project_patch(eqf_matrix columns, projection_job *j, const eqf_integrand *integrands, size_t count)
{
    EQF_SCRATCH(scratch);
    const eqf_test_function_basis *time = j->patch->bases[0];
    size_t snapshot_size = eqf_get_snapshot_size(&j->projection->data->runs[j->patch->run]),
           spatial_row_count = j->patch->row_count / time->count;
    for (size_t i = 0; i < j->contraction_count; i++)
        EQF_TRY(eqf_create_matrix(&j->contractions[i].values, time->axis.count, spatial_row_count, scratch));
    j->chunk_snapshots = EQF_MIN(EQF_MAX(CHUNK_SAMPLES / snapshot_size, 1), time->axis.count);
    j->chunk_count = (time->axis.count - 1) / j->chunk_snapshots + 1;
    j->task_count = EQF_MIN(j->chunk_count, eqf_get_thread_count());
    EQF_TRY(eqf_run_parallel(j->task_count, contract_chunks, j));
    for (const eqf_integrand *in = integrands; in < integrands + count; in++) {
        double factor;
        contraction key = create_contraction_key(j, eqf_split_factor(&factor, in->form.e, scratch), in->form.orders);
        EQF_TRY(EQF_CHECK_ARENA(scratch));
        const contraction *s = bsearch(&key, j->contractions, j->contraction_count, sizeof key, compare_contractions);
        eqf_multiply_matrices(
            eqf_view_matrix(eqf_get_row(columns, in->column) + j->patch->first_row, time->count, spatial_row_count),
            factor, get_basis_matrix(j, 0, in->form.orders), EQF_NO_TRANSPOSE, s->values, EQF_NO_TRANSPOSE, 1);
    }
    return EQF_CHECK_ARENA(scratch);
}

typedef struct {
    eqf_matrix columns;
    const projection_job *job;
    eqf_spline_smoother *fit;
    const eqf_integrand *integrands;
    size_t integrand_count, part_count;
} patch_loop;

/* Projects every part_count-th patch. Patches have disjoint rows. */
static eqf_status project_patches(void *context, size_t part)
{
    EQF_SCRATCH(scratch);
    const patch_loop *loop = context;
    projection_job j = *loop->job;
    EQF_CLONE(j.contractions, loop->job->contractions, j.contraction_count, scratch);
    EQF_ALLOC(j.operands, j.symbols.count, scratch);
    for (size_t p = part; p < j.projection->patch_count; p += loop->part_count) {
        j.patch = &j.projection->patches[p];
        for (size_t i = 0; i < j.symbols.count; i++)
            EQF_TRY(eqf_get_smoother_operand(&j.operands[i], loop->fit, j.patch->run, j.symbols.items[i]));
        EQF_TRY(project_patch(loop->columns, &j, loop->integrands, loop->integrand_count));
    }
    return EQF_OK;
}

eqf_status eqf_project_integrands(eqf_matrix columns, const eqf_projection *projection, eqf_spline_smoother *fit,
                                  const eqf_integrand *integrands, size_t count)
{
    EQF_SCRATCH(scratch);
    projection_job j = {.projection = projection};
    EQF_TRY(prepare_job(&j, integrands, count, scratch));
    /* With space axes, the chunks of each patch run in parallel instead. */
    bool is_parallel = projection->data->axis_count == 1 && projection->patch_count > 1;
    patch_loop loop = {columns,    &j,    fit,
                       integrands, count, is_parallel ? eqf_partition_runs(projection->data).count : 1};
    for (size_t i = 0; loop.part_count > 1 && i < j.symbols.count; i++)
        EQF_TRY(eqf_cache_smoother_operand(fit, j.symbols.items[i]));
    return count ? eqf_run_parallel(loop.part_count, project_patches, &loop) : EQF_OK;
}

/* Adds the squared quadrature errors of one patch's rows along each axis, over their variances under unit noise. */
static eqf_status accumulate_quadrature_error(double *sum, eqf_projection projection, const eqf_patch *source,
                                              eqf_spline_smoother *fit, const char *symbol)
{
    EQF_SCRATCH(scratch);
    size_t axis_count = projection.data->axis_count, first_axis = projection.data->is_steady;
    eqf_patch patch = *source;
    eqf_test_function_basis error_bases[EQF_MAX_AXES];
    eqf_integrand integrands[EQF_MAX_AXES];
    patch.first_row = 0, projection.patches = &patch, projection.patch_count = 1;
    for (size_t a = first_axis; a < axis_count; a++) {
        EQF_TRY(eqf_create_quadrature_error_basis(&error_bases[a], source->bases[a], scratch));
        patch.bases[a] = &error_bases[a];
        integrands[a] = (eqf_integrand){a, {.e = eqf_symbol(symbol, scratch)}};
        integrands[a].form.orders.by_axis[a] = projection.max_orders.by_axis[a];
    }
    EQF_NEW_MATRIX(errors, axis_count, patch.row_count, scratch);
    EQF_TRY(eqf_project_integrands(errors, &projection, fit, integrands + first_axis, axis_count - first_axis));
    for (size_t a = axis_count, stride = 1; a-- > first_axis; stride *= patch.bases[a]->count) {
        const eqf_test_function_basis *basis = patch.bases[a];
        for (size_t row = 0; row < patch.row_count; row++)
            *sum += pow(EQF_AT(errors, a, row), 2) /
                    basis->overlap[basis->max_order][basis->max_order][row / stride % basis->count];
    }
    return EQF_OK;
}

eqf_status eqf_estimate_quadrature_error(double *out, const eqf_projection *projection, eqf_spline_smoother *fit,
                                         size_t field)
{
    EQF_SCRATCH(scratch);
    const char *symbol = eqf_format(scratch, EQF_RAW_PREFIX "%s", projection->data->variables.fields[field]);
    double sum = 0;
    for (size_t p = 0; p < projection->patch_count; p++)
        EQF_TRY(accumulate_quadrature_error(&sum, *projection, &projection->patches[p], fit, symbol));
    *out = sqrt(sum / (double)projection->row_count);
    return EQF_OK;
}
