/* The listed containers, by slot and by name. */
#include "fs/model/discovery/registry.h"

#include <string.h>
#include <sys/mman.h>
#include <utlist.h>

#include "profilefs/base/keep.h"

/* Room for a whole path would be five sixths of each container. */
#define PATH_OFFSET offsetof(struct container, cgroup.path)
#define KEPT_PATH_LENGTH 255

struct kept_container {
    _Atomic uint64_t instance; /* 0 in a free slot; stored last */
    char prefix[PATH_OFFSET + KEPT_PATH_LENGTH];
};

struct kept_registry {
    _Atomic uint64_t since_ns;
    uint64_t serials_used;
    uint32_t slots_used;
    struct kept_container containers[CONTAINER_SLOTS];
};

int registry_start(struct registry *registry, bool *fresh)
{
    struct kept_registry *kept = registry->kept = keep_region("containers", sizeof(*kept));
    if (!kept)
        return -errno;
    *fresh = !kept->since_ns;
    if (*fresh)
        kept->since_ns = boot_ns();
    registry->since_ns = kept->since_ns;
    registry->slots_used = kept->slots_used;
    return 0;
}

const struct container *registry_at(const struct registry *registry, uint32_t slot)
{
    bool listed = slot < CONTAINER_SLOTS && registry->by_slot[slot].listed;
    return listed ? registry->by_slot[slot].container : NULL;
}

static size_t bucket_of(const struct registry *registry, const char *name)
{
    return hash_text(name) % COUNT_OF(registry->by_name);
}

const struct container *registry_named(const struct registry *registry, const char *name)
{
    const struct registry_entry *entry = registry->by_name[bucket_of(registry, name)];
    while (entry && strcmp(entry->container->name, name) != 0)
        entry = entry->next;
    return entry ? entry->container : NULL;
}

static size_t size_of(const struct container *container)
{
    return PATH_OFFSET + strlen(container->cgroup.path) + 1;
}

int container_copy(struct container *to, const struct container *from)
{
    if (!from)
        return -ENOENT;
    memcpy(to, from, size_of(from));
    return 0;
}

/*
 * An open file keeps its reader's serial across an upgrade, which drops the registry. Listing takes
 * over a nanosecond, so serials that count on from the boot clock are above all earlier ones.
 */
static int assign_slot(struct registry *registry, struct container *container)
{
    struct kept_registry *kept = registry->kept;
    while (registry->lowest_free < CONTAINER_SLOTS &&
           kept->containers[registry->lowest_free].instance)
        registry->lowest_free++;
    if (registry->lowest_free == CONTAINER_SLOTS)
        return -ENOSPC;
    container->slot = registry->lowest_free;
    container->serial = registry->since_ns + ++kept->serials_used;
    if (container->slot >= registry->slots_used)
        registry->slots_used = kept->slots_used = container->slot + 1;
    return 0;
}

int registry_reserve(struct registry *registry, struct container *container)
{
    LOCKED(&registry->lock);
    if (!container->serial && assign_slot(registry, container) < 0)
        return -ENOSPC;
    struct registry_entry *entry = &registry->by_slot[container->slot];
    entry->container = malloc(size_of(container));
    return entry->container ? 0 : -ENOMEM;
}

static void unlink_name(struct registry *registry, struct registry_entry *entry)
{
    if (entry->listed)
        LL_DELETE(registry->by_name[bucket_of(registry, entry->container->name)], entry);
}

void registry_put(struct registry *registry, const struct container *container)
{
    LOCKED(&registry->lock);
    struct registry_entry *entry = &registry->by_slot[container->slot];
    struct registry_entry **bucket = &registry->by_name[bucket_of(registry, container->name)];
    unlink_name(registry, entry);
    container_copy(entry->container, container);
    LL_PREPEND(*bucket, entry);
    registry->count += !entry->listed;
    entry->listed = true;

    struct kept_container *kept = &registry->kept->containers[container->slot];
    size_t size = size_of(container);
    memcpy(kept->prefix, container, size < sizeof(kept->prefix) ? size : sizeof(kept->prefix));
    kept->instance = container->instance;
}

static void free_entry(struct registry *registry, struct registry_entry *entry)
{
    unlink_name(registry, entry);
    registry->count -= entry->listed;
    free(entry->container);
    *entry = (struct registry_entry){0};
}

void registry_remove(struct registry *registry, uint32_t slot)
{
    LOCKED(&registry->lock);
    free_entry(registry, &registry->by_slot[slot]);
    registry->kept->containers[slot].instance = 0;
    if (slot < registry->lowest_free)
        registry->lowest_free = slot;
}

int registry_inherited(const struct registry *registry, uint32_t slot, uint64_t instance,
                       struct container *container)
{
    for (; slot < registry->slots_used; slot++) {
        const struct kept_container *kept = &registry->kept->containers[slot];
        if (!registry->by_slot[slot].container && kept->instance &&
            (!instance || kept->instance == instance)) {
            memcpy(container, kept->prefix, sizeof(kept->prefix));
            container->cgroup.path[KEPT_PATH_LENGTH] = '\0';
            return 0;
        }
    }
    return -ENOENT;
}

void registry_stop(struct registry *registry)
{
    LOCKED(&registry->lock);
    while (registry->slots_used > 0)
        free_entry(registry, &registry->by_slot[--registry->slots_used]);
    if (registry->kept)
        munmap(registry->kept, sizeof(*registry->kept));
    registry->kept = NULL;
}
