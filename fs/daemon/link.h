/* What a worker tells its supervisor, over a socket pair. Both run the same binary. */
#pragma once

#include "profilefs/base/support.h"

#define HEARTBEAT_MS 2000

enum link_type {
    LINK_KEEP,   /* `text` names the descriptor that comes with it, or the one to drop */
    LINK_READY,  /* at its start, and again every HEARTBEAT_MS for as long as it takes requests */
    LINK_FAILED, /* `text` says why it could not start */
};

struct link_message {
    enum link_type type;
    char text[sizeof(struct error)];
};

int link_open(int ends[static 2]);

/* `fd` may be -1. A message that has been sent is delivered even if the sender is then killed. */
int link_send(int link, enum link_type type, const char *text, int fd);

/* -EAGAIN if there is none yet, -EPIPE if there will be no more. `*fd` is -1 or the caller's. */
int link_receive(int link, struct link_message *message, int *fd);

/* The same for any bytes, with recvmsg's flags. */
int link_send_bytes(int link, const void *bytes, size_t size, int fd);
int link_receive_bytes(int link, void *bytes, size_t size, int flags, int *fd);
