/* The uncertainty of a model, under the keys "covariance" and "measurement_noise" of its file. */
#ifndef EQF_MODEL_COVARIANCE_H
#define EQF_MODEL_COVARIANCE_H

#include "data/dataset.h"
#include "model/model.h"

/* Stores the joint covariance of the estimated parameters. `forms` is [equation of the model], with the parameters as
 * symbols in `rhs` and `diffusion`. Parameters that the data leave unbounded are held at their values. Nothing is
 * stored for a model with splines or with more than 200 parameters. */
eqf_status eqf_store_covariance(eqf_model *model, const eqf_equation *forms, const eqf_model_parameter *parameters,
                                size_t parameter_count, eqf_matrix covariance);

/* Stores the dataset's estimate of the noise in each field that is not an input. */
void eqf_store_measurement_noise(eqf_model *model, const eqf_dataset *data);

/* *out is NaN if the model stores none for `field`. */
eqf_status eqf_read_measurement_noise(double *out, const eqf_model *model, const char *field);

/* A model whose uncertain numbers are the symbols of its first factor.row_count parameters. */
typedef struct {
    eqf_model form;         /* it aliases the source model, and must not be freed */
    eqf_matrix factor;      /* lower triangular; times its transpose, it is their covariance */
    bool lacks_correlation; /* of two or more parameters, only the standard errors are known */
} eqf_uncertain_model;

/* An equation that the stored covariance does not describe, as after an edit, takes the standard errors of its terms or
 * constants as independent. */
eqf_status eqf_create_uncertain_model(eqf_uncertain_model *out, const eqf_model *model, eqf_arena *arena);

#endif
