#include "fs/jobs/local_job.h"

#include <string.h>
#include <sys/param.h>

#include "fs/jobs/share_account.h"
#include "profilefs/base/cost.h"
#include "profilefs/base/random.h"
#include "profilefs/cluster/sender.h"
#include "profilefs/record/store.h"
#include "profilefs/sources/allocation.h"

#define STORED_AT_ONCE_MAX 16 /* larger shares are stored once a window, not at every change */
#define STORE_INTERVAL_NS (60 * NS_PER_SECOND)

/* Once all owners but root hold this much together, each has only a little. */
#define CROWDED_BYTES ((size_t)64 << 20)
#define MODEST_BYTES ((size_t)512 << 10)

/* A change is stored on the thread that discovers containers. Past this, the window stores it. */
static const struct pace_rule storing_rule = {
    .factor = 20, .burst_ns = 4 * NS_PER_SECOND, .longest_wait_ns = 60 * NS_PER_SECOND};

struct job *job_find(struct shares *shares, const char *name)
{
    struct job *job = NULL;
    HASH_FIND_STR(shares->jobs, name, job);
    return job;
}

struct job *job_find_or_add(struct shares *shares, const char *name)
{
    struct job *job = job_find(shares, name);
    size_t length = strlen(name);
    if (job || !(job = calloc(1, sizeof(*job) + length + 1)))
        return job;
    job->ended.last = -1;
    memcpy(job->name, name, length + 1);
    HASH_ADD_KEYPTR(hh, shares->jobs, job->name, (unsigned)length, job);
    if (HASH_WAS_ADDED(job))
        return job;
    free(job);
    return NULL;
}

void share_update_age(struct share *share, uint64_t now_ns)
{
    share->age_ms = floor((double)(now_ns - MIN(now_ns, share->began_ns)) / 1e6);
    share->until = unix_seconds_at(now_ns);
}

void job_store_run(struct shares *shares, struct job *job)
{
    share_update_age(job->share, boot_ns());
    job->store_due_ns = boot_ns() + STORE_INTERVAL_NS;
    holdings_set(&shares->reserve, job->share->owner, &job->reserve_bytes, 0);
    size_t bytes = share_store_running(shares->model, job->share, shares->boot, &shares->reserve);
    holdings_set(&shares->reserve, job->share->owner, &job->reserve_bytes, bytes);
}

void job_count_ended(struct shares *shares, struct job *job)
{
    holdings_set(&shares->ended, job->share->owner, &job->ended_bytes,
                 share_ended_bytes(job->share));
}

bool job_holds_more(const struct shares *shares, const struct job *job, size_t limit)
{
    uid_t owner = job->share->owner;
    if (owner && shares->ended.of_others > CROWDED_BYTES)
        limit = MODEST_BYTES;
    return (owner ? holdings_of(&shares->ended, owner) : job->ended_bytes) > limit;
}

void job_release_holdings(struct shares *shares, struct job *job)
{
    holdings_set(&shares->reserve, job->share->owner, &job->reserve_bytes, 0);
    holdings_set(&shares->ended, job->share->owner, &job->ended_bytes, 0);
}

void job_note_change(struct shares *shares, struct job *job)
{
    job->store_due_ns = 0;
    uint64_t now_ns = boot_ns(), before_ns = cost_so_far_ns();
    uid_t owner = job->share->owner;
    struct pace *pace = &shares->storing[owner % COUNT_OF(shares->storing)];
    if (job->share->members.count > STORED_AT_ONCE_MAX ||
        (owner && pace_wait_ns(pace, &storing_rule, now_ns) > 0))
        return;
    job_store_run(shares, job);
    if (owner)
        pace_charge(pace, &storing_rule, now_ns, cost_so_far_ns() - before_ns);
}

static void drop_share(struct shares *shares, struct job *job)
{
    if (!job->share)
        return;
    job_release_holdings(shares, job);
    share_free(job->share);
    free(job->share);
    job->share = NULL;
}

void job_remove(struct shares *shares, struct job *job)
{
    HASH_DEL(shares->jobs, job);
    drop_share(shares, job);
    free(job);
}

static void store_end_of_run(struct shares *shares, struct job *job)
{
    struct share *share = job->share;
    CLEANUP(buffer_free) struct buffer line = {0};
    int result = share_write_line(shares->model, share, &line);
    store_begin(store_of(shares->model));
    share_store_ended(shares->model, share, &job->ended);
    if (result == 0)
        account_log_add(&shares->log, shares->model, share->owner, &line);
    store_end(store_of(shares->model));

    job->so_far = (struct earlier_runs){share->before.cpu_used_ms + share->account.cpu_used_ms,
                                        fmax(share->before.peak_bytes, share->account.peak_bytes)};
    job->counted = true;
}

bool job_end_if_over(struct shares *shares, struct job *job)
{
    LIST_EACH(member, &job->share->members) {
        if (member->running)
            return false;
    }
    job->share->running = false;
    share_account_update(job->share);
    store_end_of_run(shares, job);
    job->is_new = true;
    drop_share(shares, job);
    shares->outbox_is_empty = false;
    sender_wake(sender_of(shares->model));
    return true;
}

bool job_begin_run(struct model *model, struct job *job, const struct container *first)
{
    uint64_t began_ns = first->started_ns;
    if (!(job->share = malloc(sizeof(*job->share))))
        return false;
    /* Runs that the disk has not told of yet have lower numbers than the time. */
    bool may_have_run = job->ended.last < 0 && !shares_of(model)->indexed;
    int64_t number = may_have_run ? (int64_t)unix_seconds_at(boot_ns()) : job->ended.last + 1;
    *job->share = (struct share){.run = random_id(),
                                 .number = number,
                                 .window_seconds = model_settings(model)->window_seconds,
                                 .running = true,
                                 .began_ns = began_ns,
                                 .owner = container_payer(first),
                                 .began = unix_seconds_at(began_ns),
                                 .account = account_new(),
                                 .before = {job->ended.last < 0 ? 0 : UNMEASURED, UNMEASURED}};
    if (job->counted)
        job->share->before = job->so_far;
    job->share->account.uid = allocation_of(model, first).uid;
    TEXT_COPY(job->share->job, job->name);
    TEXT_COPY(job->share->node, model_settings(model)->node_name);
    job->announce_due_ns = 0;
    sender_wake(sender_of(model));
    return true;
}
