/* What the scheduling module offers to other modules. Without BPF, each gives -ENOTSUP. */
#pragma once

#include "profilefs/analysis/demand.h"
#include "profilefs/model/module.h"

extern const struct module scheduling_module;

/* When the tracer began, whose maps other BPF programs may use; or 0 without it. */
uint64_t scheduling_tracer_started_ns(struct model *model);

/* Without PSI the kernel does not mark memory stalls, and they count as waits for a disk. */
bool scheduling_sees_memory(struct model *model);

/*
 * The containers of one of its cgroup sets, which may have gone in the last few seconds. A `serial`
 * of 0 stands for any. -EAGAIN, with none, if discovery may have yet to list them.
 */
int scheduling_cset_holders(struct model *model, uint32_t slot, uint64_t serial,
                            struct holders *holders);

int scheduling_find_process(struct model *model, pid_t pid, struct process_place *place);

/* Appends the processes that run in a container now. */
int scheduling_live_processes(struct model *model, const struct container *container,
                              process_records *processes);

/* Appends a container's demand for CPUs since the last call, up to about a second ago. */
int scheduling_take_demand(struct model *model, const struct container *container,
                           demand_steps *steps);

/* Appends up to `most` of those of a container, or with NULL of all: the last window's busiest. */
int scheduling_busiest(struct model *model, const struct container *container, size_t most,
                       pid_list *pids);

/* Announces every CHANGE_PROCESS_ENDED that is due before it returns. Not from within one. */
int scheduling_flush(struct model *model);

/* -ENODATA if, since then, a process of a container, or with NULL any, may end unannounced. */
int scheduling_check_exits(struct model *model, const struct container *container,
                           uint64_t since_ns);

/* The place of a parent. -ENODATA unless every end of a child of its own is announced with it. */
int scheduling_find_parent(struct model *model, pid_t pid, struct process_place *place);

/*
 * Where one thread's time has gone so far, its wait in progress included. For a thread that has
 * been tagged, it goes on answering for a while after the thread's exit.
 */
int scheduling_thread_times(struct model *model, pid_t thread, uint64_t state_ns[STATE_COUNT]);

/*
 * Processes that the thread starts from now on carry `tag`, and pass it on; its own keeps the one
 * that it was born with. 0 is no tag. `previous` (optional) gets the tag that this replaces.
 */
int scheduling_tag_thread(struct model *model, pid_t thread, uint64_t tag, uint64_t *previous);

/* Whether a thread has a listening socket, as far as a quick look tells. */
bool scheduling_listens(struct model *model, pid_t thread);

/* Appends the running processes that carry a tag. */
int scheduling_tagged_processes(struct model *model, process_records *processes);

/* Adds the waits for a CPU of such a process: one that runs, or whose end is being announced. */
int scheduling_tagged_waits(struct model *model, const struct process_record *process,
                            struct histogram *waits);
