/*
 * The changes to containers that are not in the store yet. They wait in shared memory, so they
 * outlive the worker. Any thread may push; one reads and drops.
 */
#pragma once

#include "profilefs/model/module.h"

#define NODE_NAME "/" /* as a name and as a path; no container has either */

/* Half of it takes two of the largest profiles, and the rest what ends while it is long. */
#define QUEUE_BYTES ((size_t)32 << 20)

/* A kind of event: every container that exists has been announced. */
#define EVENT_READY CHANGE_KINDS

struct event {
    uint64_t stamp; /* rises through a boot */
    enum change_kind kind;
    uint32_t slot;
    uint64_t serial, instance;
    uint64_t started_ns, ended_ns;
    uid_t owner;
    tenant_id tenant;
    bool found_running;
    bool unrecalled; /* the store could not tell its cgroup's latest run when it was listed */
    bool running;    /* false in CHANGE_ADDED, since CHANGE_STARTED follows */
    bool in_pod;
    struct run_row run; /* CHANGE_ENDED only, like the profile */
    char name[NAME_SIZE];
    uint32_t size, profile_length;
    char path[]; /* the cgroup's; the encoded last profile follows its NUL */
};

struct queue {
    pthread_mutex_t mutex;
    pthread_cond_t emptied;
    struct kept_queue *kept;
    uint64_t inherited_stamp; /* events up to this one are an earlier worker's or mount's */
};

int queue_open(struct queue *queue);

/* Adds a stamped copy of `head`, with the rest. -ENOSPC if there is no room. */
int queue_push(struct queue *queue, const struct event *head, const char *path,
               const struct buffer *profile);

/* The event that starts this many bytes in, or NULL. It is valid until the next drop. */
const struct event *queue_peek(const struct queue *queue, size_t offset);

void queue_drop(struct queue *queue, size_t bytes);
bool queue_is_long(const struct queue *queue);

/* False if it is not empty in time. */
bool queue_await_empty(struct queue *queue, unsigned timeout_ms);
