#include "fs/sources/scheduling/stats.h"

#include <string.h>
#include <sys/mman.h>

#include "profilefs/base/keep.h"

#define KEPT_TOTALS "scheduling_totals"
#define NAME_WINDOWS 3

_Static_assert(CONTAINER_SLOTS < ACCOUNTS - USER_ACCOUNTS, "each has the account after its slot");

struct kept_totals {
    uint64_t epoch, since_ns;
    _Atomic uint32_t drafted; /* one more than the slot that `draft` is being copied to, or 0 */
    struct totals draft;
    struct totals of[CONTAINER_SLOTS + 1];
};

static void finish_commit(struct kept_totals *kept)
{
    uint32_t drafted = kept->drafted;
    if (drafted)
        kept->of[drafted - 1] = kept->draft;
    kept->drafted = 0;
}

void totals_commit(struct stats_table *table, uint32_t slot, const struct totals *changed)
{
    table->kept->draft = *changed;
    table->kept->drafted = slot + 1;
    finish_commit(table->kept);
}

struct totals *totals_at(const struct stats_table *table, uint32_t slot, uint64_t serial)
{
    return table->kept->of[slot].serial == serial ? &table->kept->of[slot] : NULL;
}

void stats_clear(struct stats *stats)
{
    window_free(&stats->window);
    LIST_FREE(&stats->neighbors);
    demand_log_free(&stats->demand);
    if (stats->readings) {
        reading_free(&stats->readings->latest);
        reading_free(&stats->readings->older.reading);
        reading_free(&stats->readings->newer.reading);
        free(stats->readings);
    }
    free(stats->name);
}

void stats_free(struct stats **stats)
{
    if (!*stats)
        return;
    stats_clear(*stats);
    free(*stats);
    *stats = NULL;
}

static struct stats *create(struct stats_table *table, uint32_t slot, uint64_t serial,
                            uint64_t since_ns)
{
    stats_free(&table->of[slot]);
    struct stats *stats = table->of[slot] = calloc(1, sizeof(*stats));
    if (!stats)
        return NULL;
    if (since_ns < table->since_ns)
        since_ns = table->since_ns;
    if (!totals_at(table, slot, serial))
        totals_commit(table, slot, &(struct totals){.serial = serial, .sampled_ns = since_ns});
    stats->kind = slot == NODE_SLOT ? SUBJECT_NODE : SUBJECT_CONTAINER;
    stats->slot = slot;
    stats->serial = serial;
    stats->totals = &table->kept->of[slot];
    stats->window.since_ns = stats->listed_ns = since_ns;
    return stats;
}

int stats_start(struct stats_table *table, uint64_t epoch)
{
    struct kept_totals *kept = keep_region(KEPT_TOTALS, sizeof(*kept));
    if (kept && kept->since_ns && kept->epoch != epoch) {
        munmap(kept, sizeof(*kept));
        keep_drop(KEPT_TOTALS);
        kept = keep_region(KEPT_TOTALS, sizeof(*kept));
    }
    if (!kept)
        return -errno;
    table->inherited = kept->since_ns != 0;
    if (!table->inherited) {
        kept->epoch = epoch;
        kept->since_ns = epoch ?: boot_ns();
    }
    finish_commit(kept);
    table->kept = kept;
    table->since_ns = kept->since_ns;
    table->opened_ns = boot_ns();
    return create(table, NODE_SLOT, NODE_SERIAL, 0) ? 0 : -ENOMEM;
}

void stats_stop(struct stats_table *table)
{
    stats_free(&table->of[NODE_SLOT]);
    while (table->slots_used > 0)
        stats_free(&table->of[--table->slots_used]);
    LIST_EACH(old, &table->old_names)
        free(old->name);
    LIST_FREE(&table->old_names);
    if (table->kept)
        munmap(table->kept, sizeof(*table->kept));
    table->kept = NULL;
}

static uint32_t account_of_container(struct stats_table *table, const struct container *container)
{
    if (!(container->tenant & TENANT_IS_CONTAINER))
        return USER_ACCOUNT((uid_t)container->tenant) | ACCOUNT_CONFINED;
    const struct stats *parent =
        container->parent_slot == NO_SLOT ? NULL : table->of[container->parent_slot];
    if (parent && parent->tenant == container->tenant)
        return parent->account;
    return (container->slot + 1) | (runtime_confines(container->runtime) ? ACCOUNT_CONFINED : 0);
}

void stats_add(struct stats_table *table, const struct container *container)
{
    struct stats *stats = create(table, container->slot, container->serial, container->since_ns);
    if (stats) {
        stats->tenant = container->tenant;
        stats->account = (uint16_t)account_of_container(table, container);
    }
    if (container->slot >= table->slots_used)
        table->slots_used = container->slot + 1;
    stats_rename(table, container);
}

void stats_rename(struct stats_table *table, const struct container *container)
{
    struct stats *stats = stats_of(table, container);
    if (!stats)
        return;
    free(stats->name);
    stats->name = strdup(container->name);
}

void stats_remove(struct stats_table *table, const struct container *container)
{
    struct stats *stats = stats_of(table, container);
    if (!stats)
        return;
    if (LIST_APPEND(&table->old_names, (struct old_name){stats->serial, 0, stats->name}) == 0)
        stats->name = NULL;
    stats_free(&table->of[container->slot]);
}

struct stats *stats_at(const struct stats_table *table, uint32_t slot, uint64_t serial)
{
    return table->of[slot] && table->of[slot]->serial == serial ? table->of[slot] : NULL;
}

struct stats *stats_of(const struct stats_table *table, const struct container *container)
{
    return container ? stats_at(table, container->slot, container->serial) : table->of[NODE_SLOT];
}

const char *stats_name(const struct stats_table *table, uint32_t slot, uint64_t serial)
{
    const struct stats *stats = stats_at(table, slot, serial);
    if (stats)
        return stats->name;
    LIST_EACH(old, &table->old_names) {
        if (old->serial == serial)
            return old->name;
    }
    return NULL;
}

void stats_age_old_names(struct stats_table *table)
{
    size_t count = 0;
    LIST_EACH(old, &table->old_names) {
        if (++old->windows < NAME_WINDOWS)
            table->old_names.items[count++] = *old;
        else
            free(old->name);
    }
    table->old_names.count = count;
}
