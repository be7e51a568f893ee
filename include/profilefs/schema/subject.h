/* What a directory is about. Plain data: it is stored in shared memory and compared as bytes. */
#pragma once

#include "profilefs/base/support.h"

#define NODE_NAME_SIZE 72 /* a host name and its NUL */

enum subject_kind {
    SUBJECT_NONE,
    SUBJECT_CONTAINER,
    SUBJECT_TASK,
    SUBJECT_NODE,
    SUBJECT_EXITED,
    SUBJECT_JOB,
    SUBJECT_CLUSTER,
    SUBJECT_REQUEST,
};

/* Unused bytes are zero. A container is its name, so it stays the same subject when it restarts. */
struct subject {
    uint32_t kind;
    union {
        pid_t pid;            /* a task, as the daemon numbers it */
        uint32_t boot_second; /* if not 0, the past time on this node's boot clock, which decides */
    };
    union {
        uint64_t start_ticks; /* tells that task from a later one with its PID */
        uint64_t at_ms;       /* for any other kind, a past time since 1970; 0 is now */
    };
    char node[NODE_NAME_SIZE]; /* a remote node, or a remote container's; "" for this node */
    char name[NAME_SIZE];      /* as listed: a container, a finished run, a job or a trace */
};

static inline bool subject_is_past(const struct subject *subject)
{
    return subject->kind != SUBJECT_TASK && subject->at_ms;
}

/* The container of that name on the node of another subject, and at its time. */
static inline struct subject container_beside(const struct subject *other, const char *name)
{
    struct subject subject = {.kind = SUBJECT_CONTAINER};
    if (subject_is_past(other)) {
        subject.boot_second = other->boot_second;
        subject.at_ms = other->at_ms;
    }
    TEXT_COPY(subject.node, other->node);
    TEXT_COPY(subject.name, name);
    return subject;
}

static inline struct subject local_container(const char *name)
{
    struct subject subject = {.kind = SUBJECT_CONTAINER};
    TEXT_COPY(subject.name, name);
    return subject;
}
