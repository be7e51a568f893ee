/* A container's recorded demand, replayed under other CPU limits. */
#pragma once

#include "profilefs/analysis/demand.h"
#include "profilefs/analysis/merge.h"
#include "profilefs/analysis/quota.h"

/* The limits that are tried, in CPUs, rising. */
#define CPU_LIMIT_COUNT 28
extern const double cpu_limits[CPU_LIMIT_COUNT];

/* How many of those a table has, to reach so many CPUs. */
size_t cpu_limits_up_to(double cpus);

/*
 * A run, in which a delay puts off all that follows. It is replayed as it goes, so no step need be
 * kept. All zeroes is a run that has yet to begin.
 */
struct run_replay {
    struct quota unlimited;
    LIST_OF(struct quota) limited; /* by cpu_limits, as far as they have made a difference */
    LIST_OF(double) saved_ms;      /* likewise, by CPUs beyond those that it had */
    double span_ms, held_ms, busy_ms, work_ms; /* as recorded */
};

/* Its threads queued behind each other for `queued_ms` of these steps, on so many `cpus`. */
int run_replay_add(struct run_replay *run, const demand_steps *steps, double queued_ms,
                   double cpus);
void run_replay_free(struct run_replay *run);

/*
 * Appends the rows for a run that has taken `elapsed_ms`, with `work_ms` of CPU time, on so many
 * `cpus`. The steps stand for any part of it that they lack, if that is the lesser part.
 */
int run_replay_predict(const struct run_replay *run, double elapsed_ms, double work_ms, double cpus,
                       cpu_choice_rows *rows);

/* What a server did while some steps were recorded. Times are means for a request. */
struct served_load {
    double work_ms, response_ms;
    double quick_ms; /* the 5th percentile */
    double most_open;
    double crowding;  /* threads that were ready, for each that ran */
    double displaced; /* the part of their time in which they were behind other work */

    /* If so many clients each ask again after a pause. With 0, requests come when they did. */
    double clients, pause_ms;

    double cpus, limit_cpus, period_ms; /* that it had */
};

/* One window of those. Times are sums, but for `quick_ms` and `pause_ms`. */
struct served_window {
    double span_ms, requests, response_ms;
    double running_ms, queued_ms;
    double quick_ms, pause_ms, most_open;
    double behind_others_ms;
};

/* Sets all but the CPUs that it had. False if they hold no request. */
bool served_load_of(const struct served_window *windows, size_t count, struct served_load *load);

/* Appends the rows, or none if the replay cannot account for the throttling that was recorded. */
int served_load_predict(const struct served_load *load, const demand_steps *steps,
                        cpu_choice_rows *rows);

/* A job's table, from its members': each is given the limit. */
int merge_whatif_cpus(const member_list *members, struct profile *merged);
