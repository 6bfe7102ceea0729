#include "autodiff/taylor_series.h"

#include "expr/expr.h"

static eqf_partial sort_partial(eqf_partial p)
{
    eqf_partial out = {.order = p.order};
    for (size_t i = 0; i < p.order; i++) {
        size_t k = i;
        for (; k && out.inputs[k - 1] > p.inputs[i]; k--)
            out.inputs[k] = out.inputs[k - 1];
        out.inputs[k] = p.inputs[i];
    }
    return out;
}

static eqf_partial select_subset(eqf_partial p, unsigned mask)
{
    eqf_partial out = {0};
    for (size_t i = 0; i < p.order; i++)
        if (mask >> i & 1)
            out.inputs[out.order++] = p.inputs[i];
    return out;
}

/* Whether the mask selects the first occurrences of each repeated input, so that each subset is enumerated once. */
static bool is_canonical_subset(eqf_partial p, unsigned mask)
{
    for (size_t i = 1; i < p.order; i++)
        if (p.inputs[i] == p.inputs[i - 1] && (mask >> i & 1) && !(mask >> (i - 1) & 1))
            return false;
    return true;
}

static double get_order_along(eqf_partial p, size_t input)
{
    double order = 0;
    for (size_t i = 0; i < p.order; i++)
        order += p.inputs[i] == input;
    return order;
}

size_t eqf_find_channel(const eqf_truncation *t, eqf_partial partial)
{
    partial = sort_partial(partial);
    size_t c = 0;
    while (c < t->channel_count && memcmp(&t->channels[c], &partial, sizeof partial) != 0)
        c++;
    return c;
}

static eqf_status add_channel(eqf_truncation *t, eqf_partial p, eqf_arena *arena)
{
    if (eqf_find_channel(t, p) < t->channel_count)
        return EQF_OK;
    unsigned full_mask = (1U << p.order) - 1;
    for (unsigned mask = 0; mask < full_mask; mask++)
        EQF_TRY(add_channel(t, select_subset(p, mask), arena));
    EQF_PUSH(t->channels, t->channel_count, arena, p);
    for (unsigned mask = 0; mask <= full_mask; mask++) {
        if (!is_canonical_subset(p, mask))
            continue;
        eqf_partial a = select_subset(p, mask);
        eqf_channel_pair pair = {eqf_find_channel(t, a), eqf_find_channel(t, select_subset(p, ~mask)),
                                 t->channel_count - 1,
                                 p.order ? get_order_along(a, p.inputs[0]) / get_order_along(p, p.inputs[0]) : 0};
        EQF_PUSH(t->pairs, t->pair_count, arena, pair);
    }
    return EQF_OK;
}

eqf_status eqf_create_truncation(eqf_truncation *out, const eqf_partial *requested, size_t count, eqf_arena *arena)
{
    *out = (eqf_truncation){0};
    EQF_TRY(add_channel(out, (eqf_partial){0}, arena));
    for (size_t i = 0; i < count; i++) {
        if (requested[i].order > EQF_MAX_PARTIAL_ORDER)
            return EQF_FAIL(EQF_BAD_INPUT, "derivative order %d exceeds the network maximum of %d", requested[i].order,
                            EQF_MAX_PARTIAL_ORDER);
        EQF_TRY(add_channel(out, sort_partial(requested[i]), arena));
    }
    return EQF_OK;
}

double eqf_compute_channel_factorial(const eqf_truncation *t, size_t channel)
{
    eqf_partial p = t->channels[channel];
    double factorial = 1, multiplicity = 1;
    for (size_t i = 1; i < p.order; i++) {
        multiplicity = p.inputs[i] == p.inputs[i - 1] ? multiplicity + 1 : 1;
        factorial *= multiplicity;
    }
    return factorial;
}

EQF_VECTOR_CLONES static void add_product(double *restrict out, double scale, const double *a, const double *b,
                                          size_t size)
{
    for (size_t i = 0; i < size; i++)
        out[i] += scale * a[i] * b[i];
}

void eqf_add_series_product(double *out, const double *a, const double *b, size_t size, const eqf_truncation *t)
{
    for (const eqf_channel_pair *p = t->pairs; p < t->pairs + t->pair_count; p++)
        add_product(out + p->product * size, 1, a + p->a * size, b + p->b * size, size);
}

void eqf_add_series_adjoint(double *input_adjoint, const double *output_adjoint, const double *other_factor,
                            size_t size, const eqf_truncation *t)
{
    for (const eqf_channel_pair *p = t->pairs; p < t->pairs + t->pair_count; p++)
        add_product(input_adjoint + p->a * size, 1, output_adjoint + p->product * size, other_factor + p->b * size,
                    size);
}

static void apply_function(double *out, const char *name, const double *z, size_t size)
{
    const eqf_function *function = eqf_find_function(name);
    function->apply(function, out, &z, size);
}

/* Recurrence from y' = (1 - y^2) z'. A channel's last pair is (that channel, the value). */
void eqf_compute_series_tanh(double *out, double *derivative, const double *z, size_t size, const eqf_truncation *t)
{
    memset(out + size, 0, (t->channel_count - 1) * size * sizeof(double));
    memset(derivative + size, 0, (t->channel_count - 1) * size * sizeof(double));
    apply_function(out, "tanh", z, size);
    for (size_t i = 0; i < size; i++)
        derivative[i] = 1 - out[i] * out[i];
    const eqf_channel_pair *first = t->pairs + 1;
    for (const eqf_channel_pair *p = first; p < t->pairs + t->pair_count; p++) {
        if (p->order_ratio != 0)
            add_product(out + p->product * size, p->order_ratio, z + p->a * size, derivative + p->b * size, size);
        for (; p->b == 0 && first <= p; first++)
            if (first->a <= first->b)
                add_product(derivative + p->product * size, first->a == first->b ? -1 : -2, out + first->a * size,
                            out + first->b * size, size);
    }
}

/* From sin' = cos z' and cos' = -sin z'. */
void eqf_compute_series_sine(double *out, double *derivative, const double *z, size_t size, const eqf_truncation *t)
{
    memset(out + size, 0, (t->channel_count - 1) * size * sizeof(double));
    memset(derivative + size, 0, (t->channel_count - 1) * size * sizeof(double));
    apply_function(out, "sin", z, size);
    apply_function(derivative, "cos", z, size);
    for (const eqf_channel_pair *p = t->pairs + 1; p < t->pairs + t->pair_count; p++)
        if (p->order_ratio != 0) {
            add_product(out + p->product * size, p->order_ratio, z + p->a * size, derivative + p->b * size, size);
            add_product(derivative + p->product * size, -p->order_ratio, z + p->a * size, out + p->b * size, size);
        }
}

void eqf_compute_series_exp(double *out, const double *z, size_t size, const eqf_truncation *t)
{
    memset(out + size, 0, (t->channel_count - 1) * size * sizeof(double));
    apply_function(out, "exp", z, size);
    for (const eqf_channel_pair *p = t->pairs + 1; p < t->pairs + t->pair_count; p++)
        if (p->order_ratio != 0)
            add_product(out + p->product * size, p->order_ratio, z + p->a * size, out + p->b * size, size);
}
