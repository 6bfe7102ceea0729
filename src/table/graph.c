#include "table/graph.h"
#include "table/names.h"
#include "table/stream.h"

#include <search.h>
#include <strings.h>

enum { SOURCE, TARGET, WEIGHT, ROLE_COUNT };

typedef struct {
    const char *name;
    size_t index;
} node_entry;

typedef struct {
    eqf_graph *graph;
    void *tree; /* of node_entry */
    eqf_arena *graph_arena, *scratch;
} node_index;

static int compare_nodes(const void *a, const void *b)
{
    return strcmp(((const node_entry *)a)->name, ((const node_entry *)b)->name);
}

static void skip_node_free(void *entry)
{
    (void)entry;
}

static void free_tree(void *index)
{
    tdestroy(((node_index *)index)->tree, skip_node_free);
}

static eqf_status insert_node(node_index *index, size_t node)
{
    EQF_NEW(node_entry, entry, 1, index->scratch);
    *entry = (node_entry){index->graph->nodes.items[node], node};
    return tsearch(entry, &index->tree, compare_nodes) ? EQF_OK : EQF_FAIL(EQF_NO_MEMORY, "out of memory");
}

static eqf_status create_node_index(node_index **out, eqf_graph *graph, eqf_arena *graph_arena, eqf_arena *scratch)
{
    EQF_CLONE(*out, (&(node_index){graph, NULL, graph_arena, scratch}), 1, scratch);
    EQF_TRY(eqf_register_cleanup(scratch, *out, free_tree));
    for (size_t node = 0; node < graph->nodes.count; node++)
        EQF_TRY(insert_node(*out, node));
    return EQF_OK;
}

static eqf_status intern_node(size_t *out, node_index *index, const char *name)
{
    eqf_strings *nodes = &index->graph->nodes;
    node_entry **found = tfind(&(node_entry){.name = name}, &index->tree, compare_nodes);
    *out = found ? (*found)->index : nodes->count;
    if (found)
        return EQF_OK;
    if (nodes->count == EQF_MAX_LABELS)
        return EQF_FAIL(EQF_BAD_INPUT, "the graph exceeds the limit of %d nodes", EQF_MAX_LABELS);
    EQF_PUSH(nodes->items, nodes->count, index->graph_arena, eqf_format(index->graph_arena, "%s", name));
    return insert_node(index, *out);
}

typedef struct {
    node_index *index;
    eqf_line_tokenizer tokenizer;
    size_t columns[ROLE_COUNT], column_count;
} edge_reader;

static eqf_status parse_header(edge_reader *reader, const char *begin, const char *end)
{
    static const char *const names[ROLE_COUNT] = {"source", "target", "weight"};
    eqf_line_tokenizer *line = &reader->tokenizer;
    size_t length = (size_t)(end - begin);
    line->separator = (char)(memchr(begin, '\t', length) ? '\t' : memchr(begin, ';', length) ? ';' : ',');
    EQF_TRY(eqf_split_line(line, begin, end));
    reader->column_count = line->cell_count;
    for (size_t role = 0; role < ROLE_COUNT; role++) {
        size_t *column = &reader->columns[role];
        while (*column < line->cell_count && strcasecmp(line->cells[*column], names[role]) != 0)
            ++*column;
        if (*column == line->cell_count && role != WEIGHT)
            return EQF_FAIL(EQF_BAD_INPUT,
                            "the header has no column %s; expected source,target or source,target,weight", names[role]);
    }
    return EQF_OK;
}

static eqf_status parse_edge(edge_reader *reader, const char *begin, const char *end)
{
    EQF_SCRATCH(scratch);
    eqf_line_tokenizer *line = &reader->tokenizer;
    eqf_graph *graph = reader->index->graph;
    eqf_edge edge = {.weight = 1};
    EQF_TRY(eqf_split_line(line, begin, end));
    if (line->cell_count != reader->column_count)
        return EQF_FAIL(EQF_BAD_INPUT, "%zu cells, but the header has %zu", line->cell_count, reader->column_count);
    for (size_t role = SOURCE; role <= TARGET; role++) {
        const char *name = eqf_sanitize_cell_text(line->cells[reader->columns[role]], scratch);
        if (!*name)
            return EQF_FAIL(EQF_BAD_INPUT, "the %s is empty", role == SOURCE ? "source" : "target");
        EQF_TRY(intern_node(role == SOURCE ? &edge.source : &edge.target, reader->index, name));
    }
    const char *weight = reader->columns[WEIGHT] < reader->column_count ? line->cells[reader->columns[WEIGHT]] : NULL;
    if (weight && (eqf_parse_cell(&edge.weight, weight, 0) != EQF_CELL_NUMBER || !isfinite(edge.weight)))
        return EQF_FAIL(EQF_BAD_INPUT, "the weight '%.40s' is not a finite number",
                        eqf_sanitize_cell_text(weight, scratch));
    EQF_PUSH(graph->edges, graph->edge_count, reader->index->graph_arena, edge);
    return EQF_OK;
}

static eqf_status parse_edge_list(edge_reader *reader, eqf_stream *stream)
{
    size_t line = 1;
    for (;;) {
        EQF_TRY(eqf_read_next_chunk(stream));
        if (stream->is_line_too_long)
            return EQF_FAIL(EQF_BAD_INPUT, "line %zu exceeds the limit of %d bytes", line, EQF_MAX_LINE_LENGTH);
        if (stream->begin == stream->end)
            return reader->index->graph->edge_count ? EQF_OK : EQF_FAIL(EQF_BAD_INPUT, "the file has no edge");
        for (const char *begin = stream->begin, *end; begin < stream->end; begin = end + 1, line++) {
            end = rawmemchr(begin, '\n');
            if (begin + strspn(begin, " \r") < end && *begin != '#')
                EQF_TRY_AT((reader->column_count ? parse_edge : parse_header)(reader, begin, end), "line %zu", line);
        }
    }
}

eqf_status eqf_read_graph(eqf_graph **out, const char *path, eqf_arena *arena)
{
    EQF_SCRATCH(scratch);
    edge_reader reader = {.tokenizer.arena = scratch};
    EQF_NEW(eqf_stream, stream, 1, scratch);
    EQF_ALLOC(*out, 1, arena);
    EQF_TRY(create_node_index(&reader.index, *out, arena, scratch));
    EQF_TRY(eqf_open_stream(stream, path, scratch));
    EQF_TRY_AT(parse_edge_list(&reader, stream), "%s", path);
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_copy_graph(eqf_graph **out, const eqf_graph *graph, eqf_arena *arena)
{
    EQF_CLONE(*out, graph, 1, arena);
    EQF_CLONE((*out)->edges, graph->edges, graph->edge_count, arena);
    EQF_ALLOC((*out)->nodes.items, graph->nodes.count, arena);
    for (size_t node = 0; node < graph->nodes.count; node++)
        (*out)->nodes.items[node] = eqf_format(arena, "%s", graph->nodes.items[node]);
    return EQF_CHECK_ARENA(arena);
}

eqf_status eqf_number_nodes(eqf_table *table, eqf_graph *graph, eqf_arena *graph_arena)
{
    EQF_SCRATCH(scratch);
    eqf_column *column = eqf_find_column(table, EQF_NODE_COLUMN);
    node_index *index;
    if (!column)
        return EQF_FAIL(EQF_BAD_INPUT, "--graph requires a column named " EQF_NODE_COLUMN "; see --names");
    EQF_TRY(create_node_index(&index, graph, graph_arena, scratch));
    EQF_NEW(double, numbers, table->row_count, &table->arena);
    for (size_t row = 0, node; row < table->row_count; row++) {
        char text[32];
        if (isnan(numbers[row] = column->values[row]))
            continue;
        if (column->kind != EQF_CELL_TEXT)
            snprintf(text, sizeof text, "%.15g", numbers[row]);
        EQF_TRY(intern_node(&node, index,
                            column->kind == EQF_CELL_TEXT ? column->labels.items[(size_t)numbers[row]] : text));
        numbers[row] = (double)node + 1;
    }
    *column = (eqf_column){column->header, column->name, .values = numbers};
    return EQF_CHECK_ARENA(graph_arena);
}
