/* What procfs tells anyone about a thread's scheduling. It may be called from any thread. */
#pragma once

#include "profilefs/base/support.h"

struct schedstat {
    pid_t thread;
    unsigned cpu;  /* the one that it last ran on, or waits for */
    bool runnable; /* on a CPU or waiting for one */
    uint64_t start_ns;
    uint64_t running_ns, waited_ns, waits;
    uint64_t runnable_since_ns; /* 0 here; for whoever compares one reading with the next */
};

/* Whether the kernel keeps these figures (CONFIG_SCHED_INFO). */
bool schedstat_is_available(void);

/* -ESRCH if it has gone. */
int schedstat_read(pid_t thread, struct schedstat *stat);
