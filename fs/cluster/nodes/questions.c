/* Questions to other nodes, with a brief cache so that `ls -l` asks only once. */
#include "fs/cluster/nodes/questions.h"

#include <string.h>

#include "profilefs/cluster/listing.h"

#define FIND_TIMEOUT_MS 450
#define CACHE_NS NS_PER_SECOND
#define PEER_SILENCE_NS (5 * NS_PER_SECOND)
#define CONTAINERS_MAX 16384

static const char *const question_names[] = {
    [QUESTION_PROFILE] = "profile",
    [QUESTION_FIND] = "find",
    [QUESTION_CONTAINERS] = "containers",
    [QUESTION_SERVER] = "server",
};

static int encode_server_question(const struct question *question, struct buffer *text)
{
    return message_encode(json_pack("{ss so so ss ss so*}", "ask", question_names[question->kind],
                                    "node", codec_from_text(question->node), "container",
                                    codec_from_text(question->container), "from", question->from,
                                    "to", question->to, "kernel",
                                    question->kernel ? id_to_json(question->kernel) : NULL),
                          text);
}

static int decode_server_question(const json_t *json, struct question *question)
{
    if (!field_name(json, "container", question->container, sizeof(question->container)))
        *question->container = '\0';
    if (!field_id(json, "kernel", &question->kernel))
        question->kernel = 0;
    bool whole = field_name(json, "node", question->node, sizeof(question->node)) &&
                 field_name(json, "from", question->from, sizeof(question->from)) &&
                 field_name(json, "to", question->to, sizeof(question->to));
    return whole ? 0 : -EBADMSG;
}

int question_encode(const struct question *question, struct buffer *text)
{
    if (question->kind == QUESTION_SERVER)
        return encode_server_question(question, text);
    json_auto_t *sources = json_array();
    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        if (WANTS(question->sources, source) &&
            json_array_append_new(sources, json_string(source_infos[source].name)) < 0)
            return -ENOMEM;
    }
    return message_encode(
        json_pack("{ss so* so sO so* so* so*}", "ask", question_names[question->kind], "at",
                  question->at_ms ? id_to_json(question->at_ms) : NULL, "container",
                  codec_from_text(question->container), "sources", sources, "after",
                  question->after ? id_to_json(question->after) : NULL, "peer",
                  question->as_peer ? json_true() : NULL, "exited",
                  question->exited ? json_true() : NULL),
        text);
}

int question_decode(const void *bytes, size_t length, struct question *question)
{
    json_auto_t *json = NULL;
    int result = message_parse(bytes, length, &json);
    if (result < 0)
        return result;

    const char *ask = json_string_value(json_object_get(json, "ask"));
    size_t kind = 0;
    while (ask && kind < COUNT_OF(question_names) && strcmp(ask, question_names[kind]) != 0)
        kind++;
    if (!ask || kind == COUNT_OF(question_names))
        return -EBADMSG;

    *question = (struct question){.kind = (enum question_kind)kind};
    if (kind == QUESTION_SERVER)
        return decode_server_question(json, question);
    question->as_peer = json_is_true(json_object_get(json, "peer"));
    question->exited = json_is_true(json_object_get(json, "exited"));
    codec_to_text(json_object_get(json, "container"), question->container, NAME_SIZE);
    if (!field_id(json, "after", &question->after))
        question->after = 0;
    if (json_object_get(json, "at") &&
        (!field_id(json, "at", &question->at_ms) || !question->at_ms ||
         (double)question->at_ms > POINT_IN_TIME_MAX * 1e3))
        return -EBADMSG;
    const json_t *sources = json_object_get(json, "sources");
    for (size_t i = 0; i < json_array_size(sources); i++)
        sources_add(&question->sources,
                    source_named(json_string_value(json_array_get(sources, i))));
    return 0;
}

/* In place of a container's name, for a timeout. One that nobody chose to wait for is kept apart.
 */
#define TIMED_OUT ""
#define PEER_TIMED_OUT "/"

struct cached_name {
    char text[NAME_SIZE + sizeof("exited/")];
};

static struct cached_name cached_as(enum subject_kind kind, const char *name)
{
    struct cached_name cached;
    (void)snprintf(cached.text, sizeof(cached.text), "%s%s",
                   kind == SUBJECT_EXITED ? "exited/" : "", name);
    return cached;
}

static uint64_t cache_key(const char *node, const char *name)
{
    char path[NODE_NAME_SIZE + sizeof(struct cached_name)];
    (void)snprintf(path, sizeof(path), "%s/%s", node, name);
    return hash_text(path);
}

static void cache_add(struct questions *questions, const char *node, const char *name)
{
    uint64_t key = cache_key(node, name);
    uint64_t until_ns =
        boot_ns() + (strcmp(name, PEER_TIMED_OUT) == 0 ? PEER_SILENCE_NS : CACHE_NS);
    LOCKED(&questions->lock);
    questions->cache[key % ANSWER_CACHE_SLOTS] = (struct cached_answer){key, until_ns};
}

static bool cache_has(struct questions *questions, const char *node, const char *name)
{
    uint64_t key = cache_key(node, name);
    LOCKED(&questions->lock);
    const struct cached_answer *cached = &questions->cache[key % ANSWER_CACHE_SLOTS];
    return cached->key == key && boot_ns() < cached->until_ns;
}

static int ask(struct questions *questions, const char *node, const struct question *question,
               unsigned timeout_ms, json_t **answer)
{
    bool for_peers = question->as_peer || question->kind == QUESTION_SERVER;
    const char *timed_out = for_peers ? PEER_TIMED_OUT : TIMED_OUT;
    if (cache_has(questions, node, timed_out))
        return -EHOSTUNREACH;
    CLEANUP(buffer_free) struct buffer text = {0};
    int result = question_encode(question, &text);
    if (result < 0)
        return result;

    result =
        client_ask(questions->client, topic_of(ASK_TOPIC, node).text, &text, timeout_ms, answer);
    if (result == -ETIMEDOUT && (!for_peers || timeout_ms >= FIND_TIMEOUT_MS))
        cache_add(questions, node, timed_out);
    if (result < 0)
        return -EHOSTUNREACH;
    const char *error = json_string_value(json_object_get(*answer, "error"));
    /* A release that keeps no past would have answered for the present. */
    if (!error && question->at_ms && !json_is_true(json_object_get(*answer, "past")))
        return -ENOENT;
    if (!error && question->exited && !json_is_true(json_object_get(*answer, "exited")))
        return -ENOENT;
    return !error ? 0 : strcmp(error, "not_found") == 0 ? -ENOENT : -EREMOTEIO;
}

static int reject_answer(void)
{
    count_bad_message(-EBADMSG);
    return -EREMOTEIO;
}

static int ask_about(struct questions *questions, const struct subject *subject,
                     struct question *question, unsigned timeout_ms, struct profile *profile)
{
    question->exited = subject->kind == SUBJECT_EXITED;
    if (subject->kind != SUBJECT_NODE)
        TEXT_COPY(question->container, subject->name);
    json_auto_t *answer = NULL;
    int result = ask(questions, subject->node, question, timeout_ms, &answer);
    if (result < 0)
        return result;
    result = profile_from_json(json_object_get(answer, "profile"), profile);
    TABLE_EACH(table) {
        if (source_infos[table->source].per_reader && !question->at_ms)
            profile_clear_table(profile, table);
    }
    if (result == 0 && profile_is_past(profile) != (question->at_ms != 0))
        result = -EBADMSG;
    return result == -EBADMSG ? reject_answer() : result;
}

int ask_for_profile(struct questions *questions, const struct subject *subject, source_set sources,
                    struct profile *profile)
{
    struct question question = {QUESTION_PROFILE, .sources = sources, .at_ms = subject->at_ms};
    return ask_about(questions, subject, &question, ANSWER_TIMEOUT_MS, profile);
}

int ask_for_peer(struct questions *questions, const struct subject *subject, source_set sources,
                 unsigned timeout_ms, struct profile *profile)
{
    struct question question = {QUESTION_PROFILE, .sources = sources, .as_peer = true};
    return ask_about(questions, subject, &question, timeout_ms, profile);
}

int ask_for_server(struct questions *questions, const char *node, const struct question *question,
                   char name[NAME_SIZE])
{
    json_auto_t *answer = NULL;
    int result = ask(questions, node, question, ANSWER_TIMEOUT_MS, &answer);
    return result < 0 || field_name(answer, "name", name, NAME_SIZE) ? result : reject_answer();
}

int ask_for_name(struct questions *questions, const char *node, enum subject_kind kind,
                 const char *wanted, char name[NAME_SIZE])
{
    if (*wanted && cache_has(questions, node, cached_as(kind, wanted).text)) {
        text_copy(name, NAME_SIZE, wanted);
        return 0;
    }
    struct question question = {.kind = QUESTION_FIND, .exited = kind == SUBJECT_EXITED};
    TEXT_COPY(question.container, wanted);
    json_auto_t *answer = NULL;
    int result = ask(questions, node, &question, FIND_TIMEOUT_MS, &answer);
    if (result < 0)
        return result;
    if (!field_name(answer, "name", name, NAME_SIZE))
        return reject_answer();
    cache_add(questions, node, cached_as(kind, name).text);
    return 0;
}

/* Without `questions`, the names are not remembered as present. */
static int add_page(struct questions *questions, const char *node, enum subject_kind kind,
                    const json_t *names, listing *entries)
{
    if (!json_is_array(names) || entries->count + json_array_size(names) > CONTAINERS_MAX)
        return reject_answer();
    for (size_t i = 0; i < json_array_size(names); i++) {
        char name[NAME_SIZE];
        codec_to_name(json_array_get(names, i), name, sizeof(name));
        if (!*name)
            continue;
        if (listing_add(entries, name, 0) < 0)
            return -ENOMEM;
        if (questions)
            cache_add(questions, node, cached_as(kind, name).text);
    }
    return 0;
}

int ask_for_containers(struct questions *questions, const char *node, enum subject_kind kind,
                       uint64_t at_ms, listing *entries)
{
    struct question question = {
        .kind = QUESTION_CONTAINERS, .at_ms = at_ms, .exited = kind == SUBJECT_EXITED};
    uint64_t began_ns = boot_ns();
    for (uint64_t spent_ms = 0; spent_ms < ANSWER_TIMEOUT_MS;
         spent_ms = (boot_ns() - began_ns) / NS_PER_MS) {
        json_auto_t *answer = NULL;
        int result =
            ask(questions, node, &question, (unsigned)(ANSWER_TIMEOUT_MS - spent_ms), &answer);
        if (result == 0)
            result = add_page(at_ms ? NULL : questions, node, kind,
                              json_object_get(answer, "names"), entries);
        if (result < 0)
            return result;
        if (!field_id(answer, "after", &question.after))
            return listing_drop_repeats(entries);
    }
    return -EHOSTUNREACH;
}
