/* Finds the busiest processes from what the tracer has, with no read of procfs. */
#pragma once

#include "fs/sources/scheduling/traced.h"

/* As scheduling_busiest. It takes the table's lock. */
int busiest_list(struct traced *traced, const struct container *container, size_t most,
                 pid_list *pids);
