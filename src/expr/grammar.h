/* The prior over equations: the probabilistic grammar of grammar.yaml, and code lengths under it, in nats. */
#ifndef EQF_EXPR_GRAMMAR_H
#define EQF_EXPR_GRAMMAR_H

#include "expr/jet.h"

enum { EQF_MAX_OPERATORS = 32 };

typedef struct {
    char name[16];
    double probability;
} eqf_operator;

/* grammar.yaml explains each member. */
typedef struct {
    double first_factor, next_factor, next_term, inner_constant, rate_constant, inner_offset, fixed_number,
        mixed_degrees, power_of_sum;
    double field, inverse_field, coordinate, operator_call;
    double derivative_orders[EQF_MAX_DERIVATIVE_ORDER + 1], time_derivative;
    eqf_operator operators[EQF_MAX_OPERATORS];
    size_t operator_count;
    double time_order, hidden_state, process_noise, discrete_time, discrepancy;
} eqf_grammar;

/* The built-in grammar, which is parsed once and lives as long as the process. Thread-safe. */
eqf_status eqf_load_grammar(const eqf_grammar **out);

/* The code length of one term of an equation, without its coefficient. A symbol that is not among `variables` is a free
 * constant. A sum with one coefficient, such as the expansion of a flux, counts as its longest summand. */
double eqf_compute_term_length(const eqf_expr *term, const eqf_grammar *grammar, const eqf_variables *variables);

/* The length by which `terms` are shorter together, since a repeated operator call only refers to the first. */
double eqf_compute_repetition_saving(const eqf_expr *const *terms, size_t count, const eqf_grammar *grammar,
                                     const eqf_variables *variables);

/* The total code length of the summands of `rhs`. */
double eqf_compute_equation_length(const eqf_expr *rhs, const eqf_grammar *grammar, const eqf_variables *variables);

/* The code length of a term that is one field. */
double eqf_compute_field_length(const eqf_grammar *grammar, const eqf_variables *variables);

#endif
