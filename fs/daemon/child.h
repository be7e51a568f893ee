/* The supervisor's child processes. */
#pragma once

#include "profilefs/base/support.h"

/* Its wait status, or -ETIMEDOUT once it has been sent SIGKILL for taking longer. */
int child_wait(pid_t child, unsigned timeout_ms);

/* Such as "exited with status 1". */
void child_describe(int wait_status, char *text, size_t size);
