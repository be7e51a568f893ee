/* Merges the profiles of a job's containers, or of the cluster's nodes, into one. No I/O. */
#pragma once

#include "profilefs/schema/profile.h"

/* A digest is what merging uses of a member's profile: all that is declared with a `merge`. */
#define DIGEST_ROWS_MAX 32

/* The sources of a digest. The costly ones are left out unless they are asked for. */
source_set digest_sources(bool costly);
/* Without the costly ones, and without the counters, whose size an application decides. */
source_set small_digest_sources(void);

enum member_state {
    MEMBER_RUNNING,
    MEMBER_EXITED,
    MEMBER_DOWN,
    MEMBER_UNLISTED, /* the totals of members that have been dropped */
};

struct member {
    const char *node;
    const char *container; /* "" for a node */
    enum member_state state;
    bool current;    /* its recent figures count, and not only its totals */
    bool superseded; /* it ended before another current one began, so they held nothing at once */
    bool job_is_over;
    bool has_script; /* a Slurm job's batch script runs in it */
    const struct profile *profile;
    double lag_ms; /* in a job: since it ended, or since it was measured if it runs */
};
typedef LIST_OF(struct member) member_list;

/*
 * Fills what `sources` asks for, but for `info`, `uptime` and `history`. Histograms are added, so
 * quantiles are those of the pooled waits. A sum that lacks a current member's part is unmeasured.
 */
int merge_members(const member_list *members, source_set sources, struct profile *merged);

/* The counters alone. They are added to those that `merged` has. */
int merge_counters(const member_list *members, struct profile *merged);

/*
 * Corrects a job's merged CPU use, as its members come and go: each counts for the part of the
 * last window in which it ran.
 */
void merge_recent_cpu(const member_list *members, double window_ms, struct figures *merged);

/* Whether some run, and the freezer has paused all that do. */
bool members_are_frozen(const member_list *members);

/*
 * A member's latency, queue_size, memory_mb or cpu_percent, as it is compared with the others':
 * recent, or over all of its run once the job is over.
 */
double member_figure(const struct member *member, enum figure figure);

/* Parts of merge_members. */
int merge_quantiles(const member_list *members, struct profile *merged);
int merge_slow_members(const member_list *members, struct profile *merged);

/* The nodes that the cluster's totals last covered. It starts as zeroes. */
struct roster {
    uint64_t count, names_hash;
    double shrank; /* seconds since 1970 */
};

/* The totals fall when a node is no longer listed, so `since` then moves to `now`. */
void roster_update(struct roster *roster, const member_list *nodes, double now,
                   struct figures *merged);

/* Copies only what merging uses, into a profile that needs no setting up. */
int digest_copy(const struct profile *profile, struct profile *digest);

/* One node's part in the history of a job. */
struct series {
    double step; /* seconds between rows */
    const history_rows *rows;
};

/* Rows are summed over the nodes. Latency is the highest of theirs, which bounds the pooled one. */
int merge_histories(const struct series *series, size_t count, history_rows *merged);

/* Appends rows on a grid of `step` seconds: the mean of each figure, and the highest latency. */
int history_coarsen(const history_rows *rows, double step, history_rows *coarse);
