#include "fs/record/history/meter.h"

#include <stdatomic.h>

#include "profilefs/model/measure.h"
#include "profilefs/model/run_totals.h"
#include "profilefs/probes/proc.h"

static struct memory_level level_of(const struct figures *figures)
{
    double working_set = figures->of[FIGURE_MEMORY_WORKING_SET_BYTES];
    return (struct memory_level){working_set, figures->of[FIGURE_MEMORY_USAGE_BYTES] - working_set};
}

static double take_peak(struct meter *meter, struct peaks *peaks, const struct container *container,
                        bool resting, struct memory_level now)
{
    struct memory_level then = meter->memory;
    meter->memory = now;
    if (!peaks)
        return UNMEASURED;
    if (!container)
        return peaks_take_node(peaks, then, now);
    meter->peak_key = meter->peak_key ?: peaks_key(&container->cgroup);
    if (resting && peaks_was_untouched(peaks, meter->peak_key))
        return fmax(then.working_set, now.working_set);
    return peaks_take(peaks, meter->peak_key, then, now);
}

struct earlier_use meter_earlier_use(struct model *model, const struct container *container)
{
    bool new_cgroup = container && !container->found_running && container->base == BASE_ZERO;
    if (new_cgroup)
        return (struct earlier_use){0};

    CLEANUP(profile_free) struct profile profile;
    measure_fill(&(struct target){model, container ? SUBJECT_CONTAINER : SUBJECT_NODE, container,
                                  .reader = TENANT_ROOT},
                 SOURCES(SOURCE_IO), &profile);
    if (container)
        cgroup_read_cpu(&container->cgroup, &profile.figures);
    else
        node_read_cpu(&profile.figures);
    const double *of = profile.figures.of;
    struct earlier_use use = {of[FIGURE_CPU_USAGE_US] / 1e3, of[FIGURE_IO_READ_BYTES],
                              of[FIGURE_IO_WRITE_BYTES]};
    if (!container || container->found_running)
        return use;
    profile_narrow_to_run(model, container, &profile);
    use.cpu_ms = fmax(0, use.cpu_ms - of[FIGURE_CPU_USAGE_US] / 1e3);
    use.read_bytes -= of[FIGURE_IO_READ_BYTES];
    use.write_bytes -= of[FIGURE_IO_WRITE_BYTES];
    return use;
}

/* The scheduler's totals are zero when a container is listed, but the kernel's may not be. */
static void read_first(struct meter *meter, struct peaks *peaks, const struct container *container)
{
    meter->peak_key = container && peaks ? peaks_key(&container->cgroup) : 0;
    if (!container || container->found_running)
        meter->read_ns = boot_ns();
    else if (meter->cpu_ms == 0)
        return;

    struct figures figures;
    figures_clear(&figures);
    if (container)
        cgroup_read_memory_mb(&container->cgroup, &figures);
    else
        node_read_memory(&figures);
    take_peak(meter, peaks, container, false, level_of(&figures));
}

void meter_begin(struct meter *meter, struct peaks *peaks, const struct container *container,
                 uint64_t row_ns, const struct earlier_use *earlier)
{
    uint64_t serial = container ? container->serial : NODE_SERIAL;
    uint64_t started_ns = container ? container->started_ns : 0;
    if (meter->serial == serial && meter->started_ns == started_ns)
        return;

    if (meter->serial == serial) {
        meter->read_ns = row_ns;
    } else {
        *meter = (struct meter){.read_ns = row_ns,
                                .cpu_ms = earlier->cpu_ms,
                                .amounts = {[AMOUNT_READ_BYTES] = earlier->read_bytes,
                                            [AMOUNT_WRITE_BYTES] = earlier->write_bytes}};
        read_first(meter, peaks, container);
    }
    meter->row_ns = row_ns;
    meter->running = true;
    atomic_signal_fence(memory_order_seq_cst);
    meter->started_ns = started_ns;
    meter->serial = serial;
}

/* Totals fall when they begin anew, as when BPF is turned on or off. */
static double advance(double *last, double total)
{
    double rise = total - *last;
    *last = total;
    return rise >= 0 ? rise : UNMEASURED;
}

static double read_cpu_ms(struct meter *meter, const struct profile *profile, bool ended)
{
    /* Without the kernel's split by mode the total is the tracer's, and the two do not compare. */
    const double *figures = profile->figures.of;
    double own_ms =
        isnan(figures[FIGURE_CPU_USER_US]) ? UNMEASURED : figures[FIGURE_CPU_USAGE_US] / 1e3;
    if (ended && own_ms < meter->cpu_ms) /* a window ended after the run's end was measured */
        own_ms = meter->cpu_ms;
    own_ms = advance(&meter->cpu_ms, own_ms);
    double traced_ms = advance(&meter->traced_cpu_ms, profile->blocked.total_ms[STATE_RUNNING]);
    return isnan(own_ms) ? traced_ms : own_ms;
}

/* Only the tracer has the waits in progress. */
static double total_queued_ms(const struct profile *profile)
{
    const double *ms = profile->blocked.total_ms;
    double traced_ms = ms[STATE_QUEUE_SELF] + ms[STATE_QUEUE_OTHER] + ms[STATE_THROTTLED];
    if (!isnan(traced_ms) || !profile->measured[TABLE_WAITS])
        return traced_ms;
    return (double)profile->total_waits.sum_ns / NS_PER_MS;
}

static void read_waits(struct meter *meter, const struct profile *profile, struct use *use)
{
    const double *figures = profile->figures.of;
    bool known = profile->measured[TABLE_WAITS] && !isnan(figures[FIGURE_LATENCY]);
    for (size_t i = 0; profile->measured[TABLE_WAITS] && i < HISTOGRAM_BUCKETS; i++) {
        uint32_t count = (uint32_t)profile->total_waits.counts[i], rise = count - meter->waits[i];
        known &= rise <= INT32_MAX;
        use->waits.counts[i] = rise;
        meter->waits[i] = count;
    }
    use->waits.coarse = profile->total_waits.coarse;

    /* A shorter wait in progress is left to the row in which it ends. */
    double oldest_ms = figures[FIGURE_LATENCY_COUNT] == 0 ? figures[FIGURE_LATENCY] : 0;
    bool throughout = oldest_ms >= age_ms(use->from_ns, use->to_ns);
    use->waiting_ms = !known ? UNMEASURED : throughout ? oldest_ms : 0;
}

static void read_amounts(struct meter *meter, const struct profile *profile, struct use *use)
{
    static const enum figure totals[AMOUNT_STATE_MS] = {
        FIGURE_RESPONSE_TOTAL_COUNT, FIGURE_IO_READ_BYTES, FIGURE_IO_WRITE_BYTES};
    for (size_t i = 0; i < COUNT_OF(totals); i++)
        use->amounts[i] = advance(&meter->amounts[i], profile->figures.of[totals[i]]);

    /* A poll joins a total when it ends, with its part in earlier rows. Recent times lack that. */
    const struct blocked_times *times = &profile->blocked;
    double windows = age_ms(use->from_ns, use->to_ns) / times->window_ms;
    double *last_ms = &meter->amounts[AMOUNT_STATE_MS], *ms = &use->amounts[AMOUNT_STATE_MS];
    for (size_t state = 0; state < STATE_COUNT; state++) {
        double most_ms = times->recent_ms[state] * fmax(windows, 1);
        ms[state] = advance(&last_ms[state], times->total_ms[state]);
        if (ms[state] > most_ms)
            ms[state] = most_ms;
    }
    double polling_ms = times->recent_ms[STATE_POLLING];
    ms[STATE_POLLING] = polling_ms > 0 ? polling_ms * windows : polling_ms;
}

void meter_read(struct meter *meter, struct peaks *peaks, const struct container *container,
                bool resting, const struct profile *profile, uint64_t now_ns, struct use *use)
{
    bool was_torn = meter->torn;
    meter->torn = true;
    atomic_signal_fence(memory_order_seq_cst);

    struct memory_level memory = level_of(&profile->figures);
    *use = (struct use){
        .from_ns = meter->read_ns, .to_ns = now_ns, .memory_bytes = memory.working_set};
    use->cpu_ms = read_cpu_ms(meter, profile, container && !container->running);
    use->queued_ms = advance(&meter->queued_ms, total_queued_ms(profile));
    use->peak_bytes = take_peak(meter, peaks, container, resting, memory);
    read_waits(meter, profile, use);
    read_amounts(meter, profile, use);
    /* At a run's end the recent ones may reach into the row before. */
    bool served =
        use->amounts[AMOUNT_REQUESTS] > 0 || profile->figures.of[FIGURE_RESPONSE_OPEN] > 0;
    use->response_ms = served ? profile->figures.of[FIGURE_RESPONSE_TIME] : UNMEASURED;
    meter->read_ns = now_ns;
    if (was_torn) {
        use->cpu_ms = use->queued_ms = use->peak_bytes = use->waiting_ms = UNMEASURED;
        for (size_t i = 0; i < AMOUNT_COUNT; i++)
            use->amounts[i] = UNMEASURED;
    }

    atomic_signal_fence(memory_order_seq_cst);
    meter->torn = false;
}
