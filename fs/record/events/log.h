/*
 * The events in the store, as chunks of one payer's each, and a copy of the latest in memory. The
 * copy only spares readers the store, so a flood that fills it loses nothing.
 */
#pragma once

#include "fs/record/events/event_filter.h"
#include "profilefs/base/pace.h"
#include "profilefs/record/store.h"

#define CHUNK_NAME "log" /* the collection's other records have paths for names */
#define CHUNK_BYTES 8192
#define CHUNKS_MAX 4096
#define RECENT_EVENTS 512

struct chunk {
    uint64_t part; /* the number of its first event */
    bool known;    /* this worker has written or read it, and so has its filter */
    struct event_filter filter;
};

struct payer {
    uid_t id;
    LIST_OF(struct chunk) chunks; /* by rising part */
    uint64_t last;                /* no event of its has a higher number */
    struct buffer open;           /* its latest chunk, unless the next event begins another */
    uint64_t open_part;
    struct pace pace;
};

struct event_log {
    pthread_mutex_t lock; /* the module's only one; it is never held across a read of the store */
    struct store *store;
    uint64_t last;

    LIST_OF(struct payer) payers;
    bool listed; /* they have all the chunks that the disk has */

    struct buffer recent[RECENT_EVENTS]; /* a ring, of every event after `floor` */
    size_t added;
    uint64_t floor;
};

/* Calls `visit` for the keys that are not chunks. The log works whatever the result. */
int log_open(struct event_log *log, struct store *store, store_visitor *visit, void *context);
void log_close(struct event_log *log);

/* These two need the lock. The first gives NULL without memory, or what lasts until a log_add. */
struct payer *log_payer(struct event_log *log, uid_t id);
int log_add(struct event_log *log, uid_t payer, const struct logged_event *event); /* numbers it */

/* As events_gather and events_peek. */
int log_gather(struct event_log *log, const struct event_selection *selection,
               const struct event_range *range, uint64_t *cursor, struct buffer *events);
enum event_news log_peek(struct event_log *log, const struct event_selection *selection,
                         uint64_t *cursor);
