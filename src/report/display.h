/* What the text, the HTML report and the exports show of a model, independent of notation. */
#ifndef EQF_REPORT_DISPLAY_H
#define EQF_REPORT_DISPLAY_H

#include "model/state_space.h"

typedef struct {
    const char *lhs;                /* "u_t", "u_next", "0", or the name that an observation equation defines */
    eqf_equation equation;          /* with `rhs` and `terms` solved for that name */
    size_t removed_term;            /* the index that the name had in the model's `terms`, or SIZE_MAX */
    const eqf_variables *variables; /* of a model with several space axes; else NULL */
} eqf_displayed_equation;

/* (*out)[e] corresponds to model->equations[e]. */
eqf_status eqf_create_displayed_equations(eqf_displayed_equation **out, const eqf_model *model, eqf_arena *arena);

/* The state-space form in which every constant stays a symbol. It has no states if the equations form no system. */
eqf_status eqf_create_symbolic_system(eqf_state_space_model *out, const eqf_model *model, eqf_arena *arena);

/* Appends the symbols of the right-hand sides, the diffusion terms and the initial conditions. */
eqf_status eqf_collect_model_symbols(eqf_strings *names, const eqf_model *model, const eqf_state_space_model *system,
                                     eqf_arena *arena);

/* Sentences that state the hidden states, their initial conditions and the interpolation of the inputs. */
eqf_status eqf_describe_model(eqf_strings *out, const eqf_model *model, eqf_arena *arena);
/* Appends a line for each impact, wrapped angle and field that jumps. */
eqf_status eqf_describe_discontinuities(eqf_strings *lines, const eqf_model *model, eqf_arena *arena);

/* A sentence with the probability and the simulation error of a discovered model, or NULL if it has neither. */
const char *eqf_format_evidence(const eqf_model *model, eqf_arena *arena);

#endif
