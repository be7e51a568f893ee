/* The command, which should notice nothing of being run this way. */
#pragma once

#include <signal.h>

#include "fs/run/run_cgroup.h"
#include "profilefs/analysis/run_account.h"

#define EXIT_CANNOT_START 125

struct command {
    pid_t pid;
    int wait_status;
    struct run_account account;
    double largest_bytes; /* the most that one of its processes had */
    bool executed;
    int entry_failure; /* the errno that kept it out of its cgroup, or 0 */
    sigset_t held, original_mask;
    sighandler_t original_child_handler;
};

/* First of all: signals wait from now on, for the command to take them. */
void command_hold_signals(struct command *command);

/* Starts it in the cgroup, if that has been made, and passes on signals until it has ended. */
int command_run(struct command *command, char **argv, const struct run_cgroup *cgroup);

/* The exit status to give. If a signal ended the command, the same one ends this process. */
int command_pass_on_status(const struct command *command);
