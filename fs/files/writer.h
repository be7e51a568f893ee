/*
 * Takes one file's typed values, and writes them as plain text, JSON or HTML. A value file is one
 * writer_value. A keyed file is a writer_key before each value. A table is its cells, row by row.
 */
#pragma once

#include "fs/files/text.h"
#include "profilefs/files/files.h"

enum syntax {
    SYNTAX_PLAIN,
    SYNTAX_JSON,
    SYNTAX_HTML, /* keyed files and tables only */
};

struct writer {
    struct buffer *out;
    enum syntax syntax;
    const struct file *file;
    struct file_columns columns;
    const struct column *column; /* the next cell's; NULL outside a table */
    const char *key;             /* the next value's */
    size_t items;                /* keys or rows so far */
    size_t most_items;           /* those after it are only counted */
    size_t item_start;
    bool in_header;
};

void writer_begin(struct writer *writer, const struct file *file, enum syntax syntax,
                  struct buffer *out);
void writer_end(struct writer *writer);

/* `key` must last until its value is written. */
void writer_key(struct writer *writer, const char *key);

/* Each takes UNMEASURED and NO_LIMIT. A cell has its column's decimals. */
void writer_value(struct writer *writer, double value, int decimals);
void writer_cell(struct writer *writer, double value);

/* NULL and "" are unmeasured. A name is a file name, or text made of them: it is escaped already.
 */
void writer_text(struct writer *writer, const char *raw);
void writer_name(struct writer *writer, const char *name);
