#include "fs/cluster/events/batch.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>

#define BATCHES_KEPT 65536
#define BATCH_EVENTS_MAX 1024

static json_t *event_to_json(const struct logged_event *event)
{
    return json_pack("{so sf sf ss si sI so so so so}", "number", id_to_json(event->number), "time",
                     event->time, "severity", event->severity, "event", event_names[event->kind],
                     "audiences", (int)event->audiences, "uid", (json_int_t)event->owner, "name",
                     codec_from_text(event->name), "job", codec_from_text(event->job), "cgroup",
                     codec_from_text(event->cgroup), "message", codec_from_text(event->message));
}

int event_batch_encode(const struct message_type *type, const struct event_batch *batch,
                       struct buffer *text)
{
    json_auto_t *events = json_array();
    struct slice rest = slice_of_buffer(&batch->events);
    for (struct logged_event event; event_take(&rest, &event);) {
        if (json_array_append_new(events, event_to_json(&event)) < 0)
            return -ENOMEM;
    }
    json_t *job = type == &job_events_message ? codec_from_text(batch->name) : NULL;
    return message_encode(json_pack("{so so* so sO}", "node", codec_from_text(batch->node), "job",
                                    job, "after", id_to_json(batch->after), "events", events),
                          text);
}

static enum event_kind kind_named(const char *name)
{
    enum event_kind kind = 0;
    while (kind < EVENT_KINDS && (!name || strcmp(name, event_names[kind]) != 0))
        kind++;
    return kind;
}

/* False if it is malformed. One of a kind that a later release has added is left out. */
static bool add_event(const json_t *json, struct event_batch *batch)
{
    char name[NAME_SIZE], job[NAME_SIZE], cgroup[PATH_MAX], message[EVENT_MESSAGE_SIZE];
    struct logged_event event = {.name = name, .job = job, .cgroup = cgroup, .message = message};
    uint64_t audiences, owner;
    if (!field_id(json, "number", &event.number) ||
        event.number <= MAX(batch->after, batch->last) ||
        !field_number(json, "time", 0, POINT_IN_TIME_MAX, &event.time) ||
        !field_number(json, "severity", 0, 1, &event.severity) ||
        !field_integer(json, "audiences", UINT32_MAX, &audiences) ||
        !field_integer(json, "uid", UINT32_MAX, &owner) ||
        !field_name(json, "name", name, sizeof(name)))
        return false;
    event.audiences = (unsigned)audiences & AUDIENCE_EVERYONE;
    event.owner = (uid_t)owner;
    event.kind = kind_named(json_string_value(json_object_get(json, "event")));
    codec_to_name(json_object_get(json, "job"), job, sizeof(job));
    codec_to_text(json_object_get(json, "cgroup"), cgroup, sizeof(cgroup));
    codec_to_text(json_object_get(json, "message"), message, sizeof(message));
    batch->last = event.number;
    if (event.kind < EVENT_KINDS)
        event_append(&batch->events, &event);
    return true;
}

static int batch_from_json(const json_t *json, const char *name_key, struct event_batch *batch)
{
    const json_t *events = json_object_get(json, "events");
    if (!field_name(json, name_key, batch->name, sizeof(batch->name)) ||
        !field_name(json, "node", batch->node, sizeof(batch->node)) ||
        !field_id(json, "after", &batch->after) || !json_is_array(events) ||
        json_array_size(events) > BATCH_EVENTS_MAX)
        return -EBADMSG;
    for (size_t i = 0; i < json_array_size(events); i++) {
        if (!add_event(json_array_get(events, i), batch))
            return -EBADMSG;
    }
    return batch->events.failed ? -ENOMEM : 0;
}

static int node_batch_from_json(const json_t *json, void *value)
{
    return batch_from_json(json, "node", value);
}

static int job_batch_from_json(const json_t *json, void *value)
{
    return batch_from_json(json, "job", value);
}

static void add_after(const void *value, struct topic *topic)
{
    char after[17];
    (void)snprintf(after, sizeof(after), "%016" PRIx64, ((const struct event_batch *)value)->after);
    topic_add_name(topic, after);
}

static void add_node_and_after(const void *value, struct topic *topic)
{
    topic_add_name(topic, ((const struct event_batch *)value)->node);
    add_after(value, topic);
}

static size_t owned_bytes(const void *value)
{
    return ((const struct event_batch *)value)->events.capacity;
}

static void release(void *value)
{
    buffer_free(&((struct event_batch *)value)->events);
}

/* They lie in the stream that lasts 7 days, which every cluster has already. */
const struct message_type node_events_message = {
    .stream = STREAM_JOBS,
    .base = JOBS_PREFIX "events",
    .size = sizeof(struct event_batch),
    .most_kept = BATCHES_KEPT,
    .from_json = node_batch_from_json,
    .sender_place = 1,
    .followed = true,
    .add_names = add_after,
    .owned_bytes = owned_bytes,
    .release = release,
};

const struct message_type job_events_message = {
    .stream = STREAM_JOBS,
    .base = JOBS_PREFIX "job_events",
    .size = sizeof(struct event_batch),
    .most_kept = BATCHES_KEPT,
    .from_json = job_batch_from_json,
    .sender_place = 2,
    .followed = true,
    .add_names = add_node_and_after,
    .owned_bytes = owned_bytes,
    .release = release,
};
