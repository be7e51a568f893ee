/* Finding a run that has a cgroup in the mount. */
#pragma once

#include "profilefs/base/support.h"
#include "profilefs/schema/subject.h"

/* A run as the daemon lists it. */
struct listed_run {
    const char *mount;
    char name[NAME_SIZE];      /* the one asked for, unless another container has it */
    struct buffer runs_before; /* what the mount said of that name's finished runs */
};

void listed_run_free(struct listed_run *run);

/* Not from within a container, or through a bind of self/. */
bool mount_shows_exited(const char *mount);

/* Finds the container of a run's cgroup, which must still be empty. */
bool listed_run_find(struct listed_run *run, const char *cgroup, const char *name);

/* Once the cgroup is empty, and before it is removed: returns when it is in exited/. */
int listed_run_await(const struct listed_run *run, struct error *error);
