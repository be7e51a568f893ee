/* The memory that the stack programs share with the sampler. */
#pragma once

#include "profilefs/probes/capture_types.h"

#define SAMPLE_RING_BYTES (1 << 24)
#define TICK_NS 6711409ULL /* 149 a second, which is in step with no usual timer */

enum sample_kind {
    SAMPLE_CPU,
    SAMPLE_WAIT,
    SAMPLE_KINDS
};

struct sampling_control {
    struct capture_scope scope;
    u64 period_ns[SAMPLE_KINDS]; /* so much time earns a sample */
    u64 earned[SAMPLE_KINDS];
    struct capture_losses losses;
};

/* What is known of the thread in a slot of the scheduler's tracer. */
struct followed_thread {
    u64 born_ns, cgroups; /* for which `is_member` holds */
    u32 is_member;
    u32 lock;
    u32 arrivals;
    u32 has_start; /* the rest is set */
    u64 switches;  /* how often it will have left a CPU when it next gets one */
    u64 early_ns;  /* time that has been dealt with, but is yet to reach the tracer's sums */
    u64 seen_ns[STATE_COUNT]; /* those sums, as far as they have been dealt with */
};
