/* Decides what is news, and words it. The caller holds the log's lock, but for the first two. */
#pragma once

#include "fs/record/events/log.h"
#include "fs/record/events/told.h"
#include "profilefs/base/index.h"
#include "profilefs/model/module.h"

struct teller {
    struct event_log log;
    struct model *model;
    struct told *by_path;
    struct index by_serial; /* those that are listed */
    uint64_t began_ns;      /* when this worker did */
    bool blind;             /* the store could not say what earlier workers have told */
    bool ready;
};

void teller_open(struct teller *teller, struct model *model);
void teller_close(struct teller *teller);

/* What a running container's files say, read before the lock is taken. */
struct conditions {
    int frozen; /* negative if that cannot be told */
    struct limit_texts limits;
};

/* Each of these lasts whole or not at all. */
void teller_added(struct teller *teller, const struct container *container);
void teller_started(struct teller *teller, const struct container *container,
                    const struct conditions *conditions);
void teller_renamed(struct teller *teller, const struct container *container);
void teller_adjusted(struct teller *teller, const struct container *container,
                     const struct conditions *conditions);
void teller_ended(struct teller *teller, const struct container *container, const char *reason);
void teller_removed(struct teller *teller, const struct container *container);
void teller_killed(struct teller *teller, const struct noted_kill *kill);

/* `container` is NULL for the node. */
void teller_reviewed(struct teller *teller, const struct container *container,
                     const finding_rows *findings, uint64_t at_ns);
void teller_end_review(struct teller *teller, uint64_t at_ns);

/* Once every container has been added: tells what happened while no worker ran. */
void teller_get_ready(struct teller *teller);

/* Tells the starts that have waited long enough, and frees. Gives when to call it again. */
uint64_t teller_tend(struct teller *teller);
