/* The mount point, and the kernel's end of the mount. */
#pragma once

#include "fs/daemon/channel.h"

/* Takes up the kept mount, if there is one and it still stands; else drops all that was kept. */
bool mount_resume(struct mount *mount);

/* The kept mount, with a copy of its record, for a process that will not serve it. */
bool mount_peek(struct mount *mount, struct mount_record *copy);

/* Clears a dead mount of ours, refuses a live one, and mounts. */
int mount_create(struct mount *mount, const char *path, struct error *error);

/* Whether it is still in this mount namespace. Binds can keep it connected when it is not. */
bool mount_is_attached(const struct mount *mount);

/* Unmounts it if it is still there, and nothing else. It never waits for readers. */
void mount_remove(const struct mount *mount);
