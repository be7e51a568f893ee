/* The module that joins the cluster, and shows the other nodes and their containers. */
#include <string.h>

#include "fs/cluster/network/feeds.h"
#include "fs/cluster/nodes/answers.h"
#include "fs/cluster/sender.h"
#include "profilefs/base/status.h"
#include "profilefs/cluster/listing.h"
#include "profilefs/model/module.h"

#define ANSWER_THREADS 3

extern const struct module remote_module;

struct cluster {
    struct client client;
    struct streams streams;
    struct feeds feeds;
    struct sender sender;
    struct presence presence;
    struct questions questions;
    struct answers answers;
    struct directory directory;
    pthread_t threads[ANSWER_THREADS + 3]; /* then the directory's, the sender's and the client's */
    size_t started;
};

/*
 * The threads of libnats belong to the process and may call back until it ends, so a cluster that
 * has used them is never freed. That is why the module's state is only a pointer to it.
 */
static struct cluster *left_to_libnats __attribute__((used));

static struct cluster *cluster_of(struct model *model)
{
    return *(struct cluster **)model_state(model, &remote_module);
}

struct feeds *feeds_of(struct model *model)
{
    return &cluster_of(model)->feeds;
}

struct sender *sender_of(struct model *model)
{
    return &cluster_of(model)->sender;
}

struct directory *directory_of_peers(struct model *model)
{
    return model_settings(model)->cluster && cluster_of(model) ? &cluster_of(model)->directory
                                                               : NULL;
}

static natsStatus opened(void *context, struct session *session)
{
    struct cluster *cluster = context;
    natsStatus status = presence_listen(&cluster->presence, session);
    if (status == NATS_OK)
        status = answers_listen(&cluster->answers, session);
    sender_wake(&cluster->sender);
    return status;
}

static void maintain(void *context, const struct session *session)
{
    struct cluster *cluster = context;
    if (!session) {
        status_set("cluster_streams", "unavailable: not connected");
    } else if (streams_maintain(&cluster->streams, session)) {
        cluster->sender.reconnected = true;
        cluster->directory.reconnected = true;
        waker_wake(&cluster->directory.waker);
        sender_end_window(&cluster->sender);
    }
    feeds_maintain(&cluster->feeds, session);
}

static int check(const struct settings *settings, struct error *error)
{
    struct servers servers;
    return settings->cluster ? servers_from_settings(settings, &servers, error) : 0;
}

static int start(struct model *model, struct error *error)
{
    const struct settings *settings = model_settings(model);
    struct cluster *cluster = calloc(1, sizeof(*cluster));
    if (!cluster)
        return error_set(error, -ENOMEM, "out of memory");
    int result = settings->cluster ? client_configure(&cluster->client, settings, error) : 0;
    if (result < 0) {
        free(cluster);
        return result;
    }
    if (!settings->cluster)
        status_set("cluster", "standalone");

    cluster->client.hooks = (struct client_hooks){opened, maintain, cluster};
    cluster->streams.client = cluster->questions.client = &cluster->client;
    cluster->streams.replicas = settings->cluster_replicas;
    feeds_init(&cluster->feeds, &cluster->streams);
    cluster->presence.client = cluster->answers.client = &cluster->client;
    cluster->presence.model = cluster->answers.model = model;
    cluster->presence.sender = &cluster->sender.waker;
    cluster->answers.presence = cluster->sender.presence = &cluster->presence;
    cluster->sender.streams = cluster->directory.streams = &cluster->streams;
    cluster->directory.questions = &cluster->questions;
    cluster->directory.presence = &cluster->presence;
    cluster->answers.directory = &cluster->directory;
    directory_init(&cluster->directory, model);
    *(struct cluster **)model_state(model, &remote_module) = cluster;
    return 0;
}

static int start_thread(struct cluster *cluster, const char *name, void *(*run)(void *),
                        void *context)
{
    int failure = pthread_create(&cluster->threads[cluster->started], NULL, run, context);
    if (!failure)
        pthread_setname_np(cluster->threads[cluster->started++], name);
    return -failure;
}

/* Connects only now: a node that does not know its containers yet would deny that they exist. */
static void ready(struct model *model)
{
    struct cluster *cluster = cluster_of(model);
    if (!model_settings(model)->cluster)
        return;
    presence_start(&cluster->presence);
    int result = 0;
    while (result == 0 && cluster->started < ANSWER_THREADS)
        result = start_thread(cluster, "cluster-answer", answers_run, &cluster->answers);
    if (result == 0)
        result = start_thread(cluster, "cluster-peers", directory_run, &cluster->directory);
    if (result == 0)
        result = start_thread(cluster, "cluster-sender", sender_run, &cluster->sender);
    if (result == 0)
        result = start_thread(cluster, "cluster-link", client_run, &cluster->client);
    if (result < 0)
        status_set("cluster", "disconnected: cannot start a thread: %s", strerror(-result));
}

static void stop(struct model *model)
{
    struct cluster *cluster = cluster_of(model);
    waker_stop(&cluster->sender.waker);
    waker_stop(&cluster->directory.waker);
    answers_stop(&cluster->answers);
    if (cluster->started == COUNT_OF(cluster->threads))
        client_stop(&cluster->client, cluster->threads[--cluster->started]);
    while (cluster->started > 0)
        pthread_join(cluster->threads[--cluster->started], NULL);
    sender_free(&cluster->sender);
    directory_free(&cluster->directory);

    if (model_settings(model)->cluster)
        left_to_libnats = cluster;
    else
        free(cluster);
}

static void report(struct model *model)
{
    if (!model_settings(model)->cluster)
        return;
    presence_report(&cluster_of(model)->presence);
    sender_report(sender_of(model));
}

struct node_state {
    bool down;
    double since;
};

static void read_beat(const struct feed_entry *entry, void *state)
{
    const struct beat *beat = entry->value;
    *(struct node_state *)state = (struct node_state){
        feed_entry_is_stale(entry, beat->window_seconds), beat->digest.figures.of[FIGURE_SINCE]};
}

static int look_up_node(struct cluster *cluster, const char *node, struct node_state *state)
{
    if (strlen(node) >= NODE_NAME_SIZE)
        return -ENOENT;
    return feed_look_up(&cluster->feeds, &beat_message, node, read_beat, state);
}

static int find(struct model *model, enum subject_kind kind, const char *node, const char *name,
                struct subject *subject)
{
    struct subject found = {.kind = kind};
    struct cluster *cluster = cluster_of(model);
    struct node_state state;
    const char *host = kind == SUBJECT_NODE ? name : node;
    int result = look_up_node(cluster, host, &state);
    if (result == 0 && kind != SUBJECT_NODE)
        result =
            state.down ? -ENOENT : ask_for_name(&cluster->questions, host, kind, name, found.name);
    if (result < 0)
        return result;
    TEXT_COPY(found.node, host);
    *subject = found;
    return 0;
}

struct node_listing {
    const char *own_name;
    listing *entries;
};

static int list_node(const void *value, void *context)
{
    const struct node_listing *nodes = context;
    const char *node = ((const struct beat *)value)->node;
    return strcmp(node, nodes->own_name) == 0 ? 0 : listing_add(nodes->entries, node, 0);
}

static int list(struct model *model, enum subject_kind kind, const char *node, listing *entries)
{
    if (kind == SUBJECT_NODE)
        return feed_list(feeds_of(model), &beat_message, list_node,
                         &(struct node_listing){model_settings(model)->node_name, entries});
    struct cluster *cluster = cluster_of(model);
    struct node_state state;
    int result = look_up_node(cluster, node, &state);
    return result < 0 || state.down
               ? result
               : ask_for_containers(&cluster->questions, node, kind, 0, entries);
}

static int list_past(struct model *model, const struct subject *node, listing *entries)
{
    return ask_for_containers(&cluster_of(model)->questions, node->node, SUBJECT_CONTAINER,
                              node->at_ms, entries);
}

static int profile_of(struct model *model, const struct subject *subject, source_set sources,
                      struct profile *profile)
{
    struct cluster *cluster = cluster_of(model);
    struct node_state state;
    int result = look_up_node(cluster, subject->node, &state);
    if (result == 0)
        result = state.down ? -EHOSTUNREACH
                            : ask_for_profile(&cluster->questions, subject, sources, profile);
    if (result != -EHOSTUNREACH || subject_is_past(subject))
        return result;

    bool node = subject->kind == SUBJECT_NODE;
    profile_set_text(profile, TEXT_NAME, node ? subject->node : subject->name);
    profile_set_text(profile, TEXT_STATE, state.down ? "down" : "unreachable");
    if (node)
        profile->figures.of[FIGURE_SINCE] = state.since;
    return 0;
}

/* Its node is not looked up first, as that would take one of the readers' feeds. */
static int peer_profile(struct model *model, const struct subject *subject, source_set sources,
                        unsigned timeout_ms, struct profile *profile)
{
    return ask_for_peer(&cluster_of(model)->questions, subject, sources, timeout_ms, profile);
}

static void on_window_ended(struct model *model, const struct change *change)
{
    (void)change;
    sender_end_window(sender_of(model));
}

const struct module remote_module = {
    .state_size = sizeof(struct cluster *),
    .check = check,
    .start = start,
    .ready = ready,
    .stop = stop,
    .status = report,
    .on[CHANGE_WINDOW_ENDED] = on_window_ended,
    .kinds = 1U << SUBJECT_NODE | 1U << SUBJECT_CONTAINER,
    .find = find,
    .list = list,
    .list_past = list_past,
    .profile = profile_of,
    .peer_profile = peer_profile,
};
