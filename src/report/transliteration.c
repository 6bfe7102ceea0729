#include "report/transliteration.h"

#include "base/escape.h"

#include <ctype.h>

enum { SMALL_ALPHA = 0x3b1, CAPITAL_ALPHA = 0x391 };
/* MATLAB identifiers are limited to 63 characters, and a suffix may be appended. */
enum { MAX_NAME_LENGTH = 48 };

static const char *const GREEK_NAMES[] = {"alpha",   "beta", "gamma", "delta",    "epsilon", "zeta", "eta",
                                          "theta",   "iota", "kappa", "lambda",   "mu",      "nu",   "xi",
                                          "omicron", "pi",   "rho",   "varsigma", "sigma",   "tau",  "upsilon",
                                          "phi",     "chi",  "psi",   "omega"};

/* The character of `bases` at the index of `code_point` in the UTF-8 string `letters`, or 0. */
static char find_base_character(uint32_t code_point, const char *letters, const char *bases)
{
    while (*letters && eqf_decode_utf8(&letters) != code_point)
        bases++;
    return *bases;
}

char eqf_get_subscript_base(uint32_t code_point)
{
    return find_base_character(code_point, "₀₁₂₃₄₅₆₇₈₉ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ₊₋", "0123456789aehijklmnoprstuvx+-");
}

char eqf_get_superscript_base(uint32_t code_point)
{
    return find_base_character(code_point, "⁰¹²³⁴⁵⁶⁷⁸⁹ⁱⁿ⁺⁻", "0123456789in+-");
}

const char *eqf_get_greek_name(uint32_t code_point, eqf_arena *arena)
{
    /* The micro, ohm and increment signs, and the symbol forms of letters. */
    static const struct {
        uint32_t code_point;
        const char *name;
    } variants[] = {{0xb5, "mu"},     {0x2126, "Omega"}, {0x2206, "Delta"}, {0x3d1, "vartheta"}, {0x3d5, "phi"},
                    {0x3d6, "varpi"}, {0x3f0, "kappa"},  {0x3f1, "varrho"}, {0x3f5, "epsilon"}};
    for (size_t i = 0; i < EQF_COUNT(variants); i++)
        if (variants[i].code_point == code_point)
            return variants[i].name;
    if (code_point - SMALL_ALPHA < EQF_COUNT(GREEK_NAMES))
        return GREEK_NAMES[code_point - SMALL_ALPHA];
    const char *lowercase =
        code_point - CAPITAL_ALPHA < EQF_COUNT(GREEK_NAMES) ? GREEK_NAMES[code_point - CAPITAL_ALPHA] : NULL;
    return lowercase && *lowercase != 'v' ? eqf_format(arena, "%c%s", toupper(*lowercase), lowercase + 1) : NULL;
}

const char *eqf_find_greek_letter(const char *text, size_t length, eqf_arena *arena)
{
    for (uint32_t code_point = CAPITAL_ALPHA; length > 1 && code_point < SMALL_ALPHA + EQF_COUNT(GREEK_NAMES);
         code_point++) {
        const char *name = eqf_get_greek_name(code_point, arena);
        if (name && !strncmp(name, text, length) && !name[length])
            return eqf_format(arena, "%c%c", 0xc0 | code_point >> 6, 0x80 | (code_point & 0x3f));
    }
    return NULL;
}

char eqf_strip_accent(const char **accent, uint32_t code_point)
{
    static const struct {
        const char *accent, *letters, *bases;
    } groups[] = {
        {"acute", "áéíóúýćńśźÁÉÍÓÚÝĆŃŚŹ", "aeiouycnszAEIOUYCNSZ"},
        {"grave", "àèìòùÀÈÌÒÙ", "aeiouAEIOU"},
        {"hat", "âêîôûŷÂÊÎÔÛ", "aeiouyAEIOU"},
        {"ddot", "äëïöüÿẍÄËÏÖÜ", "aeiouyxAEIOU"},
        {"tilde", "ãñõÃÑÕ", "anoANO"},
        {"check", "čěňřšžČĚŇŘŠŽ", "cenrszCENRSZ"},
        {"dot", "żẋẏŻ", "zxyZ"},
        {"bar", "āēīōūȳĀĒĪŌŪ", "aeiouyAEIOU"},
        {"mathring", "åůÅ", "auA"},
        {NULL, "çøłßąęşğıőűÇØŁ", "colsaesgiouCOL"},
    };
    for (size_t g = 0; g < EQF_COUNT(groups); g++) {
        *accent = groups[g].accent;
        char base = find_base_character(code_point, groups[g].letters, groups[g].bases);
        if (base)
            return base;
    }
    return 0;
}

static const char *transliterate_character(uint32_t code_point, eqf_arena *arena)
{
    const char *accent, *greek = eqf_get_greek_name(code_point, arena);
    char base = eqf_strip_accent(&accent, code_point);
    if (code_point < 0x80)
        return eqf_format(arena, "%c", isalnum((int)code_point) ? (int)code_point : '_');
    if (isalnum(eqf_get_subscript_base(code_point)))
        base = eqf_get_subscript_base(code_point);
    return greek ? greek : base ? eqf_format(arena, "%c", base) : eqf_format(arena, "u%04X", code_point);
}

const char *eqf_transliterate_name(const char *name, eqf_arena *arena)
{
    const char *text = "";
    while (*name && strlen(text) < MAX_NAME_LENGTH)
        text = eqf_format(arena, "%s%s", text, transliterate_character(eqf_decode_utf8(&name), arena));
    return isalpha((unsigned char)*text) ? text : eqf_format(arena, "v%s", text);
}

const char *eqf_sanitize_text(const char *text, eqf_arena *arena)
{
    char *sanitized = eqf_alloc(arena, strlen(text) + 1, 1), *end = sanitized;
    if (!sanitized)
        return "";
    while (*text) {
        const char *start = text;
        uint32_t code_point = eqf_decode_utf8(&text);
        bool is_control =
            code_point < ' ' || (code_point >= 0x7f && code_point < 0xa0) || code_point == EQF_REPLACEMENT_CHARACTER;
        bool is_layout_control =
            (code_point >= 0x2028 && code_point <= 0x202e) || (code_point >= 0x2066 && code_point <= 0x2069);
        bool is_trigraph = code_point == '?' && *text == '?';
        if (is_control || is_layout_control || is_trigraph)
            *end++ = ' ';
        else if (code_point == '\\' || code_point == '"')
            *end++ = code_point == '"' ? '\'' : '/';
        else
            end = mempcpy(end, start, (size_t)(text - start));
    }
    return sanitized;
}
