/* Puts the lines of many nodes' account logs together into runs of jobs. No I/O. */
#pragma once

#include "fs/jobs/account_log.h"
#include "fs/jobs/efficiency.h"

#define LOGGED_LINES_MAX 262144 /* in one reading, as many as one node's store keeps */

struct logged_run {
    struct slice job;
    struct efficiency efficiency;
    struct slice rule; /* of the worst finding that its nodes made */
    double severity;
    bool judged; /* that finding is of the whole run, its efficiency included */
};
typedef LIST_OF(struct logged_run) logged_runs;

/*
 * Appends the runs that ended after `oldest_ms` or still go on, in no order. They point into the
 * pages, which it sorts. A page with no `window_seconds` is of a node that has gone silent.
 */
int logged_runs_of(page_list *pages, double oldest_ms, logged_runs *runs);
