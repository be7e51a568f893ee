/*
 * The module that judges every subject after each window, for the past, the events and history. It
 * has a thread of its own, since following a slow peer can wait for the network.
 *
 * Every running container is judged, from its sample and whatever else the rules ask for. Reading
 * its other files costs several times as much, so containers take turns when there are many. Those
 * of them that are at rest are judged in a minute's first window, and then only if they stir.
 */
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

#include "fs/review/ended_runs.h"
#include "fs/review/inbox.h"
#include "fs/review/verdicts.h"
#include "profilefs/base/cost.h"
#include "profilefs/base/status.h"
#include "profilefs/base/waker.h"
#include "profilefs/probes/guard.h"
#include "profilefs/record/past.h"

/* The part of a CPU that turns may take: for containers that are busy or in trouble, and others. */
#define BUSY_DIVISOR 50
#define QUIET_DIVISOR 500
#define SAMPLE_NS (160 * NS_PER_US) /* for each container, which comes out of the second */
#define LEAST_BUDGET_NS (3 * NS_PER_MS)
#define USUAL_WINDOW_NS                                                                            \
    (10 * NS_PER_SECOND) /* a shorter one is worth more CPU to whoever chose it */

#define SHORTEST_NS (200 * NS_PER_MS)
#define PEERS_NS (1300 * NS_PER_MS) /* as for a read */
#define STOPPING_NS (30 * NS_PER_MS)

/* For the record of a run that has only just ended. */
#define RECORD_WAIT_NS (100 * NS_PER_MS)
#define RECORD_POLL_NS (5 * NS_PER_MS)

/* What is in memory already. */
#define FREE_SOURCES                                                                               \
    SOURCE_STATE, SOURCE_DISKS, SOURCE_DISK_NEIGHBORS, SOURCE_RESTARTS, SOURCE_TASK_TIME

struct turns {
    uint64_t left_ns;
    uint32_t first_slot, next_first_slot;
};

struct kept_review {
    uint64_t reviewed_ns; /* the end of the latest, or 0 */
    struct kept_runs runs;
};

struct reviewer {
    struct kept_review *kept;
    struct inbox inbox;
    struct ended_runs ended;
    struct waker waker;
    pthread_t thread;
    bool started;
    _Atomic uint64_t due_ns; /* the end of the latest window */

    /* Only for that thread, until it has ended. */
    uint64_t ready_ns;
    uint64_t freezer_changes;
    size_t listed; /* containers, in the last review */
    struct turns busy, quiet;
    uint64_t troubled[CONTAINER_SLOTS]; /* the serial of each that had a finding */
    uint64_t finished[CONTAINER_SLOTS]; /* and of each whose run has ended in this review */
};
extern const struct module review_module;

/* One review. */
struct pass {
    struct model *model;
    struct reviewer *reviewer;
    struct review review;
    struct verdicts verdicts;
    source_set all, free;
    uint64_t records_due_ns;
    bool unwatched; /* it is of the time between two workers */
    bool repeats;   /* see past_repeat */
    bool freezing;  /* some freezer has changed since the last review */
};

static struct reviewer *reviewer_of(struct model *model)
{
    return model_state(model, &review_module);
}

static struct target target_of(const struct pass *pass, const struct container *container)
{
    return (struct target){pass->model, container ? SUBJECT_CONTAINER : SUBJECT_NODE, container,
                           .now_ns = boot_ns(), .batch_ns = pass->verdicts.root.batch_ns};
}

static void announce(struct pass *pass, const struct target *target, const struct profile *profile,
                     bool resting)
{
    model_announce(pass->model, &(struct change){CHANGE_REVIEWED, .container = target->container,
                                                 .target = target, .profile = profile,
                                                 .resting = resting, .review = &pass->review});
}

static void judge(struct pass *pass, const struct target *target, struct profile *profile)
{
    verdicts_make(&pass->verdicts, target->container, profile);
    /* In a batch, only as much is replayed as the rules need. */
    profile_clear_table(profile, &schema_tables[TABLE_WHATIF]);
}

static void measure_all(struct pass *pass, struct target *target, struct profile *profile)
{
    source_set measured = {0};
    measure_more(target, pass->all, &measured, profile);
    judge(pass, target, profile);
    if (!profile->findings.count || !target->container)
        return;
    struct target alone = *target;
    alone.batch_ns = 0;
    measured = sources_without(measured, SOURCES(SOURCE_REPLAY));
    profile_clear_table(profile, &schema_tables[TABLE_STRAGGLERS]);
    measure_more(&alone, SOURCES(SOURCE_REPLAY), &measured, profile);
}

static void measure_from_sample(struct pass *pass, struct target *target, bool busy,
                                struct profile *profile)
{
    bool judged = target->container->running && !pass->review.cut_short;
    source_set measured =
        inbox_read_sample(&pass->reviewer->inbox, target->container, pass->review.to_ns, profile);
    source_set wanted = sources_union(pass->free, SOURCES(busy ? SOURCE_NEIGHBORS : SOURCE_NONE));
    measure_more(target, judged ? wanted : SOURCES(SOURCE_INFO), &measured, profile);
    if (judged)
        judge(pass, target, profile);
}

static enum activity activity_of(const struct pass *pass, const struct container *container)
{
    struct reviewer *reviewer = pass->reviewer;
    if (reviewer->troubled[container->slot] == container->serial)
        return ACTIVITY_BUSY;
    if (container->running)
        return inbox_activity(&reviewer->inbox, container, pass->review.to_ns);
    return container->ended_ns >= pass->review.from_ns ? ACTIVITY_BUSY : ACTIVITY_QUIET;
}

/* The tracer cannot tell a frozen sleeper from another. */
static bool is_frozen(struct target *target)
{
    CLEANUP(profile_free) struct profile profile;
    measure_fill(target, SOURCES(SOURCE_STATE), &profile);
    return profile_in_state(&profile, "frozen");
}

static bool repeat(struct pass *pass, struct target *target)
{
    if (!pass->repeats || (pass->freezing && is_frozen(target)) ||
        !past_repeat(pass->model, target->container, &pass->review))
        return false;
    model_announce(pass->model,
                   &(struct change){CHANGE_RESTED, .target = target, .review = &pass->review});
    return true;
}

static void review_listed(struct pass *pass, const struct container *container)
{
    struct reviewer *reviewer = pass->reviewer;
    enum activity activity = activity_of(pass, container);
    struct target target = target_of(pass, container);
    if (activity == ACTIVITY_AS_IT_WAS && repeat(pass, &target))
        return;
    bool busy = activity == ACTIVITY_BUSY;
    struct turns *turns = busy ? &reviewer->busy : &reviewer->quiet;
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_CONTAINER);
    if (!pass->unwatched && turns->left_ns && container->slot >= turns->first_slot) {
        uint64_t began_ns = cost_so_far_ns();
        measure_all(pass, &target, &profile);
        turns->left_ns -= MIN(turns->left_ns, cost_so_far_ns() - began_ns);
        turns->next_first_slot = turns->left_ns ? 0 : container->slot + 1;
    } else {
        measure_from_sample(pass, &target, busy, &profile);
    }

    /* Whatever was read by slot or by path after it went may be another's. */
    struct container now;
    if (container_by_mark(pass->model, &(struct container_mark){container->serial, container->slot},
                          &now) < 0)
        return;
    if (profile.measured[TABLE_FINDINGS])
        reviewer->troubled[container->slot] =
            profile.findings.count && container->running ? container->serial : 0;
    announce(pass, &target, &profile, activity >= ACTIVITY_RESTING);
}

static bool read_run(struct pass *pass, const struct ended_run *ended, struct profile *profile)
{
    const struct container *container = &ended->container;
    struct subject run = {.kind = SUBJECT_EXITED};
    TEXT_COPY(run.name, container->name);
    const double *figures = profile->figures.of;
    profile_free(profile);
    if (ended->last)
        return profile_copy(ended->last, profile) == 0;
    return model_measure(pass->model, &run, pass->all, profile) == 0 &&
           figures[FIGURE_UID] == container->owner &&
           fabs(figures[FIGURE_ENDED] - unix_seconds_at(container->ended_ns)) < 0.01;
}

/* If it runs again, that says more, unless something was wrong with this run. */
static void review_ended(struct pass *pass, const struct ended_run *ended)
{
    const struct container *container = &ended->container;
    struct container now;
    bool listed = container_by_name(pass->model, container->name, &now) == 0;
    listed = listed && now.owner == container->owner;
    CLEANUP(profile_free) struct profile profile = {0};
    while (!read_run(pass, ended, &profile)) {
        if (boot_ns() >= pass->records_due_ns) {
            status_count("past_dropped_runs", 1);
            return;
        }
        sleep_until_boot_ns(boot_ns() + RECORD_POLL_NS);
    }
    verdicts_make(&pass->verdicts, container, &profile);
    if (listed && now.running && !profile.findings.count)
        return;
    if (listed)
        pass->reviewer->finished[now.slot] = now.serial;
    struct target target = target_of(pass, container);
    announce(pass, &target, &profile, false);
}

static void begin_turns(struct turns *turns, uint64_t budget_ns)
{
    *turns = (struct turns){budget_ns, turns->next_first_slot, 0};
}

static void review_all(struct pass *pass)
{
    struct reviewer *reviewer = pass->reviewer;
    CLEANUP(ended_run_list_free)
    ended_run_list ended = ended_runs_take(&reviewer->ended, pass->model);
    LIST_EACH(run, &ended)
        review_ended(pass, run);

    struct container container;
    reviewer->listed = 0;
    for (uint32_t slot = 0; container_next(pass->model, slot, &container) == 0;
         slot = container.slot + 1) {
        reviewer->listed++;
        if (reviewer->finished[container.slot] == container.serial)
            reviewer->finished[container.slot] = 0;
        else
            review_listed(pass, &container);
    }
    struct target node = target_of(pass, NULL);
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_NODE);
    if (pass->unwatched)
        measure_more(&node, SOURCES(SOURCE_INFO), &(source_set){0}, &profile);
    else
        measure_all(pass, &node, &profile);
    announce(pass, &node, &profile, false);
}

/* A window that the daemon slept through is left out. */
static void review(struct model *model, uint64_t to_ns, bool cut_short)
{
    struct reviewer *reviewer = reviewer_of(model);
    uint64_t window_ns = model_settings(model)->window_seconds * NS_PER_SECOND,
             began_ns = boot_ns();
    uint64_t from_ns = reviewer->kept->reviewed_ns;
    bool unwatched = to_ns == reviewer->ready_ns;
    if (to_ns < from_ns + (unwatched ? NS_PER_MS : SHORTEST_NS))
        return;
    reviewer->kept->reviewed_ns = to_ns;
    struct pass pass = {
        model,
        reviewer,
        {to_ns - from_ns <= 2 * window_ns ? from_ns : to_ns - window_ns, to_ns, cut_short},
        .all = sources_at_once(sources_recorded()),
        .free = SOURCES(FREE_SOURCES, SOURCE_DIAGNOSIS),
        .records_due_ns = began_ns + (unwatched   ? PEERS_NS
                                      : cut_short ? STOPPING_NS
                                                  : RECORD_WAIT_NS),
        .unwatched = unwatched};
    uint64_t budget_ns = MAX(window_ns, USUAL_WINDOW_NS), quiet_ns = budget_ns / QUIET_DIVISOR;
    begin_turns(&reviewer->busy, cut_short ? STOPPING_NS : budget_ns / BUSY_DIVISOR);
    uint64_t freezer_changes = containers_freezer_changes(model);
    pass.freezing = freezer_changes != reviewer->freezer_changes;
    reviewer->freezer_changes = freezer_changes;
    pass.repeats = past_begin_review(model, &pass.review);
    if (pass.repeats) /* most of those whose turn it would be are left out */
        reviewer->quiet.left_ns = 0;
    else
        begin_turns(&reviewer->quiet,
                    MAX(quiet_ns - MIN(quiet_ns, reviewer->listed * SAMPLE_NS), LEAST_BUDGET_NS));
    verdicts_begin(&pass.verdicts, model,
                   began_ns + (cut_short ? STOPPING_NS : MAX(PEERS_NS, window_ns / 2)));
    review_all(&pass);
    verdicts_end(&pass.verdicts);
    model_announce(model, &(struct change){.kind = CHANGE_REVIEW_ENDED, .review = &pass.review});
    status_set("review_ms", "%.1f", (double)(boot_ns() - began_ns) / NS_PER_MS);
}

static void *run(void *model)
{
    pthread_setname_np(pthread_self(), "review");
    guard_this_thread();
    struct reviewer *reviewer = reviewer_of(model);

    /* Of the window that an earlier worker began, only the runs that ended in it are known. */
    if (reviewer->kept->reviewed_ns && reviewer->kept->runs.count)
        review(model, reviewer->ready_ns, true);
    reviewer->kept->reviewed_ns = reviewer->ready_ns;
    while (waker_wait(&reviewer->waker, 3600 * NS_PER_SECOND))
        review(model, reviewer->due_ns, false);
    review(model, boot_ns(), true);
    return NULL;
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    struct reviewer *reviewer = reviewer_of(model);
    reviewer->ended.kept = &reviewer->kept->runs;
    return 0;
}

static void ready(struct model *model)
{
    struct reviewer *reviewer = reviewer_of(model);
    status_count("past_dropped_runs", 0);
    inbox_init(&reviewer->inbox);
    reviewer->ready_ns = boot_ns();
    int failure = pthread_create(&reviewer->thread, NULL, run, model);
    reviewer->started = !failure;
    if (failure)
        log_line("the past is not recorded: cannot start a thread: %s", strerror(failure));
}

static void on_stopping(struct model *model, const struct change *change)
{
    (void)change;
    struct reviewer *reviewer = reviewer_of(model);
    waker_stop(&reviewer->waker);
    if (reviewer->started)
        pthread_join(reviewer->thread, NULL);
    reviewer->started = false;
}

static void stop(struct model *model)
{
    inbox_free(&reviewer_of(model)->inbox);
    ended_runs_free(&reviewer_of(model)->ended);
}

static void on_sampled(struct model *model, const struct change *change)
{
    struct reviewer *reviewer = reviewer_of(model);
    if (change->target->container)
        inbox_add_sample(&reviewer->inbox, change);
    else
        reviewer->due_ns = change->target->batch_ns;
}

static void on_window_ended(struct model *model, const struct change *change)
{
    (void)change;
    waker_wake(&reviewer_of(model)->waker);
}

static void on_ended(struct model *model, const struct change *change)
{
    ended_runs_add(&reviewer_of(model)->ended, model, change);
}

static void on_removed(struct model *model, const struct change *change)
{
    inbox_forget(&reviewer_of(model)->inbox, change->container->slot);
}

const struct module review_module = {
    .state_size = sizeof(struct reviewer),
    .region_name = "review",
    .region_size = sizeof(struct kept_review),
    .start = start,
    .ready = ready,
    .stop = stop,
    .on[CHANGE_ENDED] = on_ended,
    .on[CHANGE_REMOVED] = on_removed,
    .on[CHANGE_SAMPLED] = on_sampled,
    .on[CHANGE_WINDOW_ENDED] = on_window_ended,
    .on[CHANGE_STOPPING] = on_stopping,
};
