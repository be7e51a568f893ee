#include "profilefs/model/rest.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

#include "profilefs/base/status.h"
#include "profilefs/model/measure.h"

#define GLANCES_A_WINDOW 100
#define LONGEST_SECONDS 120 /* between two glances */
#define GLANCES_A_READING 15

/* Of a window. It is counted in the window of the next reading, where it rounds to 0.0%. */
#define EFFORT_SHARE 0.0004

#define CARRIED SOURCES(SOURCE_CPU, SOURCE_THROTTLING, SOURCE_MEMORY, SOURCE_MEMORY_MB, SOURCE_IO)
#define CARRIED_MAX 48

struct rest {
    uint64_t serial, started_ns;
    double effort_ms, read_effort_ms; /* at the last sample, and when its CPU time was last read */
    double waits_ms;
    unsigned glance_due;
    atomic_bool settled, stirred;
    double figures[CARRIED_MAX];
};

struct rests {
    enum figure carried[CARRIED_MAX];
    size_t carried_count;
    unsigned window;
    atomic_uint period; /* the windows between glances; with 1, nothing rests */
    unsigned running, resting;
    struct rest of[CONTAINER_SLOTS];
};

static double waits_of(const double ms[STATE_COUNT])
{
    return ms[STATE_THROTTLED] + ms[STATE_DISK] + fmax(ms[STATE_MEMORY], 0);
}

/* Time in the states in which what a cgroup counts can change. */
static double effort_of(const double ms[STATE_COUNT])
{
    return ms[STATE_RUNNING] + waits_of(ms);
}

static double effort_max_ms(const struct target *target)
{
    return EFFORT_SHARE * 1e3 * model_settings(target->model)->window_seconds;
}

static bool is_of_run(const struct rest *rest, const struct container *container)
{
    return rest->serial == container->serial && rest->started_ns == container->started_ns;
}

static bool is_same(double figure, double earlier)
{
    return figure == earlier || (isnan(figure) && isnan(earlier));
}

static void keep_figures(const struct rests *rests, struct rest *rest,
                         const struct profile *profile)
{
    for (size_t i = 0; i < rests->carried_count; i++)
        rest->figures[i] = profile->figures.of[rests->carried[i]];
    rest->read_effort_ms = rest->effort_ms = effort_of(profile->blocked.total_ms);
}

/* Reads one file in place of a dozen. False if its memory has changed. */
static bool glance(const struct rests *rests, struct rest *rest, const struct target *target,
                   const struct profile *profile)
{
    rest->glance_due = rests->window + rests->period;
    return is_same(cgroup_memory_usage(&target->container->cgroup),
                   profile->figures.of[FIGURE_MEMORY_USAGE_BYTES]);
}

static void read_cpu(const struct rests *rests, struct rest *rest, const struct target *target,
                     struct profile *profile)
{
    profile->figures.of[FIGURE_CPU_USAGE_US] = UNMEASURED; /* the tracer fills a gap */
    measure_more(target, SOURCES(SOURCE_CPU), &(source_set){0}, profile);
    keep_figures(rests, rest, profile);
}

/* False, with nothing to free, if it has stirred. */
static bool carry(const struct rests *rests, struct rest *rest, struct target *target,
                  source_set sources, struct profile *profile)
{
    measure_fill(target, NO_SOURCES, profile);
    for (size_t i = 0; i < rests->carried_count; i++)
        profile->figures.of[rests->carried[i]] = rest->figures[i];
    source_set measured = CARRIED;
    struct target resting = *target;
    resting.resting = true;
    measure_more(&resting, sources, &measured, profile);

    const double *ms = profile->blocked.total_ms;
    double effort_ms = effort_of(ms), most_ms = effort_max_ms(target);
    bool still = effort_ms - rest->effort_ms <= most_ms && waits_of(ms) == rest->waits_ms;
    bool worked = effort_ms - rest->read_effort_ms > most_ms;
    bool due = rests->window >= rest->glance_due || worked;
    rest->effort_ms = effort_ms;
    if (!still || (due && !glance(rests, rest, target, profile))) {
        profile_free(profile);
        return false;
    }
    if (worked)
        read_cpu(rests, rest, target, profile);
    return true;
}

/* Writeback and reclaim go on after the work, so two readings must agree. */
static void note_reading(const struct rests *rests, struct rest *rest, const struct target *target,
                         const struct profile *profile)
{
    const struct container *container = target->container;
    bool settled = is_of_run(rest, container) &&
                   effort_of(profile->blocked.recent_ms) <= effort_max_ms(target);
    for (size_t i = 0; i < rests->carried_count; i++) {
        enum source source = figure_fields[rests->carried[i]].source;
        if (source != SOURCE_CPU && source != SOURCE_THROTTLING)
            settled &= is_same(profile->figures.of[rests->carried[i]], rest->figures[i]);
    }
    keep_figures(rests, rest, profile);
    rest->serial = container->serial;
    rest->started_ns = container->started_ns;
    rest->waits_ms = waits_of(profile->blocked.total_ms);
    rest->glance_due = rests->window + 1 + container->slot % MAX(rests->period, 1);
    rest->settled = settled;
}

bool rest_measure(struct target *target, source_set sources, struct profile *profile)
{
    struct rests *rests = model_state(target->model, &rest_module);
    if (!rests) {
        measure_fill(target, sources, profile);
        return false;
    }
    const struct container *container = target->container;
    struct rest *rest = &rests->of[container->slot];
    rests->running++;
    bool its_turn = rests->period <= 1 ||
                    (rests->window + container->slot) % (GLANCES_A_READING * rests->period) == 0;
    bool stirred = rest->stirred && atomic_exchange(&rest->stirred, false);
    if (!its_turn && !stirred && rest->settled && is_of_run(rest, container) &&
        carry(rests, rest, target, sources, profile)) {
        rests->resting++;
        return true;
    }
    measure_fill(target, sources, profile);
    note_reading(rests, rest, target, profile);
    if (stirred)
        rest->settled = false;
    return rest_is_resting(target->model, container);
}

bool rest_is_resting(struct model *model, const struct container *container)
{
    const struct rests *rests = model_state(model, &rest_module);
    return rests && rests->period > 1 && rests->of[container->slot].settled &&
           !rests->of[container->slot].stirred;
}

void rest_stir(struct model *model, uint32_t slot)
{
    struct rests *rests = model_state(model, &rest_module);
    if (rests)
        rests->of[slot].stirred = true;
}

static void on_stirred(struct model *model, const struct change *change)
{
    rest_stir(model, change->container->slot);
}

static void on_window_ended(struct model *model, const struct change *change)
{
    (void)change;
    struct rests *rests = model_state(model, &rest_module);
    status_set("resting_containers", "%u", rests->resting);
    rests->period = MIN(howmany(rests->running, GLANCES_A_WINDOW),
                        LONGEST_SECONDS / model_settings(model)->window_seconds);
    rests->running = rests->resting = 0;
    rests->window++;
}

static int start(struct model *model, struct error *error)
{
    struct rests *rests = model_state(model, &rest_module);
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
        if (!WANTS(CARRIED, figure_fields[figure].source))
            continue;
        if (rests->carried_count == CARRIED_MAX)
            return error_set(error, -E2BIG, "a cgroup has more than %d figures", CARRIED_MAX);
        rests->carried[rests->carried_count++] = figure;
    }
    status_set("resting_containers", "0");
    return 0;
}

const struct module rest_module = {
    .state_size = sizeof(struct rests),
    .start = start,
    .on[CHANGE_STARTED] = on_stirred,
    .on[CHANGE_ADJUSTED] = on_stirred,
    .on[CHANGE_WINDOW_ENDED] = on_window_ended,
};
