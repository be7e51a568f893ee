/* The thread that announces processes that have ended, and does the tracer's timely upkeep. */
#pragma once

#include "fs/sources/scheduling/traced.h"

struct exits {
    pthread_mutex_t lock; /* held while announcing; taken before the table's */
    struct traced *traced;
    exit_events queued;
    pthread_t thread;
    int stop_fd;
    bool running;
};

/* `traced` must be set. */
int exits_start(struct exits *exits);
void exits_stop(struct exits *exits);

/* As scheduling_flush. It works before the thread has started. */
void exits_flush(struct exits *exits);

/* A record with no times yet. */
struct process_record process_record_of(const struct process_identity *identity, uint64_t end_ns);
