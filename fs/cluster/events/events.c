#include "profilefs/cluster/events.h"

#include <string.h>
#include <sys/param.h>

#include "fs/cluster/events/batch.h"
#include "profilefs/base/keep.h"
#include "profilefs/cluster/feeds.h"

#define RENEWAL_NS (20 * NS_PER_SECOND) /* of a feed's lease */
#define STORE_RETRY_NS (4 * NS_PER_SECOND)

FROZEN(sizeof(struct event_bookmark) == 872 && AT(event_bookmark, heard_ns, 8) &&
       AT(event_bookmark, begun, 16) && AT(event_bookmark, selection, 24) &&
       AT(event_bookmark, selection.owner, 28) && AT(event_bookmark, selection.name, 32) &&
       AT(event_bookmark, selection.cgroup, 288) && AT(event_bookmark, node, 800) &&
       sizeof(struct node_cursor) == 16);

int event_bookmark_make(const struct subject *subject, const struct profile *info,
                        struct buffer *bookmark)
{
    struct event_bookmark made = {.selection = {.kind = subject->kind, .owner = ANY_OWNER}};
    TEXT_COPY(made.node, subject->node);
    TEXT_COPY(made.selection.name, subject->name);
    if (subject->kind == SUBJECT_CONTAINER || subject->kind == SUBJECT_EXITED) {
        const char *path = info->texts[TEXT_CGROUP];
        double owner = info->figures.of[FIGURE_UID];
        made.selection.kind = SUBJECT_CONTAINER;
        if (owner >= 0 && owner < ANY_OWNER)
            made.selection.owner = (uid_t)owner;
        if (path && strlen(path) < sizeof(made.selection.cgroup))
            TEXT_COPY(made.selection.cgroup, path);
    }
    buffer_append(bookmark, &made, sizeof(made));
    return bookmark->failed ? -ENOMEM : 0;
}

static struct event_bookmark *bookmark_in(const struct buffer *bytes)
{
    return (struct event_bookmark *)(void *)bytes->data;
}

void event_bookmark_rewind(struct buffer *bookmark)
{
    struct event_bookmark *start = bookmark_in(bookmark);
    start->cursor = start->heard_ns = start->begun = 0;
    bookmark->length = sizeof(*start);
}

/* Where other nodes' events come from. */
struct channel {
    const struct message_type *type; /* NULL if there are none */
    const char *name;
};

static struct channel channel_of(struct model *model, const struct event_bookmark *bookmark)
{
    const struct event_selection *selection = &bookmark->selection;
    if (!model_settings(model)->cluster)
        return (struct channel){0};
    if (selection->kind == SUBJECT_JOB)
        return (struct channel){&job_events_message, selection->name};
    if (*bookmark->node)
        return (struct channel){&node_events_message, bookmark->node};
    return (struct channel){selection->kind == SUBJECT_CLUSTER ? &node_events_message : NULL, NULL};
}

/* One of the events that have been gathered. */
struct gathered {
    uint64_t node; /* as in a node_cursor; 0 for this one */
    uint64_t number;
    double time; /* the latest of its node's so far, which is what nodes are merged by */
    size_t offset;
};

struct gathering {
    struct buffer events;
    LIST_OF(struct gathered) order;
    LIST_OF(struct node_cursor) cursors; /* for a node that has several, the highest counts */
};

static void gathering_free(struct gathering *gathering)
{
    buffer_free(&gathering->events);
    LIST_FREE(&gathering->order);
    LIST_FREE(&gathering->cursors);
}

static int gather_own(struct model *model, struct event_bookmark *bookmark,
                      const struct event_range *range, struct gathering *gathering)
{
    int result =
        events_gather(model, &bookmark->selection, range, &bookmark->cursor, &gathering->events);
    struct slice rest = slice_of_buffer(&gathering->events);
    struct logged_event event;
    for (size_t offset = 0; result == 0 && event_take(&rest, &event);
         offset = gathering->events.length - rest.length)
        result =
            LIST_APPEND(&gathering->order, (struct gathered){0, event.number, event.time, offset});
    return result == -EIO ? 0 : result; /* they come when the store is back */
}

static int compare_nodes(const void *left, const void *right)
{
    return COMPARE(((const struct node_cursor *)left)->node,
                   ((const struct node_cursor *)right)->node);
}

static size_t count_others(const struct buffer *bytes)
{
    return (bytes->length - sizeof(struct event_bookmark)) / sizeof(struct node_cursor);
}

static int gather_batch(const struct event_batch *batch, const struct buffer *bytes,
                        struct gathering *gathering)
{
    const struct event_bookmark *bookmark = bookmark_in(bytes);
    struct node_cursor end = {hash_text(batch->node) | 1, batch->last};
    const struct node_cursor *known =
        bsearch(&end, bookmark->others, count_others(bytes), sizeof(end), compare_nodes);
    uint64_t cursor = known ? known->cursor : 0;
    if (batch->last <= cursor)
        return 0;

    struct slice rest = slice_of_buffer(&batch->events);
    for (struct logged_event event; event_take(&rest, &event);) {
        if (event.number <= cursor || !event_is_selected(&bookmark->selection, &event))
            continue;
        char name[PEER_NAME_SIZE];
        (void)snprintf(name, sizeof(name), "%s/%s", batch->node, event.name);
        event.name = !*event.cgroup ? batch->node : *bookmark->node ? event.name : name;
        struct gathered place = {end.node, event.number, event.time, gathering->events.length};
        if (LIST_APPEND(&gathering->order, place) < 0)
            return -ENOMEM;
        event_append(&gathering->events, &event);
    }
    return LIST_APPEND(&gathering->cursors, end);
}

static int move_cursors(struct buffer *bytes, struct gathering *gathering)
{
    for (size_t i = 0; i < count_others(bytes); i++) {
        if (LIST_APPEND(&gathering->cursors, bookmark_in(bytes)->others[i]) < 0)
            return -ENOMEM;
    }
    LIST_SORT(&gathering->cursors, compare_nodes);
    bytes->length = sizeof(struct event_bookmark);
    LIST_EACH(cursor, &gathering->cursors) {
        bool last = cursor + 1 == gathering->cursors.items + gathering->cursors.count;
        if (!last && cursor[1].node == cursor->node)
            cursor[1].cursor = MAX(cursor[1].cursor, cursor->cursor);
        else
            buffer_append(bytes, cursor, sizeof(*cursor));
    }
    return bytes->failed ? -ENOMEM : 0;
}

/* Only from a complete feed, since a cursor must never pass an event that is yet to arrive. */
static int gather_others(struct model *model, struct channel channel, uint64_t began_ns,
                         struct buffer *bytes, struct gathering *gathering)
{
    struct feeds *feeds = feeds_of(model);
    struct event_bookmark *bookmark = bookmark_in(bytes);
    feed_use(feeds, channel.type, channel.name, bookmark->begun ? WAIT_NOT_AT_ALL : WAIT_FOR_READ,
             began_ns);
    LOCKED(feeds_lock(feeds));
    enum feed_state state = feed_state_of(feeds, channel.type, channel.name);
    uint64_t changed_ns = feed_changed_ns(feeds, channel.type, channel.name);
    if (state != FEED_COMPLETE || changed_ns == bookmark->heard_ns)
        return state == FEED_LOADING && !bookmark->begun ? -ENODATA : 0;

    bookmark->heard_ns = changed_ns;
    FEED_EACH(entry, feeds, channel.type, channel.name) {
        const struct event_batch *batch = entry->value;
        if (strcmp(batch->node, model_settings(model)->node_name) != 0 &&
            gather_batch(batch, bytes, gathering) < 0)
            return -ENOMEM;
    }
    return gathering->events.failed ? -ENOMEM : move_cursors(bytes, gathering);
}

static int compare_within_nodes(const void *left, const void *right)
{
    const struct gathered *a = left, *b = right;
    return COMPARE(a->node, b->node) ?: COMPARE(a->number, b->number);
}

static int compare_times(const void *left, const void *right)
{
    const struct gathered *a = left, *b = right;
    return COMPARE(a->time, b->time) ?: compare_within_nodes(a, b);
}

/* By time, but never against a node's own order. A node may have sent an event twice. */
static void merge(struct gathering *gathering)
{
    LIST_SORT(&gathering->order, compare_within_nodes);
    size_t kept = 0;
    LIST_EACH(place, &gathering->order) {
        const struct gathered *before = kept ? &gathering->order.items[kept - 1] : NULL;
        if (before && before->node == place->node) {
            if (before->number == place->number)
                continue;
            place->time = fmax(place->time, before->time);
        }
        gathering->order.items[kept++] = *place;
    }
    gathering->order.count = kept;
    LIST_SORT(&gathering->order, compare_times);
}

int events_read_on(struct model *model, const struct view *view, struct buffer *bookmark,
                   const struct event_range *range, uint64_t began_ns, event_visitor *visit,
                   void *context)
{
    CLEANUP(gathering_free) struct gathering gathering = {0};
    struct event_bookmark *start = bookmark_in(bookmark);
    struct channel channel = channel_of(model, start);
    if (channel.type && !may_wait())
        return -EAGAIN;
    int result = *start->node ? 0 : gather_own(model, start, range, &gathering);
    if (result == 0 && channel.type)
        result = gather_others(model, channel, began_ns, bookmark, &gathering);
    if (result < 0)
        return result;
    if (channel.type)
        merge(&gathering);

    bookmark_in(bookmark)->begun = true;
    LIST_EACH(place, &gathering.order) {
        struct logged_event event;
        struct slice bytes = {gathering.events.data + place->offset,
                              gathering.events.length - place->offset};
        if (!event_take(&bytes, &event))
            continue;
        event.remote = place->node != 0;
        struct origin origin = {*event.cgroup ? event.cgroup : NULL, event.owner, event.remote};
        if (event.audiences & view_audience(view, &origin))
            visit(&event, context);
    }
    return 0;
}

bool events_are_at_hand(struct model *model, const struct event_bookmark *bookmark)
{
    uint64_t cursor = bookmark->cursor;
    return !channel_of(model, bookmark).type &&
           (*bookmark->node || events_peek(model, &bookmark->selection, &cursor) != NEWS_UNKNOWN);
}

bool events_may_have_come(struct model *model, struct event_bookmark *bookmark, uint64_t *wait_ns)
{
    enum event_news news =
        *bookmark->node ? NEWS_NONE : events_peek(model, &bookmark->selection, &bookmark->cursor);
    if (news == NEWS_UNKNOWN)
        *wait_ns = MIN(*wait_ns, STORE_RETRY_NS);
    struct channel channel = channel_of(model, bookmark);
    if (!channel.type)
        return news != NEWS_NONE;

    struct feeds *feeds = feeds_of(model);
    *wait_ns = MIN(*wait_ns, RENEWAL_NS);
    bool complete =
        feed_use(feeds, channel.type, channel.name, WAIT_NOT_AT_ALL, 0) == FEED_COMPLETE;
    LOCKED(feeds_lock(feeds));
    return news != NEWS_NONE ||
           (complete && feed_changed_ns(feeds, channel.type, channel.name) != bookmark->heard_ns);
}
