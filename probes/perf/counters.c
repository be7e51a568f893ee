/* Opens, reads and scales perf counters. */
#include "probes/perf/counters.h"

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

/* On a CPU with two kinds of core, a thread on the small ones is counted only in passing. */
#define LEAST_RUNNING_SHARE 0.05

static const struct {
    uint64_t config;
    enum figure figure;
} events[EVENT_COUNT] = {
    [EVENT_TASK_CLOCK] = {PERF_COUNT_SW_TASK_CLOCK, FIGURE_PERF_TASK_CLOCK_MS},
    [EVENT_PAGE_FAULTS] = {PERF_COUNT_SW_PAGE_FAULTS, FIGURE_PERF_PAGE_FAULTS},
    [EVENT_CONTEXT_SWITCHES] = {PERF_COUNT_SW_CONTEXT_SWITCHES, FIGURE_PERF_CONTEXT_SWITCHES},
    [EVENT_CPU_MIGRATIONS] = {PERF_COUNT_SW_CPU_MIGRATIONS, FIGURE_PERF_CPU_MIGRATIONS},
    [EVENT_CYCLES] = {PERF_COUNT_HW_CPU_CYCLES, FIGURE_PERF_CYCLES},
    [EVENT_INSTRUCTIONS] = {PERF_COUNT_HW_INSTRUCTIONS, FIGURE_PERF_INSTRUCTIONS},
    [EVENT_CACHE_REFERENCES] = {PERF_COUNT_HW_CACHE_REFERENCES, FIGURE_PERF_CACHE_REFERENCES},
    [EVENT_CACHE_MISSES] = {PERF_COUNT_HW_CACHE_MISSES, FIGURE_PERF_CACHE_MISSES},
    [EVENT_BRANCHES] = {PERF_COUNT_HW_BRANCH_INSTRUCTIONS, FIGURE_PERF_BRANCHES},
    [EVENT_BRANCH_MISSES] = {PERF_COUNT_HW_BRANCH_MISSES, FIGURE_PERF_BRANCH_MISSES},
};

static double growth(uint64_t earlier, uint64_t later)
{
    return later > earlier ? (double)(later - earlier) : 0;
}

void perf_sum_add(struct perf_sum *sum, struct perf_reading earlier, struct perf_reading later)
{
    double enabled = growth(earlier.enabled_ns, later.enabled_ns);
    double running = growth(earlier.running_ns, later.running_ns);
    sum->present = true;
    sum->running_ns += running;
    if (running > 0) {
        sum->count += growth(earlier.value, later.value) * fmax(enabled / running, 1);
        sum->observed_ns += enabled;
    } else {
        sum->unobserved_ns += enabled;
    }
}

static double estimate(const struct perf_sum *sum)
{
    if (!sum->present || sum->broken ||
        sum->running_ns < LEAST_RUNNING_SHARE * (sum->observed_ns + sum->unobserved_ns))
        return UNMEASURED;
    return round(sum->unobserved_ns > 0 ? sum->count * (1 + sum->unobserved_ns / sum->observed_ns)
                                        : sum->count);
}

void perf_set_figures(const struct perf_sum sums[EVENT_COUNT], uint64_t span_ns,
                      struct figures *figures)
{
    double *of = figures->of;
    for (enum perf_event event = 0; event < EVENT_COUNT; event++)
        of[events[event].figure] = estimate(&sums[event]);
    of[FIGURE_PERF_TASK_CLOCK_MS] /= NS_PER_MS;
    of[FIGURE_PERF_WINDOW_MS] = (double)span_ns / NS_PER_MS;
    of[FIGURE_PERF_IPC] = of[FIGURE_PERF_CYCLES] > 0
                              ? of[FIGURE_PERF_INSTRUCTIONS] / of[FIGURE_PERF_CYCLES]
                              : UNMEASURED;
}

int counter_open(const struct placement *placement, int place, enum perf_event event)
{
    bool on_cpu = placement->kind == ON_CPUS;
    struct perf_event_attr attributes = {
        .type = event < EVENT_CYCLES ? PERF_TYPE_SOFTWARE : PERF_TYPE_HARDWARE,
        .size = sizeof(attributes),
        .config = events[event].config,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
        .inherit = !on_cpu,
        .inherit_thread = placement->kind == ON_THREADS,
        .exclude_kernel = placement->user_only,
    };
    unsigned long flags = PERF_FLAG_FD_CLOEXEC;
    if (on_cpu && placement->cgroup_fd >= 0)
        flags |= PERF_FLAG_PID_CGROUP;
    long fd = syscall(SYS_perf_event_open, &attributes, on_cpu ? placement->cgroup_fd : place,
                      on_cpu ? place : -1, -1, flags);
    return fd < 0 ? -errno : (int)fd;
}

static bool read_counter(const struct counter *counter, struct perf_reading *reading)
{
    return read(counter->fd, reading, sizeof(*reading)) == sizeof(*reading);
}

void counters_close(struct counters *counters)
{
    LIST_EACH(counter, &counters->open)
        close_fd(&counter->fd);
    LIST_FREE(&counters->open);
}

/* A hardware event that some CPU refuses is left out, since part of a count would be wrong. */
static int open_at(struct counters *counters, const struct placement *placement, int place)
{
    for (enum perf_event event = 0; event < EVENT_COUNT; event++) {
        if (!(placement->events >> event & 1))
            continue;
        int fd = counter_open(placement, place, event);
        if (fd == -ESRCH)
            return 0;
        if (fd < 0 && event < EVENT_CYCLES)
            return fd;
        if (fd < 0) {
            counters->marks[0].carried[event].broken = true;
            counters->marks[1].carried[event].broken = true;
            continue;
        }
        if (LIST_APPEND(&counters->open, (struct counter){.fd = fd, .event = event}) < 0) {
            close(fd);
            return -ENOMEM;
        }
    }
    return 0;
}

int counters_open(struct counters *counters, const struct placement *placement)
{
    LIST_EACH(place, &placement->places) {
        int result = open_at(counters, placement, *place);
        if (result < 0)
            return result;
    }

    /* Opening takes a while, so they all start from a reading that is taken afterwards. */
    LIST_EACH(counter, &counters->open) {
        read_counter(counter, &counter->marks[0]);
        counter->marks[1] = counter->marks[0];
    }
    counters->marks[0].at_ns = counters->marks[1].at_ns = boot_ns();
    return counters->open.count > 0 ? 0 : -ENODATA;
}

/* Gives the marks as they would be if every counter were closed now. */
static void settle(const struct counters *counters, struct mark marks[MARK_COUNT])
{
    uint64_t now = boot_ns();
    for (size_t i = 0; i < MARK_COUNT; i++) {
        marks[i] = counters->marks[i];
        marks[i].carried_ns += now - marks[i].at_ns;
        marks[i].at_ns = now;
    }
    LIST_EACH(counter, &counters->open) {
        struct perf_reading reading;
        bool readable = read_counter(counter, &reading);
        for (size_t i = 0; i < MARK_COUNT; i++) {
            if (readable)
                perf_sum_add(&marks[i].carried[counter->event], counter->marks[i], reading);
            else
                marks[i].carried[counter->event].broken = true;
        }
    }
}

void counters_read(struct counters *counters, struct figures *figures)
{
    struct mark marks[MARK_COUNT];
    settle(counters, marks);
    perf_set_figures(marks[0].carried, marks[0].carried_ns, figures);
}

void counters_advance(struct counters *counters)
{
    counters->marks[0] = counters->marks[1];
    counters->marks[1] = (struct mark){.at_ns = boot_ns()};
    for (enum perf_event event = 0; event < EVENT_COUNT; event++)
        counters->marks[1].carried[event].broken = counters->marks[0].carried[event].broken;
    LIST_EACH(counter, &counters->open) {
        counter->marks[0] = counter->marks[1];
        read_counter(counter, &counter->marks[1]);
    }
}

void counters_suspend(struct counters *counters)
{
    settle(counters, counters->marks);
    counters_close(counters);
}
