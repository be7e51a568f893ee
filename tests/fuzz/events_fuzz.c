/* Events and what has been told, as a damaged store may hold them, and another node's events. */
#include "fs/cluster/events/batch.h"
#include "fs/record/events/told.h"
#include "tests/fuzz/fuzz.h"

static void check_events(struct slice rest)
{
    for (struct logged_event event, same; event_take(&rest, &event);) {
        REQUIRE(event.kind < EVENT_KINDS && event.severity >= 0 && event.severity <= 1);
        REQUIRE(strlen(event.message) < EVENT_MESSAGE_SIZE && strlen(event.name) < PEER_NAME_SIZE);
        CLEANUP(buffer_free) struct buffer again = {0};
        event_append(&again, &event);
        struct slice bytes = slice_of_buffer(&again);
        REQUIRE(event_take(&bytes, &same) && bytes.length == 0);
        REQUIRE(same.number == event.number && same.severity == event.severity &&
                strcmp(same.cgroup, event.cgroup) == 0 && strcmp(same.message, event.message) == 0);
    }
}

static void check_batch(const struct message_type *type, const uint8_t *data, size_t size)
{
    void *value = NULL, *again = NULL;
    if (message_decode(type, data, size, &value) < 0)
        return;
    const struct event_batch *batch = value;
    require_file_name(batch->name);
    check_events(slice_of_buffer(&batch->events));
    uint64_t last = batch->after;
    struct slice rest = slice_of_buffer(&batch->events);
    for (struct logged_event event; event_take(&rest, &event); last = event.number)
        REQUIRE(event.number > last && event.number <= batch->last && !strpbrk(event.name, " /\n"));

    CLEANUP(buffer_free) struct buffer text = {0};
    struct topic topic = message_topic(type, value);
    REQUIRE(!strpbrk(topic.text, " \t\r\n*>") && !strstr(topic.text, ".."));
    REQUIRE(event_batch_encode(type, batch, &text) == 0);
    REQUIRE(message_receive(type, topic.text, text.data, text.length, &again) == 0);
    message_free(type, again);
    message_free(type, value);
}

static void check_told(const uint8_t *data, size_t size)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    CLEANUP(buffer_free) struct buffer again = {0};
    buffer_append(&text, data, size);
    struct told *told = told_new("/a"), *same = told_new("/a");
    if (told_decode(&text, "boot", told) == 0) {
        REQUIRE(!told->name || !strpbrk(told->name, " /\n"));
        REQUIRE(told_encode(told, "boot", &again) == 0 && told_decode(&again, "boot", same) == 0);
        REQUIRE(same->running == told->running && same->started_ns == told->started_ns);
    }
    told_free(told);
    told_free(same);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_events((struct slice){(const char *)data, size});
    check_batch(&node_events_message, data, size);
    check_batch(&job_events_message, data, size);
    check_told(data, size);
    return 0;
}
