/* The module that gives `expected_begin_time`. */
#include "profilefs/analysis/begin_time.h"

#include <sys/utsname.h>
#include <time.h>

#include "profilefs/model/measure.h"
#include "profilefs/probes/cpu_load.h"
#include "profilefs/sources/throttling.h"

/* A container that queues less has no rival, or is none. */
#define LEAST_QUEUED 0.05

/* How many containers queued for each CPU in a window. */
typedef LIST_OF(double) rivals_by_cpu;

struct begin_time {
    struct scheduler scheduler;
    rivals_by_cpu counting; /* only on the thread that ends windows */

    pthread_mutex_t lock;
    rivals_by_cpu rivals;
    ticks_by_cpu older, newer;
};
extern const struct module begin_time_module;

static int start(struct model *model, struct error *error)
{
    (void)error;
    struct begin_time *state = model_state(model, &begin_time_module);
    struct utsname kernel;
    unsigned major = 0;
    unsigned minor = 0;
    bool known = uname(&kernel) == 0 && sscanf(kernel.release, "%u.%u", &major, &minor) == 2;
    state->scheduler.by_deadline = !known || major > 6 || (major == 6 && minor >= 6);

    /* The coarse clocks advance once a tick. */
    struct timespec tick = {.tv_nsec = 4 * NS_PER_MS};
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    state->scheduler.tick_ms = (double)tick.tv_nsec / NS_PER_MS;
    node_read_ticks(&state->older);
    node_read_ticks(&state->newer);
    return 0;
}

static void stop(struct model *model)
{
    struct begin_time *state = model_state(model, &begin_time_module);
    LIST_FREE(&state->counting);
    LIST_FREE(&state->rivals);
    LIST_FREE(&state->older);
    LIST_FREE(&state->newer);
}

/* The scheduler shares a CPU among cgroups first, so a container is one rival however it threads.
 */
static void on_sampled(struct model *model, const struct change *change)
{
    struct begin_time *state = model_state(model, &begin_time_module);
    const struct container *container = change->target->container;
    double queued = threads_queued(change->profile);
    if (!container || container->parent_slot != NO_SLOT || !(queued > LEAST_QUEUED))
        return;

    CLEANUP(profile_free) struct profile processor;
    CLEANUP(list_free) cpu_numbers cpus = {0};
    profile_init(&processor, SUBJECT_CONTAINER);
    measure_more(change->target, SOURCES(SOURCE_PROCESSOR), &NO_SOURCES, &processor);
    cpus_in(processor.texts[TEXT_CPUS_ALLOWED], &cpus);
    double presence =
        fmin(1, (fmax(0, threads_running(change->profile)) + queued) / (double)cpus.count);
    LIST_EACH(cpu, &cpus) {
        while (state->counting.count <= *cpu) {
            if (!LIST_ADD(&state->counting))
                return;
        }
        state->counting.items[*cpu] += presence;
    }
}

static void on_window_ended(struct model *model, const struct change *change)
{
    (void)change;
    struct begin_time *state = model_state(model, &begin_time_module);
    ticks_by_cpu ticks = {0};
    node_read_ticks(&ticks);

    LOCKED(&state->lock);
    LIST_FREE(&state->older);
    LIST_FREE(&state->rivals);
    state->older = state->newer;
    state->newer = ticks;
    state->rivals = state->counting;
    state->counting = (rivals_by_cpu){0};
}

static void look_at_cpus(struct begin_time *state, const struct profile *profile,
                         struct surroundings *around)
{
    CLEANUP(list_free) cpu_numbers cpus = {0};
    CLEANUP(list_free) ticks_by_cpu now = {0};
    if (cpus_in(profile->texts[TEXT_CPUS_ALLOWED], &cpus) < 0 || node_read_ticks(&now) < 0)
        return;

    LOCKED(&state->lock);
    double own_share = threads_running(profile) / (double)cpus.count;
    around->all_busy = 1;
    around->rivals = UNMEASURED;
    LIST_EACH(cpu, &cpus) {
        around->all_busy *= fmin(1, fmax(0, cpu_busy_share(&now, &state->older, *cpu) - own_share));
        around->rivals =
            fmin(around->rivals, *cpu < state->rivals.count ? state->rivals.items[*cpu] : 0);
    }
}

static void look_at_quotas(const struct target *target, const struct profile *profile,
                           struct surroundings *around)
{
    struct quota_counts above = throttling_above(target->model, target->container);
    if (above.throttled_periods <= 0)
        return;
    double window_us = model_settings(target->model)->window_seconds * 1e6;
    around->exhausted =
        fmin(1, above.throttled_periods * profile->figures.of[FIGURE_CPU_PERIOD_US] / window_us);
    around->throttled_us_a_period = above.throttled_us / above.throttled_periods;
}

static source_set needs(struct model *model, enum subject_kind kind, source_set sources)
{
    (void)model;
    bool wanted =
        WANTS(sources, SOURCE_BEGIN_TIME) && (kind == SUBJECT_CONTAINER || kind == SUBJECT_NODE);
    return wanted
               ? SOURCES(SOURCE_QUEUE, SOURCE_BLOCKED, SOURCE_LATENCY, SOURCE_CPU, SOURCE_PROCESSOR)
               : NO_SOURCES;
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    struct begin_time *state = model_state(target->model, &begin_time_module);
    struct surroundings around = {0};
    if (target->kind == SUBJECT_CONTAINER) {
        look_at_cpus(state, profile, &around);
        look_at_quotas(target, profile, &around);
    }
    if (target->kind != SUBJECT_TASK)
        profile->figures.of[FIGURE_EXPECTED_BEGIN_TIME] =
            begin_time_ms(profile, &around, &state->scheduler);
}

const struct module begin_time_module = {
    .state_size = sizeof(struct begin_time),
    .start = start,
    .stop = stop,
    .needs = needs,
    .sources = SOURCE_LIST(SOURCE_BEGIN_TIME),
    .fill = fill,
    .on[CHANGE_SAMPLED] = on_sampled,
    .on[CHANGE_WINDOW_ENDED] = on_window_ended,
};
