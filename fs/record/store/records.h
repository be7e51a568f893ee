/* The SQL that reads and writes records. Each function gives SQLite's result code. */
#pragma once

#include "fs/record/store/entry.h"
#include "fs/record/store/schema.h"

/*
 * Appends up to `count` records (fewer if large) of the key's name and owner, from its part on.
 * With no name, all the keys of its collection, from the least to the most recently written.
 * A record whose value alone is damaged reads as it will after a salvage, and sets `damaged`.
 * `kept` is NULL at first, and is to be finalized before the database is closed.
 */
int records_read(sqlite3 *database, sqlite3_stmt **kept, const struct store_key *first, int count,
                 entries *found, bool *damaged);

int records_write(sqlite3 *database, const entries *batch, int64_t now);

/* Both add to `lost` how many they delete, which is none before the migration has ended. */
int records_expire(sqlite3 *database, int64_t now, uint64_t lost[COLLECTION_COUNT]);
int records_shrink(sqlite3 *database, int64_t bytes_max, uint64_t lost[COLLECTION_COUNT]);
