/* Sends a beat once a window, and what the outboxes hold until JetStream has it. */
#include "fs/cluster/sender.h"

#include <inttypes.h>

#include "profilefs/base/status.h"

#define RETRY_NS NS_PER_SECOND
#define IDLE_NS (3600 * NS_PER_SECOND)

int sender_add(struct sender *sender, const struct outbox *outbox)
{
    return LIST_APPEND(&sender->outboxes, *outbox);
}

void sender_wake(struct sender *sender)
{
    waker_wake(&sender->waker);
}

void sender_end_window(struct sender *sender)
{
    sender->window_ended = true;
    sender_wake(sender);
}

int sender_publish(struct sender *sender, const struct message_type *type, const void *value,
                   const struct buffer *text, uid_t owner)
{
    struct topic topic = message_topic(type, value);
    if (type->followed)
        return streams_publish(sender->streams, topic.text, text);
    if (!type->notice)
        return client_publish(sender->streams->client, topic.text, text);
    struct notice notice = {.owner = owner};
    TEXT_COPY(notice.name, (const char *)value);
    TEXT_COPY(notice.node, sender->presence->node);
    CLEANUP(buffer_free) struct buffer brief = {0};
    int result = streams_publish(sender->streams, topic.text, text);
    if (result == 0)
        result = notice_encode(&notice, &brief);
    if (result == 0)
        result =
            streams_publish(sender->streams, message_topic(type->notice, &notice).text, &brief);
    return result;
}

/* Gives how long to wait. */
static uint64_t send_what_is_due(struct sender *sender)
{
    bool window_ended = atomic_exchange(&sender->window_ended, false);
    CLEANUP(session_release) struct session *session = client_session(sender->streams->client);
    if (!session)
        return IDLE_NS;
    presence_send(sender->presence, window_ended);
    if (presence_is_silent(sender->presence))
        return RETRY_NS;

    bool reconnected = atomic_exchange(&sender->reconnected, false), more = false;
    LIST_EACH(outbox, &sender->outboxes) {
        int result = outbox->send(outbox->context, window_ended, reconnected);
        if (result < 0 && reconnected)
            sender->reconnected = true;
        if (result < 0)
            return RETRY_NS;
        more |= result > 0;
    }
    return more ? 0 : IDLE_NS;
}

void *sender_run(void *context)
{
    struct sender *sender = context;
    while (waker_wait(&sender->waker, send_what_is_due(sender)))
        continue;
    return NULL;
}

void sender_free(struct sender *sender)
{
    LIST_EACH(outbox, &sender->outboxes) {
        if (outbox->release)
            outbox->release(outbox->context);
    }
    LIST_FREE(&sender->outboxes);
}

void sender_report(const struct sender *sender)
{
    uint64_t unsent = 0;
    LIST_EACH(outbox, &sender->outboxes)
        unsent += outbox->unsent(outbox->context);
    status_set("cluster_outbox", "%" PRIu64, unsent);
}
