#include "expr/spline.h"

#include <gsl/gsl_sf_gamma.h>

/* The basis functions that are nonzero on a span, and the derivative orders that are not identically zero. */
enum { ORDER_COUNT = EQF_COEFFICIENT_DEGREE + 1, MAX_LOCAL_COUNT = ORDER_COUNT * ORDER_COUNT };

static size_t count_basis_functions(const eqf_spline *spline, size_t axis)
{
    return axis < spline->axis_count ? spline->axes[axis].span_count + EQF_COEFFICIENT_DEGREE : 1;
}

eqf_status eqf_initialize_spline(eqf_spline *spline, eqf_arena *arena)
{
    for (size_t a = 0; a < spline->axis_count; a++) {
        eqf_spline_axis axis = spline->axes[a];
        EQF_NEW(double, breakpoints, axis.span_count + 1, arena);
        for (size_t i = 0; i <= axis.span_count; i++)
            breakpoints[i] = axis.low + (axis.high - axis.low) * (double)i / (double)axis.span_count;
        EQF_TRY(
            eqf_create_spline_basis(&spline->bases[a], breakpoints, axis.span_count, EQF_COEFFICIENT_DEGREE, arena));
    }
    spline->coefficient_count = count_basis_functions(spline, 0) * count_basis_functions(spline, 1);
    spline->covariance = (eqf_matrix){0};
    EQF_ALLOC(spline->coefficients, spline->coefficient_count, arena);
    return EQF_OK;
}

/* Returns the span of x, and writes its position there, in [0, 1]. NaN propagates to the position. */
static inline size_t locate_span(double *position, eqf_spline_axis axis, double x)
{
    double span_count = (double)axis.span_count, scaled = (x - axis.low) * (span_count / (axis.high - axis.low));
    scaled = scaled < 0 ? 0 : scaled > span_count ? span_count : scaled;
    size_t span = scaled < span_count ? (size_t)scaled : axis.span_count - 1;
    *position = scaled - (double)span;
    return span;
}

static inline bool is_derivative_zero(eqf_spline_axis axis, size_t order, double x)
{
    return order && (x < axis.low || x > axis.high);
}

/* Returns the index of the first of the ORDER_COUNT basis functions that it evaluates. */
static size_t evaluate_axis(double *out, const eqf_spline *spline, size_t a, size_t order, double x)
{
    eqf_spline_axis axis = spline->axes[a];
    size_t span = locate_span(&(double){0}, axis, x);
    eqf_evaluate_spline_basis(out, &spline->bases[a], span,
                              x < axis.low    ? axis.low
                              : x > axis.high ? axis.high
                                              : x,
                              (int)order);
    if (is_derivative_zero(axis, order, x))
        memset(out, 0, ORDER_COUNT * sizeof *out);
    return span;
}

/* The basis functions that are nonzero at `point`. Returns their count. */
static size_t evaluate_local_basis(double *values, size_t *indices, const eqf_spline *spline, const size_t *orders,
                                   const double *point)
{
    double factors[EQF_MAX_SPLINE_AXES][ORDER_COUNT] = {{1}, {1}};
    size_t first[EQF_MAX_SPLINE_AXES] = {0}, count = 0, stride = count_basis_functions(spline, 1);
    for (size_t a = 0; a < EQF_MIN(spline->axis_count, EQF_MAX_SPLINE_AXES); a++)
        first[a] = evaluate_axis(factors[a], spline, a, orders[a], point[a]);
    for (size_t i = 0; i < ORDER_COUNT; i++)
        for (size_t j = 0; j < EQF_MIN(stride, ORDER_COUNT); j++, count++)
            values[count] = factors[0][i] * factors[1][j], indices[count] = (first[0] + i) * stride + first[1] + j;
    return count;
}

static double evaluate_derivative(double *standard_error, const eqf_spline *spline, const size_t *orders,
                                  const double *point)
{
    double values[MAX_LOCAL_COUNT], sum = 0, variance = 0;
    size_t indices[MAX_LOCAL_COUNT], count = evaluate_local_basis(values, indices, spline, orders, point);
    for (size_t i = 0; i < count; i++)
        sum += values[i] * spline->coefficients[indices[i]];
    if (!standard_error)
        return sum;
    for (size_t i = 0; spline->covariance.data && i < count; i++)
        for (size_t j = 0; j < count; j++)
            variance += values[i] * values[j] * EQF_AT(spline->covariance, indices[i], indices[j]);
    *standard_error = spline->covariance.data ? sqrt(fabs(variance)) : NAN;
    return sum;
}

eqf_status eqf_sample_spline(eqf_spline_samples *out, const eqf_spline *spline, size_t points_per_axis,
                             eqf_arena *arena)
{
    size_t count = points_per_axis * (spline->axis_count > 1 ? points_per_axis : 1);
    EQF_NEW(double, storage, 4 * count, arena);
    *out = (eqf_spline_samples){{storage, storage + count}, storage + 2 * count, storage + 3 * count, count};
    for (size_t i = 0; i < count; i++) {
        double point[EQF_MAX_SPLINE_AXES] = {0};
        for (size_t a = 0, index = i; a < EQF_MAX_SPLINE_AXES; a++, index /= points_per_axis) {
            double fraction = (double)(index % points_per_axis) / (double)(points_per_axis - 1);
            point[a] = out->coordinates[a][i] = (1 - fraction) * spline->axes[a].low + fraction * spline->axes[a].high;
        }
        out->values[i] =
            evaluate_derivative(&out->standard_errors[i], spline, (const size_t[EQF_MAX_SPLINE_AXES]){0}, point);
    }
    return EQF_OK;
}

/* Multiplies `out` by a derivative of basis function `index` of one axis. */
static void multiply_by_basis_function(double *out, const eqf_spline *spline, size_t a, size_t index, size_t order,
                                       const double *points, size_t count)
{
    eqf_spline_axis axis = spline->axes[a];
    double polynomials[ORDER_COUNT + 1][ORDER_COUNT] = {{0}}; /* on span index - k; the last is zero */
    for (size_t k = 0; k < ORDER_COUNT; k++)
        if (index - k < axis.span_count)
            eqf_get_spline_polynomial(polynomials[k], &spline->bases[a], index - k, k, (int)order);
    for (size_t i = 0; i < count; i++) {
        double position, value = 0;
        size_t k = index - locate_span(&position, axis, points[i]);
        k = k < ORDER_COUNT && !is_derivative_zero(axis, order, points[i]) ? k : ORDER_COUNT;
        for (size_t power = ORDER_COUNT; power-- > 0;)
            value = value * position + polynomials[k][power];
        out[i] *= value;
    }
}

void eqf_tabulate_spline_basis(eqf_matrix out, const eqf_spline *spline, size_t axis, size_t order,
                               const double *points)
{
    for (size_t index = 0; index < out.row_count; index++) {
        for (size_t i = 0; i < out.column_count; i++)
            EQF_AT(out, index, i) = 1;
        multiply_by_basis_function(eqf_get_row(out, index), spline, axis, index, order, points, out.column_count);
    }
}

/* `out` may alias an argument, so a basis function is evaluated in blocks. */
static void apply_spline(const eqf_function *self, double *out, const double *const *args, size_t count)
{
    enum { BLOCK_SIZE = 256 };
    const eqf_spline_function *f = self->context;
    size_t stride = count_basis_functions(f->spline, 1), indices[] = {f->basis_index / stride, f->basis_index % stride};
    for (size_t i = 0; !f->is_basis_function && i < count; i++)
        out[i] =
            evaluate_derivative(NULL, f->spline, f->orders, (const double[]){args[0][i], args[self->arity - 1][i]});
    for (size_t first = 0; f->is_basis_function && first < count; first += BLOCK_SIZE) {
        double block[BLOCK_SIZE];
        size_t size = EQF_MIN(count - first, BLOCK_SIZE);
        for (size_t i = 0; i < size; i++)
            block[i] = 1;
        for (size_t a = 0; a < EQF_MIN(self->arity, EQF_MAX_SPLINE_AXES); a++)
            multiply_by_basis_function(block, f->spline, a, indices[a], f->orders[a], args[a] + first, size);
        memcpy(out + first, block, size * sizeof *out);
    }
}

/* The derivatives of a function form one array, in which the first axis' order varies fastest. */
static size_t get_derivative_index(const size_t *orders)
{
    return orders[0] + ORDER_COUNT * orders[1];
}

static size_t count_derivatives(const eqf_spline *spline)
{
    return spline->axis_count > 1 ? MAX_LOCAL_COUNT : ORDER_COUNT;
}

const eqf_function *eqf_get_spline_derivative(const eqf_spline_function *function, const size_t *orders)
{
    return &(function - get_derivative_index(function->orders))[get_derivative_index(orders)].function;
}

const eqf_function *eqf_find_spline_function(const void *splines, const char *name)
{
    const eqf_spline_list *list = splines;
    for (size_t k = 0; k < list->count; k++)
        for (size_t i = 0; i < count_derivatives(list->items[k]->spline); i++)
            if (!strcmp(list->items[k][i].function.name, name))
                return &list->items[k][i].function;
    return NULL;
}

static const eqf_expr *differentiate_spline(const eqf_expr *call, size_t argument, eqf_arena *arena)
{
    const eqf_spline_function *f = call->function->context;
    size_t orders[] = {f->orders[0] + (argument == 0), f->orders[1] + (argument == 1)};
    return EQF_MAX(orders[0], orders[1]) < ORDER_COUNT
               ? eqf_call(eqf_get_spline_derivative(f, orders), call->args, arena)
               : eqf_number(0, arena);
}

static eqf_status create_derivatives(const eqf_spline_function **out, eqf_spline_function prototype, const char *name,
                                     eqf_arena *arena)
{
    const eqf_spline *spline = prototype.spline;
    EQF_NEW(eqf_spline_function, functions, count_derivatives(spline), arena);
    for (size_t i = 0; i < count_derivatives(spline); i++) {
        char suffix[2 * ORDER_COUNT] = {0};
        size_t *orders = functions[i].orders;
        functions[i] = prototype;
        orders[0] = i % ORDER_COUNT, orders[1] = i / ORDER_COUNT;
        memset(suffix, spline->axes[0].name, orders[0]);
        memset(suffix + orders[0], spline->axes[1].name, orders[1]);
        functions[i].function = (eqf_function){eqf_format(arena, "%s%s%s", name, i ? "_" : "", suffix),
                                               spline->axis_count,
                                               apply_spline,
                                               differentiate_spline,
                                               false,
                                               &functions[i]};
    }
    *out = functions;
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_create_spline_function(const eqf_spline_function **out, const eqf_spline *spline, eqf_arena *arena)
{
    return create_derivatives(out, (eqf_spline_function){.spline = spline}, spline->name, arena);
}

eqf_status eqf_create_basis_function(const eqf_spline_function **out, const eqf_spline *spline, size_t basis_index,
                                     eqf_arena *arena)
{
    return create_derivatives(
        out, (eqf_spline_function){.spline = spline, .is_basis_function = true, .basis_index = basis_index},
        eqf_format(arena, "%s[%zu]", spline->name, basis_index), arena);
}

const eqf_expr *eqf_call_spline(const eqf_spline_function *function, eqf_arena *arena)
{
    const eqf_expr *args[EQF_MAX_SPLINE_AXES];
    for (size_t a = 0; a < function->spline->axis_count; a++)
        args[a] = eqf_symbol(eqf_format(arena, "%c", function->spline->axes[a].name), arena);
    return eqf_call(&function->function, args, arena);
}

const eqf_spline_function *eqf_get_spline_function(const eqf_expr *e)
{
    return e->function && e->function->apply == apply_spline ? e->function->context : NULL;
}

const eqf_expr *eqf_find_spline_call(const eqf_expr *e)
{
    if (eqf_get_spline_function(e))
        return e;
    const eqf_expr *call = NULL;
    for (size_t i = 0; !call && i < e->count; i++)
        call = eqf_find_spline_call(e->args[i]);
    return call;
}

/* Coefficient `power` of the polynomial of basis function `index` on `span`, in the span's local coordinate. */
static double get_taylor_coefficient(const eqf_spline_basis *basis, size_t index, size_t span, size_t power)
{
    double polynomial[ORDER_COUNT] = {0};
    if (index - span < ORDER_COUNT)
        eqf_get_spline_polynomial(polynomial, basis, span, index - span, 0);
    return polynomial[power];
}

/* Truncated power p of an axis is the monomial of degree p for p < ORDER_COUNT. Each later one starts at the next
 * interior knot. Entry (p, i) of `conversion` is its coefficient in basis function i. */
static eqf_status list_truncated_powers(const eqf_expr ***powers, eqf_matrix *conversion, const eqf_expr *call,
                                        size_t a, eqf_arena *arena)
{
    const eqf_spline_function *f = call->function->context;
    size_t count = count_basis_functions(f->spline, a), order = f->orders[a];
    EQF_TRY(eqf_create_matrix(conversion, count, count, arena));
    EQF_ALLOC(*powers, count, arena);
    (*powers)[0] = eqf_number(1, arena), conversion->data[0] = 1;
    if (a >= f->spline->axis_count)
        return EQF_OK;
    const eqf_spline_basis *basis = &f->spline->bases[a];
    const eqf_spline_axis axis = f->spline->axes[a];
    const eqf_expr *x = call->args[a], *high = eqf_number(axis.high, arena), *one = eqf_number(1, arena),
                   *capped = eqf_call(eqf_find_function("Min"), (const eqf_expr *[]){x, high}, arena), *indicator = one,
                   *margins[] = {eqf_sub(x, eqf_number(axis.low, arena), arena), eqf_sub(high, x, arena)};
    for (size_t side = 0; order && side < 2; side++) {
        const eqf_expr *step[] = {eqf_add(one, eqf_call_builtin("sign", margins[side], arena), arena), one};
        indicator = eqf_mul(indicator, eqf_call(eqf_find_function("Min"), step, arena), arena);
    }
    for (size_t p = 0; p < count; p++) {
        size_t degree = EQF_MIN(p, EQF_COEFFICIENT_DEGREE), span = p - degree;
        const eqf_expr *args[] = {eqf_sub(capped, eqf_number(basis->breakpoints[span], arena), arena),
                                  eqf_number(0, arena)},
                       *ramp = eqf_call(eqf_find_function("Max"), args, arena);
        double scale = degree < order ? 0
                                      : pow((double)axis.span_count / (axis.high - axis.low), (double)degree) *
                                            gsl_sf_fact((unsigned)degree) / gsl_sf_fact((unsigned)(degree - order));
        (*powers)[p] = eqf_mul(indicator,
                               degree > order ? eqf_pow_number(ramp, (double)(degree - order), arena)
                               : span         ? eqf_call_builtin("sign", ramp, arena)
                                              : one,
                               arena);
        for (size_t i = 0; i < count; i++)
            EQF_AT(*conversion, p, i) = scale * (get_taylor_coefficient(basis, i, span, degree) -
                                                 (span ? get_taylor_coefficient(basis, i, span - 1, degree) : 0));
    }
    return EQF_OK;
}

static eqf_status expand_call(const eqf_expr **out, const eqf_expr *call, eqf_arena *arena)
{
    const eqf_expr **powers[EQF_MAX_SPLINE_AXES];
    eqf_matrix conversions[EQF_MAX_SPLINE_AXES];
    for (size_t a = 0; a < EQF_MAX_SPLINE_AXES; a++)
        EQF_TRY(list_truncated_powers(&powers[a], &conversions[a], call, a, arena));
    size_t row_count = conversions[0].row_count, column_count = conversions[1].row_count;
    EQF_NEW_MATRIX(half, row_count, column_count, arena);
    eqf_multiply_matrices(half, 1, conversions[0], EQF_NO_TRANSPOSE,
                          eqf_view_matrix(eqf_get_spline_function(call)->spline->coefficients, row_count, column_count),
                          EQF_NO_TRANSPOSE, 0);
    *out = eqf_number(0, arena);
    for (size_t p = 0; p < row_count; p++) {
        const eqf_expr *sum = eqf_number(0, arena);
        for (size_t q = 0; q < column_count; q++)
            sum = eqf_add(sum,
                          eqf_scale(eqf_dot(eqf_get_row(half, p), eqf_get_row(conversions[1], q), column_count),
                                    powers[1][q], arena),
                          arena);
        *out = eqf_add(*out, eqf_mul(powers[0][p], sum, arena), arena);
    }
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_expand_splines(const eqf_expr **out, const eqf_expr *e, eqf_arena *arena)
{
    EQF_NEW(const eqf_expr *, args, e->count, arena);
    bool is_changed = false;
    for (size_t i = 0; i < e->count; i++) {
        EQF_TRY(eqf_expand_splines(&args[i], e->args[i], arena));
        is_changed |= args[i] != e->args[i];
    }
    *out = is_changed ? eqf_rebuild_expr(e, args, arena) : e;
    return eqf_get_spline_function(*out) ? expand_call(out, *out, arena) : EQF_OK;
}
