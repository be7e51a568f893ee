/*
 * The module that tells whether the threads of batch work queue because they are bound to fewer
 * CPUs than it has, as when every rank of an MPI job is pinned to one core.
 */
#include <sched.h>

#include "profilefs/model/module.h"

#define QUEUED_THREADS_MIN 0.3 /* below it, nothing is read */
#define THREADS_MAX 2048
#define CPUS_MAX 8192

struct pinned {
    uint64_t serial, started_ns;
    double threads, cpus; /* when it was last found so */
    double pinned_ms;     /* of queueing */
    double queued_ms;     /* in all the windows that were looked into */
    bool holds;           /* in the latest of those */
};

struct pinning {
    struct pinned *runs; /* by slot */
    struct topology_cache topology;
    pthread_mutex_t lock;
};
extern const struct module pinning_module;

/* Counts the runnable threads, and the CPUs that any of them may use. */
static int count_runnable(const struct cgroup *cgroup, double *threads, double *cpus)
{
    CLEANUP(list_free) pid_list tids = {0};
    if (cgroup_list_threads(cgroup, &tids) < 0 || tids.count > THREADS_MAX)
        return -E2BIG;
    cpu_set_t all[CPUS_MAX / CPU_SETSIZE] = {0}, own[COUNT_OF(all)];
    *threads = 0;
    LIST_EACH(tid, &tids) {
        struct process_stat stat;
        if (process_read_stat(*tid, *tid, &stat) < 0 || stat.state != 'R' ||
            sched_getaffinity(*tid, sizeof(own), own) < 0)
            continue;
        CPU_OR_S(sizeof(all), all, all, own);
        ++*threads;
    }
    *cpus = CPU_COUNT_S(sizeof(all), all);
    return 0;
}

static double cpus_given(struct pinning *state, const struct cgroup *cgroup)
{
    CLEANUP(profile_free) struct profile own;
    profile_init(&own, SUBJECT_CONTAINER);
    if (node_read_processor(&state->topology, &own) == 0)
        cgroup_read_processor(cgroup, &own);
    return fmin(own.figures.of[FIGURE_CPU_COUNT], ceil(own.figures.of[FIGURE_CPU_LIMIT]));
}

static bool is_of(const struct pinned *run, const struct container *container)
{
    return run->serial == container->serial && run->started_ns == container->started_ns;
}

static void on_sampled(struct model *model, const struct change *change)
{
    const struct container *container = change->target->container;
    const struct blocked_times *blocked = &change->profile->blocked;
    double queued_ms = blocked->recent_ms[STATE_QUEUE_SELF], threads, cpus;
    if (!container || !container->batch || !(queued_ms > QUEUED_THREADS_MIN * blocked->window_ms) ||
        count_runnable(&container->cgroup, &threads, &cpus) < 0 || threads < 2)
        return;
    struct pinning *state = model_state(model, &pinning_module);
    bool holds = threads > cpus && cpus < cpus_given(state, &container->cgroup);

    LOCKED(&state->lock);
    struct pinned *run = &state->runs[container->slot];
    if (!is_of(run, container))
        *run = (struct pinned){.serial = container->serial, .started_ns = container->started_ns};
    run->queued_ms += queued_ms;
    if (holds) {
        run->threads = threads;
        run->cpus = cpus;
        run->pinned_ms += queued_ms;
    }
    run->holds = holds;
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    const struct container *container = target->container;
    if (target->kind != SUBJECT_CONTAINER || !container->batch)
        return;
    struct pinning *state = model_state(target->model, &pinning_module);
    LOCKED(&state->lock);
    const struct pinned *run = &state->runs[container->slot];
    if (is_of(run, container) &&
        (container->running ? run->holds : 2 * run->pinned_ms > run->queued_ms)) {
        profile->figures.of[FIGURE_PINNED_THREADS] = run->threads;
        profile->figures.of[FIGURE_PINNED_CPUS] = run->cpus;
    }
}

const struct module pinning_module = {
    .state_size = sizeof(struct pinning),
    .region_name = "pinning",
    .region_size = CONTAINER_SLOTS * sizeof(struct pinned),
    .sources = SOURCE_LIST(SOURCE_PINNING),
    .fill = fill,
    .on[CHANGE_SAMPLED] = on_sampled,
};
