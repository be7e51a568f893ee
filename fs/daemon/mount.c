/* Mounting and unmounting. Nothing here sends a request to the mount, as nobody may be serving. */
#include "fs/daemon/mount.h"

#include <fcntl.h>
#include <fuse.h>
#include <mntent.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/daemon/child.h"
#include "fs/daemon/link.h"

#define KEPT_DEVICE "daemon-fuse"
#define KEPT_RECORD "daemon-mount"
#define MOUNT_OPTIONS "nosuid,nodev,noexec,fsname=profilefs,subtype=profilefs"
#define PATIENCE_MS 2000
#define RETRY_MS 10

static uint64_t device_at(const char *path)
{
    struct statx status;
    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &status) < 0)
        return 0;
    return makedev(status.stx_dev_major, status.stx_dev_minor);
}

static bool is_profilefs(const char *path)
{
    bool found = false;
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    if (!mounts)
        return false;
    for (const struct mntent *entry; (entry = getmntent(mounts));) {
        if (strcmp(entry->mnt_dir, path) == 0)
            found = strcmp(entry->mnt_type, "fuse.profilefs") == 0;
    }
    endmntent(mounts);
    return found;
}

/* A child asks, because a live mount need not answer. */
static bool is_dead(const char *path)
{
    pid_t child = fork();
    if (child == 0) {
        struct statfs status;
        close_range(0, ~0U, 0);
        _exit(statfs(path, &status) < 0 && (errno == ENOTCONN || errno == ECONNABORTED));
    }
    return child > 0 && child_wait(child, PATIENCE_MS) == W_EXITCODE(1, 0);
}

static int detach(const char *path)
{
    if (umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
        return 0;
    if (errno != EPERM)
        return -errno;

    pid_t child = fork();
    if (child == 0) {
        execlp("fusermount3", "fusermount3", "-u", "-q", "-z", "--", path, NULL);
        _exit(EXIT_FAILURE);
    }
    return child > 0 && child_wait(child, PATIENCE_MS) == 0 ? 0 : -EPERM;
}

static int prepare_directory(struct mount *mount, const char *path, struct error *error)
{
    CLEANUP(close_fd) int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT) {
        int result = make_directories(path, 0755);
        if (result < 0)
            return error_set(error, result, "cannot create %s: %s", path, strerror(-result));
        mount->made_directory = true;
        fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    }
    char link[32];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (fd < 0 || readlink(link, mount->record->path, sizeof(mount->record->path) - 1) < 0)
        return error_set(error, -errno, "cannot mount at %s: %s", path, strerror(errno));
    TEXT_COPY(mount->record->given_path, path);
    return 0;
}

/* Orders simultaneous starts. Anyone can hold this lock, so it is not waited for long. */
static int lock_parent(const char *path)
{
    char parent[PATH_MAX];
    text_copy(parent, (size_t)(strrchr(path, '/') - path) + 2, path);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int waited = 0; fd >= 0 && waited < PATIENCE_MS; waited += RETRY_MS) {
        if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            break;
        usleep(RETRY_MS * 1000);
    }
    return fd;
}

static int clear_dead_mounts(const char *path, struct error *error)
{
    while (is_profilefs(path)) {
        if (!is_dead(path))
            return error_set(error, -EBUSY, "another profilefs is mounted at %s", path);
        int result = detach(path);
        if (result < 0)
            return error_set(error, result, "cannot clear the dead mount at %s: %s", path,
                             strerror(-result));
    }
    return 0;
}

/* In a child, as libfuse leaks here, and it and fusermount3 explain a failure only by printing. */
static int open_channel(const char *path, struct error *error)
{
    int ends[2];
    CLEANUP(close_fd) int messages = memfd_create("messages", MFD_CLOEXEC);
    if (messages < 0 || link_open(ends) < 0)
        return error_set(error, -errno, "cannot mount at %s: %s", path, strerror(errno));
    const char *options = geteuid() == 0 ? MOUNT_OPTIONS ",allow_other" : MOUNT_OPTIONS;
    pid_t child = fork();
    if (child == 0) {
        dup2(messages, STDERR_FILENO);
        _exit(link_send(ends[1], LINK_READY, "", fuse_open_channel(path, options)) < 0);
    }
    if (child < 0)
        dprintf(messages, "%s", strerror(errno));
    else
        waitpid(child, NULL, 0);

    int fd = -1;
    struct link_message message;
    link_receive(ends[0], &message, &fd);
    close(ends[0]);
    close(ends[1]);
    if (fd >= 0)
        return fd;

    char cause[256] = "";
    if (pread(messages, cause, sizeof(cause) - 1, 0) <= 0)
        TEXT_COPY(cause, "libfuse gives no reason");
    return error_set(error, -EIO, "cannot mount at %s: %.*s", path, (int)strcspn(cause, "\n"),
                     cause);
}

int mount_create(struct mount *mount, const char *path, struct error *error)
{
    struct mount_record *record = keep_region(KEPT_RECORD, sizeof(*record));
    if (!record)
        return error_set(error, -errno, "cannot make shared memory: %s", strerror(errno));
    *mount = (struct mount){.record = record, .fd = -1};
    int result = prepare_directory(mount, path, error);
    if (result < 0)
        return result;

    CLEANUP(close_fd) __attribute__((unused)) int lock = lock_parent(record->path);
    result = clear_dead_mounts(record->path, error);
    if (result < 0)
        return result;
    CLEANUP(close_fd) int fd = open_channel(record->path, error);
    if (fd < 0)
        return fd;

    record->device = device_at(record->path);
    result = channel_read_init(fd, record);
    if (result == 0)
        result = keep_put(KEPT_DEVICE, fd);
    if (result < 0) {
        detach(record->path);
        return error_set(error, result, "cannot start the mount at %s: %s", path,
                         strerror(-result));
    }
    mount->fd = keep_get(KEPT_DEVICE);
    return 0;
}

bool mount_resume(struct mount *mount)
{
    *mount = (struct mount){.fd = keep_get(KEPT_DEVICE)};
    if (mount->fd >= 0 && channel_is_connected(mount->fd)) {
        mount->record = keep_region(KEPT_RECORD, sizeof(*mount->record));
        if (mount->record && mount->record->init_length > 0 && mount_is_attached(mount)) {
            channel_resend(mount);
            return true;
        }
    }
    *mount = (struct mount){.fd = -1};
    keep_drop_all();
    return false;
}

bool mount_peek(struct mount *mount, struct mount_record *copy)
{
    *mount = (struct mount){.record = copy, .fd = keep_get(KEPT_DEVICE)};
    return mount->fd >= 0 && pread(keep_get(KEPT_RECORD), copy, sizeof(*copy), 0) == sizeof(*copy);
}

bool mount_is_attached(const struct mount *mount)
{
    const struct mount_record *record = mount->record;
    if (device_at(record->path) == record->device)
        return true;

    /* Something may only be covering it. */
    CLEANUP(buffer_free) struct buffer mounts = {0};
    char root[48];
    snprintf(root, sizeof(root), " %u:%u / ", major(record->device), minor(record->device));
    if (buffer_read_file(&mounts, AT_FDCWD, "/proc/self/mountinfo", SIZE_MAX / 2) < 0)
        return true;
    return strstr(mounts.data, root) != NULL;
}

void mount_remove(const struct mount *mount)
{
    const char *path = mount->fd < 0 ? NULL : mount->record->path;
    if (!path || device_at(path) != mount->record->device)
        return;
    /* Once it is disconnected, its device number may have gone to a newer mount. */
    if (!channel_is_connected(mount->fd) && !(is_profilefs(path) && is_dead(path)))
        return;
    int result = detach(path);
    if (result < 0)
        log_line("cannot unmount %s: %s", path, strerror(-result));
}
