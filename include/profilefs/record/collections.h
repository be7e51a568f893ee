/* What the store holds. */
#pragma once

#include "profilefs/base/support.h"

/* The spool has these numbers, so new ones go last. records.c has their limits. */
enum collection {
    COLLECTION_HISTORY,
    COLLECTION_JOURNAL, /* the history that is still in memory */
    COLLECTION_EXITED,
    COLLECTION_JOBS,   /* finished jobs */
    COLLECTION_OUTBOX, /* what the cluster has yet to hear */
    COLLECTION_OOM,    /* the OOM killer's victims */
    COLLECTION_RUNS,
    COLLECTION_RUNNING,
    COLLECTION_MARKS,   /* the clock, and how far runs and history are recorded */
    COLLECTION_WINDOWS, /* the last hour of at/ */
    COLLECTION_MINUTES, /* the rest of it */
    COLLECTION_MOMENTS, /* which of those answer for a time */
    COLLECTION_EVENTS,
    COLLECTION_ACCOUNTS, /* a line for each finished job */
    COLLECTION_SIZING,
    COLLECTION_COUNT
};

struct store_key {
    enum collection collection;
    const char *name;
    uid_t owner;
    int64_t part; /* orders the records of one name; 0 if it has only one */
};

struct store_record {
    struct store_key key;
    const void *value;
    size_t length;
};
