#include "table/names.h"

#include <ctype.h>
#include <locale.h>
#include <strings.h>
#include <wchar.h>
#include <wctype.h>

enum { MAX_NAME_LENGTH = 200 };

/* Each keyword is delimited by spaces on both sides. */
static const char *const keywords[] = {
    [EQF_WORD_TIME] =
        " time times year date timestamp datetime epoch elapsed duration zeit datum temps tiempo tempo tijd tid "
        "czas время 时间 時間 ",
    [EQF_WORD_TIME_UNIT] = " s sec secs second seconds ms millis milliseconds us µs μs ns min mins minute minutes h hr "
                           "hrs hour hours d day days week weeks month months yr years ",
    [EQF_WORD_RUN] = " run runs trial experiment trajectory traj series replicate rep repeat repetition realization "
                     "realisation episode versuch essai ",
    [EQF_WORD_SUBJECT] = " id subject sample batch case test shot track particle patient label group exp ",
    [EQF_WORD_POSITION] = " position pos distance dist depth radius location coordinate lon longitude lat latitude ",
    [EQF_WORD_COUNTER] = " index idx row rowname rownames rowid obs frame sample step no nr record id unnamed ",
    [EQF_WORD_ERROR] = " err error errors sd std stdev stderr se sem sigma unc uncertainty ",
    [EQF_WORD_VARIABLE] = " variable var name channel quantity species field signal key measure parameter sensor ",
    [EQF_WORD_VALUE] = " value values val reading measurement ",
    [EQF_WORD_UNIT] = " s sec ms us min h d m cm mm um µm nm km ft in g kg mg k c f v mv a ma n pa kpa bar hz w j rad "
                      "deg mol l ml ppm au a.u. count counts unit units - ",
};

bool eqf_is_listed_word(const char *list, const char *text, size_t length, bool ignore_case)
{
    for (const char *word = list + 1; length && *word; word = strchr(word, ' ') + 1)
        if (strcspn(word, " ") == length && !(ignore_case ? strncasecmp : strncmp)(word, text, length))
            return true;
    return false;
}

bool eqf_is_keyword(const char *text, size_t length, eqf_word_kind kind)
{
    return eqf_is_listed_word(keywords[kind], text, length, true);
}

static size_t get_word_length(const char *text)
{
    size_t length = 0;
    while (isalpha((unsigned char)text[length]) || (unsigned char)text[length] >= 0x80)
        length++;
    return length;
}

const char *eqf_find_keyword(size_t *length, const char *name, eqf_word_kind kind)
{
    for (; *name; name += EQF_MAX(*length, 1))
        if (eqf_is_keyword(name, *length = get_word_length(name), kind))
            return name;
    return NULL;
}

/* Whether `suffix` is empty or only a unit: in brackets, or as in t_ms and x/cm. */
static bool is_unit_suffix(const char *suffix, eqf_word_kind unit)
{
    const char *next = suffix + strspn(suffix, " _/,");
    return !*next || *next == '(' || *next == '[' || (next > suffix && eqf_is_keyword_name(next, unit));
}

int eqf_score_time_name(const char *name)
{
    size_t length = get_word_length(name), keyword_length;
    bool is_single_word = is_unit_suffix(name + length, EQF_WORD_TIME_UNIT);
    if (is_single_word && ((length == 1 && *name == 't') || (length == 4 && !strncasecmp(name, "time", 4))))
        return 3;
    if (is_single_word && eqf_is_keyword(name, length, EQF_WORD_TIME))
        return 2;
    return eqf_find_keyword(&keyword_length, name, EQF_WORD_TIME) ||
           (is_single_word &&
            (length == 1 ? *name == 'T' : length > 2 && eqf_is_keyword(name, length, EQF_WORD_TIME_UNIT)));
}

bool eqf_is_run_name(const char *name)
{
    size_t length = get_word_length(name);
    const char *suffix = name + length + strspn(name + length, " _.#");
    return eqf_is_keyword(name, length, EQF_WORD_RUN) &&
           (!*suffix || eqf_is_keyword_name(suffix, EQF_WORD_COUNTER) || !strncasecmp(suffix, "num", 3) ||
            eqf_is_keyword_name(suffix, EQF_WORD_VARIABLE) || eqf_is_keyword_name(suffix, EQF_WORD_SUBJECT));
}

const char *eqf_find_time_word(size_t *length, const char *name)
{
    for (; *name; name += EQF_MAX(*length, 1))
        if (eqf_is_keyword(name, *length = get_word_length(name), EQF_WORD_TIME) || (*length == 1 && *name == 't'))
            return name;
    return NULL;
}

char eqf_parse_axis_letter(const char *name)
{
    char letter = (char)tolower((unsigned char)*name);
    bool is_axis = letter >= 'x' && letter <= 'z' && get_word_length(name) == 1 &&
                   (is_unit_suffix(name + 1, EQF_WORD_UNIT) || is_unit_suffix(name + 1, EQF_WORD_POSITION));
    return (char)(is_axis ? letter : 0);
}

/* Copies `text`, replacing invalid characters with '_' if `is_identifier`, otherwise with ' ' or '?'. */
static const char *sanitize(const char *text, bool is_identifier, eqf_arena *arena)
{
    size_t size = strnlen(text, MAX_NAME_LENGTH);
    char *copy = eqf_alloc(arena, size + 1, 1), *end = copy;
    if (!copy)
        return "";
    locale_t utf8 = NULL, previous_locale = NULL;
    for (size_t i = 0, length = 1; i < size; i += length, length = 1) {
        wchar_t c = (unsigned char)text[i];
        if (c >= 0x80 && !utf8 && (utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL)))
            previous_locale = uselocale(utf8);
        if (c >= 0x80 && ((length = mbrtowc(&c, text + i, size - i, &(mbstate_t){0})) > size - i || c > 0x10ffff))
            length = 1, c = '?';
        bool is_combining = c >= 0x300 && c < 0x370; /* combining diacritics, which SymPy cannot parse */
        if (is_identifier ? iswalnum((wint_t)c) || c == '_' : c != '?' && !iswcntrl((wint_t)c))
            end = mempcpy(end, text + i, length);
        else if (!is_identifier)
            *end++ = c == '?' ? '?' : ' ';
        else if (!is_combining && end > copy && end[-1] != '_')
            *end++ = '_';
    }
    if (utf8) {
        uselocale(previous_locale);
        freelocale(utf8);
    }
    while (is_identifier && end > copy && end[-1] == '_' && text[size - 1] != '_')
        *--end = 0;
    return copy;
}

const char *eqf_sanitize_cell_text(const char *text, eqf_arena *arena)
{
    return sanitize(text, false, arena);
}

const char *eqf_sanitize_identifier(const char *name, eqf_arena *arena)
{
    const char *symbol = sanitize(name, true, arena);
    return !*symbol || isdigit((unsigned char)*symbol) ? eqf_format(arena, "c%s", symbol) : symbol;
}
