/* A sparse state-space structure with its current values. Each of its equations is a sum of terms in the state
 * components and the inputs. A state that an output equals exactly takes the name of that output; the others are
 * hidden.
 */
#ifndef EQF_SEARCH_HIDDEN_STRUCTURE_H
#define EQF_SEARCH_HIDDEN_STRUCTURE_H

#include "search/hidden/subset.h"

enum { EQF_MAX_OUTPUTS = 6, EQF_MAX_HIDDEN_STATES = 3, EQF_MAX_COMPONENTS = 12 };
/* Equations are numbered from these offsets: the rate of a state, an output, and the initial value of a state. */
enum { EQF_OUTPUT_EQUATION = EQF_MAX_COMPONENTS, EQF_INITIAL_EQUATION = EQF_OUTPUT_EQUATION + EQF_MAX_OUTPUTS };
/* The symbol for a term's own nonlinear constant. */
#define EQF_INNER_CONSTANT "#inner"

typedef struct {
    size_t equation;
    const eqf_expr *e;
    double coefficient;
    bool is_pinned;            /* the coefficient is not estimated: the term fixes the scale of a state, or is known */
    bool is_held;              /* the coefficient waits until the others have adapted to it */
    bool is_candidate;         /* it is being screened, at coefficient 0 */
    double inner, inner_scale; /* the scale is 0 without an inner constant */
} eqf_structure_term;

/* A state or one of its derivatives, as last fitted. */
typedef struct {
    double min, max, stddev, process_noise;
} eqf_component;

typedef struct {
    size_t state_count, component_count;
    int orders[EQF_MAX_COMPONENTS];        /* [state] */
    const char *names[EQF_MAX_COMPONENTS]; /* [state]: NULL unless the user has named it */
    double diffusions[EQF_MAX_COMPONENTS]; /* [state]: the amplitude of additive process noise, or 0 for none */
    const eqf_expr *known_diffusions[EQF_MAX_COMPONENTS]; /* [state]: as the user has stated it, or NULL */
    bool is_discrete;
    bool is_closed[EQF_INITIAL_EQUATION]; /* [equation]: it takes no further terms */
    eqf_structure_term *terms;
    size_t term_count;
    eqf_model_parameter *constants; /* the named constants of known terms */
    size_t constant_count;

    double max_lag; /* of the known terms, as far as it has been fitted */
    eqf_component components[EQF_MAX_COMPONENTS];
    double noise[EQF_MAX_OUTPUTS];                /* 0 if unknown */
    double (*initial_states)[EQF_MAX_COMPONENTS]; /* [window][component], NaN if unknown */
    const eqf_data_subset *subset;
} eqf_structure;

typedef struct {
    eqf_structure *items;
    size_t count;
} eqf_structure_list;

/* A structure with no states. */
eqf_status eqf_create_structure(eqf_structure *out, const eqf_data_subset *subset, eqf_arena *arena);

/* Shares the expressions. A window of `subset` inherits the initial state of the source's window with the same origin.
 */
eqf_status eqf_copy_structure(eqf_structure *out, const eqf_structure *source, const eqf_data_subset *subset,
                              eqf_arena *arena);

/* Appends a state that varies by `stddev` about `mean`, and returns its index. The components must fit. */
size_t eqf_add_structure_state(eqf_structure *structure, int order, double mean, double stddev);
/* Appends a state that equals output `output`. */
eqf_status eqf_add_measured_state(eqf_structure *structure, size_t output, int order, eqf_arena *arena);
/* Keeps the terms in a canonical order. */
eqf_status eqf_add_structure_term(eqf_structure *structure, eqf_structure_term term, eqf_arena *arena);

size_t eqf_get_first_component(const eqf_structure *structure, size_t state);
const eqf_expr *eqf_create_component_symbol(size_t component, eqf_arena *arena);
const eqf_expr *eqf_create_input_symbol(const eqf_data_subset *subset, size_t input, eqf_arena *arena);
/* Variables are numbered: the components, then the inputs. */
const eqf_expr *eqf_create_variable_symbol(const eqf_structure *structure, size_t variable, eqf_arena *arena);
/* Replaces the names of the states and their derivatives in `e` by component symbols. */
const eqf_expr *eqf_convert_to_components(const eqf_expr *e, const eqf_structure *structure, eqf_arena *arena);
/* The inverse. */
const eqf_expr *eqf_convert_to_names(const eqf_expr *e, const eqf_structure *structure, eqf_arena *arena);

/* The output that equals `state`, or EQF_MAX_OUTPUTS if the state is hidden. */
size_t eqf_find_state_output(const eqf_structure *structure, size_t state);
size_t eqf_count_hidden_states(const eqf_structure *structure);
const char *eqf_get_state_name(const eqf_structure *structure, size_t state, eqf_arena *arena);

/* The typical magnitude of an equation's left side. */
double eqf_get_equation_scale(const eqf_structure *structure, size_t equation);
/* As the answer lists them: an observation equation has its output as a term, and a measured state has none. */
size_t eqf_count_printed_terms(const eqf_structure *structure);

/* Whether the structure has the term's expression in the term's equation. */
bool eqf_has_structure_term(const eqf_structure *structure, const eqf_structure_term *term);
bool eqf_is_same_structure(const eqf_structure *a, const eqf_structure *b);

#endif
