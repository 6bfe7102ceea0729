/* The Koopman matrix, its logarithm, and what its eigenvalues say. */
#include "search/koopman/lifting.h"

#include <lapacke.h>

/* A mode above this fraction of the Nyquist frequency is indistinguishable from its alias. */
static const double ALIASING_THRESHOLD = 0.9;
/* A finite basis always has spurious modes. Aliasing is reported above these values of aliased_weight and
 * imaginary_fraction. */
static const double MAX_ALIASED_WEIGHT = 0.25, MAX_IMAGINARY_FRACTION = 0.1;

/* With Px = initial_values = V S A' and Py = final_values, both U = pinv(Px) Py (main) and U = Py pinv(Px) (dual)
 * become I + A' (Py - Px) V / S in the orthonormal basis A. The ridge then shrinks U toward I instead of 0, which has
 * no logarithm. */
static eqf_status fit_koopman_matrix(eqf_matrix *out, eqf_matrix *basis, const eqf_lift *lift, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t observable_count = lift->initial_values.row_count, row_count = lift->initial_values.column_count,
           rank = EQF_MIN(observable_count, row_count);
    EQF_NEW_MATRIX(workspace, observable_count, row_count, scratch);
    EQF_NEW_MATRIX(singular_vectors, observable_count, rank, scratch);
    EQF_NEW(double, singular_values, rank, scratch);
    EQF_TRY(eqf_create_matrix(basis, rank, row_count, arena));
    eqf_copy_matrix(workspace, lift->initial_values);
    if (LAPACKE_dgesdd(LAPACK_COL_MAJOR, 'S', (int)row_count, (int)observable_count, workspace.data, (int)row_count,
                       singular_values, basis->data, (int)row_count, singular_vectors.data, (int)rank))
        return EQF_FAIL(EQF_NUMERICAL, "SVD of the %zu by %zu lifted samples failed; they may not be finite",
                        observable_count, row_count);
    double ridge = lift->ridge * singular_values[0];
    while (rank > 1 && singular_values[rank - 1] < 0.1 * ridge)
        rank--;
    basis->row_count = singular_vectors.column_count = rank;
    size_t rows_per_pair = row_count / lift->pairs.count;
    for (size_t i = 0; i < observable_count; i++)
        for (size_t k = 0; k < row_count; k++)
            EQF_AT(workspace, i, k) = (EQF_AT(lift->final_values, i, k) - EQF_AT(lift->initial_values, i, k)) *
                                      lift->pairs.items[k / rows_per_pair].step_ratio;
    EQF_NEW_MATRIX(projected_changes, rank, observable_count, scratch);
    EQF_TRY(eqf_create_matrix(out, rank, rank, arena));
    eqf_multiply_matrices(projected_changes, 1, *basis, EQF_NO_TRANSPOSE, workspace, EQF_TRANSPOSE, 0);
    eqf_multiply_matrices(*out, 1, projected_changes, EQF_NO_TRANSPOSE, singular_vectors, EQF_NO_TRANSPOSE, 0);
    for (size_t i = 0; i < rank; i++)
        for (size_t j = 0; j < rank; j++)
            EQF_AT(*out, i, j) = (i == j) + EQF_AT(*out, i, j) * singular_values[j] /
                                                (singular_values[j] * singular_values[j] + ridge * ridge);
    return EQF_OK;
}

eqf_status eqf_estimate_generator(eqf_generator *out, const eqf_lift *lift, const eqf_search_task *task,
                                  eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    const eqf_candidate *model_template = task->selector->config.model_template;
    size_t equation_count = model_template->equation_count, row_count = lift->initial_values.column_count;
    eqf_matrix koopman, basis;
    EQF_TRY(fit_koopman_matrix(&koopman, &basis, lift, scratch));
    EQF_NEW_MATRIX(fields, basis.row_count, equation_count, scratch);
    eqf_multiply_matrices(fields, 1, basis, EQF_NO_TRANSPOSE,
                          eqf_view_submatrix(lift->initial_values, 0, 0, equation_count, row_count), EQF_TRANSPOSE, 0);
    EQF_TRY(eqf_apply_matrix_logarithm(&out->logarithm, koopman, fields, arena));
    EQF_TRY(eqf_create_matrix(&out->time_derivatives, equation_count, row_count, arena));
    eqf_multiply_matrices(out->time_derivatives, 1 / lift->pairs.step, out->logarithm.real, EQF_TRANSPOSE, basis,
                          EQF_NO_TRANSPOSE, 0);
    for (size_t e = 0; e < equation_count; e++)
        for (size_t k = 0; k < row_count; k++)
            EQF_AT(out->time_derivatives, e, k) *= task->data->fields[model_template->equations[e].field].stddev;
    const double *real = out->logarithm.real.data, *imaginary = out->logarithm.imaginary.data;
    double imaginary_sum_squares = eqf_dot(imaginary, imaginary, basis.row_count * equation_count);
    out->imaginary_fraction =
        imaginary_sum_squares > 0
            ? sqrt(imaginary_sum_squares /
                   (imaginary_sum_squares + eqf_dot(real, real, basis.row_count * equation_count)))
            : 0;
    return EQF_OK;
}

static int compare_by_decay_rate(const void *a, const void *b)
{
    const eqf_eigenvalue *p = a, *q = b;
    const double tolerance = 1e-9; /* the real parts of a conjugate pair differ by roundoff */
    return fabs(p->real - q->real) > tolerance ? eqf_compare_doubles(&q->real, &p->real)
                                               : eqf_compare_doubles(&q->imaginary, &p->imaginary);
}

eqf_status eqf_report_generator(const eqf_search_task *task, const eqf_lift *lift, const eqf_generator *generator)
{
    const eqf_matrix_logarithm *logarithm = &generator->logarithm;
    double step = lift->pairs.step, aliased_weight = 0;
    json_t *list = json_array();
    qsort(logarithm->eigenvalues, logarithm->eigenvalue_count, sizeof *logarithm->eigenvalues, compare_by_decay_rate);
    for (const eqf_eigenvalue *v = logarithm->eigenvalues; v < logarithm->eigenvalues + logarithm->eigenvalue_count;
         v++) {
        bool is_aliased = fabs(v->imaginary) > ALIASING_THRESHOLD * M_PI;
        aliased_weight += is_aliased ? v->weight : 0;
        json_array_append_new(list, json_pack("{so so so sb}", "re", eqf_create_json_number(v->real / step), "im",
                                              eqf_create_json_number(v->imaginary / step), "weight",
                                              eqf_create_json_number(v->weight), "aliased", is_aliased));
    }
    bool is_aliased = aliased_weight > MAX_ALIASED_WEIGHT || generator->imaginary_fraction > MAX_IMAGINARY_FRACTION;
    json_t *details = json_pack("{ss sf sI sI sb so so}", "form", lift->variant, "step", step, "functions",
                                (json_int_t)lift->initial_values.row_count, "pairs", (json_int_t)lift->pairs.count,
                                "aliased", is_aliased, "imaginary_share",
                                eqf_create_json_number(generator->imaginary_fraction), "eigenvalues", list);
    if (json_object_set_new(task->model->details, "koopman", details) != 0)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    eqf_model *model = task->model;
    if (is_aliased)
        EQF_PUSH(
            model->notes.items, model->notes.count, &model->arena,
            eqf_format(&model->arena,
                       "aliasing: some modes turn about half a cycle between samples %.3g apart, and %.0f%% of the "
                       "Koopman rates is imaginary. A faster law may fit as well; sample more often, or unevenly",
                       step, 100 * generator->imaginary_fraction));
    return EQF_CHECK_ARENA(&model->arena);
}
