#include "fs/record/runs/restarts.h"

#include <string.h>

#include "profilefs/base/waits.h"

/* Enough for the rules, which look at every container; one read of the file gets all. */
#define RECENT_RUNS 16
#define WAIT_MS 900
#define BATCH_WAIT_MS 250

/* Twice the kubelet's longest pause between two runs. Users' names may take half of the room. */
#define REMOVED_NS (600 * NS_PER_SECOND)
#define REMOVED_MAX 512

static int copy_latest(const run_rows *runs, run_rows *copy)
{
    size_t count = runs->count < RECENT_RUNS ? runs->count : RECENT_RUNS;
    *copy = (run_rows){0};
    if (count == 0)
        return 0;
    struct run_row *items = malloc(count * sizeof(*items));
    if (!items)
        return -ENOMEM;
    memcpy(items, runs->items + runs->count - count, count * sizeof(*items));
    *copy = (run_rows){items, count, count};
    return 0;
}

static int count_runs(struct restarts *restarts, const char *name, uid_t owner,
                      struct restart_count *count)
{
    CLEANUP(list_free) struct run_log log;
    int result = run_log_load(store_of(restarts->model), name, owner, &log);
    if (result < 0)
        return result;
    count->partial = log.partial;
    count->starts = log.starts;
    count->finished = log.finished;
    return copy_latest(&log.runs, &count->recent_runs);
}

/* The latest that has been read for the event's container, published or not. */
static const struct restart_count *last_count(const struct restarts *restarts,
                                              const struct event *event)
{
    const struct restart_count *last = &restarts->by_slot[event->slot];
    LIST_EACH(count, &restarts->unpublished)
        last = count->slot == event->slot ? count : last;
    return last->serial == event->serial && last->name_hash == hash_text(event->name) ? last : NULL;
}

static void note_removed(struct restarts *restarts, const struct event *event)
{
    const struct restart_count *count = last_count(restarts, event);
    if (!count || count->partial || count->starts < 2)
        return;
    struct removed_count fresh = {"", boot_ns(), count->starts, event->owner, event->in_pod};
    TEXT_COPY(fresh.name, event->name);

    LOCKED(&restarts->mutex);
    size_t kept = 0, of_users = 0;
    LIST_EACH(old, &restarts->removed) {
        if (old->at_ns + REMOVED_NS < fresh.at_ns || strcmp(old->name, fresh.name) == 0)
            continue;
        of_users += old->owner != 0;
        restarts->removed.items[kept++] = *old;
    }
    restarts->removed.count = kept;
    if (kept < REMOVED_MAX && (!fresh.owner || of_users < REMOVED_MAX / 2))
        LIST_APPEND(&restarts->removed, fresh);
}

int restarts_list_removed(struct restarts *restarts, lasting_list *list)
{
    uint64_t now_ns = boot_ns();
    LOCKED(&restarts->mutex);
    LIST_EACH(removed, &restarts->removed) {
        if (removed->at_ns + REMOVED_NS < now_ns)
            continue;
        struct lasting_counts *counts = lasting_counts_of(list, removed->name);
        if (!counts)
            return -ENOMEM;
        counts->restarts = (double)removed->starts - 1;
        counts->in_pod = removed->in_pod;
    }
    return 0;
}

int restarts_note_event(struct restarts *restarts, const struct event *event)
{
    if (event->kind == CHANGE_REMOVED)
        note_removed(restarts, event);
    struct restart_count *count = LIST_ADD(&restarts->unpublished);
    if (!count)
        return -ENOMEM;
    *count = (struct restart_count){
        .slot = event->slot,
        .serial = event->serial,
        .instance = event->instance,
        .name_hash = hash_text(event->name),
        .path_hash = hash_text(event->path),
        .started_ns = event->started_ns,
        .ended_ns = event->ended_ns,
        .running = event->running,
        .removed = event->kind == CHANGE_REMOVED,
    };
    int result = count->removed ? 0 : count_runs(restarts, event->name, event->owner, count);
    restarts->unpublished.count -= result < 0;
    return result;
}

/* Takes over `count->recent_runs`. */
static void publish(struct restarts *restarts, const struct restart_count *count)
{
    LOCKED(&restarts->mutex);
    LIST_FREE(&restarts->by_slot[count->slot].recent_runs);
    restarts->by_slot[count->slot] = *count;
    pthread_cond_broadcast(&restarts->published);
}

static const struct restart_count *count_of(const struct restarts *restarts,
                                            const struct container *container)
{
    const struct restart_count *count = &restarts->by_slot[container->slot];
    return count->serial == container->serial && count->name_hash == hash_text(container->name) &&
                   !count->removed
               ? count
               : NULL;
}

void restarts_publish(struct restarts *restarts)
{
    LIST_EACH(count, &restarts->unpublished)
        publish(restarts, count);
    LIST_FREE(&restarts->unpublished);

    LIST_EACH(key, &restarts->stale) {
        struct container container;
        if (container_by_name(restarts->model, key->name, &container) < 0 ||
            container.owner != key->owner || !count_of(restarts, &container))
            continue;
        struct restart_count count = restarts->by_slot[container.slot];
        if (count_runs(restarts, key->name, key->owner, &count) == 0)
            publish(restarts, &count);
    }
    LIST_FREE(&restarts->stale);
}

void restarts_free(struct restarts *restarts)
{
    for (uint32_t slot = 0; slot <= NODE_SLOT; slot++)
        free(restarts->by_slot[slot].recent_runs.items);
    LIST_FREE(&restarts->removed);
}

const struct restart_count *restarts_find(const struct restarts *restarts, const char *path,
                                          uint64_t instance)
{
    uint64_t path_hash = hash_text(path);
    for (const struct restart_count *count = restarts->by_slot;
         count < restarts->by_slot + NODE_SLOT; count++) {
        if (count->path_hash == path_hash && count->instance == instance && !count->removed)
            return count;
    }
    return NULL;
}

static void restore(struct restarts *restarts, const struct restart_count *count,
                    const struct container *container)
{
    if (!count || count->partial || count->starts == 0)
        return;
    struct store *store = store_of(restarts->model);
    struct cgroup_run latest = {
        .owner = container->owner,
        .id = {.instance = container->instance, .started_ns = count->started_ns},
        .started = unix_seconds_at(count->started_ns),
        .running = count->running,
    };
    TEXT_COPY(latest.name, container->name);
    TEXT_COPY(latest.id.boot_id, store_clock(store)->boot_id);
    /* One that does not run may only have been added, with its start still to be counted. */
    struct cgroup_run stored;
    if (count->running && cgroup_run_load(store, container->cgroup.path, &stored) == 0 &&
        stored.unknown)
        cgroup_run_save(store, container->cgroup.path, &latest);

    CLEANUP(list_free) struct run_log left;
    if (run_log_load(store, container->name, container->owner, &left) < 0 || !left.partial ||
        left.starts)
        return;
    struct run_log log = {.owner = container->owner,
                          .starts = count->starts,
                          .finished = count->finished,
                          .runs = count->recent_runs};
    TEXT_COPY(log.name, container->name);
    run_log_save(store, &log);
}

void restarts_restore(struct restarts *restarts)
{
    struct container container = {.name = NODE_NAME, .cgroup.path = NODE_NAME};
    restore(restarts, &restarts->by_slot[NODE_SLOT], &container);
    for (uint32_t slot = 0; container_next(restarts->model, slot, &container) == 0;
         slot = container.slot + 1)
        restore(restarts, count_of(restarts, &container), &container);
}

static bool is_current(const struct restarts *restarts, const struct restart_count *count,
                       const struct container *container)
{
    if (!container)
        return count->serial != 0;
    if (!count_of(restarts, container))
        return false;
    if (count->started_ns != container->started_ns)
        return count->started_ns > container->started_ns;
    return container->running ? count->running || count->ended_ns
                              : count->ended_ns >= container->ended_ns;
}

/* A removed container gets no newer count. Each container in a slot has a higher serial. */
static bool was_removed(const struct restart_count *count, const struct container *container)
{
    return container && count->serial + count->removed > container->serial;
}

/* Gives how many finished runs there are in all. */
static int64_t fill_from_memory(struct restarts *restarts, const struct target *target,
                                source_set sources, struct profile *profile)
{
    const struct container *container = target->container;
    const struct restart_count *count = &restarts->by_slot[container ? container->slot : NODE_SLOT];
    uint64_t until = target->batch_ns ? target->batch_ns + BATCH_WAIT_MS * NS_PER_MS
                                      : target->now_ns + WAIT_MS * NS_PER_MS;
    if (target->batch_ns && container && container_is_slowed(target->model, container))
        until = 0;
    LOCKED(&restarts->mutex);
    while (!is_current(restarts, count, container)) {
        uint64_t now = boot_ns();
        if (now >= until || was_removed(count, container) || !may_wait())
            return 0;
        struct timespec deadline = monotonic_deadline(until - now);
        condition_wait_until(&restarts->published, &restarts->mutex, &deadline);
    }

    profile->figures.of[FIGURE_RESTARTS] =
        count->partial ? UNMEASURED : fmax(0, (double)count->starts - 1);
    if (!WANTS(sources, SOURCE_RESTART_HISTORY) ||
        copy_latest(&count->recent_runs, &profile->runs) < 0)
        return 0;
    profile->measured[TABLE_RUNS] = true;
    return count->finished;
}

void restarts_fill(struct restarts *restarts, const struct target *target, source_set sources,
                   struct profile *profile)
{
    if (fill_from_memory(restarts, target, sources, profile) <= RECENT_RUNS || target->batch_ns)
        return;

    const struct container *container = target->container;
    CLEANUP(list_free) struct run_log log;
    int result = run_log_load(store_of(restarts->model), container ? container->name : NODE_NAME,
                              container ? container->owner : 0, &log);
    LIST_FREE(&profile->runs);
    if (result < 0 ||
        store_sync(store_of(restarts->model), COLLECTION_RUNS, WAIT_MS) == -ETIMEDOUT) {
        profile->measured[TABLE_RUNS] = false;
        return;
    }
    profile->runs = log.runs;
    log.runs = (run_rows){0};
}
