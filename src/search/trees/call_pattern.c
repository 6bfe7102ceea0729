#include "search/trees/call_pattern.h"

/* By the number of free constants. */
static const size_t GUESS_COUNTS[] = {1, 8, 24, 48, 48};
/* Sums of two are formed of the shortest summands: one more for each so many columns of the library. */
enum { COLUMNS_PER_PAIRED_SUMMAND = 500 };
/* Extensions reach a sum from its first summand, so sums enter the library later than their length says. */
static const double SECOND_SUMMAND_LENGTH = 1.5;

static size_t count_free_constants(const eqf_call_pattern *p)
{
    size_t count = (isnan(p->offset) != 0) + p->is_shifted + p->has_exponent + (p->op && isnan(p->op->exponent));
    for (size_t i = 0; i < p->summand_count; i++)
        count += isnan(p->coefficients[i]) != 0;
    return count;
}

static eqf_status add_pattern(eqf_call_pattern_list *list, eqf_call_pattern p, const eqf_grammar *grammar,
                              eqf_arena *arena)
{
    p.guess_count = GUESS_COUNTS[count_free_constants(&p)];
    p.length = log((double)p.guess_count) + (p.op ? p.op->length - log(grammar->operator_call) : 0);
    for (size_t i = 0; i < p.summand_count; i++)
        p.length += p.summands[i]->length - (i ? log(grammar->next_term) - SECOND_SUMMAND_LENGTH : 0) +
                    (isnan(p.coefficients[i]) ? -log(grammar->inner_constant) : log(fabs(p.coefficients[i])));
    /* A mutation cannot reach a denominator such as c + cos(u) gradually, so it enters the library early. */
    if (p.op && p.op->exponent == -1 && p.offset != 0 && p.summand_count == 1 && !p.is_saturating &&
        p.coefficients[0] > 0)
        p.length -= p.summands[0]->length / 3;
    if (p.offset != 0 || p.is_shifted) /* either order of the summands spells the sum */
        p.length -= log(2 * grammar->next_term * grammar->inner_offset);
    p.length = p.op ? p.length + p.is_shifted + p.is_mirrored + p.has_exponent
                    : p.length / 2; /* a plain product costs least to try */
    EQF_PUSH(list->items, list->count, arena, p);
    return EQF_OK;
}

/* The ways to fill in the coefficients and the offset that the operator's symmetries leave distinct. */
static eqf_status add_pattern_variants(eqf_call_pattern_list *list, eqf_call_pattern p, const eqf_grammar *grammar,
                                       eqf_arena *arena)
{
    unsigned traits = p.op->traits;
    bool is_homogeneous = traits & EQF_OPERATOR_HOMOGENEOUS, is_single = p.summand_count == 1;
    int max_integer = traits & EQF_OPERATOR_PERIODIC ? 2 : 1, min_integer = traits & EQF_OPERATOR_PARITY ? 1 : -1;
    p.coefficients[1] = NAN;
    for (int sign = 1; sign >= (is_homogeneous ? min_integer : 1); sign -= 2) {
        p.coefficients[0] = is_homogeneous ? (double)sign : NAN;
        p.offset = 0;
        if (is_homogeneous ? !is_single && sign > 0
                           : !(is_single && traits & EQF_OPERATOR_UNIT_OFFSET && p.summands[0]->e->kind == EQF_POWER))
            EQF_TRY(add_pattern(list, p, grammar, arena));
        p.offset = traits & EQF_OPERATOR_UNIT_OFFSET ? 1 : NAN;
        if (!(traits & EQF_OPERATOR_NO_OFFSET))
            EQF_TRY(add_pattern(list, p, grammar, arena));
        eqf_call_pattern variant = p;
        variant.is_saturating = p.op->exponent == -1 && sign > 0;
        variant.is_shifted = is_single && traits == EQF_OPERATOR_NO_OFFSET && p.summands[0]->e->kind == EQF_SYMBOL;
        variant.offset = variant.is_shifted ? 0 : p.offset;
        variant.is_mirrored = is_single && traits & EQF_OPERATOR_NONSMOOTH && p.summands[0]->e->kind == EQF_SYMBOL;
        if (variant.is_saturating || variant.is_shifted || variant.is_mirrored)
            EQF_TRY(add_pattern(list, variant, grammar, arena));
        variant.has_exponent =
            variant.is_saturating && is_single && p.summands[0]->e->kind == EQF_SYMBOL && p.summands[0]->min > 0;
        for (int i = 0; i < 2 && variant.has_exponent; i++, variant.is_saturating = false)
            EQF_TRY(add_pattern(list, variant, grammar, arena));
    }
    p.offset = 0;
    for (int first = is_homogeneous ? 1 : min_integer; first <= max_integer; first++)
        for (int second = -max_integer; second <= (is_single ? -max_integer : max_integer); second++) {
            p.coefficients[0] = first, p.coefficients[1] = second;
            if (first && second)
                EQF_TRY(add_pattern(list, p, grammar, arena));
        }
    return EQF_OK;
}

eqf_status eqf_list_call_patterns(eqf_call_pattern_list *out, size_t column_count, const eqf_search_space *space,
                                  eqf_arena *arena)
{
    const eqf_simple_term *summands = space->summands.items;
    size_t paired_count = space->problem->variable_count + column_count / COLUMNS_PER_PAIRED_SUMMAND;
    *out = (eqf_call_pattern_list){0};
    for (size_t i = 0; i < space->summands.count; i++) {
        EQF_TRY(
            add_pattern(out, (eqf_call_pattern){NULL, {summands + i}, {1}, .summand_count = 1}, space->grammar, arena));
        for (const eqf_tree_operator *op = space->operators.items; op < space->operators.items + space->operators.count;
             op++)
            for (size_t j = i < paired_count ? 0 : i; j <= i; j++)
                EQF_TRY(add_pattern_variants(
                    out, (eqf_call_pattern){op, {summands + j, summands + i}, .summand_count = j < i ? 2 : 1},
                    space->grammar, arena));
    }
    return EQF_OK;
}

static const eqf_expr *create_constant(double value, size_t *count, eqf_arena *arena)
{
    return isnan(value) ? eqf_symbol(eqf_tree_constant_names[(*count)++], arena) : eqf_number(value, arena);
}

const eqf_expr *eqf_build_pattern_call(const eqf_call_pattern *p, eqf_arena *arena)
{
    size_t count = 0;
    const eqf_expr *argument = eqf_number(0, arena), *first = p->summands[0]->e;
    if (p->has_exponent)
        first = eqf_pow(first, create_constant(NAN, &count, arena), arena);
    for (size_t i = 0; i < p->summand_count; i++) {
        const eqf_expr *coefficient = create_constant(p->coefficients[i], &count, arena),
                       *summand = i ? p->summands[i]->e : first;
        if (p->is_shifted)
            summand = eqf_pow_number(eqf_add(create_constant(NAN, &count, arena), summand, arena), -1, arena);
        argument = eqf_add(argument, eqf_mul(coefficient, summand, arena), arena);
    }
    const eqf_expr *offset = create_constant(p->offset, &count, arena);
    if (p->is_mirrored)
        return eqf_sub(eqf_apply_tree_operator(p->op, eqf_add(argument, offset, arena), NULL, arena),
                       eqf_apply_tree_operator(p->op, eqf_sub(argument, offset, arena), NULL, arena), arena);
    argument = eqf_add(argument, offset, arena);
    if (!p->op)
        return argument;
    const eqf_expr *call = eqf_apply_tree_operator(p->op, argument, create_constant(NAN, &count, arena), arena);
    return p->is_saturating ? eqf_mul(first, call, arena) : call;
}

/* A Hammersley point set in the unit cube. */
static double get_coordinate(size_t dimension, size_t index, size_t count)
{
    static const size_t bases[] = {0, 2, 3, 5};
    double value = 0.5 / (double)count, weight = 1;
    if (!dimension)
        return value + (double)index / (double)count;
    for (; index; index /= bases[dimension])
        value += (weight /= (double)bases[dimension]) * (double)(index % bases[dimension]);
    return fmin(value, 1);
}

static double interpolate_geometrically(double low, double high, double fraction)
{
    return low * pow(high / low, fraction);
}

/* A coefficient at which the summand changes the argument by about as much as the operator, or the leading summand,
 * resolves. `fraction` is uniform in (0, 1). */
static double guess_coefficient(const eqf_call_pattern *p, size_t index, double fraction)
{
    unsigned traits = p->op->traits;
    const eqf_simple_term *summand = p->summands[index];
    bool is_homogeneous = traits & EQF_OPERATOR_HOMOGENEOUS;
    double negative_fraction = !index && traits & EQF_OPERATOR_PARITY                 ? 0
                               : is_homogeneous && !(traits & EQF_OPERATOR_NONSMOOTH) ? 0.2
                               : traits & EQF_OPERATOR_UNIT_OFFSET                    ? 0.2
                                                                                      : 0.5;
    double sign = fraction < negative_fraction ? -1 : 1;
    fraction = sign < 0 ? fraction / negative_fraction : (fraction - negative_fraction) / (1 - negative_fraction);
    double magnitude =
        is_homogeneous ? p->coefficients[0] * p->summands[0]->stddev * interpolate_geometrically(0.2, 5, fraction)
        : traits & EQF_OPERATOR_PERIODIC
            ? 0.3 + (p->summand_count > 1 ? 2.7 : 4.5) * fraction
            : interpolate_geometrically(0.25, 8 * fmax(summand->stddev / summand->quantile_range, 1), fraction);
    return sign * magnitude / summand->stddev;
}

/* An offset that puts the operator's feature inside the argument's range, or its singularity outside. */
static double guess_offset(const eqf_call_pattern *p, const double *coefficients, double fraction, size_t point_count)
{
    const double *first = p->summands[0]->values, *second = p->summands[p->summand_count - 1]->values;
    double low = INFINITY, high = -INFINITY;
    if (p->op->traits & EQF_OPERATOR_PERIODIC)
        return M_PI * (fraction - 0.5);
#pragma omp simd reduction(min : low) reduction(max : high)
    for (size_t i = 0; i < point_count; i++) {
        double value = coefficients[0] * first[i] + coefficients[1] * second[i];
        low = value < low ? value : low, high = value > high ? value : high;
    }
    if (p->op->traits & EQF_OPERATOR_HOMOGENEOUS && !(p->op->traits & EQF_OPERATOR_NONSMOOTH))
        return (high - low) * interpolate_geometrically(0.004, 6, fraction) - low;
    return -low - (high - low) * (0.1 + 0.8 * fraction);
}

void eqf_guess_pattern_constants(double *constants, const eqf_call_pattern *p, size_t guess_index, size_t point_count)
{
    const double min_exponent = -2.2, max_exponent = 3.6;
    double coefficients[2] = {0};
    size_t count = 0;
    if (p->has_exponent) { /* the offset puts the midpoint inside the summand's range */
        const eqf_simple_term *summand = p->summands[0];
        double fraction = interpolate_geometrically(0.1, 0.9, get_coordinate(0, guess_index, p->guess_count));
        constants[0] = interpolate_geometrically(1.3, 10, get_coordinate(1, guess_index, p->guess_count));
        constants[1] = pow(summand->min + fraction * (summand->max - summand->min), constants[0]);
        return;
    }
    for (size_t i = 0; i < p->summand_count; i++) {
        coefficients[i] = p->coefficients[i];
        if (isnan(coefficients[i])) {
            coefficients[i] = guess_coefficient(p, i, get_coordinate(count, guess_index, p->guess_count));
            constants[count++] = coefficients[i];
        }
    }
    if (p->is_shifted) { /* the coefficient is rescaled by the reciprocal's mean slope */
        const eqf_simple_term *summand = p->summands[0];
        double range = summand->max - summand->min,
               distance = range * interpolate_geometrically(0.1, 3, get_coordinate(1, guess_index, p->guess_count));
        constants[0] *= distance * (distance + range), constants[1] = distance - summand->min;
    }
    if (isnan(p->offset)) {
        constants[count] =
            guess_offset(p, coefficients, get_coordinate(count, guess_index, p->guess_count), point_count);
        count++;
    }
    if (p->op && isnan(p->op->exponent))
        constants[count] =
            min_exponent + (max_exponent - min_exponent) * get_coordinate(count, guess_index, p->guess_count);
}
