/* The module behind jobs/ and cluster/: this node's members now, merged with others' messages. */
#include <string.h>

#include "fs/jobs/job_tables.h"
#include "fs/jobs/latest_run.h"
#include "fs/jobs/share_account.h"
#include "profilefs/cluster/listing.h"
#include "profilefs/record/store.h"

#define SYNC_MS 500
#define NAMING_NS (200 * NS_PER_MS)

extern const struct module jobs_module;

struct jobs {
    struct roster *roster; /* under the feeds' lock */
    struct shares shares;
    struct user_names names;
};

struct shares *shares_of(struct model *model)
{
    return &((struct jobs *)model_state(model, &jobs_module))->shares;
}

typedef LIST_OF(struct share) share_list;

static void share_list_free(share_list *list)
{
    LIST_EACH(share, list)
        share_free(share);
    LIST_FREE(list);
}

/* What a member on this node must be measured for. */
static source_set member_sources(source_set sources)
{
    if (WANTS(sources, SOURCE_MEMBERS, SOURCE_QUANTILES))
        sources = sources_union(sources,
                                sources_without(small_digest_sources(), SOURCES(SOURCE_COMMANDS)));
    if (WANTS(sources, SOURCE_EFFICIENCY))
        sources = sources_union(sources, account_sources());
    if (WANTS(sources, SOURCE_CPU))
        sources_add(&sources, SOURCE_UPTIME);
    if (WANTS(sources, SOURCE_REPLAY))
        sources = sources_union(sources, SOURCES(SOURCE_UPTIME, SOURCE_BLOCKED));
    return sources_common(sources, digest_sources(true));
}

/* Says in `members` if other nodes are missing. */
static int note_others(enum feed_state heard, source_set sources, struct profile *profile)
{
    if (heard == FEED_COMPLETE || !WANTS(sources, SOURCE_MEMBERS))
        return 0;
    struct member_row *others = LIST_ADD(&profile->members);
    if (!others)
        return -ENOMEM;
    *others = (struct member_row){"(others)", "",         "",         UNMEASURED, UNMEASURED,
                                  UNMEASURED, UNMEASURED, UNMEASURED, ""};
    TEXT_COPY(others->state, heard == FEED_LOADING ? "loading" : "unreachable");
    return 0;
}

/* Merges, and says in `info` and `members` if other nodes are missing. `state` is used if not. */
static int merge_what_is_known(const member_list *members, enum feed_state heard, const char *state,
                               source_set sources, struct profile *profile)
{
    /* A sum over the members that have arrived so far would mislead. */
    bool loading = heard == FEED_LOADING;
    profile_set_text(profile, TEXT_STATE, loading ? "loading" : state);
    return merge_members(loading ? &(member_list){0} : members, sources, profile)
               ?: note_others(heard, sources, profile);
}

static int load_local(struct shares *shares, const char *job, source_set sources, share_list *local)
{
    struct share *running = LIST_ADD(local);
    int result = running ? shares_copy_running(shares, job, running) : -ENOMEM;
    if (result == 0)
        share_measure(shares->model, running, member_sources(sources));
    else if (result == -ENOENT)
        local->count--;
    else
        return result;

    /* An earlier run here belongs to the latest only if another node's share overlaps both. */
    int64_t most = model_settings(shares->model)->cluster ? KEPT_RUNS : local->count == 0;
    struct stored_runs runs;
    shares_find(shares, job, &runs);
    int64_t last = runs.last;
    /* A run that is shown as ended must outlive the worker. A stuck disk does not hide it. */
    if (last >= 0 && local->count == 0)
        store_sync(store_of(shares->model), COLLECTION_JOBS, SYNC_MS);
    for (int64_t number = last >= most ? last - most + 1 : 0; number <= last; number++) {
        struct share *ended = LIST_ADD(local);
        result = ended ? share_load(shares->model, ended_run_key(job, &runs, number), shares->boot,
                                    ended)
                       : -ENOMEM;
        if (result == -ENOENT)
            share_free(&local->items[--local->count]);
        else if (result < 0)
            return result;
    }
    LIST_EACH(share, local) {
        if (WANTS(sources, SOURCE_HISTORY, SOURCE_RECENT_HISTORY))
            share_fill_history(shares->model, share, sources);
    }
    return 0;
}

static int add_heard(struct model *model, const struct message_type *type, const char *job,
                     heard_shares *shares)
{
    FEED_EACH(entry, feeds_of(model), type, job) {
        const struct share *share = entry->value;
        /* This node's own messages count only for ended shares: it knows which ones run. */
        if (share->running && strcmp(share->node, model_settings(model)->node_name) == 0)
            continue;
        double silence_ms = (double)((int64_t)boot_ns() - entry->heard_ns) / 1e6;
        bool down = share->running && feed_entry_is_stale(entry, share->window_seconds);
        if (LIST_APPEND(shares, (struct heard_share){share, silence_ms, down, false}) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int merge_run(heard_shares *shares, enum feed_state heard, source_set sources,
                     struct profile *profile)
{
    select_latest_run(shares);
    if (shares->count == 0 && heard == FEED_COMPLETE)
        return -ENOENT;
    if (shares->count == 0 || heard == FEED_LOADING)
        return merge_what_is_known(&(member_list){0}, heard, "unreachable", sources, profile);

    int result = run_merge(shares, sources, profile) ?: note_others(heard, sources, profile);
    if (result == 0 && WANTS(sources, SOURCE_EFFICIENCY))
        result = run_show_efficiency(shares, profile);
    if (result < 0)
        return result;
    profile->measured[TABLE_HISTORY] = WANTS(sources, SOURCE_HISTORY, SOURCE_RECENT_HISTORY);
    return profile->measured[TABLE_HISTORY] ? run_history(shares, &profile->history) : 0;
}

static int job_profile(struct shares *shares, const char *job, source_set sources,
                       struct profile *profile)
{
    struct feeds *feeds = feeds_of(shares->model);
    uint64_t began_ns = boot_ns();
    feed_use(feeds, &durable_share_message, job, WAIT_NOT_AT_ALL, began_ns); /* both load at once */
    feed_use(feeds, &live_share_message, job, WAIT_FOR_READ, began_ns);
    feed_use(feeds, &durable_share_message, job, WAIT_FOR_READ, began_ns);
    profile_set_text(profile, TEXT_NAME, job);

    CLEANUP(share_list_free) share_list local = {0};
    CLEANUP(list_free) heard_shares all = {0};
    int result = load_local(shares, job, sources, &local);
    LIST_EACH(share, &local) {
        if (LIST_APPEND(&all, (struct heard_share){.share = share, .local = true}) < 0)
            return -ENOMEM;
    }

    LOCKED(feeds_lock(feeds));
    if (result == 0)
        result = add_heard(shares->model, &live_share_message, job, &all);
    if (result == 0)
        result = add_heard(shares->model, &durable_share_message, job, &all);
    enum feed_state live = feed_state_of(feeds, &live_share_message, job);
    enum feed_state durable = feed_state_of(feeds, &durable_share_message, job);
    enum feed_state worst = live > durable ? live : durable;
    return result < 0 ? result : merge_run(&all, worst, sources, profile);
}

static int add_nodes(struct model *model, member_list *members, struct figures *figures)
{
    FEED_EACH(entry, feeds_of(model), &beat_message, NULL) {
        const struct beat *beat = entry->value;
        if (strcmp(beat->node, model_settings(model)->node_name) == 0)
            continue;
        bool up = !feed_entry_is_stale(entry, beat->window_seconds);
        if (LIST_APPEND(members, (struct member){beat->node, "", up ? MEMBER_RUNNING : MEMBER_DOWN,
                                                 up, .profile = &beat->digest}) < 0)
            return -ENOMEM;

        const double *own = beat->digest.figures.of;
        double age_ms = floor((double)((int64_t)boot_ns() - entry->heard_ns) / 1e6);
        if (up)
            figures->of[FIGURE_UPTIME] =
                fmax(figures->of[FIGURE_UPTIME], own[FIGURE_UPTIME] + age_ms);
        /* The totals begin anew whenever a node's do. */
        figures->of[FIGURE_SINCE] = fmax(figures->of[FIGURE_SINCE], own[FIGURE_SINCE]);
    }
    return 0;
}

static int cluster_profile(struct model *model, struct roster *roster, source_set sources,
                           struct profile *profile)
{
    struct feeds *feeds = feeds_of(model);
    feed_use(feeds, &beat_message, NULL, WAIT_FOR_READ, boot_ns());
    CLEANUP(profile_free) struct profile local;
    int result =
        model_profile(model, &(struct subject){.kind = SUBJECT_NODE},
                      sources_common(member_sources(sources), digest_sources(false)), NULL, &local);
    if (result < 0)
        return result;
    profile_set_text(profile, TEXT_NAME, "cluster");
    profile->figures.of[FIGURE_UPTIME] = local.figures.of[FIGURE_UPTIME];
    profile->figures.of[FIGURE_SINCE] = local.figures.of[FIGURE_SINCE];

    CLEANUP(list_free) member_list members = {0};
    if (LIST_APPEND(&members, (struct member){model_settings(model)->node_name, "", MEMBER_RUNNING,
                                              true, .profile = &local}) < 0)
        return -ENOMEM;

    LOCKED(feeds_lock(feeds));
    enum feed_state heard = feed_state_of(feeds, &beat_message, NULL);
    result = add_nodes(model, &members, &profile->figures);
    if (result == 0 && heard != FEED_LOADING)
        roster_update(roster, &members, unix_seconds_at(boot_ns()), &profile->figures);
    const char *state = heard == FEED_COMPLETE ? "running" : "partial";
    return result < 0 ? result : merge_what_is_known(&members, heard, state, sources, profile);
}

static int start(struct model *model, struct error *error)
{
    struct jobs *jobs = model_state(model, &jobs_module);
    jobs->shares.model = model;
    if (share_sender_start(&jobs->shares) < 0)
        return error_set(error, -ENOMEM, "no memory for jobs");
    shares_start(&jobs->shares);
    return 0;
}

static int find(struct model *model, enum subject_kind kind, const char *node, const char *name,
                struct subject *subject)
{
    (void)node;
    if (kind == SUBJECT_JOB && !shares_find(shares_of(model), name, NULL) &&
        feed_look_up(feeds_of(model), &job_name_message, name, NULL, NULL) < 0)
        return -ENOENT;
    *subject = (struct subject){.kind = kind};
    if (kind == SUBJECT_JOB)
        TEXT_COPY(subject->name, name);
    return 0;
}

static int list(struct model *model, enum subject_kind kind, const char *node, listing *entries)
{
    (void)node;
    if (kind != SUBJECT_JOB)
        return 0;
    int result = shares_list(shares_of(model), false, entries);
    if (result == 0)
        result = listing_add_notices(entries, feeds_of(model), &job_name_message);
    return result < 0 ? result : listing_drop_repeats(entries);
}

static int profile_of(struct model *model, const struct subject *subject, source_set sources,
                      struct profile *profile)
{
    struct jobs *jobs = model_state(model, &jobs_module);
    source_set of_log = SOURCES(SOURCE_JOBS, SOURCE_JOB_GROUPS);
    if (subject->kind == SUBJECT_CLUSTER) {
        /* The tables need no node's beat, and there may be thousands to fetch. */
        bool tables = !sources_empty(sources_common(sources, of_log));
        int result = tables ? job_tables_fill(&jobs->shares, &jobs->names, sources, profile) : 0;
        bool more = !tables || !sources_empty(sources_without(sources, of_log));
        return result == 0 && more ? cluster_profile(model, jobs->roster, sources, profile)
                                   : result;
    }
    int result = job_profile(&jobs->shares, subject->name, sources, profile);
    if (result == 0 && WANTS(sources, SOURCE_EFFICIENCY)) {
        char user[USER_NAME_SIZE];
        user_name_of(&jobs->names, profile->figures.of[FIGURE_USER], boot_ns() + NAMING_NS, user);
        profile_set_text(profile, TEXT_USER_NAME, user);
    }
    return result;
}

static void stop(struct model *model)
{
    shares_stop(model);
    user_names_free(&((struct jobs *)model_state(model, &jobs_module))->names);
}

const struct module jobs_module = {
    .state_size = sizeof(struct jobs),
    .region_name = "cluster-roster",
    .region_size = sizeof(struct roster),
    .start = start,
    .ready = shares_ready,
    .stop = stop,
    .on[CHANGE_SAMPLED] = shares_sampled,
    .on[CHANGE_WINDOW_ENDED] = shares_end_window,
    .on[CHANGE_REVIEW_ENDED] = shares_end_review,
    .on[CHANGE_STARTED] = shares_container_runs,
    .on[CHANGE_RENAMED] = shares_container_runs,
    .on[CHANGE_ENDED] = shares_container_ended,
    .kinds = 1U << SUBJECT_JOB | 1U << SUBJECT_CLUSTER,
    .find = find,
    .list = list,
    .profile = profile_of,
};
