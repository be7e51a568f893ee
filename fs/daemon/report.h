/* The daemon's own lines in `status`: the supervisor writes them, and report_module shows them. */
#pragma once

#include "profilefs/base/support.h"

/* It is the mount's, and outlives the supervisor. NULL sets errno. */
struct report *report_open(void);
void report_worker_lost(struct report *report, const char *how);

/* Logs the outcome of a reload or an upgrade, and shows it as `last_reload`. */
void report_reload(struct report *report, const char *format, ...) PRINTF_LIKE(2, 3);
