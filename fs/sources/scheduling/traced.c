#include "fs/sources/scheduling/traced.h"

#include <string.h>

#include "fs/sources/scheduling/neighbors.h"

/* Collecting visits a whole map, so a file that covers many containers does it only so often. */
#define BLAME_INTERVAL_NS (10 * NS_PER_MS)

/* A full map drops new blame, so it is emptied when, at its latest pace, it is this full. */
#define BLAME_FULLNESS 0.25
#define BLAME_LONGEST_NS NS_PER_SECOND
#define BLAME_TRICKLE (1.0 / 16) /* less is left until somebody needs it */

/* A wait is logged when it ends, and a new cgroup set's uses once its containers are known. */
#define USE_LAG_NS (300 * NS_PER_MS)
#define HELD_USES 8192

/* The subjects that are rolled in one hold of the lock. */
#define ROLL_BATCH 32
#define THREADS_A_STEP 16 /* that count as one, and share a reading of the clock */

static const struct pace_rule counting_rule = {
    .factor = 100,
    .least_cost_ns = 100 * NS_PER_US,
    .longest_wait_ns = NS_PER_SECOND,
};

/* Made on first use. NULL, and the old ones freed, unless the slot holds a whole process. */
static struct stats *process_stats(struct traced *traced, uint32_t slot)
{
    struct process_info info;
    struct stats **stats = &traced->processes[slot];
    bool exists = tracer_process(traced->tracer, slot, &info) == 0 && !info.partial;
    if (*stats && (!exists || (*stats)->serial != info.serial))
        stats_free(stats);
    if (exists && !*stats && (*stats = malloc(sizeof(**stats))))
        **stats = (struct stats){.kind = SUBJECT_TASK, .slot = slot, .serial = info.serial};
    if (*stats)
        (*stats)->window.since_ns = info.born_ns;
    return *stats;
}

static struct stats *find_process(struct traced *traced, pid_t pid)
{
    return process_stats(traced, tracer_find(traced->tracer, POOL_PROCESSES, pid));
}

static enum pool pool_of(const struct stats *stats)
{
    return stats->kind == SUBJECT_TASK ? POOL_PROCESSES : POOL_THREADS;
}

static void read_waits(struct traced *traced, const struct stats *stats, struct histogram *waits)
{
    if (stats->kind == SUBJECT_CONTAINER)
        csets_waits(&traced->csets, stats, waits);
    else
        tracer_waits(traced->tracer, pool_of(stats), stats->slot, waits);
}

static struct queue read_queue(struct traced *traced, const struct stats *stats)
{
    struct queue queue = {0};
    if (stats->kind == SUBJECT_CONTAINER)
        csets_queue(&traced->csets, stats, &queue);
    else
        tracer_queue(traced->tracer, pool_of(stats), stats->slot, &queue);
    return queue;
}

static struct times read_times(struct traced *traced, struct stats *stats)
{
    struct times times = window_times(&stats->window, boot_ns());
    if (stats->kind == SUBJECT_TASK)
        tracer_process_times(traced->tracer, stats->slot, &times);
    else if (stats->kind == SUBJECT_CONTAINER)
        csets_times(&traced->csets, stats, &times);
    else
        tracer_node_times(traced->tracer, &times);
    times_keep_rising(&times, stats->totals ? stats->totals->shown_ns : stats->shown_ns);
    return times;
}

/* The age of the oldest wait in progress, or 0. */
static double oldest_wait_ms(struct traced *traced, const struct stats *stats)
{
    struct queue queue = read_queue(traced, stats);
    return queue.size ? fmax(0, (double)boot_ns() - (double)queue.oldest_ns) / NS_PER_MS : 0;
}

static void take_poll(const struct poll_event *event, void *context)
{
    struct traced *traced = context;
    const struct holders *holders = cset_holders(&traced->csets, event->cset, 0);
    for (unsigned i = 0; holders && i < holders->count; i++) {
        struct stats *stats = stats_at(traced->table, holders->slots[i], holders->serials[i]);
        if (stats)
            window_take_poll(&stats->window, event);
    }
    uint32_t process = tracer_find(traced->tracer, POOL_PROCESSES, (pid_t)event->pid);
    if (traced->processes[process])
        window_take_poll(&traced->processes[process]->window, event);
    window_take_poll(&stats_of(traced->table, NULL)->window, event);
}

/* A container is not a neighbour of itself, nor of its own processes. */
static void take_blame(const struct blame_key *key, uint64_t ns, void *context)
{
    struct traced *traced = context;
    const struct holders *victim = cset_holders(&traced->csets, key->cset, 0);
    const struct holders *culprit = cset_holders(&traced->csets, key->culprit, 0);
    for (unsigned i = 0; victim && i < victim->count; i++) {
        struct stats *stats = stats_at(traced->table, victim->slots[i], victim->serials[i]);
        if (stats && holders_find(culprit, stats->serial) < 0)
            neighbors_add(&stats->neighbors, culprit, ns);
    }
    if (victim && victim->count && holders_find(culprit, victim->serials[0]) >= 0)
        return;
    struct stats *process = find_process(traced, (pid_t)key->pid);
    if (process)
        neighbors_add(&process->neighbors, culprit, ns);
}

/* Many at a time cost less, as each container's log is then fetched from memory once. */
static void deal_uses(struct traced *traced)
{
    uint64_t settled_ns = traced->dealt_ns - MIN(traced->dealt_ns, USE_LAG_NS);
    LIST_EACH(held, &traced->uses) {
        struct stats *stats = stats_at(traced->table, held->slot, held->serial);
        if (stats)
            demand_log_add(&stats->demand, &held->use, settled_ns);
    }
    traced->uses.count = 0;
    traced->dealt_ns = traced->collected_ns;
}

static bool take_use(uint32_t cset, const struct cpu_use *use, void *context)
{
    struct traced *traced = context;
    const struct holders *holders = cset_holders(&traced->csets, cset, 0);
    if (holders && !holders->count && cset_is_new(&traced->csets, cset, boot_ns()))
        return false;
    for (unsigned i = 0; holders && i < holders->count; i++) {
        if (traced->uses.count == HELD_USES)
            deal_uses(traced);
        LIST_APPEND(&traced->uses, (struct held_use){*use, holders->serials[i], holders->slots[i]});
    }
    return true;
}

/* How long something that has got this full since then may now be left. */
static double pause_ns_at(double fullness, uint64_t since_ns)
{
    return fullness > 0 ? (double)(boot_ns() - since_ns) * BLAME_FULLNESS / fullness : INFINITY;
}

static void collect(struct traced *traced, bool with_blame)
{
    csets_refresh(&traced->csets, false);
    double blame = with_blame ? tracer_take_blame(traced->tracer, take_blame, traced)
                              : tracer_blame_fullness(traced->tracer);
    double uses = tracer_take_uses(traced->tracer, take_use, traced);
    tracer_take_polls(traced->tracer, take_poll, traced);

    double pause_ns =
        fmin(pause_ns_at(blame, traced->blamed_ns), pause_ns_at(uses, traced->collected_ns));
    traced->collected_ns = boot_ns();
    if (with_blame)
        traced->blamed_ns = traced->collected_ns;
    traced->collect_due_ns =
        traced->collected_ns + BLAME_INTERVAL_NS + (uint64_t)fmin(pause_ns, BLAME_LONGEST_NS);
}

void traced_collect(struct traced *traced)
{
    collect(traced, true);
}

void traced_make_room(struct traced *traced)
{
    double fullness = tracer_blame_fullness(traced->tracer);
    collect(traced, fullness == 0 || fullness >= BLAME_TRICKLE);
}

int traced_take_demand(struct traced *traced, const struct container *container,
                       demand_steps *steps)
{
    struct stats *stats = stats_of(traced->table, container);
    if (!stats)
        return -ENOENT;
    if (!container->running)
        traced_collect(traced);
    deal_uses(traced);
    if (container->running)
        return demand_log_take(&stats->demand, traced->collected_ns - USE_LAG_NS, steps);

    /* Its last uses may not be ready, and are no part of its next run. */
    int result = demand_log_take(&stats->demand, traced->collected_ns, steps);
    stats->demand.done_ns = traced->collected_ns;
    return result;
}

void traced_count_shares(struct traced *traced)
{
    uint64_t began_ns = boot_ns();
    if (!pace_wait_ns(&traced->counting, &counting_rule, began_ns) &&
        tracer_count_shares(traced->tracer))
        pace_charge(&traced->counting, &counting_rule, began_ns, boot_ns() - began_ns);
}

/* A container's own counters come first, but a Slurm job or a removed cgroup may have none. */
static bool lacks_cpu(const struct target *target, source_set sources,
                      const struct profile *profile)
{
    return WANTS(sources, SOURCE_CPU) && target->kind != SUBJECT_NODE &&
           (target->kind == SUBJECT_TASK || isnan(profile->figures.of[FIGURE_CPU_USAGE_US]));
}

/* Which of a subject's figures lack nothing that found no room. */
struct whole {
    bool lifetime, totals, recent, neighbors;
};

static const struct fresh_start *fresh_start_of(const struct stats *stats)
{
    return stats->totals && stats->totals->fresh.at_ns ? &stats->totals->fresh : NULL;
}

static struct whole whole_of(struct traced *traced, const struct stats *stats)
{
    struct losses losses = csets_losses(&traced->csets, stats);
    uint64_t start_ns = window_start_ns(&stats->window);
    const struct fresh_start *fresh = fresh_start_of(stats);
    uint64_t totals_ns = fresh ? fresh->at_ns : stats->window.since_ns;
    return (struct whole){losses.at_ns[LOSS_THREADS] <= stats->window.since_ns,
                          losses.at_ns[LOSS_THREADS] <= totals_ns,
                          losses.at_ns[LOSS_THREADS] <= start_ns,
                          losses.at_ns[LOSS_BLAME] <= start_ns};
}

static void fill_waits(struct traced *traced, const struct stats *stats, bool with_totals,
                       struct profile *profile)
{
    read_waits(traced, stats, &profile->total_waits);
    if (window_show_waits(&stats->window, boot_ns(), "bpf", profile) == 0)
        profile->figures.of[FIGURE_LATENCY] = oldest_wait_ms(traced, stats);
    const struct fresh_start *fresh = fresh_start_of(stats);
    if (fresh) {
        struct histogram *waits = &profile->total_waits;
        for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
            waits->counts[i] -= MIN(waits->counts[i], fresh->waits.counts[i]);
        waits->sum_ns -= MIN(waits->sum_ns, fresh->waits.sum_ns);
        profile->figures.of[FIGURE_LATENCY_TOTAL_COUNT] = (double)histogram_count(waits);
        profile->figures.of[FIGURE_LATENCY_TOTAL_US] = (double)waits->sum_ns / NS_PER_US;
    }
    if (!with_totals)
        window_drop_total_waits(profile);
}

static void hide_unseen(const struct traced *traced, struct profile *profile)
{
    if (!traced->sees_memory)
        profile->blocked.recent_ms[STATE_MEMORY] = profile->blocked.total_ms[STATE_MEMORY] =
            UNMEASURED;
}

static void fill_times(struct traced *traced, struct stats *stats, source_set sources, bool cpu,
                       struct whole whole, struct profile *profile)
{
    struct times times = read_times(traced, stats);
    tracer_take_polls(traced->tracer, take_poll, traced);
    if (WANTS(sources, SOURCE_BLOCKED))
        window_show_times(&stats->window, &times, profile);
    const struct fresh_start *fresh = fresh_start_of(stats);
    for (size_t state = 0; state < STATE_COUNT; state++) {
        double *total_ms = &profile->blocked.total_ms[state];
        if (!whole.totals)
            *total_ms = UNMEASURED;
        else if (fresh)
            *total_ms -= (double)fresh->state_ns[state] / NS_PER_MS;
    }

    hide_unseen(traced, profile);

    double *figures = profile->figures.of;
    if (cpu) {
        figures[FIGURE_CPU_PERCENT] = window_cpu_percent(&stats->window, &times);
        figures[FIGURE_CPU_WINDOW_MS] =
            (double)(times.now_ns - times.window_start_ns) / (double)NS_PER_MS;
    }
    /* A container that is older than the tracer has used more than was seen. */
    if (cpu && whole.lifetime && stats->kind == SUBJECT_CONTAINER &&
        stats->listed_ns > traced->table->since_ns)
        figures[FIGURE_CPU_USAGE_US] = (double)times.state_ns[STATE_RUNNING] / (double)NS_PER_US;

    if (WANTS(sources, SOURCE_NEIGHBORS) && whole.neighbors && stats->kind != SUBJECT_NODE) {
        uint64_t recent_ns[STATE_COUNT];
        window_recent_times(&stats->window, &times, recent_ns);
        neighbors_show(traced->table, &stats->neighbors, recent_ns, profile);
    }
}

/* From what the end of the window has read already, which spares visiting each thread again. */
static bool fill_resting(struct traced *traced, const struct stats *stats, struct profile *profile)
{
    struct times times;
    if (!stats || !stats->plain || !window_recall(&stats->window, &times, &profile->total_waits))
        return false;
    if (window_show_waits(&stats->window, times.now_ns, "bpf", profile) == 0)
        profile->figures.of[FIGURE_LATENCY] = 0;
    profile->figures.of[FIGURE_QUEUE_SIZE] = 0;
    window_show_times(&stats->window, &times, profile);
    hide_unseen(traced, profile);
    return true;
}

static struct stats *target_stats(struct traced *traced, const struct target *target)
{
    if (target->kind == SUBJECT_TASK)
        return find_process(traced, target->task->pid);
    if (target->kind == SUBJECT_NODE)
        return stats_of(traced->table, NULL);

    csets_refresh(&traced->csets, false);
    struct stats *stats = stats_of(traced->table, target->container);
    if (stats && target->container->running &&
        (tracer_overflows(traced->tracer) || traced->csets.full_due) &&
        !csets_hold_threads(&traced->csets, stats))
        return NULL;
    return stats;
}

/* A wait in progress is blamed on nobody until a reading of the times has settled it. */
static void update_blame(struct traced *traced, struct stats *stats)
{
    struct queue queue = read_queue(traced, stats);
    if (queue.size)
        read_times(traced, stats);
    uint64_t now_ns = boot_ns();
    if (now_ns > traced->blamed_ns + BLAME_INTERVAL_NS ||
        (queue.size && now_ns > queue.oldest_ns + BLAME_INTERVAL_NS))
        traced_collect(traced);
}

bool traced_fill(struct traced *traced, const struct target *target, source_set sources,
                 struct profile *profile)
{
    bool cpu = lacks_cpu(target, sources, profile);
    bool times = cpu || WANTS(sources, SOURCE_BLOCKED, SOURCE_NEIGHBORS);
    if (!times && !WANTS(sources, SOURCE_LATENCY, SOURCE_QUEUE))
        return true;

    LOCKED(&traced->table->lock);
    struct stats *stats = target_stats(traced, target);
    if (target->resting && !cpu && !WANTS(sources, SOURCE_NEIGHBORS) &&
        fill_resting(traced, stats, profile))
        return true;
    if (stats && WANTS(sources, SOURCE_NEIGHBORS) && target->kind != SUBJECT_NODE) {
        update_blame(traced, stats);
        stats = target_stats(traced, target); /* collecting can free a process's */
    }
    if (!stats)
        return false;

    /* The node's waits include those of threads that are not traced. */
    struct whole whole = whole_of(traced, stats);
    bool is_node = stats->kind == SUBJECT_NODE;
    if (WANTS(sources, SOURCE_LATENCY) && (whole.recent || is_node))
        fill_waits(traced, stats, whole.totals || is_node, profile);
    if (!whole.recent)
        return true;
    if (WANTS(sources, SOURCE_QUEUE))
        profile->figures.of[FIGURE_QUEUE_SIZE] =
            (double)(is_node ? tracer_node_queue_size(traced->tracer)
                             : read_queue(traced, stats).size);
    if (times)
        fill_times(traced, stats, sources, cpu, whole, profile);
    return true;
}

static void fill_process_row(struct traced *traced, struct process_row *row)
{
    struct stats *stats = find_process(traced, row->pid);
    if (!stats)
        return;
    struct times times = read_times(traced, stats);
    row->cpu_percent = window_cpu_percent(&stats->window, &times);

    struct histogram waits = {0};
    read_waits(traced, stats, &waits);
    row->latency = window_latency_ms(&stats->window, &waits);
    if (isnan(row->latency))
        row->latency = oldest_wait_ms(traced, stats);
}

/* NULL if the thread has gone. */
static struct thread_window *read_thread(struct traced *traced, uint32_t slot, uint64_t now_ns,
                                         struct cpu_reading *now)
{
    struct times times = {.now_ns = now_ns};
    uint64_t born_ns = tracer_thread_times(traced->tracer, slot, &times);
    struct thread_window *window = &traced->threads[slot];
    if (born_ns && window->born_ns != born_ns)
        *window = (struct thread_window){born_ns, {born_ns, 0}, {born_ns, 0}};
    *now = (struct cpu_reading){times.now_ns, times.state_ns[STATE_RUNNING]};
    return born_ns ? window : NULL;
}

static void fill_thread_row(struct traced *traced, struct process_row *row)
{
    struct cpu_reading now;
    const struct thread_window *window =
        read_thread(traced, tracer_find(traced->tracer, POOL_THREADS, row->pid), boot_ns(), &now);
    if (window && now.at_ns > window->older.at_ns)
        row->cpu_percent = 100 *
                           fmax(0, (double)now.running_ns - (double)window->older.running_ns) /
                           (double)(now.at_ns - window->older.at_ns);
}

void traced_fill_rows(struct traced *traced, const struct target *target, struct profile *profile)
{
    /* Histograms are kept for processes, so a thread has a latency only if it is the only one. */
    bool processes = target->kind != SUBJECT_TASK || profile->processes.count == 1;
    LIST_EACH(row, &profile->processes) {
        LOCKED(&traced->table->lock);
        if (processes)
            fill_process_row(traced, row);
        else
            fill_thread_row(traced, row);
    }
}

/*
 * Once no thread is missing any more. A run that is younger than the window has its recent figures
 * cut to its totals, so that one must wait.
 */
static void start_afresh(struct traced *traced, const struct stats *stats,
                         const struct times *times, const struct histogram *waits)
{
    if (csets_losses(&traced->csets, stats).at_ns[LOSS_THREADS] > times->now_ns)
        return;
    if (stats->kind == SUBJECT_CONTAINER && (stats->run_began_ns > times->window_start_ns ||
                                             !csets_hold_threads(&traced->csets, stats)))
        return;
    struct totals totals = *stats->totals;
    totals.fresh = (struct fresh_start){times->now_ns, .waits = *waits};
    memcpy(totals.fresh.state_ns, times->state_ns, sizeof(totals.fresh.state_ns));
    totals_commit(traced->table, stats->slot, &totals);
}

static void roll_stats(struct traced *traced, struct stats *stats, bool resuming)
{
    if (!stats)
        return;
    struct histogram waits = {0};
    struct times times = read_times(traced, stats);
    read_waits(traced, stats, &waits);
    bool whole = stats->totals && whole_of(traced, stats).totals;
    if (stats->totals && !whole && !resuming)
        start_afresh(traced, stats, &times, &waits);
    stats->plain = whole && !fresh_start_of(stats) && !times.queued;
    (resuming ? window_resume : window_roll)(&stats->window, &times, &waits);
    neighbors_roll(&stats->neighbors);
}

/* Rolls one subject, starting from a `cursor` of 0, and gives the next cursor, or 0 at the end. */
typedef uint32_t roll_step(struct traced *traced, uint32_t cursor, bool resuming);

static uint32_t roll_container(struct traced *traced, uint32_t cursor, bool resuming)
{
    if (cursor >= traced->table->slots_used)
        return 0;
    roll_stats(traced, traced->table->of[cursor], resuming);
    return cursor + 1;
}

static uint32_t roll_process(struct traced *traced, uint32_t cursor, bool resuming)
{
    uint32_t slot = tracer_next(traced->tracer, POOL_PROCESSES, cursor);
    roll_stats(traced, process_stats(traced, slot), resuming);
    return slot;
}

static uint32_t roll_threads(struct traced *traced, uint32_t cursor, bool resuming)
{
    uint64_t now_ns = boot_ns();
    unsigned left = THREADS_A_STEP;
    while (left-- > 0 && (cursor = tracer_next(traced->tracer, POOL_THREADS, cursor))) {
        struct cpu_reading now;
        struct thread_window *window = read_thread(traced, cursor, now_ns, &now);
        if (window) {
            window->older = resuming ? now : window->newer;
            window->newer = now;
        }
    }
    return cursor;
}

static void roll_each(struct traced *traced, roll_step *roll, bool resuming)
{
    uint32_t cursor = 0;
    do {
        LOCKED(&traced->table->lock);
        unsigned rolled = 0;
        while ((cursor = roll(traced, cursor, resuming)) && ++rolled < ROLL_BATCH)
            continue;
    } while (cursor);
}

void traced_roll(struct traced *traced, bool resuming)
{
    tracer_retry(traced->tracer);
    {
        LOCKED(&traced->table->lock);
        tracer_begin_window(traced->tracer, boot_ns());
        csets_refresh(&traced->csets, true);
        traced_collect(traced);
        roll_stats(traced, stats_of(traced->table, NULL), resuming);
    }
    roll_each(traced, roll_container, resuming);
    roll_each(traced, roll_process, resuming);
    roll_each(traced, roll_threads, resuming);
}

void traced_stop(struct traced *traced)
{
    for (uint32_t slot = 0; slot < PROCESS_SLOTS; slot++)
        stats_free(&traced->processes[slot]);
    LIST_FREE(&traced->uses);
    csets_stop(&traced->csets);
    tracer_close(traced->tracer);
    traced->tracer = NULL;
}
