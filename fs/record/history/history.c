/* The module that gives `history`: a row a window for an hour, then a row a minute for 7 days. */
#include "profilefs/record/history.h"

#include <string.h>

#include "fs/record/history/rows.h"
#include "fs/record/store/clock.h"
#include "profilefs/model/module.h"

struct history {
    struct series_table series;
    struct tenures tenures;
    struct row_maker maker;
    struct rule_names rule_names;
};

extern const struct module history_module;

static struct history *history_of(struct model *model)
{
    return model_state(model, &history_module);
}

static int64_t now_of(struct model *model)
{
    return store_clock_now(history_of(model)->series.clock);
}

/* For no more than the last `seconds`, between two times since 1970. */
static struct collector collector_of(struct model *model, int64_t seconds, double from,
                                     double until)
{
    int64_t now = now_of(model);
    int64_t skew = store_clock_skew(history_of(model)->series.clock);
    return (struct collector){
        .from = (int64_t)fmax(from - (double)skew, (double)(now - seconds)),
        .until = (int64_t)fmin(until - (double)skew, (double)(now + HOUR)),
        .by_minute_until = now - now % MINUTE - HOUR,
        .skew = skew,
    };
}

/* `as_of` is the time whose names count. */
static int collect(struct model *model, const struct history_key *key, int64_t as_of,
                   bool with_archive, struct collector *collector)
{
    struct history *history = history_of(model);
    CLEANUP(list_free) stretches parts = {0};
    int result = LIST_APPEND(
        &parts, (struct stretch){series_key_of(key->kind, key->name, key->owner), 0, INT64_MAX});
    if (result == 0 && key->kind == SUBJECT_CONTAINER)
        result = tenures_apply(&history->tenures, key->name, key->owner, as_of, &parts);
    return result < 0 ? result : series_read(&history->series, &parts, with_archive, collector);
}

void history_fill(struct model *model, const struct history_key *key, source_set sources,
                  double from, double until, struct profile *profile)
{
    if (!WANTS(sources, SOURCE_HISTORY, SOURCE_RECENT_HISTORY))
        return;
    bool all = WANTS(sources, SOURCE_HISTORY);
    struct collector collector = collector_of(model, all ? HISTORY_SECONDS : HOUR, from, until);
    collector.rule_names = all ? &history_of(model)->rule_names : NULL;
    int64_t as_of = collector.until;
    /* A row has the time of its window's end, which the skew may round up. */
    collector.until += model_settings(model)->window_seconds + 1;
    profile->measured[TABLE_HISTORY] = collect(model, key, as_of, all, &collector) == 0;
    LIST_FREE(&profile->history);
    profile->history = collector.rows;
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    const struct container *container = target->container;
    struct history_key key = {target->kind, container ? container->name : "",
                              container ? container->owner : 0};
    if (target->kind != SUBJECT_TASK)
        history_fill(target->model, &key, sources, 0, INFINITY, profile);
}

static void on_renamed(struct model *model, const struct change *change)
{
    tenures_note_name(&history_of(model)->tenures, change->container, now_of(model));
}

/* It may have been renamed while it had no cgroup, or while no daemon ran. */
static void on_started(struct model *model, const struct change *change)
{
    on_renamed(model, change);
    rows_run_started(&history_of(model)->maker, change->container);
}

static void on_ended(struct model *model, const struct change *change)
{
    rows_run_ended(&history_of(model)->maker, change->container, change->profile);
}

static void on_removed(struct model *model, const struct change *change)
{
    tenures_note_removal(&history_of(model)->tenures, change->container);
}

static void on_sampled(struct model *model, const struct change *change)
{
    rows_sampled(&history_of(model)->maker, change->target, change->profile);
}

static bool is_loaded(struct history *history)
{
    LOCKED(&history->tenures.mutex);
    return history->series.loaded && history->tenures.loaded;
}

/* For a store that could not be read at the start. The clock may change, so no row is made
 * meanwhile. */
static void load_late(void *context)
{
    struct history *history = history_of(context);
    struct journal journal = {0};
    CLEANUP(buffer_free) struct buffer names = {0};
    if (!is_loaded(history) && journal_fetch(store_of(context), &journal) == 0 &&
        tenures_fetch(store_of(context), &names) == 0) {
        LOCKED(&history->maker.mutex);
        if (!history->tenures.loaded)
            tenures_load(&history->tenures, &names);
        if (!history->series.loaded)
            series_load(&history->series, &journal, now_of(context));
    }
    buffer_free(&journal.records);
}

static void on_reviewed(struct model *model, const struct change *change)
{
    struct history *history = history_of(model);
    const struct profile *profile = change->profile;
    const struct finding_row *worst = profile->findings.count ? profile->findings.items : NULL;
    if (profile->measured[TABLE_FINDINGS] && !change->review->cut_short)
        rows_reviewed(&history->maker, change->container, change->review->to_ns,
                      worst ? worst->severity : 0,
                      worst ? rule_names_number(&history->rule_names, worst->rule) : 0);
}

static void on_rested(struct model *model, const struct change *change)
{
    rows_reviewed(&history_of(model)->maker, change->target->container, change->review->to_ns, 0,
                  0);
}

/* After a review, or before the next window's rows if that is late. */
static void take_rows(struct model *model, const struct change *change)
{
    LOCKED(&history_of(model)->maker.mutex); /* see load_late */
    if (!unjudged_pass_on(&history_of(model)->maker.unjudged) &&
        change->kind == CHANGE_WINDOW_ENDING)
        return;
    series_maintain(&history_of(model)->series, now_of(model));
    if (!is_loaded(history_of(model)))
        store_wake(store_of(model));
}

static void on_window_ending(struct model *model, const struct change *change)
{
    take_rows(model, change);
    rows_window_ending(&history_of(model)->maker);
}

static int start(struct model *model, struct error *error)
{
    struct history *history = history_of(model);
    struct store *store = store_of(model);
    int64_t now = store_clock_now(store_clock(store));
    history->rule_names.store = store;
    tenures_start(&history->tenures, store, now);
    int result = series_start(&history->series, store, now, model_settings(model)->window_seconds);
    if (result == 0)
        result = rows_start(&history->maker, model, &history->series, &history->tenures);
    if (result < 0)
        return error_set(error, result, "cannot map the history's totals: %s", strerror(-result));
    store_set_task(store, COLLECTION_HISTORY, load_late, model);
    return 0;
}

static void stop(struct model *model)
{
    struct history *history = history_of(model);
    store_set_task(store_of(model), COLLECTION_HISTORY, NULL, NULL);
    rows_stop(&history->maker);
    tenures_stop(&history->tenures);
    series_stop(&history->series, now_of(model));
    LIST_FREE(&history->rule_names.known);
}

const struct module history_module = {
    .state_size = sizeof(struct history),
    .start = start,
    .stop = stop,
    .sources = SOURCE_LIST(SOURCE_HISTORY, SOURCE_RECENT_HISTORY),
    .fill = fill,
    .on[CHANGE_STARTED] = on_started,
    .on[CHANGE_RENAMED] = on_renamed,
    .on[CHANGE_ENDED] = on_ended,
    .on[CHANGE_REMOVED] = on_removed,
    .on[CHANGE_SAMPLED] = on_sampled,
    .on[CHANGE_WINDOW_ENDING] = on_window_ending,
    .on[CHANGE_REVIEWED] = on_reviewed,
    .on[CHANGE_RESTED] = on_rested,
    .on[CHANGE_REVIEW_ENDED] = take_rows,
};
