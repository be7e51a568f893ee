/* How threads were scheduled: from the tracer if it loads, else estimated from procfs. */
#include "profilefs/sources/scheduling.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "fs/sources/scheduling/busiest.h"
#include "fs/sources/scheduling/estimate.h"
#include "fs/sources/scheduling/exits.h"
#include "profilefs/base/status.h"

struct scheduling {
    atomic_bool tracing; /* cleared under the table's lock */
    bool estimating;
    struct stats_table table;
    struct estimates estimates;
    struct exits exits;
    struct traced traced;
};

static struct scheduling *state_of(struct model *model)
{
    return model_state(model, &scheduling_module);
}

static void report_status(struct model *model)
{
    struct scheduling *state = state_of(model);
    struct tracer_usage usage;
    {
        LOCKED(&state->table.lock);
        if (!state->tracing)
            return;
        tracer_read_usage(state->traced.tracer, &usage);
    }
    status_set("bpf_map_bytes", "%" PRIu64, usage.map_bytes);
    status_set("bpf_threads", "%" PRIu64, usage.traced[POOL_THREADS]);
    status_set("bpf_processes", "%" PRIu64, usage.traced[POOL_PROCESSES]);
    status_set("bpf_cgroups", "%" PRIu64, usage.traced[POOL_CSETS]);
    status_set("bpf_dropped_threads", "%" PRIu64, usage.drops[DROP_THREADS]);
    status_set("bpf_dropped_processes", "%" PRIu64, usage.drops[DROP_PROCESSES]);
    status_set("bpf_dropped_cgroups", "%" PRIu64, usage.drops[DROP_CSETS]);
    status_set("bpf_dropped_exits", "%" PRIu64, usage.drops[DROP_EXITS]);
    status_set("bpf_dropped_neighbors", "%" PRIu64, usage.drops[DROP_BLAME]);
    status_set("bpf_dropped_polls", "%" PRIu64, usage.drops[DROP_POLLS]);
    status_set("bpf_dropped_turns", "%" PRIu64, usage.uses_dropped);
    status_set("bpf_late_events", "%" PRIu64, usage.late_events);
}

/* NULL, with the reason in `status`, if there is to be none. */
static struct tracer *open_tracer(struct model *model)
{
    struct tracer *tracer = NULL;
    struct error why = {"turned off by no-bpf"};
    if (!model_settings(model)->no_bpf &&
        tracer_open(&tracer, model_hierarchies(model), &why) == 0) {
        status_set("bpf", "on");
    } else {
        tracer_discard();
        status_set("bpf", "off: %s", why.text);
    }
    return tracer;
}

static void stop(struct model *model)
{
    struct scheduling *state = state_of(model);
    exits_stop(&state->exits);

    LOCKED(&state->table.lock);
    state->tracing = false;
    estimate_prune(&state->estimates, true);
    if (state->traced.tracer)
        traced_stop(&state->traced);
    stats_stop(&state->table);
}

static int start(struct model *model, struct error *error)
{
    struct scheduling *state = state_of(model);
    struct traced *traced = &state->traced;
    struct tracer *tracer = traced->tracer = traced->csets.tracer = open_tracer(model);
    traced->table = traced->csets.table = state->estimates.table = &state->table;
    traced->csets.model = state->estimates.model = model;
    state->exits.traced = traced;
    traced->sees_memory = node_read_pressure(&(struct figures){0}) == 0;
    state->estimates.window_ns = model_settings(model)->window_seconds * NS_PER_SECOND;
    status_set("psi",
               traced->sees_memory ? "on" : "off: memory stalls count as disk; boot with psi=1");
    state->estimating = schedstat_is_available();
    status_set("latency_source", "%s",
               tracer ? "bpf"
               : state->estimating
                   ? "schedstat"
                   : "none: the kernel has no /proc/PID/schedstat (CONFIG_SCHED_INFO)");

    int result = stats_start(&state->table, tracer ? tracer_started_ns(tracer) : 0);
    if (result == 0 && tracer)
        result = csets_start(&traced->csets);
    if (result < 0) {
        stop(model);
        return error_set(error, result, "cannot map the scheduling totals: %s", strerror(-result));
    }
    state->tracing = tracer != NULL;
    return 0;
}

static void ready(struct model *model)
{
    struct scheduling *state = state_of(model);
    if (!state->tracing) {
        if (state->estimating)
            estimate_begin(&state->estimates, NULL);
        return;
    }
    {
        LOCKED(&state->table.lock);
        csets_ready(&state->traced.csets);
    }
    if (state->table.inherited)
        traced_roll(&state->traced, true);
    int result = exits_start(&state->exits);
    if (result < 0)
        status_set("bpf", "on, but exits are not followed: %s", strerror(-result));
}

/* When the totals began, or began again after a thread had found no room. */
static uint64_t totals_since_ns(struct stats_table *table, const struct target *target)
{
    if (target->kind == SUBJECT_TASK)
        return table->since_ns;
    LOCKED(&table->lock);
    const struct stats *stats = stats_of(table, target->container);
    return stats && stats->totals->fresh.at_ns ? stats->totals->fresh.at_ns : table->since_ns;
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    struct scheduling *state = state_of(target->model);

    /* Totals begin later than the mount if BPF has been turned on or off since. */
    double *since = &profile->figures.of[FIGURE_SINCE];
    uint64_t since_ns = WANTS(sources, SOURCE_INFO) ? totals_since_ns(&state->table, target) : 0;
    if (since_ns > model_since_ns(target->model))
        *since = fmax(*since, unix_seconds_at(since_ns));

    /* Past the tracer's limits only a task is estimated: a container's totals have one source. */
    bool traced = state->tracing && traced_fill(&state->traced, target, sources, profile);
    if (!traced && state->estimating &&
        (!state->tracing || (target->kind == SUBJECT_TASK && target->task->state != 'Z')))
        estimate_fill(&state->estimates, target, sources, profile);
    else if (traced && target->kind == SUBJECT_NODE && WANTS(sources, SOURCE_QUEUE) &&
             isnan(profile->figures.of[FIGURE_QUEUE_SIZE]))
        estimate_node_queue(target, profile);

    if (WANTS(sources, SOURCE_PROCESSES, SOURCE_BUSIEST) && state->tracing)
        traced_fill_rows(&state->traced, target, profile);
    else if (WANTS(sources, SOURCE_PROCESSES, SOURCE_BUSIEST) && state->estimating)
        estimate_fill_rows(&state->estimates, target, profile);
}

static void end_window(struct model *model, const struct change *change)
{
    (void)change;
    struct scheduling *state = state_of(model);
    {
        LOCKED(&state->table.lock);
        estimate_prune(&state->estimates, false);
        stats_age_old_names(&state->table);
    }
    if (state->tracing)
        traced_roll(&state->traced, false);
}

static void update_table(struct model *model, const struct change *change)
{
    struct stats_table *table = &state_of(model)->table;
    LOCKED(&table->lock);
    if (change->kind == CHANGE_ADDED)
        stats_add(table, change->container);
    else if (change->kind == CHANGE_RENAMED)
        stats_rename(table, change->container);
    else
        stats_remove(table, change->container);
}

static uint64_t entered(struct model *model, const struct container *container)
{
    struct scheduling *state = state_of(model);
    if (!state->traced.csets.ready)
        return 0;
    LOCKED(&state->table.lock);
    csets_refresh(&state->traced.csets, false);
    const struct stats *stats = stats_of(&state->table, container);
    return stats ? csets_entered_ns(&state->traced.csets, stats, container->ended_ns) : 0;
}

static bool vacated(struct model *model, const struct container *container, struct vacancy *vacancy)
{
    struct scheduling *state = state_of(model);
    if (!state->traced.csets.ready)
        return false;
    LOCKED(&state->table.lock);
    csets_refresh(&state->traced.csets, false);
    const struct stats *stats = stats_of(&state->table, container);
    return stats && csets_vacancy(&state->traced.csets, stats, container->started_ns, vacancy);
}

static void begin_run(struct model *model, const struct change *change)
{
    struct scheduling *state = state_of(model);
    if (!state->tracing && state->estimating)
        estimate_begin(&state->estimates, change->container);
    if (!state->traced.csets.ready)
        return;

    /* Old cgroup sets are resolved again only if one of them may lie in this container. */
    bool may_be_old = cgroup_has_any_child(&change->container->cgroup);
    LOCKED(&state->table.lock);
    csets_refresh(&state->traced.csets, may_be_old);
    struct stats *stats = stats_of(&state->table, change->container);
    if (stats)
        stats->run_began_ns = boot_ns();
    if (stats && !csets_hold_threads(&state->traced.csets, stats))
        csets_refresh(&state->traced.csets, true);
}

static void end_run(struct model *model, const struct change *change)
{
    (void)change;
    scheduling_flush(model);
}

/* Who delayed one run says nothing of the next. */
static void forget_neighbors(struct model *model, const struct change *change)
{
    struct stats_table *table = &state_of(model)->table;
    LOCKED(&table->lock);
    struct stats *stats = stats_of(table, change->container);
    if (stats)
        LIST_FREE(&stats->neighbors);
}

const struct module scheduling_module = {
    .state_size = sizeof(struct scheduling),
    .start = start,
    .ready = ready,
    .stop = stop,
    .status = report_status,
    .sources = SOURCE_LIST(SOURCE_INFO, SOURCE_CPU, SOURCE_LATENCY, SOURCE_QUEUE, SOURCE_BLOCKED,
                           SOURCE_NEIGHBORS, SOURCE_PROCESSES, SOURCE_BUSIEST, SOURCE_PRESSURE),
    .fill = fill,
    .entered = entered,
    .vacated = vacated,
    .on[CHANGE_ADDED] = update_table,
    .on[CHANGE_STARTED] = begin_run,
    .on[CHANGE_RENAMED] = update_table,
    .on[CHANGE_ENDING] = end_run,
    .on[CHANGE_ENDED] = forget_neighbors,
    .on[CHANGE_REMOVED] = update_table,
    .on[CHANGE_WINDOW_ENDING] = end_window,
};

/* NULL without BPF, or in a model without this module. Its callers stop before this one does. */
static struct traced *traced_of(struct model *model)
{
    struct scheduling *state = state_of(model);
    return state && state->tracing ? &state->traced : NULL;
}

uint64_t scheduling_tracer_started_ns(struct model *model)
{
    struct traced *traced = traced_of(model);
    return traced ? tracer_started_ns(traced->tracer) : 0;
}

bool scheduling_sees_memory(struct model *model)
{
    return state_of(model)->traced.sees_memory;
}

int scheduling_cset_holders(struct model *model, uint32_t slot, uint64_t serial,
                            struct holders *holders)
{
    holders->count = 0;
    struct traced *traced = traced_of(model);
    if (!traced)
        return -ENOTSUP;
    LOCKED(&traced->table->lock);
    const struct holders *found = cset_holders(&traced->csets, slot, serial);
    if (!found || !found->count) {
        csets_refresh(&traced->csets, false);
        found = cset_holders(&traced->csets, slot, serial);
    }
    if (found && !found->count && cset_is_new(&traced->csets, slot, boot_ns()))
        return -EAGAIN;
    if (!found && !(found = cset_past_holders(&traced->csets, serial)))
        return -ENOENT;
    *holders = *found;
    return 0;
}

int scheduling_find_process(struct model *model, pid_t pid, struct process_place *place)
{
    struct traced *traced = traced_of(model);
    if (!traced)
        return -ENOTSUP;
    LOCKED(&traced->table->lock);
    struct process_info info;
    place->slot = tracer_find(traced->tracer, POOL_PROCESSES, pid);
    if (tracer_process(traced->tracer, place->slot, &info) < 0)
        return -ESRCH;
    place->serial = info.serial;
    return 0;
}

int scheduling_flush(struct model *model)
{
    if (!traced_of(model))
        return -ENOTSUP;
    exits_flush(&state_of(model)->exits);
    return 0;
}

int scheduling_check_exits(struct model *model, const struct container *container,
                           uint64_t since_ns)
{
    struct traced *traced = traced_of(model);
    if (!traced)
        return -ENOTSUP;
    LOCKED(&traced->table->lock);
    const struct stats *stats = stats_of(traced->table, container);
    return stats && csets_losses(&traced->csets, stats).at_ns[LOSS_EXITS] <= since_ns ? 0
                                                                                      : -ENODATA;
}

int scheduling_find_parent(struct model *model, pid_t pid, struct process_place *place)
{
    struct traced *traced = traced_of(model);
    if (!traced)
        return -ENOTSUP;
    LOCKED(&traced->table->lock);
    struct process_info info;
    place->slot = tracer_find(traced->tracer, POOL_PROCESSES, pid);
    if (tracer_process(traced->tracer, place->slot, &info) < 0 || info.lost_children)
        return -ENODATA;
    place->serial = info.serial;
    return 0;
}

static int add_live_process(struct tracer *tracer, uint32_t slot, bool only_tagged,
                            process_records *processes)
{
    struct process_info info, afterwards;
    if (tracer_process(tracer, slot, &info) < 0 || (only_tagged && !info.identity.tag))
        return 0;
    struct times times = {.now_ns = boot_ns()};
    tracer_process_times(tracer, slot, &times);
    if (tracer_process(tracer, slot, &afterwards) < 0 || afterwards.serial != info.serial)
        return 0;
    struct process_record record = process_record_of(&info.identity, times.now_ns);
    memcpy(record.state_ns, times.state_ns, sizeof(record.state_ns));
    record.busiest_ns = times.busiest_ns;
    record.requeued_ns = times.requeued_ns;
    record.awake_ns = times.awake_ns;
    return LIST_APPEND(processes, record);
}

int scheduling_live_processes(struct model *model, const struct container *container,
                              process_records *processes)
{
    struct traced *traced = traced_of(model);
    if (!traced)
        return -ENOTSUP;
    LOCKED(&traced->table->lock);
    csets_refresh(&traced->csets, false);
    const struct stats *stats = stats_of(traced->table, container);
    CLEANUP(list_free) pid_list slots = {0};
    int result = stats ? csets_processes(&traced->csets, stats, &slots) : -ENOENT;
    for (size_t i = 0; result == 0 && i < slots.count; i++)
        result = add_live_process(traced->tracer, (uint32_t)slots.items[i], false, processes);
    return result;
}

int scheduling_take_demand(struct model *model, const struct container *container,
                           demand_steps *steps)
{
    struct traced *traced = traced_of(model);
    if (!traced)
        return -ENOTSUP;
    LOCKED(&traced->table->lock);
    return traced_take_demand(traced, container, steps);
}

int scheduling_busiest(struct model *model, const struct container *container, size_t most,
                       pid_list *pids)
{
    struct traced *traced = traced_of(model);
    return traced ? busiest_list(traced, container, most, pids) : -ENOTSUP;
}

int scheduling_tagged_processes(struct model *model, process_records *processes)
{
    struct traced *traced = traced_of(model);
    if (!traced)
        return -ENOTSUP;
    LOCKED(&traced->table->lock);
    int result = 0;
    for (uint32_t slot = 0;
         result == 0 && (slot = tracer_next(traced->tracer, POOL_PROCESSES, slot));)
        result = add_live_process(traced->tracer, slot, true, processes);
    return result;
}

int scheduling_tagged_waits(struct model *model, const struct process_record *process,
                            struct histogram *waits)
{
    struct traced *traced = traced_of(model);
    if (!traced)
        return -ENOTSUP;
    if (process->ended)
        return tracer_exited_waits(traced->tracer, process->pid, process->start_ns, waits);
    LOCKED(&traced->table->lock);
    uint32_t slot = tracer_find(traced->tracer, POOL_PROCESSES, process->pid);
    if (slot)
        tracer_waits(traced->tracer, POOL_PROCESSES, slot, waits);
    return slot ? 0 : -ESRCH;
}

int scheduling_thread_times(struct model *model, pid_t thread, uint64_t state_ns[STATE_COUNT])
{
    struct traced *traced = traced_of(model);
    if (!traced)
        return -ENOTSUP;
    LOCKED(&traced->table->lock);
    struct times times = {.now_ns = boot_ns()};
    uint32_t slot = tracer_find(traced->tracer, POOL_THREADS, thread);
    if (!tracer_thread_times(traced->tracer, slot, &times))
        return tracer_exited_times(traced->tracer, thread, state_ns);
    memcpy(state_ns, times.state_ns, sizeof(times.state_ns));
    return 0;
}

bool scheduling_listens(struct model *model, pid_t thread)
{
    struct traced *traced = traced_of(model);
    if (!traced)
        return false;
    LOCKED(&traced->table->lock);
    return tracer_thread_listens(traced->tracer, tracer_find(traced->tracer, POOL_THREADS, thread));
}

int scheduling_tag_thread(struct model *model, pid_t thread, uint64_t tag, uint64_t *previous)
{
    struct traced *traced = traced_of(model);
    if (!traced)
        return -ENOTSUP;
    LOCKED(&traced->table->lock);
    uint32_t slot = tracer_find(traced->tracer, POOL_THREADS, thread);
    if (!slot)
        return -ESRCH;
    uint64_t replaced = tracer_tag_thread(traced->tracer, slot, tag);
    if (previous)
        *previous = replaced;
    return 0;
}
