/* Each container's sample, which waits here for its review. */
#pragma once

#include "profilefs/model/module.h"

struct sample_note {
    uint64_t serial, started_ns;
    uint64_t batch_ns, read_ns;
    double usage_us;
    bool busy;
    struct buffer packed;
};

struct inbox {
    source_set sources; /* that a packed sample has */
    pthread_mutex_t lock;
    struct sample_note samples[CONTAINER_SLOTS];
};

/* For one that is all zeroes. */
void inbox_init(struct inbox *inbox);

void inbox_add_sample(struct inbox *inbox, const struct target *target,
                      const struct profile *sample);
void inbox_forget(struct inbox *inbox, uint32_t slot);
void inbox_free(struct inbox *inbox);

/* Whether it worked or waited much in the window that ended then, or that is not known. */
bool inbox_was_busy(struct inbox *inbox, const struct container *container, uint64_t batch_ns);

/* Adds its sample of that window to a fresh profile, and gives the sources that this saves. */
source_set inbox_read_sample(struct inbox *inbox, const struct container *container,
                             uint64_t batch_ns, struct profile *profile);
