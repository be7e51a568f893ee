/* One event, its bytes as profilefs-store(5) has them, and which events belong to a subject. */
#pragma once

#include "profilefs/base/scan.h"
#include "profilefs/model/audience.h"

#define EVENT_MESSAGE_SIZE sizeof((struct event_row){0}.message)
#define SELECTED_PATH_SIZE 512
#define ANY_OWNER ((uid_t)-1)

/* The store has these numbers, so new ones go last. */
enum event_kind {
    EVENT_START,
    EVENT_EXIT,
    EVENT_OOM,
    EVENT_FREEZE,
    EVENT_THAW,
    EVENT_LIMIT,
    EVENT_FINDING,
    EVENT_CLEARED,
    EVENT_KINDS
};
extern const char *const event_names[EVENT_KINDS];

/* It borrows its texts. One that some readers may not be told whole is logged once for each. */
struct logged_event {
    uint64_t number; /* rises on its node; microseconds of the store's clock, or a little more */
    double time;     /* by the wall clock as it was then */
    int64_t skew;    /* store_clock_skew then */
    double severity;
    enum event_kind kind;
    unsigned audiences;
    uid_t owner;
    const char *name, *job;
    const char *cgroup; /* "" for the node */
    const char *message;
    bool remote; /* not among its bytes */
};

/* Texts that are too long are cut. */
void event_append(struct buffer *events, const struct logged_event *event);

/* Takes the next, passing over kinds that a later release has added. False at the end or damage. */
bool event_take(struct slice *events, struct logged_event *event);

/* Plain data, which an open file keeps through an upgrade. */
struct event_selection {
    uint32_t kind; /* enum subject_kind; a node and the cluster have every event */
    uid_t owner;   /* a container's, or ANY_OWNER */
    char name[NAME_SIZE];
    char cgroup[SELECTED_PATH_SIZE]; /* finds its earlier names and what is in it; may be "" */
};
bool event_is_selected(const struct event_selection *selection, const struct logged_event *event);

/* Whether any of a selection's events follow a cursor. */
enum event_news {
    NEWS_NONE,
    NEWS_AT_HAND,
    NEWS_UNKNOWN, /* only the store can tell */
};

/* What an event is made from. */
struct noted_kill {
    uint64_t serial; /* of the innermost container that held the victim, or 0 */
    struct victim_row row;
    double count;
};

/* Spares a reader the rest of the log. It may get some events outside this too. */
struct event_range {
    double from, until; /* in seconds of the store's clock */
    size_t latest;      /* how many are enough */
};
