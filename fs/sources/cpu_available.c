/* The module that gives `cpu_available`. */
#include "profilefs/model/measure.h"
#include "profilefs/probes/cpu_load.h"
#include "profilefs/sources/throttling.h"

/* A CPU of which others take no more is free, and a quota that is so nearly whole is. */
#define NEARLY_FREE 0.25
#define NEARLY_WHOLE 0.01

/* A quota above it that runs out in more of the periods has nothing left over. */
#define MOSTLY_SPENT 0.5

struct cpu_available {
    pthread_mutex_t lock;
    ticks_by_cpu older, newer; /* when the last two windows began */
};
extern const struct module cpu_available_module;

static void begin_window(struct model *model, const struct change *change)
{
    (void)change;
    struct cpu_available *state = model_state(model, &cpu_available_module);
    ticks_by_cpu ticks = {0};
    node_read_ticks(&ticks);
    LOCKED(&state->lock);
    LIST_FREE(&state->older);
    state->older = state->newer;
    state->newer = ticks;
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    begin_window(model, NULL);
    begin_window(model, NULL);
    return 0;
}

static void stop(struct model *model)
{
    struct cpu_available *state = model_state(model, &cpu_available_module);
    LIST_FREE(&state->older);
    LIST_FREE(&state->newer);
}

/* How many of its CPUs anyone has recently kept busy. */
static double busy_cpus(struct model *model, const struct profile *profile)
{
    struct cpu_available *state = model_state(model, &cpu_available_module);
    CLEANUP(list_free) cpu_numbers cpus = {0};
    CLEANUP(list_free) ticks_by_cpu now = {0};
    if (cpus_in(profile->texts[TEXT_CPUS_ALLOWED], &cpus) < 0 || node_read_ticks(&now) < 0)
        return UNMEASURED;
    LOCKED(&state->lock);
    double busy = 0;
    LIST_EACH(cpu, &cpus)
        busy += cpu_busy_share(&now, &state->older, *cpu);
    return busy;
}

static double used_cpus(const struct profile *profile)
{
    return fmax(0, profile->figures.of[FIGURE_CPU_PERCENT] / 100);
}

/* Others under a quota above it use some of that. */
static double quota_left(const struct target *target, const struct profile *profile)
{
    const double *figures = profile->figures.of;
    double left = figures[FIGURE_CPU_LIMIT] + NEARLY_WHOLE;
    if (!isfinite(left))
        return NO_LIMIT;

    struct container outer = {.parent_slot = target->container->parent_slot};
    struct target above = *target;
    above.container = &outer;
    for (unsigned depth = 0; depth < CONTAINER_DEPTH_MAX && outer.parent_slot != NO_SLOT &&
                             container_by_slot(target->model, outer.parent_slot, &outer) == 0;
         depth++) {
        CLEANUP(profile_free) struct profile all;
        measure_fill(&above, SOURCES(SOURCE_CPU, SOURCE_PROCESSOR), &all);
        double others = used_cpus(&all) - used_cpus(profile);
        if (others > NEARLY_FREE)
            left = fmin(left, all.figures.of[FIGURE_CPU_LIMIT] - others + NEARLY_FREE);
    }

    /* The cgroup that has the quota need not be listed. */
    double window_us = model_settings(target->model)->window_seconds * 1e6;
    double spent_us = throttling_above(target->model, target->container).throttled_periods *
                      figures[FIGURE_CPU_PERIOD_US];
    return spent_us > MOSTLY_SPENT * window_us ? fmin(left, used_cpus(profile) + NEARLY_FREE)
                                               : left;
}

static source_set needs(struct model *model, enum subject_kind kind, source_set sources)
{
    (void)model;
    return WANTS(sources, SOURCE_CPU_AVAILABLE) &&
                   (kind == SUBJECT_CONTAINER || kind == SUBJECT_NODE)
               ? SOURCES(SOURCE_CPU, SOURCE_PROCESSOR)
               : NO_SOURCES;
}

/* To a newcomer on the node, all that runs there is a neighbour. */
static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    const struct container *container = target->container;
    if (target->kind == SUBJECT_TASK)
        return;
    double busy = busy_cpus(target->model, profile);
    double others = container ? fmax(0, busy - used_cpus(profile)) : busy;
    double cpus = profile->figures.of[FIGURE_CPU_COUNT] - others + NEARLY_FREE;
    if (isnan(busy) || isnan(cpus))
        return;
    if (container)
        cpus = fmin(cpus, quota_left(target, profile));
    profile->figures.of[FIGURE_CPU_AVAILABLE] = fmax(1, floor(cpus));
}

const struct module cpu_available_module = {
    .state_size = sizeof(struct cpu_available),
    .start = start,
    .stop = stop,
    .needs = needs,
    .sources = SOURCE_LIST(SOURCE_CPU_AVAILABLE),
    .fill = fill,
    .on[CHANGE_WINDOW_ENDING] = begin_window,
};
