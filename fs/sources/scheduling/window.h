/* Turns totals into recent figures, by remembering what they were when the last windows began. */
#pragma once

#include "profilefs/probes/tracer.h"

struct baseline;

/* All zeroes, but for `since_ns`, is a subject that has seen no window end. */
struct window {
    uint64_t since_ns; /* when its totals were zero */
    struct baseline *older, *newer;
};

/* Begins a window at `times->now_ns`. */
void window_roll(struct window *window, const struct times *times, const struct histogram *waits);

/* For totals that began before this worker: recent figures count from now. */
void window_resume(struct window *window, const struct times *times, const struct histogram *waits);
void window_free(struct window *window);

/* The totals with which the latest window began, if one has ended. `waits` must be empty. */
bool window_recall(const struct window *window, struct times *times, struct histogram *waits);

/* Where the recent figures begin, and where the latest window does. */
uint64_t window_start_ns(const struct window *window);
uint64_t window_latest_ns(const struct window *window);

/* Empty times, to be added up for this window. */
struct times window_times(const struct window *window, uint64_t now_ns);

/* Keeps the part of a poll that lay before a window out of that window's figures. */
void window_take_poll(struct window *window, const struct poll_event *event);

void window_recent_times(const struct window *window, const struct times *times,
                         uint64_t recent_ns[STATE_COUNT]);
double window_cpu_percent(const struct window *window, const struct times *times);

/* Its time on a CPU in the latest window that has ended. */
uint64_t window_last_running_ns(const struct window *window);

/* Turns totals into the recent waits, and gives their 99th percentile, or UNMEASURED. */
double window_latency_ms(const struct window *window, struct histogram *waits);

/* Sets `blocked`. */
void window_show_times(const struct window *window, const struct times *times,
                       struct profile *profile);

/* Sets `latency` and latency_stat from the profile's total_waits; gives how many are recent. */
uint64_t window_show_waits(const struct window *window, uint64_t now_ns, const char *source,
                           struct profile *profile);

/* Takes back what that showed of the totals. */
void window_drop_total_waits(struct profile *profile);

/* Raises totals that a race has left below those already shown, and notes what is shown now. */
void times_keep_rising(struct times *times, uint64_t shown_ns[STATE_COUNT]);
