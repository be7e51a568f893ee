/*
 * The listed containers, by slot and by name, with a copy that outlives the worker. Only the
 * watcher changes the table, under `lock`; other threads read it under `lock`.
 */
#pragma once

#include "profilefs/model/container.h"

struct registry_entry {
    struct container *container; /* like a struct dirent, allocated only to the end of its path */
    bool listed;
    struct registry_entry *next; /* in its bucket of `by_name` */
};

struct registry {
    pthread_mutex_t lock;
    struct kept_registry *kept;
    uint64_t since_ns;   /* when it was made, on the boot clock; all its serials are above this */
    uint32_t slots_used; /* no slot from here on has ever been used */
    uint32_t lowest_free;
    _Atomic size_t count;
    struct registry_entry by_slot[CONTAINER_SLOTS];
    struct registry_entry *by_name[CONTAINER_SLOTS / 4]; /* fixed, so that a rename cannot fail */
};

/* `*fresh` is false if an earlier worker left its containers. */
int registry_start(struct registry *registry, bool *fresh);
void registry_stop(struct registry *registry);

/* Each gives NULL for none. Copy the result with container_copy, never by assignment. */
const struct container *registry_at(const struct registry *registry, uint32_t slot);
const struct container *registry_named(const struct registry *registry, const char *name);

/* -ENOENT if `from` is NULL. */
int container_copy(struct container *to, const struct container *from);

/* Makes room for it, and gives it a slot and a serial if it has none. -ENOSPC if all are taken. */
int registry_reserve(struct registry *registry, struct container *container);

/* Lists or updates a reserved container. Its name must be free or its own, its path the same. */
void registry_put(struct registry *registry, const struct container *container);
void registry_remove(struct registry *registry, uint32_t slot);

/*
 * The first container at or after `slot` that an earlier worker left and this one has not reserved,
 * with that `instance` unless it is 0. Of its cgroup, only the start of the path is valid.
 */
int registry_inherited(const struct registry *registry, uint32_t slot, uint64_t instance,
                       struct container *container);
