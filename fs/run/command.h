/* The command, which should notice nothing of being run this way. */
#pragma once

#include <signal.h>
#include <sys/resource.h>

#include "profilefs/base/support.h"

#define EXIT_CANNOT_START 125

struct command {
    pid_t pid;
    int failures; /* counts a failed exec */
    uint64_t started_ns, ended_ns;
    int wait_status;
    struct rusage usage;
    bool executed;
    sigset_t held, original_mask;
    sighandler_t original_child_handler;
};

/* First of all: signals wait from now on, for the command to take them. */
void command_hold_signals(struct command *command);

/* The new process waits for command_run. */
int command_fork(struct command *command, char **argv);

/* Lets it go, and passes on signals until it has ended. */
void command_run(struct command *command);

/* The exit status to give. If a signal ended the command, the same one ends this process. */
int command_pass_on_status(const struct command *command);
