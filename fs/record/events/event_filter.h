/* A Bloom filter of whose events a chunk has, so that a quiet subject's reader skips most chunks.
 */
#pragma once

#include "profilefs/record/event_format.h"

/* All zeroes has no event. */
struct event_filter {
    uint64_t words[16];
};

void event_filter_add(struct event_filter *filter, const struct logged_event *event);

/* False only if event_is_selected is false of all that were added. */
bool event_filter_may_have(const struct event_filter *filter,
                           const struct event_selection *selection);
