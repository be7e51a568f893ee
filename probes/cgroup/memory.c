/* A cgroup's memory. */
#include <unistd.h>

#include "probes/cgroup/files.h"
#include "probes/proc/process.h"
#include "profilefs/probes/memory.h"
#include "profilefs/probes/oom.h"

/* For no limit, v1 shows the largest multiple of the page size that fits in 63 bits. */
#define V1_UNLIMITED 0x1p62

struct dialect {
    const char *usage_file, *peak_file;
    const char *inactive_file, *anon, *file, *shmem, *major_faults, *refaults; /* in memory.stat */
    const char *file_mapped;
};

static const struct dialect v1 = {
    .usage_file = "memory.usage_in_bytes",
    .peak_file = "memory.max_usage_in_bytes",
    .inactive_file = "total_inactive_file",
    .anon = "total_rss",
    .file = "total_cache",
    .shmem = "total_shmem",
    .major_faults = "total_pgmajfault",
    .refaults = "total_workingset_refault_file",
    .file_mapped = "total_mapped_file",
};

static const struct dialect v2 = {
    .usage_file = "memory.current",
    .peak_file = "memory.peak",
    .inactive_file = "inactive_file",
    .anon = "anon",
    .file = "file",
    .shmem = "shmem",
    .major_faults = "pgmajfault",
    .refaults = "workingset_refault_file",
    .file_mapped = "file_mapped",
};

static const struct dialect *dialect_of(const struct cgroup *cgroup)
{
    return cgroup_is_unified(cgroup, cgroup->hierarchies->memory) ? &v2 : &v1;
}

double cgroup_memory_usage(const struct cgroup *cgroup)
{
    return cgroup_read_number(cgroup, cgroup->hierarchies->memory, dialect_of(cgroup)->usage_file);
}

/* Sets the usage, the working set and memory_mb, and leaves memory.stat in `stat`. */
static int read_usage(const struct cgroup *cgroup, struct record *stat, struct figures *figures)
{
    const struct dialect *dialect = dialect_of(cgroup);
    int index = cgroup->hierarchies->memory;
    double inactive, usage = cgroup_memory_usage(cgroup);
    int result = isnan(usage) ? -ENODATA : cgroup_read_record(cgroup, index, "memory.stat", stat);
    if (result < 0)
        return result;

    scan_keyed(stat->text, &(struct wanted_key){dialect->inactive_file, &inactive}, 1);
    set_memory_usage(figures, usage, inactive > usage ? 0 : usage - inactive);
    return 0;
}

int cgroup_read_memory_mb(const struct cgroup *cgroup, struct figures *figures)
{
    struct record stat;
    return read_usage(cgroup, &stat, figures);
}

static double v1_limit(double bytes)
{
    return bytes >= V1_UNLIMITED ? NO_LIMIT : bytes;
}

static void read_v1_extras(const struct cgroup *cgroup, struct slice stat, double *figures)
{
    double limit;
    const struct wanted_key keys[] = {{"hierarchical_memory_limit", &limit},
                                      {"total_swap", &figures[FIGURE_MEMORY_SWAP_BYTES]}};
    scan_keyed(stat, keys, COUNT_OF(keys));
    figures[FIGURE_MEMORY_LIMIT_BYTES] = v1_limit(limit);
    if (limit < V1_UNLIMITED)
        limit = cgroup_read_number(cgroup, cgroup->hierarchies->memory, "memory.limit_in_bytes");
    figures[FIGURE_MEMORY_OWN_LIMIT_BYTES] = v1_limit(limit);
    figures[FIGURE_MEMORY_HIGH_BYTES] = figures[FIGURE_MEMORY_OWN_HIGH_BYTES] = NO_LIMIT;
}

static void narrow_to_limits(const struct cgroup *level, union ancestry *ancestry)
{
    int index = level->hierarchies->memory;
    double *max = &ancestry->memory.max, *high = &ancestry->memory.high;
    *max = fmin(*max, cgroup_read_number(level, index, "memory.max"));
    *high = fmin(*high, cgroup_read_number(level, index, "memory.high"));
}

static void read_v2_extras(const struct cgroup_batch *batch, const struct cgroup *cgroup,
                           double *figures)
{
    figures[FIGURE_MEMORY_SWAP_BYTES] =
        cgroup_read_number(cgroup, cgroup->hierarchies->memory, "memory.swap.current");
    union ancestry own = {.memory = {UNMEASURED, UNMEASURED}}, above = own;
    narrow_to_limits(cgroup, &own);
    cgroup_read_ancestry(batch, cgroup, narrow_to_limits, &above);
    figures[FIGURE_MEMORY_OWN_LIMIT_BYTES] = own.memory.max;
    figures[FIGURE_MEMORY_OWN_HIGH_BYTES] = own.memory.high;
    figures[FIGURE_MEMORY_LIMIT_BYTES] = fmin(own.memory.max, above.memory.max);
    figures[FIGURE_MEMORY_HIGH_BYTES] = fmin(own.memory.high, above.memory.high);
}

int cgroup_read_memory(const struct cgroup *cgroup, struct figures *figures)
{
    return cgroup_read_memory_in(NULL, cgroup, figures);
}

int cgroup_read_memory_in(const struct cgroup_batch *batch, const struct cgroup *cgroup,
                          struct figures *figures)
{
    struct record stat;
    int result = read_usage(cgroup, &stat, figures);
    if (result < 0)
        return result;

    const struct dialect *dialect = dialect_of(cgroup);
    const struct wanted_key keys[] = {
        {dialect->anon, &figures->of[FIGURE_MEMORY_ANON_BYTES]},
        {dialect->file, &figures->of[FIGURE_MEMORY_FILE_BYTES]},
        {dialect->file_mapped, &figures->of[FIGURE_MEMORY_FILE_MAPPED_BYTES]},
        {dialect->shmem, &figures->of[FIGURE_MEMORY_SHMEM_BYTES]},
        {dialect->refaults, &figures->of[FIGURE_MEMORY_REFAULT_BYTES]},
        {dialect->major_faults, &figures->of[FIGURE_MEMORY_MAJOR_FAULTS]}};
    scan_keyed(stat.text, keys, COUNT_OF(keys));
    figures->of[FIGURE_MEMORY_REFAULT_BYTES] *= getpagesize();
    figures->of[FIGURE_MEMORY_PEAK_BYTES] =
        cgroup_read_number(cgroup, cgroup->hierarchies->memory, dialect->peak_file);
    figures->of[FIGURE_MEMORY_OOM_KILLS] = cgroup_count_oom_kills_in(batch, cgroup);
    if (dialect == &v2)
        read_v2_extras(batch, cgroup, figures->of);
    else
        read_v1_extras(cgroup, stat.text, figures->of);
    return 0;
}

double cgroup_mapped_bytes(const struct cgroup *cgroup)
{
    CLEANUP(list_free) pid_list pids = {0};
    if (cgroup_list_processes(cgroup, &pids) < 0 || pids.count > PROCESSES_READ_MAX)
        return UNMEASURED;
    double pages = 0;
    LIST_EACH(pid, &pids) {
        CLEANUP(buffer_free) struct buffer text = {0};
        if (process_read_file(&text, *pid, "statm") < 0)
            continue;
        struct slice sizes = slice_of_buffer(&text);
        scan_skip_words(&sizes, 5);
        pages += scan_number(&sizes);
    }
    return pages * getpagesize();
}
