/* Best-subset selection: a beam search that adds one column per level, then swaps columns in the best support. */
#include "search/sparse/sparse_regression.h"

enum { BEAM_WIDTH = 32, PROPOSALS_PER_SIZE = 5, MAX_STALLED_SIZES = 3 };

/* A support, and the residual problem after its columns are projected out. */
typedef struct {
    eqf_support support;
    double *factor_rows; /* [size][column]: the rows of a partial Cholesky factor */
    double *squared_norms, *correlations;
} beam_node;

typedef struct {
    const beam_node *parent;
    size_t column;
    double cost;
    uint64_t hash; /* independent of the order in which the columns were added */
} beam_extension;

static uint64_t hash_column(size_t column)
{
    uint64_t hash = (column + 1) * 0x9e3779b97f4a7c15U;
    return (hash ^ hash >> 31) * 0xbf58476d1ce4e5b9U;
}

static void insert_extension(beam_extension *best, size_t *count, beam_extension next)
{
    for (size_t i = 0; i < *count; i++)
        if (best[i].hash == next.hash)
            return;
    size_t i = EQF_MIN(*count, BEAM_WIDTH - 1);
    *count = i + 1;
    for (; i && best[i - 1].cost > next.cost; i--)
        best[i] = best[i - 1];
    best[i] = next;
}

static double compute_cost_reduction(const beam_node *n, size_t column, const eqf_regression *regression)
{
    const double min_squared_norm = 1e-13; /* rounding level */
    double correlation = n->correlations[column];
    return n->squared_norms[column] > min_squared_norm
               ? correlation * correlation / n->squared_norms[column] - regression->penalties[column]
               : -INFINITY;
}

static void collect_extensions(beam_extension *best, size_t *count, const beam_node *parent,
                               const eqf_regression *regression)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < parent->support.count; i++)
        hash += hash_column(parent->support.columns[i]);
    for (size_t j = 0; j < regression->gram.row_count; j++) {
        double cost = parent->support.cost - compute_cost_reduction(parent, j, regression);
        if (cost < (*count == BEAM_WIDTH ? best[BEAM_WIDTH - 1].cost : INFINITY))
            insert_extension(best, count, (beam_extension){parent, j, cost, hash + hash_column(j)});
    }
}

static void extend_node(beam_node *child, const beam_node *parent, size_t column, const eqf_regression *regression)
{
    size_t n = regression->gram.row_count, size = parent->support.count;
    double cost = parent->support.cost - compute_cost_reduction(parent, column, regression);
    double scale = 1 / sqrt(parent->squared_norms[column]), correlation = parent->correlations[column] * scale;
    double *factor_row = child->factor_rows + size * n;
    memmove(child->factor_rows, parent->factor_rows, size * n * sizeof *factor_row);
    memcpy(factor_row, eqf_get_row(regression->gram, column), n * sizeof *factor_row);
    for (size_t k = 0; k < size; k++)
        eqf_add_scaled(factor_row, -parent->factor_rows[k * n + column], parent->factor_rows + k * n, n);
    for (size_t j = 0; j < n; j++) {
        factor_row[j] *= scale;
        child->squared_norms[j] = parent->squared_norms[j] - factor_row[j] * factor_row[j];
        child->correlations[j] = parent->correlations[j] - factor_row[j] * correlation;
    }
    child->squared_norms[column] = 0;
    child->support = eqf_add_support_column(parent->support, column);
    child->support.cost = cost;
}

static void reset_node(beam_node *root, const eqf_regression *regression)
{
    root->support = (eqf_support){.cost = regression->target_norm2};
    for (size_t j = 0; j < regression->gram.row_count; j++) {
        root->squared_norms[j] = EQF_AT(regression->gram, j, j);
        root->correlations[j] = regression->target_products[j];
    }
}

/* Replaces one column at a time by the best alternative until the cost stops decreasing. Also proposes the best
 * support with one column removed. */
static eqf_status refine_by_swaps(eqf_support_list *out, eqf_support support, beam_node *workspace,
                                  const eqf_regression *regression, eqf_arena *arena)
{
    eqf_support best_reduced = {.cost = INFINITY};
    for (size_t position = 0, unchanged_count = 0; unchanged_count < support.count;
         position = (position + 1) % support.count) {
        reset_node(workspace, regression);
        for (size_t i = 0; i < support.count; i++)
            if (i != position && isfinite(compute_cost_reduction(workspace, support.columns[i], regression)))
                extend_node(workspace, workspace, support.columns[i], regression);
        best_reduced = workspace->support.cost < best_reduced.cost ? workspace->support : best_reduced;
        size_t best = support.columns[position];
        for (size_t j = 0; j < regression->gram.row_count; j++)
            best =
                compute_cost_reduction(workspace, j, regression) > compute_cost_reduction(workspace, best, regression)
                    ? j
                    : best;
        double cost = workspace->support.cost - compute_cost_reduction(workspace, best, regression);
        unchanged_count++;
        if (best != support.columns[position] && cost < support.cost - 1e-3 &&
            workspace->support.count + 1 == support.count) {
            support = eqf_add_support_column(workspace->support, best);
            support.cost = cost;
            unchanged_count = 0;
        }
    }
    EQF_TRY(eqf_propose_support(out, best_reduced, regression, arena));
    return eqf_propose_support(out, support, regression, arena);
}

static eqf_status allocate_nodes(beam_node *nodes, size_t count, size_t size, size_t column_count, eqf_arena *arena)
{
    EQF_NEW(double, storage, count *(size + 2) * column_count, arena);
    for (size_t i = 0; i < count; i++, storage += (size + 2) * column_count)
        nodes[i] = (beam_node){.factor_rows = storage + 2 * column_count,
                               .squared_norms = storage,
                               .correlations = storage + column_count};
    return EQF_OK;
}

static eqf_status propose_best_subsets(eqf_support_list *out, const eqf_regression *regression, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    size_t max_size = EQF_MIN(regression->max_terms, regression->gram.row_count), count = 1, stalled_count = 0;
    EQF_NEW(beam_node, nodes, 2 * BEAM_WIDTH + 1, scratch);
    EQF_TRY(allocate_nodes(nodes, 2 * BEAM_WIDTH + 1, max_size, regression->gram.row_count, scratch));
    reset_node(nodes, regression);
    double best_cost = regression->target_norm2;
    for (size_t size = 0; size < max_size && count && stalled_count < MAX_STALLED_SIZES; size++) {
        beam_node *level = nodes + size % 2 * BEAM_WIDTH, *next = nodes + (size + 1) % 2 * BEAM_WIDTH;
        beam_extension best[BEAM_WIDTH];
        size_t extension_count = 0;
        for (size_t i = 0; i < count; i++)
            collect_extensions(best, &extension_count, &level[i], regression);
        for (count = 0; count < extension_count; count++) {
            extend_node(&next[count], best[count].parent, best[count].column, regression);
            if (count < PROPOSALS_PER_SIZE)
                EQF_TRY(eqf_propose_support(out, next[count].support, regression, arena));
        }
        if (count)
            EQF_TRY(refine_by_swaps(out, next->support, &nodes[2 * BEAM_WIDTH], regression, arena));
        stalled_count = count && best->cost < best_cost ? 0 : stalled_count + 1;
        best_cost = count ? fmin(best_cost, best->cost) : best_cost;
    }
    return EQF_OK;
}

const eqf_sparse_method eqf_best_subset = {
    .propose_supports = propose_best_subsets,
};
