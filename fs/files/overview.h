/* What `summary` and `report.html` both say about a profile, before either lays it out. */
#pragma once

#include "fs/files/inventory.h"
#include "fs/files/units.h"

#define OVERVIEW_SOURCES                                                                           \
    SOURCE_INFO, SOURCE_STATE, SOURCE_UPTIME, SOURCE_MEMORY_MB, SOURCE_MEMORY, SOURCE_CPU,         \
        SOURCE_IO, SOURCE_PROCESSOR, SOURCE_LATENCY, SOURCE_QUEUE, SOURCE_BLOCKED,                 \
        SOURCE_NEIGHBORS, SOURCE_RESPONSES, SOURCE_PEERS, SOURCE_DISKS, SOURCE_DISK_NEIGHBORS,     \
        SOURCE_REPLAY, SOURCE_RESTARTS, SOURCE_OOM_HISTORY, SOURCE_MEMBERS, SOURCE_DIAGNOSIS,      \
        SOURCE_SIZING, SOURCE_THIS_RUN

/* A column of `history`. */
struct series {
    const char *label;
    enum recorded column;
    struct human (*human)(double value);
};
enum {
    SERIES_RESPONSE,
    SERIES_REQUESTS,
    SERIES_CPU,
    SERIES_THROTTLED,
    SERIES_LATENCY,
    SERIES_QUEUE,
    SERIES_MEMORY,
    SERIES_DISK,
    SERIES_COUNT
};
extern const struct series all_series[SERIES_COUNT];

/* Memory is at its peak, where the row has one, and the disk has both reads and writes. */
double series_value(const struct series *series, const struct history_row *row);

/* The time that the rows from `first` on cover. */
struct human history_span(const history_rows *history, size_t first);

enum tone {
    TONE_PLAIN,
    TONE_GOOD,
    TONE_WARN,
    TONE_BAD,
    TONE_COUNT
};
extern const char *const tone_names[TONE_COUNT];
enum tone tone_of_finding(double severity);

struct headline {
    const char *label;
    struct human value;
    char note[96];
    const struct series *series; /* optional */
    double in_series;            /* the value, if it is of the same kind */
};

struct share {
    enum thread_state state;
    double ms, fraction;
    const char *meaning;
};

/* No text in it comes from outside but `description` and `verdict`, which are to be escaped. */
struct overview {
    bool finished; /* so its figures cover the whole run */
    char description[256];

    /* For a diagnosis with no findings. It is "ok" only if nothing else says otherwise. */
    char verdict[256];
    enum tone tone;

    double window_ms; /* of recent figures; a headline with another names its own */
    char span[64];
    struct headline headlines[SERIES_COUNT];
    size_t headline_count;
    struct limit {
        double value; /* as it is now, in the series' unit */
        const char *name;
    } limits[SERIES_COUNT];

    unsigned states;                  /* those that count as working time, as bits */
    struct share shares[STATE_COUNT]; /* most first; none is zero */
    size_t share_count;
    const char *share_title;
    char share_span[64];
    char idleness[96]; /* in place of shares of next to nothing */

    char gain_title[64];               /* "" if `whatif` has nothing to add */
    const struct whatif_row *gains[8]; /* most first */
    size_t gain_count;

    char missing[256]; /* what could not be measured, or "" */
};

void overview_make(const struct profile *profile, const struct inventory *inventory,
                   struct overview *overview);

file_drawer draw_summary, draw_report;
