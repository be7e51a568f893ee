#include "fs/daemon/link.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct envelope {
    struct msghdr header;
    struct iovec body;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void wrap(struct envelope *envelope, void *bytes, size_t size)
{
    *envelope = (struct envelope){
        .header = {.msg_iov = &envelope->body,
                   .msg_iovlen = 1,
                   .msg_control = envelope->control,
                   .msg_controllen = sizeof(envelope->control)},
        .body = {bytes, size},
    };
}

int link_open(int ends[static 2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ? -errno : 0;
}

int link_send_bytes(int link, const void *bytes, size_t size, int fd)
{
    struct envelope envelope;
    wrap(&envelope, (void *)bytes, size);

    struct cmsghdr *rights = (struct cmsghdr *)envelope.control;
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof(fd));
    memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
    if (fd < 0)
        envelope.header.msg_controllen = 0;
    return TEMP_FAILURE_RETRY(sendmsg(link, &envelope.header, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

int link_receive_bytes(int link, void *bytes, size_t size, int flags, int *fd)
{
    struct envelope envelope;
    wrap(&envelope, bytes, size);
    ssize_t length = TEMP_FAILURE_RETRY(recvmsg(link, &envelope.header, flags | MSG_CMSG_CLOEXEC));
    if (length <= 0)
        return length < 0 && errno == EAGAIN ? -EAGAIN : -EPIPE;

    const struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header);
    *fd = -1;
    if (rights && rights->cmsg_type == SCM_RIGHTS)
        memcpy(fd, CMSG_DATA(rights), sizeof(*fd));
    return 0;
}

int link_send(int link, enum link_type type, const char *text, int fd)
{
    struct link_message message = {.type = type};
    TEXT_COPY(message.text, text);
    return link_send_bytes(link, &message, sizeof(message), fd);
}

int link_receive(int link, struct link_message *message, int *fd)
{
    return link_receive_bytes(link, message, sizeof(*message), MSG_DONTWAIT, fd);
}
