/* What the files of the trends module share. Each struct is all zeroes at first. */
#pragma once

#include "profilefs/model/module.h"
#include "profilefs/probes/perf.h"

/* A share is the part of a thread's life for which it was runnable. */
struct thread_shares {
    uint64_t serial, at_ns;
    double busy, busiest_share, summed_share, lock_waiters;
};

/* The latest of each container, which serve for a window. */
struct thread_share_cache {
    pthread_mutex_t lock;
    struct thread_shares latest[CONTAINER_SLOTS];
};

/* Sets the figures that come from looking at each of a container's or task's threads. */
void thread_shares_fill(struct thread_share_cache *cache, const struct target *target,
                        struct figures *figures);

/* A PMU has few counters, so busy containers take turns with it, a window each. */
struct pmu_sampler {
    struct perf_table *perf;
    uint32_t first_due_slot, next_first_due_slot;
    unsigned turns_given; /* in this window */
};

struct pmu_sample {
    bool counting;
    double ipc, misses_per_1000;
};

/* Once a window, on one thread: for each running container, and then to end the window. */
void pmu_sampler_visit(struct pmu_sampler *sampler, const struct container *container,
                       double cpu_percent, struct pmu_sample *sample);
void pmu_sampler_end_window(struct pmu_sampler *sampler);
void pmu_sampler_forget(struct pmu_sampler *sampler, const struct container *container);
