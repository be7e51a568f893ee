/*
 * Records that outlive the daemon, for the modules that start after store_module. Any thread may
 * call.
 *
 * Writes never wait: one thread commits them in order, in batches. Reads see them at once, may
 * touch the disk, and give -ETIMEDOUT after a second behind another read. While the disk cannot be
 * written, the newest records stay in memory, so callers need no fallback.
 */
#pragma once

#include "profilefs/model/model.h"
#include "profilefs/record/collections.h"

struct store;
struct store *store_of(struct model *model);

/* Adds or replaces. A pinned record is never dropped for age or room. */
int store_put(struct store *store, const struct store_key *key, const void *value, size_t length);
int store_put_pinned(struct store *store, const struct store_key *key, const void *value,
                     size_t length);
int store_remove(struct store *store, const struct store_key *key);

/* Writes between these two are committed together, or not at all. Keep it brief. */
void store_begin(struct store *store);
void store_end(struct store *store);

/*
 * Waits until every earlier write to the collection would survive kill -9. -ETIMEDOUT if that has
 * not happened yet; -EIO, at once, while records are only kept in memory.
 */
int store_sync(struct store *store, enum collection collection, unsigned timeout_ms);

/* Appends the value. -ENOENT for none; -ENODATA if it may be in a store that cannot be read. */
int store_get(struct store *store, const struct store_key *key, struct buffer *value);

/* A visitor may call the store. A result other than 0 ends the walk, and is returned. */
typedef int store_visitor(const struct store_record *record, void *context);

/* The records of one name and owner, by rising part, starting at `first->part`. */
int store_each_part(struct store *store, const struct store_key *first, store_visitor *visit,
                    void *context);

/* The keys of a collection, without values, from the least to the most recently written. */
int store_each_key(struct store *store, enum collection collection, store_visitor *visit,
                   void *context);

/* Rises when records of the collection are lost to a limit or to damage. */
uint64_t store_losses(struct store *store, enum collection collection);

/*
 * For updates that must read the disk first, from a thread that must not wait for it: the store's
 * thread calls the one task before each commit, after a loss, and after store_wake. Setting NULL
 * waits for a call in progress.
 */
void store_set_task(struct store *store, void (*task)(void *context), void *context);
void store_wake(struct store *store);

/* For the task: commits now, unless records are only kept in memory. */
void store_commit(struct store *store);
