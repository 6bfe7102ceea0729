#include "search/trees/tree_model.h"

const char *const eqf_tree_constant_names[EQF_MAX_TREE_CONSTANTS] = {"@a", "@b", "@c", "@d", "@e", "@f", "@g", "@h",
                                                                     "@i", "@j", "@k", "@l", "@m", "@n", "@o", "@p"};

unsigned eqf_get_constant_mask(const eqf_expr *e)
{
    int index = eqf_get_constant_index(e);
    unsigned mask = index < 0 ? 0 : 1U << index;
    for (size_t i = 0; i < e->count; i++)
        mask |= eqf_get_constant_mask(e->args[i]);
    return mask;
}

unsigned eqf_get_model_constant_mask(const eqf_tree_model *model)
{
    unsigned mask = 0;
    for (size_t i = 0; i < model->term_count; i++)
        mask |= eqf_get_constant_mask(model->terms[i]);
    return mask;
}

size_t eqf_count_tree_parameters(const eqf_tree_model *model)
{
    return model->term_count + (size_t)__builtin_popcount(eqf_get_model_constant_mask(model));
}

const eqf_expr *eqf_replace_tree_constants(const eqf_expr *e, const eqf_expr *const *replacements, eqf_arena *arena)
{
    return eqf_substitute_symbols(e, eqf_tree_constant_names, replacements, EQF_MAX_TREE_CONSTANTS, arena);
}

const eqf_expr *eqf_build_tree_sum(const eqf_tree_model *model, eqf_arena *arena)
{
    const eqf_expr *values[EQF_MAX_TREE_CONSTANTS], *terms[EQF_MAX_TREE_TERMS];
    for (size_t k = 0; k < EQF_MAX_TREE_CONSTANTS; k++)
        values[k] = eqf_number(model->constants[k], arena);
    for (size_t i = 0; i < model->term_count; i++)
        terms[i] = eqf_scale(model->coefficients[i], eqf_replace_tree_constants(model->terms[i], values, arena), arena);
    return eqf_sum(terms, model->term_count, arena);
}

bool eqf_add_tree_term(eqf_tree_model *model, const eqf_expr *e, eqf_arena *arena)
{
    double factor;
    e = eqf_split_factor(&factor, e, arena);
    bool is_redundant = factor == 0;
    for (size_t i = 0; i < model->term_count; i++)
        is_redundant |= eqf_is_equal_expr(model->terms[i], e);
    if (is_redundant || model->term_count == EQF_MAX_TREE_TERMS)
        return is_redundant;
    model->terms[model->term_count] = e;
    model->coefficients[model->term_count++] = factor;
    return true;
}

void eqf_keep_tree_terms(eqf_tree_model *model, unsigned term_mask)
{
    size_t kept_count = 0;
    for (size_t i = 0; i < model->term_count; i++)
        if (term_mask >> i & 1)
            model->terms[kept_count] = model->terms[i], model->coefficients[kept_count++] = model->coefficients[i];
    model->term_count = kept_count;
}

bool eqf_import_tree_constants(const eqf_expr **replacements, unsigned *used_mask, eqf_tree_model *model, unsigned mask,
                               const double *values, eqf_arena *arena)
{
    for (; mask; mask &= mask - 1) {
        int source = __builtin_ctz(mask), destination = __builtin_ctz(~*used_mask);
        if (destination >= EQF_MAX_TREE_CONSTANTS)
            return false;
        *used_mask |= 1U << destination;
        model->constants[destination] = values[source];
        replacements[source] = eqf_symbol(eqf_tree_constant_names[destination], arena);
    }
    return true;
}

static uint64_t mix_hash(uint64_t hash)
{
    hash = (hash ^ hash >> 31) * 0xbf58476d1ce4e5b9U;
    return hash ^ hash >> 29;
}

uint64_t eqf_hash_tree(const eqf_expr *e)
{
    if (!e->count)
        return eqf_get_constant_index(e) < 0 ? mix_hash(e->hash + 2) : 1;
    uint64_t hash;
    memcpy(&hash, &e->value, sizeof hash);
    hash += e->kind;
    for (const char *c = e->function ? e->function->name : ""; *c; c++)
        hash = mix_hash(hash + (unsigned char)*c);
    for (size_t i = 0; i < e->count; i++)
        hash += mix_hash(eqf_hash_tree(e->args[i]) + (e->kind == EQF_POWER ? i : 0));
    return mix_hash(hash);
}

uint64_t eqf_hash_tree_model(const eqf_tree_model *model)
{
    uint64_t hash = eqf_count_tree_parameters(model);
    for (size_t i = 0; i < model->term_count; i++)
        hash += mix_hash(eqf_hash_tree(model->terms[i]));
    return hash;
}

bool eqf_has_hash(const eqf_hash_set *set, uint64_t hash)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i] == hash)
            return true;
    return false;
}

static int compare_models(const void *a, const void *b)
{
    const eqf_tree_model *p = a, *q = b;
    int order = eqf_compare_doubles(&p->cost, &q->cost);
    if (order)
        return order;
    uint64_t first = eqf_hash_tree_model(p), second = eqf_hash_tree_model(q);
    return (first > second) - (first < second);
}

void eqf_sort_tree_models(eqf_tree_model_list *models)
{
    if (models->count)
        qsort(models->items, models->count, sizeof *models->items, compare_models);
}
