/* What a cgroup is promised when the machine is full, which Kubernetes calls its requests. */
#pragma once

#include "profilefs/probes/cgroup.h"

/*
 * Its CPU weight, where the default is 1. On v2 a container runtime has converted its shares by one
 * of two formulas, which cannot be told apart, so it is UNMEASURED if it was `converted`.
 */
double cgroup_read_cpu_request(const struct cgroup *cgroup, bool converted);

/* memory.low or memory.min, or the soft limit of v1. 0 for none. */
double cgroup_read_memory_request(const struct cgroup *cgroup);
