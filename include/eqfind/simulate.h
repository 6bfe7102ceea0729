/* Simulation. docs/simulation.md has the syntax of initial conditions, domains and boundary conditions. */
#ifndef EQFIND_SIMULATE_H
#define EQFIND_SIMULATE_H

#include <eqfind/dataset.h>
#include <eqfind/model.h>
#include <eqfind/runtime.h>
#include <stdio.h>

/* The model and solver options. Set `model` or `source`; the other members may be zero. */
typedef struct {
    const eqf_model *model;
    const char *source;    /* as for eqf_model_read, or the file of a saved network */
    const char *solver;    /* "lines" (the default), "random-features", "pinn" or "dgm" */
    const char *constants; /* such as "a=1,d=0.05"; overrides the model's values */
    unsigned seed;         /* for random initial conditions, noise and training */
    double tolerance;      /* target relative error */
    double time_limit;     /* in seconds */
    eqf_progress progress;
} eqf_solve_options;

/* Each string extends or overrides the entries under the key of the same name in the model file. */
typedef struct {
    eqf_solve_options solve;
    const eqf_dataset *like; /* supplies each run's grid, initial condition, boundary values and inputs */
    const char *domain;      /* "t=0:4:101,x=0:2*pi:128" */
    const char *start;       /* "u=exp(-x**2),u_t=0,v=-1:1" */
    const char *boundary;    /* "periodic", or "neumann; u x low: dirichlet sin(t)" */
    const char *drive;       /* the inputs: "force=sin(t)" */
    int runs;                /* each with its own random initial condition; with `like`, sample paths for each run */
    double noise;            /* Gaussian, as a fraction of each output column's standard deviation */
    const char *csv_path;    /* if eqf_write_file could not write the CSV there, the call fails before solving */
    const char *graph;       /* the path of an edge list, as in eqf_read_options; `like` has its own */
    double interval;         /* a probability such as 0.95 adds the predictive interval as NAME_lower and NAME_upper */
} eqf_simulate_options;

/* A table: the time, the space axes, the run if there are several, the node of a graph, the fields, the inputs and
 * the ends of the intervals. */
typedef struct eqf_simulation eqf_simulation;

/* A blow-up or an ill-posed model fails with a message that names the time or the term. The caller frees the result. */
EQF_API eqf_status eqf_simulate(eqf_simulation **out, const eqf_simulate_options *options);

/* The table, in the form that eqf_dataset_from_columns takes. The simulation owns it. Runs are numbered from 1. */
EQF_API size_t eqf_simulation_column_count(const eqf_simulation *simulation);
EQF_API size_t eqf_simulation_row_count(const eqf_simulation *simulation);
EQF_API const char *const *eqf_simulation_names(const eqf_simulation *simulation);
EQF_API const double *const *eqf_simulation_columns(const eqf_simulation *simulation);

/* The name of the node with this number in the column `node`, from 1; NULL if there is none. */
EQF_API const char *eqf_simulation_node_name(const eqf_simulation *simulation, size_t number);

/* The table as a dataset with known column roles. Free it before the simulation. */
EQF_API eqf_status eqf_simulation_dataset(eqf_dataset **out, const eqf_simulation *simulation);

/* The solver's estimate of its own relative error, or NaN. */
EQF_API double eqf_simulation_error(const eqf_simulation *simulation);
/* Warnings and notes, one per line; "" if there are none. The simulation owns the text. */
EQF_API const char *eqf_simulation_notes(const eqf_simulation *simulation);

/* CSV has exact coordinates and 11 digits below each field's range; JSON is exact. The caller releases the text with
 * eqf_free. */
EQF_API eqf_status eqf_simulation_csv(char **out, const eqf_simulation *simulation);
EQF_API eqf_status eqf_simulation_json(char **out, const eqf_simulation *simulation);

/* Write the CSV row by row: to an open stream, whose error flag the caller checks, or as eqf_write_file does. */
EQF_API eqf_status eqf_simulation_print_csv(FILE *out, const eqf_simulation *simulation);
EQF_API eqf_status eqf_simulation_save_csv(const char *path, const eqf_simulation *simulation);

EQF_API void eqf_simulation_free(eqf_simulation *simulation);

/* The catalogue's models, one per line. The caller releases the text with eqf_free. */
EQF_API eqf_status eqf_list_catalogue(char **out);

#endif
