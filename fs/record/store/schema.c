#include "fs/record/store/schema.h"

/*
 * Released steps never change: add one, and a sample store in tests/fixtures/store/. A new
 * collection, or a new member of a JSON value, needs no step, since readers skip what they do not
 * know.
 */
static const char *const steps[] = {
    "CREATE TABLE records ("
    " collection TEXT NOT NULL, name TEXT NOT NULL, owner INTEGER NOT NULL, part INTEGER NOT NULL,"
    " written INTEGER, checksum INTEGER NOT NULL, value BLOB NOT NULL,"
    " UNIQUE (collection, name, owner, part));"
    "CREATE INDEX records_by_age ON records (collection, written)",
};

const struct schema store_schema = {steps, COUNT_OF(steps)};

void finalize_statement(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

int query_number(sqlite3 *database, const char *sql, int64_t *number)
{
    CLEANUP(finalize_statement) sqlite3_stmt *statement = NULL;
    int code = sqlite3_prepare_v2(database, sql, -1, &statement, NULL);
    if (code == SQLITE_OK)
        code = sqlite3_step(statement);
    *number = code == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : 0;
    return code == SQLITE_ROW || code == SQLITE_DONE ? SQLITE_OK : code;
}

int schema_read_version(sqlite3 *database, int *version)
{
    int64_t application = 0;
    int64_t number = 0;
    int code = query_number(database, "PRAGMA application_id", &application);
    if (code == SQLITE_OK && application == SCHEMA_APPLICATION_ID) {
        code = query_number(database, "PRAGMA user_version", &number);
        *version = (int)number;
        return code == SQLITE_OK && number < 1 ? SQLITE_CORRUPT : code;
    }
    if (code == SQLITE_OK)
        code = query_number(database, "SELECT count(*) FROM sqlite_master", &number);
    *version = 0;
    return code == SQLITE_OK && (application || number) ? SQLITE_NOTADB : code;
}

int schema_migrate(sqlite3 *database, const struct schema *schema)
{
    int version = 0;
    int code = schema_read_version(database, &version);
    if (code != SQLITE_OK || version >= schema->version)
        return code;

    code = sqlite3_exec(database, "BEGIN IMMEDIATE", NULL, NULL, NULL);
    for (; code == SQLITE_OK && version < schema->version; version++)
        code = sqlite3_exec(database, schema->steps[version], NULL, NULL, NULL);

    char finish[96];
    (void)snprintf(finish, sizeof(finish),
                   "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
                   SCHEMA_APPLICATION_ID, schema->version);
    if (code == SQLITE_OK)
        code = sqlite3_exec(database, finish, NULL, NULL, NULL);
    if (code != SQLITE_OK)
        sqlite3_exec(database, "ROLLBACK", NULL, NULL, NULL);
    return code;
}
