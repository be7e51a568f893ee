/* The modules that log what happens on this node, and the thread that tells listeners of it. */
#include "profilefs/record/events.h"

#include <string.h>

#include "fs/record/events/teller.h"
#include "fs/record/store/clock.h"
#include "profilefs/base/waker.h"
#include "profilefs/record/runs.h"

#define ROUND_PAUSE_NS (50 * NS_PER_MS) /* bounds what a flood costs the listeners */
#define IDLE_NS (3600 * NS_PER_SECOND)

struct events {
    struct teller teller;
    struct waker waker;
    pthread_t thread;
    bool has_thread, has_learnt;

    pthread_mutex_t listeners_lock; /* held while they are called */
    struct {
        event_hearer *hear;
        void *context;
    } listeners[LISTENER_COUNT];
};
extern const struct module event_log_module;

static struct events *events_of(struct model *model)
{
    return model_state(model, &event_log_module);
}

/* Holds the lock to the end of the block, and then wakes the thread if there is a new event. */
struct update {
    struct events *events;
    uint64_t last;
};

static struct update begin_update(struct events *events)
{
    pthread_mutex_lock(&events->teller.log.lock);
    return (struct update){events, events->teller.log.last};
}

static void end_update(const struct update *update)
{
    struct event_log *log = &update->events->teller.log;
    bool news = log->last != update->last;
    pthread_mutex_unlock(&log->lock);
    if (news)
        waker_wake(&update->events->waker);
}
#define UPDATING(model)                                                                            \
    CLEANUP(end_update)                                                                            \
    __attribute__((unused)) struct update update_ = begin_update(events_of(model))

static struct teller *teller_of(struct model *model)
{
    return &events_of(model)->teller;
}

/* Gives how long to wait. */
static uint64_t take_round(struct events *events)
{
    pthread_mutex_lock(&events->teller.log.lock);
    uint64_t due_ns = teller_tend(&events->teller), now_ns = boot_ns();
    pthread_mutex_unlock(&events->teller.log.lock);
    uint64_t wait_ns = MIN(IDLE_NS, due_ns - MIN(due_ns, now_ns));

    LOCKED(&events->listeners_lock);
    for (size_t i = 0; i < LISTENER_COUNT; i++) {
        uint64_t wanted_ns = events->listeners[i].hear
                                 ? events->listeners[i].hear(events->listeners[i].context)
                                 : IDLE_NS;
        wait_ns = MIN(wait_ns, wanted_ns);
    }
    return wait_ns;
}

static void *run(void *context)
{
    struct events *events = context;
    pthread_setname_np(pthread_self(), "events");
    for (uint64_t began_ns = 0; waker_wait(&events->waker, take_round(events));
         began_ns = boot_ns())
        sleep_until_boot_ns(began_ns + ROUND_PAUSE_NS);
    return NULL;
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    teller_open(teller_of(model), model);
    return 0;
}

/* So that the first reader of a container's events need not read all the chunks. */
static void learn_filters(void *context)
{
    struct events *events = context;
    CLEANUP(buffer_free) struct buffer none = {0};
    struct event_selection nobody = {.kind = SUBJECT_JOB, .name = "/"};
    if (!events->has_learnt)
        log_gather(&events->teller.log, &nobody, NULL, &(uint64_t){0}, &none);
    events->has_learnt = true;
}

static void ready(struct model *model)
{
    struct events *events = events_of(model);
    store_set_task(store_of(model), COLLECTION_EVENTS, learn_filters, events);
    store_wake(store_of(model));
    UPDATING(model);
    teller_get_ready(&events->teller);
    int failure = pthread_create(&events->thread, NULL, run, events);
    events->has_thread = !failure;
    if (failure)
        log_line("poll will not tell of events: cannot start a thread: %s", strerror(failure));
}

static void stop(struct model *model)
{
    struct events *events = events_of(model);
    store_set_task(store_of(model), COLLECTION_EVENTS, NULL, NULL);
    waker_stop(&events->waker);
    if (events->has_thread)
        pthread_join(events->thread, NULL);
    teller_close(&events->teller);
}

static void on_added(struct model *model, const struct change *change)
{
    UPDATING(model);
    teller_added(teller_of(model), change->container);
}

static void read_conditions(const struct container *container, struct conditions *conditions)
{
    const struct cgroup *cgroup = &container->cgroup;
    conditions->frozen = cgroup->present ? cgroup_is_frozen_in(NULL, cgroup) : -ENOENT;
    cgroup_read_limits(cgroup, &conditions->limits);
}

static void on_started(struct model *model, const struct change *change)
{
    struct conditions conditions;
    read_conditions(change->container, &conditions);
    UPDATING(model);
    teller_started(teller_of(model), change->container, &conditions);
    events_wake(model); /* its start may have been held back */
}

static void on_renamed(struct model *model, const struct change *change)
{
    UPDATING(model);
    teller_renamed(teller_of(model), change->container);
}

static void on_adjusted(struct model *model, const struct change *change)
{
    struct conditions conditions;
    read_conditions(change->container, &conditions);
    UPDATING(model);
    teller_adjusted(teller_of(model), change->container, &conditions);
}

static void on_ended(struct model *model, const struct change *change)
{
    CLEANUP(profile_free) struct profile end;
    profile_init(&end, SUBJECT_EXITED);
    runs_set_reason(model, change->container, &end);
    UPDATING(model);
    teller_ended(teller_of(model), change->container, end.texts[TEXT_EXIT_REASON] ?: "unknown");
}

static void on_removed(struct model *model, const struct change *change)
{
    UPDATING(model);
    teller_removed(teller_of(model), change->container);
    events_wake(model);
}

/* An event's time is in whole seconds, by which at/ could not find a window that holds none. */
static bool can_be_named(const struct review *review)
{
    return floor(unix_seconds_at(review->to_ns)) > unix_seconds_at(review->from_ns + 2 * NS_PER_MS);
}

/* Whatever is still so is found again, but a run that has ended is judged only once. */
static void on_reviewed(struct model *model, const struct change *change)
{
    if (!change->profile->measured[TABLE_FINDINGS] ||
        (change->profile->kind != SUBJECT_EXITED && !can_be_named(change->review)))
        return;
    UPDATING(model);
    teller_reviewed(teller_of(model), change->target->container, &change->profile->findings,
                    change->review->to_ns);
}

/* An earlier finding clears after several windows without it. */
static void on_rested(struct model *model, const struct change *change)
{
    UPDATING(model);
    teller_reviewed(teller_of(model), change->target->container, &(finding_rows){0},
                    change->review->to_ns);
}

static void on_review_ended(struct model *model, const struct change *change)
{
    UPDATING(model);
    if (can_be_named(change->review))
        teller_end_review(teller_of(model), change->review->to_ns);
    teller_tend(teller_of(model));
}

void events_note_kills(struct model *model, const struct noted_kill *kills, size_t count,
                       void (*save)(void *context), void *context)
{
    if (!count || !events_of(model)) {
        save(context);
        return;
    }
    UPDATING(model);
    store_begin(store_of(model));
    save(context);
    for (size_t i = 0; i < count; i++)
        teller_killed(teller_of(model), &kills[i]);
    store_end(store_of(model));
}

int events_gather(struct model *model, const struct event_selection *selection,
                  const struct event_range *range, uint64_t *cursor, struct buffer *events)
{
    return log_gather(&teller_of(model)->log, selection, range, cursor, events);
}

enum event_news events_peek(struct model *model, const struct event_selection *selection,
                            uint64_t *cursor)
{
    return log_peek(&teller_of(model)->log, selection, cursor);
}

int64_t events_skew(struct model *model)
{
    return store_clock_skew(store_clock(store_of(model)));
}

void events_listen(struct model *model, enum event_listener which, event_hearer *hear,
                   void *context)
{
    struct events *events = events_of(model);
    LOCKED(&events->listeners_lock);
    events->listeners[which].hear = hear;
    events->listeners[which].context = context;
    waker_wake(&events->waker);
}

void events_wake(struct model *model)
{
    waker_wake(&events_of(model)->waker);
}

/* The log must outlast the module that finds OOM kills, whose kills come before an exit. */
const struct module event_log_module = {
    .state_size = sizeof(struct events),
    .start = start,
    .ready = ready,
    .stop = stop,
};

const struct module events_module = {
    .on[CHANGE_ADDED] = on_added,
    .on[CHANGE_STARTED] = on_started,
    .on[CHANGE_RENAMED] = on_renamed,
    .on[CHANGE_ADJUSTED] = on_adjusted,
    .on[CHANGE_ENDED] = on_ended,
    .on[CHANGE_REMOVED] = on_removed,
    .on[CHANGE_REVIEWED] = on_reviewed,
    .on[CHANGE_RESTED] = on_rested,
    .on[CHANGE_REVIEW_ENDED] = on_review_ended,
};
