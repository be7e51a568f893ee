#include "fs/model/rest.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

#include "profilefs/base/status.h"
#include "profilefs/model/measure.h"

#define READ_A_WINDOW 100
#define LONGEST_SECONDS 120

/* Of a window. It is counted in the window of the next reading, where it rounds to 0.0%. */
#define EFFORT_SHARE 0.0004

#define CARRIED SOURCES(SOURCE_CPU, SOURCE_THROTTLING, SOURCE_MEMORY, SOURCE_MEMORY_MB, SOURCE_IO)
#define CARRIED_MAX 48

struct rest {
    uint64_t serial, started_ns;
    double effort_ms; /* at the latest reading */
    atomic_bool settled;
    double figures[CARRIED_MAX];
};

struct rests {
    enum figure carried[CARRIED_MAX];
    size_t carried_count;
    unsigned window, period; /* the number of this one, and of those between readings */
    unsigned running, resting;
    struct rest of[CONTAINER_SLOTS];
};

/* Time in the states in which what a cgroup counts can change. */
static double effort_of(const double ms[STATE_COUNT])
{
    return ms[STATE_RUNNING] + ms[STATE_THROTTLED] + ms[STATE_DISK] + ms[STATE_MEMORY];
}

static double effort_max_ms(const struct target *target)
{
    return EFFORT_SHARE * 1e3 * model_settings(target->model)->window_seconds;
}

static bool is_of_run(const struct rest *rest, const struct container *container)
{
    return rest->serial == container->serial && rest->started_ns == container->started_ns;
}

/* False, with nothing to free, if it has stirred. */
static bool carry(const struct rests *rests, const struct rest *rest, struct target *target,
                  source_set sources, struct profile *profile)
{
    measure_fill(target, NO_SOURCES, profile);
    for (size_t i = 0; i < rests->carried_count; i++)
        profile->figures.of[rests->carried[i]] = rest->figures[i];
    source_set measured = CARRIED;
    measure_more(target, sources, &measured, profile);
    if (effort_of(profile->blocked.total_ms) - rest->effort_ms <= effort_max_ms(target))
        return true;
    profile_free(profile);
    return false;
}

/* Writeback and reclaim go on after the work, so two readings must agree. */
static void note_reading(const struct rests *rests, struct rest *rest, const struct target *target,
                         const struct profile *profile)
{
    bool settled = is_of_run(rest, target->container) &&
                   effort_of(profile->blocked.recent_ms) <= effort_max_ms(target);
    for (size_t i = 0; i < rests->carried_count; i++) {
        double figure = profile->figures.of[rests->carried[i]];
        enum source source = figure_fields[rests->carried[i]].source;
        if (source != SOURCE_CPU && source != SOURCE_THROTTLING)
            settled &= figure == rest->figures[i] || (isnan(figure) && isnan(rest->figures[i]));
        rest->figures[i] = figure;
    }
    rest->serial = target->container->serial;
    rest->started_ns = target->container->started_ns;
    rest->effort_ms = effort_of(profile->blocked.total_ms);
    rest->settled = settled;
}

void rest_measure(struct target *target, source_set sources, struct profile *profile)
{
    struct rests *rests = model_state(target->model, &rest_module);
    if (!rests) {
        measure_fill(target, sources, profile);
        return;
    }
    const struct container *container = target->container;
    struct rest *rest = &rests->of[container->slot];
    rests->running++;
    bool its_turn = (rests->window + container->slot) % MAX(rests->period, 1) == 0;
    if (!its_turn && rest->settled && is_of_run(rest, container) &&
        carry(rests, rest, target, sources, profile)) {
        rests->resting++;
        return;
    }
    measure_fill(target, sources, profile);
    note_reading(rests, rest, target, profile);
}

static void on_adjusted(struct model *model, const struct change *change)
{
    struct rests *rests = model_state(model, &rest_module);
    rests->of[change->container->slot].settled = false;
}

static void on_window_ended(struct model *model, const struct change *change)
{
    (void)change;
    struct rests *rests = model_state(model, &rest_module);
    status_set("resting_containers", "%u", rests->resting);
    rests->period = MIN(howmany(rests->running, READ_A_WINDOW),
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
    .on[CHANGE_ADJUSTED] = on_adjusted,
    .on[CHANGE_WINDOW_ENDED] = on_window_ended,
};
