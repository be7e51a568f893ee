#include "profilefs/record/event_format.h"

#include <endian.h>
#include <limits.h>
#include <string.h>

const char *const event_names[EVENT_KINDS] = {
    [EVENT_START] = "start",     [EVENT_EXIT] = "exit",       [EVENT_OOM] = "oom",
    [EVENT_FREEZE] = "freeze",   [EVENT_THAW] = "thaw",       [EVENT_LIMIT] = "limit",
    [EVENT_FINDING] = "finding", [EVENT_CLEARED] = "cleared",
};

/* Little-endian. The texts follow, each with a NUL. */
struct __attribute__((packed)) head {
    uint16_t size; /* of the whole event */
    uint8_t kind, audiences, hundredths;
    uint32_t owner;
    uint64_t number, time_ms, skew;
};

static const size_t text_sizes[] = {PEER_NAME_SIZE, NAME_SIZE, PATH_MAX, EVENT_MESSAGE_SIZE};

void event_append(struct buffer *events, const struct logged_event *event)
{
    const char *texts[] = {event->name, event->job, event->cgroup, event->message};
    size_t size = sizeof(struct head);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        size += strnlen(texts[i], text_sizes[i] - 1) + 1;
    struct head head = {
        .size = htole16((uint16_t)size),
        .kind = (uint8_t)event->kind,
        .audiences = (uint8_t)event->audiences,
        .hundredths = (uint8_t)round(100 * fmin(fmax(event->severity, 0), 1)),
        .owner = htole32(event->owner),
        .number = htole64(event->number),
        .time_ms = htole64((uint64_t)(1e3 * fmin(fmax(event->time, 0), POINT_IN_TIME_MAX))),
        .skew = htole64((uint64_t)event->skew),
    };
    buffer_append(events, &head, sizeof(head));
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        buffer_append(events, texts[i], strnlen(texts[i], text_sizes[i] - 1));
        buffer_append(events, "", 1);
    }
}

static bool take_any_kind(struct slice *events, struct logged_event *event)
{
    struct head head;
    if (events->length < sizeof(head))
        return false;
    memcpy(&head, events->bytes, sizeof(head));
    size_t size = le16toh(head.size), at = sizeof(head);
    *event = (struct logged_event){
        .number = le64toh(head.number),
        .time = fmin((double)le64toh(head.time_ms) / 1e3, POINT_IN_TIME_MAX),
        .skew = (int64_t)le64toh(head.skew),
        .severity = fmin(head.hundredths / 100.0, 1),
        .kind = head.kind,
        .audiences = head.audiences & AUDIENCE_EVERYONE,
        .owner = le32toh(head.owner),
    };
    const char **texts[] = {&event->name, &event->job, &event->cgroup, &event->message};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (at >= size || size > events->length)
            return false;
        *texts[i] = events->bytes + at;
        size_t length = strnlen(*texts[i], size - at);
        if (length == size - at || length >= text_sizes[i])
            return false;
        at += length + 1;
    }
    events->bytes += size;
    events->length -= size;
    return true;
}

bool event_take(struct slice *events, struct logged_event *event)
{
    while (take_any_kind(events, event)) {
        if (event->kind < EVENT_KINDS)
            return true;
    }
    return false;
}

/* As for access: a name or a path that has passed to another owner is another container. */
static bool is_of_container(const struct event_selection *selection,
                            const struct logged_event *event)
{
    bool same_owner = selection->owner == ANY_OWNER || selection->owner == event->owner;
    if (same_owner && strcmp(selection->name, event->name) == 0)
        return true;
    if (!*selection->cgroup || !path_is_within(event->cgroup, selection->cgroup))
        return false;
    return same_owner || (selection->owner == 0 && strcmp(event->cgroup, selection->cgroup) != 0);
}

bool event_is_selected(const struct event_selection *selection, const struct logged_event *event)
{
    if (selection->kind == SUBJECT_JOB)
        return strcmp(selection->name, event->job) == 0;
    return selection->kind != SUBJECT_CONTAINER ||
           (*event->cgroup && is_of_container(selection, event));
}
