/*
 * Samples of stacks, from BPF programs that exist only while a capture is open. They build on the
 * maps of the scheduler's tracer, which another process may hold. One call at a time.
 */
#pragma once

#include "profilefs/base/support.h"
#include "profilefs/probes/capture_types.h"

struct capture;

/* The kernel's IDs for the maps that it borrows. */
struct capture_loans {
    uint32_t ids[32];
};

/* For the process that keeps those maps. -ENOENT if the scheduler is not traced. */
int capture_find_loans(struct capture_loans *loans);

/* `stack` has the sample's `stack_size` bytes. */
typedef void sample_visitor(const struct stack_sample *sample, const void *stack, void *context);

/* capture_close must follow, whatever the result. It takes NULL. */
int capture_open(struct capture **opened, const struct capture_loans *loans,
                 const struct capture_scope *scope, sample_visitor *visit, void *context,
                 struct error *error);
void capture_close(struct capture *capture);

/* Visits the samples that have been taken, and holds their rate to its limit. */
void capture_take(struct capture *capture);

/* Adds those since the last call. */
void capture_take_losses(struct capture *capture, struct capture_losses *losses);

/*
 * Gives a descriptor from which each read of one stack_sample gives a wait in progress, as far as
 * it has come. Its stack is left for the caller to copy. A thread's waits count only from its
 * first sweep or switch, and that sweep gives it a sample with no time.
 */
int capture_sweep(struct capture *capture);

/* Whether the thread of such a sample has not run since. */
bool capture_has_stood_still(struct capture *capture, const struct stack_sample *sample);

/* Opens a software perf event on one CPU, for all tasks. -ENODEV if that CPU is offline. */
struct perf_event_attr;
int capture_open_event(struct perf_event_attr *attributes, int cpu);
