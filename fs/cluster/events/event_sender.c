#include "fs/cluster/events/event_sender.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "fs/cluster/events/batch.h"
#include "profilefs/cluster/sender.h"
#include "profilefs/record/store.h"

#define BATCH_BYTES 8192
#define BATCH_SPAN_SECONDS (6 * 3600ULL) /* a batch lasts for as long as its latest event */
#define BATCHES_AT_ONCE 8
#define FIRST_PAUSE_NS NS_PER_SECOND
#define LONGEST_PAUSE_NS (300 * NS_PER_SECOND)

/* For the sender's thread, but for the last. */
struct event_sender {
    struct model *model;
    bool loaded;
    uint64_t after;       /* where the batch that is being filled begins */
    uint64_t sent;        /* the server has every event up to this one */
    uint64_t cursor;      /* `events` has every event from `after` up to this one */
    struct buffer events; /* from `offset` on */
    size_t offset;
    uint64_t retry_ns, pause_ns;
    _Atomic uint64_t unsent;
};

static const struct store_key progress_key = {.collection = COLLECTION_MARKS,
                                              .name = "events_sent"};

/* Without it everything is sent again, which readers can tell. */
static void load_progress(struct event_sender *sender)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    store_get(store_of(sender->model), &progress_key, &text);
    struct slice rest = slice_of_buffer(&text);
    if (!scan_integer(&rest, &sender->after) || !scan_integer(&rest, &sender->sent))
        sender->after = sender->sent = 0;
    sender->cursor = sender->after;
    sender->after = sender->after ?: 1; /* an ID in a message is never 0 */
    sender->loaded = true;
}

static void save_progress(const struct event_sender *sender)
{
    char text[48];
    int length = snprintf(text, sizeof(text), "%" PRIu64 " %" PRIu64, sender->after, sender->sent);
    store_put_pinned(store_of(sender->model), &progress_key, text, (size_t)length);
}

static struct slice unfinished(const struct event_sender *sender)
{
    struct slice all = slice_of_buffer(&sender->events);
    return (struct slice){all.bytes + sender->offset, all.length - sender->offset};
}

static int publish(struct event_sender *sender, const struct message_type *type,
                   const struct event_batch *batch)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    int result = batch->events.failed ? -ENOMEM : event_batch_encode(type, batch, &text);
    return result ?: sender_publish(sender_of(sender->model), type, batch, &text, 0);
}

static int publish_job(struct event_sender *sender, const struct event_batch *all, const char *job)
{
    struct event_batch batch = {.after = all->after};
    TEXT_COPY(batch.name, job);
    TEXT_COPY(batch.node, all->node);
    struct slice rest = slice_of_buffer(&all->events);
    for (struct logged_event event; event_take(&rest, &event);) {
        if (strcmp(event.job, job) == 0)
            event_append(&batch.events, &event);
    }
    int result = publish(sender, &job_events_message, &batch);
    buffer_free(&batch.events);
    return result;
}

static bool has_later_event_of(struct slice rest, const char *job)
{
    for (struct logged_event event; event_take(&rest, &event);) {
        if (strcmp(event.job, job) == 0)
            return true;
    }
    return false;
}

/* A job's go a second time, so that its readers need not hear the whole cluster. */
static int publish_all(struct event_sender *sender, const struct event_batch *batch)
{
    int result = publish(sender, &node_events_message, batch);
    struct slice rest = slice_of_buffer(&batch->events);
    for (struct logged_event event; result == 0 && event_take(&rest, &event);) {
        if (event.number > sender->sent && *event.job && !has_later_event_of(rest, event.job))
            result = publish_job(sender, batch, event.job);
    }
    return result;
}

/* Gives whether it is full, which it is only once an event has not fitted. */
static bool fill(const struct event_sender *sender, struct event_batch *batch)
{
    struct slice rest = unfinished(sender);
    uint64_t first = 0;
    for (struct logged_event event; event_take(&rest, &event);) {
        first = first ?: event.number;
        if (batch->events.length >= BATCH_BYTES ||
            (event.number - first) / (NS_PER_SECOND / NS_PER_US) > BATCH_SPAN_SECONDS)
            return true;
        event_append(&batch->events, &event);
        batch->last = event.number;
    }
    return false;
}

/* 1 if another follows. */
static int send_batch(struct event_sender *sender)
{
    struct event_batch batch = {.after = sender->after};
    TEXT_COPY(batch.node, model_settings(sender->model)->node_name);
    TEXT_COPY(batch.name, batch.node);
    bool full = fill(sender, &batch), news = batch.last > sender->sent;
    size_t length = batch.events.length;
    int result = batch.events.failed ? -ENOMEM : news ? publish_all(sender, &batch) : 0;
    buffer_free(&batch.events);
    /* One that no server will take is given up, or it would hold back all that follow. */
    if (result < 0 && result != -EMSGSIZE)
        return result;
    sender->sent = MAX(sender->sent, batch.last);
    if (full) {
        sender->after = batch.last;
        sender->offset += length;
    }
    if (full || news)
        save_progress(sender);
    return full;
}

static void drop_finished(struct event_sender *sender)
{
    struct buffer rest = {0};
    buffer_append(&rest, unfinished(sender).bytes, unfinished(sender).length);
    if (rest.failed)
        return;
    buffer_free(&sender->events);
    sender->events = rest;
    sender->offset = 0;
}

static int send_due(struct event_sender *sender)
{
    int more = 1;
    for (unsigned i = 0; more > 0 && i < BATCHES_AT_ONCE; i++)
        more = send_batch(sender);
    if (more != 0)
        return more;
    if (sender->offset)
        drop_finished(sender);
    /* Only now, so that a backlog stays in the log, which has a limit. */
    CLEANUP(buffer_free) struct buffer news = {0};
    uint64_t cursor = sender->cursor;
    int result = events_gather(sender->model, &(struct event_selection){.kind = SUBJECT_NODE}, NULL,
                               &cursor, &news);
    /* Only the disk has the start of the batch, so the next one begins. */
    if (result < 0 && sender->cursor < sender->sent) {
        sender->after = sender->cursor = sender->sent;
        return 1;
    }
    if (result < 0)
        return 0; /* the end of the window tries again */
    buffer_append(&sender->events, news.data, news.length);
    if (sender->events.failed) {
        buffer_free(&sender->events);
        sender->offset = 0;
        sender->loaded = false;
        return -ENOMEM;
    }
    sender->cursor = cursor;
    return news.length > 0;
}

static uint64_t count_after(struct slice events, uint64_t number)
{
    uint64_t count = 0;
    for (struct logged_event event; event_take(&events, &event);)
        count += event.number > number;
    return count;
}

/* A login that may not send these gets no answer, and the wait for that holds up the beats. */
static int send_events(void *context, bool window_ended, bool reconnected)
{
    (void)window_ended;
    struct event_sender *sender = context;
    if (!sender->loaded)
        load_progress(sender);
    if (reconnected) {
        sender->sent = sender->events.length ? sender->after : sender->sent;
        sender->retry_ns = sender->pause_ns = 0;
    }
    if (boot_ns() < sender->retry_ns)
        return 0;
    int result = send_due(sender);
    if (result <= 0)
        sender->unsent = count_after(unfinished(sender), sender->sent);
    if (result == -ETIMEDOUT) {
        sender->retry_ns = boot_ns() + sender->pause_ns;
        sender->pause_ns = MIN(MAX(2 * sender->pause_ns, FIRST_PAUSE_NS), LONGEST_PAUSE_NS);
    } else if (result == 0) {
        sender->pause_ns = 0;
    }
    return result;
}

static uint64_t count_unsent(void *context)
{
    return ((struct event_sender *)context)->unsent;
}

static void release(void *context)
{
    buffer_free(&((struct event_sender *)context)->events);
    free(context);
}

int event_sender_start(struct model *model)
{
    struct event_sender *sender = calloc(1, sizeof(*sender));
    if (!sender)
        return -ENOMEM;
    sender->model = model;
    int result =
        sender_add(sender_of(model), &(struct outbox){send_events, count_unsent, sender, release});
    if (result < 0)
        free(sender);
    return result;
}
