/* Each container's sample, which waits here for its review. */
#pragma once

#include "profilefs/model/module.h"

enum activity {
    ACTIVITY_BUSY, /* it worked or waited much, or that is not known */
    ACTIVITY_QUIET,
    ACTIVITY_RESTING,  /* it has done next to nothing */
    ACTIVITY_AS_IT_WAS /* and its threads are in the same states as in its last packed sample */
};

struct sample_note {
    uint64_t serial, started_ns;
    uint64_t batch_ns, read_ns;
    double usage_us;
    enum activity activity;
    float threads[STATE_COUNT]; /* in its last packed sample */
    struct buffer packed;       /* empty if the review will not need it */
};

struct inbox {
    source_set sources; /* that a packed sample has */
    pthread_mutex_t lock;
    struct sample_note samples[CONTAINER_SLOTS];
};

/* For one that is all zeroes. */
void inbox_init(struct inbox *inbox);

void inbox_add_sample(struct inbox *inbox, const struct change *sample);
void inbox_forget(struct inbox *inbox, uint32_t slot);
void inbox_free(struct inbox *inbox);

/* In the window that ended then. */
enum activity inbox_activity(struct inbox *inbox, const struct container *container,
                             uint64_t batch_ns);

/* Adds its sample of that window to a fresh profile, and gives the sources that this saves. */
source_set inbox_read_sample(struct inbox *inbox, const struct container *container,
                             uint64_t batch_ns, struct profile *profile);
