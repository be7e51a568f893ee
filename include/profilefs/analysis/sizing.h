/* What a container has needed, and the requests and limits that follow from it. */
#pragma once

#include "profilefs/analysis/demand.h"
#include "profilefs/analysis/merge.h"
#include "profilefs/base/bytes.h"

#define SIZING_WINDOWS 30 /* before there is advice */
#define WEEK_SECONDS (7 * 24 * 3600)

/* How often so many CPUs were wanted, in steps of 9%. All zeroes is empty. */
struct cpu_bin {
    int16_t index;
    float count, cpus; /* their sum */
};
typedef LIST_OF(struct cpu_bin) cpu_bins;

/* Counts the demand of every 100 ms, as it would have been with no quota. It starts as zeroes. */
struct period_meter {
    float quarters_ms[4], into_ms;
};

/* The steps' work is multiplied by `scale`. */
int period_meter_add(struct period_meter *meter, const demand_steps *steps, double scale,
                     cpu_bins *periods);

/* A window, or the part of one with which a run ended. */
struct window_needs {
    double span_ms;
    bool whole, traced, served;
    double cpus; /* its mean demand */
    cpu_bins periods;
};

enum {
    BINS_SERVING, /* periods of windows in which it answered a request */
    BINS_OTHER,
    BINS_WINDOWS,
    BINS_COUNT
};

/* This week of the calendar, and the one before. All zeroes is empty. */
struct needs {
    uint32_t week; /* since 1970 */
    struct week_needs {
        double observed_ms, memory_bytes;
        uint32_t windows, traced_windows, serving_windows;
        uint32_t fed_windows; /* those since then, under a higher limit */
        double starved_bytes; /* the highest limit that was too low, or 0 */
        cpu_bins bins[BINS_COUNT];
    } weeks[2];
};
void needs_free(struct needs *needs);

/* Forgets what is older than the week before that of a time since 1970. */
void needs_age(struct needs *needs, double seconds);

int needs_add_window(struct needs *needs, const struct window_needs *window);

/* The most memory that it has lately held, or UNMEASURED. */
void needs_add_memory(struct needs *needs, double bytes);

/* After each window, and at a run's end: whether it lacked memory under that limit. */
void needs_add_memory_limit(struct needs *needs, double limit_bytes, bool starved);

/* Adds what was recorded before. Both must have been aged alike. */
int needs_add_earlier(struct needs *needs, const struct needs *earlier);

/* For the store. Decoding fills an empty one, which is to be freed whatever the result. */
void needs_encode(const struct needs *needs, struct buffer *bytes);
int needs_decode(struct byte_reader bytes, struct needs *needs);

/* Sets observed_ms, and the advice that it has grounds for. No more than `cpus` are advised. */
void sizing_advise(const struct needs *needs, bool batch, double cpus, struct figures *figures);

/* Copies the figures of `sizing` to the table that a job's members send. */
int sizing_share(struct profile *profile);

/* Takes the advice on memory out of both. */
void sizing_withhold_memory(struct profile *profile);

/* A job's figures: the most that any of its members needs or has. */
void merge_sizing(const member_list *members, struct profile *merged);
