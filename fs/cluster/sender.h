/* The sender, as the remote module drives it. */
#pragma once

#include "fs/cluster/network/streams.h"
#include "fs/cluster/nodes/presence.h"
#include "profilefs/cluster/sender.h"

struct sender {
    struct streams *streams;
    struct presence *presence;
    LIST_OF(struct outbox) outboxes;
    struct waker waker;
    atomic_bool window_ended, reconnected;
};

void *sender_run(void *context); /* the thread, until `waker` is stopped */
void sender_end_window(struct sender *sender);
void sender_report(const struct sender *sender);
void sender_free(struct sender *sender); /* once its thread has ended */
