#include "fs/record/store/schema.h"

#include <string.h>

/* `proof` is the sum of the other numbers, so that damage to one of them shows. */
#define ADD_USAGE(row, sign)                                                                       \
    " INSERT INTO usage SELECT " row ".collection, " row ".payer, " sign "1, " sign "bytes,"       \
    " " row ".payer " sign " (1 + bytes)"                                                          \
    " FROM (SELECT length(" row ".value) + 2 * length(" row ".name) + 80 AS bytes)"                \
    " WHERE " row ".payer IS NOT NULL AND " row ".written IS NOT NULL"                             \
    " ON CONFLICT (collection, payer) DO UPDATE SET records = records + excluded.records,"         \
    " bytes = bytes + excluded.bytes, proof = proof + excluded.records + excluded.bytes;"
#define ADD_NEW ADD_USAGE("new", "+")
#define TAKE_OLD ADD_USAGE("old", "-")

/*
 * Released steps never change: add one, and a sample store in tests/fixtures/store/. A new
 * collection, or a new member of a JSON value, needs no step, since readers skip what they do not
 * know. salvage.c expects the table and its two indexes to have their roots in pages 3 to 5.
 */
static const char *const steps[] = {
    "CREATE TABLE records ("
    " collection TEXT NOT NULL, name TEXT NOT NULL, owner INTEGER NOT NULL, part INTEGER NOT NULL,"
    " written INTEGER, checksum INTEGER NOT NULL, value BLOB NOT NULL,"
    " UNIQUE (collection, name, owner, part));"
    "CREATE INDEX records_by_age ON records (collection, written)",

    /*
     * This changes no record. check_some then gives each its payer and a checksum that covers its
     * key, which fills the new index into the room of the old one. Until it has, `usage` has a
     * row with no collection.
     */
    "ALTER TABLE records ADD COLUMN payer INTEGER;"
    "DROP INDEX records_by_age;"
    "CREATE INDEX records_by_age ON records (collection, payer, written) WHERE payer IS NOT NULL;"
    "CREATE TABLE usage (collection TEXT, payer INTEGER, records INTEGER, bytes INTEGER,"
    " proof INTEGER, PRIMARY KEY (collection, payer)) WITHOUT ROWID;"
    "CREATE TRIGGER added AFTER INSERT ON records BEGIN" ADD_NEW " END;"
    "CREATE TRIGGER removed AFTER DELETE ON records BEGIN" TAKE_OLD " END;"
    "CREATE TRIGGER changed AFTER UPDATE ON records BEGIN" TAKE_OLD ADD_NEW " END;"
    "INSERT INTO usage SELECT '', 0, 0, 0, 0 FROM records LIMIT 1",
};

const struct schema store_schema = {steps, COUNT_OF(steps)};

void finalize_statement(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

void close_database(sqlite3 **database)
{
    sqlite3_close(*database);
    *database = NULL;
}

int prepare_statement(sqlite3 *database, const char *sql, sqlite3_stmt **statement)
{
    int code = sqlite3_prepare_v2(database, sql, -1, statement, NULL);
    /* The statements are constant, so an error in one means that the tables are not ours. */
    return code == SQLITE_ERROR ? SQLITE_CORRUPT : code;
}

int run_statement(sqlite3_stmt *statement)
{
    int code = sqlite3_step(statement);
    sqlite3_reset(statement);
    return code == SQLITE_DONE ? SQLITE_OK : code;
}

int end_transaction(sqlite3 *database, int code)
{
    if (code == SQLITE_OK)
        code = sqlite3_exec(database, "COMMIT", NULL, NULL, NULL);
    if (code != SQLITE_OK)
        sqlite3_exec(database, "ROLLBACK", NULL, NULL, NULL);
    return code;
}

int query_number(sqlite3 *database, const char *sql, int64_t *number)
{
    CLEANUP(finalize_statement) sqlite3_stmt *statement = NULL;
    int code = prepare_statement(database, sql, &statement);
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
    (void)snprintf(finish, sizeof(finish), "PRAGMA application_id = %d; PRAGMA user_version = %d",
                   SCHEMA_APPLICATION_ID, schema->version);
    if (code == SQLITE_OK)
        code = sqlite3_exec(database, finish, NULL, NULL, NULL);
    return end_transaction(database, code);
}

static int append_definition(void *text, int count, char **columns, char **names)
{
    (void)names;
    for (int i = 0; i < count; i++)
        buffer_printf(text, "%s\n", columns[i] ? columns[i] : "");
    return 0;
}

int schema_check(sqlite3 *database, int version)
{
    if (version < 1 || version > (int)COUNT_OF(steps))
        return SQLITE_CORRUPT;
    const char *sql = "SELECT type, name, tbl_name, rootpage, sql FROM sqlite_master ORDER BY name";
    CLEANUP(close_database) sqlite3 *model = NULL;
    CLEANUP(buffer_free) struct buffer expected = {0};
    CLEANUP(buffer_free) struct buffer found = {0};
    if (sqlite3_open(":memory:", &model) != SQLITE_OK ||
        sqlite3_exec(model, "PRAGMA auto_vacuum = INCREMENTAL", NULL, NULL, NULL) != SQLITE_OK ||
        schema_migrate(model, &(struct schema){steps, version}) != SQLITE_OK ||
        sqlite3_exec(model, sql, append_definition, &expected, NULL) != SQLITE_OK)
        return SQLITE_NOMEM;
    int code = sqlite3_exec(database, sql, append_definition, &found, NULL);
    if (code != SQLITE_OK || expected.failed || found.failed)
        return code != SQLITE_OK ? code : SQLITE_NOMEM;
    return found.length && strcmp(found.data, expected.data) == 0 ? SQLITE_OK : SQLITE_CORRUPT;
}
