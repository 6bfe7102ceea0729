/* Diagram of a structure search's network: inputs on the left, and one column per layer. */
#include "report/model_sections.h"
#include "report/plot.h"

enum { BOX_HEIGHT = 24, ROW_HEIGHT = 32, MAX_BOX_WIDTH = 150, TOP_MARGIN = EQF_TITLE_HEIGHT + 26, NODE_COLUMNS = 4 };

typedef struct {
    const char *name;
    const json_t *entry; /* NULL for an input */
    size_t column, row;
    bool is_used;
} node;

typedef struct {
    node *nodes;
    size_t node_count, column_count, row_count;
    double column_spacing, box_width;
    const char *output;
} diagram;

static eqf_status add_column(diagram *d, const json_t *entries, eqf_arena *arena)
{
    for (size_t row = 0; row < json_array_size(entries); row++) {
        const json_t *entry = json_array_get(entries, row);
        bool is_input = json_is_string(entry);
        EQF_PUSH(d->nodes, d->node_count, arena,
                 (node){is_input ? json_string_value(entry) : eqf_get_detail_text(entry, "name"),
                        is_input ? NULL : entry, d->column_count, row, json_is_true(json_object_get(entry, "used"))});
    }
    d->row_count = EQF_MAX(d->row_count, json_array_size(entries));
    d->column_count++;
    return EQF_OK;
}

static double get_left_x(const diagram *d, size_t column)
{
    return 4 + (double)column * d->column_spacing;
}

static double get_center_y(const node *n)
{
    return TOP_MARGIN + (double)n->row * ROW_HEIGHT + BOX_HEIGHT / 2.0;
}

/* A skip connection passes behind other nodes, so it is dashed and ends slightly below the center of its target. */
static void draw_edge(FILE *svg, const diagram *d, const node *from, const node *to)
{
    bool is_skip_connection = to->column > from->column + 1;
    double start_x = get_left_x(d, from->column) + d->box_width, end_x = get_left_x(d, to->column),
           control_x = (start_x + end_x) / 2;
    double end_y = get_center_y(to) + (is_skip_connection ? BOX_HEIGHT / 4.0 : 0);
    fprintf(svg, "<path fill='none' stroke='%s' stroke-width='%s'%s d='M%.1f %.1fC%.1f %.1f %.1f %.1f %.1f %.1f'/>\n",
            to->is_used ? eqf_get_palette_color(1) : "#d5dae1", to->is_used ? "1.7" : "1",
            is_skip_connection ? " stroke-dasharray='4 3'" : "", start_x, get_center_y(from), control_x,
            get_center_y(from), control_x, end_y, end_x, end_y);
}

/* Draws the edges into nodes whose is_used equals the argument, and propagates that flag to their sources. */
static void draw_edges(FILE *svg, diagram *d, bool is_used)
{
    for (const node *to = d->nodes; to < d->nodes + d->node_count; to++) {
        const json_t *inputs = json_object_get(to->entry, "inputs");
        for (size_t i = 0; to->is_used == is_used && i < json_array_size(inputs); i++) {
            const char *name = json_string_value(json_array_get(inputs, i));
            for (node *from = d->nodes; name && from < to; from++)
                if (!strcmp(name, from->name)) {
                    draw_edge(svg, d, from, to);
                    from->is_used |= is_used;
                }
        }
    }
}

static void draw_node(eqf_canvas *canvas, const diagram *d, const node *n)
{
    bool is_output = !strcmp(n->name, d->output);
    double left = get_left_x(d, n->column), score = eqf_get_detail_number(n->entry, "score");
    const char *label = isnan(score) ? n->name : eqf_format(canvas->scratch, "%s: %.3g", n->name, score);
    fprintf(canvas->svg, "<rect x='%.1f' y='%.1f' width='%.1f' height='%d' rx='6' fill='%s' stroke='%s'/>\n", left,
            get_center_y(n) - BOX_HEIGHT / 2.0, d->box_width, BOX_HEIGHT,
            is_output    ? eqf_get_palette_color(1)
            : n->is_used ? "#e8f0fa"
                         : "white",
            n->is_used ? eqf_get_palette_color(1) : "#b9c0ca");
    eqf_draw_text(canvas, left + d->box_width / 2, get_center_y(n) + 4,
                  is_output ? "text-anchor='middle' fill='white'" : "text-anchor='middle'",
                  eqf_truncate_text(label, d->box_width, canvas->scratch));
    if (!n->entry)
        return;
    eqf_write_csv_number(canvas, (double)n->column, ',');
    eqf_write_csv_cell(canvas, n->name, ',');
    eqf_write_csv_number(canvas, score, ',');
    eqf_write_csv_number(canvas, n->is_used, ',');
    eqf_write_csv_cell(canvas, eqf_get_detail_text(n->entry, "expression"), '\n');
}

static eqf_status list_used_nodes(eqf_report *page, const diagram *d, eqf_arena *arena)
{
    EQF_NEW(const char *, cells, NODE_COLUMNS * d->node_count, arena);
    size_t row_count = 0;
    for (const node *n = d->nodes; n < d->nodes + d->node_count; n++) {
        const eqf_expr *e;
        if (!n->entry || !n->is_used ||
            eqf_parse_expr(&e, eqf_get_detail_text(n->entry, "expression"), arena) != EQF_OK)
            continue;
        const char **row = cells + NODE_COLUMNS * row_count++;
        row[0] = eqf_format(arena, "%zu", n->column);
        row[1] = n->name;
        row[2] = eqf_format(arena, "%.3g", eqf_get_detail_number(n->entry, "score"));
        row[3] = eqf_print_expr(e, 4, arena);
    }
    const char *header[NODE_COLUMNS] = {"layer", "node", "score", "expression"};
    return row_count ? eqf_add_table(page, &(eqf_html_table){header, cells, row_count, NODE_COLUMNS}) : EQF_OK;
}

static eqf_status draw_network(eqf_report *page, const json_t *network)
{
    EQF_SCRATCH(scratch);
    const json_t *layers = json_object_get(network, "layers");
    diagram d = {.output = eqf_get_detail_text(network, "output")};
    EQF_TRY(add_column(&d, json_object_get(network, "inputs"), scratch));
    for (size_t i = 0; i < json_array_size(layers); i++)
        EQF_TRY(add_column(&d, json_object_get(json_array_get(layers, i), "nodes"), scratch));
    d.column_spacing = fmin(EQF_WIDE_FIGURE_WIDTH / (double)d.column_count, 2 * MAX_BOX_WIDTH);
    d.box_width = fmin(0.7 * d.column_spacing, MAX_BOX_WIDTH);
    eqf_figure figure = {
        eqf_format(scratch, "Layers of %s for %s", eqf_get_detail_text(network, "method"),
                   eqf_get_detail_text(network, "lhs")),
        eqf_format(scratch,
                   "Each node shows its score by the %s criterion; lower is better. The path to the output is blue, "
                   "and dashed links skip layers.",
                   eqf_get_detail_text(network, "criterion")),
        .is_wide = true};
    eqf_canvas *canvas;
    EQF_TRY(eqf_open_canvas(&canvas, figure.title, EQF_WIDE_FIGURE_WIDTH, TOP_MARGIN + (double)d.row_count * ROW_HEIGHT,
                            scratch));
    for (size_t column = 0; column < d.column_count; column++)
        eqf_draw_text(canvas, get_left_x(&d, column) + d.box_width / 2, TOP_MARGIN - 9, "text-anchor='middle'",
                      column ? eqf_format(scratch, "layer %zu", column) : "inputs");
    draw_edges(canvas->svg, &d, false);
    draw_edges(canvas->svg, &d, true);
    fputs("layer,node,score,used,expression\n", canvas->csv);
    for (size_t i = 0; i < d.node_count; i++)
        draw_node(canvas, &d, &d.nodes[i]);
    EQF_TRY(eqf_close_canvas(&figure, canvas, scratch));
    EQF_TRY(eqf_add_figure(page, &figure));
    return list_used_nodes(page, &d, scratch);
}

eqf_status eqf_add_network_section(eqf_report *page, const eqf_model *model)
{
    const json_t *networks = json_object_get(model->details, "layers");
    if (json_array_size(networks))
        EQF_TRY(eqf_add_heading(page, "The network that was grown"));
    for (size_t i = 0; i < json_array_size(networks); i++)
        EQF_TRY(draw_network(page, json_array_get(networks, i)));
    return EQF_OK;
}
