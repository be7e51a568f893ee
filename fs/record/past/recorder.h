/* Stores each window's profiles. One thread calls. */
#pragma once

#include "fs/record/past/frame.h"
#include "fs/record/past/minute.h"
#include "profilefs/base/index.h"

/* The clocks, as of the window that is being recorded. */
struct clocks {
    char boot[17];
    int64_t wall_offset_ms, store_offset_ms;
};

/* All zeroes, but for the store, is ready. */
struct recorder {
    struct store *store;
    struct minute_index minute;
    frame_writers writers;
    struct index marked;          /* the marks in `minute` */
    struct index serious, lately; /* the findings of an incident: in this window, and the last */
};

/* Gives whether it begins a new minute. */
bool recorder_begin(struct recorder *recorder, const struct clocks *clocks,
                    struct window_span span);

/* `name` is NODE_ENTRY for the node. The profile's findings are those of every audience. */
void recorder_add(struct recorder *recorder, uid_t payer, const char *name, bool apart,
                  const struct profile *profile);

/* In place of that: its record of the minute's first window answers. False if it has none. */
bool recorder_repeat(struct recorder *recorder, uid_t payer, const char *name);

/* On the boot clock. A window that ends later begins a new minute. */
int64_t recorder_minute_end_ms(const struct recorder *recorder);

void recorder_end(struct recorder *recorder);
void recorder_free(struct recorder *recorder);
