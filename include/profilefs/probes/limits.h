/* The limits that are set on a cgroup itself, as words for people, the same on v1 and v2. */
#pragma once

#include "profilefs/probes/cgroup.h"

#define LIMIT_TEXT_SIZE 200
#define LIMIT_NOT_SET "max"

enum limit {
    LIMIT_CPU,
    LIMIT_CPU_SET,
    LIMIT_MEMORY,
    LIMIT_MEMORY_HIGH,
    LIMIT_SWAP,
    LIMIT_MEMORY_AND_SWAP,
    LIMIT_PIDS,
    LIMIT_READ_BYTES,
    LIMIT_WRITE_BYTES,
    LIMIT_READS,
    LIMIT_WRITES,
    LIMIT_COUNT
};
extern const char *const limit_names[LIMIT_COUNT];

struct limit_texts {
    char of[LIMIT_COUNT][LIMIT_TEXT_SIZE]; /* "" for one that cannot be read */
};
void cgroup_read_limits(const struct cgroup *cgroup, struct limit_texts *limits);

/* Whether a write to the cgroup file of this name can change one. */
bool cgroup_file_sets_limit(const char *name);
