/* Applies the rules to a profile for root, and for each audience that must be told less. */
#pragma once

#include "profilefs/model/measure.h"

/* One review's. What a peer's profile says is worked out once for each of these contexts. */
struct verdicts {
    struct read_context root, host, strict;
};

void verdicts_begin(struct verdicts *verdicts, struct model *model, uint64_t deadline_ns);
void verdicts_end(struct verdicts *verdicts);

/* For a profile with what the rules need. Without `container` it is the node's. */
void verdicts_make(struct verdicts *verdicts, const struct container *container,
                   struct profile *profile);
