/*
 * The files of stacks/SECONDS/. Opening one waits for a recording, and then takes the one snapshot
 * that the descriptor ever has. In stacks/until-read/, the open waits for the recording to start,
 * and the first read ends it. A call that waits so holds no thread, and a signal ends it.
 */
#pragma once

#include "fs/fuse/call.h"

/* Between these two, the pool must run. */
void stacks_start(struct filesystem *fs);
void stacks_pause(struct filesystem *fs);

/* After the pool has stopped. The kernel sends the next worker the calls that still wait. */
void stacks_stop(struct filesystem *fs);

/* For a call that has been begun or resumed. */
void stacks_open(struct call *call);
void stacks_read(struct call *call);
void stacks_release(struct call *call);
