/* What feeds.c, which holds the messages, shares with feed_loader.c, which fetches them. */
#pragma once

#include "fs/cluster/network/streams.h"
#include "profilefs/base/index.h"
#include "profilefs/cluster/feeds.h"

#define FEEDS_MAX 48
#define FEED_LEASE_NS (60 * NS_PER_SECOND)
#define INBOX_SIZE 64

/* One attempt to fetch what a stream has kept. */
struct load {
    char inbox[INBOX_SIZE]; /* unique to this load; "" if none is under way */
    struct buffer subjects; /* each ends with a NUL */
    size_t next;            /* where those begin that have not been asked for */
    size_t count, answered;
    size_t refused_before; /* the feed's `refused` when it began */
    uint64_t began_ns, progress_ns;
};

struct feed {
    const struct message_type *type; /* NULL in a free slot */
    struct topic pattern;
    uint64_t id; /* tells it from others that have had its slot */
    struct feed_entry *entries;
    uint64_t created_ns, used_ns, changed_ns;

    tenant_id owner; /* whose share of the room it takes */
    uint64_t owner_used_ns;
    size_t bytes;
    struct index bytes_by_sender;

    bool complete;
    bool failed;    /* the latest load did */
    size_t refused; /* messages dropped for lack of room, and not fetched again since */
    struct load load;
};

/* Fills one slot. Callbacks use only the first two, which never change, so it needs no lock. */
struct feed_loader {
    struct feeds *feeds;
    struct feed *feed;
    uint64_t feed_id;
    natsSubscription *live, *answers;
    int64_t missed; /* messages that libnats has dropped from `live` */
    uint64_t retry_ns, refill_ns;
    uint64_t reload_ns; /* UINT64_MAX if no second load is due */
};

struct feeds {
    struct client *client;
    struct streams *streams;
    struct feed_loader loaders[FEEDS_MAX];

    pthread_mutex_t lock; /* for all below; the client's waker is woken under it */
    pthread_cond_t changed;
    struct feed slots[FEEDS_MAX];
    size_t bytes_held;
    uint64_t last_id;
    void (*hear)(void *context);
    void *hearer;
};

void feeds_init(struct feeds *feeds, struct streams *streams);

/* On the client's thread. Without a session, it drops the subscriptions of the one before. */
void feeds_maintain(struct feeds *feeds, const struct session *session);

/* The rest need the lock. The first three are in feed_room.c, and say what is to go for lack of
 * room. */
struct feed *feed_to_replace(struct feeds *feeds);

/* NULL if nothing need go, and `growing` itself if its new message must. */
struct feed *feed_in_the_way(struct feeds *feeds, struct feed *growing, uint64_t sender,
                             size_t bytes);

/* The oldest entry of a sender that has at least an equal part of a full feed. */
struct feed_entry *feed_entry_to_replace(const struct feed *feed);

struct feed_entry *feed_entry_of(const struct feed *feed, const char *subject);
void feed_note_change(struct feeds *feeds, struct feed *feed);
void feed_clear(struct feeds *feeds, struct feed *feed);

/* Drops entries that the stream would have dropped by now. */
void feed_expire(struct feeds *feeds, struct feed *feed);

/* Takes the value, and frees it if a later one is there. */
void feed_put(struct feeds *feeds, struct feed *feed, const char *subject, int64_t heard_ns,
              void *value);
