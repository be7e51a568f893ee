/* One thread sends all that this node has to say, so that no other waits for the network. */
#pragma once

#include "profilefs/cluster/messages.h"
#include "profilefs/model/model.h"

/* For the modules that start after remote_module. */
struct sender *sender_of(struct model *model);

/* A higher layer's source of messages. It is called until the remote module stops. */
struct outbox {
    /*
     * Sends a little, so that no beat is late: 1 if more is left, 0 if nothing is, or -errno.
     * After a reconnection the streams may be new, and so empty.
     */
    int (*send)(void *context, bool window_ended, bool reconnected);
    uint64_t (*unsent)(void *context); /* from any thread */
    void *context;
    void (*release)(void *context); /* optional; after the last `send` */
};

/* From a module's `start`. Outboxes are served in the order in which they were added. */
int sender_add(struct sender *sender, const struct outbox *outbox);

/* From any thread, also on a standalone node. */
void sender_wake(struct sender *sender);

/*
 * From `send`; `text` encodes `value`. For a type with a notice, it sends that too, with `owner`,
 * and returns once JetStream has both, as it does for a type that is followed. -ENOTCONN,
 * -ETIMEDOUT, -EHOSTUNREACH or -EMSGSIZE.
 */
int sender_publish(struct sender *sender, const struct message_type *type, const void *value,
                   const struct buffer *text, uid_t owner);
