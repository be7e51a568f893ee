/*
 * Finished rows, which wait a moment for the review of their window to say what was wrong. They
 * outlive the worker. The caller locks.
 */
#pragma once

#include "fs/record/history/series.h"
#include "profilefs/base/index.h"

struct unjudged {
    struct series_table *series;
    struct waiting_rows *rows; /* in a region */
    struct index places;       /* by key and window, from 1 */
};

/* Passes on those that the last worker left. */
int unjudged_start(struct unjudged *unjudged, struct series_table *series);
void unjudged_stop(struct unjudged *unjudged);

/* `to_ns` is the end of its window. */
void unjudged_add(struct unjudged *unjudged, const struct series_key *key, uint64_t to_ns,
                  const struct sample *sample);

/* A row keeps the worst that it is told, as a job's hears of each member. */
void unjudged_tell(struct unjudged *unjudged, const struct series_key *key, uint64_t to_ns,
                   double severity, int64_t rule);

/* Appends them all to their series, and gives whether there were any. */
bool unjudged_pass_on(struct unjudged *unjudged);
