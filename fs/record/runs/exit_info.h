/* Works out why a run ended, and its CPU time if its cgroup has gone. It does no I/O. */
#pragma once

#include "profilefs/model/module.h"

/* What has been seen of a run so far. Plain data, kept across workers. */
struct exit_info {
    uint64_t serial;

    /* The main process so far: its exit status is the run's. */
    uint64_t main_start_ns, main_end_ns;
    int main_status;
    bool main_is_init;

    uint64_t oom_kill_ns;                                    /* the latest */
    char last_reason[sizeof(((struct run_row *)0)->reason)]; /* of the run before this one */
    double last_cpu_us; /* its cgroup's total at the end of that */

    /* From the latest sample. */
    double oom_kills;
    uint64_t counted_kill_ns; /* when a sample last found more of them */
    double untraced_cpu_us;   /* its cgroup's CPU time less its traced running time */
};

void exit_info_reset(struct exit_info *info, uint64_t serial, bool new_cgroup);

/* `runtime` is the container's, or RUNTIME_NONE if the process ran in another one inside it. */
void exit_info_note_process(struct exit_info *info, const struct process_record *process,
                            enum runtime runtime);
void exit_info_note_sample(struct exit_info *info, const struct profile *sample, uint64_t now_ns);

/* Gives the reason, adds the CPU time if `last` lacks it, and starts on the next run. */
void exit_info_conclude(struct exit_info *info, uint64_t ended_ns, struct profile *last,
                        struct run_row *run);
