/* The supervisor's dealings with its keeper. Like what is kept, there is one for the process. */
#pragma once

#include "profilefs/base/support.h"

/* Becomes the keeper's one daemon, and adopts what it has. A missing keeper is no failure. */
int keeper_fetch(const char *path, struct error *error);

void keeper_note_change(void);

/*
 * Gives the keeper what is kept, unless it has that already, and says whether it now has. `path`
 * may be NULL. A keeper that has hung is left alone for a while, unless this is the `last` call.
 */
bool keeper_update(const char *path, bool last);

/* Whether keeper_update has had a path. */
bool keeper_is_wanted(void);

/* For a worker: 0 if the keeper has the mount, or else why it has not, as a negative errno. */
int keeper_failure(void);
