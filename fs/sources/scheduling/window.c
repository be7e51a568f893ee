#include "fs/sources/scheduling/window.h"

#include <string.h>

/* There are two for every process, so only the buckets that have waits are stored. */
struct baseline {
    uint64_t at_ns;
    uint64_t state_ns[STATE_COUNT];
    uint64_t waited_ns;
    size_t count;
    struct {
        uint64_t waits : 56, bucket : 8;
    } buckets[];
};

static uint64_t rise(uint64_t later, uint64_t earlier)
{
    return later > earlier ? later - earlier : 0;
}

static double to_ms(uint64_t ns)
{
    return (double)ns / (double)NS_PER_MS;
}

static struct baseline *make_baseline(const struct times *times, const struct histogram *waits)
{
    uint8_t used[HISTOGRAM_BUCKETS];
    size_t count = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        used[count] = i & UINT8_MAX;
        count += waits->counts[i] != 0;
    }
    struct baseline *baseline = malloc(sizeof(*baseline) + count * sizeof(baseline->buckets[0]));
    if (!baseline)
        return NULL;

    *baseline =
        (struct baseline){.at_ns = times->now_ns, .waited_ns = waits->sum_ns, .count = count};
    memcpy(baseline->state_ns, times->state_ns, sizeof(baseline->state_ns));
    for (size_t i = 0; i < count; i++) {
        baseline->buckets[i].waits = waits->counts[used[i]] & (UINT64_MAX >> 8);
        baseline->buckets[i].bucket = used[i];
    }
    return baseline;
}

void window_roll(struct window *window, const struct times *times, const struct histogram *waits)
{
    struct baseline *baseline = make_baseline(times, waits);
    if (!baseline)
        return;
    if (window->newer) {
        free(window->older);
        window->older = window->newer;
    }
    window->newer = baseline;
}

void window_resume(struct window *window, const struct times *times, const struct histogram *waits)
{
    window_free(window);
    window->older = make_baseline(times, waits);
}

void window_free(struct window *window)
{
    free(window->older);
    free(window->newer);
    window->older = window->newer = NULL;
}

bool window_recall(const struct window *window, struct times *times, struct histogram *waits)
{
    const struct baseline *older = window->older, *newer = window->newer;
    if (!older || !newer)
        return false;
    *times = window_times(window, newer->at_ns);
    memcpy(times->state_ns, newer->state_ns, sizeof(times->state_ns));
    times->polled_earlier_ns = older->state_ns[STATE_POLLING];
    for (size_t i = 0; i < newer->count; i++)
        waits->counts[newer->buckets[i].bucket] = newer->buckets[i].waits;
    waits->sum_ns = newer->waited_ns;
    return true;
}

uint64_t window_start_ns(const struct window *window)
{
    return window->older ? window->older->at_ns : window->since_ns;
}

uint64_t window_latest_ns(const struct window *window)
{
    return window->newer ? window->newer->at_ns : window_start_ns(window);
}

struct times window_times(const struct window *window, uint64_t now_ns)
{
    return (struct times){.now_ns = now_ns, .window_start_ns = window_start_ns(window)};
}

static void reassign(struct baseline *baseline, const struct poll_event *event)
{
    if (!baseline || event->end_ns <= baseline->at_ns || event->state >= STATE_COUNT)
        return;
    uint64_t *polling = &baseline->state_ns[STATE_POLLING];
    uint64_t moved = *polling - rise(*polling, rise(baseline->at_ns, event->start_ns));
    *polling -= moved;
    baseline->state_ns[event->state] += moved;
}

void window_take_poll(struct window *window, const struct poll_event *event)
{
    reassign(window->older, event);
    reassign(window->newer, event);
}

void window_recent_times(const struct window *window, const struct times *times,
                         uint64_t recent_ns[STATE_COUNT])
{
    static const uint64_t nothing[STATE_COUNT];
    const uint64_t *before = window->older ? window->older->state_ns : nothing;
    size_t largest = STATE_OTHER;
    for (size_t state = 0; state < STATE_COUNT; state++)
        recent_ns[state] = rise(times->state_ns[state], before[state]);
    recent_ns[STATE_POLLING] = rise(times->state_ns[STATE_POLLING], times->polled_earlier_ns);

    /* If a poll_event was lost, its earlier part is in some state: most likely the largest. */
    for (size_t state = STATE_DISK; state < STATE_COUNT; state++) {
        if (state != STATE_POLLING && recent_ns[state] > recent_ns[largest])
            largest = state;
    }
    recent_ns[largest] =
        rise(recent_ns[largest], rise(before[STATE_POLLING], times->polled_earlier_ns));
}

double window_cpu_percent(const struct window *window, const struct times *times)
{
    uint64_t span_ns = rise(times->now_ns, window_start_ns(window));
    uint64_t before = window->older ? window->older->state_ns[STATE_RUNNING] : 0;
    return span_ns ? 100.0 * (double)rise(times->state_ns[STATE_RUNNING], before) / (double)span_ns
                   : UNMEASURED;
}

uint64_t window_last_running_ns(const struct window *window)
{
    return rise(window->newer ? window->newer->state_ns[STATE_RUNNING] : 0,
                window->older ? window->older->state_ns[STATE_RUNNING] : 0);
}

static void window_recent_waits(const struct window *window, struct histogram *waits)
{
    const struct baseline *older = window->older;
    if (!older)
        return;
    for (size_t i = 0; i < older->count; i++) {
        uint64_t *count = &waits->counts[older->buckets[i].bucket];
        *count = rise(*count, older->buckets[i].waits);
    }
    waits->sum_ns = rise(waits->sum_ns, older->waited_ns);
}

double window_latency_ms(const struct window *window, struct histogram *waits)
{
    window_recent_waits(window, waits);
    return histogram_quantile_ns(waits, 0.99) / (double)NS_PER_MS;
}

void window_show_times(const struct window *window, const struct times *times,
                       struct profile *profile)
{
    uint64_t recent_ns[STATE_COUNT];
    window_recent_times(window, times, recent_ns);
    for (size_t state = 0; state < STATE_COUNT; state++) {
        profile->blocked.recent_ms[state] = to_ms(recent_ns[state]);
        profile->blocked.total_ms[state] = to_ms(times->state_ns[state]);
    }
    profile->blocked.total_ms[STATE_POLLING] = UNMEASURED;
    profile->blocked.window_ms = to_ms(rise(times->now_ns, window_start_ns(window)));
    profile->measured[TABLE_BLOCKED] = true;
}

uint64_t window_show_waits(const struct window *window, uint64_t now_ns, const char *source,
                           struct profile *profile)
{
    profile->recent_waits = profile->total_waits;
    window_recent_waits(window, &profile->recent_waits);
    profile_summarize_waits(profile);
    profile_set_text(profile, TEXT_LATENCY_SOURCE, source);
    profile->figures.of[FIGURE_LATENCY_WINDOW_MS] = to_ms(rise(now_ns, window_start_ns(window)));
    return (uint64_t)profile->figures.of[FIGURE_LATENCY_COUNT];
}

void window_drop_total_waits(struct profile *profile)
{
    double *figures = profile->figures.of;
    profile_clear_table(profile, &schema_tables[TABLE_WAITS]);
    figures[FIGURE_LATENCY_TOTAL_COUNT] = figures[FIGURE_LATENCY_TOTAL_US] = UNMEASURED;
}

void times_keep_rising(struct times *times, uint64_t shown_ns[STATE_COUNT])
{
    for (size_t state = 0; state < STATE_COUNT; state++) {
        if (state != STATE_POLLING && times->state_ns[state] < shown_ns[state])
            times->state_ns[state] = shown_ns[state];
        shown_ns[state] = times->state_ns[state];
    }
}
