#include "fs/record/store/records.h"

#include <string.h>
#include <sys/param.h>

#include "fs/record/salvage/row.h"
#include "fs/record/store/clock.h"

#define READ_BYTES_MAX ((size_t)256 * 1024)
#define STEP_RECORDS_MAX 1024
#define SHARE_DIVISOR 4 /* of an owner's room, for a collection whose records tenants size */

/* The index has a copy of each key, which is all that vouches for one of version 1. */
#define BOTH_COPIES " FROM records i LEFT JOIN records r ON r.rowid = i.rowid"
#define COPIES_AGREE                                                                               \
    "+r.collection IS ?1 AND +r.name IS i.name AND +r.owner IS i.owner AND +r.part IS i.part"

#define BY_AGE " records INDEXED BY records_by_age WHERE payer IS NOT NULL AND collection = ?1"
#define FIRST_BY(order)                                                                            \
    "DELETE FROM records WHERE rowid IN (SELECT rowid FROM" BY_AGE                                 \
    " AND payer = ?2 AND written IS NOT NULL ORDER BY " order " LIMIT ?3)"
#define OLDEST FIRST_BY("written, rowid")
#define LARGEST FIRST_BY("length(value) / 65536 DESC, written, rowid") /* LARGE_RECORD_BYTES */

/* The payer who has most. No number of others leaves root less than half. */
#define HAS_MOST(amount, condition)                                                                \
    "SELECT payer, sum(" amount ") AS held FROM usage WHERE " condition " GROUP BY payer"          \
    " HAVING held > 0 ORDER BY payer = 0 AND"                                                      \
    " 2 * held <= (SELECT sum(" amount ") FROM usage WHERE " condition "), held DESC LIMIT 1"

static const struct collection_rules {
    int64_t seconds;   /* since a record was written; 0 for no limit */
    int64_t count_max; /* 0 for no limit */
} collection_rules[COLLECTION_COUNT] = {
    [COLLECTION_HISTORY] = {7 * DAY, 0},
    [COLLECTION_JOURNAL] = {2 * HOUR + 10 * MINUTE, 0},
    [COLLECTION_EXITED] = {0, 0}, /* exited.c shares its limit out among the owners */
    [COLLECTION_JOBS] = {30 * DAY, 10000},
    [COLLECTION_OUTBOX] = {7 * DAY, 50000},
    [COLLECTION_OOM] = {0, 0}, /* ledgers.c shares its limit out */
    [COLLECTION_RUNS] = {0, 50000},
    [COLLECTION_RUNNING] = {0, 0},
    [COLLECTION_MARKS] = {7 * DAY, 0},   /* all are pinned but UNKNOWN_LOSS_MARK */
    [COLLECTION_WINDOWS] = {7 * DAY, 0}, /* in case no daemon runs to merge them */
    [COLLECTION_MINUTES] = {7 * DAY, 0},
    [COLLECTION_MOMENTS] = {7 * DAY + HOUR, 0},
    [COLLECTION_EVENTS] = {7 * DAY, 0},
    [COLLECTION_ACCOUNTS] = {30 * DAY, 4096},
    [COLLECTION_SIZING] = {14 * DAY, 50000},
};

static int prepare(sqlite3 *database, const char *sql, enum collection collection,
                   sqlite3_stmt **statement)
{
    int code = prepare_statement(database, sql, statement);
    if (code == SQLITE_OK)
        sqlite3_bind_text(*statement, 1, collection_name(collection), -1, SQLITE_STATIC);
    return code;
}

static int read_keys(sqlite3 *database, enum collection collection, entries *found)
{
    CLEANUP(finalize_statement) sqlite3_stmt *select = NULL;
    int code = prepare(database,
                       "SELECT i.name, i.owner, i.part, " COPIES_AGREE BOTH_COPIES
                       " WHERE i.collection = ?1 ORDER BY r.written, r.rowid",
                       collection, &select);
    while (code == SQLITE_OK && (code = sqlite3_step(select)) == SQLITE_ROW) {
        struct store_record record = {
            .key = {collection, (const char *)sqlite3_column_text(select, 0),
                    (uid_t)sqlite3_column_int64(select, 1), sqlite3_column_int64(select, 2)}};
        if (!record.key.name || !sqlite3_column_int(select, 3))
            return SQLITE_CORRUPT;
        code = entries_add_new(found, &record, ENTRY_PUT) < 0 ? SQLITE_NOMEM : SQLITE_OK;
    }
    return code == SQLITE_DONE ? SQLITE_OK : code;
}

static void reset_statement(sqlite3_stmt **statement)
{
    sqlite3_reset(*statement);
}

int records_read(sqlite3 *database, sqlite3_stmt **kept, const struct store_key *first, int count,
                 entries *found, bool *damaged)
{
    if (!first->name)
        return read_keys(database, first->collection, found);
    const char *sql = "SELECT " COPIES_AGREE ", r.rowid, r.*" BOTH_COPIES
                      " WHERE i.collection = ?1 AND i.name = ?2 AND i.owner = ?3"
                      " AND i.part >= ?4 ORDER BY i.part";
    int code = *kept ? SQLITE_OK : prepare_statement(database, sql, kept);
    if (code != SQLITE_OK)
        return code;
    CLEANUP(reset_statement) sqlite3_stmt *select = *kept;
    struct row row = row_at(first);
    row_bind_key(select, &row);

    size_t bytes = 0;
    while (code == SQLITE_OK && count > 0 && bytes < READ_BYTES_MAX &&
           (code = sqlite3_step(select)) == SQLITE_ROW) {
        if (!sqlite3_column_int(select, 0) || !row_from_columns(select, 1, &row) ||
            strcmp(row.name, first->name) != 0 || row.owner != first->owner ||
            row.part < first->part)
            return SQLITE_CORRUPT;
        code = SQLITE_OK;
        bool sound = row_is_sound(&row);
        *damaged |= !sound;
        if (!sound && !collection_counts(first->collection))
            continue;
        struct store_record record = {*first, row.value, sound ? row.length : 0};
        record.key.part = row.part;
        bytes += record.length;
        count--;
        if (entries_add_new(found, &record, ENTRY_PUT) < 0)
            return SQLITE_NOMEM;
    }
    return code == SQLITE_DONE ? SQLITE_OK : code;
}

int records_write(sqlite3 *database, const entries *batch, int64_t now)
{
    CLEANUP(finalize_statement) sqlite3_stmt *replace = NULL;
    CLEANUP(finalize_statement) sqlite3_stmt *erase = NULL;
    int version = 0;
    int code = schema_read_version(database, &version);
    bool keyed = version >= SCHEMA_VERSION_KEYED;
    if (code == SQLITE_OK)
        code = prepare_statement(database,
                                 keyed ? "REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
                                       : "REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?)",
                                 &replace);
    if (code == SQLITE_OK)
        code = prepare_statement(database, "DELETE FROM records WHERE " ROW_HAS_KEY, &erase);

    for (size_t i = 0; code == SQLITE_OK && i < batch->count; i++) {
        const struct entry *entry = batch->items[i];
        struct row row = row_at(&entry->record.key);
        row.written = now;
        row.pinned = entry->action == ENTRY_PIN;
        row.keyed = keyed;
        row.value = entry->record.value;
        row.length = entry->record.length;
        if (entry->action == ENTRY_REMOVE)
            row_bind_key(erase, &row);
        else
            row_bind(replace, &row);
        code = run_statement(entry->action == ENTRY_REMOVE ? erase : replace);
    }
    return code;
}

/* Whether `usage` covers all the records, so that it can be told whose are to go. */
static int check_usage(sqlite3 *database, bool *complete)
{
    int version = 0;
    int64_t faults = 0;
    int64_t migrating = 1;
    int code = schema_read_version(database, &version);
    if (code == SQLITE_OK && version >= SCHEMA_VERSION_KEYED)
        code = query_number(database, "SELECT 1 FROM usage WHERE collection = ''", &migrating);
    if (code == SQLITE_OK && !migrating)
        code = query_number(database,
                            "SELECT 1 FROM usage WHERE proof IS NOT payer + records + bytes"
                            " OR records < 0 OR bytes < records",
                            &faults);
    *complete = code == SQLITE_OK && !migrating && !faults;
    return faults ? SQLITE_CORRUPT : code;
}

/* What a payer has in one collection. */
struct holding {
    int64_t payer, records, bytes;
};

/* Runs HAS_MOST. `held` is 0 if nobody has any. */
static int find_largest(sqlite3 *database, const char *sql, enum collection collection,
                        int64_t *payer, int64_t *held)
{
    CLEANUP(finalize_statement) sqlite3_stmt *select = NULL;
    int code = prepare(database, sql, collection, &select);
    if (code == SQLITE_OK)
        code = sqlite3_step(select);
    *payer = code == SQLITE_ROW ? sqlite3_column_int64(select, 0) : 0;
    *held = code == SQLITE_ROW ? sqlite3_column_int64(select, 1) : 0;
    return code == SQLITE_ROW || code == SQLITE_DONE ? SQLITE_OK : code;
}

/* Up to `wanted`, but few enough that the payer does not fall far below the next. */
static int delete_some(sqlite3 *database, const char *sql, const char *collection,
                       const struct holding *holding, int64_t wanted, uint64_t *lost)
{
    CLEANUP(finalize_statement) sqlite3_stmt *statement = NULL;
    int code = prepare_statement(database, sql, &statement);
    if (code != SQLITE_OK)
        return code;
    sqlite3_bind_text(statement, 1, collection, -1, SQLITE_STATIC);
    sqlite3_bind_int64(statement, 2, holding->payer);
    sqlite3_bind_int64(statement, 3, MIN(wanted, MIN(holding->records / 32 + 1, STEP_RECORDS_MAX)));
    code = run_statement(statement);
    if (code != SQLITE_OK)
        return code;
    *lost += (uint64_t)sqlite3_changes(database);
    return sqlite3_changes(database) ? SQLITE_OK : SQLITE_CORRUPT; /* `usage` said there are some */
}

static int expire_by_age(sqlite3 *database, enum collection collection, int64_t before,
                         uint64_t *lost)
{
    CLEANUP(finalize_statement) sqlite3_stmt *statement = NULL;
    int code = prepare(database,
                       "DELETE FROM" BY_AGE " AND written < ?2"
                       " AND payer IN (SELECT payer FROM usage WHERE collection = ?1)",
                       collection, &statement);
    if (code != SQLITE_OK)
        return code;
    sqlite3_bind_int64(statement, 2, before);
    code = run_statement(statement);
    *lost += code == SQLITE_OK ? (uint64_t)sqlite3_changes(database) : 0;
    return code;
}

static int expire_by_count(sqlite3 *database, enum collection collection, uint64_t *lost)
{
    CLEANUP(finalize_statement) sqlite3_stmt *count = NULL;
    int code = prepare(database, "SELECT count(*) FROM" BY_AGE, collection, &count);
    if (code != SQLITE_OK || (code = sqlite3_step(count)) != SQLITE_ROW)
        return code;
    int64_t excess = sqlite3_column_int64(count, 0) - collection_rules[collection].count_max;
    code = sqlite3_reset(count);
    while (code == SQLITE_OK && excess > 0) {
        struct holding most = {0};
        uint64_t deleted = 0;
        code = find_largest(database, HAS_MOST("records", "collection = ?1"), collection,
                            &most.payer, &most.records);
        if (!most.records)
            break;
        code = delete_some(database, OLDEST, collection_name(collection), &most, excess, &deleted);
        excess -= (int64_t)deleted;
        *lost += deleted;
    }
    return code;
}

int records_expire(sqlite3 *database, int64_t now, uint64_t lost[COLLECTION_COUNT])
{
    bool complete = false;
    int code = check_usage(database, &complete);
    if (!complete)
        return code;
    for (enum collection each = 0; code == SQLITE_OK && each < COLLECTION_COUNT; each++) {
        const struct collection_rules *rules = &collection_rules[each];
        if (rules->seconds)
            code = expire_by_age(database, each, now - rules->seconds, &lost[each]);
        if (rules->count_max && code == SQLITE_OK)
            code = expire_by_count(database, each, &lost[each]);
    }
    if (code != SQLITE_OK)
        return code;
    return sqlite3_exec(database, "DELETE FROM usage WHERE records = 0", NULL, NULL, NULL);
}

static int measure(sqlite3 *database, int64_t *file_bytes, int64_t *used_bytes)
{
    int64_t pages = 0;
    int64_t free_pages = 0;
    int code = query_number(database, "PRAGMA page_count", &pages);
    if (code == SQLITE_OK)
        code = query_number(database, "PRAGMA freelist_count", &free_pages);
    *file_bytes = pages * PAGE_BYTES;
    *used_bytes = (pages - free_pages) * PAGE_BYTES;
    return code;
}

/*
 * A collection with more than this part of its payer's room goes first. Root pays for everyone's
 * moments, and for the history of the containers inside its own, which must not take all its past.
 */
static int64_t divisor_of(enum collection collection)
{
    if (is_sized_by_tenants(collection) || collection == COLLECTION_MOMENTS)
        return SHARE_DIVISOR;
    return collection == COLLECTION_HISTORY ? 2 : 1;
}

/* Takes some of what matters least to a payer who has `held` bytes, towards `excess` bytes. */
static int take_from(sqlite3 *database, int64_t payer, int64_t held, int64_t excess,
                     uint64_t lost[COLLECTION_COUNT])
{
    CLEANUP(finalize_statement) sqlite3_stmt *select = NULL;
    int code = prepare_statement(
        database,
        "SELECT collection, records, bytes, (SELECT min(written) FROM records INDEXED BY"
        " records_by_age WHERE payer = ?1 AND collection = usage.collection)"
        " FROM usage WHERE payer = ?1 AND records > 0",
        &select);
    if (code != SQLITE_OK)
        return code;
    sqlite3_bind_int64(select, 1, payer);

    char name[NAME_SIZE] = "";
    struct holding chosen = {0};
    int64_t first_rank = INT64_MAX, first_written = 0;
    while ((code = sqlite3_step(select)) == SQLITE_ROW) {
        const char *each = (const char *)sqlite3_column_text(select, 0) ?: "";
        struct holding holding = {payer, sqlite3_column_int64(select, 1),
                                  sqlite3_column_int64(select, 2)};
        enum collection collection = collection_named(each);
        bool past_share = holding.bytes > held / divisor_of(collection);
        int64_t rank = past_share                      ? -holding.bytes
                       : tells_of_the_past(collection) ? 0
                                                       : (int64_t)collection_rank(collection);
        int64_t written = sqlite3_column_int64(select, 3);
        if (rank < first_rank || (rank == first_rank && written < first_written)) {
            first_rank = rank;
            first_written = written;
            chosen = holding;
            TEXT_COPY(name, each);
        }
    }
    if (code != SQLITE_DONE || !chosen.records)
        return code == SQLITE_DONE ? SQLITE_CORRUPT : code;

    /* Small steps near the limit, so that little more goes than must. */
    enum collection collection = collection_named(name);
    uint64_t of_another_version = 0;
    return delete_some(database, is_sized_by_tenants(collection) ? LARGEST : OLDEST, name, &chosen,
                       excess / 2 / (chosen.bytes / chosen.records) + 1,
                       collection < COLLECTION_COUNT ? &lost[collection] : &of_another_version);
}

int records_shrink(sqlite3 *database, int64_t bytes_max, uint64_t lost[COLLECTION_COUNT])
{
    int64_t file_bytes = 0;
    int64_t used_bytes = 0;
    bool complete = false;
    int code = measure(database, &file_bytes, &used_bytes);
    if (code == SQLITE_OK && file_bytes > bytes_max)
        code = check_usage(database, &complete);
    if (!complete)
        return code;

    while (code == SQLITE_OK && used_bytes > bytes_max) {
        int64_t payer = 0;
        int64_t held = 0;
        code = find_largest(database, HAS_MOST("bytes", "true"), 0, &payer, &held);
        if (!held)
            break;
        code = take_from(database, payer, held, used_bytes - bytes_max, lost);
        if (code == SQLITE_OK)
            code = measure(database, &file_bytes, &used_bytes);
    }
    if (code == SQLITE_OK)
        code = sqlite3_exec(database, "PRAGMA incremental_vacuum", NULL, NULL, NULL);
    return code;
}
