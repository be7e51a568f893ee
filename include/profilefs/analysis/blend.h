/* Makes one record of a subject's windows, by the `over_time` of each figure and column. */
#pragma once

#include "profilefs/schema/profile.h"

struct blend {
    struct profile profile; /* whole only after blend_finish */
    double weights[FIGURE_COUNT];
    double table_ms[TABLE_COUNT]; /* in which each was measured */
    double wholes[TABLE_COUNT];   /* what its shares are of */
    double worst;
};

void blend_init(struct blend *blend, enum subject_kind kind);

/* Oldest first. `window` has only what is recorded. */
int blend_add(struct blend *blend, const struct profile *window, double span_ms);
void blend_finish(struct blend *blend);
void blend_free(struct blend *blend);
