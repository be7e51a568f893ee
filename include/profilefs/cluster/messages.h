/*
 * What nodes send each other: JSON objects on NATS subjects, as profilefs-cluster(7) has them.
 * Nothing here does I/O, and decoding trusts nothing.
 */
#pragma once

#include "profilefs/schema/codec.h"

#define MESSAGE_VERSION 1
#define WINDOW_SECONDS_MAX 300
#define SILENT_WINDOWS 3 /* after which a node is down */
#define TRACE_LIFETIME_NS (3600 * NS_PER_SECOND)

#define LIVE_PREFIX "profilefs.live."
#define JOBS_PREFIX "profilefs.jobs."
#define SPANS_PREFIX "profilefs.spans."

/* The JetStream streams. Each keeps the latest message on a subject, so resending is harmless. */
enum stream {
    STREAM_LIVE,
    STREAM_JOBS,
    STREAM_SPANS,
    STREAM_COUNT
};

/* A NATS subject, or a pattern of them. */
struct topic {
    char text[3 * (NAME_SIZE + NODE_NAME_SIZE) + 64];
};

/* `name` (optional) becomes one token, with %XX for all but letters, digits, '-' and '_'. */
struct topic topic_of(const char *base, const char *name);
void topic_add_name(struct topic *topic, const char *name);
struct topic pattern_below(const char *base, const char *name);

/* The reverse of topic_add_name. False if the last token is not a fit name, written in that way. */
bool topic_last_name(const char *subject, char *name, size_t size);

/*
 * A kind of message that a stream keeps. Its value is a struct of `size` bytes whose first member
 * is a name, as an array of char, and its subject is `base`, that name, and any from `add_names`.
 */
struct message_type {
    enum stream stream;
    const char *base;
    size_t size;
    size_t most_kept; /* in one feed */
    int (*from_json)(const json_t *json, void *value);

    /* Optional. */
    const struct message_type *notice; /* sent after it, so that its name is listed */
    /*
     * Which of the names in its subject, from 1, is the sender's. A server can reserve such a
     * subject for that node. Without one, any node can overwrite the message: it is then a notice
     * of which only the subject is believed.
     */
    unsigned sender_place;
    bool one_a_name; /* a feed keeps only the latest for each first name */
    bool followed;   /* none may be lost, and a feed's hearer is told of each */
    void (*add_names)(const void *value, struct topic *topic);
    size_t (*owned_bytes)(const void *value);
    void (*release)(void *value);
};

/* The subject on which this value is sent. */
struct topic message_topic(const struct message_type *type, const void *value);

/* Like message_decode, but -EBADMSG for a message whose names are not those of its subject. */
int message_receive(const struct message_type *type, const char *subject, const void *bytes,
                    size_t length, void **value);

/* A hash of the sender's name in a subject of this type, or 0 if it has none. */
uint64_t message_sender(const struct message_type *type, const char *subject);

/* Allocates the value. -EBADMSG, or -EPROTO for another version. */
int message_decode(const struct message_type *type, const void *bytes, size_t length, void **value);
void message_free(const struct message_type *type, void *value);

/* These add and check the version. message_encode takes the reference, and accepts NULL. */
int message_encode(json_t *object, struct buffer *text);
int message_parse(const void *bytes, size_t length, json_t **object);

/* The same for one that is stored, and so may be larger. */
int message_encode_within(json_t *object, size_t limit, struct buffer *text);
int message_parse_within(const void *bytes, size_t length, size_t limit, json_t **object);

/* Each gives false if the field is missing or unfit. */
bool field_name(const json_t *object, const char *key, char *name, size_t size);
bool field_number(const json_t *object, const char *key, double low, double high, double *number);
bool field_integer(const json_t *object, const char *key, json_int_t most, uint64_t *value);
bool field_id(const json_t *object, const char *key, uint64_t *id);
json_t *id_to_json(uint64_t id); /* 16 hex digits */

/* Takes only what merging uses. `digest` needs no setting up, and is to be freed. */
int digest_from_json(const json_t *json, enum subject_kind kind, struct profile *digest);
size_t digest_owned_bytes(const struct profile *digest);

/* A node's heartbeat, with its digest: one each window. */
struct beat {
    char node[NODE_NAME_SIZE];
    unsigned window_seconds;
    uint64_t mount; /* tells two nodes of one name apart; the older mount has the lower number */
    struct profile digest;
};
extern const struct message_type beat_message;
int beat_encode(const struct beat *beat, struct buffer *text);

/* Says only that something exists, so that a listing need not fetch its larger messages. */
struct notice {
    char name[NAME_SIZE];
    uid_t owner;
    char node[NODE_NAME_SIZE]; /* may be "" */
};
int notice_encode(const struct notice *notice, struct buffer *text);
int notice_from_json(const json_t *json, void *value);
