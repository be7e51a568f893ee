/* Counts the node's processors. */
#include "probes/proc/process.h"
#include "probes/proc/sysroot.h"

#define CPU_FOLDER "/sys/devices/system/cpu"
#define ONLINE_FRESH_NS NS_PER_SECOND

static void read_model(struct topology *topology)
{
    static const char *const keys[] = {"model name", "cpu model", "cpu\t", "uarch", "CPU part"};
    CLEANUP(buffer_free) struct buffer text = {0};
    sysroot_read(&text, "/proc/cpuinfo");
    for (size_t i = 0; i < COUNT_OF(keys) && !topology->model[0]; i++) {
        for (struct slice rest = slice_of_buffer(&text), line, key;
             scan_until(&rest, '\n', &line);) {
            if (!slice_drop_prefix(&line, keys[i]) || !scan_until(&line, ':', &key))
                continue;
            slice_drop_prefix(&line, " ");
            SLICE_COPY(topology->model, line);
            break;
        }
    }
}

/* Counts the distinct sets of CPUs that `file` lists, and finds the size of the largest. */
static double count_groups(const struct cpu_list *online, const char *file, double *largest)
{
    struct cpu_list seen = {0}, group;
    double groups = 0;
    for (unsigned cpu = 0; cpu < CPU_MAX; cpu++) {
        struct record record;
        if (!cpu_list_has(online, cpu) || cpu_list_has(&seen, cpu))
            continue;
        sysroot_read_record(&record, CPU_FOLDER "/cpu%u/topology/%s", cpu, file);
        int size = parse_cpu_list(record.text, &group);
        if (size <= 0)
            return *largest = UNMEASURED;
        for (size_t i = 0; i < COUNT_OF(seen.bits); i++)
            seen.bits[i] |= group.bits[i];
        *largest = groups++ > 0 ? fmax(*largest, size) : size;
    }
    return groups;
}

static void count_topology(struct slice online, struct topology *topology)
{
    struct cpu_list cpus;
    struct record record;
    double cpus_per_socket = 0;
    *topology = (struct topology){0};
    SLICE_COPY(topology->online, online);
    parse_cpu_list(online, &cpus);
    read_model(topology);
    topology->sockets = count_groups(&cpus, "core_siblings_list", &cpus_per_socket);
    topology->cores = count_groups(&cpus, "thread_siblings_list", &topology->threads_per_core);
    sysroot_read_record(&record, "/sys/devices/system/node/online");
    int nodes = parse_cpu_list(record.text, &cpus);
    topology->numa_nodes = nodes > 0 ? nodes : UNMEASURED;
}

static int current_topology(struct topology_cache *cache, struct topology *topology)
{
    uint64_t now = boot_ns();
    LOCKED(&cache->lock);
    if (!cache->checked_ns || now > cache->checked_ns + ONLINE_FRESH_NS) {
        struct record record;
        int result = sysroot_read_record(&record, CPU_FOLDER "/online");
        if (result < 0)
            return result;
        struct slice online = scan_word(&record.text);
        if (!slice_is(online, cache->known.online))
            count_topology(online, &cache->known);
        cache->checked_ns = now;
    }
    *topology = cache->known;
    return 0;
}

int node_online_cpus(struct cpu_list *cpus)
{
    struct record record;
    return sysroot_read_record(&record, CPU_FOLDER "/online") ?: parse_cpu_list(record.text, cpus);
}

int narrow_to_online_cpus(struct topology_cache *cache, struct slice affinity,
                          struct profile *profile)
{
    struct topology topology;
    struct cpu_list allowed, online;
    if (parse_cpu_list(affinity, &allowed) <= 0 || current_topology(cache, &topology) < 0 ||
        parse_cpu_list(slice_of(topology.online), &online) <= 0)
        return -ENODATA;
    for (size_t i = 0; i < COUNT_OF(allowed.bits); i++)
        allowed.bits[i] &= online.bits[i];

    CLEANUP(buffer_free) struct buffer list = {0};
    for (unsigned cpu = 0; cpu < CPU_MAX; cpu++) {
        if (!cpu_list_has(&allowed, cpu))
            continue;
        unsigned first = cpu;
        while (cpu + 1 < CPU_MAX && cpu_list_has(&allowed, cpu + 1))
            cpu++;
        buffer_printf(&list, "%s%u", list.length ? "," : "", first);
        if (cpu > first)
            buffer_printf(&list, "-%u", cpu);
    }
    return list.failed ? -ENOMEM : parse_cpus_allowed(slice_of_buffer(&list), profile);
}

int node_read_processor(struct topology_cache *cache, struct profile *profile)
{
    struct topology topology;
    int result = current_topology(cache, &topology);
    if (result == 0)
        result = parse_cpus_allowed(slice_of(topology.online), profile);
    if (result < 0)
        return result;

    double *figures = profile->figures.of;
    profile_set_text(profile, TEXT_PROCESSOR_MODEL, topology.model);
    figures[FIGURE_CPUS_ONLINE] = figures[FIGURE_CPU_COUNT];
    figures[FIGURE_CPU_LIMIT] = NO_LIMIT;
    figures[FIGURE_SOCKETS] = topology.sockets;
    figures[FIGURE_CORES] = topology.cores;
    figures[FIGURE_THREADS_PER_CORE] = topology.threads_per_core;
    figures[FIGURE_NUMA_NODES] = topology.numa_nodes;
    return 0;
}
