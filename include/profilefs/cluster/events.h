/*
 * The events of any subject: this node's from its log, and other nodes' from what they have sent.
 * A reader keeps a bookmark, with a cursor for each node, so it gets each event once and each
 * node's in order, whatever becomes of a worker, a connection or a stream.
 */
#pragma once

#include "profilefs/record/events.h"

/* Plain data, which an open file keeps through an upgrade. */
struct event_bookmark {
    uint64_t cursor;   /* in this node's log; 0 at first */
    uint64_t heard_ns; /* the feed had nothing new when it had last changed at this time */
    uint64_t begun;    /* it has been read from */
    struct event_selection selection;
    char node[NODE_NAME_SIZE]; /* as in the subject */
    struct node_cursor {
        uint64_t node; /* a hash of its name; they rise */
        uint64_t cursor;
    } others[];
};

/*
 * Appends one at the start of a subject's events, which stays good after the subject has gone. For
 * a container or a finished run, the profile has its SOURCE_INFO.
 */
int event_bookmark_make(const struct subject *subject, const struct profile *info,
                        struct buffer *bookmark);
void event_bookmark_rewind(struct buffer *bookmark);

/*
 * Visits what the view may know of the events after the bookmark, and moves that. Another node's
 * container is NODE/NAME in a job and in the cluster. It asks may_wait. Only a first read waits for
 * the network, for a time that counts from `began_ns`. `range` is optional, and of this node's
 * events.
 */
typedef void event_visitor(const struct logged_event *event, void *context);
int events_read_on(struct model *model, const struct view *view, struct buffer *bookmark,
                   const struct event_range *range, uint64_t began_ns, event_visitor *visit,
                   void *context);

/* Whether events_read_on would need no wait. These two need none themselves, nor `others`. */
bool events_are_at_hand(struct model *model, const struct event_bookmark *bookmark);

/*
 * Whether events_read_on may find any. It moves `cursor` past those that are not the subject's, and
 * lowers `wait_ns` to when it must be asked again though no listener is woken.
 */
bool events_may_have_come(struct model *model, struct event_bookmark *bookmark, uint64_t *wait_ns);
