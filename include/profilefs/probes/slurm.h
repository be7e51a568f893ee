/* What can be learnt of a Slurm job on one of its nodes, without asking the controller. */
#pragma once

#include "profilefs/base/scan.h"
#include "profilefs/probes/cgroup.h"

/*
 * From the environment that Slurm gave a process of the job, which the process can change. Each
 * may be UNMEASURED.
 */
struct slurm_claim {
    double nodes, cpus, memory_bytes; /* of the whole job */
    double node_cpus, node_memory_bytes;
    double array_job, array_task;
};
#define NO_SLURM_CLAIM                                                                             \
    ((struct slurm_claim){UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED,  \
                          UNMEASURED})

/* -ENOENT unless it is the environment of that job. Each variable ends with a NUL. */
int parse_slurm_environment(struct slice text, double job, struct slurm_claim *claim);

/* The user that a job's path names on cgroup v1, or UNMEASURED. */
double slurm_user_of_path(const char *path);

struct slurm_job {
    struct slurm_claim claim;
    double uid;
    bool has_script; /* the batch script runs on this node */
};

/* -EAGAIN if none of the job's own processes runs yet. It may wait for a moment. */
int slurm_read_job(const struct cgroup *cgroup, double job, tenant_id tenant,
                   struct slurm_job *found);
