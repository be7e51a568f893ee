/*
 * Podman keeps labels and start times only in its database: SQLite from 4.8, and Bolt before.
 * Neither is locked here, so that Podman never waits for us.
 */
#include <sqlite3.h>
#include <string.h>

#include "probes/runtimes/describe.h"
#include "probes/runtimes/sqlite_copy.h"

/* SQLite parses a whole schema into memory, so allow only a few times the size of Podman's. */
#define SQLITE_STEPS_MAX 1500
#define SQLITE_STATEMENT_MAX 2048

/* The ID may be a pod's. */
static int search_bolt(const struct lookup *lookup, struct slice database,
                       struct runtime_identity *identity)
{
    struct slice config, state;
    if ((bolt_find(database, (const char *[]){"ctr", identity->id, "config"}, 3, &config) < 0 &&
         bolt_find(database, (const char *[]){"pod", identity->id, "config"}, 3, &config) < 0) ||
        parse_podman_config(config, lookup->settings->node_name, identity) < 0)
        return -EAGAIN;
    if (bolt_find(database, (const char *[]){"ctr", identity->id, "state"}, 3, &state) == 0)
        parse_podman_state(state, identity);
    return 0;
}

static int give_up(void *context)
{
    (void)context;
    return 1;
}

static struct slice column_slice(sqlite3_stmt *row, int column)
{
    const char *bytes = sqlite3_column_blob(row, column);
    return bytes ? (struct slice){bytes, (size_t)sqlite3_column_bytes(row, column)} : slice_of("");
}

static int search_sqlite(struct lookup *lookup, sqlite3 *database)
{
    static const char query[] = "SELECT config.JSON, state.JSON FROM ContainerConfig AS config "
                                "LEFT JOIN ContainerState AS state USING (ID) WHERE ID = ?1 "
                                "UNION ALL SELECT JSON, NULL FROM PodConfig WHERE ID = ?1";
    sqlite3_stmt *row = NULL;
    int result = -EAGAIN;
    sqlite3_db_config(database, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(database, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(database, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_limit(database, SQLITE_LIMIT_LENGTH, 1 << 20);
    sqlite3_limit(database, SQLITE_LIMIT_SQL_LENGTH, SQLITE_STATEMENT_MAX);
    sqlite3_progress_handler(database, SQLITE_STEPS_MAX, give_up, NULL);
    if (sqlite3_prepare_v2(database, query, -1, &row, NULL) == SQLITE_OK &&
        sqlite3_bind_text(row, 1, lookup->identity->id, -1, SQLITE_STATIC) == SQLITE_OK &&
        sqlite3_step(row) == SQLITE_ROW)
        result = parse_podman_config(column_slice(row, 0), lookup->settings->node_name,
                                     lookup->identity);
    if (result == 0)
        parse_podman_state(column_slice(row, 1), lookup->identity);
    sqlite3_finalize(row);
    return result;
}

static int open_unlocked(const char *path, sqlite3 **database)
{
    CLEANUP(buffer_free) struct buffer uri = {0};
    buffer_puts(&uri, "file://");
    for (const char *at = path; *at; at++)
        buffer_printf(&uri, strchr("%?#", *at) ? "%%%02x" : "%c", *at);
    buffer_puts(&uri, "?immutable=1");
    return uri.failed
               ? SQLITE_NOMEM
               : sqlite3_open_v2(uri.data, database, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL);
}

static int read_sqlite(struct lookup *lookup, const char *folder)
{
    char path[PATH_MAX];
    CLEANUP(buffer_free) struct buffer copy = {0};
    sqlite3 *database = NULL;
    int status = SQLITE_CANTOPEN;
    snprintf(path, sizeof(path), "%s/db.sql", folder);
    if (metadata_is_roots(&lookup->reader, path))
        status = open_unlocked(path, &database);
    else if (metadata_read(&lookup->reader, path, NULL, &copy) == 0 && copy.length > 0)
        status = sqlite_open_copy(slice_of_buffer(&copy), &database);
    int result = status == SQLITE_OK ? search_sqlite(lookup, database) : -EAGAIN;
    sqlite3_close(database);
    return result;
}

int describe_from_podman_database(struct lookup *lookup, const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/bolt_state.db", folder);
    return read_sqlite(lookup, folder) == 0 ? 0 : lookup_in_bolt(lookup, path, search_bolt);
}
