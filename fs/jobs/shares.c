/* Follows the containers that belong to jobs. A share runs for as long as one of them does. */
#include "fs/jobs/shares.h"

#include <string.h>

#include "fs/jobs/share_account.h"
#include "profilefs/analysis/merge.h"
#include "profilefs/base/status.h"
#include "profilefs/cluster/listing.h"
#include "profilefs/cluster/sender.h"
#include "profilefs/model/job_members.h"
#include "profilefs/model/run_totals.h"
#include "profilefs/record/runs.h"

#define ENDED_MEMBERS_MAX 256
#define ANNOUNCE_INTERVAL_NS (1800 * NS_PER_SECOND)

/* Past the first, ended members are no longer listed. Past the second, they lose their counters. */
#define LISTED_BYTES_MAX ((size_t)4 << 20)
#define ENDED_BYTES_MAX ((size_t)12 << 20)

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
    return ended >= ENDED_MEMBERS_MAX || job_holds_more(shares, job, LISTED_BYTES_MAX) ? oldest
                                                                                       : NULL;
}

/* Before a member is added. */
static void retire_for(struct shares *shares, struct job *job, const char *name)
{
    struct share_member *member;
    do
        job_count_ended(shares, job);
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
    struct job *job = job_find_or_add(shares, container->job);
    if (!job || (!job->share && !job_begin_run(shares->model, job, container)))
        return;
    if (!container_payer(container) && job->share->owner) {
        job_release_holdings(shares, job);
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
    job_note_change(shares, job);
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
    struct job *job = job_find(shares, container->job);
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
    share_update_age(job->share, container->ended_ns);
    share_account_member(model, job->share, member, container);
    if (job_end_if_over(shares, job))
        return;
    share_account_update(job->share);
    job_count_ended(shares, job);
    if (job->share->owner && member->digest.counters.count &&
        job_holds_more(shares, job, ENDED_BYTES_MAX)) {
        status_count("statsd_left_out", 1);
        share_cut_counters(job->share);
        job_count_ended(shares, job);
    }
    job_note_change(shares, job);
}

static bool replay_is_due(struct shares *shares, const struct container *container)
{
    LOCKED(&shares->lock);
    const struct share_member *member =
        find_member(job_find(shares, container->job), key_of(shares, container));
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
    struct job *job = job_find(shares, container->job);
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
    share_update_age(job->share, change->target->now_ns);
    share_account_member(model, job->share, member, container);
    share_account_update(job->share);
    if (replay)
        member->replay_due_ns = began_ns + 200 * (boot_ns() - began_ns);
}

void shares_end_window(struct model *model, const struct change *change)
{
    (void)change;
    struct shares *shares = shares_of(model);
    shares_follow_store(shares);
    LOCKED(&shares->lock);
    for (struct job *job = shares->jobs; job; job = job->hh.next) {
        job->row_due |= job->is_new && !job->share && model_settings(model)->cluster;
        job->is_new = job->share;
        if (!job->share)
            continue;
        if (boot_ns() >= job->store_due_ns)
            job_store_run(shares, job);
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

void shares_stop(struct model *model)
{
    struct shares *shares = shares_of(model);
    LOCKED(&shares->lock);
    while (shares->jobs) {
        if (shares->jobs->share)
            job_store_run(shares, shares->jobs);
        job_remove(shares, shares->jobs);
    }
    index_free(&shares->reserve.by_owner);
    index_free(&shares->ended.by_owner);
    account_log_free(&shares->log);
}

bool shares_find(struct shares *shares, const char *name, struct stored_runs *ended)
{
    LOCKED(&shares->lock);
    const struct job *job = job_find(shares, name);
    if (ended)
        *ended = job ? job->ended : (struct stored_runs){.last = -1};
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
    const struct job *job = job_find(shares, name);
    if (!job || !job->share)
        return -ENOENT;
    share_update_age(job->share, boot_ns());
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
