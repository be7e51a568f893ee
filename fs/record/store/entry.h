/* Records in memory, on their way to or from the disk. */
#pragma once

#include <stdatomic.h>

#include "profilefs/base/hash.h"
#include "profilefs/base/tenant.h"
#include "profilefs/record/collections.h"

/* Few records are larger, but for those in which a container has filled its counters. */
#define LARGE_RECORD_BYTES ((size_t)64 << 10)

/* Whether containers choose how large its records are. */
static inline bool is_sized_by_tenants(enum collection collection)
{
    return collection == COLLECTION_EXITED || collection == COLLECTION_JOBS;
}

/* When room is short, the owner who takes most of it loses records in this order. */
static inline unsigned collection_rank(enum collection collection)
{
    static const enum collection order[COLLECTION_COUNT] = {
        COLLECTION_WINDOWS,  COLLECTION_MINUTES, COLLECTION_HISTORY, COLLECTION_EVENTS,
        COLLECTION_JOURNAL,  COLLECTION_SIZING,  COLLECTION_EXITED,  COLLECTION_JOBS,
        COLLECTION_ACCOUNTS, COLLECTION_OUTBOX,  COLLECTION_MOMENTS, COLLECTION_OOM,
        COLLECTION_RUNS,     COLLECTION_RUNNING, COLLECTION_MARKS};
    unsigned rank = 0;
    while (rank < COLLECTION_COUNT && order[rank] != collection)
        rank++;
    return rank;
}

/* On the disk these count as one, whose oldest record goes first. */
static inline bool tells_of_the_past(enum collection collection)
{
    return collection_rank(collection) <= collection_rank(COLLECTION_EVENTS);
}

enum entry_action {
    ENTRY_PUT,
    ENTRY_PIN,
    ENTRY_REMOVE,
    ENTRY_KEY,    /* the disk has this record, with a value that is not known */
    ENTRY_FORGET, /* in the spool's file: takes back an earlier entry */
    ENTRY_ACTIONS
};

/* Reference-counted, and immutable once it is shared. */
struct entry {
    struct store_record record; /* points into `bytes` */
    enum entry_action action;
    bool draft;        /* see store.h; it does not replace the record with the same key */
    bool written;      /* it is a copy of what the disk has */
    tenant_id tenant;  /* whose share of the spool it takes */
    uint64_t sequence; /* rises with each write */
    atomic_uint references;
    UT_hash_handle hh; /* in struct pending */
    size_t key_length; /* the first bytes are the same exactly if the keys are */
    char bytes[];
};
typedef LIST_OF(struct entry *) entries;

/* NULL without memory. */
struct entry *entry_new(const struct store_record *record, enum entry_action action);
struct entry *entry_new_draft(const struct store_record *record, enum entry_action action);
void entry_release(struct entry **entry);

/* What it takes in memory. */
size_t entry_size(const struct entry *entry);

/* As bytes, in a form that never changes. */
void entry_encode(const struct entry *entry, struct buffer *bytes);

/* Appends all that the bytes hold, but for kinds that a later release has added. */
int entries_decode(const void *bytes, size_t length, entries *list);

/* Takes a reference of its own. */
int entries_add(entries *list, struct entry *entry);
int entries_add_new(entries *list, const struct store_record *record, enum entry_action action);
void entries_free(entries *list);
