#include "profilefs/probes/reserved.h"

#include "probes/cgroup/files.h"

#define DEFAULT_SHARES 1024
#define DEFAULT_WEIGHT 100
#define V1_NOT_SET 0x1p62 /* and above */

double cgroup_read_cpu_request(const struct cgroup *cgroup, bool converted)
{
    int index = cgroup->hierarchies->cpu;
    if (!cgroup_is_unified(cgroup, index))
        return cgroup_read_number(cgroup, index, "cpu.shares") / DEFAULT_SHARES;
    return converted ? UNMEASURED
                     : cgroup_read_number(cgroup, index, "cpu.weight") / DEFAULT_WEIGHT;
}

double cgroup_read_memory_request(const struct cgroup *cgroup)
{
    int index = cgroup->hierarchies->memory;
    if (cgroup_is_unified(cgroup, index))
        return fmax(cgroup_read_number(cgroup, index, "memory.low"),
                    cgroup_read_number(cgroup, index, "memory.min"));
    double bytes = cgroup_read_number(cgroup, index, "memory.soft_limit_in_bytes");
    return bytes >= V1_NOT_SET ? 0 : bytes;
}
