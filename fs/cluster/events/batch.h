/* A node's events as a message. It is sent again, to the same subject, each time that it grows. */
#pragma once

#include "profilefs/cluster/messages.h"
#include "profilefs/record/event_format.h"

struct event_batch {
    char name[NAME_SIZE]; /* the node, or the job that they are all of */
    char node[NODE_NAME_SIZE];
    uint64_t after, last; /* it has the events after one number, up to another */
    struct buffer events;
};
extern const struct message_type node_events_message, job_events_message;

/* It adds "job" unless `name` is the node's. */
int event_batch_encode(const struct message_type *type, const struct event_batch *batch,
                       struct buffer *text);
