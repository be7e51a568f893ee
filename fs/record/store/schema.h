/* The store's tables, and the steps from each version of them to the next. */
#pragma once

#include <sqlite3.h>

#include "profilefs/base/support.h"

#define SCHEMA_APPLICATION_ID 0x70726673 /* "prfs" */

/* Step N takes a store from version N to N + 1. An empty file is version 0. */
struct schema {
    const char *const *steps;
    int version;
};
extern const struct schema store_schema;

/* These two give SQLite's result codes. Another program's database is SQLITE_NOTADB. */
int schema_read_version(sqlite3 *database, int *version);

/* All the steps that are due, or none. */
int schema_migrate(sqlite3 *database, const struct schema *schema);

/* The first column of a query's first row, which is 0 if there is none. */
int query_number(sqlite3 *database, const char *sql, int64_t *number);

/* For CLEANUP. */
void finalize_statement(sqlite3_stmt **statement);
