/* The module that gives recent CPU use, from the CPU time at the ends of windows. */
#include "profilefs/model/module.h"

/* The kernel charges a running thread once a tick, so a shorter span would be far off. */
#define SHORTEST_SPAN_NS (100 * NS_PER_MS)

/* A reading of the CPU time used so far. */
struct mark {
    uint64_t at_ns; /* 0 if there is none */
    double usage_us;
};

struct cpu_marks {
    uint64_t serial, started_ns;
    struct mark older, newer;
};

struct cpu_meter {
    struct cpu_marks *kept; /* the node's, then one for each slot */
    pthread_mutex_t lock;
    _Atomic uint64_t latest_begin_ns;
    struct cgroup_cache cache;
};
extern const struct module cpu_percent_module;

/* Here and below, no container means the node. */
static struct cpu_marks *marks_of(struct cpu_meter *meter, const struct container *container)
{
    return &meter->kept[container ? container->slot + 1 : 0];
}

static bool belong_to(const struct cpu_marks *marks, const struct container *container)
{
    return !container ||
           (marks->serial == container->serial && marks->started_ns == container->started_ns);
}

static struct mark read_mark(struct cpu_meter *meter, const struct container *container,
                             uint64_t batch_ns, struct figures *figures)
{
    if (container)
        cgroup_read_cpu_in(&(struct cgroup_batch){&meter->cache, batch_ns, container->tenant},
                           &container->cgroup, figures);
    else
        node_read_cpu(figures);
    double usage = figures->of[FIGURE_CPU_USAGE_US];
    return (struct mark){isnan(usage) ? 0 : boot_ns(), usage};
}

static void on_started(struct model *model, const struct change *change)
{
    struct cpu_meter *meter = model_state(model, &cpu_percent_module);
    const struct container *container = change->container;
    struct figures figures;
    figures_clear(&figures);
    struct mark mark = read_mark(meter, container, 0, &figures);

    LOCKED(&meter->lock);
    struct cpu_marks *marks = marks_of(meter, container);
    if (belong_to(marks, container) && marks->older.at_ns)
        return;
    marks->older = marks->newer = mark;
    marks->started_ns = container ? container->started_ns : 0;
    marks->serial = container ? container->serial : 0;
    meter->latest_begin_ns = boot_ns();
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    on_started(model, &(struct change){.container = NULL});
    return 0;
}

/* So that the first read finds a cpu_percent for whatever was already running. */
static void ready(struct model *model)
{
    const struct cpu_meter *meter = model_state(model, &cpu_percent_module);
    if (model_is_fresh(model))
        sleep_until_boot_ns(meter->latest_begin_ns + SHORTEST_SPAN_NS);
}

static void on_sampled(struct model *model, const struct change *change)
{
    struct cpu_meter *meter = model_state(model, &cpu_percent_module);
    const struct target *target = change->target;
    struct mark mark = {target->now_ns, change->profile->figures.of[FIGURE_CPU_USAGE_US]};
    LOCKED(&meter->lock);
    struct cpu_marks *marks = marks_of(meter, target->container);
    if (!belong_to(marks, target->container) || isnan(mark.usage_us))
        return;
    marks->older = marks->newer.at_ns ? marks->newer : mark;
    marks->newer = mark;
}

static struct mark base_of(struct cpu_meter *meter, const struct container *container)
{
    LOCKED(&meter->lock);
    const struct cpu_marks *marks = marks_of(meter, container);
    return belong_to(marks, container) ? marks->older : (struct mark){0};
}

/* Reads cpu_stat too. For a run that has just begun it waits a moment, unless in a batch. */
static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    if (target->kind == SUBJECT_TASK)
        return;
    struct figures *figures = &profile->figures;
    const struct container *container = target->container;
    bool running = !container || container->running;
    struct cpu_meter *meter = model_state(target->model, &cpu_percent_module);
    struct mark base = base_of(meter, container);
    if (running && !target->batch_ns && base.at_ns + SHORTEST_SPAN_NS > target->now_ns &&
        may_wait())
        sleep_until_boot_ns(base.at_ns + SHORTEST_SPAN_NS);
    struct mark now = read_mark(meter, container, target->batch_ns, figures);
    if (!now.at_ns)
        return;

    /* An empty container is not sampled, and has used nothing since it emptied. */
    uint64_t window_ns = model_settings(target->model)->window_seconds * NS_PER_SECOND;
    if (!running && (!container->ended_ns || container->ended_ns + window_ns < now.at_ns))
        base = (struct mark){now.at_ns - window_ns, now.usage_us};

    uint64_t span_ns = now.at_ns - base.at_ns;
    if (!base.at_ns || now.usage_us < base.usage_us || span_ns < (running ? SHORTEST_SPAN_NS : 1))
        return;
    figures->of[FIGURE_CPU_PERCENT] = (now.usage_us - base.usage_us) * 1e5 / (double)span_ns;
    figures->of[FIGURE_CPU_WINDOW_MS] = (double)span_ns / (double)NS_PER_MS;
}

static void stop(struct model *model)
{
    struct cpu_meter *meter = model_state(model, &cpu_percent_module);
    cgroup_cache_free(&meter->cache);
}

const struct module cpu_percent_module = {
    .state_size = sizeof(struct cpu_meter),
    .region_name = "cpu_marks",
    .region_size = (CONTAINER_SLOTS + 1) * sizeof(struct cpu_marks),
    .start = start,
    .ready = ready,
    .stop = stop,
    .sources = SOURCE_LIST(SOURCE_CPU),
    .fill = fill,
    .on[CHANGE_STARTED] = on_started,
    .on[CHANGE_SAMPLED] = on_sampled,
};
