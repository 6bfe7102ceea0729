/* Display notations: LaTeX and HTML. */
#include "base/escape.h"
#include "report/transliteration.h"
#include "report/notation.h"
#include "report/rounding.h"

#include <ctype.h>

/* A name split for typesetting: "k_on" and "x1" have subscripts, and "air_speed" has none. */
typedef struct {
    const char *stem, *subscript;
} name_parts;

/* Rewrites a letter with Unicode subscripts, such as "x₁₂", as "x_12". Any other name is returned unchanged. */
static const char *normalize_subscripts(const char *name, eqf_arena *arena)
{
    const char *cursor = name;
    eqf_decode_utf8(&cursor);
    const char *normalized = *cursor ? eqf_format(arena, "%.*s_", (int)(cursor - name), name) : name;
    while (*cursor) {
        char base = eqf_get_subscript_base(eqf_decode_utf8(&cursor));
        if (!base)
            return name;
        normalized = eqf_format(arena, "%s%c", normalized, base);
    }
    return normalized;
}

static name_parts split_name(const char *name, eqf_arena *arena)
{
    name = *name ? normalize_subscripts(name, arena) : name;
    const char *underscore = strrchr(name, '_'), *digits = name + strlen(name);
    while (digits > name && isdigit((unsigned char)digits[-1]))
        digits--;
    const char *end = underscore ? underscore : digits, *subscript = underscore ? underscore + 1 : digits;
    const char *stem = eqf_format(arena, "%.*s", (int)(end - name), name);
    const char *greek = eqf_find_greek_letter(stem, strlen(stem), arena);
    bool is_derivative = underscore && (!subscript[strspn(subscript, "txyz")] || !strcmp(subscript, "next"));
    bool has_subscript =
        *stem && (*subscript || !underscore) && (greek || is_derivative || eqf_count_code_points(stem) == 1);
    return has_subscript ? (name_parts){greek ? greek : stem, subscript} : (name_parts){name, ""};
}

/* `format` takes the digits and the power of ten. */
static const char *format_scientific(const char *text, const char *format, const char *minus_sign, eqf_arena *arena)
{
    const char *e = strchr(text, 'e');
    long exponent = e ? strtol(e + 1, NULL, 10) : 0;
    return e ? eqf_format(arena, format, (int)(e - text), text, exponent < 0 ? minus_sign : "", labs(exponent)) : text;
}

static const char *format_html_number(const char *text, eqf_arena *arena)
{
    return format_scientific(text, "%.*s × 10<sup>%s%ld</sup>", "−", arena);
}

static const char *format_html_call(const char *function, const char *argument, eqf_arena *arena)
{
    return strcmp(function, "abs") ? eqf_format(arena, "%s(%s)", function, argument)
                                   : eqf_format(arena, "|%s|", argument);
}

/* <bdi> prevents a right-to-left name from reordering the adjacent terms. */
static const char *format_html_symbol(const void *context, const char *name, eqf_arena *arena)
{
    name_parts parts = split_name(name, arena);
    bool is_nested = *parts.subscript && strlen(parts.stem) > 1 && strchr(name, '_');
    name_parts inner = is_nested ? split_name(parts.stem, arena) : (name_parts){parts.stem, ""};
    const char *subscript = eqf_format(arena, "%s%s%s", inner.subscript, *inner.subscript ? "," : "", parts.subscript);
    (void)context;
    return eqf_format(arena, *subscript ? "<bdi><i>%s</i><sub>%s</sub></bdi>" : "<bdi><i>%s</i>%s</bdi>",
                      eqf_escape_markup(inner.stem, arena), eqf_escape_markup(subscript, arena));
}

const eqf_notation eqf_html_notation = {
    .plus = " + ",
    .minus = " − ",
    .negative = "−",
    .times = "&#8201;",
    .parentheses = "(%s)",
    .root = "√(%s)",
    .power = "%s<sup>%s</sup>",
    .fraction = "%s / %s",
    .delay = "%s(%s)",
    .vector_terms = {"∇<sup>2</sup>%s", "∇·(%s)", "(%s)·∇%s"},
    .encloses_exponent = true,
    .digits = EQF_DEFAULT_DIGITS,
    .format_number = format_html_number,
    .format_call = format_html_call,
    .format_symbol = format_html_symbol,
};

static const char *format_latex_number(const char *text, eqf_arena *arena)
{
    return format_scientific(text, "%.*s \\times 10^{%s%ld}", "-", arena);
}

static const char *format_latex_call(const char *function, const char *argument, eqf_arena *arena)
{
    if (!strcmp(function, "abs"))
        return eqf_format(arena, "\\left|%s\\right|", argument);
    const char *name = !strcmp(function, "sign")        ? "operatorname{sgn}"
                       : !strcmp(function, "erf")       ? "operatorname{erf}"
                       : !strcmp(function, "log")       ? "ln"
                       : !strcmp(function, "neighbors") ? "operatorname{neighbors}"
                       : *function == 'M'               ? eqf_format(arena, "m%s", function + 1)
                       : *function == 'a'               ? eqf_format(arena, "arc%s", function + 1)
                                                        : function;
    return eqf_format(arena, "\\%s\\left(%s\\right)", name, argument);
}

/* LaTeX has no command for a Greek letter that looks like a Latin one. */
static const char *format_latex_greek(const char *name, eqf_arena *arena)
{
    static const char *const homoglyphs[] = {"Alpha", "Beta", "Epsilon", "Zeta", "Eta", "Iota", "Kappa",
                                             "Mu",    "Nu",   "Omicron", "Rho",  "Tau", "Chi",  "omicron"};
    size_t i = eqf_find_string(homoglyphs, EQF_COUNT(homoglyphs), name);
    return i < EQF_COUNT(homoglyphs) ? eqf_format(arena, "%c", "ABEZHIKMNOPTXo"[i]) : eqf_format(arena, "{\\%s}", name);
}

typedef struct {
    uint32_t code_point;
    const char *latex;
} latex_character;

static const latex_character LATEX_SYMBOLS[] = {{'_', "\\_"},
                                                {0xb0, "\\mathrm{^{\\circ}}"},
                                                {0x127, "{\\hbar}"},
                                                {0x2032, "\\mathrm{^{\\prime}}"},
                                                {0x2033, "\\mathrm{^{\\prime\\prime}}"},
                                                {0x210f, "{\\hbar}"},
                                                {0x2113, "{\\ell}"},
                                                {0x2202, "{\\partial}"},
                                                {0x2207, "{\\nabla}"},
                                                {0x221e, "{\\infty}"},
                                                {0}};
static const latex_character COMBINING_ACCENTS[] = {
    {0x300, "grave"}, {0x301, "acute"}, {0x302, "hat"},      {0x303, "tilde"}, {0x304, "bar"},  {0x305, "bar"},
    {0x307, "dot"},   {0x308, "ddot"},  {0x30a, "mathring"}, {0x30c, "check"}, {0x20d7, "vec"}, {0}};

static const char *find_latex(const latex_character *table, uint32_t code_point)
{
    while (table->latex && table->code_point != code_point)
        table++;
    return table->latex;
}

/* The character in math mode, or NULL if it needs a text font. The parser restricts the ASCII characters of a name to
 * letters, digits and underscores. */
static const char *format_latex_character(uint32_t code_point, eqf_arena *arena)
{
    const char *accent, *greek = eqf_get_greek_name(code_point, arena), *symbol = find_latex(LATEX_SYMBOLS, code_point);
    char base = eqf_strip_accent(&accent, code_point), subscript = eqf_get_subscript_base(code_point),
         superscript = eqf_get_superscript_base(code_point);
    return symbol              ? symbol
           : code_point < 0x80 ? eqf_format(arena, "%c", (int)code_point)
           : greek             ? format_latex_greek(greek, arena)
           : base && accent    ? eqf_format(arena, "\\%s{%c}", accent, base)
           : subscript         ? eqf_format(arena, "\\mathrm{_{%c}}", subscript)
           : superscript       ? eqf_format(arena, "\\mathrm{^{%c}}", superscript)
                               : NULL;
}

/* A word of several letters is set in `font`, unless it is a number. */
static const char *format_latex_word(const char *word, const char *font, eqf_arena *arena)
{
    const char *text = "", *last = "";
    size_t letter_count = 0;
    for (const char *cursor = word; *cursor;) {
        const char *start = cursor;
        uint32_t code_point = eqf_decode_utf8(&cursor);
        const char *accent = find_latex(COMBINING_ACCENTS, code_point);
        if (accent) {
            last = eqf_format(arena, "\\%s{%s}", accent, last);
            continue;
        }
        text = eqf_format(arena, "%s%s", text, last);
        letter_count++;
        if ((last = format_latex_character(code_point, arena)))
            continue;
        for (const char *next = cursor; *next && !format_latex_character(eqf_decode_utf8(&next), arena);)
            cursor = next;
        last = eqf_format(arena, "\\text{%s}",
                          eqf_sanitize_text(eqf_format(arena, "%.*s", (int)(cursor - start), start), arena));
    }
    return letter_count <= 1 || !word[strspn(word, "0123456789")] ? eqf_format(arena, "%s%s", text, last)
                                                                  : eqf_format(arena, "\\%s{%s%s}", font, text, last);
}

static const char *format_latex_name(const char *name, eqf_arena *arena)
{
    name_parts parts = split_name(name, arena);
    const char *stem = format_latex_word(parts.stem, "mathit", arena);
    if (*stem == '{') /* a single Greek letter needs no braces */
        stem = eqf_format(arena, "%.*s", (int)strlen(stem) - 2, stem + 1);
    return *parts.subscript ? eqf_format(arena, "%s_{%s}", stem, format_latex_word(parts.subscript, "mathrm", arena))
                            : stem;
}

static const char *append_exponent(const char *text, int order, eqf_arena *arena)
{
    return order > 1 ? eqf_format(arena, "%s^{%d}", text, order) : text;
}

static const char *format_latex_symbol(const void *context, const char *name, eqf_arena *arena)
{
    const eqf_variables *variables = context;
    eqf_jet jet;
    if (!eqf_parse_jet(&jet, name, variables) || !eqf_get_total_order(jet.orders))
        return format_latex_name(name, arena);
    const char *d = variables->axes[1] ? "\\partial" : "d", *denominator = "";
    for (size_t a = 0; variables->axes[a]; a++)
        if (jet.orders.by_axis[a])
            denominator =
                eqf_format(arena, "%s%s%s %s", denominator, *denominator ? "\\," : "", d,
                           append_exponent(eqf_format(arena, "%c", variables->axes[a]), jet.orders.by_axis[a], arena));
    return eqf_format(arena, "\\frac{%s %s}{%s}", append_exponent(d, eqf_get_total_order(jet.orders), arena),
                      format_latex_name(variables->fields[jet.field], arena), denominator);
}

eqf_notation eqf_create_latex_notation(const eqf_variables *variables)
{
    return (eqf_notation){
        .plus = " + ",
        .minus = " - ",
        .negative = "-",
        .times = "\\,",
        .parentheses = "\\left(%s\\right)",
        .root = "\\sqrt{%s}",
        .power = "%s^{%s}",
        .fraction = "\\frac{%s}{%s}",
        .delay = "%s\\left(%s\\right)",
        .vector_terms = {"\\nabla^{2} %s", "\\nabla \\cdot \\left(%s\\right)", "\\left(%s\\right) \\cdot \\nabla %s"},
        .variables = variables,
        .encloses_exponent = true,
        .encloses_fraction = true,
        .digits = EQF_DEFAULT_DIGITS,
        .format_number = format_latex_number,
        .format_call = format_latex_call,
        .format_symbol = format_latex_symbol,
        .context = variables,
    };
}
