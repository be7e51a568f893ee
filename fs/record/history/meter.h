/* Turns a subject's totals into what it has used since they were last read. */
#pragma once

#include "profilefs/model/container.h"
#include "profilefs/probes/peaks.h"

/* Totals whose rates are columns of `history`, in the order of those. */
enum amount {
    AMOUNT_REQUESTS,
    AMOUNT_READ_BYTES,
    AMOUNT_WRITE_BYTES,
    AMOUNT_STATE_MS, /* the first of them */
    AMOUNT_COUNT = AMOUNT_STATE_MS + STATE_COUNT
};
_Static_assert(RECORDED_REQUESTS_PER_S + AMOUNT_COUNT == RECORDED_IDLE_PERCENT + 1,
               "each state needs a column");

/* What was used between two readings. Whatever is not known is UNMEASURED. */
struct use {
    uint64_t from_ns, to_ns;
    double cpu_ms, queued_ms;
    double memory_bytes, peak_bytes;
    double waiting_ms; /* the age of a wait that has lasted all that time, or 0 */
    struct histogram waits;
    double response_ms;
    double amounts[AMOUNT_COUNT];
};

/* What belongs to no row: it is from before this run, or before the mount. */
struct earlier_use {
    double cpu_ms, read_bytes, write_bytes;
};

/* The latest reading. It outlives the worker. */
struct meter {
    uint64_t serial, started_ns;
    uint64_t row_ns; /* where its next row begins: at the end of a window */
    bool running;
    bool torn; /* a worker died while it changed what follows */

    uint64_t read_ns, peak_key;
    double cpu_ms, traced_cpu_ms, queued_ms;
    double amounts[AMOUNT_COUNT];
    struct memory_level memory;
    uint32_t waits[HISTOGRAM_BUCKETS]; /* the low bits of the counts */
};

/* Here and below, no container means the node, and `peaks` is optional. */

struct earlier_use meter_earlier_use(struct model *model, const struct container *container);

void meter_begin(struct meter *meter, struct peaks *peaks, const struct container *container,
                 uint64_t row_ns, const struct earlier_use *earlier);

/* `profile` has sample_sources, as of `now_ns`. */
void meter_read(struct meter *meter, struct peaks *peaks, const struct container *container,
                bool resting, const struct profile *profile, uint64_t now_ns, struct use *use);
