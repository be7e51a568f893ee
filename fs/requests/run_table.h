/* What is kept of each open run of self/run. */
#pragma once

#include "fs/requests/open_spans.h"
#include "profilefs/analysis/run_account.h"
#include "profilefs/sources/replayed_tree.h"

/* What its descriptor has been told. */
struct run_orders {
    char name[NAME_SIZE];
    bool follows; /* or else it is exited/NAME */
    bool wants_json;
    struct run_account account;
};

/* Of its processes. */
struct run_sums {
    uint64_t state_ns[STATE_COUNT];
    struct histogram waits;
    uint64_t ended, lives_ns;
    uint64_t oom_kills, oom_kill_ns;
    bool child_has_ended;
};

/* It is open for as long as its span is, so a worker's death cannot leave one behind. */
struct command_run {
    struct span_handle span;
    struct replayed_tree tree; /* with a `serial` of 0 in a slot that is known to be free */
    pid_t pid;
    uid_t uid;
    struct container_mark container;
    struct run_orders orders;
    struct run_sums sums;
};

struct run_table {
    size_t used; /* no slot from here on has ever been */
    struct command_run slots[TREE_SLOTS];
};

/* Copies a run, with the sums of its live processes too, and replays it for `profile`'s CPUs. */
int run_table_measure(struct open_spans *spans, const struct span_handle *handle,
                      struct command_run *copy, struct profile *profile);

/* The rest need `runs_lock`. */
struct command_run *run_table_find(struct open_spans *spans, const struct span_handle *handle);

/* Frees the slots of the runs whose spans have ended. */
void run_table_sweep(struct open_spans *spans);

/* In place of the handle's earlier one. */
int run_table_begin(struct open_spans *spans, struct span_handle *handle,
                    struct span_writer *writer, const struct run_orders *orders, uint64_t write_id);

void run_table_add_ended(struct open_spans *spans, const struct process_record *process);
