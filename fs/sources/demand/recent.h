/* What a server has done in the last minute, under one limit. All zeroes is empty. */
#pragma once

#include "profilefs/analysis/whatif_cpus.h"

struct recent {
    LIST_OF(struct served_window) windows;
    demand_steps steps;
    bool from_start; /* the first window is the one in which it began to serve */
    double limit_cpus, period_ms;
};

/* Adds a window and its steps, and keeps no more than `steps_max` of those. */
int recent_add(struct recent *recent, const struct served_window *window, const demand_steps *steps,
               size_t steps_max);

/* Forgets its windows, but not its limit. */
void recent_clear(struct recent *recent);

/* Copies what a replay needs. False if that is not there. */
bool recent_copy(const struct recent *recent, struct served_load *load, demand_steps *steps);
