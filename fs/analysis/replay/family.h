/* The replay of one parent's children. */
#pragma once

#include "profilefs/analysis/replay_task.h"

/* A stage: siblings from `first` to before `end`, with no moment at which none of them ran. */
struct stage {
    size_t first, end;
    uint64_t start_ns, end_ns;
};

void family_sort(replay_tasks *siblings);

/* For sorted siblings. Start with a zeroed stage; false after the last. */
bool family_next_stage(const replay_tasks *siblings, struct stage *stage);

/* From the first start to the last end: the time in which none of the sorted siblings ran. */
double family_gap_ms(const replay_tasks *siblings);

/* What becomes of the time between one sibling's start or end and the next start. */
struct gap_scales {
    double within_stage[SCENARIO_COUNT], between_stages[SCENARIO_COUNT];
};

/* From the first start to the last end, for sorted siblings. */
int family_replay(const replay_tasks *siblings, const struct gap_scales *scales,
                  double ms[SCENARIO_COUNT]);

/* For sorted siblings. It also shortens each straggler to the median, WITHOUT_STRAGGLERS. */
int family_find_stragglers(replay_tasks *siblings, struct stragglers *stragglers);

static inline double ms_between(uint64_t start_ns, uint64_t end_ns)
{
    return end_ns > start_ns ? (double)(end_ns - start_ns) / (double)NS_PER_MS : 0;
}
