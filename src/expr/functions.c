/* The built-in functions: their vector kernels and derivatives. */
#include "expr/expr.h"

/* glibc's libmvec has SIMD variants of these; declaring them lets GCC use them without -ffast-math. For clang the
 * Makefile passes -fveclib. */
#if defined(__x86_64__) && !defined(__clang__)
#define DECLARE_SIMD_VARIANT(name) double name(double) __attribute__((simd("notinbranch"), const))
DECLARE_SIMD_VARIANT(sin);
DECLARE_SIMD_VARIANT(cos);
DECLARE_SIMD_VARIANT(exp);
DECLARE_SIMD_VARIANT(log);
#endif

#if defined(DECLARE_SIMD_VARIANT) && __GLIBC_PREREQ(2, 35)
DECLARE_SIMD_VARIANT(tanh);
#define VECTORIZABLE_TANH tanh
#else
#define VECTORIZABLE_TANH compute_tanh_from_exp
/* Within 4 ulp. Near 0, where 1 - exp cancels, it is the [7/6] Padé approximant. tanh(20) rounds to 1. */
static inline double compute_tanh_from_exp(double x)
{
    double magnitude = fabs(x), s = x * x, decay = exp(-2 * (magnitude > 20 ? 20 : magnitude));
    bool is_small = magnitude < 0.4;
    double numerator = is_small ? magnitude * (135135 + s * (17325 + s * (378 + s))) : 1 - decay;
    double denominator = is_small ? 135135 + s * (62370 + s * (3150 + s * 28)) : 1 + decay;
    return copysign(numerator / denominator, x);
}
#endif

static inline double sign(double x)
{
    return x > 0 ? 1 : x < 0 ? -1 : x;
}

#define KERNEL(name, scalar)                                                                                           \
    EQF_VECTOR_CLONES static void apply_##name(const eqf_function *self, double *out, const double *const *args,       \
                                               size_t count)                                                           \
    {                                                                                                                  \
        (void)self;                                                                                                    \
        const double *in = args[0];                                                                                    \
        _Pragma("omp simd") for (size_t i = 0; i < count; i++) out[i] = scalar(in[i]);                                 \
    }

/* The name, the scalar function, whether it is entire, and the derivative at x. */
#define FUNCTIONS(F)                                                                                                   \
    F(sin, sin, true, "cos(x)")                                                                                        \
    F(cos, cos, true, "-sin(x)")                                                                                       \
    F(tan, tan, false, "1 + tan(x)**2")                                                                                \
    F(asin, asin, false, "1/sqrt(1 - x**2)")                                                                           \
    F(acos, acos, false, "-1/sqrt(1 - x**2)")                                                                          \
    F(atan, atan, false, "1/(1 + x**2)")                                                                               \
    F(sinh, sinh, true, "cosh(x)")                                                                                     \
    F(cosh, cosh, true, "sinh(x)")                                                                                     \
    F(tanh, VECTORIZABLE_TANH, false, "1 - tanh(x)**2")                                                                \
    F(exp, exp, true, "exp(x)")                                                                                        \
    F(log, log, false, "1/x")                                                                                          \
    F(abs, fabs, false, "sign(x)")                                                                                     \
    F(sign, sign, false, "0")                                                                                          \
    F(erf, erf, true, "2*exp(-x**2)/sqrt(pi)")

#define DEFINE_KERNEL(name, scalar, is_entire, derivative) KERNEL(name, scalar)
FUNCTIONS(DEFINE_KERNEL)

static const eqf_expr *instantiate_derivative(const eqf_expr *call, size_t argument, eqf_arena *arena)
{
    const eqf_expr *formula;
    if (eqf_parse_expr(&formula, call->function->context, arena) != EQF_OK)
        return eqf_number(NAN, arena);
    return eqf_substitute_symbols(formula, (const char *[]){"x"}, &call->args[argument], 1, arena);
}

/* Unlike fmin and fmax, these propagate NaN. */
#define EXTREMUM_KERNEL(name, comparison)                                                                              \
    EQF_VECTOR_CLONES static void apply_##name(const eqf_function *self, double *out, const double *const *args,       \
                                               size_t count)                                                           \
    {                                                                                                                  \
        (void)self;                                                                                                    \
        const double *a = args[0], *b = args[1];                                                                       \
        _Pragma("omp simd") for (size_t i = 0; i < count; i++) out[i] =                                                \
            a[i] comparison b[i] || isnan(a[i]) ? a[i] : b[i];                                                         \
    }
EXTREMUM_KERNEL(min, <)
EXTREMUM_KERNEL(max, >)

/* 1 where `argument` is selected, 0 where the other is, and 1/2 at a tie. */
static const eqf_expr *differentiate_extremum(const eqf_expr *call, size_t argument, eqf_arena *arena)
{
    const eqf_expr *order = eqf_call_builtin("sign", eqf_sub(call->args[0], call->args[1], arena), arena);
    bool is_increasing = !strcmp(call->function->name, "Max") == (argument == 0);
    return eqf_add(eqf_number(0.5, arena), eqf_scale(is_increasing ? 0.5 : -0.5, order, arena), arena);
}

static void apply_undefined(const eqf_function *self, double *out, const double *const *args, size_t count)
{
    (void)self, (void)args;
    for (size_t i = 0; i < count; i++)
        out[i] = NAN;
}

static const eqf_expr *differentiate_undefined(const eqf_expr *call, size_t argument, eqf_arena *arena)
{
    (void)call, (void)argument;
    return eqf_number(NAN, arena);
}

const eqf_function eqf_delay_function = {"delay", 2, apply_undefined, differentiate_undefined, false, NULL};
const eqf_function eqf_neighbors_function = {"neighbors", 1, apply_undefined, differentiate_undefined, false, NULL};

#define DEFINE_DESCRIPTOR(name, scalar, is_entire, derivative)                                                         \
    {#name, 1, apply_##name, instantiate_derivative, is_entire, derivative},
static const eqf_function functions[] = {{"Min", 2, apply_min, differentiate_extremum, false, NULL},
                                         {"Max", 2, apply_max, differentiate_extremum, false, NULL},
                                         FUNCTIONS(DEFINE_DESCRIPTOR)};

const eqf_function *eqf_find_function(const char *name)
{
    for (size_t i = 0; i < EQF_COUNT(functions); i++)
        if (*functions[i].name == *name && !strcmp(functions[i].name, name)) /* networks call this for each layer */
            return &functions[i];
    return NULL;
}
