/* One run of a job, from the shares of its nodes. */
#include "fs/jobs/latest_run.h"

#include <string.h>

#include "fs/jobs/efficiency.h"

static bool is_running(const struct heard_share *heard)
{
    return heard->share->running && !heard->down;
}

static double end_of(const struct heard_share *heard)
{
    return is_running(heard) ? INFINITY : heard->share->until;
}

static int compare_identity(const struct share *a, const struct share *b)
{
    return a->run != b->run ? COMPARE(a->run, b->run) : strcmp(a->node, b->node);
}

static int compare_latest_message_first(const void *left, const void *right)
{
    const struct heard_share *a = left, *b = right;
    int order = compare_identity(a->share, b->share);
    if (!order)
        order = COMPARE(a->share->running, b->share->running);
    if (!order)
        order = COMPARE(b->local, a->local);
    return order ? order : COMPARE(a->silence_ms, b->silence_ms);
}

static int compare_latest_first(const void *left, const void *right)
{
    const struct heard_share *a = left, *b = right;
    int order = COMPARE(end_of(b), end_of(a));
    return order ? order : COMPARE(b->share->began, a->share->began);
}

static int compare_by_node(const void *left, const void *right)
{
    const struct share *a = ((const struct heard_share *)left)->share;
    const struct share *b = ((const struct heard_share *)right)->share;
    int order = strcmp(a->node, b->node);
    return order ? order : COMPARE(b->began, a->began);
}

void select_latest_run(heard_shares *shares)
{
    size_t kept = 0;
    LIST_SORT(shares, compare_latest_message_first);
    LIST_EACH(heard, shares) {
        if (!kept || compare_identity(shares->items[kept - 1].share, heard->share) != 0)
            shares->items[kept++] = *heard;
    }
    shares->count = kept;

    /* A node runs one share of a job at a time, so its earlier ones are over whatever they say. */
    LIST_SORT(shares, compare_by_node);
    for (size_t i = 1; i < shares->count; i++) {
        if (strcmp(shares->items[i].share->node, shares->items[i - 1].share->node) == 0 &&
            !shares->items[i].local)
            shares->items[i].down = shares->items[i].share->running;
    }

    LIST_SORT(shares, compare_latest_first);
    double began = INFINITY;
    for (kept = 0; kept < shares->count; kept++) {
        if (kept && end_of(&shares->items[kept]) <= began)
            break;
        began = fmin(began, shares->items[kept].share->began);
    }
    shares->count = kept;
}

const char *run_state(const heard_shares *run)
{
    if (is_running(&run->items[0]))
        return "running";
    LIST_EACH(heard, run) {
        if (heard->down)
            return "down";
    }
    return "exited";
}

struct candidate {
    struct member member;
    uint64_t key;
    size_t order;
};

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    int order = a->key != b->key ? COMPARE(a->key, b->key) : strcmp(a->member.node, b->member.node);
    return order ? order : COMPARE(a->order, b->order);
}

/* The wall clocks of two nodes are compared only for a share that has ended. */
static double lag_ms_of(const struct heard_share *last, const struct heard_share *heard,
                        const struct share_member *own)
{
    const struct heard_share *clock = heard->share->running ? heard : last;
    if (clock->down)
        return INFINITY;
    return share_member_lag_ms(own, clock->share->until) +
           (is_running(clock) ? fmax(clock->silence_ms, 0) : 0);
}

/* A job that has ended shows its last window, as a finished run does. */
static struct member member_of(const heard_shares *run, const struct heard_share *heard,
                               const struct share_member *own)
{
    const struct heard_share *last = &run->items[0];
    struct member member = {heard->share->node,
                            own->name,
                            MEMBER_EXITED,
                            .profile = &own->digest,
                            .lag_ms = lag_ms_of(last, heard, own),
                            .has_script = heard->share->account.flags & ACCOUNT_HAS_SCRIPT};
    if (own->running) {
        member.state = heard->down ? MEMBER_DOWN : MEMBER_RUNNING;
        member.current = !heard->down;
    } else if (!last->share->running) {
        double ended = own->digest.figures.of[FIGURE_ENDED];
        member.current = ended >= last->share->until - last->share->window_seconds;
    }
    return member;
}

/* Marks those that ended before the last current one began, whose memory is not to be added. */
static void mark_superseded(member_list *members)
{
    double last_began_ms = INFINITY;
    LIST_EACH(member, members) {
        if (member->current)
            last_began_ms =
                fmin(last_began_ms, member->lag_ms + member->profile->figures.of[FIGURE_UPTIME]);
    }
    LIST_EACH(member, members)
        member->superseded = member->state == MEMBER_EXITED && member->lag_ms > last_began_ms;
}

int run_members(const heard_shares *run, member_list *members)
{
    size_t most = 0, count = 0;
    LIST_EACH(heard, run)
        most += heard->share->members.count + 1;
    CLEANUP(free_pointer) struct candidate *all = calloc(most + 1, sizeof(*all));
    if (!all)
        return -ENOMEM;
    LIST_EACH(heard, run) {
        const struct share *share = heard->share;
        for (size_t i = 0; i < share->members.count; i++, count++) {
            const struct share_member *own = &share->members.items[i];
            all[count] = (struct candidate){member_of(run, heard, own), own->key, count};
        }
        if (share->earlier)
            all[count++] = (struct candidate){
                {share->node, "", MEMBER_UNLISTED, .profile = share->earlier}, share->run, 0};
    }

    /* A cgroup that empties and refills is in several shares, and the latest has all its totals. */
    qsort(all, count, sizeof(*all), compare_candidates);
    for (size_t i = 0; i < count; i++) {
        if (i && all[i].key == all[i - 1].key &&
            strcmp(all[i].member.node, all[i - 1].member.node) == 0)
            continue;
        if (LIST_APPEND(members, all[i].member) < 0)
            return -ENOMEM;
    }
    mark_superseded(members);
    LIST_EACH(member, members)
        member->job_is_over = !run->items[0].share->running;
    return 0;
}

void run_describe(const heard_shares *run, const member_list *members, struct figures *figures)
{
    double *of = figures->of;
    LIST_EACH(member, members) {
        of[FIGURE_SINCE] = fmin(of[FIGURE_SINCE], member->profile->figures.of[FIGURE_SINCE]);
        of[FIGURE_BATCH] = fmax(of[FIGURE_BATCH], member->profile->figures.of[FIGURE_BATCH]);
    }
    const struct heard_share *last = &run->items[0];
    merge_recent_cpu(members, last->share->window_seconds * 1e3, figures);
    if (!last->share->running)
        of[FIGURE_ENDED] = last->share->until;
    LIST_EACH(heard, run)
        of[FIGURE_USER] = fmax(of[FIGURE_USER], heard->share->account.uid);
    if (last->down)
        return;

    /* Wall clocks only place shares that have ended; the rest is on the nodes' boot clocks. */
    double last_age_ms = last->share->age_ms + (is_running(last) ? last->silence_ms : 0);
    LIST_EACH(heard, run) {
        double age_ms = is_running(heard)
                            ? heard->share->age_ms + heard->silence_ms
                            : last_age_ms + (last->share->began - heard->share->began) * 1e3;
        of[FIGURE_UPTIME] = fmax(of[FIGURE_UPTIME], floor(age_ms));
    }
}

int run_merge(const heard_shares *run, source_set sources, struct profile *profile)
{
    CLEANUP(list_free) member_list members = {0};
    int result = run_members(run, &members);
    if (result == 0)
        result = merge_members(&members, sources, profile);
    if (result < 0)
        return result;
    profile_set_text(profile, TEXT_STATE, members_are_frozen(&members) ? "frozen" : run_state(run));
    run_describe(run, &members, &profile->figures);
    return 0;
}

/* When a node has had more runs than it keeps, the oldest that is left answers for the rest. */
static void add_runs_not_kept(const struct node_account *nodes, struct account *accounts,
                              const heard_shares *run)
{
    for (size_t first = 0, count; first < run->count; first += count) {
        const struct share *oldest = run->items[nodes[first].account - accounts].share;
        for (count = 1;
             first + count < run->count && strcmp(nodes[first + count].node, oldest->node) == 0;
             count++) {
            const struct share *share = run->items[nodes[first + count].account - accounts].share;
            oldest = share->number < oldest->number ? share : oldest;
        }
        struct account *any = &accounts[nodes[first].account - accounts];
        if (count >= KEPT_RUNS) {
            any->cpu_used_ms += oldest->before.cpu_used_ms;
            any->peak_bytes = fmax(any->peak_bytes, oldest->before.peak_bytes);
        }
    }
}

int run_show_efficiency(const heard_shares *run, struct profile *profile)
{
    CLEANUP(free_pointer) struct account *accounts = calloc(run->count, sizeof(*accounts));
    CLEANUP(free_pointer) struct node_account *nodes = calloc(run->count, sizeof(*nodes));
    if (!accounts || !nodes)
        return -ENOMEM;
    for (size_t i = 0; i < run->count; i++) {
        accounts[i] = run->items[i].share->account;
        if (run->items[i].down)
            accounts[i].outcome = OUTCOME_DOWN;
        nodes[i] = (struct node_account){run->items[i].share->node, &accounts[i]};
    }
    node_accounts_sort(nodes, run->count);
    add_runs_not_kept(nodes, accounts, run);
    struct efficiency efficiency = efficiency_of(nodes, run->count);
    efficiency_show(&efficiency, profile);
    return 0;
}

int run_history(const heard_shares *run, history_rows *rows)
{
    if (run->count == 1) {
        LIST_EACH(row, &run->items[0].share->history) {
            if (LIST_APPEND(rows, *row) < 0)
                return -ENOMEM;
        }
        return 0;
    }
    CLEANUP(free_pointer) struct series *series = calloc(run->count, sizeof(*series));
    if (!series)
        return -ENOMEM;
    double complete_until = INFINITY;
    for (size_t i = 0; i < run->count; i++) {
        const struct share *share = run->items[i].share;
        series[i] = (struct series){share->history_step, &share->history};
        if (is_running(&run->items[i]) && share->history.count)
            complete_until =
                fmin(complete_until, share->history.items[share->history.count - 1].time);
    }
    int result = merge_histories(series, run->count, rows);
    /* A row that some node has yet to report on would show a dip that is not there. */
    while (rows->count && rows->items[rows->count - 1].time > complete_until)
        rows->count--;
    return result;
}
