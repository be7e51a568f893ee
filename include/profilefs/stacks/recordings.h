/*
 * The module that samples stacks. A sampling is one subject's sampler, and a recording is the part
 * of its time that some readers want. Nothing here waits, but for recording_begin.
 */
#pragma once

#include "profilefs/model/module.h"
#include "profilefs/stacks/call_tree.h"
#include "profilefs/stacks/recording_types.h"

extern const struct module stacks_module;

struct recording;

struct recording_request {
    const struct subject *subject; /* live, and on this node */
    unsigned seconds;
    tenant_id tenant;
    pid_t reader;  /* its process */
    unsigned file; /* the number of the file that it opens */
    bool sees_all; /* or else a task is sampled only while it is its present user's */
    bool own_only; /* of a container, only the processes of `user` */
    uid_t user;
};

/* -EAGAIN past a limit, -ENODATA without the scheduler's tracer. recording_leave must follow. */
int recording_begin(struct model *model, const struct recording_request *request,
                    struct recording **recording);
void recording_end(struct recording *recording);
void recording_leave(struct recording *recording);

/* A recording_stage, or -errno once it has failed. */
int recording_stage(struct recording *recording);

/* Once it has finished, and until it is left. */
const struct call_tree *recording_stacks(const struct recording *recording);

/* `changed` is called, with no lock held, after a stage has changed. NULL waits for it to return.
 */
void recordings_listen(struct model *model, void (*changed)(void *context), void *context);
