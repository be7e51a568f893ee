/* The stacks of a whole run, from the mount's stacks/until-read/. */
#pragma once

#include "fs/run/listed_run.h"

/* Starts as zeroes. */
struct run_stacks {
    struct stacks_file {
        const char *path;
        const char *format; /* the file of the mount that it is a copy of */
        int source, target;
    } files[4];
    size_t count, opened;
};

/* The end of the path says which format it gets. */
int stacks_want(struct run_stacks *stacks, const char *path, struct error *error);

/*
 * Returns once the run is being sampled: its container if it has one, or else what this process
 * starts. If it cannot be, as when there is a `why`, a line says so. Only a path that cannot be
 * written is an error.
 */
int stacks_begin(struct run_stacks *stacks, const struct listed_run *run, const char *why,
                 struct error *error);

/* Before the cgroup is removed. A line says where each file went, or why it did not. */
void stacks_save(struct run_stacks *stacks);
