#include "fs/record/history/series.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "fs/record/store/clock.h"
#include "profilefs/base/hash.h"
#include "profilefs/base/index.h"
#include "profilefs/base/keep.h"

#define JOURNAL_SECONDS 25
#define FRESH_BYTES ((size_t)4 << 20) /* when they are used up, the journal is written early */
#define OWN_RECORD_BYTES 4096

/* A subject that has stopped stays in memory for a while, in case it starts again. */
#define IDLE_SECONDS (10 * MINUTE)
#define IDLE_MAX 256

/* Rows from one hour of the store's clock. They count from the start of the minute of the first. */
struct block {
    int64_t first;
    struct buffer bytes;
};

struct series {
    UT_hash_handle hh;
    struct block previous, current;
    struct sample_cursor cursor; /* at the end of `current` */
    struct buffer unjournaled;
    struct sample_cursor unjournaled_cursor;
    char id[]; /* the owner's bytes, then the name */
};

/* The rows that the journal lacks, in its form. They outlive the worker. */
struct fresh_rows {
    int64_t epoch;
    _Atomic size_t length; /* stored last */
    char bytes[FRESH_BYTES];
};

static const struct store_key journal_key = {.collection = COLLECTION_JOURNAL, .name = ""};
static const struct store_key archived_key = {.collection = COLLECTION_MARKS, .name = "history"};

struct series_key series_key_of(enum subject_kind kind, const char *name, uid_t owner)
{
    struct series_key series = {.owner = owner};
    if (kind == SUBJECT_NODE)
        TEXT_COPY(series.name, "node");
    else
        (void)snprintf(series.name, sizeof(series.name), "%s/%s",
                       kind == SUBJECT_JOB ? "job" : "container", name);
    return series;
}

static int64_t hour_of(int64_t time)
{
    return time - time % HOUR;
}

static struct sample_cursor cursor_for(int64_t first)
{
    return sample_cursor_at(first - first % MINUTE);
}

static struct store_key archive_key(const struct series *series, int64_t first)
{
    struct store_key key = {COLLECTION_HISTORY, series->id + sizeof(uid_t), 0, first};
    memcpy(&key.owner, series->id, sizeof(key.owner));
    return key;
}

static struct series *find(struct series_table *table, const struct series_key *key, bool create)
{
    char id[sizeof(key->owner) + SERIES_NAME_SIZE];
    size_t size = sizeof(key->owner) + strlen(key->name) + 1;
    memcpy(id, &key->owner, sizeof(key->owner));
    memcpy(id + sizeof(key->owner), key->name, size - sizeof(key->owner));

    struct series *series = NULL;
    HASH_FIND(hh, table->by_id, id, (unsigned)size, series);
    if (series || !create || !(series = calloc(1, sizeof(*series) + size)))
        return series;
    memcpy(series->id, id, size);
    HASH_ADD_KEYPTR(hh, table->by_id, series->id, (unsigned)size, series);
    if (HASH_WAS_ADDED(series))
        return series;
    free(series);
    return NULL;
}

static void forget(struct series_table *table, struct series *series)
{
    HASH_DEL(table->by_id, series);
    buffer_free(&series->previous.bytes);
    buffer_free(&series->current.bytes);
    buffer_free(&series->unjournaled);
    free(series);
}

static void fold_into_minutes(struct block *block)
{
    struct buffer folded = {0};
    struct minute minute = {0};
    struct byte_reader reader = byte_reader_of(block->bytes.data, block->bytes.length);
    struct sample_cursor reading = cursor_for(block->first);
    struct sample_cursor writing = reading;
    for (bool more = true; more;) {
        struct sample finished;
        more = samples_next(&reader, &reading);
        if (minute_add(&minute, more ? &reading.last : NULL, &finished))
            samples_append(&folded, &writing, &finished);
    }
    buffer_free(&block->bytes);
    block->bytes = folded;
}

/* The same rows always go under the same key, so doing it again after a crash is harmless. */
static void archive(struct series_table *table, const struct series *series, struct block *block,
                    bool by_minute)
{
    struct store_key key = archive_key(series, block->first);
    if (by_minute)
        fold_into_minutes(block);
    if (block->bytes.length)
        (table->loaded ? store_put : store_put_draft)(table->store, &key, block->bytes.data,
                                                      block->bytes.length);
    buffer_free(&block->bytes);
}

/* Moves on to the hour that `now` is in. */
static void age(struct series_table *table, struct series *series, int64_t now)
{
    int64_t hour = hour_of(now);
    if (series->previous.bytes.length && series->previous.first < hour - HOUR)
        archive(table, series, &series->previous, true);
    if (!series->current.bytes.length || series->current.first >= hour)
        return;
    if (series->current.first < hour - HOUR) {
        archive(table, series, &series->current, true);
        return;
    }
    series->previous = series->current;
    char *exact = realloc(series->previous.bytes.data, series->previous.bytes.length + 1);
    if (exact) {
        series->previous.bytes.data = exact;
        series->previous.bytes.capacity = series->previous.bytes.length + 1;
    }
    series->current = (struct block){0};
}

static struct series *add_row(struct series_table *table, const struct series_key *key,
                              const struct sample *sample)
{
    struct series *series = find(table, key, true);
    if (!series || sample->time <= series->cursor.last.time)
        return NULL;
    age(table, series, sample->time);
    if (!series->current.bytes.length) {
        series->current.first = sample->time;
        series->cursor = cursor_for(sample->time);
    }
    samples_append(&series->current.bytes, &series->cursor, sample);
    return series;
}

/* For each series: its owner, then its name and its rows (from time 0), each after its length. */
static void encode_rows(const struct series *series, const struct buffer *rows,
                        struct buffer *record)
{
    struct store_key key = archive_key(series, 0);
    number_append(record, key.owner);
    counted_append(record, key.name, strlen(key.name));
    counted_append(record, rows->data, rows->length);
}

/* A draft begins with the epoch of its times. */
static void put_journal(struct series_table *table, const struct buffer *rows, int64_t now)
{
    CLEANUP(buffer_free) struct buffer record = {0};
    if (!table->loaded)
        number_append(&record, store_clock_epoch(table->clock));
    buffer_append(&record, rows->data, rows->length);
    if (!rows->length || rows->failed || record.failed)
        return;
    /* No row is later than its record's part, which is where a replay may start. */
    struct store_key key = journal_key;
    key.part = table->last_part = now + 1 > table->last_part ? now + 1 : table->last_part + 1;
    (table->loaded ? store_put : store_put_draft)(table->store, &key, record.data, record.length);
}

struct owned_rows {
    uid_t owner;
    struct buffer bytes;
};

/* A user with many rows has a record apart, which takes that user's share of the spool. */
static void put_unjournaled(struct series_table *table, int64_t now)
{
    CLEANUP(index_free) struct index places = {0}; /* in `users`, from 1 */
    CLEANUP(list_free) LIST_OF(struct owned_rows) users = {0};
    CLEANUP(buffer_free) struct buffer common = {0};
    for (struct series *series = table->by_id; series; series = series->hh.next) {
        if (!series->unjournaled.length)
            continue;
        uid_t owner = archive_key(series, 0).owner;
        if (owner && !index_get(&places, owner) &&
            LIST_APPEND(&users, (struct owned_rows){.owner = owner}) == 0)
            index_set(&places, owner, users.count);
        uint64_t place = index_get(&places, owner);
        encode_rows(series, &series->unjournaled,
                    place && users.items ? &users.items[place - 1].bytes : &common);
        series->unjournaled.length = 0;
    }
    LIST_EACH(user, &users) {
        if (user->bytes.length < OWN_RECORD_BYTES) {
            buffer_append(&common, user->bytes.data, user->bytes.length);
        } else {
            store_begin(table->store);
            store_charge(table->store, tenant_of(user->owner, 0));
            put_journal(table, &user->bytes, now);
            store_charge(table->store, TENANT_ROOT); /* an outer group goes on */
            store_end(table->store);
        }
        buffer_free(&user->bytes);
    }
    put_journal(table, &common, now);
}

static void note_journaled(struct series_table *table, int64_t now)
{
    table->journaled = now;
    table->fresh->length = 0;
    table->fresh->epoch = store_clock_epoch(table->clock);
}

static void write_journal(struct series_table *table, int64_t now)
{
    put_unjournaled(table, now);
    note_journaled(table, now);
}

static struct series *add_new_row(struct series_table *table, const struct series_key *key,
                                  const struct sample *row)
{
    struct series *series = add_row(table, key, row);
    if (series && !series->unjournaled.length)
        series->unjournaled_cursor = sample_cursor_at(0);
    if (series)
        samples_append(&series->unjournaled, &series->unjournaled_cursor, row);
    return series;
}

static void keep_row(struct series_table *table, const struct series *series,
                     const struct sample *row)
{
    CLEANUP(buffer_free) struct buffer encoded = {0};
    CLEANUP(buffer_free) struct buffer piece = {0};
    struct sample_cursor cursor = sample_cursor_at(0);
    samples_append(&encoded, &cursor, row);
    encode_rows(series, &encoded, &piece);
    struct fresh_rows *fresh = table->fresh;
    if (encoded.failed || piece.failed || piece.length > FRESH_BYTES - fresh->length) {
        write_journal(table, row->time);
        return;
    }
    memcpy(fresh->bytes + fresh->length, piece.data, piece.length);
    fresh->length += piece.length;
}

void series_append(struct series_table *table, const struct series_key *key,
                   const struct sample *sample)
{
    LOCKED(&table->mutex);
    /* Windows of one second can end in the same second. */
    struct sample row = *sample;
    const struct series *known = find(table, key, false);
    row.time += known && known->cursor.last.time == row.time;
    const struct series *series = add_new_row(table, key, &row);
    if (series)
        keep_row(table, series, &row);
}

/* Rows that are `new` go into the next record of the journal. Any that are known are left out. */
static void replay(struct series_table *table, struct byte_reader reader, int64_t epoch, bool new)
{
    int64_t shift = store_clock_shift(table->clock, epoch);
    struct byte_reader name;
    struct byte_reader rows;
    int64_t owner = 0;
    while (number_next(&reader, &owner) && counted_next(&reader, &name) &&
           counted_next(&reader, &rows)) {
        struct series_key key = {.owner = (uid_t)owner};
        if (name.next == name.end || name.end - name.next >= SERIES_NAME_SIZE)
            continue;
        memcpy(key.name, name.next, (size_t)(name.end - name.next));
        for (struct sample_cursor cursor = cursor_for(0); samples_next(&rows, &cursor);) {
            struct sample row = cursor.last;
            row.time += shift;
            if (new)
                add_new_row(table, &key, &row);
            else if (row.time >= table->archived_until)
                add_row(table, &key, &row);
        }
    }
}

static int replay_draft(const struct store_record *record, void *context)
{
    struct series_table *table = context;
    struct byte_reader reader = byte_reader_of(record->value, record->length);
    int64_t epoch = 0;
    if (table->loaded) /* at once, for the spool may have no room for its rows twice */
        store_drop_draft(table->store, &record->key);
    else
        table->last_part = record->key.part;
    if (number_next(&reader, &epoch))
        replay(table, reader, epoch, table->loaded);
    return 0;
}

/* Only just after the journal is written, so a replay never has fewer rows than the archive. */
static void archive_what_is_due(struct series_table *table, int64_t now)
{
    size_t idle = 0;
    struct series *next = NULL;
    for (struct series *series = table->by_id; series; series = next) {
        next = series->hh.next;
        age(table, series, now);
        int64_t silence = now - series->cursor.last.time;
        if (silence > table->window_seconds * 2 && (++idle > IDLE_MAX || silence > IDLE_SECONDS)) {
            archive(table, series, &series->previous, false);
            archive(table, series, &series->current, false);
            forget(table, series);
        }
    }
    if (table->loaded && table->archived_until != hour_of(now) - HOUR) {
        table->archived_until = hour_of(now) - HOUR;
        char text[24];
        int length = snprintf(text, sizeof(text), "%lld", (long long)table->archived_until);
        store_put_pinned(table->store, &archived_key, text, (size_t)length);
        store_forget_before(table->store, COLLECTION_JOURNAL, table->archived_until);
    }
}

void series_maintain(struct series_table *table, int64_t now)
{
    LOCKED(&table->mutex);
    if (now - table->journaled < JOURNAL_SECONDS)
        return;
    write_journal(table, now);
    archive_what_is_due(table, now);
}

static int add_record(const struct store_record *record, void *context)
{
    struct journal *journal = context;
    journal->last_part = record->key.part;
    counted_append(&journal->records, record->value, record->length);
    return journal->records.failed ? -ENOMEM : 0;
}

int journal_fetch(struct store *store, struct journal *journal)
{
    CLEANUP(buffer_free) struct buffer mark = {0};
    if (!store_is_readable(store) || store_get(store, &archived_key, &mark) == -ETIMEDOUT)
        return -ETIMEDOUT;
    journal->archived_until = mark.length ? strtoll(mark.data, NULL, 10) : 0;
    struct store_key first = journal_key;
    first.part = journal->archived_until;
    return store_each_part(store, &first, add_record, journal);
}

/* Builds the table from the journal, if there is one, then the drafts, then the region. */
static void rebuild(struct series_table *table, const struct journal *journal, int64_t now)
{
    while (table->by_id)
        forget(table, table->by_id);
    table->loaded = journal;
    if (journal) {
        store_drop_drafts(table->store, COLLECTION_HISTORY);
        now += store_clock_shift(store_clock(table->store), store_clock_epoch(table->clock));
        table->clock = store_clock(table->store);
        table->archived_until = journal->archived_until;
        table->last_part = journal->last_part;
        struct byte_reader records = byte_reader_of(journal->records.data, journal->records.length);
        for (struct byte_reader record; counted_next(&records, &record);)
            replay(table, record, store_clock_epoch(table->clock), false);
    }
    store_begin(table->store);
    store_each_draft(table->store, COLLECTION_JOURNAL, replay_draft, table);
    const struct fresh_rows *fresh = table->fresh;
    replay(table, byte_reader_of(fresh->bytes, fresh->length), fresh->epoch, true);
    put_unjournaled(table, now);
    store_end(table->store);
    note_journaled(table, now);
    archive_what_is_due(table, now);
    /* So the first window is written at once, in case no mount lives long. */
    table->journaled = 0;
}

void series_load(struct series_table *table, const struct journal *journal, int64_t now)
{
    LOCKED(&table->mutex);
    rebuild(table, journal, now);
}

int series_start(struct series_table *table, struct store *store, int64_t now,
                 unsigned window_seconds)
{
    *table = (struct series_table){.store = store,
                                   .window_seconds = window_seconds,
                                   .clock = store_clock(store),
                                   .fresh = keep_region("history_rows", sizeof(*table->fresh))};
    if (!table->fresh)
        return -errno;
    struct journal journal = {0};
    rebuild(table, journal_fetch(store, &journal) == 0 ? &journal : NULL, now);
    buffer_free(&journal.records);
    return 0;
}

void series_stop(struct series_table *table, int64_t now)
{
    LOCKED(&table->mutex);
    write_journal(table, now);
    while (table->by_id)
        forget(table, table->by_id);
    munmap(table->fresh, sizeof(*table->fresh));
}

static void collect_row(struct collector *collector, const struct sample *sample)
{
    struct history_row *row = LIST_ADD(&collector->rows);
    collector->failed |= !row;
    if (!row)
        return;
    row->time = (double)(sample->time + collector->skew);
    row->seconds = (double)sample->seconds;
    for (size_t i = 0; i < RECORDED_COUNT; i++)
        row->values[i] = sample_value(sample, i);
    if (row->values[RECORDED_SEVERITY] == 0)
        TEXT_COPY(row->diagnosis, "ok");
    else if (sample->rule && collector->rule_names)
        rule_names_text(collector->rule_names, sample->rule, row->diagnosis);
}

static void collect_minute(struct collector *collector, const struct sample *sample)
{
    struct sample finished;
    if (minute_add(&collector->minute, sample, &finished))
        collect_row(collector, &finished);
}

static int collect_block(const struct store_record *block, void *context)
{
    struct collector *collector = context;
    struct byte_reader reader = byte_reader_of(block->value, block->length);
    for (struct sample_cursor cursor = cursor_for(block->key.part);
         samples_next(&reader, &cursor);) {
        const struct sample *sample = &cursor.last;
        if (sample->time < collector->from || sample->time > collector->until)
            continue;
        collector->from = sample->time + 1;
        bool by_minute = sample->time < collector->by_minute_until;
        collect_minute(collector, by_minute ? sample : NULL);
        if (!by_minute)
            collect_row(collector, sample);
    }
    return block->key.part > collector->until;
}

static void copy_blocks(struct series_table *table, const struct series_key *key,
                        struct block copies[2])
{
    LOCKED(&table->mutex);
    const struct series *series = find(table, key, false);
    for (size_t i = 0; series && i < 2; i++) {
        const struct block *block = i == 0 ? &series->previous : &series->current;
        copies[i].first = block->first;
        buffer_append(&copies[i].bytes, block->bytes.data, block->bytes.length);
    }
}

struct draft_walk {
    const struct series_key *key;
    struct collector *collector;
};

static int collect_draft(const struct store_record *block, void *context)
{
    const struct draft_walk *walk = context;
    if (block->key.owner == walk->key->owner && strcmp(block->key.name, walk->key->name) == 0)
        collect_block(block, walk->collector);
    return 0;
}

static int collect_archive(struct series_table *table, const struct series_key *key, bool loaded,
                           struct collector *collector)
{
    struct store_key first = {COLLECTION_HISTORY, key->name, key->owner, collector->from - HOUR};
    int result = store_each_part(table->store, &first, collect_block, collector);
    if (result < 0 || loaded)
        return result;
    /* The archive without the journal would have a gap. */
    if (store_is_readable(table->store))
        return -EAGAIN;
    return store_each_draft(table->store, COLLECTION_HISTORY, collect_draft,
                            &(struct draft_walk){key, collector});
}

static int collect_series(struct series_table *table, const struct series_key *key,
                          bool with_archive, struct collector *collector)
{
    /* Memory first: rows that move to the archive meanwhile are then seen twice, not missed. */
    struct block blocks[2] = {0};
    bool loaded = table->loaded;
    copy_blocks(table, key, blocks);
    int result = with_archive ? collect_archive(table, key, loaded, collector) : 0;

    for (struct block *block = blocks; block < blocks + COUNT_OF(blocks); block++) {
        struct store_record record = {
            {.part = block->first}, block->bytes.data, block->bytes.length};
        collect_block(&record, collector);
        collector->failed |= block->bytes.failed;
        buffer_free(&block->bytes);
    }
    return result;
}

int stretches_cut(stretches *list, int64_t from, int64_t until)
{
    for (size_t i = list->count; i-- > 0;) {
        struct stretch whole = list->items[i];
        if (whole.until < from || whole.from > until)
            continue;
        if (whole.from < from)
            list->items[i].until = from - 1;
        else
            list->items[i] = list->items[--list->count];
        whole.from = until + 1;
        if (whole.from <= whole.until && LIST_APPEND(list, whole) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int compare_stretches(const void *left, const void *right)
{
    return COMPARE(((const struct stretch *)left)->from, ((const struct stretch *)right)->from);
}

int series_read(struct series_table *table, stretches *list, bool with_archive,
                struct collector *collector)
{
    int result = 0;
    int64_t until = collector->until;
    LIST_SORT(list, compare_stretches);
    LIST_EACH(stretch, list) {
        collector->from = MAX(collector->from, stretch->from);
        collector->until = MIN(until, stretch->until);
        if (result >= 0 && collector->from <= collector->until)
            result = collect_series(table, &stretch->key, with_archive, collector);
    }
    collect_minute(collector, NULL);
    if (result >= 0 && !collector->failed)
        return 0;
    LIST_FREE(&collector->rows); /* no history is better than one with a gap that nobody can see */
    return result < 0 ? result : -ENOMEM;
}
