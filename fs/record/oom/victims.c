#include "fs/record/oom/victims.h"

#include <string.h>
#include <sys/param.h>

#include "fs/record/store/clock.h"
#include "profilefs/model/module.h"
#include "profilefs/record/events.h"
#include "profilefs/record/store.h"

#define REMEMBERED_NS (10 * NS_PER_SECOND)
#define NAME_WAITS 200 /* of a millisecond: the kernel counts a kill just before it tells of it */
#define SEARCH_TRIES 3
#define BURST_NS NS_PER_SECOND

static const struct pace_rule a_tenth = {
    .factor = 10,
    .least_cost_ns = 10 * NS_PER_MS,
    .burst_ns = 3 * NS_PER_SECOND,
    .longest_wait_ns = 5 * NS_PER_SECOND, /* less than a victim is remembered for */
};

static bool is_placed(const struct victim *victim)
{
    return victim->traced || *victim->kill.path;
}

static struct victim nameless(const struct victims *victims, double count)
{
    return (struct victim){.kill = {.at_ns = boot_ns(),
                                    .uid = (uid_t)-1,
                                    .resident_bytes = UNMEASURED,
                                    .limit_bytes = UNMEASURED},
                           .count = count,
                           .timeless = !victims->caught_up};
}

static struct victim_row row_of(const struct victim *victim)
{
    const struct oom_kill *kill = &victim->kill;
    struct victim_row row = {
        .time = victim->timeless ? UNMEASURED : unix_seconds_at(kill->at_ns),
        .pid = kill->pid,
        .uid = kill->uid,
        .memory_mb = round(kill->resident_bytes / BYTES_PER_MB),
        .limit_mb = round(kill->limit_bytes / BYTES_PER_MB),
    };
    TEXT_COPY(row.command, kill->command);
    return row;
}

static void note_holder(struct victim *victim, const struct container *container)
{
    if (strlen(container->cgroup.path) > victim->innermost_length) {
        victim->innermost_length = strlen(container->cgroup.path);
        victim->innermost_serial = container->serial;
    }
}

static void enter(const struct victims *victims, struct ledger *ledger, const struct victim *victim)
{
    if (!ledger)
        return;
    struct victim_row row = row_of(victim);
    ledger->counted += victim->count;
    if (!victim->repeated)
        ledger_add(ledger, &row, victim->count, victims->last_watched);
}

static void enter_once(struct victims *victims, const struct container *container,
                       struct victim *victim)
{
    uint64_t path = hash_text(container->cgroup.path);
    for (unsigned i = 0; i < victim->holder_count; i++) {
        if (victim->holders[i] == path)
            return;
    }
    if (victim->holder_count == COUNT_OF(victim->holders))
        return;
    victim->holders[victim->holder_count++] = path;
    note_holder(victim, container);
    enter(victims, ledgers_open(&victims->ledgers, container), victim);
}

static void add_named(struct victims *victims, const struct oom_kill *kill, bool traced)
{
    struct victim victim = {.kill = *kill, .count = 1, .traced = traced, .logged = !traced};
    LIST_EACH(earlier, &victims->recent) {
        if (earlier->kill.pid != kill->pid || earlier->kill.at_ns + REMEMBERED_NS < kill->at_ns)
            continue;
        victim.repeated = true;
        victim.kill = earlier->kill;
        victim.kill.thread = kill->thread;
        victim.traced = earlier->traced;
    }
    LIST_APPEND(&victims->recent, victim);
}

/* The log has the limit from the killer itself, and a path outlasts the cgroup's ID. */
static bool match_traced(struct victims *victims, const struct oom_kill *line)
{
    LIST_EACH(victim, &victims->recent) {
        if (victim->logged || victim->kill.thread != line->thread)
            continue;
        victim->logged = true;
        TEXT_COPY(victim->kill.path, line->path);
        if (!isnan(line->limit_bytes))
            victim->kill.limit_bytes = line->limit_bytes;
        return true;
    }
    return false;
}

/* A kill is traced before it is logged, so reading the log first finds no line ahead of its event.
 */
static void read_names(struct victims *victims)
{
    struct ledgers *ledgers = &victims->ledgers;
    CLEANUP(list_free) oom_kills logged = {0};
    CLEANUP(list_free) oom_kills traced = {0};
    oom_log_read(&victims->log, &ledgers->cursor, &logged);
    oom_trace_read(victims->trace, &ledgers->cursor, &traced);
    ledgers->node.unsaved |= logged.count || traced.count;

    size_t known = victims->recent.count;
    LIST_EACH(kill, &traced)
        add_named(victims, kill, true);
    LIST_EACH(line, &logged) {
        if (!match_traced(victims, line))
            add_named(victims, line, false);
    }
    for (; known < victims->recent.count; known++)
        enter(victims, &ledgers->node, &victims->recent.items[known]);
}

/* Brings the node's ledger up to the kernel's count. Gives whether there was anything new. */
static bool gather(struct victims *victims)
{
    struct ledger *node = &victims->ledgers.node;
    double before = node->counted, count = node_count_oom_kills();
    read_names(victims);
    bool may_be_named = victims->trace || victims->log.fd >= 0;
    for (unsigned i = 0; may_be_named && node->counted < count && i < NAME_WAITS; i++) {
        sleep_until_boot_ns(boot_ns() + NS_PER_MS);
        read_names(victims);
    }
    if (node->counted < count) {
        struct victim rest = nameless(victims, count - node->counted);
        LIST_APPEND(&victims->recent, rest);
        enter(victims, node, &rest);
    }
    return node->counted != before;
}

static void place_traced(struct victims *victims, struct victim *victim)
{
    struct holders holders;
    containers_holding(victims->ledgers.model, victim->kill.cgroups, &holders);
    for (unsigned i = 0; i < holders.count; i++) {
        struct container container;
        struct container_mark mark = {holders.serials[i], holders.slots[i]};
        if (container_by_mark(victims->ledgers.model, &mark, &container) == 0)
            enter_once(victims, &container, victim);
    }
}

static void place_logged(struct victims *victims, const struct container *container, size_t first)
{
    for (size_t i = first; i < victims->recent.count; i++) {
        struct victim *victim = &victims->recent.items[i];
        if (*victim->kill.path && path_is_within(victim->kill.path, container->cgroup.path))
            enter_once(victims, container, victim);
    }
}

/* Enters the victims whose cgroup is known: the new ones, or all if the containers have changed. */
static void place(struct victims *victims)
{
    uint64_t generation = containers_generation(victims->ledgers.model) + 1;
    size_t first = victims->recent.count;
    while (first > 0 && victims->recent.items[first - 1].tried_generation != generation)
        first--;

    bool any_path = false;
    for (size_t i = first; i < victims->recent.count; i++) {
        struct victim *victim = &victims->recent.items[i];
        victim->tried_generation = generation;
        if (victim->traced)
            place_traced(victims, victim);
        any_path |= !victim->traced && *victim->kill.path;
    }
    struct container container;
    for (uint32_t slot = 0;
         any_path && container_next(victims->ledgers.model, slot, &container) == 0;
         slot = container.slot + 1)
        place_logged(victims, &container, first);
}

struct reading {
    struct container_mark mark;
    double count;
};
typedef LIST_OF(struct reading) readings;

static bool may_be_in(const struct victim *victim, uint64_t serial)
{
    return !is_placed(victim) && victim->searched_serial < serial;
}

static double count_unplaced(const struct victims *victims, uint64_t serial)
{
    double count = 0;
    LIST_EACH(victim, &victims->recent)
        count += may_be_in(victim, serial) ? victim->count : 0;
    return count;
}

/* Gives the newest serial. */
static uint64_t read_counts(struct victims *victims, readings *counts)
{
    struct container container;
    uint64_t newest = 1;
    counts->count = 0;
    for (uint32_t slot = 0; container_next(victims->ledgers.model, slot, &container) == 0;
         slot = container.slot + 1) {
        newest = MAX(newest, container.serial);
        if (!victims->caught_up || count_unplaced(victims, container.serial) > 0)
            LIST_APPEND(counts, (struct reading){{container.serial, container.slot},
                                                 cgroup_count_oom_kills(&container.cgroup)});
    }
    return newest;
}

/* A container's count tells how many of the unplaced were its own; which, only if all were. */
static void claim(struct victims *victims, const struct reading *reading, bool exact)
{
    struct container container;
    if (isnan(reading->count) ||
        container_by_mark(victims->ledgers.model, &reading->mark, &container) < 0)
        return;
    double missing = reading->count - ledgers_counted(&victims->ledgers, &container);
    double unplaced = count_unplaced(victims, container.serial);
    if (missing == 0 || (missing < 0 && !exact))
        return;

    bool first_seen = !victims->caught_up && !ledgers_find(&victims->ledgers, &container);
    struct ledger *ledger = ledgers_open(&victims->ledgers, &container);
    if (exact && missing == unplaced) {
        LIST_EACH(victim, &victims->recent) {
            if (!may_be_in(victim, container.serial))
                continue;
            note_holder(victim, &container);
            enter(victims, ledger, victim);
        }
        return;
    }
    struct victim rest = nameless(victims, first_seen ? missing : fmin(missing, unplaced));
    if (rest.count > 0)
        enter(victims, ledger, &rest);
    if (ledger)
        ledger->counted = reading->count; /* on v1 it falls when a cgroup in it is removed */
}

/* A whole group is killed one by one, and its victims can be named only once that is over. */
static bool may_await_a_pause(const struct victims *victims, uint64_t now_ns)
{
    LIST_EACH(victim, &victims->recent) {
        if (may_be_in(victim, 1) && victim->kill.at_ns + BURST_NS < now_ns)
            return false;
    }
    return victims->caught_up;
}

/* The counts are exact only if there was no kill while they were read. */
static void search_counts(struct victims *victims)
{
    uint64_t began_ns = boot_ns();
    if (pace_wait_ns(&victims->searches, &a_tenth, began_ns)) {
        place(victims);
        victims->search_due = true;
        return;
    }
    CLEANUP(list_free) readings counts = {0};
    uint64_t newest = 0;
    bool exact = false;
    for (unsigned i = 0; !exact && i < SEARCH_TRIES; i++) {
        newest = read_counts(victims, &counts);
        exact = !gather(victims);
    }
    place(victims);
    if (!exact && may_await_a_pause(victims, began_ns))
        counts.count = 0;
    LIST_EACH(reading, &counts)
        claim(victims, reading, exact);
    LIST_EACH(victim, &victims->recent) {
        if (exact)
            victim->searched_serial = MAX(victim->searched_serial, newest);
    }
    victims->search_due = !exact;
    pace_charge(&victims->searches, &a_tenth, began_ns, boot_ns() - began_ns);
}

static void save_ledgers(void *ledgers)
{
    ledgers_save(ledgers);
}

/* Before the first daemon there was no watch, and the kernel's log reaches back to the boot. */
static bool is_news(const struct victims *victims, const struct victim *victim)
{
    struct model *model = victims->ledgers.model;
    return !victim->repeated &&
           (*store_clock(store_of(model))->previous.boot_id ||
            (!victim->timeless && victim->kill.at_ns >= model_since_ns(model)));
}

void victims_save(struct victims *victims)
{
    CLEANUP(list_free) LIST_OF(struct noted_kill) kills = {0};
    LIST_EACH(victim, &victims->recent) {
        if (victim->noted || (victims->search_due && !is_placed(victim)))
            continue;
        struct noted_kill kill = {victim->innermost_serial, row_of(victim), victim->count};
        victim->noted = !is_news(victims, victim) || LIST_APPEND(&kills, kill) == 0;
    }
    events_note_kills(victims->ledgers.model, kills.items, kills.count, save_ledgers,
                      &victims->ledgers);
}

static void save(struct victims *victims)
{
    uint64_t began_ns = boot_ns();
    victims->save_due = pace_wait_ns(&victims->saves, &a_tenth, began_ns) > 0;
    if (victims->save_due)
        return;
    victims_save(victims);
    pace_charge(&victims->saves, &a_tenth, began_ns, boot_ns() - began_ns);
}

static void forget_old(struct victims *victims)
{
    uint64_t now_ns = boot_ns();
    size_t kept = 0;
    LIST_EACH(victim, &victims->recent) {
        if (victim->kill.at_ns + REMEMBERED_NS > now_ns)
            victims->recent.items[kept++] = *victim;
    }
    victims->recent.count = kept;
    if (!kept)
        LIST_FREE(&victims->recent);
}

void victims_update(struct victims *victims)
{
    uint64_t generation = containers_generation(victims->ledgers.model);
    bool changed = gather(victims) || victims->search_due || !victims->caught_up ||
                   (victims->recent.count && generation != victims->generation);
    victims->generation = generation;
    victims->search_due = false;
    if (victims->caught_up ? changed && count_unplaced(victims, UINT64_MAX) > 0
                           : victims->ledgers.node.counted > 0)
        search_counts(victims);
    else if (changed)
        place(victims);
    if (changed || victims->save_due || victims->ledgers.node.unsaved)
        save(victims);

    /* Those from before the start can be in no container that is listed later. */
    for (size_t i = 0; !victims->caught_up && i < victims->recent.count; i++)
        victims->recent.items[i].searched_serial = UINT64_MAX;
    victims->caught_up = true;
    forget_old(victims);
}

void victims_update_ended(struct victims *victims, const struct container *container)
{
    gather(victims);
    place(victims);
    place_logged(victims, container, 0);
}
