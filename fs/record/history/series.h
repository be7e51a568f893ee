/*
 * Each subject's rows of this hour and the last are in memory. The store has a journal of them, one
 * record for all subjects every half minute or so, and an archive of older rows, one record for
 * each subject and hour. Rows that the journal lacks are also in a region. Until the disk has been
 * read, the journal and the archive are drafts. Times are on the store's clock. Any thread may
 * call.
 */
#pragma once

#include <stdatomic.h>

#include "fs/record/history/rule_names.h"
#include "fs/record/history/samples.h"
#include "fs/record/store/clock.h"
#include "profilefs/record/store.h"

#define HISTORY_SECONDS (7 * DAY)
#define SERIES_NAME_SIZE (NAME_SIZE + 16)

struct series_key {
    uid_t owner;
    char name[SERIES_NAME_SIZE];
};
struct series_key series_key_of(enum subject_kind kind, const char *name, uid_t owner);

struct series_table {
    struct store *store;
    int64_t window_seconds;
    const struct store_clock *_Atomic clock; /* the store's, as of the last replay */
    atomic_bool loaded;

    pthread_mutex_t mutex; /* guards what follows */
    struct series *by_id;
    struct fresh_rows *fresh;
    int64_t journaled, last_part;
    int64_t archived_until; /* every earlier row is in the archive */
};

/* Reads the journal back, or as much of it as is in memory. */
int series_start(struct series_table *table, struct store *store, int64_t now,
                 unsigned window_seconds);

/* What the store has of the last two hours. */
struct journal {
    int64_t archived_until, last_part;
    struct buffer records;
};

/* For a table that is not `loaded`. Only the first waits for the disk. */
int journal_fetch(struct store *store, struct journal *journal);
void series_load(struct series_table *table, const struct journal *journal, int64_t now);

/* Writes what the journal lacks, and frees the memory. */
void series_stop(struct series_table *table, int64_t now);

/* A row that is no later than the one before is dropped. */
void series_append(struct series_table *table, const struct series_key *key,
                   const struct sample *sample);

/* Writes to the journal and the archive what is due. Once a window. */
void series_maintain(struct series_table *table, int64_t now);

/* Gathers the rows between two times. Those before `by_minute_until` become a row a minute. */
struct collector {
    int64_t from, until; /* `from` moves on, past each row that is taken */
    int64_t by_minute_until, skew;
    history_rows rows;
    struct rule_names *rule_names; /* without them, rows have no diagnosis but ok */
    struct minute minute;
    bool failed;
};

/* The rows of one series between two times, both included. Those in a list do not overlap. */
struct stretch {
    struct series_key key;
    int64_t from, until;
};
typedef LIST_OF(struct stretch) stretches;

/* Takes a span of time out of them. */
int stretches_cut(stretches *list, int64_t from, int64_t until);

/* Reading the archive touches the disk. After a failure there are no rows. */
int series_read(struct series_table *table, stretches *list, bool with_archive,
                struct collector *collector);
