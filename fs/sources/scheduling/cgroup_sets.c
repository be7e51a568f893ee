#include "fs/sources/scheduling/cgroup_sets.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "profilefs/base/cost.h"
#include "profilefs/base/keep.h"

/* Discovery usually lists a cgroup within NEW_NS of its first process, and surely in YOUNG_NS. */
#define NEW_NS (250 * NS_PER_MS)
#define YOUNG_NS (2 * NS_PER_SECOND)

/* A runtime that joins ten hierarchies leaves nine empty sets, so they must be freed soon. */
#define EMPTY_NS (300 * NS_PER_MS)
#define CLOSED_NS (100 * NS_PER_MS)

#define FREED_NS (5 * NS_PER_SECOND)
#define FREED_MAX 4096

/* A dead thread leaves its cgroup just after its last context switch. */
#define LEAVING_NS NS_PER_MS

/* A process joins one hierarchy after another, and passes through a set for each. */
#define MOVES_MAX (2 * HIERARCHY_MAX)

static const struct pace_rule full_pass_rule = {
    .factor = 20,
    .burst_ns = 4 * NS_PER_SECOND,
    .longest_wait_ns = NS_PER_SECOND,
};

/* It outlives the worker, since the next one could not look up cgroups that have been removed. */
struct kept_holders {
    uint64_t epoch;
    _Atomic uint32_t freeing; /* the set that is being freed, for the next worker to finish */
    struct cset_holders {
        _Atomic uint64_t serial;
        struct holders holders;
    } of[CSET_SLOTS];
};

int holders_find(const struct holders *holders, uint64_t serial)
{
    for (unsigned i = 0; holders && i < holders->count; i++) {
        if (holders->serials[i] == serial)
            return (int)i;
    }
    return -1;
}

/* How deep a container is nested, from 0 for the outermost. The deepest share the last level. */
static unsigned level_of(const struct holders *holders, uint64_t serial)
{
    unsigned level = holders->count - 1 - (unsigned)holders_find(holders, serial);
    return level < NESTING_MAX ? level : NESTING_MAX - 1;
}

/* On v1 a set may lie in several tenants' containers. One that is confined answers for it. */
static void set_account(struct csets *csets, uint32_t slot, const struct holders *holders)
{
    const struct stats *payer = NULL;
    for (unsigned i = 0; i < holders->count; i++) {
        const struct stats *stats = stats_at(csets->table, holders->slots[i], holders->serials[i]);
        if (stats && (!payer || stats->account & ~payer->account & ACCOUNT_CONFINED))
            payer = stats;
    }
    if (payer)
        tracer_set_account(csets->tracer, slot, payer->account);
}

/* Tells the tracer a set's containers. `final` says that discovery will find no more. */
static void label(struct csets *csets, uint32_t slot, bool final)
{
    const struct holders *holders = &csets->kept->of[slot].holders;
    uint16_t containers[NESTING_MAX] = {0};
    unsigned depth = 0;
    for (unsigned i = holders->count; i-- > 0;) {
        depth = level_of(holders, holders->serials[i]) + 1;
        containers[depth - 1] = (uint16_t)holders->slots[i];
    }
    tracer_label_cset(csets->tracer, slot, containers, depth, final && depth == 0);
    set_account(csets, slot, holders);
}

/* Enters a set in the list of each of its containers. */
static void link_cset(struct csets *csets, uint32_t slot)
{
    const struct holders *holders = &csets->kept->of[slot].holders;
    for (unsigned i = 0; i < holders->count; i++) {
        struct container_csets *list = &csets->of[holders->slots[i]];
        if (!totals_at(csets->table, holders->slots[i], holders->serials[i]))
            continue;
        if (list->serial != holders->serials[i])
            LIST_FREE(&list->slots);
        list->serial = holders->serials[i];
        LIST_APPEND(&list->slots, slot);
    }
}

static void unlink_cset(struct csets *csets, uint32_t slot)
{
    const struct holders *holders = &csets->kept->of[slot].holders;
    for (unsigned i = 0; i < holders->count; i++) {
        struct container_csets *list = &csets->of[holders->slots[i]];
        LIST_EACH(entry, &list->slots) {
            if (*entry == slot) {
                *entry = list->slots.items[--list->slots.count];
                break;
            }
        }
    }
}

/* Adds a set's figures to a container's totals, or subtracts them; the arithmetic wraps. */
static void adjust_totals(struct csets *csets, uint32_t slot, uint32_t container, uint64_t serial,
                          bool add)
{
    const struct cset_holders *cset = &csets->kept->of[slot];
    const struct totals *current = totals_at(csets->table, container, serial);
    if (!current || (add && current->last_cset == cset->serial))
        return;
    struct totals totals = *current;
    struct times times = {.now_ns = boot_ns()};
    struct histogram waits = {0};
    tracer_cset_times(csets->tracer, slot, level_of(&cset->holders, serial), &times);
    tracer_waits(csets->tracer, POOL_CSETS, slot, &waits);

    uint64_t sign = add ? 1 : UINT64_MAX;
    for (size_t state = 0; state < STATE_COUNT; state++)
        totals.state_ns[state] += state == STATE_POLLING ? 0 : sign * times.state_ns[state];
    for (size_t bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
        totals.waits.counts[bucket] += sign * waits.counts[bucket];
    totals.waits.sum_ns += sign * waits.sum_ns;
    if (add) {
        tracer_losses(csets->tracer, POOL_CSETS, slot, &totals.losses);
        totals.last_cset = cset->serial;
    }
    totals_commit(csets->table, container, &totals);
}

static void remember_freed(struct csets *csets, const struct cset_holders *cset)
{
    uint64_t now_ns = boot_ns();
    size_t old = csets->freed.count < FREED_MAX ? 0 : FREED_MAX / 8;
    while (old < csets->freed.count && csets->freed.items[old].freed_ns + FREED_NS < now_ns)
        old++;
    if (old >= csets->freed.count) {
        LIST_FREE(&csets->freed);
    } else if (old >= csets->freed.count / 8 && old) {
        csets->freed.count -= old;
        memmove(csets->freed.items, csets->freed.items + old,
                csets->freed.count * sizeof(struct freed_cset));
    }
    LIST_APPEND(&csets->freed, (struct freed_cset){cset->serial, now_ns, cset->holders});
}

static void free_cset(struct csets *csets, uint32_t slot)
{
    struct cset_holders *cset = &csets->kept->of[slot];
    csets->kept->freeing = slot;
    for (unsigned i = 0; i < cset->holders.count; i++)
        adjust_totals(csets, slot, cset->holders.slots[i], cset->holders.serials[i], true);
    unlink_cset(csets, slot);
    remember_freed(csets, cset);
    tracer_free_cset(csets->tracer, slot);
    cset->serial = 0;
    csets->kept->freeing = 0;
    csets->lives[slot] = (struct cset_life){0};
}

/* Discovery forgets removed cgroups, so an answer that loses a listed container is not taken. */
static bool only_gains(const struct csets *csets, const struct holders *old,
                       const struct holders *found)
{
    for (unsigned i = 0; i < old->count; i++) {
        bool listed = !csets->ready || stats_at(csets->table, old->slots[i], old->serials[i]);
        if (listed && holders_find(found, old->serials[i]) < 0)
            return false;
    }
    for (unsigned i = 0; i < found->count; i++) {
        if (holders_find(old, found->serials[i]) < 0)
            return true;
    }
    return false;
}

/*
 * A container is listed a moment after its first process has started, so its figures reach back to
 * the birth of a young set. What a much older set has counted so far is not the container's.
 */
static void join_container(struct csets *csets, uint32_t slot, struct stats *stats)
{
    uint64_t born_ns = csets->lives[slot].born_ns;
    if (born_ns + YOUNG_NS < stats->listed_ns)
        adjust_totals(csets, slot, stats->slot, stats->serial, false);
    else if (born_ns < stats->window.since_ns)
        stats->window.since_ns = born_ns;
}

/* Asks discovery which containers a set lies in. */
static void resolve(struct csets *csets, uint32_t slot)
{
    struct cset_holders *cset = &csets->kept->of[slot];
    struct cset_info info;
    struct holders old = cset->holders, found;
    if (!cset->serial || tracer_cset(csets->tracer, slot, &info) < 0)
        return;
    containers_holding(csets->model, info.cgroups, &found);
    if (!only_gains(csets, &old, &found))
        return;

    unlink_cset(csets, slot);
    cset->holders = found;
    label(csets, slot, false);
    link_cset(csets, slot);
    for (unsigned i = 0; i < found.count; i++) {
        struct stats *stats = stats_at(csets->table, found.slots[i], found.serials[i]);
        if (stats && holders_find(&old, found.serials[i]) < 0)
            join_container(csets, slot, stats);
    }
}

/* For a set that has appeared or emptied. */
static void make_pending(struct csets *csets, uint32_t slot)
{
    struct cset_holders *cset = &csets->kept->of[slot];
    struct cset_life *life = &csets->lives[slot];
    struct cset_info info;
    if (tracer_cset(csets->tracer, slot, &info) < 0)
        return;
    if (cset->serial != info.serial) {
        cset->holders.count = 0;
        cset->serial = info.serial;
    }
    if (!life->born_ns) {
        life->born_ns = info.born_ns;
        link_cset(csets, slot);
        resolve(csets, slot);
    }
    csets->last_slot = slot > csets->last_slot ? slot : csets->last_slot;
    life->empty_ns = 0;
    life->rechecked = false;
    if (!life->pending)
        life->pending = LIST_APPEND(&csets->pending, slot) == 0;
}

void csets_refresh(struct csets *csets, bool all)
{
    uint64_t generation = containers_generation(csets->model);
    csets->full_due |= all && generation != csets->full_generation;
    uint64_t began_ns = csets->full_due ? boot_ns() : 0;
    if (csets->full_due && !pace_wait_ns(&csets->full_passes, &full_pass_rule, began_ns)) {
        uint64_t spent_ns = cost_so_far_ns();
        for (uint32_t slot = 1; slot <= csets->last_slot; slot++)
            resolve(csets, slot);
        pace_charge(&csets->full_passes, &full_pass_rule, began_ns, cost_so_far_ns() - spent_ns);
        csets->full_generation = generation;
        csets->full_due = false;
    } else if (generation != csets->pending_generation) {
        LIST_EACH(slot, &csets->pending) {
            if (!csets->lives[*slot].empty_ns || !csets->kept->of[*slot].holders.count)
                resolve(csets, *slot);
        }
    }
    csets->pending_generation = generation;
    for (uint32_t slot; (slot = tracer_changed_cset(csets->tracer));)
        make_pending(csets, slot);
}

static bool is_young(const struct cset_life *life, uint64_t now_ns)
{
    return now_ns < life->born_ns + YOUNG_NS;
}

static void note_emptied(struct csets *csets, const struct holders *holders, pid_list *emptied)
{
    for (unsigned i = 0; i < holders->count; i++) {
        if (stats_at(csets->table, holders->slots[i], holders->serials[i]))
            LIST_APPEND(emptied, (pid_t)holders->slots[i]);
    }
}

/* A thread that finds no room is tried again, and its loss noted again, a window later. */
static uint64_t retry_ns(const struct csets *csets)
{
    return model_settings(csets->model)->window_seconds * NS_PER_SECOND;
}

/* Its untraced threads are known to be its tenant's only for as long as it stays. */
static bool has_untraced_threads(struct csets *csets, uint32_t slot, uint64_t now_ns)
{
    struct losses losses = {0};
    tracer_losses(csets->tracer, POOL_CSETS, slot, &losses);
    return losses.at_ns[LOSS_THREADS] && now_ns < losses.at_ns[LOSS_THREADS] + 2 * retry_ns(csets);
}

/* False once the set is no longer pending. */
static bool advance(struct csets *csets, uint32_t slot, uint64_t now_ns, pid_list *emptied)
{
    struct cset_life *life = &csets->lives[slot];
    const struct holders *holders = &csets->kept->of[slot].holders;
    struct cset_info info;
    if (tracer_cset(csets->tracer, slot, &info) < 0)
        return false;
    if (info.threads) {
        life->empty_ns = life->closed_ns = 0;
        if (!holders->count && !cset_is_new(csets, slot, now_ns))
            label(csets, slot, true);
        return is_young(life, now_ns);
    }

    if (!life->empty_ns)
        life->empty_ns = boot_ns();
    if (!life->rechecked && now_ns >= life->empty_ns + LEAVING_NS) {
        note_emptied(csets, holders, emptied);
        life->rechecked = true;
    }
    if (now_ns < life->empty_ns + EMPTY_NS || (!holders->count && is_young(life, now_ns)) ||
        has_untraced_threads(csets, slot, now_ns))
        return true;
    if (!life->closed_ns) {
        tracer_close_cset(csets->tracer, slot);
        life->closed_ns = boot_ns();
    }
    if (now_ns < life->closed_ns + CLOSED_NS)
        return true;
    free_cset(csets, slot);
    return false;
}

bool csets_advance(struct csets *csets, uint64_t now_ns, pid_list *emptied)
{
    size_t count = 0;
    LIST_EACH(slot, &csets->pending) {
        csets->lives[*slot].pending = advance(csets, *slot, now_ns, emptied);
        if (csets->lives[*slot].pending)
            csets->pending.items[count++] = *slot;
    }
    csets->pending.count = count;
    return count > 0;
}

int csets_start(struct csets *csets)
{
    struct kept_holders *kept = csets->kept = keep_region("scheduling_csets", sizeof(*kept));
    if (!kept)
        return -errno;
    if (kept->epoch && kept->epoch != tracer_started_ns(csets->tracer))
        memset(kept, 0, sizeof(*kept));
    kept->epoch = tracer_started_ns(csets->tracer);

    struct cset_info info;
    uint32_t slot = kept->freeing;
    if (slot && tracer_cset(csets->tracer, slot, &info) == 0 &&
        info.serial == kept->of[slot].serial)
        free_cset(csets, slot);
    kept->freeing = 0;
    return 0;
}

void csets_ready(struct csets *csets)
{
    csets->ready = true;
    csets->full_generation = containers_generation(csets->model) - 1;
    csets_refresh(csets, true);
    LIST_EACH(slot, &csets->pending) {
        if (!csets->table->inherited && !csets->kept->of[*slot].holders.count)
            tracer_set_account(csets->tracer, *slot, HOST_ACCOUNT);
        label(csets, *slot, true);
    }
}

void csets_stop(struct csets *csets)
{
    for (size_t slot = 0; slot < CONTAINER_SLOTS; slot++)
        free(csets->of[slot].slots.items);
    LIST_FREE(&csets->pending);
    LIST_FREE(&csets->freed);
    if (csets->kept)
        munmap(csets->kept, sizeof(*csets->kept));
    csets->ready = false;
}

const struct holders *cset_holders(const struct csets *csets, uint32_t slot, uint64_t serial)
{
    const struct cset_holders *cset = slot < CSET_SLOTS ? &csets->kept->of[slot] : NULL;
    return cset && cset->serial && (!serial || serial == cset->serial) ? &cset->holders : NULL;
}

const struct holders *cset_past_holders(const struct csets *csets, uint64_t serial)
{
    for (size_t i = csets->freed.count; i-- > 0;) {
        if (csets->freed.items[i].serial == serial)
            return &csets->freed.items[i].holders;
    }
    return NULL;
}

bool cset_is_new(const struct csets *csets, uint32_t slot, uint64_t now_ns)
{
    return now_ns < csets->lives[slot].born_ns + NEW_NS;
}

static const struct container_csets *csets_of(const struct csets *csets, const struct stats *stats)
{
    static const struct container_csets none;
    return csets->of[stats->slot].serial == stats->serial ? &csets->of[stats->slot] : &none;
}

void csets_times(struct csets *csets, const struct stats *stats, struct times *times)
{
    LIST_EACH(slot, &csets_of(csets, stats)->slots) {
        unsigned level = level_of(&csets->kept->of[*slot].holders, stats->serial);
        tracer_cset_times(csets->tracer, *slot, level, times);
    }
    for (size_t state = 0; state < STATE_COUNT; state++) {
        times->state_ns[state] += stats->totals->state_ns[state];
        if (times->state_ns[state] > INT64_MAX)
            times->state_ns[state] = 0;
    }
}

void csets_waits(struct csets *csets, const struct stats *stats, struct histogram *waits)
{
    if (stats->totals->waits.sum_ns) /* mostly it has none, and 2 kB need not be read */
        histogram_add(waits, &stats->totals->waits);
    LIST_EACH(slot, &csets_of(csets, stats)->slots)
        tracer_waits(csets->tracer, POOL_CSETS, *slot, waits);
}

void csets_queue(struct csets *csets, const struct stats *stats, struct queue *queue)
{
    LIST_EACH(slot, &csets_of(csets, stats)->slots)
        tracer_queue(csets->tracer, POOL_CSETS, *slot, queue);
}

struct losses csets_losses(struct csets *csets, const struct stats *stats)
{
    struct losses losses = {0};
    if (stats->kind == SUBJECT_CONTAINER) {
        losses = stats->totals->losses;
        LIST_EACH(slot, &csets_of(csets, stats)->slots)
            tracer_losses(csets->tracer, POOL_CSETS, *slot, &losses);
        tracer_stray_losses(csets->tracer, stats->account, stats->window.since_ns, &losses);
    } else {
        enum pool pool = stats->kind == SUBJECT_TASK ? POOL_PROCESSES : POOL_THREADS;
        tracer_losses(csets->tracer, pool, stats->slot, &losses);
    }

    uint64_t threads_ns = losses.at_ns[LOSS_THREADS];
    losses.at_ns[LOSS_THREADS] += threads_ns ? retry_ns(csets) : 0;
    losses.at_ns[LOSS_EXITS] = MAX(losses.at_ns[LOSS_EXITS], threads_ns);
    losses.at_ns[LOSS_BLAME] = MAX(losses.at_ns[LOSS_BLAME], losses.at_ns[LOSS_THREADS]);
    return losses;
}

int csets_processes(struct csets *csets, const struct stats *stats, pid_list *process_slots)
{
    LIST_EACH(slot, &csets_of(csets, stats)->slots) {
        int result = tracer_cset_processes(csets->tracer, *slot, process_slots);
        if (result < 0)
            return result;
    }
    pid_list_sort_unique(process_slots);
    return 0;
}

bool csets_hold_threads(struct csets *csets, const struct stats *stats)
{
    LIST_EACH(slot, &csets_of(csets, stats)->slots) {
        struct cset_info info;
        if (tracer_cset(csets->tracer, *slot, &info) == 0 && info.threads)
            return true;
    }
    return false;
}

uint64_t csets_entered_ns(struct csets *csets, const struct stats *stats, uint64_t after_ns)
{
    uint64_t first_ns = 0, now_ns = boot_ns();
    LIST_EACH(slot, &csets_of(csets, stats)->slots) {
        struct cset_info info;
        if (tracer_cset(csets->tracer, *slot, &info) < 0)
            continue;
        uint64_t at_ns = info.born_ns > after_ns ? info.born_ns : info.filled_ns;
        /* What a set did long before its container was listed is not counted for that. */
        bool counted = after_ns || at_ns + YOUNG_NS > MIN(now_ns, stats->listed_ns);
        if (at_ns > after_ns && counted && (!first_ns || at_ns < first_ns))
            first_ns = at_ns;
    }
    return first_ns;
}

/* The start of a set's stay that lasted until `at_ns` or later, at the earliest; else `at_ns`. */
static uint64_t stay_began_ns(const struct cset_info *set, uint64_t at_ns)
{
    bool held = set->threads || set->filled_ns > set->emptied_ns;
    if (held && set->emptied_ns >= at_ns) /* only its latest filling is remembered */
        return MIN(at_ns, set->born_ns);
    return held || set->emptied_ns >= at_ns ? MIN(at_ns, set->filled_ns) : at_ns;
}

/* A thread that moves joins one set before it leaves another, so their stays overlap. */
bool csets_vacancy(struct csets *csets, const struct stats *stats, uint64_t after_ns,
                   struct vacancy *vacancy)
{
    uint64_t held_from_ns = UINT64_MAX, left_ns = 0;
    for (unsigned step = 0; step < MOVES_MAX; step++) {
        uint64_t known_from_ns = held_from_ns;
        left_ns = 0;
        LIST_EACH(slot, &csets_of(csets, stats)->slots) {
            struct cset_info set;
            if (tracer_cset(csets->tracer, *slot, &set) < 0)
                continue;
            held_from_ns = stay_began_ns(&set, held_from_ns);
            left_ns = MAX(left_ns, set.emptied_ns < held_from_ns ? set.emptied_ns : 0);
        }
        if (held_from_ns < known_from_ns)
            continue;
        /* A set that would have closed the gap may have been freed, or found no room. */
        bool empty = held_from_ns == UINT64_MAX;
        *vacancy = (struct vacancy){left_ns, empty ? 0 : held_from_ns};
        return left_ns > after_ns && csets_losses(csets, stats).at_ns[LOSS_THREADS] <= after_ns &&
               (empty || held_from_ns + EMPTY_NS > boot_ns());
    }
    return false;
}
