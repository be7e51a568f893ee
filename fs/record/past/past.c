/* The module that keeps each review, and gives the subjects of at/. */
#include "profilefs/record/past.h"

#include <stdatomic.h>
#include <string.h>

#include "fs/record/past/merger.h"
#include "fs/record/past/scene.h"
#include "fs/record/store/clock.h"
#include "profilefs/base/moment.h"
#include "profilefs/base/status.h"
#include "profilefs/model/module.h"
#include "profilefs/record/history.h"

#define MERGES_A_WINDOW 3
#define SCENE_LIFE_NS (5 * NS_PER_SECOND)

struct past {
    struct scenes scenes;

    /* Only for the thread that reviews. */
    struct recorder recorder;
    struct merger merger;
    bool merge_due;
    bool has_resting; /* the minute's first window had a container at rest */

    /* That thread writes these, and any reads them. */
    _Atomic int64_t minute_end_ms;
    _Atomic uint64_t standing[CONTAINER_SLOTS]; /* see standing_mark */
};
extern const struct module past_module;

static struct past *past_of(struct model *model)
{
    return model_state(model, &past_module);
}

static int64_t ms_of(uint64_t ns)
{
    return (int64_t)(ns / NS_PER_MS);
}

static struct clocks read_clocks(struct model *model)
{
    struct clocks clocks = {.wall_offset_ms = llround(unix_seconds_at(0) * 1e3),
                            .store_offset_ms = store_clock_epoch(store_clock(store_of(model)))};
    TEXT_COPY(clocks.boot, past_of(model)->scenes.boot);
    return clocks;
}

bool past_begin_review(struct model *model, const struct review *review)
{
    struct past *past = past_of(model);
    if (!past)
        return false;
    struct clocks clocks = read_clocks(model);
    if (recorder_begin(&past->recorder, &clocks,
                       (struct window_span){ms_of(review->from_ns), ms_of(review->to_ns)})) {
        past->merge_due = true;
        past->has_resting = false;
        past->minute_end_ms = recorder_minute_end_ms(&past->recorder);
    }
    return past->has_resting;
}

/* Of a container that has been at rest, and well, ever since this minute's first window. */
static uint64_t standing_mark(const struct past *past, const struct container *container)
{
    const uint64_t parts[] = {container->serial, container->started_ns, hash_text(container->name),
                              (uint64_t)past->minute_end_ms};
    return hash_bytes(parts, sizeof(parts));
}

bool past_may_repeat(struct model *model, const struct container *container, uint64_t to_ns)
{
    const struct past *past = past_of(model);
    return past && ms_of(to_ns) <= past->minute_end_ms &&
           past->standing[container->slot] == standing_mark(past, container);
}

bool past_repeat(struct model *model, const struct container *container,
                 const struct review *review)
{
    return past_may_repeat(model, container, review->to_ns) &&
           recorder_repeat(&past_of(model)->recorder, container_payer(container), container->name);
}

static void on_reviewed(struct model *model, const struct change *change)
{
    struct past *past = past_of(model);
    const struct container *container = change->target->container;
    const struct profile *profile = change->profile;
    bool apart = change->review->cut_short || profile->kind == SUBJECT_EXITED;
    recorder_add(&past->recorder, container ? container_payer(container) : 0,
                 container ? container->name : NODE_ENTRY, apart, profile);
    if (!container || profile->kind == SUBJECT_EXITED)
        return;
    bool stands = change->resting && past->recorder.minute.count == 1 &&
                  profile->measured[TABLE_FINDINGS] && !profile->findings.count;
    past->standing[container->slot] = stands ? standing_mark(past, container) : 0;
    past->has_resting |= stands;
}

static void on_review_ended(struct model *model, const struct change *change)
{
    struct past *past = past_of(model);
    recorder_end(&past->recorder);
    scenes_drop(&past->scenes, boot_ns() - SCENE_LIFE_NS);
    if (past->merge_due && !change->review->cut_short) {
        struct clocks clocks = read_clocks(model);
        past->merge_due = merger_run(&past->merger, &clocks, ms_of(boot_ns()), MERGES_A_WINDOW);
    }
}

/*
 * If the clock was set back in this boot, it may have shown that time twice, or on a day that is
 * now to come. The boot clock tells which was latest.
 */
static int find_latest(struct past *past, const struct moment *moment, int64_t wall_offset_ms,
                       struct subject *node)
{
    const int64_t instants[] = {moment->ms, moment->next_ms};
    int64_t latest_ms = moment->ms - wall_offset_ms;
    for (size_t each = 0; each < COUNT_OF(instants); each++) {
        CLEANUP(minutes_free) minute_list found = {0};
        if (minutes_find(past->scenes.store, NULL, instants[each], &found) < 0)
            return -EIO;
        if (each == 0 && found.count)
            latest_ms = INT64_MIN;
        LIST_EACH(minute, &found) {
            int window = minute_window_at(minute, instants[each] - minute->wall_offset_ms);
            int64_t end_ms = minute->windows[window].to;
            if (strcmp(minute->boot, past->scenes.boot) != 0 || end_ms <= latest_ms)
                continue;
            latest_ms = end_ms;
            node->at_ms = (uint64_t)instants[each];
            node->boot_second = each || found.count > 1 ? (uint32_t)(end_ms / 1000) : 0;
        }
    }
    return 0;
}

int past_find(struct model *model, const char *name, struct subject *node)
{
    struct past *past = past_of(model);
    int64_t uptime_ms = ms_of(boot_ns()), now_ms = uptime_ms + read_clocks(model).wall_offset_ms;
    struct moment moment;
    if (moment_parse(name, now_ms, &moment) < 0)
        return -ENOENT;
    bool ago = moment.kind == MOMENT_AGO;
    *node =
        (struct subject){.kind = SUBJECT_NODE,
                         .at_ms = (uint64_t)(ago ? (now_ms - moment.ms) / 1000 * 1000 : moment.ms)};
    if (ago && moment.ms < uptime_ms)
        node->boot_second = (uint32_t)((uptime_ms - moment.ms) / 1000);
    CLEANUP(scene_close) struct scene *scene = NULL;
    int result = !node->at_ms ? -ENOENT
                 : moment.kind == MOMENT_LATEST
                     ? find_latest(past, &moment, now_ms - uptime_ms, node)
                     : 0;
    result = result ?: scene_open(&past->scenes, node, &scene);

    /* It is before the boot, but the clock has been set forward since. */
    if (result == 0 && ago && !node->boot_second &&
        strcmp(scene->minute.boot, past->scenes.boot) == 0)
        return -ENOENT;
    bool others_may_know = model_settings(model)->cluster && node->at_ms &&
                           now_ms - (int64_t)node->at_ms < 7 * DAY * 1000;
    if (result != 0 || others_may_know)
        return others_may_know ? 0 : result;

    /* One directory for each window, however often a name that moves on is looked up. */
    const struct window_span *span = &scene->minute.windows[scene->window];
    if (node->boot_second) {
        node->at_ms = (uint64_t)(span->to + scene->minute.wall_offset_ms);
        node->boot_second = (uint32_t)(span->to / 1000);
    }
    return 0;
}

static double skew_of(const struct minute_index *minute)
{
    return (double)(minute->wall_offset_ms - minute->store_offset_ms) / 1e3;
}

int past_skew(struct model *model, const struct subject *subject, double *skew)
{
    CLEANUP(scene_close) struct scene *scene = NULL;
    int result = scene_open(&past_of(model)->scenes, subject, &scene);
    if (result == 0)
        *skew = round(skew_of(&scene->minute));
    return result;
}

/* Its rows are dated by the clock as it is now, and are given the dates that they had then. */
static void add_history(struct model *model, const struct scene *scene,
                        const struct subject *subject, source_set sources, struct profile *profile)
{
    double skew = (double)store_clock_skew(store_clock(store_of(model)));
    double skew_then = skew_of(&scene->minute);
    double until = floor(profile->figures.of[FIGURE_TIME] - skew_then) + skew;
    struct history_key key = {subject->kind, subject->name,
                              (uid_t)fmax(profile->figures.of[FIGURE_UID], 0)};
    history_fill(model, &key, SOURCES(SOURCE_HISTORY),
                 until - (WANTS(sources, SOURCE_HISTORY) ? PAST_PLOT_SECONDS : HOUR), until,
                 profile);
    history_rows *rows = &profile->history;
    while (rows->count && rows->items[rows->count - 1].time > until)
        rows->count--;
    LIST_EACH(row, rows)
        row->time += round(skew_then) - skew;
}

static int profile_of(struct model *model, const struct subject *subject, source_set sources,
                      struct profile *profile)
{
    CLEANUP(scene_close) struct scene *scene = NULL;
    int result = scene_open(&past_of(model)->scenes, subject, &scene);
    if (result == 0)
        result = scene_profile(scene, subject->name, profile);
    if (result == 0 && WANTS(sources, SOURCE_HISTORY, SOURCE_RECENT_HISTORY))
        add_history(model, scene, subject, sources, profile);
    return result;
}

static int list(struct model *model, const struct subject *node, listing *entries)
{
    CLEANUP(scene_close) struct scene *scene = NULL;
    int result = scene_open(&past_of(model)->scenes, node, &scene);
    for (size_t i = 0; result == 0 && i < scene->items.count; i++) {
        struct byte_reader bytes = scene->items.items[i].entry->name;
        char name[NAME_SIZE];
        (void)snprintf(name, sizeof(name), "%.*s", (int)bytes_left(bytes),
                       (const char *)bytes.next);
        if (*name)
            result = listing_append(entries, i + 1, 0, name);
    }
    return result;
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    struct past *past = past_of(model);
    struct store *store = past->scenes.store = past->recorder.store = past->merger.store =
        store_of(model);
    minute_name_boot(store_clock(store)->boot_id, past->scenes.boot);
    frame_store_layout(store);
    status_count("past_merged_incidents", 0);
    return 0;
}

static void stop(struct model *model)
{
    struct past *past = past_of(model);
    recorder_free(&past->recorder);
    merger_free(&past->merger);
    scenes_drop(&past->scenes, UINT64_MAX);
}

const struct module past_module = {
    .state_size = sizeof(struct past),
    .start = start,
    .stop = stop,
    .on[CHANGE_REVIEWED] = on_reviewed,
    .on[CHANGE_REVIEW_ENDED] = on_review_ended,
    .kinds = SUBJECTS_PAST,
    .profile = profile_of,
    .list_past = list,
};
