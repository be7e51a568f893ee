#include "profilefs/probes/slurm.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "probes/proc/sysroot.h"
#include "profilefs/base/errand.h"
#include "profilefs/probes/proc.h"

#define ENVIRONMENT_BYTES_MAX ((size_t)1 << 20)
#define PROCESSES_TRIED 8
#define PATIENCE_NS (100 * NS_PER_MS)
#define LATE_PER_TENANT 8

/* Beyond any that Slurm takes. */
#define NODES_MAX 1e6
#define NODE_CPUS_MAX 65535
#define CPUS_MAX 1e8
#define MEMORY_MB_MAX 1e9
#define ID_MAX UINT32_MAX

static double whole_number(struct slice text, double least, double most)
{
    uint64_t number;
    bool fit = scan_integer(&text, &number) && !text.length && (double)number >= least &&
               (double)number <= most;
    return fit ? (double)number : UNMEASURED;
}

/* "4(x2),8" is 16 CPUs on 3 nodes. */
static void add_up_cpus(struct slice list, struct slurm_claim *claim)
{
    double nodes = 0, cpus = 0;
    for (struct slice item, each; scan_until(&list, ',', &item);) {
        double times = 1;
        if (!scan_until(&item, '(', &each))
            return;
        if (item.length)
            times = slice_drop_prefix(&item, "x") && slice_drop_suffix(&item, ")")
                        ? whole_number(item, 1, NODES_MAX)
                        : UNMEASURED;
        nodes += times;
        cpus += times * whole_number(each, 1, NODE_CPUS_MAX);
    }
    if (nodes >= 1 && nodes <= NODES_MAX && cpus <= CPUS_MAX) {
        claim->nodes = nodes;
        claim->cpus = cpus;
    }
}

int parse_slurm_environment(struct slice text, double job, struct slurm_claim *claim)
{
    struct slurm_claim found = NO_SLURM_CLAIM;
    double id = UNMEASURED, node_mb = UNMEASURED, cpu_mb = UNMEASURED;
    for (struct slice value; scan_until(&text, '\0', &value);) {
        if (!slice_drop_prefix(&value, "SLURM_"))
            continue;
        if (slice_drop_prefix(&value, "JOB_ID="))
            id = whole_number(value, 1, ID_MAX);
        else if (slice_drop_prefix(&value, "JOB_CPUS_PER_NODE="))
            add_up_cpus(value, &found);
        else if (slice_drop_prefix(&value, "CPUS_ON_NODE="))
            found.node_cpus = whole_number(value, 1, NODE_CPUS_MAX);
        else if (slice_drop_prefix(&value, "MEM_PER_NODE="))
            node_mb = whole_number(value, 1, MEMORY_MB_MAX);
        else if (slice_drop_prefix(&value, "MEM_PER_CPU="))
            cpu_mb = whole_number(value, 1, MEMORY_MB_MAX);
        else if (slice_drop_prefix(&value, "ARRAY_JOB_ID="))
            found.array_job = whole_number(value, 1, ID_MAX);
        else if (slice_drop_prefix(&value, "ARRAY_TASK_ID="))
            found.array_task = whole_number(value, 0, ID_MAX);
    }
    if (id != job)
        return -ENOENT;
    bool by_node = !isnan(node_mb);
    found.memory_bytes = BYTES_PER_MB * (by_node ? node_mb * found.nodes : cpu_mb * found.cpus);
    found.node_memory_bytes = BYTES_PER_MB * (by_node ? node_mb : cpu_mb * found.node_cpus);
    *claim = found;
    return 0;
}

double slurm_user_of_path(const char *path)
{
    struct slice rest = slice_of(path), part, parent = {0}, leaf = {0};
    while (scan_until(&rest, '/', &part)) {
        parent = leaf;
        leaf = part;
    }
    return slice_drop_prefix(&parent, "uid_") ? whole_number(parent, 0, ID_MAX - 1) : UNMEASURED;
}

struct reading {
    pid_t pid;
    double job;
    struct slurm_claim claim;
    int result;
};

/* It waits for the process's memory lock. */
static void read_environment(void *data)
{
    struct reading *reading = data;
    CLEANUP(close_fd) int folder = sysroot_open(O_PATH, "/proc/%d", reading->pid);
    CLEANUP(buffer_free) struct buffer text = {0};
    reading->result =
        folder < 0 ? folder : buffer_read_file(&text, folder, "environ", ENVIRONMENT_BYTES_MAX);
    if (reading->result == 0)
        reading->result =
            parse_slurm_environment(slice_of_buffer(&text), reading->job, &reading->claim);
}

static int read_claim(pid_t pid, double job, tenant_id tenant, struct slurm_claim *claim)
{
    struct errand errand = {.work = read_environment,
                            .patience_ns = PATIENCE_NS,
                            .timeouts = "command_timeouts",
                            .resource = (uint64_t)pid,
                            .tenant = tenant,
                            .late_max = LATE_PER_TENANT};
    struct reading reading = {pid, job, NO_SLURM_CLAIM, 0};
    int result = errand_run(&errand, &reading, sizeof(reading));
    if (result < 0)
        return result;
    *claim = reading.claim;
    return reading.result;
}

static bool has_script(const struct cgroup *job)
{
    char path[sizeof(job->path) + sizeof("/step_batch")];
    (void)snprintf(path, sizeof(path), "%s/step_batch", job->path + 1);
    for (unsigned i = 0; i < job->hierarchies->count; i++) {
        if (faccessat(job->hierarchies->items[i].fd, path, F_OK, 0) == 0)
            return true;
    }
    return false;
}

int slurm_read_job(const struct cgroup *cgroup, double job, tenant_id tenant,
                   struct slurm_job *found)
{
    *found = (struct slurm_job){NO_SLURM_CLAIM, UNMEASURED, has_script(cgroup)};
    CLEANUP(list_free) pid_list pids = {0};
    cgroup_list_processes(cgroup, &pids);
    for (size_t i = 0; i < pids.count && i < PROCESSES_TRIED; i++) {
        struct process_stat stat;
        if (process_read_stat(pids.items[i], 0, &stat) < 0 ||
            strcmp(stat.command, "slurmstepd") == 0 ||
            read_claim(stat.pid, job, tenant, &found->claim) < 0)
            continue;
        found->uid = stat.uid;
        return 0;
    }
    return -EAGAIN;
}
