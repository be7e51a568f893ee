/*
 * Reads cgroups, the same on v1, hybrid and v2. It holds no descriptor for any of them, and may be
 * called from any thread. Readers set the figures that they can measure and leave the others.
 */
#pragma once

#include <limits.h>

#include "profilefs/schema/profile.h"

#define HIERARCHY_MAX 16

struct hierarchy {
    int id; /* as in /proc/PID/cgroup; 0 is the unified one */
    int fd; /* its root directory */
    char mount[256];
    char controllers[128]; /* as in /proc/PID/cgroup */
};

/* Each mounted hierarchy once; the unified one, if any, is first. */
struct hierarchies {
    unsigned count;
    struct hierarchy items[HIERARCHY_MAX];
    /* Where each controller is: an index into `items`, or -1. */
    int unified, cpu, cpuacct, cpuset, memory, io, perf_event;
};
int hierarchies_open(struct hierarchies *hierarchies, struct error *error);
void hierarchies_close(struct hierarchies *hierarchies);

/* One path, in all the hierarchies that have it. */
struct cgroup {
    const struct hierarchies *hierarchies;
    uint32_t present;    /* bit i: it exists in items[i] */
    char path[PATH_MAX]; /* "/a/b" */
};

/* Each fails if the cgroup has been removed, or if no hierarchy has the controller for it. */
int cgroup_read_cpu(const struct cgroup *cgroup, struct figures *figures);
int cgroup_read_throttling(const struct cgroup *cgroup, struct figures *figures);
int cgroup_read_memory_mb(const struct cgroup *cgroup, struct figures *figures);
int cgroup_read_memory(const struct cgroup *cgroup, struct figures *figures);
int cgroup_read_io(const struct cgroup *cgroup, struct figures *figures);
int cgroup_read_pressure(const struct cgroup *cgroup, struct figures *figures);

/* Whether cgroup v1 counts the I/O of every disk, as last checked. All zeroes at first. */
struct blkio_coverage {
    pthread_mutex_t lock;
    uint64_t checked_ns;
    bool complete;
};

/* After cgroup_read_io: makes zeroes unmeasured if v1 may simply not be counting. */
void blkio_drop_uncounted(struct blkio_coverage *coverage, const struct hierarchies *hierarchies,
                          struct figures *figures);

/* Narrows what node_read_processor gave to the cgroup's CPU set and quota. */
void cgroup_read_processor(const struct cgroup *cgroup, struct profile *profile);

/* Members of it and of its descendants, in any hierarchy that has it; sorted, each once. */
int cgroup_list_processes(const struct cgroup *cgroup, pid_list *pids);
int cgroup_list_threads(const struct cgroup *cgroup, pid_list *tids);

/* One of those processes, at less cost, or 0. */
pid_t cgroup_any_process(const struct cgroup *cgroup);

/* A process. Its start tells it from a later one with the same PID. */
struct occupant {
    pid_t pid;
    uint64_t start_ns;
};

/* Its oldest process, and (optional) how many have no parent inside. -ESRCH if it is empty. */
int cgroup_oldest_process(const struct cgroup *cgroup, struct occupant *oldest, size_t *roots);
bool occupant_is_alive(const struct occupant *occupant);

/* Calls `visit` with a thread's path in each hierarchy, by index into `items`. */
typedef void cgroup_visitor(unsigned hierarchy, const char *path, void *context);
int cgroup_of_thread(const struct hierarchies *hierarchies, pid_t thread, cgroup_visitor *visit,
                     void *context);

/* The cgroup that a thread is in, in the one hierarchy `index`. */
bool cgroup_find_by_thread(const struct hierarchies *hierarchies, int index, pid_t thread,
                           struct cgroup *cgroup);
