/* Finds this node's jobs in the store: it resumes the running ones, and indexes those that ended.
 */
#include <sys/param.h>

#include "fs/jobs/shares.h"
#include "profilefs/probes/proc.h"
#include "profilefs/record/store.h"

static int index_record(const struct store_record *record, void *context)
{
    struct shares *shares = context;
    LOCKED(&shares->lock);
    struct job *job =
        record->key.part == RUNNING_PART ? NULL : job_find_or_add(shares, record->key.name);
    if (!job)
        return 0;
    job->walk = shares->walks;
    job->ended.last = MAX(job->ended.last, record->key.part);
    if (record->key.part >= 0 && record->key.part > job->ended.last - KEPT_RUNS)
        job->ended.owners[record->key.part % KEPT_RUNS] = record->key.owner;
    return 0;
}

/* Stops listing jobs that the store has dropped for age or room. */
static void forget_lost_jobs(struct shares *shares)
{
    struct store *store = store_of(shares->model);
    uint64_t losses = store_losses(store, COLLECTION_JOBS);
    if (losses == shares->losses_seen)
        return;
    shares->walks++;
    if (store_each_key(store, COLLECTION_JOBS, index_record, shares) != 0)
        return;
    shares->losses_seen = losses;
    LOCKED(&shares->lock);
    struct job *job, *next;
    HASH_ITER(hh, shares->jobs, job, next) {
        if (job->walk != shares->walks && !job->share && !job->is_new)
            job_remove(shares, job);
    }
}

/* Members that ended while no daemon ran keep the figures that were last stored. */
static void end_unseen_members(struct shares *shares, struct job *job)
{
    bool any_seen = false;
    LIST_EACH(member, &job->share->members) {
        member->running &= member->seen;
        any_seen |= member->running;
    }
    if (!any_seen && job->share->account.elapsed_ms > 0) /* or its last sample would look idle */
        job->share->age_ms = job->share->account.elapsed_ms;
    job_end_if_over(shares, job);
}

static int resume_or_index(const struct store_record *record, void *context)
{
    struct shares *shares = context;
    if (record->key.part != RUNNING_PART)
        return index_record(record, shares);
    CLEANUP(share_free) struct share stored;
    if (share_load(shares->model, record->key, shares->boot, &stored) < 0)
        return 0;
    LOCKED(&shares->lock);
    struct job *job = job_find_or_add(shares, record->key.name);
    if (!job || job->share || job->ended.last >= stored.number ||
        !(job->share = malloc(sizeof(stored))))
        return 0;
    *job->share = stored;
    stored = (struct share){0};
    job->share->window_seconds = model_settings(shares->model)->window_seconds;
    job_count_ended(shares, job);
    if (!job->share->began_ns) /* it is from an earlier boot */
        end_unseen_members(shares, job);
    return 0;
}

/* False while the disk cannot be read. The jobs that are in memory are loaded even then. */
static bool load_jobs(struct shares *shares)
{
    struct store *store = store_of(shares->model);
    bool readable = store_is_readable(store);
    shares->losses_seen = store_losses(store, COLLECTION_JOBS);
    if (store_each_key(store, COLLECTION_JOBS, resume_or_index, shares) != 0 || !readable)
        return false;
    shares->outbox_is_empty = false;
    LOCKED(&shares->lock);
    return shares->indexed = true;
}

void shares_start(struct shares *shares)
{
    node_read_boot_id(shares->boot);
    load_jobs(shares);
}

void shares_ready(struct model *model)
{
    struct shares *shares = shares_of(model);
    LOCKED(&shares->lock);
    for (struct job *job = shares->jobs; job; job = job->hh.next) {
        if (job->share)
            end_unseen_members(shares, job);
    }
}

void shares_follow_store(struct shares *shares)
{
    if (shares->indexed)
        forget_lost_jobs(shares);
    else if (store_is_readable(store_of(shares->model)) && load_jobs(shares))
        shares_ready(shares->model);
}
