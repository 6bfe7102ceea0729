/* The tree search as a discovery method. */
#ifndef EQF_SEARCH_TREES_TREE_METHOD_H
#define EQF_SEARCH_TREES_TREE_METHOD_H

#include "search/method.h"

extern const eqf_search_ops eqf_tree_search, eqf_shallow_tree_search;

/* Whether the entry is an explicit equation that a tree search chose from the whole grammar. */
bool eqf_is_free_form(const eqf_archive_entry *entry);

#endif
