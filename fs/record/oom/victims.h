/*
 * Enters each kill once in the node's ledger, and in those of the containers that held the victim.
 * The node's count says how many there were, the trace or else the log says who and where, and the
 * containers' counts say where the rest were.
 */
#pragma once

#include "fs/record/oom/ledgers.h"
#include "profilefs/base/pace.h"

struct victim {
    struct oom_kill kill;
    double count; /* 1, or any number for those of which nothing is known */
    bool traced, logged;
    bool timeless; /* it was counted while no worker ran */
    bool repeated; /* a second kill of one process: the kernel counts it, but it gets no row */
    bool noted;    /* among the events */
    uint64_t tried_generation; /* 1 more than the containers' when its holders were looked for */

    /* If its cgroup is unknown: the newest container whose count has been searched for it. */
    uint64_t searched_serial;

    /* By path, since a container that restarts may come back while it is remembered. */
    unsigned holder_count;
    uint64_t holders[CONTAINER_DEPTH_MAX];
    uint64_t innermost_serial; /* of those, or 0 */
    size_t innermost_length;   /* of its path */
};

struct victims {
    struct ledgers ledgers;
    struct oom_trace *trace; /* optional, as is the log */
    struct oom_log log;

    /* They are remembered for a while, as a container may be listed only after its kill. */
    LIST_OF(struct victim) recent;
    uint64_t generation; /* of the containers, at the last update */
    double last_watched; /* at most when an earlier worker last looked, in seconds since 1970 */
    bool caught_up;      /* with what happened before this worker */
    bool search_due;     /* a search of the counts was put off, or kills went on all through it */
    bool save_due;
    struct pace searches, saves;
};

/*
 * Once it returns, every kill so far is entered, but that a flood of them puts off the search for
 * those of no known cgroup, and the saving. The first call must know all the containers.
 */
void victims_update(struct victims *victims);

/* Stores the ledgers, and with them an event for each victim that has had none. */
void victims_save(struct victims *victims);

/* Before that call, for a container whose run ended while no worker ran, and that may be gone. */
void victims_update_ended(struct victims *victims, const struct container *container);
