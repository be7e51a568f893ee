/*
 * Reads cgroups, the same on v1, hybrid and v2. It holds no descriptor for any of them, and may be
 * called from any thread. Readers set the figures that they can measure and leave the others.
 */
#pragma once

#include <limits.h>

#include "profilefs/base/tenant.h"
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
    int hugetlb, pids;
    int freezer; /* on v1; the unified hierarchy always has one too */
};
int hierarchies_open(struct hierarchies *hierarchies, struct error *error);
void hierarchies_close(struct hierarchies *hierarchies);

/* One path, in all the hierarchies that have it. */
struct cgroup {
    const struct hierarchies *hierarchies;
    uint32_t present;    /* bit i: it exists in items[i] */
    char path[PATH_MAX]; /* "/a/b" */
};

/* In the hierarchy `index`, and in any. */
bool cgroup_has_children(const struct cgroup *cgroup, int index);
bool cgroup_has_any_child(const struct cgroup *cgroup);

/*
 * The ID of the nearest cgroup above the one with `id` that is `known`, or 0 if that cannot
 * be found out. All that is above a known one must be known.
 */
uint64_t cgroup_nearest_known(const struct hierarchies *hierarchies, unsigned index, uint64_t id,
                              bool (*known)(uint64_t id, void *context), void *context);

/* What the reads of many cgroups in a row have in common. All zeroes at first. */
struct cgroup_cache {
    pthread_mutex_t lock;
    struct cached_ancestry *ancestries[509];
    struct walked {
        uint64_t since_ns;
        tenant_id tenant;
        size_t count;
    } walked[251];
};
void cgroup_cache_free(struct cgroup_cache *cache);

/*
 * One of such reads. Whatever was read of an ancestor after `since_ns` will do, and the walks below
 * a tenant's cgroups share one allowance. NULL, or a `since_ns` of 0, is a read on its own.
 */
struct cgroup_batch {
    struct cgroup_cache *cache;
    uint64_t since_ns;
    tenant_id tenant;
};

/* Each fails if the cgroup has been removed, or if no hierarchy has the controller for it. */
int cgroup_read_cpu(const struct cgroup *cgroup, struct figures *figures);
int cgroup_read_cpu_in(const struct cgroup_batch *batch, const struct cgroup *cgroup,
                       struct figures *figures);
int cgroup_read_throttling(const struct cgroup *cgroup, struct figures *figures); /* own periods */
double cgroup_memory_usage(const struct cgroup *cgroup); /* in bytes, with all cache */
int cgroup_read_memory_mb(const struct cgroup *cgroup, struct figures *figures);
int cgroup_read_memory(const struct cgroup *cgroup, struct figures *figures);
int cgroup_read_memory_in(const struct cgroup_batch *batch, const struct cgroup *cgroup,
                          struct figures *figures);
int cgroup_read_pressure(const struct cgroup *cgroup, struct figures *figures);

/* What a CPU quota has counted. */
struct quota_counts {
    double periods, throttled_periods, throttled_us;
};
struct quota_counts cgroup_read_own_quota(const struct cgroup *cgroup);

/* How long it was throttled, by its own quota or by one above it. Unmeasured before Linux 6.6. */
double cgroup_read_held_us(const struct cgroup *cgroup);

/* The nearest ancestors whose quota has ever been in force. */
struct quotas_above {
    size_t count;
    struct quota_above {
        uint64_t key;
        struct quota_counts counts;
    } items[4];
};

/* -ENODATA, and none, if there is no telling which cgroup governs it. */
int cgroup_read_quotas_above(const struct cgroup_batch *batch, const struct cgroup *cgroup,
                             struct quotas_above *above);

/* Whether the freezer, of v1 or v2, has paused all that is in it. */
bool cgroup_is_frozen(const struct cgroup *cgroup);

/* The same as 1 or 0, or -E2BIG if it has too many cgroups inside to tell. */
int cgroup_is_frozen_in(const struct cgroup_batch *batch, const struct cgroup *cgroup);
bool cgroup_thread_is_frozen(const struct hierarchies *hierarchies, pid_t thread);

/* Narrows what node_read_processor gave to the cgroup's CPU set and quota. */
void cgroup_read_processor(const struct cgroup *cgroup, struct profile *profile);
void cgroup_read_processor_in(const struct cgroup_batch *batch, const struct cgroup *cgroup,
                              struct profile *profile);

/*
 * Members of it and of its descendants, in any hierarchy that has it; sorted, each once. -E2BIG if
 * the descendants are too many.
 */
int cgroup_list_processes(const struct cgroup *cgroup, pid_list *pids);
int cgroup_list_threads(const struct cgroup *cgroup, pid_list *tids);

/* One of those processes, at less cost, or 0. */
pid_t cgroup_any_process(const struct cgroup *cgroup);

/* Whether a thread is in or below it in a v1 hierarchy: 1, 0 or -E2BIG. */
int cgroup_holds_v1_thread(const struct cgroup *cgroup);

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
