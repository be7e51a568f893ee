/* `events`: the rows that have come since a bookmark, and the header if that is at the start. */
#include <string.h>

#include "fs/files/formats.h"
#include "profilefs/cluster/events.h"

/* Half of what one reader may hold. Only a cluster's can be more, and its oldest rows then go. */
#define BYTES_MAX ((size_t)30 << 20)

static void write_event(const struct logged_event *event, void *writer)
{
    writer_cell(writer, event->time);
    writer_cell(writer, event->severity);
    writer_name(writer, event_names[event->kind]);
    writer_name(writer, event->name);
    writer_name(writer, event->message);
}

static int begin(const struct file_request *request, struct buffer *bookmark)
{
    const struct subject *subject = request->subject;
    CLEANUP(profile_free) struct profile info;
    profile_init(&info, subject->kind);
    int result = directory_of(subject->kind) == IN_CONTAINER
                     ? model_measure(request->model, subject, SOURCES(SOURCE_INFO), &info)
                     : 0;
    return result ?: event_bookmark_make(subject, &info, bookmark);
}

static void keep_latest(struct buffer *out, size_t first_row)
{
    if (out->failed || out->length - first_row <= BYTES_MAX)
        return;
    const char *kept =
        (const char *)memchr(out->data + out->length - BYTES_MAX, '\n', BYTES_MAX) + 1;
    size_t length = (size_t)(out->data + out->length - kept);
    memmove(out->data + first_row, kept, length + 1);
    out->length = first_row + length;
}

int render_events(const struct file *file, const struct file_request *request, struct buffer *out)
{
    uint64_t began_ns = boot_ns();
    CLEANUP(buffer_free) struct buffer own = {0};
    struct buffer *bookmark = request->bookmark ?: &own;
    int result = bookmark->length ? 0 : begin(request, bookmark);
    if (result != 0)
        return result;

    struct writer writer;
    size_t start = out->length;
    writer_begin(&writer, file, SYNTAX_PLAIN, out);
    if (((const struct event_bookmark *)(void *)bookmark->data)->begun)
        out->length = start;
    size_t first_row = out->length;
    result = events_read_on(request->model, request->view, bookmark, NULL, began_ns, write_event,
                            &writer);
    keep_latest(out, first_row);
    return result;
}
