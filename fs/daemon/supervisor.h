/* The process that holds the mount, and keeps one worker serving it. */
#pragma once

#include "fs/daemon/handover.h"
#include "fs/daemon/mount.h"

/* From here on they wait for supervisor_run, also across an upgrade. */
void supervisor_block_signals(void);

/*
 * Runs until the mount is stopped. `options` is taken over; it is unusable if `options_error` says
 * why, and then the mount must be a resumed one. The mount is left only to systemd or a keeper.
 */
int supervisor_run(struct origin *origin, const struct mount *mount, struct options *options,
                   const struct error *options_error, struct error *error);
