/* The module that sends this node's events, hears of others', and puts any subject's in a profile.
 */
#include <string.h>
#include <sys/param.h>

#include "fs/cluster/events/event_sender.h"
#include "profilefs/cluster/events.h"
#include "profilefs/cluster/feeds.h"
#include "profilefs/cluster/sender.h"
#include "profilefs/model/module.h"
#include "profilefs/record/past.h"

static uint64_t wake_sender(void *model)
{
    sender_wake(sender_of(model));
    return UINT64_MAX;
}

static void wake_followers(void *model)
{
    events_wake(model);
}

static int start(struct model *model, struct error *error)
{
    if (!model_settings(model)->cluster)
        return 0;
    if (event_sender_start(model) < 0)
        return error_set(error, -ENOMEM, "no memory to send events");
    feeds_set_hearer(feeds_of(model), wake_followers, model);
    events_listen(model, LISTENER_SENDER, wake_sender, model);
    return 0;
}

static void stop(struct model *model)
{
    if (!model_settings(model)->cluster)
        return;
    events_listen(model, LISTENER_SENDER, NULL, NULL);
    feeds_set_hearer(feeds_of(model), NULL, NULL);
}

struct table_in_making {
    event_rows *rows;
    double until, skew; /* by the wall clock as it was at the subject's time */
    bool failed;
};

/* Whenever the table is full, its oldest quarter goes. */
static void add_row(const struct logged_event *event, void *context)
{
    struct table_in_making *making = context;
    event_rows *rows = making->rows;
    size_t most = schema_tables[TABLE_EVENTS].rows_max;
    double plotted = event->time + (event->remote ? 0 : making->skew - (double)event->skew);
    if (plotted >= making->until)
        return;
    if (rows->count == most) {
        rows->count = most - most / 4;
        memmove(rows->items, rows->items + most / 4, rows->count * sizeof(*rows->items));
    }
    struct event_row *row = LIST_ADD(rows);
    making->failed |= !row;
    if (!row)
        return;
    row->time = event->time;
    row->plotted = plotted;
    row->severity = event->severity;
    TEXT_COPY(row->event, event_names[event->kind]);
    TEXT_COPY(row->name, event->name);
    TEXT_COPY(row->message, event->message);
}

static void relate(struct read_context *context, const struct subject *subject, source_set sources,
                   struct profile *profile)
{
    if (!WANTS(sources, SOURCE_EVENTS) || subject->kind == SUBJECT_TASK ||
        subject->kind == SUBJECT_REQUEST)
        return;
    struct model *model = context->model;
    struct table_in_making making = {
        .rows = &profile->events,
        .until = subject->at_ms ? floor((double)subject->at_ms / 1e3) + 1 : INFINITY,
        .skew = (double)events_skew(model),
    };
    bool past = subject->at_ms && !*subject->node && past_skew(model, subject, &making.skew) == 0;
    struct event_range range = {making.until - making.skew - PAST_PLOT_SECONDS,
                                making.until - making.skew, schema_tables[TABLE_EVENTS].rows_max};
    /* The profile may have used up the read's time in waiting for the same server. */
    uint64_t began_ns = MIN(boot_ns(), context->deadline_ns - NS_PER_SECOND);
    CLEANUP(buffer_free) struct buffer bookmark = {0};
    profile->measured[TABLE_EVENTS] =
        event_bookmark_make(subject, profile, &bookmark) == 0 &&
        events_read_on(model, context->view, &bookmark, past ? &range : NULL, began_ns, add_row,
                       &making) == 0 &&
        !making.failed;
}

const struct module event_sharing_module = {
    .start = start,
    .stop = stop,
    .relate = relate,
};
