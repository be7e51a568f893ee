/*
 * One pool of finished tasks for all containers. The less room a tenant has in it, the sooner its
 * tasks are folded. A run whose tenant has had its share of the room, or of the time, is given up.
 */
#include "fs/sources/replay/task_pool.h"

#include <sys/param.h>

#include "profilefs/base/cost.h"
#include "profilefs/base/keep.h"
#include "profilefs/base/pace.h"
#include "profilefs/base/share.h"
#include "profilefs/base/status.h"

#define POOL_SIZE 32768
#define TASK_LIMIT_MAX 2048
#define TASK_LIMIT_MIN 4
#define SHARE_OF_ROOM 8

static const struct pace_rule a_tenth = {
    .factor = 10,
    .burst_ns = 5 * NS_PER_SECOND,
    .longest_wait_ns = 2 * NS_PER_SECOND,
};

/* A tenant that is past its time loses its busy runs, and the others only if it goes this far. */
#define FAR_PAST_NS NS_PER_SECOND
static const struct pace_rule a_quiet_run = {
    .factor = 100,
    .burst_ns = NS_PER_SECOND,
    .longest_wait_ns = NS_PER_SECOND,
};

struct entry {
    _Atomic uint32_t holder; /* the container's slot plus one, or 0 if free; stored last */
    struct child_task child;
};

struct run {
    uint64_t serial, started_ns;
    uint64_t from_ns;
    uint64_t dropped_ns; /* when the latest task that was not even looked at ended */
    tenant_id tenant;
    struct pace pace;
    bool of_root;
    bool has_stragglers, incomplete;
};

struct kept_tasks {
    uint32_t entries_used; /* no entry from here on has ever been used */
    struct run runs[POOL_RUNS];
    struct entry entries[POOL_SIZE];
    struct stragglers stragglers[POOL_RUNS];
};

int compare_process_keys(const struct process_key *left, const struct process_key *right)
{
    return (left->start_ns > right->start_ns) - (left->start_ns < right->start_ns)
               ?: left->pid - right->pid;
}

struct child_task child_task_of(const struct process_record *process, uint64_t from_ns)
{
    struct replay_task task = {
        .identity = {.pid = process->pid, .uid = process->uid},
        .start_ns = MAX(process->start_ns, from_ns),
        .end_ns = process->end_ns,
        .cpus = process->cpus,
        .live = !process->ended,
    };
    TEXT_COPY(task.identity.command, process->command);
    return (struct child_task){{process->parent_start_ns, process->parent}, task};
}

/* Without memory, it goes uncounted. */
static void count_entry(struct task_pool *pool, uint32_t slot, int change)
{
    tenant_id tenant = pool->kept->runs[slot].tenant;
    int64_t held = (int64_t)index_get(&pool->shares, tenant) + change;
    (void)index_set(&pool->shares, tenant, (uint64_t)MAX(held, 0));
}

static size_t room_for(const struct task_pool *pool, uint32_t slot)
{
    const struct run *run = &pool->kept->runs[slot];
    return share_room(POOL_SIZE, pool->kept->entries_used - pool->spare.count,
                      index_get(&pool->shares, run->tenant), run->of_root);
}

int task_pool_open(struct task_pool *pool)
{
    pool->kept = keep_region("replay", sizeof(*pool->kept));
    if (!pool->kept)
        return -errno;
    status_count("replay_tasks_dropped", 0);
    for (uint32_t index = 0; index < pool->kept->entries_used; index++) {
        uint32_t holder = pool->kept->entries[index].holder;
        if (LIST_APPEND(holder ? &pool->held[holder - 1] : &pool->spare, index) < 0)
            return -ENOMEM;
        if (holder)
            count_entry(pool, holder - 1, 1);
    }
    return 0;
}

void task_pool_close(struct task_pool *pool)
{
    LOCKED(&pool->lock);
    pool->kept = NULL;
    for (uint32_t slot = 0; slot < POOL_RUNS; slot++)
        free(pool->held[slot].items);
    free(pool->spare.items);
    index_free(&pool->shares);
    index_free(&pool->paces);
}

static void release(struct task_pool *pool, uint32_t index)
{
    count_entry(pool, pool->kept->entries[index].holder - 1, -1);
    pool->kept->entries[index].holder = 0;
    LIST_APPEND(&pool->spare, index);
}

static void give_up(struct task_pool *pool, uint32_t slot)
{
    pool->kept->runs[slot].incomplete = true;
    LIST_EACH(index, &pool->held[slot])
        release(pool, *index);
    LIST_FREE(&pool->held[slot]);
}

static void clear(struct task_pool *pool, uint32_t slot)
{
    struct run *run = &pool->kept->runs[slot];
    give_up(pool, slot);
    if (run->tenant == tenant_of(0, run->serial))
        (void)index_set(&pool->paces, run->tenant, 0);
    *run = (struct run){0};
}

void task_pool_enter(struct task_pool *pool, const struct container *container)
{
    LOCKED(&pool->lock);
    struct run *run = &pool->kept->runs[container->slot];
    if (run->serial == container->serial)
        return;
    clear(pool, container->slot);
    run->tenant = container->tenant;
    run->of_root = container->tenant == tenant_of(0, container->serial) &&
                   !runtime_confines(container->runtime);
    run->serial = container->serial;
}

/* A process may be heard of before its run is, and may be older than it. */
static void keep_only_from(struct task_pool *pool, uint32_t slot, uint64_t from_ns)
{
    entry_list *list = &pool->held[slot];
    size_t left = 0;
    LIST_EACH(index, list) {
        struct replay_task *task = &pool->kept->entries[*index].child.task;
        if (task->end_ns < from_ns) {
            release(pool, *index);
            continue;
        }
        double before_ms = (double)(from_ns - MIN(from_ns, task->start_ns)) / NS_PER_MS;
        task->start_ns = MAX(task->start_ns, from_ns);
        for (size_t scenario = 0; scenario < SCENARIO_COUNT; scenario++)
            task->ms[scenario] = fmax(0, task->ms[scenario] - before_ms);
        list->items[left++] = *index;
    }
    list->count = left;
}

void task_pool_begin_run(struct task_pool *pool, const struct container *container,
                         uint64_t from_ns)
{
    LOCKED(&pool->lock);
    struct run *run = &pool->kept->runs[container->slot];
    if (run->started_ns == container->started_ns)
        return;
    if (run->started_ns) {
        run->has_stragglers = false;
        run->incomplete = run->dropped_ns > from_ns;
    }
    keep_only_from(pool, container->slot, from_ns);
    run->from_ns = from_ns;
    run->started_ns = container->started_ns;
}

void task_pool_forget(struct task_pool *pool, const struct container *container)
{
    LOCKED(&pool->lock);
    clear(pool, container->slot);
}

static void store(struct task_pool *pool, uint32_t slot, const struct child_task *child)
{
    uint32_t index =
        pool->spare.count ? pool->spare.items[pool->spare.count - 1] : pool->kept->entries_used;
    if (!room_for(pool, slot) || LIST_APPEND(&pool->held[slot], index) < 0) {
        pool->kept->runs[slot].incomplete = true;
        status_count("replay_tasks_dropped", 1);
        return;
    }
    if (pool->spare.count)
        pool->spare.count--;
    else
        pool->kept->entries_used++;
    pool->kept->entries[index].child = *child;
    pool->kept->entries[index].holder = slot + 1;
    count_entry(pool, slot, 1);
}

static void take_children(struct task_pool *pool, uint32_t slot, const struct process_key *parent,
                          replay_tasks *children)
{
    entry_list *list = &pool->held[slot];
    size_t left = 0;
    LIST_EACH(index, list) {
        const struct child_task *child = &pool->kept->entries[*index].child;
        if (compare_process_keys(&child->parent, parent) == 0 &&
            LIST_APPEND(children, child->task) == 0)
            release(pool, *index);
        else
            list->items[left++] = *index;
    }
    list->count = left;
}

static int compare_parents(const void *left, const void *right, void *context)
{
    const struct entry *entries = context;
    return compare_process_keys(&entries[*(const uint32_t *)left].child.parent,
                                &entries[*(const uint32_t *)right].child.parent);
}

/* The parent with the most tasks. If none has many, the older half lose their parents instead. */
static struct process_key family_to_fold(struct task_pool *pool, entry_list *list)
{
    struct entry *entries = pool->kept->entries;
    qsort_r(list->items, list->count, sizeof(*list->items), compare_parents, entries);
    size_t best_first = 0, best_count = 0;
    for (size_t first = 0, end = 0; first < list->count; first = end) {
        while (end < list->count &&
               compare_parents(&list->items[first], &list->items[end], entries) == 0)
            end++;
        if (end - first > best_count) {
            best_first = first;
            best_count = end - first;
        }
    }
    if (best_count > 1 && best_count >= list->count / 8)
        return entries[list->items[best_first]].child.parent;
    for (size_t i = 0; i < (list->count + 1) / 2; i++)
        entries[list->items[i]].child.parent = (struct process_key){0};
    return (struct process_key){0};
}

static int fold(struct task_pool *pool, uint32_t slot, struct stragglers *stragglers)
{
    struct child_task child = {.parent = family_to_fold(pool, &pool->held[slot])};
    CLEANUP(list_free) replay_tasks family = {0};
    take_children(pool, slot, &child.parent, &family);

    size_t count = family.count;
    int result = replay_fold(&family, count / 4, stragglers);
    if (result == 0 && family.count > count / 2) /* most of them overlap */
        result = replay_fold(&family, 0, stragglers);
    LIST_EACH(task, &family) {
        child.task = *task;
        store(pool, slot, &child);
    }
    return result;
}

/* How many tasks one container may hold before some are folded into one. */
static size_t task_limit(const struct task_pool *pool, uint32_t slot)
{
    size_t share = room_for(pool, slot) / SHARE_OF_ROOM;
    return MIN(MAX(share, TASK_LIMIT_MIN), TASK_LIMIT_MAX);
}

static struct stragglers stragglers_of(struct task_pool *pool, uint32_t slot)
{
    return pool->kept->runs[slot].has_stragglers ? pool->kept->stragglers[slot]
                                                 : (struct stragglers){0};
}

static void add_task(struct task_pool *pool, uint32_t slot, const struct process_record *process)
{
    struct run *run = &pool->kept->runs[slot];
    struct stragglers stragglers = stragglers_of(pool, slot);
    struct child_task child = child_task_of(process, run->from_ns);
    CLEANUP(list_free) replay_tasks children = {0};
    if (!process->childless)
        take_children(pool, slot, &(struct process_key){process->start_ns, process->pid},
                      &children);
    run->incomplete |= replay_process(&child.task, process->state_ns, process->busiest_ns,
                                      process->requeued_ns, &children, &stragglers) < 0;

    if (pool->held[slot].count >= task_limit(pool, slot))
        run->incomplete |= fold(pool, slot, &stragglers) < 0;
    store(pool, slot, &child);
    if (stragglers.count) {
        pool->kept->stragglers[slot] = stragglers;
        run->has_stragglers = true;
    }
}

void task_pool_add(struct task_pool *pool, uint32_t slot, uint64_t serial,
                   const struct process_record *process)
{
    LOCKED(&pool->lock);
    if (!pool->kept) /* the module that reports exits stops after this one */
        return;
    struct run *run = &pool->kept->runs[slot];
    if (run->serial != serial || process->end_ns < run->from_ns)
        return;

    struct pace pace = {index_get(&pool->paces, run->tenant)};
    uint64_t began_ns = boot_ns();
    uint64_t past_ns = run->of_root ? 0 : pace_wait_ns(&pace, &a_tenth, began_ns);
    bool busy = pace_wait_ns(&run->pace, &a_quiet_run, began_ns) > 0;
    if (run->incomplete || past_ns > (busy ? 0 : FAR_PAST_NS)) {
        give_up(pool, slot);
        run->dropped_ns = process->end_ns;
        status_count("replay_tasks_dropped", 1);
        return;
    }
    uint64_t spent_ns = cost_so_far_ns();
    add_task(pool, slot, process);
    spent_ns = cost_so_far_ns() - spent_ns;
    pace_charge(&run->pace, &a_quiet_run, began_ns, spent_ns);
    pace_charge(&pace, &a_tenth, began_ns, spent_ns);
    (void)index_set(&pool->paces, run->tenant, pace.paid_ns);
}

int task_pool_read(struct task_pool *pool, const struct container *container, child_tasks *tasks,
                   struct stragglers *stragglers)
{
    LOCKED(&pool->lock);
    const struct run *run = &pool->kept->runs[container->slot];
    if (run->serial != container->serial || run->started_ns != container->started_ns ||
        run->incomplete)
        return -ENODATA;
    LIST_EACH(index, &pool->held[container->slot]) {
        if (LIST_APPEND(tasks, pool->kept->entries[*index].child) < 0)
            return -ENOMEM;
    }
    *stragglers = stragglers_of(pool, container->slot);
    return 0;
}
