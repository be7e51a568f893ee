/* Decides which of a job's shares make up its latest run, and merges them. No I/O. */
#pragma once

#include "fs/jobs/share.h"
#include "profilefs/analysis/merge.h"

struct heard_share {
    const struct share *share;
    double silence_ms; /* since it was sent */
    bool down;         /* it claims to be running, but its node has gone silent */
    bool local;
};
typedef LIST_OF(struct heard_share) heard_shares;

/*
 * A run lasts for as long as a member runs on any node. So it is made of the shares that are
 * running, or else the one that ended last, and all that overlap those in time. This drops the
 * others, and all but the latest message of each share.
 */
void select_latest_run(heard_shares *shares);

/* These take a run with at least one share. */
const char *run_state(const heard_shares *run);
int run_members(const heard_shares *run, member_list *members);
void run_describe(const heard_shares *run, const member_list *members, struct figures *figures);
int run_merge(const heard_shares *run, source_set sources, struct profile *profile); /* those */
int run_show_efficiency(const heard_shares *run, struct profile *profile);
int run_history(const heard_shares *run, history_rows *rows);
