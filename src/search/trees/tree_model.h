/* The input and the output of the tree search. */
#ifndef EQF_SEARCH_TREES_TREE_MODEL_H
#define EQF_SEARCH_TREES_TREE_MODEL_H

#include "expr/jet.h"
#include "weakform/regression.h"

enum { EQF_MAX_TREE_TERMS = 20, EQF_MAX_TREE_CONSTANTS = 16 };

/* sum(coefficients[i] terms[i]). Inner constant k is the symbol eqf_tree_constant_names[k]; terms may share one. */
typedef struct {
    const eqf_expr *terms[EQF_MAX_TREE_TERMS];
    double coefficients[EQF_MAX_TREE_TERMS], constants[EQF_MAX_TREE_CONSTANTS];
    size_t term_count;
    double chi2;   /* the squared norm of the whitened residual; infinite if the fit failed */
    double length; /* the code length, in nats */
    double cost;   /* approximates the score of selection/evidence.h, up to a constant */
} eqf_tree_model;

typedef struct {
    eqf_tree_model *items;
    size_t count;
} eqf_tree_model_list;

enum {
    EQF_TREE_FACTOR_ONLY = 1, /* never under an operator */
    EQF_TREE_HAS_UNIT = 2,    /* needs a free coefficient under a transcendental function */
    EQF_TREE_NOT_ANGLE = 4,   /* never under sin or cos */
};

typedef struct {
    const char *name;
    const double *values; /* one for each point */
    unsigned flags;
} eqf_tree_variable;

#define EQF_TREE_OPERATIONS_PER_SECOND 1e9

typedef struct {
    bool is_converged; /* the best model stayed the best for long enough before the budget ended */
    uint64_t operation_count;
} eqf_tree_outcome;

/* Plain regression needs only the first three groups of members; the others may be zero. */
typedef struct {
    const eqf_tree_variable *variables;
    size_t variable_count, point_count;

    const double *target;   /* one value for each point, or for each row if there is a projection */
    const double *weights;  /* the reciprocal standard deviation of each point's target, or NULL for 1 */
    bool is_variance_known; /* if not, the weights are relative, and the noise variance is estimated */

    /* The operation budget, in seconds of a typical core. Operations are counted, so results are reproducible. A column
     * costs O(point_count): beyond a few thousand points, a subsample lets the search try more. */
    double effort;

    /* A linear map from point values to whitened rows, which replaces `weights`. Each row of `values` is one function.
     * It is called from several threads. */
    eqf_status (*project_values)(const void *context, eqf_matrix out, eqf_matrix values);
    const void *projection_context;
    size_t row_count;
    double variance_ratio; /* if positive: the true noise variance over the known one, which is then an upper bound */
    double error_floor;    /* chi2 is not meaningful below this fraction of the target's squared norm */

    /* Terms without constants that are offered to every model, and optionally their whitened columns, one in each row.
     * The default is the monomials up to degree three. */
    const eqf_expr *const *base_terms;
    size_t base_count;
    eqf_matrix base_columns;

    bool replaces_series;           /* starts with series_replacement.h, which suits few variables */
    eqf_tree_model_list seeds;      /* initial models: terms and constants */
    eqf_tree_model_list offers;     /* each is one factor and its constants, which is offered to every model */
    const eqf_variables *signature; /* for code lengths; by default, each variable is a field */
    eqf_strings operators;          /* by default, those of the grammar */
    bool (*is_term_allowed)(const void *context, const eqf_expr *term); /* called from several threads */
    const void *context;
    eqf_tree_outcome *outcome; /* an optional output */
} eqf_tree_problem;

extern const char *const eqf_tree_constant_names[EQF_MAX_TREE_CONSTANTS];

/* The index of an inner constant, or -1 for any other expression. */
static inline int eqf_get_constant_index(const eqf_expr *e)
{
    return e->kind == EQF_SYMBOL && e->name[0] == '@' ? e->name[1] - 'a' : -1;
}

/* Bit k is set if inner constant k occurs. */
unsigned eqf_get_constant_mask(const eqf_expr *e);
unsigned eqf_get_model_constant_mask(const eqf_tree_model *model);
/* Coefficients and inner constants. */
size_t eqf_count_tree_parameters(const eqf_tree_model *model);

/* Replaces each inner constant k that occurs in e by replacements[k]. */
const eqf_expr *eqf_replace_tree_constants(const eqf_expr *e, const eqf_expr *const *replacements, eqf_arena *arena);
/* The model's sum, with numbers for its coefficients and constants. */
const eqf_expr *eqf_build_tree_sum(const eqf_tree_model *model, eqf_arena *arena);

/* Appends e without its numeric factor, unless it is zero or present. False if the model is full. */
bool eqf_add_tree_term(eqf_tree_model *model, const eqf_expr *e, eqf_arena *arena);
/* Keeps the terms whose bit in `term_mask` is set. */
void eqf_keep_tree_terms(eqf_tree_model *model, unsigned term_mask);
/* Copies the values of the constants in `mask` from `values` to unused constants of `model` outside `*used_mask`, which
 * it extends, and sets their `replacements`. False if there are too few. */
bool eqf_import_tree_constants(const eqf_expr **replacements, unsigned *used_mask, eqf_tree_model *model, unsigned mask,
                               const double *values, eqf_arena *arena);

/* Hashes that ignore the order of the terms and the names of the constants. */
uint64_t eqf_hash_tree(const eqf_expr *e);
uint64_t eqf_hash_tree_model(const eqf_tree_model *model);

typedef struct {
    uint64_t *items;
    size_t count;
} eqf_hash_set;

bool eqf_has_hash(const eqf_hash_set *set, uint64_t hash);

/* By ascending cost. */
void eqf_sort_tree_models(eqf_tree_model_list *models);

#endif
