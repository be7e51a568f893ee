/* Which code each process had at which address, at the time of each sample. */
#pragma once

#include "fs/stacks/sampler/code_files.h"
#include "profilefs/base/hash.h"

struct area {
    struct code_mapping mapping;
    uint64_t mapped_ns; /* 0 if it was there before the sampler looked */
    bool is_sought;
    struct code_file *file; /* or NULL */
};

/* Shared by forks, and by samples that are put off. Whoever adds to a shared one copies it. */
struct layout {
    unsigned users;
    LIST_OF(struct area) areas; /* in order, and apart */
};

struct process {
    pid_t pid;
    pid_t thread;      /* one that lived lately, as the first may have exited */
    uint64_t began_ns; /* its program, or 0 if that was before the sampler looked */
    bool is_sampled;   /* or its parent is, so its files are held as soon as it maps them */
    bool has_unsought, has_exited, has_compiled, has_sought_map;
    struct layout *layout;
    struct code_root *root;
    struct perf_map_file *perf_map;
    UT_hash_handle hh;
};

/* All zeroes, but for `events`. */
struct processes {
    struct code_events *events;
    code_event_list pending;
    size_t applied; /* of those */
    uint64_t taken_ns, swept_ns;
    unsigned losses; /* that are not over */
    struct process *by_pid;
    pid_list unsought;
    size_t areas;
    struct code_files files;
};

int processes_start(struct processes *processes);

/* The process of a sample, as it was then; NULL if that cannot be known. Times must not fall far.
 */
struct process *processes_find(struct processes *processes, const struct stack_sample *sample);

/* For when every sample before `now_ns` has been seen. */
void processes_advance(struct processes *processes, uint64_t now_ns);

/* NULL unless it could have one. */
struct perf_map_file *process_perf_map(struct processes *processes, struct process *process);

struct layout *layout_share(struct layout *layout);
void layout_release(struct processes *processes, struct layout *layout);
const struct area *layout_find(const struct layout *layout, uint64_t address);
