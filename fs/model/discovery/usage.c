#include "fs/model/discovery/usage.h"

#include <sys/sysinfo.h>

#include "fs/model/run_totals.h"
#include "profilefs/model/measure.h"

/* A runtime works in a container's cgroup for a while before the start that it records. */
#define SETUP_CPU_US 250e3

/* procfs rounds each of a process's four times down to a tick, and charges no metadata to it. */
#define ROUNDING_US 40e3
#define UNCHARGED_BYTES (4 * BYTES_PER_MB)
#define UNCHARGED_IO_SHARE 0.5
#define UNCHARGED_CPU_SHARE 0.02

struct noted_usage {
    const struct tree_node *node;
    struct figures figures;
    UT_hash_handle hh;
};

uint64_t usage_cpu_us(const struct cgroup *cgroup)
{
    struct figures figures;
    figures_clear(&figures);
    cgroup_read_cpu(cgroup, &figures);
    return (uint64_t)fmax(0, figures.of[FIGURE_CPU_USAGE_US]);
}

static struct noted_usage *find(const struct discovery *discovery, const struct tree_node *node)
{
    struct noted_usage *noted;
    HASH_FIND_PTR(discovery->noted_usage, &node, noted);
    return noted;
}

void usage_note(struct discovery *discovery, const struct tree_node *node)
{
    struct cgroup cgroup;
    tree_cgroup(&discovery->tree, node, &cgroup);
    struct noted_usage *noted =
        !find(discovery, node) && usage_cpu_us(&cgroup) ? malloc(sizeof(*noted)) : NULL;
    if (!noted)
        return;
    noted->node = node;
    run_totals_read(&cgroup, &noted->figures);
    HASH_ADD_PTR(discovery->noted_usage, node, noted);
    if (!HASH_WAS_ADDED(noted))
        free(noted);
}

uint64_t usage_noted_cpu_us(const struct discovery *discovery, const struct tree_node *node)
{
    const struct noted_usage *noted = find(discovery, node);
    return noted ? (uint64_t)fmax(0, noted->figures.of[FIGURE_CPU_USAGE_US]) : 0;
}

void usage_forget(struct discovery *discovery, const struct tree_node *node)
{
    struct noted_usage *noted = find(discovery, node);
    if (noted)
        HASH_DEL(discovery->noted_usage, noted);
    free(noted);
}

void usage_forget_all(struct discovery *discovery)
{
    while (discovery->noted_usage)
        usage_forget(discovery, discovery->noted_usage->node);
}

void usage_hand_over(struct discovery *discovery, const struct tree_node *node,
                     struct container *container)
{
    const struct noted_usage *noted = find(discovery, node);
    container->idle_cpu_us = usage_noted_cpu_us(discovery, node);
    if (noted)
        run_mark_set(discovery->model, container, &noted->figures, NULL);
    usage_forget(discovery, node);
}

void usage_measure(struct model *model, const struct container *container, struct figures *figures)
{
    run_totals_read(&container->cgroup, figures);
    CLEANUP(profile_free) struct profile profile;
    struct target target = {model, SUBJECT_CONTAINER, container, NULL, 0, 0, .reader = TENANT_ROOT};
    measure_fill(&target, SOURCES(SOURCE_IO), &profile);
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
        if (!isnan(profile.figures.of[figure]))
            figures->of[figure] = profile.figures.of[figure];
    }
}

static double io_bytes(const struct figures *figures)
{
    return fmax(0, figures->of[FIGURE_IO_READ_BYTES] + figures->of[FIGURE_IO_WRITE_BYTES]);
}

/* Whether the processes that are there, and those that they have waited for, used it all. */
static bool occupants_used_all(struct model *model, const struct container *container)
{
    struct figures all;
    usage_measure(model, container, &all);
    CLEANUP(list_free) pid_list pids = {0};
    cgroup_list_processes(&container->cgroup, &pids);

    double cpu_us = 0, bytes = 0;
    LIST_EACH(pid, &pids) {
        struct process_stat stat;
        struct figures own;
        figures_clear(&own);
        if (process_read_stat(*pid, 0, &stat) == 0)
            cpu_us += (double)(stat.user_us + stat.system_us + stat.children_us) + ROUNDING_US;
        process_read_io(*pid, &own);
        bytes += io_bytes(&own);
    }
    return !(all.of[FIGURE_CPU_USAGE_US] > cpu_us * (1 + UNCHARGED_CPU_SHARE)) &&
           io_bytes(&all) <= bytes * (1 + UNCHARGED_IO_SHARE) + UNCHARGED_BYTES;
}

static bool could_have_used_all(const struct container *container, double slack_us)
{
    double used_us = (double)usage_cpu_us(&container->cgroup) - (double)container->idle_cpu_us;
    double age_us = age_ms(container->started_ns, boot_ns()) * 1e3;
    return used_us <= slack_us || used_us <= slack_us + age_us * get_nprocs();
}

void usage_exclude_earlier(struct discovery *discovery, struct container *container)
{
    if (!container->found_running) {
        /* The cgroups inside it have been at work before it had a process of its own. */
        struct figures now;
        if (container->runtime != RUNTIME_NONE || could_have_used_all(container, ROUNDING_US))
            return;
        usage_measure(discovery->model, container, &now);
        run_mark_set(discovery->model, container, &now, NULL);
        return;
    }
    if (container->base != BASE_ZERO)
        return;
    /* A runtime makes a cgroup for each run; any other may have had runs before the mount. */
    bool whole = container->runtime == RUNTIME_NONE
                     ? occupants_used_all(discovery->model, container)
                     : could_have_used_all(container, SETUP_CPU_US);
    container->base = whole ? BASE_ZERO : BASE_UNKNOWN;
}
