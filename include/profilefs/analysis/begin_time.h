/* Predicts how long a new thread would wait before it first runs. profilefs(7) has the model. */
#pragma once

#include "profilefs/schema/profile.h"

struct scheduler {
    bool by_deadline; /* EEVDF, from Linux 6.6; else CFS */
    double tick_ms;
};

/* From `queue_size`, `cpu_percent`, `blocked` and `processor_info`. UNMEASURED without them. */
double begin_time_ms(const struct profile *profile, const struct scheduler *scheduler);
