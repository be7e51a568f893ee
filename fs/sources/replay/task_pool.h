/*
 * The finished tasks of each container's latest run, in bounded memory that outlives the worker.
 * A task stays only until its parent ends. May be called from any thread.
 */
#pragma once

#include "profilefs/analysis/replay.h"
#include "profilefs/base/index.h"
#include "profilefs/sources/replayed_tree.h"

/* A tree stands in it as a container, in a slot after theirs. */
#define POOL_RUNS (CONTAINER_SLOTS + TREE_SLOTS)

struct process_key {
    uint64_t start_ns;
    pid_t pid;
};

struct child_task {
    struct process_key parent;
    struct replay_task task;
};
typedef LIST_OF(struct child_task) child_tasks;

/* A process as a task, for replay_process to complete. It starts no earlier than `from_ns`. */
struct child_task child_task_of(const struct process_record *process, uint64_t from_ns);

int compare_process_keys(const struct process_key *left, const struct process_key *right);

/* All zeroes before task_pool_open. */
typedef LIST_OF(uint32_t) entry_list;
struct task_pool {
    pthread_mutex_t lock;
    struct kept_tasks *kept;
    entry_list held[POOL_RUNS], spare; /* indexes of kept entries, rebuilt by each worker */
    struct index shares, paces;        /* by tenant: its entries, and its struct pace */
};
int task_pool_open(struct task_pool *pool);
void task_pool_close(struct task_pool *pool);

/* Before anything else about a container. */
void task_pool_enter(struct task_pool *pool, const struct container *container);

/* Drops a container's tasks, unless they are of this same run. Only time from `from_ns` counts. */
void task_pool_begin_run(struct task_pool *pool, const struct container *container,
                         uint64_t from_ns);
void task_pool_forget(struct task_pool *pool, const struct container *container);
void task_pool_add(struct task_pool *pool, uint32_t slot, uint64_t serial,
                   const struct process_record *process);

/* Appends its tasks. -ENODATA if some were lost, or it has never run. */
int task_pool_read(struct task_pool *pool, const struct container *container, child_tasks *tasks,
                   struct stragglers *stragglers);
