#include "profilefs/probes/cpu_load.h"

#include "probes/proc/parse.h"
#include "probes/proc/sysroot.h"

static struct cpu_ticks scan_ticks(struct slice line)
{
    /* user, nice, system, idle, iowait, irq, softirq and steal */
    static const bool is_busy[] = {true, false, true, false, false, true, true, false};
    struct cpu_ticks ticks = {0};
    uint64_t count;
    for (size_t i = 0; i < COUNT_OF(is_busy) && scan_integer(&line, &count); i++) {
        ticks.all += (double)count;
        ticks.busy += is_busy[i] ? (double)count : 0;
    }
    return ticks;
}

int parse_ticks(struct slice stat, ticks_by_cpu *ticks)
{
    for (struct slice line; scan_until(&stat, '\n', &line);) {
        uint64_t cpu;
        struct slice name = scan_word(&line);
        if (!slice_drop_prefix(&name, "cpu") || !scan_integer(&name, &cpu) || cpu >= CPU_MAX)
            continue;
        while (ticks->count <= cpu) {
            if (!LIST_ADD(ticks))
                return -ENOMEM;
        }
        ticks->items[cpu] = scan_ticks(line);
    }
    return 0;
}

int node_read_ticks(ticks_by_cpu *ticks)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    int result = sysroot_read(&text, "/proc/stat");
    return result < 0 ? result : parse_ticks(slice_of_buffer(&text), ticks);
}

int cpus_in(const char *list, cpu_numbers *cpus)
{
    struct cpu_list parsed;
    int left = list ? parse_cpu_list(slice_of(list), &parsed) : -ENODATA;
    for (unsigned cpu = 0; left > 0; cpu++) {
        if (cpu_list_has(&parsed, cpu))
            left = LIST_APPEND(cpus, cpu) < 0 ? -ENOMEM : left - 1;
    }
    return left;
}

double cpu_busy_share(const ticks_by_cpu *now, const ticks_by_cpu *before, unsigned cpu)
{
    if (cpu >= now->count || cpu >= before->count || now->items[cpu].all <= before->items[cpu].all)
        return 0;
    return (now->items[cpu].busy - before->items[cpu].busy) /
           (now->items[cpu].all - before->items[cpu].all);
}
