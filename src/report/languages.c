/* Python, C, Julia and MATLAB. */
#include "report/codegen.h"

#include <ctype.h>

/* Maximum expression width, for lines of about 100 columns. */
enum { LINE_WIDTH = 84 };

#define FUNCTION_NAMES "sin cos tan asin acos atan sinh cosh tanh exp log abs sign erf sqrt min max "
#define ARITHMETIC .plus = " + ", .minus = " - ", .negative = "-", .parentheses = "(%s)"

/* Integer literals would cause integer division in C, and could overflow in NumPy and Julia. */
static const char *format_real_literal(const char *text, eqf_arena *arena)
{
    return strpbrk(text, ".e") ? text : eqf_format(arena, "%s.0", text);
}

static const char *format_plain_call(const char *function, const char *argument, eqf_arena *arena)
{
    return eqf_format(arena, "%c%s(%s)", tolower(*function), function + 1, argument);
}

/* Joins `prefix` and each argument, printed with `format`, with commas. */
static const char *join_arguments(const char *prefix, const eqf_argument *arguments, size_t argument_count,
                                  const char *format, eqf_arena *arena)
{
    const char *list = prefix;
    for (size_t i = 0; i < argument_count; i++)
        list = eqf_format(arena, "%s%s%s", list, *list ? ", " : "", eqf_format(arena, format, arguments[i].name));
    return list;
}

static const char *format_parameters(const eqf_routine *routine, eqf_arena *arena)
{
    return join_arguments(routine->has_history ? "t, state, history"
                          : routine->has_state ? "t, state"
                                               : "",
                          routine->arguments, routine->argument_count, "%s", arena);
}

static void print_documentation(FILE *out, const eqf_routine *routine, const char *comment_prefix)
{
    for (size_t i = 0; i < routine->documentation.count; i++)
        fprintf(out, "%s %s\n", comment_prefix, routine->documentation.items[i]);
}

/* `format` takes a name and its index in the state vector, counted from `index_base`. */
static void print_state_unpacking(FILE *out, const eqf_routine *routine, const char *format, size_t index_base,
                                  bool includes_unused)
{
    for (size_t i = 0; i < routine->state_count; i++)
        if (includes_unused || routine->state[i].is_used)
            fprintf(out, format, routine->state[i].name, i + index_base);
}

/* Defines the states, the delayed values and the inputs. `history_format` takes a name, a time and a state index. */
static void print_local_variables(FILE *out, const eqf_routine *routine, const char *state_format,
                                  const char *history_format, const char *terminator, size_t index_base,
                                  bool includes_unused)
{
    print_state_unpacking(out, routine, state_format, index_base, includes_unused);
    for (size_t i = 0; i < routine->delay_count; i++) {
        const eqf_delayed_value *delay = &routine->delays[i];
        if (!includes_unused && !delay->is_used)
            continue;
        if (delay->input)
            fprintf(out, "    %s = %s(%s)%s\n", delay->name, delay->input, delay->time, terminator);
        else
            fprintf(out, history_format, delay->name, delay->time, delay->state_index + index_base);
    }
    for (const eqf_argument *a = routine->arguments; a < routine->arguments + routine->argument_count; a++)
        if (a->is_input && (includes_unused || a->is_used))
            fprintf(out, "    %s = %s(t)%s\n", a->name, a->name, terminator);
}

static const char *format_numpy_call(const char *function, const char *argument, eqf_arena *arena)
{
    if (*function == 'M')
        return eqf_format(arena, "np.m%simum(%s)", function + 1, argument);
    bool is_inverse = *function == 'a' && strcmp(function, "abs") != 0;
    return eqf_format(arena, "%s%s(%s)",
                      is_inverse                ? "np.arc"
                      : strcmp(function, "erf") ? "np."
                                                : "",
                      function + is_inverse, argument);
}

static void print_python_imports(FILE *out, bool needs_erf)
{
    fprintf(out, "\nimport numpy as np\n%s", needs_erf ? "from scipy.special import erf\n" : "");
}

static void print_python(FILE *out, const eqf_routine *routines, size_t routine_count, eqf_arena *arena)
{
    for (const eqf_routine *routine = routines; routine < routines + routine_count; routine++) {
        fprintf(out, "\n\ndef %s(%s):\n    \"\"\"%s\"\"\"\n", routine->name, format_parameters(routine, arena),
                eqf_join_strings(routine->documentation.items, routine->documentation.count, "\n    ", arena));
        print_local_variables(out, routine, "    %s = state[%zu]\n", "    %s = history(%s)[%zu]\n", "", 0, false);
        fprintf(out, "    %s np.array(np.broadcast_arrays(\n", routine->column_count ? "result =" : "return");
        for (size_t i = 0; i < routine->result_count; i++)
            fprintf(out, "        %s,\n", eqf_wrap_lines(routine->results[i], LINE_WIDTH, "\n           ", arena));
        fputs("    ))\n", out);
        if (routine->column_count)
            fprintf(out, "    return result.reshape(-1, %zu, *result.shape[1:])\n", routine->column_count);
    }
}

const eqf_language eqf_python_language = {
    .name = "python",
    .comment_prefix = "#",
    .reserved = " False None True and as assert async await break class continue def del elif else except finally for "
                "from global if import in is lambda nonlocal not or pass raise return try while with yield np sp erf "
                "equations constants hidden initial_conditions ",
    .notation = {ARITHMETIC, .times = "*", .root = "np.sqrt(%s)", .power = "%s**%s", .fraction = "%s/%s",
                 .format_number = format_real_literal, .format_call = format_numpy_call},
    .print_imports = print_python_imports,
    .print_routines = print_python,
};

static const char *format_c_call(const char *function, const char *argument, eqf_arena *arena)
{
    if (!strcmp(function, "sign"))
        return eqf_format(arena, "(double)((%s > 0) - (%s < 0))", argument, argument);
    return eqf_format(arena, *function == 'M' || !strcmp(function, "abs") ? "f%s" : "%s",
                      format_plain_call(function, argument, arena));
}

static void print_c_includes(FILE *out, bool needs_erf)
{
    (void)needs_erf;
    fputs("\n#include <math.h>\n", out);
}

static void print_c(FILE *out, const eqf_routine *routines, size_t routine_count, eqf_arena *arena)
{
    for (const eqf_routine *routine = routines; routine < routines + routine_count; routine++) {
        const char *prefix = eqf_format(arena, "double result[%zu]%s%s", routine->result_count,
                                        routine->has_state ? ", double t, const double *state" : "",
                                        routine->has_history ? ", double (*history)(double, int)" : "");
        fputc('\n', out);
        print_documentation(out, routine, "//");
        if (routine->column_count)
            fprintf(out, "// G[i][j] is result[%zu*i + j].\n", routine->column_count);
        fprintf(out, "void %s(%s)\n{\n", routine->name,
                join_arguments(prefix, routine->arguments, routine->argument_count, "double %s", arena));
        print_state_unpacking(out, routine, "    const double %s = state[%zu];\n", 0, false);
        bool uses_state = false, uses_history = false;
        for (size_t i = 0; i < routine->delay_count; i++) {
            const eqf_delayed_value *delay = &routine->delays[i];
            uses_history |= delay->is_used;
            if (delay->is_used)
                fprintf(out, "    const double %s = history(%s, %zu);\n", delay->name, delay->time, delay->state_index);
        }
        fputs(routine->has_history && !uses_history ? "    (void)history;\n" : "", out);
        for (size_t i = 0; i < routine->state_count; i++)
            uses_state |= routine->state[i].is_used;
        if (routine->has_state)
            fprintf(out, "%s%s", routine->uses_time ? "" : "    (void)t;\n", uses_state ? "" : "    (void)state;\n");
        for (size_t i = 0; i < routine->argument_count; i++)
            if (!routine->arguments[i].is_used)
                fprintf(out, "    (void)%s;\n", routine->arguments[i].name);
        for (size_t i = 0; i < routine->result_count; i++)
            fprintf(out, "    result[%zu] = %s;\n", i,
                    eqf_wrap_lines(routine->results[i], LINE_WIDTH, "\n       ", arena));
        fputs("}\n", out);
    }
}

/* The keywords of C23 and C++, and the names that math.h or the compiler defines. */
const eqf_language eqf_c_language = {
    .name = "c",
    .comment_prefix = "//",
    .reserved =
        " alignas alignof and asm auto bool break case catch char class compl concept const constexpr continue "
        "default delete do double else enum explicit export extern false float for friend goto if inline int "
        "long main mutable namespace new not nullptr operator or private protected public register requires restrict "
        "return short signed sizeof static static_assert struct switch template this thread_local throw true try "
        "typedef typeid typename "
        "typeof typeof_unqual union unsigned using virtual void volatile while xor linux unix i386 I NAN NULL INFINITY "
        "HUGE HUGE_VAL HUGE_VALF HUGE_VALL MAXFLOAT DOMAIN OVERFLOW UNDERFLOW M_E M_LOG2E M_LOG10E M_LN2 M_LN10 M_PI "
        "M_PI_2 M_PI_4 M_1_PI M_2_PI "
        "M_2_SQRTPI M_SQRT2 M_SQRT1_2 FP_NAN FP_INFINITE FP_ZERO FP_SUBNORMAL FP_NORMAL math_errhandling "
        "fabs fmin fmax pow " FUNCTION_NAMES,
    .notation = {ARITHMETIC, .times = "*", .root = "sqrt(%s)", .power = "pow(%s, %s)", .fraction = "%s/%s",
                 .encloses_base = true, .encloses_exponent = true, .format_number = format_real_literal,
                 .format_call = format_c_call},
    .print_imports = print_c_includes,
    .print_routines = print_c,
    .takes_input_values = true,
};

static void print_julia_imports(FILE *out, bool needs_erf)
{
    fputs(needs_erf ? "\nusing SpecialFunctions: erf\n" : "", out);
}

/* Without parentheses, a multi-line expression would end at its first line break. */
static void print_julia(FILE *out, const eqf_routine *routines, size_t routine_count, eqf_arena *arena)
{
    for (const eqf_routine *routine = routines; routine < routines + routine_count; routine++) {
        fputc('\n', out);
        print_documentation(out, routine, "#");
        fprintf(out, "function %s(%s)\n", routine->name, format_parameters(routine, arena));
        print_local_variables(out, routine, "    %s = state[%zu]\n", "    %s = history(%s)[%zu]\n", "", 1, false);
        fputs(routine->column_count ? "    return permutedims(reshape([\n" : "    return [\n", out);
        for (size_t i = 0; i < routine->result_count; i++) {
            const char *value = eqf_wrap_lines(routine->results[i], LINE_WIDTH, "\n           ", arena);
            fprintf(out, strchr(value, '\n') ? "        (%s),\n" : "        %s,\n", value);
        }
        fprintf(out, routine->column_count ? "    ], %zu, :))\nend\n" : "    ]\nend\n", routine->column_count);
    }
}

const eqf_language eqf_julia_language = {
    .name = "julia",
    .comment_prefix = "#",
    .reserved =
        " abstract baremodule begin break catch ccall cglobal const continue do else elseif end export false finally "
        "for function global if import in isa let local macro module mutable outer primitive public quote return "
        "struct "
        "true try type using where while permutedims reshape " FUNCTION_NAMES,
    .notation = {ARITHMETIC, .times = "*", .root = "sqrt(%s)", .power = "%s^%s", .fraction = "%s/%s",
                 .format_number = format_real_literal, .format_call = format_plain_call},
    .print_imports = print_julia_imports,
    .print_routines = print_julia,
};

/* An ODE's results are a column, as ode45 expects. A PDE's may be arrays, so they go into a cell array. */
static void print_matlab(FILE *out, const eqf_routine *routines, size_t routine_count, eqf_arena *arena)
{
    const char *outputs = "result";
    for (size_t k = 1; k < routine_count; k++)
        outputs = eqf_format(arena, "%s, %s", outputs, routines[k].name);
    fprintf(out, routine_count > 1 ? "\nfunction [%s] = %s(%s)\n" : "\nfunction %s = %s(%s)\n", outputs, routines->name,
            format_parameters(routines, arena));
    print_local_variables(out, routines, "    %s = state(%zu);\n", "    %1$s = history(%2$s); %1$s = %1$s(%3$zu);\n",
                          ";", 1, true);
    for (const eqf_routine *routine = routines; routine < routines + routine_count; routine++) {
        const char *output = routine == routines ? "result" : routine->name;
        print_documentation(out, routine, "    %");
        fprintf(out, "    %s = %s(%zu, 1);\n", output, routine->has_state ? "zeros" : "cell", routine->result_count);
        for (size_t i = 0; i < routine->result_count; i++)
            fprintf(out, routine->has_state ? "    %s(%zu) = %s;\n" : "    %s{%zu} = %s;\n", output, i + 1,
                    eqf_wrap_lines(routine->results[i], LINE_WIDTH, " ...\n       ", arena));
        if (routine->column_count)
            fprintf(out, "    %s = reshape(%s, %zu, []).';\n", output, output, routine->column_count);
    }
    fputs("end\n", out);
}

/* Octave's keywords are here too. */
const eqf_language eqf_matlab_language = {
    .name = "matlab",
    .comment_prefix = "%",
    .reserved =
        " arguments break case catch classdef continue do else elseif end end_try_catch end_unwind_protect endfor "
        "endfunction endif endparfor endswitch endwhile enumeration events for function global if methods otherwise "
        "parfor "
        "persistent properties return spmd switch try until unwind_protect unwind_protect_cleanup varargin varargout "
        "while "
        "cell zeros reshape diffusion observations initial impact_gaps impact_states wrapped_angles "
        "switch_times " FUNCTION_NAMES,
    .notation = {ARITHMETIC, .times = " .* ", .root = "sqrt(%s)", .power = "%s.^%s", .fraction = "%s ./ %s",
                 .format_call = format_plain_call},
    .print_routines = print_matlab,
    .has_single_entry_point = true,
};
