#include "fs/run/mount.h"

#include <fcntl.h>
#include <sys/vfs.h>

#include "profilefs/base/support.h"

#define FUSE_SUPER_MAGIC 0x65735546 /* linux/magic.h has it from Linux 5.17 */

/* A folder that is no mount may have files of the same names, which must not be written to. */
int mount_open_own(const char *mount, const char *path, int flags)
{
    CLEANUP(close_fd) int top = open(mount, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct statfs status;
    if (top < 0 || fstatfs(top, &status) < 0)
        return -errno;
    if (status.f_type != FUSE_SUPER_MAGIC)
        return -ENOENT;
    CLEANUP(close_fd) int own = openat(top, "self", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int fd = openat(own < 0 ? top : own, path, flags | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}
