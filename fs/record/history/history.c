/* The module that gives `history`: a row a window for an hour, then a row a minute for 7 days. */
#include "profilefs/record/history.h"

#include "fs/record/history/series.h"
#include "fs/record/store/clock.h"
#include "profilefs/model/module.h"

#define HISTORY_SECONDS (7 * DAY)

extern const struct module history_module;

static int64_t now_of(struct model *model)
{
    return store_clock_now(store_clock(store_of(model)));
}

static struct series_key series_of(const struct history_key *key)
{
    struct series_key series = {.owner = key->owner};
    if (key->kind == SUBJECT_NODE)
        TEXT_COPY(series.name, "node");
    else
        (void)snprintf(series.name, sizeof(series.name), "%s/%s",
                       key->kind == SUBJECT_JOB ? "job" : "container", key->name);
    return series;
}

void history_append(struct model *model, const struct history_key *key,
                    const struct figures *figures)
{
    struct series_key series = series_of(key);
    struct sample sample = sample_of(now_of(model), figures);
    series_append(model_state(model, &history_module), &series, &sample);
}

/* For no more than the last `seconds`, between two times since 1970. */
static struct collector collector_of(struct model *model, int64_t seconds, double from,
                                     double until)
{
    int64_t now = now_of(model);
    int64_t skew = store_clock_skew(store_clock(store_of(model)));
    return (struct collector){
        .from = (int64_t)fmax(from - (double)skew, (double)(now - seconds)),
        .until = (int64_t)fmin(until - (double)skew, (double)(now + HOUR)),
        .by_minute_until = now - now % MINUTE - HOUR,
        .skew = skew,
    };
}

void history_fill(struct model *model, const struct history_key *key, source_set sources,
                  double from, double until, struct profile *profile)
{
    if (!WANTS(sources, SOURCE_HISTORY, SOURCE_RECENT_HISTORY))
        return;
    bool all = WANTS(sources, SOURCE_HISTORY);
    struct series_key series = series_of(key);
    struct collector collector = collector_of(model, all ? HISTORY_SECONDS : HOUR, from, until);
    profile->measured[TABLE_HISTORY] =
        series_read(model_state(model, &history_module), &series, all, &collector) == 0;
    LIST_FREE(&profile->history);
    profile->history = collector.rows;
}

/* A window's row has the time of its end, and a minute's row that of its start. */
static int fill_from_row(struct model *model, const struct series_key *series, uint64_t at_ms,
                         struct figures *figures)
{
    struct collector collector = collector_of(model, HISTORY_SECONDS, 0, INFINITY);
    int64_t time = (int64_t)(at_ms / 1000) - collector.skew;
    int64_t window = model_settings(model)->window_seconds;
    bool by_minute = time < collector.by_minute_until;
    int64_t earliest = by_minute ? time - time % MINUTE : time;
    int64_t latest = by_minute && window <= MINUTE ? earliest : time + window;
    if (earliest < collector.from)
        return -ENOENT;

    collector.from = earliest;
    collector.until = latest + MINUTE;
    int result = series_read(model_state(model, &history_module), series, true, &collector);
    if (result == 0 && (collector.rows.count == 0 || collector.first.time > latest))
        result = -ENOENT;
    LIST_FREE(&collector.rows);
    for (size_t i = 0; result == 0 && i < RECORDED_COUNT; i++)
        figures->of[recorded_columns[i].figure] = sample_value(&collector.first, i);
    return result;
}

static int profile_past(struct model *model, const struct subject *subject, source_set sources,
                        struct profile *profile)
{
    (void)sources;
    /* Access goes by who has the name now, so an earlier owner's rows are out of reach. */
    struct container container = {0};
    bool known = subject->kind == SUBJECT_CONTAINER
                     ? container_by_name(model, subject->name, &container) == 0
                     : subject->kind == SUBJECT_NODE || subject->kind == SUBJECT_JOB;
    if (!known || *subject->node)
        return -ENOENT;
    struct series_key series =
        series_of(&(struct history_key){subject->kind, subject->name, container.owner});
    return fill_from_row(model, &series, subject->at_ms, &profile->figures);
}

static struct history_key key_of(const struct target *target)
{
    const struct container *container = target->container;
    return (struct history_key){target->kind, container ? container->name : "",
                                container ? container->owner : 0};
}

static void on_sampled(struct model *model, const struct change *change)
{
    struct history_key key = key_of(change->target);
    history_append(model, &key, &change->profile->figures);
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    struct history_key key = key_of(target);
    if (target->kind != SUBJECT_TASK)
        history_fill(target->model, &key, sources, 0, INFINITY, profile);
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    series_start(model_state(model, &history_module), store_of(model), now_of(model),
                 model_settings(model)->window_seconds);
    return 0;
}

static void on_window_ended(struct model *model, const struct change *change)
{
    (void)change;
    series_maintain(model_state(model, &history_module), now_of(model));
}

static void stop(struct model *model)
{
    series_stop(model_state(model, &history_module), now_of(model));
}

const struct module history_module = {
    .state_size = sizeof(struct series_table),
    .start = start,
    .stop = stop,
    .sources = SOURCE_LIST(SOURCE_HISTORY, SOURCE_RECENT_HISTORY),
    .fill = fill,
    .on[CHANGE_SAMPLED] = on_sampled,
    .on[CHANGE_WINDOW_ENDED] = on_window_ended,
    .kinds = SUBJECTS_PAST,
    .profile = profile_past,
};
