/*
 * Turns samples into the call tree of the slice of time that each fell in. One whose code a parser
 * has yet to describe is put off, so a slice is finished a little after it has been cut.
 */
#pragma once

#include "fs/stacks/sampler/processes.h"
#include "profilefs/probes/kernel_symbols.h"

struct slice {
    struct call_tree tree;
    uint64_t due_ns; /* from when it waits for no parser; 0 until it is next to be taken */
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

/* To the open slice, or to one that has not been taken. With no `stack`, the sample is lost. */
void slices_add(struct slices *slices, struct slice *slice, const struct stack_sample *sample,
                const void *stack);
void slice_add_losses(struct slice *slice, const struct capture_losses *losses);

/* Goes on with the samples that were put off. */
void slices_resume(struct slices *slices);

/* Appends the oldest slice, encoded, and drops it. False unless that is finished. */
bool slices_take(struct slices *slices, struct buffer *out);
