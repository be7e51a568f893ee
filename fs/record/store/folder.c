#include "fs/record/store/folder.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#define SET_ASIDE_PREFIX "damaged-"
#define LOCK_TRIES 250
#define LOCK_PAUSE_US 10000
#define NEARLY_FULL_BYTES (1 << 20)

/* The log comes first: one that was left behind would be applied to the next store. */
static const char *const suffixes[] = {"-wal", "-shm", ""};

static const char *suffixed(char name[NAME_MAX], const char *stem, const char *suffix)
{
    (void)snprintf(name, NAME_MAX, "%s%s", stem, suffix);
    return name;
}

/* A worker that was killed a moment ago may not have let go yet. */
static int lock_folder(int fd)
{
    for (int tries = 1; flock(fd, LOCK_EX | LOCK_NB) < 0; tries++) {
        if (errno != EWOULDBLOCK || tries == LOCK_TRIES)
            return -errno;
        usleep(LOCK_PAUSE_US);
    }
    return 0;
}

int folder_open(struct folder *folder, const char *path)
{
    int result = make_directories(path, 0700);
    if (result < 0)
        return result;
    CLEANUP(free_pointer) char *real = realpath(path, NULL);
    int fd = real ? open(real, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd < 0)
        return -errno;
    bool fits = snprintf(folder->store_path, PATH_MAX, "%s/" STORE_FILE, real) < PATH_MAX;
    result = fits ? lock_folder(fd) : -ENAMETOOLONG;
    if (result < 0)
        close(fd);
    else
        folder->fd = fd;
    return result;
}

static int stat_file(const struct folder *folder, const char *suffix, struct stat *status)
{
    char name[NAME_MAX];
    suffixed(name, STORE_FILE, suffix);
    return fstatat(folder->fd, name, status, AT_SYMLINK_NOFOLLOW) < 0 ? -errno : 0;
}

uint64_t folder_file_bytes(const struct folder *folder, const char *suffix)
{
    struct stat status = {0};
    return stat_file(folder, suffix, &status) < 0 ? 0 : (uint64_t)status.st_size;
}

int folder_check_files(const struct folder *folder)
{
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        struct stat status = {0};
        int result = stat_file(folder, suffixes[i], &status);
        if (result < 0 && result != -ENOENT)
            return result;
        if (result == 0 && (!S_ISREG(status.st_mode) || status.st_uid != geteuid()))
            return -EPERM;
    }
    return 0;
}

int folder_prepare_files(const struct folder *folder)
{
    /* SQLite gives the other files the mode of this one. */
    if (mknodat(folder->fd, STORE_FILE, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return -errno;
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        char name[NAME_MAX];
        struct stat status = {0};
        if (stat_file(folder, suffixes[i], &status) == 0 && status.st_mode & 077 &&
            fchmodat(folder->fd, suffixed(name, STORE_FILE, suffixes[i]), status.st_mode & 0600,
                     AT_SYMLINK_NOFOLLOW) < 0)
            return -errno;
    }
    return 0;
}

int folder_set_aside(const struct folder *folder, char name[SET_ASIDE_NAME_SIZE])
{
    struct tm now;
    char stamp[32];
    (void)strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){time(NULL)}, &now));
    unsigned number = 0;
    do
        (void)snprintf(name, SET_ASIDE_NAME_SIZE, SET_ASIDE_PREFIX "%s-%u.db", stamp, ++number);
    while (faccessat(folder->fd, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0);

    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        char from[NAME_MAX];
        char to[NAME_MAX];
        if (renameat(folder->fd, suffixed(from, STORE_FILE, suffixes[i]), folder->fd,
                     suffixed(to, name, suffixes[i])) < 0 &&
            errno != ENOENT)
            return -errno;
    }
    return 0;
}

static int is_set_aside(const struct dirent *file)
{
    return fnmatch(SET_ASIDE_PREFIX "*.db", file->d_name, 0) == 0;
}

unsigned folder_count_set_aside(const struct folder *folder)
{
    CLEANUP(free_pointer) struct dirent **files = NULL;
    int count = scandirat(folder->fd, ".", &files, is_set_aside, NULL);
    for (int i = 0; i < count; i++)
        free(files[i]);
    return count > 0 ? (unsigned)count : 0;
}

const char *folder_describe_error(int result)
{
    if (result == -ENOSPC || result == -EDQUOT)
        return "the disk is full";
    return result == -EROFS ? "the disk is read-only" : strerror(-result);
}

const char *folder_trouble(const struct folder *folder)
{
    struct statvfs disk;
    if (fstatvfs(folder->fd, &disk) < 0)
        return NULL;
    if (disk.f_flag & ST_RDONLY)
        return folder_describe_error(-EROFS);
    if (disk.f_blocks && disk.f_bavail * disk.f_frsize < NEARLY_FULL_BYTES)
        return folder_describe_error(-ENOSPC);
    return NULL;
}
