/* Parsing of text into columns. Each chunk of the file is split into blocks, which are parsed in parallel. */
#ifndef EQF_TABLE_READER_H
#define EQF_TABLE_READER_H

#include "table/table.h"

/* Reads a file, or standard input for "-", in parallel. Release the table's arena even if it fails. */
eqf_status eqf_read_table(eqf_table *out, const char *path, const eqf_read_options *options);

#endif
