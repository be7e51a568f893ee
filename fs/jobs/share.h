/* One node's part in one run of a job: what it sends to others, and keeps in its store. */
#pragma once

#include "fs/jobs/account.h"
#include "profilefs/cluster/messages.h"

#define KEPT_RUNS 32 /* of each job on each node */
#define SHARE_HISTORY_ROWS 90

struct share_member {
    char name[NAME_SIZE];
    uint64_t key; /* the same for as long as its cgroup and so its totals last */
    bool running;
    bool sampled; /* until then its digest is empty, and it is not sent */
    struct profile digest;

    /* On its own node only. */
    bool seen; /* this worker has found its container */
    uint64_t replay_due_ns;
    bool counted;        /* this worker has put it in the account */
    double counted_ms;   /* the share's age up to which held_cpu_ms has it */
    double memory_bytes; /* that it was given */
};

/* A job's runs on one node, which are a Slurm job's steps, for when they are no longer kept. */
struct earlier_runs {
    double cpu_used_ms, peak_bytes;
};

struct share {
    char job[NAME_SIZE];
    char node[NODE_NAME_SIZE];
    uint64_t run;   /* random */
    int64_t number; /* counts the job's runs on this node */
    unsigned window_seconds;
    bool running;
    bool memory_unlimited; /* some member's was; on its own node only */
    double began, until;   /* seconds since 1970: to its end, or to when this was written */
    double age_ms;         /* the same stretch, on the boot clock */
    uint64_t began_ns;     /* on that clock; 0 on another node or after another boot */
    LIST_OF(struct share_member) members;
    struct profile *earlier; /* the totals of members that are no longer listed, or NULL */
    double history_step;
    history_rows history;

    struct account account;
    struct earlier_runs before;

    /* For the account, on its own node only. */
    double held_cpu_ms;
    uid_t owner;            /* see owner_of in shares.c */
    enum outcome worst_end; /* of its members so far */
};

extern const struct message_type live_share_message;    /* once a window */
extern const struct message_type durable_share_message; /* when it begins and ends */
extern const struct message_type job_name_message;      /* struct notice */

void share_free(struct share *share);
int share_copy(const struct share *share, struct share *copy);

/* Takes an ended member off the list, keeping its totals. */
int share_retire(struct share *share, struct share_member *member);

/* The memory behind the members that have ended, listed or not. */
size_t share_ended_bytes(const struct share *share);

/* Frees their counters, which leaves the job's unmeasured. */
void share_cut_counters(struct share *share);

/* How long before `until` a member ended: 0 if it runs, and infinite if that is not known. */
double share_member_lag_ms(const struct share_member *member, double until);

/* All its members as one digest, which needs no setting up and is to be freed. */
int share_merge(const struct share *share, source_set sources, struct profile *merged);

/*
 * A share too large for a message goes as one member that stands for all. One that is to be resumed
 * also gets the fields of `resume`, and is cut otherwise: ended members are retired, and running
 * ones are left out until it fits, since those will bring their totals again.
 */
int share_encode(const struct share *share, json_t *resume, struct buffer *text);

/* The same, with the room that a stored record has. */
int share_encode_for_store(const struct share *share, json_t *resume, size_t limit,
                           struct buffer *text);
