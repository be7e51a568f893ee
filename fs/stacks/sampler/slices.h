/*
 * Turns samples into the call tree of the slice of time that each fell in. One whose code a parser
 * has yet to describe is put off, so a slice is finished a little after it has been cut.
 */
#pragma once

#include "fs/stacks/sampler/processes.h"
#include "profilefs/probes/kernel_symbols.h"

struct slice {
    struct call_tree tree;
    uint64_t due_ns; /* from when it waits for no parser; 0 until it is cut */
    size_t parked;
    LIST_OF(char *) late_names; /* by frame, as far as they have been looked for */
    struct slice *next;
};

struct slices {
    struct processes processes;
    struct parsers parsers;
    struct kernel_symbols kernel;
    struct slice *oldest, *open;
    LIST_OF(struct parked_sample *) parked;
    size_t parked_bytes;
};

/* Ends the open slice, if there is one, and begins the next. */
int slices_cut(struct slices *slices, uint64_t now_ns);

void slices_add(struct slices *slices, const struct stack_sample *sample, const void *stack);
void slices_add_losses(struct slices *slices, const struct capture_losses *losses);

/* Goes on with the samples that were put off. */
void slices_resume(struct slices *slices);

/* Appends the oldest slice, encoded, and drops it. False unless that is finished. */
bool slices_take(struct slices *slices, struct buffer *out);
