/*
 * Fills the feeds: a plain subscription for what comes, and direct gets for what a stream has.
 * A JetStream consumer could do both, but making one needs the servers to agree, and they may place
 * it on one that has just died.
 */
#include "fs/cluster/network/feeds.h"

#include <string.h>

#include "profilefs/base/status.h"

#define STALL_NS (2 * NS_PER_SECOND)
#define RETRY_NS (NS_PER_SECOND / 2)
#define REFILL_NS (10 * NS_PER_SECOND) /* seldom, as there may still be no room */
#define RELOAD_NS NS_PER_SECOND
#define RELOAD_SUBJECTS_MAX 256
#define GETS_IN_FLIGHT 32
#define PENDING_MESSAGES_MAX 65536
#define PENDING_BYTES_MAX (48 << 20)

void feeds_init(struct feeds *feeds, struct streams *streams)
{
    feeds->client = streams->client;
    feeds->streams = streams;
    if (feeds->client->options)
        status_count("cluster_feeds_evicted", 0);
    for (size_t i = 0; i < FEEDS_MAX; i++)
        feeds->loaders[i] = (struct feed_loader){.feeds = feeds, .feed = &feeds->slots[i]};
}

/* A callback may come late, when its slot is free or holds another feed. */
static bool covers(const struct feed *feed, const char *subject)
{
    const char *pattern = feed->pattern.text;
    size_t fixed = strcspn(pattern, ">");
    return feed->type && strncmp(pattern, subject, pattern[fixed] ? fixed : fixed + 1) == 0;
}

static const struct message_type *type_of(const struct feed_loader *loader, const char *subject)
{
    LOCKED(&loader->feeds->lock);
    return covers(loader->feed, subject) ? loader->feed->type : NULL;
}

static void receive(const struct feed_loader *loader, const char *subject, const natsMsg *message,
                    int64_t heard_ns)
{
    const struct message_type *type = type_of(loader, subject);
    if (!type)
        return;
    void *value = NULL;
    int result = message_receive(type, subject, natsMsg_GetData(message),
                                 (size_t)natsMsg_GetDataLength(message), &value);
    bool valid = result == 0;
    if (!valid)
        count_bad_message(result);

    LOCKED(&loader->feeds->lock);
    if (valid && loader->feed->type == type && covers(loader->feed, subject))
        feed_put(loader->feeds, loader->feed, subject, heard_ns, value);
    else
        message_free(type, value);
}

static void on_live(natsConnection *connection, natsSubscription *subscription, natsMsg *message,
                    void *loader)
{
    (void)connection, (void)subscription;
    receive(loader, natsMsg_GetSubject(message), message, (int64_t)boot_ns());
    natsMsg_Destroy(message);
}

static void end_load(const struct feed_loader *loader, bool complete)
{
    struct feed *feed = loader->feed;
    feed->complete |= complete;
    feed->failed = !complete;
    if (complete) {
        feed->refused -= feed->load.refused_before;
        feed_note_change(loader->feeds, feed);
    }
    buffer_free(&feed->load.subjects);
    feed->load = (struct load){0};
    pthread_cond_broadcast(&loader->feeds->changed);
}

static void note_answer(const struct feed_loader *loader, bool usable)
{
    struct load *load = &loader->feed->load;
    load->progress_ns = boot_ns();
    if (!usable || ++load->answered == load->count)
        end_load(loader, usable);
}

/*
 * Asks for one more subject, passing over those that have been heard since the load began. The
 * answer comes to INBOX.SUBJECT, as the headers that would say what it is can be its sender's.
 */
static void send_get(const struct feed_loader *loader, natsConnection *connection,
                     const char *inbox)
{
    char get[sizeof(struct topic) + 64] = "", reply_to[INBOX_SIZE + sizeof(struct topic)];
    {
        LOCKED(&loader->feeds->lock);
        struct load *load = &loader->feed->load;
        while (!*get && strcmp(load->inbox, inbox) == 0 && load->next < load->subjects.length) {
            const char *subject = load->subjects.data + load->next;
            load->next += strlen(subject) + 1;
            (void)snprintf(reply_to, sizeof(reply_to), "%s.%s", inbox, subject);
            const struct feed_entry *entry = feed_entry_of(loader->feed, subject);
            if (entry && entry->heard_ns > (int64_t)load->began_ns)
                note_answer(loader, true);
            else
                (void)snprintf(get, sizeof(get), "$JS.API.DIRECT.GET.%s.%s",
                               stream_layouts[loader->feed->type->stream].name, subject);
        }
    }
    if (*get)
        natsConnection_PublishRequest(connection, get, reply_to, NULL, 0);
}

static void count_answer(const struct feed_loader *loader, const char *inbox, bool usable)
{
    LOCKED(&loader->feeds->lock);
    if (strcmp(loader->feed->load.inbox, inbox) == 0)
        note_answer(loader, usable);
}

/* The server adds its own after any that the sender gave. */
static const char *last_header(natsMsg *message, const char *key)
{
    const char **values = NULL;
    int count = 0;
    bool found = natsMsgHeader_Values(message, key, &values, &count) == NATS_OK && count > 0;
    const char *last = found ? values[count - 1] : "";
    free((void *)values);
    return last;
}

static void on_answer(natsConnection *connection, natsSubscription *subscription, natsMsg *message,
                      void *closure)
{
    (void)subscription;
    const struct feed_loader *loader = closure;
    struct streams *streams = loader->feeds->streams;
    char inbox[INBOX_SIZE];
    TEXT_COPY(inbox, natsMsg_GetSubject(message));
    char *end = strchrnul(strchrnul(inbox, '.') + 1, '.');
    const char *subject = natsMsg_GetSubject(message) + (end - inbox) + (*end == '.');
    *end = '\0';

    /* With neither a time nor a status, it is a message whose sender has spoilt its headers. */
    int64_t heard_ns = (int64_t)boot_ns();
    const char *status = last_header(message, "Status");
    bool found =
        streams_parse_time(streams, last_header(message, "Nats-Time-Stamp"), &heard_ns) || !*status;
    if (found)
        receive(loader, subject, message, heard_ns);
    else if (natsMsg_IsNoResponders(message))
        streams_recheck(streams);
    count_answer(loader, inbox, found || strcmp(status, "404") == 0);
    send_get(loader, connection, inbox);
    natsMsg_Destroy(message);
}

static void listen_live(struct feed_loader *loader, const struct session *session,
                        const struct topic *pattern)
{
    if (session_listen(session, pattern->text, on_live, loader, &loader->live) == NATS_OK)
        natsSubscription_SetPendingLimits(loader->live, PENDING_MESSAGES_MAX, PENDING_BYTES_MAX);
}

static void unsubscribe(natsSubscription **subscription)
{
    natsSubscription_Destroy(*subscription);
    *subscription = NULL;
}

static bool plan_load(struct streams *streams, const struct session *session,
                      const struct feed *feed, struct load *load)
{
    natsInbox *inbox = NULL;
    if (!streams_are_ready(streams, session) || !streams_read_clock(streams, session) ||
        !streams_list(streams, session, feed->type, &feed->pattern, &load->subjects,
                      &load->count) ||
        natsInbox_Create(&inbox) != NATS_OK)
        return false;
    TEXT_COPY(load->inbox, inbox);
    natsInbox_Destroy(inbox);
    return true;
}

/* Takes the load's subjects. False if there is nothing to get. */
static bool adopt_load(const struct feed_loader *loader, bool planned, struct load *load)
{
    LOCKED(&loader->feeds->lock);
    struct feed *feed = loader->feed;
    if (feed->id != loader->feed_id) {
        buffer_free(&load->subjects);
        return false;
    }
    load->began_ns = load->progress_ns = boot_ns();
    feed->load = *load;
    feed->failed = false;
    if (!planned || load->count == 0)
        end_load(loader, planned);
    return *feed->load.inbox;
}

static void begin_load(struct feed_loader *loader, const struct session *session,
                       const struct feed *feed)
{
    struct load load = {.refused_before = feed->refused};
    bool planned = loader->live && plan_load(loader->feeds->streams, session, feed, &load);
    loader->retry_ns = boot_ns() + RETRY_NS;
    loader->refill_ns = boot_ns() + REFILL_NS;
    /* What was sent just before we listened may not have been stored yet. */
    bool again = !feed->complete && load.count <= RELOAD_SUBJECTS_MAX;
    loader->reload_ns = again ? boot_ns() + RELOAD_NS : UINT64_MAX;
    if (!adopt_load(loader, planned, &load))
        return;
    natsConnection_Subscribe(&loader->answers, session->connection,
                             pattern_below(load.inbox, NULL).text, on_answer, loader);
    for (int i = 0; i < GETS_IN_FLIGHT; i++)
        send_get(loader, session->connection, load.inbox);
}

/*
 * Ends what has timed out, and gives a copy for use without the lock. While disconnected a feed
 * stays past its lease, as it could not be loaded again.
 */
static struct feed expire_and_copy(const struct feed_loader *loader, bool connected)
{
    LOCKED(&loader->feeds->lock);
    struct feed *feed = loader->feed;
    uint64_t now_ns = boot_ns();
    if (feed->type && connected && now_ns - feed->used_ns > FEED_LEASE_NS)
        feed_clear(loader->feeds, feed);
    if (!feed->type)
        return *feed;
    feed_expire(loader->feeds, feed);
    feed->complete &= connected;
    if (!connected || (*feed->load.inbox && now_ns - feed->load.progress_ns > STALL_NS))
        end_load(loader, false);
    return *feed;
}

/* A flood on one subject makes libnats drop messages on the others too. */
static void note_missed(struct feed_loader *loader)
{
    int64_t missed = 0;
    if (!loader->live || natsSubscription_GetDropped(loader->live, &missed) != NATS_OK)
        missed = 0;
    LOCKED(&loader->feeds->lock);
    if (missed > loader->missed && loader->feed->id == loader->feed_id)
        loader->feed->refused++;
    loader->missed = missed;
}

static bool load_is_due(const struct feed_loader *loader, const struct feed *feed)
{
    uint64_t now_ns = boot_ns();
    if (!feed->complete)
        return now_ns >= loader->retry_ns;
    return now_ns >= loader->reload_ns || (feed->refused && now_ns >= loader->refill_ns);
}

void feeds_maintain(struct feeds *feeds, const struct session *session)
{
    unsigned open = 0;
    for (size_t i = 0; i < FEEDS_MAX; i++) {
        struct feed_loader *loader = &feeds->loaders[i];
        note_missed(loader);
        struct feed feed = expire_and_copy(loader, session);
        if (!*feed.load.inbox)
            unsubscribe(&loader->answers);
        if (loader->feed_id != feed.id || !session) {
            unsubscribe(&loader->live);
            loader->feed_id = feed.id;
            loader->retry_ns = 0;
        }
        if (!feed.type || !session)
            continue;
        open++;
        /* Listening comes before loading, so that no message falls between the two. */
        if (!loader->live)
            listen_live(loader, session, &feed.pattern);
        if (!*feed.load.inbox && load_is_due(loader, &feed))
            begin_load(loader, session, &feed);
    }
    status_set("cluster_feeds", "%u", open);
}
