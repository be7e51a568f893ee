/* This node's events. From any thread. A cursor is the number of the last event that was seen. */
#pragma once

#include "profilefs/record/event_format.h"

/*
 * Appends the selected events after a cursor, in order, and moves it to the end. A cursor of 0 gets
 * what can be read. Any other stays where it is, with -EIO, while some cannot. It asks may_wait.
 * `range` is optional.
 */
int events_gather(struct model *model, const struct event_selection *selection,
                  const struct event_range *range, uint64_t *cursor, struct buffer *events);

/* It never waits. The cursor moves past events that are not selected. */
enum event_news events_peek(struct model *model, const struct event_selection *selection,
                            uint64_t *cursor);

/* The `skew` of an event that is logged now. */
int64_t events_skew(struct model *model);

enum event_listener {
    LISTENER_SENDER,
    LISTENER_FOLLOWERS,
    LISTENER_COUNT
};

/*
 * One thread calls each listener soon after a new event or an events_wake, and otherwise within the
 * time that it last gave. Setting NULL waits for a call in progress.
 */
typedef uint64_t event_hearer(void *context);
void events_listen(struct model *model, enum event_listener which, event_hearer *hear,
                   void *context);
void events_wake(struct model *model);

/* Logs OOM kills, which last together with whatever `save` writes to the store, or not at all. */
void events_note_kills(struct model *model, const struct noted_kill *kills, size_t count,
                       void (*save)(void *context), void *context);
