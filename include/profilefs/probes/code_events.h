/* Where the code of processes lies, and how that changes, from perf events and procfs. */
#pragma once

#include "profilefs/base/support.h"

struct code_mapping {
    uint64_t start, end, offset;
    uint64_t device, inode; /* 0 for memory with no file */
    char *path;             /* in the process's root, without " (deleted)" */
};

enum code_event_kind {
    CODE_MAPPED,
    CODE_FORKED,
    CODE_EXECUTED,
    CODE_EXITED,  /* its first thread has */
    CODE_LOST,    /* from now on anything may happen untold, to any process, */
    CODE_RESUMED, /* until this */
};

struct code_event {
    enum code_event_kind kind;
    pid_t pid, parent;
    uint64_t time_ns; /* on the boot clock */
    struct code_mapping mapping;
};

/* The taker of an event frees its path. */
typedef LIST_OF(struct code_event) code_event_list;

struct code_events;

/* For every process on the node, until this one ends. */
int code_events_open(struct code_events **opened);

/* Adds what has happened since the last call, and leaves the list in the order of time. */
void code_events_take(struct code_events *events, code_event_list *list);

/* Appends a CODE_MAPPED for each executable mapping in the text of a /proc/PID/maps. */
int code_events_parse_maps(const char *text, code_event_list *list);

void code_event_list_free(code_event_list *list);
