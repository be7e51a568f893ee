/* Finding a run in the mount, and saying how it went. */
#pragma once

#include "fs/run/command.h"
#include "profilefs/schema/subject.h"

/* A run as the daemon lists it. */
struct listed_run {
    const char *mount;
    char name[NAME_SIZE]; /* the one asked for, unless another container has it */
};

/* Waits until the daemon sees that `pid` runs in the cgroup of the run called `name`. */
int summary_find_run(struct listed_run *run, pid_t pid, const char *name, struct error *error);

/* Once the cgroup is empty, and before it is removed. */
int summary_print(const struct listed_run *run, struct error *error);

/* For want of a summary: what wait(2) tells, and why there is no more. */
void summary_print_usage(const struct command *command, const char *name, const char *why);
void summary_print_memory(const struct command *command);
