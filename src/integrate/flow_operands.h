/* The operands of a state-space model's expressions: states, noise, parameters, time, inputs, delays and switches. */
#ifndef EQF_INTEGRATE_FLOW_OPERANDS_H
#define EQF_INTEGRATE_FLOW_OPERANDS_H

#include "expr/program.h"
#include "linalg/piecewise_polynomial.h"
#include "model/state_space.h"

enum { EQF_HISTORY_MODE_COUNT = 5 };

typedef enum {
    EQF_INPUT_OPERAND,   /* derivative `order` of the input field `index`, at t - shift */
    EQF_DELAYED_OPERAND, /* the state `index` at t - shift */
    EQF_SWITCH_OPERAND,  /* sign(t - shift) */
} eqf_timed_operand_kind;

/* An operand that is looked up by time. Arrays are [lane]. */
typedef struct {
    eqf_timed_operand_kind kind;
    size_t index;
    int order;
    const eqf_expr *shift; /* in the parameters */
    double *shifts, *values;
    size_t cursor; /* the knots of the signal, or the switches, that have been passed; the interval of a history */
    /* Of a delayed state: cubic Hermite data [step][value, derivative][lane] of the past steps. */
    double *history;
} eqf_timed_operand;

/* Operands are numbered: states, noise, parameters, time, then the timed ones. */
typedef struct {
    const eqf_state_space_model *system;
    size_t lane_count;
    eqf_strings names;
    eqf_operand *operands;
    double *noise, *parameters, *time; /* [quantity][lane] */
    eqf_timed_operand *timed;
    size_t timed_count;
    const eqf_piecewise_polynomial *signals; /* [field], of the current run */
    double *history_times, *first_state, initial_time;
    size_t history_count, history_capacity;
    /* If history_length > 0, a measured history is corrected by a cosine series over that time before the start. */
    double *history_modes /* [state][EQF_HISTORY_MODE_COUNT][lane] */, history_length;
    eqf_arena *arena;
} eqf_flow_operands;

eqf_status eqf_init_flow_operands(eqf_flow_operands *out, const eqf_state_space_model *system, size_t lane_count,
                                  eqf_arena *arena);

/* True if no amplitude of the process noise depends on a state, an input or time. */
bool eqf_has_constant_diffusion(const eqf_state_space_model *system, eqf_arena *arena);

/* Rewrites e in the operands, and adds the timed ones that it needs. */
eqf_status eqf_lower_expression(const eqf_expr **e, eqf_flow_operands *operands);

/* Once every expression is lowered, allocates `operands` and points all but the states at their storage. */
eqf_status eqf_bind_flow_operands(eqf_flow_operands *operands);

/* Positions the timed operands at time t, given their shifts, and clears the history. Sets the shortest state delay,
 * or 0 if there is none; fails with EQF_NUMERICAL unless it is positive. */
eqf_status eqf_rewind_flow_operands(double *min_delay, eqf_flow_operands *operands, double t);

/* The timed operand whose next knot or switch comes first in lane 0, if that is by `end`; else NULL. The time in each
 * lane is *knot plus its shift. Incrementing its cursor passes the breakpoint. */
eqf_timed_operand *eqf_find_next_breakpoint(double *knot, const eqf_flow_operands *operands, double end);

/* Evaluates the timed operands at `time`. */
void eqf_update_timed_operands(eqf_flow_operands *operands);

/* Appends the state and its derivative at `time` to the history. `rhs` is the derivative times `time_ratios`. */
eqf_status eqf_record_history(eqf_flow_operands *operands, const double *state, const double *rhs,
                              const double *time_ratios);

#endif
