/*
 * Work on a filesystem that may never answer, done in a child process. A thread would not do: one
 * that waits for a FUSE server ignores even SIGKILL, and would keep the whole daemon from ending.
 */
#pragma once

#include "profilefs/base/tenant.h"

struct subprocess {
    /* Runs in the child, with no descriptors but these two; it may only make system calls. */
    void (*work)(const void *context, int input, int output);
    const void *context;
    int input; /* or -1 */

    /* Whoever controls the filesystem. Each may have only a few children stuck at a time. */
    tenant_id tenant;

    /*
     * Saves the copying of page tables, and a fault for each page that the daemon writes next.
     * For work that keeps its rights and writes only to its stack; `context` must not change.
     */
    bool shares_memory;

    pid_t child;
    int output; /* the parent's end of the child's `output` */
};

/* -ETIMEDOUT if too many are stuck. After success, subprocess_end must follow. */
int subprocess_start(struct subprocess *subprocess);

/* Reads exactly `size` bytes; -EPIPE if the child ended first, -ETIMEDOUT at the deadline. */
int subprocess_receive(struct subprocess *subprocess, void *bytes, size_t size,
                       uint64_t deadline_ns);

/* Kills the child. `resource` is what it was last working on, such as a mount's ID. */
void subprocess_end(struct subprocess *subprocess, uint64_t resource);

/* Forgets the stuck children that have ended. */
void subprocess_reap(void);

/*
 * False while a child that was killed on `resource` has not ended. What is `risky` may take only
 * half of the room for stuck children, which leaves some for the rest.
 */
bool subprocess_may_try(tenant_id tenant, uint64_t resource, bool risky);

/* For the child, which exits if the parent has stopped reading. */
void subprocess_send(int output, const void *bytes, size_t size);
