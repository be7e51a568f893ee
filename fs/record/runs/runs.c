/* The module that follows runs: `restarts`, `restart_history` and exited/. */
#include <string.h>

#include "fs/record/runs/exit_info.h"
#include "fs/record/runs/recorder.h"
#include "profilefs/analysis/merge.h"
#include "profilefs/base/keep.h"
#include "profilefs/base/status.h"
#include "profilefs/model/run_totals.h"
#include "profilefs/record/runs.h"
#include "profilefs/schema/codec.h"
#include "profilefs/sources/scheduling.h"

#define READY_WAIT_MS 400

struct runs {
    struct recorder recorder;

    /* The thread that measures a last profile must not wait for the end that it has yet to post. */
    _Atomic pthread_t measuring_last;

    /* `recall` is asked about one path once for each hierarchy. */
    char recalled_path[PATH_MAX];
    struct cgroup_run recalled;
    bool recall_failed;

    pthread_mutex_t mutex;   /* guards what follows */
    struct exit_info *exits; /* by slot, in shared memory */
    enum runtime runtimes[CONTAINER_SLOTS];
};

extern const struct module runs_module;

static struct runs *runs_of(struct model *model)
{
    return model_state(model, &runs_module);
}

static void describe(struct model *model, const struct change *change, struct event *event)
{
    const struct container *container = change->container;
    *event = (struct event){
        .kind = change->kind,
        .slot = container->slot,
        .serial = container->serial,
        .instance = container->instance,
        .started_ns = container->started_ns,
        .ended_ns = container->ended_ns,
        .owner = container->owner,
        .tenant = container->tenant,
        .found_running = container->found_running,
        .unrecalled = store_clock(store_of(model))->guessed ||
                      (container->found_running && runs_of(model)->recall_failed),
        .running = container->running && change->kind != CHANGE_ADDED,
        .in_pod = container_is_in_pod(container),
    };
    TEXT_COPY(event->name, container->name);
}

static void post_change(struct model *model, const struct change *change)
{
    struct event event;
    describe(model, change, &event);
    recorder_post(&runs_of(model)->recorder, &event, change->container->cgroup.path,
                  &(struct buffer){0});
}

static void post_for_node(struct runs *runs, enum change_kind kind)
{
    struct event event = {
        .kind = kind, .slot = NODE_SLOT, .serial = NODE_SERIAL, .running = true, .name = NODE_NAME};
    recorder_post(&runs->recorder, &event, NODE_NAME, &(struct buffer){0});
}

static int start(struct model *model, struct error *error)
{
    struct runs *runs = runs_of(model);
    runs->exits = keep_region("runs-exits", CONTAINER_SLOTS * sizeof(*runs->exits));
    int result = runs->exits ? recorder_start(&runs->recorder, model) : -errno;
    if (result < 0)
        return error_set(error, result, "cannot start to record runs: %s", strerror(-result));
    post_for_node(runs, CHANGE_STARTED);
    return 0;
}

static void ready(struct model *model)
{
    post_for_node(runs_of(model), EVENT_READY);
    queue_await_empty(&runs_of(model)->recorder.queue, READY_WAIT_MS);
}

static void on_added(struct model *model, const struct change *change)
{
    struct runs *runs = runs_of(model);
    const struct container *container = change->container;
    post_change(model, change);
    LOCKED(&runs->mutex);
    runs->runtimes[container->slot] = container->runtime;
    if (runs->exits[container->slot].serial != container->serial)
        exit_info_reset(&runs->exits[container->slot], container->serial,
                        container->since_ns > model_since_ns(model));
}

static void on_ending(struct model *model, const struct change *change)
{
    (void)change;
    runs_of(model)->measuring_last = pthread_self();
}

/* There is room for whatever a container that has no process left can hold. */
static void encode_last(struct profile *last, struct buffer *text)
{
    TABLE_EACH(table)
        last->measured[table->id] &= !table->stored_apart;
    do {
        if (profile_encode(last, text) == 0)
            return;
        buffer_free(text);
    } while (profile_omit_tables(last));
}

static void on_ended(struct model *model, const struct change *change)
{
    struct runs *runs = runs_of(model);
    const struct container *container = change->container;
    runs->measuring_last = 0;
    struct event event;
    describe(model, change, &event);
    event.run.uptime_ms = container_uptime_ms(container, container->ended_ns);
    event.run.ended = unix_seconds_at(container->ended_ns);
    event.run.started = event.run.ended - event.run.uptime_ms / 1e3;

    /* It borrows the tables and texts, but for those that are changed here. */
    struct profile last = *change->profile;
    CLEANUP(profile_free) struct profile copied;
    last.measured[TABLE_COUNTERS] &= digest_copy(change->profile, &copied) == 0;
    last.counters = copied.counters;
    last.texts[TEXT_STATE] = last.texts[TEXT_EXIT_REASON] = NULL;
    CLEANUP(buffer_free) struct buffer text = {0};

    LOCKED(&runs->mutex);
    struct exit_info next = runs->exits[container->slot];
    if (!next.main_is_init &&
        scheduling_check_exits(model, container, container->started_ns) == -ENODATA)
        next.main_end_ns = 0; /* the main process may be one that found no room */
    exit_info_conclude(&next, container->ended_ns, &last, &event.run);
    last.texts[TEXT_EXIT_REASON] = event.run.reason;
    profile_narrow_to_run(model, container, &last);
    last.texts[TEXT_EXIT_REASON] = NULL;
    /* When many events wait, the room that is left is kept for their reasons and times. */
    if (queue_is_long(&runs->recorder.queue)) {
        status_count("store_dropped_records", 1);
        profile_init(&last, SUBJECT_EXITED);
        last.figures.of[FIGURE_UID] = container->owner;
    }
    exited_describe_end(&event.run, &last);
    encode_last(&last, &text);
    recorder_post(&runs->recorder, &event, container->cgroup.path, &text);
    /* After the post: if this worker is killed before it, the next needs the old value. */
    runs->exits[container->slot] = next;
    free(last.texts[TEXT_STATE]);
    free(last.texts[TEXT_EXIT_REASON]);
}

void runs_set_reason(struct model *model, const struct container *container,
                     struct profile *profile)
{
    struct runs *runs = runs_of(model);
    if (!runs)
        return;
    LOCKED(&runs->mutex);
    const struct exit_info *info = &runs->exits[container->slot];
    if (info->serial != container->serial)
        return;
    profile_set_text(profile, TEXT_EXIT_REASON, info->last_reason);
    profile->figures.of[FIGURE_CPU_USAGE_US] = info->last_cpu_us;
}

static void on_process_ended(struct model *model, const struct change *change)
{
    struct runs *runs = runs_of(model);
    const struct holders *holders = change->holders;
    LOCKED(&runs->mutex);
    for (unsigned i = 0; i < holders->count; i++) {
        uint32_t slot = holders->slots[i];
        if (runs->exits[slot].serial == holders->serials[i])
            exit_info_note_process(&runs->exits[slot], change->process,
                                   i == 0 ? runs->runtimes[slot] : RUNTIME_NONE);
    }
}

static void on_sampled(struct model *model, const struct change *change)
{
    struct runs *runs = runs_of(model);
    const struct container *container = change->target->container;
    LOCKED(&runs->mutex);
    if (container && runs->exits[container->slot].serial == container->serial)
        exit_info_note_sample(&runs->exits[container->slot], change->profile,
                              change->target->now_ns);
}

/* A cgroup that stays may have emptied and refilled while no profilefs watched. */
static bool was_refilled(const struct store_clock *clock, const struct container *container)
{
    const struct clock_mark *mark = &clock->previous;
    struct occupant oldest;
    return strcmp(mark->boot_id, clock->boot_id) == 0 &&
           cgroup_oldest_process(&container->cgroup, &oldest, NULL) == 0 &&
           oldest.start_ns > clock_last_watched_ns(mark);
}

/* A run is known by its start, so giving that back keeps an upgrade from counting as a restart. */
static bool recall(struct model *model, const struct container *container, char name[NAME_SIZE],
                   uint64_t *started_ns)
{
    struct runs *runs = runs_of(model);
    const struct store_clock *clock = store_clock(store_of(model));
    const char *path = container->cgroup.path;
    struct cgroup_run *latest = &runs->recalled;
    if (strcmp(runs->recalled_path, path) != 0) {
        TEXT_COPY(runs->recalled_path, path);
        runs->recall_failed |=
            cgroup_run_load(store_of(model), path, latest) < 0 || latest->unknown;
    }
    if (!*latest->name || latest->id.instance != container->instance ||
        latest->owner != container->owner || strcmp(path, NODE_NAME) == 0 ||
        strcmp(latest->id.boot_id, clock->boot_id) != 0)
        return false;
    text_copy(name, NAME_SIZE, latest->name);
    *started_ns = latest->running && !was_refilled(clock, container) ? latest->id.started_ns : 0;
    return true;
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    struct runs *runs = runs_of(target->model);
    if (target->kind != SUBJECT_TASK && !pthread_equal(runs->measuring_last, pthread_self()))
        restarts_fill(&runs->recorder.state.restarts, target, sources, profile);
}

int runs_list_restarted(struct model *model, lasting_list *list)
{
    return restarts_list_removed(&runs_of(model)->recorder.state.restarts, list);
}

static int find(struct model *model, enum subject_kind kind, const char *node, const char *name,
                struct subject *subject)
{
    (void)kind, (void)node;
    return exited_find(&runs_of(model)->recorder.state.exited, name, subject);
}

static int list(struct model *model, enum subject_kind kind, const char *node, listing *entries)
{
    (void)kind, (void)node;
    return exited_list(&runs_of(model)->recorder.state.exited, entries);
}

static int profile_of(struct model *model, const struct subject *subject, source_set sources,
                      struct profile *profile)
{
    return exited_profile(&runs_of(model)->recorder.state.exited, model, subject->name, sources,
                          profile);
}

static void stop(struct model *model)
{
    recorder_stop(&runs_of(model)->recorder);
}

const struct module runs_module = {
    .state_size = sizeof(struct runs),
    .start = start,
    .ready = ready,
    .stop = stop,
    .sources = SOURCE_LIST(SOURCE_RESTARTS, SOURCE_RESTART_HISTORY),
    .fill = fill,
    .on[CHANGE_ADDED] = on_added,
    .on[CHANGE_STARTED] = post_change,
    .on[CHANGE_RENAMED] = post_change,
    .on[CHANGE_ENDING] = on_ending,
    .on[CHANGE_ENDED] = on_ended,
    .on[CHANGE_REMOVED] = post_change,
    .on[CHANGE_PROCESS_ENDED] = on_process_ended,
    .on[CHANGE_SAMPLED] = on_sampled,
    .recall = recall,
    .kinds = 1U << SUBJECT_EXITED,
    .find = find,
    .list = list,
    .profile = profile_of,
};
