/*
 * Records that outlive the daemon, for the modules that start after store_module. Any thread may
 * call.
 *
 * Writes never wait. They go to the spool, which outlives the worker, and from there to the disk in
 * order, in batches. Reads see them at once, and may ask the disk. That gives -ETIMEDOUT after a
 * second without an answer, and from then on at once, until the disk is back.
 */
#pragma once

#include "profilefs/base/tenant.h"
#include "profilefs/model/model.h"
#include "profilefs/record/collections.h"

struct store;
struct store *store_of(struct model *model);

/* Adds or replaces. A pinned record is never dropped for age or room. */
int store_put(struct store *store, const struct store_key *key, const void *value, size_t length);
int store_put_pinned(struct store *store, const struct store_key *key, const void *value,
                     size_t length);
int store_remove(struct store *store, const struct store_key *key);

/* Takes back the writes with a lower part that the disk does not have yet. */
void store_forget_before(struct store *store, enum collection collection, int64_t part);

/* This thread's writes between these two last together, or not at all. Keep it brief. */
void store_begin(struct store *store);
void store_end(struct store *store);

/* Until store_end, they take this tenant's share of the spool, and not their owners'. */
void store_charge(struct store *store, tenant_id tenant);

/* Until store_end, they wait in the spool for a later write. History makes one each half minute. */
void store_defer(struct store *store);

/*
 * Waits until every earlier write to the collection is on the disk. -ETIMEDOUT if that has not
 * happened yet; -EIO, at once, while the disk takes no writes.
 */
int store_sync(struct store *store, enum collection collection, unsigned timeout_ms);

/* Appends the value. -ENOENT for none; -ENODATA if it may be in a store that cannot be read. */
int store_get(struct store *store, const struct store_key *key, struct buffer *value);

/* A visitor may call the store. A result other than 0 ends the walk, and is returned. */
typedef int store_visitor(const struct store_record *record, void *context);

/* The records of one name and owner, by rising part, starting at `first->part`. */
int store_each_part(struct store *store, const struct store_key *first, store_visitor *visit,
                    void *context);

/*
 * The keys of a collection, without values, from the least to the most recently written. Those in
 * memory are visited even if it then gives -ETIMEDOUT.
 */
int store_each_key(struct store *store, enum collection collection, store_visitor *visit,
                   void *context);

/* Rises when records of the collection are lost to a limit or to damage. */
uint64_t store_losses(struct store *store, enum collection collection);

/* Whether the disk answers reads. With store_knows, the spool may answer for it. */
bool store_is_readable(struct store *store);
bool store_knows(struct store *store, enum collection collection);

/* Whether it answers for counts too. While they await a salvage, they give -ETIMEDOUT. */
bool store_has_counts(struct store *store);

/*
 * What is worked out without the disk must not replace what the disk has. So it is written as
 * drafts, which stay in the spool until their module has made records of them and drops them.
 * After store_start_drafts every write to the collection is a draft, reads see the drafts first,
 * and store_get gives -ENODATA for -ETIMEDOUT. store_drop_drafts ends that too.
 */
void store_start_drafts(struct store *store, enum collection collection);
void store_drop_drafts(struct store *store, enum collection collection);

/* Single drafts, which only store_each_draft shows: with their values, oldest first. */
int store_put_draft(struct store *store, const struct store_key *key, const void *value,
                    size_t length);
void store_drop_draft(struct store *store, const struct store_key *key);
int store_each_draft(struct store *store, enum collection collection, store_visitor *visit,
                     void *context);

/*
 * For updates that must read the disk first, from a thread that must not wait for it: a thread of
 * the store's calls each collection's task after a loss, when the disk is back, and after
 * store_wake. Setting NULL waits for a call in progress.
 */
void store_set_task(struct store *store, enum collection collection, void (*task)(void *context),
                    void *context);
void store_wake(struct store *store);

/* Waits until every earlier write is on the disk, or that has failed or stalled. */
void store_commit(struct store *store);

/* Says that no older binary can come back, so the store may be migrated. */
void store_note_serving(struct store *store);

/* Says that another worker follows this one, so its stop leaves the spool to that. */
void store_hand_over(struct store *store);

/* When the mount ends, and no store is running: saves what is unwritten for the next mount. */
void store_shelve_unwritten(void);
