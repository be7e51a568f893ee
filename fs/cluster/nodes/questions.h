/* Asks another node about itself. -EHOSTUNREACH if it does not answer in time. */
#pragma once

#include "fs/cluster/network/client.h"
#include "profilefs/model/model.h"

#define ASK_TOPIC "profilefs.ask"
#define ANSWER_TIMEOUT_MS 1500
#define ANSWER_CACHE_SLOTS 4096

enum question_kind {
    QUESTION_PROFILE,    /* of the node, or of a container */
    QUESTION_FIND,       /* a container's listed name */
    QUESTION_CONTAINERS, /* a page of names */
    QUESTION_SERVER,     /* which container serves at an address */
};

struct question {
    enum question_kind kind;
    char container[NAME_SIZE];
    source_set sources;
    uint64_t after; /* where the page before ended */
    uint64_t at_ms; /* for a profile or names: a past time, or 0 */
    bool as_peer;   /* for a profile: as from model_measure_peer */
    bool exited;    /* it is about finished runs in place of containers */

    /* For a server. The asking `node` says that its `container`, if it has just one, calls there.
     */
    char node[NODE_NAME_SIZE];
    char from[ADDRESS_SIZE], to[ADDRESS_SIZE];
    uint64_t kernel; /* if not 0, only a node on that kernel is to answer */
};
int question_encode(const struct question *question, struct buffer *text);
int question_decode(const void *bytes, size_t length, struct question *question);

struct questions {
    struct client *client;

    /* What was true a moment ago: that a node has a container, or that it did not answer. */
    pthread_mutex_t lock; /* no other is taken under it */
    struct cached_answer {
        uint64_t key, until_ns;
    } cache[ANSWER_CACHE_SLOTS];
};

int ask_for_profile(struct questions *questions, const struct subject *subject, source_set sources,
                    struct profile *profile);

/* A node that has not answered one of these in time is not asked another for a few seconds. */
int ask_for_peer(struct questions *questions, const struct subject *subject, source_set sources,
                 unsigned timeout_ms, struct profile *profile);
int ask_for_server(struct questions *questions, const char *node, const struct question *question,
                   char name[NAME_SIZE]);

/* `kind` is that of containers or of finished runs, here and below. `at_ms` is a past time, or 0.
 */
int ask_for_containers(struct questions *questions, const char *node, enum subject_kind kind,
                       uint64_t at_ms, listing *entries);

/* Waits only briefly, and not at all after a recent answer or timeout. */
int ask_for_name(struct questions *questions, const char *node, enum subject_kind kind,
                 const char *wanted, char name[NAME_SIZE]);
