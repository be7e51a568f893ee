#include "fs/sources/scheduling/busiest.h"

struct candidate {
    uint64_t running_ns;
    uint32_t slot;
};

static int busiest_first(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    return COMPARE(b->running_ns, a->running_ns) ?: COMPARE(a->slot, b->slot);
}

static int list_slots(struct traced *traced, const struct container *container, pid_list *slots)
{
    if (container) {
        const struct stats *stats = stats_of(traced->table, container);
        return stats ? csets_processes(&traced->csets, stats, slots) : -ENOENT;
    }
    int result = 0;
    for (uint32_t slot = 0;
         result == 0 && (slot = tracer_next(traced->tracer, POOL_PROCESSES, slot));)
        result = LIST_APPEND(slots, (pid_t)slot);
    return result;
}

int busiest_list(struct traced *traced, const struct container *container, size_t most,
                 pid_list *pids)
{
    CLEANUP(list_free) pid_list slots = {0};
    CLEANUP(list_free) LIST_OF(struct candidate) candidates = {0};
    LOCKED(&traced->table->lock);
    int result = list_slots(traced, container, &slots);
    LIST_EACH(slot, &slots) {
        const struct stats *stats = traced->processes[*slot];
        struct candidate candidate = {stats ? window_last_running_ns(&stats->window) : 0,
                                      (uint32_t)*slot};
        result = result ?: LIST_APPEND(&candidates, candidate);
    }
    LIST_SORT(&candidates, busiest_first);
    for (size_t i = 0; result == 0 && i < candidates.count && pids->count < most; i++) {
        struct process_info info;
        if (tracer_process(traced->tracer, candidates.items[i].slot, &info) == 0)
            result = LIST_APPEND(pids, (pid_t)info.identity.pid);
    }
    return result;
}
