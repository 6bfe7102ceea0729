/* Sequential report builder. Text is plain and is escaped here. Arguments are copied, so they need not outlive the
 * call. Consecutive figures are laid out three per row. */
#ifndef EQF_REPORT_PAGE_H
#define EQF_REPORT_PAGE_H

#include "report/plot.h"

#include <eqfind/report.h>

typedef struct {
    const char *const *header; /* may be NULL */
    const char *const *cells;  /* [row][column]; NULL is empty. Numeric columns are right-aligned */
    size_t row_count, column_count;
} eqf_html_table;

/* `subtitle` may be NULL. The caller frees the page with eqf_report_free. */
eqf_status eqf_create_page(eqf_report **out, const char *title, const char *subtitle);
/* Frees the page and clears the pointer unless `status` is EQF_OK, and returns the status. */
eqf_status eqf_free_page_on_error(eqf_report **page, eqf_status status);

eqf_status eqf_add_heading(eqf_report *page, const char *text);
eqf_status eqf_add_paragraph(eqf_report *page, const char *text);
/* Preformatted text in a monospace font. */
eqf_status eqf_add_code_block(eqf_report *page, const char *text);
eqf_status eqf_add_table(eqf_report *page, const eqf_html_table *table);
eqf_status eqf_add_plot(eqf_report *page, const eqf_plot *plot);
eqf_status eqf_add_heat_map(eqf_report *page, const eqf_heat_map *map);
eqf_status eqf_add_figure(eqf_report *page, const eqf_figure *figure);

/* Adds raw HTML: the caller has escaped any text in it. */
eqf_status eqf_add_html(eqf_report *page, const char *html);
eqf_status eqf_add_printed_html(eqf_report *page, eqf_status (*print)(FILE *, const void *), const void *context);

#endif
