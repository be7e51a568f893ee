#pragma once

/* Opens a path below self/, or gives -errno. In a container the mount is usually a bind of that. */
int mount_open_own(const char *mount, const char *path, int flags);
