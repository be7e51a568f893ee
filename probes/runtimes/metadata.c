/* Reads files that an ordinary user may control. */
#include "probes/runtimes/metadata.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/openat2.h>
#include <pwd.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TIMEOUT_NS (900 * NS_PER_MS)
#define NOBODY 65534
#define ANYONE ((uid_t)-2) /* controls a path that several users may write to */
#define SYMLINKS_MAX 16

struct request {
    struct file_stamp known;
    char path[PATH_MAX];
};

/* Unless `result` is set, `stamp.size` bytes follow. */
struct answer {
    int64_t result;
    struct file_stamp stamp;
};

static bool others_can_write(const struct stat *status)
{
    bool shared = (status->st_mode & S_IWOTH) || ((status->st_mode & S_IWGRP) && status->st_gid);
    return shared && !S_ISLNK(status->st_mode) &&
           !(S_ISDIR(status->st_mode) && (status->st_mode & S_ISVTX));
}

/* `path` is cut at a symlink, which `rest` follows. */
static int follow_link(char path[static PATH_MAX], const char *rest)
{
    char target[PATH_MAX], joined[PATH_MAX];
    ssize_t length = readlink(path, target, sizeof(target) - 1);
    if (length <= 0)
        return -ENOENT;
    target[length] = '\0';
    int kept = target[0] == '/' ? 0 : (int)(strrchr(path, '/') - path + 1);
    if (snprintf(joined, sizeof(joined), "%.*s%s%s%s", kept, path, target, *rest ? "/" : "",
                 rest) >= (int)sizeof(joined))
        return -ENAMETOOLONG;
    text_copy(path, PATH_MAX, joined);
    return 0;
}

/* The first user but root who could change where `original` leads, or 0. */
static int find_controller(const char *original, uid_t *controller)
{
    char path[PATH_MAX];
    TEXT_COPY(path, original);
    *controller = 0;
    for (size_t end = 0, links = 0; path[end];) {
        end += 1 + strcspn(path + end + 1, "/");
        char separator = path[end];
        struct stat status;
        path[end] = '\0';
        if (lstat(path, &status) < 0)
            return -errno;
        if (status.st_uid != 0 || others_can_write(&status)) {
            *controller = status.st_uid ? status.st_uid : ANYONE;
            return 0;
        }
        if (!S_ISLNK(status.st_mode)) {
            path[end] = separator;
            continue;
        }
        if (++links > SYMLINKS_MAX || follow_link(path, separator ? path + end + 1 : "") < 0)
            return -ELOOP;
        end = 0;
    }
    return 0;
}

/* Opens a regular file of `user`'s. The descriptor is only of use if `answer` has no result. */
static int open_file(const struct request *request, uid_t user, struct answer *answer)
{
    struct open_how how = {.flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                           .resolve = RESOLVE_NO_MAGICLINKS};
    struct stat status;
    int fd = (int)syscall(SYS_openat2, AT_FDCWD, request->path, &how, sizeof(how));
    *answer = (struct answer){0};
    if (fd < 0 || fstat(fd, &status) < 0) {
        answer->result = -errno;
        return fd;
    }
    answer->stamp = (struct file_stamp){status.st_dev, status.st_ino, (uint64_t)status.st_size,
                                        (uint64_t)status.st_ctim.tv_sec * NS_PER_SECOND +
                                            (uint64_t)status.st_ctim.tv_nsec};
    if (!S_ISREG(status.st_mode) || (status.st_uid != user && user != ANYONE))
        answer->result = -EPERM;
    else if (answer->stamp.size > METADATA_LIMIT)
        answer->result = -EFBIG;
    else
        answer->result = memcmp(&answer->stamp, &request->known, sizeof(answer->stamp)) == 0;
    return fd;
}

/* Only the filesystem IDs change, so the user can neither signal nor trace this process. */
static bool take_rights(const struct file_rights *rights)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    uid_t user = rights->user == ANYONE ? NOBODY : rights->user;
    if (geteuid() != 0)
        return true;
    syscall(SYS_setfsgid, rights->group);
    syscall(SYS_setfsuid, user);
    return syscall(SYS_setgroups, 0, NULL) == 0 && syscall(SYS_capset, &header, none) == 0 &&
           (uid_t)syscall(SYS_setfsuid, -1) == user;
}

static void serve_requests(const void *context, int input, int output)
{
    const struct file_rights *rights = context;
    struct request request;
    if (!take_rights(rights))
        return;
    while (read(input, &request, sizeof(request)) == sizeof(request)) {
        struct answer answer;
        CLEANUP(close_fd) int fd = open_file(&request, rights->user, &answer);
        subprocess_send(output, &answer, sizeof(answer));
        for (size_t left = answer.result == 0 ? answer.stamp.size : 0; left > 0;) {
            char block[16384];
            ssize_t got = read(fd, block, left < sizeof(block) ? left : sizeof(block));
            if (got <= 0)
                return;
            subprocess_send(output, block, (size_t)got);
            left -= (size_t)got;
        }
    }
}

/* Gives the user's group, and its home if `home` is not NULL. */
static gid_t look_up_user(uid_t user, char *home, size_t size)
{
    struct passwd entry, *found = NULL;
    char strings[4096];
    getpwuid_r(user, &entry, strings, sizeof(strings), &found);
    if (home)
        text_copy(home, size, found && found->pw_dir[0] == '/' ? found->pw_dir : "");
    return found ? found->pw_gid : NOBODY;
}

void metadata_close(struct metadata_reader *reader)
{
    if (reader->requests < 0)
        return;
    close_fd(&reader->requests);
    subprocess_end(&reader->subprocess, 0);
}

static int start_child(struct metadata_reader *reader, uid_t user)
{
    int ends[2];
    if (reader->requests >= 0 && reader->child.user == user)
        return 0;
    metadata_close(reader);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;

    reader->child = (struct file_rights){user, look_up_user(user, NULL, 0)};
    reader->subprocess = (struct subprocess){
        .work = serve_requests, .context = &reader->child, .input = ends[0], .tenant = user};
    int result = subprocess_start(&reader->subprocess);
    close(ends[0]);
    if (result < 0)
        close(ends[1]);
    else
        reader->requests = ends[1];
    return result;
}

static int receive_content(struct metadata_reader *reader, size_t size, struct buffer *content)
{
    while (content->length < size) {
        char block[16384];
        size_t left = size - content->length, length = left < sizeof(block) ? left : sizeof(block);
        int result = subprocess_receive(&reader->subprocess, block, length, reader->deadline_ns);
        if (result < 0)
            return result;
        buffer_append(content, block, length);
        if (content->failed)
            return -ENOMEM;
    }
    return 0;
}

static int read_as(struct metadata_reader *reader, uid_t user, const struct request *request,
                   struct answer *answer, struct buffer *content)
{
    int result = reader->timed_out ? -ETIMEDOUT : start_child(reader, user);
    if (result == 0 && send(reader->requests, request, sizeof(*request), MSG_NOSIGNAL) < 0)
        result = -errno;
    if (result == 0)
        result =
            subprocess_receive(&reader->subprocess, answer, sizeof(*answer), reader->deadline_ns);
    if (result == 0 && answer->result == 0)
        result = receive_content(reader, answer->stamp.size, content);
    if (result < 0) {
        reader->timed_out = result == -ETIMEDOUT;
        metadata_close(reader);
        return result;
    }
    reader->root_only &= answer->result < 0;
    return (int)answer->result;
}

static int read_directly(const struct request *request, struct answer *answer,
                         struct buffer *content)
{
    int fd = open_file(request, 0, answer);
    close_fd(&fd);
    if (answer->result != 0)
        return (int)answer->result;
    return buffer_read_file(content, AT_FDCWD, request->path, METADATA_LIMIT);
}

int metadata_read(struct metadata_reader *reader, const char *path, struct file_stamp *stamp,
                  struct buffer *content)
{
    struct request request = {.known = stamp ? *stamp : (struct file_stamp){0}};
    struct answer answer = {0};
    uid_t controller;
    buffer_free(content);
    TEXT_COPY(request.path, path);
    int result = path[0] == '/' ? find_controller(path, &controller) : -EINVAL;
    if (result < 0)
        return result;

    if (reader->owner != 0 && controller == 0)
        return -EPERM; /* or a user could take the name of one of root's containers */
    if (controller == 0)
        result = read_directly(&request, &answer, content);
    else
        result =
            read_as(reader, reader->owner ? reader->owner : controller, &request, &answer, content);
    if (result == 0 && stamp)
        *stamp = answer.stamp;
    return result;
}

bool metadata_is_roots(const struct metadata_reader *reader, const char *path)
{
    uid_t controller;
    struct stat status;
    return reader->owner == 0 && find_controller(path, &controller) == 0 && controller == 0 &&
           stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

void metadata_open(struct metadata_reader *reader, uid_t owner)
{
    *reader = (struct metadata_reader){.owner = owner, .root_only = owner == 0, .requests = -1};
    if (owner != 0)
        look_up_user(owner, reader->home, sizeof(reader->home));
    reader->deadline_ns = boot_ns() + TIMEOUT_NS;
}
