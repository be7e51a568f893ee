#include "fs/record/salvage/row.h"

#include <limits.h>
#include <string.h>

#include "profilefs/base/bytes.h"

/* It takes two bytes less than version 1's, so a record does not grow when it gains a payer. */
#define CHECKSUM_MASK ((UINT64_C(1) << 47) - 1)

/* They never change. */
static const char *const names[COLLECTION_COUNT] = {
    [COLLECTION_HISTORY] = "history", [COLLECTION_JOURNAL] = "journal",
    [COLLECTION_EXITED] = "exited",   [COLLECTION_JOBS] = "jobs",
    [COLLECTION_OUTBOX] = "outbox",   [COLLECTION_OOM] = "oom",
    [COLLECTION_RUNS] = "runs",       [COLLECTION_RUNNING] = "running",
    [COLLECTION_MARKS] = "marks",     [COLLECTION_WINDOWS] = "windows",
    [COLLECTION_MINUTES] = "minutes", [COLLECTION_MOMENTS] = "moments",
    [COLLECTION_EVENTS] = "events",   [COLLECTION_ACCOUNTS] = "accounts",
    [COLLECTION_SIZING] = "sizing",
};

const char *collection_name(enum collection collection)
{
    return names[collection];
}

enum collection collection_named(const char *name)
{
    enum collection collection = 0;
    while (collection < COLLECTION_COUNT && strcmp(name, names[collection]) != 0)
        collection++;
    return collection;
}

bool collection_counts(enum collection collection)
{
    return collection == COLLECTION_OOM || collection == COLLECTION_RUNS ||
           collection == COLLECTION_RUNNING;
}

struct row row_at(const struct store_key *key)
{
    return (struct row){.collection = collection_name(key->collection),
                        .name = key->name,
                        .owner = key->owner,
                        .part = key->part};
}

uint64_t row_key_hash(const struct row *row)
{
    char text[PATH_MAX + 128];
    (void)snprintf(text, sizeof(text), "%s %lld %lld %s", row->collection, (long long)row->owner,
                   (long long)row->part, row->name);
    return hash_text(text);
}

static int64_t checksum_of(const struct row *row)
{
    uint64_t hash = hash_bytes(row->value, row->length);
    return (int64_t)(row->keyed ? (hash ^ row_key_hash(row)) & CHECKSUM_MASK : hash);
}

bool row_is_sound(const struct row *row)
{
    return row->checksum == checksum_of(row);
}

/*
 * The user whose room it takes. Some records are found without knowing their owner, who is then
 * not in the key: a user's job is called NAME@UID, and a container's `names` and a user's
 * journal begin with the owner.
 */
static int64_t payer_of(const struct row *row)
{
    enum collection collection = collection_named(row->collection);
    bool history = collection == COLLECTION_HISTORY;
    bool job = collection == COLLECTION_JOBS || collection == COLLECTION_OUTBOX ||
               (history && strncmp(row->name, "job/", strlen("job/")) == 0);
    const char *suffix = job ? strrchr(row->name, '@') : NULL;
    int64_t payer = suffix ? strtoll(suffix + 1, NULL, 10) : 0;
    if (row->length &&
        (collection == COLLECTION_JOURNAL || (history && strcmp(row->name, "names") == 0))) {
        struct byte_reader reader = byte_reader_of(row->value, row->length);
        number_next(&reader, &payer);
    }
    return (uid_t)(row->owner ? row->owner : payer);
}

bool row_from_columns(sqlite3_stmt *statement, int first, struct row *row)
{
    *row = (struct row){
        .id = sqlite3_column_int64(statement, first),
        .collection = (const char *)sqlite3_column_text(statement, first + 1),
        .name = (const char *)sqlite3_column_text(statement, first + 2),
        .owner = sqlite3_column_int64(statement, first + 3),
        .part = sqlite3_column_int64(statement, first + 4),
        .pinned = sqlite3_column_type(statement, first + 5) == SQLITE_NULL,
        .checksum = sqlite3_column_int64(statement, first + 6),
        .value = sqlite3_column_blob(statement, first + 7),
        .keyed = sqlite3_column_count(statement) > first + 8 &&
                 sqlite3_column_type(statement, first + 8) != SQLITE_NULL,
    };
    row->written = sqlite3_column_int64(statement, first + 5);
    row->length = row->value ? (size_t)sqlite3_column_bytes(statement, first + 7) : 0;
    return row->collection && row->name;
}

void row_bind_key(sqlite3_stmt *statement, const struct row *row)
{
    sqlite3_bind_text(statement, 1, row->collection, -1, SQLITE_STATIC);
    sqlite3_bind_text(statement, 2, row->name, -1, SQLITE_STATIC);
    sqlite3_bind_int64(statement, 3, row->owner);
    sqlite3_bind_int64(statement, 4, row->part);
}

void row_bind(sqlite3_stmt *statement, const struct row *row)
{
    row_bind_key(statement, row);
    if (row->pinned)
        sqlite3_bind_null(statement, 5);
    else
        sqlite3_bind_int64(statement, 5, row->written);
    sqlite3_bind_int64(statement, 6, checksum_of(row));
    sqlite3_bind_blob64(statement, 7, row->length ? row->value : "", row->length, SQLITE_STATIC);
    if (row->keyed)
        sqlite3_bind_int64(statement, 8, payer_of(row));
}
