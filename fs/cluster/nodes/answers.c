/* Serves this node's profiles and its containers' to the nodes on which they are being read. */
#include "fs/cluster/nodes/answers.h"

#include <string.h>

#include "profilefs/base/hash.h"
#include "profilefs/base/status.h"
#include "profilefs/model/module.h"

#define NAMES_A_PAGE 1500
#define RECENT_NS NS_PER_SECOND
#define RECENT_BYTES_MAX 65536
/* Where a server that binds names delivers questions: to ASKED_TOPIC.NODE.ASKER. */
#define ASKED_TOPIC "profilefs.asked"

static enum subject_kind kind_asked(const struct question *question)
{
    return question->exited && !question->at_ms ? SUBJECT_EXITED : SUBJECT_CONTAINER;
}

static json_t *if_exited(const struct question *question)
{
    return kind_asked(question) == SUBJECT_EXITED ? json_true() : NULL;
}

static int measure(struct model *model, const struct question *question, struct profile *profile)
{
    struct subject subject = local_container(question->container);
    if (question->as_peer)
        return model_measure_peer(&(struct read_context){.model = model}, &subject,
                                  question->sources, 0, profile);
    subject.kind = *question->container ? SUBJECT_CONTAINER : SUBJECT_NODE;
    subject.at_ms = question->at_ms;
    int result = *question->container && !question->at_ms
                     ? model_find(model, kind_asked(question), "", question->container, &subject)
                     : 0;
    return result < 0 ? result : model_measure(model, &subject, question->sources, profile);
}

static json_t *if_past(const struct question *question)
{
    return question->at_ms ? json_true() : NULL;
}

static int answer_profile(struct model *model, const struct question *question, struct buffer *text)
{
    CLEANUP(profile_free) struct profile profile = {0};
    int result = measure(model, question, &profile);
    if (result < 0)
        return result;
    for (bool cut = false;; cut = true) {
        text->length = 0;
        result = message_encode(json_pack("{soso*so*}", "profile", profile_to_json(&profile),
                                          "past", if_past(question), "exited", if_exited(question)),
                                text);
        if (result != -EMSGSIZE || (cut && !profile_shorten(&profile)))
            return result;
        if (!cut) {
            status_count("cluster_cut_messages", 1);
            codec_fit_counters(&profile.counters, CODEC_BYTES_MAX);
        }
    }
}

static bool recall_answer(struct answers *answers, uint64_t key, struct buffer *text)
{
    LOCKED(&answers->lock);
    const struct recent_answer *recent = &answers->recent[key % RECENT_ANSWERS];
    if (recent->key != key || boot_ns() >= recent->until_ns)
        return false;
    buffer_append(text, recent->text.data, recent->text.length);
    return true;
}

static int answer_peer(struct answers *answers, const struct question *question,
                       struct buffer *text)
{
    uint64_t key =
        hash_text(question->container) ^ hash_bytes(&question->sources, sizeof(question->sources));
    if (recall_answer(answers, key, text))
        return text->failed ? -ENOMEM : 0;
    int result = answer_profile(answers->model, question, text);
    if (result < 0 || text->length > RECENT_BYTES_MAX)
        return result;

    LOCKED(&answers->lock);
    struct recent_answer *recent = &answers->recent[key % RECENT_ANSWERS];
    buffer_free(&recent->text);
    buffer_append(&recent->text, text->data, text->length);
    recent->key = key;
    recent->until_ns = recent->text.failed ? 0 : boot_ns() + RECENT_NS;
    return 0;
}

static int answer_server(struct answers *answers, const struct question *question,
                         struct buffer *text)
{
    char name[NAME_SIZE];
    int result = directory_answer(answers->directory, question, name);
    return result < 0 ? result
                      : message_encode(json_pack("{so}", "name", codec_from_text(name)), text);
}

static int answer_find(struct model *model, const struct question *question, struct buffer *text)
{
    struct subject subject;
    int result = model_find(model, kind_asked(question), "", question->container, &subject);
    if (result < 0)
        return result;
    return message_encode(
        json_pack("{soso*}", "name", codec_from_text(subject.name), "exited", if_exited(question)),
        text);
}

static int answer_containers(struct model *model, const struct question *question,
                             struct buffer *text)
{
    CLEANUP(list_free) listing entries = {0};
    json_auto_t *names = json_array();
    uint64_t last = 0, next = 0;
    struct subject node = {.kind = SUBJECT_NODE, .at_ms = question->at_ms};
    int result = node.at_ms ? model_list_past(model, &node, &entries)
                            : model_list(model, kind_asked(question), "", &entries);
    LIST_EACH(entry, &entries) {
        if (entry->id <= question->after)
            continue;
        if (json_array_size(names) == NAMES_A_PAGE) {
            next = last;
            break;
        }
        if (json_array_append_new(names, codec_from_text(entry->name)) < 0)
            result = -ENOMEM;
        last = entry->id;
    }
    if (result < 0)
        return result;
    return message_encode(json_pack("{sOso*so*so*}", "names", names, "past", if_past(question),
                                    "exited", if_exited(question), "after",
                                    next ? id_to_json(next) : NULL),
                          text);
}

static int make_answer(struct answers *answers, const struct question *question,
                       struct buffer *text)
{
    switch (question->kind) {
    case QUESTION_PROFILE:
        return question->as_peer ? answer_peer(answers, question, text)
                                 : answer_profile(answers->model, question, text);
    case QUESTION_FIND:
        return answer_find(answers->model, question, text);
    case QUESTION_SERVER:
        return answer_server(answers, question, text);
    default:
        return answer_containers(answers->model, question, text);
    }
}

static void answer(struct answers *answers, const struct waiting_question *asked)
{
    const struct question *question = &asked->question;
    CLEANUP(buffer_free) struct buffer text = {0};
    int result = make_answer(answers, question, &text);
    if (result < 0) {
        text.length = 0;
        const char *error = result == -ENOENT ? "not_found" : "failed";
        result = message_encode(json_pack("{ss}", "error", error), &text);
    }
    if (result == 0)
        client_publish(answers->client, asked->reply_to, &text);
}

static bool comes_before(const struct waiting_question *a, const struct waiting_question *b)
{
    return a->turn != b->turn ? a->turn < b->turn : a->at_ns < b->at_ns;
}

static bool dequeue(struct answers *answers, struct waiting_question *asked)
{
    LOCKED(&answers->lock);
    while (!answers->stopping && answers->count == 0)
        pthread_cond_wait(&answers->arrived, &answers->lock);
    if (answers->stopping)
        return false;
    struct waiting_question *first = answers->queue;
    for (size_t i = 1; i < answers->count; i++) {
        if (comes_before(&answers->queue[i], first))
            first = &answers->queue[i];
    }
    *asked = *first;
    *first = answers->queue[--answers->count];
    answers->turn = asked->turn;
    return true;
}

void *answers_run(void *answers)
{
    for (struct waiting_question asked; dequeue(answers, &asked);) {
        if (boot_ns() - asked.at_ns < ANSWER_TIMEOUT_MS * NS_PER_MS)
            answer(answers, &asked);
        else
            status_count("cluster_dropped_messages", 1);
    }
    return NULL;
}

/* False if the queue was full. The question that would be answered last is then dropped. */
static bool enqueue(struct answers *answers, struct waiting_question *asked)
{
    LOCKED(&answers->lock);
    struct waiting_question *last = answers->queue;
    asked->turn = answers->turn + 1;
    for (size_t i = 0; i < answers->count; i++) {
        struct waiting_question *other = &answers->queue[i];
        if (other->asker == asked->asker && other->turn >= asked->turn)
            asked->turn = other->turn + 1;
        if (comes_before(last, other))
            last = other;
    }
    if (answers->count == QUESTIONS_WAITING_MAX) {
        if (comes_before(asked, last))
            *last = *asked;
        return false;
    }
    answers->queue[answers->count++] = *asked;
    pthread_cond_signal(&answers->arrived);
    return true;
}

/* The second kind is the server's own, for a question from another account. */
static bool is_inbox(const char *subject)
{
    return strncmp(subject, "_INBOX.", strlen("_INBOX.")) == 0 ||
           strncmp(subject, "_R_.", strlen("_R_.")) == 0;
}

/* The server has % in place of a trusted asker's name. */
static bool may_speak_for(const char *subject, const char *node)
{
    char asker[NODE_NAME_SIZE];
    return strncmp(subject, ASKED_TOPIC ".", strlen(ASKED_TOPIC ".")) != 0 ||
           strcmp(strrchr(subject, '.'), ".%") == 0 ||
           (topic_last_name(subject, asker, sizeof(asker)) && strcmp(asker, node) == 0);
}

static void on_question(natsConnection *connection, natsSubscription *from, natsMsg *message,
                        void *closure)
{
    (void)connection, (void)from;
    struct answers *answers = closure;
    struct waiting_question asked = {.at_ns = boot_ns(),
                                     .asker = hash_text(natsMsg_GetSubject(message))};
    int result = question_decode(natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message),
                                 &asked.question);
    /* Answering anywhere else would let a sender publish with this node's rights. */
    const char *reply_to = natsMsg_GetReply(message);
    if (result == 0 &&
        (!reply_to || strlen(reply_to) >= sizeof(asked.reply_to) || !is_inbox(reply_to)))
        result = -EBADMSG;
    if (result == 0 && asked.question.kind == QUESTION_SERVER &&
        !may_speak_for(natsMsg_GetSubject(message), asked.question.node))
        result = -EBADMSG;

    if (result < 0) {
        count_bad_message(result);
    } else if (!presence_is_silent(answers->presence)) {
        TEXT_COPY(asked.reply_to, reply_to);
        if (!enqueue(answers, &asked))
            status_count("cluster_dropped_messages", 1);
    }
    natsMsg_Destroy(message);
}

natsStatus answers_listen(struct answers *answers, struct session *session)
{
    const char *node = answers->presence->node;
    natsStatus status = session_subscribe(session, topic_of(ASK_TOPIC, node), on_question, answers);
    if (status != NATS_OK)
        return status;
    return session_subscribe(session, pattern_below(ASKED_TOPIC, node), on_question, answers);
}

void answers_stop(struct answers *answers)
{
    LOCKED(&answers->lock);
    answers->stopping = true;
    pthread_cond_broadcast(&answers->arrived);
}
