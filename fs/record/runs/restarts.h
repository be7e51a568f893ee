/* What is shown of each listed container's restarts: only what the store is known to hold. */
#pragma once

#include "fs/record/runs/queue.h"
#include "fs/record/runs/run_records.h"
#include "profilefs/record/lasting.h"

struct restart_count {
    uint64_t serial, instance;
    uint64_t name_hash, path_hash, started_ns, ended_ns;
    int64_t starts, finished;
    run_rows recent_runs;
    uint32_t slot;
    bool running, removed, partial;
};

struct removed_count {
    char name[NAME_SIZE];
    uint64_t at_ns;
    int64_t starts;
    uid_t owner;
    bool in_pod;
};

struct restarts {
    struct model *model;
    LIST_OF(struct restart_count) unpublished;
    changed_names stale; /* names whose logs were changed by another name's event */

    pthread_mutex_t mutex; /* guards what follows; the one thread that writes it may read without */
    pthread_cond_t published;
    struct restart_count by_slot[NODE_SLOT + 1];
    LIST_OF(struct removed_count) removed; /* of names that had restarted, oldest first */
};

/* All but the last two are for one thread. */

/* Reads the count once the event has been applied; it is shown from restarts_publish on. */
int restarts_note_event(struct restarts *restarts, const struct event *event);
void restarts_publish(struct restarts *restarts);
void restarts_free(struct restarts *restarts);

/* Writes what is known of the node and the listed containers where the store has lost it. */
void restarts_restore(struct restarts *restarts);

/* The published count of a listed cgroup, or NULL. */
const struct restart_count *restarts_find(const struct restarts *restarts, const char *path,
                                          uint64_t instance);

/* Waits a little for the events that the target has been through; never shows an older count. */
void restarts_fill(struct restarts *restarts, const struct target *target, source_set sources,
                   struct profile *profile);

int restarts_list_removed(struct restarts *restarts, lasting_list *list);
