/* Code generation shared by all target languages. A language is one descriptor, registered in export.c. */
#ifndef EQF_REPORT_CODEGEN_H
#define EQF_REPORT_CODEGEN_H

#include "report/display.h"
#include "report/notation.h"

/* Maps each name in the model to a unique identifier that is not reserved in the language. */
typedef struct {
    const char *reserved; /* words, with a space before and after each */
    const char *function_name;
    eqf_strings names, identifiers;
} eqf_identifier_table;

/* Returns the identifier for `name`, and assigns one on the first call. */
const char *eqf_assign_identifier(eqf_identifier_table *table, const char *name, eqf_arena *arena);

typedef struct {
    const char *name;
    bool is_input; /* an ODE input, passed as a function of time if the language supports that */
    bool is_used;
} eqf_argument;

/* The past value of a state or an input. */
typedef struct {
    const char *name, *time;
    const char *input; /* the input's identifier, or NULL for a state */
    size_t state_index;
    bool is_used;
} eqf_delayed_value;

/* A function, in the language's own identifiers and notation. */
typedef struct {
    const char *name;
    eqf_strings documentation; /* comment lines that document the arguments and results */
    bool has_state;            /* its first arguments are t and the vector `state`, as ODE solvers expect */
    bool has_history;          /* the next is `history`, which gives the state at an earlier time */
    bool uses_time;
    eqf_argument *state, *arguments;
    eqf_delayed_value *delays;
    size_t state_count, argument_count, delay_count;
    eqf_strings *results; /* each split into fragments at the permitted line breaks */
    size_t result_count;
    size_t column_count; /* nonzero if the results are a row-major matrix */
} eqf_routine;

typedef struct {
    const char *name, *comment_prefix, *reserved;
    eqf_notation notation; /* without the format_symbol callback */
    /* Prints the preamble; may be NULL. */
    void (*print_imports)(FILE *out, bool needs_erf);
    /* All routines have the same state and arguments. The first computes the right-hand side, if the model has one. */
    void (*print_routines)(FILE *out, const eqf_routine *routines, size_t routine_count, eqf_arena *arena);
    bool takes_input_values;     /* inputs, delayed ones too, are numbers instead of functions of time */
    bool has_single_entry_point; /* a file exports only one function, so the other routines become additional outputs of
                                    it */
} eqf_language;

extern const eqf_language eqf_python_language, eqf_c_language, eqf_julia_language, eqf_matlab_language;

eqf_status eqf_print_source(FILE *out, const eqf_model *model, const eqf_language *language, const char *function_name);
eqf_status eqf_print_sympy(FILE *out, const eqf_model *model, const eqf_state_space_model *system);

/* Prints the version, data summary, verdict, description and notes as comments. */
eqf_status eqf_print_provenance(FILE *out, const eqf_model *model, const char *comment_prefix, eqf_arena *arena);
/* A format_symbol callback whose context is an eqf_identifier_table that already contains `name`. */
const char *eqf_look_up_identifier(const void *table, const char *name, eqf_arena *arena);

#endif
