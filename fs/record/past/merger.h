/*
 * Turns windows that are an hour old into minutes. It works from the store alone, so it can finish
 * what an earlier worker or boot has left. One thread calls.
 */
#pragma once

#include "fs/record/past/recorder.h"

/* All zeroes, but for the store, is ready. */
struct merger {
    struct store *store;
    frame_writers writers;
    char boot[17]; /* of their bases */
    unsigned since_base;
};

/* Merges up to `most` of the minutes that are due. Gives whether more may be. */
bool merger_run(struct merger *merger, const struct clocks *clocks, int64_t now_ms, unsigned most);
void merger_free(struct merger *merger);
