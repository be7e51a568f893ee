/* profilefs --keep: holds the mount and its state between two daemons, where systemd cannot. */
#pragma once

#include "profilefs/base/support.h"

/* Runs until SIGTERM or SIGINT. It then removes the mount, unless a daemon or a keeper has it. */
int keeper_run(const char *path, struct error *error);
