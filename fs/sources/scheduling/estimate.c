#include "fs/sources/scheduling/estimate.h"

#include <sched.h>
#include <signal.h>
#include <string.h>

#include "profilefs/base/hash.h"

/* procfs rounds a thread's start down to a clock tick. */
#define START_SLACK_NS (10 * NS_PER_MS)

/* The kernel charges a running thread once a tick, so a shorter span would be far off. */
#define SHORTEST_CPU_SPAN_NS (40 * NS_PER_MS)

#define TASKS_MAX 8192

/* A process, or with a negative key one thread. It counts from the start of its life. */
struct task_stats {
    pid_t key;
    uint64_t start_ns;
    struct stats stats;
    struct totals totals;
    UT_hash_handle hh;
};

static int read_threads(const pid_list *ids, schedstats *threads)
{
    LIST_EACH(id, ids) {
        struct schedstat stat;
        if (schedstat_read(*id, &stat) == 0 && LIST_APPEND(threads, stat) < 0)
            return -ENOMEM;
    }
    return ids->count && !threads->count ? -ESRCH : 0;
}

static int list_every_thread(pid_list *ids)
{
    CLEANUP(list_free) pid_list pids = {0};
    int result = process_list_all(&pids);
    LIST_EACH(pid, &pids) {
        CLEANUP(list_free) pid_list own = {0};
        process_list_threads(*pid, &own);
        LIST_EACH(id, &own)
            LIST_APPEND(ids, *id);
    }
    pid_list_sort_unique(ids);
    return result;
}

static int read_target(const struct target *target, schedstats *threads)
{
    CLEANUP(list_free) pid_list ids = {0};
    int result = 0;
    if (target->kind == SUBJECT_TASK)
        result = process_list_threads(target->task->pid, &ids);
    else if (target->kind == SUBJECT_NODE)
        result = list_every_thread(&ids);
    else if (target->container->running)
        result = cgroup_list_threads(&target->container->cgroup, &ids);
    return result < 0 ? result : read_threads(&ids, threads);
}

/* One runnable thread on each CPU is taken to be running, except on the CPU that this runs on. */
static unsigned count_waiting(const schedstats *threads, bool includes_self)
{
    cpu_set_t busy;
    CPU_ZERO(&busy);
    int own = sched_getcpu();
    if (own >= 0 && !includes_self)
        CPU_SET((unsigned)own, &busy);
    unsigned waiting = 0;
    LIST_EACH(thread, threads) {
        if (!thread->runnable)
            continue;
        waiting += CPU_ISSET(thread->cpu, &busy) != 0;
        CPU_SET(thread->cpu, &busy);
    }
    return waiting;
}

/* A reading may be overtaken by a later one, so the counters of `now` only ever rise. */
static void add_progress(struct totals *totals, struct schedstat *now,
                         const struct schedstat *before)
{
    if (now->waits < before->waits || now->running_ns < before->running_ns ||
        now->waited_ns < before->waited_ns) {
        *now = *before;
        return;
    }
    uint64_t waits = now->waits - before->waits, waited_ns = now->waited_ns - before->waited_ns;
    totals->state_ns[STATE_RUNNING] += now->running_ns - before->running_ns;
    totals->waits.sum_ns += waited_ns;
    if (waits)
        totals->waits.counts[histogram_bucket(waited_ns / waits)] += waits;
}

static bool is_in_same_wait(const struct schedstat *now, const struct schedstat *before)
{
    return before->runnable && now->waits == before->waits && now->running_ns == before->running_ns;
}

/* Takes over `threads`. A thread that is first seen long after its birth counts from now. */
static void merge(struct stats *stats, schedstats *threads, uint64_t read_ns)
{
    struct totals *totals = stats->totals;
    if (read_ns < totals->sampled_ns)
        return;
    size_t next = 0;
    LIST_EACH(now, threads) {
        while (next < stats->threads.count && stats->threads.items[next].thread < now->thread)
            next++;
        const struct schedstat *before =
            next < stats->threads.count ? &stats->threads.items[next] : NULL;
        bool known = before && before->thread == now->thread && before->start_ns == now->start_ns;
        now->runnable_since_ns =
            known && is_in_same_wait(now, before) ? before->runnable_since_ns : read_ns;
        if (known)
            add_progress(totals, now, before);
        else if (now->start_ns + START_SLACK_NS >= totals->sampled_ns)
            add_progress(totals, now, &(struct schedstat){0});
    }
    totals->sampled_ns = read_ns;
    LIST_FREE(&stats->threads);
    stats->threads = *threads;
    *threads = (schedstats){0};
}

/* `throttled_us` is the cgroup's counter. It counts CPUs, not threads, so it is a lower bound. */
static struct times update(struct estimates *estimates, struct stats *stats, schedstats *threads,
                           uint64_t read_ns, double throttled_us)
{
    merge(stats, threads, read_ns);
    struct totals *totals = stats->totals;
    uint64_t *throttled = &totals->state_ns[STATE_THROTTLED];
    if (!isnan(throttled_us)) {
        uint64_t counter = (uint64_t)throttled_us * NS_PER_US + 1; /* 0 stands for no reading */
        if (totals->throttled_base_ns && counter > totals->throttled_base_ns)
            *throttled += counter - totals->throttled_base_ns;
        if (counter > totals->throttled_base_ns)
            totals->throttled_base_ns = counter;
    }

    struct times times = window_times(&stats->window, boot_ns());
    uint64_t waited = totals->waits.sum_ns;
    times.state_ns[STATE_RUNNING] = totals->state_ns[STATE_RUNNING];
    times.state_ns[STATE_THROTTLED] = *throttled < waited ? *throttled : waited;
    times.state_ns[STATE_QUEUE_OTHER] = waited - times.state_ns[STATE_THROTTLED];
    times_keep_rising(&times, totals->shown_ns);

    /* Samples come a window apart, give or take, and a task has only the readings asked of it. */
    uint64_t window_ns = estimates->window_ns;
    if (times.now_ns >= window_latest_ns(&stats->window) + window_ns - window_ns / 20)
        window_roll(&stats->window, &times, &totals->waits);
    times.window_start_ns = window_start_ns(&stats->window);
    return times;
}

static void forget_task(struct estimates *estimates, struct task_stats *task)
{
    HASH_DEL(estimates->tasks, task);
    stats_clear(&task->stats);
    free(task);
}

static struct stats *find_task(struct estimates *estimates, pid_t key, const schedstats *threads)
{
    uint64_t start_ns = UINT64_MAX;
    LIST_EACH(thread, threads)
        start_ns = thread->start_ns < start_ns ? thread->start_ns : start_ns;

    struct task_stats *task;
    HASH_FIND_INT(estimates->tasks, &key, task);
    if (task && task->start_ns == start_ns)
        return &task->stats;
    if (task)
        forget_task(estimates, task);
    bool wanted = threads->count && HASH_COUNT(estimates->tasks) < TASKS_MAX;
    if (!wanted || !(task = calloc(1, sizeof(*task))))
        return NULL;
    task->key = key;
    task->start_ns = task->stats.window.since_ns = start_ns;
    task->stats.totals = &task->totals;
    HASH_ADD_INT(estimates->tasks, key, task);
    if (HASH_WAS_ADDED(task))
        return &task->stats;
    free(task);
    return NULL;
}

void estimate_prune(struct estimates *estimates, bool all)
{
    struct task_stats *task, *following;
    HASH_ITER(hh, estimates->tasks, task, following) {
        if (all || (kill(abs(task->key), 0) < 0 && errno == ESRCH))
            forget_task(estimates, task);
    }
}

static double cpu_percent(const struct stats *stats, const struct times *times)
{
    return times->now_ns < times->window_start_ns + SHORTEST_CPU_SPAN_NS
               ? UNMEASURED
               : window_cpu_percent(&stats->window, times);
}

static void show_blocked(const struct stats *stats, const struct times *times, bool throttling,
                         struct profile *profile)
{
    window_show_times(&stats->window, times, profile);
    for (size_t state = 0; state < STATE_COUNT; state++) {
        if (state != STATE_RUNNING && state != STATE_QUEUE_OTHER &&
            (state != STATE_THROTTLED || !throttling))
            profile->blocked.recent_ms[state] = profile->blocked.total_ms[state] = UNMEASURED;
    }
}

/* The longest that a thread has been seen to be runnable without getting to run. */
static double oldest_wait_ms(const struct stats *stats)
{
    uint64_t read_ns = stats->totals->sampled_ns, oldest_ns = read_ns;
    LIST_EACH(thread, &stats->threads) {
        if (thread->runnable && thread->runnable_since_ns < oldest_ns)
            oldest_ns = thread->runnable_since_ns;
    }
    return (double)(read_ns - oldest_ns) / (double)NS_PER_MS;
}

static double read_throttled_us(const struct target *target, const struct profile *profile)
{
    if (target->kind != SUBJECT_CONTAINER)
        return UNMEASURED;
    struct figures figures = profile->figures;
    if (isnan(figures.of[FIGURE_CPU_THROTTLED_US]))
        cgroup_read_throttling(&target->container->cgroup, &figures);
    return figures.of[FIGURE_CPU_THROTTLED_US];
}

void estimate_fill(struct estimates *estimates, const struct target *target, source_set sources,
                   struct profile *profile)
{
    bool is_task = target->kind == SUBJECT_TASK;
    double *figures = profile->figures.of;
    bool cpu = WANTS(sources, SOURCE_CPU) && (is_task || isnan(figures[FIGURE_CPU_USAGE_US]));
    /* A task's totals die with the worker, so they lose the threads that have gone. */
    if (is_task && WANTS(sources, SOURCE_INFO))
        figures[FIGURE_SINCE] =
            fmax(unix_seconds_at(target->task->start_ns),
                 estimates->table->inherited ? unix_seconds_at(estimates->table->opened_ns) : 0);
    if (!cpu && !WANTS(sources, SOURCE_LATENCY, SOURCE_QUEUE, SOURCE_BLOCKED))
        return;

    uint64_t read_ns = boot_ns();
    CLEANUP(list_free) schedstats threads = {0};
    if (read_target(target, &threads) < 0)
        return;
    if (WANTS(sources, SOURCE_QUEUE))
        figures[FIGURE_QUEUE_SIZE] = count_waiting(&threads, target->kind == SUBJECT_NODE);
    double throttled_us = read_throttled_us(target, profile);

    LOCKED(&estimates->table->lock);
    struct stats *stats = is_task ? find_task(estimates, target->task->pid, &threads)
                                  : stats_of(estimates->table, target->container);
    if (!stats)
        return;
    struct times times = update(estimates, stats, &threads, read_ns, throttled_us);
    if (WANTS(sources, SOURCE_LATENCY)) {
        profile->total_waits = stats->totals->waits;
        if (window_show_waits(&stats->window, times.now_ns, "schedstat", profile) == 0 &&
            cpu_percent(stats, &times) == 0)
            figures[FIGURE_LATENCY] = oldest_wait_ms(stats);
    }
    if (WANTS(sources, SOURCE_BLOCKED))
        show_blocked(stats, &times, stats->totals->throttled_base_ns, profile);
    if (cpu && !isnan(figures[FIGURE_CPU_PERCENT] = cpu_percent(stats, &times)))
        figures[FIGURE_CPU_WINDOW_MS] =
            (double)(times.now_ns - times.window_start_ns) / (double)NS_PER_MS;
}

static void fill_row(struct estimates *estimates, struct process_row *row, bool is_thread)
{
    uint64_t read_ns = boot_ns();
    CLEANUP(list_free) pid_list ids = {0};
    CLEANUP(list_free) schedstats threads = {0};
    bool alone = is_thread || row->threads == 1;
    if ((!alone && process_list_threads(row->pid, &ids) < 0) ||
        read_threads(alone ? &(pid_list){&row->pid, 1, 1} : &ids, &threads) < 0)
        return;

    LOCKED(&estimates->table->lock);
    struct stats *stats = find_task(estimates, is_thread ? -row->pid : row->pid, &threads);
    if (!stats)
        return;
    struct times times = update(estimates, stats, &threads, read_ns, UNMEASURED);
    struct histogram waits = stats->totals->waits;
    row->cpu_percent = cpu_percent(stats, &times);
    row->latency = fmax(0, window_latency_ms(&stats->window, &waits)); /* 0 without any wait */
}

void estimate_fill_rows(struct estimates *estimates, const struct target *target,
                        struct profile *profile)
{
    LIST_EACH(row, &profile->processes)
        fill_row(estimates, row, target->kind == SUBJECT_TASK);
}

void estimate_begin(struct estimates *estimates, const struct container *container)
{
    struct target target = {.kind = container ? SUBJECT_CONTAINER : SUBJECT_NODE,
                            .container = container};
    struct profile unused;
    profile_init(&unused, target.kind);
    estimate_fill(estimates, &target, SOURCES(SOURCE_BLOCKED), &unused);
    profile_free(&unused);

    LOCKED(&estimates->table->lock);
    struct stats *stats = stats_of(estimates->table, container);
    if (!stats || stats->window.since_ns + NS_PER_SECOND > boot_ns() || stats->window.older)
        return;
    struct times times = {.now_ns = boot_ns()};
    memcpy(times.state_ns, stats->totals->shown_ns, sizeof(times.state_ns));
    window_resume(&stats->window, &times, &stats->totals->waits);
}
