/* A model: equations, their uncertainties, and the other contents of the model file. */
#ifndef EQF_MODEL_MODEL_H
#define EQF_MODEL_MODEL_H

#include "base/document.h"
#include "expr/jet.h"
#include "expr/spline.h"
#include "linalg/dense.h"

#include <eqfind/model.h>

/* Format 2 adds keys that a reader of format 1 would ignore. A model that uses none of them is written as format 1. */
enum { EQF_MODEL_FORMAT = 2, EQF_MAX_TIME_ORDER = 4 };

typedef struct {
    const eqf_expr *term;
    double coefficient, standard_error; /* the standard error is NaN if unknown */
} eqf_model_term;

typedef struct {
    const eqf_expr *rhs;
    double score_difference; /* twice the log odds against it */
} eqf_alternative_model;

typedef struct {
    const char *field; /* NULL in an algebraic equation, 0 = rhs */
    int order;         /* in time */
    const eqf_expr *rhs;
    bool is_incomplete; /* written with "+ ..." */
    eqf_model_term *terms;
    eqf_alternative_model *alternatives;
    size_t term_count, alternative_count;
    bool is_discrete;          /* field_next = rhs, with order 1 */
    const eqf_expr *diffusion; /* g in dX = rhs dt + g dW (Ito), or NULL */
    const char *output;        /* the name on the left of an algebraic equation typed as `name = ...`, or NULL */
} eqf_equation;

/* A named parameter of the equations. */
typedef struct {
    const char *name;
    double value, standard_error; /* NaN if unknown */
    double lower_bound, upper_bound;
    bool is_unidentifiable;
    double profile[2]; /* if unidentifiable: the 95% profile-likelihood interval, infinite at an open end */
} eqf_model_parameter;

/* How a sampled input continues between its samples. */
typedef enum { EQF_SMOOTH_INPUT, EQF_LINEAR_INPUT, EQF_HELD_INPUT, EQF_INTERPOLATION_COUNT } eqf_interpolation;
extern const char *const eqf_interpolation_names[EQF_INTERPOLATION_COUNT];

typedef struct {
    const char *input;
    eqf_interpolation interpolation;
} eqf_input_interpolation;

struct eqf_model {
    eqf_arena arena;
    eqf_equation *equations;
    eqf_model_parameter *parameters;
    size_t equation_count, parameter_count;
    eqf_verdict verdict;
    unsigned failed_conditions;            /* see selection/verdict.h; not stored in the file */
    const char *summary, *reason, *method; /* each may be NULL */
    eqf_strings inputs, hidden, notes;
    eqf_input_interpolation *interpolations;
    size_t interpolation_count;
    eqf_spline_list splines; /* that the equations may call; see model/splines.h */
    json_t *details;         /* the file's other keys, preserved verbatim */
};

eqf_status eqf_create_model(eqf_model **out);
/* eqf_model_free, with the signature that eqf_register_cleanup takes. */
static inline void eqf_release_model(void *model)
{
    eqf_model_free(model);
}
static inline void eqf_swap_models(eqf_model *a, eqf_model *b)
{
    eqf_model saved = *a;
    *a = *b, *b = saved;
}
/* Frees the model and clears the pointer unless `status` is EQF_OK. Returns `status`. */
eqf_status eqf_free_model_on_error(eqf_model **model, eqf_status status);

void eqf_remove_model_input(eqf_model *model, const char *name);

/* Appends copies of `notes`. */
eqf_status eqf_add_model_notes(eqf_model *model, eqf_strings notes);
/* Appends the notes of `source`, and sets its details. */
eqf_status eqf_merge_annotations(eqf_model *model, const eqf_model *source);

/* Parses an expression that may call the model's splines. */
static inline eqf_status eqf_parse_model_expr(const eqf_expr **out, const char *text, const eqf_model *model,
                                              eqf_arena *arena)
{
    return eqf_parse_with_functions(out, text, eqf_find_spline_function, &model->splines, arena);
}

/* Appends one equation. `lhs` is 0, a time derivative, `name_next`, or any expression. */
eqf_status eqf_add_model_equation(eqf_model *model, const char *lhs, const char *rhs);
/* Appends equations written as "u_t = -u*u_x; 0 = ...". */
eqf_status eqf_add_model_equations(eqf_model *model, const char *text);
/* Reads one entry of "constants". The result aliases `name`. */
eqf_status eqf_read_parameter(eqf_model_parameter *parameter, const char *name, const json_t *entry);
eqf_status eqf_deserialize_model(eqf_model *model, json_t *document);
/* A new reference, or NULL on allocation failure. */
json_t *eqf_serialize_model(const eqf_model *model);

/* "u_t" to "u_tttt", "u_next" or "0". */
const char *eqf_format_lhs(const eqf_equation *equation, eqf_arena *arena);
/* The right-hand side in term order; `digits` is as in eqf_print_expr. */
const char *eqf_format_rhs(const eqf_equation *equation, int digits, eqf_arena *arena);
/* The whole equation as it would be typed, with its noise term. */
const char *eqf_format_equation(const eqf_equation *equation, int digits, eqf_arena *arena);
/* Sets the right-hand side and terms to the sum of `parts`, expanded and with the parameters bound. Standard errors
 * come from `covariance`, or are NaN if that has no data. The terms with the basis functions of a spline
 * become terms with that spline. */
eqf_status eqf_expand_into_terms(eqf_equation *out, const eqf_expr *const *parts, size_t part_count,
                                 const eqf_model_parameter *parameters, size_t parameter_count, eqf_matrix covariance,
                                 const eqf_variables *variables, eqf_arena *arena);

/* The index of the parameter called `name`, or `count`. */
size_t eqf_find_parameter(const eqf_model_parameter *parameters, size_t count, const char *name);
/* Substitutes into e every parameter whose value is not NaN. */
const eqf_expr *eqf_bind_parameters(const eqf_expr *e, const eqf_model_parameter *parameters, size_t count,
                                    eqf_arena *arena);

static inline bool eqf_has_diffusion(const eqf_model *model)
{
    for (size_t e = 0; e < model->equation_count; e++)
        if (model->equations[e].diffusion)
            return true;
    return false;
}

#endif
