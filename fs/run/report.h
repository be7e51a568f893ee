/* Says how a run went: through self/run of the mount, or failing that by itself. */
#pragma once

#include "fs/run/command.h"

struct report {
    const char *name;
    bool is_json;
    int output;
    int source;       /* self/run, or -1 */
    struct error why; /* it has none */
};

/* From now on, the daemon follows the processes that this thread starts. */
int report_follow(struct report *report, const char *mount);

/* It is to be of exited/NAME instead. */
int report_of_exited(struct report *report, const char *mount, const char *name);

void report_write(struct report *report, const struct command *command);
