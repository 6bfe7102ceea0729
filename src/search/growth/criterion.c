#include "search/growth/criterion.h"
#include "search/growth/methods.h"

/* Bit masks of folds. */
enum {
    ALL_FOLDS = (1 << EQF_CRITERION_FOLD_COUNT) - 1,
    EVEN_FOLDS = ALL_FOLDS / 3,
    ODD_FOLDS = ALL_FOLDS - EVEN_FOLDS
};
/* Relative ridge penalty: the nodes of one layer are nearly collinear. Negligible for a well-conditioned fit. */
static const double RIDGE = 1e-12;

eqf_status eqf_compute_fold_grams(eqf_fold_grams *out, eqf_matrix columns, const eqf_screening_problem *problem,
                                  eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t size = columns.row_count + 1;
    EQF_NEW_MATRIX(fold_rows, columns.column_count, size, scratch);
    for (size_t f = 0; f <= EQF_CRITERION_FOLD_COUNT; f++)
        EQF_TRY(eqf_create_matrix(&out->grams[f], size, size, arena));
    for (size_t f = 0; f < EQF_CRITERION_FOLD_COUNT; f++) {
        fold_rows.row_count = 0;
        for (size_t r = 0; r < columns.column_count; r++) {
            if (problem->samples->folds[problem->row_indices[r]] != f)
                continue;
            for (size_t i = 0; i < size; i++)
                EQF_AT(fold_rows, fold_rows.row_count, i) =
                    i < columns.row_count ? EQF_AT(columns, i, r) : problem->target[r];
            fold_rows.row_count++;
        }
        if (fold_rows.row_count)
            eqf_compute_gram(out->grams[f], fold_rows, EQF_TRANSPOSE, 0);
        eqf_add_scaled(out->grams[EQF_CRITERION_FOLD_COUNT].data, 1, out->grams[f].data, size * size);
    }
    return EQF_OK;
}

/* Gram matrix of the column subset and the target, summed over a set of folds. */
typedef struct {
    size_t count;
    double entries[EQF_MAX_SUBSET_SIZE + 1][EQF_MAX_SUBSET_SIZE + 1];
} subset_gram_matrix;

static void assemble_normal_equations(subset_gram_matrix *out, const eqf_fold_grams *grams, const eqf_support *subset,
                                      unsigned fold_mask)
{
    size_t n = out->count = subset->count, target = grams->grams->row_count - 1;
    for (size_t i = 0; i <= n; i++)
        for (size_t j = 0; j <= i; j++) {
            size_t p = i < n ? subset->columns[i] : target, q = j < n ? subset->columns[j] : target;
            double sum = 0;
            for (size_t f = 0; f < EQF_CRITERION_FOLD_COUNT; f++)
                sum += fold_mask >> f & 1 ? EQF_AT(grams->grams[f], p, q) : 0;
            out->entries[i][j] = out->entries[j][i] = sum;
        }
}

static void solve_normal_equations(double *coefficients, const subset_gram_matrix *equations)
{
    size_t n = equations->count;
    double storage[EQF_MAX_SUBSET_SIZE * EQF_MAX_SUBSET_SIZE];
    eqf_matrix factor = eqf_view_matrix(storage, n, n);
    for (size_t i = 0; i < n; i++) {
        memcpy(eqf_get_row(factor, i), equations->entries[i], n * sizeof *storage);
        EQF_AT(factor, i, i) = equations->entries[i][i] > 0 ? equations->entries[i][i] * (1 + RIDGE) : 1;
        coefficients[i] = equations->entries[i][n];
    }
    if (eqf_factorize_cholesky(factor))
        eqf_solve_cholesky(factor, coefficients);
    else
        memset(coefficients, 0, n * sizeof *coefficients);
}

/* |columns * coefficients - weight * target|^2 */
static double compute_squared_error(const subset_gram_matrix *equations, const double *coefficients, double weight)
{
    size_t n = equations->count;
    double squared_error = weight * weight * equations->entries[n][n];
    for (size_t i = 0; i < n; i++)
        squared_error +=
            coefficients[i] * (eqf_dot(equations->entries[i], coefficients, n) - 2 * weight * equations->entries[i][n]);
    return fabs(squared_error);
}

static double compute_held_out_error(const eqf_fold_grams *grams, const eqf_support *subset, unsigned held_out_mask)
{
    subset_gram_matrix equations;
    double coefficients[EQF_MAX_SUBSET_SIZE];
    assemble_normal_equations(&equations, grams, subset, ALL_FOLDS & ~held_out_mask);
    solve_normal_equations(coefficients, &equations);
    assemble_normal_equations(&equations, grams, subset, held_out_mask);
    eqf_matrix total = grams->grams[EQF_CRITERION_FOLD_COUNT];
    return compute_squared_error(&equations, coefficients, 1) / EQF_AT(total, total.row_count - 1, total.row_count - 1);
}

/* Two-fold cross-validation error. */
static double compute_regularity(const eqf_fold_grams *grams, const eqf_support *subset)
{
    return compute_held_out_error(grams, subset, EVEN_FOLDS) + compute_held_out_error(grams, subset, ODD_FOLDS);
}

static double compute_press(const eqf_fold_grams *grams, const eqf_support *subset)
{
    double sum = 0;
    for (unsigned f = 0; f < EQF_CRITERION_FOLD_COUNT; f++)
        sum += compute_held_out_error(grams, subset, 1U << f);
    return sum;
}

/* Squared distance between the fits on even and odd folds, plus the squared residual so that a zero fit does not score
 * best. */
static double compute_minimum_bias(const eqf_fold_grams *grams, const eqf_support *subset)
{
    subset_gram_matrix equations;
    double even[EQF_MAX_SUBSET_SIZE], odd[EQF_MAX_SUBSET_SIZE], combined[EQF_MAX_SUBSET_SIZE];
    assemble_normal_equations(&equations, grams, subset, EVEN_FOLDS);
    solve_normal_equations(even, &equations);
    assemble_normal_equations(&equations, grams, subset, ODD_FOLDS);
    solve_normal_equations(odd, &equations);
    assemble_normal_equations(&equations, grams, subset, ALL_FOLDS);
    solve_normal_equations(combined, &equations);
    eqf_add_scaled(even, -1, odd, subset->count);
    return (compute_squared_error(&equations, even, 0) + compute_squared_error(&equations, combined, 1)) /
           equations.entries[subset->count][subset->count];
}

static const eqf_criterion criteria[] = {
    {"regularity", compute_regularity}, {"bias", compute_minimum_bias}, {"press", compute_press}};

const eqf_criterion *eqf_find_criterion(const eqf_discover_options *options)
{
    for (size_t i = 0; i < EQF_COUNT(criteria); i++)
        if (!options->criterion || !strcmp(options->criterion, criteria[i].name))
            return &criteria[i];
    return NULL;
}

eqf_status eqf_check_criterion(const eqf_discover_options *options)
{
    if (eqf_find_criterion(options))
        return EQF_OK;
    return EQF_FAIL(EQF_BAD_CALL, "--criterion must be regularity, bias or press; got '%s'", options->criterion);
}

void eqf_fit_column_subset(double *coefficients, const eqf_fold_grams *grams, const eqf_support *subset)
{
    subset_gram_matrix equations;
    assemble_normal_equations(&equations, grams, subset, ALL_FOLDS);
    solve_normal_equations(coefficients, &equations);
}
