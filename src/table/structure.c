/* Inference of space axes and run keys from the values in the rows. */
#include "linalg/dense.h"
#include "table/names.h"
#include "table/roles.h"

enum {
    MAX_SAMPLED_ROWS = 1 << 15,
    MIN_SAMPLED_TIMES = 4,    /* in the sample */
    MIN_SCATTERED_PAIRS = 40, /* successive pairs needed to rule out a continuous trajectory */
    LONG_AXIS_LEVELS = 16,    /* more levels than a typical run count */
    SHORT_AXIS_LEVELS = 5,
};
/* The fraction of a run's times at which a position must recur to be on a grid: for any row order, and for rows not in
 * time order. */
static const double FULL_GRID_FRACTION = 0.85, SPARSE_GRID_FRACTION = 0.3;
/* Half the mean square step over the variance is 1 for independent positions, and near 0 along a trajectory. */
static const double MIN_SCATTER_RATIO = 0.7;
/* The z-score above which a field depends on a position. */
static const double MIN_DEPENDENCE_SCORE = 3;
/* Positions spread uniformly over a domain have kurtosis 1.8, and Gaussian noise has 3. */
static const double MAX_POSITION_KURTOSIS = 2.1;

enum { KEY_TIME = 1, KEY_SPACE = 2 };

/* A subsample of complete snapshots, which preserves the duplicate structure of the table. */
typedef struct {
    eqf_roles *roles;
    eqf_table *table;
    uint32_t *rows;
    size_t row_count, capacity;
    uint64_t *slots;
    bool is_time_ordered;
} row_sample;

static uint64_t combine_hash(uint64_t hash, double value)
{
    uint64_t bits;
    value += 0.0; /* -0 is 0 */
    memcpy(&bits, &value, sizeof bits);
    hash = (hash ^ bits ^ bits >> 32) * 0x9e3779b97f4a7c15U;
    hash = (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9U;
    return hash ^ hash >> 32;
}

/* Counts the distinct tuples of the run keys, the axes selected by `key_flags`, and `extra` if it is not NULL. */
static double count_distinct(const row_sample *sample, unsigned key_flags, const eqf_column *extra)
{
    const double *columns[EQF_MAX_RUN_KEYS + EQF_MAX_AXES + 1];
    size_t key_count = 0, distinct_count = 0;
    for (size_t k = 0; k < sample->roles->run_key_count; k++)
        columns[key_count++] = sample->roles->run_keys[k]->values;
    for (size_t a = 0; a < sample->roles->axis_count; a++)
        if (key_flags & (a ? KEY_SPACE : KEY_TIME))
            columns[key_count++] = sample->roles->axes[a]->values;
    if (extra)
        columns[key_count++] = extra->values;
    memset(sample->slots, 0, sample->capacity * sizeof *sample->slots);
    for (size_t i = 0; i < sample->row_count; i++) {
        uint64_t hash = 1;
        for (size_t k = 0; k < key_count; k++)
            hash = combine_hash(hash, columns[k][sample->rows[i]]);
        size_t slot = (hash >> 1) & (sample->capacity - 1);
        while (sample->slots[slot] && sample->slots[slot] != (hash | 1))
            slot = (slot + 1) & (sample->capacity - 1);
        distinct_count += !sample->slots[slot];
        sample->slots[slot] = hash | 1;
    }
    return (double)distinct_count;
}

static eqf_status sample_rows(row_sample *sample, eqf_arena *arena)
{
    const double *t = sample->roles->axes[0]->values;
    uint64_t mask = 0;
    while (sample->table->row_count / (mask + 1) > MAX_SAMPLED_ROWS)
        mask = 2 * mask + 1;
    for (;; mask /= 2) {
        eqf_axis times = {0};
        sample->rows = NULL, sample->row_count = 0;
        bool is_selected = false;
        for (size_t row = 0; row < sample->table->row_count; row++)
            if ((is_selected =
                     row && t[row] == t[row - 1] ? is_selected : !isnan(t[row]) && !(combine_hash(1, t[row]) & mask)))
                EQF_PUSH(sample->rows, sample->row_count, arena, (uint32_t)row);
        if (mask)
            EQF_TRY(eqf_find_unique_values(&times, t, sample->rows, sample->row_count, arena));
        if (!mask || times.count >= MIN_SAMPLED_TIMES)
            break;
    }
    for (sample->capacity = 16; sample->capacity < 2 * sample->row_count;)
        sample->capacity *= 2;
    EQF_ALLOC(sample->slots, sample->capacity, arena);
    return EQF_OK;
}

bool eqf_is_time_ordered(const double *times, const uint32_t *rows, size_t row_count)
{
    size_t increase_count = 0, decrease_count = 0, reset_count = 0, step_count = EQF_MIN(row_count, MAX_SAMPLED_ROWS);
    for (size_t i = 1; i < step_count; i++) {
        double current = times[rows ? rows[i] : i], previous = times[rows ? rows[i - 1] : i - 1];
        increase_count += current > previous, decrease_count += current < previous;
        reset_count += current < previous && current == times[rows ? rows[0] : 0];
    }
    size_t forward_count = EQF_MAX(increase_count, decrease_count);
    return 3 * forward_count >= step_count &&
           (4 * forward_count >= 3 * (increase_count + decrease_count) || reset_count == decrease_count) &&
           (2 * forward_count + 1 >= step_count || forward_count == increase_count + decrease_count);
}

/* Counts the increasing levels of `v`, each constant for `stride` rows; 0 unless all rows repeat that pattern. */
static size_t count_ordered_levels(const double *v, size_t row_count, size_t stride)
{
    size_t count = 1;
    while (count * stride < row_count && v[count * stride] > v[(count - 1) * stride])
        count++;
    size_t period = count * stride;
    if (row_count % period || isnan(v[0]) || memcmp(v, v + period, (row_count - period) * sizeof *v) != 0)
        return 0;
    for (size_t k = 0; stride > 1 && k < count; k++)
        if (memcmp(v + k * stride, v + k * stride + 1, (stride - 1) * sizeof *v) != 0)
            return 0;
    return count;
}

bool eqf_is_ordered_grid(size_t *shape, const eqf_roles *roles, size_t first_row, size_t row_count)
{
    size_t stride = 1;
    for (size_t a = roles->axis_count; stride && a-- > 0;)
        stride *= shape[a] = count_ordered_levels(roles->axes[a]->values + first_row, row_count, stride);
    return stride == row_count;
}

static bool is_same_run(const eqf_roles *roles, size_t i, size_t j)
{
    for (size_t k = 0; k < roles->run_key_count; k++)
        if (islessgreater(roles->run_keys[k]->values[i], roles->run_keys[k]->values[j]))
            return false;
    return true;
}

/* Whether a column changes only where time resets. */
static bool is_constant_per_segment(const row_sample *sample, const eqf_column *column)
{
    const double *t = sample->roles->axes[0]->values, *v = column->values;
    size_t increase_count = 0, decrease_count = 0;
    for (size_t row = 1; row < sample->table->row_count && (!increase_count || !decrease_count); row++)
        if (islessgreater(v[row], v[row - 1]))
            increase_count += t[row] > t[row - 1], decrease_count += t[row] < t[row - 1];
    size_t second = EQF_MIN(1, sample->table->row_count - 1);
    return t[second] < t[0] ? !decrease_count : !increase_count;
}

/* Whether a column's values recur across times, as the positions of fixed sensors do. */
static bool is_recurring_over_time(const row_sample *sample, const eqf_column *column)
{
    double run_count = count_distinct(sample, 0, NULL), level_count = count_distinct(sample, 0, column),
           time_count = count_distinct(sample, KEY_TIME, NULL) / run_count;
    size_t empty_count = 0;
    for (size_t i = 0; i < sample->row_count; i++)
        empty_count += isnan(column->values[sample->rows[i]]) != 0;
    if (level_count < 1.5 * run_count || 4 * empty_count > sample->row_count)
        return false;
    double recurrence =
        count_distinct(sample, KEY_TIME | KEY_SPACE, column) / count_distinct(sample, KEY_SPACE, column);
    if (recurrence >= FULL_GRID_FRACTION * time_count)
        return true;
    return sample->is_time_ordered ? is_constant_per_segment(sample, column) && level_count > 2 * run_count
                                   : recurrence >= fmax(SPARSE_GRID_FRACTION * time_count, 1.5);
}

static int compare_by_time(const void *a, const void *b, void *context)
{
    const eqf_roles *roles = context;
    uint32_t i = *(const uint32_t *)a, j = *(const uint32_t *)b;
    for (size_t k = 0; k <= roles->run_key_count; k++) {
        const double *v = (k < roles->run_key_count ? roles->run_keys[k] : roles->axes[0])->values;
        int order = eqf_compare_doubles(v + i, v + j);
        if (order)
            return order;
    }
    return combine_hash(1, i) < combine_hash(1, j) ? -1 : i != j; /* shuffles the rows within a snapshot */
}

/* Whether a column is serially uncorrelated over `rows`, as the positions of scattered sensors are. */
static bool is_scattered_column(const row_sample *sample, const uint32_t *rows, size_t count, const eqf_column *column)
{
    const double *v = column->values;
    double lag_squares[2] = {0}, random_squares = 0;
    size_t pair_count = 0;
    for (size_t i = 2; i < count; i++) {
        double random_step = v[rows[i]] - v[rows[combine_hash(1, (double)i) % count]],
               lag1_step = v[rows[i]] - v[rows[i - 1]], lag2_step = v[rows[i]] - v[rows[i - 2]];
        if (isnan(random_step + lag1_step + lag2_step) || !is_same_run(sample->roles, rows[i], rows[i - 2]))
            continue;
        lag_squares[0] += lag1_step * lag1_step, lag_squares[1] += lag2_step * lag2_step,
            random_squares += random_step * random_step;
        pair_count++;
    }
    /* An undersampled oscillation has large steps too, but not equal ones at lags 1 and 2. */
    return pair_count >= MIN_SCATTERED_PAIRS && random_squares > 0 &&
           fmin(lag_squares[0], lag_squares[1]) > MIN_SCATTER_RATIO * random_squares &&
           fmax(lag_squares[0], lag_squares[1]) < random_squares / MIN_SCATTER_RATIO;
}

static bool is_unassigned(const row_sample *sample, const eqf_column *column)
{
    return !sample->roles->is_assigned[column - sample->table->columns];
}

/* Sign test: of a row's two neighbors in time, is the one closer in `position` also closer in `field`? */
static bool depends_on_position(const double *field, const double *position, const uint32_t *rows, size_t count)
{
    double sum = 0, trial_count = 0;
    for (size_t i = 1; i + 1 < count; i++) {
        uint32_t before = rows[i - 1], row = rows[i], after = rows[i + 1];
        double product = (fabs(field[row] - field[before]) - fabs(field[row] - field[after])) *
                         (fabs(position[row] - position[before]) - fabs(position[row] - position[after]));
        sum += (product > 0) - (product < 0);
        trial_count += islessgreater(product, 0);
    }
    return sum > MIN_DEPENDENCE_SCORE * sqrt(trial_count);
}

/* Whether a column fills a range evenly. Quantized noise may too, but with few distinct values. */
static bool is_uniformly_distributed(const row_sample *sample, const eqf_column *column)
{
    double mean = 0, count = 0, sum_squares = 0, sum_fourth_powers = 0;
    for (size_t i = 0; i < sample->row_count; i++)
        if (!isnan(column->values[sample->rows[i]]))
            mean += (column->values[sample->rows[i]] - mean) / ++count;
    for (size_t i = 0; i < sample->row_count; i++) {
        double square = pow(column->values[sample->rows[i]] - mean, 2);
        if (!isnan(square))
            sum_squares += square, sum_fourth_powers += square * square;
    }
    return sum_fourth_powers * count < MAX_POSITION_KURTOSIS * sum_squares * sum_squares &&
           count_distinct(sample, 0, column) >= SHORT_AXIS_LEVELS * count_distinct(sample, 0, NULL);
}

/* Whether the other columns form a trajectory that ignores the scattered ones, which are then constants with noise. */
static bool is_trajectory(const row_sample *sample, const uint32_t *rows, size_t row_count, eqf_column *const *named,
                          const bool *is_scattered, size_t count)
{
    bool has_path = false;
    for (size_t k = 0; k < count; k++)
        if (is_scattered[k] && is_uniformly_distributed(sample, named[k]))
            return false;
    for (const eqf_column *c = sample->table->columns; c < sample->table->columns + sample->table->column_count; c++) {
        bool is_field = is_unassigned(sample, c);
        for (size_t f = 0; f < sample->roles->field_count; f++)
            is_field |= sample->roles->fields[f].column == c;
        for (size_t k = 0; k < count; k++)
            is_field &= !(is_scattered[k] && named[k] == c);
        if (!is_field || c->kind != EQF_CELL_NUMBER)
            continue;
        for (size_t k = 0; k < count; k++)
            if (is_scattered[k] && depends_on_position(c->values, named[k]->values, rows, row_count))
                return false;
        has_path = has_path || !is_scattered_column(sample, rows, row_count, c);
    }
    return has_path && 1.2 * count_distinct(sample, KEY_TIME, NULL) > (double)sample->row_count;
}

/* Whether a field would remain if `column` were assigned another role. */
static bool has_other_field(const row_sample *sample, const eqf_column *column)
{
    for (const eqf_column *c = sample->table->columns; c < sample->table->columns + sample->table->column_count; c++)
        if (c != column && is_unassigned(sample, c) && (c->kind == EQF_CELL_NUMBER || c->is_malformed_numeric))
            return true;
    return sample->roles->field_count && !sample->roles->fields[0].is_input;
}

static void add_axis(const row_sample *sample, eqf_column *column)
{
    sample->roles->axes[sample->roles->axis_count++] = column;
    sample->roles->is_assigned[column - sample->table->columns] = true;
}

/* The unassigned columns named x, y and z; lowercase takes precedence over uppercase. */
static size_t find_named_axes(eqf_column **out, const row_sample *sample)
{
    size_t count = 0;
    for (const char *letter = "xyz"; *letter; letter++) {
        eqf_column *found = NULL;
        for (eqf_column *c = sample->table->columns; c < sample->table->columns + sample->table->column_count; c++)
            if (is_unassigned(sample, c) && c->kind == EQF_CELL_NUMBER && eqf_parse_axis_letter(c->name) == *letter &&
                (!found || (*c->name == *letter && *found->name != *letter)))
                found = c;
        if (found)
            out[count++] = found;
    }
    return count;
}

/* Fast path: one run in row-major order over a prefix of the columns x, y and z. */
static bool try_ordered_grid(const row_sample *sample, eqf_column *const *named, size_t count)
{
    eqf_roles trial = *sample->roles;
    for (size_t k = 0; k < count; k++)
        trial.axes[trial.axis_count + k] = named[k];
    for (size_t used_count = count + 1; !trial.run_key_count && used_count-- > 0;) {
        trial.axis_count = sample->roles->axis_count + used_count;
        if (!eqf_is_ordered_grid(trial.grid_shape, &trial, 0, sample->table->row_count))
            continue;
        bool is_degenerate = used_count && !has_other_field(sample, named[used_count - 1]);
        for (size_t a = sample->roles->axis_count; a < trial.axis_count; a++)
            is_degenerate |= trial.grid_shape[a] < 2;
        if (is_degenerate ||
            (trial.axis_count > 1 && trial.grid_shape[0] < 2 && used_count == sample->table->column_count - 1))
            continue;
        for (size_t k = 0; k < used_count; k++)
            add_axis(sample, named[k]);
        memcpy(sample->roles->grid_shape, trial.grid_shape, sizeof trial.grid_shape);
        return true;
    }
    return false;
}

static eqf_status add_scattered_axes(row_sample *sample, eqf_column *const *named, size_t count, eqf_arena *arena)
{
    size_t used_count = 0;
    const double *t = sample->roles->axes[0]->values;
    EQF_NEW(uint32_t, rows, EQF_MIN(sample->table->row_count, MAX_SAMPLED_ROWS), arena);
    for (size_t row = 0; row < sample->table->row_count && used_count < MAX_SAMPLED_ROWS; row++)
        if (!isnan(t[row]))
            rows[used_count++] = (uint32_t)row;
    if (!sample->is_time_ordered)
        qsort_r(rows, used_count, sizeof *rows, compare_by_time, sample->roles);
    size_t scattered_count = 0, numeric_count = 0;
    bool is_scattered[EQF_MAX_AXES];
    for (size_t k = 0; k < count; k++)
        scattered_count += is_scattered[k] =
            is_unassigned(sample, named[k]) && is_scattered_column(sample, rows, used_count, named[k]);
    for (const eqf_column *c = sample->table->columns; c < sample->table->columns + sample->table->column_count; c++)
        numeric_count += is_unassigned(sample, c) && c->kind == EQF_CELL_NUMBER;
    /* If x, y and z are the only numeric columns, uniform times indicate undersampled states. */
    bool is_uniform_time =
        used_count > 2 && fabs(t[rows[2]] - 2 * t[rows[1]] + t[rows[0]]) < 1e-3 * fabs(t[rows[1]] - t[rows[0]]);
    if (scattered_count == numeric_count && !sample->roles->field_count &&
        (is_uniform_time || count_distinct(sample, KEY_TIME, NULL) < (double)sample->row_count))
        return EQF_OK;
    if (!scattered_count || is_trajectory(sample, rows, used_count, named, is_scattered, count))
        return EQF_OK;
    for (size_t k = 0; k < count; k++)
        if (is_scattered[k] && sample->roles->axis_count < EQF_MAX_AXES && has_other_field(sample, named[k])) {
            add_axis(sample, named[k]);
            sample->roles->grid_shape[0] = 0;
        }
    return EQF_OK;
}

static bool is_integral(const row_sample *sample, const eqf_column *column)
{
    for (size_t i = 0; i < sample->row_count; i++)
        if (column->values[sample->rows[i]] > floor(column->values[sample->rows[i]]))
            return false;
    return true;
}

/* A numeric run key that is not a label remains a field, because it may be a parameter of the equation. */
static eqf_status add_run_key(const row_sample *sample, eqf_column *column, bool is_label)
{
    sample->roles->run_keys[sample->roles->run_key_count++] = column;
    sample->roles->is_assigned[column - sample->table->columns] = is_label;
    EQF_NOTE(sample->table, "column %s tells the runs apart%s", column->header,
             is_label ? ""
                      : eqf_format(&sample->table->arena, "; if it is a position, say --space '%s'", column->name));
    return EQF_OK;
}

static eqf_status add_label_run_keys(const row_sample *sample)
{
    for (eqf_column *c = sample->table->columns; c < sample->table->columns + sample->table->column_count; c++) {
        bool is_subject = eqf_is_keyword_name(c->name, EQF_WORD_SUBJECT),
             is_text = c->kind != EQF_CELL_NUMBER && !c->is_malformed_numeric;
        if (!is_unassigned(sample, c) || sample->roles->run_key_count == EQF_MAX_RUN_KEYS ||
            !(is_text || (is_subject && is_integral(sample, c))))
            continue;
        double key_count = count_distinct(sample, KEY_TIME | KEY_SPACE, NULL),
               gain = count_distinct(sample, KEY_TIME | KEY_SPACE, c) - key_count;
        double level_count = count_distinct(sample, 0, c), row_count = (double)sample->row_count;
        bool is_run_key =
            gain >= 2 && (gain >= (row_count - key_count) / 2 || gain >= key_count / 2) && gain > row_count / 50;
        if (2 * level_count <= row_count &&
            (is_run_key ||
             (is_subject && level_count > count_distinct(sample, 0, NULL) && sample->roles->axis_count == 1)))
            EQF_TRY(add_run_key(sample, c, true));
    }
    return EQF_OK;
}

/* If samples still share a time and position, a column with any other name may be an axis or a parameter. */
static eqf_status infer_remaining_keys(const row_sample *sample, bool has_space_option, bool only_position_names)
{
    double cell_count = count_distinct(sample, KEY_TIME | KEY_SPACE, NULL);
    for (eqf_column *c = sample->table->columns;
         c < sample->table->columns + sample->table->column_count && 1.2 * cell_count < (double)sample->row_count;
         c++) {
        size_t length;
        bool is_position = eqf_find_keyword(&length, c->name, EQF_WORD_POSITION);
        if (!is_unassigned(sample, c) || c->kind != EQF_CELL_NUMBER || (only_position_names && !is_position) ||
            !has_other_field(sample, c) || count_distinct(sample, KEY_TIME | KEY_SPACE, c) < 1.2 * cell_count ||
            count_distinct(sample, KEY_TIME, NULL) < 1.5 * count_distinct(sample, 0, NULL) ||
            !is_recurring_over_time(sample, c))
            continue;
        double level_count = count_distinct(sample, 0, c) / count_distinct(sample, 0, NULL);
        bool is_axis = is_position ||
                       (level_count >= LONG_AXIS_LEVELS && !(sample->is_time_ordered && is_integral(sample, c))) ||
                       (level_count >= SHORT_AXIS_LEVELS && !sample->is_time_ordered &&
                        !is_constant_per_segment(sample, c) && !is_integral(sample, c));
        if (is_axis && !has_space_option && sample->roles->axis_count < EQF_MAX_AXES) {
            add_axis(sample, c);
            if (!is_position)
                EQF_NOTE(sample->table, "column %s was taken for a space axis; if it labels runs, say --run '%s'",
                         c->header, c->name);
        } else if (sample->roles->run_key_count < EQF_MAX_RUN_KEYS)
            EQF_TRY(add_run_key(sample, c, c->is_unnamed && is_integral(sample, c)));
        cell_count = count_distinct(sample, KEY_TIME | KEY_SPACE, NULL);
    }
    return EQF_OK;
}

eqf_status eqf_infer_structure(eqf_roles *roles, eqf_table *table, bool has_space_option)
{
    EQF_SCRATCH(scratch);
    row_sample sample = {roles, table,
                         .is_time_ordered = eqf_is_time_ordered(roles->axes[0]->values, NULL, table->row_count)};
    eqf_column *named[EQF_MAX_AXES];
    size_t count = has_space_option ? 0 : find_named_axes(named, &sample);
    bool is_ordered = try_ordered_grid(&sample, named, count);
    if (is_ordered && (roles->axis_count > 1 || !count))
        return EQF_OK;
    EQF_TRY(sample_rows(&sample, scratch));
    if (!sample.row_count)
        return EQF_FAIL(EQF_BAD_INPUT, "time column %s has no values", roles->axes[0]->header);
    for (size_t k = 0; !is_ordered && k < count; k++)
        if (has_other_field(&sample, named[k]) && is_recurring_over_time(&sample, named[k]))
            add_axis(&sample, named[k]);
    if (!is_ordered) {
        EQF_TRY(infer_remaining_keys(&sample, has_space_option, true));
        EQF_TRY(add_label_run_keys(&sample));
        EQF_TRY(infer_remaining_keys(&sample, has_space_option, false));
    }
    bool has_unique_keys =
        roles->axis_count > 1 && 1.2 * count_distinct(&sample, KEY_TIME | KEY_SPACE, NULL) > (double)sample.row_count;
    return count && !has_unique_keys ? add_scattered_axes(&sample, named, count, scratch) : EQF_OK;
}
