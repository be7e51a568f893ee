/*
 * The spans that are open on this node. A span covers its writer's thread and, through a tag that
 * they inherit, the processes that the thread starts. Within one trace, time counts only in the
 * innermost span, so that a trace's spans add up.
 */
#pragma once

#include "fs/requests/ended_spans.h"
#include "profilefs/model/module.h"
#include "profilefs/requests/span_handle.h"

#define RECENT_EXITS 1024
#define SPAN_NESTING_MAX 16 /* traces and runs that one process can count in */

struct open_spans {
    struct model *model;
    struct ended_spans ended;

    /* Under it, threads are measured and tagged through scheduling.h, and ended spans are added. */
    pthread_mutex_t lock;
    struct span_table *table;

    /* So that a process which ends while a span is being measured is not counted twice. */
    uint64_t recent_exits[RECENT_EXITS];
    size_t exits_seen;

    pthread_mutex_t runs_lock; /* before `lock` */
    struct run_table *runs;
};

struct open_spans *open_spans_of(struct model *model);

/* The module's hooks. The last ends the spans of threads that have gone. */
int open_spans_start(struct model *model, struct error *error);
void open_spans_process_ended(struct model *model, const struct change *change);
void open_spans_sweep(struct model *model, const struct change *change);

struct span_writer {
    pid_t thread, pid;
    uid_t uid;
    uint64_t start_ticks;
    tenant_id tenant;
    char container[NAME_SIZE];
    struct container_mark container_mark;
    uint32_t run; /* if not 0, the span only marks the processes of that run, and is in no trace */
};
int span_writer_identify(struct model *model, pid_t thread, uid_t uid, struct span_writer *writer);

/* `container` is the writer's, or NULL. Only the host's root gets a new tenant by making a cgroup.
 */
tenant_id span_tenant(const struct membership *membership, const struct container *container,
                      uid_t uid);

/* -ENOSPC if `handle` could not open another span. */
int open_spans_check_room(struct open_spans *spans, const struct span_handle *handle,
                          const struct span_writer *writer);
int open_spans_begin(struct open_spans *spans, struct span_handle *handle,
                     const struct span_writer *writer, const struct span_command *command,
                     uint64_t write_id);
void open_spans_end(struct open_spans *spans, const struct span_handle *handle);

/* Whether that write has opened the handle's span. */
bool open_spans_began_with(struct open_spans *spans, const struct span_handle *handle,
                           uint64_t write_id);

/* The `run` that the handle's span was opened with, or 0 if that is not open. */
uint32_t open_spans_run_of(struct open_spans *spans, const struct span_handle *handle);

/* The same for all that cover a process with this tag. */
struct covering_runs {
    size_t count;
    uint32_t numbers[SPAN_NESTING_MAX];
};
struct covering_runs open_spans_runs_over(struct open_spans *spans, uint64_t tag);

/* Both with the lock held. Only the second gives durations and times, as of now. */
int open_spans_each(struct open_spans *spans, span_visitor *visit, void *context);
int open_spans_measure(struct open_spans *spans, const char *trace, span_visitor *visit,
                       void *context);

/* A visitor that ends at the first span of a trace. */
int span_is_in_trace(const struct span *span, void *trace);
