#include "report/page.h"
#include "base/output.h"

#include "base/escape.h"

#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>

enum { MAX_SLUG_LENGTH = 48 };

/* Markup, or else a figure. */
typedef struct {
    const char *html;
    const char *file_stem, *caption, *svg, *csv;
    bool is_wide;
} page_element;

struct eqf_report {
    eqf_arena arena;
    const char *title;
    page_element *elements;
    size_t element_count, figure_count;
};

static const char STYLE[] =
    "body{margin:0 auto;max-width:1180px;padding:28px 28px 40px;color:#1b2430;background:#fff;"
    "font:15px/1.5 Helvetica,Arial,sans-serif;overflow-wrap:anywhere}\n"
    "h1{font-size:26px;margin:0}h2{font-size:18px;margin:30px 0 10px;padding-top:14px;border-top:1px solid #e6e9ee}\n"
    "p{margin:8px 0;max-width:62em}.quiet,figcaption,footer{color:#5b6675}footer{margin-top:36px;font-size:13px}\n"
    "pre,code{font:13px/1.5 ui-monospace,Menlo,Consolas,monospace}\n"
    "pre{background:#f5f7fa;border-radius:6px;padding:10px 14px;white-space:pre-wrap}\n"
    ".table{overflow-x:auto;margin:10px 0}\n"
    "table{border-collapse:collapse;font-variant-numeric:tabular-nums;overflow-wrap:normal}\n"
    "th,td{padding:4px 22px 4px 0;text-align:left;border-bottom:1px solid #e6e9ee;vertical-align:baseline}\n"
    "th{font-size:13px;font-weight:600;color:#5b6675;border-color:#8b95a3}.number{text-align:right;white-space:nowrap}"
    "\n"
    ".figures{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(320px,100%),1fr));gap:14px 20px;"
    "margin:14px 0}\n"
    "figure{margin:0;break-inside:avoid}figure>svg{width:100%;height:auto;display:block}.wide{grid-column:1/-1}\n"
    "figcaption{font-size:12.5px;line-height:1.4;padding-left:4px}a{color:#1f63b5}figcaption a{margin-right:6px}\n"
    ".beside{display:flex;flex-wrap:wrap;gap:0 48px}summary{cursor:pointer;color:#1f63b5;margin:6px 0}\n"
    ".equations{background:#f5f7fa;border-radius:8px;padding:12px 24px;margin:18px 0 14px;font-size:22px}\n"
    ".equations div{padding:3px 0}.math{font-family:'STIX Two Text',Cambria,'Times New Roman',serif}\n"
    "td .math{font-size:17px}sub,sup{line-height:0;font-size:70%}.math "
    "sub{font-style:italic}.term{display:inline-block}\n"
    ".verdict{display:inline-block;padding:1px 12px;margin-right:8px;border-radius:14px;color:#fff;font-weight:600}\n"
    ".identified{background:#14805c}.ambiguous{background:#a86400}.approximate{background:#1f63b5}"
    ".none{background:#b0263a}\n"
    "@media print{figcaption a{display:none}}\n";

void eqf_report_free(eqf_report *report)
{
    if (report)
        eqf_release_arena(&report->arena);
    free(report);
}

eqf_status eqf_free_page_on_error(eqf_report **page, eqf_status status)
{
    if (status != EQF_OK) {
        eqf_report_free(*page);
        *page = NULL;
    }
    return status;
}

eqf_status eqf_add_html(eqf_report *page, const char *html)
{
    EQF_PUSH(page->elements, page->element_count, &page->arena,
             (page_element){.html = eqf_format(&page->arena, "%s\n", html)});
    return EQF_CHECK_ARENA(&page->arena);
}

eqf_status eqf_add_printed_html(eqf_report *page, eqf_status (*print)(FILE *, const void *), const void *context)
{
    char *html;
    EQF_TRY(eqf_capture_output(&html, print, context));
    eqf_status status = eqf_add_html(page, html);
    free(html);
    return status;
}

static eqf_status add_element(eqf_report *page, const char *opening, const char *text, const char *closing)
{
    eqf_arena *arena = &page->arena;
    return eqf_add_html(page, eqf_format(arena, "%s%s%s", opening, eqf_escape_markup(text, arena), closing));
}

eqf_status eqf_create_page(eqf_report **out, const char *title, const char *subtitle)
{
    eqf_report *page = *out = calloc(1, sizeof *page);
    if (!page)
        return EQF_FAIL(EQF_NO_MEMORY, "out of memory");
    page->title = eqf_escape_markup(title, &page->arena);
    eqf_status status = add_element(page, "<h1>", title, "</h1>");
    if (status == EQF_OK && subtitle)
        status = add_element(page, "<p class='quiet'>", subtitle, "</p>");
    return eqf_free_page_on_error(out, status);
}

eqf_status eqf_add_heading(eqf_report *page, const char *text)
{
    return add_element(page, "<h2>", text, "</h2>");
}

eqf_status eqf_add_paragraph(eqf_report *page, const char *text)
{
    return add_element(page, "<p>", text, "</p>");
}

eqf_status eqf_add_code_block(eqf_report *page, const char *text)
{
    return add_element(page, "<pre>", text, "</pre>");
}

static bool is_numeric_column(const eqf_html_table *table, size_t column)
{
    size_t number_count = 0, text_count = 0;
    for (size_t row = 0; row < table->row_count; row++) {
        const char *cell = table->cells[row * table->column_count + column];
        bool is_text = cell && cell[strspn(cell, "0123456789+-.e%±− ")];
        text_count += is_text;
        number_count += cell && !is_text && strpbrk(cell, "0123456789");
    }
    return number_count && number_count >= text_count;
}

static eqf_status print_table(FILE *out, const void *context)
{
    EQF_SCRATCH(scratch);
    const eqf_html_table *table = context;
    EQF_NEW(bool, is_numeric, table->column_count, scratch);
    for (size_t column = 0; column < table->column_count; column++)
        is_numeric[column] = is_numeric_column(table, column);
    fputs("<div class='table'><table>\n", out);
    for (size_t row = table->header ? 0 : 1; row <= table->row_count; row++) {
        const char *const *cells = row ? table->cells + (row - 1) * table->column_count : table->header;
        const char *tag = row ? "td" : "th";
        fputs("<tr>", out);
        for (size_t column = 0; column < table->column_count; column++)
            fprintf(out, "<%s%s>%s</%s>", tag, is_numeric[column] ? " class='number'" : "",
                    cells[column] ? eqf_escape_markup(cells[column], scratch) : "", tag);
        fputs("</tr>\n", out);
    }
    fputs("</table></div>", out);
    return EQF_CHECK_ARENA(scratch);
}

eqf_status eqf_add_table(eqf_report *page, const eqf_html_table *table)
{
    return eqf_add_printed_html(page, print_table, table);
}

/* A portable file name. `number` disambiguates figures with equal titles. */
static const char *format_file_stem(size_t number, const char *title, eqf_arena *arena)
{
    char slug[MAX_SLUG_LENGTH + 2] = {0};
    size_t length = 0;
    for (bool needs_separator = true; title && *title && length < MAX_SLUG_LENGTH; title++) {
        bool is_alphanumeric = isascii(*title) && isalnum(*title);
        if (is_alphanumeric && needs_separator)
            slug[length++] = '-';
        if (is_alphanumeric)
            slug[length++] = (char)tolower(*title);
        needs_separator = !is_alphanumeric;
    }
    return eqf_format(arena, "figure-%02zu%s", number, slug);
}

eqf_status eqf_add_figure(eqf_report *page, const eqf_figure *figure)
{
    eqf_arena *arena = &page->arena;
    EQF_PUSH(page->elements, page->element_count, arena,
             (page_element){.file_stem = format_file_stem(++page->figure_count, figure->title, arena),
                            .caption = figure->caption ? eqf_escape_markup(figure->caption, arena) : "",
                            .svg = eqf_format(arena, "%s", figure->svg),
                            .csv = eqf_format(arena, "%s", figure->csv),
                            .is_wide = figure->is_wide});
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_add_plot(eqf_report *page, const eqf_plot *plot)
{
    EQF_SCRATCH(scratch);
    eqf_figure figure;
    EQF_TRY(eqf_draw_plot(&figure, plot, scratch));
    return eqf_add_figure(page, &figure);
}

eqf_status eqf_add_heat_map(eqf_report *page, const eqf_heat_map *map)
{
    EQF_SCRATCH(scratch);
    eqf_figure figure;
    EQF_TRY(eqf_draw_heat_map(&figure, map, scratch));
    return eqf_add_figure(page, &figure);
}

/* A link that embeds the file as a data URI. */
static void print_download_link(FILE *out, const char *stem, const char *extension, const char *mime_type,
                                const char *text)
{
    fprintf(out, "<a download='%s.%s' href=\"data:%s;charset=utf-8,", stem, extension, mime_type);
    for (const unsigned char *cursor = (const unsigned char *)text; *cursor; cursor++)
        if (*cursor < ' ' || *cursor > '~' || strchr("\"#%&<>", *cursor))
            fprintf(out, "%%%02X", *cursor);
        else
            fputc_unlocked(*cursor, out);
    fprintf(out, "\">%s</a>", extension);
}

static void print_figure(FILE *out, const page_element *figure)
{
    fprintf(out, "<figure%s>\n%s<figcaption>%s ", figure->is_wide ? " class='wide'" : "", figure->svg, figure->caption);
    print_download_link(out, figure->file_stem, "svg", "image/svg+xml", figure->svg);
    print_download_link(out, figure->file_stem, "csv", "text/csv", figure->csv);
    fputs("</figcaption></figure>\n", out);
}

static eqf_status print_page(FILE *out, const void *context)
{
    const eqf_report *page = context;
    fprintf(out,
            "<!DOCTYPE html>\n<html lang='en'>\n<head>\n<meta charset='utf-8'>\n"
            "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
            "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; img-src data:; "
            "style-src 'unsafe-inline'\">\n<title>%s</title>\n<style>\n%s</style>\n</head>\n<body>\n",
            page->title, STYLE);
    for (size_t i = 0; i < page->element_count; i++) {
        const page_element *element = &page->elements[i];
        if (element->html) {
            fputs(element->html, out);
            continue;
        }
        fputs(i && !element[-1].html ? "" : "<div class='figures'>\n", out);
        print_figure(out, element);
        fputs(i + 1 < page->element_count && !element[1].html ? "" : "</div>\n", out);
    }
    fprintf(out, "<footer>Made by eqfind %s.</footer>\n</body>\n</html>\n", eqf_version());
    return EQF_OK;
}

eqf_status eqf_report_html(char **out, const eqf_report *report)
{
    return eqf_capture_output(out, print_page, report);
}

eqf_status eqf_report_save_plots(const eqf_report *report, const char *output_directory)
{
    EQF_SCRATCH(scratch);
    const page_element *end = report->elements + report->element_count;
    EQF_TRY(eqf_check_output(output_directory, EQF_PLOT_DIRECTORY));
    if (mkdir(output_directory, 0777) != 0 && errno != EEXIST)
        return EQF_FAIL(EQF_IO_ERROR, "%s: %s", output_directory, strerror(errno));
    /* The first header cell identifies a figure's type; the others depend on the data. */
    for (const page_element *element = report->elements; element < end; element++)
        if (!element->html)
            EQF_TRY(eqf_check_file_prefix(eqf_format(scratch, "%s/%s.csv", output_directory, element->file_stem),
                                          eqf_format(scratch, "%.*s,", (int)strcspn(element->csv, ","), element->csv),
                                          "the data of a figure"));
    for (const page_element *element = report->elements; element < end; element++)
        if (!element->html) {
            EQF_TRY(eqf_replace_file(eqf_format(scratch, "%s/%s.svg", output_directory, element->file_stem),
                                     element->svg, strlen(element->svg)));
            EQF_TRY(eqf_replace_file(eqf_format(scratch, "%s/%s.csv", output_directory, element->file_stem),
                                     element->csv, strlen(element->csv)));
        }
    return EQF_OK;
}
