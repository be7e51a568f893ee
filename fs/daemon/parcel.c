#include "fs/daemon/parcel.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "fs/daemon/link.h"

#define END "end"
#define NEW_SUFFIX ".new"
#define LOCK_SUFFIX ".lock"
#define PATH_BYTES (sizeof(((struct sockaddr_un *)NULL)->sun_path) - sizeof(NEW_SUFFIX))
#define PATIENCE_SECONDS 5
#define LOCK_RETRY_MS 10

static struct sockaddr_un address_of(const char *path, const char *suffix)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "%s%s", path, suffix);
    return address;
}

static int limit_waits(int socket)
{
    const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    bool set = setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) == 0 &&
               setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) == 0;
    return set ? 0 : -errno;
}

static int check_peer(int socket)
{
    struct ucred peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0)
        return -errno;
    return peer.uid == geteuid() ? 0 : -EPERM;
}

static int socket_or_failure(int fd, int result)
{
    if (result < 0)
        close_fd(&fd);
    return result < 0 ? result : fd;
}

static int as_timeout(int result)
{
    return result == -EAGAIN ? -ETIMEDOUT : result;
}

int parcel_connect(const char *path)
{
    struct sockaddr_un address = address_of(path, "");
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    int result = fd < 0 ? -errno : limit_waits(fd);
    if (result == 0)
        result = connect(fd, &address, sizeof(address)) < 0 ? as_timeout(-errno) : check_peer(fd);
    return socket_or_failure(fd, result);
}

int parcel_accept(int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    return socket_or_failure(fd, fd < 0 ? -errno : check_peer(fd) ?: limit_waits(fd));
}

/* By a rename, so that there is no moment at which a daemon finds no keeper. */
int parcel_listen(const char *path)
{
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return -ENOTSOCK;
    struct sockaddr_un address = address_of(path, NEW_SUFFIX);
    unlink(address.sun_path);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool listens = fd >= 0 && fchmod(fd, 0600) == 0 && bind(fd, &address, sizeof(address)) == 0 &&
                   listen(fd, SOMAXCONN) == 0 && rename(address.sun_path, path) == 0;
    return socket_or_failure(fd, listens ? 0 : -errno);
}

static int send_text(int socket, const char *text, int fd)
{
    return as_timeout(link_send_bytes(socket, text, strlen(text), fd));
}

static int receive_text(int socket, char text[static KEEP_NAME_SIZE], int *fd)
{
    memset(text, 0, KEEP_NAME_SIZE);
    return as_timeout(link_receive_bytes(socket, text, KEEP_NAME_SIZE - 1, 0, fd));
}

int parcel_say(int socket, const char *word)
{
    return send_text(socket, word, -1);
}

int parcel_hear(int socket, char word[static KEEP_NAME_SIZE])
{
    CLEANUP(close_fd) int fd = -1;
    return receive_text(socket, word, &fd);
}

struct sending {
    int socket, result;
};

static void send_item(const char *name, int fd, void *context)
{
    struct sending *sending = context;
    if (sending->result == 0)
        sending->result = send_text(sending->socket, name, fd);
}

int parcel_send(int socket)
{
    struct sending sending = {.socket = socket};
    keep_each(send_item, &sending);
    return sending.result ?: parcel_say(socket, END);
}

int parcel_await_receipt(int socket)
{
    char word[KEEP_NAME_SIZE];
    return parcel_hear(socket, word) ?: strcmp(word, END) == 0 ? 0 : -EPROTO;
}

struct item {
    char name[KEEP_NAME_SIZE];
    int fd;
};
typedef LIST_OF(struct item) item_list;

static int receive_items(int socket, item_list *items)
{
    for (;;) {
        struct item item = {.fd = -1};
        int result = receive_text(socket, item.name, &item.fd);
        if (result < 0)
            return result;
        /* A name comes alone also if this process has no room for its descriptor. */
        if (item.fd < 0)
            return strcmp(item.name, END) == 0 ? 0 : -EPROTO;
        if (LIST_APPEND(items, item) < 0) {
            close(item.fd);
            return -ENOMEM;
        }
    }
}

int parcel_receive(int socket, bool gives_receipt)
{
    CLEANUP(list_free) item_list items = {0};
    int result = receive_items(socket, &items);
    /* A sender that has given up waiting takes the parcel for lost, and so it must be. */
    if (result == 0 && gives_receipt)
        result = parcel_say(socket, END);
    if (result == 0)
        keep_drop_all();
    LIST_EACH(item, &items) {
        if (result == 0)
            keep_adopt(item->name, item->fd);
        else
            close(item->fd);
    }
    return result;
}

int parcel_open_lock(const char *path, struct error *error)
{
    if (strlen(path) > PATH_BYTES)
        return error_set(error, -ENAMETOOLONG, "--keeper: the path is longer than %zu bytes",
                         PATH_BYTES);
    char folder[PATH_BYTES + 1], name[PATH_BYTES + sizeof(LOCK_SUFFIX)];
    TEXT_COPY(folder, path);
    make_directories(dirname(folder), 0700);
    snprintf(name, sizeof(name), "%s" LOCK_SUFFIX, path);
    int fd = open(name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    return fd < 0 ? error_set(error, -errno, "cannot open %s: %s", name, strerror(errno)) : fd;
}

bool parcel_lock(int lock, unsigned patience_ms)
{
    for (unsigned waited = 0; lockf(lock, F_TLOCK, 0) < 0; waited += LOCK_RETRY_MS) {
        if (waited >= patience_ms)
            return false;
        usleep(LOCK_RETRY_MS * 1000);
    }
    return true;
}

void parcel_unlock(int lock)
{
    fcntl(lock, F_SETLK, &(struct flock){.l_type = F_UNLCK});
}
