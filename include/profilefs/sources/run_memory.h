/* How high a run's memory has gone. For the modules that start after run_memory_module. */
#pragma once

#include "profilefs/model/container.h"
#include "profilefs/probes/peaks.h"

/* NULL without BPF. Only each window's sample and each run's end may take a peak. */
struct peaks *peaks_of(struct model *model);

/* For a run whose memory cgroup may have been made since it began. */
void run_memory_find(struct model *model, const struct container *container);

/* The highest working set of a job member's latest run. `now` has SOURCE_MEMORY. */
double run_memory_peak(struct model *model, const struct container *container,
                       const struct figures *now);
