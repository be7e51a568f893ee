/* A cgroup's CPU time, quota, CPU set and pressure. */
#include <string.h>

#include "probes/cgroup/files.h"
#include "probes/proc/parse.h"

static int read_unified_time(const struct cgroup *cgroup, double *figures)
{
    struct record record;
    int result = cgroup_read_record(cgroup, cgroup->hierarchies->unified, "cpu.stat", &record);
    const struct wanted_key keys[] = {{"usage_usec", &figures[FIGURE_CPU_USAGE_US]},
                                      {"user_usec", &figures[FIGURE_CPU_USER_US]},
                                      {"system_usec", &figures[FIGURE_CPU_SYSTEM_US]}};
    if (result == 0)
        scan_keyed(record.text, keys, COUNT_OF(keys));
    return result;
}

static int read_v1_time(const struct cgroup *cgroup, double *figures)
{
    struct record record;
    int index = cgroup->hierarchies->cpuacct;
    int result = cgroup_read_record(cgroup, index, "cpuacct.usage", &record);
    if (result < 0)
        return result;
    figures[FIGURE_CPU_USAGE_US] = floor(slice_number(record.text) / NS_PER_US);

    double user = 0, system = 0;
    const struct wanted_key keys[] = {{"user", &user}, {"system", &system}};
    if (figures[FIGURE_CPU_USAGE_US] != 0) {
        cgroup_read_record(cgroup, index, "cpuacct.stat", &record);
        scan_keyed(record.text, keys, COUNT_OF(keys));
    }
    figures[FIGURE_CPU_USER_US] = ticks_to_us(user);
    figures[FIGURE_CPU_SYSTEM_US] = ticks_to_us(system);
    return 0;
}

int cgroup_read_cpu(const struct cgroup *cgroup, struct figures *figures)
{
    const struct hierarchies *all = cgroup->hierarchies;
    int result = read_unified_time(cgroup, figures->of);

    /* On a hybrid host a runtime may make the unified cgroup and yet put nothing in it. */
    if (all->cpuacct != all->unified && (result < 0 || figures->of[FIGURE_CPU_USAGE_US] == 0))
        result = read_v1_time(cgroup, figures->of) == 0 ? 0 : result;
    return result;
}

/* The root's file adds nothing up. */
static void flush_times(const struct cgroup *level, union ancestry *ancestry)
{
    struct record record;
    if (!ancestry->flushed && strcmp(level->path, "/") != 0)
        ancestry->flushed =
            cgroup_read_record(level, level->hierarchies->unified, "cpu.stat", &record) == 0;
}

/*
 * To add up one cgroup's time, the kernel searches a list of all its siblings that have run. A read
 * of an ancestor empties those lists in one pass.
 */
int cgroup_read_cpu_in(const struct cgroup_batch *batch, const struct cgroup *cgroup,
                       struct figures *figures)
{
    if (batch->since_ns && cgroup_is_in(cgroup, cgroup->hierarchies->unified))
        cgroup_read_ancestry(batch, cgroup, flush_times, &(union ancestry){.flushed = false});
    return cgroup_read_cpu(cgroup, figures);
}

int cgroup_read_pressure(const struct cgroup *cgroup, struct figures *figures)
{
    static const char *const files[PRESSURE_COUNT] = {"cpu.pressure", "io.pressure",
                                                      "memory.pressure"};
    for (enum pressure_resource resource = 0; resource < PRESSURE_COUNT; resource++) {
        struct record record;
        int result =
            cgroup_read_record(cgroup, cgroup->hierarchies->unified, files[resource], &record);
        if (result < 0)
            return result;
        parse_pressure(record.text, resource, figures);
    }
    return 0;
}

static void narrow_to_cpu_set(const struct cgroup_batch *batch, const struct cgroup *cgroup,
                              struct profile *profile)
{
    struct cgroup level;
    struct record record;
    int index = cgroup->hierarchies->cpuset;
    const char *file =
        cgroup_is_unified(cgroup, index) ? "cpuset.cpus.effective" : "cpuset.effective_cpus";
    for (bool more = cgroup_find_governing(batch, cgroup, index, &level); more;
         more = cgroup_ascend(&level)) {
        if (cgroup_read_record(&level, index, file, &record) == 0 &&
            parse_cpus_allowed(record.text, profile) == 0)
            return;
    }
}

/* In CPUs; not a number or infinite where this level sets none. */
static double read_quota(const struct cgroup *level, int index, double *period_us)
{
    double quota_us;
    if (cgroup_is_unified(level, index)) {
        struct record record;
        cgroup_read_record(level, index, "cpu.max", &record);
        quota_us = scan_number(&record.text);
        *period_us = scan_number(&record.text);
    } else {
        quota_us = cgroup_read_number(level, index, "cpu.cfs_quota_us");
        *period_us = quota_us > 0 ? cgroup_read_number(level, index, "cpu.cfs_period_us") : 1;
    }
    return quota_us / *period_us;
}

static void narrow_to_quota(const struct cgroup *level, union ancestry *ancestry)
{
    double period_us, cpus = read_quota(level, level->hierarchies->cpu, &period_us);
    if (cpus < NO_LIMIT && cpus <= ancestry->quota.cpus) {
        ancestry->quota.cpus = cpus;
        ancestry->quota.period_us = period_us;
    }
}

void cgroup_read_processor_in(const struct cgroup_batch *batch, const struct cgroup *cgroup,
                              struct profile *profile)
{
    narrow_to_cpu_set(batch, cgroup, profile);

    struct cgroup level;
    double *figures = profile->figures.of;
    union ancestry tightest = {.quota = {NO_LIMIT, UNMEASURED}};
    if (cgroup_find_governing(batch, cgroup, cgroup->hierarchies->cpu, &level)) {
        cgroup_read_ancestry(batch, &level, narrow_to_quota, &tightest);
        union ancestry own = {.quota = {NO_LIMIT, UNMEASURED}};
        narrow_to_quota(&level, &own);
        if (own.quota.cpus <= tightest.quota.cpus)
            tightest = own;
        figures[FIGURE_OWN_CPU_LIMIT] =
            strcmp(level.path, cgroup->path) == 0 ? own.quota.cpus : NO_LIMIT;
    } else if (cgroup->hierarchies->cpu >= 0) {
        tightest.quota.cpus = UNMEASURED;
    }
    figures[FIGURE_CPU_LIMIT] = tightest.quota.cpus;
    figures[FIGURE_CPU_PERIOD_US] = tightest.quota.period_us;
}

void cgroup_read_processor(const struct cgroup *cgroup, struct profile *profile)
{
    cgroup_read_processor_in(NULL, cgroup, profile);
}
