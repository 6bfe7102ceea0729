/* Parsing of dates and times of day into seconds since 1970 or since midnight. Explicit UTC offsets are applied. */
#include "table/cell.h"

#include <ctype.h>
#include <strings.h>
#include <time.h>

/* An ambiguous date packs its first two numbers into the day count in PACKED_BASE, with years since PACKED_EPOCH_YEAR.
 */
enum { PACKED_BASE = 32, PACKED_EPOCH_YEAR = 2000, SECONDS_PER_HOUR = 3600 };
/* Digits without separators are a date only within these years. */
enum { MIN_BASIC_YEAR = 1800, MAX_BASIC_YEAR = 2200 };

static bool parse_integer(int *out, const char **cursor, int max_digits)
{
    int digit_count = 0;
    for (*out = 0; digit_count < max_digits && isdigit((unsigned char)**cursor); digit_count++)
        *out = 10 * *out + *(*cursor)++ - '0';
    return digit_count > 0;
}

static bool parse_month_name(int *out, const char **cursor)
{
    static const char *const months[] = {"january", "february", "march",     "april",   "may",      "june",
                                         "july",    "august",   "september", "october", "november", "december"};
    size_t length = 0;
    while (isalpha((unsigned char)(*cursor)[length]))
        length++;
    for (*out = 1; length >= 3 && *out <= 12; ++*out)
        if (!strncasecmp(*cursor, months[*out - 1], length)) {
            *cursor += length;
            return true;
        }
    return false;
}

double eqf_compute_epoch_seconds(int year, int month, int day)
{
    struct tm date = {.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day};
    double seconds = (double)timegm(&date);
    return date.tm_mday == day && date.tm_mon == month - 1 ? seconds : NAN;
}

double eqf_compute_ordinal_seconds(int year, int day)
{
    double seconds = eqf_compute_epoch_seconds(year, 1, 1) + (day - 1.0) * EQF_SECONDS_PER_DAY;
    return day >= 1 && seconds < eqf_compute_epoch_seconds(year + 1, 1, 1) ? seconds : NAN;
}

/* ISO 8601: week 1 contains January 4, day 1 is Monday, and a week belongs to the year of its Thursday. */
static double compute_week_seconds(int year, int week, int day)
{
    struct tm date = {.tm_year = year - 1900, .tm_mday = 4};
    timegm(&date);
    int thursday = 7 * week - (date.tm_wday + 6) % 7;
    return day >= 1 && day <= 7 ? eqf_compute_ordinal_seconds(year, thursday) + (day - 4.0) * EQF_SECONDS_PER_DAY : NAN;
}

static size_t count_digits(const char *text)
{
    return strspn(text, "0123456789");
}

static double parse_fraction(const char **cursor)
{
    double fraction = 0, digit_value = 0.1;
    if (**cursor == '.' || **cursor == ',')
        for (++*cursor; isdigit((unsigned char)**cursor); digit_value /= 10)
            fraction += digit_value * (*(*cursor)++ - '0');
    return fraction;
}

/* ISO 8601 without colons: hh, hhmm or hhmmss, with an optional fraction of the last part. */
static bool parse_basic_time(double *out, const char **cursor)
{
    size_t part_count = count_digits(*cursor) / 2;
    double unit = 60.0 * SECONDS_PER_HOUR;
    *out = 0;
    for (size_t k = 0; k < EQF_MIN(part_count, 3); k++) {
        int part;
        parse_integer(&part, cursor, 2);
        if (part > (int[]){23, 59, 60}[k])
            return false;
        *out += part * (unit /= 60);
    }
    *out += unit * parse_fraction(cursor);
    return part_count;
}

/* h:m:s or h:m. With a fraction, two parts are m:s unless they follow a date. */
static bool parse_time_of_day(double *out, const char **cursor, bool is_after_date)
{
    int first, second, third = 0;
    if (!parse_integer(&first, cursor, 5) || *(*cursor)++ != ':' || !parse_integer(&second, cursor, 2) || second > 59)
        return false;
    bool has_three_parts = **cursor == ':';
    if (has_three_parts && (++*cursor, !parse_integer(&third, cursor, 2) || third > 60))
        return false;
    bool is_minutes_first = !is_after_date && !has_three_parts && (**cursor == '.' || **cursor == ',');
    double fraction = parse_fraction(cursor);
    *cursor += strspn(*cursor, " ");
    if (!strncasecmp(*cursor, "am", 2) || !strncasecmp(*cursor, "pm", 2)) {
        first = first % 12 + (tolower((unsigned char)**cursor) == 'p' ? 12 : 0);
        *cursor += 2;
    }
    *out = is_minutes_first
               ? 60.0 * first + second + fraction
               : (double)SECONDS_PER_HOUR * first + 60 * second + third + (has_three_parts ? 1 : 60) * fraction;
    return true;
}

static double parse_utc_offset(const char **cursor)
{
    *cursor += strspn(*cursor, " ");
    *cursor += **cursor == 'Z' ? 1 : !strncmp(*cursor, "UTC", 3) || !strncmp(*cursor, "GMT", 3) ? 3 : 0;
    const char *sign = *cursor;
    int hours, minutes;
    if ((*sign != '+' && *sign != '-') || !isdigit((unsigned char)sign[1]))
        return 0;
    ++*cursor;
    parse_integer(&hours, cursor, 2);
    *cursor += **cursor == ':';
    parse_integer(&minutes, cursor, 2);
    return (*sign == '-' ? -1.0 : 1.0) * (SECONDS_PER_HOUR * hours + 60 * minutes);
}

static eqf_cell_kind parse_calendar_date(double *out, const char **cursor)
{
    int parts[3] = {0, 0, 1}, count = 0, month_name_index = -1;
    ptrdiff_t lengths[3] = {0};
    char separator = 0;
    while (count < 3 && **cursor) {
        size_t separator_length = count ? strspn(*cursor, "-/., ") : 0;
        if (count && !separator_length)
            return EQF_CELL_TEXT;
        if (count == 1)
            separator = **cursor;
        const char *start = *cursor += separator_length;
        if (!parse_integer(&parts[count], cursor, 4)) {
            if (month_name_index >= 0 || !parse_month_name(&parts[count], cursor))
                return EQF_CELL_TEXT;
            month_name_index = count;
        }
        lengths[count] = month_name_index == count ? 0 : *cursor - start;
        count++;
    }
    int year = parts[2] + (lengths[2] != 2 ? 0 : parts[2] < 70 ? 2000 : 1900);
    if (lengths[0] == 4 && (count == 3 || (lengths[1] == 2 && separator != ' ')))
        *out = eqf_compute_epoch_seconds(parts[0], parts[1], parts[2]);
    else if (count == 2 && lengths[1] == 4 && (month_name_index == 0 || separator == '/'))
        *out = eqf_compute_epoch_seconds(parts[1], parts[0], 1);
    else if (lengths[2] != 2 && lengths[2] != 4)
        return EQF_CELL_TEXT;
    else if (month_name_index >= 0 || separator == '.')
        *out = month_name_index ? eqf_compute_epoch_seconds(year, parts[1], parts[0])
                                : eqf_compute_epoch_seconds(year, parts[0], parts[1]);
    else if (parts[0] < PACKED_BASE && parts[1] < PACKED_BASE && (separator == '/' || separator == '-')) {
        *out = (double)EQF_SECONDS_PER_DAY *
               (((year - PACKED_EPOCH_YEAR) * PACKED_BASE + parts[0]) * PACKED_BASE + parts[1]);
        return EQF_CELL_AMBIGUOUS_DATE;
    }
    return isnan(*out) ? EQF_CELL_TEXT : EQF_CELL_DATE;
}

/* The basic, ordinal and week dates of ISO 8601: 20240110, 2024010, 2024-010, 2024-W02-3 and 2024W023. */
static bool parse_iso_date(double *out, const char **cursor)
{
    const char *next = *cursor;
    size_t digit_count = count_digits(next);
    int year, part, day = 1;
    if (digit_count < 4 || !parse_integer(&year, &next, 4) ||
        (digit_count > 4 && (year < MIN_BASIC_YEAR || year > MAX_BASIC_YEAR)))
        return false;
    next += digit_count == 4 && *next == '-';
    if (*next == 'W' && count_digits(++next) >= 2) {
        parse_integer(&part, &next, 2);
        next += *next == '-';
        if (count_digits(next))
            parse_integer(&day, &next, 1);
        *out = compute_week_seconds(year, part, day);
    } else if (count_digits(next) == 3) {
        parse_integer(&day, &next, 3);
        *out = eqf_compute_ordinal_seconds(year, day);
    } else if (digit_count >= 8) {
        parse_integer(&part, &next, 2);
        parse_integer(&day, &next, 2);
        *out = eqf_compute_epoch_seconds(year, part, day);
    } else
        return false;
    *cursor = isnan(*out) ? *cursor : next;
    return !isnan(*out);
}

static eqf_cell_kind parse_datetime(double *out, const char *cursor)
{
    if (cursor[count_digits(cursor)] == ':')
        return parse_time_of_day(out, &cursor, false) && !*cursor ? EQF_CELL_TIME_OF_DAY : EQF_CELL_TEXT;
    eqf_cell_kind kind = parse_iso_date(out, &cursor) ? EQF_CELL_DATE : parse_calendar_date(out, &cursor);
    if (kind == EQF_CELL_TEXT || !*cursor)
        return kind;
    double time_of_day;
    bool has_blank = *cursor == ' ' || *cursor == ','; /* a short number after it may be the next cell */
    cursor += strspn(cursor, "T_, ");
    bool is_basic = cursor[count_digits(cursor)] != ':' && (!has_blank || count_digits(cursor) == 6);
    if (!(is_basic ? parse_basic_time(&time_of_day, &cursor) : parse_time_of_day(&time_of_day, &cursor, true)) ||
        (kind == EQF_CELL_AMBIGUOUS_DATE && time_of_day >= EQF_SECONDS_PER_DAY))
        return EQF_CELL_TEXT;
    *out += time_of_day - (kind == EQF_CELL_DATE ? parse_utc_offset(&cursor) : 0);
    return *cursor ? EQF_CELL_TEXT : kind;
}

eqf_cell_kind eqf_parse_date(double *out, const char *text)
{
    double seconds = NAN;
    eqf_cell_kind kind = parse_datetime(&seconds, text);
    *out = kind == EQF_CELL_TEXT ? NAN : seconds;
    return kind;
}

static double unpack_date(double packed, bool is_day_first)
{
    enum { MAX_PACKED_YEARS = 10000 };
    double days = floor(packed / EQF_SECONDS_PER_DAY), years = floor(days / (PACKED_BASE * PACKED_BASE));
    if (!(fabs(years) < MAX_PACKED_YEARS)) /* a plain number among the dates */
        return NAN;
    int pair = (int)(days - years * PACKED_BASE * PACKED_BASE), first = pair / PACKED_BASE, second = pair % PACKED_BASE;
    return eqf_compute_epoch_seconds((int)years + PACKED_EPOCH_YEAR, is_day_first ? second : first,
                                     is_day_first ? first : second) +
           (packed - days * EQF_SECONDS_PER_DAY);
}

eqf_status eqf_resolve_ambiguous_dates(double *values, size_t count, const char *order)
{
    bool is_day_first = !order || !strcmp(order, "dmy"), is_month_first = !order || !is_day_first;
    size_t day_count = 0;
    double previous_day = NAN;
    for (size_t i = 0; i < count; i++)
        if (!isnan(values[i]) && floor(values[i] / EQF_SECONDS_PER_DAY) != previous_day) {
            previous_day = floor(values[i] / EQF_SECONDS_PER_DAY);
            day_count++;
            is_day_first = is_day_first && !isnan(unpack_date(values[i], true));
            is_month_first = is_month_first && !isnan(unpack_date(values[i], false));
        }
    if (!is_day_first && !is_month_first)
        return EQF_FAIL(EQF_BAD_INPUT, "some dates are invalid in the order %s", order ? order : "dmy and in mdy");
    if (is_day_first && is_month_first && day_count > 1)
        return EQF_FAIL(EQF_BAD_INPUT, "ambiguous day and month order; specify --dates dmy or --dates mdy");
    for (size_t i = 0; i < count; i++)
        if (!isnan(values[i]))
            values[i] = unpack_date(values[i], is_day_first);
    return EQF_OK;
}
