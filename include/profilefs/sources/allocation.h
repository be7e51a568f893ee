/* What a member of a job was given, for whom, and the most memory that it has used. */
#pragma once

#include "profilefs/model/container.h"
#include "profilefs/probes/slurm.h"

/* Of its latest run, as of the last measuring of SOURCE_EFFICIENCY. Any may be UNMEASURED. */
struct allocation {
    double uid, cpus, memory_bytes, peak_bytes;
    struct slurm_claim claim;
    bool has_script; /* a Slurm job's batch script runs in it */
    bool stays_here; /* and has surely started nothing on another node */
};

struct allocation allocation_of(struct model *model, const struct container *container);
