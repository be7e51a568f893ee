/* Shares in the store. Ended runs are numbered from 0; a running one has a record of its own. */
#pragma once

#include "fs/jobs/holdings.h"
#include "fs/jobs/share.h"
#include "profilefs/model/model.h"
#include "profilefs/record/collections.h"

#define RUNNING_PART (-1)

/* Where a job's ended runs are. The store shares its room out among their owners. */
struct stored_runs {
    int64_t last;            /* the number of that run, or -1 */
    uid_t owners[KEPT_RUNS]; /* by number, modulo KEPT_RUNS */
};

static inline struct store_key ended_run_key(const char *job, const struct stored_runs *ended,
                                             int64_t number)
{
    return (struct store_key){COLLECTION_JOBS, job, ended->owners[number % KEPT_RUNS], number};
}

/*
 * The store cannot drop these records, so each is cut to an allowance and what the others leave of
 * a common reserve. `others` is how much of that they hold. Gives how much this one holds.
 */
size_t share_store_running(struct model *model, const struct share *share, const char *boot,
                           const struct holdings *others);

/* Replaces the running record. In a cluster, it is also put in the outbox. */
void share_store_ended(struct model *model, const struct share *share, struct stored_runs *ended);

/* Has the job's last stored run sent to the cluster. */
void share_queue_ended(struct model *model, const char *job, const struct stored_runs *ended);

/* `boot` is the present one. The share is to be freed whatever the result. */
int share_load(struct model *model, struct store_key key, const char *boot, struct share *share);

/* Gives a share of this node its history: in full, or in few enough rows for a message. */
void share_fill_history(struct model *model, struct share *share, source_set sources);
void share_fill_brief_history(struct model *model, struct share *share);
