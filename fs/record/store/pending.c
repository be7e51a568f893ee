#include "fs/record/store/pending.h"

#include <string.h>
#include <sys/param.h>

#include "profilefs/base/index.h"

#define ROOT_DIVISOR 4 /* root has this part for itself, however many tenants there are */

/* The order in which a tenant's entries go. */
enum rank {
    RANK_LARGE,
    RANK_WINDOWS,
    RANK_JOURNAL, /* the worker has these rows too, and archives them in far less room */
    RANK_BY_COLLECTION,
    RANK_REMOVAL = RANK_BY_COLLECTION + COLLECTION_COUNT,
    RANK_PINNED,
    RANKS
};

struct entry *pending_find(const struct pending *pending, const struct entry *like)
{
    struct entry *found = NULL;
    HASH_FIND(hh, pending->table, like->bytes, (unsigned)like->key_length, found);
    return found;
}

static void drop(struct pending *pending, struct entry *entry)
{
    HASH_DEL(pending->table, entry);
    pending->bytes -= entry_size(entry);
    entry_release(&entry);
}

int pending_add(struct pending *pending, struct entry *entry)
{
    struct entry *earlier = pending_find(pending, entry);
    HASH_ADD_KEYPTR(hh, pending->table, entry->bytes, (unsigned)entry->key_length, entry);
    if (!HASH_WAS_ADDED(entry))
        return -ENOMEM;
    atomic_fetch_add(&entry->references, 1);
    pending->bytes += entry_size(entry);
    if (earlier)
        drop(pending, earlier);
    return 0;
}

void pending_remove(struct pending *pending, const struct entry *like)
{
    struct entry *found = pending_find(pending, like);
    if (found)
        drop(pending, found);
}

void pending_clear(struct pending *pending)
{
    while (pending->table)
        drop(pending, pending->table);
}

int pending_list(const struct pending *pending, enum collection collection, const char *name,
                 bool drafts, entries *list)
{
    for (struct entry *entry = pending->table; entry; entry = entry->hh.next) {
        const struct store_key *key = &entry->record.key;
        if (entry->draft == drafts &&
            (collection == COLLECTION_COUNT || key->collection == collection) &&
            (!name || strcmp(key->name, name) == 0) && entries_add(list, entry) < 0)
            return -ENOMEM;
    }
    return 0;
}

static unsigned rank_of(const struct entry *entry)
{
    enum collection collection = entry->record.key.collection;
    if (entry->action == ENTRY_PIN || (entry->draft && collection == COLLECTION_RUNS))
        return RANK_PINNED;
    if (entry->action != ENTRY_PUT)
        return RANK_REMOVAL;
    if (is_sized_by_tenants(collection) && entry->record.length >= LARGE_RECORD_BYTES)
        return RANK_LARGE;
    if (collection == COLLECTION_WINDOWS)
        return RANK_WINDOWS;
    if (collection == COLLECTION_JOURNAL && !entry->draft)
        return RANK_JOURNAL;
    return RANK_BY_COLLECTION + collection_rank(collection);
}

/* The most that a tenant may hold, for all together to hold no more than `target`. */
static uint64_t find_share(const uint64_t *held, size_t tenants, uint64_t target)
{
    uint64_t low = 0, high = target;
    while (low < high) {
        uint64_t share = high - (high - low) / 2, sum = 0;
        for (size_t i = 0; i < tenants; i++)
            sum += MIN(held[i], share);
        if (sum <= target)
            low = share;
        else
            high = share - 1;
    }
    return low;
}

void pending_trim(struct pending *pending, size_t bytes_max, entries *dropped)
{
    if (pending->bytes <= bytes_max || !pending->table)
        return;
    CLEANUP(index_free) struct index places = {0}; /* in `held`, from 1 */
    CLEANUP(list_free) LIST_OF(uint64_t) held = {0};
    for (struct entry *entry = pending->table; entry; entry = entry->hh.next) {
        bool placed = index_get(&places, entry->tenant) ||
                      (LIST_ADD(&held) && index_set(&places, entry->tenant, held.count) == 0);
        if (!placed || !held.items)
            return;
        held.items[index_get(&places, entry->tenant) - 1] += entry_size(entry);
    }

    /* Make some room, so that the next write need not walk the table again. */
    uint64_t target = bytes_max - bytes_max / 8, root = index_get(&places, TENANT_ROOT);
    uint64_t reserved = root ? MIN(held.items[root - 1], bytes_max / ROOT_DIVISOR) : 0;
    if (root)
        held.items[root - 1] -= reserved;
    uint64_t share = find_share(held.items, held.count, target - reserved);
    for (unsigned rank = 0; rank < RANKS; rank++) {
        for (struct entry *entry = pending->table, *next; entry && pending->bytes > target;
             entry = next) {
            next = entry->hh.next;
            if (rank_of(entry) != rank)
                continue;
            uint64_t *bytes = &held.items[index_get(&places, entry->tenant) - 1];
            if (*bytes > share && entries_add(dropped, entry) == 0) {
                *bytes -= MIN(*bytes, entry_size(entry));
                drop(pending, entry);
            }
        }
    }
}
