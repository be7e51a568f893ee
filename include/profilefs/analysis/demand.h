/* A container's demand for CPUs over time, from its uses of each one. */
#pragma once

#include "profilefs/base/support.h"
#include "profilefs/schema/cpu_use.h"

/* It wanted no CPU, then a quota held all of it, and then it ran. */
struct demand_step {
    float idle_ms, held_ms, ms;
    float work_ms; /* of CPU time, in those last `ms` */
};
typedef LIST_OF(struct demand_step) demand_steps;

static inline double step_span_ms(const struct demand_step *step)
{
    return (double)step->idle_ms + step->held_ms + step->ms;
}

/* All zeroes is empty. */
struct demand_log {
    LIST_OF(struct cpu_use) uses; /* that are not steps yet, in any order */
    size_t uses_left;             /* by the last conversion */
    demand_steps steps;
    uint64_t done_ns; /* where the last step ends */
};

/* No use that is yet to come begins before `settled_ns`. Without memory, a use is lost. */
void demand_log_add(struct demand_log *log, const struct cpu_use *use, uint64_t settled_ns);

/* Appends the steps up to a time, and forgets them. */
int demand_log_take(struct demand_log *log, uint64_t until_ns, demand_steps *steps);
void demand_log_free(struct demand_log *log);
