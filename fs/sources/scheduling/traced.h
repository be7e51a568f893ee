/* The figures of containers, tasks and the node, from the tracer. */
#pragma once

#include "fs/sources/scheduling/cgroup_sets.h"
#include "profilefs/base/pace.h"

/* A thread's CPU time when the last two windows began. */
struct thread_window {
    uint64_t born_ns;
    struct cpu_reading {
        uint64_t at_ns, running_ns;
    } older, newer;
};

/* A use of a CPU, on its way to a container's log. */
struct held_use {
    struct cpu_use use;
    uint64_t serial;
    uint32_t slot;
};

struct traced {
    struct tracer *tracer;
    struct stats_table *table;
    struct csets csets;
    struct stats *processes[PROCESS_SLOTS];
    struct thread_window threads[THREAD_SLOTS];
    uint64_t collected_ns, collect_due_ns;
    uint64_t blamed_ns; /* the last collection that took blame too */
    LIST_OF(struct held_use) uses;
    uint64_t dealt_ns; /* the logs have all that was collected until then */
    struct pace counting;
    bool sees_memory;
};

/* These three take the table's lock. False if the tracer has had no room for the subject. */
bool traced_fill(struct traced *traced, const struct target *target, source_set sources,
                 struct profile *profile);

/* The recent figures of the profile's processes, or of a task's threads. */
void traced_fill_rows(struct traced *traced, const struct target *target, struct profile *profile);

/* Ends a window; with `resuming`, it begins a new worker's first one instead. */
void traced_roll(struct traced *traced, bool resuming);

/* These five need the lock. Adds the tracer's blame and ended polls to their subjects' stats. */
void traced_collect(struct traced *traced);

/* As much of that as keeps the tracer's logs from filling, when `collect_due_ns` has come. */
void traced_make_room(struct traced *traced);

/* Appends a container's demand since the last call: all of it if its run has ended. */
int traced_take_demand(struct traced *traced, const struct container *container,
                       demand_steps *steps);

/* Brings what the tenants hold of the tracer's maps up to date, but only so often. */
void traced_count_shares(struct traced *traced);
void traced_stop(struct traced *traced);
