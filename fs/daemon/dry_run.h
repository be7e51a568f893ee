/* A child that tries new settings or a new binary, while the worker goes on serving. */
#pragma once

#include "fs/daemon/handover.h"

struct dry_run {
    pid_t pid; /* 0 if none runs */
    uint64_t deadline_ns;
    int output;
    int binary; /* -1 for a dry run of settings */
};

int dry_run_start_settings(struct dry_run *dry_run, const struct settings *settings,
                           struct error *error);
int dry_run_start_binary(struct dry_run *dry_run, const struct origin *origin, struct error *error);

/* Once the child has ended. `binary` is left open for the caller. */
int dry_run_result(struct dry_run *dry_run, int wait_status, struct error *error);

/* The child's part. Returns its exit status. */
int dry_run_check(const struct settings *settings);
