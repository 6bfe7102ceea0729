#include "expr/unit.h"

#include <ctype.h>

enum { MAX_NESTING_DEPTH = 8 };
static const double EXPONENT_TOLERANCE = 1e-9;

/* Only dimensions matter, so no conversion factors are stored. `names` is space-separated. */
static const struct {
    const char *names, *definition;
} UNIT_DEFINITIONS[] = {
    {"m metre metres meter meters in inch ft feet mi mile miles Å", "m"},
    {"g gram grams t tonne tonnes lb", "kg"},
    {"s sec secs second seconds Second Seconds min mins minute minutes h hr hrs hour hours d day days week weeks month "
     "months yr year years",
     "s"},
    {"A amp amps Amp Amps ampere Ampere", "A"},
    {"K kelvin Kelvin °C °c ℃ degC celsius Celsius °F °f degF", "K"},
    {"mol", "mol"},
    {"cd", "cd"},
    {"rad radian radians deg degree degrees ° sr % ppm ppb", "1"},
    {"Hz Bq rpm", "1/s"},
    {"N", "kg m/s^2"},
    {"Pa bar atm psi mmHg", "kg/m s^2"},
    {"J eV cal Wh", "kg m^2/s^2"},
    {"W", "kg m^2/s^3"},
    {"C", "A s"},
    {"V volt volts Volt Volts", "kg m^2/A s^3"},
    {"Ω ohm Ohm", "kg m^2/A^2 s^3"},
    {"S", "A^2 s^3/kg m^2"},
    {"F", "A^2 s^4/kg m^2"},
    {"H", "kg m^2/A^2 s^2"},
    {"T", "kg/A s^2"},
    {"Wb", "kg m^2/A s^2"},
    {"L l litre litres liter liters", "m^3"},
    {"ha", "m^2"},
    {"M", "mol/m^3"},
    {"mph kph", "m/s"},
};
static const char *const PREFIXES[] = {"", "k", "m", "c", "d", "h", "M", "G", "T", "u", "µ", "μ", "n", "p", "f"};
static const char *const SUPERSCRIPTS[] = {"⁰", "¹", "²", "³", "⁴", "⁵", "⁶", "⁷", "⁸", "⁹", "⁻"};

/* NULL if the symbol is unknown. */
static const char *find_definition(const char *symbol, size_t length)
{
    for (size_t p = 0; p < EQF_COUNT(PREFIXES); p++) {
        size_t prefix_length = strlen(PREFIXES[p]);
        for (size_t w = 0;
             prefix_length < length && !strncmp(symbol, PREFIXES[p], prefix_length) && w < EQF_COUNT(UNIT_DEFINITIONS);
             w++)
            for (const char *name = UNIT_DEFINITIONS[w].names; *name; name += strspn(name, " ")) {
                size_t name_length = strcspn(name, " ");
                if (name_length == length - prefix_length && !strncmp(name, symbol + prefix_length, name_length))
                    return UNIT_DEFINITIONS[w].definition;
                name += name_length;
            }
    }
    return NULL;
}

void eqf_multiply_unit(eqf_unit *unit, const eqf_unit *other, double power)
{
    unit->is_known &= other->is_known;
    for (size_t k = 0; unit->is_known && k < other->count; k++) {
        size_t i = eqf_find_string(unit->symbols, unit->count, other->symbols[k]);
        if (i == unit->count) {
            if (!(unit->is_known = unit->count < EQF_MAX_UNIT_SYMBOLS))
                return;
            unit->symbols[unit->count] = other->symbols[k], unit->powers[unit->count++] = 0;
        }
        unit->powers[i] += power * other->powers[k];
        if (fabs(unit->powers[i]) < EXPONENT_TOLERANCE)
            for (unit->count--; i < unit->count; i++)
                unit->symbols[i] = unit->symbols[i + 1], unit->powers[i] = unit->powers[i + 1];
    }
}

static eqf_unit create_base_unit(const char *symbol)
{
    return (eqf_unit){{symbol}, {1}, 1, true};
}

/* Converts superscripts to the form "^-2", and a middle dot to "*". */
static const char *convert_to_ascii(const char *text, eqf_arena *arena)
{
    char *out = eqf_alloc(arena, strlen(text) + 1, 1), *end = out;
    for (bool is_superscript = false; out && *text;) {
        size_t k = 0;
        while (k < EQF_COUNT(SUPERSCRIPTS) && strncmp(text, SUPERSCRIPTS[k], strlen(SUPERSCRIPTS[k])) != 0)
            k++;
        if (k < EQF_COUNT(SUPERSCRIPTS)) {
            if (!is_superscript)
                *end++ = '^';
            *end++ = "0123456789-"[k], text += strlen(SUPERSCRIPTS[k]);
        } else if (!strncmp(text, "·", strlen("·")))
            *end++ = '*', text += strlen("·");
        else
            *end++ = *text++;
        is_superscript = k < EQF_COUNT(SUPERSCRIPTS);
    }
    return out ? out : "";
}

/* Not strtod, whose decimal mark depends on the locale. False if there is no number. */
static bool parse_number(double *out, const char **cursor)
{
    const char *p = *cursor + (**cursor == '-' || **cursor == '+');
    if (!isdigit((unsigned char)*p))
        return false;
    for (*out = 0; isdigit((unsigned char)*p); p++)
        *out = 10 * *out + (*p - '0');
    if (*p == '.' && isdigit((unsigned char)p[1])) {
        double digit_weight = 0.1;
        for (p++; isdigit((unsigned char)*p); p++, digit_weight /= 10)
            *out += digit_weight * (*p - '0');
    }
    *out *= **cursor == '-' ? -1 : 1;
    *cursor = p;
    return true;
}

/* "^2", "**2", "^(1/2)", or a number directly after the symbol. */
static bool parse_exponent(double *power, const char **cursor)
{
    size_t operator_length = **cursor == '^' ? 1 : !strncmp(*cursor, "**", 2) ? 2 : 0;
    bool has_bracket = operator_length && ((*cursor)[operator_length] == '(' || (*cursor)[operator_length] == '{');
    double denominator = 1;
    *power = 1;
    *cursor += operator_length + has_bracket;
    if (!parse_number(power, cursor))
        return !operator_length;
    if (has_bracket && **cursor == '/' && (++*cursor, !parse_number(&denominator, cursor)))
        return false;
    *power /= denominator;
    return isfinite(*power) && (!has_bracket || (**cursor && strchr(")}", *(*cursor)++)));
}

/* Digits after a known symbol are its exponent, as in m2; otherwise they are part of the symbol, as in CO2. */
static size_t get_symbol_length(const char *cursor)
{
    size_t letter_count = strcspn(cursor, " */.()^-+0123456789");
    return letter_count && find_definition(cursor, letter_count)
               ? letter_count
               : strcspn(cursor, letter_count ? " */.()^-+" : " */()^");
}

static bool parse_product(eqf_unit *out, const char **cursor, int depth, eqf_arena *arena)
{
    *out = (eqf_unit){.is_known = true};
    for (double sign = 1; *(*cursor += strspn(*cursor, " *.")) && **cursor != ')';) {
        eqf_unit factor = {.is_known = true};
        size_t length = get_symbol_length(*cursor);
        double power;
        if (**cursor == '/' || !strncmp(*cursor, "per ", 4)) {
            sign = -1, *cursor += EQF_MAX(length, 1);
            continue;
        }
        if (**cursor == '(') {
            ++*cursor;
            if (depth == MAX_NESTING_DEPTH || !parse_product(&factor, cursor, depth + 1, arena) || **cursor != ')')
                return false;
            length = 1;
        } else if (!length)
            return false;
        else if (length > 1 || (**cursor != '1' && **cursor != '-'))
            factor = create_base_unit(eqf_format(arena, "%.*s", (int)length, *cursor));
        *cursor += length;
        if (!parse_exponent(&power, cursor))
            return false;
        eqf_multiply_unit(out, &factor, sign * power);
    }
    return out->is_known;
}

eqf_unit_kind eqf_classify_unit(const char *text)
{
    EQF_SCRATCH(scratch);
    eqf_unit unit;
    const char *cursor = text ? convert_to_ascii(text, scratch) : "";
    if (!parse_product(&unit, &cursor, 0, scratch) || *cursor || !unit.count)
        return EQF_UNKNOWN_UNIT;
    const char *definition = NULL;
    for (size_t i = 0; i < unit.count; i++)
        if (!(definition = find_definition(unit.symbols[i], strlen(unit.symbols[i]))))
            return EQF_UNKNOWN_UNIT;
    return unit.count == 1 && unit.powers[0] == 1 && !strcmp(definition, "s") ? EQF_TIME_UNIT : EQF_OTHER_UNIT;
}

eqf_status eqf_parse_unit(eqf_unit *out, const char *text, eqf_arena *arena)
{
    const char *cursor = convert_to_ascii(text, arena);
    if (parse_product(out, &cursor, 0, arena) && !*cursor)
        return EQF_CHECK_ARENA(arena);
    *out = (eqf_unit){0};
    return EQF_FAIL(EQF_BAD_INPUT, "unit '%s' cannot be parsed; expected a form such as m/s^2, kg m-3 or 1", text);
}

static const char *format_factors(size_t *count, const eqf_unit *unit, double sign, eqf_arena *arena)
{
    const char *parts[EQF_MAX_UNIT_SYMBOLS];
    *count = 0;
    for (size_t i = 0; i < unit->count; i++) {
        double power = sign * unit->powers[i];
        if (power > 0)
            parts[(*count)++] = fabs(power - 1) < EXPONENT_TOLERANCE
                                    ? unit->symbols[i]
                                    : eqf_format(arena, "%s^%s", unit->symbols[i], eqf_print_number(power, 4, arena));
    }
    return *count ? eqf_join_strings(parts, *count, " ", arena) : "1";
}

const char *eqf_format_unit(const eqf_unit *unit, eqf_arena *arena)
{
    size_t count;
    if (!unit->is_known)
        return NULL;
    const char *numerator = format_factors(&count, unit, 1, arena),
               *denominator = format_factors(&count, unit, -1, arena);
    return count ? eqf_format(arena, count > 1 ? "%s/(%s)" : "%s/%s", numerator, denominator) : numerator;
}

eqf_unit eqf_compute_dimension(const eqf_unit *unit, eqf_arena *arena)
{
    eqf_unit dimension = {.is_known = unit->is_known};
    for (size_t i = 0; i < unit->count; i++) {
        const char *symbol = unit->symbols[i];
        const char *definition = isdigit((unsigned char)*symbol) ? "1" : find_definition(symbol, strlen(symbol));
        eqf_unit base = create_base_unit(symbol);
        if (definition)
            parse_product(&base, &definition, 0, arena);
        eqf_multiply_unit(&dimension, &base, unit->powers[i]);
    }
    return dimension;
}

bool eqf_may_be_angle(const char *text)
{
    EQF_SCRATCH(scratch);
    eqf_unit unit;
    return eqf_classify_unit(text) == EQF_UNKNOWN_UNIT || eqf_parse_unit(&unit, text, scratch) != EQF_OK ||
           !eqf_compute_dimension(&unit, scratch).count;
}
