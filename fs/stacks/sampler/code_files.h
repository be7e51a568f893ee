/*
 * Finds the files that processes run, and holds on to them, so that they outlast their names and
 * their processes. Nothing here reads one. Every search that a tenant could hold up is an errand.
 */
#pragma once

#include "fs/stacks/sampler/parsers.h"
#include "profilefs/probes/code_events.h"

/* All zeroes has none. */
struct code_files {
    struct index roots, binaries; /* by a hash of what tells them apart */
    struct code_root *latest_root;
    struct code_file *vdso;
    LIST_OF(struct perf_map_file *) perf_maps;
    size_t descriptors, descriptors_max;
    double sampled; /* as in a parser_job */
};

void code_files_start(struct code_files *files);

/* The root directory of a thread, or NULL if it has gone. */
struct code_root *code_files_root(struct code_files *files, pid_t thread);

/* The file that a thread mapped at that time, or with 0 has mapped now. NULL if that is not sure.
 */
struct code_file *code_files_binary(struct code_files *files, pid_t thread, struct code_root *root,
                                    const struct code_mapping *mapping, uint64_t mapped_ns);

struct perf_map_file {
    struct code_file file;
    size_t number; /* in `perf_maps` */
    pid_t pid;     /* as its process knows itself */
    uid_t owner;
    uint64_t sought_ns, checked_ns;
    uint64_t inode, size;
    double modified;
};

/* For a process whose program began at that time. NULL if it has gone. It need not have a map yet.
 */
struct perf_map_file *code_files_perf_map(struct code_files *files, pid_t thread,
                                          struct code_root *root, uint64_t began_ns);

/* Looks again for a map that was last sought before `since_ns`, and notes any change in it. */
void perf_map_refresh(struct perf_map_file *map, struct parsers *parsers, uint64_t since_ns);

/* Runs an errand on behalf of a process. One that has kept an errand waiting gets no more. */
int run_for_process(pid_t pid, void (*work)(void *data), void (*discard)(void *data), void *data,
                    size_t size);
