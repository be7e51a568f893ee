#include "fs/daemon/modules.h"

#define MODULES(X)                                                                                 \
    X(report_module)                                                                               \
    X(store_module) /* it forks, so it comes before any that has a thread or much memory */        \
    X(rest_module)                                                                                 \
    X(identity_module)                                                                             \
    X(cpu_percent_module)                                                                          \
    X(network_module)                                                                              \
    X(resources_module)                                                                            \
    X(huge_pages_module)                                                                           \
    X(throttling_module)                                                                           \
    X(processes_module)                                                                            \
    X(perf_module)                                                                                 \
    X(scheduling_module)                                                                           \
    X(responses_module)                                                                            \
    X(peer_names_module)                                                                           \
    X(peer_history_module)                                                                         \
    X(disks_module)                                                                                \
    X(space_module)                                                                                \
    X(replay_module)                                                                               \
    X(run_memory_module)                                                                           \
    X(allocation_module)                                                                           \
    X(pinning_module)                                                                              \
    X(commands_module)                                                                             \
    X(demand_module)                                                                               \
    X(cpu_available_module)                                                                        \
    X(task_time_module)                                                                            \
    X(begin_time_module)                                                                           \
    X(counters_module)                                                                             \
    X(event_log_module)                                                                            \
    X(oom_module)                                                                                  \
    X(runs_module)                                                                                 \
    X(past_module) /* history's write takes its records along */                                   \
    X(events_module)                                                                               \
    X(history_module)                                                                              \
    X(sizing_module)                                                                               \
    X(trends_module)                                                                               \
    X(recurrence_module)                                                                           \
    X(diagnosis_module)                                                                            \
    X(remote_module)                                                                               \
    X(jobs_module)                                                                                 \
    X(requests_module)                                                                             \
    X(event_sharing_module)                                                                        \
    X(review_module)                                                                               \
    X(stacks_module)                                                                               \
    X(heap_module)

#define DECLARE(name) extern const struct module name;
MODULES(DECLARE)

#define ADDRESS(name) &(name),
const struct module *const all_modules[] = {MODULES(ADDRESS) NULL};
