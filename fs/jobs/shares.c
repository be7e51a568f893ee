/* Follows the containers that belong to jobs. A share runs for as long as one of them does. */
#include "fs/jobs/shares.h"

#include <string.h>
#include <sys/param.h>

#include "fs/jobs/share_account.h"
#include "profilefs/analysis/merge.h"
#include "profilefs/base/cost.h"
#include "profilefs/base/hash.h"
#include "profilefs/base/random.h"
#include "profilefs/base/status.h"
#include "profilefs/cluster/listing.h"
#include "profilefs/cluster/sender.h"
#include "profilefs/model/job_members.h"
#include "profilefs/model/run_totals.h"
#include "profilefs/record/runs.h"
#include "profilefs/record/store.h"
#include "profilefs/sources/allocation.h"

#define ENDED_MEMBERS_MAX 256
#define STORED_AT_ONCE_MAX 16 /* larger shares are stored once a window, not at every change */
#define STORE_INTERVAL_NS (60 * NS_PER_SECOND)
#define ANNOUNCE_INTERVAL_NS (1800 * NS_PER_SECOND)

/* Past the first, ended members are no longer listed. Past the second, they lose their counters. */
#define LISTED_BYTES_MAX ((size_t)4 << 20)
#define ENDED_BYTES_MAX ((size_t)12 << 20)

/* Once all owners but root hold this much together, each has only a little. */
#define CROWDED_BYTES ((size_t)64 << 20)
#define MODEST_BYTES ((size_t)512 << 10)

/* A change is stored on the thread that discovers containers. Past this, the window stores it. */
static const struct pace_rule storing_rule = {
    .factor = 20, .burst_ns = 4 * NS_PER_SECOND, .longest_wait_ns = 60 * NS_PER_SECOND};

struct job {
    UT_hash_handle hh;
    struct ended_runs ended;
    struct share *share; /* NULL unless it is running */
    uint64_t store_due_ns, announce_due_ns;
    bool counted;                      /* this worker has seen all of its runs here, */
    struct earlier_runs so_far;        /* and these are their totals */
    size_t reserve_bytes, ended_bytes; /* see struct shares */
    bool is_new;   /* it has run in this window, so a walk of the store may have missed it */
    bool row_due;  /* it has ended, and is to be sent again with its last row of history */
    uint64_t walk; /* the latest that found it in the store */
    char name[];
};

static struct job *find_job(struct shares *shares, const char *name)
{
    struct job *job = NULL;
    HASH_FIND_STR(shares->jobs, name, job);
    return job;
}

static struct job *find_or_add_job(struct shares *shares, const char *name)
{
    struct job *job = find_job(shares, name);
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

static void update_age(struct share *share, uint64_t now_ns)
{
    share->age_ms = floor((double)(now_ns - MIN(now_ns, share->began_ns)) / 1e6);
    share->until = unix_seconds_at(now_ns);
}

static void store_run(struct shares *shares, struct job *job)
{
    update_age(job->share, boot_ns());
    job->store_due_ns = boot_ns() + STORE_INTERVAL_NS;
    holdings_set(&shares->reserve, job->share->owner, &job->reserve_bytes, 0);
    size_t bytes = share_store_running(shares->model, job->share, shares->boot, &shares->reserve);
    holdings_set(&shares->reserve, job->share->owner, &job->reserve_bytes, bytes);
}

static void count_ended(struct shares *shares, struct job *job)
{
    holdings_set(&shares->ended, job->share->owner, &job->ended_bytes,
                 share_ended_bytes(job->share));
}

/* Root's jobs are each a tenant of their own. */
static bool holds_more(const struct shares *shares, const struct job *job, size_t limit)
{
    uid_t owner = job->share->owner;
    if (owner && shares->ended.of_others > CROWDED_BYTES)
        limit = MODEST_BYTES;
    return (owner ? holdings_of(&shares->ended, owner) : job->ended_bytes) > limit;
}

static void release_holdings(struct shares *shares, struct job *job)
{
    holdings_set(&shares->reserve, job->share->owner, &job->reserve_bytes, 0);
    holdings_set(&shares->ended, job->share->owner, &job->ended_bytes, 0);
}

static void note_change(struct shares *shares, struct job *job)
{
    job->store_due_ns = 0;
    uint64_t now_ns = boot_ns(), before_ns = cost_so_far_ns();
    uid_t owner = job->share->owner;
    struct pace *pace = &shares->storing[owner % COUNT_OF(shares->storing)];
    if (job->share->members.count > STORED_AT_ONCE_MAX ||
        (owner && pace_wait_ns(pace, &storing_rule, now_ns) > 0))
        return;
    store_run(shares, job);
    if (owner)
        pace_charge(pace, &storing_rule, now_ns, cost_so_far_ns() - before_ns);
}

static void drop_share(struct shares *shares, struct job *job)
{
    if (!job->share)
        return;
    release_holdings(shares, job);
    share_free(job->share);
    free(job->share);
    job->share = NULL;
}

static void remove_job(struct shares *shares, struct job *job)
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

/* Ends the run if no member runs any more. */
static bool end_if_over(struct shares *shares, struct job *job)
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

static bool begin_run(struct model *model, struct job *job, const struct container *first)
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

/* Not made from the container's serial, which an upgrade or a new mount changes. */
static uint64_t key_of(struct shares *shares, const struct container *container)
{
    uint64_t words[] = {hash_bytes(shares->boot, sizeof(shares->boot)), container->instance,
                        hash_text(container->cgroup.path)};
    return hash_bytes(words, sizeof(words)) | 1;
}

static struct share_member *find_member(const struct job *job, uint64_t key)
{
    if (job && job->share) {
        LIST_EACH(member, &job->share->members) {
            if (member->key == key)
                return member;
        }
    }
    return NULL;
}

/* An ended member of that name, or the oldest if they are many or large, or NULL. */
static struct share_member *next_to_retire(const struct shares *shares, const struct job *job,
                                           const char *name)
{
    struct share_member *oldest = NULL;
    size_t ended = 0;
    LIST_EACH(member, &job->share->members) {
        if (member->running)
            continue;
        if (strcmp(member->name, name) == 0)
            return member;
        oldest = oldest ? oldest : member;
        ended++;
    }
    return ended >= ENDED_MEMBERS_MAX || holds_more(shares, job, LISTED_BYTES_MAX) ? oldest : NULL;
}

/* Before a member is added. */
static void retire_for(struct shares *shares, struct job *job, const char *name)
{
    struct share_member *member;
    do
        count_ended(shares, job);
    while ((member = next_to_retire(shares, job, name)) && share_retire(job->share, member) == 0);
}

/* A member stands for one run. A new worker may tell again of the start of one that has ended. */
static bool is_earlier_run(const struct share_member *member, const struct container *container)
{
    const double *figures = member->digest.figures.of;
    double midway =
        (figures[FIGURE_SINCE] + fmax(figures[FIGURE_SINCE], figures[FIGURE_ENDED])) / 2;
    return !member->running && container->base != BASE_ZERO &&
           midway < unix_seconds_at(container->started_ns);
}

void shares_container_runs(struct model *model, const struct change *change)
{
    struct shares *shares = shares_of(model);
    const struct container *container = change->container;
    if (!container->running || !container_is_job_member(shares->model, container))
        return;
    LOCKED(&shares->lock);
    struct job *job = find_or_add_job(shares, container->job);
    if (!job || (!job->share && !begin_run(shares->model, job, container)))
        return;
    if (!container_payer(container) && job->share->owner) {
        release_holdings(shares, job);
        job->share->owner = 0;
    }
    struct share_member *member = find_member(job, key_of(shares, container));
    if (member && is_earlier_run(member, container) && share_retire(job->share, member) == 0)
        member = NULL;
    if (!member) {
        retire_for(shares, job, container->name);
        if (!(member = LIST_ADD(&job->share->members)))
            return;
        member->key = key_of(shares, container);
        profile_init(&member->digest, SUBJECT_CONTAINER);
    }
    member->running = member->seen = true;
    TEXT_COPY(member->name, container->name);
    /* Containers that were there before the mount are found in any order. */
    if (container->found_running && container->started_ns < job->share->began_ns) {
        job->share->began_ns = container->started_ns;
        job->share->began = unix_seconds_at(job->share->began_ns);
    }
    if (job->share->account.outcome <= OUTCOME_OOM) /* it has just begun */
        share_account_update(job->share);
    note_change(shares, job);
}

/* Takes over `digest`. The peak may be from before this mount. */
static void renew_digest(struct model *model, const struct container *container,
                         struct share_member *member, struct profile *digest)
{
    double *peak = &digest->figures.of[FIGURE_WORKING_SET_PEAK];
    *peak = fmax(*peak, member->digest.figures.of[FIGURE_WORKING_SET_PEAK]);
    profile_narrow_to_run(model, container, digest);
    profile_free(&member->digest);
    member->digest = *digest;
    member->sampled = true;
}

static void set_digest(struct model *model, const struct container *container, struct job *job,
                       struct share_member *member, const struct profile *profile)
{
    struct profile digest;
    if (digest_copy(profile, &digest) < 0) {
        profile_free(&digest);
        return;
    }
    if (!member->sampled)
        job->announce_due_ns = job->store_due_ns = 0;
    renew_digest(model, container, member, &digest);
}

void share_measure(struct model *model, struct share *copy, source_set sources)
{
    bool for_account = WANTS(sources, SOURCE_EFFICIENCY);
    LIST_EACH(member, &copy->members) {
        struct subject subject = local_container(member->name);
        struct container container;
        if (!member->running || container_by_name(model, member->name, &container) < 0)
            continue;
        struct profile now;
        if (model_measure(model, &subject, sources, &now) < 0) {
            profile_free(&now);
            continue;
        }
        renew_digest(model, &container, member, &now);
        if (for_account)
            share_account_member(model, copy, member, &container);
    }
    if (for_account)
        share_account_update(copy);
}

/* With neither its cgroup nor a tracer, it is taken to have gone on as at its last sample. */
static double likely_cpu_us(const struct share *share, const struct figures *sampled,
                            double uptime_ms)
{
    double unseen_ms = uptime_ms - sampled->of[FIGURE_UPTIME];
    if (!(unseen_ms < 1500.0 * share->window_seconds))
        return UNMEASURED;
    return sampled->of[FIGURE_CPU_USAGE_US] +
           round(fmax(unseen_ms, 0) * 10 * sampled->of[FIGURE_CPU_PERCENT]);
}

void shares_container_ended(struct model *model, const struct change *change)
{
    struct shares *shares = shares_of(model);
    const struct container *container = change->container;
    CLEANUP(profile_free) struct profile end;
    profile_init(&end, SUBJECT_EXITED);
    runs_set_reason(model, container, &end);

    LOCKED(&shares->lock);
    struct job *job = find_job(shares, container->job);
    struct share_member *member = find_member(job, key_of(shares, container));
    if (!member || !member->running)
        return;
    member->running = false;
    TEXT_COPY(member->name, container->name);
    struct profile last = *change->profile; /* it borrows the rest */
    last.texts[TEXT_EXIT_REASON] = end.texts[TEXT_EXIT_REASON];
    last.figures.of[FIGURE_CPU_USAGE_US] = end.figures.of[FIGURE_CPU_USAGE_US];
    double likely_us =
        likely_cpu_us(job->share, &member->digest.figures, last.figures.of[FIGURE_UPTIME]);
    set_digest(model, container, job, member, &last);
    if (isnan(member->digest.figures.of[FIGURE_CPU_USAGE_US]))
        member->digest.figures.of[FIGURE_CPU_USAGE_US] = likely_us;
    member->digest.figures.of[FIGURE_ENDED] = unix_seconds_at(container->ended_ns);
    profile_set_text(&member->digest, TEXT_EXIT_REASON, end.texts[TEXT_EXIT_REASON]);
    update_age(job->share, container->ended_ns);
    share_account_member(model, job->share, member, container);
    if (end_if_over(shares, job))
        return;
    share_account_update(job->share);
    count_ended(shares, job);
    if (job->share->owner && member->digest.counters.count &&
        holds_more(shares, job, ENDED_BYTES_MAX)) {
        status_count("statsd_left_out", 1);
        share_cut_counters(job->share);
        count_ended(shares, job);
    }
    note_change(shares, job);
}

static bool replay_is_due(struct shares *shares, const struct container *container)
{
    LOCKED(&shares->lock);
    const struct share_member *member =
        find_member(find_job(shares, container->job), key_of(shares, container));
    return member && container->batch && boot_ns() >= member->replay_due_ns;
}

void shares_sampled(struct model *model, const struct change *change)
{
    struct shares *shares = shares_of(model);
    const struct container *container = change->target->container;
    if (change->target->kind != SUBJECT_CONTAINER || !*container->job)
        return;

    /* Other nodes need more than a sample holds. Replays get at most 0.5% of the time. */
    CLEANUP(profile_free) struct profile more = {0};
    uint64_t began_ns = boot_ns();
    bool clustered = model_settings(shares->model)->cluster;
    bool replay = clustered && replay_is_due(shares, container);
    if (clustered) {
        struct subject subject = local_container(container->name);
        model_measure(shares->model, &subject,
                      sources_without(digest_sources(replay), sample_sources()), &more);
    }

    LOCKED(&shares->lock);
    struct job *job = find_job(shares, container->job);
    struct share_member *member = find_member(job, key_of(shares, container));
    if (!member || !member->running)
        return;
    struct profile whole = *change->profile; /* it borrows every table */
    TABLE_EACH(table) {
        if (!table->merge || !table->columns || whole.measured[table->id])
            continue;
        bool as_before = source_infos[table->source].costly && !replay;
        const struct profile *from = as_before ? &member->digest : &more;
        *profile_rows(&whole, table) = *profile_rows(from, table);
        whole.measured[table->id] = from->measured[table->id];
    }
    set_digest(model, container, job, member, &whole);
    update_age(job->share, change->target->now_ns);
    share_account_member(model, job->share, member, container);
    share_account_update(job->share);
    if (replay)
        member->replay_due_ns = began_ns + 200 * (boot_ns() - began_ns);
}

static int index_record(const struct store_record *record, void *context)
{
    struct shares *shares = context;
    LOCKED(&shares->lock);
    struct job *job =
        record->key.part == RUNNING_PART ? NULL : find_or_add_job(shares, record->key.name);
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
            remove_job(shares, job);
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
    end_if_over(shares, job);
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
    struct job *job = find_or_add_job(shares, record->key.name);
    if (!job || job->share || job->ended.last >= stored.number ||
        !(job->share = malloc(sizeof(stored))))
        return 0;
    *job->share = stored;
    stored = (struct share){0};
    job->share->window_seconds = model_settings(shares->model)->window_seconds;
    count_ended(shares, job);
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

void shares_end_window(struct model *model, const struct change *change)
{
    (void)change;
    struct shares *shares = shares_of(model);
    if (shares->indexed)
        forget_lost_jobs(shares);
    else if (store_is_readable(store_of(model)) && load_jobs(shares))
        shares_ready(model);
    LOCKED(&shares->lock);
    for (struct job *job = shares->jobs; job; job = job->hh.next) {
        job->row_due |= job->is_new && !job->share && model_settings(model)->cluster;
        job->is_new = job->share;
        if (!job->share)
            continue;
        if (boot_ns() >= job->store_due_ns)
            store_run(shares, job);
    }
}

/* The history of a run that ended in the window has only now gained its last row. */
void shares_end_review(struct model *model, const struct change *change)
{
    (void)change;
    struct shares *shares = shares_of(model);
    LOCKED(&shares->lock);
    for (struct job *job = shares->jobs; job; job = job->hh.next) {
        if (job->row_due && !job->share) {
            share_queue_ended(model, job->name, &job->ended);
            shares->outbox_is_empty = false;
            sender_wake(sender_of(model));
        }
        job->row_due = false;
    }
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

void shares_stop(struct model *model)
{
    struct shares *shares = shares_of(model);
    LOCKED(&shares->lock);
    while (shares->jobs) {
        if (shares->jobs->share)
            store_run(shares, shares->jobs);
        remove_job(shares, shares->jobs);
    }
    index_free(&shares->reserve.by_owner);
    index_free(&shares->ended.by_owner);
    account_log_free(&shares->log);
}

bool shares_find(struct shares *shares, const char *name, struct ended_runs *ended)
{
    LOCKED(&shares->lock);
    const struct job *job = find_job(shares, name);
    if (ended)
        *ended = job ? job->ended : (struct ended_runs){.last = -1};
    return job;
}

int shares_list(struct shares *shares, bool running_only, listing *entries)
{
    LOCKED(&shares->lock);
    for (const struct job *job = shares->jobs; job; job = job->hh.next) {
        if ((job->share || !running_only) && listing_add(entries, job->name, 0) < 0)
            return -ENOMEM;
    }
    return 0;
}

int shares_copy_running(struct shares *shares, const char *name, struct share *copy)
{
    *copy = (struct share){0};
    LOCKED(&shares->lock);
    const struct job *job = find_job(shares, name);
    if (!job || !job->share)
        return -ENOENT;
    update_age(job->share, boot_ns());
    return share_copy(job->share, copy);
}

int shares_running_page(struct shares *shares, bool now, struct page *page)
{
    const struct settings *settings = model_settings(shares->model);
    *page = (struct page){.number = RUNNING_PAGE, .window_seconds = settings->window_seconds};
    TEXT_COPY(page->node, settings->node_name);
    CLEANUP(list_free) listing running = {0};
    int result = shares_list(shares, true, &running);
    LIST_EACH(entry, &running) {
        CLEANUP(share_free) struct share share;
        if (shares_copy_running(shares, entry->name, &share) < 0)
            continue;
        if (now)
            share_measure(shares->model, &share,
                          sources_without(small_digest_sources(), SOURCES(SOURCE_COMMANDS)));
        if (result == 0 && (now || page->lines.length < RUNNING_PAGE_BYTES_MAX))
            result = share_write_line(shares->model, &share, &page->lines);
    }
    page_survey(page);
    return result;
}

int shares_take_unannounced(struct shares *shares, size_t most, listing *entries)
{
    LOCKED(&shares->lock);
    for (struct job *job = shares->jobs; job && entries->count < most; job = job->hh.next) {
        if (!job->share || boot_ns() < job->announce_due_ns)
            continue;
        if (listing_add(entries, job->name, 0) < 0)
            return -ENOMEM;
        job->announce_due_ns = boot_ns() + ANNOUNCE_INTERVAL_NS;
    }
    return 0;
}

void shares_announce_again(struct shares *shares)
{
    LOCKED(&shares->lock);
    for (struct job *job = shares->jobs; job; job = job->hh.next)
        job->announce_due_ns = 0;
}
