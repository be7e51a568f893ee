/* What recordings.c shares with the thread that drives each sampling. */
#pragma once

#include "fs/stacks/launch.h"
#include "profilefs/model/model.h"
#include "profilefs/stacks/call_tree.h"
#include "profilefs/stacks/recording_types.h"

#define NO_CUT UINT64_MAX

struct stacks {
    struct model *model;
    pthread_mutex_t lock; /* for all in this file, but where it says otherwise */
    pthread_cond_t sampling_gone;
    struct sampling *samplings;
    bool is_stopping;

    pthread_mutex_t listener_lock; /* before any other */
    void (*changed)(void *context);
    void *context;
};

/* Its thread frees it, and its recordings. */
struct sampling {
    struct stacks *stacks;
    struct subject subject;
    struct sampler_job job;
    tenant_id tenant;
    int doorbell;
    bool is_closed; /* it takes no more recordings */
    bool is_over;   /* its processes have been gone for long enough that no limit counts it */
    struct recording *recordings;
    struct sampling *prev, *next;
};

struct recording {
    struct sampling *sampling;
    unsigned seconds;
    tenant_id tenant;
    LIST_OF(struct recording_reader {
        pid_t pid;
        unsigned file;
    }) readers;
    unsigned users;
    int stage;
    bool is_ending;
    uint64_t asked_ns, started_ns, kept_until_ns;
    uint64_t first_cut, last_cut; /* it has the slices that end after the one, up to the other */
    struct call_tree tree;        /* the thread's own until it has finished */
    struct recording *prev, *next;
};

/* How long a finished recording waits for the same process to open a file again. */
#define REOPENING_NS (2 * NS_PER_SECOND)

/* Starts the thread of a sampling that is in the list. */
int sampling_start(struct sampling *sampling);
