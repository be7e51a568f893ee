/* A profile with every figure, text and table, for the tests of the files. */
#pragma once

#include <string.h>

#include "profilefs/schema/profile.h"
#include "tests/unit/histograms.h"

static inline void add_sample_counter(struct profile *profile, const char *name,
                                      enum counter_kind kind, double number)
{
    struct counter_row *counter = LIST_ADD(&profile->counters);
    *counter = (struct counter_row){.kind = kind, .value = number, .sum_ms = number};
    TEXT_COPY(counter->name, name);
    if (kind == COUNTER_TIMER) {
        counter->times = calloc(1, sizeof(*counter->times));
        add_wait(counter->times, NS_PER_MS, 1);
    }
}

static inline void add_sample_rows(struct profile *profile, const char *text, double number)
{
    *LIST_ADD(&profile->mounts) = (struct mount_row){.size_mb = number};
    TEXT_COPY(profile->mounts.items->type, text);
    TEXT_COPY(profile->mounts.items->mountpoint, text);
    *LIST_ADD(&profile->processes) = (struct process_row){.pid = 7, .state = 'R', .uptime = number};
    TEXT_COPY(profile->processes.items->command, text);
    *LIST_ADD(&profile->neighbors) = (struct neighbor_row){.delay_ms = number, .percent = number};
    TEXT_COPY(profile->neighbors.items->name, text);
    *LIST_ADD(&profile->whatif) = (struct whatif_row){.predicted_ms = number, .speedup = number};
    TEXT_COPY(profile->whatif.items->without, text);
    *LIST_ADD(&profile->stragglers) = (struct straggler_row){.duration_ms = number, .node = "n"};
    TEXT_COPY(profile->stragglers.items->cause, text);
    TEXT_COPY(profile->stragglers.items->command, text);
    *LIST_ADD(&profile->runs) = (struct run_row){.started = number, .ended = number};
    TEXT_COPY(profile->runs.items->reason, text);
    *LIST_ADD(&profile->findings) = (struct finding_row){.severity = number};
    TEXT_COPY(profile->findings.items->rule, text);
    TEXT_COPY(profile->findings.items->message, text);
    *LIST_ADD(&profile->quantiles) = (struct quantile_row){"latency", 2, number, .min = number};

    *LIST_ADD(&profile->oom_history) = (struct victim_row){.time = 1e9 + 8000, .memory_mb = number};
    TEXT_COPY(profile->oom_history.items->command, text);
    *LIST_ADD(&profile->disks) = (struct device_row){.read_mb_s = number, .wait_ms = number};
    TEXT_COPY(profile->disks.items->limit, text);
    TEXT_COPY(profile->disks.items->name, text);
    *LIST_ADD(&profile->disk_neighbors) = (struct disk_neighbor_row){.percent = number};
    TEXT_COPY(profile->disk_neighbors.items->name, text);
    *LIST_ADD(&profile->peers) = (struct peer_row){.direction = "out",
                                                   .count = number,
                                                   .mean_ms = number,
                                                   .open = 1,
                                                   .oldest_open_ms = number};
    snprintf(profile->peers.items->name, sizeof(profile->peers.items->name), "n/%s", text);

    for (int i = 0; i < 30; i++) {
        float value = (float)fmin(number, 1e38);
        struct history_row *row = LIST_ADD(&profile->history);
        row->time = 1e9 + 300 * i;
        for (size_t column = 0; column < RECORDED_COUNT; column++)
            row->values[column] = column == RECORDED_QUEUE_SIZE ? 0 : value;
        struct member_row *member = LIST_ADD(&profile->members);
        TEXT_COPY(member->node, text);
        TEXT_COPY(member->container, text);
        TEXT_COPY(member->state, text);
    }
    add_sample_counter(profile, text, COUNTER_TOTAL, number);
    add_sample_counter(profile, "gauge", COUNTER_GAUGE, number);
    add_sample_counter(profile, text, COUNTER_TIMER, number);
}

/* Wherever it has a text it has `text`, and most of its numbers are `number`. */
static inline void sample_profile(struct profile *profile, enum subject_kind kind, const char *text,
                                  double number)
{
    profile_init(profile, kind);
    memset(profile->measured, true, sizeof(profile->measured));
    for (size_t figure = 0; figure < FIGURE_COUNT; figure++)
        profile->figures.of[figure] = figure == FIGURE_TIME ? UNMEASURED : number;
    for (enum text i = 0; i < TEXT_COUNT; i++)
        profile_set_text(profile, i, text);
    profile->blocked.window_ms = number;
    for (size_t state = 0; state < STATE_COUNT; state++)
        profile->blocked.recent_ms[state] = profile->blocked.total_ms[state] = number;
    for (uint64_t ns = 1; ns < 1ULL << 42; ns *= 3)
        add_wait(&profile->total_waits, ns, 2);
    add_sample_rows(profile, text, number);
}
