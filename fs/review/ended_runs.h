/* The runs that have ended since the last review: of each name, the last of those that ended worst.
 */
#pragma once

#include "profilefs/model/module.h"

#define ENDED_MAX 1024

/* It outlives the worker. */
struct kept_runs {
    _Atomic size_t count; /* stored last */
    struct container items[ENDED_MAX];
};

struct ended_run {
    struct container container;
    struct profile *last; /* if a later run has taken its place in exited/ */
};
typedef LIST_OF(struct ended_run) ended_run_list;

/* All zeroes, but for `kept`, is ready. Any thread may call. */
struct ended_runs {
    struct kept_runs *kept;
    pthread_mutex_t lock;
    struct ending {
        int rank;
        bool followed;
        struct profile *last; /* of one that failed */
    } endings[ENDED_MAX];
};

/* For CHANGE_ENDED. */
void ended_runs_add(struct ended_runs *runs, struct model *model, const struct change *change);

ended_run_list ended_runs_take(struct ended_runs *runs, struct model *model);
void ended_run_list_free(ended_run_list *list);
void ended_runs_free(struct ended_runs *runs);
