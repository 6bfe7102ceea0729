/* Compiles expressions with common-subexpression elimination, and evaluates them on blocks of points. */
#ifndef EQF_EXPR_PROGRAM_H
#define EQF_EXPR_PROGRAM_H

#include "expr/expr.h"

typedef struct eqf_program eqf_program;

/* A symbol's values: one per point, or a scalar broadcast to all points. */
typedef struct {
    const double *values;
    bool is_scalar;
} eqf_operand;

/* Fails on a symbol that is not in `inputs`, and names it. */
eqf_status eqf_compile_program(const eqf_program **out, const eqf_expr *const *outputs, size_t output_count,
                               const char *const *inputs, size_t input_count, eqf_arena *arena);

/* Workspace for eqf_evaluate_program. A program can be shared between threads; a workspace cannot. */
eqf_status eqf_create_program_workspace(double **out, const eqf_program *program, eqf_arena *arena);

/* Writes `point_count` values to each of out[0..output_count). Unreferenced inputs are never read. */
void eqf_evaluate_program(double *const *out, const eqf_program *program, const eqf_operand *inputs, size_t point_count,
                          double *workspace);

/* Compiles `outputs` and evaluates them once. `names` and `inputs` have one entry per symbol. */
eqf_status eqf_evaluate_expressions(double *const *out, const eqf_expr *const *outputs, size_t output_count,
                                    eqf_strings names, const eqf_operand *inputs, size_t point_count);

#endif
