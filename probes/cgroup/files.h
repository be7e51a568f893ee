/* A cgroup's files in one hierarchy. `index` is into hierarchies.items, or -1. */
#pragma once

#include "probes/proc/sysroot.h"
#include "profilefs/probes/cgroup.h"

bool cgroup_is_in(const struct cgroup *cgroup, int index);
bool cgroup_is_unified(const struct cgroup *cgroup, int index);

/* Each gives -ENODATA if the hierarchy lacks the cgroup. A record that fails is left empty. */
int cgroup_read_record(const struct cgroup *cgroup, int index, const char *file,
                       struct record *record);
int cgroup_read_buffer(const struct cgroup *cgroup, int index, const char *file,
                       struct buffer *buffer);

/* A descriptor of its directory, or one of the same errors. */
int cgroup_open(const struct cgroup *cgroup, int index, int flags);

/* The first word of a file, or UNMEASURED. */
double cgroup_read_number(const struct cgroup *cgroup, int index, const char *file);

/* The counts in the text of a cpu.stat. */
struct quota_counts parse_quota_counts(struct slice text);

/* Cheaper than an assignment, which copies all PATH_MAX bytes. */
void cgroup_copy(struct cgroup *copy, const struct cgroup *cgroup);

/* A thread in it or below it: 0 if there is none, or -E2BIG. */
pid_t cgroup_any_thread(const struct cgroup_batch *batch, const struct cgroup *cgroup);

/*
 * Where the hierarchy lacks this cgroup, the limits are those of wherever its processes are. False
 * if there is no such hierarchy, or no telling where they are.
 */
bool cgroup_find_governing(const struct cgroup_batch *batch, const struct cgroup *cgroup, int index,
                           struct cgroup *governing);

/* Moves up to its parent; false at the root. */
bool cgroup_ascend(struct cgroup *cgroup);

/*
 * Visits its directory and each one below. A result other than 0 ends the walk, and is returned.
 * Each directory below takes one from `*allowance`, and the result is -E2BIG if that is too small.
 */
typedef int directory_visitor(int directory, void *context);
int cgroup_walk_within(const struct cgroup *cgroup, int index, size_t *allowance,
                       directory_visitor *visit, void *context);

/* A tenth of a second's worth, and more directories than one tenant has containers. */
#define WALK_ALLOWANCE 16384
int cgroup_walk(const struct cgroup *cgroup, int index, directory_visitor *visit, void *context);

/* For a walk that ends at the first thread, in a batch. */
#define SEARCH_ALLOWANCE 2048

/* In a batch, all of a tenant's walks together have `allowance`. */
int cgroup_walk_in(const struct cgroup_batch *batch, size_t allowance, const struct cgroup *cgroup,
                   int index, directory_visitor *visit, void *context);

/* What the cgroups on a path say together. */
union ancestry {
    struct quotas_above quotas;
    struct {
        double max, high;
    } memory;
    struct {
        double cpus, period_us;
    } quota;
    bool flushed;
};

/* Adds what one cgroup says to what those above it do. */
typedef void ancestry_reader(const struct cgroup *level, union ancestry *ancestry);

/* Reads each cgroup above it, outermost first, into an `ancestry` that says nothing yet. */
void cgroup_read_ancestry(const struct cgroup_batch *batch, const struct cgroup *cgroup,
                          ancestry_reader *read, union ancestry *ancestry);
