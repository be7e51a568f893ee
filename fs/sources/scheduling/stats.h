/* The scheduling statistics that are remembered for each container, for the node and for tasks. */
#pragma once

#include "fs/sources/scheduling/reading.h"
#include "fs/sources/scheduling/window.h"
#include "profilefs/analysis/demand.h"

/* What totals need beside them when they are made of readings. */
struct ledger {
    bool begun;
    struct kernel_sums sums;  /* at the latest reading */
    uint64_t seen_ns;         /* the running time of the threads that were read */
    uint64_t divided_from_ns; /* waits before this may or may not have been throttled */
    uint64_t lost_quota_ns;   /* when a cgroup inside was last found gone with its throttling */
    uint64_t doubtful_ns;     /* the waits that such losses left with no known cause */
    uint64_t in_ring_ns;      /* when a thread was last found waiting in io_uring */
    double owed_ns;           /* throttling that has not been found among the waits yet */
    double behind_others_ns;  /* at least, up to the latest window */
};

/* The reading with which a window began. */
struct mark {
    struct reading reading;
    uint64_t running_ns, seen_ns, doubtful_ns;
};

struct readings {
    struct reading latest;
    struct mark older, newer;
};

/* Totals that lack a thread are shown from a later time on, less what they were then. */
struct fresh_start {
    uint64_t at_ns; /* 0 if there has been none */
    uint64_t state_ns[STATE_COUNT];
    struct histogram waits;
};

/* With the tracer, the totals of cgroup sets that have been freed; without it, all totals. */
struct totals {
    uint64_t serial;                /* its container's */
    uint64_t shown_ns[STATE_COUNT]; /* the highest that a reader has seen */
    uint64_t state_ns[STATE_COUNT];
    uint64_t last_cset;  /* the serial of the latest that was added, so that none is added twice */
    uint64_t sampled_ns; /* without the tracer: when its threads were last read */
    struct ledger ledger;
    struct losses losses;
    struct histogram waits;
    struct fresh_start fresh;
};

/* Time spent waiting for a CPU behind one container. */
struct neighbor_delay {
    uint32_t slot;
    uint64_t serial; /* 0 for the host */
    uint64_t ns[2];  /* in the latest window, and in the one before */
};
typedef LIST_OF(struct neighbor_delay) neighbor_delays;

struct stats {
    enum subject_kind kind;
    uint32_t slot; /* a container's, or a process's in the tracer */
    uint64_t serial;
    uint64_t listed_ns, run_began_ns;
    tenant_id tenant;
    uint16_t account; /* that tenant's, in the tracer */
    char *name;
    struct totals *totals;          /* NULL for a traced process, */
    uint64_t shown_ns[STATE_COUNT]; /* which has this of its own */
    struct window window;
    bool plain; /* when that began, nothing was queued, and its totals had never lacked a thread */
    neighbor_delays neighbors;
    struct demand_log demand;
    struct readings *readings; /* without the tracer */
};

/* Frees what it holds, but not itself. */
void stats_clear(struct stats *stats);

/* Frees one that was allocated, if any, and leaves NULL. */
void stats_free(struct stats **stats);

/* The name of a container that has been removed, but may still be someone's recent neighbour. */
struct old_name {
    uint64_t serial;
    unsigned windows;
    char *name;
};

/* The statistics of the containers and the node. Their totals outlive the worker. */
struct stats_table {
    pthread_mutex_t lock; /* guards the tracer too, and all of this folder but struct exits */
    struct kept_totals *kept;
    uint64_t since_ns;  /* when the totals began */
    uint64_t opened_ns; /* when this worker took them over */
    bool inherited;     /* an earlier worker has added to them */
    struct stats *of[CONTAINER_SLOTS + 1];
    uint32_t slots_used;
    LIST_OF(struct old_name) old_names;
};

/* `epoch` is when the tracer started, or 0. Totals from another epoch are not inherited. */
int stats_start(struct stats_table *table, uint64_t epoch);
void stats_stop(struct stats_table *table);

void stats_add(struct stats_table *table, const struct container *container);
void stats_rename(struct stats_table *table, const struct container *container);
void stats_remove(struct stats_table *table, const struct container *container);

/* Each gives NULL for none. A NULL container stands for the node. */
struct stats *stats_of(const struct stats_table *table, const struct container *container);
struct stats *stats_at(const struct stats_table *table, uint32_t slot, uint64_t serial);

/* A container's name, for as long as it can appear in a recent figure. */
const char *stats_name(const struct stats_table *table, uint32_t slot, uint64_t serial);
void stats_age_old_names(struct stats_table *table);

/* Unlike stats_at, it also finds a container that a new worker has yet to add again. */
struct totals *totals_at(const struct stats_table *table, uint32_t slot, uint64_t serial);

/* Replaces a container's totals, whole or not at all even if the worker is killed. */
void totals_commit(struct stats_table *table, uint32_t slot, const struct totals *changed);
