/* Column roles: time, space, run keys and fields. */
#ifndef EQF_TABLE_ROLES_H
#define EQF_TABLE_ROLES_H

#include "expr/jet.h"
#include "table/levels.h"
#include "table/table.h"

enum { EQF_MAX_RUN_KEYS = 8 };

typedef struct {
    eqf_column *column, *error; /* `error` is NULL unless standard errors were supplied */
    bool is_input;
} eqf_field_role;

typedef struct {
    eqf_column *axes[EQF_MAX_AXES], *run_keys[EQF_MAX_RUN_KEYS]; /* a run is a combination of run_keys values */
    eqf_field_role *fields;
    char axis_letters[EQF_MAX_AXES + 1];
    size_t axis_count, run_key_count, field_count;
    size_t grid_shape[EQF_MAX_AXES]; /* the axis lengths if the table is one grid in row-major order; else 0 */
    bool is_steady;                  /* there is no time column, and axes[0] is a column of zeros */
    bool *is_assigned;               /* [column] */
} eqf_roles;

/* Appends to table->notes, and converts dates to numbers. */
eqf_status eqf_infer_roles(eqf_roles *out, eqf_table *table, const eqf_read_options *options, eqf_arena *arena);

/* Infers the space axes, unless `has_space_option`, and the run key columns. */
eqf_status eqf_infer_structure(eqf_roles *roles, eqf_table *table, bool has_space_option);

/* Whether `times` is mostly monotonic from row to row, as along a trajectory. `rows` may be NULL. */
bool eqf_is_time_ordered(const double *times, const uint32_t *rows, size_t row_count);

/* Whether these rows are a full grid in row-major order, with time the slowest axis; if so, sets `shape`. */
bool eqf_is_ordered_grid(size_t *shape, const eqf_roles *roles, size_t first_row, size_t row_count);

#endif
